"""Picking by indices that are computed at run time."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.errors import IndexOutOfRange, ValidationError, refusals_led_by
from sketch.ir.graph import Node, Shape
from sketch.ops.application import copy_of
from sketch.ops.attributes import choice, integer, loses_axes, no_out, one_axis, refusal
from sketch.ops.base import COMPUTED, Recordable, function
from sketch.ops.builder import Builder, Value, broadcast_shapes, constant, index_type, scalar
from sketch.ops.elementwise import common_type
from sketch.ops.indexing import MODES, Key, items_of, picks_lie_apart, read_indices, read_key, take
from sketch.tensor_info import TYPES, check_rank

# In the key of a `gather`, where the next of its indices goes.
INDEX = "index"
# Into how many parts a search cuts what is left. Each step waits for the loads of the one before,
# so fewer and wider steps are quicker. The first needs no gather, since all lanes read alike.
_FIRST_WAYS, _WAYS = 16, 3


@function(2, name=COMPUTED + "take")
def _take(
    b: Builder,
    a: Value,
    indices: Value,
    axis: int | None = None,
    out: None = None,
    mode: str = "raise",
) -> Value:
    no_out(out)
    source = b.reshape(a.node, [a.node.size]) if axis is None else a.node
    position = 0 if axis is None else one_axis(axis, a.ndim)
    b.describe(f"along axis {position}")
    index = _in_range(b, indices, source.shape[position], choice("mode", mode, MODES))
    keeps_axes = indices.ndim == 1 and len(source.shape) == a.ndim
    return Value(_picked(b, source, position, [index]), a.layout if keeps_axes else None)


take.with_tensor_attribute = _take


@function(2)
def take_along_axis(b: Builder, arr: Value, indices: Value, axis: int | None = -1) -> Value:
    """Returns the elements that `indices` picks from each 1-D slice of `arr` along `axis`."""
    source = b.reshape(arr.node, [arr.node.size]) if axis is None else arr.node
    position = 0 if axis is None else one_axis(axis, arr.ndim)
    if indices.ndim != len(source.shape) or indices.dtype.kind == "b":
        raise ValidationError(
            f"indices are {indices.info}, but must be integers with the {len(source.shape)} axes "
            f"of shape {source.shape}; use keepdims=True where they are made, or np.expand_dims"
        )
    b.describe(f"axis {position}")
    index = _in_range(b, indices, source.shape[position])
    return Value(b.gather(source, [position], [index]), None if axis is None else arr.layout)


def has_computed_indices(items: Sequence[Any]) -> bool:
    """Returns whether a key is one for `gather` or `scatter`: a tensor, or more than one list."""
    arrays = [x for x in items if isinstance(x, Recordable | np.ndarray | list | tuple | range)]
    tensors = [x for x in arrays if isinstance(x, Recordable)]
    if any(x._value.dtype == bool for x in tensors):
        return False
    lists = [x for x in arrays if not isinstance(x, np.ndarray) or x.ndim > 0]
    return bool(tensors) or len(lists) > 1 or any(map(loses_axes, arrays))


def split_key(items: Sequence[Any], shape: Shape) -> tuple[tuple[Any, ...], list[Any]]:
    """The key and the indices for `gather`. A constant mask stands for its true places."""
    key, indices = [], []
    named = [item for item in items if item is not None]
    for item in items:
        if not isinstance(item, Recordable | np.ndarray | list | tuple | range):
            key.append(item)
            continue
        with refusals_led_by("gather:"):
            index = item if isinstance(item, Recordable) else copy_of(item)
        if isinstance(index, np.ndarray) and index.dtype == bool:
            at = next(n for n, each in enumerate(named) if each is item)
            axis = at - len(named) if any(each is Ellipsis for each in named[:at]) else at
            if index.shape != shape[axis:][:1]:
                raise ValidationError(
                    f"gather: a mask of shape {index.shape} beside other indices must match one "
                    f"axis of {shape}; pass the arrays of np.nonzero(mask) instead"
                )
            index = np.flatnonzero(index)
        key.append(INDEX)
        indices.append(index)
    return tuple(key), indices


class ComputedKey(NamedTuple):
    """What a key with computed indices picks from a tensor."""

    # What its ints and slices pick. Each index has the whole of its axis there.
    rest: Key
    # That part of the tensor, and the permutation which has made the indices' axes neighbours.
    table: Node
    order: list[int]
    # The first of those axes in `table`, and the indices, which are in range.
    first: int
    indices: list[Node]


def read_computed_key(b: Builder, x: Value, key: Any, arrays: Sequence[Value]) -> ComputedKey:
    """Returns what `key` picks from `x`, with one of the arrays in place of each INDEX."""
    items = items_of(key)
    if len(arrays) != items.count(INDEX) or not arrays:
        raise ValidationError("each array of indices must have its place in the key")
    # A slice of its own for each, by which its axis is found again.
    marks = [slice(None) if item == INDEX else item for item in items]
    picked = read_key(tuple(marks), x)
    if picked.table is not None:
        raise refusal("key", key, "free of lists; pass those as arrays of indices")
    sliced = b.reshape(b.slice(x.node, picked.ranges), picked.sliced_shape)
    places, rank = [], len(sliced.shape)
    for at in (at for at, item in enumerate(items) if item == INDEX):
        ahead, behind = (
            sum(i.__class__ is not int for i in part) for part in (marks[:at], marks[at:])
        )
        places.append(rank - behind if Ellipsis in marks[:at] else ahead)
    pairs = zip(arrays, places, strict=True)
    indices = [_in_range(b, index, sliced.shape[axis]) for index, axis in pairs]
    b.describe(f"along ax{'e' if places[1:] else 'i'}s {', '.join(map(str, places))}")
    if not picks_lie_apart(items):
        return ComputedKey(picked, sliced, list(range(rank)), places[0], indices)
    order = [*places, *(axis for axis in range(rank) if axis not in places)]
    return ComputedKey(picked, b.transpose(sliced, order), order, 0, indices)


@function(takes_list=True)
def gather(b: Builder, arrays: Sequence[Value], key: Any) -> Value:
    """`arrays[0][key]`, with the other arrays in place of each INDEX."""
    picked = read_computed_key(b, arrays[0], key, arrays[1:])
    return Value(_picked(b, picked.table, picked.first, picked.indices))


# Stored pickles of `np.unravel_index` name this op.
@function()
def checked(b: Builder, indices: Value, length: int) -> Value:
    """The indices, counted from the front of an axis. One out of range fails the call."""
    return Value(_in_range(b, indices, integer("length", length, 0, 2**63 - 1)), indices.layout)


@function(2)
def searchsorted(b: Builder, a: Value, v: Value, side: str = "left") -> Value:
    """Returns the indices at which to insert `v` into `a`, which must be in ascending order."""
    if a.ndim != 1:
        raise ValidationError(f"a has shape {a.shape}, but must have one axis; use a.ravel()")
    is_left = choice("side", side, ("left", "right")) == "left"
    dtype = common_type([Value(a.node), Value(v.node)])
    if {a.dtype.kind, v.dtype.kind} == {"i", "u"} and dtype.kind == "f":
        return Value(_search_across_signs(b, a.node, v.node, side), v.layout)
    table, x, count = b.cast(a.node, dtype), b.cast(v.node, dtype), a.shape[0]
    # Beside 64-bit elements, a narrower place would only have to be wrapped after each step.
    counted = TYPES["int64"] if dtype.itemsize == 8 else index_type(count)
    # The answer is one of so many `choices` from `place` on.
    place, choices = b.broadcast(scalar(0, counted), x.shape), count + 1

    def is_ahead(at: int) -> Node:
        """Whether the element `at` places further on belongs ahead of x. NaN comes last."""
        if choices > count:
            element = b.reshape(b.slice(table, [range(at, at + 1)]), ())
        else:
            element = _picked(b, b.slice(table, [range(at, count)]), 0, [place])
        if dtype.kind != "f" or not is_left:
            return b.map("less" if is_left else "less_equal", element, x)
        stays = b.map("greater_equal", element, x), b.map("isnan", element)
        return b.map("invert", b.map("bitwise_or", *stays))

    while choices > 1:
        span, step = -(-choices // (_FIRST_WAYS if choices > count else _WAYS)), scalar(0, counted)
        for start in range(span, choices, span):
            by = min(start, choices - span)
            step = b.map("where", is_ahead(by - 1), scalar(by, counted), step)
        place, choices = b.map("add", place, step), span
    if dtype.kind == "f" and not is_left:
        place = b.map("where", b.map("isnan", x), scalar(count, counted), place)
    return Value(b.cast(place, TYPES["int64"]), v.layout)


def _search_across_signs(b: Builder, table: Node, x: Node, side: str) -> Node:
    """For uint64 beside a signed type, whose common type, float64, would round them."""
    is_signed = table.dtype.kind == "i"
    same_kind = b.cast(x, TYPES["int64" if is_signed else "uint64"])
    place = searchsorted.lower(b, Value(table), Value(same_kind), side).node
    # A value that the cast has wrapped lies beyond every element.
    has_wrapped = b.map("less", same_kind if is_signed else x, 0)
    return b.map("where", has_wrapped, table.shape[0] if is_signed else 0, place)


def _in_range(b: Builder, indices: Value, length: int, mode: str = "raise") -> Node:
    dtype = indices.dtype
    if dtype.kind == "f" and indices.node.size:
        raise ValidationError(
            f"indices are {dtype}, but must be integers; cast them with .astype(int) first"
        )
    if indices.node.size and not length:
        raise IndexOutOfRange("the axis is empty, so every index is out of range")
    if indices.known is not None and mode == "raise" and dtype.kind != "b":
        # Checked here, so that no kernel has to.
        from_front = read_indices(indices.known, length).reshape(indices.shape)
        return constant(from_front, index_type(length))
    narrowest = index_type(length)
    index = b.cast(indices.node, narrowest if np.can_cast(dtype, narrowest) else TYPES["int64"])
    if mode == "clip":
        return b.map("minimum", b.map("maximum", index, 0), length - 1)
    return b.map("remainder", index, length) if mode == "wrap" else b.within(index, length)


def _picked(b: Builder, x: Node, first: int, indices: Sequence[Node]) -> Node:
    """The indices' axes take the place of the table's from `first` on, one for each of them."""
    count, common = len(indices), broadcast_shapes(*(index.shape for index in indices))
    before, after = x.shape[:first], x.shape[first + count :]
    check_rank(len(before + common + after))
    spare = (1,) * (len(common) - count)
    table = b.reshape(x, (*x.shape[: first + count], *spare, *after))
    rank = len(table.shape)
    shapes = (
        (1,) * (rank - len(after) - len(i.shape)) + i.shape + (1,) * len(after) for i in indices
    )
    aligned = [b.reshape(index, shape) for index, shape in zip(indices, shapes, strict=True)]
    return b.reshape(b.gather(table, range(first, first + count), aligned), before + common + after)
