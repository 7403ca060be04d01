"""Kernels for NumPy's functions that are best sized by real arrays.

Such a step is a break. After that, the result's shape, or the edges or the ranks that are wanted,
can be found first. A kernel then takes those at run time, so that all of them share its plan.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from sketch import ops
from sketch.imaging import programs
from sketch.ir.graph import Array, Sort
from sketch.numpy_api import counting, ordering
from sketch.numpy_api.binning import Bins, binned_counts, bins_for
from sketch.numpy_api.table import count_along
from sketch.ops.builder import index_type, replaced
from sketch.tensor import Tensor
from sketch.tensor_info import MAX_RANK
from sketch.tracing.tape import costs
from sketch.tracing.tape.calls import member
from sketch.tracing.tape.elements import KERNEL_TYPES

# NumPy is so quick at two things that a kernel needs this many elements to gain: finding the true
# places of a list, and picking single elements by a mask in which under one in so many is true.
_HUGE, _SPARSE = 1 << 20, 32
_SAMPLED = 256


class SizedCall(NamedTuple):
    """A call that a kernel is to make."""

    run: Callable[[], Any]
    # About how many elements NumPy would pass over.
    work: int
    # Whether the result may have other bits than NumPy's.
    is_inexact: bool = False


def job_for(
    function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> SizedCall | None:
    """Returns the job for a call of one of the `PLANNERS` on arrays, if a kernel is quicker."""
    if not any(map(_is_large, (*arguments, *keywords.values()))):
        return None
    try:
        return PLANNERS[id(function)](*arguments, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        # Whatever is wrong with the call, it is for NumPy to say.
        return None


def _is_large(array: Any) -> bool:
    return type(array) is ndarray and array.size >= costs.LARGE_WORK


def _are_plain(*arrays: Any) -> bool:
    """Returns whether kernels can read each of them as it is. None is an array left out."""
    given = [each for each in arrays if each is not None]
    if any(type(each) is not ndarray or each.dtype not in KERNEL_TYPES for each in given):
        return False
    return all(x.flags.c_contiguous and x.size > 0 and x.ndim < MAX_RANK for x in given)


def _flat(*arrays: Array | None) -> list[Array]:
    return [each.reshape(-1) for each in arrays if each is not None]


# Counting


def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> SizedCall | None:
    if not _are_plain(x, weights):
        return None
    least, work = counting.check_bincount(x, weights, minlength), costs.DIRECT_PASSES * x.size
    # A sample mostly shows that the table is too long, and spares a pass that NumPy would repeat.
    for part in (x[:: x.size // _SAMPLED], x):
        # Read as unsigned, a negative element is the highest, so one pass finds both ends.
        highest = int(part.any() if x.dtype == bool else part.view(f"u{x.itemsize}").max())
        is_negative = x.dtype.kind == "i" and highest > np.iinfo(x.dtype).max
        length = max(least, highest + 1)
        # Finding the length is half of the work, which a kernel does not save.
        if is_negative or costs.is_sparse(work // 2, length):
            return None
    kernel = _counts if weights is None else _weighted_counts
    run = functools.partial(programs.run, kernel, _flat(x, weights), [length])
    return SizedCall(lambda: run()[0], work, weights is not None)


def _counts(x: Tensor, length: int) -> tuple[Tensor]:
    return (counting.bin_totals(x, None, length),)


def _weighted_counts(x: Tensor, weights: Tensor, length: int) -> tuple[Tensor]:
    return (counting.bin_totals(x, weights, length),)


def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> SizedCall | None:
    if not _are_plain(a, weights) or isinstance(bins, str):
        return None
    counting.check_histogram(a, weights)
    ends = (a.min(), a.max()) if range is None and not np.ndim(bins) else range
    edges, (method, *tables) = bins_for(a.dtype, bins, ends)
    work = costs.HISTOGRAM_PASSES * a.size
    is_searching = method == "search" and weights is None and a.itemsize > 1
    if costs.is_sparse(work, len(edges)) or (
        is_searching and costs.is_long_search(len(edges), a.size)
    ):
        return None
    arrays = [*_flat(a, weights), *(each for each in tables if each is not None)]

    def run() -> tuple[Array, Array]:
        (counts,) = programs.run(_binned, arrays, settings=(method, weights is not None))
        return counting.as_density(counts, edges) if density else counts, edges

    return SizedCall(run, work, weights is not None)


def _binned(a: Tensor, *rest: Any) -> tuple[Tensor]:
    *tables, method, has_weights = rest
    weights = tables.pop(0) if has_weights else None
    return (binned_counts(a, weights, Bins(method, *tables)),)


# Picking by a mask


def _subscript(x: Any, key: Any) -> SizedCall | None:
    mask = key[0] if type(key) is tuple and len(key) == 1 else key
    is_mask = type(mask) is ndarray and mask.dtype == bool
    if not (is_mask and _is_large(mask) and _are_plain(x, mask)):
        return None
    if x.shape[: mask.ndim] != mask.shape or not (count := int(np.count_nonzero(mask))):
        return None
    if x.ndim == mask.ndim and x.size < _HUGE and _SPARSE * count < x.size:
        return None
    arrays = [x.reshape(-1, *x.shape[mask.ndim :]), mask.reshape(-1)]
    return SizedCall(lambda: programs.run(_picked, arrays, [count])[0], costs.MASK_PASSES * x.size)


def _picked(x: Tensor, mask: Tensor, count: int) -> tuple[Tensor]:
    return (ops.masked_elements(x, mask, count),)


def _compress(condition: Any, a: Any, axis: Any = None) -> SizedCall | None:
    is_first_axis = axis is None or (type(axis) is int and axis == 0)
    if not _are_plain(condition, a) or condition.ndim != 1 or not is_first_axis:
        return None
    return _subscript(a.reshape(-1) if axis is None else a, condition)


def _extract(condition: Any, arr: Any) -> SizedCall | None:
    return (
        _subscript(arr.reshape(-1), condition.reshape(-1)) if _are_plain(condition, arr) else None
    )


def _places(a: Any, finish: Callable[..., Any]) -> SizedCall | None:
    """Returns a job that gives `finish` the places of the true elements, in a row for each axis."""
    if not _are_plain(a) or (a.ndim == 1 and a.dtype == bool and a.size < _HUGE):
        return None
    mask = a.astype(bool, copy=False)
    if not (count := int(np.count_nonzero(mask))):
        return None
    run = functools.partial(programs.run, _true_places, [mask], [count])
    return SizedCall(lambda: finish(*run()), costs.MASK_PASSES * a.size)


def _true_places(mask: Tensor, count: int) -> tuple[Tensor, ...]:
    return tuple(ops.true_places(mask, count, axis) for axis in range(mask.ndim))


def _nonzero(a: Any) -> SizedCall | None:
    return _places(a, lambda *rows: rows)


def _where(condition: Any, /) -> SizedCall | None:
    return _nonzero(condition)


def _flatnonzero(a: Any) -> SizedCall | None:
    return _places(a.reshape(-1), lambda row: row) if _are_plain(a) else None


def _argwhere(a: Any) -> SizedCall | None:
    return _places(a, lambda *rows: np.transpose(rows))


# Medians and quantiles


def _order_statistics(function: Any) -> Callable[..., SizedCall | None]:
    translation = ordering.with_selection(function, _select_ranks)
    signature = inspect.signature(translation)

    def planner(*arguments: Any, **keywords: Any) -> SizedCall | None:
        given = signature.bind(*arguments, **keywords).arguments
        a, method = given.pop("a"), given.get("method", "linear")
        if not _is_large(a) or a.dtype not in KERNEL_TYPES or a.ndim >= MAX_RANK:
            return None
        if given.get("out") is not None or given.get("weights") is not None:
            return None
        # NumPy raises for a bad argument.
        function(np.ones((1,) * a.ndim, a.dtype), **given)
        axis = given.get("axis")
        if method not in ordering.METHODS or count_along(a, axis) <= Sort.LONGEST:
            return None
        if ordering.scrambles_axes(function, a, given.get("q"), axis):
            return None
        return SizedCall(lambda: translation(a, **given), costs.SELECTION_PASSES * a.size)

    return planner


def _select_ranks(lists: Array, ranks: Array, axis: int) -> Array:
    shape = replaced(lists.shape, axis, ranks.shape[axis])
    table = np.broadcast_to(ranks, shape).astype(index_type(lists.shape[axis]), "C")
    if lists.size == len(lists):
        # The same plan then serves any rank of array.
        return programs.run(_at_ranks, _flat(lists, table), settings=(axis,))[0].reshape(shape)
    return programs.run(_at_ranks, [lists, table], settings=(axis,))[0]


def _at_ranks(lists: Tensor, ranks: Tensor, axis: int) -> tuple[Tensor]:
    return (ops.select_ranks(lists, ranks, axis),)


# By the id of each function, what takes its arguments and returns a job, or None for NumPy.
PLANNERS: dict[int, Callable[..., SizedCall | None]] = {
    id(np.bincount): _bincount,
    id(np.histogram): _histogram,
    id(operator.getitem): _subscript,
    id(np.compress): _compress,
    id(member("compress")): lambda a, /, condition, axis=None: _compress(condition, a, axis),
    id(np.extract): _extract,
    id(np.nonzero): _nonzero,
    id(member("nonzero")): lambda a, /: _nonzero(a),
    id(np.where): _where,
    id(np.flatnonzero): _flatnonzero,
    id(np.argwhere): _argwhere,
    **{id(function): _order_statistics(function) for function in ordering.SELECTING},
}
