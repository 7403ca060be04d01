"""Schedules the sorting of short lists, each in a lane of its own."""

import math
from dataclasses import dataclass, field

from sketch.cpu.lanes import sorted_across
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Setting, StageSchedule
from sketch.cpu.schedule.holes import Position, anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.ir.graph import Sort
from sketch.ir.stages import Stage
from sketch.plan.networks import Pair, exchanges

# The loop that loads a list is unrolled if it takes at most so many instructions.
_UNROLLED_COST = 256


@dataclass(frozen=True)
class SortSchedule(StageSchedule):
    """The schedule of a sorting network for lists of `length` elements."""

    length: int
    # The rank that each anchor keeps. With none, the whole list is stored.
    ranks: tuple[int, ...]
    # Whether a list is contiguous in memory, and so is transposed to get it into one lane.
    is_transposed: bool
    network: tuple[Pair, ...] = field(repr=False)

    def form(self, size: SizeTable) -> Form:
        form = Form(length=self.length, ranks=self.ranks, is_transposed=self.is_transposed)
        unrolls = self.stage.prologue.cost * self.length <= _UNROLLED_COST
        return Form(form, network=self.network, unrolls=unrolls)


def schedule_sort(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a sort, or of some ranks of one."""
    lanes, axes = setting.lanes, [axis for axis in stage.order if axis in stage.spatial]
    length = math.prod(stage.prologue.shape[axis] for axis in axes)
    ranks = tuple(a.rank for a in stage.anchors if isinstance(a, Sort) and a.rank is not None)
    across, is_transposed = sorted_across(stage, lanes)
    outer = [axis for axis in stage.outer if axis not in across]
    by_list, by_element = (
        Position.of({}, along, True, outer=outer, x=axes, list=across) for along in ("list", "x")
    )
    load = by_element if is_transposed else by_list
    network = exchanges(length, ranks)
    dimensions = (
        Dimension("outer", stage.extent(outer)),
        Dimension("list", stage.extent(across), lanes, spans=True),
    )
    work = base.stage_work(stage, lanes) + math.prod(d.tiles for d in dimensions) * 2 * len(network)
    holes = anchor_holes(stage, load, by_list if ranks else load)
    common = stage, setting, "sort.c.j2", dimensions, work, holes, ()
    return SortSchedule(*common, length, ranks, is_transposed, network)
