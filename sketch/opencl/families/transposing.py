"""Elementwise work on arrays that lie crosswise to its result, as in `x.T + 1`.

A work-group loads a square of each such array along that array's rows, and transposes it in local
memory. So both the loads and the stores go through global memory in order.
"""

from typing import NamedTuple

from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Buffer, Stage, StageKernel
from sketch.ir.terms import loading
from sketch.opencl.addressing import VectorPosition, bytes_per_lane, lane_type
from sketch.opencl.budget import GroupBudget, LaunchSize
from sketch.opencl.code import KernelLaunch, LaunchWriter

# With a shorter side, the lanes of a few work-items cover whole lines of memory as it is.
_SHORTEST_SIDE = 8
# The side of a square, which is halved where local memory is short.
_SIDE = 32
# The most loads that are transposed. Their squares fit the least local memory at half that side.
_MOST_SQUARES = 4


class Crosswise(NamedTuple):
    """`loads` run along the axes `y` in memory, and the stage's result along the axes `x`."""

    loads: list[Access]
    x: tuple[int, ...]
    y: tuple[int, ...]


def crosswise_loads(stage: Stage) -> Crosswise | None:
    """Returns the loads of an elementwise stage that are worth transposing, if there are any."""
    order = [axis for axis in stage.order if stage.shape[axis] > 1]
    # The loads that take long steps along the result's rows, by the axis that they run along.
    by_axis: dict[int, list[Access]] = {}
    for load in stage.epilogue.loads:
        axes = load.view.axes
        along = [axis for axis in order[:-1] if axes[axis].stride == 1 and not axes[axis].table]
        if type(load) is Access and along and abs(axes[order[-1]].stride) >= _SHORTEST_SIDE:
            by_axis.setdefault(along[-1], []).append(load)
    if not by_axis:
        return None
    axis, loads = max(by_axis.items(), key=lambda pair: sum(load.nbytes for load in pair[1]))
    end = order.index(axis) + 1
    start = next(at for at in range(end) if len(loads[0].view.runs(order[at:end])) == 1)
    x, y = tuple(order[end:]), tuple(order[start:end])
    if min(stage.extent(x), stage.extent(y)) < _SHORTEST_SIDE:
        return None
    return Crosswise(loads[:_MOST_SQUARES], x, y)


def transposing(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch for a stage that has `crosswise_loads`."""
    writer, crosswise = LaunchWriter(kernel.ops, kernel.is_repeated), crosswise_loads(stage)
    assert crosswise
    planes = [axis for axis in stage.order if axis not in crosswise.x + crosswise.y]
    coordinates = {"plane": planes, "y": crosswise.y, "x": crosswise.x}
    lengths = {name: stage.extent(axes) for name, axes in coordinates.items()}
    in_squares = {x: Access(Buffer("local", x.dtype, 1), x.view, x.dtype) for x in crosswise.loads}
    squares = []
    for load, local in in_squares.items():
        name = writer.names.of("square", local.buffer)
        formula = loading([load], stage.shape)
        hole = writer.hole(f"load_{name}", formula, VectorPosition(coordinates, "y"))
        squares.append({"name": name, "type": lane_type(load.dtype), "load": hole})
    formula = stage.epilogue.with_terms(lambda x: in_squares.get(x, x) if type(x) is Access else x)
    compute = writer.hole("compute", formula, VectorPosition(coordinates, "x"), stage.stores)

    def size(budget: GroupBudget) -> LaunchSize:
        nbytes = sum(bytes_per_lane(load.dtype) for load in in_squares) * (_SIDE + 2) ** 2
        side = _SIDE if nbytes <= budget.local_bytes else _SIDE // 2
        lanes = budget.lanes_for(min(lengths["x"], lengths["y"]))
        defines = {"GROUP": min(budget.group, side * side // lanes), "LANES": lanes, "SIDE": side}
        squares_per_plane = ceil_div(lengths["x"], side) * ceil_div(lengths["y"], side)
        return LaunchSize(defines, lengths["plane"] * squares_per_plane)

    return [writer.launch("transposing", size, squares=squares, lengths=lengths, compute=compute)]
