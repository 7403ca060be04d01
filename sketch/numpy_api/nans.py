"""Reductions that leave NaN out."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.numpy_api.filling import initial_value
from sketch.numpy_api.reductions import (
    max,
    mean,
    min,
    prod,
    spread,
    sum,
    translates_accumulate,
    translates_reduce,
)
from sketch.numpy_api.table import Translation, required, tensors, translates
from sketch.ops.base import Function
from sketch.protocols import as_mask


def _replaced(a: Any, fill: float) -> Any:
    return ops.where(ops.isnan(a), fill, a) if a.dtype.kind == "f" else a


def _numbers(a: Any, where: Any) -> Any:
    """The mask of the elements that count."""
    if a.dtype.kind != "f":
        return where
    return (
        ~ops.isnan(a)
        if where is True
        else ~ops.isnan(a) & ops.broadcast_to(tensors(a, as_mask(where))[1], a.shape)
    )


def _with_nan_as(fill: float, function: Translation) -> Translation:
    def translation(a: Any, *arguments: Any, **options: Any) -> Any:
        return function(_replaced(a, fill), *arguments, **options)

    return translation


translates(np.nansum)(_with_nan_as(0, sum))
translates(np.nanprod)(_with_nan_as(1, prod))
translates(np.nancumsum)(_with_nan_as(0, ops.cumsum))
translates(np.nancumprod)(_with_nan_as(1, ops.cumprod))


def _place(find: Function, fill: float) -> Translation:
    def translation(a: Any, axis: Any = None, out: None = None, *, keepdims: bool = False) -> Any:
        place = find(_replaced(a, fill), axis, out, keepdims=keepdims)
        if a.dtype.kind != "f":
            return place
        has_number = ops.max(~ops.isnan(a), axis, keepdims=keepdims)
        rule = "a slice holds nothing but NaN; replace NaN first, as np.nan_to_num does"
        return place._like(required(place, has_number, f"nan{find.name}", rule), "K")

    return translation


translates(np.nanargmax)(_place(ops.argmax, -math.inf))
translates(np.nanargmin)(_place(ops.argmin, math.inf))


def _extreme(function: Translation, fill: float) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        if a.dtype.kind != "f":
            return function(a, axis, out, keepdims, initial, where)
        a = tensors(a, where)[0]
        start = None if initial is None else initial_value(initial, a.dtype, a)
        number = None if start is None else _replaced(start, fill)
        result = function(_replaced(a, fill), axis, out, keepdims, number, where)
        has_number = np.any(_numbers(a, where), axis, keepdims=keepdims)
        has_number = has_number if start is None else has_number | ~ops.isnan(start)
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
translates_reduce(np.fmax, _nanmax)
translates_reduce(np.fmin, _nanmin)
translates_accumulate(np.fmax, _running("max", -math.inf))
translates_accumulate(np.fmin, _running("min", math.inf))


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
