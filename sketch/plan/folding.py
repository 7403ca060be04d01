"""Computes nodes whose operands are all constants."""

import numpy as np

from sketch.ir.graph import Array, Concatenate, Constant, Map, Node, Reshape, Slice, Take, Transpose
from sketch.ir.scalars import SCALARS, astype

# A result may outgrow its operands by this many elements; past that, storing it costs more.
_GROWTH = 4096


def fold(node: Node, growth: int = _GROWTH) -> Array | None:
    """The value of `node`, or None where it has to be computed at run time."""
    values = [o.primitive.value for o in node.operands if isinstance(o.primitive, Constant)]
    if not values or len(values) < len(node.operands):
        return None
    if node.size > sum(value.size for value in values) + growth:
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
