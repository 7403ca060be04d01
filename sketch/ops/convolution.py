"""Convolution and transposed convolution."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from sketch.errors import ValidationError, refusals_led_by
from sketch.ir.graph import Contraction, Node, Shape, Sliding
from sketch.ops import windows
from sketch.ops.attributes import integer, per_axis
from sketch.ops.base import Op
from sketch.ops.builder import Builder, Value, replaced
from sketch.ops.layouts import spatial_axes
from sketch.ops.windows import Pad, Padding, PerAxis
from sketch.tensor_info import LAYOUTS, MAX_ELEMENTS

# A transposed convolution is one convolution for each of its output phases.
_MOST_PHASES = 2**16


@dataclass(frozen=True, kw_only=True)
class _Convolution(Op):
    """Convolves as neural networks do, without mirroring the weights.

    It is called as `op(x, weights, bias=None)`, on one float type. `x` needs a layout. In every
    layout, the weights are `(Cout, Cin/groups, *window)` and the bias is `(Cout,)`.

    stride: the step between windows, as one int or one for each axis.
    pad: an int; an int or a (begin, end) pair for each axis; "valid", "same" or "same_lower".
    dilation: the step between the elements of a window.
    groups: into how many groups the channels are split. An output reads only its own group.
    """

    rank: ClassVar[int]
    transposed: ClassVar[bool] = False
    operand_count = 3

    stride: PerAxis = 1
    pad: Pad = 0
    dilation: PerAxis = 1
    groups: int = 1

    def lower(self, b: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
        spatial_axes(x, self.rank)
        _check_types(x, weights, bias)
        with refusals_led_by(f"with input {x.info} and weights {weights.shape},"):
            return self._convolve(b, x, weights, bias)

    def _convolve(self, b: Builder, x: Value, weights: Value, bias: Value | None) -> Value:
        names = _names_with_channels(x)
        channel_axis = names.index("C")
        axes = [axis for axis, name in enumerate(names) if name in "DHW"]
        lengths = dict(zip(LAYOUTS[x.layout or ""], x.shape, strict=True))
        lengths.setdefault("C", lengths.get("C1", 1) * lengths.get("C0", 1))
        input_shape = tuple(lengths[name] for name in names)

        grouped = self._grouped_shape(weights.shape, lengths["C"])
        groups, taps = grouped[0], grouped[3:]
        channels = groups * grouped[2 if self.transposed else 1]
        if 0 in taps:
            raise ValidationError("the window is empty; give the weights at least one tap an axis")
        if bias is not None and bias.shape != (channels,):
            raise ValidationError(
                f"bias {bias.shape} must have shape ({channels},): one value an output channel"
            )
        unpadded = windows.unpadded_windows(axes, taps, self.stride, self.dilation)
        padding = windows.read_padding(self.pad, self.rank)
        sliding, shape = self._slide(input_shape, unpadded, padding)
        grouping = "one" if groups == 1 else "depthwise" if groups == lengths["C"] else groups
        detail = f"{lengths['C']} to {channels}, {windows.describe_windows(sliding)}"
        b.describe(detail if groups == 1 else f"{detail}, {groups} groups", groups=grouping)

        kernel = b.reshape(b.widen(b.convert(weights, x.dtype)), grouped)
        if self.transposed:
            kernel = b.transpose(kernel, (0, 2, 1, *range(3, len(grouped))))
        source = b.widen(x.node)
        if x.layout == "NC1HWC0":
            source = b.transpose(source, (0, 2, 3, 1, 4))
        contraction = Contraction(channel_axis, sliding, self.transposed)
        operands = [b.reshape(source, input_shape), kernel]
        result = b.node(contraction, operands, replaced(shape, channel_axis, channels))
        if bias is not None:
            column = (channels,) + (1,) * (len(names) - channel_axis - 1)
            result = b.map("add", result, b.reshape(b.widen(b.convert(bias, x.dtype)), column))
        return Value(_in_layout_of(b, b.cast(result, x.dtype), x), x.layout)

    def _grouped_shape(self, weights: Shape, channels: int) -> Shape:
        """The shape of the weights, with the groups split off as a leading axis."""
        groups = integer("groups", self.groups, 1)
        if len(weights) != self.rank + 2:
            form = "(Cout, Cin/groups, *taps)"
            raise ValidationError(f"the weights need {self.rank + 2} axes: {form}")
        if channels % groups or weights[0] % groups:
            raise ValidationError(
                f"{channels} input and {weights[0]} output channels do not both divide into "
                f"{groups} groups; change groups"
            )
        if weights[1] * groups != channels:
            raise ValidationError(
                f"{channels} input channels with groups={groups} need {channels // groups} on "
                f"axis 1 of the weights, not {weights[1]}; they are (Cout, Cin/groups, *taps) "
                "in every layout"
            )
        return (groups, weights[0] // groups, *weights[1:])

    def _slide(
        self, shape: Shape, unpadded: list[Sliding], padding: Padding
    ) -> tuple[tuple[Sliding, ...], Shape]:
        sliding, result = windows.slide(shape, unpadded, padding)
        if any(result[window.axis] < 1 for window in sliding):
            raise ValidationError(
                f"the output is empty: {windows.misfit(shape, sliding)}; "
                'use a larger pad or pad="same"'
            )
        return sliding, result


@dataclass(frozen=True, kw_only=True)
class _TransposedConvolution(_Convolution):
    """Applies the transpose of a convolution, which upsamples by `stride`.

    It is called as `op(x, weights, bias=None)`. The weights are `(Cin, Cout/groups, *window)` or
    `(groups, Cin/groups, Cout/groups, *window)`. On each axis, input i times weight j adds to
    output `i*stride + j*dilation - pad`.

    output_padding: how many more outputs to keep at the far end of each axis.
    output_shape: the spatial lengths of the result, in place of numeric pads.
    """

    transposed = True

    output_padding: PerAxis = 0
    output_shape: PerAxis | None = None

    def _grouped_shape(self, weights: Shape, channels: int) -> Shape:
        groups = integer("groups", self.groups, 1)
        forms = "(Cin, Cout/groups, *taps) or (groups, Cin/groups, Cout/groups, *taps)"
        if len(weights) == self.rank + 3:
            if groups not in (1, weights[0]) or weights[0] == 0:
                raise ValidationError(
                    f"groups={groups} contradicts the {weights[0]} groups of the weights; "
                    "grouped weights set groups themselves"
                )
            groups, weights = weights[0], (weights[0] * weights[1], *weights[2:])
        if len(weights) != self.rank + 2:
            raise ValidationError(
                f"the weights need {self.rank + 2} or {self.rank + 3} axes: {forms}"
            )
        if weights[0] != channels:
            raise ValidationError(
                f"the input has {channels} channels and the weights expect {weights[0]}; "
                f"they are {forms} in every layout"
            )
        if channels % groups:
            raise ValidationError(
                f"{channels} input channels do not divide into {groups} groups; change groups"
            )
        return (groups, channels // groups, *weights[1:])

    def _slide(
        self, shape: Shape, unpadded: list[Sliding], padding: Padding
    ) -> tuple[tuple[Sliding, ...], Shape]:
        strides = tuple(window.stride for window in unpadded)
        if math.prod(strides) > _MOST_PHASES:
            raise ValidationError(
                f"stride {strides} spreads each input over {math.prod(strides):,} outputs, "
                f"past the limit of {_MOST_PHASES:,}; upsample in several steps"
            )
        extras = per_axis("output_padding", self.output_padding, self.rank, least=0)
        wanted = None
        if self.output_shape is not None:
            wanted = per_axis("output_shape", self.output_shape, self.rank, most=MAX_ELEMENTS)
        sliding = []
        for index, window in enumerate(unpadded):
            length = shape[window.axis]
            if length == 0:
                raise ValidationError("a spatial axis is empty; only batch and channels may be")
            full = (length - 1) * window.stride + window.span + extras[index]
            if wanted is None and not isinstance(padding, str):
                begin, outputs = padding[index][0], full - sum(padding[index])
            else:
                outputs = wanted[index] if wanted else length * window.stride
                begin = windows.share_at_begin(max(0, full - outputs), padding)
            if outputs < 1:
                raise ValidationError(
                    f"the output is empty: pad {padding[index]} cuts away all {full} elements "
                    f"of axis {window.axis}; use a smaller pad"
                )
            end = full - extras[index] - begin - outputs
            sliding.append(replace(window, pad_begin=begin, pad_end=end))
            shape = replaced(shape, window.axis, outputs)
        return tuple(sliding), shape


def _check_types(x: Value, weights: Value, bias: Value | None) -> None:
    if x.dtype.kind != "f":
        raise ValidationError(
            f'input {x.info} must have a float type; cast first with .astype("float32"), '
            "which fuses into the convolution"
        )
    for name, operand in (("weights", weights), ("bias", bias)):
        if operand is not None and not operand.untyped and operand.dtype != x.dtype:
            raise ValidationError(
                f"input {x.info} and {name} {operand.shape} {operand.dtype} must share one type; "
                f'cast the {name} with .astype("{x.dtype}")'
            )


def _names_with_channels(x: Value) -> str:
    """The axes as the contraction sees them: blocks are merged, and a bare plane is a channel."""
    layout = "NHWC" if x.layout == "NC1HWC0" else x.layout or ""
    return layout if "C" in layout else f"C{layout}"


def _in_layout_of(b: Builder, result: Node, x: Value) -> Node:
    if x.layout == "NC1HWC0":
        *outer, channels = result.shape
        block = x.shape[-1]
        if block == 0 or channels % block:
            raise ValidationError(
                f"{channels} output channels do not fill blocks of {block}; add rows of zeros "
                "to the weights"
            )
        return b.transpose(b.reshape(result, (*outer, channels // block, block)), (0, 3, 1, 2, 4))
    if len(result.shape) == x.ndim:
        return result
    if result.shape[0] != 1:
        raise ValidationError(
            f"layout {x.layout} has no axis for {result.shape[0]} output channels; "
            f'use x[None].with_layout("C{x.layout}")'
        )
    return b.reshape(result, result.shape[1:])


@dataclass(frozen=True)
class Conv1d(_Convolution, public=True):
    rank = 1


@dataclass(frozen=True)
class Conv2d(_Convolution, public=True):
    rank = 2


@dataclass(frozen=True)
class Conv3d(_Convolution, public=True):
    rank = 3


@dataclass(frozen=True)
class ConvTranspose1d(_TransposedConvolution, public=True):
    rank = 1


@dataclass(frozen=True)
class ConvTranspose2d(_TransposedConvolution, public=True):
    rank = 2


@dataclass(frozen=True)
class ConvTranspose3d(_TransposedConvolution, public=True):
    rank = 3
