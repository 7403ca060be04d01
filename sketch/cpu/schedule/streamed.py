"""Schedules a skinny matrix product, which reads its larger matrix once and packs none of it."""

from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Pass, Setting, StageSchedule
from sketch.cpu.schedule.holes import Fetch, Hole, Position, fetch_hole
from sketch.cpu.schedule.tuning import ceil_div, even_part, round_up
from sketch.cpu.skinny import skinny_product
from sketch.ir.stages import Buffer, Stage


@dataclass(frozen=True)
class StreamedSchedule(StageSchedule):
    batch: int
    few: int
    many: int
    depth: int
    # Terms that are summed apart, and those that are added in registers.
    segment: int
    run: int
    # Vectors of results that an item has for each of the few, and vectors of the matrix in a step.
    tile: int
    step: int

    @property
    def pitch(self) -> int:
        """Between the rows of the small matrix's copy: never a power of two, for the cache."""
        return round_up(self.depth, 2 * self.setting.lanes) + self.setting.lanes

    @property
    def preparation(self) -> Pass:
        items = self.batch * self.few
        return Pass(items, items * self.depth)

    def memory(self) -> dict[str, Buffer]:
        dtype, sums = self.stage.prologue.dtypes[0], self.few * self.tile * self.setting.lanes
        copy = Buffer("arena", dtype, self.batch * self.few * self.pitch)
        return {"copy": copy, "sums": base.scratch(dtype, 2 * sums)}


def schedule_streamed(stage: Stage, setting: Setting) -> StageSchedule:
    lanes = setting.lanes
    product = skinny_product(stage, lanes)
    assert product
    few, many, batch = product.few, product.many, stage.extent(product.few.batch)
    small = Position.of({}, "k", True, batch=few.batch, i=few.axes, k=few.depth)
    along = "k" if product.along_depth else "j"
    large = Position.of({}, along, True, batch=many.batch, j=many.axes, k=many.depth)
    finish = Position.of({}, "j", True, batch=few.batch, i=few.result_axes, j=many.result_axes)
    holes: list[Hole | Fetch] = [
        Hole("small", small, few.formula),
        Hole("large", large, many.formula),
    ]
    holes.append(Hole("finish", finish, stage.epilogue, stage.stores))

    step = max(1, min(4, setting.target.registers * 3 // 4 // few.count))
    step = min(1 << step.bit_length() - 1, lanes)
    if product.along_depth:
        tile, span, ahead = lanes, lanes, (many.axes[-1], step)
    else:
        vectors = ceil_div(many.count, lanes)
        most = machine.FAR_BYTES // 4 // few.count // setting.target.vector_bytes
        shares = ceil_div(setting.threads, batch)
        tiles = round_up(ceil_div(vectors, most), shares)
        tile = round_up(even_part(vectors, ceil_div(vectors, tiles)), step)
        span, ahead = tile * lanes, (many.depth[0], machine.STREAMED_ROWS)
    if setting.prefetches(is_large := base.is_large(stage)):
        holes.append(fetch_hole("fetch", large, many.formula.loads, *ahead))

    dimensions = Dimension("batch", batch), Dimension("j", many.count, span, spans=True)
    work = sum(x.nbytes for x in stage.accesses) / 16 + stage.multiply_adds / lanes / 2
    template = f"streamed/{'dots' if product.along_depth else 'rows'}.c.j2"
    others = (base.other_prefetch(is_large),)
    common = stage, setting, template, dimensions, work, tuple(holes), others
    sizes = batch, few.count, many.count, product.depth
    return StreamedSchedule(*common, *sizes, machine.SEGMENT, machine.STREAMED_ROWS, tile, step)
