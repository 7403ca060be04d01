"""Contractions of dequantized bytes, which the planner may do in integers."""

from dataclasses import replace

import numpy as np

from tests import reference
from tests.fuzz import anchors


def quantized(graph, x):
    first_leaf, real_leaf = len(graph.entries), graph.leaf
    bytes_of = [np.dtype(graph.pick("int8", "uint8")) for _ in "xw"]

    def leaf(shape, dtype, **options):
        return real_leaf(
            shape, bytes_of[1] if len(graph.entries) == first_leaf else dtype, **options
        )

    # The step's first new operand is its weights.
    graph.leaf = leaf
    try:
        is_image = x.tensor.layout and all(x.array.shape)
        step = anchors.conv(graph, x) if is_image else anchors.matmul(graph, x)
    finally:
        del graph.leaf
    dtype, weights = x.array.dtype, step.operands[1].array
    zeros = [int(graph.pick(0, 3, np.iinfo(each).min, np.iinfo(each).max)) for each in bytes_of]
    scales = [graph.pick(1, 0.02), graph.pick(1, 0.003)]
    if is_image and graph.chance(0.5):
        column = np.arange(len(weights)).reshape(-1, *[1] * (weights.ndim - 1))
        zeros[1], scales[1] = (column % 5).astype(dtype), (0.01 + column / 999).astype(dtype)

    def on_real(function):
        def wrapped(a, w, *others):
            a = (
                reference.astype(a, bytes_of[0])
                if isinstance(a, np.ndarray)
                else a.astype(bytes_of[0])
            )
            pairs = zip((a, w), zeros, scales, strict=True)
            return function(*((q.astype(dtype) - m) * s for q, m, s in pairs), *others)

        return wrapped

    def carry(arrays, slacks):
        return np.full(np.shape(on_real(step.expect)(*arrays)), np.inf if slacks[0].any() else 0)

    text = f"dequantized by {bytes_of[0]}, {zeros[0]}, {scales[0]}: {step.text}"
    record, expect, tolerance = map(on_real, (step.record, step.expect, step.tolerance))
    functions = {"record": record, "expect": expect, "tolerance": tolerance}
    return replace(step, text=text, carry=carry, **functions)
