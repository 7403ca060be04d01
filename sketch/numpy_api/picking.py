"""Choosing elements by conditions, by computed indices and by bisection."""

import functools
import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.numpy_api.table import as_array, new_array, tensors, translates
from sketch.ops.attributes import integers, no_out, plain, refusal
from sketch.tensor import Tensor

# Up to this many values are compared one by one.
_FEW_VALUES = 32


@translates(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        raise ValidationError(
            "with a condition alone its result's shape depends on the data; "
            "use np.where(mask, a, b), np.count_nonzero(mask) or mask.argmax()"
        )
    return ops.where(condition, *choices)


@translates(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValidationError(
            f"it has {len(condlist)} conditions and {len(choicelist)} choices; "
            "pass as many of each, and at least one"
        )
    given = [*choicelist, default]
    *choices, result = arrays = tensors(*condlist, *given)[len(condlist) :]
    pairs = zip(given, arrays, strict=True)
    dtype = np.result_type(*(x if type(x) in (int, float) else array.dtype for x, array in pairs))
    for condition, chosen in reversed(list(zip(condlist, choices, strict=True))):
        result = ops.where(condition, chosen.astype(dtype), result.astype(dtype))
    return result


@translates(np.choose)
def _choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Any:
    no_out(out)
    index, *arrays = tensors(a, *choices)
    dtype = np.result_type(
        *(x if type(x) in (int, float) else y.dtype for x, y in zip(choices, arrays, strict=True))
    )
    if mode == "raise":
        # Here a negative index is out of range too.
        index = index.astype("int64")
        index = ops.where(index < 0, index - len(arrays), index)
    which = ops.take(np.arange(len(arrays), dtype="int32"), index, mode=mode)
    chosen = [x.astype(dtype) for x in arrays]
    return _select([which == at for at in range(len(arrays))], chosen, dtype.type(0))


@translates(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    _, mask, values = tensors(a, mask, values)
    if values.size not in (1, a.size):
        raise refusal("values.shape", values.shape, f"{a.shape}, or that of one value")
    values = values.reshape(a.shape if values.size > 1 else ()).astype(a.dtype)
    np.copyto(a, values, where=mask.reshape(a.shape).astype(bool))


@translates(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    lengths = integers("shape", plain(shape))
    flat = indices.astype("int64")
    flat = ops.checked(ops.where(flat < 0, flat - math.prod(lengths), flat), math.prod(lengths))
    return tuple(flat // math.prod(lengths[axis + 1 :]) % n for axis, n in enumerate(lengths))


@translates(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = tensors(a, v) if sorter is None else tensors(a, v, sorter)[:2]
    return ops.searchsorted(a if sorter is None else a[sorter], v, side)


@translates(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = as_array(bins)
    if not isinstance(bins, Tensor):
        steps = np.sign(np.diff(np.asarray(bins, float)))
        if np.ndim(bins) != 1 or ((steps > 0).any() and (steps < 0).any()):
            raise refusal("bins", bins, "one list, in ascending or descending order")
    side, count = "left" if right else "right", len(bins)
    falls = bins[0] > bins[-1] if count else False
    if not isinstance(falls, Tensor):
        place = _searchsorted(bins[::-1] if falls else bins, x, side)
        return count - place if falls else place
    place = _searchsorted(ops.where(falls, bins[::-1], bins), x, side)
    return place._like(ops.where(falls, count - place, place), "K")


@translates(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    test_elements = as_array(test_elements)
    is_known = not isinstance(test_elements, Tensor)
    x, tests = tensors(element, np.unique(test_elements) if is_known else test_elements.ravel())
    if len(tests) <= _FEW_VALUES:
        found = functools.reduce(
            ops.bitwise_or, (x == each for each in tests), np.zeros_like(x, bool)
        )
    elif is_known:
        found = ops.take(tests, ops.searchsorted(tests, x), mode="clip") == x
    else:
        found = (x == ops.expand_dims(tests, tuple(range(1, x.ndim + 1)))).any(0)
    return new_array(~found if invert else found)


@translates(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = map(as_array, (x, xp, fp))
    if np.ndim(xp) != 1 or np.shape(xp) != np.shape(fp) or not len(xp):
        raise ValidationError(
            f"xp and fp have shapes {np.shape(xp)} and {np.shape(fp)}; "
            "they must be one list each, equally long and not empty"
        )
    x, xp, fp = (each.astype("float64") for each in (x, xp, fp))
    if period is not None:
        if not period:
            raise refusal("period", period, "other than 0")
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp = x % period, (xp % period)[order]
        fp = ops.take(fp, order) if isinstance(order, Tensor) else fp[order]
        xp, fp = np.hstack([xp[-1] - period, xp, xp[0] + period]), np.hstack([fp[-1], fp, fp[0]])
    x, xp, fp = tensors(x, xp, fp)
    result = np.full_like(x, fp[0])
    if len(xp) > 1:
        below = ops.searchsorted(xp[1:-1], x, "right")
        slopes = (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1])
        tables = xp[:-1], xp[1:], fp[:-1], fp[1:], slopes
        x0, x1, y0, y1, slope = (ops.take(table, below, mode="clip") for table in tables)
        result = slope * (x - x0) + y0
        # From an infinite end there is only NaN, so NumPy tries the other.
        other = slope * (x - x1) + y1
        other = ops.where((other != other) & (y0 == y1) & (x == x), y0, other)
        result = ops.where(x == x0, y0, ops.where(result != result, other, result))
    result = ops.where(x < xp[0], fp[0] if left is None else left, result)
    result = ops.where(x == xp[-1], fp[-1], result)
    return ops.where(x > xp[-1], fp[-1] if right is None else right, result)[()]
