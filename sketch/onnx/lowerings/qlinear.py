"""ONNX Runtime's ops on 8-bit values. Most dequantize, apply a standard op and quantize."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sketch import ops
from sketch.onnx.lowerings import quantized
from sketch.onnx.lowerings.indexing import moved
from sketch.onnx.lowerings.precision import cast, widen
from sketch.onnx.lowerings.reductions import reduce_mean, softmax
from sketch.onnx.lowerings.spatial import AutoPad, average_pool, global_pool, sum_pool
from sketch.onnx.table import Context, Flag, Ints, lowers, require, require_broadcast
from sketch.tensor import Tensor


def _real(x: Tensor, scale: Tensor, zero: Tensor | None, node: Context) -> Tensor:
    quantized.require_per_tensor(scale, zero)
    return quantized.dequantize(x, scale, zero, node=node)


def _levels(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    """Without a zero point, the result still has the type of the op's operands."""
    quantized.require_per_tensor(scale, zero)
    zero = None if zero is None else ops.reshape(zero, ())
    return quantized.to_levels(y / ops.reshape(scale, ()), zero, like.dtype)


def _shifted_levels(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    """Some of the ops add the zero point before they round, so an odd one moves their ties."""
    quantized.require_per_tensor(scale, zero)
    steps = y / ops.reshape(scale, ())
    steps = steps if zero is None else steps + ops.reshape(zero, ())
    return quantized.to_levels(steps, None, like.dtype)


def _on_channels(op: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    """Applies an op that wants its channels first."""
    if not channels_last:
        return op(x)
    require(x.ndim > 2, f"shape {x.shape} has no axes between the batch and the channels")
    return moved(op(moved(x, x.ndim - 1, 1)), 1, x.ndim - 1)


def _binary(op: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def lowering(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
        *,
        node: Context,
    ) -> Tensor:
        y = op(_real(a, a_scale, a_zero, node), _real(b, b_scale, b_zero, node))
        return _shifted_levels(y, scale, zero, a)

    return lowering


lowers("com.microsoft.QLinearAdd")(_binary(ops.add))
lowers("com.microsoft.QLinearMul")(_binary(ops.multiply))


@lowers("com.microsoft.QLinearSigmoid")
def sigmoid(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    node: Context,
) -> Tensor:
    return _levels(ops.sigmoid(_real(x, x_scale, x_zero, node)), scale, zero, x)


@lowers("com.microsoft.QLinearLeakyRelu")
def leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    alpha: float,
    node: Context,
) -> Tensor:
    return _levels(ops.leaky_relu(_real(x, x_scale, x_zero, node), alpha=alpha), scale, zero, x)


@lowers("com.microsoft.QLinearSoftmax")
def quantized_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor,
    *,
    axis: int,
    opset: int,
    node: Context,
) -> Tensor:
    at_opset = replace(node, source=replace(node.source, opset=opset))
    y = softmax(_real(x, x_scale, x_zero, node), axis=axis, node=at_opset)
    return _levels(y, scale, zero, x)


@lowers("com.microsoft.QLinearReduceMean")
def mean(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axes: Ints,
    keepdims: Flag,
    node: Context,
) -> Tensor:
    y = reduce_mean(_real(x, x_scale, x_zero, node), axes, keepdims=keepdims)
    return _levels(y, scale, zero, x)


@lowers("com.microsoft.QLinearAveragePool")
def pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    ceil_mode: Flag,
    count_include_pad: Flag,
    channels_last: Flag,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    node: Context,
) -> Tensor:
    # Unlike AveragePool, this op lets `ceil_mode` lengthen a VALID result.
    auto_pad = "NOTSET" if auto_pad == "VALID" and not any(pads) else auto_pad
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "ceil_mode": ceil_mode}
    window |= {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}

    def pooled(real: Tensor) -> Tensor:
        if ceil_mode and count_include_pad:
            # It also counts the taps that hang over the padding's end.
            return sum_pool(real, **window) / math.prod(kernel_shape)
        return average_pool(real, count_include_pad=count_include_pad, **window)

    y = _on_channels(pooled, _real(x, x_scale, x_zero, node), channels_last)
    return _shifted_levels(y, scale, zero, x)


@lowers("com.microsoft.QLinearGlobalAveragePool")
def global_average(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    channels_last: Flag,
    node: Context,
) -> Tensor:
    real = _real(x, x_scale, x_zero, node)
    y = _on_channels(lambda each: global_pool(each, "avg"), real, channels_last)
    return _levels(y, scale, zero, x)


@lowers("com.microsoft.QLinearConcat")
def concat(scale: Tensor, zero: Tensor, *operands: Tensor, axis: int, node: Context) -> Tensor:
    types = [each.dtype for each in operands]
    require(
        types == [zero.dtype, scale.dtype, zero.dtype] * (len(types) // 3),
        f"each tensor to join must be {zero.dtype}, as Y_zero_point is, and be followed by its "
        f"scale and zero point; the inputs are {', '.join(map(str, types))}",
    )
    triples = zip(operands[::3], operands[1::3], operands[2::3], strict=True)
    parts = [_real(*triple, node) for triple in triples]
    return _levels(ops.concatenate(parts, axis=axis), scale, zero, zero)


@lowers("com.microsoft.QLinearWhere")
def where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    *,
    node: Context,
) -> Tensor:
    chosen = ops.where(condition, _real(x, x_scale, x_zero, node), _real(y, y_scale, y_zero, node))
    return _levels(chosen, scale, zero, x)


@lowers("com.microsoft.QLinearConv")
def conv(
    x: Tensor,
    *operands: Tensor,
    group: int,
    auto_pad: AutoPad,
    channels_last: Flag,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
) -> Tensor:
    window: dict[str, Any] = {"kernel_shape": kernel_shape, "group": group}
    window |= {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    return _on_channels(
        lambda each: quantized.quantized_conv(each, *operands, **window), x, channels_last
    )


@lowers("com.microsoft.QGemm")
def gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float,
    transA: int,
    transB: int,
) -> Tensor:
    """C is added to the sums, so alpha scales it too. Without a zero point it gives floats."""
    require(a.ndim == b.ndim == 2, f"A and B must be matrices, not of {a.shape} and {b.shape}")
    quantized.require_per_tensor(a_scale, a_zero)
    a, b = a.T if transA else a, b.T if transB else b
    sums = quantized.matmul_integer(a, b, a_zero, b_zero)
    if c is not None:
        require_broadcast("C", c, sums.shape)
        sums = sums + c
    unit = alpha * quantized.unit_of_product(a, a_scale, b, b_scale)
    if scale is not None:
        quantized.require_per_tensor(scale, None)
        unit = unit / ops.reshape(scale, ())
    y = cast(sums, np.float32) * unit
    if zero is None:
        return y
    require(zero.size == 1, f"y_zero_point must be one number, not of shape {zero.shape}")
    return quantized.to_levels(y, ops.reshape(zero, ()), zero.dtype)


@lowers("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if a_scale.size > 1 and b_scale.size == 1:
        # The runtime's optimizer writes the two scales in either order.
        a_scale, b_scale = b_scale, a_scale
    sums = quantized.matmul_integer(a, b, a_zero, b_zero)
    y = cast(sums, np.float32) * quantized.unit_of_product(a, a_scale, b, b_scale)
    if bias is not None:
        require(bias.shape == b.shape[-1:], f"bias of {bias.shape} must have shape {b.shape[-1:]}")
        y = y + widen(bias)
    return cast(y, a_scale.dtype)


@lowers("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, a_scale, a_zero = quantized.dynamic_quantize(a)
    return matmul_to_float(levels, b, a_scale, b_scale, a_zero, b_zero, bias)
