"""Decides whether a value is stored, or computed again wherever it is read.

Fusion starts by storing as little as it can. This module then finds the values that would be
cheaper stored, by the costs that a target supplies, and the planner fuses again with those stored.
Pipelines weigh each of their values by `gain_of_storing` too.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Generic, TypeVar

from sketch.ir.graph import Node
from sketch.plan import reasons
from sketch.plan.lowering import Lowering
from sketch.symbolic import max


def gain_of_storing(times: float, computing: float, storing: float) -> float:
    """Returns what is saved by storing an element that would otherwise be computed `times` over.

    `computing` is the cost of computing it once, and `storing` that of writing it and reading it
    back. The target supplies both, in any one unit. Storing pays if the gain is positive.
    """
    return (times - 1) * computing - storing


class StageCosts(ABC):
    """What a target knows of the values that one stage computes."""

    # The nodes that it might pay to store.
    candidates: Iterable[Node]

    @abstractmethod
    def elements(self, node: Node) -> float:
        """Returns how many elements of `node` the stage computes, counting repeats."""

    @abstractmethod
    def overlapping(self, node: Node, others: Collection[Node]) -> list[Node]:
        """Returns those of `others` whose gain in this stage would change if `node` were stored."""


Costs = TypeVar("Costs", bound=StageCosts)


class CostModel(ABC, Generic[Costs]):
    """A target's estimates of what storing a value gains, and the choice that follows from them."""

    # A value that is computed no more often than this is stored for the sake of its lanes.
    repeats_threshold = 1.0

    @abstractmethod
    def stage_costs(self, lowering: Lowering) -> Iterable[Costs]:
        """Returns the costs of each stage."""

    @abstractmethod
    def gain_bound(self, node: Node, stages: Sequence[Costs]) -> float:
        """Returns an upper bound on the gain of storing `node`, which `stages` now compute."""

    def gain(self, node: Node, stages: Sequence[Costs], lowering: Lowering, bound: float) -> float:
        """Returns the gain itself. It may be slow, and is asked for only where it could matter."""
        return bound

    def worth_storing(self, lowering: Lowering, stored: Collection[Node]) -> dict[Node, str]:
        """Returns the nodes to store besides those already `stored`, each with its reason.

        Of nodes whose gains overlap, only the best is returned. The others are weighed again once
        the graph has been fused with that one stored.
        """
        computed_in: dict[Node, list[Costs]] = defaultdict(list)
        for stage in self.stage_costs(lowering):
            for node in stage.candidates:
                if node in lowering.storable and node not in stored:
                    computed_in[node].append(stage)
        bounds = {node: self.gain_bound(node, stages) for node, stages in computed_in.items()}
        gains: dict[Node, float] = {}
        for node in sorted((x for x in bounds if bounds[x] > 0), key=lambda x: -bounds[x]):
            stages = computed_in[node]
            overlapping = [other for stage in stages for other in stage.overlapping(node, gains)]
            best = max([0, *(gains[other] for other in overlapping)])
            if (
                bounds[node] > best
                and (gain := self.gain(node, stages, lowering, bounds[node])) > best
            ):
                gains = {x: each for x, each in gains.items() if x not in overlapping} | {
                    node: gain
                }

        def reason(node: Node) -> str:
            times = sum(stage.elements(node) for stage in computed_in[node]) / node.size
            return reasons.REPEATED if times > self.repeats_threshold else reasons.OTHER_LANES

        return {node: reason(node) for node in gains}
