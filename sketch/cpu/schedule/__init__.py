"""Works out the choices and sizes of each kernel family, as frozen values."""
