"""Evaluates the graph that NumPy's functions record, with no compiler, so that thousands are cheap.

It shows whether a function is lowered to the right primitives. Other tests check their kernels.
"""

import builtins

import numpy as np
from scipy import special

from sketch.ir import graph
from tests import reference

COMBINING = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}


def truncate_divide(a, b):
    return (a - np.fmod(a, b)) // b


FUNCTIONS = {"erf": special.erf, "sigmoid": special.expit, "truncate_divide": truncate_divide}
FUNCTIONS["short_power"] = np.power


def evaluate(whole, arrays):
    """The outputs in order. A check that fails raises its built-in class."""
    values = {}
    with np.errstate(all="ignore"):
        for node in graph.topological_order([*whole.checks, *whole.outputs.values()]):
            operands = [values[each] for each in node.operands]
            value = np.asarray(value_of(node, operands, arrays))
            assert value.shape == node.shape, node
            values[node] = value.astype(node.dtype)
    return [values[node] for node in whole.outputs.values()]


def value_of(node, operands, arrays):
    x = operands[0] if operands else None
    match node.primitive:
        case graph.Input(index):
            return arrays[index]
        case graph.Constant(value):
            return value
        case graph.Count(start):
            return start + np.arange(node.size)
        case _ if not node.size:
            return np.empty(node.shape)
        case graph.Map(function, failure):
            return np.broadcast_to(mapped(function, failure, operands, node.dtype), node.shape)
        case graph.Gather(axes):
            places = [*np.indices(x.shape, sparse=True)]
            for axis, index in zip(axes, operands[1:], strict=True):
                assert index.min() >= 0
                places[axis] = index
            return np.broadcast_to(x[tuple(places)], node.shape)
        case graph.Reduce(combine, axes):
            start = {"initial": combine == "min"} if x.dtype == bool else {}
            return COMBINING[combine].reduce(x, axes, x.dtype, keepdims=True, **start)
        case graph.Find(combine, axes):
            is_extreme = (x == COMBINING[combine].reduce(x, axes, keepdims=True)) | (x != x)
            return np.where(is_extreme, operands[1], x.size).min(axes, keepdims=True)
        case graph.Scan(combine, (axis,)):
            return COMBINING[combine].accumulate(x, axis, x.dtype)
        case graph.Sort((axis,), None):
            return np.sort(x, axis)
        case graph.Sort(axes, rank):
            lists = np.sort(np.moveaxis(x, axes, range(len(axes))).reshape(-1, *node.shape), 0)
            return np.where(lists[-1] != lists[-1], lists[-1], lists[rank])
        case graph.Contraction():
            # Only matmul is met here, whose weights are (..., 1, columns, depth, 1).
            return x @ operands[1][..., 0, :, :, 0].swapaxes(-1, -2)
        case graph.Pad(axis, begin, end, mode, fill):
            widths = [(begin, end) if each == axis else (0, 0) for each in range(x.ndim)]
            options = {"constant_values": np.frombuffer(fill, x.dtype)} if fill else {}
            return np.pad(x, widths, mode, **options)
        case graph.Reshape():
            return x.reshape(node.shape)
        case graph.Broadcast():
            return np.broadcast_to(x, node.shape)
        case graph.Transpose(permutation):
            return x.transpose(permutation)
        case graph.Slice(starts, steps):
            triples = zip(starts, steps, node.shape, strict=True)
            return x[np.ix_(*(start + step * np.arange(n) for start, step, n in triples))]
        case graph.Take(axis, indices):
            return x.take(indices, axis)
        case graph.Unfold(axis):
            return np.lib.stride_tricks.sliding_window_view(x, node.shape[-1], axis)
        case graph.Concatenate(axis):
            return np.concatenate(operands, axis)
    raise NotImplementedError(node.primitive)


def mapped(function, failure, operands, dtype):
    x, last = operands[0], operands[-1]
    if failure:
        holds = x if function == "check" else (-last <= x) & (x < last)
        if not holds.all():
            raise getattr(builtins, failure.split()[0])(failure)
        return x if function == "check" else x % last
    if function in ("cast", "wrapping_cast"):
        return (reference.cast if function == "cast" else reference.astype)(x, dtype)
    if function == "reinterpret":
        return x.view(dtype)
    return (FUNCTIONS.get(function) or getattr(np, function))(*operands)
