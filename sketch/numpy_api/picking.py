"""Choosing elements by conditions and by computed indices, and interpolating between them."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import UnsupportedCall, ValidationError
from sketch.numpy_api.filling import packed
from sketch.numpy_api.table import as_array, ask_numpy, one_of, required, tensors, translates
from sketch.ops.attributes import integers, no_out, plain, refusal
from sketch.ops.indexing import MODES
from sketch.tensor import Tensor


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
    arrays = tensors(*condlist, *given)
    conditions, arrays = arrays[: len(condlist)], arrays[len(condlist) :]
    if any(each.dtype != bool for each in conditions):
        raise UnsupportedCall("every condition must be of type bool; compare it, as in x != 0")
    dtype = _common_type(given, arrays)
    # Versions of NumPy differ on the Python integers that they let the type hold.
    numbers = [x if x.__class__ is int else dtype.type(0) for x in given]
    ask_numpy(np.select, [True] * len(given), [dtype.type(0), *numbers[:-1]], numbers[-1])
    *choices, result = (x.astype(dtype) for x in arrays)
    for condition, chosen in reversed(list(zip(conditions, choices, strict=True))):
        result = ops.where(condition, chosen, result)
    return result


def _common_type(given: Any, arrays: list[Any]) -> np.dtype[Any]:
    """Of `arrays`, but a Python number among those `given` takes the type of the others."""
    pairs = zip(given, arrays, strict=True)
    return np.result_type(
        *(x if x.__class__ in (int, float) else array.dtype for x, array in pairs)
    )


@translates(np.choose)
def _choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Any:
    no_out(out)
    index, *arrays = tensors(a, *choices)
    if not arrays:
        raise refusal("choices", choices, "at least one array")
    if index.dtype.kind == "f":
        raise UnsupportedCall(f"the indices are {index.dtype}; cast them with .astype(int) first")
    dtype, count = _common_type(choices, arrays), len(arrays)
    # Versions of NumPy differ on the types of indices, and on the Python integers that fit.
    numbers = [x for x in choices if x.__class__ is int]
    extremes = [min(numbers), max(numbers)] if numbers else []
    ask_numpy(np.choose, np.zeros(1, index.dtype), [dtype.type(0), *extremes])
    if one_of("mode", mode, MODES) == "raise" and all(x.size for x in arrays):
        rule = f'index {{value}} names none of the {count} choices; use mode="clip" or "wrap"'
        index = required(index, (index >= 0) & (index < count), "choose", rule)
    which = ops.take(np.arange(count, dtype="int32"), index, mode=mode.replace("raise", "clip"))
    chosen = [x.astype(dtype) for x in arrays]
    return _select([which == at for at in range(count)], chosen, dtype.type(0))


@translates(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    a, mask = as_array(a), tensors(a, mask, values if isinstance(values, Tensor) else 0)[1]
    if mask.size != a.size:
        raise refusal("mask.shape", mask.shape, f"of the size of shape {a.shape}")
    is_array = isinstance(values, np.ndarray | Tensor) and not getattr(values, "_is_scalar", False)
    if is_array and not np.can_cast(values.dtype, a.dtype):
        raise UnsupportedCall(f"{a.dtype} cannot hold {values.dtype} values; use .astype on them")
    values = packed(values, a.dtype, mask)
    if values.size:
        repeated = np.resize(values, a.shape if values.size not in (1, a.size) else values.size)
        repeated = repeated.reshape(a.shape if values.size > 1 else ())
        np.copyto(a, repeated, where=mask.reshape(a.shape).astype(bool))


@translates(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    lengths = integers("shape", plain(shape))
    ask_numpy(
        np.unravel_index,
        np.zeros((min(indices.size, 1),) * indices.ndim, indices.dtype),
        lengths,
        order,
    )
    flat, count = indices.astype("int64"), math.prod(lengths)
    rule = f"index {{value}} is out of range for shape {lengths}; clip it first"
    flat = required(flat, (flat >= 0) & (flat < count), "unravel_index", rule)
    is_row_major = order.upper() == "C"
    faster = (
        lengths[axis + 1 :] if is_row_major else lengths[:axis] for axis in range(len(lengths))
    )
    return tuple(flat // math.prod(x) % n for x, n in zip(faster, lengths, strict=True))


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
    if np.ndim(left) or np.ndim(right):
        raise UnsupportedCall("left and right must be one number each; use np.where on the result")
    x, xp, fp = (each.astype("float64") for each in (x, xp, fp))
    if period is not None:
        period = required(period, period != 0, "interp", "period must not be 0; leave it out")
        xp = tensors(xp, period)[0] if isinstance(period, Tensor) else xp
        period, left, right = abs(period), None, None
        order = np.argsort(xp % period)
        x, xp = x % period, (xp % period)[order]
        fp = ops.take(fp, order) if isinstance(order, Tensor) else fp[order]
        xp, fp = np.hstack([xp[-1] - period, xp, xp[0] + period]), np.hstack([fp[-1], fp, fp[0]])
    ends = [float(end) if end.__class__ is int else end for end in (left, right) if end is not None]
    x, xp, fp, *_ = tensors(x, xp, fp, *ends)
    result = np.full_like(x, fp[0])
    if len(xp) > 1:
        below = ops.searchsorted(xp[1:-1], x, "right")
        tables = xp[:-1], xp[1:], fp[:-1], fp[1:]
        x0, x1, y0, y1 = (ops.take(table, below, mode="clip") for table in tables)
        slope = (y1 - y0) / (x1 - x0)
        result = slope * (x - x0) + y0
        # From an infinite end there is only NaN, so NumPy tries the other.
        other = slope * (x - x1) + y1
        other = ops.where((other != other) & (y0 == y1) & (x == x), y0, other)
        result = ops.where(x == x0, y0, ops.where(result != result, other, result))
    result = ops.where(x < xp[0], fp[0] if left is None else left, result)
    result = ops.where(x == xp[-1], fp[-1], result)
    return ops.where(x > xp[-1], fp[-1] if right is None else right, result)[()]
