"""How NumPy turns a value into elements of a given type, and when it raises instead."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.numpy_api.table import ask_numpy, holds_tensor, tensors
from sketch.ops.attributes import refusal
from sketch.tensor import Tensor


def copied(value: Any, dtype: Any, like: Tensor) -> Any:
    """As `np.copyto` casts it: a Python integer has to fit, and anything else wraps."""
    if value.__class__ is int:
        value = ask_numpy(np.full, (), value, dtype)
    return tensors(like, value)[1].astype(dtype)


def packed(value: Any, dtype: np.dtype[Any], like: Tensor) -> Any:
    """As assignment casts it: Python's numbers have to fit, and so do scalars for a signed type."""
    if isinstance(value, np.generic) and dtype.kind == "i":
        value = value.item()
    if not holds_tensor(value) and isinstance(value, int | float | list | tuple):
        value = ask_numpy(np.array, value, dtype)
    x = tensors(like, value)[1]
    if dtype.kind == "i" and getattr(x, "_is_scalar", False) and not np.can_cast(x.dtype, dtype):
        x = _fitting(x, dtype)
    return x.astype(dtype, copy=False)


def initial_value(value: Any, dtype: np.dtype[Any], like: Tensor) -> Any:
    """The `initial` of a reduction, which is one element."""
    if (start := packed(value, dtype, like)).ndim:
        raise refusal("initial", value, "one number")
    return start


def assigned(target: Tensor, key: Any, value: Any) -> Any:
    """The `value` to write for `target[key] = value`, once it is known to fit."""
    # To NumPy, an index with no axes is an integer.
    items = [0 if getattr(x, "shape", None) == () else x for x in ops.items_of(key)]
    is_element = len(items) == target.ndim and all(isinstance(x, int | np.integer) for x in items)
    if is_element and isinstance(value, np.ndarray | Tensor) and value.ndim and value.size == 1:
        ask_numpy(np.zeros(1, target.dtype).__setitem__, 0, np.zeros(value.shape))
    is_basic = not any(isinstance(x, list | tuple | range | np.ndarray | Tensor) for x in items)
    is_scalar = isinstance(value, np.generic) or getattr(value, "_is_scalar", False)
    if target.dtype.kind in "iu" and (isinstance(value, list | tuple) or (is_scalar and is_basic)):
        return packed(value, target.dtype, target)
    return value


def _fitting(x: Any, dtype: np.dtype[Any]) -> Any:
    """The scalar, checked to fit a signed integer type."""
    limits = np.iinfo(dtype)
    way_out = "clip it, or write value.astype(dtype) to have it wrap"
    if x.dtype.kind == "f":
        x = ops.check(x, x == x, f"assign: NaN cannot be stored in {dtype}; use np.nan_to_num")
        x = ops.trunc(x.astype("float32") if x.dtype == "float16" else x)
    holds = (x >= limits.min) & (x < limits.max + 1)
    message = f"assign: a {x.dtype} scalar does not fit {dtype}; {way_out}"
    return ops.check(x, holds, message, "OverflowError")
