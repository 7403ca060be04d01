"""Elementwise work on arrays that lie crosswise to its result, which are turned in local memory."""

from dataclasses import replace
from typing import NamedTuple

from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Buffer, Stage
from sketch.ir.terms import Terms, loading
from sketch.opencl.addressing import Position, held_bytes, held_name
from sketch.opencl.budget import Budget, Sizing
from sketch.opencl.code import Code, Heading, Launch

# With a shorter side, the lanes of a few work-items cover whole lines of memory as it is.
_SHORTEST_SIDE = 8
# Their squares fit the least local memory at half the usual side.
_MOST_TURNED, _SIDE = 4, 32


class Turning(NamedTuple):
    """The result runs along `x`, and `loads` along `y`."""

    loads: list[Access]
    x: tuple[int, ...]
    y: tuple[int, ...]


def turning_of(stage: Stage) -> Turning | None:
    order = [axis for axis in stage.order if stage.shape[axis] > 1]
    # Those that each position has an element of its own in, by the axis that they run along.
    crosswise: dict[int, list[Access]] = {}
    for load in stage.epilogue.loads:
        axes = load.view.axes
        along = [axis for axis in order[:-1] if axes[axis].stride == 1 and not axes[axis].table]
        if type(load) is Access and along and abs(axes[order[-1]].stride) >= _SHORTEST_SIDE:
            crosswise.setdefault(along[-1], []).append(load)
    if not crosswise:
        return None
    axis, loads = max(crosswise.items(), key=lambda pair: sum(load.nbytes for load in pair[1]))
    end = order.index(axis) + 1
    start = next(at for at in range(end) if len(loads[0].view.runs(order[at:end])) == 1)
    turning = Turning(loads[:_MOST_TURNED], tuple(order[end:]), tuple(order[start:end]))
    return turning if min(map(stage.extent, turning[1:])) >= _SHORTEST_SIDE else None


def turned(stage: Stage, heading: Heading) -> list[Launch]:
    code, terms, turning = Code(heading), Terms(), turning_of(stage)
    assert turning
    planes = [axis for axis in stage.order if axis not in turning.x + turning.y]
    coordinates = {"plane": planes, "y": turning.y, "x": turning.x}
    lengths = {name: stage.extent(axes) for name, axes in coordinates.items()}
    squares = {x: replace(x, buffer=Buffer("local", x.dtype, 1)) for x in turning.loads}
    described = []
    for at, (load, square) in enumerate(squares.items()):
        name = code.pointer("turned", square.buffer).removeprefix("a->")
        hole = code.hole(f"load_{at}", loading([load], stage.shape), Position(coordinates, "y"))
        described.append({"name": name, "type": held_name(load.dtype), "load": hole})
    results = terms.include(stage.epilogue, lambda x: squares.get(x, x) if type(x) is Access else x)
    formula = terms.formula(stage.shape, results)
    finish = code.hole("finish", formula, Position(coordinates, "x"), stage.stores)

    def size(budget: Budget) -> Sizing:
        nbytes = sum(held_bytes(load.dtype) for load in squares) * (_SIDE + 2) ** 2
        side = _SIDE if nbytes <= budget.local_bytes else _SIDE // 2
        lanes = budget.lanes_for(min(lengths["x"], lengths["y"]))
        defines = {"GROUP": min(budget.group, side * side // lanes), "LANES": lanes, "SIDE": side}
        squares_a_plane = ceil_div(lengths["x"], side) * ceil_div(lengths["y"], side)
        return Sizing(defines, lengths["plane"] * squares_a_plane)

    return [code.launch("turned", size, squares=described, lengths=lengths, finish=finish)]
