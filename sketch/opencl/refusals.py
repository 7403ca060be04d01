"""Refuses the primitives that have no kernel in OpenCL."""

from sketch.errors import ValidationError
from sketch.ir.graph import Compress, Origin, Primitive, WholeArray


def require_kernel(primitive: Primitive, origin: Origin) -> None:
    """Raises, in the name of the op `origin`, unless OpenCL can compute the primitive."""
    if isinstance(primitive, WholeArray | Compress):
        raise ValidationError(
            f"{origin.name}: any of its results may depend on the whole array, and only a CPU has "
            "a kernel for that; compile for a CPU's target, or call it under sketch.jit, which "
            "takes this step on the host"
        )
