"""Schedules kernels of several stages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sketch.cpu.chaining import ring_axis, shared_axes
from sketch.cpu.emit.context import Context, Loop, Ring, StageCode
from sketch.cpu.emit.rendering import render
from sketch.cpu.schedule.contraction import ring_band
from sketch.cpu.schedule.elementwise import elementwise_code
from sketch.cpu.schedule.geometry import spatial_axes
from sketch.cpu.schedule.reduction import outers_in_item, reduction_code
from sketch.cpu.schedule.stages import stage_code
from sketch.cpu.schedule.tuning import ceil_div, even_part, odd_multiple, round_up
from sketch.ir.graph import Sliding
from sketch.ir.stages import Stage
from sketch.ir.view import Axis, View

# Of a signal's intermediates, in each thread's cache.
_PIECE_BYTES = 192 * 1024


@dataclass(frozen=True)
class Link:
    """A stage in a ring: how it reads the rows before it, and how it makes its own."""

    window: Sliding
    rows: int
    # `$rows(a, item, first, count)` makes up to `band` rows, from a multiple of `align`.
    band: int
    align: int


def in_turn_code(stages: Sequence[Stage], context: Context) -> list[StageCode]:
    """Reductions and a last elementwise stage over the same items, then their driver."""
    first = stages[0]
    outers, group = first.extent(first.outer), outers_in_item(first, context.lanes)
    blocks = ceil_div(outers, group)
    codes, turns = [], []
    for stage in stages:
        if stage.anchors:
            codes.append(reduction_code(stage, context, chain_items=1))
            in_block = codes[-1].loops[0].items // blocks
        else:
            codes.append(elementwise_code(stage, context, first.outer))
            in_block = codes[-1].loops[0].items // outers * group
        turns.append((codes[-1].loops[0].items, in_block))
    loop = Loop("run_in_turn", blocks, _work(codes) / blocks)
    return [*codes, StageCode(render("in_turn.c.j2", turns=turns), (loop,))]


def ring_code(stages: Sequence[Stage], context: Context) -> list[StageCode]:
    """Stages that hand rows on through rings, then their driver."""
    first, last = stages[0], stages[-1]
    shared = shared_axes(first)
    items = first.extent(shared)
    axis = ring_axis(last)
    in_pieces = axis is not None and len(first.spatial) == 1
    links = _piece_links(stages, context.lanes) if in_pieces else _row_links(stages, context)
    moves = []
    for index, (stage, link, reader) in enumerate(zip(stages, links, links[1:], strict=False)):
        # Whole vectors are loaded and stored past both ends of a piece.
        margin = reader.window.span + (3 * reader.window.stride + 1) * reader.align + link.align
        for store in stage.stores:
            shape, line = list(stage.shape), 64 // store.dtype.itemsize
            wrapped, rows = None, 1
            if in_pieces:
                shape[stage.spatial[0]] = link.band + 2 * margin
            elif axis:
                wrapped, rows = axis.axis, min(link.rows, reader.window.span + link.band - 1)
            ring, size = _ring(store.view, shape, shared, wrapped, rows, line)
            context.add_ring(store.buffer, ring, size)
            if in_pieces:
                # The reader may take the same bytes as another type, through a pointer of its own.
                loads = [each for each in stages[index + 1].loads if each.buffer is store.buffer]
                stride = ring.view.axes[stage.spatial[0]].stride
                for dtype in dict.fromkeys(each.dtype for each in (store, *loads)):
                    pointer = context.pointer(store.buffer, dtype).removeprefix("a->")
                    moves.append((pointer, index, margin, stride))
    codes = [stage_code(stage, context, items) for stage in stages]

    work = _work(codes)
    strip = _strip(links, items, work, context)
    strip = min(strip, links[-1].band) if in_pieces else strip
    strips = ceil_div(links[-1].rows, strip)
    source = render(
        "ring.c.j2",
        links=links,
        strip=strip,
        strips=strips,
        moves=moves,
        last_items=0 if last.algorithm == "sliding" else codes[-1].loops[-1].items // items,
    )
    setup = tuple(
        replace(loop, function=loop.function.replace("$", "stage1_"))
        for loop in codes[0].loops[:-1]
    )
    loop = Loop("run_strip", items * strips, work / (items * strips))
    return [*codes, StageCode(source, (*setup, loop))]


def _row_links(stages: Sequence[Stage], context: Context) -> list[Link]:
    links: list[Link] = []
    for stage in stages:
        rows, window = stage.shape[stage.spatial[0]], ring_axis(stage)
        band, align = 1, 1
        if links and window is None:
            rows, window = 1, Sliding(0, links[-1].rows)
        elif len(stage.spatial) == 1:
            band = rows
        elif stage.algorithm != "sliding":
            band, align = ring_band(stage, context)
        links.append(Link(window or Sliding(0, 1), rows, band, align))
    return links


def _piece_links(stages: Sequence[Stage], lanes: int) -> list[Link]:
    """A signal's rows are single positions, so each stage makes all those of a strip at once."""
    links: list[Link] = []
    for stage in reversed(stages):
        (x,) = spatial_axes(stage)
        flat = stage.algorithm == "sliding" and stage.extent(stage.inner) < lanes
        align = x.output_step * (lanes if flat else 1)
        if links:
            band = (links[0].band - 1) * links[0].window.stride + links[0].window.span + align
        else:
            items = stage.extent(shared_axes(stages[0]))
            held = sum(store.nbytes for each in stages[:-1] for store in each.stores) // items
            band = round_up(even_part(x.outputs, x.outputs * _PIECE_BYTES // held), align)
        links.insert(0, Link(x.window, x.outputs, band, align))
    return links


def _work(codes: Sequence[StageCode]) -> float:
    return sum(code.loops[-1].items * code.loops[-1].work for code in codes)


def _ring(
    whole: View, shape: Sequence[int], shared: Sequence[int], axis: int | None, rows: int, line: int
) -> tuple[Ring, int]:
    """Holds `shape`, in the order of `whole` within a row. Rows start on cache lines."""
    strides = dict.fromkeys(range(len(whole.axes)), 0)
    size = 1
    for each in reversed(whole.order):
        if each not in shared and each != axis and whole.shape[each] > 1:
            strides[each] = size
            size *= shape[each]
    size = odd_multiple(size, line)
    if axis is not None:
        strides[axis] = size
    view = View(tuple(Axis(length, strides[each]) for each, length in enumerate(whole.shape)))
    return Ring(view, axis, rows), size * rows


def _strip(links: Sequence[Link], items: int, work: float, context: Context) -> int:
    """Rows of the last stage in a strip: few enough to share out, enough to repeat little."""
    rows = links[-1].rows
    scale = math.prod(link.window.stride for link in links[1:])
    unit = math.lcm(links[0].align // math.gcd(links[0].align, scale), links[-1].align)
    halo, step = 0, 1
    for link in links[1:]:
        halo += (link.window.span - link.window.stride) * step
        step *= link.window.stride
    if (halo > 0 or links[-1].window.pad_begin) and links[0].align > 1:
        halo += links[0].align

    def time(strip: int) -> float:
        tasks = items * ceil_div(rows, strip)
        each = work / items * (strip * scale + max(0, halo)) / (rows * scale)
        # Threads never run at quite one speed, so part of a task is lost at the end.
        waiting = 0.1 * each if context.threads > 1 else 0
        return ceil_div(tasks, context.threads) * (each + 500) + waiting

    lengths = {round_up(ceil_div(rows, strips), unit) for strips in range(1, 65)}
    best = min(sorted(lengths, reverse=True), key=time)
    best = round_up(math.ceil(best * (context.schedule.task_scale or 1)), unit)
    return best if work > 2 * context.schedule.task_work else rows
