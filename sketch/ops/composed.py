"""NumPy's ufuncs that are a line or two of the others. float16 is rounded once."""

import math
from collections.abc import Callable

import numpy as np

from sketch.ir.graph import Node
from sketch.ops.base import Function
from sketch.ops.builder import Builder, scalar
from sketch.ops.elementwise import Rule, like_numpy


def _widened(name: str, rule: Rule) -> Function:
    return like_numpy(name, lambda b, *xs: b.cast(rule(b, *map(b.widen, xs)), xs[0].dtype))


def _scaling(name: str, factor: Callable[[np.floating], np.floating]) -> Function:
    """NumPy works the factor out in the type of the operand."""
    return _widened(name, lambda b, x: b.map("multiply", x, float(factor(x.dtype.type(math.pi)))))


def _without_nan(name: str, extreme: str) -> Function:
    def rule(b: Builder, x: Node, y: Node) -> Node:
        if x.dtype.kind != "f":
            return b.map(extreme, x, y)
        either = b.map("where", b.map("isnan", y), x, b.map(extreme, x, y))
        return b.map("where", b.map("isnan", x), y, either)

    return like_numpy(name, rule)


def _log_of_sum(name: str, power: str, log_of_base: float) -> Function:
    def rule(b: Builder, x: Node, y: Node) -> Node:
        # Two equal infinities have no difference.
        gap = b.map("where", b.map("equal", x, y), 0, b.map("abs", b.map("subtract", x, y)))
        more = b.map("log1p", b.map(power, b.map("negative", gap)))
        more = more if log_of_base == 1 else b.map("multiply", more, 1 / log_of_base)
        return b.map("add", b.map("maximum", x, y), more)

    return _widened(name, rule)


def _heaviside(b: Builder, x: Node, at_zero: Node) -> Node:
    return b.map("where", b.map("equal", x, 0), at_zero, b.map("maximum", b.map("sign", x), 0))


def _signbit(b: Builder, x: Node) -> Node:
    return b.map("less", b.map("copysign", scalar(1, x.dtype), x), 0)


deg2rad = _scaling("deg2rad", lambda pi: pi / 180)
radians = _scaling("radians", lambda pi: pi / 180)
rad2deg = _scaling("rad2deg", lambda pi: 180 / pi)
degrees = _scaling("degrees", lambda pi: 180 / pi)
fmax, fmin = _without_nan("fmax", "maximum"), _without_nan("fmin", "minimum")
logaddexp = _log_of_sum("logaddexp", "exp", 1)
logaddexp2 = _log_of_sum("logaddexp2", "exp2", math.log(2))
heaviside = like_numpy("heaviside", _heaviside)
signbit = like_numpy("signbit", _signbit)
fabs = like_numpy("fabs", lambda b, x: b.map("abs", x))
float_power = like_numpy("float_power", lambda b, x, y: b.map("power", x, y))
conjugate = like_numpy("conjugate", lambda b, x: x)
