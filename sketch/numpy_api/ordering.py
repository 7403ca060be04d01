"""Sorting, medians and quantiles, along axes of up to 64 elements."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.numpy_api.table import Translation, as_float, axes_of, count_along, translates
from sketch.ops.attributes import choice, no_out, refusal
from sketch.tensor import Tensor

translates(np.sort)(lambda a, axis=-1, kind=None, *, stable=None: ops.sort(a, axis))
translates(np.argsort)(lambda a, axis=-1, kind=None, *, stable=None: ops.argsort(a, axis))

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
    if not (count := count_along(a, axes)):
        nothing = ops.mean(a, axes, keepdims=True)
        return 0, lambda rank: nothing
    if not (skips_nan and a.dtype.kind == "f"):
        return count - 1, lambda rank: ops.order_statistic(a, int(rank), axes)
    last = ops.maximum(ops.sum(~ops.isnan(a), axes, "int32", keepdims=True) - 1, 0)
    lists = np.moveaxis(a, axes, range(len(axes))).reshape(count, *last.shape)
    ordered = ops.sort(lists, 0)
    return last, lambda rank: ops.take_along_axis(ordered, rank.astype("int32")[None], 0)[0, ...]


def _finished(result: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    # A reduction over axes of length 1 drops them, and gives a scalar where NumPy does.
    return ops.max(result, axes, keepdims=keepdims)


def _median(skips_nan: bool) -> Translation:
    def translation(
        a: Any,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Any:
        no_out(out)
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
    ) -> Any:
        no_out(out)
        moved = _METHODS[choice("method", method, _METHODS)]
        shares = None if isinstance(q, Tensor) else np.asarray(q) / whole
        if shares is None or shares.ndim > 1 or not ((shares >= 0) & (shares <= 1)).all():
            raise refusal("q", q, f"a number or a list of numbers from 0 to {whole}")
        if a.dtype == bool:
            raise refusal("a.dtype", "bool", "a type of numbers; cast with .astype first")
        dtype, axes = function(np.ones(1, a.dtype), q, method=method).dtype, axes_of(a, axis)
        last, at = _ranks(a, axes, skips_nan)
        results = []
        for share in np.ravel(shares).tolist():
            position = moved(last * share)
            result = at(np.floor(position)).astype(dtype)
            if method in ("linear", "midpoint"):
                high = at(np.minimum(np.floor(position) + 1, last)).astype(dtype)
                result = _between(result, high, position - np.floor(position))
            results.append(_finished(result, axes, keepdims))
        return np.stack(results) if shares.ndim else results[0]

    return translation


def _between(low: Any, high: Any, share: Any) -> Any:
    """From the nearer end, as NumPy does it."""
    gap, is_past_half = high - low, share >= 0.5
    near, far = (np.astype(np.copy(x), low.dtype) for x in (share, 1 - share))
    return ops.where(is_past_half, high - gap * far, low + gap * near)


translates(np.median)(_median(skips_nan=False))
translates(np.nanmedian)(_median(skips_nan=True))
translates(np.quantile)(_quantile(np.quantile, 1, skips_nan=False))
translates(np.nanquantile)(_quantile(np.nanquantile, 1, skips_nan=True))
translates(np.percentile)(_quantile(np.percentile, 100, skips_nan=False))
translates(np.nanpercentile)(_quantile(np.nanpercentile, 100, skips_nan=True))
