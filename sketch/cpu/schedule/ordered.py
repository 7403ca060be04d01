"""Schedules float16 sums that must add their taps one by one, in row-major order."""

from __future__ import annotations

import math

from sketch.cpu.emit.addressing import Position
from sketch.cpu.emit.context import Context, Loop, StageCode
from sketch.cpu.emit.holes import anchor_holes
from sketch.cpu.emit.rendering import render
from sketch.cpu.schedule.geometry import counts_padding, spatial_axes
from sketch.cpu.schedule.tuning import ceil_div
from sketch.ir.stages import Stage

# Each addition waits for the rounding of the one before.
_TAP_CYCLES = 12


def ordered_code(stage: Stage, context: Context) -> StageCode:
    """Lanes run along channels, or else along planes, so that they all share one window."""
    axes = spatial_axes(stage)
    along, others = (stage.inner, stage.outer) if stage.inner else (stage.outer, ())
    position = Position.of("c", True, outer=others, **{a.name: (a.axis,) for a in axes}, c=along)
    vectors = ceil_div(stage.extent(along), context.lanes)
    source = render(
        "ordered.c.j2",
        holes=anchor_holes(stage, position, position, context),
        axes=axes,
        channels=stage.extent(along),
        vectors=vectors,
        counts_padding=counts_padding(stage),
    )
    items = stage.extent(others) * stage.extent(stage.spatial) * vectors
    taps = math.prod(min(axis.window.size, axis.inputs) for axis in axes)
    return StageCode(source, (Loop("$run", items, taps * (_TAP_CYCLES + stage.prologue.cost)),))
