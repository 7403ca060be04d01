"""Errors for the values that an op's definition rules out, at import or else in the call."""

from sketch import ops
from sketch.errors import IndexOutOfRange
from sketch.onnx.table import Context
from sketch.tensor import Tensor


def within(name: str, x: Tensor, low: int, high: int, node: Context) -> Tensor:
    """The lengths or places `x`, each of which must be from `low` to `high` inclusive."""
    problem = f"{name} holds {{value}}, but must be from {low} to {high}; correct or clip it"
    if not node.known.is_constant(x):
        return ops.check(x, (x >= low) & (x <= high), f"{node.label}: {problem}", "IndexError")
    values = node.known.require(x, name)
    if (outside := values[(values < low) | (values > high)]).size:
        raise IndexOutOfRange(problem.format(value=outside[0]))
    return x
