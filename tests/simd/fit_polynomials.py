"""Prints the polynomial coefficients of runtime/vector_math.h, highest power first."""

import math

import numpy as np

SAMPLES = 4000
HALF_LN2 = 0.3470  # A little over, since the reduction rounds.
ERF_SPLIT = 0.875


def minimax(basis, wanted):
    """Lawson's reweighting: least squares that converges on the smallest largest error."""
    weights = np.ones(len(wanted))
    for _ in range(300):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], wanted * root, rcond=None)[0]
        weights *= np.abs(basis @ solution - wanted) + 1e-30
        weights /= weights.sum()
    return solution


def fit(name, interval, powers, function, scale, dtype=np.float32):
    """Fits function(x) by the `powers` of x, measuring the error against scale(x).

    Coefficients are rounded one at a time, so that the rest make up for each rounding.
    """
    low, high = interval
    x = low + (high - low) * (1 - np.cos(np.pi * (np.arange(SAMPLES) + 0.5) / SAMPLES)) / 2
    basis = np.stack([x**power / scale(x) for power in powers], axis=1)
    rest = function(x) / scale(x)
    coefficients = []
    for first in range(len(powers)):
        coefficients.append(dtype(minimax(basis[:, first:], rest)[0]))
        rest = rest - basis[:, first] * float(coefficients[-1])
    suffix = "f" if dtype is np.float32 else ""
    print(f"{name}: error {np.abs(rest).max():.2e}")
    print("   ", ", ".join(f"{each!s}{suffix}" for each in reversed(coefficients)))


def main():
    erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
    reduced = (-HALF_LN2, HALF_LN2)
    root = math.sqrt(2)
    fit("exp", reduced, range(1, 6), np.expm1, np.exp)
    fit("expm1", reduced, range(2, 7), lambda x: np.expm1(x) - x, np.expm1)
    fit("tanh", (0, HALF_LN2 / 2), (3, 5), lambda x: np.tanh(x) - x, np.tanh)
    fit("log", (root / 2 - 1, root - 1), range(2, 10), lambda x: np.log1p(x) - x, np.log1p)
    fit("erf near zero", (0, ERF_SPLIT), range(1, 12, 2), lambda x: erf(x) - x, erf)
    fit("log erfc", (ERF_SPLIT, 4), range(7), lambda x: np.log(erfc(x)), lambda x: erf(x) / erfc(x))

    def log2_ratio(s):
        return 2 * np.arctanh(s) / math.log(2)

    fit("log2 for power", (0, 3 - 2 * root), range(1, 10, 2), log2_ratio, log2_ratio, np.float64)


if __name__ == "__main__":
    main()
