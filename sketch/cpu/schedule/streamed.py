"""Schedules a skinny matrix product, which reads its larger matrix once and packs none of it."""

from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Job, Setting, StageSchedule
from sketch.cpu.schedule.holes import Hole, Position, Prefetch
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import even_part
from sketch.cpu.skinny import skinny_product
from sketch.ir.rounding import ceil_div, power_of_two, round_up
from sketch.ir.stages import Buffer, Stage
from sketch.symbolic import max, min


@dataclass(frozen=True)
class StreamedSchedule(StageSchedule):
    """What the schedules of both kinds of skinny product have."""

    # The results along the small matrix's side and the large one's, and the terms of each sum.
    few: int
    many: int
    depth: int
    # Registers hold the sums of a `group` of the few, for `step` vectors of the large matrix.
    group: int
    step: int
    # The terms that one thread takes. If that is not all, the `preparation` sums each such part.
    part: int

    @property
    def is_shared(self) -> bool:
        return self.part < self.depth

    def form(self, size: SizeTable) -> Form:
        form = Form(few=size("few", self.few, self.few > 1), depth=size("depth", self.depth))
        form["many"] = size("many", self.many, self.many > 1)
        form["groups"] = size("groups", ceil_div(self.few, self.group), self.few > 1)
        form |= {"group": self.group, "step": self.step, "segment": machine.SEGMENT}
        if self.is_shared:
            form |= size.form(part=self.part, parts=ceil_div(self.depth, self.part))
        return Form(form, is_shared=self.is_shared)


@dataclass(frozen=True)
class DotsSchedule(StreamedSchedule):
    """The schedule of a product whose large matrix is contiguous along the sums.

    Unless threads share the sums, its `preparation` copies the small matrix.
    """

    # The elements from one row of that copy to the next.
    pitch: int

    def form(self, size: SizeTable) -> Form:
        return Form(super().form(size), pitch=size("pitch", self.pitch))

    def memory(self) -> dict[str, Buffer]:
        assert self.preparation
        dtype, lanes = self.stage.prologue.dtypes[0], self.setting.lanes
        each = self.few * round_up(self.many, lanes) if self.is_shared else self.pitch
        first = Buffer("arena", dtype, self.preparation.items * each)
        sums = base.scratch(dtype, self.group * lanes**2)
        return {"partials" if self.is_shared else "copy": first, "sums": sums}


@dataclass(frozen=True)
class RowsSchedule(StreamedSchedule):
    """The schedule of a product that scales the rows of its large matrix, and adds them."""

    # The vectors of a row that an item takes, and the rows that are added at a time.
    tile: int
    run: int
    # The rows that the stage before is asked for at a time, or 0 if there is no such stage.
    feed_rows: int

    def form(self, size: SizeTable) -> Form:
        form = super().form(size)
        return Form(form, tile=size("tile", self.tile), run=self.run, feed_rows=self.feed_rows)

    def memory(self) -> dict[str, Buffer]:
        dtype = self.stage.prologue.dtypes[0]
        sums = round_up(self.few, self.group) * self.tile * self.setting.lanes
        memory = {"sums": base.scratch(dtype, 2 * sums)}
        if self.preparation:
            memory["partials"] = Buffer("arena", dtype, self.preparation.items * sums)
        return memory


def schedule_streamed(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a product with few rows or columns."""
    lanes, product = setting.lanes, skinny_product(stage, setting.lanes)
    assert product
    (few, many, is_dots), depth = product, product.depth
    batch, vectors = stage.extent(few.batch), ceil_div(many.length, lanes)
    spare = setting.target.registers * 3 // 4
    group = even_part(few.length, spare // 2)
    held = round_up(few.length, group)
    group = min(power_of_two(group), spare // 2) if setting.dynamic else group
    step = _power_below(min(4, spare // group, lanes if is_dots else vectors))
    run, feed_rows = machine.STREAMED_ROWS * (4 if few.length > group else 1), 0
    if setting.chained and not is_dots:
        fitting = machine.CORE_CACHE_BYTES // 4 // (vectors * setting.target.vector_bytes)
        feed_rows = min(lanes, _power_below(max(fitting, 2)))
        run = min(run, feed_rows)

    small_along, large_along = ("k", "k") if is_dots else (None, "j")
    small = Position.of({}, small_along, True, batch=few.batch, i=few.axes, k=few.depth)
    large = Position.of({}, large_along, True, batch=many.batch, j=many.axes, k=many.depth)
    results = {"batch": few.batch, "i": few.result_axes, "j": many.result_axes}
    finish = Position.of({}, "j", not (is_dots and setting.chained), **results)
    holes: list[Hole | Prefetch] = [
        Hole("small", small, few.formula),
        Hole("large", large, many.formula),
        Hole("finish", finish, stage.epilogue, stage.stores),
    ]
    # With one multiply-add for each load, the hardware keeps up with a few rows, and hints slow it.
    is_one_stream = not is_dots and few.length == 1 and not setting.chained
    if setting.prefetches(is_large := base.is_large(stage) and not is_one_stream):
        ahead = (many.axes[-1], step) if is_dots else (many.depth[0], run)
        holes.append(setting.fetch_hole("fetch", large, many.formula.loads, *ahead))
    others = (base.other_prefetch(is_large),)

    if is_dots:
        # The rows of a part stay in the cache while each meets the others.
        part, tile = machine.SEGMENT * 4, 1
        part = part if many.length <= machine.SKINNY and depth > 2 * part else depth
    else:
        most = machine.FAR_BYTES // 4 // held // setting.target.vector_bytes
        # Short rows are shared out by their number, in parts that follow from the shapes alone.
        parts, unit = 1, machine.SEGMENT
        if setting.chained:
            unit = machine.SHARED_ROWS
            parts = min(machine.ITEMS_IN_PARTS, depth // unit)
        elif vectors <= min(most, machine.STREAMED_VECTORS):
            worth = depth // max(machine.SEGMENT, machine.ITEM_ELEMENTS * 16 // many.length)
            parts = max(1, min(machine.ITEMS_IN_PARTS // batch, worth))
        part, sharers = round_up(ceil_div(depth, parts), unit), ceil_div(setting.threads, batch)
        tiles = 1 if parts > 1 else round_up(ceil_div(vectors, most), sharers)
        tile = round_up(ceil_div(vectors, tiles), step)

    work = sum(x.nbytes for x in stage.accesses) / 16 + stage.multiply_adds / lanes / 2
    first = Job(batch * few.length, batch * few.length * depth) if is_dots else None
    if part < depth:
        first = Job(batch * ceil_div(depth, part), work)
        work = first.items * (vectors if is_dots else tile) * few.length
    template = "streamed/dots.c.j2" if is_dots else "streamed/rows.c.j2"
    dimensions = Dimension("batch", batch), Dimension("j", many.length, tile * lanes, spans=True)
    common = stage, setting, template, dimensions, work, tuple(holes), others
    lengths = few.length, many.length, depth, group, step, part
    if is_dots:
        # An odd number of vectors spreads the rows over the cache's sets.
        pitch = round_up(depth, 2 * lanes) + lanes
        return DotsSchedule(*common, *lengths, pitch, preparation=first)
    return RowsSchedule(*common, *lengths, tile, run, feed_rows, preparation=first)


def _power_below(number: int) -> int:
    """Returns the largest power of two that does not exceed `number`."""
    return 1 << (number.bit_length() - 1)
