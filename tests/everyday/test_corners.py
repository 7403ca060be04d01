"""NumPy's functions at their corners: errors in the data, huge integers, NaN and empty axes."""

import bisect
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sketch as sk
from tests.everyday import corners
from tests.seeds import sample
from tests.strict import strict_jit

NAN, INF = math.nan, math.inf
is_recent = np.lib.NumpyVersion(np.__version__) >= "2.4.0"


@pytest.mark.skipif(not is_recent, reason="older releases have corners that NumPy has since mended")
@sample(range(6), slow=range(6, 40))
def test_every_call_on_awkward_arrays(seeds):
    corners.tester.run(seeds)


def stored_in_int8(x):
    result = np.zeros_like(x, "int8")
    result[0] = x.sum()
    return result


# A function, data that NumPy accepts, and data for which it raises.
RAISING = {
    "nanargmax": (lambda x: np.nanargmax(x, 1), [[NAN, 1], [3, 2]], [[NAN, NAN], [1, 2]]),
    "nanargmin": (np.nanargmin, [NAN, 1.0], [NAN, NAN]),
    "digitize": (lambda bins: np.digitize([1, 5], bins), [7, 2, 2], [1, 7, 2]),
    "average": (lambda w: np.average([1, 2], weights=w), [1, 3], [1, -1]),
    "choose": (lambda i: np.choose(i, [5, 6]), [1, 0], [1, -1]),
    "unravel_index": (lambda i: np.unravel_index(i, (2, 3), "F"), [5, 1], [5, 6]),
    "sorter": (lambda i: np.searchsorted(i * 0 + [3, 1], 2, sorter=i), [1, 0], [1, 2]),
    "period": (lambda x: np.interp(x, [0, 1], [2, 3], period=x.max()), [4.0, 0.5], [0.0, -1.0]),
    "a huge scalar": (stored_in_int8, [100, 27.9], [100, 28.0]),
    "a NaN scalar": (stored_in_int8, [-100, -28.9], [1, NAN]),
    "initial": (lambda x: x.astype("int8").max(initial=x.sum()), [100, 27], [100, 28]),
}


@pytest.mark.parametrize("name", RAISING)
def test_the_call_raises_where_numpy_does(name):
    function, good, bad = RAISING[name]
    jitted = strict_jit(lambda x: function(x))
    assert_array_equal(jitted(np.array(good)), function(np.array(good)), strict=True)
    with pytest.raises((ArithmeticError, ValueError)) as numpys:
        function(np.array(bad))
    with pytest.raises(numpys.type) as ours:
        jitted(np.array(bad))
    assert isinstance(ours.value, sk.SketchError)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.fill(300),
        lambda x: x.__setitem__(slice(2), [1, 300]),
        lambda x: np.fill_diagonal(x, -129),
        lambda x: np.putmask(x, x > 0, 300),
        lambda x: np.pad(x, 1, constant_values=300),
        lambda x: x.max(initial=300),
        lambda x: x.sum(initial=INF),
    ],
)
def test_a_fill_value_out_of_range_is_an_overflow(function):
    for run in (function, strict_jit(function)):
        with pytest.raises(OverflowError):
            run(np.ones((2, 2), "int8"))


SIGNED = np.array([-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 2, 2**63 - 1])
UNSIGNED = np.array([0, 2**53 + 1, 2**53 + 2, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1], "uint64")
FLOATS = np.array([-INF, -(2.0**64), 0, 2.0**63, 2.0**64, 2.0**70, INF])
HUGE = [
    -(2**1100),
    -(2**64) - 1,
    *range(-20, 20),
    2**53 + 1,
    2**63 - 2,
    2**63 + 1,
    2**64 - 2,
    2**64,
]
HUGE += [2**70 + 1, 2**1100]


@pytest.mark.parametrize("run", [corners.interpreted, corners.compiled])
def test_searches_across_uint64_and_int64_are_exact(run):
    def both_ways(x, y):
        return [*searches(x, y), *searches(y, x), x == y[:, None], x < y[:, None]]

    xs, ys = SIGNED.tolist(), UNSIGNED.tolist()
    wanted = [*in_python(xs, ys), *in_python(ys, xs)]
    wanted += [[[x == y for x in xs] for y in ys], [[x < y for x in xs] for y in ys]]
    assert [each.tolist() for each in run(both_ways, [SIGNED, UNSIGNED])] == wanted


@pytest.mark.parametrize("array", [SIGNED, UNSIGNED, FLOATS], ids=lambda x: x.dtype.name)
@pytest.mark.parametrize("numbers", [HUGE, HUGE[2:-3], [2**64]], ids=["any", "64 bits", "one"])
def test_searches_among_pythons_integers_are_exact(array, numbers):
    found = corners.interpreted(lambda x: [*searches(x, numbers), *searches(numbers, x)], [array])
    items = array.tolist()
    assert [each.tolist() for each in found] == in_python(items, numbers) + in_python(
        numbers, items
    )


def test_an_integer_of_any_size_can_be_compared():
    found = corners.interpreted(lambda x: [x < 2**1100, x == -(2**1100), x > -1], [UNSIGNED])
    assert [each.tolist() for each in found] == [[True] * 7, [False] * 7, [True] * 7]


def searches(table, values):
    sides = [np.searchsorted(table, values, side) for side in ("left", "right")]
    return [*sides, np.digitize(values, table), np.isin(values, table)]


def in_python(table, values):
    left, right = ([f(table, x) for x in values] for f in (bisect.bisect_left, bisect.bisect_right))
    return [left, right, right, [x in table for x in values]]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_and_infinity_reach_what_they_do_in_numpy():
    def function(y, t):
        return [
            *(np.gradient(y, steps, edge_order=2) for steps in (t, t * t)),
            np.quantile(np.nan_to_num(y, nan=INF), [0, 1]),
            np.nanmin(y, initial=NAN),
            np.nanmax(y, initial=NAN, where=y != y),
        ]

    arrays = np.array([0, 1, 4, NAN, 16, 25]), np.arange(6.0)
    for found, wanted in zip(strict_jit(function)(*arrays), function(*arrays), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-14)


@pytest.mark.parametrize("name", ["vecdot", "matvec", "vecmat"])
def test_the_summed_axes_of_a_product_do_not_broadcast(name):
    function = getattr(np, name, None) or pytest.skip("this NumPy lacks it")
    with pytest.raises(ValueError, match="equally long"):
        strict_jit(lambda a, b: function(a, b))(np.ones((4, 4)), np.ones((1, 1)))
