"""Scales and zero points, as elementwise ops. The planner moves them across the contractions."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.onnx.files import element_type
from sketch.onnx.lowerings.precision import cast, widen
from sketch.onnx.lowerings.spatial import AutoPad, convolution
from sketch.onnx.table import Context, Ints, axis_of, lowers, require, require_broadcast
from sketch.tensor import Tensor


def _along(name: str, values: Tensor, x: Tensor, axis: int) -> Tensor:
    """One value for all of x, or one for each index of `axis`."""
    if values.size == 1:
        return ops.reshape(values, ())
    axis = axis_of(axis, x.ndim)
    require(
        values.shape == (x.shape[axis],),
        f"{name} has shape {values.shape}, but must be one number, or one for each of the "
        f"{x.shape[axis]} indices of axis {axis}",
    )
    return ops.reshape(values, (x.shape[axis],) + (1,) * (x.ndim - axis - 1))


def _refuse_blocks(block_size: int) -> None:
    require(
        not block_size,
        f"blocked scales (block_size={block_size}) are not supported; quantize per tensor or "
        "per channel",
    )


def _less_zero(x: Tensor, zero: Tensor | None) -> Tensor:
    return cast(x, np.int32) if zero is None else cast(x, np.int32) - cast(zero, np.int32)


def _to_levels(steps: Tensor, zero: Tensor | None, dtype: Any) -> Tensor:
    """A cast saturates."""
    levels = widen(ops.rint(steps))
    return cast(levels if zero is None else levels + cast(zero, levels.dtype), dtype)


# Only the 8-bit floats, which are refused, can do other than saturate.
@lowers("QuantizeLinear", inert=("saturate",))
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Tensor:
    _refuse_blocks(block_size)
    asked = element_type(output_dtype) if output_dtype else None
    dtype = (np.dtype("uint8") if asked is None else asked) if zero is None else zero.dtype
    require(asked is None or asked == dtype, f"output_dtype is {asked}, but the zero point {dtype}")
    require(
        dtype.kind in "iu" and dtype.itemsize <= 2, f"it gives 8 or 16-bit integers, not {dtype}"
    )
    real = element_type(precision) if precision else scale.dtype
    require(real.kind == "f", f"it divides in a float type, not {real}")
    steps = cast(x, real) / cast(_along("y_scale", scale, x, axis), real)
    return _to_levels(steps, None if zero is None else _along("y_zero_point", zero, x, axis), dtype)


@lowers("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    node: Context,
) -> Tensor:
    _refuse_blocks(block_size)
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    require(dtype.kind == "f", f"it gives floats, not {dtype}")
    steps = _less_zero(x, None if zero is None else _along("x_zero_point", zero, x, axis))
    y = cast(cast(steps, np.float32) * widen(_along("x_scale", scale, x, axis)), dtype)
    if x.dtype.itemsize == 1:
        node.known.leave(y)
    return y


@lowers("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if not x.size:
        raise ValidationError(f"shape {x.shape} has no range to quantize")
    low, high = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.stored(ops.where(ops.equal(high, low), 1, (high - low) / 255))
    zero = ops.stored(_to_levels(-low / scale, None, np.uint8))
    return _to_levels(x / scale, zero, np.uint8), scale, zero


def _for_matrix(name: str, values: Tensor | None, x: Tensor, summed: int) -> Tensor | None:
    """One value for all of x, or one for each row or column."""
    if values is None or values.size == 1 or values.ndim == 1:
        return None if values is None else _along(name, values, x, -3 - summed)
    require_broadcast(name, values, x.shape)
    require(values.shape[summed] == 1, f"{name} of shape {values.shape} varies within a sum")
    return values


@lowers("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a = _less_zero(a, _for_matrix("a_zero_point", a_zero, a, -1))
    return ops.matmul(a, _less_zero(b, _for_matrix("b_zero_point", b_zero, b, -2)))


@lowers("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    sums = matmul_integer(a, b, a_zero, b_zero)
    rows, columns = _for_matrix("a_scale", a_scale, a, -1), _for_matrix("b_scale", b_scale, b, -2)
    assert rows is not None and columns is not None
    require(min(a.ndim, b.ndim) > 1 or rows.size == columns.size == 1, "a vector has one scale")
    return _requantized(sums, widen(rows) * widen(columns), scale, zero)


def _requantized(sums: Tensor, unit: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    require(scale.size == zero.size == 1, "y_scale and y_zero_point must each be one number")
    steps = cast(sums, np.float32) * (unit / widen(ops.reshape(scale, ())))
    return _to_levels(steps, ops.reshape(zero, ()), zero.dtype)


@lowers("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
) -> Tensor:
    """As a convolution of floats that hold every sum exactly."""
    require(x_zero is None or x_zero.size == 1, "x_zero_point must be one number")
    x = _less_zero(x, None if x_zero is None else ops.reshape(x_zero, ()))
    w = _less_zero(w, None if w_zero is None else _along("w_zero_point", w_zero, w, 0))
    # Winograd would round, and is only for a single group.
    is_short = group > 1 and w.size * 255**2 <= 2**24 * (w.shape or (1,))[0]
    real, whole = (np.float32, np.int32) if is_short else (np.float64, np.int64)
    geometry = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    y = convolution(
        cast(x, real), cast(w, real), group=group, kernel_shape=kernel_shape, **geometry
    )
    return cast(cast(y, whole), np.int32)


@lowers("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
) -> Tensor:
    geometry: dict[str, Any] = {"pads": pads, "strides": strides, "dilations": dilations}
    geometry |= {"auto_pad": auto_pad, "kernel_shape": kernel_shape}
    sums = conv_integer(x, w, x_zero, w_zero, group=group, **geometry)
    require(x_scale.size == 1, "x_scale must be one number")
    if bias is not None:
        require(bias.shape == sums.shape[1:2], f"B must have shape {sums.shape[1:2]}")
        sums = sums + _along("B", bias, sums, 1)
    unit = ops.reshape(x_scale, ()) * _along("w_scale", w_scale, sums, 1)
    return _requantized(sums, unit, scale, zero)
