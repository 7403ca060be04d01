"""Counting elements by bin, and keeping those that a mask picks once their number is known."""

import math

import numpy as np

from sketch.errors import ValidationError
from sketch.ops.attributes import integer
from sketch.ops.base import function
from sketch.ops.builder import FLOAT64, Builder, Value, index_type, scalar
from sketch.tensor_info import TYPES

_INT32, _INT64 = TYPES["int32"], TYPES["int64"]
_LONGEST = 2**62


@function(2)
def tally(b: Builder, bins: Value, weights: Value | None = None, length: int = 0) -> Value:
    """Returns how many elements name each of `length` bins, or else the sum of their weights.

    An element that names no bin is left out. Floats are added in float64, and others in int64.
    """
    length = integer("length", length, 0, _LONGEST)
    if bins.dtype.kind == "f":
        raise ValidationError(f"bins are {bins.dtype}, but must be integers; use .astype(int)")
    if weights is not None and weights.shape != bins.shape:
        raise ValidationError(
            f"weights have shape {weights.shape}, but must have the bins' {bins.shape}; "
            "use np.broadcast_to"
        )
    b.describe(f"{length} bins", stores=bins.node.size, places=length, is_direct=True)
    dtype = FLOAT64 if weights is not None and weights.dtype.kind == "f" else _INT64
    if not length or not bins.node.size:
        return Value(b.broadcast(scalar(0, dtype), [length]))
    ones = scalar(1, index_type(bins.node.size))
    values = ones if weights is None else b.convert(weights, dtype)
    places = b.cast(bins.node, _INT32 if np.can_cast(bins.dtype, _INT32) else _INT64)
    return Value(b.cast(b.scatter("sum", values, places, length), dtype))


@function(2)
def masked_elements(b: Builder, x: Value, mask: Value, count: int = 0) -> Value:
    """Returns `x[mask]`, for a mask of the first axes that has `count` true elements."""
    count = _checked_count(mask, count)
    if x.shape[: mask.ndim] != mask.shape:
        raise ValidationError(
            f"the mask has shape {mask.shape}, but must match the first axes of {x.shape}; "
            "use np.broadcast_to"
        )
    rest = x.shape[mask.ndim :]
    if not count or not x.node.size:
        return Value(b.broadcast(scalar(0, x.dtype), (count, *rest)))
    spread = b.reshape(mask.node, mask.shape + (1,) * len(rest))
    return Value(b.reshape(b.compress(x.node, spread, count * math.prod(rest)), (count, *rest)))


@function()
def true_places(b: Builder, mask: Value, count: int = 0, axis: int = 0) -> Value:
    """Returns `np.nonzero(mask)[axis]`, for a mask that has `count` true elements."""
    axis = integer("axis", axis, 0, mask.ndim - 1)
    places = b.places(mask.shape, [axis], _INT64)
    return masked_elements.lower(b, Value(places), mask, count)


def _checked_count(mask: Value, count: int) -> int:
    if mask.dtype.kind != "b":
        raise ValidationError(f"the mask is {mask.dtype}, but must be bool; write mask != 0")
    return integer("count", count, 0, mask.node.size)
