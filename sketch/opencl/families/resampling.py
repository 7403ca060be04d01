"""Resizing. Each lane works out its own position and weights, in integers as far as it can."""

from sketch.emit.expressions import scalar_literal
from sketch.ir.graph import Resample
from sketch.ir.sampling import in_turn
from sketch.ir.stages import Stage
from sketch.opencl.addressing import Position
from sketch.opencl.code import Code, Heading, Launch
from sketch.opencl.families.items import Items, anchor_holes
from sketch.plan.channels import MOST_CHANNELS


def resampling(stage: Stage, heading: Heading) -> list[Launch]:
    code, anchor, dtype = Code(heading), stage.anchors[0], stage.sum_dtypes[0]
    assert isinstance(anchor, Resample)
    sampled = [axis for axis in stage.order if axis in stage.spatial]
    names = dict(zip(sampled, "yx"[-len(sampled) :], strict=True))
    spatial = {name: (axis,) for axis, name in names.items()}
    coordinates = {"plane": stage.outer, **spatial, "c": stage.inner}
    pixel = stage.extent(stage.inner)
    if pixel > MOST_CHANNELS:
        load = finish = Position(coordinates, "c")
    else:
        load = Position(coordinates, varying=("x", "c"))
        finish = Position({"plane": stage.outer, **spatial, "x": (sampled[-1], *stage.inner)}, "x")
    lengths = {name: stage.extent(axes) for name, axes in finish.coordinates.items()}
    items, axes = Items(lengths, finish.along or ""), []
    for each in reversed(in_turn(anchor.axes)):
        outputs, (tap, past) = stage.shape[each.axis], each.place(0)
        step, step_past = divmod(each.step, each.unit)
        product = each.unit + step_past * (outputs + 16)
        code.reaches(product, abs(tap) + (step + 1) * (outputs + 16), each.unit * (each.taps + 1))
        numbers = {"inputs": stage.prologue.shape[each.axis], "tap": tap, "past": past}
        numbers |= {"step_tap": step, "step_past": step_past, "overflows": product >= 2**63}
        coefficient = scalar_literal(dtype.type(each.coefficient))
        axes.append({"name": names[each.axis], "sampling": each, "a": coefficient, **numbers})
    code.divides |= dtype.itemsize < 8
    values = anchor_holes(code, stage, load, finish)
    return [code.launch("resampling", items.size, items=items, axes=axes, pixel=pixel, **values)]
