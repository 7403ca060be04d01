"""Chooses the order in memory of the axes of each intermediate value."""

from collections.abc import Sequence

from sketch.ir.graph import (
    Constant,
    Contraction,
    Gather,
    Input,
    Interpolate,
    Node,
    Reduce,
    Reshape,
    Transpose,
    WholeArray,
    is_number,
)
from sketch.ir.view import Order
from sketch.symbolic import max

# With fewer channels than this, vectors are better filled along the row.
FEWEST_CHANNELS_LAST = 8
_ROW_MAJOR = Input | Reshape | Gather | Interpolate | WholeArray


def choose_orders(nodes: Sequence[Node]) -> dict[Node, Order]:
    """Returns the order that each node would have in memory, if it were stored.

    Contractions hand channels-last values to each other, and all else keeps the order of its
    largest operand. Constants, and values made only of them, have no entry.
    """
    wanted_last: set[Node] = set()
    for node in reversed(nodes):
        if node in wanted_last or isinstance(node.primitive, Contraction | Reduce):
            wanted_last.update([x for x in node.operands if type(x.primitive) is not Reshape])

    orders: dict[Node, Order] = {}
    for node in nodes:
        primitive, written = node.primitive, tuple(range(len(node.shape)))
        if isinstance(primitive, Constant):
            continue
        known = [o for o in node.operands if o in orders and len(o.shape) == len(node.shape)]
        # In a tie, a computed value wins over an input, since its order was chosen for speed.
        main = max(known, key=lambda o: (o.size, bool(o.operands))) if known else None
        if isinstance(primitive, _ROW_MAJOR) and not is_number(node):
            orders[node] = written
        elif isinstance(primitive, Contraction):
            channel = primitive.channel_axis
            if primitive.is_depthwise(node.operands[1].shape) and node.operands[0] in orders:
                orders[node] = orders[node.operands[0]]
            elif node in wanted_last and node.shape[channel] >= FEWEST_CHANNELS_LAST:
                orders[node] = (*(axis for axis in written if axis != channel), channel)
            else:
                orders[node] = written
        elif main is not None and isinstance(primitive, Transpose):
            orders[node] = tuple(primitive.permutation.index(axis) for axis in orders[main])
        elif main is not None:
            orders[node] = orders[main]
    return orders
