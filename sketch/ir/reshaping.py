"""Which axes of a reshape's operand become which axes of its result."""

import math
from typing import NamedTuple

from sketch.ir.graph import Shape


class Run(NamedTuple):
    """Neighbouring axes that hold the same elements before and after.

    Only the first axis on each side can be cut, at multiples of its step.
    """

    before: tuple[int, ...]
    after: tuple[int, ...]
    step_before: int
    step_after: int


def runs(before: Shape, after: Shape) -> list[Run]:
    """Axes of length 1 are in no run. The shapes are not empty."""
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
        found.append(Run(tuple(left), tuple(right), common // inner_before, common // inner_after))
    return found


def _size(shape: Shape, axes: list[int]) -> int:
    return math.prod(shape[axis] for axis in axes)
