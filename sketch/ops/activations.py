"""Activations. Each is one op: float16 is computed in float32 and rounded once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sketch.ir.graph import Node
from sketch.ops.attributes import choice, real
from sketch.ops.base import Function, function
from sketch.ops.builder import Builder, Value, scalar
from sketch.ops.elementwise import promoted

# Every gate is exactly 0 from here down. Raising x to it keeps -inf * 0 from making a NaN.
_GATE_CLOSED = -1000.0


def activation(rule: Callable[..., Node]) -> Function:
    """Makes an op of a rule that sees float32 or float64 only. Integers promote as for `exp`."""

    @functools.wraps(rule)
    def lower(b: Builder, x: Value, **attributes: Any) -> Value:
        (node,) = promoted(b, np.exp, x)
        return Value(b.cast(rule(b, b.widen(node), **attributes), node.dtype), x.layout)

    return function()(lower)


@function()
def relu(b: Builder, x: Value) -> Value:
    """Returns `maximum(x, 0)`, in the type of `x`."""
    return Value(b.map("maximum", x.node, scalar(0, x.dtype)), x.layout)


@activation
def silu(b: Builder, x: Node) -> Node:
    """Returns `x * sigmoid(x)`."""
    return b.map("multiply", b.map("maximum", x, _GATE_CLOSED), b.map("sigmoid", x))


@activation
def softplus(b: Builder, x: Node) -> Node:
    """Returns `log(1 + exp(x))`, without overflow."""
    small_part = b.map("log1p", b.map("exp", b.map("negative", b.map("abs", x))))
    return b.map("add", b.map("maximum", x, 0), small_part)


@activation
def hardswish(b: Builder, x: Node) -> Node:
    """Returns `x * clip(x + 3, 0, 6) / 6`."""
    x = b.map("maximum", x, -3)
    gate = b.map("multiply", b.map("minimum", b.map("add", x, 3), 6), 1 / 6)
    return b.map("multiply", x, gate)


@activation
def hardsigmoid(b: Builder, x: Node, alpha: float = 1 / 6, beta: float = 0.5) -> Node:
    """Returns `clip(alpha * x + beta, 0, 1)`."""
    alpha, beta = real("alpha", alpha), real("beta", beta)
    b.describe(f"alpha {alpha:g}, beta {beta:g}")
    line = b.map("add", b.map("multiply", x, alpha), beta)
    return b.map("minimum", b.map("maximum", line, 0), 1)


@activation
def leaky_relu(b: Builder, x: Node, alpha: float = 0.01) -> Node:
    """Returns `alpha * x` below zero, and `x` elsewhere."""
    alpha = real("alpha", alpha)
    b.describe(f"alpha {alpha:g}")
    if alpha == 0:
        return b.map("maximum", x, 0)
    return b.map("where", b.map("less", x, 0), b.map("multiply", x, alpha), x)


@activation
def elu(b: Builder, x: Node, alpha: float = 1) -> Node:
    """Returns `alpha * (exp(x) - 1)` below zero, and `x` elsewhere."""
    alpha = real("alpha", alpha)
    b.describe(f"alpha {alpha:g}")
    below = b.map("expm1", x)
    if alpha != 1:
        below = b.map("multiply", below, alpha)
    return b.map("where", b.map("less", x, 0), below, x)


@activation
def gelu(b: Builder, x: Node, approximate: str = "none") -> Node:
    """Returns `x * (1 + erf(x / sqrt(2))) / 2`, or with `approximate="tanh"` its tanh form."""
    form = choice("approximate", approximate, ("none", "tanh"))
    b.describe("tanh" if form == "tanh" else "")
    x = b.map("maximum", x, _GATE_CLOSED)
    if form == "none":
        twice_gate = b.map("add", b.map("erf", b.map("multiply", x, math.sqrt(0.5))), 1)
        return b.map("multiply", b.map("multiply", x, 0.5), twice_gate)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel below zero.
    scale = 2 * math.sqrt(2 / math.pi)
    slope = b.map("add", b.map("multiply", b.map("multiply", x, x), scale * 0.044715), scale)
    return b.map("multiply", x, b.map("sigmoid", b.map("multiply", x, slope)))
