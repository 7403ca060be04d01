"""Replaces each loop of a graph by what a rule makes of it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sketch.ir.graph import Graph, Loop, LoopResult, Node, can_fail, topological_order
from sketch.ir.loops import results_of


class Outcome(NamedTuple):
    """What stands for a loop: a node for each output of its body, and the checks that must run."""

    results: Sequence[Node]
    checks: Sequence[Node]

    @staticmethod
    def of(loop: Node) -> "Outcome":
        return Outcome(results_of(loop), [loop] * can_fail(loop))

    def as_graph(self, old: Graph) -> Graph:
        """Returns a graph with these results and checks, and the inputs and names of `old`."""
        outputs = dict(zip(old.outputs, self.results, strict=True))
        return Graph(old.inputs, outputs, tuple(dict.fromkeys(self.checks)))


def with_loops_replaced(graph: Graph, rule: Callable[[Node], Outcome]) -> Graph:
    """`rule` gets each loop with its new operands. Loops within loops are left to it."""
    new: dict[Node, Node] = {}
    outcomes: dict[Node, Outcome] = {}
    for node in topological_order(graph.roots):
        if isinstance(node.primitive, LoopResult):
            new[node] = outcomes[node.operands[0]].results[node.primitive.index]
            continue
        new[node] = node.with_operands(tuple([new[x] for x in node.operands]))
        if isinstance(node.primitive, Loop):
            outcomes[node] = rule(new[node])
    checks = [y for x in graph.checks for y in (outcomes[x].checks if x in outcomes else [new[x]])]
    return Outcome([new[x] for x in graph.outputs.values()], checks).as_graph(graph)
