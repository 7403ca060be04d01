"""TopK."""

import math

import numpy as np

from sketch import ops
from sketch.ir.graph import Sort
from sketch.onnx.lowerings.indexing import along
from sketch.onnx.lowerings.precision import cast, widen
from sketch.onnx.table import Context, Flag, Ints, axis_of, lowers, require
from sketch.tensor import Tensor


@lowers("TopK", inert=("sorted",))
def top_k(
    x: Tensor, k: Ints | int, *, axis: int, largest: Flag = 1, node: Context
) -> tuple[Tensor, Tensor]:
    """Equal elements keep their order. Before opset 10, k is an attribute."""
    axis, wanted = axis_of(axis, x.ndim), k if isinstance(k, tuple) else (k,)
    length = x.shape[axis]
    require(len(wanted) == 1 and 0 <= wanted[0] <= length, f"K is {k}, but must be 0 to {length}")
    shape = (*x.shape[:axis], wanted[0], *x.shape[axis + 1 :])
    if not math.prod(shape):
        return node.filled(shape, np.zeros((), x.dtype)), node.filled(shape, np.zeros((), np.int64))
    indices = _places_of_least(~_in_order(x) if largest else _in_order(x), wanted[0], axis, node)
    return ops.take_along_axis(x, indices, axis=axis), cast(indices, np.int64)


def _in_order(x: Tensor) -> Tensor:
    """Returns integers in the order of x, where NaN is the largest and the two zeros are equal."""
    if x.dtype.kind != "f":
        return x
    x = widen(x)
    dtype = np.dtype(f"i{x.dtype.itemsize}")
    size = ops.abs(x).view(dtype)
    return ops.where(ops.isnan(x), np.iinfo(dtype).max, ops.where(x < 0, -size, size))


def _places_of_least(keys: Tensor, count: int, axis: int, node: Context) -> Tensor:
    """Returns the places of the `count` least keys along an axis, in order."""
    if count == 1:
        return ops.argmin(keys, axis, keepdims=True)
    length, rank = keys.shape[axis], keys.ndim
    if length <= Sort.LONGEST:
        # A sorting network takes a list in each lane, which is 4 to 20 times as quick here.
        return ops.argsort(keys, axis)[along(axis, slice(count))]
    ranks = node.counting(count, axis, rank)[(None,) * axis]
    if keys.dtype.itemsize == 8:
        # Such a key has no room for its place, so the number of smaller winners stands in for it.
        keys = _count_below(ops.select_ranks(keys, ranks, axis), keys, axis)
    bits = (int(length) - 1).bit_length()
    dtype = np.int32 if 8 * keys.dtype.itemsize + bits < 32 else np.int64
    packed = cast(keys, dtype) * 2**bits + node.counting(length, axis, rank)
    places: Tensor = ops.select_ranks(packed, ranks, axis) & (2**bits - 1)
    return places


def _count_below(ordered: Tensor, keys: Tensor, axis: int) -> Tensor:
    """Returns how many of `ordered` lie below each key, by bisection along an axis."""
    choices = ordered.shape[axis]
    half = choices // 2
    below = cast(ordered[along(axis, slice(half, half + 1))] < keys, np.int32) * (choices - half)
    while choices := half:
        half = choices // 2
        is_below = ops.take_along_axis(ordered, below + half, axis=axis) < keys
        below = ops.where(is_below, below + (choices - half), below)
    return below
