"""Draws elementwise ops."""

import itertools
import operator

import numpy as np

import sketch as sk
from tests import reference
from tests.fuzz.graphs import TYPES, Entry, Step, call_text, computing_limits, magnitude

EXACT_UNARY = ["negative", "abs", "sign", "reciprocal", "square", "sqrt", "floor", "ceil", "rint",
               "trunc", "isnan", "logical_not", "invert", "positive"]  # fmt: skip
COMMON_BINARY = ["add", "add", "subtract", "multiply", "multiply", "minimum", "maximum", "divide"]
RARE_BINARY = ["floor_divide", "remainder", "fmod", "equal", "not_equal", "less", "less_equal",
               "greater", "greater_equal", "logical_and", "logical_or", "logical_xor",
               "bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]  # fmt: skip
TRANSCENDENTAL = {"exp": np.exp, "expm1": np.expm1, "log": np.log, "log1p": np.log1p,
                  "tanh": np.tanh, "sinh": np.sinh, "arcsinh": np.arcsinh, "arctan": np.arctan,
                  "log2": np.log2, "log10": np.log10, "exp2": np.exp2, "cbrt": np.cbrt,
                  "sin": np.sin, "cos": np.cos, "arcsin": np.arcsin,
                  **reference.ACTIVATIONS}  # fmt: skip
ATTRIBUTES = {
    "gelu": {"approximate": "tanh"},
    "elu": {"alpha": 0.5},
    "leaky_relu": {"alpha": 0.2},
    "hardsigmoid": {"alpha": 0.2, "beta": 0.4},
}
# Over a small interval these may exceed their values at its ends and at zero.
JUMPY = {"floor_divide", "remainder", "fmod", "equal", "not_equal", "truncate_divide", "sin", "cos"}
# These turn the sign of a zero, which minimum and maximum leave open, into that of an infinity.
DIVIDING = {"divide", "floor_divide", "truncate_divide", "reciprocal", "power"}


def elementwise(graph, x):
    draws = [_binary] * 7 + [_unary, _unary, _transcendental, _transcendental, _relu, _relu]
    return graph.pick(*draws, _cast, _cast, _check, _where, _clip, _power, _truncate_divide)(
        graph, x
    )


def to_float(graph, x):
    return _cast(graph, x, graph.pick("float32", "float32", "float32", "float16"))


def _step(name, arguments, record, expect, **options):
    """`arguments` mixes entries with Python numbers, which stay weak."""
    entries = [each for each in arguments if isinstance(each, Entry)]

    def filled(function):
        def call(*values):
            values = iter(values)
            return function(*(next(values) if isinstance(a, Entry) else a for a in arguments))

        return call

    text = call_text(name, *("{}" if isinstance(each, Entry) else repr(each) for each in arguments))
    if "tolerance" in options:
        options["tolerance"] = filled(options["tolerance"])
    carry = _carry(name, filled(expect))
    return Step(text, entries, filled(record), filled(expect), carry=carry, **options)


def _carry(name, function):
    def carry(arrays, slacks):
        centre = np.asarray(function(*arrays))
        moved = np.zeros(centre.shape)
        unknown = np.zeros(centre.shape, bool)
        corners = []
        for array, slack in zip(arrays, slacks, strict=True):
            unknown |= (slack > 0) if name in JUMPY else np.isinf(slack)
            if name in DIVIDING and array.dtype.kind == "f":
                unknown |= np.abs(array) <= slack
            if array.dtype.kind == "f" and slack.any():
                ends = [np.asarray(array + side * slack, array.dtype) for side in (-1, 1)]
                corners.append([*ends, np.asarray(np.clip(0, *ends), array.dtype)])
            else:
                corners.append([array])
        for corner in itertools.product(*corners):
            result = np.asarray(function(*corner))
            same = (result == centre) | ((result != result) & (centre != centre))
            distance = np.abs(result.astype(np.float64) - centre)
            moved = np.maximum(
                moved, np.where(same, 0, distance if centre.dtype.kind == "f" else np.inf)
            )
        return np.where(unknown, np.inf, moved)

    return carry


def _partner(graph, x):
    """Something that broadcasts against `x`: a number, an earlier tensor or a new one."""
    shape, dtype = x.array.shape, x.array.dtype
    if graph.chance(0.25):
        numbers = (0.5, -1.25, 2, 6, 0, 1 / 255) if dtype.kind == "f" else (1, 3, -1, 0, 300, 0.5)
        return graph.pick(*numbers)
    alike = [
        each
        for each in graph.entries
        if each.array.shape == shape and each.tensor.layout in (None, x.tensor.layout)
    ]
    if graph.chance(0.4):
        return graph.pick(*alike)
    if graph.chance(0.65):
        shape = [length if graph.chance(0.4) else 1 for length in shape]
        shape = shape[graph.random.randint(0, len(shape)) :] if graph.chance(0.3) else shape
    dtype = dtype if graph.chance(0.85) else graph.pick(*TYPES)
    return graph.leaf(shape, dtype, constant=graph.chance(0.5))


def _unary(graph, x):
    name = graph.pick(*EXACT_UNARY)
    if name == "reciprocal" and x.array.dtype.kind != "f":
        name = "square"  # NumPy's integer reciprocal of 0 is undefined.
    return _step(name, [x], getattr(sk, name), getattr(np, name))


def _binary(graph, x):
    name = graph.pick(*(COMMON_BINARY if graph.chance(0.7) else RARE_BINARY))
    arguments = [x, _partner(graph, x)][:: graph.pick(1, 1, -1)]
    signs_zero = name not in ("minimum", "maximum")
    return _step(name, arguments, getattr(sk, name), getattr(np, name), signs_zero=signs_zero)


def combine(graph, first, second):
    name = graph.pick("add", "subtract", "multiply", "maximum")
    functions = getattr(sk, name), getattr(np, name)
    return _step(name, [first, second], *functions, signs_zero=name != "maximum")


def _truncate_divide(graph, x):
    def expect(a, b):
        quotient = np.floor_divide(a, b)
        if quotient.dtype.kind == "f":
            return np.trunc(np.divide(a, b, dtype=quotient.dtype))
        return quotient + ((np.remainder(a, b) != 0) & ((a < 0) != (b < 0)))

    return _step("truncate_divide", [x, _partner(graph, x)], sk.truncate_divide, expect)


def _relu(graph, x):
    return _step("relu", [x], sk.relu, lambda a: np.maximum(a, a.dtype.type(0)), signs_zero=False)


def _clip(graph, x):
    bounds = graph.pick((0, 6), (-1, 1), (None, 0.5), (1, None), (2, 1))

    def expect(a, low, high):
        # A bound below the type's range is no bound. NumPy 2.0 alone refuses one.
        return np.clip(a, 0 if a.dtype.kind == "u" and low == -1 else low, high)

    return _step("clip", [x, *bounds], np.clip, expect, signs_zero=False)


def _where(graph, x):
    mask = graph.add(_step("greater", [x, _partner(graph, x)], np.greater, np.greater))
    other = _partner(graph, x)
    if not isinstance(other, Entry):
        other = abs(other) % 100  # Versions of NumPy differ on numbers that do not fit.
    return _step("where", [mask or x, x, other], np.where, np.where)


def _check(graph, x):
    """A check that every element passes, though the planner cannot tell."""

    def checked(t):
        return sk.ops.check(t, (t == t) | (t != t), "fuzz: {value} failed")

    return _step("check", [x], checked, lambda a: a)


def _cast(graph, x, dtype=None):
    dtype = dtype or graph.pick(*TYPES, "float32", "float16", "uint8", "int32")
    if graph.pick(True, False):
        return _step(
            f"astype({dtype!r})",
            [x],
            lambda t: t.astype(dtype),
            lambda a: reference.astype(a, dtype),
        )
    return _step(f"Cast({dtype!r})", [x], sk.Cast(dtype), lambda a: reference.cast(a, dtype))


def _inexact(name, arguments, record, function, dtype, cancels=False):
    limits = computing_limits(dtype)

    def expect(a, *rest):
        return function(a.astype(dtype).astype(np.float64), *rest)

    def tolerance(a, *rest):
        # Activations such as gelu subtract nearly equal terms, and so are accurate absolutely.
        scale = magnitude(expect(a, *rest)) + (np.minimum(magnitude(a), 8) if cancels else 0)
        growth = np.minimum(magnitude(a), 750) if dtype == np.float64 else 0
        return scale * (16 + growth) * limits.eps + 1000 * limits.tiny

    return _step(name, arguments, record, expect, tolerance=tolerance, dtype=dtype)


def _transcendental(graph, x):
    name = graph.pick(*TRANSCENDENTAL)
    attributes = ATTRIBUTES.get(name, {}) if graph.chance(0.5) else {}
    return _inexact(
        name + "".join(f"[{value}]" for value in attributes.values()),
        [x],
        lambda a: getattr(sk, name)(a, **attributes),
        lambda a: TRANSCENDENTAL[name](a, **attributes),
        np.exp(np.zeros((), x.array.dtype)).dtype,
        cancels=name in ("gelu", "hardswish", "hardsigmoid"),
    )


def _power(graph, x):
    is_float = x.array.dtype.kind == "f"
    exponent = (
        graph.pick(2, 0.5, -1, 3, 1.7, 1 / 3, -2, -1.5, 4)
        if is_float
        else graph.pick(0, 2, 3, 5, -1)
    )
    if not is_float or exponent in (2, 0.5, -1):
        if exponent == -1 and not (is_float or x.array.size):
            exponent = 1  # NumPy only notices a negative power when there is an element.
        return _step("power", [x, exponent], operator.pow, operator.pow)
    rounded = float(x.array.dtype.type(exponent))
    return _inexact("power", [x, exponent], operator.pow, lambda a, _: a**rounded, x.array.dtype)
