"""Writes the OpenCL C of a planned kernel."""

from collections.abc import Callable
from typing import NamedTuple

from sketch.ir.graph import NO_ORIGIN, Contraction, Reduce, Resample, Scan, Scatter, Select, Sort
from sketch.ir.stages import Pipeline, Stage, StageKernel
from sketch.opencl.code import KernelLaunch
from sketch.opencl.families import (
    contraction,
    elementwise,
    interpolation,
    lists,
    reduction,
    resampling,
    scatter,
    selection,
    transposing,
    windows,
)
from sketch.opencl.planning import DeviceKernel
from sketch.opencl.refusals import require_kernel
from sketch.opencl.tiles.emit import tile_launch
from sketch.opencl.tiles.kernels import TileKernel
from sketch.plan.fusion import multiplies_floats

_Family = Callable[[Stage, StageKernel], list[KernelLaunch]]


class GeneratedLaunches(NamedTuple):
    """The OpenCL C of one planned kernel, and its method in the words of `explain()`."""

    # A long sum or scan takes several, each of which waits for the whole of the one before.
    launches: list[KernelLaunch]
    method: str

    @property
    def name(self) -> str:
        return self.launches[-1].name


def generate_kernel(kernel: DeviceKernel) -> GeneratedLaunches:
    """Returns the launches that compute `kernel`."""
    if isinstance(kernel, TileKernel):
        launch = tile_launch(kernel.layout, kernel.ops)
        return GeneratedLaunches([launch], _method_of(kernel))
    (stage,) = kernel.stages
    family, method = _family_of(stage)
    return GeneratedLaunches(family(stage, kernel), method)


def _family_of(stage: Stage) -> tuple[_Family, str]:
    """Returns the function that writes a stage's launches, and its method in words."""
    if not stage.anchors and transposing.crosswise_loads(stage):
        return transposing.transposing, "one pass, transposing squares in local memory"
    if not stage.anchors:
        return elementwise.elementwise, "one pass"
    anchor = stage.anchors[0]
    require_kernel(anchor, (*stage.anchor_ops, NO_ORIGIN)[0])
    if isinstance(anchor, Scatter):
        return scatter.scatter, "a table for each part of the values, and then their totals"
    if isinstance(anchor, Select):
        return selection.selection, "a merge sort in global memory, and a look-up of each rank"
    if isinstance(anchor, Scan) or multiplies_floats(anchor, stage.sum_dtypes[0]):
        return lists.scan, "a running result, with a list in each lane"
    if isinstance(anchor, Reduce):
        return reduction.reduction, "a work-group reduction, by halves"
    if isinstance(anchor, Sort):
        return lists.sort, "a sorting network, with a list in each lane"
    if isinstance(anchor, Resample):
        return resampling.resampling, "each lane works out its own weights"
    if stage.interpolates:
        return interpolation.interpolation, "each lane works out its own position and weights"
    if isinstance(anchor, Contraction) and not windows.is_depthwise(stage):
        exact = ", of exact 8-bit products" if stage.multiplies_bytes else ""
        return contraction.contraction, f"tiles in local memory and in registers{exact}"
    return windows.tap_by_tap, "tap by tap, skipping the padding"


def _method_of(kernel: TileKernel) -> str:
    passes, kept = len(kernel.layout.passes), len(kernel.layout.tiles)
    method = f"tile by tile, in {passes} {'pass' if passes == 1 else 'passes'}"
    if kept:
        method += f"; {kept} {'value' if kept == 1 else 'values'} kept in local memory"
    nodes = (x for each in kernel.work if isinstance(each, Pipeline) for x in each.nodes)
    if any(getattr(x.primitive, "summation", "") == "level" for x in nodes):
        method += "; sums are scaled down against overflow, and a flat window keeps its level"
    return method
