"""Pooling and convolution. ONNX's tensors are always channels-first."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from sketch import ops
from sketch.ir.graph import Sliding, Window
from sketch.onnx.lowerings.precision import rounded_once
from sketch.onnx.lowerings.reductions import largest, mean, total
from sketch.onnx.table import Context, Flag, Ints, lower_each, lowers, require
from sketch.ops.attributes import MAX_INDICES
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


def _pooling(kind: str) -> Callable[..., Tensor]:
    def lowering(
        x: Tensor,
        *,
        kernel_shape: Ints,
        auto_pad: AutoPad,
        pads: Ints = (),
        strides: Ints = (),
        dilations: Ints = (),
        ceil_mode: Flag = 0,
        count_include_pad: Flag = 0,
        p: int | None = None,
    ) -> Tensor:
        pool = _POOLS[_spatial_rank(x) - 1](
            kind,
            kernel_shape,
            # By ONNX's formulas, VALID gives the same length in either rounding.
            rounding="ceil" if ceil_mode and auto_pad != "VALID" else "floor",
            exclude_padding=not count_include_pad,
            **_geometry(x, auto_pad, pads, strides, dilations),
        )
        return _apply(pool, x) if p is None else _norm(x, p, partial(_apply, pool))

    return lowering


@rounded_once
def _norm(x: Tensor, p: int, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    require(p > 0, f"p={p} must be positive")
    return add_up(ops.abs(x)) if p == 1 else add_up(ops.abs(x) ** p) ** (1 / p)


def global_pool(x: Tensor, kind: str) -> Tensor:
    rank = x.ndim - 2
    require(rank >= 0, f"shape {x.shape} has no batch and channel axes")
    if 1 <= rank <= 3:
        return _apply(_POOLS[rank - 1](kind, "global"), x)
    return {"avg": mean, "max": largest, "sum": total}[kind](x, tuple(range(2, x.ndim)))


def _convolution(by_rank: Sequence[Callable[..., Any]]) -> Callable[..., Tensor]:
    def lowering(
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
        settings = _geometry(x, auto_pad, pads, strides, dilations)
        if output_padding:
            ones = (1,) * len(output_padding)
            triples = zip(output_padding, strides or ones, dilations or ones, strict=False)
            require(
                all(extra < max(steps) for extra, *steps in triples),
                f"output_padding {output_padding} must be less than the stride or the dilation",
            )
            settings["output_padding"] = output_padding
        if output_shape:
            # Some exporters lead it with the batch and the channels.
            is_whole = len(output_shape) == x.ndim and output_shape[1] == weights.shape[1] * group
            settings["output_shape"] = output_shape[2:] if is_whole else output_shape
        return _apply(by_rank[_spatial_rank(x) - 1](groups=group, **settings), x, weights, bias)

    return lowering


def _check_weights(x: Tensor, weights: Tensor, kernel_shape: Ints) -> None:
    require(
        weights.ndim == _spatial_rank(x) + 2,
        f"weights of shape {weights.shape} must have as many axes as the input, {x.shape}",
    )
    require(
        kernel_shape in ((), weights.shape[2:]),
        f"kernel_shape {kernel_shape} contradicts weights of shape {weights.shape}",
    )


average_pool, sum_pool, convolution = _pooling("avg"), _pooling("sum"), _convolution(_CONVS)
lower_each(
    {
        "AveragePool": average_pool,
        "Conv": convolution,
        "ConvTranspose": _convolution(_CONV_TRANSPOSES),
        "GlobalAveragePool": lambda x: global_pool(x, "avg"),
        "GlobalLpPool": lambda x, *, p: _norm(x, p, partial(global_pool, kind="sum")),
        "GlobalMaxPool": lambda x: global_pool(x, "max"),
        "LpPool": sum_pool,
    }
)


@lowers("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    ceil_mode: Flag = 0,
    storage_order: Flag = 0,
    node: Context,
) -> tuple[Tensor, ...]:
    geometry = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    y = _pooling("max")(x, kernel_shape=kernel_shape, ceil_mode=ceil_mode, **geometry)
    if not any(node.outputs[1:]):
        return (y,)
    if not y.size:
        return y, node.filled(y.shape, np.zeros((), np.int64))
    return y, _places_of_maxima(x, y, storage_order, node)


def _places_of_maxima(x: Tensor, y: Tensor, column_major: int, node: Context) -> Tensor:
    """Of the first in each window of the pool that made y, counted through all of x."""
    pool = y._value.node.primitive
    assert isinstance(pool, Window)
    windows, tables = x, []
    for axis in pool.axes:
        assert isinstance(axis, Sliding)
        length, count = x.shape[axis.axis], y.shape[axis.axis]
        require(count * axis.size <= MAX_INDICES, "its Indices need more than 2**24 taps an axis")
        first = np.arange(count)[:, None] * axis.stride - axis.pad_begin
        # A tap in the padding reads the window's nearest real element instead.
        real = -(first // axis.dilation), (length - 1 - first) // axis.dilation
        tables.append(
            (first + np.arange(axis.size).clip(*real) * axis.dilation).clip(0, length - 1)
        )
        windows = ops.take(windows, tables[-1], axis=2 * axis.axis - 2)
    order = (0, 1, *range(2, windows.ndim, 2), *range(3, windows.ndim, 2))
    tap = ops.argmax(ops.reshape(ops.transpose(windows, order), (*y.shape, -1)), axis=-1)
    planes = np.arange(math.prod(x.shape[:2])) * math.prod(x.shape[2:])
    place = node.sketch.constant(planes.reshape(x.shape[:2] + (1,) * len(tables)))
    for axis, table in reversed(list(enumerate(tables, 2))):
        step = math.prod(x.shape[2:axis] if column_major else x.shape[axis + 1 :])
        outputs, taps = table.shape
        at = node.sketch.constant(table * step)[node.counting(outputs, axis, y.ndim), tap % taps]
        place, tap = place + at, tap // taps
    return place
