"""Float means that are exact for a constant row, whose rounding a normalization would magnify.

Less its first element, such a row is all zeros, and one that is nearly constant is all small.
"""

from sketch import ops
from sketch.ir.graph import IndexMap, Map, Node
from sketch.ir.scalars import SCALARS
from sketch.onnx.table import Ints
from sketch.tensor import Tensor

# How close, relatively, an element must be to its row's mean to stand for the row.
_NEAR = 2**-6
# In vector instructions: less than an exponential.
_CHEAP = 12


def plain(x: Tensor, axes: Ints) -> Tensor:
    return ops.mean(x, axis=axes, keepdims=True)


def mean(x: Tensor, axes: Ints) -> Tensor:
    """Its reductions are independent, so they share one pass."""
    node = x._value.node
    if not x.size or _is_squared_difference(node):
        return plain(x, axes)
    if _cost(node, depth=6) > _CHEAP:
        # Reading the first element too would compute x twice, or store it in a kernel of its own.
        peak, least = (each(x, axis=axes, keepdims=True) for each in (ops.max, ops.min))
        return ops.where(ops.equal(peak, least), peak, plain(x, axes))
    first = _first(x, axes)
    offset = plain(x - first, axes)
    # An outlier would swallow the other elements, and an infinity makes the offset NaN.
    return ops.where(ops.abs(offset) <= ops.abs(first) * _NEAR, first + offset, plain(x, axes))


def centred(x: Tensor, axes: Ints) -> tuple[Tensor, Tensor]:
    """The input less its mean, and its variance, in two passes."""
    first = _first(x, axes)
    deviation = x - (first + plain(x - first, axes))
    # What that mean lost, to an outlier in first place or to its own last bit.
    rest = plain(deviation, axes)
    # This hardly cancels: `rest` is never much larger than the standard deviation.
    return deviation - rest, plain(deviation * deviation, axes) - rest * rest


def _first(x: Tensor, axes: Ints) -> Tensor:
    if not x.size:
        return plain(x, axes)
    return x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]


def _is_squared_difference(node: Node) -> bool:
    """The terms of a variance, which are zeros for a constant row and so need no care."""
    if node.primitive != Map("multiply"):
        return False
    a, b = node.operands
    return a is b and a.primitive == Map("subtract")


def _cost(node: Node, depth: int) -> int:
    """Of the dearest function among the last few that lead to `node`."""
    if not depth or not isinstance(node.primitive, Map | IndexMap):
        return 0
    own = SCALARS[node.primitive.function].cost if isinstance(node.primitive, Map) else 0
    return max([own, *(_cost(each, depth - 1) for each in node.operands)])
