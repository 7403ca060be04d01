"""A CPU's costs of storing a value against computing it again, for `plan/storing.py`.

A fused value is computed again for each shift, broadcast, tap and kernel that reads it. All its
loads go through the consumer's index maps, and it has to share the consumer's lanes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np

from sketch.cpu import machine
from sketch.cpu.algorithms import choose_algorithm
from sketch.cpu.chaining import shares_items, wants_line_buffer
from sketch.cpu.costs import Estimate, Site, elementwise_site, storing_cost
from sketch.cpu.machine import Target
from sketch.ir.graph import Anchor, Array, Elementwise, IndexMap, Map, Node
from sketch.ir.stages import Access, Stage
from sketch.plan.destinations import COPY
from sketch.plan.lowering import Lowering, Path, Use, follow
from sketch.plan.storing import CostModel, StageCosts
from sketch.symbolic import as_float, max, min

_STORABLE = Elementwise | Anchor | IndexMap


class CpuCostModel(CostModel["_CpuStageCosts"]):
    """Weighs one graph's values in cycles.

    The graph is fused again after each round of choices. Most stages come out the same, so their
    estimates are kept.
    """

    repeats_threshold = 1.5

    def __init__(self, target: Target) -> None:
        self._target = target
        self._stages: dict[Hashable, _CpuStageCosts] = {}
        self._bounds: dict[Hashable, float] = {}

    def stage_costs(self, lowering: Lowering) -> Iterator[_CpuStageCosts]:
        stages = [choose_algorithm(stage, self._target) for stage in lowering.stages]
        chained: set[int] = set()
        for index, (stage, uses) in enumerate(zip(stages, lowering.uses, strict=True)):
            if index + 1 < len(stages) and shares_items([stage], stages[index + 1]):
                chained |= {index, index + 1}
            views = tuple([access.view for access in stage.accesses])
            key = tuple(uses), views, stage.epilogue.results, index in chained
            if (costs := self._stages.get(key)) is None:
                costs = _CpuStageCosts(lowering, stage, uses, self._target, index in chained)
            yield self._stages.setdefault(key, costs)

    def gain_bound(self, node: Node, stages: Sequence[_CpuStageCosts]) -> float:
        if (key := (node, *stages)) not in self._bounds:
            self._bounds[key] = _gain_bound(node, stages, self._target)
        return self._bounds[key]

    def gain(
        self, node: Node, stages: Sequence[_CpuStageCosts], lowering: Lowering, bound: float
    ) -> float:
        if stages[0].is_anchored(node):
            return bound
        alone = Estimate(lowering.alone(node), self._target)
        return bound + (stages[0].least_cycles(node) - alone.total)


def _gain_bound(node: Node, stages: Sequence[_CpuStageCosts], target: Target) -> float:
    """Returns an upper bound on the cycles saved by storing `node`.

    It is what the `stages` would save, less the least that a stage for `node` could cost.
    """
    trips = 1
    if node.nbytes > max(machine.HUGE_BYTES, *(4 * stage.nbytes for stage in stages)):
        trips = machine.HUGE_TRIPS
    elif node.size >= max(stage.chained_size for stage in stages) > 0:
        trips = machine.CHAINED_TRIPS
    cost = trips * storing_cost(node.nbytes, target)
    total = sum(stage.estimate.total for stage in stages)
    if total < cost:
        return 0
    # Estimates are rough, so a small gain counts only where fusion has saved little besides.
    spare = sum(stage.saved_trips * cost / 2 - stage.repeated for stage in stages)
    least = machine.LEAST_GAIN * total if stages[0].is_anchored(node) else 0
    cost += min(max(spare, least), machine.CLEAR_GAIN * total)
    return sum(stage.saving(node) for stage in stages) - stages[0].least_cycles(node) - cost


class _CpuStageCosts(StageCosts):
    """What storing each of a stage's nodes would save in that stage.

    A stage is `chained` if it shares a kernel with a neighbour item by item, as in a softmax.
    """

    def __init__(
        self, lowering: Lowering, stage: Stage, uses: Sequence[Use], target: Target, chained: bool
    ) -> None:
        self._lowering, self._stage, self._target = lowering, stage, target
        self.estimate = Estimate(stage, target, wants_line_buffer(stage, target))
        self.nbytes = sum(access.nbytes for access in stage.accesses)
        self._largest_load = max((load.nbytes for load in stage.prologue.loads), default=0)
        # The trips through memory that fusing its ops has saved, beyond the first.
        self.saved_trips = len(stage.before + stage.anchor_ops + stage.after) - 2
        self.chained_size = math.prod(stage.prologue.shape or stage.shape) if chained else 0
        # For each node, the steps that compute it, each with its formula and its path.
        self.uses: dict[Node, dict[int, tuple[int, Path]]] = defaultdict(dict)
        for node, path, formula, term in uses:
            if isinstance(node.primitive, _STORABLE) and node.primitive != COPY:
                self.uses[node][self.estimate.starts[formula] + term] = formula, path
        # `repeated` is the cycles that are spent on computing a Map more than once.
        maps = (steps for node, steps in self.uses.items() if isinstance(node.primitive, Map))
        again = [step for steps in maps for step in list(steps)[1:]]
        self.repeated = as_float(self.estimate.cycles[again, self.estimate.widths.max()].sum())
        self._accesses: dict[object, Array] = {}
        self._least_cycles: Array | None = None
        self._cycles_alone: Array | None = None
        may_hand_on = bool(stage.anchors) and self._may_hand_on()
        self.candidates = [node for node in self.uses if may_hand_on or not self.is_anchored(node)]

    def _may_hand_on(self) -> bool:
        """Returns whether the epilogue could gain enough in a stage of its own to pay for one."""
        estimate, stage = self.estimate, self._stage
        width = estimate.widths.max()
        if width != min(estimate.width_of(term.dtype) for term in stage.epilogue.terms):
            return True
        vectors = (math.prod(stage.shape) << int(width)) / self._target.vector_bytes
        least = vectors * (stage.epilogue.cost + len(stage.epilogue.loads) + len(stage.stores))
        spare = estimate.cycles[estimate.starts[2] :, width].sum() - least
        return bool(
            spare > storing_cost(math.trunc(vectors * self._target.vector_bytes), self._target)
        )

    def is_anchored(self, node: Node) -> bool:
        """Returns whether `node` is an anchor, or in the epilogue of one."""
        group = self._lowering.group_of.get(node)
        return bool(group and group.anchors)

    def elements(self, node: Node) -> float:
        return sum(self.estimate.sites[part].elements for part, _ in self.uses[node].values())

    def overlapping(self, node: Node, others: Collection[Node]) -> list[Node]:
        steps = list(self.uses[node])
        related = self.estimate.ahead_of(steps) | self.estimate.needs[:, steps].any(1)
        return [o for o in others if o in self.uses and related[list(self.uses[o])].any()]

    def least_cycles(self, node: Node) -> float:
        """Returns about the least that `node` could cost as a new stage, or 0 if it needs none."""
        step, (_, path) = next(iter(self.uses[node].items()))
        estimate = self.estimate
        if self.is_anchored(node):
            return 0
        if not path and not self._stage.anchors:
            return self._cycles(node, estimate.cycles, estimate.needs[step])
        return self._cycles(node, self._least(), estimate.needs[step]) * node.size

    def saving(self, node: Node) -> float:
        """Returns the cycles that this stage would save if `node` were stored.

        If the node is anchored, the steps after it move to another stage. Otherwise the steps ahead
        of it do, and this stage loads it.
        """
        estimate, steps = self.estimate, list(self.uses[node])
        needs, stores = estimate.needs, np.arange(-len(estimate.stored), 0)
        if self.is_anchored(node):
            unrelated = stores[~needs[stores][:, steps].any(1)]
            kept = estimate.ahead_of([*steps, *unrelated])
            handed_on = self._cycles(node, self._alone(), ~kept)
            storing = estimate.sites[2].vectors
            return estimate.total - self._cycles(node, estimate.cycles, kept, storing) - handed_on
        more = sum(self._load(node, *use) for use in self.uses[node].values())
        # A store of the node itself need not be scattered any more.
        for store, step in zip(stores, estimate.stored, strict=True):
            if step in steps and not self._stage.anchors:
                more = more + self._alone()[store] - estimate.cycles[store]
        return estimate.total - self._cycles(node, estimate.cycles, ~estimate.ahead_of(steps), more)

    def _cycles(self, node: Node, cycles: Array, steps: Array, more: Array | int = 0) -> float:
        """Returns the `cycles` of some `steps`, plus `more`, in the lanes that those need."""
        width = self.estimate.widths[steps].max(initial=self.estimate.width_of(node.dtype))
        return as_float((cycles[steps].sum(0) + more)[width])

    def _load(self, node: Node, part: int, path: Path) -> Array:
        """Returns the cycles of loading a stored `node` through `path`, in formula `part`."""
        # A prologue's main load sets the order of the loops.
        if part == 0 and not path and node.nbytes >= self._largest_load:
            return self.estimate.sites[part].vectors
        key = (dense := self._lowering.dense_view(node)), part, path
        if key not in self._accesses:
            view, blocked = follow(dense, path)
            site = self.estimate.sites[part]
            self._accesses[key] = site.vectors if blocked else site.access(view)
        return self._accesses[key]

    def _least(self) -> Array:
        """Returns each step's cycles for one element, in whole vectors and with plain loads."""
        if self._least_cycles is None:
            site = Site(self._target, 1, 1, (), self._target.vector_bytes)
            least = self._least_cycles = np.zeros_like(self.estimate.cycles)
            for start, formula in zip(self.estimate.starts, self._stage.formulas, strict=True):
                for step, term in enumerate(formula.terms, start):
                    least[step] = site.vectors if isinstance(term, Access) else site.term(term)
        return self._least_cycles

    def _alone(self) -> Array:
        """Returns each step's cycles if the epilogue and the stores were a stage of their own."""
        if self._cycles_alone is None:
            stage, site = self._stage, self.estimate.sites[2]
            cycles = self._cycles_alone = self.estimate.cycles.copy()
            if stage.anchors:
                site = elementwise_site(stage, self._target)
                for step, term in enumerate(stage.epilogue.terms, self.estimate.starts[2]):
                    cycles[step] = site.term(term)
            cycles[-len(stage.stores) :] = [site.access(store.view) for store in stage.stores]
        return self._cycles_alone
