"""Turns a graph into kernels. Knows no C."""
