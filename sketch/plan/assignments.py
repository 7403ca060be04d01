"""Makes the readers of an assigned value read it from the array that it was assigned to.

After `u[1:-1] = v`, the array is a concatenation of `v` and the old ends, and simplifying turns a
later slice of it back into a slice of `v`. This undoes that. Each time step then hands just one
value to the next, in a ring or between pipelines.
"""

import heapq
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from sketch.ir.graph import Concatenate, Node, Slice
from sketch.plan.pipelines import added


def reading_assigned_arrays(
    nodes: Sequence[Node], outputs: Sequence[Node], members: Collection[Node]
) -> list[Node]:
    """Returns the rewritten outputs. Only pieces and concatenations among `members` are changed."""
    new: dict[Node, Node] = {}
    # The concatenation that each piece has gone into so far, and where it starts in that.
    joined_in: dict[Node, tuple[Node, int]] = {}

    def latest(node: Node) -> Node:
        """Returns the new `node`, as a slice of the last array that it has gone into, if any."""
        array, starts = node, [0] * len(node.shape)
        while array in joined_in:
            array, start = joined_in[array]
            assert isinstance(array.primitive, Concatenate)
            starts[array.primitive.axis] += start
        part = Slice(tuple(starts), (1,) * len(starts))
        return new[node] if array is node else replace(node, primitive=part, operands=(new[array],))

    for node in _as_recorded(nodes):
        operands, primitive = tuple(map(latest, node.operands)), node.primitive
        if isinstance(primitive, Slice) and node.operands[0] in joined_in:
            outer = operands[0].primitive
            assert isinstance(outer, Slice)
            starts = added(outer.starts, primitive.starts)
            operands, primitive = operands[0].operands, Slice(starts, primitive.steps)
        new[node] = replace(node, primitive=primitive, operands=operands)
        if isinstance(primitive, Concatenate) and node in members:
            start = 0
            for piece in node.operands:
                if piece in members and not isinstance(piece.primitive, Slice):
                    joined_in.setdefault(piece, (node, start))
                start += piece.shape[primitive.axis]
    return list(map(latest, outputs))


def _as_recorded(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields the nodes with operands first, and otherwise in the order that their ops were run."""
    places = {node: place for place, node in enumerate(nodes)}
    readers: dict[Node, list[Node]] = {node: [] for node in nodes}
    waiting = {node: {x for x in node.operands if x in places} for node in nodes}
    for node in nodes:
        for operand in waiting[node]:
            readers[operand].append(node)
    ready = sorted((node.origin.serial, places[node]) for node in nodes if not waiting[node])
    while ready:
        yield (node := nodes[heapq.heappop(ready)[1]])
        for reader in readers[node]:
            waiting[reader].remove(node)
            if not waiting[reader]:
                heapq.heappush(ready, (reader.origin.serial, places[reader]))
