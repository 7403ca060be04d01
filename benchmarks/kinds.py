"""The kinds of work that rows do. Each takes the first input, and makes any other that it needs."""

from __future__ import annotations

from benchmarks.formula import (
    Expr,
    Geometry,
    affine,
    apply,
    convolve,
    global_avg,
    per_channel,
    pool,
)


def _input_like(x: Expr) -> Expr:
    return Expr("input", x.shape)


def bn_relu_max(x: Expr, size: int, stride: int, pad: int) -> Expr:
    return pool(apply("relu", affine(x)), "max", size, stride, pad)


def avg_add_min(x: Expr, size: int, stride: int, pad: int) -> Expr:
    pooled = pool(x, "avg", size, stride, pad)
    return apply("minimum", pooled + _input_like(pooled), 0.5)


def preprocess(x: Expr, size: int) -> Expr:
    scaled = apply("float32", x) * (1 / 255)
    return pool((scaled - per_channel(x, 0.4, 0.5)) * per_channel(x, 4, 5), "avg", size, size)


def gem(x: Expr) -> Expr:
    y = apply("maximum", x, 1e-6)
    return global_avg(y * y * y) ** (1 / 3)


def poolformer(x: Expr, size: int) -> Expr:
    return x + per_channel(x, 0.5, 1.5) * (pool(x, "avg", size, 1, size // 2) - x)


def peaks(x: Expr, size: int) -> Expr:
    is_peak = apply("equal", pool(x, "max", size, 1, size // 2), x)
    return apply("where", is_peak, apply("sigmoid", x), 0.0)


def ssim(x: Expr, size: int) -> Expr:
    y = _input_like(x)
    mx, my, xx, yy, xy = (pool(each, "avg", size, 1) for each in (x, y, x * x, y * y, x * y))
    product, squares = mx * my, mx * mx + my * my
    # The usual constants, for inputs that span 4.
    c1, c2 = 0.04**2, 0.12**2
    above = (product * 2.0 + c1) * ((xy - product) * 2.0 + c2)
    return above / ((squares + c1) * (xx + yy - squares + c2))


def gated(x: Expr) -> Expr:
    return apply("tanh", affine(x)) * apply("sigmoid", _input_like(x)) + x


def deconv_relu(x: Expr, channels: int, *geometry: int) -> Expr:
    """`geometry` is size, stride, pad and groups."""
    return apply("relu", convolve("deconv", x, channels, Geometry(*geometry)))


def conv_relu(x: Expr, channels: int, *geometry: int) -> Expr:
    return apply("relu", convolve("conv", x, channels, Geometry(*geometry)))


def conv_relu_max(x: Expr, channels: int) -> Expr:
    return pool(conv_relu(x, channels, 3, 1, 1), "max", 2, 2)


def pointwise_residual(x: Expr, channels: int) -> Expr:
    y = convolve("conv", x, channels, Geometry(1))
    return apply("relu", y + _input_like(y))
