"""Passes each call and each store in the user's code through one place, where NumPy has no hook."""
