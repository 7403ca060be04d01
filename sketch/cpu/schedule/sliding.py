"""Schedules small windows and depthwise convolutions, which slide along the row."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Setting, StageSchedule
from sketch.cpu.schedule.geometry import SpatialAxis, axis_forms, line_of, overhang, spatial_axes
from sketch.cpu.schedule.holes import Hole, Position, Prefetch, anchor_holes, divisor_dtype
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.steps import Steps, plan_steps
from sketch.cpu.schedule.tuning import Schedule, even_part
from sketch.ir.graph import Contraction
from sketch.ir.index import Index, variable
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Buffer, Formula, Stage
from sketch.ir.terms import loading
from sketch.ir.view import View
from sketch.symbolic import FEW, estimate, max, min


@dataclass(frozen=True)
class SlidingSchedule(StageSchedule):
    """The schedule of a small window that slides along the row in registers."""

    axes: tuple[SpatialAxis, ...]
    # The most rows of input under a window.
    row_taps: int
    channels: int
    # Vectors of channels that slide together, or 0 where vectors run along the row.
    block: int
    steps: Steps
    # Whether `$compute` always takes all the steps of a row.
    is_whole: bool
    # The loops that are unrolled: over a window's "rows", over the "steps" or just those at the
    # "edges", and over the "block".
    unrolled: tuple[str, ...]

    def form(self, size: SizeTable) -> Form:
        axes, lanes = axis_forms(self.axes, size), self.setting.lanes
        # The number, among a window's rows, of the one that the template's loops are at.
        number: Index = 0
        for row, form in zip(self.axes[:-1], axes, strict=False):
            number = number * row.most_taps + variable(f"d{row.name}")
            may_miss = size.dynamic and form["overhangs"]
            least = min(row.least_taps, row.most_taps - (1 if may_miss else 0))
            form |= {"most_taps": row.most_taps, "least_taps": least}
        is_wide, vectors = self.block > 0 and self.channels >= lanes, ceil_div(self.channels, lanes)
        return Form(
            axes=axes,
            steps=self.steps.form(size),
            unrolled=self.unrolled,
            is_whole=self.is_whole,
            row_taps=self.row_taps,
            row_number=number,
            plane_channel=0 if self.block else self._plane_channel(size),
            **size.form(is_wide, channels=self.channels, vectors=vectors),
            filled=min(self.channels, lanes),
            block=self.block,
            has_short_block=self.block > 0 and (self.block > 4 or vectors % self.block > 0),
        )

    def _plane_channel(self, size: SizeTable) -> Index:
        """Returns the channel that the current row of a depthwise convolution belongs to."""
        anchor, outer, shape = self.stage.anchors[0], self.stage.outer, self.stage.shape
        if not isinstance(anchor, Contraction):
            return 0
        lengths = [(f"outer_{axis}" if shape[axis] > FEW else "", shape[axis]) for axis in outer]
        places = size.unravel(variable("line.outer"), lengths)
        return dict(zip(outer, places, strict=True)).get(anchor.channel_axis, 0)

    def memory(self) -> dict[str, Buffer]:
        weighted = isinstance(self.stage.anchors[0], Contraction)
        column = self.block * (self.axes[-1].window.size if weighted else len(self.stage.anchors))
        weights = column * self.row_taps if weighted else 0
        carried = column * len(self.steps.carried)
        return self.setting.off_stack({"weights": weights, "carried": carried})

    def tables(self) -> base.Tables:
        """Returns the row's factor of an average's divisor, for each result of an edge step."""
        x, dtype = self.axes[-1], divisor_dtype(self.stage)
        if dtype is None or not overhang(self.axes, self.setting.dynamic)[-1]:
            return {}
        width, repeat = (1, 1) if self.block else (self.setting.lanes, self.channels)
        width *= self.steps.results
        elements = [step * width + lane for step in self.steps.edges for lane in range(width)]
        divisors = [x.divisor(element // repeat) for element in elements]
        return {"edge_divisors": (divisors, dtype)}


def schedule_sliding(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a small window, with vectors along the row if channels are few."""
    *rows, x = axes = spatial_axes(stage)
    lanes, channels = setting.lanes, stage.extent(stage.inner)
    weighted = isinstance(stage.anchors[0], Contraction)
    flat = channels == 1
    if 1 < channels < lanes and not weighted:
        steps = plan_steps(x, channels, lanes, weighted)
        flat = steps.results <= 3 and len(steps.carried + steps.loaded) <= machine.MOST_COLUMNS
    elements, width = (channels, lanes) if flat else (1, 1)
    steps = plan_steps(x, elements, width, weighted)

    row_taps = math.prod(row.most_taps for row in rows)
    per_tap = stage.prologue.cost + len(stage.anchors) * (x.window.size if weighted else 2)
    taps = len(stage.anchors) * sum(map(len, steps.terms))
    step_size = len(steps.loaded) * min(row_taps, machine.UNROLLED_ROWS) * per_tap + 2 * taps
    step_size += steps.results * (stage.epilogue.cost + 2)
    vectors = 1 if flat else ceil_div(channels, lanes)
    blocks = _channel_blocks(stage, steps, vectors, step_size, row_taps * x.window.size, setting)
    block = setting.tuning.channel_vectors
    block = block if block in blocks else blocks[0]

    depth = row_taps * len(steps.loaded) * per_tap + 2 * taps
    work = base.stage_work(stage, lanes, depth / steps.results)
    dimensions = [Dimension("outer", stage.extent(stage.outer))]
    dimensions += [Dimension(row.name, row.outputs) for row in rows]
    lines, piece = math.prod(each.extent for each in dimensions), steps.count
    if not setting.chained:
        # Short rows are taken several at a time, and a few long ones in pieces.
        if rows:
            height = even_part(rows[-1].outputs, math.trunc(machine.ITEM_CYCLES * lines / work))
            dimensions[-1] = Dimension("y", rows[-1].outputs, height, varies=rows[-1].outputs > 1)
        if estimate(lines) < 64:
            most = machine.SLIDING_PIECE_VECTORS // (vectors * steps.advance)
            piece = even_part(piece, max(16, most))
    positions, align = steps.results * width, x.output_step * width
    dimensions.append(Dimension("x", steps.count, piece, True, elements, positions, align, True))

    # A signal's length decides whether it is cut, so a dynamic kernel has to allow for that.
    is_whole = bool(rows or not (setting.chained or setting.dynamic)) and piece == steps.count
    few_steps = not setting.dynamic and steps.count - steps.first <= machine.UNROLLED_STEPS
    loops = {
        "rows": (row_taps <= machine.UNROLLED_ROWS, row_taps * per_tap),
        "steps": (flat and is_whole and few_steps, steps.count * step_size),
        "edges": (flat and setting.dynamic, (steps.warm_up + sum(steps.most_edges)) * step_size),
        "block": (not flat and block <= 4, block * step_size),
    }
    unrolled = tuple(n for n, (may, cost) in loops.items() if may and cost <= machine.UNROLLED_COST)
    template = f"sliding/{'depthwise' if weighted else 'pool'}_{'row' if flat else 'channels'}.c.j2"
    holes = _holes(stage, axes, flat, setting, setting.prefetches(large := base.is_large(stage)))
    others = *(Schedule(channel_vectors=n) for n in blocks[1:]), base.other_prefetch(large)
    common = stage, setting, template, tuple(dimensions), work, holes, others
    own = axes, row_taps, channels, 0 if flat else block, steps, is_whole, unrolled
    return SlidingSchedule(*common, *own)


def _channel_blocks(
    stage: Stage, steps: Steps, vectors: int, step_size: int, taps: int, setting: Setting
) -> list[int]:
    """Returns the numbers of channel vectors that may slide together, the likely best first.

    `step_size` is the instructions of one step, and `taps` the size of the window.
    """
    divisors = [size for size in (4, 3, 2, 1) if vectors % size == 0]
    spare = setting.target.registers - 6
    if isinstance(stage.anchors[0], Contraction):
        return list(dict.fromkeys([*(n for n in divisors if n * taps <= spare), 1, *divisors]))
    whole = even_part(vectors, machine.MOST_CHANNEL_VECTORS)
    whole = machine.MOST_CHANNEL_VECTORS if setting.dynamic and whole > 4 else whole
    held = len(steps.carried) * len(stage.anchors)
    fitting = [n for n in divisors if n * held <= spare and n * step_size <= machine.UNROLLED_COST]
    in_registers = fitting[:1] if held and fitting and fitting[0] >= min(2, vectors) else []
    return list(dict.fromkeys([*in_registers, whole, *divisors]))


def _holes(
    stage: Stage, axes: tuple[SpatialAxis, ...], flat: bool, setting: Setting, fetches: bool
) -> tuple[Hole | Prefetch, ...]:
    *rows, x = axes
    line, aligned = line_of(stage.outer, axes), stage.extent(stage.inner) % setting.lanes == 0
    if flat:
        position = Position.of(line, "x", True, x=(x.axis, *stage.inner))
    else:
        position = Position.of(line, "c", aligned, x=[x.axis], c=stage.inner)
    holes: list[Hole | Prefetch] = [*anchor_holes(stage, position, position)]
    if fetches:
        axis, stride = (rows[-1].axis, rows[-1].input_step) if rows else (None, 1)
        read, written = stage.prologue.loads, [*stage.epilogue.loads, *stage.stores]
        holes.append(setting.fetch_hole("fetch_input", position, read, axis, stride))
        holes.append(setting.fetch_hole("fetch_output", position, written, axis))
    if isinstance(stage.anchors[0], Contraction):
        taps = {f"tap_{axis.name}": [index] for index, axis in enumerate(axes, 3)}
        position = Position.of({}, None if flat else "c", False, c=[0], **taps)
        weights = stage.weights if flat else _channels_last(stage.weights)
        holes.insert(0, Hole("weight", position, weights))
    return tuple(holes)


def _channels_last(weights: Formula) -> Formula:
    """Returns depthwise `weights` with their channels side by side, if they are constants."""
    if not weights.is_constant:
        return weights
    value = weights.constant
    order = (*range(1, value.ndim), 0)
    buffer = Buffer.holding(value.transpose(order))
    return loading([Access(buffer, View.dense(value.shape, order), value.dtype)], weights.shape)
