"""Reads the arrays of a filter's call."""

import itertools
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.lib.array_utils import byte_bounds

from sketch.errors import FilterError
from sketch.ir.graph import Array, Shape
from sketch.ir.scalars import ANY
from sketch.ir.view import Order, dense_order
from sketch.native.arguments import shared_view
from sketch.ops.application import copy_of
from sketch.symbolic import FEW
from sketch.tensor_info import check_type

# An array of up to so many elements and axes is padded until each axis has so many.
_PADDED, _MOST_PADDED_AXES, _LEAST = 4096, 3, FEW + 1


def as_array(name: str, value: Any) -> Array:
    """Returns an argument as an array of a supported type, over its own memory if it has any."""
    if type(value) is ndarray and value.dtype in ANY:
        return value
    array = shared_view(value, name)
    array = copy_of(value) if array is None else array
    check_type(array.dtype)
    return array


def unusual_type(value: Any) -> str:
    """Returns the name of an array's, a number's or a type's dtype if it is complex or long."""
    if value is None or type(value) is float or (type(value) is ndarray and value.dtype in ANY):
        return ""
    try:
        is_type = isinstance(value, type | str | np.dtype)
        dtype = np.dtype(value) if is_type else getattr(value, "dtype", None)
        dtype = np.asarray(value).dtype if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError):
        # The filter says what is wrong with it.
        return ""
    return dtype.name if dtype.kind == "c" or (dtype.kind == "f" and dtype.itemsize > 8) else ""


def as_place(output: Any, shape: Shape) -> Array:
    """Returns `output` as an array that can take a result of this shape."""
    place = as_array("output", output)
    if place.shape != shape or not place.flags.writeable:
        problem = f"has shape {place.shape}" if place.shape != shape else "is read-only"
        raise FilterError(f"output {problem}; pass a writable array of shape {shape}, or a type")
    return place


def order_of(array: Array) -> Order:
    """Returns the order of axes in which it is dense, or else row-major, which takes a copy."""
    return dense_order(array) or tuple(range(array.ndim))


def row_major(array: Array) -> Array:
    """Returns the array, or a copy of it, with row-major elements in this machine's byte order."""
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder(), "C")
    return array if array.flags.c_contiguous else array.copy()


class Embedding(NamedTuple):
    """An array as a box within a row-major one, `whole`, which has one more axis.

    The box has the array's axes in `order`, some of them `reversed`, and then one of length 1.
    """

    whole: Array
    # The box's length on each axis but the last, and where it ends on each.
    shape: Shape
    ends: Shape
    order: Order
    reversed: tuple[bool, ...]


def embedding_of(array: Array) -> Embedding | None:
    """Returns how a transposed, cropped or stepped array lies in its memory, if it is as a box."""
    owner, order = array, tuple(sorted(range(array.ndim), key=lambda k: -abs(array.strides[k])))
    while isinstance(owner.base, ndarray):
        owner = owner.base
    pairs = list(itertools.pairwise([*(abs(array.strides[k]) for k in order), array.itemsize]))
    is_plain = owner.flags.forc and array.dtype.isnative and all(array.strides)
    if not is_plain or owner.dtype.hasobject or any(a % b for a, b in pairs):
        return None
    shape, rooms = tuple(array.shape[k] for k in order), [a // b for a, b in pairs]
    memory, pitch = np.asarray(owner).ravel("K").view(np.uint8), pairs[0][0]
    first = byte_bounds(array)[0] - byte_bounds(memory)[0]
    # `whole` has to lie within the memory. Its rows are the owner's, or start with the array's.
    for ahead in first % pitch // array.itemsize, 0:
        starts = 0, *map(int, np.unravel_index(ahead, rooms))
        ends = tuple(start + n for start, n in zip(starts, (*shape, 1), strict=True))
        whole = memory[first - ahead * array.itemsize :][: shape[0] * pitch]
        if len(whole) == shape[0] * pitch and all(map(operator.le, ends[1:], rooms)):
            backward = tuple(array.strides[k] < 0 for k in order)
            return Embedding(
                whole.view(array.dtype).reshape(-1, *rooms), shape, ends, order, backward
            )
    return None


def padded(x: Any, fill: int) -> Any:
    """Returns a small array with more elements at the end of each very short axis, or else `x`.

    Such lengths are compiled in, so a loop over crops would compile a kernel for each few of them.
    """
    if (
        type(x) is not ndarray
        or not 0 < x.size <= _PADDED
        or min(x.shape, default=_LEAST) >= _LEAST
    ):
        return x
    if x.ndim > _MOST_PADDED_AXES or x.dtype not in ANY:
        return x
    larger = np.full([max(length, _LEAST) for length in x.shape], fill, x.dtype)
    larger[tuple(map(slice, x.shape))] = x
    return larger


def unpadded(result: Any, shape: Shape) -> Any:
    """Returns the result for a `padded` array, with its last axes cut back to `shape`."""
    if result.shape[result.ndim - len(shape) :] == shape:
        return result
    return result[(..., *map(slice, shape))].copy()
