"""Schedules a stage that has no anchor."""

from __future__ import annotations

from collections.abc import Sequence

from sketch.cpu.emit.addressing import Position
from sketch.cpu.emit.context import Context, Loop, StageCode, stage_work
from sketch.cpu.emit.expressions import type_name
from sketch.cpu.emit.holes import fill_hole
from sketch.cpu.emit.rendering import render
from sketch.cpu.lanes import elementwise_run
from sketch.cpu.schedule.prefetch import fetch_hole, fetches_ahead, other_choice
from sketch.cpu.schedule.tuning import ceil_div, even_part
from sketch.ir.stages import Access, Formula, Result, Stage

_VECTORS_IN_PIECE = 256


def elementwise_code(stage: Stage, context: Context, leading: Sequence[int] = ()) -> StageCode:
    """Items count through the `leading` axes slowest of all."""
    lanes = context.lanes
    order = [axis for axis in stage.order if stage.shape[axis] > 1 and axis not in leading]
    accesses = stage.loads + list(stage.stores)
    along, across, turned = elementwise_run(stage, lanes, leading)
    rest = [*leading, *(axis for axis in order if axis not in (*along, *across))]
    axes = {"row": rest, **({"y": across} if turned else {}), "x": along}
    tiles = [
        {
            "type": type_name(load.dtype),
            "room": context.room("square", lanes),
            "hole": fill_hole(
                Formula(stage.shape, (load,), (0,)), Position.of("y", True, **axes), context
            ),
        }
        for load in turned
    ]
    given: dict[Access | Result, str] = {load: f"turned{i}" for i, load in enumerate(turned)}
    length, height = stage.extent(along), stage.extent(across)
    piece = lanes * even_part(ceil_div(length, lanes), _VECTORS_IN_PIECE // (8 if turned else 1))
    position = Position.of("x", True, **axes)
    streams = fetches_ahead(stage, context) and not turned
    source = render(
        "elementwise.c.j2",
        hole=fill_hole(stage.epilogue, position, context, stage.stores, given),
        fetch=fetch_hole(accesses, position, context) if streams else None,
        tiles=tiles,
        length=length,
        tail=length % lanes,
        piece=piece,
        pieces=ceil_div(length, piece),
        height=height,
        bands=ceil_div(height, lanes),
    )
    items = stage.extent(rest) * ceil_div(height, lanes) * ceil_div(length, piece)
    loop = Loop("$run", items, stage_work(stage, lanes) / items)
    return StageCode(source, (loop,), (other_choice(stage),))
