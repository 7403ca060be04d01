"""Schedules a kernel: each stage by its family, and the driver that asks the stages for tiles."""

from collections.abc import Callable
from typing import NamedTuple

from sketch.cpu.blocks import is_in_blocks
from sketch.cpu.machine import Target
from sketch.cpu.schedule.base import Setting, StageSchedule
from sketch.cpu.schedule.contraction import schedule_contraction
from sketch.cpu.schedule.drivers import (
    Blocks,
    Rings,
    Tiles,
    block_rows,
    in_blocks,
    in_tiles,
    on_demand,
    through_rings,
)
from sketch.cpu.schedule.elementwise import schedule_elementwise
from sketch.cpu.schedule.geometry import spatial_axes
from sketch.cpu.schedule.holes import Coordinates
from sketch.cpu.schedule.reduction import schedule_reduction
from sketch.cpu.schedule.resampling import schedule_resampling
from sketch.cpu.schedule.scan import schedule_scan
from sketch.cpu.schedule.sliding import schedule_sliding
from sketch.cpu.schedule.sort import schedule_sort
from sketch.cpu.schedule.streamed import RowsSchedule, schedule_streamed
from sketch.cpu.schedule.tap_by_tap import schedule_ordered, schedule_sparse
from sketch.cpu.schedule.tiled import schedule_tiled
from sketch.cpu.schedule.tuning import Schedule
from sketch.ir.stages import Stage, StageKernel

_FAMILIES: dict[str, Callable[[Stage, Setting], StageSchedule]] = {
    "reduction": schedule_reduction,
    "sliding": schedule_sliding,
    "tiled": schedule_tiled,
    "ordered": schedule_ordered,
    "sparse": schedule_sparse,
    "streamed": schedule_streamed,
    "scan": schedule_scan,
    "sort": schedule_sort,
    "resampling": schedule_resampling,
    **dict.fromkeys(("direct", "planar", "winograd"), schedule_contraction),
}


class KernelSchedule(NamedTuple):
    """The schedule of each stage of a kernel, and the driver that calls them."""

    stages: tuple[StageSchedule, ...]
    driver: Tiles | Rings | Blocks

    @property
    def tunings(self) -> tuple[Schedule, ...]:
        """Every tuning that is legal for this kernel, with the default first."""
        others = [other for stage in self.stages for other in stage.alternatives]
        if self.driver.run.items > 1:
            others += [Schedule(task_scale=scale) for scale in (0.25, 4, 16)]
        return tuple(dict.fromkeys([Schedule(), *others]))

    def __str__(self) -> str:
        return "\n".join(map(str, [*self.stages, self.driver]))


def schedule_kernel(
    kernel: StageKernel, target: Target, threads: int, tuning: Schedule, dynamic: bool = False
) -> KernelSchedule:
    """Returns the schedule of `kernel`. With `dynamic`, its C is to serve other sizes too."""
    lanes = target.vector_bytes * 8 // max(stage.lane_bits for stage in kernel.stages)
    setting = Setting(target, lanes, threads, tuning, len(kernel.stages), dynamic)
    if is_in_blocks(kernel.stages):
        setting = setting._replace(block=block_rows(kernel.stages, lanes, threads))
        stages = tuple(
            _scheduled(stage, setting, {"outer": range(len(stage.shape) - 1)})
            for stage in kernel.stages
        )
        return KernelSchedule(stages, in_blocks(stages))
    # The first anchor decides what the kernel's regions are cut along.
    lead = next((stage for stage in kernel.stages if stage.anchors), None)
    leading = {"outer": lead.outer} if lead else {}
    shares_rows = not lead or lead.algorithm in ("reduction", "streamed")
    ringed = lead if setting.chained and not shares_rows else None
    if ringed:
        leading[spatial_axes(ringed)[0].name] = ringed.spatial[:1]
    stages = tuple(_scheduled(stage, setting, leading) for stage in kernel.stages)
    if setting.chained and isinstance(stages[-1], RowsSchedule):
        return KernelSchedule(stages, on_demand(stages[-1]))
    return KernelSchedule(stages, through_rings(stages, ringed) if ringed else in_tiles(stages))


def _scheduled(stage: Stage, setting: Setting, leading: Coordinates) -> StageSchedule:
    if stage.anchors:
        return _FAMILIES[stage.algorithm](stage, setting)
    return schedule_elementwise(stage, setting, leading)
