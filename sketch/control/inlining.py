"""Writes out the turns of loops as straight graphs."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from sketch.control.rewriting import Outcome
from sketch.ir.graph import (
    NO_ORIGIN,
    Graph,
    Loop,
    LoopResult,
    Node,
    Origin,
    ReadPart,
    Reshape,
    topological_order,
)
from sketch.ir.loops import loop_node
from sketch.symbolic import max


def rows_of(table: Node, first: int, count: int) -> Node:
    starts, shape = (first, *[0] * (len(table.shape) - 1)), (count, *table.shape[1:])
    return table if shape == table.shape else Node(ReadPart(starts), (table,), shape, table.dtype)


class Inliner:
    """Copies a graph, with each loop of one turn written out.

    Every copy of an op gets a new serial number, since the planner tells ops apart by those.
    """

    def __init__(self) -> None:
        self._serials = itertools.count()

    def inlines(self, loop: Loop) -> bool:
        return loop.turns == 1

    def finished(self, node: Node) -> Node:
        """Returns what is to stand for a new node."""
        return node

    def graph(self, graph: Graph) -> Graph:
        return self._copy(graph, list(graph.inputs.values())).as_graph(graph)

    def turns(self, loop: Loop, operands: Sequence[Node]) -> Outcome:
        """Writes out all the turns of one loop."""
        results: Sequence[Node] = []
        checks: list[Node] = []
        for turn in range(loop.turns):
            arguments = list(operands)
            for at, source in enumerate(loop.sources):
                if source == "rows":
                    row = self.finished(rows_of(operands[at], turn, 1))
                    arguments[at] = self.finished(Node(Reshape(), (row,), row.shape[1:], row.dtype))
                elif turn and isinstance(source, int):
                    arguments[at] = results[source]
            results, more = self._copy(loop.body, arguments)
            checks += more
        return Outcome(results, checks)

    def _copy(self, graph: Graph, arguments: Sequence[Node]) -> Outcome:
        new = dict(zip(graph.inputs.values(), arguments, strict=True))
        origins: dict[Origin, Origin] = {NO_ORIGIN: NO_ORIGIN}
        outcomes: dict[Node, Outcome] = {}
        for node in _as_recorded(graph.roots):
            primitive = node.primitive
            if not node.operands and not isinstance(primitive, Loop):
                new.setdefault(node, node)
                continue
            if isinstance(primitive, LoopResult):
                new[node] = outcomes[node.operands[0]].results[primitive.index]
                continue
            if node.origin not in origins:
                origins[node.origin] = replace(node.origin, serial=next(self._serials))
            operands, origin = tuple([new[x] for x in node.operands]), origins[node.origin]
            if not isinstance(primitive, Loop):
                new[node] = self.finished(Node(primitive, operands, node.shape, node.dtype, origin))
            elif self.inlines(primitive):
                outcomes[node] = self.turns(primitive, operands)
            else:
                copied = replace(primitive, body=self.graph(primitive.body))
                outcomes[node] = Outcome.of(loop_node(copied, operands, origin))
        checks = [outcomes[x].checks if x in outcomes else [new[x]] for x in graph.checks]
        return Outcome([new[x] for x in graph.outputs.values()], [*itertools.chain(*checks)])


def _as_recorded(roots: Sequence[Node]) -> list[Node]:
    """Returns the nodes with operands first, and otherwise in the order of their ops."""
    latest: dict[Node, int] = {}
    for node in topological_order(roots):
        latest[node] = max([node.origin.serial, *(latest[x] for x in node.operands)])
    return sorted(latest, key=latest.__getitem__)
