"""Schedules large and adaptive windows: a tile in scratch memory, reduced one axis at a time.

Tiles set the order of sums, so they follow from the shapes alone.
"""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sketch.cpu import machine
from sketch.cpu.algorithms import scans
from sketch.cpu.schedule.base import Dimension, Setting, StageSchedule, scratch, stage_work
from sketch.cpu.schedule.geometry import SpatialAxis, axis_forms, line_of, spatial_axes
from sketch.cpu.schedule.holes import Position, anchor_holes, divisor_dtype
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import even_part
from sketch.emit.holes import sibling_names
from sketch.ir.index import variable
from sketch.ir.regions import Span, reach, under
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Buffer, Stage
from sketch.symbolic import max, min

# How an axis is reduced: each window on its own, from suffixes and prefixes, or by combining
# windows into ones of twice the size.
Method = Literal["direct", "scan", "doubling"]


class TiledAxis(NamedTuple):
    """One axis of a large window, with its method and its tile."""

    geometry: SpatialAxis
    method: Method
    # Outputs in a tile.
    tile: int

    @property
    def reach(self) -> int:
        """The inputs under a tile. They include the padding only for the method "doubling"."""
        inputs = reach(self.geometry.window, self.tile)
        return inputs if self.method == "doubling" else min(inputs, self.geometry.inputs)

    @property
    def held(self) -> int:
        """The positions in scratch memory. The method "direct" reduces rows as it loads them."""
        loaded = self.method == "direct" and self.geometry.name != "x"
        return self.tile if loaded else max(self.tile, self.reach)

    @property
    def period(self) -> int:
        """The distance between outputs whose dilated windows share inputs."""
        window = self.geometry.window
        return window.dilation // math.gcd(window.dilation, window.stride)

    def halved(self, overlap: float) -> TiledAxis | None:
        """Returns this with half the tile, or None if a window would exceed `overlap` tiles."""
        window = self.geometry.window
        tile = even_part(self.geometry.outputs, ceil_div(self.tile, 2))
        # A row is held whole, with what lies between dilated taps.
        overlaps = self.method != "direct" or (self.geometry.name == "x" and window.dilation > 1)
        if self.tile == 1 or (overlaps and tile * window.stride * overlap < window.span):
            return None
        return TiledAxis(self.geometry, self.method, tile)


@dataclass(frozen=True)
class TiledSchedule(StageSchedule):
    """The schedule of a large or adaptive window."""

    tiling: tuple[TiledAxis, ...]
    # The elements from one position to the next on each axis, in a row, and in the whole tile.
    # Scratch memory holds two tiles, so the last is `half` of it.
    pitches: tuple[int, ...]
    row_size: int
    half: int
    # Vectors that are reduced side by side.
    bundle: int

    def form(self, size: SizeTable) -> Form:
        axes, lanes = axis_forms([each.geometry for each in self.tiling], size), self.setting.lanes
        for each, pitch, form in zip(self.tiling, self.pitches, axes, strict=True):
            name = each.geometry.name
            form |= {"method": each.method, "pitch": size(f"{name}_pitch", pitch, name != "x")}
            if not each.geometry.adaptive:
                tile = Span(variable(f"out_{name}.first"), variable(f"out_{name}.count"))
                inputs = under(replace(each.geometry.window, pad_begin=0), tile)
                form["under_tile"] = Span(inputs.first - form["pad_begin"], inputs.count)
                form["period"] = each.period
        # For each doubling along the row: a window's taps so far, and whether it takes one more.
        taps, pixel = axes[-1]["size"], self.pitches[-1]
        doublings = [(taps >> i, taps >> i - 1 & 1) for i in range(taps.bit_length() - 1, 0, -1)]
        return Form(
            axes=axes,
            doublings=tuple(doublings),
            row_size=size("row", self.row_size),
            half=size("half", self.half),
            bundle=self.bundle,
            is_narrow=pixel < lanes,
            has_short_vector=self.stage.extent(self.stage.inner) % pixel > 0,
        )

    def memory(self) -> dict[str, Buffer]:
        pairs = zip(sibling_names(self.stage), self.stage.prologue.dtypes, strict=True)
        memory = {f"{name}_tile": scratch(dtype, 2 * self.half) for name, dtype in pairs}
        dtype, pixel, lanes = divisor_dtype(self.stage), self.pitches[-1], self.setting.lanes
        if dtype is not None and pixel < lanes:
            memory["divisors"] = scratch(dtype, self.tiling[-1].tile * pixel + lanes)
        return memory


def _method(axis: SpatialAxis, along_lanes: bool) -> Method:
    window = axis.window
    if axis.adaptive:
        return "direct"
    fits = reach(window, axis.outputs) <= machine.MOST_PADDING * (axis.inputs + axis.outputs)
    if along_lanes and window.size > 1 and fits:
        return "doubling"
    return "scan" if scans(window, axis.outputs) else "direct"


def tiled_axes(stage: Stage, lanes: int) -> tuple[list[TiledAxis], int]:
    """Returns each axis with its method and tile, and the elements that a tile holds of a pixel."""
    channels = stage.extent(stage.inner)
    flat = channels < lanes
    geometry = spatial_axes(stage)
    # Tiles are some four windows wide. Where that is too much memory, they repeat more work.
    huge = math.prod(min(4 * g.window.span, g.inputs) for g in geometry) > machine.HUGE_TILE
    block = 1 if huge else even_part(ceil_div(channels, lanes), machine.BUNDLE)
    pixel = channels if flat else block * lanes
    axes = [TiledAxis(g, _method(g, flat and g.name == "x"), g.outputs) for g in geometry]

    def volume(axis: TiledAxis) -> float:
        return max(axis.held, axis.reach / 4)

    while math.prod(map(volume, axes)) * pixel * len(stage.anchors) > machine.TILE_VECTORS * lanes:
        halved = [axis.halved(2 if huge else 0.5) for axis in axes]
        halves = [(index, half) for index, half in enumerate(halved) if half]
        if not halves:
            break
        # Long rows stream best, so they are cut last.
        long_row = axes[-1].held * pixel > machine.TILE_VECTORS * lanes // 8
        index, half = halves[-1] if long_row else halves[0]
        axes[index] = half
    return axes, pixel


def schedule_tiled(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a large or adaptive window."""
    lanes, channels = setting.lanes, stage.extent(stage.inner)
    tiling, pixel = tiled_axes(stage, lanes)
    *rows, x = tiling
    flat = channels < lanes
    line_vectors = ceil_div(x.held * pixel, lanes)
    # A row is padded to whole bundles, so at any width a small bundle wastes the least.
    bundle = machine.BUNDLE // 2 if setting.dynamic else even_part(line_vectors, machine.BUNDLE)
    bundle = bundle if flat else pixel // lanes
    line = round_up(line_vectors, bundle) * lanes
    heights = [row.held for row in reversed(rows)]
    *pitches, held = itertools.accumulate(heights, operator.mul, initial=line)

    at, axis = line_of(stage.outer, [each.geometry for each in tiling]), x.geometry.axis
    dimensions = [Dimension("outer", stage.extent(stage.outer))]
    if flat:
        position = Position.of(at, "x", False, x=(axis, *stage.inner))
    else:
        position = Position.of(at, "c", True, x=[axis], c=stage.inner)
        dimensions.append(Dimension("c", channels, pixel, True))
    dimensions += [Dimension(a.geometry.name, a.geometry.outputs, a.tile, True) for a in tiling]
    template = "tiled/row.c.j2" if flat else "tiled/channels.c.j2"
    work, holes = 3 * stage_work(stage, lanes, 12), anchor_holes(stage, position, position)
    half = held + round_up(x.reach * pixel, lanes) + lanes
    common = stage, setting, template, tuple(dimensions), work, holes, ()
    return TiledSchedule(*common, tuple(tiling), (*pitches[::-1], pixel), line, half, bundle)
