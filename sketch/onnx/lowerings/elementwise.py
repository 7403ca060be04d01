"""Arithmetic, comparisons, activations and casts."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Literal

import numpy as np

from sketch import ops
from sketch.ir.graph import Array, DType
from sketch.onnx.lowerings.precision import cast, rounded_once, widen
from sketch.onnx.table import Context, Flag, lower_each, lowers, require, require_broadcast
from sketch.tensor import Tensor

_RENAMED = {
    "Abs": ops.abs, "Add": ops.add, "And": ops.logical_and, "BitwiseAnd": ops.bitwise_and,
    "BitwiseNot": ops.invert, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor,
    "Ceil": ops.ceil, "Equal": ops.equal, "Exp": ops.exp, "Expm1": ops.expm1, "Floor": ops.floor,
    "Greater": ops.greater, "GreaterOrEqual": ops.greater_equal, "HardSwish": ops.hardswish,
    "IsNaN": ops.isnan, "Less": ops.less, "LessOrEqual": ops.less_equal, "Log": ops.log,
    "Log1p": ops.log1p, "Mul": ops.multiply, "Neg": ops.negative, "Not": ops.logical_not,
    "Or": ops.logical_or, "Reciprocal": ops.reciprocal, "Relu": ops.relu, "Round": ops.rint,
    "Sigmoid": ops.sigmoid, "Sign": ops.sign, "Softplus": ops.softplus, "Sqrt": ops.sqrt,
    "Sub": ops.subtract, "Tanh": ops.tanh, "Xor": ops.logical_xor,
    "Acos": ops.arccos, "Acosh": ops.arccosh, "Asin": ops.arcsin, "Asinh": ops.arcsinh,
    "Atan": ops.arctan, "Atanh": ops.arctanh, "Cos": ops.cos, "Cosh": ops.cosh, "Sin": ops.sin,
    "Sinh": ops.sinh, "Tan": ops.tan,
}  # fmt: skip


def _without_attributes(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: op(*operands)


lower_each({name: _without_attributes(op) for name, op in _RENAMED.items()})
lower_each(
    {
        "Celu": rounded_once(
            lambda x, *, alpha: ops.maximum(x, 0) + ops.minimum(alpha * ops.expm1(x / alpha), 0)
        ),
        "Div": lambda a, b: a / b if a.dtype.kind == "f" else ops.truncate_divide(a, b),
        "Elu": lambda x, *, alpha: ops.elu(x, alpha=alpha),
        "Erf": lambda x: cast(ops.erf(x), x.dtype),
        "HardSigmoid": lambda x, *, alpha, beta: ops.hardsigmoid(x, alpha=alpha, beta=beta),
        "Identity": lambda x: x,
        "LeakyRelu": lambda x, *, alpha: ops.leaky_relu(x, alpha=alpha),
        "Mish": rounded_once(lambda x: x * ops.tanh(ops.softplus(x))),
        "Selu": rounded_once(lambda x, *, alpha, gamma: gamma * ops.elu(x, alpha=alpha)),
        "Shrink": rounded_once(
            lambda x, *, bias, lambd: ops.where(
                x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)
            )
        ),
        "Softsign": rounded_once(lambda x: x / (1 + ops.abs(x))),
        "ThresholdedRelu": lambda x, *, alpha: ops.where(widen(x) > alpha, x, 0),
    }
)


def _of_any_number(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def lowering(*xs: Tensor, node: Context) -> Tensor:
        require(
            node.opset >= 8 or len({x.shape for x in xs}) == 1,
            f"before opset 8 it does not broadcast, and has shapes {[x.shape for x in xs]}",
        )
        return function(*xs)

    return lowering


lower_each(
    {
        "Max": _of_any_number(lambda *xs: reduce(ops.maximum, xs)),
        "Mean": _of_any_number(rounded_once(lambda *xs: reduce(ops.add, xs) / len(xs))),
        "Min": _of_any_number(lambda *xs: reduce(ops.minimum, xs)),
        "Sum": _of_any_number(rounded_once(lambda *xs: reduce(ops.add, xs))),
    }
)


@lowers("Where")
def where(condition: Tensor, x: Tensor, y: Tensor, *, node: Context) -> Tensor:
    chosen = ops.where(condition, node.unrounded.of(x), node.unrounded.of(y))
    return node.unrounded.rounded(chosen, x)


@lowers("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: Flag, node: Context) -> Tensor:
    require(
        fmod or a.dtype.kind != "f" or node.opset >= 28,
        "before opset 28, floats need fmod=1",
    )
    return ops.fmod(a, b) if fmod else ops.remainder(a, b)


@lowers("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return ops.left_shift(x, y) if direction == "LEFT" else ops.right_shift(x, y)


@lowers("Pow")
def power(x: Tensor, y: Tensor, *, node: Context) -> Tensor:
    """The exponent may be of any type, and the result has that of the base."""
    exponent = node.known.scalar(y) if x.dtype.kind == "f" and y.ndim <= x.ndim else None
    # As a Python number it does not widen the base, and a square or a root is recognised.
    if exponent is not None and abs(exponent) <= 2048 and x.dtype.type(exponent).item() == exponent:
        return ops.power(x, exponent)
    if x.dtype.kind == "i" and y.dtype == np.uint64:
        y = y.astype(np.int64)  # NumPy would take this pair to float64.
    return cast(ops.truncated_power(x, y), x.dtype)


@lowers("IsInf")
def is_inf(x: Tensor, *, detect_negative: Flag, detect_positive: Flag) -> Tensor:
    # Nothing equals NaN.
    low, high = (math.inf if wanted else math.nan for wanted in (detect_negative, detect_positive))
    return ops.equal(x, -low) | ops.equal(x, high)


@lowers("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return ops.gelu(x, approximate=approximate)


@lowers("Swish")
@rounded_once
def swish(x: Tensor, *, alpha: float) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)


@lowers("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    require_broadcast("slope", slope, x.shape)
    return ops.where(x < 0, x * slope, x)


@lowers("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """Before opset 11 the bounds are attributes, and arrive as numbers."""
    for name, bound in (("min", min), ("max", max)):
        if isinstance(bound, Tensor):
            require(bound.size == 1, f"{name} must be a scalar, not of shape {bound.shape}")
    low, high = (
        ops.reshape(bound, ()) if isinstance(bound, Tensor) and bound.shape else bound
        for bound in (min, max)
    )
    if x.dtype.kind == "f":
        # A bound that is left out is the type's last finite number, so an infinity is clipped.
        largest = np.finfo(x.dtype).max
        return ops.clip(x, -largest if low is None else low, largest if high is None else high)
    if low is None:
        return x if high is None else ops.minimum(x, high)
    return ops.maximum(x, low) if high is None else ops.clip(x, low, high)


# These two only concern the 8-bit floats, which are refused.
_FLOAT8_ATTRIBUTES = ("saturate", "round_mode")


@lowers("Cast", inert=_FLOAT8_ATTRIBUTES)
def cast_to(x: Tensor, *, to: DType) -> Tensor:
    return cast(x, to)


@lowers("CastLike", inert=_FLOAT8_ATTRIBUTES)
def cast_like(x: Tensor, like: Tensor) -> Tensor:
    return cast(x, like.dtype)


# Outside training nothing is dropped, whatever the ratio and the seed.
@lowers("Dropout", inert=("seed",))
def dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training_mode: Array | None = None,
    *,
    node: Context,
) -> tuple[Tensor, ...]:
    """A ratio that is known only in the call is not even read."""
    share = node.known.scalar(ratio) if isinstance(ratio, Tensor) else None
    require(share is None or 0 <= share < 1, f"ratio is {share}, but must be from 0 to below 1")
    require(
        training_mode is None or not training_mode.any(),
        "training mode is not supported; export the model for inference",
    )
    if len(node.outputs) == 1:
        return (x,)
    return x, node.filled(x.shape, np.ones((), bool if node.opset >= 10 else x.dtype))
