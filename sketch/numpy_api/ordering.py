"""Sorting along axes of up to 64 elements, and medians and quantiles along any."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.ir.graph import Sort
from sketch.numpy_api.table import (
    Translation,
    as_float,
    ask_numpy,
    axes_of,
    count_along,
    holds_tensor,
    one_of,
    required,
    tensors,
    translates,
)
from sketch.ops.attributes import no_out, refusal
from sketch.ops.builder import index_type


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
METHODS: dict[str, Translation] = {
    "linear": lambda position: position,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda position: (np.floor(position) + np.ceil(position)) / 2,
}


class _Lists(NamedTuple):
    """The lists of elements whose ranks are wanted. Ranks and elements keep the array's axes."""

    # The last rank of each, as a number or a tensor.
    last: Any
    # Returns a list of the elements at each of its arguments, or NaN for a list that has one.
    at: Translation
    # If ranks may have one more axis in front, which takes many in one selection: the others.
    rank: int | None = None


def _lists(a: Any, axes: tuple[int, ...], skips_nan: bool, select: Translation) -> _Lists:
    count, skips_nan = count_along(a, axes), skips_nan and a.dtype.kind == "f"
    is_short = count <= Sort.LONGEST
    if is_short and not skips_nan:
        return _Lists(count - 1, lambda *x: [ops.order_statistic(a, int(k), axes) for k in x])
    kept = tuple(1 if axis in axes else length for axis, length in enumerate(a.shape))
    last: Any = count - 1
    if skips_nan:
        last = np.maximum(np.sum(~np.isnan(a), axes, index_type(count), keepdims=True) - 1, 0)
    lists = np.moveaxis(a, axes, range(len(axes))).reshape(count, *kept)
    if not is_short:
        has_nan = a.dtype.kind == "f" and not skips_nan
        return _selected(lambda ranks: select(lists, ranks, 0), a.ndim, last, has_nan)
    ordered = ops.sort(lists, 0)
    return _Lists(
        last,
        lambda *x: [ops.take_along_axis(ordered, k.astype("int32")[None], 0)[0, ...] for k in x],
    )


def _masked_lists(a: Any, mask: Any) -> tuple[_Lists, Any]:
    """Returns the one list `a[mask]`, whose ranks have no axes, and whether it has any element."""
    a, mask = tensors(a, mask)
    if not a.size:
        raise ValidationError("the array is empty; pass one that has elements")
    mask = ops.broadcast_to(mask, a.shape)
    count = ops.sum(mask, None, index_type(a.size))
    last, has_nan = ops.maximum(count - 1, 0), a.dtype.kind == "f"
    return _selected(lambda ranks: ops.select_masked(a, mask, ranks), 0, last, has_nan), count > 0


def _selected(select: Translation, rank: int, last: Any, has_nan: bool) -> _Lists:
    """Returns lists of any length. `select` takes ranks with one more axis than `rank`."""

    def at(*ranks: Any) -> list[Any]:
        # A NaN comes last, so that rank tells whether there is one.
        given = [x if holds_tensor(x) else np.asarray(x) for x in (*ranks, *[last] * has_nan)]
        rows = [x.astype("int64")[(None,) * (rank + 1 - x.ndim)] for x in given]
        found, ends = select(np.concatenate(rows)), np.cumsum([len(x) for x in rows]).tolist()
        found = np.where(np.isnan(found[-1:]), math.nan, found) if has_nan else found
        pieces = zip(given[: len(ranks)], [0, *ends], ends, strict=False)
        return [found[start:end] if x.ndim > rank else found[start] for x, start, end in pieces]

    return _Lists(last, at, rank)


def _of_nothing(function: Any, a: Any, *arguments: Any, **options: Any) -> Any:
    """For an empty tensor NumPy can give the result now, or raise as its version does."""
    result = ask_numpy(function, np.empty(a.shape, a.dtype), *arguments, **options)
    return tensors(a, result)[1][()]


def _finished(result: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    # A reduction over axes of length 1 drops them, and gives a scalar where NumPy does.
    return np.max(result, axes, keepdims=keepdims)


def _median(function: Any, skips_nan: bool, select: Translation) -> Translation:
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
        return _finished(_middle(_lists(a, axes, skips_nan, select)), axes, keepdims)

    return translation


def _middle(lists: _Lists) -> Any:
    last = lists.last
    if isinstance(last, int) and not last % 2:
        return as_float(lists.at(last // 2)[0])
    low, high = lists.at(last // 2, (last + 1) // 2)
    low = as_float(low)
    wide = np.promote_types(low.dtype, "float32")
    result = ((low.astype(wide) + high.astype(wide)) / 2).astype(low.dtype)
    return result if isinstance(last, int) else np.where(last % 2, result, low)


def masked_median(a: Any, mask: Any) -> Any:
    """Returns `np.median(a[mask])` with no selection. The mask broadcasts to the array."""
    lists, has_any = _masked_lists(a, mask)
    return ops.where(has_any, _middle(lists), math.nan)[()]


def _quantile(function: Any, skips_nan: bool, select: Translation) -> Translation:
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
        if weights is not None:
            raise refusal("weights", weights, "left out; repeat the elements with np.repeat")
        _check_quantiles(q, method)
        if not a.size:
            return _of_nothing(function, a, q, axis, method=method, keepdims=keepdims)
        axes = axes_of(a, axis)
        if scrambles_axes(function, a, q, axis):
            raise refusal("q", q, "of one axis here, since NumPy scrambles more; pass np.ravel(q)")
        found = _at_quantiles(function, a, _lists(a, axes, skips_nan, select), q, method)
        if not isinstance(found, list):
            found = _finished(found, tuple(axis + 1 for axis in axes), keepdims)
        elif np.ndim(q):
            found = np.stack([_finished(each, axes, keepdims) for each in found])
        else:
            return _finished(found[0], axes, keepdims)
        return _in_shape_of(q, found)

    return translation


def scrambles_axes(function: Any, a: Any, q: Any, axis: Any) -> bool:
    """Returns whether NumPy may put the axes of `q` in other places than the first."""
    return function.__name__.startswith("nan") and np.ndim(q) > 1 < len(axes_of(a, axis)) < a.ndim


def masked_quantile(function: Any, a: Any, mask: Any, q: Any, method: str = "linear") -> Any:
    """Returns `function(a[mask], q, method=method)` for NumPy's quantile or its percentile."""
    _check_quantiles(q, method)
    lists, has_any = _masked_lists(a, mask)
    found = _in_shape_of(q, _at_quantiles(function, a, lists, q, method))
    # Versions of NumPy differ on an empty array.
    try:
        with warnings.catch_warnings(action="ignore"):
            of_nothing = function(np.empty(0, a.dtype), q, method=method)
    except (IndexError, ValueError) as error:
        rule = "the mask selects no element; test mask.any() first"
        return required(found, has_any, function.__name__, rule, type(error).__name__)[()]
    return ops.where(has_any, found, np.asarray(of_nothing).astype(found.dtype))[()]


def _check_quantiles(q: Any, method: str) -> None:
    one_of("method", method, METHODS)
    if holds_tensor(q):
        raise refusal("q", q, "a number or a list of numbers that is known while recording")


def _in_shape_of(q: Any, found: Any) -> Any:
    """Returns the results, which have one axis for all the quantiles, with the axes of `q`."""
    return found[: np.size(q)].reshape(np.shape(q) + found.shape[1:]) if np.ndim(q) else found[0]


def _at_quantiles(function: Any, a: Any, lists: _Lists, q: Any, method: str) -> Any:
    """Returns a list of the results, or a tensor with an axis for them if `lists` takes many."""
    # For some q and methods NumPy picks an element. Otherwise it interpolates, which makes
    # floats of integers and NaN of an infinity, even where the position is a whole number.
    sample = np.full(1, np.inf if a.dtype.kind == "f" else 1, a.dtype)
    trial = ask_numpy(function, sample, q, method=method)
    dtype, interpolates = trial.dtype, trial.dtype != a.dtype or np.isnan(trial).any()
    shares = np.asarray(q if "quantile" in function.__name__ else np.divide(q, 100))
    # Positions are rounded as NumPy's are, since that can decide which element is nearest.
    real = "float32" if shares.dtype == "float32" else "float64"
    last = (np.asarray(lists.last) if isinstance(lists.last, int) else lists.last).astype(real)
    shares = shares.astype(real).ravel() if shares.size else np.zeros(1, real)

    def at(share: Any) -> Any:
        position = METHODS[method](last * share)
        below = np.floor(position)
        if not interpolates:
            return lists.at(below)[0]
        low, high = lists.at(below, np.minimum(below + 1, last))
        return _between(low, high, position - below, dtype)

    if lists.rank is not None:
        return at(shares.reshape(-1, *[1] * lists.rank))
    return list(map(at, shares))


def _between(low: Any, high: Any, share: Any, dtype: Any) -> Any:
    """From the nearer end, as NumPy does it. Its gap is in the elements' type, and may wrap."""
    gap, is_past_half = (high - low).astype(dtype), share >= 0.5
    near, far = (np.astype(np.copy(x), dtype) for x in (share, 1 - share))
    return np.where(is_past_half, high.astype(dtype) - gap * far, low.astype(dtype) + gap * near)


SELECTING = np.median, np.nanmedian, np.quantile, np.nanquantile, np.percentile, np.nanpercentile


def with_selection(function: Any, select: Translation) -> Translation:
    """Returns one of the `SELECTING` functions, made of `select`, which is like `select_ranks`.

    Along more elements than a sort takes, it takes arrays if `select` does.
    """
    make = _median if "median" in function.__name__ else _quantile
    return make(function, function.__name__.startswith("nan"), select)


for _function in SELECTING:
    translates(_function)(with_selection(_function, ops.select_ranks))
