"""Schedules the selection of ranks from long lists."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Job, OwnMemory, Setting, StageSchedule, scratch
from sketch.cpu.schedule.components import INT64
from sketch.cpu.schedule.holes import Hole, Position, anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import odd_multiple
from sketch.emit.expressions import type_name
from sketch.ir.graph import DType, Select
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Buffer, Stage
from sketch.ir.terms import loading
from sketch.ops.builder import index_type
from sketch.symbolic import max, min

# Up to so many bins are picked out of a vector by comparing it with each.
_FEW_BINS = 8
# The words of the C's `struct wanted`.
_WANTED_WORDS = 3
_CYCLES_FOR_A_KEY = 3


@dataclass(frozen=True)
class ListsSchedule(StageSchedule):
    """The schedule of a `Select` with no bins, whose lists have `length` keys."""

    length: int
    # Whether a vector holds one key of each of several lists, and not several keys of one.
    is_across: bool

    @property
    def _pitch(self) -> int:
        return odd_multiple(self.length, 16)

    def form(self, size: SizeTable) -> Form:
        ranks = self.stage.extent(self.stage.spatial)
        form = size.form(length=self.length, ranks=ranks, pitch=self._pitch)
        form["groups"] = size("groups", self.dimensions[1].tiles)
        return Form(form, is_across=self.is_across, own_memory=self._own.form(size))

    def memory(self) -> dict[str, Buffer]:
        return self._own.buffers()

    @property
    def _own(self) -> OwnMemory:
        dtype, lists = self.stage.sum_dtypes[0], self.setting.lanes if self.is_across else 1
        arrays = {
            "lists": scratch(dtype, lists * self._pitch),
            "spare": scratch(dtype, self.length),
            "results": scratch(INT64, _WANTED_WORDS * self.stage.extent(self.stage.spatial)),
        }
        return OwnMemory(arrays, math.prod(x.tiles for x in self.dimensions), self.setting.threads)


@dataclass(frozen=True)
class BinsSchedule(StageSchedule):
    """The schedule of a `Select` from one list of `length` keys, in `bins`."""

    length: int
    bins: int
    # The keys that a thread counts and collects at a time, which changes no result.
    part: int

    @property
    def _parts(self) -> int:
        return ceil_div(self.length, self.part)

    @property
    def _pitch(self) -> int:
        return odd_multiple(self.bins, 16)

    @property
    def _count_dtype(self) -> DType:
        return index_type(2 * self.length)

    def phases(self) -> dict[str, Job]:
        each = Job(self._parts, self.length * _CYCLES_FOR_A_KEY)
        return {"count_bins": each, "locate_ranks": Job(1, 0), "collect_keys": each}

    def form(self, size: SizeTable) -> Form:
        form = size.form(length=self.length, ranks=self.stage.shape[0], bins=self.bins)
        form |= size.form(pitch=self._pitch, parts=self._parts, part=self.part)
        form["bin_type"] = type_name(self.stage.weights.dtypes[0])
        return Form(form, count_type=type_name(self._count_dtype), few=_FEW_BINS)

    def memory(self) -> dict[str, Buffer]:
        keys, ranks = self.stage.sum_dtypes[0], self.stage.shape[0]
        return {
            "counts": Buffer("arena", self._count_dtype, self._parts * self._pitch),
            "starts": Buffer("arena", self._count_dtype, self.bins + 1),
            "results": Buffer("arena", INT64, _WANTED_WORDS * ranks),
            "rank_bins": Buffer("arena", INT64, ranks),
            "chosen_bins": Buffer("arena", INT64, 1 + _FEW_BINS),
            "pool": Buffer("arena", keys, self.length + 1),
            "spare": Buffer("arena", keys, self.length),
        }


def schedule_selection(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a `Select`."""
    anchor, lanes = stage.anchors[0], setting.lanes
    assert isinstance(anchor, Select)
    assert stage.table is not None
    length, is_across = stage.prologue.shape[anchor.axes[0]], stage.extent(stage.inner) >= lanes
    axes = {"outer": stage.outer, "x": anchor.axes, "list": stage.inner}
    one = Position.of({}, None, True, **axes)
    load, finish = anchor_holes(
        stage, Position.of({}, "list" if is_across else "x", True, **axes), one
    )
    holes = [load, Hole("rank_of", one, loading([stage.table], stage.shape)), finish]
    work = base.stage_work(stage, lanes) + math.prod(stage.prologue.shape) * _CYCLES_FOR_A_KEY
    if not anchor.bins:
        lists = Dimension("list", stage.extent(stage.inner), lanes if is_across else 1, spans=True)
        dimensions = Dimension("outer", stage.extent(stage.outer)), lists
        common = stage, setting, "selection/lists.c.j2", dimensions, work, tuple(holes), ()
        return ListsSchedule(*common, length, is_across)
    holes.insert(1, Hole("bins_of", Position.of({}, "x", True, x=anchor.axes), stage.weights))
    parts = max(1, min(setting.threads, length // (machine.SCATTER_PART + anchor.bins)))
    results = (Dimension("rank", stage.shape[0], varies=True),)
    binned = stage, setting, "selection/bins.c.j2", results, work, tuple(holes), ()
    return BinsSchedule(*binned, length, anchor.bins, round_up(ceil_div(length, parts), 64))
