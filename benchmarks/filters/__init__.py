"""The filter rows: programs written as for SciPy, and the same work for each peer."""
