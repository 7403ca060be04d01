"""Tells the checks that can fail from those that cannot."""

from sketch.ir.graph import Node, can_fail, topological_order
from sketch.plan.simplify import simplify


def those_that_may_fail(checks: list[Node]) -> list[Node]:
    """Returns the checks, less those that bounds on their operands prove to pass."""
    pairs = zip(checks, simplify(checks, fuse=False), strict=True)
    return [check for check, simple in pairs if any(map(can_fail, topological_order([simple])))]
