"""Runs the planning passes in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sketch.graph import Graph, Node, Origin, topological_order
from sketch.plan.algorithms import choose_algorithm, order_float16_as_integers
from sketch.plan.chaining import chain_stages
from sketch.plan.destinations import add_copies
from sketch.plan.fusion import group_nodes
from sketch.plan.kernels import Plan
from sketch.plan.lowering import Lowering
from sketch.plan.simplify import simplify
from sketch.target import Target


def make_plan(graph: Graph, target: Target, fuse: bool = True) -> Plan:
    recorded = list(graph.outputs.values())
    outputs = simplify(recorded, fuse)
    blocked: set[Node] = set()
    while True:
        destinations = add_copies(outputs, blocked, fuse)
        # Small operands first: then a Map finds its large operand's group still the latest.
        nodes = topological_order(
            [node for node in destinations.outputs if node is not None],
            lambda node: sorted(node.operands, key=lambda operand: operand.size),
        )
        groups = group_nodes(nodes, fuse)
        lowering = Lowering(nodes, groups, destinations)
        if not lowering.blocked:
            break
        # Whether strides can express a reshape is known only once buffers have their layouts.
        blocked.update(destinations.originals[node] for node in lowering.blocked)

    stages = [choose_algorithm(order_float16_as_integers(s), target) for s in lowering.stages]
    kernels = chain_stages(stages, [group.cut for group in groups], fuse)
    return Plan(tuple(kernels), _unfused_bytes(recorded))


def _unfused_bytes(outputs: Sequence[Node]) -> dict[Origin, int]:
    touched: dict[Origin, set[Node]] = defaultdict(set)
    for output in outputs:
        touched[output.origin].add(output)
    for node in topological_order(outputs):
        for operand in node.operands:
            if operand.origin != node.origin and operand.size > 1:
                touched[node.origin].add(operand)
                touched[operand.origin].add(operand)
    return {origin: sum(node.nbytes for node in nodes) for origin, nodes in touched.items()}
