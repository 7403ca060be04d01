"""Which results are views, and what a refusal says."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows
from numpy.testing import assert_array_equal
from scipy import special

import sketch as sk
from tests.ops.support import normal

X = normal((4, 4))
MADE = """x.view("int32"); x.view("uint8"); x.view(); windows(x, 2, 0); np.diagonal(x.T)
np.rot90(x); np.atleast_3d(x); np.array_split(x, 3)[1]; np.einsum("ij->ji", x); np.real(x)
np.diff(x, 0)
np.tile(x, 1); np.repeat(x, 1, 0); np.hstack([x]); np.nan_to_num(x); np.sort(x[:, :1])
np.triu(x, -9); x.conj()
np.roll(x, 0); np.cumsum(x[:1], 0); np.median(x[:1], 0); np.meshgrid(x[0])[0]; np.conj(x)
np.select([x > -9], [x]); np.convolve(x[0], [1]); np.delete(x, [], 0); np.append(x, x[:0], 0)
np.tensordot(x, np.float32(1), 0); np.nan_to_num(x, copy=False); np.broadcast_arrays(x, 1)[0]"""


def test_a_later_change_shows_where_it_does_in_numpy():
    calls = MADE.replace("\n", "; ").split("; ")

    def function(x):
        made = [eval(call, {"np": np, "windows": windows, "x": x}) for call in calls]
        x *= 2
        return [*made, x]

    for call, actual, wanted in zip(
        [*calls, "x"], sk.jit(function)(X), function(X.copy()), strict=True
    ):
        assert_array_equal(actual, wanted, call, strict=True)


def test_functions_that_change_their_argument():
    def function(x):
        x.view("uint32")[0] &= 0x7FFFFFFF
        x.view("uint8")[1, 3] = 0
        np.fill_diagonal(x, [7, 8])
        np.putmask(x, x < -1, 5)
        np.rot90(x)[0].sort()
        return x, np.ndim(x), np.shape(x), np.size(x)

    assert_array_equal(sk.jit(function)(X)[0], function(X.copy())[0])


def test_scipys_ufuncs_need_no_second_trace():
    assert "traced again" not in sk.jit(
        lambda x: special.erf(x) + windows(x, 1, 0)[..., 0]
    ).explain(X)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (np.nonzero, r"numpy.nonzero is not supported.*np.where\(mask"),
        (np.where, r"numpy.where: .*depends on the data"),
        (np.histogram, "numpy.histogram is not supported.*np.digitize"),
        (np.linalg.inv, "numpy.linalg.inv is not supported.*outside"),
        (
            lambda x: np.array_equiv(x, x),
            "array_equiv is not.*nearest that works is np.array_equal",
        ),
        (np.linalg.trace, "numpy.linalg.trace is not supported.*use np.trace"),
        (np.subtract.accumulate, "numpy.subtract.accumulate is not supported"),
        (special.erfc, "scipy.special.erfc is not supported.*1 - scipy.special.erf"),
        (lambda x: x.nonzero(), r"Tensor.nonzero is not supported.*np.where\(mask"),
        (lambda x: x.cumsun(), "nearest that works is Tensor.cumsum"),
        (lambda x: X[x.argmax(0)], r"sketch.take\(table, t\)"),
        (lambda x: np.take(X, x.argmax(0)), r"sketch.take\(table, t\)"),
        (lambda x: x[x], "gather: indices are float32.*astype"),
        (lambda x: x.__setitem__(x.argmax(0), 1), "assign: .*np.where"),
        (
            lambda x: np.median(np.tile(x, 5)),
            "numpy.median: .*80 elements.*at most 64.*median_filter",
        ),
        (lambda x: np.hstack([x, x[:1]]), "numpy.hstack: .*must match"),
        (lambda x: np.einsum("ijk", x), "numpy.einsum: subscripts='ijk'"),
        (lambda x: np.repeat(x, x.argmax()), "numpy.repeat: repeats=.*decides the shape"),
        (lambda x: np.linalg.norm(x, 2), "numpy.linalg.norm: ord=2"),
        (lambda x: np.add(x, x, dtype="int8"), "numpy.add: dtype=int8.*astype"),
        (lambda x: np.interp(x, [1, 2], [1]), "numpy.interp: xp and fp"),
    ],
)
def test_a_refusal_names_the_function_and_a_way_out(function, words):
    with pytest.raises(sk.ValidationError, match=words):
        sk.jit(lambda x: function(x))(X)
