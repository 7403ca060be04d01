"""Medians and quantiles of lists that are too long to sort in registers."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sketch as sk
from tests.everyday import selection
from tests.fuzz.machine import runnable_targets
from tests.seeds import batches, sample
from tests.strict import strict_jit

RNG = np.random.default_rng(0)
SHUFFLED = RNG.permutation(1001).astype("float64")
LARGE = RNG.standard_normal((520, 510), "float32")


@sample(range(3), slow=batches(3, 147, 18))
def test_a_random_call(seeds):
    targets = [None, *runnable_targets()]
    selection.tester.run(seeds, target=targets[np.min(seeds) // 18 % len(targets)])


@pytest.mark.parametrize(
    ("method", "wanted"),
    [("linear", 31.25), ("lower", 31), ("higher", 32), ("nearest", 31), ("midpoint", 31.5)],
)
def test_a_known_quantile(method, wanted):
    found = strict_jit(lambda x: np.quantile(x, [1, 1 / 32, 0], method=method))(SHUFFLED)
    assert found.tolist() == [1000, wanted, 0]


def test_one_program_serves_any_data_in_a_whole_array():
    function = strict_jit(lambda x: (np.median(x), np.nanpercentile(x, [1, 99])))
    ordered = np.sort(LARGE, None).reshape(LARGE.shape)
    odd = [
        np.where(level < LARGE, np.float32(x), LARGE) for level in (4, -1) for x in ("nan", "inf")
    ]
    for x in (
        LARGE,
        ordered,
        -ordered,
        np.full_like(LARGE, 7),
        np.sign(LARGE),
        1 + LARGE / 1e6,
        *odd,
    ):
        median, ends = function(x)
        assert_array_equal(median, selection.expected("median", x, {}), strict=True)
        assert_array_equal(
            ends, selection.expected("nanpercentile", x, {"q": [1, 99]}), strict=True
        )


def test_a_nan_spoils_only_its_own_list():
    x = np.tile(SHUFFLED, (3, 1))
    x[1, SHUFFLED < 2], x[2] = np.nan, np.nan
    found = strict_jit(lambda x: (np.median(x, 1), np.nanmedian(x, 1)))(x)
    assert_array_equal(found, [[500, np.nan, np.nan], [500, 501, np.nan]])


def test_jit_selects_in_a_kernel_and_leaves_its_argument_alone():
    def deviation(x):
        return np.median(np.abs(x - np.median(x)))

    function, x = sk.jit(deviation), LARGE.copy()
    assert_array_equal(function(x), deviation(LARGE), strict=True)
    assert_array_equal(x, LARGE)
    assert re.search(r"kernels +2 .* takes real arrays", function.explain(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, q: np.quantile(x, np.linspace(0, q, 5000)),
        lambda x, q: np.percentile(x.reshape(-1, 2), [q, 50], axis=0, keepdims=True),
        lambda x, q: np.quantile(x.reshape(2, -1).T, q, method="nearest"),
        lambda x, q: np.median(np.where(x == x[7], np.nan if q == 1 else 0, x).reshape(4, -1), 1),
    ],
)
def test_jit_takes_new_quantiles_at_run_time(function):
    jitted, x = sk.jit(function), LARGE[: LARGE.size // 4 * 4]
    for q in 0.3, 1:
        assert_array_equal(jitted(x, q), function(x, q), strict=True)
    assert re.search(r"kernels .* takes real arrays", jitted.explain(x, q))


@pytest.mark.parametrize("shape", [(520, 170, 3), (5, 170, 3)])
def test_a_table_of_quantiles_over_two_axes_lies_as_numpy_lays_it(shape):
    def function(x):
        return np.nanquantile(x, [[0.1, 0.2], [0.3, 0.4]], axis=(0, 2))

    x = np.resize(LARGE, shape)
    assert_array_equal(sk.jit(function)(x), function(x), strict=True)
    with pytest.raises(sk.ValidationError, match=r"nanquantile: q.*np.ravel\(q\)"):
        function(sk.WorkloadSketch().input(x.shape, x.dtype))


def test_a_sketch_pickles():
    s = sk.WorkloadSketch()
    s.output(np.median(s.input(SHUFFLED.shape, SHUFFLED.dtype)))
    assert pickle.loads(pickle.dumps(s)).compile()(SHUFFLED) == 500
    assert pickle.loads(pickle.dumps(s.compile()))(SHUFFLED) == 500


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: np.percentile(x, 101), r"numpy.percentile: .*\[0, 100\]"),
        (lambda x: np.quantile(x, 0.5, method="hazen"), "numpy.quantile: method='hazen'.*linear"),
        (lambda x: np.quantile(x, x[0] / 1000), "numpy.quantile: q.*a number or a list"),
    ],
)
def test_a_refusal_names_the_function_and_a_way_out(function, words):
    with pytest.raises(sk.ValidationError, match=words):
        function(sk.WorkloadSketch().input(SHUFFLED.shape, SHUFFLED.dtype))
