"""Whole programs in ordinary NumPy, written without sight of the compiler."""
