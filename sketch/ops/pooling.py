"""Pooling over fixed and adaptive windows."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Adaptive, Node, Shape, Sliding, Window
from sketch.ops import windows
from sketch.ops.attributes import choice, flag, per_axis, refusal
from sketch.ops.base import Op
from sketch.ops.builder import Builder, Value, replaced
from sketch.ops.layouts import spatial_axes
from sketch.ops.windows import Pad, PerAxis
from sketch.tensor_info import MAX_ELEMENTS, brief


@dataclass(frozen=True)
class _Pool(Op):
    """Reduces each window of the spatial axes to one value. It is called as `op(x)`.

    `x` needs a layout. A value for each axis is one int, or a tuple with the outermost axis first.

    kind: "max" or "min"; for floats also "avg", "sum" or "l2", the root of the average square.
    size: the window's length on each axis, or "global" for the whole axes.
    stride: the step between windows. It defaults to `size`, but must be given along with padding.
    pad: an int; an int or a (begin, end) pair for each axis; "valid", "same" or "same_lower".
    dilation: the step between the elements of a window.
    rounding: how to round the number of windows: "floor", "ceil" as in PyTorch and ONNX, or
        "ceil_keep" as in OpenVINO, which also keeps a last window that starts past the input.
    exclude_padding: whether an average divides by the number of real elements only.
    mixed_precision: whether float16 is added up in float32.
    use_inf_as_limit: whether max and min start from infinity, or from the type's finite limit.
    """

    rank: ClassVar[int]

    kind: str
    size: PerAxis | str
    _: KW_ONLY
    stride: PerAxis | None = None
    pad: Pad = 0
    dilation: PerAxis = 1
    rounding: str = "floor"
    exclude_padding: bool = True
    mixed_precision: bool = True
    use_inf_as_limit: bool = True

    def lower(self, b: Builder, x: Value) -> Value:
        kind = _read_kind(self.kind, x)
        rounding = choice("rounding", self.rounding, ("floor", "ceil", "ceil_keep"))
        exclude_padding = flag("exclude_padding", self.exclude_padding)
        mixed_precision = flag("mixed_precision", self.mixed_precision)
        use_inf_as_limit = flag("use_inf_as_limit", self.use_inf_as_limit)
        axes = spatial_axes(x, self.rank)
        if isinstance(self.size, str):
            sliding, shape = self._whole_axes(x, axes)
            detail = f"{kind} global"
        else:
            sliding, shape = self._sliding(x, axes, rounding)
            detail = f"{kind} {windows.describe_windows(sliding)}"
        b.describe(
            detail if rounding == "floor" else f"{detail}, {rounding}",
            kind=kind,
            rounding=rounding,
            dilation=max(window.dilation for window in sliding),
            exclude_padding=exclude_padding,
        )
        divisor: Literal["real", "padded"] = "real" if exclude_padding else "padded"
        result = _pool(b, kind, x.node, sliding, shape, divisor, mixed_precision)
        if not use_inf_as_limit and x.dtype.kind == "f" and kind in ("max", "min"):
            limit = float(np.finfo(x.dtype).max)
            result = b.map(f"{kind}imum", result, -limit if kind == "max" else limit)
        return Value(result, x.layout)

    def _sliding(
        self, x: Value, axes: tuple[int, ...], rounding: str
    ) -> tuple[tuple[Sliding, ...], Shape]:
        sizes = per_axis("size", self.size, self.rank)
        padding = windows.read_padding(self.pad, self.rank)
        if self.stride is None and windows.is_padded(padding):
            raise ValidationError(
                f"pad={brief(self.pad)} needs a stride, because libraries disagree on the "
                f"default; pass stride=1 or stride={brief(self.size)}"
            )
        stride = sizes if self.stride is None else self.stride
        unpadded = windows.unpadded_windows(axes, sizes, stride, self.dilation)
        sliding, shape = windows.slide(x.shape, unpadded, padding, rounding)
        if any(shape[axis] < 1 for axis in axes):
            _require_elements(x, axes)
            needed = max(-((x.shape[window.axis] - window.span) // 2) for window in sliding)
            raise ValidationError(
                f'{windows.misfit(x.shape, sliding)}; use pad={needed}, pad="same" or size="global"'
            )
        return sliding, shape

    def _whole_axes(self, x: Value, axes: tuple[int, ...]) -> tuple[tuple[Sliding, ...], Shape]:
        if str(self.size).lower() != "global":
            raise refusal("size", self.size, 'an int, one for each axis, or "global"')
        if self.stride is not None:
            per_axis("stride", self.stride, self.rank)
        if windows.is_padded(windows.read_padding(self.pad, self.rank)):
            raise refusal("pad", self.pad, '0 with size="global"; leave it out')
        if max(per_axis("dilation", self.dilation, self.rank)) != 1:
            raise refusal("dilation", self.dilation, '1 with size="global"; leave it out')
        _require_elements(x, axes)
        whole = [Sliding(axis, x.shape[axis]) for axis in axes]
        return windows.slide(x.shape, whole, ((0, 0),) * self.rank)


@dataclass(frozen=True)
class _AdaptivePool(Op):
    """Pools the spatial axes to given lengths. It is called as `op(x)`, and `x` needs a layout.

    kind: "max" or "min"; for floats also "avg", "sum" or "l2", the root of the average square.
    output_size: one int, or one for each axis. Of m outputs from n inputs, output i covers the
        inputs from `floor(i*n/m)` up to `ceil((i+1)*n/m)`.
    """

    rank: ClassVar[int]

    kind: str
    _: KW_ONLY
    output_size: PerAxis

    def lower(self, b: Builder, x: Value) -> Value:
        kind = _read_kind(self.kind, x)
        axes = spatial_axes(x, self.rank)
        sizes = per_axis("output_size", self.output_size, self.rank, most=MAX_ELEMENTS)
        _require_elements(x, axes)
        b.describe(f"{kind} to {windows.by(sizes)}")
        shape = x.shape
        for axis, size in zip(axes, sizes, strict=True):
            shape = replaced(shape, axis, size)
        adaptive = tuple(Adaptive(axis) for axis in axes)
        return Value(_pool(b, kind, x.node, adaptive, shape, "real", True), x.layout)


def _read_kind(value: object, x: Value) -> str:
    kind = choice("kind", value, ("max", "min", "avg", "sum", "l2"))
    if kind not in ("max", "min") and x.dtype.kind != "f":
        raise ValidationError(
            f'kind "{kind}" needs a float type, not {x.dtype}; '
            'cast first with .astype("float32"), which fuses into the pool'
        )
    return kind


def _require_elements(x: Value, axes: tuple[int, ...]) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValidationError(
            f"input {x.info} has an empty spatial axis, so there is no window to pool; "
            "only batch and channel axes may be empty"
        )


def _pool(
    b: Builder,
    kind: str,
    x: Node,
    axes: tuple[Sliding, ...] | tuple[Adaptive, ...],
    shape: Shape,
    divisor: Literal["real", "padded"],
    mixed_precision: bool,
) -> Node:
    if kind in ("max", "min"):
        return b.node(Window("max" if kind == "max" else "min", axes), [x], shape)
    terms = b.widen(x) if mixed_precision else x
    if kind == "l2":
        terms = b.map("multiply", terms, terms)
    result = b.node(Window("sum", axes, None if kind == "sum" else divisor), [terms], shape)
    return b.cast(b.map("sqrt", result) if kind == "l2" else result, x.dtype)


@dataclass(frozen=True)
class Pool1d(_Pool, public=True):
    rank = 1


@dataclass(frozen=True)
class Pool2d(_Pool, public=True):
    rank = 2


@dataclass(frozen=True)
class Pool3d(_Pool, public=True):
    rank = 3


@dataclass(frozen=True)
class AdaptivePool1d(_AdaptivePool, public=True):
    rank = 1


@dataclass(frozen=True)
class AdaptivePool2d(_AdaptivePool, public=True):
    rank = 2


@dataclass(frozen=True)
class AdaptivePool3d(_AdaptivePool, public=True):
    rank = 3
