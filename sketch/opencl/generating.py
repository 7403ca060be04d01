"""Writes the OpenCL C of a planned kernel."""

from collections.abc import Callable
from typing import NamedTuple

from sketch.emit.describe import Fact, describe_pipeline, describe_stage, describe_work
from sketch.ir.graph import Contraction, Reduce, Resample, Scan, Sort
from sketch.ir.stages import Stage
from sketch.opencl.code import Heading, Launch
from sketch.opencl.families import contraction, items, lists, reduction, resampling, turned, windows
from sketch.opencl.planning import DeviceKernel
from sketch.opencl.tiles.emit import tiles
from sketch.opencl.tiles.kernels import TileKernel
from sketch.plan.fusion import multiplies_floats

_Family = Callable[[Stage, Heading], list[Launch]]


class GeneratedKernel(NamedTuple):
    # A long sum takes several, each of which waits for the whole of the one before.
    launches: list[Launch]
    facts: list[Fact]

    @property
    def name(self) -> str:
        return self.launches[-1].name

    @property
    def source(self) -> str:
        return "\n".join(launch.source for launch in self.launches)


def generate_kernel(kernel: DeviceKernel) -> GeneratedKernel:
    if isinstance(kernel, TileKernel):
        facts = _facts_of_tiles(kernel)
        return GeneratedKernel(tiles(kernel.layout, Heading(kernel.ops, facts)), facts)
    (stage,) = kernel.stages
    family, method = _family_of(stage)
    facts = describe_stage(stage, method)
    # A slice's details would tell the steps of a loop apart.
    shown = describe_stage(stage, method, detailed=not kernel.is_repeated)
    return GeneratedKernel(family(stage, Heading(kernel.ops, shown, kernel.is_repeated)), facts)


def _family_of(stage: Stage) -> tuple[_Family, str]:
    if not stage.anchors and turned.turning_of(stage):
        return turned.turned, "one pass, turning squares in local memory"
    if not stage.anchors:
        return items.elementwise, "one pass"
    anchor = stage.anchors[0]
    if isinstance(anchor, Scan) or multiplies_floats(anchor, stage.sum_dtypes[0]):
        return lists.scan, "a running result, with a list in each lane"
    if isinstance(anchor, Reduce):
        return reduction.reduction, "a work-group reduction, by halves"
    if isinstance(anchor, Sort):
        return lists.sort, "a sorting network, with a list in each lane"
    if isinstance(anchor, Resample):
        return resampling.resampling, "each lane works out its own weights"
    if isinstance(anchor, Contraction) and not windows.is_depthwise(stage):
        exact = ", of exact 8-bit products" * stage.multiplies_bytes
        return contraction.contraction, f"tiles in local memory and in registers{exact}"
    return windows.tap_by_tap, "tap by tap, skipping the padding"


def _facts_of_tiles(kernel: TileKernel) -> list[Fact]:
    layout = kernel.layout
    stages = {id(each.stage): each.stage for each in layout.passes if each.stage}
    work = [fact for stage in stages.values() for fact in describe_work(stage)]
    passes, kept = len(layout.passes), len(layout.tiles)
    method = f"tile by tile, in {passes} pass{'es' * (passes > 1)}"
    method += f"; {kept} value{'s' * (kept > 1)} kept in local memory" * bool(kept)
    return describe_pipeline(kernel, method, work=work)
