"""Reductions over axes, softmax and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from sketch import ops
from sketch.graph import Combine
from sketch.onnx.lowerings.indexing import flatten
from sketch.onnx.lowerings.precision import cast, rounded_once, widen
from sketch.onnx.table import (
    Context,
    Flag,
    Ints,
    axes_of,
    axis_of,
    lower_each,
    lowers,
    require,
    require_broadcast,
)
from sketch.plan.simplify import identity
from sketch.tensor import Tensor

# A product is a chain of multiplications, which is meant for the lengths of a shape.
_MAX_FACTORS = 64

# Reduces its axes to length 1.
Reducer = Callable[[Tensor, Ints], Tensor]


def total(x: Tensor, axes: Ints) -> Tensor:
    return ops.sum(x, axis=axes, keepdims=True) if axes else x


def mean(x: Tensor, axes: Ints) -> Tensor:
    if x.dtype.kind != "f":
        return ops.truncate_divide(total(x, axes), math.prod(x.shape[axis] for axis in axes))
    return ops.mean(x, axis=axes, keepdims=True) if axes else x


def largest(x: Tensor, axes: Ints) -> Tensor:
    return ops.max(_never_empty(x, axes, "max"), axis=axes, keepdims=True) if axes else x


def smallest(x: Tensor, axes: Ints) -> Tensor:
    return ops.min(_never_empty(x, axes, "min"), axis=axes, keepdims=True) if axes else x


def _never_empty(x: Tensor, axes: Ints, combine: Combine) -> Tensor:
    """NumPy refuses the extreme of nothing; for ONNX it is the other end of the type's range."""
    widths = [(0, int(length == 0 and axis in axes)) for axis, length in enumerate(x.shape)]
    if (0, 1) not in widths:
        return x
    return ops.pad(x, widths, constant_values=identity(combine, x.dtype).item())


def _product(x: Tensor, axes: Ints) -> Tensor:
    for axis in axes:
        length = x.shape[axis]
        require(length <= _MAX_FACTORS, f"it takes up to {_MAX_FACTORS} factors, not {length}")
        if not length:
            x = total(x, (axis,)) + 1
            continue
        x = reduce(ops.multiply, (ops.take(x, [index], axis=axis) for index in range(length)))
    return x


def _log_sum_exp(x: Tensor, axes: Ints) -> Tensor:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peak = largest(x, axes)
    shift = ops.where(ops.abs(peak) < math.inf, peak, 0)
    return ops.log(total(ops.exp(x - shift), axes)) + shift


def _reduction(reducer: Reducer, *, exact: bool = False) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor, axes: Ints | None = None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0
    ) -> Tensor:
        everything = () if noop_with_empty_axes else range(x.ndim)
        axes = axes_of(axes or everything, x.ndim)
        result = cast(reducer(x if exact else widen(x), axes), x.dtype)
        return result if keepdims or not axes else ops.squeeze(result, axis=axes)

    return lowering


def _normalised_exponential(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(x: Tensor, *, axis: int, node: Context) -> Tensor:
        axis = axis_of(axis, x.ndim)
        if node.opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
            return op(x, axis=axis)
        # The older op works across all the axes from `axis` on.
        return ops.reshape(op(flatten(x, axis=axis), axis=1), x.shape)

    return lowering


lower_each(
    {
        "LogSoftmax": _normalised_exponential(ops.log_softmax),
        "MatMul": lambda a, b: ops.matmul(a, b),
        "ReduceL1": _reduction(lambda x, axes: total(ops.abs(x), axes)),
        "ReduceL2": _reduction(lambda x, axes: ops.sqrt(total(x * x, axes))),
        "ReduceLogSum": _reduction(lambda x, axes: ops.log(total(x, axes))),
        "ReduceLogSumExp": _reduction(_log_sum_exp),
        "ReduceMax": _reduction(largest, exact=True),
        "ReduceMean": _reduction(mean),
        "ReduceMin": _reduction(smallest, exact=True),
        "ReduceProd": _reduction(_product),
        "ReduceSum": _reduction(total),
        "ReduceSumSquare": _reduction(lambda x, axes: total(x * x, axes)),
        "Softmax": _normalised_exponential(ops.softmax),
    }
)


@lowers("Gemm")
@rounded_once
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    node: Context,
) -> Tensor:
    rank = a.ndim
    require(
        b.ndim == 2 and (rank == 2 or (rank > 0 and node.opset >= 29)),
        f"A and B must be matrices, but have shapes {a.shape} and {b.shape}",
    )
    if transA and rank > 1:
        a = ops.transpose(a, (*range(rank - 2), rank - 1, rank - 2))
    y = ops.matmul(a, ops.transpose(b) if transB else b)
    y = y if alpha == 1 else y * alpha
    if c is None or beta == 0:
        return y
    require_broadcast("C", c, y.shape)
    return y + (c if beta == 1 else c * beta)
