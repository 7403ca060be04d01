"""Ops that rearrange elements without computing on them."""

import math
from collections.abc import Sequence

from sketch.errors import ValidationError
from sketch.ops.attributes import choice, integers, one_axis, refusal, several_axes
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value, broadcast_shapes, replaced
from sketch.ops.elementwise import common_type
from sketch.ops.layouts import common_layout, layout_of
from sketch.tensor_info import LAYOUTS, brief, check_rank, parse_layout

Integers = int | Sequence[int]


@function()
def reshape(b: Builder, a: Value, shape: Integers, order: str = "C") -> Value:
    """Returns the same elements in a new shape, with no layout. One length may be -1."""
    lengths = integers("shape", shape)
    check_rank(len(lengths))
    if lengths.count(-1) > 1 or any(length < -1 for length in lengths):
        raise refusal("shape", shape, "lengths of 0 or more, and at most one -1")
    known = math.prod(length for length in lengths if length != -1)
    if -1 in lengths and known:
        lengths = replaced(lengths, lengths.index(-1), a.node.size // known)
    if -1 in lengths or math.prod(lengths) != a.node.size:
        raise ValidationError(
            f"the {a.node.size} elements of {a.shape} do not make shape {brief(shape)}; "
            "the product of the lengths must stay the same"
        )
    if choice("order", order, ("c", "f")) == "c":
        return Value(b.reshape(a.node, lengths))
    backwards = b.reshape(b.transpose(a.node, range(a.ndim)[::-1]), lengths[::-1])
    return Value(b.transpose(backwards, range(len(lengths))[::-1]))


@function()
def transpose(b: Builder, a: Value, axes: Sequence[int] | None = None) -> Value:
    """Returns `a` with its axes permuted. The layout follows them if that names a valid one."""
    order = range(a.ndim)[::-1] if axes is None else several_axes(axes, a.ndim, "axes")
    if len(order) != a.ndim:
        raise refusal("axes", axes, f"a permutation of all {a.ndim} axes of shape {a.shape}")
    b.describe(f"axes {tuple(order)}")
    layout = layout_of([LAYOUTS[a.layout][axis] for axis in order]) if a.layout else None
    return Value(b.transpose(a.node, order), layout)


@function()
def squeeze(b: Builder, a: Value, axis: Integers | None = None) -> Value:
    """Returns the tensor without its axes of length 1, or without those in `axis`."""
    ones = [index for index, length in enumerate(a.shape) if length == 1]
    axes = ones if axis is None else several_axes(axis, a.ndim)
    if not set(axes) <= set(ones):
        raise refusal("axis", axis, f"among the axes of length 1 in shape {a.shape}")
    shape = [length for index, length in enumerate(a.shape) if index not in axes]
    return Value(b.reshape(a.node, shape), None if axes else a.layout)


@function()
def expand_dims(b: Builder, a: Value, axis: Integers) -> Value:
    """Returns `a` with axes of length 1 inserted at `axis`."""
    rank = a.ndim + len(integers("axis", axis))
    check_rank(rank)
    axes, lengths = several_axes(axis, rank), iter(a.shape)
    shape = [1 if index in axes else next(lengths) for index in range(rank)]
    return Value(b.reshape(a.node, shape), None if axes else a.layout)


@function()
def broadcast_to(b: Builder, array: Value, shape: Integers) -> Value:
    """Returns `array` broadcast to `shape`."""
    lengths = integers("shape", shape)
    check_rank(len(lengths))
    if any(length < 0 for length in lengths) or broadcast_shapes(array.shape, lengths) != lengths:
        raise refusal("shape", shape, f"one that {array.shape} broadcasts to")
    return Value(b.broadcast(array.node, lengths), common_layout([array], len(lengths)))


@function(takes_list=True)
def concatenate(b: Builder, arrays: Sequence[Value], axis: int | None = 0) -> Value:
    """Returns the arrays joined along `axis`, in their common type."""
    if not arrays:
        raise ValidationError("there is nothing to join; pass a list of at least one tensor")
    dtype = common_type(arrays)
    if axis is None:
        parts = [b.reshape(b.convert(each, dtype), [each.node.size]) for each in arrays]
        return Value(b.concatenate(parts, 0))
    first = arrays[0]
    axis = one_axis(axis, first.ndim)
    for each in arrays:
        if each.ndim != first.ndim or replaced(each.shape, axis, first.shape[axis]) != first.shape:
            raise ValidationError(
                f"shapes {first.shape} and {each.shape} must match on every axis but {axis}; "
                "pad, slice or broadcast one of them"
            )
    b.describe(f"axis {axis}")
    joined = b.concatenate([b.convert(each, dtype) for each in arrays], axis)
    return Value(joined, common_layout(arrays, first.ndim))


@function()
def with_layout(b: Builder, x: Value, name: str | None) -> Value:
    """Names the axes, and moves nothing."""
    return Value(x.node, parse_layout(name, x.shape))


@function()
def to_layout(b: Builder, x: Value, name: str) -> Value:
    """Reorders the axes."""
    if x.layout is None:
        raise ValidationError(
            f"{x.info} has no layout to reorder from; name its axes first with .with_layout(name)"
        )
    layout, have = parse_layout(name, x.shape), LAYOUTS[x.layout]
    if layout is None or set(LAYOUTS[layout]) != set(have):
        raise ValidationError(
            f"{layout} does not name the axes of {x.layout}; "
            "use reshape and transpose, then .with_layout(name)"
        )
    b.describe(f"{x.layout} to {layout}")
    return Value(b.transpose(x.node, [have.index(axis) for axis in LAYOUTS[layout]]), layout)
