"""Filters that are weighted sums."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.errors import UnsupportedCall, ValidationError
from sketch.ir.graph import Array, DType, Node
from sketch.ops.attributes import MAX_WINDOW, integer, one_axis, real, refusal, spread
from sketch.ops.builder import BOOL, FLOAT16, Builder, Value
from sketch.ops.filters import arguments as read
from sketch.ops.filters.arguments import WindowPlacement, by, carrier, describe, result_type, stored
from sketch.ops.filters.sums import mean, sum_by_tensor, weighted_sum

# SciPy leaves an axis alone for a sigma up to this.
_NO_SIGMA = 1e-15
_HIGHEST_ORDER = 100
_SMALL_BOX = 5


def correlate(
    b: Builder, input: Value, weights: Value, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the sum of each window's elements times `weights`."""
    axes = read.read_axes(axes, input)
    return _dense(b, input, weights, output, mode, cval, origin, axes, mirrored=False)


def convolve(
    b: Builder, input: Value, weights: Value, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the convolution with `weights`, which is `correlate` with them mirrored."""
    axes = read.read_axes(axes, input)
    return _dense(b, input, weights, output, mode, cval, origin, axes, mirrored=True)


def correlate1d(
    b: Builder, input: Value, weights: Value, axis: Any = -1, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0,
) -> Node:  # fmt: skip
    """Returns the correlation with 1-D `weights` along `axis`."""
    axes = [one_axis(axis, input.ndim)]
    return _dense(b, input, weights, output, mode, cval, origin, axes, mirrored=False, is_line=True)


def convolve1d(
    b: Builder, input: Value, weights: Value, axis: Any = -1, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0,
) -> Node:  # fmt: skip
    """Returns the convolution with 1-D `weights` along `axis`."""
    axes = [one_axis(axis, input.ndim)]
    return _dense(b, input, weights, output, mode, cval, origin, axes, mirrored=True, is_line=True)


def uniform_filter(
    b: Builder, input: Value, size: Any = 3, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the mean of each box-shaped window."""
    x, dtype = input.node, result_type(input, output)
    passes = read.passes(x, read.read_axes(axes, input), size, origin, mode, cval)
    describe(b, by(read.size_of(passes, input.ndim)), mode)
    # Float means may go in any order. Along the row first, a band of rows shares those sums.
    is_small = dtype.kind == "f" and all(math.prod(at.size) <= _SMALL_BOX for at in passes)
    for at in passes[:: -1 if is_small else 1]:
        x = mean(b, x, at, carrier(dtype))
    return stored(b, x, dtype)


def uniform_filter1d(
    b: Builder, input: Value, size: Any, axis: Any = -1, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0,
) -> Node:  # fmt: skip
    """Returns the mean of each `size` consecutive elements along `axis`."""
    axis = read.single_axis(input, axis, size, origin, mode, cval)
    return uniform_filter(b, input, size, output, mode, cval, origin, axes=axis)


def gaussian_filter(
    b: Builder, input: Value, sigma: Any, order: Any = 0, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, truncate: Any = 4.0, *, radius: Any = None,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the input smoothed by a Gaussian, or a derivative of that.

    sigma: the standard deviation, in elements, as one number or one for each axis.
    order: 0 smooths, and n gives the nth derivative. It too may be given for each axis.
    truncate: the radius of the window, in standard deviations.
    radius: the radius in elements, in place of `truncate`.
    """
    x, dtype, axes = input.node, result_type(input, output), read.read_axes(axes, input)
    given = {"sigma": sigma, "order": order, "mode": mode, "radius": radius}
    sigmas, orders, modes, radii = (spread(name, each, len(axes)) for name, each in given.items())
    describe(b, f"sigma {sigma}" + f", order {order}" * any(orders), mode)
    for axis, width, derivative, border, reach in zip(
        axes, sigmas, orders, modes, radii, strict=True
    ):
        read.read_mode(border)
        if (width := read.real_as_given("sigma", width)) > _NO_SIGMA:
            weights = _gaussian(width, derivative, real("truncate", truncate), reach)
            x = _along(b, x, weights, axis, border, cval, dtype)
    return stored(b, x, dtype)


def gaussian_filter1d(
    b: Builder, input: Value, sigma: Any, axis: Any = -1, order: Any = 0, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, truncate: Any = 4.0, *, radius: Any = None,
) -> Node:  # fmt: skip
    """Returns `gaussian_filter` along one axis."""
    if read.real_as_given("sigma", sigma) < 0:
        raise refusal("sigma", sigma, "at least 0")
    settings = order, output, mode, cval, truncate
    return gaussian_filter(
        b, input, sigma, *settings, radius=radius, axes=one_axis(axis, input.ndim)
    )


def sobel(
    b: Builder, input: Value, axis: Any = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0,
) -> Node:  # fmt: skip
    """Returns the correlation with -1, 0, 1 along `axis`, and with 1, 2, 1 along the others."""
    return _gradient(b, input, axis, output, mode, cval, (1, 2, 1))


def prewitt(
    b: Builder, input: Value, axis: Any = -1, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0,
) -> Node:  # fmt: skip
    """Returns the correlation with -1, 0, 1 along `axis`, and with 1, 1, 1 along the others."""
    return _gradient(b, input, axis, output, mode, cval, (1, 1, 1))


def laplace(
    b: Builder, input: Value, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *,
    axes: Any = None,
) -> Node:  # fmt: skip
    """Returns the Laplacian, as the sum of the second differences along the axes."""
    dtype, axes = result_type(input, output), read.read_axes(axes, input)
    pairs = zip(axes, spread("mode", mode, len(axes)), strict=True)
    describe(b, f"axes {axes}", mode)
    terms = [_along(b, input.node, (1, -2, 1), *pair, cval, dtype) for pair in pairs]
    return stored(b, _total(b, terms, dtype) if terms else input.node, dtype)


def gaussian_laplace(
    b: Builder, input: Value, sigma: Any, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, *, axes: Any = None, **kwargs: Any,
) -> Node:  # fmt: skip
    """Returns the Laplacian, by Gaussian derivatives. It takes `truncate` and `radius` too."""
    dtype, axes = result_type(input, output), read.read_axes(axes, input)
    if len(axes) < input.ndim:
        sigma = read.on_axes("sigma", sigma, axes, input.ndim, 0)
    terms = _derivatives(b, input, sigma, 2, dtype, mode, cval, axes, kwargs)
    return stored(b, _total(b, terms, dtype) if terms else input.node, dtype)


def gaussian_gradient_magnitude(
    b: Builder, input: Value, sigma: Any, output: Any = None, mode: Any = "reflect",
    cval: Any = 0.0, *, axes: Any = None, **kwargs: Any,
) -> Node:  # fmt: skip
    """Returns the gradient's length, by Gaussian derivatives. It takes `truncate` and `radius`."""
    dtype, axes = result_type(input, output), read.read_axes(axes, input)
    terms = _derivatives(b, input, sigma, 1, dtype, mode, cval, axes, kwargs)
    if not terms:
        return stored(b, input.node, dtype)
    total = _total(b, [x if dtype == BOOL else b.map("multiply", x, x) for x in terms], dtype)
    return stored(b, b.map("sqrt", b.cast(total, np.result_type(total.dtype, FLOAT16))), dtype)


def _dense(
    b: Builder, x: Value, weights: Value, output: Any, mode: Any, cval: Any, origin: Any,
    axes: Sequence[int], mirrored: bool, is_line: bool = False,
) -> Node:  # fmt: skip
    dtype, known = result_type(x, output), weights.known
    size = read.full_shape("weights", weights.shape, axes, x.ndim)
    origins = read.array_origins(origin, axes, x.ndim)
    origins = read.mirrored_origins(origins, size) if mirrored else origins
    at = WindowPlacement.of(size, origins, [mode] * x.ndim, cval)
    describe(b, by(size), mode)
    if known is not None:
        known = (np.flip(known) if mirrored else known).reshape(size)
        known = known if known.dtype.kind in "iu" else known.astype(float)
        return b.cast(weighted_sum(b, x.node, known, at, carrier(dtype), is_line), dtype)
    given = b.slice(b.reshape(weights.node, size), [range(n)[:: 1 - 2 * mirrored] for n in size])
    return b.cast(sum_by_tensor(b, x.node, given, at, carrier(dtype), is_line), dtype)


def _along(
    b: Builder, x: Node, weights: Any, axis: int, mode: Any, cval: Any, dtype: DType
) -> Node:
    at = WindowPlacement.along(x, axis, len(weights), 0, mode, cval)
    return weighted_sum(b, x, np.reshape(weights, at.size), at, carrier(dtype), is_line=True)


def _gradient(
    b: Builder, x: Value, axis: Any, output: Any, mode: Any, cval: Any, smoothing: Sequence[int]
) -> Node:
    axis, dtype, modes = (
        one_axis(axis, x.ndim),
        result_type(x, output),
        spread("mode", mode, x.ndim),
    )
    describe(b, f"axis {axis}", mode)
    result = _along(b, x.node, (-1, 0, 1), axis, modes[axis], cval, dtype)
    for other in (each for each in range(x.ndim) if each != axis):
        result = _along(b, result, smoothing, other, modes[other], cval, dtype)
    return b.cast(result, dtype)


def _derivatives(
    b: Builder, x: Value, sigma: Any, order: int, dtype: DType, mode: Any, cval: Any,
    axes: Sequence[int], options: dict[str, Any],
) -> list[Node]:  # fmt: skip
    """As in SciPy, the mode of an axis holds for all the passes of its derivative."""
    if unknown := options.keys() - {"truncate", "radius"}:
        raise UnsupportedCall(
            f"{min(unknown)}= is unknown; the other options are truncate and radius"
        )
    terms = []
    for axis, border in zip(axes, spread("mode", mode, len(axes)), strict=True):
        orders = read.on_axes("order", order, [axis], x.ndim, 0)
        terms.append(gaussian_filter(b, x, sigma, orders, carrier(dtype), border, cval, **options))
    describe(b, f"sigma {sigma}", mode)
    return terms


def _total(b: Builder, terms: Sequence[Node], dtype: DType) -> Node:
    if dtype == BOOL:
        return functools.reduce(
            functools.partial(b.map, "maximum"), [b.cast(x, BOOL) for x in terms]
        )
    return functools.reduce(functools.partial(b.map, "add"), terms)


def _gaussian(sigma: float, order: Any, truncate: float, radius: Any) -> Array:
    """Weights to correlate with. A derivative is a Hermite polynomial times the bell."""
    order = integer("order", order, 0, _HIGHEST_ORDER)
    if radius is None:
        if not -1 < truncate * float(sigma) + 0.5 < MAX_WINDOW // 2:
            raise ValidationError(
                f"sigma={sigma} and truncate={truncate} give a radius that is not from 0 to 2**23; "
                "change them, or pass radius="
            )
        radius = math.trunc(truncate * float(sigma) + 0.5)
    radius = integer("radius", radius, 0, MAX_WINDOW // 2 - 1)
    return _gaussian_line(sigma, order, radius)


# The axes of one call mostly have the same weights.
@functools.lru_cache(1, typed=True)
def _gaussian_line(sigma: float, order: int, radius: int) -> Array:
    offsets, variance = np.arange(-radius, radius + 1), sigma * sigma
    bell = np.exp(float(-0.5 / variance) * offsets**2)
    weights: Array = bell / bell.sum()
    if order:
        weights = _hermite(order, offsets, float(variance)) * weights
    weights.flags.writeable = False
    return weights


def _hermite(order: int, offsets: Array, variance: float) -> Array:
    """Returns what the bell is multiplied by at each offset, to correlate with its derivative."""
    if int(offsets[-1]) ** order >= 2**63:
        # SciPy's powers overflow here, and a sum of powers would cancel badly.
        before, factor = np.zeros(len(offsets)), np.ones(len(offsets))
        for n in range(order):
            before, factor = factor, (offsets * factor - n * before) / variance
        return factor
    # An integer result shows each weight's last bit, so these products are rounded as SciPy's are.
    powers = np.arange(order + 1)
    derivative = np.diag(powers[1:], 1) - np.eye(order + 1, k=-1) / variance
    coefficients = np.eye(order + 1)[0]
    for _ in range(order):
        coefficients = derivative.dot(coefficients)
    return np.asarray((offsets[:, None] ** powers).dot(coefficients)[::-1])
