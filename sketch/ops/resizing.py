"""Nearest and linear resizing, with ONNX's coordinate modes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sketch.errors import ValidationError
from sketch.graph import Array, Node
from sketch.ops import attributes
from sketch.ops.attributes import MAX_INDICES, choice, real, refusal, spread
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value, along, scalar
from sketch.ops.layouts import spatial_axes
from sketch.ops.windows import PerAxis, by

_CROP = "tf_crop_and_resize"
_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                "asymmetric", "tf_half_pixel_for_nn", _CROP)  # fmt: skip
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda position: np.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: np.floor(position + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Axis:
    index: int
    inputs: int
    outputs: int
    # inputs * scale, which need not be whole when the scale was given.
    extent: float
    region: tuple[float, float]

    def positions(self, coordinates: str, output: Array) -> Array:
        """Where each `output` index lies among the inputs. Dividing last keeps ties exact."""
        if coordinates in ("align_corners", _CROP):
            start, stop = (side * (self.inputs - 1) for side in self.region)
            if self.outputs == 1:
                return np.full(self.outputs, (start + stop) / 2 if coordinates == _CROP else 0.0)
            return np.asarray(output * (stop - start) / (self.outputs - 1) + start)
        if coordinates == "asymmetric":
            return np.asarray(output * self.inputs / self.extent)
        centres = (output + 0.5) * self.inputs / self.extent
        if coordinates == "tf_half_pixel_for_nn":
            return centres
        if coordinates == "pytorch_half_pixel" and self.outputs == 1:
            return np.zeros(1)
        if coordinates == "half_pixel_symmetric":
            centres += self.inputs / 2 * (1 - self.outputs / self.extent)
        return centres - 0.5


@function()
def resize(
    b: Builder,
    x: Value,
    size: PerAxis | None = None,
    mode: str = "linear",
    coordinates: str = "half_pixel",
    *,
    rounding: str = "round_prefer_floor",
    scales: float | Sequence[float] | None = None,
    axes: Sequence[int] | None = None,
    roi: Sequence[Sequence[float]] | None = None,
    extrapolation: float = 0.0,
) -> Value:
    """Resizes the spatial axes to `size`, by "linear" or "nearest" interpolation.

    coordinates: one of ONNX's coordinate transformation modes.
    rounding: how "nearest" picks: "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
    scales: outputs per input on each axis. `size` then defaults to floor(length * scale).
    axes: the axes to resize in place of the spatial ones. No layout is needed then.
    roi: for "tf_crop_and_resize", a (start, end) pair per axis, in fractions of the input.
    extrapolation: what "tf_crop_and_resize" gives outside the input.
    """
    mode = choice("mode", mode, ("linear", "nearest"))
    coordinates = choice("coordinates", coordinates, _COORDINATES)
    to_nearest = _ROUNDINGS[choice("rounding", rounding, _ROUNDINGS)]
    if not isinstance(extrapolation, int | float):
        raise refusal("extrapolation", extrapolation, "a number")
    if roi is not None and coordinates != _CROP:
        raise refusal("roi", roi, f'left out unless coordinates="{_CROP}"')
    if mode == "linear" and x.dtype.kind != "f":
        raise ValidationError(
            f'mode "linear" needs a float type, not {x.dtype}; use mode="nearest", '
            'or cast first with .astype("float32"), which fuses'
        )
    indices = spatial_axes(x) if axes is None else attributes.several_axes(axes, x.ndim, "axes")
    resized = _read_axes(x, indices, size, scales, roi)
    b.describe(f"{mode} to {by(axis.outputs for axis in resized)}, {coordinates}")

    result = b.widen(x.node) if mode == "linear" else x.node
    # A position's whole part takes bits from its fraction, which float64 weights would miss.
    fine = mode == "linear" and x.dtype == np.float64 and coordinates != _CROP
    precision = np.longdouble if fine else np.float64
    masks = []
    for axis in resized:
        with np.errstate(all="ignore"):
            outputs = np.arange(axis.outputs, dtype=precision)
            positions = np.nan_to_num(axis.positions(coordinates, outputs))
        clamped = positions.clip(0, axis.inputs - 1)
        if mode == "linear":
            result = _interpolate(b, result, axis.index, clamped)
        else:
            result = b.take(result, axis.index, to_nearest(clamped).astype(np.int64))
        if coordinates == _CROP and (positions != clamped).any():
            masks.append(along(positions == clamped, axis.index, x.ndim))
    result = b.cast(result, x.dtype)
    for inside in masks:
        result = b.map("where", inside, result, scalar(extrapolation, x.dtype))
    return Value(result, x.layout)


def _read_axes(
    x: Value, indices: Sequence[int], size: object, scales: object, roi: object
) -> list[_Axis]:
    if size is None and scales is None:
        raise ValidationError("the new size is missing; pass size or scales")
    count = len(indices)
    sizes, factors = spread("size", size, count), spread("scales", scales, count)
    regions = [(0, 1)] * count if roi is None else spread("roi", roi, count)
    axes = []
    for index, outputs, factor, region in zip(indices, sizes, factors, regions, strict=True):
        inputs = x.shape[index]
        extent = None if scales is None else inputs * real("scales", factor)
        if extent is not None and inputs and not 0 < extent <= MAX_INDICES:
            raise refusal("scales", scales, "above 0, and give at most 2**24 outputs an axis")
        if size is None and extent is not None:
            outputs = math.floor(extent)
            if inputs and not outputs:
                raise refusal(
                    "scales", scales, f"at least 1/{inputs} to leave axis {index} an output"
                )
        outputs = attributes.integer("size", outputs, min(inputs, 1), MAX_INDICES)
        if outputs and not inputs:
            raise ValidationError(
                f"axis {index} of {x.info} is empty, so there is nothing to resize; "
                "only axes that stay as they are may be empty"
            )
        if not isinstance(region, list | tuple) or len(region) != 2:
            raise refusal("roi", roi, "a (start, end) pair for each axis")
        start, end = (real("roi", side) for side in region)
        if outputs:
            axes.append(_Axis(index, inputs, outputs, extent or outputs, (start, end)))
    return axes


def _interpolate(b: Builder, x: Node, axis: int, positions: Array) -> Node:
    below, above = np.floor(positions).astype(np.int64), np.ceil(positions).astype(np.int64)
    if np.array_equal(below, above):
        return b.take(x, axis, below)
    # An output right on an input takes half of it twice: a weight of 0 would turn inf into NaN.
    share = np.where(below == above, 0.5, positions - below)
    terms = [
        b.map("multiply", b.take(x, axis, taps), along(weights.astype(x.dtype), axis, len(x.shape)))
        for taps, weights in ((below, 1 - share), (above, share))
    ]
    return b.map("add", *terms)
