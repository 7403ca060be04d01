"""Sums of products over labelled axes."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import UnsupportedCall, ValidationError
from sketch.ir.graph import is_view_of_windows
from sketch.numpy_api.table import tensors, translates
from sketch.ops.attributes import refusal

# A tensor, and a label for each of its axes.
Labelled = tuple[Any, Sequence[Any]]


def contracted(first: Labelled, second: Labelled, kept: Sequence[Any]) -> Labelled:
    """The product, summed over the labels that both have and that are not `kept`."""
    (a, of_a), (b, of_b) = first, second
    dtype = np.result_type(a.dtype, b.dtype)
    lengths = dict(zip([*of_a, *of_b], a.shape + b.shape, strict=True))
    shared = [label for label in of_a if label in of_b]
    batch, summed = ([x for x in shared if (x in kept) == stays] for stays in (True, False))
    rows, columns = ([label for label in own if label not in shared] for own in (of_a, of_b))
    labels = [*batch, *rows, *columns]

    def size(group: Sequence[Any]) -> int:
        return math.prod(lengths[label] for label in group)

    def arranged(x: Any, own: Sequence[Any], order: Sequence[Any]) -> Any:
        moved = x.transpose([own.index(label) for label in order if label in own])
        return moved.reshape([lengths[label] if label in own else 1 for label in order])

    # Windows would have to be copied to become a matrix.
    has_windows = any(is_view_of_windows(x._value.node) for x in (a, b))
    if has_windows or 1 in (size(rows), size(columns), size(summed)):
        wide = "float32" if dtype == "float16" else dtype
        left, right = (arranged(x, own, labels + summed).astype(wide) for x, own in (first, second))
        total = ops.sum(left * right, tuple(range(len(labels), left.ndim)), wide)
        return total.astype(dtype), labels
    left = arranged(a, of_a, batch + rows + summed).reshape(size(batch), size(rows), size(summed))
    right = arranged(b, of_b, batch + summed + columns).reshape(
        size(batch), size(summed), size(columns)
    )
    return (left @ right).reshape([lengths[label] for label in labels]), labels


@translates(np.einsum)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None, casting: Any = "safe") -> Any:
    if not isinstance(operands[0], str):
        operands = _as_text(operands)
    arrays = tensors(*operands[1:])
    inputs, output = _read_subscripts(operands[0], arrays)
    dtype = np.result_type(*(x.dtype for x in arrays)) if dtype is None else dtype
    if not all(np.can_cast(x.dtype, dtype, casting) for x in arrays):
        raise UnsupportedCall(f"dtype={dtype} cannot hold the operands; use .astype on the result")
    lengths: dict[Any, int] = {}
    for x, labels in zip(arrays, inputs, strict=True):
        if len(set(zip(labels, x.shape, strict=True))) > len(set(labels)):
            raise ValidationError(
                f"the axes of shape {x.shape} that share a subscript must be equally long"
            )
        for label, length in zip(labels, x.shape, strict=True):
            if length != 1 and lengths.setdefault(label, length) != length:
                raise ValidationError(
                    f"subscript {label!r} has lengths {lengths[label]} and {length}; "
                    "they must be equal, or 1"
                )

    def tidied(x: Any, labels: list[Any], others: Sequence[Any]) -> Labelled:
        """With no label twice, none that it alone has, and none at length 1 to be broadcast."""
        for label in [label for label, count in Counter(labels).items() for _ in range(count - 1)]:
            first, second = [axis for axis, each in enumerate(labels) if each == label][:2]
            x = ops.diagonal(x, 0, first, second)
            labels = [*(y for axis, y in enumerate(labels) if axis not in (first, second)), label]
        pairs = enumerate(zip(labels, x.shape, strict=True))
        idle = tuple(i for i, (y, n) in pairs if y not in others or n != lengths.get(y, 1))
        labels = [label for axis, label in enumerate(labels) if axis not in idle]
        return ops.sum(x, idle, dtype) if idle else x.astype(dtype, copy=False), labels

    def needed(without: Sequence[int], among: Sequence[Sequence[Any]]) -> list[Any]:
        return [*output, *(y for at, each in enumerate(among) if at not in without for y in each)]

    terms = [tidied(x, inputs[at], needed([at], inputs)) for at, x in enumerate(arrays)]
    while len(terms) > 1:
        among = [labels for _, labels in terms]

        def cost(pair: tuple[int, ...], among: Sequence[Sequence[Any]] = among) -> int:
            left = {*among[pair[0]], *among[pair[1]]}.intersection(needed(pair, among))
            return math.prod(lengths.get(label, 1) for label in left)

        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        product = contracted(terms[pair[0]], terms[pair[1]], needed(pair, among))
        terms = [*(term for at, term in enumerate(terms) if at not in pair), product]
    result, order = tidied(terms[0][0], list(terms[0][1]), output)
    return result.transpose([order.index(label) for label in output])


def _as_text(operands: Sequence[Any]) -> tuple[Any, ...]:
    """einsum(a, [0, 1], b, [1], [0]) as einsum("AB,B->A", a, b)."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelled(labels: Any) -> str:
        return "".join("..." if label is ... else letters[label] for label in labels)

    paired = len(operands) // 2 * 2
    inputs = ",".join(map(spelled, operands[1:paired:2]))
    return "->".join([inputs, *map(spelled, operands[paired:])]), *operands[:paired:2]


def _read_subscripts(text: str, arrays: Sequence[Any]) -> tuple[list[list[Any]], list[Any]]:
    """The axes under "..." are labelled -1 for the last, and so on."""

    def read(term: str, rank: int) -> list[Any]:
        before, dots, after = term.partition("...")
        spare = rank - len(before + after)
        if (
            not set(before + after) <= set(string.ascii_letters)
            or spare < 0
            or (spare and not dots)
        ):
            raise refusal("subscripts", text, f"letters and ..., with {term!r} naming {rank} axes")
        return [*before, *range(-spare, 0), *after]

    left, arrow, right = text.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(arrays):
        raise refusal("subscripts", text, f"one term for each of the {len(arrays)} operands")
    inputs = [read(term, x.ndim) for term, x in zip(terms, arrays, strict=True)]
    counts = Counter(label for labels in inputs for label in labels)
    spare = sum(label.__class__ is int for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(x for x, n in counts.items() if n == 1 and type(x) is str))
    output = read(right, len(right.replace("...", "")) + spare)
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise refusal(
            "subscripts", text, "such that each result's letter comes once, from an input"
        )
    return inputs, output
