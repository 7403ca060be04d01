"""Schedules small windows and depthwise convolutions, which slide along the row.

A column is a vector of the row, reduced over the other spatial axes. Each step computes the
columns that are new to it and carries the rest over from the step before.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from sketch.cpu.emit.addressing import Position
from sketch.cpu.emit.context import Context, Loop, StageCode, stage_work
from sketch.cpu.emit.holes import Hole, anchor_holes, fill_hole
from sketch.cpu.emit.rendering import render
from sketch.cpu.schedule.geometry import SpatialAxis, counts_padding, spatial_axes
from sketch.cpu.schedule.prefetch import fetch_hole, fetches_ahead, other_choice
from sketch.cpu.schedule.shuffles import Lane, shuffle_expression
from sketch.cpu.schedule.tuning import Schedule, ceil_div, even_part
from sketch.ir.graph import Contraction
from sketch.ir.stages import Access, Buffer, Formula, Stage
from sketch.ir.view import View

# Bounds on unrolling, which keep compile time flat. The first is in vector instructions.
_MOST_UNROLLED = 420
_MOST_UNROLLED_STEPS = 9
_MOST_UNROLLED_ROWS = 9
_MOST_COLUMNS = 20
_MOST_CHANNEL_VECTORS = 32
_VECTORS_IN_PIECE = 1024
# In cycles: short rows are taken several at a time.
_ITEM_WORK = 4000


@dataclass(frozen=True)
class Steps:
    """How a row is walked. Columns are numbered from the first one of a step."""

    # Columns that a step moves on, and result vectors that it makes.
    advance: int
    results: int
    # For each result, the C expressions that combine into it.
    terms: list[list[str]]
    carried: list[int]
    loaded: list[int]
    count: int
    # Steps that touch no edge of the row.
    inside: range

    @property
    def warm_up(self) -> int:
        """Steps ahead of a result that load a column it needs."""
        reaches = [0]
        for column in self.carried:
            reaches.append(
                next(n for n in range(1, 99) if column + n * self.advance in self.loaded)
            )
        return max(reaches)

    @property
    def first(self) -> int:
        """The first step that has anything to do."""
        return min(0, max(-self.warm_up, -(max(self.loaded) // self.advance)))


def column_name(column: int) -> str:
    return f"column{column}" if column >= 0 else f"behind{-column}"


def plan_steps(x: SpatialAxis, channels: int, lanes: int, weighted: bool) -> Steps:
    """`lanes` of the row, which has `channels` elements a position, make a column."""
    period = 1 if x.window.stride == 1 else channels // math.gcd(channels, lanes)
    advance, results = period * x.input_step, period * x.output_step
    needed: set[int] = set()
    terms = []
    for result in range(results):
        sources: list[list[Lane]] = []
        for element in range(result * lanes, (result + 1) * lanes):
            output, channel = divmod(element, channels)
            sources.append([])
            for position, tap in x.meetings(output):
                column, lane = divmod(position * channels + channel, lanes)
                needed.add(column)
                sources[-1].append((column_name(column) + f".tap[{tap}]" * weighted, lane))
        terms.append(
            [
                shuffle_expression(
                    [s[i] if i < len(s) else ("$start()", lane) for lane, s in enumerate(sources)],
                    "$PICK",
                )
                for i in range(max(1, *map(len, sources)))
            ]
        )
    # A column that a later step needs again is carried through the steps between.
    for low in list(needed):
        high = max(column for column in needed if (column - low) % advance == 0)
        needed.update(range(low, high, advance))
    carried = sorted(column for column in needed if column + advance in needed)
    whole_inputs, whole_outputs = x.inputs * channels // lanes, x.outputs * channels // lanes
    begin = max(0, ceil_div(-min(needed), advance))
    end = min(whole_outputs // results, (whole_inputs - 1 - max(needed)) // advance + 1)
    count = ceil_div(x.outputs * channels, results * lanes)
    inside = range(min(begin, count), max(min(begin, count), end))
    return Steps(advance, results, terms, carried, sorted(needed - set(carried)), count, inside)


def sliding_code(stage: Stage, context: Context, items_in_ring: int = 0) -> StageCode:
    *rows, x = spatial_axes(stage)
    lanes, channels = context.lanes, stage.extent(stage.inner)
    weighted = isinstance(stage.anchors[0], Contraction)
    flat = channels == 1
    if 1 < channels < lanes and not weighted:
        steps = plan_steps(x, channels, lanes, weighted)
        flat = steps.results <= 3 and len(steps.carried + steps.loaded) <= _MOST_COLUMNS
    steps = plan_steps(x, channels, lanes, weighted) if flat else plan_steps(x, 1, 1, weighted)

    coordinates = {"outer": stage.outer, **{row.name: (row.axis,) for row in rows}}
    if flat:
        position = Position.of("x", True, **coordinates, x=(x.axis, *stage.inner))
    else:
        position = Position.of("c", channels % lanes == 0, **coordinates, x=[x.axis], c=stage.inner)

    row_taps = math.prod(row.most_taps for row in rows)
    per_tap = stage.prologue.cost + len(stage.anchors) * (x.window.size if weighted else 2)
    taps = len(stage.anchors) * sum(map(len, steps.terms))
    step_size = len(steps.loaded) * min(row_taps, _MOST_UNROLLED_ROWS) * per_tap + 2 * taps
    step_size += steps.results * (stage.epilogue.cost + 2)
    vectors = 1 if flat else ceil_div(channels, lanes)
    blocks = _channel_blocks(stage, steps, vectors, step_size, row_taps * x.window.size, context)
    block = context.schedule.channel_vectors
    block = block if block in blocks else blocks[0]

    outers = stage.extent(stage.outer)
    lines = outers * math.prod(row.outputs for row in rows)
    piece = steps.count
    if not items_in_ring and lines < 64:
        piece = even_part(piece, max(16, _VECTORS_IN_PIECE // (vectors * steps.advance)))
    pieces = ceil_div(steps.count, piece)
    whole_rows = pieces == 1 and bool(rows or not items_in_ring)
    edge_steps = [*range(steps.inside.start), *range(steps.inside.stop, steps.count)]
    unrolled = steps.count - steps.first <= _MOST_UNROLLED_STEPS and flat and whole_rows
    holes = anchor_holes(stage, position, position, context)
    edge_counts = ""
    if holes.count_type and x.overhangs:
        width, repeat = (steps.results * lanes, channels) if flat else (steps.results, 1)
        outputs = [e // repeat for s in edge_steps for e in range(s * width, (s + 1) * width)]
        counts = [max(1, x.count(output, counts_padding(stage))) for output in outputs]
        edge_counts = context.table("counts", counts, np.dtype(f"float{holes.count_type[1:]}"))

    depth = row_taps * len(steps.loaded) * per_tap + 2 * taps
    work = stage_work(stage, lanes, depth / steps.results)
    band = even_part(rows[-1].outputs, int(_ITEM_WORK * lines / work)) if rows else 1
    fetch_input = fetch_output = None
    if fetches_ahead(stage, context):
        axis, stride = (rows[-1].axis, rows[-1].input_step) if rows else (None, 1)
        fetch_input = fetch_hole(stage.prologue.loads, position, context, axis, stride)
        fetch_output = fetch_hole([*stage.epilogue.loads, *stage.stores], position, context, axis)
    column = x.window.size if weighted else len(stage.anchors)
    held = {"weights": row_taps * column * weighted, "carried": len(steps.carried) * column}
    source = render(
        "sliding.c.j2",
        holes=holes,
        rooms={} if flat else {role: context.room(role, block * n) for role, n in held.items()},
        band=band,
        fetch_input=fetch_input,
        fetch_output=fetch_output,
        weight=_weight_hole(stage, flat, context) if weighted else None,
        plane_channel=_plane_channel(stage) if weighted and flat else "c",
        rows=rows,
        x=x,
        flat=flat,
        steps=steps,
        name=column_name,
        channels=channels,
        lanes=lanes,
        vectors=vectors,
        block=block,
        block_unrolled=block <= 4 and block * step_size <= _MOST_UNROLLED,
        rows_unrolled=row_taps <= _MOST_UNROLLED_ROWS and row_taps * per_tap <= _MOST_UNROLLED,
        steps_unrolled=unrolled and steps.count * step_size <= _MOST_UNROLLED,
        has_edges=bool(edge_steps or steps.warm_up),
        piece=piece,
        pieces=pieces,
        counts_padding=counts_padding(stage),
        edge_counts=edge_counts,
        planes_in_item=outers // items_in_ring if items_in_ring else 0,
    )
    items = (
        lines // rows[-1].outputs * ceil_div(rows[-1].outputs, band) if rows else lines
    ) * pieces
    return StageCode(
        source,
        (Loop("$run", items, work / items),),
        (*(Schedule(channel_vectors=other) for other in blocks[1:]), other_choice(stage)),
    )


def _channel_blocks(
    stage: Stage, steps: Steps, vectors: int, step_size: int, taps: int, context: Context
) -> list[int]:
    """How many channel vectors may slide together, the likely best first."""
    divisors = [size for size in (4, 3, 2, 1) if vectors % size == 0]
    if isinstance(stage.anchors[0], Contraction):
        fitting = [size for size in divisors if size * taps + 6 <= context.target.registers]
        return list(dict.fromkeys([*fitting, 1, *divisors]))
    whole = even_part(vectors, _MOST_CHANNEL_VECTORS)
    held = len(steps.carried) * len(stage.anchors)
    fitting = [
        size
        for size in divisors
        if size * held + 6 <= context.target.registers and size * step_size <= _MOST_UNROLLED
    ]
    in_registers = fitting[:1] if held and fitting and fitting[0] >= min(2, vectors) else []
    return list(dict.fromkeys([*in_registers, whole, *divisors]))


def _weight_hole(stage: Stage, flat: bool, context: Context) -> Hole:
    formula, rank = stage.weights, len(stage.weights.shape)
    if not flat and (value := formula.constant) is not None:
        order = (*range(1, rank), 0)
        view = View.dense(formula.shape, order)
        load = Access(Buffer.holding(value.transpose(order)), view, value.dtype)
        formula = Formula(formula.shape, (load,), (0,))
    position = Position.of(None if flat else "c", False, c=[0], tap=range(3, rank))
    return fill_hole(formula, position, context)


def _plane_channel(stage: Stage) -> str:
    """The channel of plane `outer`, as a C expression."""
    anchor = stage.anchors[0]
    assert isinstance(anchor, Contraction)
    if anchor.channel_axis not in stage.outer:
        return "0"
    faster = stage.extent(stage.outer[stage.outer.index(anchor.channel_axis) + 1 :])
    return f"outer / {faster} % {stage.shape[anchor.channel_axis]}".replace(" / 1 ", " ")
