"""Schedules convolutions, transposed convolutions and matmul.

An item packs a band of input into scratch memory, through the ops ahead of the contraction and
with zeros for padding; multiplies it by packed weights in register tiles; and drains the sums
through the ops that follow.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from sketch.codegen import bands
from sketch.codegen.addressing import Position
from sketch.codegen.bands import Cut, Tile
from sketch.codegen.context import Context, Loop, StageCode
from sketch.codegen.contraction_shape import ContractionShape, contraction_shape
from sketch.codegen.expressions import type_name
from sketch.codegen.geometry import Stretch
from sketch.codegen.holes import fill_hole
from sketch.codegen.rendering import render
from sketch.codegen.schedule import Schedule, ceil_div, round_up
from sketch.codegen.shuffles import shuffle_expression
from sketch.codegen.weights import pack_weights, tap_order
from sketch.plan.kernels import Buffer, Result, Stage

# More terms than this are summed in segments, which keeps a long sum accurate.
_LONGEST_SUM = 2304
# Sums this short make the way from registers to the results worth unrolling.
_SHORT_SUM = 256
_SEGMENT = 1024
_MOST_SHUFFLED_STRIDE = 4
_MOST_UNROLLED_COST = 12
_OTHER_CUTS = 6


@dataclass(frozen=True)
class Packing:
    """Strides of the packed band, in elements, and its size.

    With vectors along the row, rows and columns are sorted by their remainder modulo the stride,
    so that every tap reads one contiguous run.
    """

    channel: int
    slice: int
    row_phase: int
    row: int
    column: int
    size: int
    row_phases: int = 1
    column_phases: int = 1

    def tap(self, places: tuple[int, ...]) -> int:
        *z, y, x = places
        row = y % self.row_phases * self.row_phase + y // self.row_phases * self.row
        unsorted = sum(z) * self.slice + row + x * self.column
        return (x % self.column_phases * self.size + unsorted - x % self.column_phases) // (
            self.column_phases
        )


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
    packing = _packing(shape, rows, columns, cut.groups * shape.inputs, lanes)
    units = bands.band_units(shape, rows, columns, lanes)
    most = tile.vectors if shape.planar else tile.rows
    most = ceil_div(units, ceil_div(units, most))

    # Tiles read, and moves write, whole vectors past what they need.
    slack = (most + 1) * max(lanes * packing.column_phases, packing.column)
    phases, column_phases = len(shape.phases), shape.x.output_step
    drained = block * (cut.groups * cut.blocks if shape.planar and shape.stores_last else 1)
    tile_drains = shape.stores_last and not shape.planar and not winograd
    phase_size = (units + most) * lanes if shape.planar else (rows * columns + most) * block
    sums_size = phases * phase_size * (drained if shape.planar else 1)
    scratch = {"packed": packing.size + slack, "sums": 0 if tile_drains else sums_size + slack}
    point = {}
    if packing.column_phases > 1:
        scratch["sorted"] = scratch["packed"]
    if shape.planar and column_phases > 1:
        scratch["merged"] = scratch["sums"]
    if winograd:
        point = {"input": _odd_lines(units * packing.column, lanes)}
        point["output"] = _odd_lines((units + most) * block, lanes)
        scratch["points"] = shape.taps * point["input"] + slack
        scratch["products"] = shape.taps * point["output"]

    weights_size = shape.weight_sets * shape.groups * blocks * shape.taps * shape.inputs * block
    weight_hole, loops = None, []
    if (value := shape.weights.constant) is not None:
        weights = context.pointer(Buffer.holding(pack_weights(value, shape, block)))
    else:
        weights = context.workspace("weights", dtype, weights_size)
        *leading, outputs, inputs = range(len(shape.weights.shape) - len(stage.spatial))
        taps = range(inputs + 1, len(shape.weights.shape))
        position = Position.of("c", False, group=leading, c=[outputs], k=[inputs], tap=taps)
        weight_hole = fill_hole(shape.weights, position, context)
        panels = weights_size // (shape.inputs * block)
        loops.append(Loop("$pack_weights", panels, 2 * shape.inputs * block))

    large = weights_size * dtype.itemsize > bands.FAR_BYTES and units > most
    prefetch = context.schedule.prefetch > 0 if context.schedule.prefetch else large
    prefetch &= not shape.planar
    load = Position.of("c" if shape.loads_last else "x", False, **shape.coordinates)
    # A few channels are packed as they lie, so a row of them is one run.
    whole_pixels = shape.loads_last and packing.column == shape.groups * shape.inputs < lanes
    if whole_pixels:
        run = shape.coordinates["x"] + shape.coordinates["c"]
        load = Position.of("x", False, **(shape.coordinates | {"x": run, "c": ()}))
    finish = Position.of("c" if shape.stores_last else "x", False, **shape.coordinates)
    extents = (1,) * (len(shape.axes) - 2) + (rows, columns)
    stretches = [axis.stretches(n) for axis, n in zip(shape.axes, extents, strict=True)]
    tap_places = [
        packing.tap(tuple(map(_place, offsets, stretches)))
        for phase in shape.phases
        for offsets, _ in phase
    ]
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
        weights=weights,
        weight=weight_hole,
        tap_order=context.table("tap_order", tap_order(shape)) if weight_hole else "",
        tap_places=context.table("tap_places", tap_places) if not winograd else "",
        phase_starts=list(itertools.accumulate(map(len, shape.phases), initial=0)),
        memory={name: context.scratch(name, dtype, size) for name, size in scratch.items() if size},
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
        stretches={axis.name: each for axis, each in zip(shape.axes, stretches, strict=True)},
        pitch=bands.planar_pitch(shape, columns),
        linear=bool(winograd) or rows == 1,
        phase_size=phase_size,
        drained=drained,
        tile_drains=tile_drains,
        winograd=winograd,
        point=point,
        segment=_SEGMENT if longest > _LONGEST_SUM else 0,
        prefetch_lines=ceil_div(tile.vectors, ceil_div(units, most)) if prefetch else 0,
        sorting=_sorting(packing.column_phases, lanes, merge=False),
        merging=_sorting(column_phases if shape.planar else 1, lanes, merge=True),
        short_prologue=stage.prologue.cost <= _MOST_UNROLLED_COST,
        short_epilogue=stage.epilogue.cost <= _MOST_UNROLLED_COST,
        drains_registers=stage.epilogue.cost <= _MOST_UNROLLED_COST and longest <= _SHORT_SUM,
        in_ring=bool(items_in_ring),
    )
    items = shape.batch * math.prod(counts.values())
    threads = 1 if items_in_ring else context.threads
    loops.append(Loop("$run", items, cut.cycles / ceil_div(items, threads)))
    if not shape.planar:
        alternatives.append(Schedule(prefetch=-1 if large else 1))
    return StageCode(source, tuple(loops), tuple(alternatives), ("winograd.h",) * bool(winograd))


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


def _place(offset: int, stretches: Sequence[Stretch]) -> int:
    """Where the input at `offset` lies in a packed band, along one axis."""
    stretch = stretches[bisect.bisect(stretches, offset, key=lambda each: each.offset) - 1]
    return stretch.place + offset - stretch.offset


def _odd_lines(size: int, lanes: int) -> int:
    """Strides of an odd number of vectors spread over all of a cache's sets."""
    return (ceil_div(size, lanes) | 1) * lanes


def _packing(
    shape: ContractionShape, rows: int, columns: int, channels: int, lanes: int
) -> Packing:
    slices = math.prod(z.reach(1) for z in shape.axes[:-2])
    height, width = shape.y.reach(rows), shape.x.reach(columns)
    if not shape.packs_planes:
        narrow = channels < lanes and not shape.stage.winograd_tile
        pixel = channels if narrow else round_up(channels, lanes)
        pixel += lanes * (pixel % 256 == 0)
        row = width * pixel
        return Packing(1, height * row, 0, row, pixel, slices * height * row)
    row_phases, column_phases = (shape.y.input_step, shape.x.input_step) if shape.planar else (1, 1)
    row = column_phases * bands.planar_pitch(shape, columns) if shape.planar else width
    row_phase = ceil_div(height, row_phases) * row
    plane = _odd_lines(slices * row_phases * row_phase, lanes * column_phases)
    strides = (plane, row_phases * row_phase, row_phase, row, 1)
    return Packing(*strides, channels * plane, row_phases, column_phases)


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
