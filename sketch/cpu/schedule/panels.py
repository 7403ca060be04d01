"""Chooses a contraction's register tile, and how its work is cut into panels and chunks.

A panel is a rectangle of the grid whose input is packed once. A chunk is the output channels that
one item computes from it. No choice here changes the order of a sum.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.schedule.base import Setting
from sketch.cpu.schedule.contraction_shape import ContractionShape
from sketch.cpu.schedule.geometry import SpatialAxis
from sketch.cpu.schedule.tuning import even_part
from sketch.ir.rounding import ceil_div, round_up
from sketch.symbolic import estimate, max, min


class Tile(NamedTuple):
    """A register tile, which holds the sums of `rows` broadcast values by `vectors` vectors."""

    rows: int
    vectors: int


class Cut(NamedTuple):
    """The work of one item: a panel, and the chunk of output channels that is made of it."""

    # The panel's positions of the grid.
    rows: int
    columns: int
    # The chunk's groups, and its blocks of channels in each. Several groups have all their blocks.
    groups: int
    blocks: int


def block_channels(shape: ContractionShape, tile: Tile, lanes: int) -> int:
    """Returns the output channels of a register tile, which are called a block."""
    return tile.rows if shape.planar else tile.vectors * lanes


def register_tiles(shape: ContractionShape, setting: Setting) -> list[Tile]:
    """Returns the register tiles that fit the target's registers, the likely best first."""
    outputs, lanes = shape.outputs, setting.lanes
    if setting.dynamic and not shape.has_constant_weights and outputs > lanes:
        outputs = 4 * lanes
    spare = setting.target.registers - 1
    if shape.stage.multiplies_bytes and not setting.target.has_dot_product:
        # Each operand takes two registers.
        spare = spare * 2 // 3
    return _tiles(shape.planar, outputs, spare, lanes)


@functools.lru_cache(256)
def _tiles(planar: bool, outputs: int, spare: int, lanes: int) -> list[Tile]:
    """Returns the three quickest tiles for `outputs` channels that fit in `spare` registers."""
    most = machine.MOST_TILE_ROWS
    if planar:
        sizes = range(1, min(most, outputs) + 1)
        tiles = [Tile(rows, min(most, (spare - 1) // (rows + 1))) for rows in sizes]
    else:
        sizes = range(1, min(5, ceil_div(outputs, lanes)) + 1)
        tiles = [Tile(min(most, spare // vectors - 1), vectors) for vectors in sizes]

    def cycles(tile: Tile) -> float:
        block = tile.rows if planar else tile.vectors * lanes
        sums = tile.rows * tile.vectors
        loads = tile.rows + tile.vectors * (2 if planar else 1)
        step = max(sums, loads, machine.FMA_CHAINS) + loads / 4
        return round_up(outputs, block) * step / sums

    return sorted(tiles, key=cycles)[:3]


def pieces(count: int, most: int) -> list[int]:
    """Returns the sizes of the register tiles that cover `count` units, as `$tile_size` does.

    Tiles are one short of `most` until the rest divides evenly, so that none is left very small.
    """
    sizes = []
    while count % most:
        sizes.append(min(count, most - 1))
        count -= sizes[-1]
    return sizes + [most] * (count // most)


def panel_units(shape: ContractionShape, rows: Any, columns: Any, lanes: int) -> Any:
    """Returns the units of a panel, which its register tiles share out.

    Those are Winograd tiles, vectors of the packed rows, or pixels. The lengths may be arrays.
    """
    if tile := shape.stage.winograd_tile:
        return ceil_div(rows, tile) * ceil_div(columns, tile)
    if shape.planar:
        return ceil_div((rows - 1) * planar_pitch(shape, columns) + columns, lanes)
    return rows * columns


def planar_pitch(shape: ContractionShape, columns: Any) -> Any:
    """Returns the elements of one phase of a packed row, with vectors along the row."""
    return ceil_div(_reach(shape.x, columns), shape.x.input_step)


def _reach(axis: SpatialAxis, positions: Any) -> Any:
    """Returns `axis.reach(positions)`, where `positions` may be an array."""
    if axis.has_gaps and isinstance(positions, np.ndarray):
        return np.reshape([axis.reach(int(each)) for each in positions.flat], positions.shape)
    return axis.reach(positions)


def choose_cut(shape: ContractionShape, tile: Tile, setting: Setting) -> tuple[Cut, float, int]:
    """Returns the cut that the tuning asks for, its cycles, and how many cuts were ranked."""
    lanes, unit = setting.lanes, shape.stage.winograd_tile or 1
    column_unit = unit
    if shape.y.grid == 1:
        column_unit = tile.vectors * lanes if shape.planar else max(unit, tile.rows)
    rough, block = shape.estimated(), block_channels(shape, tile, lanes)
    cut, cycles, count = _best_cut(
        rough, tile, setting._replace(block=estimate(setting.block)), (unit, column_unit)
    )
    # The estimate's cut bounds this shape's, whose parts are made even again.
    has_all_blocks = cut.blocks == ceil_div(rough.outputs, block)
    cut = Cut(
        _evenly(shape.y.grid, unit, cut.rows),
        setting.block or _evenly(shape.x.grid, column_unit, cut.columns),
        cut.groups,
        ceil_div(shape.outputs, block) if has_all_blocks else cut.blocks,
    )
    work = max(1, shape.stage.multiply_adds)
    return cut, cycles * (work / estimate(work)), count


def _best_cut(
    shape: ContractionShape, tile: Tile, setting: Setting, units: tuple[int, int]
) -> tuple[Cut, float, int]:
    """Does as `choose_cut`, on plain lengths. A panel's rows and columns come in whole `units`."""
    threads, (unit, column_unit) = setting.threads, units
    blocks = ceil_div(shape.outputs, block_channels(shape, tile, setting.lanes))
    heights = _sizes(shape.y.grid, unit, 64)
    if setting.chained and shape.batch < threads:
        heights = [h for h in heights if h <= round_up(ceil_div(shape.y.grid, threads), unit)]
    chunks = [(groups, blocks) for groups in _sizes(shape.groups, 1, 64)]
    if not setting.chained:
        chunks += [(1, size) for size in _sizes(blocks, 1, blocks) if size < blocks]
    widths = [setting.block] if setting.block else _sizes(shape.x.grid, column_unit, 4096)
    # All cuts are costed at once, as an array of heights by widths by chunks.
    rows, columns = np.array(heights, float)[:, None, None], np.array(widths, float)[:, None]
    group_counts, block_counts = np.array(chunks, float).T
    cycles = _cycles(rows, columns, group_counts, block_counts, shape, tile, setting).ravel()
    way = int(cycles.argsort(kind="stable")[min(setting.tuning.band_rank, cycles.size - 1)])
    (row, column), chunk = divmod(way // len(chunks), len(widths)), chunks[way % len(chunks)]
    return Cut(heights[row], widths[column], *chunk), float(cycles[way]), cycles.size


def _evenly(total: int, unit: int, most: int) -> int:
    """Returns the size in whole units, up to about `most`, that cuts `total` most evenly."""
    return min(even_part(ceil_div(total, unit), ceil_div(most, unit)) * unit, max(total, unit))


@functools.lru_cache(256)
def _sizes(total: int, unit: int, most: int) -> list[int]:
    """Returns a spread of sizes up to `most`, in whole units, that cut `total` about evenly."""
    units = ceil_div(total, unit)
    limits = [ceil_div(units, parts) for parts in (1, 2, 3, 4, 6, 8)]
    limits += [2**power for power in range(13)]
    sizes = {even_part(units, min(limit, max(1, most // unit))) for limit in limits}
    return sorted((min(size * unit, max(total, unit)) for size in sizes), reverse=True)


def _cycles(
    rows: Any, columns: Any, groups: Any, blocks: Any, shape: ContractionShape, tile: Tile,
    setting: Setting,
) -> Any:  # fmt: skip
    """Returns the cycles until all threads are done, for each cut that the arrays describe.

    If the kernel has other stages, one thread is taken to do all the work.
    """
    lanes, threads = setting.lanes, setting.threads
    block, size = block_channels(shape, tile, lanes), shape.dtype.itemsize
    units = panel_units(shape, rows, columns, lanes)
    depth = shape.taps * shape.inputs
    phases = len(shape.phases)

    def moved(channels: Any, height: Any, width: Any, last: bool, held_last: bool) -> Any:
        """Returns the cycles to move a box between an array and scratch memory.

        `last` and `held_last` tell whether channels lie fastest in the one and in the other.
        """
        if last != held_last:
            vectors = height * round_up(width, lanes) * ceil_div(channels, lanes)
            cost = vectors * machine.TRANSPOSED_MOVE_CYCLES
        else:
            lines, length = (width, channels) if last else (channels, width)
            cost = height * lines * ceil_div(length, lanes) * machine.MOVE_CYCLES
        return cost + machine.RUN_CYCLES * (height if last else channels * height**0.5)

    channels = groups * shape.inputs
    height = _reach(shape.y, rows) * math.prod(z.reach(1) for z in shape.axes[:-2])
    width = _reach(shape.x, columns)
    held = channels * height * width * size
    cycles = moved(channels, height, width, shape.loads_last, not shape.packs_planes)
    # Each chunk of a panel goes through the prologue again, and bytes are narrowed as well.
    loaded = height * width * groups * estimate(shape.real_inputs) / lanes
    cycles = cycles + loaded * (shape.prologue.cost + (1 if shape.stage.multiplies_bytes else 0))
    if shape.stage.winograd_tile:
        held = held // 4 + shape.taps * units * (channels + block) * size
        points = shape.taps * units * (channels + blocks * block) / lanes
        cycles = cycles + points * machine.WINOGRAD_POINT_CYCLES

    most, other = (tile.vectors, tile.rows) if shape.planar else (tile.rows, tile.vectors)
    tiles = ceil_div(units, most)
    steps = np.maximum(units * other, tiles * machine.FMA_CHAINS)
    steps = np.maximum(steps, units + tiles * other * 2)
    calls = tiles * (shape.taps if shape.stage.winograd_tile else phases)
    cycles = cycles + groups * blocks * (steps * depth + calls * machine.TILE_CYCLES)

    at_once = groups * blocks if shape.planar and shape.stores_last else 1
    if not shape.tile_drains:
        held = held + at_once * block * rows * columns * phases * size
    drain = moved(at_once * block, rows * phases, columns, shape.stores_last, not shape.planar)
    cycles = cycles + groups * blocks / at_once * drain

    panels = estimate(shape.batch) * math.prod(z.grid for z in shape.axes[:-2])
    panels = panels * ceil_div(shape.y.grid, rows) * ceil_div(shape.x.grid, columns)
    weights = groups * blocks * block * depth
    touched = weights * size + held
    stays = (weights * size < machine.FAR_BYTES) & (touched < 2 * machine.FAR_BYTES)
    fetching = weights / lanes * (0.5 + machine.COLD_WEIGHT_CYCLES / np.where(stays, panels, 1))
    cycles = cycles + np.where(touched > machine.NEAR_BYTES, fetching, 0)
    if setting.chained:
        ring_rows = 2 * rows if shape.y.grid > 1 else 0
        held = held + ring_rows * shape.x.grid * phases * shape.groups * shape.outputs * size
        threads = 1
    spilt = np.maximum(0, held / machine.FAR_BYTES - 1)
    cycles = cycles * (1 + np.where(held > machine.NEAR_BYTES, 0.02, 0) + 0.15 * spilt)

    chunks = ceil_div(shape.groups, groups) * ceil_div(ceil_div(shape.outputs, block), blocks)
    # Small items make up best for a thread that is held up, so each round counts a little more.
    rounds = ceil_div(panels * chunks, threads) + (0.04 if threads > 1 else 0)
    return rounds * (cycles + machine.PANEL_CYCLES)
