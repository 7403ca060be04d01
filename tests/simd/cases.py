"""Every scalar function on every type, with NumPy's answer."""

import functools
from dataclasses import dataclass

import numpy as np

from sketch.emit.expressions import expression, literal, type_name
from tests import reference
from tests.simd import samples, values

BOOL = np.dtype(bool)
ANY = ["minimum", "maximum", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
NUMBERS = ["add", "subtract", "multiply", "floor_divide", "remainder", "fmod", "negative", "abs"]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert"]
INTEGERS = [*ANY, *NUMBERS, *BITS, "sign", "left_shift", "right_shift"]
FLOATS = [*ANY, *NUMBERS, "sign", "divide", "sqrt", "floor", "ceil", "rint", "trunc", "isnan"]
EXACT = {"b": ANY + BITS, "i": INTEGERS, "u": INTEGERS, "f": FLOATS}
RANGES = {
    **dict.fromkeys(["sin", "cos", "tanh", "erf"], (-1, 1)),
    **dict.fromkeys(["arcsin", "arctan"], (-np.pi / 2, np.pi / 2)),
    "arccos": (0, np.pi),
    "arctan2": (-np.pi, np.pi),
    "cosh": (1, np.inf),
    "expm1": (-1, np.inf),
    "sigmoid": (0, 1),
}


@dataclass(frozen=True)
class Case:
    function: str
    # Arrays, which the C calls a, b and c, and then perhaps a scalar, which is a literal.
    inputs: tuple
    dtype: np.dtype
    # In a wider type where `ulp` allows an error.
    expected: np.ndarray
    ulp: float = 0

    @property
    def arrays(self):
        return [each for each in self.inputs if each.ndim]

    @property
    def operand_types(self):
        return [type_name(each.dtype) for each in self.arrays]

    @property
    def result_type(self):
        return type_name(self.dtype)

    @property
    def code(self):
        """Cases that agree in this share one C function."""
        return self.expression, self.result_type, tuple(self.operand_types)

    @property
    def bits(self):
        """The narrowest lane that holds this case."""
        types = [self.dtype, *(each.dtype for each in self.inputs)]
        return max(32 if dtype == np.float16 else 8 * dtype.itemsize for dtype in types)

    @property
    def expression(self):
        constants = [None if each.ndim else each for each in self.inputs]
        names = ["abc"[i] if each is None else literal(each) for i, each in enumerate(constants)]
        return expression(self.function, names, self.inputs[-1].dtype, self.dtype, constants)

    def fault(self, actual):
        """What is wrong with `actual`, or None."""
        if self.ulp:
            wrong = values.ulp_errors(actual, self.expected) > values.allowed(self.ulp, self.dtype)
            low, high = RANGES.get(self.function, (-np.inf, np.inf))
            wrong |= (actual < low) | (actual > high)
            wrong |= (self.expected == 0) & (np.signbit(actual) != np.signbit(self.expected))
        else:
            signed_zeros = self.function not in ("minimum", "maximum")
            wrong = values.differences(actual, self.expected, signed_zeros)
        if not wrong.any():
            return None
        return values.describe(self.function, wrong, self.inputs, actual, self.expected)


def exact_case(function, inputs, expected):
    return Case(function, tuple(inputs), expected.dtype, expected)


def numpy_case(function, *inputs):
    ufunc = getattr(np, function)
    return exact_case(function, inputs[: ufunc.nin], ufunc(*inputs[: ufunc.nin]))


def integer_cases(a, b):
    yield exact_case("power", (a, b), values.integer_power(a, b))
    yield exact_case("truncate_divide", (a, b), (a - np.fmod(a, b)) // b)
    yield numpy_case("floor_divide", a, a.dtype.type(7))
    yield numpy_case("remainder", a, np.int8(-1).astype(a.dtype))


def float_cases(a, b):
    dtype = a.dtype
    yield numpy_case("maximum", a, dtype.type(0))
    yield numpy_case("minimum", a, dtype.type(0.1))
    yield numpy_case("multiply", a, dtype.type(-0.0))
    # libm's pow, like NumPy's, treats a signalling NaN unlike a quiet one.
    a, b = (np.where(np.isnan(each), dtype.type("nan"), each) for each in (a, b))
    if dtype == np.float16:
        yield close_case("power", a, b)
    else:
        yield from transcendental_cases(a, b)
        yield from long_division_cases(dtype)


def close_case(function, *inputs):
    reference = (values.TRANSCENDENTALS | values.BINARY)[function]
    expected = reference(*map(values.widened, inputs))
    return Case(function, inputs, inputs[0].dtype, expected, values.BINARY_BOUNDS.get(function, 4))


def transcendental_cases(a, b):
    dtype, random = a.dtype, np.random.default_rng(0)
    spread, angles = (each(random, dtype, len(a)) for each in (samples.spread, samples.angles))
    yield from (close_case(name, x) for name in values.TRANSCENDENTALS for x in (a, spread))
    yield from (close_case(name, angles) for name in ("sin", "cos", "tan"))
    for name, pairs in samples.PAIRS.items():
        yield close_case(name, a, b)
        yield close_case(name, *pairs(random, dtype, len(a)))
    for name, inputs, results in samples.exact_results(dtype):
        assert len(results) <= len(a)
        *inputs, results = (np.resize(np.array(each, dtype), len(a)) for each in (*inputs, results))
        yield exact_case(name, inputs, results)


def long_division_cases(dtype):
    """Quotients that are all but whole. They ascend, so that long ones spare the rest libm."""
    random = np.random.default_rng(0)
    b = samples.signed(random, samples.any_size(random, dtype, values.COUNT))
    a = (b * np.rint(2 ** np.linspace(0, np.finfo(dtype).nmant + 3, len(b)))).astype(dtype)
    a = samples.signed(random, np.nextafter(a, a * random.integers(0, 3, len(a)).astype(dtype)))
    yield from (numpy_case(name, a, b) for name in ("fmod", "remainder", "floor_divide"))


def cases_of(dtype):
    a, b = values.operands(dtype)
    mask = np.random.default_rng(0).random(len(a)) < 0.5
    yield exact_case("where", (mask, a, b), np.where(mask, a, b))
    yield from (exact_case("cast", (a,), values.cast(a, to)) for to in values.TYPES)
    for to in (to for to in values.TYPES if dtype.kind == "f" and to.kind in "iu"):
        yield exact_case("wrapping_cast", (a,), reference.astype(a, to))
    yield from (numpy_case(function, a, b) for function in EXACT[dtype.kind])
    if dtype.kind != "b":
        yield from float_cases(a, b) if dtype.kind == "f" else integer_cases(a, b)


@functools.cache
def all_cases():
    with np.errstate(all="ignore"):
        return [case for dtype in values.TYPES for case in cases_of(dtype)]
