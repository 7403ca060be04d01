"""Times whole imaging jobs with SciPy, with only the import changed, and under `jit`."""
