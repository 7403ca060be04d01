"""Matches the axes of a reshape's operand with those of its result."""

import math
from typing import NamedTuple

from sketch.ir.graph import Shape


class AxisRun(NamedTuple):
    """Neighbouring axes of the operand, and the axes of the result that hold the same elements.

    A region can be cut only on the first axis of each side, at multiples of that side's step.
    Reshaping (6, 4) to (3, 8) is one run, with steps 2 and 1.
    """

    before: tuple[int, ...]
    after: tuple[int, ...]
    step_before: int
    step_after: int


def runs(before: Shape, after: Shape) -> list[AxisRun]:
    """Returns the runs of a reshape that has elements. Axes of length 1 are in no run."""
    old, new = ([axis for axis, n in enumerate(shape) if n != 1] for shape in (before, after))
    found = []
    while old:
        left, right = [old.pop(0)], [new.pop(0)]
        while (held := _size(before, left)) != (wanted := _size(after, right)):
            if held < wanted:
                left.append(old.pop(0))
            else:
                right.append(new.pop(0))
        inner_before, inner_after = _size(before, left[1:]), _size(after, right[1:])
        common = math.lcm(inner_before, inner_after)
        found.append(
            AxisRun(tuple(left), tuple(right), common // inner_before, common // inner_after)
        )
    return found


def _size(shape: Shape, axes: list[int]) -> int:
    return math.prod(shape[axis] for axis in axes)
