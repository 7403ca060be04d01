"""The rows of the porting page about SciPy."""

import contextlib

import numpy as np
import scipy.ndimage

import sketch as sk
from tests.porting.page import checks


def evaluated(module, code):
    return eval(code, {**vars(module), "np": np, "nan": np.nan, "x": np.float64([1, 9, 2, 7, 3])})


def outcome(module, code):
    """The result, or an empty array for an error."""
    with contextlib.suppress(ZeroDivisionError, TypeError), np.errstate(all="ignore"):
        return np.asarray(evaluated(module, code))
    return np.array([])


def is_same(result, wanted):
    if result.shape != wanted.shape or result.dtype.kind != "f":
        return np.array_equal(result, wanted)
    return np.allclose(result, wanted, rtol=1e-12, atol=0, equal_nan=True)


@checks(
    "SciPy",
    "uniform",
    "max",
    "corr",
    "median",
    "gaussian",
    "morph",
    "zoom",
    "shift",
    "affine",
    "map",
)
def test_a_result_that_differs(row):
    wanted = outcome(np, row.ours)
    assert is_same(outcome(sk.ndimage, row.theirs), wanted)
    if scipy.__version__.startswith("1.17."):
        assert not is_same(outcome(scipy.ndimage, row.theirs), wanted)


@checks("SciPy", "binary", "label")
def test_a_call_that_is_refused(row):
    with np.testing.assert_raises(getattr(sk, row.ours)):
        evaluated(sk.ndimage, row.theirs)
