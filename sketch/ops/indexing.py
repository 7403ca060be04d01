"""Slicing, and picking by constant indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any

import numpy as np

from sketch.errors import IndexOutOfRange, ValidationError
from sketch.ir.graph import Array, Node
from sketch.ops.attributes import choice, no_out, one_axis, refusal
from sketch.ops.base import Recordable, function
from sketch.ops.builder import Builder, Value
from sketch.symbolic import count_of, range_of, sliced
from sketch.tensor_info import check_rank

MODES = ("raise", "wrap", "clip")


@function()
def take(
    b: Builder,
    a: Value,
    indices: Any,
    axis: int | None = None,
    out: None = None,
    mode: str = "raise",
) -> Value:
    """Returns the elements at `indices` along `axis`. Either operand may be a plain array."""
    no_out(out)
    source = b.reshape(a.node, [a.node.size]) if axis is None else a.node
    position = 0 if axis is None else one_axis(axis, a.ndim)
    table = read_indices(indices, source.shape[position], mode=choice("mode", mode, MODES))
    b.describe(f"{table.size} along axis {position}")
    keeps_axes = table.ndim == 1 and len(source.shape) == a.ndim
    return Value(_take(b, source, position, table), a.layout if keeps_axes else None)


@dataclass(frozen=True)
class Key:
    """What an index picks from a tensor."""

    # For each axis of the tensor. A list of indices picks from the whole of its axis.
    ranges: list[range]
    # For each axis that is left, the tensor's axis; None where the index adds one.
    sources: list[int | None]
    table: Array | None
    # The list's place in `sources`, and where its axes go in the result.
    table_axis: int
    table_place: int

    @property
    def sliced_shape(self) -> list[int]:
        return [1 if axis is None else count_of(self.ranges[axis]) for axis in self.sources]

    @property
    def order(self) -> list[int]:
        """The permutation that takes the list's axis to its place."""
        order = [axis for axis in range(len(self.sources)) if axis != self.table_axis]
        return [*order[: self.table_place], self.table_axis, *order[self.table_place :]]

    def __str__(self) -> str:
        slices = (f"{each.start}:{each.stop}:{each.step}" for each in self.ranges)
        return ", ".join(each.removesuffix(":1") for each in slices)


def items_of(key: Any) -> list[Any]:
    return list(key) if isinstance(key, tuple) else [key]


def read_key(key: Any, x: Value) -> Key:
    items = items_of(key)
    tables = [index for index, item in enumerate(items) if isinstance(item, list | tuple)]
    if len(tables) > 1:
        raise refusal("index", key, "free of a second list here; assign through a mask")
    ranges: list[range] = []
    sources: list[int | None] = []
    table, table_axis = None, 0
    for item in _one_item_per_axis(items, x):
        if item is None:
            sources.append(None)
            continue
        length = x.shape[len(ranges)]
        if isinstance(item, slice):
            ranges.append(_read_slice(item, length))
        elif isinstance(item, list | tuple):
            table, table_axis = read_indices(item, length, masks=True), len(sources)
            ranges.append(range_of(length))
        else:
            if item.__class__ is int and -length <= item < length:
                start = item + length if item < 0 else item
            else:
                start = int(read_indices(item, length))
            ranges.append(range_of(start, start + 1))
            continue
        sources.append(len(ranges) - 1)
    return Key(ranges, sources, table, table_axis, 0 if picks_lie_apart(items) else table_axis)


def picks_lie_apart(items: Sequence[Any]) -> bool:
    """NumPy puts the axes of a list or a mask first when a slice lies between it and an int."""
    picks = [n for n, item in enumerate(items) if not isinstance(item, slice | EllipsisType | None)]
    return bool(picks) and picks[-1] - picks[0] >= len(picks)


@function(name="slice")
def getitem(b: Builder, x: Value, key: Any) -> Value:
    """`x[key]`, with ints, slices, None, an Ellipsis and at most one list of indices."""
    picked = read_key(key, x)
    b.describe(str(picked))
    result = b.reshape(b.slice(x.node, picked.ranges), picked.sliced_shape)
    if picked.table is not None:
        result = _take(b, b.transpose(result, picked.order), picked.table_place, picked.table)
    keeps_axes = len(result.shape) == x.ndim and picked.sources == list(range(x.ndim))
    return Value(result, x.layout if keeps_axes else None)


def _one_item_per_axis(items: list[Any], x: Value) -> list[Any]:
    ellipses = [index for index, item in enumerate(items) if item is Ellipsis]
    named = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1 or named > x.ndim:
        rule = f"at most {x.ndim} indices and one ... for shape {x.shape}"
        raise refusal("index", tuple(items), rule)
    check_rank(sum(item is None for item in items))
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[slice(None)] * (x.ndim - named), *items[at + 1 :]]


def _read_slice(item: slice, length: int) -> range:
    parts = (item.start, item.stop, item.step)
    if any(part is not None and part.__class__ is not int for part in parts) or item.step == 0:
        raise refusal("index", item, "made of integers or None, with a step other than 0")
    picked = sliced(length, item)
    if count_of(picked) > 1:
        return picked
    return range_of(picked.start, picked.start + 1) if picked else range_of(0)


def read_indices(value: object, length: int, masks: bool = False, mode: str = "raise") -> Array:
    if isinstance(value, Recordable):
        raise ValidationError(
            "a Tensor cannot be an index here: a mask would pick a number of elements that "
            "depends on the data; use np.where(mask, a, b)"
        )
    try:
        indices = np.array(value)
    except (ValueError, TypeError):
        indices = np.array(None)
    if masks and indices.dtype == bool and indices.shape == (length,):
        return np.flatnonzero(indices)
    if indices.dtype.kind not in "iu" and indices.size:
        raise refusal("index", value, "an integer, a slice or a list of integers")
    indices = indices if indices.size else indices.astype(np.int64)
    if mode != "raise" and length:
        indices = indices % length if mode == "wrap" else indices.clip(0, length - 1)
    if (outside := indices[(indices < -length) | (indices >= length)]).size:
        raise IndexOutOfRange(
            f"index {outside[0]} is out of range for an axis of length {length}; "
            f"indices run from {-length} to {length - 1}"
        )
    indices = indices.astype(np.int64)
    return np.where(indices < 0, indices + length, indices)


def _take(b: Builder, x: Node, axis: int, indices: Array) -> Node:
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return b.reshape(b.take(x, axis, indices.ravel()), shape)
