"""Whole NumPy programs, beside NumPy itself and parallel loops in Numba."""
