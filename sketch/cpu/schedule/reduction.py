"""Schedules reductions over whole axes, global pooling among them."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import BYTE, Dimension, Job, Setting, StageSchedule
from sketch.cpu.schedule.holes import Hole, Position, Prefetch, anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import even_part
from sketch.ir.index import variable
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Buffer, Stage
from sketch.symbolic import max, min


@dataclass(frozen=True)
class ReductionTerms:
    """Counts the terms of a reduction, which are the vectors that combine into one."""

    count: int
    # The terms that one thread takes.
    part: int
    # With few channels, the pieces of memory that a result's elements lie in, and their length.
    runs: int
    run_length: int
    # The elements of a run in each term, and those that are left over after the last term.
    step: int
    tail: int

    @property
    def parts(self) -> int:
        return ceil_div(self.count, self.part) if self.count else 1


@dataclass(frozen=True)
class ReductionSchedule(StageSchedule):
    """The schedule of a reduction over whole axes.

    If threads share one reduction, its `preparation` is the reducing of the parts.
    """

    # The results whose elements lie side by side in memory.
    channels: int
    # Vectors of channels that are reduced side by side.
    tile: int
    terms: ReductionTerms

    def form(self, size: SizeTable) -> Form:
        terms, lanes = self.terms, self.setting.lanes
        is_wide = self.channels >= lanes
        tiles = ceil_div(self.channels, self.tile * lanes)
        form = size.form(is_wide, channels=self.channels, tile=self.tile, tiles=tiles)
        is_any_tile = size.dynamic and is_wide
        form["capacity"] = _most_vectors(self.stage, self.setting) if is_any_tile else self.tile
        form |= {"terms": size("terms", terms.count), "longest": machine.LONGEST_RUN}
        if self.preparation:
            form |= size.form(parts=terms.parts, part=terms.part)
        if not is_wide:
            form |= {"run": size("run", terms.run_length), "step": terms.step}
            if terms.runs > 1:
                form["place"] = size.divmod(variable("i"), "in_run", terms.count // terms.runs)
        tail = size("tail", terms.tail, not is_wide and terms.runs == 1)
        return Form(form, tail=tail, is_wide=is_wide, is_shared=self.preparation is not None)

    def memory(self) -> dict[str, Buffer]:
        setting, siblings = self.setting, len(self.stage.anchors)
        memory = {}
        if self.channels == 1:
            memory = setting.off_stack({"totals": setting.lanes * siblings})
        nbytes = self.tile * siblings * setting.target.vector_bytes
        if self.preparation:
            memory["partials"] = Buffer("arena", BYTE, self.preparation.items * nbytes)
        if self.terms.part > machine.LONGEST_RUN or setting.dynamic:
            levels = (self.terms.part // machine.LONGEST_RUN).bit_length() + 1
            memory["halves"] = base.scratch(BYTE, levels * nbytes)
        return memory


def _most_vectors(stage: Stage, setting: Setting) -> int:
    """Returns the most vectors of channels whose running results stay in the first cache."""
    return machine.PARTIAL_BYTES // (setting.target.vector_bytes * len(stage.anchors))


def schedule_reduction(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a reduction, whose order of summing follows from the shapes alone.

    With too few results to keep threads busy, each is cut into parts, unless the kernel has other
    stages.
    """
    lanes, shape = setting.lanes, stage.prologue.shape
    reduced = [axis for axis in stage.order if axis in stage.spatial and shape[axis] > 1]
    outers, channels = stage.extent(stage.outer), stage.extent(stage.inner)
    wide = channels >= lanes
    # The fastest reduced axes that no kept axis comes between make one run of memory.
    moving = [axis for axis in stage.order if shape[axis] > 1 and axis not in stage.inner]
    start = next(i for i in range(len(reduced)) if moving[i - len(reduced) :] == reduced[i:])
    leading, run = reduced[:start], reduced[start:]
    runs = math.prod(shape[axis] for axis in leading)
    length = math.prod(shape[axis] for axis in run)

    step = lanes // channels * channels
    if wide:
        load = Position.of({}, "c", True, outer=stage.outer, x=reduced, c=stage.inner)
        count, tail = runs * length, 0
    else:
        x = (*run, *stage.inner)
        load = Position.of({}, "x", step == lanes, outer=stage.outer, run=leading, x=x)
        count, tail = divmod(length * channels, step)
        if runs > 1:
            count, tail = runs * ceil_div(length * channels, step), 0
    along = "c" if stage.inner else "outer"
    finish = Position.of({}, along, wide, outer=stage.outer, c=stage.inner)
    holes: list[Hole | Prefetch] = [*anchor_holes(stage, load, finish)]
    if setting.prefetches(large := base.is_large(stage)):
        axis = reduced[-1] if wide else None
        streamed = [*stage.prologue.loads, *(store for _, store in stage.kept)]
        holes.append(setting.fetch_hole("fetch", load, streamed, axis, 4))

    vectors = ceil_div(channels, lanes)
    tile = even_part(vectors, _most_vectors(stage, setting))
    # Short rows are folded a vector's worth at a time.
    group = 1 if stage.inner else max(1, min(lanes, machine.ITEM_ELEMENTS // (runs * length)))
    dimensions = [Dimension("outer", outers, group, spans=not stage.inner)]
    if wide:
        dimensions.append(Dimension("tile", ceil_div(vectors, tile), varies=True))
    items, parts = math.prod(each.tiles for each in dimensions), 1
    if not setting.chained and items < machine.ENOUGH_ITEMS and group == 1:
        wanted = ceil_div(machine.ITEMS_IN_PARTS, items)
        parts = max(1, min(wanted, count // 16, count * tile * lanes // machine.PART_ELEMENTS))
    part = even_part(count, ceil_div(count, parts)) if count else 0
    terms = ReductionTerms(count, part, runs, length * channels, step, tail)

    work = base.stage_work(stage, lanes)
    shared: Job | None
    if terms.parts > 1:
        shared = Job(items * terms.parts, work)
        work = items * tile * (4 * terms.parts + stage.epilogue.cost)
    else:
        # A dynamic kernel needs the entry point, since at another size there may be parts.
        shared = Job(0, 0) if setting.dynamic and not setting.chained else None
    template = f"reduction/{'channels' if wide else 'pixels' if stage.inner else 'rows'}.c.j2"
    others = (base.other_prefetch(large),)
    common = stage, setting, template, tuple(dimensions), work, tuple(holes), others
    return ReductionSchedule(*common, channels, tile, terms, preparation=shared)
