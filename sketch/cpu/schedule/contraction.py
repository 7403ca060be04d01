"""Schedules convolutions, transposed convolutions and matmul.

An item works in three steps. It packs a panel of the input into scratch memory, through the
prologue and with zeros for the padding. It multiplies that by packed weights, in register tiles.
Then it drains the sums, which is to store them through the epilogue.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.schedule import base, panels, weights
from sketch.cpu.schedule.base import Dimension, Setting, StageSchedule
from sketch.cpu.schedule.contraction_shape import ContractionShape, contraction_shape
from sketch.cpu.schedule.geometry import axis_forms
from sketch.cpu.schedule.holes import Hole, Position, Prefetch
from sketch.cpu.schedule.panel_memory import PanelMemory, panel_memory
from sketch.cpu.schedule.panels import Cut, Tile
from sketch.cpu.schedule.shuffles import Lane, Shuffle, shuffle_of
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import Schedule, even_part
from sketch.ir.index import variable
from sketch.ir.regions import Span, under
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Buffer, Stage
from sketch.symbolic import max, min

# The places in the cost model's ranking of cuts that tuning tries.
_OTHER_CUTS = (1, 2, 4, 8, 16, 32)
# What the template is told of a `ContractionShape` as it is.
_FACTS = "taps", "planar", "packs_planes", "loads_last", "stores_last", "tile_drains"


class Registers(NamedTuple):
    """Says how a contraction's sums are made in registers."""

    tile: Tile
    # The output channels of a register tile.
    block: int
    # The sizes of register tile, in a panel's units, that each get a C function.
    sizes: tuple[int, ...]
    # The terms that are summed apart before they join the total, or 0 if all are summed as one.
    segment: int
    # The cache lines of the next weights that are prefetched for each input channel.
    fetched_lines: int
    # The loops that are unrolled: around the holes "load" and "finish", and over a tile's "drain".
    unrolled: tuple[str, ...]


@dataclass(frozen=True)
class ContractionSchedule(StageSchedule):
    """The schedule of a contraction that packs its operands.

    If its weights are not constants, its `preparation` packs them.
    """

    shape: ContractionShape
    cut: Cut
    registers: Registers
    panel: PanelMemory
    # Whether a few channels are packed just as they lie, so that a whole row is copied as one run.
    whole_pixels: bool

    def memory(self) -> dict[str, Buffer]:
        shape, block, winograd = self.shape, self.registers.block, self.stage.winograd_tile
        memory = {name: base.scratch(shape.dtype, size) for name, size in self.panel.sizes.items()}
        if winograd:
            memory["verdicts"] = base.scratch(np.dtype("int32"), self.panel.sizes["verdicts"])
            memory["gains"] = weights.channel_gains(shape)
            memory["plain_weights"] = weights.constant_weights(shape, block, 0)
        if shape.has_constant_weights:
            return memory | {"packed_weights": weights.constant_weights(shape, block, winograd)}
        packed = Buffer("arena", shape.dtype, weights.packed_size(shape, block))
        return memory | {"packed_weights": packed}

    def tables(self) -> base.Tables:
        shape, panel = self.shape, self.panel
        tables: dict[str, Sequence[Any]] = {}
        if shape.taps > 1 and not self.stage.winograd_tile:
            tables["tap_places"] = panel.tap_places
        if self.preparation:
            tables["tap_order"] = shape.tap_order
        pairs = zip(shape.axes, panel.tap_groups, strict=True)
        tables |= {f"{axis.name}_tap_groups": each for axis, each in pairs if axis.has_gaps}
        if shape.checks_borders:
            tables["tap_offsets"] = shape.tap_offsets
        flat = {
            name: [x for row in rows for x in (row if isinstance(row, tuple) else [row])]
            for name, rows in tables.items()
        }
        return {name: (numbers, np.dtype("int64")) for name, numbers in flat.items()}

    def form(self, size: SizeTable) -> Form:
        shape, panel, lanes = self.shape, self.panel, self.setting.lanes
        axes, winograd = axis_forms(shape.axes, size), self.stage.winograd_tile
        for axis, form, (first, *more) in zip(shape.axes, axes, panel.tap_groups, strict=True):
            if axis.has_gaps:
                form["tap_groups"] = size(f"{axis.name}_tap_groups", 1 + len(more))
            else:
                offset = first.offset if axis.transposed else 0 - form["pad_begin"]
                form["tap_group"] = offset, first.halo, first.place
        form = Form(axes=axes, registers=self.registers, whole_pixels=self.whole_pixels)
        form |= {name: getattr(shape, name) for name in _FACTS}
        form |= {"phase_starts": tuple(shape.phase_starts), "winograd": winograd}
        form |= {"under_panel": tuple(self.under_panel), "checks_borders": shape.checks_borders}
        form["one_row"] = shape.y.grid == 1 or (self.cut.rows == 1 and not size.dynamic)
        form["prepares"] = self.preparation is not None
        for name in ("groups", "inputs", "outputs"):
            form[name] = size.channels(name, getattr(shape, name))
        form["bytes"] = self.stage.multiplies_bytes and size.channels("bytes", shape.real_inputs)
        has_fill = self.stage.multiplies_bytes and any(axis["overhangs"] for axis in axes)
        form["fill"] = size.signed("fill", shape.fill, has_fill)
        form["weight_sets"] = size("weight_sets", shape.weight_sets, shape.weight_sets > 1)
        form["blocks"] = size("blocks", self.dimensions[0].extent)
        # The width of weights that are passed is as likely to change as any other length.
        is_known = not (size.dynamic and self.preparation)
        form["fills_vectors"] = is_known and shape.outputs % lanes == 0
        form["fills_blocks"] = is_known and shape.outputs % self.registers.block == 0
        form["packing"] = panel.packing.form(size)
        if not shape.tile_drains:
            form["phase_size"] = size("phase_size", panel.phase_size)
        if winograd:
            inputs, products = panel.point_strides
            form["point_strides"] = size("input_points", inputs), size("product_points", products)
            form["columns"] = size("panel_columns", self.cut.columns)
            form["inputs_fill_vectors"] = shape.inputs % lanes == 0
            form["most_contrast"] = machine.WINOGRAD_CONTRAST
        if shape.planar:
            form["pitch"] = size("pitch", panels.planar_pitch(shape, self.cut.columns))
            form |= {"drained": size("drained", panel.drained), "resorting": tuple(self.resorting)}
        return form

    @property
    def under_panel(self) -> list[Span]:
        """The inputs that one tap meets on each axis, for the template's variable `panel`."""
        unit, spans = self.stage.winograd_tile or 1, [Span(variable("panel->line.z"), 1)]
        for name in "yx":
            whole = (variable(f"panel->{name}.count") + unit - 1) // unit * unit
            spans.append(Span(variable(f"panel->{name}.first"), whole))
        pairs = zip(self.shape.axes, spans[-len(self.shape.axes) :], strict=True)
        return [under(axis.one_tap, span) for axis, span in pairs]

    @property
    def resorting(self) -> list[Shuffle]:
        """The shuffles that sort a few vectors of a row by column modulo the stride.

        For a transposed convolution they do the reverse, and interleave the phases. There are none
        if the stride is too large.
        """
        x, lanes = self.shape.x, self.setting.lanes
        stride = x.window.stride

        def source(vector: int, lane: int) -> Lane:
            if x.transposed:
                lane, vector = divmod(vector * lanes + lane, stride)
            else:
                vector, lane = divmod(lane * stride + vector, lanes)
            return f"v[{vector}]", lane

        vectors = range(stride if stride <= machine.SHUFFLED_STRIDE else 0)
        return [shuffle_of([source(v, lane) for lane in range(lanes)]) for v in vectors]


def schedule_contraction(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a direct, planar or Winograd contraction."""
    shape, lanes, tuning = contraction_shape(stage, setting.chained), setting.lanes, setting.tuning
    tiles = panels.register_tiles(shape, setting)
    tile = Tile(tuning.tile_rows, tuning.tile_vectors)
    tile = tile if tile in tiles else tiles[0]
    (cut, cycles, cuts), unit = panels.choose_cut(shape, tile, setting), stage.winograd_tile or 1
    cut = cut._replace(rows=round_up(cut.rows, unit), columns=round_up(cut.columns, unit))
    registers, large = _registers(shape, tile, cut, setting)
    panel = panel_memory(shape, cut, registers.block, registers.sizes[-1], lanes)
    whole_pixels = shape.loads_last and panel.packing.column == shape.groups * shape.inputs < lanes
    whole_pixels &= not stage.multiplies_bytes

    *slices, y, x = shape.axes
    dimensions = (
        Dimension("block", ceil_div(shape.outputs, registers.block), cut.blocks, True, varies=True),
        Dimension("outer", shape.batch),
        *(Dimension("z", z.grid, 1, False, 1, z.output_step, z.output_step) for z in slices),
        Dimension("y", y.grid, cut.rows, True, 1, y.output_step, unit * y.output_step),
        Dimension("x", x.grid, cut.columns, True, 1, x.output_step, x.output_step),
        Dimension("group", shape.groups, cut.groups, True),
    )
    items = math.prod(each.tiles for each in dimensions)
    alternatives = [Schedule(tile_rows=t.rows, tile_vectors=t.vectors) for t in tiles[1:]]
    alternatives += [Schedule(band_rank=rank) for rank in _OTHER_CUTS if rank < cuts]
    if not shape.planar:
        alternatives.append(base.other_prefetch(large))
    work = cycles * items / ceil_div(items, 1 if setting.chained else setting.threads)
    template, holes = f"contraction/{stage.algorithm}.c.j2", _holes(shape, whole_pixels)
    if shape.tile_drains and _finishes_together(shape, registers):
        holes = (*holes[:-1], holes[-1]._replace(vectors=tile.vectors))
    fetches = _fetch_holes(shape, holes[-1].position, setting) if shape.tile_drains else ()
    common = stage, setting, template, dimensions, work, holes + fetches, tuple(alternatives)
    job = weights.packing_job(shape, registers.block)
    return ContractionSchedule(*common, shape, cut, registers, panel, whole_pixels, preparation=job)


def _registers(
    shape: ContractionShape, tile: Tile, cut: Cut, setting: Setting
) -> tuple[Registers, bool]:
    """Returns how the sums are made, and whether the weights are too large for the cache."""
    stage, lanes = shape.stage, setting.lanes
    block = panels.block_channels(shape, tile, lanes)
    units = panels.panel_units(shape, cut.rows, cut.columns, lanes)
    most = tile.vectors if shape.planar else tile.rows
    # A tile of a size that has no function uses the next larger.
    if setting.dynamic and shape.y.grid * shape.x.grid > 1:
        sizes, tiles = [most, max(1, most - 1)], tile.vectors
    else:
        most = even_part(units, most)
        sizes, tiles = [most], ceil_div(units, most)
        heights = [cut.rows, shape.y.grid % cut.rows or cut.rows]
        widths = [cut.columns, shape.x.grid % cut.columns or cut.columns]
        for height, width in itertools.product(heights, widths):
            count = panels.panel_units(shape, height, cut.columns if shape.planar else width, lanes)
            sizes += panels.pieces(count, most)[:most]

    nbytes = weights.packed_size(shape, block) * shape.dtype.itemsize
    # Weights that are passed may have any size next time.
    is_known = not setting.dynamic or shape.has_constant_weights
    # Bytes leave a quarter of the time to wait for each line of weights.
    cached = machine.FAR_BYTES // (4 if stage.multiplies_bytes else 1)
    large = is_known and nbytes > cached and tiles > 1
    fetches = (setting.tuning.prefetch or large) > 0 and not shape.planar
    longest = shape.inputs * (1 if stage.winograd_tile else max(map(len, shape.phases)))
    costs = {"load": stage.prologue.cost, "finish": stage.epilogue.cost}
    costs |= {"drain": stage.epilogue.cost} if longest <= machine.SHORT_SUM or not is_known else {}
    unrolled = tuple(name for name, cost in costs.items() if cost <= machine.UNROLLED_HOLE_COST)
    segment = machine.SEGMENT if longest > machine.LONGEST_SUM and not stage.multiplies_bytes else 0
    fetched_lines = ceil_div(tile.vectors, tiles) if fetches else 0
    kept = tuple(sorted(list(dict.fromkeys(sizes))[:3]))
    return Registers(tile, block, kept, segment, fetched_lines, unrolled), large


def _finishes_together(shape: ContractionShape, registers: Registers) -> bool:
    """Returns whether a register tile's row of vectors goes through the epilogue at once.

    Sums of bytes are so quick that waiting for each step of a long epilogue would show.
    """
    stage = shape.stage
    is_whole = shape.has_constant_weights and not shape.outputs % registers.block
    is_plain = stage.lane_bits == 32 and stage.epilogue.cost <= machine.INTERLEAVED_COST
    return stage.multiplies_bytes and is_whole and is_plain


def _fetch_holes(
    shape: ContractionShape, finish: Position, setting: Setting
) -> tuple[Prefetch, ...]:
    """Returns a hole that prefetches the epilogue's arrays, if short sums would wait for them."""
    stage = shape.stage
    if setting.chained or setting.dynamic:
        return ()
    met = setting.worth_fetching([*stage.epilogue.loads, *stage.stores])
    is_far = sum(each.nbytes for each in met) > machine.CORE_CACHE_BYTES
    is_short = shape.inputs * shape.taps <= min(machine.SHORT_SUM, shape.outputs // 2)
    if not (is_far and is_short):
        return ()
    return (Prefetch("fetch", finish, tuple((each, 0) for each in met)),)


def _holes(shape: ContractionShape, whole_pixels: bool) -> tuple[Hole, ...]:
    """Returns a contraction's holes. In each, the coordinate that lies fastest comes last."""
    stage, line = shape.stage, dict(shape.coordinates)
    x, c = line.pop("x"), line.pop("c")
    first, last = Position.of(line, "x", False, c=c, x=x), Position.of(line, "c", False, x=x, c=c)
    load = last if shape.loads_last else first
    if whole_pixels:
        load = Position.of(line, "x", False, c=(), x=x + c)
    finish = last if shape.stores_last else first
    holes = Hole("load", load, shape.prologue), Hole("finish", finish, stage.epilogue, stage.stores)
    return holes if shape.has_constant_weights else (weights.weight_hole(shape), *holes)
