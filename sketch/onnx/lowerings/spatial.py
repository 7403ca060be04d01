"""Pooling and convolution. ONNX's tensors are always channels-first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from sketch import ops
from sketch.onnx.lowerings.precision import rounded_once
from sketch.onnx.lowerings.reductions import largest, mean, total
from sketch.onnx.table import Flag, Ints, lower_each, lowers, require
from sketch.tensor import Tensor

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]

_LAYOUTS = ("NCW", "NCHW", "NCDHW")
_POOLS = (ops.Pool1d, ops.Pool2d, ops.Pool3d)
_CONVS = (ops.Conv1d, ops.Conv2d, ops.Conv3d)
_CONV_TRANSPOSES = (ops.ConvTranspose1d, ops.ConvTranspose2d, ops.ConvTranspose3d)


def _spatial_rank(x: Tensor) -> int:
    require(3 <= x.ndim <= 5, f"shape {x.shape} must be a batch, channels and 1 to 3 axes")
    return x.ndim - 2


def _apply(op: Callable[..., Tensor], x: Tensor, *others: Tensor | None) -> Tensor:
    # The result's axes go unnamed, since ONNX may transpose them and then mix them with any others.
    return op(x.with_layout(_LAYOUTS[_spatial_rank(x) - 1]), *others).with_layout(None)


def _geometry(
    x: Tensor, auto_pad: AutoPad, pads: Ints, strides: Ints, dilations: Ints
) -> dict[str, Any]:
    rank = _spatial_rank(x)
    require(len(pads) in (0, 2 * rank), f"pads {pads} must have {2 * rank} numbers for {x.shape}")
    pad: Any = tuple(zip(pads[:rank], pads[rank:], strict=True)) or 0
    if auto_pad not in ("NOTSET", ""):
        require(not any(pads), f"pads {pads} contradict auto_pad={auto_pad!r}; give only one")
        pad = auto_pad.lower()
    return {"stride": strides or 1, "pad": pad, "dilation": dilations or 1}


def _pool(x: Tensor, kind: str, size: Ints, ceil_mode: Flag, **settings: Any) -> Tensor:
    # By ONNX's formulas, VALID gives the same length in either rounding.
    rounding = "ceil" if ceil_mode and settings["pad"] != "valid" else "floor"
    return _apply(_POOLS[_spatial_rank(x) - 1](kind, size, rounding=rounding, **settings), x)


@lowers("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    count_include_pad: Flag,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    ceil_mode: Flag = 0,
) -> Tensor:
    geometry = _geometry(x, auto_pad, pads, strides, dilations)
    return _pool(
        x, "avg", kernel_shape, ceil_mode, exclude_padding=not count_include_pad, **geometry
    )


# The storage order is that of the Indices output.
@lowers("MaxPool", inert=("storage_order",), outputs=1)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    ceil_mode: Flag = 0,
) -> Tensor:
    geometry = _geometry(x, auto_pad, pads, strides, dilations)
    return _pool(x, "max", kernel_shape, ceil_mode, **geometry)


@lowers("LpPool")
@rounded_once
def lp_pool(
    x: Tensor,
    *,
    p: int,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    ceil_mode: Flag = 0,
) -> Tensor:
    geometry = _geometry(x, auto_pad, pads, strides, dilations)
    return _norm(x, p, lambda powers: _pool(powers, "sum", kernel_shape, ceil_mode, **geometry))


def _norm(x: Tensor, p: int, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    require(p > 0, f"p={p} must be positive")
    return add_up(ops.abs(x)) if p == 1 else add_up(ops.abs(x) ** p) ** (1 / p)


def _global_pool(x: Tensor, kind: str) -> Tensor:
    rank = x.ndim - 2
    require(rank >= 0, f"shape {x.shape} has no batch and channel axes")
    if 1 <= rank <= 3:
        return _apply(_POOLS[rank - 1](kind, "global"), x)
    return {"avg": mean, "max": largest, "sum": total}[kind](x, tuple(range(2, x.ndim)))


lower_each(
    {
        "GlobalAveragePool": lambda x: _global_pool(x, "avg"),
        "GlobalLpPool": rounded_once(lambda x, *, p: _norm(x, p, lambda y: _global_pool(y, "sum"))),
        "GlobalMaxPool": lambda x: _global_pool(x, "max"),
    }
)


@lowers("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
) -> Tensor:
    _check_weights(x, weights, kernel_shape)
    geometry = _geometry(x, auto_pad, pads, strides, dilations)
    return _apply(_CONVS[_spatial_rank(x) - 1](groups=group, **geometry), x, weights, bias)


@lowers("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    auto_pad: AutoPad,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:
    _check_weights(x, weights, kernel_shape)
    # Some exporters lead the output shape with the batch and the channels.
    if len(output_shape) == x.ndim and output_shape[1] == weights.shape[1] * group:
        output_shape = output_shape[2:]
    op = _CONV_TRANSPOSES[_spatial_rank(x) - 1](
        groups=group,
        output_padding=output_padding or 0,
        output_shape=output_shape or None,
        **_geometry(x, auto_pad, pads, strides, dilations),
    )
    return _apply(op, x, weights, bias)


def _check_weights(x: Tensor, weights: Tensor, kernel_shape: Ints) -> None:
    require(
        weights.ndim == _spatial_rank(x) + 2,
        f"weights of shape {weights.shape} must have as many axes as the input, {x.shape}",
    )
    require(
        kernel_shape in ((), weights.shape[2:]),
        f"kernel_shape {kernel_shape} contradicts weights of shape {weights.shape}",
    )
