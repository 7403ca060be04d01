"""Ops that pick elements by index, and those that find the indices."""

from collections.abc import Callable

import numpy as np

from sketch import ops
from sketch.ir.graph import Array
from sketch.onnx.lowerings.indexing import along, flatten
from sketch.onnx.lowerings.precision import cast
from sketch.onnx.table import Context, Flag, Ints, axis_of, lower_each, lowers, require
from sketch.ops.attributes import MAX_INDICES
from sketch.tensor import Tensor

# Up to so many known indices are planned as strides or a table. More are looked up.
_PLANNED_INDICES = 2**16


@lowers("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int, node: Context) -> Tensor:
    is_planned = indices.size <= _PLANNED_INDICES and node.known.is_constant(indices)
    return ops.take(x, node.known.require(indices, "indices") if is_planned else indices, axis=axis)


@lowers("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_of(axis, x.ndim)
    require_inside(indices.shape, x.shape, axis)
    kept = (slice(None if at == axis else length) for at, length in enumerate(indices.shape))
    return ops.take_along_axis(x[tuple(kept)], indices, axis=axis)


def require_inside(indices: Ints, shape: Ints, axis: int) -> None:
    """Refuses indices of a shape that reaches past `shape`, except along `axis`."""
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
