"""Decides which regions of its stages each item of a kernel computes.

An item is the unit of work that threads share out. A driver is the function `run` of a kernel's C,
which calls the stages for one item. There are three: `Tiles`, `Rings` and `Blocks`.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from sketch.cpu import machine
from sketch.cpu.blocks import is_product, row_count
from sketch.cpu.chaining import ring_axis, shared_axes
from sketch.cpu.schedule.base import Dimension, Job, Setting, StageSchedule
from sketch.cpu.schedule.geometry import spatial_axes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.streamed import RowsSchedule
from sketch.cpu.schedule.tuning import even_part, odd_multiple
from sketch.ir.graph import Sliding
from sketch.ir.index import Index, bounds, lesser, variable
from sketch.ir.regions import Span, reach, under
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access, Buffer, Stage
from sketch.ir.view import Axis, View
from sketch.symbolic import max, min


class TileLoops(NamedTuple):
    """The loops that call a stage's `$compute` on each tile of a region."""

    # The variable, the span and the step of each loop.
    loops: tuple[tuple[str, Span, Index], ...]
    # The members of the `struct line` that `$compute` is passed, and its other arguments.
    line: tuple[tuple[str, Index], ...]
    arguments: tuple[Index | Span, ...]


@dataclass(frozen=True)
class Tiles:
    """A driver whose item is a tile of the one stage, or the same few rows of every stage."""

    template: ClassVar = "drivers/tiles.c.j2"
    rings: ClassVar[tuple["Ring", ...]] = ()
    run: Job
    grid: tuple[Dimension, ...]
    # Whether the grid is the second stage's, which asks the first for a few rows at a time.
    on_demand: bool

    def form(self, stages: Sequence[StageSchedule], sizes: Sequence[SizeTable]) -> Form:
        feed = None
        if self.on_demand:
            rows = Span(variable("rows.first"), variable("rows.count", 1, stages[0].setting.lanes))
            feed = walk(stages[0], sizes[0], {stages[0].dimensions[-1].name: rows})
            stages, sizes = stages[1:], sizes[1:]
        size, grid = sizes[0], self.grid
        tiles = [(f"{d.name}_tiles" if d.varies or d.extent > 1 else "", d.tiles) for d in grid]
        item = _bounded("item", 0, self.run.items - 1, size)
        starts, region = {}, {}
        for each, place in zip(grid, size.unravel(item, tiles), strict=True):
            extent, step = each.sized(size)
            start = 0 if extent == 1 else place * step
            known = bounds(start) if not size.dynamic or start == 0 else ()
            first = variable(f"first_{each.name}", *known)
            region[each.name] = Span(first, lesser(step, extent - first))
            if first != 0:
                starts[str(first)] = start
        walks = [walk(stages[0], size, region, is_tile=True)]
        walks += [walk(*pair, region) for pair in zip(stages[1:], sizes[1:], strict=True)]
        return Form(starts=tuple(starts.items()), walks=tuple(walks), feed=feed)


class Link(NamedTuple):
    """One stage of a kernel with rings, and how it makes its rows."""

    # How it reads the rows of the stage before.
    window: Sliding
    # The rows that it has in all.
    rows: int
    # The most rows that it makes at once, and the multiple at which those start.
    step: int
    align: int
    # Whether `step` follows from the sizes.
    varies: bool = False


class Ring(NamedTuple):
    """Scratch memory of `size` elements that holds the latest `rows` rows of a local buffer.

    Those are counted along `axis`. With no axis, it holds a whole item, or else a `piece`.
    """

    buffer: Buffer
    # How the buffer's elements lie in it. With None, they lie as in the whole buffer.
    view: View | None
    size: int
    axis: int | None = None
    rows: int = 1
    # Whether `rows` follows from the sizes.
    varies: bool = False
    # If it holds a piece of a signal or a block of rows, its pointer is moved to where the whole
    # would start. That takes the C for the piece's first position, the positions of margin ahead of
    # it, and the stride of a position.
    piece: tuple[str, int, int] | None = None


@dataclass(frozen=True)
class Rings:
    """A driver whose item is a strip of the last stage's rows, which rings bring to it."""

    template: ClassVar = "drivers/rings.c.j2"
    run: Job
    links: tuple[Link, ...]
    # The rows of a strip, and the independent planes or images that are each cut into strips.
    strip: int
    items: int
    # The name of the rows' dimension, and whether the last stage takes them in strips too.
    along: str
    in_strips: bool
    rings: tuple[Ring, ...] = field(repr=False)

    def form(self, stages: Sequence[StageSchedule], sizes: Sequence[SizeTable]) -> Form:
        """Returns the template's values.

        For each stage, `needed` has the rows that a strip needs of it, `walks` the loops that make
        its next few rows, and `until` the row of the stage before that those read up to.
        """
        links, size, count = self.links, sizes[-1], len(self.links)
        rows = [its("rows", link.rows) for its, link in zip(sizes, links, strict=True)]
        most = [its("step", link.step, link.varies) for its, link in zip(sizes, links, strict=True)]
        # These are variables of the template: the rows that each stage has still to make.
        names = [f"rows[{index}]" for index in range(count)]
        left = [Span(variable(f"{name}.first"), variable(f"{name}.count", 1)) for name in names]
        steps = [Span(s.first, lesser(step, s.count)) for s, step in zip(left, most, strict=True)]

        def read_by(index: int, span: Span) -> Span:
            is_whole = index == count - 1 and not self.in_strips
            return Span(0, rows[index - 1]) if is_whole else under(links[index].window, span)

        needed = []
        for index, link in enumerate(links[:-1]):
            span = read_by(index + 1, left[index + 1]).within(rows[index])
            needed.append(Span.between(span.first // link.align * link.align, span.end))
        strips = ("strips" if self.in_strips else "", self.run.items // self.items)
        item, place = size.unravel(variable("item"), [("", self.items), strips])
        strip = size("strip", self.strip)
        needed.append(Span.between(place * strip, lesser(place * strip + strip, rows[-1])))

        walks, of_all = [], _bounded("item", 0, self.items - 1, size)
        for schedule, its, made in zip(stages, sizes, steps, strict=True):
            dimensions = {each.name: each for each in schedule.dimensions}
            outers = dimensions["outer"].extent // self.items
            share = its("outers", outers, outers > 1)
            region = {"outer": Span(of_all * share, share)}
            if self.along in dimensions and (self.in_strips or schedule is not stages[-1]):
                region[self.along] = _in_units(made, dimensions[self.along])
            walks.append(walk(schedule, its, region))
        until = tuple(read_by(index, step).end for index, step in enumerate(steps))
        form = Form(steps=tuple(most), needed=tuple(needed), walks=tuple(walks), until=until)
        return Form(form, item=item)


@dataclass(frozen=True)
class Blocks:
    """A driver whose item is a block of a matrix's rows, which goes through all the stages."""

    template: ClassVar = "drivers/blocks.c.j2"
    run: Job
    # The rows of each matrix, and of a block.
    rows: int
    block: int
    rings: tuple[Ring, ...] = field(repr=False)

    def form(self, stages: Sequence[StageSchedule], sizes: Sequence[SizeTable]) -> Form:
        size, blocks = sizes[-1], ceil_div(self.rows, self.block)
        matrices = self.run.items // blocks
        item = _bounded("item", 0, self.run.items - 1, size)
        matrix, place = size.unravel(item, [("", matrices), ("row_blocks", blocks)])
        rows, block = size("matrix_rows", self.rows), size("block_rows", self.block)
        first, count = variable("first"), _bounded("count", 1, self.block, size)
        of_matrix = {"outer": Span(variable("matrix"), 1), "x": Span(first, count)}
        of_all = {"outer": Span(variable("first_row"), count)}
        walks = tuple(
            walk(each, its, of_matrix, True) if is_product(each.stage) else walk(each, its, of_all)
            for each, its in zip(stages, sizes, strict=True)
        )
        form = Form(matrix=matrix, first=place * block, count=lesser(block, rows - first))
        return Form(form, first_row=variable("matrix") * rows + first, walks=walks)


def _bounded(name: str, low: int, high: int, size: SizeTable) -> Index:
    """Returns a C variable. Its upper bound may simplify indices only if the sizes are fixed."""
    return variable(name, low) if size.dynamic else variable(name, low, high)


def walk(
    schedule: StageSchedule, size: SizeTable, region: Mapping[str, Span], is_tile: bool = False
) -> TileLoops:
    """Returns the loops that cover `region` with the tiles of a stage.

    A dimension that `region` does not name is taken whole. With `is_tile`, those that it names are
    known to be one tile.
    """
    loops, tile, names = [], dict[str, Index | Span](), schedule.line
    for each in schedule.dimensions:
        extent, step = each.sized(size)
        span, step = region.get(each.name, Span(0, extent)), step if each.spans else 1
        most = min(bounds(span.count)[1], bounds(extent)[1])
        if most > max(1, bounds(step)[0]) and not (is_tile and each.spans and each.name in region):
            loops.append((each.name, span, step))
            low, high = bounds(span.first)
            ends = (low, high + (most - 1) // step * step) if isinstance(step, int) else ()
            first = variable(each.name, *ends)
            span = Span(first, lesser(step, span.end - first))
        tile[each.name] = span if each.spans else span.first
    line = {n: at for n, at in tile.items() if n in names and not isinstance(at, Span)}
    arguments = tuple(at for name, at in tile.items() if name not in line)
    return TileLoops(tuple(loops), tuple(line.items()), arguments)


def in_tiles(stages: Sequence[StageSchedule]) -> Tiles:
    """Returns the driver for one stage, or for several that share their first dimension.

    A product that adds up rows leads the stage before it, since its parts set the order of sums.
    """
    on_demand = len(stages) > 1 and isinstance(stages[-1], RowsSchedule)
    leading = stages[1:] if on_demand else stages
    grid = leading[0].dimensions[:1] if len(leading) > 1 else leading[0].dimensions
    items = math.prod(each.tiles for each in grid)
    return Tiles(Job(items, sum(stage.work for stage in leading)), grid, on_demand)


def block_rows(stages: Sequence[Stage], lanes: int, threads: int) -> int:
    """Returns the rows of a block: few enough to stay in the cache and to share out evenly."""
    rows, total = stages[0].shape[-2], row_count(stages[0])
    held = {x.buffer for stage in stages for x in stage.stores if x.buffer.space == "local"}
    nbytes = sum(buffer.nbytes for buffer in held) + stages[-1].prologue.loads[0].nbytes
    planar = any(stage.algorithm == "planar" for stage in stages)
    unit = math.lcm(machine.BLOCK_ROWS, lanes if planar else 1)
    most = min(machine.BLOCK_BYTES * total // nbytes, total // (machine.STRIPS * threads))
    return min(rows, unit * even_part(ceil_div(rows, unit), max(1, most // unit)))


def in_blocks(stages: Sequence[StageSchedule]) -> Blocks:
    """Returns the driver for a chain of matrix products, with the stages between them."""
    first, block = stages[0].stage, stages[0].setting.block
    rows, total = first.shape[-2], row_count(first)
    held = (x.buffer for each in stages for x in each.stage.stores if x.buffer.space == "local")
    rings = tuple(
        Ring(x, None, x.size // total * block, piece=("first_row", 0, x.size // total))
        for x in dict.fromkeys(held)
    )
    items = total // rows * ceil_div(rows, block)
    return Blocks(Job(items, sum(stage.work for stage in stages)), rows, block, rings)


def through_rings(stages: Sequence[StageSchedule], lead: Stage) -> Rings:
    """Returns the driver for stages that hand rows on. `lead` is the first with an anchor."""
    shared, axis = shared_axes(lead), spatial_axes(lead)[0]
    items, work = lead.extent(shared), sum(stage.work for stage in stages)
    # The last stage may take a whole item at a time. A signal's rows are single positions.
    in_strips, is_signal = ring_axis(stages[-1].stage) is not None, len(lead.spatial) == 1
    in_pieces = in_strips and is_signal

    links: list[Link] = []
    for schedule in stages:
        rows, window = schedule.stage.shape[axis.axis], ring_axis(schedule.stage)
        if links and window is None:
            links.append(Link(Sliding(axis.axis, links[-1].rows), 1, 1, 1))
        else:
            dimension = next(each for each in schedule.dimensions if each.name == axis.name)
            step = rows if is_signal else dimension.step * dimension.positions
            window, varies = window or Sliding(axis.axis, 1), is_signal or dimension.spans
            links.append(Link(window, rows, step, dimension.align, varies))
    if in_pieces:
        held = sum(store.nbytes for each in stages[:-1] for store in each.stage.stores)
        links = _in_pieces(links, held // items)
    strip = _strip(links, items, work, stages[0].setting)
    strip = min(strip, links[-1].step) if in_pieces else strip
    rings = []
    for index, (link, reader) in enumerate(itertools.pairwise(links)):
        for store in stages[index].stage.stores:
            if in_pieces:
                rings.append(_piece(store, shared, link, reader, index))
            else:
                held = min(link.rows, reach(reader.window, 1) + link.step - 1)
                ring = _ring(store, shared, axis.axis if in_strips else None, held)
                rings.append(ring._replace(varies=link.varies))
    run = Job(items * ceil_div(links[-1].rows, strip), work)
    return Rings(run, tuple(links), strip, items, axis.name, in_strips, tuple(rings))


def _in_units(results: Span, dimension: Dimension) -> Span:
    """Returns a span of `results` in the units of `dimension`."""
    units, each = dimension.units, dimension.positions
    return Span(results.first * units // each, (results.count * units + each - 1) // each)


def _in_pieces(links: Sequence[Link], held_bytes: int) -> list[Link]:
    """Returns `links` with steps so long that each stage makes at once all that a piece needs.

    `held_bytes` is what the stages would hand on for the whole signal.
    """
    last = links[-1]
    step = even_part(last.rows, last.rows * machine.SIGNAL_PIECE_BYTES // held_bytes)
    pieces = [last._replace(step=round_up(step, last.align))]
    for link in reversed(links[:-1]):
        pieces.insert(0, link._replace(step=reach(pieces[0].window, pieces[0].step) + link.align))
    return pieces


def _ring(store: Access, shared: Sequence[int], axis: int | None, rows: int) -> Ring:
    """Returns a ring of `rows` rows along `axis`, or with no axis of a whole item.

    It leaves out the `shared` axes, which count the items.
    """
    strides, size = _packed(store, store.view.shape, [*shared, axis])
    strides = [size if each == axis else stride for each, stride in enumerate(strides)]
    view = View(tuple(map(Axis, store.view.shape, strides)))
    return Ring(store.buffer, view, size if axis is None else size * rows, axis, rows)


def _piece(store: Access, shared: Sequence[int], link: Link, reader: Link, index: int) -> Ring:
    """Returns the memory for a piece of a signal, which stage `index` writes for `reader`."""
    # Whole vectors are loaded and stored past both ends of a piece.
    margin = reader.window.span + (3 * reader.window.stride + 1) * reader.align + link.align
    shape, axis = list(store.view.shape), reader.window.axis
    shape[axis] = link.step + 2 * margin
    strides, size = _packed(store, shape, shared)
    view = View(tuple(map(Axis, store.view.shape, strides)))
    return Ring(store.buffer, view, size, piece=(f"rows[{index}].first", margin, strides[axis]))


def _packed(
    store: Access, shape: Sequence[int], without: Sequence[int | None]
) -> tuple[list[int], int]:
    """Returns dense strides for `shape` in the order of `store`, and its size in whole cache lines.

    The axes in `without` get a stride of 0.
    """
    strides, size = [0] * len(shape), 1
    for axis in reversed(store.view.order):
        if axis not in without and store.view.shape[axis] > 1:
            strides[axis], size = size, size * shape[axis]
    return strides, odd_multiple(size, 64 // store.dtype.itemsize)


def _strip(links: Sequence[Link], items: int, work: float, setting: Setting) -> int:
    """Returns the rows of a strip: few enough to share out, and enough to repeat little."""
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
