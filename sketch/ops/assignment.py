"""A tensor with some of its elements replaced, which is what `x[key] = value` leaves."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array, Map, Node, Shape, behind_views
from sketch.ops.attributes import MAX_INDICES
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value, along, pieces_along, replaced
from sketch.ops.indexing import Key, read_key
from sketch.symbolic import range_of

# Writing through a mask fuses with its neighbours, but past this length the mask would rival
# the data in size.
_LONGEST_MASK = 2**16
_MOST_MASKS = 3

# The indices that are written on each axis.
Places = Sequence[range | Array]


@function(2)
def assign(b: Builder, x: Value, value: Value, key: Any) -> Value:
    """A copy of `x` after `x[key] = value`. Of repeated indices the last wins."""
    picked = read_key(key, x)
    b.describe(str(picked))
    places: list[range | Array] = list(picked.ranges)
    elements = _on_sliced_axes(b, b.convert(value, x.dtype), picked)
    lengths = dict(zip(picked.sources, elements.shape, strict=True))
    elements = b.reshape(elements, [lengths.get(axis, 1) for axis in range(x.ndim)])
    if picked.table is not None:
        places[picked.sources[picked.table_axis] or 0] = picked.table.ravel()
    if not all(map(len, places)):
        return Value(x.node, x.layout)
    is_fill = value.known is not None and value.known.size == 1
    return Value(with_places_written(b, x.node, elements, places, is_fill), x.layout)


def fitted(shape: Shape, target: Sequence[int]) -> Shape:
    """`shape` at the rank of `target`, to which it must broadcast."""
    extra = len(shape) - len(target)
    lengths = (1,) * -extra + shape[max(extra, 0) :]
    fits = all(length in (1, wanted) for length, wanted in zip(lengths, target, strict=True))
    if not fits or math.prod(shape[: max(extra, 0)]) != 1:
        raise ValidationError(
            f"a value of shape {shape} does not broadcast to the target's {tuple(target)}; "
            "aligned at the right, its lengths must match or be 1"
        )
    return lengths


def _on_sliced_axes(b: Builder, value: Node, picked: Key) -> Node:
    """`value` with an axis for each of `picked.sources`, at its full length or at 1."""
    if picked.table is None:
        return b.reshape(value, fitted(value.shape, picked.sliced_shape))
    shape = [picked.sliced_shape[axis] for axis in picked.order]
    start, stop = picked.table_place, picked.table_place + picked.table.ndim
    lengths = fitted(value.shape, [*shape[:start], *picked.table.shape, *shape[start + 1 :]])
    value, before, after = b.reshape(value, lengths), lengths[:start], lengths[stop:]
    if math.prod(lengths[start:stop]) != 1:
        value = b.broadcast(value, (*before, *picked.table.shape, *after))
    value = b.reshape(value, (*before, math.prod(value.shape[start:stop]), *after))
    return b.transpose(value, np.argsort(picked.order).tolist())


def with_places_written(b: Builder, x: Node, value: Node, places: Places, is_fill: bool) -> Node:
    """Works on the first axis that is not written in full, and leaves the rest to itself."""
    whole = [
        isinstance(p, range) and p == range_of(n) for p, n in zip(places, x.shape, strict=True)
    ]
    if all(whole):
        return b.broadcast(value, x.shape)
    axis = whole.index(False)
    place, length = places[axis], x.shape[axis]

    def placed(target: Node, elements: Node, *on_axis: range) -> Node:
        return with_places_written(
            b, target, elements, [*places[:axis], *on_axis, *places[axis + 1 :]], is_fill
        )

    def cut(node: Node, part: slice) -> Node:
        ranges = [range_of(each) for each in node.shape]
        return b.slice(node, [*ranges[:axis], ranges[axis][part], *ranges[axis + 1 :]])

    def cut_value(part: slice) -> Node:
        return value if value.shape[axis] == 1 else cut(value, part)

    is_strided = isinstance(place, range) and abs(place.step) > 1 and len(place) > 1
    is_masked = is_fill or (is_strided and _is_being_filled(x))
    if not isinstance(place, range) or (is_masked and length <= _LONGEST_MASK):
        sources, is_written = _sources(np.asarray(place), length)
        spread = value if value.shape[axis] == 1 else b.take(value, axis, sources)
        mask = along(is_written, axis, len(x.shape))
        return b.map("where", mask, placed(x, spread, range_of(length)), x)
    if place.step < 0:
        return placed(x, cut_value(slice(None, None, -1)), place[::-1])

    start, step = place.start, place.step if len(place) > 1 else 1
    stop = start + len(place) * step
    if step == 1:
        inside = placed(cut(x, slice(start, stop)), value, range(len(place)))
    elif stop > length:
        x = placed(x, cut_value(slice(-1, None)), place[-1:])
        return placed(x, cut_value(slice(-1)), place[:-1])
    else:
        # Every step-th element is the first column of rows of that length.
        rows_shape = (*x.shape[:axis], len(place), step, *x.shape[axis + 1 :])
        rows = b.reshape(cut(x, slice(start, stop)), rows_shape)
        column = b.reshape(value, (*value.shape[: axis + 1], 1, *value.shape[axis + 1 :]))
        rows = placed(rows, column, range(len(place)), range(1))
        inside = b.reshape(rows, replaced(x.shape, axis, stop - start))

    # The pieces of earlier assignments stay as they are, so that each is written once.
    head, tail = [], []
    for piece, span in pieces_along(x, axis):
        if span.start < start:
            head.append(piece if span.stop <= start else cut(piece, slice(start - span.start)))
        if span.stop > stop:
            tail.append(piece if span.start >= stop else cut(piece, slice(stop - span.start, None)))
    return b.concatenate([*head, inside, *tail], axis)


def _is_being_filled(x: Node) -> bool:
    """Returns whether it is one number, but for a few writes through masks.

    Interleaving is then one kernel. Sweeps that update an array are better stored one by one.
    """
    for _ in range(_MOST_MASKS):
        if x.primitive != Map("where"):
            break
        x = x.operands[-1]
    return behind_views(x).size == 1


def _sources(indices: Array, length: int) -> tuple[Array, Array]:
    """For each index of the axis: which of `indices` names it last, and whether one does."""
    if length > MAX_INDICES:
        raise ValidationError(
            f"a list indexes an axis of length {length}, past the limit of 2**24; "
            "assign to slices, or through a mask"
        )
    sources = np.full(length, -1)
    np.maximum.at(sources, indices, np.arange(len(indices)))
    # The rest repeat the one before, so that neighbours load from neighbouring places.
    is_written = sources >= 0
    before = np.maximum.accumulate(np.where(is_written, np.arange(length), is_written.argmax()))
    return sources[before], is_written
