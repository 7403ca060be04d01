"""Totals and statistics along axes."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import DivisionByZero, ValidationError
from sketch.ir.graph import is_view_of_windows
from sketch.numpy_api.filling import initial_value
from sketch.numpy_api.table import (
    Translation,
    as_float,
    ask_numpy,
    axes_of,
    axis_of,
    count_along,
    required,
    tensors,
    translates,
)
from sketch.ops.attributes import data_type, no_out, plain, real, refusal
from sketch.protocols import as_mask


def _masked(a: Any, where: Any, fill: Any) -> Any:
    if where is True:
        return a
    a, where, fill = tensors(a, as_mask(where), fill)
    return ops.where(ops.broadcast_to(where, a.shape), a, fill.astype(a.dtype))


def _counted(a: Any, where: Any, axis: Any, keepdims: bool) -> Any:
    if where is True:
        return count_along(a, axis)
    mask = ops.broadcast_to(tensors(a, as_mask(where))[1], a.shape)
    # In floats, whose lanes are no wider than those of the sum beside it.
    return ops.sum(mask, axis, np.promote_types(as_float(a).dtype, "float32"), keepdims=keepdims)


def _total(op: Translation, combine: Translation, identity: int) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        total = op(_masked(a, where, identity), axis, dtype, out, keepdims)
        if initial is None:
            return total
        return combine(total, initial_value(initial, total.dtype, total))

    return translation


def _extreme(op: Translation, combine: Translation) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        if initial is None:
            if where is not True:
                raise refusal("initial", None, "given along with where=, as in NumPy")
            return op(a, axis, out, keepdims)
        a = tensors(a, where)[0]
        start = initial_value(initial, a.dtype, a)
        masked = _masked(a, where, start)
        if a.ndim and not count_along(a, axis):
            return ops.sum(masked, axis, a.dtype, out, keepdims) + start
        return combine(op(masked, axis, out, keepdims), start)

    return translation


sum = translates(np.sum)(_total(ops.sum, ops.add, 0))
prod = translates(np.prod)(_total(ops.prod, ops.multiply, 1))
max = translates(np.max, np.amax)(_extreme(ops.max, ops.maximum))
min = translates(np.min, np.amin)(_extreme(ops.min, ops.minimum))


@translates("minmax")
def _minmax(
    a: Any,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> tuple[Any, Any]:
    low, high = initial if isinstance(initial, tuple) else (initial, initial)
    return min(a, axis, out, keepdims, low, where), max(a, axis, out, keepdims, high, where)


@translates(np.any)
def any(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return sum(a, axis, "bool", out, keepdims, where=where)


@translates(np.all)
def all(
    a: Any, axis: Any = None, out: None = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return ops.invert(any(np.logical_not(a), axis, out, keepdims, where=where))


@translates(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return ops.sum(a.astype(bool, copy=False), axis, keepdims=keepdims)


@translates(np.ptp)
def _ptp(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
    return ops.max(a, axis, out, keepdims) - ops.min(a, axis, out, keepdims)


@translates(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    axes_of(a, axis)
    if where is True:
        return ops.mean(a, axis, dtype, out, keepdims)
    a = tensors(a, where)[0]
    dtype = as_float(a).dtype if dtype is None else data_type(plain(dtype))
    if dtype.kind != "f":
        raise refusal("dtype", dtype.name, "a float type; cast the result afterwards")
    wide = a.astype(np.promote_types(dtype, "float32"), copy=False)
    total = sum(wide, axis, None, out, keepdims, where=where)
    return (total / _counted(wide, where, axis, keepdims)).astype(dtype, copy=False)


def _variance(
    a: Any, axis: Any, dtype: Any, ddof: Any, keepdims: bool, where: Any, centre: Any
) -> tuple[Any, Any]:
    """In two passes and at least float32, and its degrees of freedom."""
    is_of_windows = centre is None and is_view_of_windows(a._value.node)
    a = a.astype("float32") if a.dtype == "float16" and dtype is None else a
    centre = mean(a, axis, dtype, keepdims=True, where=where) if centre is None else centre
    deviations, count = _masked(a - centre, where, 0), _counted(a, where, axis, keepdims)
    dtype = "float64" if dtype is None and a.dtype.kind != "f" else dtype
    total = ops.sum(ops.square(deviations), axis, dtype, keepdims=keepdims)
    result_type, freedom = total.dtype, count - real("ddof", plain(ddof))
    if is_of_windows:
        # Windows share their sums, in an order less exact than NumPy's. This makes up for that.
        drift = ops.sum(deviations, axis, dtype, keepdims=keepdims)
        total = ops.maximum(total - drift * (drift / count), 0)
    # At least 0, whether it is a number or a tensor.
    return (total / ((freedom + abs(freedom)) / 2)).astype(result_type, copy=False), freedom


def spread(finish: Translation, counted: Translation | None = None) -> Translation:
    """`counted(a, where)` narrows the mask, and then too few elements give NaN."""

    def translation(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> Any:
        no_out(out)
        if correction is not None and ddof:
            raise refusal("ddof", ddof, "left out along with correction=, which means the same")
        ddof = ddof if correction is None else correction
        a = a if where is True else tensors(a, where)[0]
        result_type = dtype or as_float(a).dtype
        if mean is not None:
            mean = mean if mean.__class__ in (int, float) else tensors(a, mean)[1]
            if dtype is None and a.dtype.kind == "f" and not counted:
                result_type = np.result_type(a.dtype, getattr(mean, "dtype", mean))
        where = counted(a, where) if counted else where
        result, freedom = _variance(a, axis, dtype, ddof, keepdims, where, mean)
        if counted and a.dtype.kind == "f":
            result = result._like(ops.where(freedom > 0, result, math.nan), "K")
        return finish(result).astype(result_type, copy=False)

    return translation


translates(np.var)(spread(lambda x: x))
translates(np.std)(spread(ops.sqrt))


@translates(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = a if weights is None else tensors(a, weights)[0]
    axes = axes_of(a, axis)
    if weights is None:
        result = ops.mean(a, axis, keepdims=keepdims)
        if not result.size:
            raise DivisionByZero(f"shape {a.shape} leaves no average; use np.mean, which allows it")
        return (result, np.full_like(result, float(count_along(a, axis)))) if returned else result
    a, weights = tensors(a, weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != tuple(a.shape[each] for each in axes):
            raise ValidationError(
                f"weights of shape {weights.shape} must have shape {a.shape}, or that of the "
                "axes given as axis="
            )
        others = tuple(each for each in range(a.ndim) if each not in axes)
        weights = ops.expand_dims(weights.transpose(np.argsort(axes)), others)
    dtype = np.result_type(as_float(a).dtype, weights.dtype)
    scale = ops.sum(weights, axis, dtype, keepdims=keepdims)
    rule = "the weights add up to zero, so there is no average; give some element a weight"
    scale = required(scale, scale != 0, "average", rule, "ZeroDivisionError")
    result = ops.sum(a.astype(dtype) * weights.astype(dtype), axis, keepdims=keepdims) / scale
    return (result, np.full_like(result, scale)) if returned else result


def _cumulative(op: Translation, identity: int) -> Translation:
    def translation(
        x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        if axis is None and x.ndim > 1:
            raise refusal("axis", axis, f"given for shape {x.shape}, as in NumPy")
        result = op(x, axis, dtype)
        along = axis_of(result, axis or 0)
        widths = [(int(each == along and include_initial), 0) for each in range(result.ndim)]
        return ops.pad(result, widths, constant_values=identity)

    return translation


translates("cumulative_sum")(_cumulative(ops.cumsum, 0))
translates("cumulative_prod")(_cumulative(ops.cumprod, 1))


def _loop_type(method: Any, array: Any, dtype: Any) -> Any:
    """The type in which a ufunc's `reduce` or `accumulate` runs."""
    return ask_numpy(method, np.ones(1, array.dtype), 0, dtype).dtype


def translates_reduce(ufunc: np.ufunc, reduce: Translation) -> None:
    """`reduce` takes the arguments of `np.max`."""

    def translation(array: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Any:
        dtype = _loop_type(ufunc.reduce, array, dtype)
        return reduce(array.astype(dtype, copy=False), axis, **options)

    translates((ufunc, "reduce"))(translation)


def translates_accumulate(ufunc: np.ufunc, scan: Translation) -> None:
    """`scan` takes a tensor and an axis, and keeps the type."""

    def translation(array: Any, axis: int | None = 0, dtype: Any = None) -> Any:
        array = array.astype(_loop_type(ufunc.accumulate, array, dtype), copy=False)
        return scan(array, axis_of(array, 0 if axis is None and array.ndim == 1 else axis))

    translates((ufunc, "accumulate"))(translation)


def _in_own_type(total: Translation) -> Translation:
    return lambda a, axis, **options: total(a, axis, a.dtype, **options)


def _running(extreme: str) -> Translation:
    return lambda a, axis: ops.accumulate(a, extreme, axis)


for _ufunc, _reduce, _scan in [
    (np.add, _in_own_type(sum), _in_own_type(ops.cumsum)),
    (np.multiply, _in_own_type(prod), _in_own_type(ops.cumprod)),
    (np.maximum, max, _running("max")),
    (np.minimum, min, _running("min")),
    (np.logical_or, _in_own_type(sum), _running("max")),
    (np.logical_and, _in_own_type(prod), _running("min")),
]:
    translates_reduce(_ufunc, _reduce)
    translates_accumulate(_ufunc, _scan)
