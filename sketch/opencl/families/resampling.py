"""Resizing. Each lane works out its own taps and their weights, in integers as far as it can."""

from sketch.emit.expressions import scalar_literal
from sketch.ir.graph import Resample
from sketch.ir.sampling import in_turn
from sketch.ir.stages import Stage, StageKernel
from sketch.opencl.addressing import VectorPosition
from sketch.opencl.budget import MOST_LANES
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.families.elementwise import VectorGrid, anchor_holes
from sketch.plan.channels import MOST_CHANNELS


def resampling(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch that resizes one or two axes.

    Vectors run along the channels where there are many, and else along a row's elements.
    """
    writer = LaunchWriter(kernel.ops, kernel.is_repeated)
    anchor, dtype = stage.anchors[0], stage.sum_dtypes[0]
    assert isinstance(anchor, Resample)
    sampled = [axis for axis in stage.order if axis in stage.spatial]
    names = dict(zip(sampled, "yx"[-len(sampled) :], strict=True))
    spatial = {name: (axis,) for axis, name in names.items()}
    coordinates = {"plane": stage.outer, **spatial, "c": stage.inner}
    pixel = stage.extent(stage.inner)
    if pixel > MOST_CHANNELS:
        load = finish = VectorPosition(coordinates, "c")
    else:
        load = VectorPosition(coordinates, varying=("x", "c"))
        row = (sampled[-1], *stage.inner)
        finish = VectorPosition({"plane": stage.outer, **spatial, "x": row}, "x")
    lengths = {name: stage.extent(axes) for name, axes in finish.coordinates.items()}
    grid, axes = VectorGrid(lengths, finish.along or ""), []
    for each in reversed(in_turn(anchor.axes)):
        # A position is a whole number of taps, and `past` that a remainder in steps of 1 / unit.
        outputs, (tap, past) = stage.shape[each.axis], each.place(0)
        step, step_past = divmod(each.step, each.unit)
        product = each.unit + step_past * (outputs + MOST_LANES)
        last_tap = abs(tap) + (step + 1) * (outputs + MOST_LANES)
        writer.reaches(product, last_tap, each.unit * (each.taps + 1))
        numbers = {"inputs": stage.prologue.shape[each.axis], "tap": tap, "past": past}
        numbers |= {"step_tap": step, "step_past": step_past, "overflows": product >= 2**63}
        coefficient = scalar_literal(dtype.type(each.coefficient))
        axes.append({"name": names[each.axis], "sampling": each, "a": coefficient, **numbers})
    writer.divides |= dtype.itemsize < 8
    values = anchor_holes(writer, stage, load, finish)
    return [writer.launch("resampling", grid.size, grid=grid, axes=axes, pixel=pixel, **values)]
