"""Runs a jit function over chunked Dask arrays, with the result of the whole array."""

from sketch.dask.tasks import apply

__all__ = ["apply"]
