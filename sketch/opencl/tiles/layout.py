"""Lays passes out as one kernel: its coordinates, the span of each tile, and its local memory."""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sketch.ir.graph import Sliding
from sketch.ir.index import Expression, Index, Names, bounds, greater, lesser, variable
from sketch.ir.regions import Span, under
from sketch.ir.stages import Access, Buffer, Lookup, Term
from sketch.ir.terms import loading
from sketch.opencl.addressing import held_name
from sketch.opencl.formulas import Shifted
from sketch.opencl.tiles.passes import Margin, Pass, phases_of
from sketch.plan.channels import MOST_CHANNELS

Spans = tuple[Span, ...]


class Misfit(Exception):
    """Why some passes cannot be one kernel."""


class Coordinate(NamedTuple):
    """Counts through `axes`. Along a row it counts elements, and its spans count pixels."""

    name: str
    axes: tuple[int, ...]
    pixel: int = 1

    def length(self, shape: Sequence[int]) -> int:
        return math.prod(shape[axis] for axis in self.axes) // self.pixel

    def of(self, values: Sequence[Index]) -> Index:
        """Its own, of a value for each axis."""
        return values[self.axes[0]]

    @property
    def core(self) -> Span:
        """What a work-group stores of the kernel's results."""
        return Span(variable(f"a->{self.name}"), variable(f"TILE_{self.name.upper()}", 1))


@dataclass(frozen=True)
class Layout:
    # The last is along the vectors.
    coordinates: tuple[Coordinate, ...]
    # Of the kernel's results, on each coordinate.
    extents: tuple[int, ...]
    # Passes with no barrier between them. A buffer that is a tile is "local" in these.
    phases: tuple[tuple[Pass, ...], ...]
    # The positions of each pass in turn, and of each tile.
    spans: tuple[Spans, ...]
    tiles: Mapping[Buffer, Spans]
    # Tiles that take turns in the same memory.
    rooms: tuple[tuple[Buffer, ...], ...]

    @property
    def passes(self) -> list[Pass]:
        return [each for phase in self.phases for each in phase]


def lay_out(passes: Sequence[Pass], others: Sequence[Pass], kept: Collection[Buffer]) -> Layout:
    """`others` run before or after, and so do the kernels that read what is `kept`."""
    passes = _with_tiles(passes, others, kept)
    coordinates = _coordinates(passes)
    shapes = [x.view.shape for each in passes for x in each.stores if x.buffer.space != "local"]
    extents = tuple(max(map(each.length, shapes)) for each in coordinates)
    tiles: dict[Buffer, Spans] = {}
    spans = [_spans(each, coordinates, extents, tiles) for each in reversed(passes)]
    phases = phases_of(passes)
    return Layout(coordinates, extents, phases, tuple(spans[::-1]), tiles, _rooms(phases))


def _with_tiles(
    passes: Sequence[Pass], others: Sequence[Pass], kept: Collection[Buffer]
) -> list[Pass]:
    """What they hand to each other is local, and is copied out if it is needed elsewhere too."""
    stores = {store.buffer: store for each in passes for store in each.stores}
    loads = [load for each in passes for load in each.loads if load.buffer in stores]
    if any(isinstance(x, Lookup) or x.view != stores[x.buffer].view for x in loads):
        raise Misfit("the next kernel reads its result along other axes, or with another shape")
    inside = {load.buffer for load in loads}
    # A pass that makes a tile covers more than the group's own results.
    for each in passes:
        if inside.intersection(buffers := [store.buffer for store in each.stores]):
            inside.update(buffers)
    if any(store.buffer in inside for each in others for store in each.stores):
        raise Misfit("its result is written in pieces")
    local = {x: replace(x, space="local") for x in stores if x in inside}
    needed = {*kept, *(load.buffer for each in others for load in each.loads)}

    def moved(access: Access) -> Access:
        return replace(access, buffer=local[access.buffer]) if access.buffer in local else access

    def moved_term(term: Term) -> Term:
        return moved(term) if isinstance(term, Access) else term

    last_writers = {store.buffer: at for at, each in enumerate(passes) for store in each.stores}
    result, copies = [], []
    for at, each in enumerate(passes):
        result.append(replace(each.with_terms(moved_term), stores=tuple(map(moved, each.stores))))
        for store in each.stores:
            is_needed = store.buffer in needed or store.buffer.space != "arena"
            if store.buffer in local and is_needed and last_writers[store.buffer] == at:
                formula, place = loading([moved(store)], store.view.shape), (0,) * len(each.place)
                copies.append(Pass(formula, (store,), place, each.order, ()))
    return result + copies


def _coordinates(passes: Sequence[Pass]) -> tuple[Coordinate, ...]:
    """An axis on which anything moves has its own. Neighbouring others count as one."""
    shapes = [
        x for each in passes for x in (each.formula.shape, *(s.view.shape for s in each.stores))
    ]
    lengths = [set(along) for along in zip(*shapes, strict=True)]
    moving = {axis for axis, along in enumerate(lengths) if len(along) > 1}
    for load in (x for each in passes for x in each.loads if isinstance(x, Shifted)):
        is_weight = not any(load.steps) and load.buffer.space != "local"
        for axis, (shift, step) in enumerate(zip(load.shift, load.steps, strict=True)):
            has_step = step != 1 and not is_weight and lengths[axis] != {1}
            if (
                shift != 0
                or has_step
                or (load.view.shape[axis] not in lengths[axis] and not is_weight)
            ):
                moving.add(axis)
    order = passes[-1].order
    groups: list[list[int]] = []
    for axis in [x for x in order if x in moving or lengths[x] != {1}] or order[-1:]:
        if groups and moving.isdisjoint([axis, *groups[-1]]):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    pixel = math.prod(max(lengths[axis]) for axis in groups[-1])
    if groups[1:] and groups[-1][0] not in moving and pixel <= MOST_CHANNELS:
        groups[-2:] = [groups[-2] + groups[-1]]
    else:
        pixel = 1
    names, spatial, found = Names(), ["z", "y", "x"], list[Coordinate]()
    for group in reversed(groups):
        stem = (spatial or ["z"]).pop() if group[0] in moving else "plane" if found else "c"
        found.append(Coordinate(names.of(stem, len(found)), tuple(group), 1 if found else pixel))
    return tuple(reversed(found))


def _spans(
    each: Pass,
    coordinates: Sequence[Coordinate],
    extents: Sequence[int],
    tiles: dict[Buffer, Spans],
) -> Spans:
    """Of the positions that a pass computes. It adds what those read to `tiles`."""
    core = tuple(coordinate.core for coordinate in coordinates)
    own = [tiles[store.buffer] for store in each.stores if store.buffer in tiles]
    stored = functools.reduce(_hull, own or [core])
    tiles.update({x.buffer: stored for x in each.stores if x.buffer.space == "local"})
    pairs = zip(coordinates, stored, strict=True)
    spans = tuple(Span(span.first - x.of(each.place), span.count) for x, span in pairs)
    margins = {margin.axis: margin for margin in each.margins if margin.mode != "constant"}
    for load in (x for x in each.loads if x.buffer.space == "local"):
        needed = []
        for coordinate, extent, span in zip(coordinates, extents, spans, strict=True):
            shift, step = (
                (0, 1)
                if not isinstance(load, Shifted)
                else map(coordinate.of, (load.shift, load.steps))
            )
            if (margin := margins.get(coordinate.axes[0])) and step:
                length = coordinate.length(each.formula.shape)
                span = _with_sources(span, coordinate.core, margin, length - extent)
            low, high = bounds(shift)
            assert isinstance(step, int)
            needed.append(under(Sliding(0, high - low + 1, step, pad_begin=-low), span))
        tiles[load.buffer] = _hull(tiles.get(load.buffer, ()), tuple(needed))
    return spans


def _with_sources(span: Span, core: Span, margin: Margin, longer: int) -> Span:
    """With the elements that its border repeats. The axis is `longer` than the kernel's results."""
    before, after = span.first - core.first, span.end - core.end
    if margin.mode == "wrap" or not (isinstance(before, int) and isinstance(after, int)):
        raise Misfit("a border after it reads its result far from where it stands")
    after = max(after, min(margin.begin, -before)) if margin.begin and before < 0 else after
    before = min(before, longer - margin.end) if margin.end else before
    return Span.between(core.first + before, core.end + after)


def _hull(one: Spans, other: Spans) -> Spans:
    pairs = list(zip(one or other, other, strict=True))
    if any(isinstance(a.first - b.first, Expression) for a, b in pairs):
        raise Misfit("its result is read with two different strides")
    return tuple(Span.between(lesser(a.first, b.first), greater(a.end, b.end)) for a, b in pairs)


def _rooms(phases: Sequence[Sequence[Pass]]) -> tuple[tuple[Buffer, ...], ...]:
    """A room holds one type, since a compiler may take it that two types never overlap."""
    used: dict[Buffer, list[int]] = defaultdict(list)
    for at, phase in enumerate(phases):
        for access in (x for each in phase for x in (*each.stores, *each.loads)):
            if access.buffer.space == "local":
                used[access.buffer].append(at)
    rooms: list[list[Buffer]] = []
    for tile, (first, *_) in used.items():
        alike = (room for room in rooms if held_name(room[0].dtype) == held_name(tile.dtype))
        if free := next((room for room in alike if used[room[-1]][-1] < first), None):
            free.append(tile)
        else:
            rooms.append([tile])
    return tuple(map(tuple, rooms))
