"""Ops that pick elements by index, and those that find the indices."""

import math
from collections.abc import Callable

import numpy as np

from sketch import ops
from sketch.ir.graph import Array
from sketch.onnx.lowerings.indexing import along, flatten, moved
from sketch.onnx.lowerings.precision import cast, widen
from sketch.onnx.table import Context, Flag, Ints, axis_of, lower_each, lowers, require
from sketch.ops.attributes import MAX_INDICES
from sketch.ops.indexing import read_indices
from sketch.tensor import Tensor

# Up to so many known indices are planned as strides or a table. More are looked up.
_PLANNED_INDICES = 2**16
# TopK compares every pair of elements.
_MOST_RANKED = 2**16


@lowers("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int, node: Context) -> Tensor:
    is_planned = indices.size <= _PLANNED_INDICES and node.known.is_constant(indices)
    return ops.take(x, node.known.require(indices, "indices") if is_planned else indices, axis=axis)


@lowers("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim)
    _require_inside(indices.shape, x.shape, axis)
    kept = (slice(None if at == axis else length) for at, length in enumerate(indices.shape))
    return ops.take_along_axis(x[tuple(kept)], indices, axis=axis)


def _require_inside(indices: Ints, shape: Ints, axis: int) -> None:
    pairs = enumerate(zip(indices, shape, strict=False))
    require(
        len(indices) == len(shape)
        and all(own <= whole or at == axis for at, (own, whole) in pairs),
        f"indices of shape {indices} must fit within {shape} on every axis but {axis}",
    )


@lowers("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0, node: Context) -> Tensor:
    batch = x.shape[:batch_dims]
    require(
        0 <= batch_dims < indices.ndim
        and indices.shape[:batch_dims] == batch
        and 1 <= indices.shape[-1] <= x.ndim - batch_dims,
        f"indices of shape {indices.shape} must start with the {batch_dims} batch axes of "
        f"{x.shape}, and end with a count of its other axes",
    )
    leading = (node.counting(n, at, indices.ndim - 1) for at, n in enumerate(batch))
    return x[(*leading, *(indices[..., at] for at in range(indices.shape[-1])))]


@lowers("ScatterND", only={"reduction": "none"})
def scatter_nd(x: Tensor, indices: Array, updates: Tensor, *, node: Context) -> Tensor:
    require(
        indices.ndim
        and 1 <= indices.shape[-1] <= x.ndim
        and updates.shape == indices.shape[:-1] + x.shape[indices.shape[-1] :],
        f"indices of shape {indices.shape} and updates of {updates.shape} do not fit {x.shape}",
    )
    return _scattered(x, list(np.moveaxis(indices, -1, 0)), updates, node)


@lowers("Scatter")
@lowers("ScatterElements", only={"reduction": "none"})
def scatter_elements(
    x: Tensor,
    indices: Array,
    updates: Tensor,
    *,
    axis: int,
    node: Context,
) -> Tensor:
    axis = axis_of(axis, x.ndim)
    _require_inside(indices.shape, x.shape, axis)
    require(updates.shape == indices.shape, f"updates must have shape {indices.shape}")
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    return _scattered(x, [*places[:axis], indices, *places[axis + 1 :]], updates, node)


def _scattered(x: Tensor, places: list[Array], updates: Tensor, node: Context) -> Tensor:
    """Known `places` on the first axes of x turn a scatter into a gather from x and the updates."""
    lengths, rest = x.shape[: len(places)], x.shape[len(places) :]
    require(math.prod(lengths) <= MAX_INDICES, f"it takes up to 2**24 places, not {lengths}")
    at = np.broadcast_arrays(*map(read_indices, places, lengths))
    if not updates.size:
        return x
    count, new = math.prod(lengths), updates.size // math.prod(rest)
    sources = np.arange(count, dtype=np.int32).reshape(lengths)
    sources[tuple(each.ravel() for each in at)] = count + np.arange(new)
    # Earlier opsets only advise against it, and there the last update counts.
    require(
        node.opset < 29 or np.count_nonzero(sources >= count) == new,
        "its indices name a place twice; remove the repeats, or give it a reduction",
    )
    both = ops.concatenate([ops.reshape(x, (count, *rest)), ops.reshape(updates, (new, *rest))])
    return ops.take(both, node.sketch.constant(sources), axis=0)


def _place_of(find: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(x: Tensor, *, axis: int, keepdims: Flag, select_last_index: Flag = 0) -> Tensor:
        axis = axis_of(axis, x.ndim)
        if not select_last_index:
            return find(x, axis, keepdims=bool(keepdims))
        backward = x[along(axis, slice(None, None, -1))]
        return ops.subtract(x.shape[axis] - 1, find(backward, axis, keepdims=bool(keepdims)))

    return lowering


lower_each({"ArgMax": _place_of(ops.argmax), "ArgMin": _place_of(ops.argmin)})


@lowers("Hardmax")
def hardmax(x: Tensor, *, axis: int, node: Context) -> Tensor:
    axis, rows = axis_of(axis, x.ndim), x
    if not x.size:
        return x
    if node.opset < 13:
        # The older op works across all the axes from `axis` on.
        rows, axis = flatten(x, axis=axis), 1
    places = node.counting(rows.shape[axis], axis, rows.ndim)
    is_first = ops.equal(places, cast(ops.argmax(rows, axis, keepdims=True), places.dtype))
    return ops.reshape(cast(is_first, x.dtype), x.shape)


@lowers("OneHot")
def one_hot(indices: Tensor, depth: Array, values: Tensor, *, axis: int, node: Context) -> Tensor:
    require(
        depth.size == 1 and 1 <= depth.item() <= MAX_INDICES, f"depth {depth} must be 1 to 2**24"
    )
    require(values.shape == (2,), f"values must be two numbers, not of shape {values.shape}")
    axis, count = axis_of(axis, indices.ndim + 1), int(depth.item())
    if indices.dtype == np.uint64:
        indices = ops.minimum(indices, count)
    index = ops.expand_dims(cast(ops.clip(cast(indices, np.int64), -count - 1, count), "i4"), axis)
    if node.opset >= 11:
        index = ops.where(index < 0, index + count, index)
    return ops.where(ops.equal(index, node.counting(count, axis, index.ndim)), values[1], values[0])


@lowers("TopK", inert=("sorted",))
def top_k(
    x: Tensor, k: Ints | int, *, axis: int, largest: Flag = 1, node: Context
) -> tuple[Tensor, Tensor]:
    """An element's rank is the count of those ahead of it. Before opset 10, k is an attribute."""
    axis, wanted = axis_of(axis, x.ndim), k if isinstance(k, tuple) else (k,)
    length, last = x.shape[axis], x.ndim
    require(len(wanted) == 1 and 0 <= wanted[0] <= length, f"K is {k}, but must be 0 to {length}")
    require(length <= _MOST_RANKED, f"it ranks up to {_MOST_RANKED} elements, not {length}")
    shape = (*x.shape[:axis], wanted[0], *x.shape[axis + 1 :])
    if not math.prod(shape):
        return node.filled(shape, np.zeros((), x.dtype)), node.filled(shape, np.zeros((), np.int64))
    keys = moved(_in_order(x), axis, last - 1)
    own, other = keys[..., None], keys[..., None, :]
    is_earlier = node.counting(length, last, last + 1) < node.counting(length, last - 1, last + 1)
    is_ahead = (other > own if largest else other < own) | (ops.equal(other, own) & is_earlier)
    ranks = ops.sum(is_ahead, axis=-1, dtype=np.int32)[..., None, :]
    has_rank = ops.equal(ranks, node.counting(wanted[0], last - 1, last + 1))
    found = ops.max(ops.where(has_rank, node.counting(length, last, last + 1), 0), axis=-1)
    indices = moved(found, last - 1, axis)
    return ops.take_along_axis(x, indices, axis=axis), cast(indices, np.int64)


def _in_order(x: Tensor) -> Tensor:
    """Integers in the order of x, in which NaN is the largest and the two zeros are equal."""
    if x.dtype.kind != "f":
        return x
    x = widen(x)
    dtype = np.dtype(f"i{x.dtype.itemsize}")
    size = ops.abs(x).view(dtype)
    return ops.where(ops.isnan(x), np.iinfo(dtype).max, ops.where(x < 0, -size, size))
