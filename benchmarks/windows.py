"""Times `generic_filter` and `vectorized_filter` beside SciPy's: python -m benchmarks.windows"""

import argparse
import math
import time
import tracemalloc
import warnings

import numpy as np
import scipy.ndimage

from sketch import ndimage

WEIGHTS = np.random.default_rng(1).standard_normal(125)
GENERIC = {
    "nanmedian": np.nanmedian,
    "median": np.median,
    "mean": np.mean,
    "std": np.std,
    "nanmean": np.nanmean,
    "nanmax": np.nanmax,
    "percentile": lambda v: np.percentile(v, 30),
    "max - min": lambda v: v.max() - v.min(),
    "above centre": lambda v: (v > v[len(v) // 2]).sum(),
    "v @ w": lambda v: v @ WEIGHTS[: len(v)],
}
VECTORIZED = {"nanmedian": np.nanmedian, "ptp": np.ptp, "std": np.std}
# SciPy's time for each result does not depend on the size, so it gets an array of about this many.
SCIPYS_ELEMENTS = 4000


def image(elements, rank):
    rng = np.random.default_rng(0)
    x = rng.random([round(elements ** (1 / rank))] * rank)
    x[rng.random(x.shape) < 0.02] = np.nan
    return x


def seconds(call, repeats):
    best = math.inf
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best


def row(name, function, size, elements):
    """Returns the first call's seconds, ns for each result here and in SciPy, and peak memory."""
    ours, theirs = getattr(ndimage, name), getattr(scipy.ndimage, name)
    x = image(elements, len(size))
    small = image(SCIPYS_ELEMENTS * (1 if name == "generic_filter" else 25), len(size))
    first = seconds(lambda: ours(x, function, size=size), 1)
    steady = seconds(lambda: ours(x, function, size=size), 7) / x.size
    tracemalloc.start()
    ours(x, function, size=size)
    peak = tracemalloc.get_traced_memory()[1] / x.nbytes
    tracemalloc.stop()
    scipys = seconds(lambda: theirs(small, function, size=size), 2) / small.size
    return first, steady * 1e9, scipys * 1e9, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--elements", type=int, default=10**6)
    parser.add_argument("--windows", nargs="+", default=["3x3", "5x5", "3x3x3"])
    parser.add_argument("--only", nargs="+", help="names of callbacks, such as nanmedian")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    print("| Filter | Function | Window | First call, s | ns | SciPy, ns | Ratio | Peak / output |")
    print("|---" * 8 + "|")
    for name, functions in ("generic_filter", GENERIC), ("vectorized_filter", VECTORIZED):
        for label, function in functions.items():
            for window in options.windows if label in (options.only or [label]) else ():
                size = tuple(map(int, window.split("x")))
                first, ours, theirs, peak = row(name, function, size, options.elements)
                cells = (
                    f"{first:.2f} | {ours:.1f} | {theirs:.0f} | {theirs / ours:.0f} | {peak:.2f}"
                )
                print(f"| {name} | {label} | {window} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
