"""A workload as text, as a page, as exported C and as an extension module."""
