"""NumPy's functions that change an array at computed indices."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import UnsupportedCall, ValidationError
from sketch.numpy_api.filling import packed
from sketch.numpy_api.table import (
    Translation,
    ask_numpy,
    axis_of,
    holds_tensor,
    one_of,
    tensors,
    translates,
)
from sketch.ops.attributes import refusal
from sketch.ops.builder import replaced
from sketch.ops.indexing import MODES
from sketch.tensor import Tensor

_COMBINES: dict[np.ufunc, str] = {
    np.add: "sum",
    np.subtract: "sum",
    np.multiply: "product",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "max",
    np.logical_and: "min",
}


def scattered(x: Tensor, key: Any, values: Any, combine: str = "assign") -> Any:
    """Returns a copy of `x` with the values stored at a key that has arrays of indices."""
    marked, indices = ops.split_key(ops.items_of(key), x.shape)
    if not indices or any(isinstance(each, Tensor) and each.dtype == bool for each in indices):
        raise refusal("index", key, "made of arrays of integers; for a slice or a mask, use +=")
    return ops.scatter([x, values, *indices], marked, combine)


def _at(ufunc: np.ufunc) -> Translation:
    def translation(a: Any, indices: Any, b: Any, /) -> None:
        a, values = _target(a), tensors(a, b)[1]
        # Before NumPy 2.6, this makes an array of a Python number. Later, an int has to fit.
        sample = b if type(b) is int else np.zeros(1, values.dtype)
        ask_numpy(ufunc.at, np.zeros(1, a.dtype), [0], sample)
        loop = ask_numpy(ufunc.resolve_dtypes, (a.dtype, values.dtype, None))[-1]
        if loop.kind in "iu" and not holds_tensor(b) and np.all(np.asarray(b).astype(a.dtype) == b):
            loop = a.dtype if a.dtype.kind in "iu" else loop
        if not _can_wait_to_cast(_COMBINES[ufunc], loop, a.dtype):
            raise UnsupportedCall(
                f"each step would be cast from {loop} back to {a.dtype}; "
                "give the array and the values one type"
            )
        if values.shape[:1] == (1,) and values.ndim > np.ndim(a[indices]):
            # Assignment would drop the spare axes.
            raise refusal("b.shape", values.shape, "that of a[indices], or broadcast to that")
        values = values.astype(loop)
        values = -values if ufunc is np.subtract else values
        a[...] = scattered(a, indices, values, _COMBINES[ufunc])

    return translation


def _can_wait_to_cast(combine: str, loop: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Returns whether one cast at the end gives what NumPy's cast after each step does."""
    if loop == target or loop.kind == target.kind == "f":
        return True
    return combine in ("sum", "product") and loop.kind in "iu" and target.kind in "iu"


for _ufunc in _COMBINES:
    translates((_ufunc, "at"))(_at(_ufunc))


@translates(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    a, index = _target(a), tensors(a, ind)[1].ravel()
    ask_numpy(np.put, np.zeros(1), np.zeros(1, index.dtype), 0)
    values = packed(v, a.dtype, a).ravel()
    if not (a.size and values.size):
        raise ValidationError("the array and the values must not be empty; leave the call out")
    if one_of("mode", mode, MODES) != "raise":
        index = index.astype("int64")
        index = index % a.size if mode == "wrap" else index.clip(0, a.size - 1)
    values = values if values.size in (1, index.size) else np.resize(values, index.size)
    a[...] = scattered(a.flatten(), index, values).reshape(a.shape)


@translates(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    arr, axis = _target(arr), axis_of(arr, axis)
    is_array = isinstance(indices, Tensor | np.ndarray)
    if not is_array or indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise refusal("indices", indices, f"an array of integers with the axes of {arr.shape}")
    grid = np.indices(replaced(arr.shape, axis, 1), sparse=True)
    arr[(*grid[:axis], indices, *grid[axis + 1 :])] = values


def _target(a: Any) -> Any:
    if not isinstance(a, Tensor) or getattr(a, "_is_scalar", False):
        raise ValidationError(
            f"a {type(a).__name__} cannot hold a Tensor's elements; make it with np.zeros_like"
        )
    return a
