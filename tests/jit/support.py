import functools
import warnings

import numpy as np

import sketch as sk

X = np.arange(1, 7, dtype="float32")
GRID = np.arange(24, dtype="float32").reshape(4, 6)


def counting(function, **settings):
    """The jit function, and a list that grows with each trace."""
    traces = []

    @functools.wraps(function)
    def counted(*arguments, **keywords):
        traces.append(None)
        return function(*arguments, **keywords)

    return sk.jit(counted, **settings), traces


def assert_same(got, wanted):
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(got, np.asarray(wanted), strict=True)


def assert_like_python(function, *arrays):
    """The caller's arrays stay as they are, and nothing warns."""
    given = [array.copy() for array in arrays]
    with warnings.catch_warnings():
        warnings.simplefilter("error", sk.SketchWarning)
        got = sk.jit(function)(*given)
    assert_same(given, arrays)
    assert_same(got, function(*given))
