"""Other ways to see the same memory: as windows, along a diagonal, and as another type."""

import functools
from collections.abc import Sequence

import numpy as np

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import DType, Node
from sketch.ops.attributes import data_type, flag, integers, one_axis, refusal
from sketch.ops.base import function
from sketch.ops.builder import BOOL, Builder, Value, constant, index_type, replaced
from sketch.symbolic import range_of
from sketch.tensor_info import TYPES, check_rank


@function()
def sliding_window_view(
    b: Builder,
    x: Value,
    window_shape: int | Sequence[int],
    axis: int | Sequence[int] | None = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> Value:
    """Returns every window that fits in `x`, along new last axes, without copying."""
    sizes = integers("window_shape", window_shape)
    axes = range(x.ndim) if axis is None else [one_axis(a, x.ndim) for a in integers("axis", axis)]
    if len(sizes) != len(axes):
        raise refusal("window_shape", window_shape, f"a length for each of {len(axes)} axes")
    flag("subok", subok)
    if flag("writeable", writeable):
        raise refusal("writeable", writeable, "False; assign to slices of the array itself")
    check_rank(x.ndim + len(sizes))
    b.describe("x".join(map(str, sizes)))
    result = x.node
    for each, size in zip(axes, sizes, strict=True):
        if not 0 <= size <= result.shape[each]:
            raise refusal("window_shape", window_shape, f"lengths that fit shape {x.shape}")
        shape = replaced(result.shape, each, result.shape[each] - size + 1)
        result = b.node(graph.Unfold(each), [result], (*shape, size))
    return Value(result)


@function()
def diagonal(b: Builder, a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """Returns the diagonal of two axes as a new last axis, as `numpy.diagonal` does."""
    pair = one_axis(axis1, a.ndim, "axis1"), one_axis(axis2, a.ndim, "axis2")
    if pair[0] == pair[1] or offset.__class__ is not int:
        raise ValidationError(f"axes {pair} must differ, and the offset must be an integer")
    x = b.transpose(a.node, [*(axis for axis in range(a.ndim) if axis not in pair), *pair])
    *others, rows, columns = x.shape
    row, column = max(-offset, 0), max(offset, 0)
    count = max(0, min(rows - row, columns - column))
    square = [range(start, start + count) if count else range(0) for start in (row, column)]
    index = b.places((*[1] * len(others), 1, count), [len(others) + 1], index_type(count))
    picked = b.gather(
        b.slice(x, [*map(range, others), *square]), range(len(others), a.ndim), [index] * 2
    )
    return Value(b.reshape(picked, [*others, count]))


@function()
def view(b: Builder, a: Value, dtype: object) -> Value:
    """The same bytes as another type. If its width differs, so does the last axis's length."""
    new = data_type(dtype)
    b.describe(f"{a.dtype} as {new}")
    old_size, size = a.dtype.itemsize, new.itemsize
    if old_size == size:
        return Value(_as_type(b, a.node, new), a.layout)
    if not a.ndim or a.shape[-1] * old_size % size:
        raise ValidationError(
            f"the last axis of {a.info} does not hold a whole number of {new} values; "
            "slice or reshape it first"
        )
    x, wide = _as_type(b, a.node, _unsigned(old_size)), _unsigned(max(old_size, size))
    narrow = min(old_size, size)
    shifts = np.arange(0, 8 * wide.itemsize, 8 * narrow).astype(wide)
    if size < old_size:
        parts = b.map("right_shift", b.reshape(x, (*x.shape, 1)), constant(shifts))
        bits = b.reshape(b.cast(parts, _unsigned(size)), (*x.shape[:-1], x.shape[-1] * len(shifts)))
    else:
        ranges, moved = [range_of(length) for length in x.shape], []
        for at, shift in enumerate(shifts.tolist()):
            part = b.slice(x, [*ranges[:-1], ranges[-1][at :: len(shifts)] or range(0)])
            moved.append(b.map("left_shift", b.cast(part, wide), shift))
        bits = functools.reduce(functools.partial(b.map, "bitwise_or"), moved)
    return Value(_as_type(b, bits, new))


def _unsigned(size: int) -> DType:
    return TYPES[f"uint{8 * size}"]


def _as_type(b: Builder, x: Node, dtype: DType) -> Node:
    return b.cast(x, dtype) if BOOL in (x.dtype, dtype) else b.reinterpret(x, dtype)


@function()
def stored(b: Builder, x: Value) -> Value:
    """The same values, which are written to memory and not computed again by each reader."""
    return Value(b.map("copy", x.node), x.layout)
