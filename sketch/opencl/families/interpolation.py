"""Zooms and warps. Each lane works out its own position, taps and weights."""

import numpy as np

from sketch.emit.expressions import type_name
from sketch.emit.splines import axis_names, spline_values
from sketch.ir.graph import DType
from sketch.ir.stages import Stage, StageKernel
from sketch.ir.terms import loading
from sketch.opencl.addressing import VectorPosition
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.families.elementwise import VectorGrid, anchor_holes
from sketch.plan.channels import MOST_CHANNELS

# float32 holds each index, and twice it, on an axis of up to this length.
_LONGEST_IN_FLOAT32 = 2**22


def interpolation(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch for an `Interpolate`.

    Vectors run along the channels where there are many, and else along a row's elements.
    """
    writer, anchor = LaunchWriter(kernel.ops, kernel.is_repeated), stage.interpolation
    names, pixel = axis_names(anchor), stage.extent(stage.inner)
    spatial = {name: (axis,) for name, axis in zip(names, stage.spatial, strict=True)}
    coordinates = {"plane": stage.outer, **spatial, "c": stage.inner}
    if is_wide := pixel > MOST_CHANNELS:
        load = finish = VectorPosition(coordinates, "c")
    else:
        load = VectorPosition(coordinates, varying=(*names, "c"))
        row = (*spatial["x"], *stage.inner)
        finish = VectorPosition({"plane": stage.outer, **spatial, "x": row}, "x")
    lengths = {name: stage.extent(axes) for name, axes in finish.coordinates.items()}
    grid, axes = VectorGrid(lengths, finish.along or ""), []
    for k, (each, name) in enumerate(zip(anchor.axes, names, strict=True)):
        held = stage.prologue.shape[each.axis]
        axis = {"name": name, "held": held, "start": each.start, "first": each.first}
        axis["length"] = length = each.start + held + each.after
        writer.reaches(length, each.first + stage.shape[each.axis])
        if stage.table is None:
            axis["hole"] = writer.hole(f"coordinate_{name}", stage.weights.only(k + 1), finish)
        axes.append(axis)
    writer.uses(dtype := _position_type(stage))
    values = anchor_holes(writer, stage, load, finish)
    values["fill"] = writer.hole("fill", stage.weights.only(0), VectorPosition({}))
    if stage.table is not None:
        numbers = loading([stage.table], stage.table.view.shape)
        values["table"] = writer.hole("table", numbers, VectorPosition({"k": (0,), "j": (1,)}))
    values |= {"s": spline_values(stage) | {"axes": axes}, "P": type_name(dtype)}
    values |= {"grid": grid, "pixel": pixel, "is_wide": is_wide, "scope": "", "SCOPE": ""}
    return [writer.launch("interpolation", grid.size, **values)]


def _position_type(stage: Stage) -> DType:
    """Returns float32 where that gives the same results, since a device may lack float64."""
    anchor, shape = stage.interpolation, stage.prologue.shape
    # A wrapped position may need more bits than it was given with.
    is_plain = stage.table is None and anchor.rounding == "none" and "wrap" not in anchor.mode
    is_short = all(x.start + shape[x.axis] + x.after <= _LONGEST_IN_FLOAT32 for x in anchor.axes)
    dtypes = stage.weights.dtypes[0 if anchor.order else 1 :]
    return np.result_type(*dtypes) if is_plain and is_short else np.dtype("float64")
