"""Counts by bin, and what a mask picks, against NumPy: in one graph, and after a break."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from sketch import ops
from sketch.tracing.tape.costs import LARGE_WORK
from tests.jit.support import assert_same
from tests.ops.support import assert_like_numpy, interpreted, record
from tests.strict import strict_jit

RNG = np.random.default_rng(0)
IMAGE = RNG.random((LARGE_WORK // 256 + 1, 256), "float32")
LABELS = RNG.integers(0, 40, IMAGE.size)


def ran_as(function, *arrays):
    """Returns what ran the step whose result's shape depends on the data."""
    is_ours = re.search(r"kernels .* takes real arrays", sk.jit(function).explain(*arrays))
    return "kernels" if is_ours else "NumPy"


def drawn_histogram(rng):
    """Returns elements that lie on and beside the edges, and the other arguments."""
    dtype = np.dtype(
        rng.choice(["uint8", "int8", "int16", "int64", "float16", "float32", "float64"])
    )
    first = round(rng.normal(0, 10.0 ** rng.integers(-1, 4)), int(rng.integers(3)))
    ends = first, first + round(rng.random() * 10.0 ** rng.integers(0, 3) + 0.1, 1)
    kinds = rng.choice([float, float, float, int, np.float32, np.float64, np.int64], 2)
    ends = tuple(kind(end) for kind, end in zip(kinds, ends, strict=True))
    count = int(rng.choice([1, 2, 7, 10, 100, 256, 5000]))
    edges = np.linspace(float(ends[0]), float(ends[1]), count + 1)
    uneven = np.sort(rng.choice(edges, 6)).astype(rng.choice(["float32", "float64", "int64"]))
    options = [{"bins": count, "range": ends}] * 3 + [{"bins": edges}, {"bins": uneven}]
    near = edges.astype(dtype if dtype.kind == "f" else "float64")
    near = np.r_[near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf), near + 1, near - 1]
    odd = [np.nan, np.inf, -np.inf] if dtype.kind == "f" else [0]
    return np.r_[near, odd].astype(dtype), options[rng.integers(5)]


@np.errstate(all="ignore")
def test_a_histogram_has_exactly_numpys_counts():
    recorded = 0
    for seed in range(400):
        a, options = drawn_histogram(np.random.default_rng(seed))
        try:
            sketch = record(lambda a: np.histogram(a, **options), a)  # noqa: B023
        except sk.ValidationError:
            continue
        recorded += 1
        results = interpreted(sketch, a)
        for result, wanted in zip(results, np.histogram(a, **options), strict=True):
            assert_array_equal(result, wanted, f"seed {seed}", strict=True)
    assert recorded > 280


def test_weights_densities_and_computed_edges():
    def function(a, w, edges):
        return [
            *np.histogram(a, 9, (0.1, 0.8), weights=w),
            *np.histogram(a, [0, 0.5, 0.6, 1], density=True, weights=w.astype("float64")),
            *np.histogram(a, edges),
        ]

    a, edges = IMAGE[:4], np.array([0.1, 0.2, 0.2, IMAGE[:4].max()])
    assert_like_numpy(function, a, IMAGE[4:8], edges, rtol=1e-5, outputs_of=interpreted)
    with pytest.raises(ValueError, match="ascending"):
        interpreted(record(function, a, a, edges), a, a, edges[::-1])


def test_bincount_is_recorded_where_its_length_is_proven():
    def function(i, w):
        return [
            np.bincount(i.astype("uint8"), minlength=256),
            np.bincount(i % 7, w, minlength=9),
            np.bincount(np.minimum(i, 4), i > 3, 5),
            np.bincount(i > 3, minlength=2),
        ]

    arrays = LABELS[:999], IMAGE.ravel()[:999]
    assert_like_numpy(function, *arrays, rtol=1e-12)
    with pytest.raises(ValueError, match="bin -1 is negative"):
        strict_jit(function)(arrays[0] - 1, arrays[1])
    with pytest.raises(sk.ValidationError, match=r"minlength=40.*np\.minimum"):
        strict_jit(lambda i: np.bincount(i, minlength=40))(arrays[0])


def test_a_float_that_bounds_the_bins_may_change():
    def function(x, top):
        return np.bincount(np.clip(x * 50, 0.0, top).astype("uint8"), minlength=10) + 1

    jitted = sk.jit(function)
    for top in (8.0, 9.0, 30.0):
        assert_same(jitted(IMAGE[0], top), function(IMAGE[0], top))


def test_the_ops_pickle():
    def function(i, mask):
        picked = ops.masked_elements(i, mask, 2)
        return [ops.tally(i, None, 3), ops.tally(i, i * 0.5, 3), picked, ops.true_places(mask, 2)]

    arrays = np.array([2, -1, 2, 3]), np.array([False, True, False, True])
    results = interpreted(pickle.loads(pickle.dumps(record(function, *arrays))), *arrays)
    assert [each.tolist() for each in results] == [[0, 0, 2], [0, 0, 2], [-1, 3], [1, 3]]


AFTER_A_BREAK = {
    "bincount": lambda x, i: np.bincount(i),
    "histogram": lambda x, i: np.histogram(x, 50),
    "histogram of its own range": lambda x, i: np.histogram(x, 7, (0, x.max()), density=True),
    "nonzero": lambda x, i: np.nonzero(x > 0.5),
    "the method": lambda x, i: (i % 3).nonzero(),
    "where": lambda x, i: np.where(x > 0.5),
    "flatnonzero": lambda x, i: np.flatnonzero(i),
    "argwhere": lambda x, i: np.argwhere(x > 0.5),
    "compress": lambda x, i: np.compress(i > 20, x),
    "extract": lambda x, i: np.extract(x > 0.5, x),
}


@pytest.mark.parametrize("name", AFTER_A_BREAK)
def test_large_arrays_get_a_kernel_after_the_break(name, monkeypatch):
    function = AFTER_A_BREAK[name]
    jitted = sk.jit(function)
    for x, i in [(IMAGE, LABELS), (IMAGE**2, LABELS // 2 + 11)]:
        assert_same(jitted(x, i), function(x, i))
    assert ran_as(function, IMAGE, LABELS) == "kernels"
    assert ran_as(function, IMAGE[:2], LABELS[:512]) == "NumPy"
    with pytest.raises(sk.ValidationError, match="depend"):
        strict_jit(function)(IMAGE, LABELS)
    monkeypatch.setenv("SKETCH_DISABLE_JIT", "1")
    assert ran_as(function, IMAGE, LABELS) == "NumPy"


def test_a_mask_picks_elements_and_rows():
    def function(x):
        rows = x.reshape(-1, 2)
        return x[x > 0.5], (x * 2)[x < 0.3], rows[rows[:, 0] > 0.5], x[x > 2], x.T[x.T > 0.5]

    assert_same(sk.jit(function)(IMAGE), function(IMAGE))


def test_weighted_counts_keep_their_bits_from_call_to_call():
    jitted, weights = sk.jit(lambda i, w: np.bincount(i, w, 50)), RNG.standard_normal(LABELS.size)
    first = jitted(LABELS, weights)
    assert_allclose(first, np.bincount(LABELS, weights, 50), atol=1e-10)
    for _ in range(3):
        assert_array_equal(jitted(LABELS, weights), first)


def test_numpy_raises_its_own_errors_and_takes_a_huge_bin():
    def caught(function, *arrays):
        try:
            return function(*arrays)
        except (TypeError, ValueError) as error:
            return str(error)

    for call in [(np.bincount, LABELS - 1), (np.bincount, IMAGE), (np.histogram, IMAGE * np.inf)]:
        assert sk.jit(caught)(*call) == caught(*call)
    assert ran_as(lambda i: len(np.bincount(i * 10**5)), LABELS) == "NumPy"


REDUCTIONS = [
    *(f"{{}}.{name}()" for name in ["sum", "mean", "var", "std", "min", "max", "any", "all"]),
    *(
        f"np.{name}({{}})"
        for name in ["sum", "mean", "std", "amin", "max", "ptp", "all", "count_nonzero", "median"]
    ),
    "{}.sum(0, 'float64')",
    "{}.mean(axis=0)",
    "{}.var(0, ddof=1)",
    "np.max({}, axis=0, initial=1)",
    "np.ptp({}, 0)",
    "({} * 2 > 1).sum()",
    "np.percentile({}, [10, 75])",
    "np.quantile({}, 0.3, method='lower')",
]


@pytest.mark.parametrize("call", REDUCTIONS)
@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_a_reduction_of_what_a_mask_picks_is_no_break(call, dtype):
    x = (IMAGE[:30, :30].reshape(10, 30, 3) * 9).astype(dtype)
    if dtype == "float32":
        x[IMAGE[:30, :30].reshape(x.shape) > 0.99] = np.nan
    for picked in ("x[x < 6]", "x[(x < 8).all(2)]", "x[2, x[2, :, 0] < 6, 0]"):
        function = eval(f"lambda x: {call.format(picked)}")
        (result,) = interpreted(strict_jit(function).trace_of(((x,), {})).sketch, x)
        wanted = np.asarray(function(x))
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(result, wanted, 1e-5)


def test_a_mask_that_picks_nothing():
    x = IMAGE[:3]
    total, mean = strict_jit(lambda x: (x[x > 2].sum(), x[x > 2].mean()))(x)
    assert type(total) is np.float32
    assert total == 0
    assert np.isnan(mean)
    with pytest.raises(ValueError, match="picks no element"):
        strict_jit(lambda x: x[x > 2].max())(x)


def test_other_reductions_of_what_a_mask_picks_are_numpys():
    def function(x):
        picked = x[:, x[0] > 0.5]
        return picked.max(0), picked.min(1), picked.max(keepdims=True), np.median(picked, 1)

    assert_same(sk.jit(function)(IMAGE[:5]), function(IMAGE[:5]))
