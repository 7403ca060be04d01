"""Sorting, medians and quantiles, along axes of up to 64 elements."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.numpy_api.table import (
    Translation,
    as_float,
    ask_numpy,
    axes_of,
    count_along,
    holds_tensor,
    one_of,
    tensors,
    translates,
)
from sketch.ops.attributes import no_out, refusal


def _sorting(function: Any, op: Translation) -> Translation:
    def translation(
        a: Any,
        axis: int | None = -1,
        kind: str | None = None,
        order: None = None,
        *,
        stable: bool | None = None,
        descending: bool | None = None,
    ) -> Any:
        # Every kind is stable here, but NumPy refuses some combinations.
        ask_numpy(function, np.zeros(1), kind=kind, order=order, stable=stable)
        a = a.ravel() if function is np.argsort and not a.ndim else a
        if not descending:
            return op(a, axis)
        # These reverse the order of numbers, and leave NaN last.
        flipped = ops.negative if a.dtype.kind == "f" else ops.invert
        return flipped(op(flipped(a), axis)) if function is np.sort else op(flipped(a), axis)

    return translation


translates(np.sort)(_sorting(np.sort, ops.sort))
translates(np.argsort)(_sorting(np.argsort, ops.argsort))

# Each moves a position among the ranks.
_METHODS: dict[str, Translation] = {
    "linear": lambda position: position,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda position: (np.floor(position) + np.ceil(position)) / 2,
}


def _ranks(a: Any, axes: tuple[int, ...], skips_nan: bool) -> tuple[Any, Translation]:
    """The last rank, and a function that gives the element at a rank. Both keep the axes."""
    count = count_along(a, axes)
    if not (skips_nan and a.dtype.kind == "f"):
        return count - 1, lambda rank: ops.order_statistic(a, int(rank), axes)
    last = ops.maximum(ops.sum(~ops.isnan(a), axes, "int32", keepdims=True) - 1, 0)
    lists = np.moveaxis(a, axes, range(len(axes))).reshape(count, *last.shape)
    ordered = ops.sort(lists, 0)
    return last, lambda rank: ops.take_along_axis(ordered, rank.astype("int32")[None], 0)[0, ...]


def _of_nothing(function: Any, a: Any, *arguments: Any, **options: Any) -> Any:
    """For an empty tensor NumPy can give the result now, or raise as its version does."""
    result = ask_numpy(function, np.empty(a.shape, a.dtype), *arguments, **options)
    return tensors(a, result)[1][()]


def _finished(result: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    # A reduction over axes of length 1 drops them, and gives a scalar where NumPy does.
    return ops.max(result, axes, keepdims=keepdims)


def _median(function: Any, skips_nan: bool) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Any:
        no_out(out)
        if not a.size:
            return _of_nothing(function, a, axis, keepdims=keepdims)
        axes = axes_of(a, axis)
        last, at = _ranks(a, axes, skips_nan)
        result = low = as_float(at(last // 2))
        if not isinstance(last, int) or last % 2:
            wide = np.promote_types(low.dtype, "float32")
            result = ((low.astype(wide) + at((last + 1) // 2).astype(wide)) / 2).astype(low.dtype)
            result = result if isinstance(last, int) else ops.where(last % 2, result, low)
        return _finished(result, axes, keepdims)

    return translation


def _quantile(function: Any, whole: int, skips_nan: bool) -> Translation:
    def translation(
        a: Any,
        q: Any,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: None = None,
    ) -> Any:
        no_out(out)
        moved = _METHODS[one_of("method", method, _METHODS)]
        if weights is not None:
            raise refusal("weights", weights, "left out; repeat the elements with np.repeat")
        if holds_tensor(q):
            raise refusal("q", q, f"a number or a list of numbers from 0 to {whole}")
        if not a.size:
            return _of_nothing(function, a, q, axis, method=method, keepdims=keepdims)
        # For some q and methods NumPy picks an element. Otherwise it interpolates, which makes
        # floats of integers and NaN of an infinity, even where the position is a whole number.
        sample = np.full(1, np.inf if a.dtype.kind == "f" else 1, a.dtype)
        trial = ask_numpy(function, sample, q, method=method)
        dtype, interpolates = trial.dtype, trial.dtype != a.dtype or np.isnan(trial).any()
        shares, axes = np.asarray(q if whole == 1 else np.divide(q, whole)), axes_of(a, axis)
        last, at = _ranks(a, axes, skips_nan)
        # Positions are rounded as NumPy's are, since that can decide which element is nearest.
        real = "float32" if shares.dtype == "float32" else "float64"
        last = (np.asarray(last) if isinstance(last, int) else last).astype(real)
        results = []
        for share in shares.astype(real).flat if shares.size else [0]:
            position = moved(last * share)
            result = at(np.floor(position))
            if interpolates:
                high = at(np.minimum(np.floor(position) + 1, last))
                result = _between(result, high, position - np.floor(position), dtype)
            results.append(_finished(result, axes, keepdims))
        if not shares.ndim:
            return results[0]
        return np.stack(results)[: shares.size].reshape(shares.shape + results[0].shape)

    return translation


def _between(low: Any, high: Any, share: Any, dtype: Any) -> Any:
    """From the nearer end, as NumPy does it. Its gap is in the elements' type, and may wrap."""
    gap, is_past_half = (high - low).astype(dtype), share >= 0.5
    near, far = (np.astype(np.copy(x), dtype) for x in (share, 1 - share))
    return ops.where(is_past_half, high.astype(dtype) - gap * far, low.astype(dtype) + gap * near)


translates(np.median)(_median(np.median, skips_nan=False))
translates(np.nanmedian)(_median(np.nanmedian, skips_nan=True))
translates(np.quantile)(_quantile(np.quantile, 1, skips_nan=False))
translates(np.nanquantile)(_quantile(np.nanquantile, 1, skips_nan=True))
translates(np.percentile)(_quantile(np.percentile, 100, skips_nan=False))
translates(np.nanpercentile)(_quantile(np.nanpercentile, 100, skips_nan=True))
