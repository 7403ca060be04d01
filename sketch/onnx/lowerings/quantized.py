"""Scales and zero points, as elementwise ops. The planner moves them across the contractions."""

from typing import Any

import numpy as np
from onnx import TensorProto

from sketch import ops
from sketch.errors import ValidationError
from sketch.ir.rounding import ceil_div
from sketch.onnx.files import element_type
from sketch.onnx.lowerings.indexing import along
from sketch.onnx.lowerings.precision import cast, widen
from sketch.onnx.lowerings.spatial import AutoPad, convolution
from sketch.onnx.narrow import NARROW_TYPES, NarrowType
from sketch.onnx.table import Context, Flag, Ints, axis_of, lowers, require, require_broadcast
from sketch.tensor import Tensor

_UINT8 = int(TensorProto.UINT8)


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


def _spread(name: str, values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """As `_along`, or with a `block_size` one value for each block of so many along `axis`."""
    require(block_size >= 0, f"block_size={block_size} must not be negative")
    if not block_size:
        return _along(name, values, x, axis)
    axis = axis_of(axis, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks, size = ceil_div(length, block_size), min(block_size, length)
    require(
        values.shape == (*before, blocks, *after),
        f"{name} has shape {values.shape}, but blocks of {block_size} along axis {axis} of "
        f"{x.shape} need {(*before, blocks, *after)}",
    )
    repeated = ops.broadcast_to(ops.expand_dims(values, axis + 1), (*before, blocks, size, *after))
    return ops.reshape(repeated, (*before, blocks * size, *after))[along(axis, slice(length))]


def _require_pair(scale: Tensor, zero: Tensor | None) -> None:
    if zero is not None:
        require(
            zero.size == scale.size,
            f"its scale has shape {scale.shape} and its zero point {zero.shape}, which must agree",
        )


def require_per_tensor(scale: Tensor, zero: Tensor | None) -> None:
    for name, each in (("scale", scale), ("zero point", zero)):
        if each is not None:
            require(each.size == 1, f"a {name} must be one number, not of shape {each.shape}")


def _less_zero(x: Tensor, zero: Tensor | None) -> Tensor:
    return cast(x, np.int32) if zero is None else cast(x, np.int32) - cast(zero, np.int32)


def to_levels(steps: Tensor, zero: Tensor | None, dtype: Any) -> Tensor:
    """Rounds to even, adds the zero point and saturates."""
    levels = widen(ops.rint(steps))
    return cast(levels if zero is None else levels + cast(zero, levels.dtype), dtype)


def _to_float8(x: Tensor, kind: NarrowType, saturate: int) -> Tensor:
    """Rounds to three bits of fraction. Below 2**-6 the steps get no finer."""
    x = cast(x, np.float32)
    x = ops.clip(x, kind.lowest, kind.highest) if saturate else x
    power_of_two = (x.view(np.int32) & 0x7F800000).view(np.float32)
    step = ops.maximum(power_of_two, 2.0**-6) / 8
    rounded = ops.rint(x / step) * step
    return cast(ops.where(ops.abs(rounded) <= kind.highest, rounded, np.nan), kind.holder)


@lowers("com.microsoft.QuantizeLinear", takes_narrow=True)
@lowers("QuantizeLinear", takes_narrow=True)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Flag = 1,
    node: Context,
) -> Tensor:
    """Only an 8-bit float can do other than saturate."""
    _require_pair(scale, zero)
    asked = NARROW_TYPES.get(output_dtype) or element_type(output_dtype or _UINT8)
    kind = asked if zero is None else node.narrow_type(2) or zero.dtype
    require(
        not output_dtype or asked.name == kind.name,
        f"output_dtype is {asked}, but the zero point {kind}",
    )
    real = element_type(precision) if precision else scale.dtype
    require(real.kind == "f", f"it divides in a float type, not {real}")
    steps = cast(x, real) / cast(_spread("y_scale", scale, x, axis, block_size), real)
    zero = None if zero is None else _spread("y_zero_point", zero, x, axis, block_size)
    if not isinstance(kind, NarrowType):
        require(kind.kind in "iu" and kind.itemsize <= 2, f"it cannot quantize to {kind}")
        return to_levels(steps, zero, kind)
    node.narrow[node.outputs[0]] = kind
    if kind.holder.kind == "f":
        return _to_float8(steps if zero is None else widen(steps) + zero, kind, saturate)
    return ops.clip(to_levels(steps, zero, kind.holder), kind.lowest, kind.highest)


@lowers("com.microsoft.DequantizeLinear", takes_narrow=True)
@lowers("DequantizeLinear", takes_narrow=True)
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
    _require_pair(scale, zero)
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    require(dtype.kind == "f", f"it gives floats, not {dtype}")
    zero = None if zero is None else _spread("x_zero_point", zero, x, axis, block_size)
    if x.dtype.kind == "f":
        steps = widen(x) if zero is None else widen(x) - zero
    else:
        steps = cast(_less_zero(x, zero), np.float32)
    y = cast(steps * widen(_spread("x_scale", scale, x, axis, block_size)), dtype)
    if x.dtype.itemsize == 1 and not block_size:
        node.known.leave(y)
    return y


@lowers("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if not x.size:
        raise ValidationError(f"shape {x.shape} has no range to quantize")
    low, high = ops.minimum(ops.min(x), 0), ops.maximum(ops.max(x), 0)
    scale = ops.stored(ops.where(ops.equal(high, low), 1, (high - low) / 255))
    zero = ops.stored(to_levels(-low / scale, None, np.uint8))
    return to_levels(x / scale, zero, np.uint8), scale, zero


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
    return _requantized(sums, unit_of_product(a, a_scale, b, b_scale), scale, zero)


def unit_of_product(a: Tensor, a_scale: Tensor, b: Tensor, b_scale: Tensor) -> Tensor:
    """What one step of the integer product of a and b is worth."""
    rows, columns = _for_matrix("a_scale", a_scale, a, -1), _for_matrix("b_scale", b_scale, b, -2)
    assert rows is not None and columns is not None
    # The product with a vector lacks an axis, along which no scale may then be laid out.
    require(
        min(a.ndim, b.ndim) > 1 or (rows.ndim == 0 and columns.ndim <= 1),
        "a vector has one scale",
    )
    return widen(rows) * widen(columns)


def _requantized(sums: Tensor, unit: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    require_per_tensor(scale, zero)
    steps = cast(sums, np.float32) * (unit / widen(ops.reshape(scale, ())))
    return to_levels(steps, ops.reshape(zero, ()), zero.dtype)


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
