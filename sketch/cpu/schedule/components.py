"""Schedules labelling and flooding, which work on an array as rows of bits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Job, Setting, StageSchedule
from sketch.cpu.schedule.holes import Hole, Position, anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.emit.expressions import type_name
from sketch.ir.graph import DType, Flood, Label, Shape
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Buffer, Formula, Result, Stage
from sketch.ops.builder import index_type
from sketch.symbolic import max, min
from sketch.tensor_info import TYPES

WORD, INT64 = TYPES["uint64"], TYPES["int64"]
# Runs are written eight at a time, and read a vector at a time, so each strip's end with a gap.
_SPARE_RUNS = 16


@dataclass(frozen=True)
class ComponentsSchedule(StageSchedule):
    """The schedule of a `Label` or a `Flood`. Its strips change no result."""

    # The rows that a thread reads and links at a time.
    strip: int

    @property
    def _anchor(self) -> Label | Flood:
        anchor = self.stage.anchors[0]
        assert isinstance(anchor, Label | Flood)
        return anchor

    @property
    def _is_mutual(self) -> bool:
        """Whether each element is a neighbour of its neighbours, as union-find needs."""
        offsets = set(self._anchor.neighbours)
        return all(tuple(-step for step in each) in offsets for each in offsets)

    @property
    def _has_runs(self) -> bool:
        """Whether elements that lie side by side in a row touch."""
        here = (0,) * (len(self.stage.shape) - 1)
        return {(*here, -1), (*here, 1)} <= set(self._anchor.neighbours)

    @property
    def _floods(self) -> bool:
        return isinstance(self._anchor, Flood)

    @property
    def _rows(self) -> int:
        return self.dimensions[0].extent

    @property
    def _words(self) -> int:
        return ceil_div(self.stage.shape[-1], 64)

    @property
    def _strips(self) -> int:
        return ceil_div(self._rows, self.strip)

    @property
    def _strip_runs(self) -> int:
        width = self.stage.shape[-1]
        return self.strip * (ceil_div(width, 2) if self._has_runs else width) + _SPARE_RUNS

    @property
    def _run_dtype(self) -> DType:
        return index_type(1 + self._strips * self._strip_runs)

    def phases(self) -> dict[str, Job]:
        strips, serial = Job(self._strips, self.work), Job(1, 0)
        spreading = {"read_strip": strips, "spread": serial} if self._floods else {}
        return spreading | (
            {"link_strip": strips, "merge_strips": serial} if self._is_mutual else {}
        )

    def form(self, size: SizeTable) -> Form:
        anchor, (*lengths, width) = self._anchor, self.stage.shape
        form = size.form(width=width, words=self._words, rows=self._rows)
        form |= size.form(strip=self.strip, strips=self._strips)
        form["lengths"] = tuple(size(f"length_{axis}", n) for axis, n in enumerate(lengths))
        form |= {"floods": self._floods, "is_mutual": self._is_mutual, "has_runs": self._has_runs}
        form["neighbours"] = _marked(sorted(anchor.neighbours))
        form["from_outside"] = isinstance(anchor, Flood) and anchor.from_outside
        if not self._is_mutual:
            return form
        # The element just ahead of another is in its run.
        earlier = sorted(x for x in anchor.neighbours if x < (*(0 for _ in lengths), -1))
        strides = [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
        farthest = [max([0, *(abs(x[axis]) for x in earlier)]) for axis in range(len(lengths))]
        reach = sum(steps * stride for steps, stride in zip(farthest, strides, strict=True))
        form |= size.form(reach=reach, strip_runs=self._strip_runs)
        form["word_cost"] = machine.LINKED_WORD_COST
        form["spread_cost"] = machine.SPREAD_COST * len(anchor.neighbours)
        return Form(form, earlier=_marked(earlier), run_type=type_name(self._run_dtype))

    def memory(self) -> dict[str, Buffer]:
        words, memory = self._rows * self._words, {}
        if self._floods:
            memory = {x: Buffer("arena", WORD, words) for x in ("passable", "reached", "fresh")}
            memory["stack"] = Buffer("arena", INT64, 2 * words + 2)
            memory["allowances"] = Buffer("arena", INT64, self._strips)
            memory["has_spread"] = Buffer("arena", INT64, 1)
        if self._is_mutual:
            memory["words"] = Buffer("arena", WORD, 3 * words)
            memory["parents"] = Buffer(
                "arena", self._run_dtype, 1 + self._strips * self._strip_runs
            )
            memory["last_runs"] = Buffer("arena", INT64, self._strips)
        return memory


def _marked(offsets: Sequence[Shape]) -> tuple[tuple[Shape, bool], ...]:
    """Returns each offset with whether the one just ahead of it in its row is listed too."""
    listed = set(offsets)
    return tuple((each, (*each[:-1], each[-1] - 1) in listed) for each in offsets)


def schedule_components(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a `Label` or a `Flood`."""
    position, rows = by_rows(stage.shape), math.prod(stage.shape[:-1])
    holes = list(anchor_holes(stage, position, position))
    if isinstance(stage.anchors[0], Flood):
        holes.insert(1, Hole("seeds_of", position, stage.weights))
    if stage.count is not None:
        total = Formula(stage.count.view.shape, (Result(0, stage.count.dtype),), (0,))
        holes.insert(1, Hole("store_count", Position.of({}, None, True), total, (stage.count,)))
    work = base.stage_work(stage, setting.lanes, taps=8) + rows * machine.STRIP_ROW_CYCLES
    # One thread joins the seams, so there are no more strips than sharing out takes.
    most = min(machine.STRIPS * (setting.threads - 1), machine.MOST_LINKED_STRIPS)
    strip = ceil_div(rows, max(1, min(most, math.prod(stage.shape) // machine.LINKED_ELEMENTS)))
    template, dimensions = f"whole_array/{stage.algorithm}.c.j2", (Dimension("row", rows),)
    return ComponentsSchedule(stage, setting, template, dimensions, work, tuple(holes), (), strip)


def by_rows(shape: Shape) -> Position:
    """Returns the position of a vector that runs along a row, which is the last axis."""
    return Position.of({}, "x", True, row=range(len(shape) - 1), x=[len(shape) - 1])
