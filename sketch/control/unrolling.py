"""Writes a graph out with no loop and no part, for what has to see all of its steps."""

from collections.abc import Iterable, Sequence

import numpy as np

from sketch.control.inlining import Inliner
from sketch.control.routines import is_straight
from sketch.control.simplify import simplify_loops
from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Constant, Graph, Loop, Node, ReadPart, WritePart
from sketch.ops.assignment import with_places_written
from sketch.ops.builder import Builder, constant
from sketch.plan.folding import fold
from sketch.symbolic import max, min


def unrolled(whole: Graph, most_ops: int) -> Graph:
    """Returns a straight graph with the same results, in which parts are slices and joins."""
    if is_straight(whole):
        return whole
    whole = simplify_loops(whole)
    if (count := _op_count(whole.roots)) > most_ops:
        raise ValidationError(
            f"its loops have to be written out turn by turn, which would take {count:,} ops, past "
            f"the limit of {most_ops:,}; apply a function of fewer turns several times"
        )
    return _Unroller().graph(whole)


def _op_count(roots: Iterable[Node]) -> int:
    nodes = graph.topological_order(roots)
    loops = (x.primitive for x in nodes if isinstance(x.primitive, Loop))
    own = len({x.origin for x in nodes if x.operands})
    return own + sum(loop.turns * max(1, _op_count(loop.body.roots)) for loop in loops)


class _Unroller(Inliner):
    def inlines(self, loop: Loop) -> bool:
        return True

    def finished(self, node: Node) -> Node:
        b = Builder(node.origin)
        if isinstance(node.primitive, ReadPart):
            x, *given = node.operands
            node = b.slice(x, _ranges(node.primitive.starts, given, x.shape, node.shape))
        elif isinstance(node.primitive, WritePart):
            x, part, *given = node.operands
            ranges = _ranges(node.primitive.starts, given, x.shape, part.shape)
            return with_places_written(b, x, part, ranges, is_fill=False) if part.size else x
        # A table's rows become constants, and so do the starts that are counted from constants.
        is_folded = node.size == 1 or isinstance(node.primitive, graph.Slice | graph.Reshape)
        value = fold(node) if is_folded else None
        return node if value is None else constant(np.asarray(value, node.dtype))


def _ranges(
    starts: Sequence[int | None], given: Sequence[Node], whole: graph.Shape, part: graph.Shape
) -> list[range]:
    values = [int(x.primitive.value) for x in given if isinstance(x.primitive, Constant)]
    if len(values) < len(given):
        raise ValidationError(
            "a part of an array starts at an index that only a call knows, so it cannot be written "
            "as a slice; take its place from Python numbers"
        )
    corner = [values.pop(0) if start is None else start for start in starts]
    firsts = [min(max(at, 0), n - m) for at, n, m in zip(corner, whole, part, strict=True)]
    return [range(first, first + m) for first, m in zip(firsts, part, strict=True)]
