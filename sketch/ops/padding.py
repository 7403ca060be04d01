"""Padding as an op of its own."""

from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array, DType, Node
from sketch.ops.attributes import MAX_INDICES, choice, integer, refusal
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value, along, replaced, scalar
from sketch.tensor_info import check_elements

# A table of indices fuses best, but past this length it would rival the data in size.
_LONGEST_TABLE = 2**16


@function()
def pad(
    b: Builder, array: Value, pad_width: Any, mode: str = "constant", *, constant_values: Any = None
) -> Value:
    """`numpy.pad` in the modes "constant", "edge", "reflect", "symmetric" and "wrap"."""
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
        if mode == "constant" and (begin or end):
            result = _pad_with_values(b, result, axis, begin, end, before, after)
        elif begin or end:
            result = _pad_with_elements(b, result, axis, begin, end, mode)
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


def _pad_with_values(
    b: Builder, x: Node, axis: int, begin: int, end: int, before: Node, after: Node
) -> Node:
    length, rank = x.shape[axis], len(x.shape)
    if length == 0 or begin + length + end > _LONGEST_TABLE:
        head = b.broadcast(before, replaced(x.shape, axis, begin))
        tail = b.broadcast(after, replaced(x.shape, axis, end))
        return b.concatenate([head, x, tail], axis)
    positions = np.arange(-begin, length + end)
    sources = _sources(positions, length, "edge")
    fill = before
    if np.asarray(Value(before).known).tobytes() != np.asarray(Value(after).known).tobytes():
        fill = b.map("where", along(positions < 0, axis, rank), before, after)
    return b.map("where", along(positions == sources, axis, rank), b.take(x, axis, sources), fill)


def _pad_with_elements(b: Builder, x: Node, axis: int, begin: int, end: int, mode: str) -> Node:
    length = x.shape[axis]
    if length == 0:
        raise ValidationError(
            f'axis {axis} is empty, so mode "{mode}" has nothing to repeat; use mode="constant"'
        )
    if begin + length + end <= _LONGEST_TABLE:
        return b.take(x, axis, _sources(np.arange(-begin, length + end), length, mode))
    head = b.take(x, axis, _sources(np.arange(-begin, 0), length, mode))
    tail = b.take(x, axis, _sources(np.arange(length, length + end), length, mode))
    return b.concatenate([head, x, tail], axis)


def _sources(positions: Array, length: int, mode: str) -> Array:
    """The element that stands at each position, inside the axis or outside it."""
    if mode == "edge" or length == 1:
        return positions.clip(0, length - 1)
    if mode == "wrap":
        return positions % length
    repeats_edge = mode == "symmetric"
    period = 2 * length if repeats_edge else 2 * length - 2
    phase = positions % period
    return np.where(phase < length, phase, period - repeats_edge - phase)
