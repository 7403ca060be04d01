"""Ops that store or combine updates at given indices."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from sketch import ops
from sketch.ir.graph import Array
from sketch.onnx.lowerings.gathering import require_inside
from sketch.onnx.lowerings.precision import cast
from sketch.onnx.table import Context, axis_of, lowers, require
from sketch.ops.attributes import MAX_INDICES
from sketch.ops.gathering import INDEX
from sketch.ops.indexing import read_indices
from sketch.tensor import Tensor

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_COMBINES = {"none": "assign", "add": "sum", "mul": "product", "max": "max", "min": "min"}
# From this opset on, a plain scatter may not name a place twice. Earlier ones advise against it.
_FORBIDS_REPEATS = 29
_REPEATED = "its indices name a place twice; remove the repeats, or give it a reduction"
# No sum of float64 overflows once its terms are scaled by this.
_SMALL = 2.0**-64


@lowers("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none", node: Context
) -> Tensor:
    require(
        indices.ndim
        and indices.shape[-1] <= x.ndim
        and updates.shape == indices.shape[:-1] + x.shape[indices.shape[-1] :],
        f"indices of shape {indices.shape} and updates of {updates.shape} do not fit {x.shape}",
    )
    if places := [indices[..., at] for at in range(indices.shape[-1])]:
        return _scattered(x, places, updates, reduction, node)
    # Each update is meant for all of x.
    zeros = node.filled(indices.shape[:-1], np.zeros((), np.int32))
    return _scattered(x[None], [zeros], updates, reduction, node)[0]


@lowers("Scatter")
@lowers("ScatterElements")
def scatter_elements(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int,
    reduction: Reduction = "none",
    node: Context,
) -> Tensor:
    axis = axis_of(axis, x.ndim)
    require_inside(indices.shape, x.shape, axis)
    require(updates.shape == indices.shape, f"updates must have shape {indices.shape}")
    lengths = enumerate(indices.shape)
    places = [indices if at == axis else node.counting(n, at, x.ndim) for at, n in lengths]
    return _scattered(x, places, updates, reduction, node)


def _scattered(
    x: Tensor, places: Sequence[Tensor], updates: Tensor, reduction: Reduction, node: Context
) -> Tensor:
    """Returns x with the updates at `places`, which are indices into its first axes."""
    lengths = x.shape[: len(places)]
    is_known = all(map(node.known.is_constant, places)) and math.prod(lengths) <= MAX_INDICES
    if reduction == "none" and is_known and math.prod(x.shape[len(places) :]) == 1:
        return _as_gather(x, [node.known.require(at, "indices") for at in places], updates, node)
    if reduction == "mean":
        return _means(x, places, updates, node)
    if reduction == "none" and node.opset >= _FORBIDS_REPEATS:
        counts = _counts(lengths, places, node)
        ops.check(counts, counts <= 2, f"{node.label}: {_REPEATED}")
    return _combined(x, places, updates, _COMBINES[reduction])


def _combined(x: Tensor, places: Sequence[Tensor], updates: Tensor | int, combine: str) -> Tensor:
    result: Tensor = ops.scatter([x, updates, *places], (INDEX,) * len(places), combine)
    return result


def _counts(lengths: tuple[int, ...], places: Sequence[Tensor], node: Context) -> Tensor:
    """Returns the number of values for each place, counting the one that it holds."""
    return _combined(node.filled(lengths, np.ones((), np.int64)), places, 1, "sum")


def _means(x: Tensor, places: Sequence[Tensor], updates: Tensor, node: Context) -> Tensor:
    """Returns the mean of each element and its updates. That of integers is rounded down."""
    require(x.dtype != bool, "reduction='mean' takes no bool tensors; use 'max' or 'min'")
    counts = _counts(x.shape[: len(places)], places, node)
    spread = (..., *[None] * (x.ndim - len(places)))
    if x.dtype.kind == "f":
        wide, added = cast(x, np.float64), cast(updates, np.float64)
        means = _combined(wide, places, added, "sum") / counts[spread]
        if x.dtype == np.float64:
            scaled = _combined(wide * _SMALL, places, added * _SMALL, "sum") / counts[spread]
            means = ops.where(ops.abs(means) < np.inf, means, scaled / _SMALL)
        return cast(means, x.dtype)
    # The sum itself could overflow, so quotients and remainders are added up apart.
    dtype = np.dtype(f"{x.dtype.kind}8")
    counts, wide, added = (cast(each, dtype) for each in (counts, x, updates))
    own, theirs = counts[spread], counts[tuple(places)][spread]
    quotients = _combined(wide // own, places, added // theirs, "sum")
    remainders = _combined(wide % own, places, added % theirs, "sum")
    return cast(quotients + remainders // own, x.dtype)


def _as_gather(x: Tensor, places: list[Array], updates: Tensor, node: Context) -> Tensor:
    """Picks each element from x or from the updates, by a table that is made now.

    For single elements that is quicker than a scatter, and for whole rows it is slower.
    """
    lengths = x.shape[: len(places)]
    at = np.broadcast_arrays(*map(read_indices, places, lengths))
    if not updates.size:
        return x
    count, new = x.size, updates.size
    sources = np.arange(count, dtype=np.int32).reshape(lengths)
    sources[tuple(each.ravel() for each in at)] = count + np.arange(new)
    require(node.opset < _FORBIDS_REPEATS or np.count_nonzero(sources >= count) == new, _REPEATED)
    both = ops.concatenate([ops.reshape(x, count), ops.reshape(updates, new)])
    return ops.take(both, node.sketch.constant(sources.reshape(x.shape)), axis=0)
