"""Schedules scatters and compressions, which take their input in words of 64 elements."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.lanes import moved_along
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Job, Setting, StageSchedule
from sketch.cpu.schedule.components import INT64, WORD
from sketch.cpu.schedule.holes import Hole, Position, anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import odd_multiple
from sketch.emit.expressions import type_name
from sketch.emit.holes import sibling_names
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Buffer, Stage
from sketch.symbolic import max, min

# The loop that finds the places of a word is unrolled if it takes at most so many instructions.
_UNROLLED_COST = 64


@dataclass(frozen=True)
class MovingSchedule(StageSchedule):
    """The schedule of a `Scatter` or a `Compress`, whose `preparation` takes the input in parts."""

    # The elements of a row of the input, the words of all its rows, and those of a part.
    width: int
    words: int
    part: int

    @property
    def _parts(self) -> int:
        return ceil_div(self.words, self.part)

    @property
    def _pitch(self) -> int:
        return odd_multiple(self.stage.shape[-1], 64)

    def form(self, size: SizeTable) -> Form:
        stage = self.stage
        form = size.form(width=self.width, words=ceil_div(self.width, 64), all_words=self.words)
        form |= size.form(parts=self._parts, part=self.part, length=stage.shape[-1])
        if stage.algorithm == "compression":
            return form
        form["combines"] = tuple(anchor.combine for anchor in stage.anchors)
        form["place_type"] = type_name(stage.weights.dtypes[0])
        form["fetched"] = 64 // max([1, *(load.dtype.itemsize for load in stage.loads)])
        form["unrolls"] = stage.weights.cost * 64 <= _UNROLLED_COST * self.setting.lanes
        return Form(form, pitch=size("pitch", self._pitch), most_runs=machine.SCATTER_RUNS)

    def memory(self) -> dict[str, Buffer]:
        if self.stage.algorithm == "compression":
            counts = Buffer("arena", INT64, self._parts)
            return {"words": Buffer("arena", WORD, self.words), "counts": counts}
        tables = zip(sibling_names(self.stage), self.stage.sum_dtypes, strict=True)
        count = self._parts * self._pitch
        return {f"{name}_table": Buffer("arena", dtype, count) for name, dtype in tables}


def schedule_moving(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a `Scatter` or a `Compress`."""
    lanes, shape, length = setting.lanes, stage.prologue.shape, stage.shape[-1]
    along, is_scatter = moved_along(stage, lanes), stage.algorithm == "scatter"
    rows = [axis for axis in stage.order if axis not in along]
    width, elements = math.prod(shape[axis] for axis in along), math.prod(shape)
    words = elements // width * ceil_div(width, 64)
    source = Position.of({}, "x", True, row=rows, x=along)
    load, finish = anchor_holes(stage, source, Position.of({}, "x", is_scatter, x=stage.spatial))
    guide = Hole("places_of" if is_scatter else "is_kept", source, stage.weights)
    # Whole vectors are skipped, which the hardware's own prefetching does not follow well.
    fetch = setting.fetch_hole("fetch", source, stage.prologue.loads + stage.weights.loads, None)
    holes = (load, guide, fetch, finish) if is_scatter else (load, guide, finish)
    work = base.stage_work(stage, lanes) + elements * len(stage.anchors)
    # A part has to outweigh its table. An even count of them keeps two threads equally busy.
    least = machine.SCATTER_PART + machine.SCATTER_USES * length * is_scatter
    part = ceil_div(words, max(1, min(machine.MOST_SCATTER_PARTS, elements // least // 2 * 2)))
    parts = ceil_div(words, part)
    dimension, last = Dimension("part", parts, varies=True), work
    if is_scatter:
        step = machine.ELEMENTWISE_PIECE_VECTORS * lanes
        dimension = Dimension("x", length, step, spans=True, varies=True)
        last = length * (stage.epilogue.cost + 4 * parts * len(stage.anchors)) / lanes
    common = stage, setting, f"moving/{stage.algorithm}.c.j2", (dimension,), last, holes, ()
    return MovingSchedule(*common, width, words, part, preparation=Job(parts, work))
