"""Nearest and linear resizing, with ONNX's coordinate modes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array, Node
from sketch.ops import attributes
from sketch.ops.attributes import MAX_INDICES, choice, refusal, spread
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value, along, scalar
from sketch.ops.layouts import spatial_axes
from sketch.ops.ratios import ratio
from sketch.ops.windows import PerAxis, by

_CROP = "tf_crop_and_resize"
_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                "asymmetric", "tf_half_pixel_for_nn", _CROP)  # fmt: skip
_HALF = Fraction(1, 2)
# Whether a position that lies `past` an input, in steps of 1/`unit`, goes to the next input.
_ROUNDINGS: dict[str, Callable[[Array, int], Array]] = {
    "round_prefer_floor": lambda past, unit: 2 * past > unit,
    "round_prefer_ceil": lambda past, unit: 2 * past >= unit,
    "floor": lambda past, unit: past >= unit,
    "ceil": lambda past, unit: past > 0,
}


@dataclass(frozen=True)
class _Positions:
    """Output i lies at input below[i] + past[i] / unit, once it is moved `inside` the input."""

    below: Array
    past: Array
    unit: int
    inside: Array


@dataclass(frozen=True)
class _Axis:
    index: int
    inputs: int
    outputs: int
    # inputs * scale, which need not be whole when the scale was given.
    extent: Fraction
    # The first and last position of a crop.
    region: tuple[Fraction, Fraction]

    def line(self, coordinates: str) -> tuple[Fraction, Fraction]:
        """Where the first output lies among the inputs, and the step to each next one."""
        zero, step = Fraction(0), self.inputs / self.extent
        if coordinates in ("align_corners", _CROP):
            start, stop = self.region
            if self.outputs == 1:
                return (start + stop) / 2 if coordinates == _CROP else zero, zero
            return start, (stop - start) / (self.outputs - 1)
        if coordinates == "asymmetric" or (coordinates, self.outputs) == ("pytorch_half_pixel", 1):
            return zero, step
        if coordinates == "tf_half_pixel_for_nn":
            return step / 2, step
        if coordinates == "half_pixel_symmetric":
            return (self.inputs - 1 - (self.outputs - 1) * step) / 2, step
        return step / 2 - _HALF, step

    def positions(self, coordinates: str) -> _Positions:
        first, step = self.line(coordinates)
        unit = math.lcm(first.denominator, step.denominator)
        reach = (abs(first) + abs(step) * self.outputs + self.inputs) * unit
        # Python's own integers are slow, but only a fraction of very many digits needs them.
        outputs = np.arange(self.outputs, dtype=np.int64 if reach < 2**62 else object)
        exact = outputs * int(step * unit) + int(first * unit)
        clamped = exact.clip(0, (self.inputs - 1) * unit)
        below = (clamped // unit).astype(np.int64, copy=False)
        return _Positions(below, clamped % unit, unit, exact == clamped)


@function()
def resize(
    b: Builder,
    x: Value,
    size: PerAxis | None = None,
    mode: str = "linear",
    coordinates: str = "half_pixel",
    *,
    rounding: str = "round_prefer_floor",
    scales: float | str | Sequence[float | str] | None = None,
    axes: Sequence[int] | None = None,
    roi: Sequence[Sequence[float | str]] | None = None,
    extrapolation: float = 0.0,
) -> Value:
    """Resizes the spatial axes to `size`, by "linear" or "nearest" interpolation.

    coordinates: one of ONNX's coordinate transformation modes.
    rounding: how "nearest" picks: "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
    scales: outputs per input on each axis. `size` then defaults to floor(length * scale).
    axes: the axes to resize in place of the spatial ones. No layout is needed then.
    roi: for "tf_crop_and_resize", a (start, end) pair per axis, in fractions of the input.
    extrapolation: what "tf_crop_and_resize" gives outside the input.

    Positions are exact. A number in `scales` or `roi` stands for the simplest fraction that
    rounds to it, and a string such as "7/10" names a fraction outright.
    """
    mode = choice("mode", mode, ("linear", "nearest"))
    coordinates = choice("coordinates", coordinates, _COORDINATES)
    rounds_up = _ROUNDINGS[choice("rounding", rounding, _ROUNDINGS)]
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
    masks = []
    for axis in resized:
        at = axis.positions(coordinates)
        if mode == "linear":
            result = _interpolate(b, result, axis.index, at)
        else:
            result = b.take(result, axis.index, at.below + rounds_up(at.past, at.unit))
        if coordinates == _CROP and not at.inside.all():
            masks.append(along(at.inside, axis.index, x.ndim))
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
        extent = None if scales is None else inputs * ratio("scales", factor, inputs)
        if extent is not None and inputs and not 0 < extent < MAX_INDICES + 1:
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
        start, end = (ratio("roi", side, inputs - 1) * (inputs - 1) for side in region)
        if outputs:
            axes.append(_Axis(index, inputs, outputs, extent or Fraction(outputs), (start, end)))
    return axes


def _interpolate(b: Builder, x: Node, axis: int, at: _Positions) -> Node:
    between = at.past > 0
    if not between.any():
        return b.take(x, axis, at.below)
    terms = []
    for taps, share in ((at.below, at.unit - at.past), (at.below + between, at.past)):
        # An output right on an input takes half of it twice: a weight of 0 would turn inf into NaN.
        weights = np.where(between, share / at.unit, 0.5).astype(x.dtype)
        terms.append(b.map("multiply", b.take(x, axis, taps), along(weights, axis, len(x.shape))))
    return b.map("add", *terms)
