"""Pools and depthwise convolutions that read each tap straight from global memory.

This is for the windows that tiles do not suit. It skips the taps that fall in the padding.
"""

import math
from collections.abc import Sequence

from sketch.ir.graph import Adaptive, Contraction, DType, Sliding, Window
from sketch.ir.regions import reach
from sketch.ir.stages import Stage, StageKernel
from sketch.opencl.addressing import VectorPosition
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.divisors import without_divisors
from sketch.opencl.families.elementwise import (
    VectorGrid,
    across_channels,
    anchor_holes,
    weight_hole,
)


def is_depthwise(stage: Stage) -> bool:
    """Returns whether the anchor is a convolution, not of bytes, with one channel in each group."""
    anchor = stage.anchors[0]
    is_convolution = isinstance(anchor, Contraction) and anchor.is_depthwise(stage.weights.shape)
    return is_convolution and not stage.multiplies_bytes


def spatial_coordinates(stage: Stage) -> dict[str, tuple[int]]:
    """Returns a coordinate for each axis that the windows move along. The last is called x."""
    names = "zyx"[-len(stage.spatial) :]
    return {name: (axis,) for name, axis in zip(names, stage.spatial, strict=True)}


def window_axes(writer: LaunchWriter, stage: Stage) -> list[dict[str, object]]:
    """Returns a template's values for each axis of the window: its name, lengths and settings."""
    anchor, axes = stage.anchors[0], []
    assert isinstance(anchor, Window | Contraction)
    windows: Sequence[Sliding | Adaptive] = anchor.axes
    for name, each in zip(spatial_coordinates(stage), windows, strict=True):
        inputs, outputs = stage.prologue.shape[each.axis], stage.shape[each.axis]
        if isinstance(each, Sliding):
            writer.reaches(each.pad_begin, each.stride, each.dilation)
            writer.reaches(reach(each, max(inputs, outputs)))
        axes.append({"name": name, "inputs": inputs, "outputs": outputs, **vars(each)})
    return axes


def tap_by_tap(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch for a pool, a depthwise convolution, or the transpose of one."""
    stage, writer = without_divisors(stage), LaunchWriter(kernel.ops, kernel.is_repeated)
    anchor, spatial, weight = stage.anchors[0], spatial_coordinates(stage), None
    assert isinstance(anchor, Window | Contraction)
    position, grid = across_channels(stage, spatial)
    if isinstance(anchor, Contraction):
        batch = [x for x in stage.order if x not in (*stage.spatial, anchor.channel_axis)]
        position = VectorPosition({"plane": batch, **spatial, "c": (anchor.channel_axis,)}, "c")
        grid = VectorGrid({x: stage.extent(position.coordinates[x]) for x in grid.lengths}, "c")
        taps = {f"tap_{name}": (axis,) for axis, name in enumerate(spatial, 3)}
        weight = weight_hole(writer, stage, VectorPosition({**taps, "c": (0,)}, "c"))
    most_taps = math.prod(
        each.size if isinstance(each, Sliding) else stage.prologue.shape[each.axis]
        for each in anchor.axes
    )
    in_blocks = any(map(sums_in_blocks, (x.combine for x in stage.anchors), stage.sum_dtypes))
    values = anchor_holes(writer, stage, position, position)
    values |= {"axes": window_axes(writer, stage), "grid": grid, "weight": weight}
    values["transposed"] = isinstance(anchor, Contraction) and anchor.transposed
    values["rounded_terms"] = most_taps if in_blocks else 0
    return [writer.launch("tap_by_tap", grid.size, **values)]


def sums_in_blocks(combine: str, dtype: DType) -> bool:
    """Returns whether this is a sum that is added in blocks when long, to keep its error small.

    A sum in float16 is not. It comes only of `mixed_precision=False`, which promises tap order.
    """
    return combine == "sum" and dtype.kind == "f" and dtype.itemsize > 2
