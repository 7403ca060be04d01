"""Sorting along short axes, and ranks along any."""

import math
from collections.abc import Sequence

import numpy as np

from sketch import symbolic
from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ops.attributes import integer, one_axis, several_axes
from sketch.ops.base import function
from sketch.ops.builder import (
    BOOL,
    FLOAT32,
    Builder,
    Value,
    broadcast_shapes,
    index_type,
    replaced,
    scalar,
)
from sketch.tensor_info import TYPES

# A single list of so many elements is first put in bins, by the upper half of each as a float32.
_BINNED_LENGTH, _BIN_BITS = 1 << 18, 16


@function()
def sort(b: Builder, a: Value, axis: int | None = -1) -> Value:
    """Returns the elements sorted along an axis of up to 64 elements. NaN comes last."""
    x, along = _along(b, a, axis)
    keys = b.node(graph.Sort((along,)), [_keys(b, x)], x.shape)
    result = from_order_keys(b, keys, x.dtype) if x.dtype.kind == "f" else b.cast(keys, x.dtype)
    return Value(result, None if axis is None else a.layout)


@function()
def argsort(b: Builder, a: Value, axis: int | None = -1) -> Value:
    """Returns the indices that sort an axis of up to 64 elements. Equal ones keep their order."""
    x, along = _along(b, a, axis)
    # Adding 0 makes the two zeros one.
    keys = _keys(b, b.map("add", x, 0) if x.dtype.kind == "f" else x)
    if keys.dtype.itemsize == 8:
        # Too wide to carry its place, so the number of smaller keys stands in for it.
        mine = b.reshape(keys, (1, *x.shape))
        others = b.transpose(mine, [along + 1, *replaced(range(1, len(x.shape) + 1), along, 0)])
        smaller = b.cast(b.map("less", others, mine), TYPES["int64"])
        keys = b.reshape(b.reduce("sum", smaller, [0]), x.shape)
    dtype = TYPES["int32" if keys.dtype.itemsize < 4 else "int64"]
    shifted = b.map("multiply", b.cast(keys, dtype), graph.Sort.LONGEST)
    places = b.places(x.shape, [along], dtype)
    ordered = b.node(graph.Sort((along,)), [b.map("add", shifted, places)], x.shape)
    result = b.cast(b.map("bitwise_and", ordered, graph.Sort.LONGEST - 1), TYPES["int64"])
    return Value(result, None if axis is None else a.layout)


@function()
def order_statistic(b: Builder, a: Value, rank: int, axis: Sequence[int]) -> Value:
    """The element that `rank` others come before, or NaN if there is one. Its axes stay."""
    axes = tuple(sorted(several_axes(axis, a.ndim)))
    rank = integer("rank", rank, 0, _short_length(a.node, axes) - 1)
    b.describe(f"rank {rank}, axes {axes}")
    shape = [1 if each in axes else length for each, length in enumerate(a.shape)]
    x = b.cast(a.node, TYPES["uint8"]) if a.dtype == BOOL else b.widen(a.node)
    picked = b.node(graph.Sort(axes, rank), [x], shape) if axes else x
    return Value(b.cast(picked, a.dtype), a.layout)


@function(2)
def select_ranks(b: Builder, a: Value, ranks: Value, axis: int = -1) -> Value:
    """`take_along_axis(sort(a, axis), ranks, axis)` for any length. The ranks are clamped."""
    along = one_axis(axis, a.ndim)
    if ranks.ndim != a.ndim or ranks.dtype.kind not in "iu" or not a.shape[along]:
        raise ValidationError(
            f"ranks are {ranks.info} and the elements {a.info}; pass integers with as many axes, "
            "and an axis that is not empty"
        )
    shape = replaced(a.shape, along, ranks.shape[along])
    if broadcast_shapes(ranks.shape, shape) != shape:
        raise ValidationError(f"ranks have shape {ranks.shape}; they must broadcast to {shape}")
    b.describe(f"{shape[along]} along axis {along}")
    wanted = b.broadcast(ranks.node, shape)
    if a.node.size == a.shape[along]:
        return Value(b.reshape(ranked(b, a.node, wanted), shape))
    anchor, keys = graph.Select((along,)), order_keys(b, a.node)
    found = b.node(anchor, [keys, _as_ranks(b, wanted, a.shape[along])], shape)
    return Value(from_order_keys(b, found, a.dtype))


@function(3)
def select_masked(b: Builder, a: Value, mask: Value, ranks: Value) -> Value:
    """`sort(a[mask])[ranks]`, with the ranks clamped. An all-false mask gives any number."""
    if (
        mask.shape != a.shape
        or mask.dtype != BOOL
        or ranks.dtype.kind not in "iu"
        or not a.node.size
    ):
        raise ValidationError(
            f"the elements are {a.info}, the mask {mask.info} and the ranks {ranks.info}; pass "
            "some elements, a bool mask of their shape, and integers"
        )
    return Value(b.reshape(ranked(b, a.node, ranks.node, mask.node), ranks.shape))


def ranked(b: Builder, x: Node, ranks: Node, mask: Node | None = None) -> Node:
    """Returns a row of the elements with those ranks among all of `x`, or those under `mask`."""
    bins, count = None, 1
    if x.size >= _BINNED_LENGTH:
        rough = b.map("right_shift", _keys(b, b.cast(x, FLOAT32)), 32 - _BIN_BITS)
        bins, count = b.map("add", rough, 1 << (_BIN_BITS - 1)), 1 << _BIN_BITS
    if mask is not None:
        bins = b.map("where", mask, scalar(0, TYPES["int32"]) if bins is None else bins, -1)
    return ranked_in_bins(b, x, ranks, bins, count)


def ranked_in_bins(b: Builder, x: Node, ranks: Node, bins: Node | None, count: int) -> Node:
    """Does the same in the order of `bins` first. An element not in one of `count` is left out."""
    lists = [b.reshape(each, [x.size]) for each in (order_keys(b, x), bins) if each is not None]
    wanted = _as_ranks(b, b.reshape(ranks, [ranks.size]), x.size)
    anchor = graph.Select((0,), 0 if bins is None else count)
    return from_order_keys(b, b.node(anchor, [*lists, wanted], wanted.shape), x.dtype)


def _as_ranks(b: Builder, ranks: Node, length: int) -> Node:
    dtype = index_type(length)
    if not np.can_cast(ranks.dtype, dtype):
        most = symbolic.min(length, np.iinfo(ranks.dtype).max)
        ranks = b.map("maximum", b.map("minimum", ranks, most), 0)
    return b.cast(ranks, dtype)


def order_keys(b: Builder, x: Node) -> Node:
    """Returns int32s or int64s in the order of the elements. Any NaN has the greatest."""
    if x.dtype.kind == "u" and x.dtype.itemsize >= 4:
        flipped = b.map("bitwise_xor", x, 1 << (8 * x.dtype.itemsize - 1))
        return b.cast(flipped, np.dtype(f"i{x.dtype.itemsize}"))
    keys = _keys(b, x)
    return b.cast(keys, np.promote_types(keys.dtype, "int32"))


def from_order_keys(b: Builder, keys: Node, dtype: graph.DType) -> Node:
    """Returns the elements of `dtype` that have these `order_keys`."""
    if dtype.kind == "f":
        wide = np.promote_types(dtype, FLOAT32)
        return b.cast(b.reinterpret(_flipped_if_negative(b, keys), wide), dtype)
    if dtype.kind == "u" and dtype.itemsize >= 4:
        return b.map("bitwise_xor", b.cast(keys, dtype), 1 << (8 * dtype.itemsize - 1))
    return b.cast(keys, dtype)


def _along(b: Builder, a: Value, axis: object) -> tuple[Node, int]:
    x = b.reshape(a.node, [a.node.size]) if axis is None else a.node
    along = one_axis(0 if axis is None else axis, len(x.shape))
    _short_length(x, [along])
    b.describe(f"axis {along}")
    return x, along


def _short_length(x: Node, axes: Sequence[int]) -> int:
    length = math.prod(x.shape[axis] for axis in axes)
    if length > graph.Sort.LONGEST:
        raise ValidationError(
            f"shape {x.shape} has {length} elements along axes {tuple(axes)}, and at most "
            f"{graph.Sort.LONGEST} can be put in order; use sketch.ndimage.median_filter or "
            "percentile_filter for larger windows, or do this outside and pass the result in"
        )
    return length


def _keys(b: Builder, x: Node) -> Node:
    """Integers in the same order. Any NaN has the greatest."""
    if x.dtype.kind != "f":
        return b.cast(x, TYPES["uint8"]) if x.dtype == BOOL else x
    x = b.widen(x)
    bits = b.reinterpret(x, np.dtype(f"i{x.dtype.itemsize}"))
    top = int(np.iinfo(bits.dtype).max)
    return b.map("where", b.map("isnan", x), top, _flipped_if_negative(b, bits))


def _flipped_if_negative(b: Builder, bits: Node) -> Node:
    flipped = b.map("bitwise_xor", bits, int(np.iinfo(bits.dtype).max))
    return b.map("where", b.map("less", bits, 0), flipped, bits)
