"""Runs the planning passes in order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from sketch.graph import Graph, Node, Origin, topological_order
from sketch.plan.algorithms import choose_algorithm, order_float16_as_integers
from sketch.plan.chaining import chain_stages
from sketch.plan.cuts import find_cuts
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
    cuts: dict[Node, str] = {}
    while True:
        destinations = add_copies(outputs, blocked, cuts, fuse)
        originals = destinations.originals
        # Small operands first: then a Map finds its large operand's group still the latest.
        nodes = topological_order(
            [node for node in destinations.outputs if node is not None],
            lambda node: sorted(node.operands, key=lambda operand: operand.size),
        )
        stored = {node: cuts[original] for node, original in originals.items() if original in cuts}
        groups = group_nodes(nodes, stored, fuse)
        lowering = Lowering(nodes, groups, destinations)
        # Whether strides can express a reshape is known only once buffers have their layouts,
        # and so is what fusion costs.
        if lowering.blocked:
            blocked.update(originals[node] for node in lowering.blocked)
            continue
        stages = [choose_algorithm(stage, target) for stage in lowering.stages]
        found = find_cuts(lowering, stages, target, stored) if fuse else {}
        if not found:
            break
        cuts |= {originals[node]: reason for node, reason in found.items()}

    stages = [order_float16_as_integers(stage) for stage in stages]
    kernels = chain_stages(stages, [group.cut for group in groups], target, fuse)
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
