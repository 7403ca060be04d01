"""Prints runtime/math_coefficients.h. It takes a minute or two."""

import functools
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

mp.mp.dps = 50
SAMPLES = {np.float32: 4000, np.float64: 1000}
# These reach a little further than they seem to need to, since each reduction rounds.
HALF_LN2, QUARTER_PI_32, QUARTER_PI_64 = 0.3470, 0.83, 0.7855
ROOT_2 = 2**0.5
# (m - 1) / (m + 1) at its largest, for a mantissa within sqrt(2) of 1.
RATIO = 3 - 2 * ROOT_2
ERF_SPLIT = 0.875

HEADING = """\
// Coefficients, highest power first, each with what it fits and its largest relative error.
// This file is the output of `python -m tests.simd.fit_polynomials`.
#pragma once"""


def minimax(basis, wanted):
    """Lawson's reweighting: least squares that converges on the smallest largest error."""
    weights = np.ones(len(wanted))
    for _ in range(300):
        weighted = basis.T * weights
        solution = np.linalg.solve(weighted @ basis, weighted @ wanted)
        weights *= np.abs(basis @ solution - wanted) + 1e-60
        weights /= weights.sum()
    return solution


def orthogonal(columns):
    """Takes out of each column its part along those before it."""
    done = []
    for column in columns:
        for other, length in done:
            column = column - other * (mp.fdot(other, column) / length)
        done.append((column, mp.fdot(column, column)))
    return [column for column, _ in done]


@dataclass(frozen=True)
class Fit:
    """Fits function(x) by the `powers` of x, measuring the error against scale(x)."""

    name: str
    meaning: str
    interval: tuple[float, float]
    powers: range
    function: Callable
    scale: Callable

    def solve(self, dtype):
        """Coefficients are rounded one at a time, so that the rest make up for each rounding.

        The search runs in float64, which is enough because it sees only orthogonal columns and
        what least squares has left over.
        """
        (low, high), count = self.interval, SAMPLES[dtype]
        spread = (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
        x = np.array([mp.mpf(each) for each in low + (high - low) * spread])
        scale = np.array([self.scale(each) for each in x])
        rest = np.array([self.function(each) for each in x]) / scale
        columns = [x**power / scale for power in reversed(self.powers)]
        axes, coefficients = orthogonal(columns), []
        while columns:
            shares = [mp.fdot(axis, rest) / mp.fdot(axis, axis) for axis in axes]
            left = rest - sum(axis * share for axis, share in zip(axes, shares, strict=True))
            change = minimax(np.array(axes, float).T, left.astype(float))
            # Only the last column has a part along the last axis.
            coefficients.insert(0, dtype(shares[-1] + change[-1]))
            rest = rest - columns.pop() * float(coefficients[0])
            axes.pop()
        return coefficients, float(max(abs(rest)))


def fits(dtype):
    def by_width(narrow, wide):
        return narrow if dtype is np.float32 else wide

    def series(name, function, interval, first, step, counts):
        """The terms of a function that starts as x does, from the power `first` on."""
        powers = range(first, first + step * by_width(*counts), step)
        square = "^2" * (step == 2)
        meaning = f"{name.lower()}(x) = x + x^{first} P(x{square})"
        return Fit(name, meaning, interval, powers, lambda x: function(x) - x, function)

    def even(name, function, interval, counts):
        powers = range(2, 2 + 2 * by_width(*counts), 2)
        meaning = f"{name.lower()}(x) = 1 + x^2 P(x^2)"
        return Fit(name, meaning, interval, powers, lambda x: function(x) - 1, function)

    def log_ratio(x):
        return 2 * mp.atanh(x / 2)

    def inverse_cbrt(x):
        return 1 / mp.cbrt(x)

    reduced, quarter = (-HALF_LN2, HALF_LN2), (0, by_width(QUARTER_PI_32, QUARTER_PI_64))
    if dtype is np.float32:
        yield Fit("EXP", "exp(x) = 1 + x P(x)", reduced, range(1, 6), mp.expm1, mp.exp)
    yield series("EXPM1", mp.expm1, reduced, 2, 1, (5, 10))
    yield series("SINH", mp.sinh, (0, HALF_LN2), 3, 2, (2, 5))
    yield even("COSH", mp.cosh, (0, HALF_LN2), (3, 5))
    yield series("TANH", mp.tanh, (0, HALF_LN2 / 2), 3, 2, (2, 6))
    yield series("ERF", mp.erf, (0, ERF_SPLIT), 1, 2, (6, 12))
    # So many powers of x itself would cancel.
    start = by_width(0, 1)
    yield Fit(
        "LOG_ERFC",
        f"log(erfc({by_width('x', '1 + x')})) = P(x)",
        (ERF_SPLIT - start, by_width(4, 6) - start),
        range(by_width(7, 18)),
        lambda x: mp.log(mp.erfc(x + start)),
        lambda x: mp.erf(x + start) / mp.erfc(x + start),
    )
    if dtype is np.float32:
        yield series("LOG1P", mp.log1p, (ROOT_2 / 2 - 1, ROOT_2 - 1), 2, 1, (8, 0))
        for base in (2, 10):
            log = functools.partial(lambda base, x: mp.log(1 + x, base), base)
            meaning = f"log{base}(1 + x) = x P(x)"
            yield Fit(f"LOG{base}", meaning, (-0.25, 0.5), range(1, 10), log, log)
    else:
        yield Fit(
            "LOG_RATIO",
            "log((1 + x) / (1 - x)) = 2 x + x^3 P(x^2)",
            (0, RATIO),
            range(3, 17, 2),
            lambda x: log_ratio(2 * x) - 2 * x,
            lambda x: log_ratio(2 * x),
        )
    yield Fit(
        "LONG_LOG",
        "log((2 + x) / (2 - x)) = x + x^3 / 12 + x^5 P(x^2)",
        (0, 2 * RATIO),
        range(5, by_width(11, 19), 2),
        lambda x: log_ratio(x) - x - x**3 / 12,
        log_ratio,
    )
    yield Fit("INVERSE_CBRT", "1 / cbrt(x) = P(x)", (1, 2), range(6), inverse_cbrt, inverse_cbrt)
    yield series("SIN", mp.sin, quarter, 3, 2, (3, 6))
    yield even("COS", mp.cos, quarter, (4, 7))
    yield series("ARCSIN", mp.asin, (0, 0.5), 3, 2, (5, 12))
    yield series("ARCTAN", mp.atan, (0, 0.5), 3, 2, (5, 12))


def declaration(fit, dtype):
    coefficients, error = fit.solve(dtype)
    kind, suffix = ("f32", "f") if dtype is np.float32 else ("f64", "")
    listed = ", ".join(f"{each!s}{suffix}" for each in coefficients)
    text = f"static const {kind} {fit.name}_{kind}[] = {{{listed}}};"
    wrapped = textwrap.fill(text, 100, subsequent_indent="    ", break_on_hyphens=False)
    return f"// {fit.meaning}: {error:.1e}\n{wrapped}"


def main():
    print(HEADING)
    for dtype, condition in ((np.float32, ">= 32"), (np.float64, "== 64")):
        print(f"\n#if LANE_BITS {condition}")
        for fit in fits(dtype):
            print(declaration(fit, dtype), flush=True)
        print("#endif")


if __name__ == "__main__":
    main()
