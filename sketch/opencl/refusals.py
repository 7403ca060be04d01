"""The primitives that have no kernel in OpenCL."""

from sketch.ir.graph import Compress, Primitive, WholeArray


def objection_to(primitive: Primitive) -> str:
    """Returns why OpenCL cannot compute a primitive and what to do instead, or "" if it can."""
    if not isinstance(primitive, WholeArray | Compress):
        return ""
    return (
        "any of its results may depend on the whole array, and only a CPU has a kernel for that; "
        "compile for a CPU's target, or use sketch.jit, which takes this step on the host"
    )
