"""Schedules reductions over whole axes, global pooling among them."""

from __future__ import annotations

import math

import numpy as np

from sketch.cpu.emit.addressing import Position
from sketch.cpu.emit.context import Context, Loop, StageCode, stage_work
from sketch.cpu.emit.holes import anchor_holes
from sketch.cpu.emit.rendering import render
from sketch.cpu.schedule.prefetch import fetch_hole, fetches_ahead, other_choice
from sketch.cpu.schedule.tuning import ceil_div, even_part
from sketch.ir.stages import Stage

# Partial results that stay in the first-level cache while rows stream past.
_TILE_BYTES = 8192
# Elements that an item should cover, and the items that keep many threads busy.
_ITEM_ELEMENTS = 16384
_ENOUGH_ITEMS = 16
_ITEMS_IN_PARTS = 32
# More terms than this are halved.
_LONGEST_RUN = 256


def outers_in_item(stage: Stage, lanes: int) -> int:
    """Reductions along memory are folded a vector's worth at a time, if they are short."""
    if stage.inner:
        return 1
    length = math.prod(stage.prologue.shape[axis] for axis in stage.spatial)
    return max(1, min(lanes, _ITEM_ELEMENTS // length))


def reduction_code(stage: Stage, context: Context, chain_items: int = 0) -> StageCode:
    """The order of a sum follows from the shapes alone. In a chain, there is only one phase."""
    lanes, shape = context.lanes, stage.prologue.shape
    reduced = [axis for axis in stage.order if axis in stage.spatial and shape[axis] > 1]
    outers, channels = stage.extent(stage.outer), stage.extent(stage.inner)
    wide = channels >= lanes
    # The fastest reduced axes that no kept axis comes between make one run of memory.
    moving = [axis for axis in stage.order if shape[axis] > 1 and axis not in stage.inner]
    run = next(
        reduced[i:] for i in range(len(reduced)) if moving[i - len(reduced) :] == reduced[i:]
    )
    lines = math.prod(shape[axis] for axis in reduced if axis not in run)
    length = math.prod(shape[axis] for axis in run)

    step = lanes // channels * channels
    if wide:
        load = Position.of("c", True, outer=stage.outer, x=reduced, c=stage.inner)
        terms, tail = lines * length, 0
    else:
        leading = reduced[: -len(run)]
        load = Position.of(
            "x", step == lanes, outer=stage.outer, line=leading, x=(*run, *stage.inner)
        )
        terms, tail = divmod(length * channels, step)
        if lines > 1:
            terms, tail = lines * ceil_div(length * channels, step), 0
    finish = Position.of("c" if stage.inner else "outer", wide, outer=stage.outer, c=stage.inner)

    vector_bytes = context.target.vector_bytes * len(stage.anchors)
    tile = even_part(ceil_div(channels, lanes), _TILE_BYTES // vector_bytes)
    tiles = ceil_div(channels, tile * lanes)
    group = outers_in_item(stage, lanes)
    # Rows that are folded together must belong to one item of the chain.
    while chain_items > 1 and outers // chain_items % group:
        group -= 1
    items = ceil_div(outers, group) * tiles
    parts = 1
    if not chain_items and items < _ENOUGH_ITEMS and group == 1:
        wanted = ceil_div(_ITEMS_IN_PARTS, items)
        parts = max(1, min(wanted, terms // 16, terms * tile * lanes // _ITEM_ELEMENTS))
    part = even_part(terms, ceil_div(terms, parts)) if terms else 0
    parts = ceil_div(terms, part) if terms else 1
    partials = ""
    if parts > 1:
        nbytes = items * parts * tile * vector_bytes
        partials = context.workspace("partials", np.dtype("uint8"), nbytes)
    halves = ""
    if part > _LONGEST_RUN:
        levels = (part // _LONGEST_RUN).bit_length() + 1
        halves = context.scratch("halves", np.dtype("uint8"), levels * tile * vector_bytes)

    fetch = None
    if fetches_ahead(stage, context):
        fetch = fetch_hole(stage.prologue.loads, load, context, reduced[-1] if wide else None, 4)
    source = render(
        "reduction.c.j2",
        holes=anchor_holes(stage, load, finish, context),
        fetch=fetch,
        lanes=lanes,
        wide=wide,
        outers=outers,
        channels=channels,
        group=group,
        lines=lines,
        length=length * channels,
        step=step,
        vectors_in_line=terms // lines,
        terms=terms,
        tail=tail,
        tile=tile,
        tiles=tiles,
        part=part,
        parts=parts,
        partials=partials,
        halves=halves,
        longest_run=_LONGEST_RUN,
        room=context.room("rows", lanes * len(stage.anchors)) if channels == 1 else "",
    )
    work = stage_work(stage, lanes) / items
    loops = [Loop("$run", items, work)]
    if parts > 1:
        joining = tile * (4 * parts + stage.epilogue.cost)
        loops = [Loop("$run_part", items * parts, work / parts), Loop("$run", items, joining)]
    return StageCode(source, tuple(loops), (other_choice(stage),))
