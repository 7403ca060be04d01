"""Looking values up in lists. Integers compare exactly, whatever their types and sizes."""

import functools
import math
import sys
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.ir.graph import Array, DType
from sketch.numpy_api.table import (
    as_array,
    ask_numpy,
    holds_tensor,
    new_array,
    one_of,
    required,
    tensors,
    translates,
)
from sketch.ops.attributes import refusal
from sketch.tensor import Tensor

# Up to this many values are compared one by one.
_FEW_VALUES = 32


def _exact(operand: Any) -> Any:
    """A tensor or an array. Integers that no one type holds stay Python's, in an object array."""
    array = as_array(operand)
    if holds_tensor(operand) or (hasattr(operand, "dtype") and array.dtype != object):
        return array
    if array.dtype.kind in "fO" and array.size:
        items = np.asarray(operand, object)
        if all(isinstance(each, int | np.integer) for each in items.flat):
            return np.array([int(each) for each in items.flat], object).reshape(items.shape)
    return array


def _is_of_python_integers(x: Any) -> bool:
    return bool(x.dtype == object) and all(each.__class__ is int for each in x.flat)


def _nearest(numbers: Array, dtype: DType, upward: bool = False) -> tuple[Array, Array, Array]:
    """Python's integers in the widest type of a kind, and the masks of those below and above it.

    One that lies between two floats becomes the lower of them, or the higher if `upward`.
    """
    if dtype.kind == "f":

        def rounded(number: int) -> float:
            near = float(min(max(number, -sys.float_info.max), sys.float_info.max))
            is_past = near < number if upward else near > number
            return math.nextafter(near, math.inf if upward else -math.inf) if is_past else near

        floats = np.array(list(map(rounded, numbers.flat))).reshape(numbers.shape)
        return floats, np.zeros(numbers.shape, bool), np.zeros(numbers.shape, bool)
    limits = np.iinfo("uint64" if dtype.kind == "u" else "int64")
    below, above = np.asarray(numbers < limits.min), np.asarray(numbers > limits.max)
    return np.where(below | above, 0, numbers).astype(limits.dtype), below, above


@translates(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    is_left = one_of("side", side, ("left", "right")) == "left"
    a, v = _exact(a), _exact(v)
    if a.ndim != 1:
        raise ValidationError(f"a has shape {a.shape}, but must have one axis; use a.ravel()")
    if sorter is not None:
        a = _in_order(a, as_array(sorter))
    if _is_of_python_integers(a):
        table, below, above = _nearest(a, v.dtype, upward=not is_left)
        return ops.searchsorted(table[~below & ~above], v, side) + int(below.sum())
    if _is_of_python_integers(v):
        values, below, above = _nearest(v, a.dtype, upward=is_left)
        return ops.where(below, 0, ops.where(above, len(a), ops.searchsorted(a, values, side)))[()]
    return ops.searchsorted(*tensors(a, v), side)


def _in_order(a: Any, sorter: Any) -> Any:
    if sorter.shape != a.shape or sorter.dtype.kind not in "iu":
        raise refusal("sorter", sorter, f"{len(a)} integers, as np.argsort(a) gives")
    ask_numpy(np.searchsorted, [0], 0, sorter=np.zeros(1, sorter.dtype))
    holds = (sorter >= 0) & (sorter < len(a))
    sorter = required(sorter, holds, "searchsorted", "sorter holds an index that is out of range")
    return ops.take(a, sorter, mode="clip") if isinstance(sorter, Tensor) else a[sorter]


@functools.cache
def _refuses_nan_bins() -> bool:
    """Later versions of NumPy do. Earlier ones take NaN for the highest bin."""
    try:
        np.digitize(0, [0, 1, math.nan])
    except ValueError:
        return True
    return False


@translates(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = _exact(bins)
    if bins.ndim != 1:
        raise refusal("bins.shape", bins.shape, "that of one list")
    side, count = "left" if right else "right", len(bins)
    if count < 2:
        return _searchsorted(bins, x, side)
    before, after = bins[:-1], bins[1:]
    rises, falls = (before <= after).all(), (before >= after).all()
    if bins.dtype.kind == "f" and not _refuses_nan_bins():
        rises = rises | (((before <= after) | (after != after)).all() & (before < after).any())
        falls = ((before >= after) | (before != before)).all()
    rule = "bins must be in ascending or descending order; sort them first"
    falls = required(~rises, rises | falls, "digitize", rule)
    if not isinstance(falls, Tensor):
        place = _searchsorted(bins[::-1] if falls else bins, x, side)
        return count - place if falls else place
    place = _searchsorted(ops.where(falls, bins[::-1], bins), x, side)
    return place._like(ops.where(falls, count - place, place), "K")


@translates(np.isin)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Any:
    x, tests = _exact(element), _exact(test_elements)
    if kind is not None:
        ask_numpy(np.isin, np.zeros(1, x.dtype), np.zeros(1, tests.dtype), kind=kind)
    if _is_of_python_integers(tests):
        values = _nearest(tests, x.dtype)[0]
        tests = values[values.astype(object) == tests]
    if _is_of_python_integers(x):
        values = _nearest(x, tests.dtype)[0]
        found = _is_among(values, tests) & np.asarray(values.astype(object) == x)
    else:
        found = _is_among(x, tests)
    return new_array(~found if invert else found)


def _is_among(x: Any, tests: Any) -> Any:
    is_known = not isinstance(tests, Tensor)
    x, tests = tensors(x, np.unique(tests) if is_known else tests.ravel())
    if len(tests) <= _FEW_VALUES:
        nothing = np.zeros_like(x, bool)
        return functools.reduce(ops.bitwise_or, (x == each for each in tests), nothing)
    if is_known:
        return ops.take(tests, ops.searchsorted(tests, x), mode="clip") == x
    return (x == ops.expand_dims(tests, tuple(range(1, x.ndim + 1)))).any(0)
