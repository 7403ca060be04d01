"""Finds the checks that must run although no output needs them, and those that cannot fail."""

from collections.abc import Callable, Sequence

from sketch.ir import graph
from sketch.ir.graph import Graph, Node, can_fail, topological_order
from sketch.plan.simplify import simplify


def unread_checks(whole: Graph, reads_operands: Callable[[Node], bool]) -> list[Node]:
    """Returns the checks that no output is sure to compute, in the order they were recorded.

    `reads_operands` says whether computing a node is sure to compute all of its operands.
    """

    def operands_of(node: Node) -> Sequence[Node]:
        # The planner drops an empty node, a check that cannot fail, and a search of one element.
        is_dropped = node.size == 0 or any(x.size == 0 for x in node.operands)
        is_dropped |= isinstance(node.primitive, graph.Map) and node.primitive.function == "check"
        is_dropped |= isinstance(node.primitive, graph.Find) and node.size == node.operands[0].size
        return node.operands if not is_dropped and reads_operands(node) else ()

    if not whole.checks:
        return []
    read = set(topological_order(whole.outputs.values(), operands_of))
    return [check for check in whole.checks if check.size and check not in read]


def those_that_may_fail(checks: list[Node]) -> list[Node]:
    """Returns the checks, less those that bounds on their operands prove to pass."""
    pairs = zip(checks, simplify(checks, fuse=False), strict=True)
    return [check for check, simple in pairs if any(map(can_fail, topological_order([simple])))]
