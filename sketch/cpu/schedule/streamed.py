"""Schedules a skinny matrix product, which reads its larger matrix once and packs none of it."""

from dataclasses import dataclass
from typing import NamedTuple

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Job, Setting, StageSchedule
from sketch.cpu.schedule.holes import Hole, Position, Prefetch
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import even_part
from sketch.cpu.skinny import skinny_product
from sketch.ir.rounding import ceil_div, power_of_two, round_up
from sketch.ir.stages import Buffer, Stage


class Lengths(NamedTuple):
    """The lengths of a skinny product, and of the part of it that is in registers at once."""

    batch: int
    # The results along the small matrix's side and the large one's, and the terms of each sum.
    few: int
    many: int
    depth: int
    # Registers hold the sums of a `group` of the few, for `step` vectors of the large matrix.
    group: int
    step: int

    @property
    def groups(self) -> int:
        return ceil_div(self.few, self.group)

    def form(self, size: SizeTable, part: int, shared: Job | None) -> Form:
        form = Form(few=size("few", self.few, self.few > 1), depth=size("depth", self.depth))
        form["many"] = size("many", self.many, self.many > 1)
        form["groups"] = size("groups", self.groups, self.few > 1)
        form |= {"group": self.group, "step": self.step, "segment": machine.SEGMENT}
        if shared:
            form |= {"part": size("part", part), "parts": size("parts", shared.items // self.batch)}
        return Form(form, is_shared=shared is not None)


@dataclass(frozen=True)
class DotsSchedule(StageSchedule):
    """The schedule of a product whose large matrix is contiguous along the sums.

    A first phase copies the small matrix. If both matrices have few rows and those are long, it
    instead sums each `part` of the terms, so that the work can be `shared` between threads.
    """

    sizes: Lengths
    part: int
    shared: Job | None

    @property
    def pitch(self) -> int:
        """The elements from one row of the small matrix's copy to the next.

        It is an odd number of vectors, so that the rows spread over the cache's sets.
        """
        return round_up(self.sizes.depth, 2 * self.setting.lanes) + self.setting.lanes

    @property
    def preparation(self) -> Job:
        items = self.sizes.batch * self.sizes.few
        return self.shared or Job(items, items * self.sizes.depth)

    def form(self, size: SizeTable) -> Form:
        return Form(self.sizes.form(size, self.part, self.shared), pitch=size("pitch", self.pitch))

    def memory(self) -> dict[str, Buffer]:
        dtype, lanes, sizes = self.stage.prologue.dtypes[0], self.setting.lanes, self.sizes
        each = sizes.few * round_up(sizes.many, lanes) if self.shared else self.pitch
        first = Buffer("arena", dtype, self.preparation.items * each)
        sums = base.scratch(dtype, sizes.group * lanes**2)
        return {"partials" if self.shared else "copy": first, "sums": sums}


@dataclass(frozen=True)
class RowsSchedule(StageSchedule):
    """The schedule of a product that scales the rows of its large matrix, and adds them."""

    sizes: Lengths
    # The vectors of a row that an item takes, and the rows that are added at a time.
    tile: int
    run: int
    # The rows that one thread takes, and the work of summing such parts if there are several.
    part: int
    shared: Job | None
    # The rows that the stage before is asked for at a time, or 0 if there is no such stage.
    feed_rows: int

    @property
    def preparation(self) -> Job | None:
        return self.shared

    def form(self, size: SizeTable) -> Form:
        form = self.sizes.form(size, self.part, self.shared)
        return Form(form, tile=size("tile", self.tile), run=self.run, feed_rows=self.feed_rows)

    def memory(self) -> dict[str, Buffer]:
        dtype, held = self.stage.prologue.dtypes[0], self.sizes.groups * self.sizes.group
        sums = held * self.tile * self.setting.lanes
        memory = {"sums": base.scratch(dtype, 2 * sums)}
        if self.shared:
            memory["partials"] = Buffer("arena", dtype, self.shared.items * sums)
        return memory


def schedule_streamed(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a product with few rows or columns."""
    lanes, product = setting.lanes, skinny_product(stage, setting.lanes)
    assert product
    few, many, is_dots = product.few, product.many, product.along_depth
    batch, vectors = stage.extent(few.batch), ceil_div(many.length, lanes)
    spare = setting.target.registers * 3 // 4
    group = even_part(few.length, spare // 2)
    held = round_up(few.length, group)
    group = min(power_of_two(group), spare // 2) if setting.dynamic else group
    step = _power_below(min(4, spare // group, lanes if is_dots else vectors))
    sizes = Lengths(batch, few.length, many.length, product.depth, group, step)
    run, feed_rows = machine.STREAMED_ROWS * min(sizes.groups, 2) ** 2, 0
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
        ahead = (many.axes[-1], sizes.step) if is_dots else (many.depth[0], run)
        holes.append(setting.fetch_hole("fetch", large, many.formula.loads, *ahead))
    work = sum(x.nbytes for x in stage.accesses) / 16 + stage.multiply_adds / lanes / 2
    others = (base.other_prefetch(is_large),)

    def dimensions(span: int) -> tuple[Dimension, ...]:
        return Dimension("batch", batch), Dimension("j", many.length, span, spans=True)

    if is_dots:
        # The rows of a part stay in the cache while each meets the others.
        part = machine.SEGMENT * 4
        is_cut = many.length <= machine.SKINNY and product.depth > 2 * part
        shared = Job(batch * ceil_div(product.depth, part), work) if is_cut else None
        work = shared.items * vectors * few.length if shared else work
        common = stage, setting, "streamed/dots.c.j2", dimensions(lanes), work, tuple(holes), others
        return DotsSchedule(*common, sizes, part, shared)
    most = machine.FAR_BYTES // 4 // held // setting.target.vector_bytes
    # Short rows are shared out by their number, in parts that follow from the shapes alone.
    parts, unit = 1, machine.SEGMENT
    if setting.chained:
        unit = machine.SHARED_ROWS
        parts = min(machine.ITEMS_IN_PARTS, product.depth // unit)
    elif vectors <= min(most, machine.STREAMED_VECTORS):
        worth = product.depth // max(machine.SEGMENT, machine.ITEM_ELEMENTS * 16 // many.length)
        parts = max(1, min(machine.ITEMS_IN_PARTS // batch, worth))
    part = round_up(ceil_div(product.depth, parts), unit)
    tiles = 1 if parts > 1 else round_up(ceil_div(vectors, most), ceil_div(setting.threads, batch))
    tile = round_up(ceil_div(vectors, tiles), sizes.step)
    shared = Job(batch * ceil_div(product.depth, part), work) if parts > 1 else None
    work = shared.items * tile * few.length if shared else work
    template, grid = "streamed/rows.c.j2", dimensions(tile * lanes)
    common = stage, setting, template, grid, work, tuple(holes), others
    return RowsSchedule(*common, sizes, tile, run, part, shared, feed_rows)


def _power_below(number: int) -> int:
    """Returns the largest power of two that does not exceed `number`."""
    return 1 << (number.bit_length() - 1)
