"""A GPU's costs of storing a value against computing it again, for `plan/storing.py`."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from sketch.ir.graph import Contraction, Elementwise, Interpolate, Node, Resample, Sliding, Window
from sketch.ir.rounding import ceil_div
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Apply, Stage
from sketch.opencl.families.windows import is_depthwise
from sketch.opencl.tiles.of_stages import suits_tiles
from sketch.plan.destinations import COPY
from sketch.plan.lowering import Lowering, Use
from sketch.plan.storing import CostModel, StageCosts, gain_of_storing

# Costs are in instructions for one element.
_LOAD_COST = 4
# So much arithmetic is hidden by the wait for memory.
_HIDDEN_COST = 20
# Writing a value and reading it back.
_STORE_COST = 40
_LAUNCH_COST = 2_000_000
# A side of a contraction's tile.
_TILE = 64


class _GpuStageCosts(StageCosts):
    def __init__(self, lowering: Lowering, stage: Stage, uses: Sequence[Use]) -> None:
        self._stage, self._elements, positions = stage, Counter[Node](), _positions_visited(stage)
        self.candidates: dict[Node, Use] = {}
        for use in uses:
            is_inlined = (
                isinstance(use.node.primitive, Elementwise) and use.node not in lowering.group_of
            )
            if is_inlined and use.node.primitive != COPY:
                self.candidates[use.node] = use
                self._elements[use.node] += positions[use.formula]

    def elements(self, node: Node) -> float:
        return self._elements[node]

    def overlapping(self, node: Node, others: Collection[Node]) -> list[Node]:
        return [other for other in others if other in self.candidates]

    def cost(self, node: Node) -> int:
        """Returns the cost of computing one element of `node`, with all that it is made of."""
        use = self.candidates[node]
        cone = self._stage.formulas[use.formula].cone(use.term)
        return sum(SCALARS[x.function].cost if isinstance(x, Apply) else _LOAD_COST for x in cone)


class GpuCostModel(CostModel[_GpuStageCosts]):
    """Stores a value if computing it again costs more than a trip to memory and a launch."""

    def stage_costs(self, lowering: Lowering) -> Iterator[_GpuStageCosts]:
        for stage, uses in zip(lowering.stages, lowering.uses, strict=True):
            yield _GpuStageCosts(lowering, stage, uses)

    def gain_bound(self, node: Node, stages: Sequence[_GpuStageCosts]) -> float:
        times = sum(stage.elements(node) for stage in stages) / node.size
        if times <= 1:
            return 0
        computing = max(stage.cost(node) for stage in stages) - _HIDDEN_COST
        return node.size * gain_of_storing(times, computing, _STORE_COST) - _LAUNCH_COST


def _positions_visited(stage: Stage) -> tuple[int, int, int]:
    """Returns at how many positions a stage computes each of its formulas, counting repeats."""
    before, weights, after = (math.prod(formula.shape) for formula in stage.formulas)
    match stage.anchors[0] if stage.anchors and not suits_tiles(stage) else None:
        case Contraction(axes=axes) if not is_depthwise(stage):
            outputs = stage.weights.shape[-len(axes) - 2]
            before = stage.multiply_adds // outputs * ceil_div(outputs, _TILE)
            weights = max(weights, stage.multiply_adds // _TILE)
        case Contraction(axes=windows) | Window(axes=windows):
            taps = math.prod(x.size for x in windows if isinstance(x, Sliding))
            before = max(before, after * taps)
        case Resample(samplings):
            before = after * math.prod(each.taps for each in samplings)
        case Interpolate(axes=sampled, order=order):
            before = after * (order + 1) ** len(sampled)
    return before, weights, after
