"""Has what follows an assignment read the whole array, and not the pieces that it is made of.

Then one value is handed from each step of a loop to the next, in a ring or between pipelines.
"""

import heapq
import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from sketch.ir.graph import Concatenate, Node, Slice


def reading_wholes(
    nodes: Sequence[Node], outputs: Sequence[Node], members: Collection[Node]
) -> list[Node]:
    """The outputs again. Only the pieces and concatenations among `members` count."""
    new: dict[Node, Node] = {}
    # The concatenation that a piece has gone into, and where.
    homes: dict[Node, tuple[Node, int]] = {}

    def latest(node: Node) -> Node:
        whole, starts = node, [0] * len(node.shape)
        while whole in homes:
            whole, start = homes[whole]
            assert isinstance(whole.primitive, Concatenate)
            starts[whole.primitive.axis] += start
        part = Slice(tuple(starts), (1,) * len(starts))
        return new[node] if whole is node else replace(node, primitive=part, operands=(new[whole],))

    for node in _as_recorded(nodes):
        operands, primitive = tuple(map(latest, node.operands)), node.primitive
        if isinstance(primitive, Slice) and node.operands[0] in homes:
            outer = operands[0].primitive
            assert isinstance(outer, Slice)
            starts = tuple(map(operator.add, outer.starts, primitive.starts))
            operands, primitive = operands[0].operands, Slice(starts, primitive.steps)
        new[node] = replace(node, primitive=primitive, operands=operands)
        if isinstance(primitive, Concatenate) and node in members:
            start = 0
            for piece in node.operands:
                if piece in members and not isinstance(piece.primitive, Slice):
                    homes.setdefault(piece, (node, start))
                start += piece.shape[primitive.axis]
    return list(map(latest, outputs))


def _as_recorded(nodes: Sequence[Node]) -> Iterator[Node]:
    """Operands first, and otherwise in the order of their ops."""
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
