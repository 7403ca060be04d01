"""Counts by bin, where their number is known while recording."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import UnsupportedCall, ValidationError
from sketch.numpy_api.binning import Bins, binned_counts, bins_for
from sketch.numpy_api.table import ask_numpy, holds_tensor, required, tensors, translates
from sketch.ops.attributes import integer, plain, refusal
from sketch.plan.ranges import value_range


def check_bincount(x: Any, weights: Any, minlength: Any) -> int:
    """Refuses the arrays or tensors that NumPy would for their types and shapes.

    Returns `minlength` as an integer.
    """
    if x.ndim != 1 or not x.size or (weights is not None and weights.shape != x.shape):
        raise refusal("x.shape", x.shape, "that of one list, not empty, and that of any weights")
    if x.dtype.kind == "f":
        raise UnsupportedCall(f"x is {x.dtype}, but must be integers; use .astype(int)")
    ask_numpy(np.bincount, np.zeros(1, x.dtype))
    return integer("minlength", plain(minlength), 0, 2**62)


def bin_totals(x: Any, weights: Any, length: int) -> Any:
    """Returns `np.bincount` of a tensor whose elements all lie from 0 to under `length`."""
    return ops.tally(x, None if weights is None else weights.astype("float64"), length)


@translates(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, weights = (x, None) if weights is None else tensors(x, weights)
    length = check_bincount(x, weights, minlength)
    # A recorded step serves for other floats too, so the result's length must not rest on those.
    low, high = value_range(x._value.node, through_floats=False)
    if high >= length:
        raise ValidationError(
            f"its result's length depends on the data, since x may reach minlength={length}; "
            "pass minlength=n, and bound the integers with np.minimum(x, n - 1) or x % n"
        )
    if low < 0:
        x = required(x, x >= 0, "bincount", "bin {value} is negative; clip it first")
    return bin_totals(x, weights, length)


def check_histogram(a: Any, weights: Any) -> None:
    """Refuses the arrays or tensors whose histogram has no kernel."""
    if a.dtype.kind == "b" or not a.size:
        raise refusal("a", a, "numbers, and not empty; count a mask with np.count_nonzero")
    if weights is not None and (weights.shape != a.shape or weights.dtype.char not in "fd"):
        raise refusal("weights", weights, f"float32 or float64, and of shape {a.shape}")


def as_density(counts: Any, edges: Any) -> Any:
    return counts / np.diff(edges).astype("float64") / counts.sum()


@translates(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    a = tensors(a, *(each for each in (bins, weights) if holds_tensor(each)))[0]
    weights = None if weights is None else tensors(a, weights)[1]
    check_histogram(a, weights)
    if holds_tensor(bins):
        edges = tensors(bins)[0]
        found = _computed_bins(a, edges)
    elif isinstance(bins, str) or (not np.ndim(bins) and (range is None or holds_tensor(range))):
        raise ValidationError(
            "its edges depend on the data; pass the edges, or a count and two numbers as range="
        )
    else:
        known, found = bins_for(a.dtype, bins, range)
        edges = tensors(a, known)[1]
    counts = binned_counts(a, weights, found)
    return as_density(counts, edges) if density else counts, edges


def _computed_bins(a: Any, edges: Any) -> Bins:
    if edges.ndim != 1 or edges.size < 2:
        raise refusal("bins", edges, "two or more edges, or a Python integer")
    if a.dtype.kind != "f" and edges.dtype.kind != "f" and "uint64" in (a.dtype, edges.dtype):
        raise refusal("bins.dtype", edges.dtype.name, "a float type beside uint64 elements")
    rises = (edges[:-1] <= edges[1:]).all()
    rule = "bins must be in ascending order, with no NaN; sort them first"
    edges = required(edges, rises, "histogram", rule).astype(np.result_type(a.dtype, edges.dtype))
    return Bins("search", edges)
