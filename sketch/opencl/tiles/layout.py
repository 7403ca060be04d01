"""Lays passes out as one kernel: its coordinates, the span of each tile, and its local memory.

A work-group stores a box of the results. Going back from that through the passes gives the span
that it needs of each earlier value, halo included. Spans are expressions in the box's start and
size, so one layout serves every size of tile.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sketch.ir.graph import Sliding
from sketch.ir.index import Expression, Index, Names, bounds, greater, lesser, variable
from sketch.ir.regions import Span, under
from sketch.ir.stages import Buffer, Lookup
from sketch.opencl.addressing import lane_type
from sketch.opencl.formulas import Shifted
from sketch.opencl.tiles.passes import Margin, TilePass, copying, phases_of
from sketch.plan.arena import place_in_arena
from sketch.plan.channels import MOST_CHANNELS

# A span for each coordinate.
Spans = tuple[Span, ...]


class CannotFuseError(Exception):
    """Some passes cannot be one kernel. The message is the reason that `explain()` gives."""


class Coordinate(NamedTuple):
    """A variable of the kernel that counts through `axes` in row-major order."""

    name: str
    axes: tuple[int, ...]
    # Above 1 where it runs along a row of pixels with this many channels. The variable then counts
    # elements, but its length and its spans count pixels.
    pixel: int = 1

    def length(self, shape: Sequence[int]) -> int:
        return math.prod(shape[axis] for axis in self.axes) // self.pixel

    def of(self, values: Sequence[Index]) -> Index:
        """Returns the one that applies to this coordinate, given a value for each axis."""
        return values[self.axes[0]]

    @property
    def core(self) -> Span:
        """The span of the kernel's results that one work-group stores."""
        return Span(variable(f"a->{self.name}"), variable(f"TILE_{self.name.upper()}", 1))


@dataclass(frozen=True)
class TileLayout:
    """The passes of one kernel, with the region that a work-group computes of each."""

    # The vectors run along the last.
    coordinates: tuple[Coordinate, ...]
    # The length of the kernel's results on each coordinate.
    extents: tuple[int, ...]
    # A phase is a run of passes with no barrier between them. Tiles are "local" buffers in these.
    phases: tuple[tuple[TilePass, ...], ...]
    # The positions that each pass computes, and those that each tile holds.
    spans: tuple[Spans, ...]
    tiles: Mapping[Buffer, Spans]
    # The tiles that lie, one after another, in each array of local memory.
    local_arrays: tuple[tuple[Buffer, ...], ...]

    @property
    def passes(self) -> list[TilePass]:
        return [each for phase in self.phases for each in phase]


def lay_out(
    passes: Sequence[TilePass], others: Sequence[TilePass], kept: Collection[Buffer]
) -> TileLayout:
    """Returns the layout of `passes` as one kernel, or raises `CannotFuseError`.

    `others` are the passes of the same chain that are left to other kernels. Kernels after the
    chain read the buffers that are `kept`.
    """
    passes = _with_tiles(passes, others, kept)
    coordinates = _coordinates(passes)
    shapes = [x.view.shape for each in passes for x in each.stores if x.buffer.space != "local"]
    extents = tuple(max(map(each.length, shapes)) for each in coordinates)
    tiles: dict[Buffer, Spans] = {}
    spans = [_spans(each, coordinates, extents, tiles) for each in reversed(passes)]
    arrays = _local_arrays(phases := phases_of(passes))
    return TileLayout(coordinates, extents, phases, tuple(spans[::-1]), tiles, arrays)


def _with_tiles(
    passes: Sequence[TilePass], others: Sequence[TilePass], kept: Collection[Buffer]
) -> list[TilePass]:
    """Returns the passes with the values that they hand to each other in local memory.

    A value that is needed outside the kernel too gets a further pass, which copies it out.
    """
    stores = {store.buffer: store for each in passes for store in each.stores}
    loads = [load for each in passes for load in each.loads if load.buffer in stores]
    if any(isinstance(x, Lookup) or x.view != stores[x.buffer].view for x in loads):
        raise CannotFuseError(
            "the next kernel reads its result along other axes, or with another shape"
        )
    inside = {load.buffer for load in loads}
    # A pass that fills a tile also covers a halo, so none of its stores can go to global memory.
    for each in passes:
        if inside.intersection(buffers := [store.buffer for store in each.stores]):
            inside.update(buffers)
    if any(store.buffer in inside for each in others for store in each.stores):
        raise CannotFuseError("its result is written in pieces")
    local = {x: replace(x, space="local") for x in stores if x in inside}
    needed = {*kept, *(load.buffer for each in others for load in each.loads)}
    last_writers = {store.buffer: at for at, each in enumerate(passes) for store in each.stores}
    copies = []
    for at, each in enumerate(passes):
        for store in each.stores:
            is_needed = store.buffer in needed or store.buffer.space != "arena"
            if store.buffer in local and is_needed and last_writers[store.buffer] == at:
                copies.append(copying(store.with_buffers(local), store, each.order))
    return [each.with_buffers(local) for each in passes] + copies


def _coordinates(passes: Sequence[TilePass]) -> tuple[Coordinate, ...]:
    """Returns the kernel's coordinates, from the slowest in memory to the fastest.

    An axis *moves* if a load shifts or strides along it, or if its length differs between passes.
    Each such axis has a coordinate of its own, and each run of other axes shares one.
    """
    shapes = [
        x for each in passes for x in (each.formula.shape, *(s.view.shape for s in each.stores))
    ]
    lengths = [set(along) for along in zip(*shapes, strict=True)]
    moving = {axis for axis, along in enumerate(lengths) if len(along) > 1}
    for load in (x for each in passes for x in each.loads if isinstance(x, Shifted)):
        is_weight = not any(load.steps) and load.buffer.space != "local"
        for axis, (shift, step) in enumerate(zip(load.shift, load.steps, strict=True)):
            has_step = step != 1 and not is_weight and lengths[axis] != {1}
            has_other_length = load.view.shape[axis] not in lengths[axis] and not is_weight
            if shift != 0 or has_step or has_other_length:
                moving.add(axis)
    order = passes[-1].order
    groups: list[list[int]] = []
    for axis in [x for x in order if x in moving or lengths[x] != {1}] or order[-1:]:
        if groups and moving.isdisjoint([axis, *groups[-1]]):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    pixel = math.prod(max(lengths[axis]) for axis in groups[-1])
    # A few channels would not fill a vector, so they join the row.
    if len(groups) > 1 and groups[-1][0] not in moving and pixel <= MOST_CHANNELS:
        groups[-2:] = [groups[-2] + groups[-1]]
    else:
        pixel = 1
    names, spatial, found = Names(), ["z", "y", "x"], list[Coordinate]()
    for group in reversed(groups):
        stem = (spatial or ["z"]).pop() if group[0] in moving else "plane" if found else "c"
        found.append(Coordinate(names.of(stem, len(found)), tuple(group), 1 if found else pixel))
    return tuple(reversed(found))


def _spans(
    each: TilePass,
    coordinates: Sequence[Coordinate],
    extents: Sequence[int],
    tiles: dict[Buffer, Spans],
) -> Spans:
    """Returns the positions that a pass computes, and widens `tiles` to hold what those read.

    Every later pass must have been through here, so that the tiles which this one fills are final.
    """
    core = tuple(coordinate.core for coordinate in coordinates)
    own = [tiles[store.buffer] for store in each.stores if store.buffer in tiles]
    stored = functools.reduce(_hull, own or [core])
    tiles.update({x.buffer: stored for x in each.stores if x.buffer.space == "local"})
    pairs = zip(coordinates, stored, strict=True)
    spans = tuple(Span(span.first - x.of(each.place), span.count) for x, span in pairs)
    margins = {margin.axis: margin for margin in each.margins if margin.mode != "constant"}
    for load in (x for x in each.loads if x.buffer.space == "local"):
        tap = load if isinstance(load, Shifted) else Shifted.of(load, [0] * len(each.place))
        needed = []
        for coordinate, extent, span in zip(coordinates, extents, spans, strict=True):
            shift, step = coordinate.of(tap.shift), coordinate.of(tap.steps)
            if (margin := margins.get(coordinate.axes[0])) and step:
                length = coordinate.length(each.formula.shape)
                span = _with_sources(span, coordinate.core, margin, length - extent)
            low, high = bounds(shift)
            assert isinstance(step, int)
            needed.append(under(Sliding(0, high - low + 1, step, pad_begin=-low), span))
        tiles[load.buffer] = _hull(tiles.get(load.buffer, ()), tuple(needed))
    return spans


def _with_sources(span: Span, core: Span, margin: Margin, longer: int) -> Span:
    """Returns `span` widened to hold the elements that its margin repeats.

    `longer` is how much longer the axis is here than in the kernel's results.
    """
    before, after = span.first - core.first, span.end - core.end
    if margin.mode == "wrap" or not (isinstance(before, int) and isinstance(after, int)):
        raise CannotFuseError("a border after it reads its result far from where it stands")
    after = max(after, min(margin.begin, -before)) if margin.begin and before < 0 else after
    before = min(before, longer - margin.end) if margin.end else before
    return Span.between(core.first + before, core.end + after)


def _hull(one: Spans, other: Spans) -> Spans:
    """Returns the least spans that hold both. `one` may be empty."""
    pairs = list(zip(one or other, other, strict=True))
    if any(isinstance(a.first - b.first, Expression) for a, b in pairs):
        raise CannotFuseError("its result is read with two different strides")
    return tuple(Span.between(lesser(a.first, b.first), greater(a.end, b.end)) for a, b in pairs)


def _local_arrays(phases: Sequence[Sequence[TilePass]]) -> tuple[tuple[Buffer, ...], ...]:
    """Returns groups of tiles that can share an array, since no phase needs two of them.

    Their sizes are not known yet, so each is placed as one byte, whose offset numbers its array. An
    array holds only one type, since a C compiler may assume that two types never overlap.
    """
    used = [[x.buffer for each in phase for x in (*each.stores, *each.loads)] for phase in phases]
    tiles = [x for buffers in used for x in buffers if x.space == "local"]
    arrays = defaultdict(list)
    for kind in dict.fromkeys(lane_type(tile.dtype) for tile in tiles):
        units = {x: Buffer("arena", np.dtype("u1"), 1) for x in tiles if lane_type(x.dtype) == kind}
        offsets, _ = place_in_arena([[units[x] for x in step if x in units] for step in used], 1)
        for tile, unit in units.items():
            arrays[kind, offsets[unit]].append(tile)
    return tuple(map(tuple, arrays.values()))
