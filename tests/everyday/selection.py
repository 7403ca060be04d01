"""Compares random medians and quantiles of long lists with NumPy, in a sketch and under jit.

The sketch has ops on both sides of the call, and runs between guard pages. It must give the same
bits on any number of threads.
"""

import math
import warnings

import numpy as np

from tests.drawing import TYPES, Surrounded, in_some_layout, numbers, pick, random_shape
from tests.seeds import RandomTester
from tests.strict import strict_jit

NAMES = ["median", "percentile", "quantile", "nanmedian", "nanpercentile", "nanquantile"]
METHODS = ["linear", "lower", "higher", "nearest", "midpoint"]
_SHORT = 64


def _quantiles(rng, whole):
    forms = [
        rng.random() * whole, whole / 2, 0, whole, [0, whole], [whole / 100, whole * 0.99],
        (rng.random(5) * whole).tolist(), np.linspace(0, whole, pick(rng, [11, 101, 300])),
        rng.random((2, 3)) * whole, np.float32(rng.random() * whole), [whole / 4] * 3,
        (rng.random(4) * whole).astype("float32"),
    ]  # fmt: skip
    return pick(rng, forms)


def draw(seed):
    """Returns the name of a function, its array, and its other arguments by name."""
    rng, name = np.random.default_rng([seed, 30]), NAMES[seed % len(NAMES)]
    rank, least = pick(rng, [1, 2, 2, 3, 3, 4]), pick(rng, [_SHORT, 2000, 2**18])
    shape = random_shape(rng, rank, least)
    axes = rng.permutation(rank).tolist()[: rng.integers(1, rank + 1)]
    while math.prod(shape[axis] for axis in axes) <= _SHORT:
        axes.append(pick(rng, [axis for axis in range(rank) if axis not in axes]))
    axis = tuple(axes) if len(axes) > 1 else axes[0] - pick(rng, [0, rank])
    given = {"axis": None if rng.random() < 0.3 else axis, "keepdims": rng.random() < 0.3}
    types = ["float32", "float64"] * (6 if "nan" in name else 2) + TYPES
    if "median" not in name:
        given["q"] = _quantiles(rng, 100 if "percentile" in name else 1)
        if "nan" in name and np.ndim(given["q"]) > 1 and 1 < len(axes) < rank:
            # NumPy scrambles the axes of this result, so a sketch refuses it.
            given["q"] = given["q"].ravel()
        given["method"] = pick(rng, ["linear"] * 2 + METHODS)
        # NumPy cannot interpolate between bools.
        types.remove("bool")
    return name, in_some_layout(rng, numbers(rng, shape, pick(rng, types))), given


def expected(name, x, given):
    """Returns NumPy's result for the same elements in this machine's byte order."""
    with warnings.catch_warnings(action="ignore"):
        return getattr(np, name)(x.astype(x.dtype.name), **given)


def check_call(seed, target=None):
    name, x, given = draw(seed)
    print(f"np.{name}({x.dtype}{list(x.shape)}, **{given})")
    wanted, function = expected(name, x, given), getattr(np, name)
    if seed // len(NAMES) % 3 == 2:
        result = strict_jit(lambda x: function(x, **given), target=target)(x)
        assert isinstance(result, np.ndarray) or type(result) is type(wanted)
    else:
        around = Surrounded(np.random.default_rng(seed))
        (result,) = around.results([function(around.input(x), **given)], target)
    np.testing.assert_array_equal(result, wanted, strict=True)


tester = RandomTester("tests.everyday.selection", check_call, 300)


if __name__ == "__main__":
    tester.main(__doc__)
