"""Operands on which the transcendental functions are likeliest to go wrong."""

import functools
import math

import mpmath
import numpy as np


def signed(random, x):
    return np.where(random.random(len(x)) < 0.5, x, -x)


def any_size(random, dtype, count):
    """Positive and finite, with every exponent as likely as another, that of denormals too."""
    bits = np.dtype(f"u{dtype.itemsize}")
    return random.integers(1, dtype.type("inf").view(bits), count, bits).view(dtype)


def mixed(random, dtype, count, kinds):
    with np.errstate(over="ignore"):
        return np.choose(random.integers(0, len(kinds), count), kinds).astype(dtype)


def spread(random, dtype, count):
    """Every size, but mostly those where the functions bend, change method or overflow."""
    limits = np.finfo(dtype)
    closeness = signed(random, 2 ** random.uniform(-limits.nmant, -1, count))
    ends = np.log([float(limits.max), float(limits.tiny), float(limits.smallest_subnormal)])
    landmarks = [0.5, 0.875, 1, 1, 1, 2, math.sqrt(2), math.sqrt(0.5), math.log(2) / 2, math.pi / 4]
    kinds = [
        any_size(random, dtype, count),
        2 ** random.uniform(-64, 64, count),
        2 ** random.uniform(-8, 22, count),
        random.uniform(0, 1, count),
        random.uniform(0, 7, count),
        random.uniform(0, -ends[-1] * 1.5, count),
        random.choice(landmarks, count) * (1 + closeness),
        random.choice([*ends, *ends / math.log(2), ends[0] + math.log(2)], count) + 4 * closeness,
    ]
    return signed(random, mixed(random, dtype, count, kinds))


@functools.cache
def near_quarter_turns(dtype):
    """For each exponent, floats that come closest to multiples of pi / 2.

    Their mantissas are the last denominators of the continued fraction of 2^exponent * 2 / pi.
    """
    limits, whole = np.finfo(dtype), 2**1400
    with mpmath.workprec(1500):
        two_over_pi = int(2 / mpmath.pi * whole)
    found = []
    for exponent in range(-limits.nmant, limits.maxexp - limits.nmant):
        shifted = two_over_pi << exponent if exponent > 0 else two_over_pi >> -exponent
        a, b, mantissas = whole, shifted % whole, [0, 1]
        while mantissas[-1] < 2 ** (limits.nmant + 1):
            mantissas.append(a // b * mantissas[-1] + mantissas[-2])
            a, b = b, a % b
        found += [math.ldexp(each, exponent) for each in mantissas[-3:-1]]
    return np.array(found, dtype)


def angles(random, dtype, count):
    """The hardest to reduce, then the floats nearest to quarter turns of every ordinary size."""
    turns = np.rint(2 ** random.uniform(0, 40, count)).astype(np.longdouble)
    nearest = (turns * np.arccos(np.longdouble(0))).astype(dtype)
    return signed(random, np.concatenate([near_quarter_turns(dtype), nearest])[:count])


def power_operands(random, dtype, count):
    """Bases of every size and bases near 1, with exponents that spread results over the range."""
    limits = np.finfo(dtype)
    near_one = 1 + random.uniform(-0.5, 1, count) * 2.0 ** -random.integers(0, limits.nmant, count)
    kinds = [any_size(random, dtype, count), near_one, random.uniform(0.5, 2, count)]
    x = mixed(random, dtype, count, kinds)
    wanted = random.uniform(limits.minexp - limits.nmant - 3, limits.maxexp + 2, count)
    with np.errstate(divide="ignore"):
        y = (wanted / np.log2(x)).astype(dtype)
    negative = random.random(count) < 0.1
    return np.where(negative, -x, x), np.where(negative, np.rint(y), y)


def points(random, dtype, count):
    """At every distance from the origin, and mostly with coordinates of like size."""
    limits = np.finfo(dtype)
    at_the_ends = [limits.max * random.random(count), limits.tiny * random.random(count)]
    x = mixed(random, dtype, count, [any_size(random, dtype, count)] * 4 + at_the_ends)
    with np.errstate(over="ignore"):
        alike = [x * 2 ** random.uniform(-reach, reach, count) for reach in (2, 2, 30)]
    y = mixed(random, dtype, count, [*alike, any_size(random, dtype, count)])
    return signed(random, x), signed(random, y)


PAIRS = {"power": power_operands, "arctan2": points, "hypot": points}


def whole_powers(dtype):
    """Bases, exponents and results, all of which are floats."""
    bits = np.finfo(dtype).nmant + 1
    rows = [(10, k, 10**k) for k in range(int(bits / math.log2(5)) + 1)]
    for base in range(3, 200):
        for k in range(2, int(bits / math.log2(base)) + 1):
            rows += [(base, k, base**k), (-base / 8, k, (-base) ** k / 8**k)]
        rows += [(base**2, 0.5, base), (base**2, 1.5, base**3)]
    return np.array(rows, np.float64).T


def exact_results(dtype):
    """Functions, operands and the results that they must give to the last bit."""
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    twos = np.ldexp(dtype.type(1), exponents)
    yield "exp2", [exponents], twos
    yield "log2", [twos], exponents
    tens = np.arange(-int(-np.log10(limits.tiny)), int(np.log10(limits.max)) + 1)
    yield "log10", [[float(f"1e{k}") for k in tens]], tens

    largest = int(2 ** ((limits.nmant + 1) / 3))
    roots = np.concatenate([np.arange(1, 257), random.integers(1, largest + 1, 7000)])
    moves = random.integers(exponents[0] // 3 + 1, (exponents[-1] - limits.nmant) // 3, len(roots))
    roots = signed(random, np.ldexp(roots.astype(dtype), moves))
    yield "cbrt", [roots * roots * roots], roots

    m, n = random.integers(1, 45, (2, 2000))
    moves = random.integers(exponents[0], exponents[-1] - 12, 2000)
    *sides, diagonal = np.ldexp(np.float64([m * m - n * n, 2 * m * n, m * m + n * n]), moves)
    yield "hypot", sides, diagonal
    sizes = np.append(any_size(random, dtype, 900), [limits.max, limits.smallest_subnormal, np.inf])
    yield "hypot", [sizes, np.zeros_like(sizes)], sizes

    # The axes and diagonals, in eighths of a turn. Below the x axis, each is negated.
    eighths = [(0.0, 1), (1, 1), (1, 0.0), (1, -1), (0.0, -1)]
    y, x = (np.concatenate([sizes * each if each else np.zeros_like(sizes) for each in column])
            for column in zip(*eighths, strict=True))  # fmt: skip
    turned = np.repeat(np.arange(5) * math.pi / 4, len(sizes))
    yield "arctan2", [y, x], turned
    yield "arctan2", [-y, x], -turned

    yield "power", [np.full(len(twos), 2), exponents], twos
    *operands, results = whole_powers(dtype)
    yield "power", operands, results
    x = spread(random, dtype, 8000)
    yield "power", [x, np.ones_like(x)], x

    small, quarter = [0, limits.smallest_subnormal, 1e-20, -1e-20], math.pi / 2
    for name in ("exp", "exp2", "cos", "cosh"):
        yield name, [small], [1] * 4
    for name in ("sin", "tan", "arcsin", "arctan", "sinh", "arcsinh", "arctanh", "expm1", "log1p"):
        yield name, [small], small
    yield "sin", [[quarter, -quarter, 3 * quarter]], [1, -1, -1]
    yield "cos", [[2 * quarter, 4 * quarter]], [-1, 1]
    yield "arcsin", [[1, -1]], [quarter, -quarter]
    yield "arccos", [[1, 0, -1]], [0, quarter, 2 * quarter]
    yield "arctan", [[1, np.inf, -np.inf]], [quarter / 2, quarter, -quarter]
    for name in ("tanh", "erf"):
        yield name, [[30, np.inf, -np.inf]], [1, 1, -1]
    yield "sigmoid", [[-np.inf, 0, 50, np.inf]], [0, 0.5, 1, 1]
    for name in ("log", "arccosh"):
        yield name, [[1]], [0]
