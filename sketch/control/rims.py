"""Finds the carried arrays of which a turn reads only what no turn changes.

A scratch array whose inside is assigned in every turn is one. It then need not be stored at all.
"""

from collections import defaultdict
from collections.abc import Iterator

from sketch.ir.graph import Concatenate, Loop, Node, Shape, Slice, topological_order
from sketch.ops.builder import pieces_along, replaced
from sketch.symbolic import max, min, range_of

Box = list[range]


def read_only_at_rims(loop: Loop) -> Iterator[Node]:
    """Yields the inputs of the body that may as well be the same in every turn."""
    outputs = list(loop.body.outputs.values())
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in topological_order(loop.body.roots):
        for x in node.operands:
            readers[x].append(node)
    for x, source in zip(loop.body.inputs.values(), loop.sources, strict=True):
        if not isinstance(source, int) or x in outputs:
            continue
        if readers[x] and all(isinstance(each.primitive, Slice) for each in readers[x]):
            changed = list(_changed(outputs[source], x, (0,) * len(x.shape)))
            if not any(_meet(_box_read(each), box) for each in readers[x] for box in changed):
                yield x


def _changed(piece: Node, x: Node, starts: Shape) -> Iterator[Box]:
    """Yields the boxes in which a piece that lies at `starts` is not just that part of `x`."""
    if isinstance(piece.primitive, Concatenate):
        axis = piece.primitive.axis
        for each, span in pieces_along(piece, axis):
            yield from _changed(each, x, replaced(starts, axis, starts[axis] + span.start))
    elif (piece.primitive, piece.operands) != (Slice(starts, (1,) * len(starts)), (x,)):
        yield [range_of(start, start + n) for start, n in zip(starts, piece.shape, strict=True)]


def _box_read(part: Node) -> Box:
    assert isinstance(part.primitive, Slice)
    triples = zip(part.primitive.starts, part.primitive.steps, part.shape, strict=True)
    ends = ((start, start + step * (n - 1)) for start, step, n in triples)
    return [range_of(min(pair), max(pair) + 1) for pair in ends]


def _meet(one: Box, other: Box) -> bool:
    pairs = zip(one, other, strict=True)
    return all(max(a.start, b.start) < min(a.stop, b.stop) for a, b in pairs)
