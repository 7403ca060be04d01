"""Decides which regions of its stages each item of a kernel computes."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from sketch.cpu import machine
from sketch.cpu.chaining import ring_axis, shared_axes
from sketch.cpu.schedule.base import Dimension, Pass, Setting, StageSchedule
from sketch.cpu.schedule.geometry import spatial_axes
from sketch.cpu.schedule.streamed import RowsSchedule
from sketch.cpu.schedule.tuning import ceil_div, even_part, odd_multiple, round_up
from sketch.ir.graph import Sliding
from sketch.ir.index import Index, bounds, lesser, unravel, variable
from sketch.ir.regions import Span, reach, under
from sketch.ir.stages import Access, Buffer, Stage
from sketch.ir.view import Axis, View


class Walk(NamedTuple):
    """Calls a stage's `$compute` on each tile of a region."""

    # The variable, span and step of each loop that it takes.
    loops: tuple[tuple[str, Span, int], ...]
    line: tuple[tuple[str, Index], ...]
    arguments: tuple[Index | Span, ...]


@dataclass(frozen=True)
class Tiles:
    """An item is a tile of the one stage, or the same few rows of each stage in turn."""

    template: ClassVar = "drivers/tiles.c.j2"
    run: Pass
    starts: tuple[tuple[str, Index], ...]
    walks: tuple[Walk, ...] = field(repr=False)
    # Of a first stage that the second asks for a few `rows` at a time.
    feed: Walk | None = field(default=None, repr=False)


class Link(NamedTuple):
    """A stage in a ring, which makes up to `band` of its `rows` from a multiple of `align`."""

    # How it reads the rows of the stage before.
    window: Sliding
    rows: int
    band: int
    align: int


class Ring(NamedTuple):
    """Holds the last `rows` rows along `axis` of a local buffer, in `size` elements."""

    buffer: Buffer
    view: View
    size: int
    axis: int | None
    rows: int
    # How far its pointer is moved, where it holds a piece of a signal.
    shift: Index


@dataclass(frozen=True)
class Rings:
    """An item is a strip of the last stage's rows. Each stage hands rows on through a ring."""

    template: ClassVar = "drivers/rings.c.j2"
    run: Pass
    links: tuple[Link, ...]
    strips: int
    rings: tuple[Ring, ...] = field(repr=False)
    # For each stage: the rows of it that a strip needs, how it makes its next band of them,
    # and the row of the stage before that this band reads up to.
    needed: tuple[Span, ...] = field(repr=False)
    walks: tuple[Walk, ...] = field(repr=False)
    until: tuple[Index, ...] = field(repr=False)


def walk(schedule: StageSchedule, region: Mapping[str, Span]) -> Walk:
    """A dimension that `region` does not name is taken whole."""
    loops, tile = [], dict[str, Index | Span]()
    for each in schedule.dimensions:
        span, step = region.get(each.name, Span(0, each.extent)), each.step if each.spans else 1
        most = min(bounds(span.count)[1], each.extent)
        if most > step:
            loops.append((each.name, span, step))
            low, high = bounds(span.first)
            first = variable(each.name, low, high + (most - 1) // step * step)
            span = Span(first, lesser(step, span.end - first))
        tile[each.name] = span if each.spans else span.first
    line = {n: at for n, at in tile.items() if n in schedule.line and not isinstance(at, Span)}
    arguments = tuple(at for name, at in tile.items() if name not in line)
    return Walk(tuple(loops), tuple(line.items()), arguments)


def in_tiles(stages: Sequence[StageSchedule]) -> Tiles:
    grid = stages[0].dimensions[:1] if stages[1:] else stages[0].dimensions
    items = math.prod(each.tiles for each in grid)
    places = unravel(variable("item", 0, items - 1), [each.tiles for each in grid])
    starts, region = {}, {}
    for each, place in zip(grid, places, strict=True):
        first = variable(f"first_{each.name}", *bounds(place * each.step))
        region[each.name] = Span(first, lesser(each.step, each.extent - first))
        if each.tiles > 1:
            starts[str(first)] = place * each.step
    run = Pass(items, sum(stage.work for stage in stages))
    return Tiles(run, tuple(starts.items()), tuple(walk(stage, region) for stage in stages))


def on_demand(first: StageSchedule, second: RowsSchedule) -> Tiles:
    """The second stage leads, since its parts set the order of its sums."""
    count = variable("rows.count", 1, second.turn)
    rows = Span(variable("rows.first", 0, second.sizes.depth - 1), count)
    return replace(in_tiles([second]), feed=walk(first, {first.dimensions[-1].name: rows}))


def through_rings(stages: Sequence[StageSchedule], lead: Stage) -> Rings:
    """`lead` is the first stage with an anchor."""
    shared, axis = shared_axes(lead), spatial_axes(lead)[0]
    items, work = lead.extent(shared), sum(stage.work for stage in stages)
    # The last stage may take a whole item at a time. A signal's rows are single positions.
    in_strips, is_signal = ring_axis(stages[-1].stage) is not None, len(lead.spatial) == 1
    in_pieces = in_strips and is_signal
    along = [next((d for d in s.dimensions if d.name == axis.name), None) for s in stages]

    links: list[Link] = []
    for schedule, dimension in zip(stages, along, strict=True):
        rows, window = schedule.stage.shape[axis.axis], ring_axis(schedule.stage)
        if links and window is None:
            links.append(Link(Sliding(axis.axis, links[-1].rows), 1, 1, 1))
        else:
            assert dimension
            band = rows if is_signal else dimension.step * dimension.positions
            links.append(Link(window or Sliding(axis.axis, 1), rows, band, dimension.align))
    if in_pieces:
        held = sum(store.nbytes for each in stages[:-1] for store in each.stage.stores)
        links = _in_pieces(links, held // items)
    strip = _strip(links, items, work, stages[0].setting)
    strip = min(strip, links[-1].band) if in_pieces else strip
    strips = ceil_div(links[-1].rows, strip)

    # These are variables of the template: the rows that each stage has still to make.
    names = [f"rows[{index}]" for index in range(len(links))]
    left = [Span(variable(f"{name}.first"), variable(f"{name}.count", 1)) for name in names]
    needed, rings = [], []
    for index, (link, reader) in enumerate(itertools.pairwise(links)):
        span = under(reader.window, left[index + 1]).within(link.rows)
        needed.append(Span.between(span.first // link.align * link.align, span.end))
        for store in stages[index].stage.stores:
            if in_pieces:
                rings.append(_piece(store, shared, link, reader, left[index].first))
            else:
                held = min(link.rows, reach(reader.window, 1) + link.band - 1)
                rings.append(_ring(store, shared, axis.axis if in_strips else None, held))
    first = variable("item") % strips * strip
    needed.append(Span.between(first, lesser(first + strip, links[-1].rows)))

    bands = [Span(s.first, lesser(link.band, s.count)) for s, link in zip(left, links, strict=True)]
    walks = []
    for schedule, dimension, made in zip(stages, along, bands, strict=True):
        outers = next(each.extent for each in schedule.dimensions if each.name == "outer") // items
        region = {"outer": Span(variable("item", 0, items - 1) * outers, outers)}
        if dimension and (in_strips or schedule is not stages[-1]):
            region[dimension.name] = _in_units(made, dimension)
        walks.append(walk(schedule, region))
    until = tuple(under(link.window, band).end for link, band in zip(links, bands, strict=True))
    run = Pass(items * strips, work)
    return Rings(run, tuple(links), strips, tuple(rings), tuple(needed), tuple(walks), until)


def _in_units(results: Span, dimension: Dimension) -> Span:
    units, each = dimension.units, dimension.positions
    return Span(results.first * units // each, (results.count * units + each - 1) // each)


def _in_pieces(links: Sequence[Link], held_bytes: int) -> list[Link]:
    """Each stage makes at once all that a piece of the signal needs."""
    last = links[-1]
    band = even_part(last.rows, last.rows * machine.SIGNAL_PIECE_BYTES // held_bytes)
    pieces = [last._replace(band=round_up(band, last.align))]
    for link in reversed(links[:-1]):
        pieces.insert(0, link._replace(band=reach(pieces[0].window, pieces[0].band) + link.align))
    return pieces


def _ring(store: Access, shared: Sequence[int], axis: int | None, rows: int) -> Ring:
    """With no `axis`, it holds a whole item."""
    strides, size = _packed(store, store.view.shape, [*shared, axis])
    strides = [size if each == axis else stride for each, stride in enumerate(strides)]
    view = View(tuple(map(Axis, store.view.shape, strides)))
    return Ring(store.buffer, view, size if axis is None else size * rows, axis, rows, 0)


def _piece(store: Access, shared: Sequence[int], link: Link, reader: Link, first: Index) -> Ring:
    # Whole vectors are loaded and stored past both ends of a piece.
    margin = reader.window.span + (3 * reader.window.stride + 1) * reader.align + link.align
    shape, axis = list(store.view.shape), reader.window.axis
    shape[axis] = link.band + 2 * margin
    strides, size = _packed(store, shape, shared)
    view = View(tuple(map(Axis, store.view.shape, strides)))
    return Ring(store.buffer, view, size, None, 1, (margin - first) * strides[axis])


def _packed(
    store: Access, shape: Sequence[int], without: Sequence[int | None]
) -> tuple[list[int], int]:
    """The strides of `shape` in the order of `store`, and its size in whole cache lines."""
    strides, size = [0] * len(shape), 1
    for axis in reversed(store.view.order):
        if axis not in without and store.view.shape[axis] > 1:
            strides[axis], size = size, size * shape[axis]
    return strides, odd_multiple(size, 64 // store.dtype.itemsize)


def _strip(links: Sequence[Link], items: int, work: float, setting: Setting) -> int:
    """Rows of the last stage in a strip: few enough to share out, enough to repeat little."""
    rows = links[-1].rows
    scale = math.prod(link.window.stride for link in links[1:])
    unit = math.lcm(links[0].align // math.gcd(links[0].align, scale), links[-1].align)
    # The first stage's rows that a strip makes beyond its share.
    halo = functools.reduce(lambda count, link: reach(link.window, count), links[:0:-1], 1) - scale
    if (halo > 0 or links[-1].window.pad_begin) and links[0].align > 1:
        halo += links[0].align

    def time(strip: int) -> float:
        tasks = items * ceil_div(rows, strip)
        each = work / items * (strip * scale + max(0, halo)) / (rows * scale)
        # Threads never run at quite one speed, so part of a task is lost at the end.
        waiting = 0.1 * each if setting.threads > 1 else 0
        return ceil_div(tasks, setting.threads) * (each + machine.STRIP_CYCLES) + waiting

    lengths = {round_up(ceil_div(rows, strips), unit) for strips in range(1, 65)}
    best = min(sorted(lengths, reverse=True), key=time)
    best = round_up(math.ceil(best * (setting.tuning.task_scale or 1)), unit)
    return best if work > 2 * setting.tuning.task_work else rows
