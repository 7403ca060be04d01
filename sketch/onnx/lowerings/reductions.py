"""Reductions over axes, softmax and matrix products."""

import math
from collections.abc import Callable

import numpy as np

from sketch import ops
from sketch.ir.graph import Array, Combine, identity
from sketch.numpy_api.einsum import einsum as product_by_labels
from sketch.onnx import table
from sketch.onnx.lowerings import integers, means
from sketch.onnx.lowerings.indexing import along, flatten
from sketch.onnx.lowerings.precision import cast, rounded_once, widen
from sketch.onnx.table import Context, Flag, Ints, axis_of, lowers, require
from sketch.tensor import Tensor

# Reduces its axes to length 1.
Reducer = Callable[[Tensor, Ints], Tensor]


def total(x: Tensor, axes: Ints) -> Tensor:
    return ops.sum(x, axis=axes, keepdims=True) if axes else x


def mean(x: Tensor, axes: Ints) -> Tensor:
    if not axes:
        return x
    return means.mean(x, axes) if x.dtype.kind == "f" else integers.mean(x, axes)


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
    return ops.prod(x, axis=axes, dtype=x.dtype, keepdims=True) if axes else x


def _norm(x: Tensor, axes: Ints) -> Tensor:
    return ops.sqrt(total(x * x, axes)) if x.dtype.kind == "f" else integers.norm(x, axes)


def _log_sum(x: Tensor, axes: Ints) -> Tensor:
    return ops.log(total(x, axes) if x.dtype.kind == "f" else integers.real_total(x, axes))


def _log_sum_exp(x: Tensor, axes: Ints) -> Tensor:
    if x.dtype.kind != "f" and x.size:
        peak = largest(x, axes)
        # float64 would round a large peak, so only a small part of it goes through a float.
        part = ops.clip(peak, max(np.iinfo(x.dtype).min, -(2**31)), 2**31 - 1)
        gaps = cast(cast(peak, np.uint64) - cast(x, np.uint64), np.float64)
        return peak - part + cast(ops.log(total(ops.exp(-gaps), axes)) + part, x.dtype)
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    peak = largest(x, axes)
    shift = ops.where(ops.abs(peak) < math.inf, peak, 0)
    return ops.log(total(ops.exp(x - shift), axes)) + shift


def _reduction(reducer: Reducer, *, exact: bool = False) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor, axes: Ints | None = None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0
    ) -> Tensor:
        everything = () if noop_with_empty_axes else range(x.ndim)
        axes = table.axis_set(axes or everything, x.ndim)
        result = cast(reducer(x if exact else widen(x), axes), x.dtype)
        return result if keepdims or not axes else ops.squeeze(result, axis=axes)

    return lowering


def _normalised_exponential(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(x: Tensor, *, axis: int, node: Context) -> Tensor:
        axis = axis_of(axis, x.ndim)
        if node.opset >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
            wide = op(widen(x), axis=axis)
        else:
            # The older op works across all the axes from `axis` on.
            wide = ops.reshape(op(flatten(widen(x), axis=axis), axis=1), x.shape)
        return node.unrounded.rounded(wide, x)

    return lowering


def _running(scan: Callable[..., Tensor], start: int) -> Callable[..., Tensor]:
    def lowering(x: Tensor, axis: Array, *, exclusive: Flag, reverse: Flag) -> Tensor:
        require(axis.size == 1, f"axis must be a scalar, not of shape {axis.shape}")
        at = axis_of(axis.item(), x.ndim)
        in_order = along(at, slice(None, None, -1 if reverse else 1))
        x = x[in_order]
        if exclusive and x.size:
            widths = [(int(each == at), 0) for each in range(x.ndim)]
            x = ops.pad(x[along(at, slice(-1))], widths, constant_values=start)
        return scan(x, at, dtype=x.dtype)[in_order]

    return lowering


@lowers("Einsum")
@rounded_once
def einsum(*operands: Tensor, equation: str) -> Tensor:
    terms = zip(equation.replace(" ", "").partition("->")[0].split(","), operands, strict=False)
    spans = {x.ndim - len(term.replace("...", "")) for term, x in terms if "..." in term}
    require(len(spans) < 2, f"each ellipsis of {equation!r} must stand for equally many axes")
    result: Tensor = product_by_labels(equation, *operands)
    return result


@lowers("MatMul")
def matmul(a: Tensor, b: Tensor, *, node: Context) -> Tensor:
    return cast(ops.matmul(node.unrounded.of(a), node.unrounded.of(b)), a.dtype)


reduce_mean, softmax = _reduction(mean), _normalised_exponential(ops.softmax)
table.lower_each(
    {
        "CumProd": _running(ops.cumprod, 1),
        "CumSum": _running(ops.cumsum, 0),
        "LogSoftmax": _normalised_exponential(ops.log_softmax),
        "ReduceL1": _reduction(lambda x, axes: total(ops.abs(x), axes)),
        "ReduceL2": _reduction(_norm),
        "ReduceLogSum": _reduction(_log_sum),
        "ReduceLogSumExp": _reduction(_log_sum_exp),
        "ReduceMax": _reduction(largest, exact=True),
        "ReduceMean": reduce_mean,
        "ReduceMin": _reduction(smallest, exact=True),
        "ReduceProd": _reduction(_product),
        "ReduceSum": _reduction(total),
        "ReduceSumSquare": _reduction(lambda x, axes: total(x * x, axes)),
        "Softmax": softmax,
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
    b = ops.transpose(b) if transB else b
    # Without C, a fractional beta is no reason to leave the integers.
    beta = 0.0 if c is None else beta
    factors: tuple[float | np.generic, ...] = alpha, beta
    if a.dtype.kind != "f" and all(each.is_integer() for each in (alpha, beta)):
        # In the operands' own type, what wraps on the way still ends right.
        factors = tuple(np.uint64(int(each) % 2**64).astype(a.dtype) for each in (alpha, beta))
    elif a.dtype.kind != "f":
        # A fraction can bring a product that does not fit back into range.
        a, b = cast(a, np.float64), cast(b, np.float64)
    y = ops.matmul(a, b)
    y = y if alpha == 1 else y * factors[0]
    if c is not None:
        table.require_broadcast("C", c, y.shape)
    if c is None or beta == 0:
        return y
    return y + (c if beta == 1 else c * factors[1])
