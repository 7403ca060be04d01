"""Finds the bin of a histogram that each element lies in, exactly as its edges say."""

from typing import Any, Literal, NamedTuple

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.ir.graph import Array, DType
from sketch.numpy_api.table import ask_numpy, tensors

# A float64 holds every integer under this.
_EXACT_INTEGERS = 2**53
# An edge may lie this many bins from where even ones would put it.
_MOST_DRIFT = 0.25
# NumPy's own guess of a bin is sure to be near enough while its rounding is this many bins.
_MOST_ROUNDING = 0.1


class Bins(NamedTuple):
    """The way to find an element's bin, and the arrays or tensors that it takes."""

    # A guess of the nearest edge, which is then computed or loaded; or else a search among all.
    method: Literal["formula", "load", "search"]
    # In the type that elements are compared in.
    edges: Any
    # For a guess, the number of bins in a unit.
    scale: Any = None
    # For a formula, edge `i` is `i * step + start`, computed in the type of these two.
    step: Any = None
    start: Any = None


def bins_for(dtype: DType, bins: Any, ends: Any) -> tuple[Array, Bins]:
    """Returns NumPy's edges for elements of a type, and the way to find a bin between them.

    `bins` are edges, or else a count of even bins between the two `ends`.
    """
    edges = ask_numpy(np.histogram_bin_edges, np.empty(0, dtype), bins, ends)
    common = np.result_type(dtype, edges.dtype) if edges.dtype.kind in "iuf" else None
    if common is None or common.itemsize > 8 or len(edges) < 2 or np.isnan(edges).any():
        raise ValidationError("bins must be two or more real edges, with no NaN among them")
    is_whole = dtype.kind != "f" and edges.dtype.kind != "f"
    if is_whole and max(-int(edges[0]), int(edges[-1])) >= _EXACT_INTEGERS:
        raise ValidationError("edges of 2**53 or more would be rounded; subtract an offset first")
    compared = np.dtype("float64") if is_whole else np.promote_types(common, "float32")
    with np.errstate(all="ignore"):
        found = _with_guess(edges.astype(compared))
    if not np.ndim(bins):
        is_fine = len(edges) * float(np.finfo(edges.dtype).eps) > _MOST_ROUNDING
        pairs = zip(ends, edges[[0, -1]], strict=True)
        if found is None or is_fine or not all(_is_edge(dtype, *each) for each in pairs):
            raise ValidationError(
                f"{edges.dtype} is too coarse for {bins} even bins over {tuple(ends)}; "
                "pass the edges themselves, or cast the elements to float64"
            )
    return edges, found or Bins("search", edges.astype(compared))


def _is_edge(dtype: DType, end: Any, edge: Any) -> bool:
    """Returns whether comparing an element with an end of the range is comparing it with `edge`."""
    compared = np.result_type(dtype, end)
    if compared.kind == "f":
        return bool(float(compared.type(end)) == float(edge))
    return bool(int(end) == float(edge) and abs(int(end)) < _EXACT_INTEGERS)


def _with_guess(edges: Array) -> Bins | None:
    """Returns the way for edges that are nearly even, or None for any others."""
    count, real = len(edges) - 1, edges.dtype.type
    scale = real(count) / (edges[-1] - edges[0])
    # The guess rises with the element, so being near at each edge proves it near between them.
    drift = np.abs((edges - edges[0]) * scale - np.arange(count + 1))
    if count * np.finfo(real).eps > _MOST_ROUNDING or not (drift < _MOST_DRIFT).all():
        return None
    # The ends of a range of float64 may have been rounded to give these edges.
    written = [np.float64(str(each)) for each in edges[[0, -1]]]
    for first, last in [edges[[0, -1]].astype(each) for each in ("float32", "float64")] + [written]:
        step = (last - first) / count
        computed = (np.arange(count, dtype=step.dtype) * step + first).astype(real)
        # No element's bin depends on how it compares with the last edge.
        if np.array_equal(computed, edges[:-1]):
            return Bins("formula", edges, *map(np.asarray, (scale, step, first)))
    return Bins("load", edges, np.asarray(scale))


def binned_counts(a: Any, weights: Any, bins: Bins) -> Any:
    """Returns the number of a tensor's elements in each bin, or else the sum of their weights."""
    dtype = "int64" if weights is None else weights.dtype
    if a.itemsize == 1 and weights is None:
        # Counting the bytes first leaves only 256 values to find the bins of.
        a, weights = tensors(a, np.arange(256, dtype="uint8").view(a.dtype))[1], _byte_counts(a)
    return ops.tally(_bin_of(a, bins), weights, bins.edges.size - 1).astype(dtype)


def _byte_counts(a: Any) -> Any:
    return ops.tally(a.astype("uint8"), None, 256)


def _bin_of(a: Any, bins: Bins) -> Any:
    """Returns each element's bin, or -1 for one that is in none."""
    method, edges, scale, step, start = bins
    x, count = a.astype(edges.dtype), edges.size - 1
    is_inside = (x >= edges[0]) & (x <= edges[-1])
    if method == "search":
        return ops.where(is_inside, ops.searchsorted(edges[1:-1], x, "right"), -1)
    nearest = ops.rint((x - edges[0]) * scale)
    if method == "formula":
        edge = (nearest.astype(step.dtype) * step + start).astype(edges.dtype)
    else:
        edge = ops.take(edges, nearest.astype("int32"), mode="clip")
    # The last bin holds its upper edge too.
    found = ops.where((x < edge) | (nearest >= count), nearest - 1, nearest)
    return ops.where(is_inside, found, -1).astype("int32" if count < 2**31 else "int64")
