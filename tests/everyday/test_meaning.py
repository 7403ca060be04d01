"""Which results are views, and what a refusal says."""

import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows
from numpy.testing import assert_array_equal
from scipy import special

import sketch as sk
from sketch.ir.view import View
from sketch.tracing.strides import strides_of
from sketch.tracing.variables import Variable
from tests.everyday import calls
from tests.ops.support import normal
from tests.strict import strict_jit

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
    lines = MADE.replace("\n", "; ").split("; ")

    def function(x):
        made = [eval(call, {"np": np, "windows": windows, "x": x}) for call in lines]
        x *= 2
        return [*made, x]

    for call, actual, wanted in zip(
        [*lines, "x"], strict_jit(function)(X), function(X.copy()), strict=True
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

    assert_array_equal(strict_jit(function)(X)[0], function(X.copy())[0])


def in_fortran_order(x):
    return x.T.copy().T


@pytest.mark.parametrize("arranged", [lambda x: x, in_fortran_order], ids=["C", "F"])
def test_a_result_lies_as_numpys_does_unless_its_order_is_unsure(arranged):
    def orders(call, function, arrays, wanted):
        def record(*tensors):
            results = function(*map(arranged, tensors))
            for actual, right in zip(results, wanted, strict=True):
                if right.ndim > 1 and right.size and not getattr(actual, "_is_order_unsure", True):
                    dense = View.dense(right.shape)
                    assert (actual._strides or dense).axes == (strides_of(right) or dense).axes, (
                        call
                    )
            return results

        sketch = sk.WorkloadSketch()
        record(*(Variable(sketch.input(each.shape, each.dtype)) for each in arrays))

    # NumPy refuses views in this order, and the order of an empty array says nothing.
    usable = (call for call in calls.CALLS if ".view(" not in call and "[:0]" not in call)
    for seed, call in enumerate(usable):
        if calls.expected(call, seed) is not None:
            function, arrays = calls.as_function(call, seed)
            with warnings.catch_warnings(action="ignore"):
                wanted = function(*(arranged(x.copy()) for x in arrays))
            orders(call, function, arrays, list(map(np.asarray, wanted)))


@pytest.mark.parametrize("flat", [np.ravel, lambda y: y.reshape(-1)])
@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.roll(x.T, 1, 0),
        lambda x: np.tile(x.T, 1),
        lambda x: np.delete(x, [0, 1], 1),
        lambda x: x[:, x.argmax(0)] * 2,
    ],
)
def test_a_reshape_that_may_be_a_view(make, flat, monkeypatch):
    def changed(x, kept, settle=lambda y: y):
        y = settle(make(x))
        pair = y, flat(y)
        pair[1][0] = 99
        return pair[kept]

    assert_array_equal(strict_jit(changed)(X, 0), changed(X, 0))
    # NumPy is not asked how it lays out a very large result.
    monkeypatch.setattr("sketch.tracing.tape.orders._LARGEST_PROBE", 0)
    with pytest.raises(sk.ValidationError, match=r"reshape: .*\.copy\(\)"):
        strict_jit(changed)(X, 0)
    assert_array_equal(sk.jit(changed)(X, 0), changed(X, 0))
    for options in (1,), (0, lambda y: y.copy()):
        assert_array_equal(strict_jit(changed)(X, *options), changed(X, *options))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: x.view(">u2"), "u1"),
        (lambda x: x.view(dtype=x.dtype.newbyteorder()), "f4"),
        (lambda x: x.astype(">u2")[1:].view("u1"), "u2"),
        (lambda x: np.zeros_like(x, ">u2").view("u1"), "u2"),
        (lambda x: np.take(np.arange(9, dtype=">u2"), x).view("u1"), "u1"),
        (lambda x: x.view("u1"), ">u2"),
    ],
)
def test_bytes_in_the_other_order_are_not_viewed(function, dtype):
    x = np.arange(8, dtype=dtype)
    with pytest.raises(sk.ValidationError, match=r"view: .*byte order"):
        strict_jit(function)(x)
    assert_array_equal(sk.jit(function)(x), function(x))


def test_scipys_ufuncs_need_no_second_trace():
    assert "traced again" not in strict_jit(
        lambda x: special.erf(x) + windows(x, 1, 0)[..., 0]
    ).explain(X)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (np.nonzero, r"numpy.nonzero is not supported.*np.where\(mask"),
        (np.where, r"numpy.where: .*depends on the data"),
        (np.histogram, "numpy.histogram: its edges depend on the data.*range="),
        (np.linalg.inv, "numpy.linalg.inv is not supported.*outside"),
        (
            lambda x: np.array_equiv(x, x),
            "array_equiv is not.*nearest that works is np.array_equal",
        ),
        (np.linalg.trace, "numpy.linalg.trace is not supported.*use np.trace"),
        (np.subtract.accumulate, "numpy.subtract.accumulate is not supported"),
        (special.erfc, "scipy.special.erfc is not supported.*1 - scipy.special.erf"),
        (lambda x: x.nonzero(), r"Tensor.nonzero is not supported.*np.where\(mask"),
        (lambda x: x[x], "gather: indices are float32.*astype"),
        (lambda x: np.add.at(x, x > 0, 1), r"numpy.add.at: .*for a slice or a mask, use \+="),
        (
            lambda x: np.sort(np.tile(x, 5), None),
            "^sort: .*80 elements.*at most 64.*median_filter",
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
        strict_jit(lambda x: function(x))(X)
