"""Kernels whose work-items share nothing. Each takes a vector of results at a time."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sketch.emit.holes import results_of, siblings_of
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Stage
from sketch.opencl.addressing import Position
from sketch.opencl.budget import Budget, Sizing
from sketch.opencl.code import Code, Heading, Hole, Launch


class Items(NamedTuple):
    """The length of each coordinate, from the slowest. Vectors run along one of them."""

    lengths: Mapping[str, int]
    along: str

    def size(self, budget: Budget) -> Sizing:
        lanes = budget.lanes_for(self.lengths[self.along])
        steps = {self.along: lanes}
        items = math.prod(ceil_div(n, steps.get(name, 1)) for name, n in self.lengths.items())
        turns = min(budget.turns, ceil_div(items, budget.group * budget.enough_groups))
        defines = {"GROUP": budget.group, "LANES": lanes, "TURNS": turns}
        return Sizing(defines, ceil_div(items, budget.group * turns))


def elementwise(stage: Stage, heading: Heading) -> list[Launch]:
    code, items = Code(heading), Items({"x": math.prod(stage.shape)}, "x")
    finish = code.hole("finish", stage.epilogue, Position({"x": stage.order}, "x"), stage.stores)
    return [code.launch("elementwise", items.size, items=items, finish=finish)]


def around(stage: Stage, spatial: Mapping[str, Sequence[int]]) -> tuple[Position, Items]:
    """Vectors run along the channels, or with none across the planes, so all lanes move alike."""
    outer, inner = (stage.outer, stage.inner) if stage.inner else ((), stage.outer)
    lengths = {name: stage.extent(axes) for name, axes in spatial.items()}
    planes, channels = {"plane": stage.extent(outer)}, {"c": stage.extent(inner)}
    lengths = planes | lengths | channels if stage.inner else planes | channels | lengths
    return Position({"plane": outer, **spatial, "c": inner}, "c"), Items(lengths, "c")


def anchor_holes(code: Code, stage: Stage, load: Position, finish: Position) -> dict[str, object]:
    """What `anchors` in the macros takes."""
    return {
        "siblings": list(siblings_of(stage)),
        "load": code.hole("load", stage.prologue, load),
        "finish": finishing(code, stage, finish),
    }


def finishing(code: Code, stage: Stage, position: Position, skipped: str = "") -> Hole:
    hole = code.hole("finish", stage.epilogue, position, stage.stores, results_of(stage), skipped)
    return hole._replace(parameters=[*hole.parameters, "partial total"])
