"""Nearest, linear, cubic and area resizing, with ONNX's coordinate modes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple, cast

import numpy as np

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import DType, Node
from sketch.ir.sampling import MOST_TAPS, Filter, Sampling, fits
from sketch.ops import attributes
from sketch.ops.attributes import MAX_INDICES, MAX_WINDOW, choice, flag, refusal, spread
from sketch.ops.base import function
from sketch.ops.builder import FLOAT32, FLOAT64, Builder, Value, along, replaced, scalar
from sketch.ops.layouts import spatial_axes
from sketch.ops.positions import COORDINATES, CROP, ResizedAxis, line
from sketch.ops.ratios import ratio
from sketch.ops.windows import PerAxis, by
from sketch.symbolic import range_of

_MODES = ("linear", "nearest", "cubic", "area")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_INT32 = np.dtype("int32")
# A table of indices fuses best, but a longer one takes too much time and memory to compile.
_LONGEST_TABLE = 2**16
_WHOLE_VECTORS = 16
_LARGEST_COEFFICIENT = 4


class _Weighting(NamedTuple):
    """How the inputs around a position are weighed."""

    filter: Filter
    antialias: bool
    coefficient: float
    excludes_outside: bool

    def width(self, axis: ResizedAxis) -> Fraction:
        """In inputs."""
        width = max(axis.spacing, Fraction(1)) if self.antialias else Fraction(1)
        if self.filter == "area":
            width = abs(axis.step) or axis.spacing
        if width > max(axis.inputs, MAX_WINDOW):
            raise ValidationError(
                f"each output of axis {axis.index} would cover more than its {axis.inputs} inputs, "
                "and more than the limit of 2**24; use larger scales, or a smaller roi"
            )
        return width

    def exact_sampling(self, axis: ResizedAxis) -> Sampling:
        return axis.rising().sampling(self.filter, self.width(axis))

    def sampling(self, axis: ResizedAxis) -> Sampling:
        sampling, width = self.exact_sampling(axis), self.width(axis)
        if not fits(sampling, axis.outputs):
            sampling = axis.rising().coarse_sampling(self.filter, width)
        # A plain tent gives the same either way.
        matters = self.filter == "cubic" or (self.filter == "linear" and width > 1)
        repeats = matters and not self.excludes_outside
        return replace(sampling, coefficient=self.coefficient, repeats_ends=repeats)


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
    antialias: bool = False,
    coefficient: float | None = None,
    exclude_outside: bool | None = None,
) -> Value:
    """Returns `x` with its spatial axes resampled to the lengths `size`.

    mode: "linear", "nearest", "cubic" or "area".
    coordinates: where outputs lie among the inputs, by ONNX's names, such as "align_corners".
    rounding: how "nearest" picks: "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
    scales: outputs per input on each axis. `size` then defaults to `floor(length * scale)`.
    axes: the axes to resize in place of the spatial ones. No layout is needed then.
    roi: for "tf_crop_and_resize", a (start, end) pair per axis, in fractions of the input.
    extrapolation: what "tf_crop_and_resize" gives outside the input.
    antialias: widens "linear" and "cubic" where an axis shrinks, as Pillow and PyTorch do.
    coefficient: the `a` of the cubic kernel. It defaults to -0.75, or to -0.5 with `antialias`.
    exclude_outside: whether taps outside the input are left out, or else repeat its edge.
        It defaults to `antialias`.

    Integers are rounded to nearest, ties to even, and saturate. Positions are exact. A number in
    `scales` or `roi` stands for the simplest fraction that rounds to it, and a string such as
    "7/10" names a fraction outright.
    """
    mode = choice("mode", mode, _MODES)
    coordinates = choice("coordinates", coordinates, COORDINATES)
    rounding = choice("rounding", rounding, _ROUNDINGS)
    antialias = flag("antialias", antialias)
    excludes = antialias if exclude_outside is None else flag("exclude_outside", exclude_outside)
    if not isinstance(extrapolation, int | float):
        raise refusal("extrapolation", extrapolation, "a number")
    if roi is not None and coordinates != CROP:
        raise refusal("roi", roi, f'left out unless coordinates="{CROP}"')
    if antialias and mode == "nearest":
        raise refusal("antialias", antialias, 'left out with mode="nearest"; use mode="area"')
    a = _read_coefficient(coefficient, mode, antialias)
    _check_type(x.dtype, mode)
    indices = spatial_axes(x) if axes is None else attributes.several_axes(axes, x.ndim, "axes")
    resized = _read_axes(x, indices, size, scales, roi, coordinates)
    method = "antialiased " * (antialias and mode != "area") + mode
    b.describe(f"{method} to {by(axis.outputs for axis in resized)}, {coordinates}")

    if mode == "nearest":
        result = x.node
        for axis in resized:
            result = _pick(b, result, axis.rounded(rounding))
    else:
        result = _blend(b, x, resized, _Weighting(cast(Filter, mode), antialias, a, excludes))
    for axis in resized:
        if coordinates == CROP and len(axis.inside) < axis.outputs:
            fill = _fill(extrapolation, x.dtype, mode)
            result = b.map("where", _is_inside(b, axis, x.ndim), result, fill)
    return Value(result, x.layout)


def _read_coefficient(coefficient: object, mode: str, antialias: bool) -> float:
    if coefficient is None:
        return 0 if mode != "cubic" else -0.5 if antialias else -0.75
    if mode != "cubic":
        raise refusal("coefficient", coefficient, 'left out unless mode="cubic"')
    if not abs(a := attributes.real("coefficient", coefficient)) <= _LARGEST_COEFFICIENT:
        rule = f"from -{_LARGEST_COEFFICIENT} to {_LARGEST_COEFFICIENT}; -0.75 and -0.5 are usual"
        raise refusal("coefficient", coefficient, rule)
    return a


def _check_type(dtype: DType, mode: str) -> None:
    if mode != "nearest" and (dtype.kind == "b" or (dtype.kind != "f" and dtype.itemsize == 8)):
        raise ValidationError(
            f'mode "{mode}" needs floats, or integers of up to 32 bits, not {dtype}; '
            'use mode="nearest", or cast first with .astype("float32"), which fuses'
        )


def _read_axes(
    x: Value, indices: Sequence[int], size: object, scales: object, roi: object, coordinates: str
) -> list[ResizedAxis]:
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
            spacing = inputs / (extent or Fraction(outputs))
            first, step = line(coordinates, inputs, outputs, spacing, (start, end))
            axes.append(ResizedAxis(index, inputs, outputs, first, step, spacing))
    return axes


def _suits_tables(x: Value, resized: Sequence[ResizedAxis]) -> bool:
    """Whether "linear" is better as a few Takes, which fold, and fuse into a convolution.

    They are as quick as a kernel of its own where each tap is whole vectors of channels: where
    those are written last, or come from a convolution, which hands them on last.
    """
    if not resized or any(axis.outputs > _LONGEST_TABLE for axis in resized):
        return False
    source = x.node
    while source.operands and not isinstance(source.primitive, graph.Contraction):
        source = max(source.operands, key=lambda operand: operand.size)
    channels = [math.prod(x.shape[max(axis.index for axis in resized) + 1 :])]
    if isinstance(source.primitive, graph.Contraction) and x.layout and "C" in x.layout:
        channels.append(x.shape[x.layout.index("C")])
    is_wide = len(resized) <= 2 and any(count % _WHOLE_VECTORS == 0 for count in channels)
    return is_wide or x.known is not None


def _blend(b: Builder, x: Value, resized: Sequence[ResizedAxis], kernel: _Weighting) -> Node:
    widths = [kernel.width(axis) for axis in resized]
    is_plain = kernel.filter == "linear" and x.dtype.kind == "f" and set(widths) == {1}
    # With a table, a position is exact whatever its digits.
    is_fine = not all(fits(kernel.exact_sampling(axis), axis.outputs) for axis in resized)
    by_tables = is_plain and (is_fine or _suits_tables(x, resized))
    result, sampled = x.node, []
    for axis, width in zip(resized, widths, strict=True):
        if width == axis.unit == 1:
            result = _pick(b, result, axis)
        elif by_tables:
            result = _interpolate(b, b.widen(result), axis)
        else:
            sampled.append(axis)
    result = _resample(b, result, {kernel.sampling(axis): axis.outputs for axis in sampled})
    result = _narrow(b, result, x.dtype, overshoots=kernel.filter == "cubic")
    return _reversed(b, result, sampled)


def _resample(b: Builder, x: Node, outputs: Mapping[Sampling, int]) -> Node:
    """Two axes at a time, from the last. What shrinks goes first, so that the rest meets less."""
    ordered = sorted(outputs, key=lambda each: each.axis)
    few = [each for each in ordered if each.taps <= MOST_TAPS]
    groups = [few[max(0, end - 2) : end] for end in range(len(few), 0, -2)]
    groups.sort(key=lambda group: math.prod(outputs[s] / x.shape[s.axis] for s in group))
    is_wide = x.dtype.itemsize >= (8 if x.dtype.kind == "f" else 4)
    for group in [[each] for each in ordered if each not in few] + groups:
        x = b.cast(x, FLOAT64 if is_wide or group[0] not in few else FLOAT32)
        shape = x.shape
        for each in group:
            shape = replaced(shape, each.axis, outputs[each])
        x = b.node(graph.Resample(tuple(group)), [x], shape)
    return x


def _narrow(b: Builder, x: Node, dtype: DType, overshoots: bool) -> Node:
    """Back to `dtype`. Integers are rounded and saturate."""
    if x.dtype == dtype or dtype.kind == "f":
        return b.cast(x, dtype)
    if x.dtype == FLOAT64:
        return b.cast(b.map("rint", x), dtype)
    # In 16 bits, the rounding of many taps could carry a sum past the end too.
    if overshoots or dtype.itemsize > 1:
        limits = np.iinfo(dtype)
        x = b.map("minimum", b.map("maximum", x, limits.min), limits.max)
    # Beside this number a float32's last bit is worth 1, so one addition rounds and converts.
    shifted = b.map("add", x, 1.5 * 2**23)
    return b.cast(b.node(graph.Map("reinterpret"), [shifted], x.shape, _INT32), dtype)


def _pick(b: Builder, x: Node, axis: ResizedAxis) -> Node:
    """The input below each position."""
    if axis.first // 1 == 0 and axis.step == 1 and axis.inputs == axis.outputs:
        return x
    sampling = axis.rising().sampling_below()
    if axis.outputs <= _LONGEST_TABLE or not fits(sampling, axis.outputs):
        return b.take(x, axis.index, axis.table()[0])

    # A Gather would need the whole axis in one of Dask's chunks. One tap of weight 1 does not.
    def copied(part: Node) -> Node:
        return b.cast(_resample(b, part, {sampling: axis.outputs}), part.dtype)

    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        high, low = copied(b.map("right_shift", x, 32)), copied(b.map("bitwise_and", x, 2**32 - 1))
        picked = b.map("bitwise_or", b.map("left_shift", high, 32), low)
    else:
        picked = copied(x)
    return _reversed(b, picked, [axis])


def _interpolate(b: Builder, x: Node, axis: ResizedAxis) -> Node:
    (below, past), unit, terms = axis.table(), axis.unit, []
    between = past > 0
    for taps, share in ((below, unit - past), (below + between, past)):
        # An output right on an input takes half of it twice: a weight of 0 would turn inf into NaN.
        weights = along(
            np.where(between, share / unit, 0.5).astype(x.dtype), axis.index, len(x.shape)
        )
        terms.append(b.map("multiply", b.take(x, axis.index, taps), weights))
    return b.map("add", *terms)


def _reversed(b: Builder, x: Node, sampled: Sequence[ResizedAxis]) -> Node:
    """A kernel's positions only rise, so outputs that run backward are turned afterwards."""
    backward = {axis.index for axis in sampled if axis.step < 0}
    ranges = [range_of(n)[:: -1 if axis in backward else 1] for axis, n in enumerate(x.shape)]
    return b.slice(x, ranges) if backward else x


def _is_inside(b: Builder, axis: ResizedAxis, rank: int) -> Node:
    inside = axis.inside
    if axis.outputs <= _LONGEST_TABLE:
        numbers = np.arange(axis.outputs)
        return along((inside.start <= numbers) & (numbers < inside.stop), axis.index, rank)
    count = b.node(graph.Count(), [], [axis.outputs], _INT32)
    count = b.reshape(count, (axis.outputs,) + (1,) * (rank - axis.index - 1))
    ends = b.map("greater_equal", count, inside.start), b.map("less", count, inside.stop)
    return b.map("bitwise_and", *ends)


def _fill(extrapolation: float, dtype: DType, mode: str) -> Node:
    """Beside results that are rounded and saturate, it does so too."""
    if mode != "nearest" and dtype.kind != "f" and extrapolation == extrapolation:
        limits = np.iinfo(dtype)
        extrapolation = round(min(max(extrapolation, limits.min), limits.max))
    return scalar(extrapolation, dtype)
