"""The geometry that pooling and convolution share: pads, strides and counts of outputs."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sketch.errors import ValidationError
from sketch.ir.graph import Shape, Sliding
from sketch.ir.rounding import ceil_div
from sketch.ops.attributes import MAX_WINDOW, choice, integer, per_axis, refusal, spread

PerAxis = int | Sequence[int]
Pad = int | str | Sequence[int | Sequence[int]]
# "same_upper", "same_lower", or a (begin, end) pair for each axis.
Padding = str | tuple[tuple[int, int], ...]


def read_padding(pad: object, count: int) -> Padding:
    if isinstance(pad, str):
        name = choice("pad", pad, ("valid", "same", "same_upper", "same_lower"))
        if name != "valid":
            return "same_upper" if name == "same" else name
        pad = 0
    if isinstance(pad, list | tuple) and len(pad) == 2 * count:
        rule = "an int or a (begin, end) pair for each axis, such as"
        raise refusal("pad", pad, f"{rule} {((0, 1),) * count}")
    pairs = []
    for item in spread("pad", pad, count):
        if isinstance(item, list | tuple) and len(item) != 2:
            raise refusal("pad", pad, "an int or a (begin, end) pair for each axis")
        begin, end = (integer("pad", side, 0) for side in spread("pad", item, 2))
        pairs.append((begin, end))
    return tuple(pairs)


def is_padded(padding: Padding) -> bool:
    return isinstance(padding, str) or any(map(any, padding))


def unpadded_windows(
    axes: Sequence[int], sizes: Sequence[int], stride: object, dilation: object
) -> list[Sliding]:
    strides = per_axis("stride", stride, len(axes))
    dilations = per_axis("dilation", dilation, len(axes))
    windows = [Sliding(*each) for each in zip(axes, sizes, strides, dilations, strict=True)]
    if max(math.prod(sizes), *(window.span for window in windows)) > MAX_WINDOW:
        raise ValidationError(
            f"window {by(sizes)} with dilation {by(dilations)} is past the limit of 2**24 taps "
            "or elements spanned; use two smaller windows, one after the other"
        )
    return windows


def slide(
    shape: Shape, windows: Sequence[Sliding], padding: Padding, rounding: str = "floor"
) -> tuple[tuple[Sliding, ...], Shape]:
    """The windows with their pads, and the result's shape. A length below 1 means no fit."""
    padded, result = [], list(shape)
    for index, window in enumerate(windows):
        length, stride = shape[window.axis], window.stride
        if isinstance(padding, str):
            outputs = ceil_div(length, stride)
            total = max(0, (outputs - 1) * stride + window.span - length)
            begin = share_at_begin(total, padding)
            end = total - begin
        else:
            begin, end = padding[index]
            room = length + begin + end - window.span
            outputs = (room // stride if rounding == "floor" else ceil_div(room, stride)) + 1
            if rounding == "ceil" and (outputs - 1) * stride >= length + begin:
                outputs -= 1
        padded.append(replace(window, pad_begin=begin, pad_end=end))
        result[window.axis] = outputs
    return tuple(padded), tuple(result)


def share_at_begin(total: int, padding: Padding) -> int:
    return total // 2 if padding == "same_upper" else total - total // 2


def misfit(shape: Shape, windows: Sequence[Sliding]) -> str:
    spans, lengths = by(w.span for w in windows), by(shape[w.axis] for w in windows)
    dilated = "dilated " if any(window.span != window.size for window in windows) else ""
    return f"{dilated}window {spans} does not fit input {lengths} with pad {_pad_text(windows)}"


def describe_windows(windows: Sequence[Sliding]) -> str:
    """Such as "3x3, stride 2, pad 1"."""
    parts = [by(w.size for w in windows), f"stride {_once([w.stride for w in windows])}"]
    if any(window.pad_begin or window.pad_end for window in windows):
        parts.append(f"pad {_pad_text(windows)}")
    if any(window.dilation != 1 for window in windows):
        parts.append(f"dilation {_once([w.dilation for w in windows])}")
    return ", ".join(parts)


def by(lengths: Iterable[int]) -> str:
    return "x".join(map(str, lengths))


def _once(values: Sequence[int]) -> str:
    return by(values[:1] if len(set(values)) == 1 else values)


def _pad_text(windows: Sequence[Sliding]) -> str:
    if all(window.pad_begin == window.pad_end for window in windows):
        return _once([window.pad_begin for window in windows])
    return str(tuple((window.pad_begin, window.pad_end) for window in windows))
