"""The `jit` decorator: plain functions on arrays, traced into workloads."""

from sketch.tracing import pickling  # noqa: F401  (it makes JitFunction picklable)
from sketch.tracing.function import JitFunction, jit

__all__ = ["JitFunction", "jit"]
