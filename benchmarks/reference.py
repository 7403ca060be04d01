"""Each row in float64 with plain NumPy, and the check that every engine must pass."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.formula import Expr, Geometry, Shape
from benchmarks.row import Array, Row

# The largest error allowed, as a share of the largest result.
# A sum's last bit can move a value to the next level, and that spreads through the layers.
_QUANTIZED_TOLERANCE = 0.1
TOLERANCE = {"float32": 1e-4, "float16": 4e-3}

_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "affine": lambda x, a, b: x * a + b,
    "float32": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


def _taps(window: Geometry, counts: Shape) -> Iterator[tuple[Any, Any]]:
    """For each tap, its index in the weights and the elements that it meets in the padded side."""
    for tap in itertools.product(range(window.size), repeat=len(counts)):
        spans = zip(tap, counts, strict=True)
        met = (slice(j, j + (n - 1) * window.stride + 1, window.stride) for j, n in spans)
        yield (..., *tap), (..., *met)


def _padded(x: Array, pad: int, value: float = 0) -> Array:
    return np.pad(x, [(0, 0)] * 2 + [(pad, pad)] * (x.ndim - 2), constant_values=value)


def _combine(node: Expr, x: Array, function: np.ufunc, start: float) -> Array:
    padded = _padded(x, node.geometry.pad, start)
    total = np.full_like(padded, start, shape=(*x.shape[:2], *node.shape[2:]))
    for _, met in _taps(node.geometry, node.shape[2:]):
        function(total, padded[met], out=total)
    return total


def _mix(matrices: Array, x: Array) -> Array:
    """Multiplies each group of channels by its (outputs, inputs) matrix."""
    groups, _, inputs = matrices.shape
    mixed = matrices @ x.reshape(len(x), groups, inputs, -1)
    return mixed.reshape(len(x), -1, *x.shape[2:])


def _convolve(node: Expr, x: Array, weights: Array, bias: Array) -> Array:
    window = node.geometry
    grouped = weights.reshape(window.groups, -1, *weights.shape[1:])
    total = np.zeros(node.shape)
    if node.op == "conv":
        padded = _padded(x, window.pad)
        for tap, met in _taps(window, node.shape[2:]):
            total += _mix(grouped[tap].copy(), padded[met])
    else:
        full = _padded(total, window.pad)
        for tap, met in _taps(window, x.shape[2:]):
            full[met] += _mix(grouped[tap].swapaxes(1, 2).copy(), x)
        total = full[(..., *(slice(window.pad, window.pad + n) for n in node.shape[2:]))]
    return total + bias.reshape(-1, *[1] * node.rank)


def _step(node: Expr, x: Array, *others: Array) -> Array:
    match node.op:
        case "max":
            return _combine(node, x, np.maximum, -np.inf)
        case "avg":
            return _combine(node, x, np.add, 0) / _combine(node, np.ones_like(x[:1, :1]), np.add, 0)
        case "global_avg":
            return x.mean(tuple(range(2, x.ndim)), keepdims=True)
        case "conv" | "deconv":
            return _convolve(node, x, *others)
    return (_ELEMENTWISE.get(node.op) or getattr(np, node.op))(x, *others)


def expected(row: Row) -> Array:
    arrays = [np.moveaxis(x, -1, 1) if row.channels_last else x for x in row.arrays()]
    leaves = dict(zip(row.inputs, arrays, strict=True)) | row.constants(channels_first=True)
    wide = {node: np.ascontiguousarray(array, np.float64) for node, array in leaves.items()}
    result: Array = row.result.evaluate(wide, _step)
    return np.moveaxis(result, 1, -1) if row.channels_last else result


def check(result: Array, wanted: Array, dtype: str, is_quantized: bool = False) -> None:
    if (result.shape, result.dtype) != (wanted.shape, dtype):
        raise ValueError(f"wrong result: {result.dtype} {result.shape}, not {dtype} {wanted.shape}")
    error = np.abs(result - wanted).max() / np.abs(wanted).max()
    if not error <= (_QUANTIZED_TOLERANCE if is_quantized else TOLERANCE[dtype]):
        raise ValueError(f"wrong result: off by {error:.2g} of the largest value")
