"""Sorting and ranks along short axes."""

import math
from collections.abc import Sequence

import numpy as np

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ops.attributes import integer, one_axis, several_axes
from sketch.ops.base import function
from sketch.ops.builder import BOOL, Builder, Value, replaced
from sketch.tensor_info import TYPES


@function()
def sort(b: Builder, a: Value, axis: int | None = -1) -> Value:
    """Returns the elements sorted along an axis of up to 64 elements. NaN comes last."""
    x, along = _along(b, a, axis)
    keys = _keys(b, x)
    result = b.node(graph.Sort((along,)), [keys], x.shape)
    if x.dtype.kind == "f":
        result = b.reinterpret(_flipped_if_negative(b, result), b.widen(x).dtype)
    return Value(b.cast(result, x.dtype), None if axis is None else a.layout)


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
