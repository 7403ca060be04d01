"""Differences, integrals and convolutions along an axis."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.numpy_api.table import (
    along,
    as_array,
    as_float,
    ask_numpy,
    axes_of,
    axis_of,
    one_of,
    tensors,
    translates,
)
from sketch.ops.attributes import integer, plain, refusal
from sketch.ops.builder import replaced
from sketch.tensor import Tensor

_AFTER_FIRST, _BEFORE_LAST = slice(1, None), slice(None, -1)
_MODES = ("full", "same", "valid")


@translates(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if not integer("n", plain(n), 0):
        return a
    axis = axis_of(np.asarray(a) if isinstance(a, list | tuple) else a, axis)
    if prepend is not None or append is not None:
        one = replaced(np.shape(a), axis, 1)
        pieces = tensors(*(each for each in (prepend, a, append) if each is not None))
        a = ops.concatenate([x if x.ndim else ops.broadcast_to(x, one) for x in pieces], axis)
    for _ in range(n):
        difference = ops.not_equal if a.dtype == bool else ops.subtract
        a = difference(along(a, axis, _AFTER_FIRST), along(a, axis, _BEFORE_LAST))
    return a


@translates(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(ary)
    pieces = tensors(*(x for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None))
    return np.concatenate([piece.ravel() for piece in pieces], dtype=flat.dtype)


@translates(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = tensors(f, *varargs)[0] if varargs else f
    # NumPy leaves bools as they are, and so refuses the formulas that subtract them.
    f = f if f.dtype == bool else as_float(f)
    axes, order = axes_of(f, axis), integer("edge_order", plain(edge_order), 1, 2)
    is_shared = len(varargs) == 1 and not np.ndim(varargs[0])
    spacings = (varargs or (1.0,)) * len(axes) if is_shared or not varargs else varargs
    if len(spacings) != len(axes):
        raise refusal("spacing", varargs, f"one number, or a spacing for each of {len(axes)} axes")
    results = [_derivative(f, *pair, order) for pair in zip(axes, spacings, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def _derivative(f: Any, axis: int, spacing: Any, order: int) -> Any:
    length = f.shape[axis]
    if length <= order or np.shape(spacing) not in ((), (length,)):
        raise ValidationError(
            f"axis {axis} of shape {f.shape} needs more than {order} elements, and a spacing "
            f"that is a number or has a coordinate for each, not shape {np.shape(spacing)}"
        )

    if not np.ndim(spacing):
        return _slopes(f, axis, spacing, order)
    steps = _steps_between(as_array(spacing))
    # Even steps have a formula of their own, which does not read the element in the middle.
    is_even = (steps == steps[0]).all()
    uneven = steps.reshape(replaced((1,) * f.ndim, axis, length - 1))
    if not isinstance(is_even, Tensor):
        return _slopes(f, axis, steps[0] if is_even else uneven, order)
    return ops.where(is_even, _slopes(f, axis, steps[0], order), _slopes(f, axis, uneven, order))


def _steps_between(coordinates: Any) -> Any:
    if coordinates.dtype.kind not in "iu":
        return np.diff(coordinates)
    # Later versions of NumPy subtract before they round, which keeps close timestamps apart.
    is_exact = np.isfinite(ask_numpy(np.gradient, [0, 1], [2**62, 2**62 + 1])).all()
    if coordinates.dtype.itemsize < 8 or not is_exact:
        return np.diff(as_float(coordinates))
    rises = np.diff(coordinates.astype("uint64"))
    return np.where(coordinates[1:] < coordinates[:-1], -as_float(-rises), as_float(rises))


def _slopes(f: Any, axis: int, steps: Any, order: int) -> Any:
    """`steps` is one number, or has the rank of `f` and a step between each two elements."""
    length = f.shape[axis]

    def cut(x: Any, start: int, count: int) -> Any:
        return along(x, axis, slice(start, start + count)) if np.ndim(x) else x

    def parabola(start: int, count: int, at: int) -> Any:
        """The slope at one of three neighbours, of the parabola through them."""
        h, k = cut(steps, start, count), cut(steps, start + 1, count)
        a, b, c = (cut(f, start + each, count) for each in range(3))
        if not np.ndim(steps):
            if at == 1:
                return (c - a) / (2.0 * steps)
            u, v, w = (-1.5, 2.0, -0.5) if at == 0 else (0.5, -2.0, 1.5)
            return u / steps * a + v / steps * b + w / steps * c
        weights = [
            (-(2 * h + k) / (h * (h + k)), (h + k) / (h * k), -h / (k * (h + k))),
            (-k / (h * (h + k)), (k - h) / (h * k), h / (k * (h + k))),
            (k / (h * (h + k)), -(k + h) / (h * k), (2 * k + h) / (k * (h + k))),
        ][at]
        return weights[0] * a + weights[1] * b + weights[2] * c

    if order == 1:
        first, last = (
            (cut(f, i + 1, 1) - cut(f, i, 1)) / cut(steps, i, 1) for i in (0, length - 2)
        )
    else:
        first, last = parabola(0, 1, 0), parabola(length - 3, 1, 2)
    pieces = first, parabola(0, length - 2, 1), last
    dtype = "float64" if f.dtype == bool else f.dtype
    return ops.concatenate([piece.astype(dtype, copy=False) for piece in pieces], axis)


@translates(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, x = (y, x) if x is None else tensors(y, x)
    own = axis_of(y, axis)
    if x is not None and x.ndim == 1:
        dx = _diff(x).reshape(replaced((1,) * y.ndim, own, max(len(x) - 1, 0)))
    elif x is not None:
        dx = _diff(x, 1, axis)
    return ops.sum(dx * (along(y, own, _AFTER_FIRST) + along(y, own, _BEFORE_LAST)) / 2.0, axis)


@translates(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: float = 2 * math.pi) -> Any:
    axis, dtype = axis_of(p, axis), np.result_type(p.dtype, period)
    ask_numpy(np.unwrap, np.zeros(2, p.dtype), period=period)
    # Later versions of NumPy cast integers to the result's type before they subtract, and take
    # the size of a step as a float, so that the lowest integer counts as a large step.
    casts_first = p.dtype.kind != "f" and np.unwrap(np.array([1, 0], "uint8"))[1] == 0
    if casts_first:
        p = p.astype(dtype)
    half = period / 2 if dtype.kind == "f" else period // 2
    steps = _diff(p, 1, axis)
    wrapped = (steps + half) % period - half
    if 2 * half == period:
        wrapped = ops.where((wrapped == -half) & (steps > 0), half, wrapped)
    sizes = abs(steps.astype("float64") if casts_first and dtype.kind != "f" else steps)
    is_small = sizes < (period / 2 if discont is None else discont)
    rest = along(p, axis, _AFTER_FIRST) + ops.cumsum(ops.where(is_small, 0, wrapped - steps), axis)
    return ops.concatenate([each.astype(dtype) for each in (along(p, axis, slice(1)), rest)], axis)


@translates(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if not (np.ndim(a) and np.ndim(v)):
        raise ValidationError("each signal must have one axis; write [number] for a number")
    a, v = _signals(a, v)
    return _correlated(a, v, mode) if len(a) >= len(v) else _correlated(v, a, mode)[::-1].copy()


@translates(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = sorted(_signals(a, v), key=len, reverse=True)
    return _correlated(a, v, mode, step=-1)


def _signals(a: Any, v: Any) -> list[Any]:
    pair = [x if x.ndim else x[None] for x in tensors(a, v)]
    if any(x.ndim != 1 or not x.size for x in pair):
        raise ValidationError(
            f"shapes {pair[0].shape} and {pair[1].shape} must each have one axis, and not be "
            "empty; use sketch.ndimage.convolve1d or correlate for more axes"
        )
    return pair


def _correlated(a: Any, v: Any, mode: str, step: int = 1) -> Any:
    """`v` is the shorter, and is read by `step`."""
    taps, dtype, known = len(v), np.result_type(a.dtype, v.dtype), v._value.known
    begin = {"valid": 0, "same": taps // 2, "full": taps - 1}[one_of("mode", mode, _MODES)]
    end = taps - 1 - begin if mode == "same" else begin
    wide = "float32" if dtype == "float16" else dtype
    a, v = a.astype(wide), v[::step].astype(wide)

    def total(x: Any, pads: tuple[int, int], is_masked: bool = False) -> Any:
        terms = ops.sliding_window_view(ops.pad(x, pads), taps) * v
        if is_masked:
            is_real = tensors(x, np.pad(np.ones(len(x), bool), pads))[1]
            terms = ops.where(ops.sliding_window_view(is_real, taps), terms, terms.dtype.type(0))
        return ops.sum(terms, 1, wide).astype(dtype)

    if dtype.kind != "f" or (known is not None and np.isfinite(known).all()):
        return total(a, (begin, end))
    # An infinite weight times a padded zero would be NaN.
    head = [total(a[: taps - 1], (begin, 0), True)] if begin else []
    tail = [total(a[1 - taps :], (0, end), True)] if end else []
    return ops.concatenate([*head, total(a, (0, 0)), *tail])
