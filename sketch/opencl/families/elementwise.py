"""The elementwise kernel, and the parts that other families share with it.

In these kernels the work-items share nothing: each computes whole vectors of results by itself.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sketch.emit.holes import results_of, siblings_of
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Formula, Stage, StageKernel
from sketch.opencl.addressing import VectorPosition
from sketch.opencl.budget import GroupBudget, LaunchSize
from sketch.opencl.code import DeviceHole, KernelLaunch, LaunchWriter


class ItemGrid(NamedTuple):
    """Pieces of work that a launch shares out over its work-items with `EACH_VECTOR`."""

    pieces: int

    def size(self, budget: GroupBudget) -> LaunchSize:
        """Returns the size of a launch that takes all the pieces."""
        each = ceil_div(self.pieces, budget.group * budget.enough_groups)
        each = min(budget.vectors_per_item, each)
        defines = {"GROUP": budget.group, "LANES": budget.lanes, "VECTORS_PER_ITEM": each}
        return LaunchSize(defines, ceil_div(self.pieces, budget.group * each))


class VectorGrid(NamedTuple):
    """The positions that a launch shares out over its work-items, a vector at a time."""

    # The length of each coordinate, from the slowest to the fastest.
    lengths: Mapping[str, int]
    # The coordinate that the vectors run along.
    along: str

    def size(self, budget: GroupBudget) -> LaunchSize:
        """Returns the size of a launch that covers the grid."""
        lanes = budget.lanes_for(self.lengths[self.along])
        steps = {self.along: lanes}
        vectors = math.prod(ceil_div(n, steps.get(name, 1)) for name, n in self.lengths.items())
        return ItemGrid(vectors).size(replace(budget, lanes=lanes))


def elementwise(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch for a stage with no anchor, which takes all its axes as one."""
    writer = LaunchWriter(kernel.ops, kernel.is_repeated)
    grid = VectorGrid({"x": math.prod(stage.shape)}, "x")
    position = VectorPosition({"x": stage.order}, "x")
    compute = writer.hole("compute", stage.epilogue, position, stage.stores)
    return [writer.launch("elementwise", grid.size, grid=grid, compute=compute)]


def storing(formula: Formula, stores: Sequence[Access], kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch that computes a formula and stores it, as one step of `kernel`."""
    return elementwise(Stage(formula, tuple(stores), stores[0].view.order), kernel)


def across_channels(
    stage: Stage, spatial: Mapping[str, Sequence[int]]
) -> tuple[VectorPosition, VectorGrid]:
    """Returns a position and a grid in which all the lanes of a vector share their `spatial` place.

    The vectors run along the channels. Where channels do not lie last, they run across the planes.
    """
    outer, inner = (stage.outer, stage.inner) if stage.inner else ((), stage.outer)
    lengths = {name: stage.extent(axes) for name, axes in spatial.items()}
    planes, channels = {"plane": stage.extent(outer)}, {"c": stage.extent(inner)}
    lengths = planes | lengths | channels if stage.inner else planes | channels | lengths
    return VectorPosition({"plane": outer, **spatial, "c": inner}, "c"), VectorGrid(lengths, "c")


def anchor_holes(
    writer: LaunchWriter, stage: Stage, load: VectorPosition, finish: VectorPosition, **more: str
) -> dict[str, object]:
    """Returns a template's values for the prologue and the epilogue around a stage's anchors.

    `load` computes the prologue. `finish` takes the anchors' result as `total`, along with any
    `more` parameters, computes the epilogue and stores it.
    """
    op, results, more = anchor_name(stage), results_of(stage), more | {"total": "partial"}
    return {
        "siblings": list(siblings_of(stage)),
        "load": writer.hole(f"load_{op}_input", stage.prologue, load),
        "finish": writer.hole(f"finish_{op}", stage.epilogue, finish, stage.stores, results, more),
    }


def weight_hole(writer: LaunchWriter, stage: Stage, position: VectorPosition) -> DeviceHole:
    """Returns the hole that computes a contraction's weights."""
    name = f"load_{anchor_name(stage)}_weight"
    return writer.hole(name, stage.weights, position, is_weights=True)


def anchor_name(stage: Stage) -> str:
    """Returns the op that a stage's holes are named after."""
    return next((op.name.lower() for op in stage.anchor_ops), "anchor")
