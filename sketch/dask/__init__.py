"""Runs a function over chunked Dask arrays, with the result that the whole arrays would give."""

from sketch.dask.tasks import apply

__all__ = ["apply"]
