"""Fuses a graph into stages, again and again until nothing more has to be stored."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, cast

from sketch.ir.graph import (
    AlongAxes,
    Contraction,
    Elementwise,
    Graph,
    Moving,
    Node,
    Origin,
    Select,
    Slice,
    Take,
    behind_views,
    can_fail,
    topological_order,
)
from sketch.ir.stages import Planned, Stage, StageKernel
from sketch.ir.verify import verify
from sketch.plan.destinations import COPY, add_copies
from sketch.plan.fusion import group_nodes
from sketch.plan.lowering import Lowering
from sketch.plan.reasons import CHECKED
from sketch.plan.storing import CostModel


def plan_stages(outputs: Sequence[Node], fuse: bool, costs: CostModel[Any]) -> list[Stage]:
    """Returns the stages that compute the `outputs` of a simplified graph, in running order."""
    verify(outputs)
    blocked: set[Node] = set()
    reasons: dict[Node, str] = {}
    while True:
        destinations = add_copies(outputs, blocked, reasons, fuse)
        originals = destinations.originals
        # Small operands go first, so that a Map finds the group of its large one still the latest.
        nodes = topological_order(
            [node for node in destinations.outputs if node is not None],
            lambda node: sorted(node.operands, key=lambda x: x.size if x.operands else 0),
        )
        nodes = _copied_early(nodes) if fuse and len(outputs) > 1 else nodes
        stored = {
            node: reasons[original] for node, original in originals.items() if original in reasons
        }
        lowering = Lowering(nodes, group_nodes(nodes, stored, fuse), destinations)
        # Whether strides can express a reshape is known only once buffers have their layouts,
        # and so is what fusion costs.
        if lowering.blocked:
            blocked.update(originals[node] for node in lowering.blocked)
        elif unchecked := _partly_checked(lowering).difference(stored):
            reasons |= dict.fromkeys(map(originals.__getitem__, unchecked), CHECKED)
        elif fuse and (found := costs.worth_storing(lowering, stored)):
            reasons |= {originals[node]: reason for node, reason in found.items()}
        else:
            return lowering.stages


def _copied_early(nodes: list[Node]) -> list[Node]:
    """Returns the nodes, with each output written ahead of a contraction that also reads it.

    The output is then stored by the stage that computes it, which can chain with the contraction.
    """
    read = {behind_views(x.operands[0]) for x in nodes if isinstance(x.primitive, Contraction)}
    places = {node: at for at, node in enumerate(nodes)}
    for node in nodes:
        if node.primitive == COPY and (source := behind_views(node.operands[0])) in read:
            is_computed = isinstance(source.primitive, Elementwise)
            places[node] = places[node.operands[0] if is_computed else node]
    return sorted(nodes, key=places.__getitem__)


def _partly_checked(lowering: Lowering) -> set[Node]:
    """Returns the checks of which no stage is sure to compute every element."""
    whole: dict[Node, bool] = defaultdict(bool)
    for stage, uses in zip(lowering.stages, lowering.uses, strict=True):
        # How many of its formulas, from the first, the stage may compute only in part.
        partial = 2 * any(not isinstance(anchor, AlongAxes) for anchor in stage.anchors)
        partial += any(isinstance(anchor, Moving | Select) for anchor in stage.anchors)
        for node, path, formula, _ in uses:
            if can_fail(node):
                maps = (step.primitive for step in path if isinstance(step, Node))
                picks = any(isinstance(each, Slice | Take) for each in maps)
                whole[node] |= not (picks or formula < partial)
    return {node for node, is_whole in whole.items() if not is_whole}


def unfused_bytes(graph: Graph) -> dict[Origin, int]:
    """Returns the bytes that each op would read and write as a kernel of its own."""
    touched: dict[Origin, set[Node]] = defaultdict(set)
    for output in graph.outputs.values():
        touched[output.origin].add(output)
    for node in topological_order(graph.outputs.values()):
        for operand in node.operands:
            if operand.origin != node.origin and operand.size > 1:
                touched[node.origin].add(operand)
                touched[operand.origin].add(operand)
    return {origin: sum(node.nbytes for node in nodes) for origin, nodes in touched.items()}


def with_repeats(kernels: list[Planned], least: int) -> tuple[Planned, ...]:
    """Returns the kernels, marked as repeated where `least` or more differ only in offsets."""
    alike: dict[Hashable, dict[int, StageKernel]] = defaultdict(dict)
    for index, kernel in enumerate(kernels):
        if isinstance(kernel, StageKernel):
            views = (access.view.axes for access in kernel.loads + kernel.stores)
            alike[kernel.ops, *views][index] = kernel
    for group in alike.values():
        offsets = {(*(x.view.offset for x in k.loads + k.stores),) for k in group.values()}
        if len(offsets) >= least:
            for index, each in group.items():
                kernels[index] = cast(Planned, replace(each, is_repeated=True))
    return tuple(kernels)
