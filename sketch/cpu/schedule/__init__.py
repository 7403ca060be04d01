"""Each kernel family's choices and sizes, as frozen values."""
