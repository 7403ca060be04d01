"""A small part of an array, whose place may move from turn to turn of a loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import Shape
from sketch.tracing.variables import Variable

# A kernel writes a new array, so a part this much smaller is better read and written where it lies.
SMALL_PART = 16
_INTEGERS = frozenset([int, np.int32, np.int64])
_BOUNDS = _INTEGERS | {type(None)}


class PartAccess(NamedTuple):
    """A subscript as a function of the array, of any value to store, and of where the part starts.

    The part is a box, which has a start on each axis that it does not span.
    """

    # For each axis of the array, the box's length, and whether it has a start.
    shape: Shape
    moves: tuple[bool, ...]
    # The subscript: 0 for an integer, the step of a slice, and None for a new axis.
    items: tuple[int | None, ...]
    # The position of the first start among the arguments: 1 to read, and 2 to store.
    first_start: int

    @property
    def __name__(self) -> str:
        return "getitem" if self.first_start == 1 else "setitem"

    def __call__(self, array: Any, *arguments: Any) -> Any:
        given = iter(arguments[self.first_start - 1 :])
        starts = [next(given) if moves else 0 for moves in self.moves]
        if Variable in map(type, starts):
            array, starts = array._box(starts, self.shape), [0] * len(starts)
        axes = zip(starts, self.shape, strict=True)
        key = tuple([None if item is None else _item(item, *next(axes)) for item in self.items])
        return array[key] if self.first_start == 1 else operator.setitem(array, key, arguments[0])


def _item(step: int, start: int, length: int) -> int | slice:
    return slice(start, start + length, step) if step else start


def as_part(
    function: Any, arguments: Sequence[Any], shape: Shape
) -> tuple[PartAccess, list[Any]] | None:
    """Returns a subscript of an array of `shape` as a part and its arguments, if it can be one."""
    array, key, *value = arguments
    key = key if type(key) is tuple else (key,)
    spanned = len(shape) - sum(each is not None for each in key)
    if spanned < 0:
        return None
    lengths, items, box, starts = iter(shape), list[int | None](), [], []
    item: Any
    for item in (*key, *[slice(None)] * spanned):
        if item is None:
            items.append(None)
            continue
        length = next(lengths)
        if type(item) in _INTEGERS and -length <= item < length:
            start, count, step = int(item) % length, 1, 0
        elif type(item) is slice and _has_plain_bounds(item) and (picked := range(length)[item]):
            start, count, step = picked[0], picked[-1] - picked[0] + 1, picked.step
        else:
            return None
        items.append(step)
        box.append(count)
        starts += [start] if count < length else []
    if SMALL_PART * math.prod(box) > math.prod(shape):
        return None
    moves = tuple(map(operator.lt, box, shape))
    part = PartAccess(tuple(box), moves, tuple(items), 1 if function is operator.getitem else 2)
    return part, [array, *value, *starts]


def _has_plain_bounds(item: slice) -> bool:
    is_plain = _BOUNDS.issuperset(map(type, (item.start, item.stop, item.step)))
    return is_plain and (item.step is None or item.step > 0)
