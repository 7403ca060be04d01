"""Normalization over a batch, an instance, a layer, groups or neighbouring channels."""

import math
from typing import Literal

import numpy as np

from sketch import ops
from sketch.ir.graph import DType
from sketch.onnx import table
from sketch.onnx.lowerings import means
from sketch.onnx.lowerings.precision import cast, rounded_once, widen
from sketch.onnx.lowerings.reductions import total
from sketch.onnx.table import Context, Flag, Ints, axis_of, lowers, require, require_broadcast
from sketch.ops.builder import FLOAT32
from sketch.tensor import Tensor


def _per_channel(name: str, values: Tensor, x: Tensor, axes: int = 1) -> Tensor:
    """Lines `values` up with the `axes` of x that follow the batch."""
    shape = x.shape[1 : 1 + axes] or (1,)
    require(values.shape == shape, f"{name} has shape {values.shape}, but {x.shape} needs {shape}")
    return ops.reshape(cast(values, x.dtype), shape + (1,) * (x.ndim - 1 - axes))


def _standardise(x: Tensor, axes: Ints, epsilon: float) -> tuple[Tensor, Tensor]:
    """The standardised input, and the reciprocal of its deviation."""
    deviation, variance = means.centred(x, axes)
    scale = 1 / ops.sqrt(variance + epsilon)
    return deviation * scale, scale


def _at_least(x: Tensor, stash_type: DType) -> Tensor:
    require(stash_type.kind == "f", f"stash_type must be a float type, not {stash_type}")
    return cast(x, np.result_type(x.dtype, stash_type, np.float32))


# Momentum only moves the statistics in training.
@lowers("BatchNormalization", inert=("momentum",))
@rounded_once
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    spatial: Flag = 1,
    training_mode: Literal[0] = 0,
    node: Context,
) -> Tensor:
    require(
        not training_mode and not any(node.outputs[1:]),
        "training mode is not supported; export the model for inference",
    )
    require(x.shape, "its input has no batch axis")
    statistics = {"scale": scale, "B": bias, "mean": centre, "var": variance}
    scale, bias, centre, variance = (
        _per_channel(name, values, x, 1 if spatial else x.ndim - 1)
        for name, values in statistics.items()
    )
    # Folded into the bias, a large mean would swallow it where the variance is small.
    return (x - centre) * (scale / ops.sqrt(variance + epsilon)) + bias


@lowers("InstanceNormalization")
@rounded_once
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    require(x.ndim > 2, f"shape {x.shape} has no axes after the batch and the channels")
    y, _ = _standardise(x, tuple(range(2, x.ndim)), epsilon)
    return y * _per_channel("scale", scale, x) + _per_channel("B", bias, x)


@lowers("GroupNormalization")
@rounded_once
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: DType = FLOAT32,
    node: Context,
) -> Tensor:
    require(
        x.ndim > 1 and num_groups > 0 and x.shape[1] % num_groups == 0,
        f"the channels of shape {x.shape} do not divide into {num_groups} groups",
    )
    grouped = (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups)
    y, _ = _standardise(ops.reshape(_at_least(x, stash_type), grouped), (2,), epsilon)
    # Opset 21 changed scale and bias from one a group to one a channel.
    if node.opset >= 21 or scale.shape != (num_groups,):
        y = ops.reshape(y, x.shape)
    y = y * _per_channel("scale", scale, y) + _per_channel("bias", bias, y)
    return ops.reshape(y, x.shape)


@lowers("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: DType,
) -> tuple[Tensor, Tensor, Tensor]:
    wide, axes = _at_least(x, stash_type), _axes_from(axis, x)
    y, inverse = _standardise(wide, axes, epsilon)
    require_broadcast("Scale", scale, x.shape)
    y = y * scale
    if bias is not None:
        require_broadcast("B", bias, x.shape)
        y = y + bias
    return cast(y, x.dtype), cast(means.mean(wide, axes), stash_type), cast(inverse, stash_type)


@lowers("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int, epsilon: float, stash_type: DType
) -> Tensor:
    require_broadcast("scale", scale, x.shape)
    x = _at_least(x, stash_type)
    mean_square = means.plain(x * x, _axes_from(axis, x))
    return cast(x / ops.sqrt(mean_square + epsilon) * scale, scale.dtype)


def _axes_from(axis: int, x: Tensor) -> Ints:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


@lowers("MeanVarianceNormalization")
@rounded_once
def mean_variance_normalization(x: Tensor, *, axes: Ints, epsilon: float = 1e-9) -> Tensor:
    axes = table.axis_set(axes or range(x.ndim), x.ndim)
    deviation, variance = means.centred(x, axes)
    return deviation / (ops.sqrt(variance) + epsilon)


@lowers("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: Literal[1, 2]) -> Tensor:
    axes, wide = (axis_of(axis, x.ndim),), widen(x)
    norm = total(ops.abs(wide), axes) if p == 1 else ops.sqrt(total(wide * wide, axes))
    return cast(ops.where(ops.equal(norm, 0), 0, wide / norm), x.dtype)


@lowers("LRN")
@rounded_once
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float, beta: float, bias: float
) -> Tensor:
    require(x.ndim > 1, f"shape {x.shape} has no channel axis")
    require(size > 0, f"size {size} must be positive")
    # The window slides along the channels, so they are given the role of the width.
    squares = ops.reshape(x * x, (*x.shape[:2], math.prod(x.shape[2:]))).with_layout("NWC")
    sums = ops.Pool1d("sum", size, stride=1, pad="same_upper")(squares)
    return x / (bias + alpha / size * ops.reshape(sums, x.shape)) ** beta
