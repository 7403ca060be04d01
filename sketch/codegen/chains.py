"""Schedules kernels of several stages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sketch.codegen.context import Context, Loop, Ring, StageCode
from sketch.codegen.contraction import contraction_code, ring_band
from sketch.codegen.elementwise import elementwise_code
from sketch.codegen.reduction import outers_in_item, reduction_code
from sketch.codegen.rendering import render
from sketch.codegen.schedule import ceil_div, round_up
from sketch.codegen.sliding import sliding_code
from sketch.graph import Sliding
from sketch.plan.chaining import ring_axis, shared_axes
from sketch.plan.kernels import Stage
from sketch.plan.view import Axis, View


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
            codes.append(reduction_code(stage, context, chained=True))
            in_block = codes[-1].loops[0].items // blocks
        else:
            codes.append(elementwise_code(stage, context, first.outer))
            in_block = codes[-1].loops[0].items // outers * group
        turns.append((codes[-1].loops[0].items, in_block))
    loop = Loop("run_in_turn", blocks, _work(codes) / blocks)
    return [*codes, StageCode(render("in_turn.c.j2", turns=turns), (loop,))]


def ring_code(stages: Sequence[Stage], context: Context) -> list[StageCode]:
    """Stages that hand rows on through rings, then their driver."""
    shared = shared_axes(stages[0])
    items = stages[0].extent(shared)
    axis = ring_axis(stages[0])
    links = []
    for stage in stages:
        band, align = (1, 1) if stage.algorithm == "sliding" else ring_band(stage, context)
        rows = stage.shape[axis.axis] if axis else 1
        links.append(Link(ring_axis(stage) or Sliding(0, 1), rows, band if axis else 1, align))
    for stage, link, reader in zip(stages, links, links[1:], strict=False):
        rows = min(link.rows, reader.window.span + link.band - 1)
        for store in stage.stores:
            line = 64 // store.dtype.itemsize
            ring, size = _ring(store.view, shared, axis.axis if axis else None, rows, line)
            context.add_ring(store.buffer, ring, size)
    codes = [
        (sliding_code if stage.algorithm == "sliding" else contraction_code)(stage, context, items)
        for stage in stages
    ]

    work = _work(codes)
    strip = _strip(links, items, work, context)
    strips = ceil_div(links[-1].rows, strip)
    source = render("ring.c.j2", links=links, strip=strip, strips=strips)
    setup = tuple(
        Loop(loop.function.replace("$", "stage1_"), loop.items, loop.work)
        for loop in codes[0].loops[:-1]
    )
    loop = Loop("run_strip", items * strips, work / (items * strips))
    return [*codes, StageCode(source, (*setup, loop))]


def _work(codes: Sequence[StageCode]) -> float:
    return sum(code.loops[-1].items * code.loops[-1].work for code in codes)


def _ring(
    whole: View, shared: Sequence[int], axis: int | None, rows: int, line: int
) -> tuple[Ring, int]:
    """Keeps the order of `whole` within a row. Rows start on cache lines."""
    strides = dict.fromkeys(range(len(whole.axes)), 0)
    size = 1
    for each in reversed(whole.order):
        if each not in shared and each != axis and whole.shape[each] > 1:
            strides[each] = size
            size *= whole.shape[each]
    # An odd count of lines keeps the rows out of each other's cache sets.
    size = (ceil_div(size, line) | 1) * line
    if axis is not None:
        strides[axis] = size
    view = View(tuple(Axis(length, strides[each]) for each, length in enumerate(whole.shape)))
    return Ring(view, axis, rows), size * rows


def _strip(links: Sequence[Link], items: int, work: float, context: Context) -> int:
    """Rows of the last stage in a strip: few enough to share out, enough to repeat little."""
    rows = links[-1].rows
    scale = math.prod(link.window.stride for link in links[1:])
    unit = links[0].align // math.gcd(links[0].align, scale)
    halo, step = 0, 1
    for link in links[1:]:
        halo += (link.window.span - link.window.stride) * step
        step *= link.window.stride
    if (halo > 0 or links[-1].window.pad_begin) and links[0].align > 1:
        halo += links[0].align

    def time(strip: int) -> float:
        tasks = items * ceil_div(rows, strip)
        each = work / items * (strip * scale + max(0, halo)) / (rows * scale)
        # Half a task is lost, on average, to the thread that ends last.
        waiting = 0.1 * each if context.threads > 1 else 0
        return ceil_div(tasks, context.threads) * (each + 500) + waiting

    wanted = round(context.schedule.task_scale or 1)
    lengths = {round_up(ceil_div(rows, strips), unit) for strips in range(1, 65)}
    best = min(sorted(lengths, reverse=True), key=time)
    if wanted != 1:
        best = round_up(max(1, round(best * context.schedule.task_scale)), unit)
    return best if work > 2 * context.schedule.task_work else rows
