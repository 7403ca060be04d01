"""Schedules a stage that has no anchor."""

from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.lanes import elementwise_run
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Setting, StageSchedule
from sketch.cpu.schedule.holes import Coordinates, Hole, Position, Prefetch
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import even_part
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Buffer, Stage
from sketch.ir.terms import loading


@dataclass(frozen=True)
class ElementwiseSchedule(StageSchedule):
    """The schedule of a stage that takes its rows a vector at a time."""

    # The elements of a row's last vector, or 0 if that is whole.
    tail: int
    # For each load that is transposed, the name of its square. The hole `load_NAME` fills that.
    squares: tuple[str, ...]

    def form(self, size: SizeTable) -> Form:
        return Form(tail=size("tail", self.tail), squares=self.squares)

    def memory(self) -> dict[str, Buffer]:
        return self.setting.off_stack(dict.fromkeys(self.squares, self.setting.lanes))


def schedule_elementwise(stage: Stage, setting: Setting, leading: Coordinates) -> StageSchedule:
    """Returns the schedule of a stage with no anchor.

    `leading` are the coordinates that the kernel's other stages cut their work along.
    """
    lanes, taken = setting.lanes, [axis for axes in leading.values() for axis in axes]
    along, across, transposed = elementwise_run(stage, lanes, taken)
    rest = [a for a in stage.order if stage.shape[a] > 1 and a not in (*taken, *along, *across)]
    line = {**leading, "row": rest}
    axes = {"x": along, "across": across} if transposed else {"x": along}

    length = stage.extent(along)
    most = machine.ELEMENTWISE_PIECE_VECTORS // (8 if transposed else 1)
    dimensions = [Dimension(name, stage.extent(each)) for name, each in line.items()]
    dimensions += [Dimension("x", length, lanes * even_part(ceil_div(length, lanes), most), True)]
    if transposed:
        dimensions.append(Dimension("across", stage.extent(across), lanes, True))

    position, crosswise = (Position.of(line, name, True, **axes) for name in ("x", "across"))
    squares = tuple(f"square_{index}" for index in range(1, len(transposed) + 1))
    holes: list[Hole | Prefetch] = [
        Hole(f"load_{square}", crosswise, loading([load], stage.shape))
        for square, load in zip(squares, transposed, strict=True)
    ]
    holes.append(Hole("finish", position, stage.epilogue, stage.stores, tuple(transposed)))
    if setting.prefetches(large := base.is_large(stage)) and not transposed:
        holes.append(setting.fetch_hole("fetch", position, stage.accesses, None))
    template = "elementwise/transposed.c.j2" if transposed else "elementwise/straight.c.j2"
    work, others = base.stage_work(stage, lanes), (base.other_prefetch(large),)
    common = stage, setting, template, tuple(dimensions), work, tuple(holes), others
    return ElementwiseSchedule(*common, tail=length % lanes, squares=squares)
