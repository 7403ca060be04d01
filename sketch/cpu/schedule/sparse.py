"""Schedules convolutions whose taps nearly all fall in the padding, by visiting only the others."""

from __future__ import annotations

import math

from sketch.cpu.algorithms import real_depth
from sketch.cpu.emit.addressing import Position
from sketch.cpu.emit.context import Context, Loop, StageCode
from sketch.cpu.emit.expressions import type_name
from sketch.cpu.emit.holes import fill_hole
from sketch.cpu.emit.rendering import render
from sketch.cpu.schedule.geometry import spatial_axes
from sketch.cpu.schedule.tuning import ceil_div
from sketch.ir.graph import Contraction
from sketch.ir.stages import Result, Stage

# Each multiply-add waits for the one before.
_TAP_CYCLES = 4


def sparse_code(stage: Stage, context: Context) -> StageCode:
    anchor, axes, (dtype,) = stage.anchors[0], spatial_axes(stage), stage.prologue.dtypes
    assert isinstance(anchor, Contraction)
    groups, outputs, inputs = stage.weights.shape[:3]
    batch = [a for a in range(len(stage.shape)) if a not in (anchor.channel_axis, *stage.spatial)]
    at = {"outer": batch, **{axis.name: [axis.axis] for axis in axes}, "c": [anchor.channel_axis]}
    taps = {f"tap_{axis.name}": [index] for index, axis in enumerate(axes, 3)}
    weight = Position.of("c", True, group=[0], c=[1], k=[2], **taps)
    finish = Position.of("c", False, **at)
    vectors = ceil_div(outputs, context.lanes)
    source = render(
        "sparse.c.j2",
        type=type_name(dtype),
        load=fill_hole(stage.prologue, Position.of(None, False, **at), context),
        weight=fill_hole(stage.weights, weight, context),
        finish=fill_hole(stage.epilogue, finish, context, stage.stores, {Result(0, dtype): "sum"}),
        axes=axes,
        first_taps={
            axis.name: context.lookup("first_taps", [max(p.taps, default=0) for p in axis.phases])
            for axis in axes
            if axis.transposed
        },
        groups=groups,
        inputs=inputs,
        outputs=outputs,
        vectors=vectors,
    )
    items = math.prod(stage.shape) // outputs * vectors
    return StageCode(source, (Loop("$run", items, (1 + real_depth(stage)) * _TAP_CYCLES),))
