"""Schedules the stages that take one window at a time, and skip its taps in the padding."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.algorithms import real_depth
from sketch.cpu.schedule.base import Dimension, Setting, StageSchedule
from sketch.cpu.schedule.geometry import SpatialAxis, axis_forms, line_of, spatial_axes
from sketch.cpu.schedule.holes import Hole, Position, anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.ir.graph import Contraction
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Stage
from sketch.symbolic import min


@dataclass(frozen=True)
class TapSchedule(StageSchedule):
    """The schedule of a pool that visits the taps of each window one by one."""

    axes: tuple[SpatialAxis, ...]

    def form(self, size: SizeTable) -> Form:
        return Form(axes=axis_forms(self.axes, size))


@dataclass(frozen=True)
class SparseSchedule(TapSchedule):
    """The schedule of a convolution that visits the taps of each window one by one."""

    def form(self, size: SizeTable) -> Form:
        _, outputs, inputs = self.stage.weights.shape[:3]
        form = Form(super().form(size), inputs=size.channels("inputs", inputs))
        return Form(form, outputs=size.channels("outputs", outputs), segment=machine.SEGMENT)


def schedule_ordered(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of windows that are summed in float16.

    Lanes run along the channels, or else across planes, so that they all have the same window.
    """
    axes = spatial_axes(stage)
    along, others = (stage.inner, stage.outer) if stage.inner else (stage.outer, ())
    position = Position.of(line_of(others, axes), "c", True, x=[axes[-1].axis], c=along)
    dimensions = (
        Dimension("outer", stage.extent(others)),
        Dimension("c", stage.extent(along), setting.lanes, True),
        *(Dimension(axis.name, axis.outputs) for axis in axes),
    )
    taps = math.prod(min(axis.window.size, axis.inputs) for axis in axes)
    vectors = math.prod(each.tiles for each in dimensions)
    work = vectors * taps * (machine.ORDERED_TAP_CYCLES + stage.prologue.cost)
    holes = anchor_holes(stage, position, position)
    return TapSchedule(stage, setting, "ordered.c.j2", dimensions, work, holes, (), axes)


def schedule_sparse(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a convolution whose taps nearly all fall in the padding."""
    anchor, axes = stage.anchors[0], spatial_axes(stage)
    assert isinstance(anchor, Contraction)
    groups, outputs = stage.weights.shape[:2]
    batch = [a for a in range(len(stage.shape)) if a not in (anchor.channel_axis, *stage.spatial)]
    load, finish = (
        Position.of(line_of(batch, axes), along, False, x=[axes[-1].axis], c=[anchor.channel_axis])
        for along in (None, "c")
    )
    taps = {f"tap_{axis.name}": [index] for index, axis in enumerate(axes, 3)}
    weight = Position.of({}, "c", True, group=[0], c=[1], k=[2], **taps)
    vectors = math.prod(stage.shape) // outputs * ceil_div(outputs, setting.lanes)
    dimensions = (
        Dimension("outer", stage.extent(batch)),
        Dimension("group", groups),
        Dimension("c", outputs, setting.lanes, True),
        *(Dimension(axis.name, axis.outputs) for axis in axes),
    )
    work = vectors * (1 + real_depth(stage)) * machine.SPARSE_TAP_CYCLES
    holes = Hole("weight", weight, stage.weights), *anchor_holes(stage, load, finish)
    return SparseSchedule(stage, setting, "sparse.c.j2", dimensions, work, holes, (), axes)
