"""Schedules convolutions, transposed convolutions and matmul.

An item packs a band of input into scratch memory, through the ops ahead of the contraction and
with zeros for padding; multiplies it by packed weights in register tiles; and drains the sums
through the ops that follow.
"""

from __future__ import annotations

import itertools
import math

from sketch.cpu.emit.addressing import Position
from sketch.cpu.emit.context import Context, Loop, StageCode
from sketch.cpu.emit.expressions import type_name
from sketch.cpu.emit.holes import fill_hole
from sketch.cpu.emit.rendering import render
from sketch.cpu.schedule import bands
from sketch.cpu.schedule.band_memory import band_memory
from sketch.cpu.schedule.bands import Cut, Tile
from sketch.cpu.schedule.contraction_shape import ContractionShape, contraction_shape
from sketch.cpu.schedule.shuffles import shuffle_expression
from sketch.cpu.schedule.tuning import Schedule, ceil_div, round_up
from sketch.cpu.schedule.weights import packed_weights, tap_order
from sketch.ir.stages import Result, Stage

# More terms than this are summed in segments, which keeps a long sum accurate.
_LONGEST_SUM = 2304
# Sums this short make the way from registers to the results worth unrolling.
_SHORT_SUM = 256
_SEGMENT = 1024
_MOST_SHUFFLED_STRIDE = 4
_MOST_UNROLLED_COST = 12
_OTHER_CUTS = 6


def ring_band(stage: Stage, context: Context) -> tuple[int, int]:
    """The rows that the stage makes at a time in a ring, and what the first is a multiple of."""
    shape = contraction_shape(stage, in_ring=True)
    step = shape.axes[0].output_step
    if len(shape.axes) == 3:
        return step, step
    _, cut, _ = _choose(shape, context, in_ring=True)
    unit = stage.winograd_tile or 1
    return round_up(cut.rows, unit) * step, unit * step


def contraction_code(stage: Stage, context: Context, items_in_ring: int = 0) -> StageCode:
    shape = contraction_shape(stage, bool(items_in_ring))
    tile, cut, alternatives = _choose(shape, context, bool(items_in_ring))
    lanes, dtype, winograd = context.lanes, stage.prologue.dtypes[0], stage.winograd_tile
    block = bands.block_channels(shape, tile, lanes)
    blocks = ceil_div(shape.outputs, block)
    rows, columns = (round_up(n, winograd or 1) for n in (cut.rows, cut.columns))
    units = bands.band_units(shape, rows, columns, lanes)
    most = tile.vectors if shape.planar else tile.rows
    most = ceil_div(units, ceil_div(units, most))

    memory = band_memory(shape, cut, rows, columns, block, most, lanes)
    packing = memory.packing
    weights = packed_weights(shape, block, context)
    large = weights.nbytes > bands.FAR_BYTES and units > most
    prefetch = context.schedule.prefetch > 0 if context.schedule.prefetch else large
    prefetch &= not shape.planar
    load = Position.of("c" if shape.loads_last else "x", False, **shape.coordinates)
    # A few channels are packed as they lie, so a row of them is one run.
    whole_pixels = shape.loads_last and packing.column == shape.groups * shape.inputs < lanes
    if whole_pixels:
        run = shape.coordinates["x"] + shape.coordinates["c"]
        load = Position.of("x", False, **(shape.coordinates | {"x": run, "c": ()}))
    finish = Position.of("c" if shape.stores_last else "x", False, **shape.coordinates)
    longest = shape.inputs * (1 if winograd else max(map(len, shape.phases)))
    counts = {
        "x": ceil_div(shape.x.grid, columns),
        "y": ceil_div(shape.y.grid, rows),
        "z": math.prod(z.grid for z in shape.axes[:-2]),
        "groups": ceil_div(shape.groups, cut.groups),
        "blocks": ceil_div(blocks, cut.blocks),
    }
    source = render(
        "contraction.c.j2",
        shape=shape,
        z=shape.axes[0] if len(shape.axes) == 3 else None,
        type=type_name(dtype),
        lanes=lanes,
        load=fill_hole(shape.prologue, load, context),
        finish=fill_hole(stage.epilogue, finish, context, stage.stores, {Result(0, dtype): "sum"}),
        whole_pixels=whole_pixels,
        weights=weights.pointer,
        weight=weights.hole,
        tap_order=context.table("tap_order", tap_order(shape)) if weights.hole else "",
        tap_places=context.table("tap_places", memory.tap_places) if not winograd else "",
        phase_starts=list(itertools.accumulate(map(len, shape.phases), initial=0)),
        memory={name: context.scratch(name, dtype, n) for name, n in memory.sizes.items()},
        tile=tile,
        most=most,
        sizes=_tile_sizes(shape, rows, columns, most, lanes),
        cut=cut,
        rows=rows,
        columns=columns,
        counts=counts,
        block=block,
        blocks=blocks,
        packing=packing,
        stretches=memory.stretches,
        pitch=bands.planar_pitch(shape, columns),
        linear=bool(winograd) or rows == 1,
        phase_size=memory.phase_size,
        drained=memory.drained,
        tile_drains=memory.tile_drains,
        winograd=winograd,
        point=memory.point_strides,
        segment=_SEGMENT if longest > _LONGEST_SUM else 0,
        prefetch_lines=ceil_div(tile.vectors, ceil_div(units, most)) if prefetch else 0,
        sorting=_sorting(packing.column_phases, lanes, merge=False),
        merging=_sorting(shape.x.output_step if shape.planar else 1, lanes, merge=True),
        short_prologue=stage.prologue.cost <= _MOST_UNROLLED_COST,
        short_epilogue=stage.epilogue.cost <= _MOST_UNROLLED_COST,
        drains_registers=stage.epilogue.cost <= _MOST_UNROLLED_COST and longest <= _SHORT_SUM,
        in_ring=bool(items_in_ring),
    )
    items = shape.batch * math.prod(counts.values())
    threads = 1 if items_in_ring else context.threads
    loops = (*weights.loops, Loop("$run", items, cut.cycles / ceil_div(items, threads)))
    if not shape.planar:
        alternatives.append(Schedule(prefetch=-1 if large else 1))
    return StageCode(source, loops, tuple(alternatives), ("winograd.h",) * bool(winograd))


def _choose(
    shape: ContractionShape, context: Context, in_ring: bool
) -> tuple[Tile, Cut, list[Schedule]]:
    schedule = context.schedule
    tiles = bands.register_tiles(shape, context.target, context.lanes)
    wanted = Tile(schedule.tile_rows, schedule.tile_vectors)
    tile = wanted if wanted in tiles else tiles[0]
    cuts = bands.cuts(shape, tile, context.lanes, context.threads, in_ring)
    ranks = [rank for rank in (2**power for power in range(_OTHER_CUTS)) if rank < len(cuts)]
    alternatives = [Schedule(tile_rows=t.rows, tile_vectors=t.vectors) for t in tiles[1:]]
    alternatives += [Schedule(band_rank=rank) for rank in ranks]
    return tile, cuts[min(schedule.band_rank, len(cuts) - 1)], alternatives


def _tile_sizes(
    shape: ContractionShape, rows: int, columns: int, most: int, lanes: int
) -> list[int]:
    """The sizes of tile that get a function. A tile of another size uses the next larger."""
    heights = [rows, shape.y.grid % rows or rows]
    widths = [columns, shape.x.grid % columns or columns]
    sizes = [most]
    for height, width in itertools.product(heights, widths):
        units = bands.band_units(shape, height, columns if shape.planar else width, lanes)
        sizes += bands.pieces(units, most)[:most]
    return sorted(list(dict.fromkeys(sizes))[:3])


def _sorting(stride: int, lanes: int, merge: bool) -> list[str]:
    """Shuffles that sort `stride` vectors by remainder, or that `merge` them again."""
    if not 1 < stride <= _MOST_SHUFFLED_STRIDE:
        return []

    def source(vector: int, lane: int) -> tuple[str, int]:
        if merge:
            lane, vector = divmod(vector * lanes + lane, stride)
        else:
            vector, lane = divmod(lane * stride + vector, lanes)
        return f"v[{vector}]", lane

    return [shuffle_expression([source(v, lane) for lane in range(lanes)]) for v in range(stride)]
