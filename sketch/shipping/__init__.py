"""A workload as exported C and as an extension module."""
