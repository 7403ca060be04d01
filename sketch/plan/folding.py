"""Constant folding: computes nodes from known operands, where that gives a kernel's very bits."""

from collections.abc import Sequence

import numpy as np

from sketch.ir.graph import (
    Array,
    Concatenate,
    Constant,
    IndexMap,
    Map,
    Node,
    Reshape,
    Slice,
    Take,
    Transpose,
)
from sketch.ir.scalars import SCALARS, astype

# A result may outgrow its operands by this many elements; past that, storing it costs more.
_GROWTH = 4096
_DEEPEST = 12


def fold(node: Node) -> Array | None:
    """Returns the value of a node whose operands are all constants, or else None."""
    values = [x.primitive.value for x in node.operands if isinstance(x.primitive, Constant)]
    return evaluate(node, values) if len(values) == len(node.operands) else None


def known_value(node: Node, depth: int = _DEEPEST) -> Array | None:
    """Returns the value of a node that is a few Maps and index maps from constants, or None."""
    if isinstance(node.primitive, Constant):
        return node.primitive.value
    values = []
    for operand in node.operands if depth and isinstance(node.primitive, Map | IndexMap) else ():
        if (value := known_value(operand, depth - 1)) is None:
            return None
        values.append(value)
    return evaluate(node, values)


def evaluate(node: Node, values: Sequence[Array], growth: int = _GROWTH) -> Array | None:
    """Returns the value of a node whose operands have these `values`.

    It returns None where NumPy's bits might differ from a kernel's, or where the result would have
    over `growth` elements more than the operands.
    """
    if not values or node.size > sum(value.size for value in values) + growth:
        return None
    value = values[0]
    match node.primitive:
        case Reshape():
            return value.reshape(node.shape)
        case Transpose(permutation):
            return value.transpose(permutation)
        case Take(axis, indices):
            return value.take(indices, axis)
        case Concatenate(axis):
            return np.concatenate(values, axis)
        case Slice(starts, steps):
            value = value[tuple(map(slice, starts, [None] * len(starts), steps))]
            return np.asarray(value[tuple(map(slice, node.shape))])
        case Map("cast") if not (value.dtype.kind == "f" and node.dtype.kind in "iu"):
            return astype(value, node.dtype)
        case Map("wrapping_cast"):
            return astype(value, node.dtype)
        case Map(function) if exactly := SCALARS[function].fold:
            with np.errstate(all="ignore"):
                return np.asarray(exactly(*values))
    return None
