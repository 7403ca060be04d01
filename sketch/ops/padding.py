"""Borders as ops of their own."""

from typing import Any, cast

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.borders import sources
from sketch.ir.graph import Border, DType, Node, Pad
from sketch.ops.attributes import MAX_INDICES, choice, integer, integers, one_axis, refusal
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value, along, constant, replaced, scalar
from sketch.symbolic import range_of
from sketch.tensor_info import check_elements

# A table of indices fuses best, but past this length it would rival the data in size.
_LONGEST_TABLE = 2**16


@function()
def pad(
    b: Builder, array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Any = None
) -> Value:
    """Returns `array` padded in mode "constant", "edge", "reflect", "symmetric" or "wrap"."""
    mode = choice("mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    if mode != "constant" and constant_values is not None:
        raise refusal("constant_values", constant_values, f'left out with mode "{mode}"')
    widths = [
        (integer("pad_width", begin, 0, MAX_INDICES), integer("pad_width", end, 0, MAX_INDICES))
        for begin, end in _pairs("pad_width", pad_width, array.ndim)
    ]
    fills = _pairs("constant_values", 0 if constant_values is None else constant_values, array.ndim)
    check_elements(tuple(n + sum(pair) for n, pair in zip(array.shape, widths, strict=True)))
    b.describe(f"{mode} {tuple(widths)}")
    result = array.node
    for axis, (begin, end) in enumerate(widths):
        before, after = (_read_fill(fill, array.dtype) for fill in fills[axis])
        if not (begin or end):
            continue
        if result.shape[axis] and _bytes(before) == _bytes(after):
            result = b.pad(result, axis, begin, end, cast(Border, mode), Value(before).known)
        elif mode == "constant":
            result = _pad_with_values(b, result, axis, begin, end, before, after)
        else:
            raise ValidationError(
                f'axis {axis} is empty, so mode "{mode}" has nothing to repeat; use mode="constant"'
            )
    return Value(result, array.layout)


def _pairs(name: str, value: object, rank: int) -> list[list[Any]]:
    """A (before, after) pair for each axis, from whatever broadcasts to that."""
    if rank == 0 and value in ([], ()):
        return []
    try:
        pairs: list[list[Any]] = np.broadcast_to(np.array(value, object), (rank, 2)).tolist()
    except (ValueError, TypeError):
        rule = f"a number, a (before, after) pair, or a pair for each of the {rank} axes"
        raise refusal(name, value, rule) from None
    return pairs


def _read_fill(value: object, dtype: DType) -> Node:
    if not isinstance(value, int | float):
        raise refusal("constant_values", value, "made of numbers")
    try:
        return scalar(value, dtype)
    except ValidationError:
        raise refusal("constant_values", value, f"a value that {dtype} holds") from None


def _bytes(fill: Node) -> bytes:
    return np.asarray(Value(fill).known).tobytes()


def _pad_with_values(
    b: Builder, x: Node, axis: int, begin: int, end: int, before: Node, after: Node
) -> Node:
    length, rank = x.shape[axis], len(x.shape)
    if length == 0 or begin + length + end > _LONGEST_TABLE:
        head = b.broadcast(before, replaced(x.shape, axis, begin))
        tail = b.broadcast(after, replaced(x.shape, axis, end))
        return b.concatenate([head, x, tail], axis)
    positions = np.arange(-begin, length + end)
    nearest = sources(positions, length, "edge")
    fill = before
    if _bytes(before) != _bytes(after):
        fill = b.map("where", along(positions < 0, axis, rank), before, after)
    return b.map("where", along(positions == nearest, axis, rank), b.take(x, axis, nearest), fill)


def without_border(node: Node) -> Node:
    """A Pad as the index maps that any kernel can read through."""
    border, (x,), b = node.primitive, node.operands, Builder(node.origin)
    assert isinstance(border, Pad)
    axis, begin, end, length = border.axis, border.begin, border.end, x.shape[border.axis]
    if border.mode == "constant":
        fill = constant(np.frombuffer(border.fill, x.dtype).reshape(()))
        return _pad_with_values(b, x, axis, begin, end, fill, fill)

    def taken(first: int, stop: int) -> Node:
        return b.take(x, axis, sources(np.arange(first, stop), length, border.mode))

    if begin + length + end <= _LONGEST_TABLE:
        return taken(-begin, length + end)
    return b.concatenate([taken(-begin, 0), x, taken(length, length + end)], axis)


@function()
def roll(b: Builder, a: Value, shift: Any, axis: Any = None) -> Value:
    """Returns the elements shifted along `axis`. Those that leave one end enter at the other."""
    x = a.node if axis is not None else b.reshape(a.node, [a.node.size])
    shifts, axes = integers("shift", shift), integers("axis", 0 if axis is None else axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise refusal("shift", shift, f"one integer, or one for each of the {len(axes)} axes")
    totals = [0] * len(x.shape)
    for by, each in np.broadcast(np.array(shifts, object), np.array(axes, object)):
        totals[one_axis(each, len(x.shape))] += by
    b.describe(f"by {tuple(totals)}")
    for each, (by, length) in enumerate(zip(totals, x.shape, strict=True)):
        if length == 0:
            continue
        # The shorter way round.
        by = (by + length // 2) % length - length // 2
        ranges = [range_of(n) for n in x.shape]
        if abs(by) <= _LONGEST_TABLE:
            ranges[each] = range_of(max(-by, 0), max(-by, 0) + length)
            x = b.slice(b.pad(x, each, max(by, 0), max(-by, 0), "wrap"), ranges)
        else:
            parts = (ranges[each][-by:], ranges[each][:-by])
            pieces = [b.slice(x, [*ranges[:each], part, *ranges[each + 1 :]]) for part in parts]
            x = b.concatenate(pieces, each)
    return Value(b.reshape(x, a.shape), a.layout)
