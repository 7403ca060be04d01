"""Reductions that leave NaN out."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.numpy_api.reductions import max, mean, min, prod, spread, sum
from sketch.numpy_api.table import Translation, translates


def _replaced(a: Any, fill: float) -> Any:
    return ops.where(ops.isnan(a), fill, a) if a.dtype.kind == "f" else a


def _numbers(a: Any, where: Any) -> Any:
    """The mask of the elements that count."""
    if a.dtype.kind != "f":
        return where
    return ~ops.isnan(a) if where is True else ~ops.isnan(a) & where


def _with_nan_as(fill: float, function: Translation) -> Translation:
    def translation(a: Any, *arguments: Any, **options: Any) -> Any:
        return function(_replaced(a, fill), *arguments, **options)

    return translation


translates(np.nansum)(_with_nan_as(0, sum))
translates(np.nanprod)(_with_nan_as(1, prod))
translates(np.nancumsum)(_with_nan_as(0, ops.cumsum))
translates(np.nancumprod)(_with_nan_as(1, ops.cumprod))
translates(np.nanargmax)(_with_nan_as(-math.inf, ops.argmax))
translates(np.nanargmin)(_with_nan_as(math.inf, ops.argmin))


def _extreme(function: Translation, fill: float) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        result = function(_replaced(a, fill), axis, out, keepdims, initial, where)
        if a.dtype.kind != "f" or initial is not None:
            return result
        has_number = ops.max(~ops.isnan(a), axis, keepdims=keepdims)
        return result._like(ops.where(has_number, result, math.nan), "K")

    return translation


def _running(extreme: str, fill: float) -> Translation:
    def translation(array: Any, axis: int = 0) -> Any:
        result = ops.accumulate(_replaced(array, fill), extreme, axis)
        if array.dtype.kind != "f":
            return result
        return ops.where(ops.accumulate(~ops.isnan(array), "max", axis), result, math.nan)

    return translation


_nanmax = translates(np.nanmax)(_extreme(max, -math.inf))
_nanmin = translates(np.nanmin)(_extreme(min, math.inf))
translates((np.fmax, "reduce"))(lambda array, axis=0, **options: _nanmax(array, axis, **options))
translates((np.fmin, "reduce"))(lambda array, axis=0, **options: _nanmin(array, axis, **options))
translates((np.fmax, "accumulate"))(_running("max", -math.inf))
translates((np.fmin, "accumulate"))(_running("min", math.inf))


@translates(np.nanmean)
def _nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    return mean(a, axis, dtype, out, keepdims, where=_numbers(a, where))


translates(np.nanvar)(spread(lambda x: x, _numbers))
translates(np.nanstd)(spread(ops.sqrt, _numbers))
