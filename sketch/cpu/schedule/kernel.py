"""Schedules a kernel: each stage by its family, and the driver that asks the stages for tiles."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sketch.cpu.blocks import is_in_blocks
from sketch.cpu.machine import Target
from sketch.cpu.schedule import drivers
from sketch.cpu.schedule.base import Setting, StageSchedule
from sketch.cpu.schedule.components import schedule_components
from sketch.cpu.schedule.contraction import schedule_contraction
from sketch.cpu.schedule.distances import schedule_distances
from sketch.cpu.schedule.elementwise import schedule_elementwise
from sketch.cpu.schedule.geometry import spatial_axes
from sketch.cpu.schedule.holes import Coordinates
from sketch.cpu.schedule.interpolation import schedule_interpolation
from sketch.cpu.schedule.moving import schedule_moving
from sketch.cpu.schedule.reduction import schedule_reduction
from sketch.cpu.schedule.resampling import schedule_resampling
from sketch.cpu.schedule.scan import schedule_scan
from sketch.cpu.schedule.selection import schedule_selection
from sketch.cpu.schedule.sliding import schedule_sliding
from sketch.cpu.schedule.sort import schedule_sort
from sketch.cpu.schedule.streamed import schedule_streamed
from sketch.cpu.schedule.tap_by_tap import schedule_ordered, schedule_sparse
from sketch.cpu.schedule.tiled import schedule_tiled
from sketch.cpu.schedule.tuning import Schedule
from sketch.ir.stages import Stage, StageKernel
from sketch.symbolic import max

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
    "interpolation": schedule_interpolation,
    "selection": schedule_selection,
    "distances": schedule_distances,
    **dict.fromkeys(("scatter", "compression"), schedule_moving),
    **dict.fromkeys(("labelling", "flooding"), schedule_components),
    **dict.fromkeys(("direct", "planar", "winograd"), schedule_contraction),
}


class KernelSchedule(NamedTuple):
    """The schedule of each stage of a kernel, and the driver that calls them."""

    stages: Sequence[StageSchedule]
    driver: drivers.Tiles | drivers.Rings | drivers.Blocks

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
    lanes = target.lanes(max(stage.lane_bits for stage in kernel.stages))
    setting = Setting(target, lanes, threads, tuning, len(kernel.stages), dynamic)
    if is_in_blocks(kernel.stages):
        setting = setting._replace(block=drivers.block_rows(kernel.stages, lanes, threads))
        stages = [_scheduled(x, setting, {"outer": range(len(x.shape) - 1)}) for x in kernel.stages]
        return KernelSchedule(stages, drivers.in_blocks(stages))
    # The first anchor decides what the kernel's regions are cut along.
    lead = next((stage for stage in kernel.stages if stage.anchors), None)
    leading = {"outer": lead.outer} if lead else {}
    if lead and setting.chained and lead.algorithm not in ("reduction", "streamed"):
        leading[spatial_axes(lead)[0].name] = lead.spatial[:1]
        stages = [_scheduled(stage, setting, leading) for stage in kernel.stages]
        return KernelSchedule(stages, drivers.through_rings(stages, lead))
    stages = [_scheduled(stage, setting, leading) for stage in kernel.stages]
    return KernelSchedule(stages, drivers.in_tiles(stages))


def _scheduled(stage: Stage, setting: Setting, leading: Coordinates) -> StageSchedule:
    if stage.anchors:
        return _FAMILIES[stage.algorithm](stage, setting)
    return schedule_elementwise(stage, setting, leading)
