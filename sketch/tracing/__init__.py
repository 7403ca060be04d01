"""The `jit` decorator: plain functions on arrays, traced into workloads."""

from sketch.tracing.function import JitFunction, jit

__all__ = ["JitFunction", "jit"]
