"""Operands that reach the edges of each type, and the results that the design promises."""

import math

import numpy as np

TYPES = [np.dtype(code) for code in "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split()]  # noqa: SIM905
FLOATS = [dtype for dtype in TYPES if dtype.kind == "f"]
COUNT = 8192
BOUNDARIES = [2**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0)]


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 89, 104, 65520, 2**23 + 1, np.inf, np.nan]
        sizes += [limits.max, limits.tiny, limits.smallest_subnormal, 1 - float(limits.epsneg)]
        # Beside a float16 tie, by less than float32 can tell.
        sizes += [1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40, 2**-25 + 2**-60, *BOUNDARIES]
        with np.errstate(over="ignore"):
            positive = np.array(sizes, np.float64).astype(dtype)
        return np.concatenate([positive, -positive])
    limits = np.iinfo(dtype)
    sizes = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 2049, 65519, 65520, *BOUNDARIES]
    # Beside a float32 tie, by less than float64 can tell.
    sizes += [2**24 + 1, 2**60 + 2**36 + 1, 2**63 + 2**39 + 1]
    numbers = {sign * size for size in sizes for sign in (1, -1)}
    return np.array(sorted(n for n in numbers if limits.min <= n <= limits.max), dtype)


def operands(dtype, count=COUNT):
    """Two arrays: every pair of edge values, then ordinary numbers, then random bits."""
    random = np.random.default_rng(dtype.num)
    arrays = []
    for paired in np.meshgrid(edges(dtype), edges(dtype)):
        ordinary = random.normal(0, 20, (count - paired.size) // 2)
        ordinary = ordinary if dtype.kind == "f" else ordinary.astype(np.int64)
        bits = np.frombuffer(random.bytes(count * dtype.itemsize), dtype)
        bits = bits.view(np.uint8) > 127 if dtype.kind == "b" else bits
        arrays.append(np.concatenate([paired.ravel(), ordinary.astype(dtype), bits])[:count])
    return arrays


def cast(x, dtype):
    """NumPy's cast, but saturating where NumPy leaves it undefined."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    limits, wide = np.iinfo(dtype), x.astype(np.float64)
    low, high = wide <= float(limits.min), wide >= float(limits.max)
    result = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype)
    result[low], result[high] = limits.min, limits.max
    return result


def integer_power(base, exponent):
    """NumPy refuses negative exponents; a kernel gives the truncated reciprocal."""
    result = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, result)


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def erf(x):
    if x.dtype == np.float64:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    # For long doubles: a series whose terms all have one sign, so that nothing cancels.
    x = np.clip(x, -7, 7)
    total, twice_square = np.ones_like(x), 2 * x * x
    for odd in range(281, 1, -2):
        total = 1 + total * twice_square / odd
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


def power(x, y):
    """glibc's powl is wrong for (-inf) ** -2^63. Any power of an infinity is a float64."""
    result = np.power(x, y)
    infinite = np.isinf(x)
    result[infinite] = np.power(x[infinite].astype(np.float64), y[infinite].astype(np.float64))
    return result


NUMPYS = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan arcsin arccos arctan sinh cosh tanh
arcsinh arccosh arctanh""".split()  # noqa: SIM905
# Each takes and gives what `widened` does.
TRANSCENDENTALS = {**{name: getattr(np, name) for name in NUMPYS}, "erf": erf, "sigmoid": sigmoid}
# Those of two operands, and their bounds in ulp.
BINARY = {"power": power, "arctan2": np.arctan2, "hypot": np.hypot}
BINARY_BOUNDS = {"power": 2, "arctan2": 4, "hypot": 4}
# Where this is false, float64 is judged by references that are no better than itself.
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 52


def widened(x):
    """`x` in a type with enough bits to judge results of its own type."""
    with np.errstate(invalid="ignore"):
        return x.astype(np.longdouble if x.dtype == np.float64 else np.float64)


def allowed(bound, dtype):
    return bound if HAS_LONG_DOUBLE or dtype != np.float64 else bound + 4


def ulp_errors(actual, exact, least_size=0):
    """The error in units of the last place of `exact`, or of `least_size` if that is larger."""
    limits = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        below_largest = np.nextafter(limits.max, 0, dtype=actual.dtype)
        size = np.fmax(np.abs(exact), least_size).astype(actual.dtype)
        unit = np.spacing(np.minimum(size, below_largest)).astype(exact.dtype)
        errors = (np.abs(actual.astype(exact.dtype) - exact) / unit).astype(np.float64)
    errors[(actual == rounded) & np.isinf(actual)] = 0
    errors[np.isnan(errors)] = np.inf
    errors[np.isnan(actual) & np.isnan(exact)] = 0
    return errors


def differences(actual, expected, signed_zeros=True):
    """Where two arrays differ in their bits, a NaN's payload aside."""
    assert actual.dtype == expected.dtype
    if actual.dtype.kind == "b":
        return actual.view(np.uint8) != expected
    wrong = actual != expected
    if actual.dtype.kind != "f":
        return wrong
    if signed_zeros:
        wrong |= np.signbit(actual) != np.signbit(expected)
    return wrong & ~(np.isnan(actual) & np.isnan(expected))


def describe(name, wrong, inputs, actual, expected):
    """A line on the first wrong element, for a failing test's message."""
    at = int(np.argmax(wrong))
    given = ", ".join(repr(np.broadcast_to(each, wrong.shape)[at]) for each in inputs)
    return f"{name}({given}) gave {actual[at]!r}, not {expected[at]!r} ({wrong.sum()} wrong)"
