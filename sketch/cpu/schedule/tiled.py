"""Schedules large and adaptive windows: a tile in scratch memory, reduced one axis at a time.

Tiles set the order of sums, so they follow from the shapes alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sketch.cpu.algorithms import scans
from sketch.cpu.emit.addressing import Position
from sketch.cpu.emit.context import Context, Loop, StageCode, stage_work
from sketch.cpu.emit.holes import anchor_holes
from sketch.cpu.emit.rendering import render
from sketch.cpu.schedule.geometry import SpatialAxis, counts_padding, spatial_axes
from sketch.cpu.schedule.tuning import ceil_div, even_part, round_up
from sketch.ir.stages import Stage

_TILE_VECTORS = 1024
# In positions.
_HUGE_TILE = 2**19
# Doubling holds the padding too, so that may be at most this many times the real work.
_MOST_PADDING = 6
# Independent vectors that hide the latency of a running result.
_BUNDLE = 4

Method = Literal["direct", "scan", "doubling"]


@dataclass(frozen=True)
class TiledAxis:
    geometry: SpatialAxis
    method: Method
    # Outputs in a tile.
    tile: int

    @property
    def tiles(self) -> int:
        return ceil_div(self.geometry.outputs, self.tile)

    @property
    def reach(self) -> int:
        """The inputs under a tile. Only doubling holds its padding."""
        window = self.geometry.window
        reach = (self.tile - 1) * window.stride + window.span
        return reach if self.method == "doubling" else min(reach, self.geometry.inputs)

    @property
    def held(self) -> int:
        """Positions in scratch memory. Direct rows are reduced as they are loaded."""
        loaded = self.method == "direct" and self.geometry.name != "x"
        return self.tile if loaded else max(self.tile, self.reach)

    @property
    def period(self) -> int:
        """Outputs this far apart have their taps on the same comb of inputs."""
        window = self.geometry.window
        return window.dilation // math.gcd(window.dilation, window.stride)

    def halved(self, overlap: float) -> TiledAxis | None:
        """None where a tile would take in more than `overlap` of its own size again."""
        window = self.geometry.window
        tile = even_part(self.geometry.outputs, ceil_div(self.tile, 2))
        # A row is held whole, with what lies between dilated taps.
        overlaps = self.method != "direct" or (self.geometry.name == "x" and window.dilation > 1)
        if self.tile == 1 or (overlaps and tile * window.stride * overlap < window.span):
            return None
        return TiledAxis(self.geometry, self.method, tile)


def _method(axis: SpatialAxis, along_lanes: bool) -> Method:
    window = axis.window
    if axis.adaptive:
        return "direct"
    padded = (axis.outputs - 1) * window.stride + window.span
    if along_lanes and window.size > 1 and padded <= _MOST_PADDING * (axis.inputs + axis.outputs):
        return "doubling"
    return "scan" if scans(window, axis.outputs) else "direct"


def tiled_axes(stage: Stage, lanes: int) -> tuple[list[TiledAxis], int]:
    """Each axis's method and tile, and how many vectors of channels a tile holds."""
    channels = stage.extent(stage.inner)
    flat = channels < lanes
    geometry = spatial_axes(stage)
    # Tiles are some four windows wide. Where that is too much memory, they repeat more work.
    huge = math.prod(min(4 * g.window.span, g.inputs) for g in geometry) > _HUGE_TILE
    block = 1 if flat or huge else even_part(ceil_div(channels, lanes), _BUNDLE)
    pixel = channels if flat else block * lanes
    axes = [TiledAxis(g, _method(g, flat and g.name == "x"), g.outputs) for g in geometry]

    def volume(axis: TiledAxis) -> float:
        return max(axis.held, axis.reach / 4)

    while math.prod(map(volume, axes)) * pixel * len(stage.anchors) > _TILE_VECTORS * lanes:
        halved = [axis.halved(2 if huge else 0.5) for axis in axes]
        halves = [(index, half) for index, half in enumerate(halved) if half]
        if not halves:
            break
        # Long rows stream best, so they are cut last.
        long_row = axes[-1].held * pixel > _TILE_VECTORS * lanes // 8
        index, half = halves[-1] if long_row else halves[0]
        axes[index] = half
    return axes, block


def tiled_code(stage: Stage, context: Context) -> StageCode:
    lanes, channels = context.lanes, stage.extent(stage.inner)
    axes, block = tiled_axes(stage, lanes)
    flat = channels < lanes
    pixel = channels if flat else block * lanes
    *rows, x = axes
    line_vectors = ceil_div(x.held * pixel, lanes)
    bundle = even_part(line_vectors, _BUNDLE) if flat else block
    line = round_up(line_vectors, bundle) * lanes
    pitches = {
        row.geometry.name: line * math.prod(each.held for each in rows[index + 1 :])
        for index, row in enumerate(rows)
    }
    half_size = (
        line * math.prod(row.held for row in rows) + round_up(x.reach * pixel, lanes) + lanes
    )
    coordinates = {"outer": stage.outer, **{r.geometry.name: (r.geometry.axis,) for r in rows}}
    if flat:
        position = Position.of("x", False, **coordinates, x=(x.geometry.axis, *stage.inner))
    else:
        position = Position.of("c", True, **coordinates, x=[x.geometry.axis], c=stage.inner)
    holes = anchor_holes(stage, position, position, context)
    counts = ""
    if holes.count_type and flat:
        dtype = np.dtype(f"float{holes.count_type[1:]}")
        counts = context.scratch("counts", dtype, x.tile * pixel + lanes)

    blocks = 1 if flat else ceil_div(channels, pixel)
    source = render(
        "tiled.c.j2",
        holes=holes,
        planes=[context.scratch("tile", dtype, 2 * half_size) for dtype in stage.prologue.dtypes],
        axes=axes,
        rows=rows,
        x=x,
        flat=flat,
        channels=channels,
        pixel=pixel,
        blocks=blocks,
        bundle=bundle,
        line=line,
        pitches=pitches,
        half=half_size,
        doubling_bits=[int(bit) for bit in f"{x.geometry.window.size:b}"[1:]],
        counts=counts,
        counts_padding=counts_padding(stage),
    )
    items = stage.extent(stage.outer) * blocks * math.prod(axis.tiles for axis in axes)
    return StageCode(source, (Loop("$run", items, 3 * stage_work(stage, lanes, 12) / items),))
