"""Schedules kernels of several stages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sketch.codegen.context import Context, Loop, Ring, StageCode
from sketch.codegen.contraction import ring_band
from sketch.codegen.elementwise import elementwise_code
from sketch.codegen.reduction import outers_in_item, reduction_code
from sketch.codegen.rendering import render
from sketch.codegen.schedule import ceil_div, round_up
from sketch.codegen.stages import stage_code
from sketch.graph import Contraction, Sliding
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
    links: list[Link] = []
    for stage in stages:
        dense = isinstance(stage.anchors[0], Contraction) and stage.algorithm != "sliding"
        band, align = ring_band(stage, context) if dense else (1, 1)
        rows = stage.shape[stage.spatial[0]] if len(stage.spatial) > 1 else 1
        window = ring_axis(stage) or Sliding(0, 1)
        if stage is last and axis is None:
            rows, window = 1, Sliding(0, links[-1].rows)
        links.append(Link(window, rows, band, align))
    for stage, link, reader in zip(stages, links, links[1:], strict=False):
        rows = min(link.rows, reader.window.span + link.band - 1) if axis else 1
        for store in stage.stores:
            line = 64 // store.dtype.itemsize
            ring, size = _ring(store.view, shared, axis.axis if axis else None, rows, line)
            context.add_ring(store.buffer, ring, size)
    codes = [stage_code(stage, context, items) for stage in stages]

    work = _work(codes)
    strip = _strip(links, items, work, context)
    strips = ceil_div(links[-1].rows, strip)
    source = render(
        "ring.c.j2",
        links=links,
        strip=strip,
        strips=strips,
        last_items=0 if last.algorithm == "sliding" else codes[-1].loops[-1].items // items,
    )
    setup = tuple(
        replace(loop, function=loop.function.replace("$", "stage1_"))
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
        # Threads never run at quite one speed, so part of a task is lost at the end.
        waiting = 0.1 * each if context.threads > 1 else 0
        return ceil_div(tasks, context.threads) * (each + 500) + waiting

    lengths = {round_up(ceil_div(rows, strips), unit) for strips in range(1, 65)}
    best = min(sorted(lengths, reverse=True), key=time)
    best = round_up(math.ceil(best * (context.schedule.task_scale or 1)), unit)
    return best if work > 2 * context.schedule.task_work else rows
