"""Reads the variables that a loop carries, and makes tensors of the arrays among them."""

from __future__ import annotations

from collections.abc import Iterable
from sys import getrefcount
from types import FrameType
from typing import Any

from numpy import ndarray

from sketch.tensor_info import MAX_RANK
from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, ValueForm
from sketch.tracing.tape.lazy import Lazy, LazyArray


def values_of(frame: FrameType, names: Iterable[str]) -> dict[str, Any]:
    """Returns those of a frame's variables that have values."""
    variables = frame.f_locals
    found = {name: variables[name] for name in names if name in variables}
    # Up to Python 3.12 it is a copy that the frame keeps, which would keep tensors alive.
    if type(variables) is dict:
        variables.clear()
    return found


def carried_values(frame: FrameType, loop: BytecodeLoop) -> list[Any] | None:
    """Returns their values in order, or None while one of them has none."""
    values = list(values_of(frame, loop.carried).values())
    return values if len(values) == len(loop.carried) else None


def adopt(tape: Any, values: list[Any], lent: Iterable[Lazy] = ()) -> bool:
    """Puts a tensor in place of each array that only those variables hold, and says if any was.

    An array that came from one of the `lent` tensors becomes that tensor again.
    """
    tensors = {id(each._elements.array): each for each in lent}
    places: dict[int, list[int]] = {}
    for place in range(len(values)):
        if _is_worth_recording(tape, values[place]):
            places.setdefault(id(values[place]), []).append(place)
    has_changed = False
    for key, holders in places.items():
        # Each variable has a reference and so has the list; one more is that of `getrefcount`.
        if getrefcount(values[holders[0]]) != 2 * len(holders) + 1 + (key in tensors):
            continue
        if key not in tensors:
            elements = Elements(tape, ValueForm(values[holders[0]].shape, values[holders[0]].dtype))
            elements.array, elements.is_constant = values[holders[0]], not tape.is_loose
            tensors[key] = LazyArray(elements)
        for place in holders:
            values[place], has_changed = tensors[key], True
    return has_changed


def _is_worth_recording(tape: Any, value: Any) -> bool:
    if type(value) is not ndarray or value.dtype not in KERNEL_TYPES or value.ndim > MAX_RANK:
        return False
    # A tensor for a view would not be seen to share memory with one for its base.
    is_whole = value.base is None or getrefcount(value.base) == 2
    return is_whole and (value.size >= tape.small or not tape.is_loose)
