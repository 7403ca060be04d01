"""Finds the values that a GPU would rather store than compute again and again."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from sketch.ir.graph import Contraction, Elementwise, Node, Resample, Sliding, Window
from sketch.ir.rounding import ceil_div
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Apply, Stage
from sketch.opencl.families.windows import is_depthwise
from sketch.opencl.tiles.of_stages import suits_tiles
from sketch.plan.destinations import COPY
from sketch.plan.fusion import REPEATED
from sketch.plan.lowering import Lowering

# In instructions for one element: a load, the arithmetic that waiting for memory hides, writing a
# value and reading it again, and starting a kernel.
_LOAD_COST, _HIDDEN_COST, _STORE_COST, _LAUNCH_COST = 4, 20, 40, 2_000_000
# A side of a contraction's tile.
_TILE = 64


def find_cuts(lowering: Lowering, stored: Collection[Node]) -> Mapping[Node, str]:
    """For each stage, the node that it would gain most by."""
    computed: Counter[Node] = Counter()
    for stage, uses in zip(lowering.stages, lowering.uses, strict=True):
        times = _times_computed(stage)
        for node, _, part, _ in uses:
            is_free = isinstance(node.primitive, Elementwise) and node not in lowering.home
            if is_free and node.primitive != COPY and node in lowering.storable:
                computed[node] += times[part]
    cuts = {}
    for stage, uses in zip(lowering.stages, lowering.uses, strict=True):
        gains: dict[Node, float] = {}
        for node, _, part, term in uses:
            if (again := computed[node] - node.size) > 0 and node not in stored:
                cone = (stage.prologue, stage.weights, stage.epilogue)[part].cone(term)
                cost = sum(
                    SCALARS[x.function].cost if isinstance(x, Apply) else _LOAD_COST for x in cone
                )
                gains[node] = again * (cost - _HIDDEN_COST) - node.size * _STORE_COST
        if gains and gains[best := max(gains, key=gains.__getitem__)] > _LAUNCH_COST:
            cuts[best] = REPEATED
    return cuts


def _times_computed(stage: Stage) -> tuple[int, int, int]:
    """How many positions of its prologue, weights and epilogue it goes through."""
    before, weights, after = (
        math.prod(x.shape) for x in (stage.prologue, stage.weights, stage.epilogue)
    )
    match stage.anchors[0] if stage.anchors and not suits_tiles(stage) else None:
        case Contraction(axes=axes) if not is_depthwise(stage):
            outputs = stage.weights.shape[-len(axes) - 2]
            before = stage.multiply_adds // outputs * ceil_div(outputs, _TILE)
            weights = max(weights, stage.multiply_adds // _TILE)
        case Contraction(axes=windows) | Window(axes=windows):
            before = max(
                before, after * math.prod(x.size for x in windows if isinstance(x, Sliding))
            )
        case Resample(samplings):
            before = after * math.prod(each.taps for each in samplings)
    return before, weights, after
