"""Rewrites what is assigned to a row or a point so that it keeps all the axes of its array.

`u[0] = 2 * u[1] - u[2]` drops an axis and adds it again. Written as `u[0:1] = 2 * u[1:2] - u[2:3]`,
it is all slices and Maps with one number of axes, which a pipeline can take.
"""

from collections.abc import Sequence

from sketch.ir import graph
from sketch.ir.graph import Concatenate, Map, Node, Reshape, Shape, Slice
from sketch.plan.planes import is_stack


def at_full_rank(outputs: Sequence[Node]) -> list[Node] | None:
    """Returns the rewritten outputs, to be simplified, or None if nothing has changed."""
    new: dict[Node, Node] = {}
    # For each slice that has lost axes, and each Map of those, its shape with all the axes.
    shapes: dict[Node, Shape] = {}
    # For each of the same, the node that computes it in that shape.
    raised: dict[Node, Node] = {}

    def as_operand(x: Node, shape: Shape) -> Node:
        if shapes.get(x) == shape:
            return raised[x]
        return new[x] if x.size == 1 else Node(Reshape(), (new[x],), shape, x.dtype, x.origin)

    def as_piece(x: Node) -> Node:
        is_raised = isinstance(x.primitive, Reshape) and shapes.get(x.operands[0]) == x.shape
        return raised[x.operands[0]] if is_raised else new[x]

    for node in graph.topological_order(outputs):
        is_assignment = isinstance(node.primitive, Concatenate) and not is_stack(node)
        operands = map(as_piece if is_assignment else new.__getitem__, node.operands)
        new[node] = node.with_operands(tuple(operands))
        if isinstance(node.primitive, Reshape) and _drops_axes_of_slice(node):
            shapes[node], raised[node] = node.operands[0].shape, new[node.operands[0]]
        elif isinstance(node.primitive, Map) and not graph.can_fail(node):
            found = [shapes[x] for x in node.operands if x in shapes and x.shape == node.shape]
            if found and all(x.size in (1, node.size) for x in node.operands):
                shapes[node] = shape = found[0]
                wide = tuple(as_operand(x, shape) for x in node.operands)
                raised[node] = Node(node.primitive, wide, shape, node.dtype, node.origin)
    results = [new[output] for output in outputs]
    return None if results == list(outputs) else results


def _drops_axes_of_slice(node: Node) -> bool:
    """Returns whether a Reshape only takes axes of length 1 off a Slice."""
    (x,) = node.operands
    is_same = [n for n in x.shape if n > 1] == [n for n in node.shape if n > 1]
    return isinstance(x.primitive, Slice) and len(node.shape) < len(x.shape) and is_same
