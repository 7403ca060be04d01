"""How an image is read between its elements: a spline's settings, coefficients and samples."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Array, DType, Node, Shape
from sketch.ir.interpolation import Extension, InterpolatedAxis, Positions, Rounding
from sketch.ops.attributes import data_type, refusal
from sketch.ops.builder import BOOL, FLOAT32, FLOAT64, Builder
from sketch.ops.filters.arguments import WindowPlacement, converted, number, stored
from sketch.ops.filters.sums import weighted_sum

_MODES: dict[str, Extension] = {name: name for name in get_args(Extension)}
_MODES["grid-mirror"] = "reflect"
# The mode of the filters by which an image goes on while its coefficients are found.
_BORDERS = {"nearest": "reflect", "reflect": "reflect", "grid-wrap": "wrap"}
# SciPy extends an image by so many elements first, in the modes that no symmetry describes.
MARGIN = 12
# The roots of each order's B-spline that lie inside the unit circle.
_POLES = {
    2: (-0.1715728752538099,),
    3: (-0.2679491924311227,),
    4: (-0.36134122590022017, -0.013725429297339121),
    5: (-0.4305753470999738, -0.04309628820326465),
}
# The weights of the prefilter end where they have fallen below this.
_LEAST_WEIGHT = {FLOAT32: 2.0**-25, FLOAT64: 2.0**-44}
_STEP = 4
# No prefilter makes an element larger by this factor along one axis.
_HEADROOM = 8
# A result of float32 is within this of the true one, relative to the inputs.
_FLOAT32_ERROR = 1e-5
_LARGEST_FLOAT32 = float(np.finfo("float32").max)


class Spline(NamedTuple):
    """All that decides how a sampling function reads its input, but for the fill's value."""

    order: int
    mode: Extension
    # Whether the input has to be turned into coefficients.
    prefilters: bool
    # The type that it is read in, and that of the result.
    working: DType
    result: DType
    # Whether the input may be so large that its coefficients or their sums overflow `working`.
    needs_headroom: bool

    @property
    def margin(self) -> int:
        """The elements by which the coefficients reach past each end of the input."""
        return MARGIN if self.prefilters and self.mode in ("nearest", "grid-constant") else 0

    @property
    def keeps_elements(self) -> bool:
        """Whether it gives back an element at that element's own position."""
        return self.order < 2 or self.prefilters

    @property
    def rounding(self) -> Rounding:
        if self.order != 1 or self.result.kind == "f":
            return "none"
        return "truncated" if self.result == BOOL else "nearest"


def read_order(order: Any, least: int = 0) -> int:
    if not isinstance(order, int) or not least <= order <= 5:
        raise refusal("order", order, f"an integer from {least} to 5")
    return int(order)


def read_mode(mode: object) -> Extension:
    if not isinstance(mode, str) or mode not in _MODES:
        raise refusal("mode", mode, f"one of {', '.join(map(repr, _MODES))}")
    return _MODES[mode]


def read_spline(
    source: DType, order: Any, mode: Any, cval: Any, prefilter: Any, output: Any
) -> tuple[Spline, Array]:
    """Returns the spline for an input of type `source`, and its fill in the working type."""
    order, mode, cval = read_order(order), read_mode(mode), float(number("cval", cval))
    result = source if output is None else data_type(output)
    if result == BOOL and order > 1:
        raise ValidationError(
            f"a bool result of order {order} is true wherever rounding errors leave it at 1 or "
            "more, which no kernel repeats; use order=0, or compare a float result with 0.5"
        )
    if result.kind != "f" and not (order and mode == "grid-constant"):
        # No sum takes this fill in, so it can be rounded at once.
        fill = _rounded_number(cval, result)
    else:
        fill = np.array(cval)
    working = result if not order else _working_type(source, result, order, mode, float(fill))
    needs_headroom = order > 1 and could_overflow(source, working)
    spline = Spline(order, mode, bool(prefilter) and order > 1, working, result, needs_headroom)
    return spline, fill if fill.dtype == working else converted(fill, working)


def _working_type(source: DType, result: DType, order: int, mode: str, fill: float) -> DType:
    if result.kind == "f":
        holds_fill = not _LARGEST_FLOAT32 < abs(fill) < math.inf
        is_single = result.itemsize < 8 and source.itemsize < (8 if source.kind == "f" else 4)
        return FLOAT32 if is_single and holds_fill else FLOAT64
    # Sums of bytes are near enough in float32 that few of them have to be redone.
    holds_fill = fill % 1 == 0 and abs(fill) <= (256 if mode == "grid-constant" else 2**22)
    return FLOAT32 if order == 1 and source.itemsize == 1 and holds_fill else FLOAT64


def _rounded_number(value: float, dtype: DType) -> Array:
    """Returns a number as `rounded` gives it."""
    if dtype == BOOL:
        return converted(value, dtype)
    low, high = _limits(dtype)
    whole = 0 if value != value else min(max(value + math.copysign(0.5, value), low), high)
    return np.array(int(whole), dtype)


@functools.cache
def _limits(dtype: DType) -> tuple[int, int]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def rounded(b: Builder, x: Node, dtype: DType) -> Node:
    """Returns samples in `dtype`. Integers saturate, halves go away from 0, and bools truncate."""
    if dtype == BOOL:
        return stored(b, x, dtype)
    if dtype.kind == "f" or np.can_cast(x.dtype, dtype):
        return b.cast(x, dtype)
    x = b.cast(x, FLOAT64)
    return b.cast(b.map("add", x, b.map("copysign", 0.5, x)), dtype)


@functools.cache
def _prefilters(order: int, dtype: DType) -> list[Array]:
    """Returns the filters that, one after another, turn a line into its spline's coefficients.

    For each pole z, that takes the weights z ** abs(k). Those fall off so quickly that a short
    filter has them to the last bits. Unlike a recursion, it fuses, and needs only what lies near.
    It takes every fourth tap, and a filter of seven taps fills in between.
    """
    filters = []
    for z in _POLES[order]:
        # Where the weights end, counted in those steps.
        reach = math.floor(math.log(_LEAST_WEIGHT[dtype]) / math.log(z**_STEP))
        near = [sum(z ** (k + 2 * j) for j in range(_STEP - k)) for k in range(_STEP)]
        far = [z**k if k % _STEP == 0 else 0 for k in range(reach * _STEP + 1)]
        for centre, *side in near, far:
            # They add up to 1, so that a flat image keeps its level.
            weights = [each / (centre + 2 * math.fsum(side)) for each in side]
            filters.append(np.array([*reversed(weights), 1 - 2 * math.fsum(weights), *weights]))
    return filters


def could_overflow(source: DType, working: DType) -> bool:
    """Returns whether the input has to be `shrunk`, since it may be as large as its sums can."""
    return source.kind == "f" and source.itemsize > 2 and working == FLOAT32


def shrunk(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    """Returns `x` over a power of two, so that a "no data" mark of -3.4e38 overflows nothing."""
    return b.map("multiply", x, 1 / _HEADROOM ** len(axes))


def restored(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    """Undoes `shrunk`. What only rounding has taken past the largest float32 stays finite."""
    factor = _HEADROOM ** len(axes)
    size, most = b.map("abs", x), _LARGEST_FLOAT32 / factor
    is_near = b.map("less", size, most * (1 + _FLOAT32_ERROR))
    size = b.map("where", is_near, b.map("minimum", size, most), size)
    return b.map("multiply", b.map("copysign", size, x), factor)


def coefficients(
    b: Builder, x: Node, axes: Sequence[int], order: int, mode: Extension, dtype: DType
) -> Node:
    """Returns the coefficients, in float32 or float64, of the spline through `x` along `axes`."""
    for axis, weights in itertools.product(axes, _prefilters(order, dtype)):
        at = WindowPlacement.along(x, axis, len(weights), 0, _BORDERS.get(mode, "mirror"), 0)
        x = weighted_sum(b, x, weights.reshape(at.size), at, dtype, is_line=True)
    return b.cast(x, dtype)


def prefiltered(b: Builder, x: Node, spline: Spline, axes: Sequence[int], fill: Array) -> Node:
    """Returns what `sampled` has to read for the input `x`."""
    if not spline.prefilters or not x.size:
        return x
    for axis in axes if spline.margin else ():
        border: graph.Border = "edge" if spline.mode == "nearest" else "constant"
        x = b.pad(x, axis, MARGIN, MARGIN, border, margin_fill(fill, x.dtype))
    return for_sampling(b, x, axes, spline.order, spline.mode, spline.working)


def for_sampling(
    b: Builder, x: Node, axes: Sequence[int], order: int, mode: Extension, dtype: DType
) -> Node:
    """Returns the `coefficients`, which are `shrunk` if the spline needs headroom."""
    x = shrunk(b, x, axes) if could_overflow(x.dtype, dtype) else x
    return coefficients(b, x, axes, order, mode, dtype)


def margin_fill(fill: Array, dtype: DType) -> Array:
    """Returns what a margin of constants holds, which as in SciPy is of the input's type."""
    return fill.astype(dtype) if dtype == BOOL else converted(fill, dtype)


def sampled(
    b: Builder, image: Node, spline: Spline, fill: Node, shape: Shape, axes: Sequence[int],
    positions: Positions, where: Sequence[Node],
) -> Node:  # fmt: skip
    """Returns the samples of a `prefiltered` image. The other arguments are an `Interpolate`'s."""
    if not image.size:
        if math.prod(shape) and spline.mode not in ("constant", "grid-constant"):
            raise ValidationError(
                f"input has shape {image.shape}, so mode {spline.mode!r} has nothing to repeat; "
                'pass an input with elements, or mode="constant"'
            )
        return b.broadcast(rounded(b, fill, spline.result), shape)
    image = b.cast(image, spline.working) if spline.order else rounded(b, image, spline.working)
    if spline.needs_headroom:
        image, fill = image if spline.prefilters else shrunk(b, image, axes), shrunk(b, fill, axes)
    held = tuple(InterpolatedAxis(axis, -spline.margin, -spline.margin) for axis in axes)
    anchor = graph.Interpolate(held, spline.order, spline.mode, positions, spline.rounding)
    samples = b.node(anchor, [image, fill, *where], shape)
    if spline.needs_headroom:
        samples = restored(b, samples, axes)
    if spline.rounding == "nearest":
        return b.cast(samples, spline.result)
    return rounded(b, samples, spline.result)
