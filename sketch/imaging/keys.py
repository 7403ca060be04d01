"""Makes the key under which a filter's setting is remembered from one call to the next."""

import struct
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.ir.graph import Array

# The arrays that a call reads or fills, each with its place in the list that `key_of` returns.
_ARRAYS = {"input": 0, "mask": 1, "output": 2}
# The most elements of any other argument. A key has a copy of them, and many keys are kept.
_MOST_ELEMENTS = 2048
_SIMPLE = frozenset([int, bool, str, type(None), type])
_NUMPY_NUMBERS = frozenset(np.sctypeDict.values())


class _NoKey(Exception):
    """An argument is too large for a key, or is of a type whose meaning a key might not hold."""


def key_of(
    start: list[Any], arguments: Iterable[tuple[str, Any]]
) -> tuple[Hashable, list[Array | None]]:
    """Returns a key for arguments by name, or None if they have none; and input, mask and output.

    Two calls have equal keys only if they differ in nothing but the lengths, strides and elements
    of those three arrays. The key begins with the items of `start`, which this extends.
    """
    arrays: list[Array | None] = [None, None, None]
    try:
        for name, value in arguments:
            kind = type(value)
            if kind is ndarray and name in _ARRAYS:
                arrays[_ARRAYS[name]] = value
                start += name, kind, value.dtype, value.ndim
            elif name in _ARRAYS and value is not None and name != "output":
                return None, arrays
            else:
                start += name, kind, value if kind in _SIMPLE else _copy_of(value, _MOST_ELEMENTS)
    except _NoKey:
        return None, arrays
    return tuple(start), arrays


def _copy_of(value: Any, room: int) -> Any:
    """Returns what tells a value from others of its type, if it has at most `room` elements."""
    kind = type(value)
    if kind is float:
        # The two zeros are equal as numbers, and a NaN is not equal to itself.
        return value if value and value == value else struct.pack("d", value)
    if (kind is tuple or kind is list) and len(value) < room:
        each = room // (len(value) + 1)
        return tuple([(type(x), x if type(x) is int else _copy_of(x, each)) for x in value])
    if kind in _SIMPLE or isinstance(value, np.dtype):
        return value
    is_array = kind is ndarray or kind in _NUMPY_NUMBERS
    if is_array and value.size <= room and value.dtype.kind in "biuf":
        return value.dtype, value.shape, value.tobytes()
    raise _NoKey
