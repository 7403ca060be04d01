"""What the ops mean, in plain NumPy. Nothing here imports the product.

Sums come back in float64, unrounded, so that callers can state their own tolerance.
"""

import itertools
import math
from fractions import Fraction

import numpy as np


class EmptyOutput(ValueError):
    """The attributes leave fewer than one output on some axis."""


def spatial_axes(layout):
    names = "N1HW0" if layout == "NC1HWC0" else layout
    return [axis for axis, name in enumerate(names) if name in "DHW"]


def _each(value, count):
    return list(value) if isinstance(value, list | tuple) else [value] * count


def _geometry(lengths, sizes, strides, dilations, pad, rounding="floor"):
    """(begin, end, outputs) for each axis."""
    pads = _each(0 if pad == "valid" else pad, len(lengths))
    result = []
    for n, size, stride, dilation, each in zip(
        lengths, sizes, strides, dilations, pads, strict=True
    ):
        span = (size - 1) * dilation + 1
        if isinstance(each, str):
            outputs = math.ceil(n / stride)
            total = max(0, (outputs - 1) * stride + span - n)
            begin = math.ceil(total / 2) if each == "same_lower" else total // 2
            end = total - begin
        else:
            begin, end = _each(each, 2)
            steps = (n + begin + end - span) / stride
            outputs = (math.floor(steps) if rounding == "floor" else math.ceil(steps)) + 1
            if rounding == "ceil" and (outputs - 1) * stride >= n + begin:
                outputs -= 1
        if outputs < 1:
            raise EmptyOutput
        result.append((begin, end, outputs))
    return result


def _taps(x, fill, geometry, sizes, strides, dilations):
    """In row-major order, each tap and what it reads at every output. Spatial axes are last."""
    widths = [
        (begin, outputs * stride + size * dilation)
        for (begin, _, outputs), size, stride, dilation in zip(
            geometry, sizes, strides, dilations, strict=True
        )
    ]
    fill = np.array(fill, x.dtype)
    padded = np.pad(x, [(0, 0)] * (x.ndim - len(sizes)) + widths, constant_values=fill)
    for tap in itertools.product(*map(range, sizes)):
        key = [
            slice(j * dilation, j * dilation + outputs * stride, stride)
            for j, (_, _, outputs), stride, dilation in zip(
                tap, geometry, strides, dilations, strict=True
            )
        ]
        yield tap, padded[(..., *key)]


def _limit(dtype, kind, use_inf):
    if dtype.kind == "b":
        return kind == "min"
    if dtype.kind == "f":
        largest = np.inf if use_inf else np.finfo(dtype).max
        return largest if kind == "min" else -largest
    return np.iinfo(dtype).max if kind == "min" else np.iinfo(dtype).min


@np.errstate(all="ignore")
def pool(
    x, layout, kind, size, *, stride=None, pad=0, dilation=1, rounding="floor",
    exclude_padding=True, mixed_precision=True, use_inf_as_limit=True,
):  # fmt: skip
    axes = spatial_axes(layout)
    last = list(range(-len(axes), 0))
    x = np.moveaxis(x, axes, last)
    lengths = x.shape[-len(axes) :]
    sizes = list(lengths) if size == "global" else _each(size, len(axes))
    strides = sizes if stride is None else _each(stride, len(axes))
    dilations = _each(dilation, len(axes))
    geometry = _geometry(lengths, sizes, strides, dilations, pad, rounding)
    window = geometry, sizes, strides, dilations

    if kind in ("max", "min"):
        result = start = np.array(_limit(x.dtype, kind, use_inf_as_limit), x.dtype)
        for _, values in _taps(x, start, *window):
            result = (np.maximum if kind == "max" else np.minimum)(result, values)
        return np.moveaxis(result, last, axes)

    if mixed_precision or x.dtype != np.float16:
        x = x.astype(np.float64)
    result = sum(values for _, values in _taps(x * x if kind == "l2" else x, 0, *window))
    if kind != "sum":
        count = np.ones((), np.int64)
        for n, (begin, end, outputs), taps, step, gap in zip(lengths, *window, strict=True):
            where = np.arange(outputs)[:, None] * step + np.arange(taps) * gap - begin
            counted = (where >= 0) & (where < n) if exclude_padding else where < n + end
            count = np.multiply.outer(count, counted.sum(axis=1))
        result = result / np.maximum(count, 1).astype(x.dtype)
    return np.moveaxis(np.sqrt(result) if kind == "l2" else result, last, axes)


@np.errstate(all="ignore")
def adaptive_pool(x, layout, kind, *, output_size):
    axes = spatial_axes(layout)
    combine = {"max": np.max, "min": np.min, "sum": np.sum, "avg": np.mean, "l2": np.mean}[kind]
    if kind not in ("max", "min"):
        x = x.astype(np.float64) ** (2 if kind == "l2" else 1)
    for axis, m in zip(axes, _each(output_size, len(axes)), strict=True):
        n = x.shape[axis]
        bins = [range(math.floor(i * n / m), math.ceil((i + 1) * n / m)) for i in range(m)]
        x = np.stack([combine(x.take(each, axis), axis) for each in bins], axis)
    return np.sqrt(x) if kind == "l2" else x


def _to_batch_channels(x, layout):
    """`x` as float64 (N, C, *spatial), and the function that takes a result back."""
    if layout == "NC1HWC0":
        n, blocks, h, w, block = x.shape
        return np.moveaxis(x, 4, 2).reshape(n, blocks * block, h, w).astype(np.float64), (
            lambda y: np.moveaxis(y.reshape(n, y.shape[1] // block, block, *y.shape[2:]), 2, 4)
        )
    missing = [name for name in "NC" if name not in layout]
    names = "".join(missing) + layout
    order = [names.index(name) for name in "NCDHW" if name in names]
    expanded = x.reshape((1,) * len(missing) + x.shape)
    return expanded.transpose(order).astype(np.float64), (
        lambda y: y.transpose(np.argsort(order))[(0,) * len(missing)]
    )


def _with_bias(y, bias):
    return y if bias is None else y + np.reshape(bias, (-1,) + (1,) * (y.ndim - 2))


def _mix_channels(weights, x):
    """(groups, outputs, inputs) weights applied to the channels of (N, C, *spatial)."""
    groups, outputs, inputs = weights.shape
    columns = x.reshape(len(x), groups, inputs, math.prod(x.shape[2:]))
    return (weights.astype(np.float64) @ columns).reshape(len(x), groups * outputs, *x.shape[2:])


def conv(x, layout, weights, bias=None, *, stride=1, pad=0, dilation=1, groups=1):
    x, restore = _to_batch_channels(x, layout)
    sizes = weights.shape[2:]
    strides, dilations = _each(stride, len(sizes)), _each(dilation, len(sizes))
    geometry = _geometry(x.shape[2:], sizes, strides, dilations, pad)
    grouped = weights.reshape(groups, len(weights) // groups, *weights.shape[1:])
    taps = _taps(x, 0, geometry, sizes, strides, dilations)
    y = sum(_mix_channels(grouped[(..., *tap)], values) for tap, values in taps)
    return restore(_with_bias(y, bias))


def conv_transpose(
    x, layout, weights, bias=None, *, stride=1, pad=0, dilation=1, groups=1, output_padding=0,
    output_shape=None,
):  # fmt: skip
    x, restore = _to_batch_channels(x, layout)
    rank = x.ndim - 2
    if weights.ndim == rank + 2:
        weights = weights.reshape(groups, len(weights) // groups, *weights.shape[1:])
    sizes, lengths = weights.shape[3:], x.shape[2:]
    strides, dilations = _each(stride, rank), _each(dilation, rank)
    pads, wanted = _each(0 if pad == "valid" else pad, rank), _each(output_shape, rank)
    kept, room = [], []
    for axis, extra in enumerate(_each(output_padding, rank)):
        full = (lengths[axis] - 1) * strides[axis] + (sizes[axis] - 1) * dilations[axis] + 1
        if wanted[axis] is None and not isinstance(pads[axis], str):
            begin, end = _each(pads[axis], 2)
            outputs = full - begin - end + extra
        else:
            outputs = wanted[axis] or lengths[axis] * strides[axis]
            cut = max(0, full + extra - outputs)
            begin = cut // 2 if pad in ("same", "same_upper") else math.ceil(cut / 2)
        if outputs < 1:
            raise EmptyOutput
        kept.append(slice(begin, begin + outputs))
        room.append(max(full, begin + outputs))

    y = np.zeros((len(x), weights.shape[0] * weights.shape[2], *room))
    for tap in itertools.product(*map(range, sizes)):
        key = [
            slice(j * gap, j * gap + (n - 1) * step + 1, step)
            for j, n, step, gap in zip(tap, lengths, strides, dilations, strict=True)
        ]
        y[(..., *key)] += _mix_channels(weights[(..., *tap)].swapaxes(1, 2), x)
    return restore(_with_bias(y[(..., *kept)], bias))


@np.errstate(all="ignore")
def log_softmax(x, axis=-1):
    shifted = x.astype(np.longdouble) - x.max(axis, keepdims=True, initial=-np.inf)
    return (shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))).astype(np.float64)


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def _source_position(index, n, m, coordinates, scale, region):
    half = Fraction(1, 2)
    if coordinates == "tf_crop_and_resize":
        share = Fraction(index, m - 1) if m > 1 else half
        return (region[0] + (region[1] - region[0]) * share) * (n - 1)
    if coordinates == "align_corners":
        return Fraction(index * (n - 1), max(m - 1, 1))
    if coordinates == "asymmetric":
        return index / scale
    if coordinates == "pytorch_half_pixel" and m == 1:
        return Fraction(0)
    if coordinates == "tf_half_pixel_for_nn":
        return (index + half) / scale
    offset = half * (n - m / scale) if coordinates == "half_pixel_symmetric" else 0
    return offset + (index + half) / scale - half


def _resize_weight(mode, distance, width, a):
    if mode == "area":
        return max(
            min(distance + width / 2, Fraction(1, 2)) - max(distance - width / 2, Fraction(-1, 2)),
            0,
        )
    x = abs(distance) / width
    if mode == "linear":
        return max(1 - x, 0)
    if x <= 1:
        return (a + 2) * x**3 - (a + 3) * x**2 + 1
    return a * (x**3 - 5 * x**2 + 8 * x - 4) if x < 2 else 0


def _resize_taps(at, n, mode, width, a, exclude_outside):
    """The inputs that weigh in at a position, with their exact weights."""
    taps, reach = {}, 2 * width + 1
    at = min(max(at, -reach), n + reach)
    for j in range(math.floor(at - reach), math.ceil(at + reach)):
        if 0 <= j < n or not exclude_outside:
            inside = min(max(j, 0), n - 1)
            taps[inside] = taps.get(inside, 0) + _resize_weight(mode, j - at, width, a)
    total = sum(taps.values())
    return {j: w / total for j, w in taps.items() if w} if total else {0 if at < 0 else n - 1: 1}


@np.errstate(all="ignore")
def resize(
    x, layout, size, mode="linear", coordinates="half_pixel", rounding="round_prefer_floor", *,
    axes=None, scales=None, roi=None, extrapolation=0, antialias=False, coefficient=None,
    exclude_outside=None, weigh=float,
):  # fmt: skip
    """In float64, unless it is "nearest". `weigh=abs` gives the sums of magnitudes."""
    nearest = {
        "round_prefer_floor": lambda at: math.ceil(at - Fraction(1, 2)),
        "round_prefer_ceil": lambda at: math.floor(at + Fraction(1, 2)),
        "floor": math.floor,
        "ceil": math.ceil,
    }[rounding]
    axes = spatial_axes(layout) if axes is None else axes
    a = Fraction((-0.5 if antialias else -0.75) if coefficient is None else coefficient)
    excludes = mode == "area" or (antialias if exclude_outside is None else exclude_outside)
    x, outside = x if mode == "nearest" else x.astype(np.float64), []
    for i, (axis, m) in enumerate(zip(axes, _each(size, len(axes)), strict=True)):
        n, rows = x.shape[axis], []
        scale = Fraction(m, n) if scales is None else Fraction(scales[i])
        region = [Fraction(end) for end in roi[i]] if roi else (0, 1)
        places = [_source_position(o, n, m, coordinates, scale, region) for o in range(m)]
        width = max(1 / scale, Fraction(1)) if antialias else Fraction(1)
        if mode == "area":
            width = (m > 1 and abs(places[1] - places[0])) or 1 / scale
        for index, at in enumerate(places):
            if coordinates == "tf_crop_and_resize" and not 0 <= at <= n - 1:
                outside.append((slice(None),) * axis + (index,))
            if mode == "nearest":
                rows.append(x.take(nearest(min(max(at, 0), n - 1)), axis))
            else:
                taps = _resize_taps(at, n, mode, width, a, excludes)
                rows.append(sum(x.take(j, axis) * float(weigh(w)) for j, w in taps.items()))
        x = np.stack(rows, axis)
    for place in outside:
        x[place] = extrapolation
    return x


@np.errstate(all="ignore")
def cast(x, dtype):
    """`sk.Cast`, which saturates."""
    x, dtype = np.asarray(x), np.dtype(dtype)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    x, limits = np.nan_to_num(x.astype(np.float64)), np.iinfo(dtype)
    too_low, too_high = x <= limits.min, x >= float(limits.max)
    result = np.where(too_low | too_high, 0, x).astype(dtype)
    result[too_low], result[too_high] = limits.min, limits.max
    return result


def astype(x, dtype):
    """`astype` by the rule of x86-64, in Python's integers."""
    x, dtype = np.asarray(x), np.dtype(dtype)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return cast(x, dtype)
    lowest = -(2**63) if dtype.itemsize == 8 or dtype == np.uint32 else -(2**31)
    stop = 2**64 if dtype == np.uint64 else -lowest
    whole = [int(each) if lowest <= each < stop else lowest for each in x.ravel().tolist()]
    return np.array([each % 2**64 for each in whole], np.uint64).astype(dtype).reshape(x.shape)


def _gated(x, gate):
    return np.where(gate == 0, 0, x * gate)


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def _gelu(x, approximate="none"):
    if approximate == "tanh":
        return _gated(x, (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)
    return _gated(x, np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2)


# Functions of float64 that NumPy does not have.
ACTIVATIONS = {
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sigmoid": _sigmoid,
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "hardswish": lambda x: _gated(x, np.clip(x + 3, 0, 6) / 6),
    "hardsigmoid": lambda x, alpha=1 / 6, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "leaky_relu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "elu": lambda x, alpha=1: np.where(x < 0, alpha * np.expm1(x), x),
    "gelu": _gelu,
}
