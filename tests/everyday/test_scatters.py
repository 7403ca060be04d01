"""Stores at computed indices, against NumPy."""

import itertools
import operator
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from sketch import ops
from sketch.ops.gathering import INDEX
from tests.ops.support import compiled, interpreted, record
from tests.strict import strict_jit

UFUNCS = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}
TYPES = ["bool", "uint8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64"]


def drawn_store(rng):
    """Returns an array, a key that has arrays of indices among other items, and values for it."""
    shape, common = rng.integers(1, 6, rng.integers(1, 5)), rng.integers(1, 5, rng.integers(3))
    kinds = rng.integers(4, size=len(shape))
    kinds[rng.integers(len(shape))] = 0
    key = []
    for kind, length in zip(kinds, shape.tolist(), strict=True):
        lengths = [each if rng.random() < 0.7 else 1 for each in common]
        index = rng.integers(-length, length, lengths).astype(rng.choice(["int8", "int64"]))
        part = slice(int(rng.integers(2)), None, int(rng.choice([1, 2, -1])))
        key.append([np.asarray(index), slice(None), part, int(rng.integers(-length, length))][kind])
    if rng.random() < 0.3:
        key.insert(rng.integers(len(key) + 1), [None, ...][rng.integers(2)])
    dtype, key = rng.choice(TYPES), tuple(key)
    x = rng.integers(-3, 4, shape).astype(dtype)
    lengths = [each if rng.random() < 0.7 else 1 for each in np.shape(x[key])]
    return x, key, np.asarray(rng.integers(-1, 3, lengths[rng.integers(2) :])).astype(dtype)


def scatter_sketch(x, key, values, combine):
    """Returns a sketch of the op, and its arguments."""
    marks = tuple(INDEX if isinstance(each, np.ndarray) else each for each in key)
    arrays = [x, values, *(each for each in key if isinstance(each, np.ndarray))]
    return record(lambda *given: [ops.scatter(given, marks, combine)], *arrays), arrays


def stored(x, key, values, combine):
    # With indices of several axes, `ufunc.at` reads past the end of values that have just one.
    x, values = x.copy(), np.broadcast_to(values, np.shape(x[key])).copy()
    with np.errstate(all="ignore"):
        x.__setitem__(key, values) if combine == "assign" else UFUNCS[combine].at(x, key, values)
    return x


@pytest.mark.parametrize("combine", ["assign", *UFUNCS])
def test_the_op_means_what_numpy_does(combine):
    for seed in range(300):
        store = drawn_store(np.random.default_rng(seed))
        sketch, arrays = scatter_sketch(*store, combine)
        (result,) = interpreted(pickle.loads(pickle.dumps(sketch)), *arrays)
        wanted = stored(*store, combine)
        # NumPy's float16 can overflow part of the way.
        is_finite = np.isfinite(wanted)
        assert_array_equal(result[is_finite], wanted[is_finite], f"seed {seed}", strict=True)


def test_the_op_refuses_what_does_not_fit():
    s = sk.WorkloadSketch()
    x, index = s.input((4, 3), "float32"), s.input(5, "int32")
    for arrays, key, combine, words in [
        ([x, x, index], INDEX, "sum", "does not broadcast"),
        ([x, 1, x], INDEX, "sum", "must be integers"),
        ([x, 1, index], INDEX, "mean", "combine='mean'"),
        ([x, 1, index], (INDEX, INDEX), "sum", "its place in the key"),
        ([x, 1], INDEX, "sum", "at least one array"),
    ]:
        assert words in s.validate_op(ops.scatter, arrays, key=key, combine=combine).reason


@pytest.mark.parametrize("combine", ["assign", *UFUNCS])
def test_its_kernels_do_too(combine):
    for seed in range(3):
        store = drawn_store(np.random.default_rng([seed, len(combine)]))
        sketch, arrays = scatter_sketch(*store, combine)
        assert_array_equal(compiled(sketch, *arrays)[0], stored(*store, combine), strict=True)


def changed(change):
    def function(x, *others):
        x = x.copy()
        change(x, *others)
        return x

    return function


def traced(function, *arrays):
    """Returns what the function's one graph gives, with no compiler."""
    trace = strict_jit(function).trace_of((arrays, {}))
    return interpreted(trace.sketch, *arrays)[0]


@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "maximum", "minimum", "logical_or", "logical_and"]
)
def test_ufunc_at_casts_as_numpy_does(name):
    rng, ufunc, recorded = np.random.default_rng(0), getattr(np, name), 0
    index = rng.integers(-9, 9, 7)
    for target, given in itertools.product(TYPES, [*TYPES, True, 3, -1, 300, 1.5]):
        x, values = (rng.integers(-2, 3, n) for n in (9, 7))
        is_number = not isinstance(given, str)
        arrays = x.astype(target), index, values if is_number else values.astype(given)
        number = [given] if is_number else []
        function = changed(lambda x, i, v: ufunc.at(x, i, *number or [v]))  # noqa: B023
        try:
            result = traced(function, *arrays)
        except (sk.ValidationError, TypeError):
            assert target != given or name.startswith("logical") or target == "bool"
            continue
        with np.errstate(all="ignore"):
            wanted, recorded = function(*arrays), recorded + 1
        assert result.dtype == wanted.dtype
        if wanted.dtype.kind == "f":
            assert_allclose(result, wanted, 2e-3, err_msg=f"{target} {given}")
        else:
            assert_array_equal(result, wanted, f"{target} {given}")
    assert recorded >= len(TYPES)


def increment(x, i, v):
    x[i, 1] += v


CHANGES = {
    "rows": lambda x, i, v: x.__setitem__(i, v[:, None]),
    "one value": lambda x, i, v: x.__setitem__((slice(1, None), i % 5), 7),
    "pairs": lambda x, i, v: x.__setitem__((i, i % 5), v),
    "two lists": lambda x, i, v: x.__setitem__(([0, 1, 0], [2, 2, 2]), v[:3]),
    "a scalar index": lambda x, i, v: x.__setitem__(i.argmax() % 6, v[:5]),
    "a view": lambda x, i, v: np.add.at(x.T[::2], (1, i), v),
    "pairs that add up": lambda x, i, v: np.add.at(x, (i, i % 5), v[0]),
    "itself": lambda x, i, v: x.__setitem__(i[:6], x),
    "increment": increment,
    "put": lambda x, i, v: np.put(x, i * 5, v[:7]),
    "put wraps": lambda x, i, v: np.put(x.T, i * 50, v, "wrap"),
    "put clips": lambda x, i, v: x.put(i.reshape(2, -1) * 50, [1, 2], mode="clip"),
    "put_along_axis": lambda x, i, v: np.put_along_axis(x, i.reshape(-1, 5), v.reshape(-1, 5), 0),
    "at the highest": lambda x, i, v: np.put_along_axis(x, x.argmax(1)[:, None], -1, 1),
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_numpys_stores_are_recorded(name, dtype):
    rng, function = np.random.default_rng(1), changed(CHANGES[name])
    x, values = (rng.integers(-99, 99, shape).astype(dtype) for shape in [(6, 5), 20])
    arrays = x, rng.integers(-6, 6, 20), values
    # The oldest NumPy reads what it has just written, where the values overlap the array.
    apart = changed(lambda x, i, v: x.__setitem__(i[:6], x.copy()))
    wanted = (apart if name == "itself" else function)(*arrays)
    assert_array_equal(traced(function, *arrays), wanted, strict=True)


def test_elements_that_get_no_value_keep_their_bits():
    x, index = np.float32([-0.0, np.inf, 1, np.nan]), np.array([2, 2])
    result = strict_jit(changed(lambda x, i: np.add.at(x, i, 1)))(x, index)
    assert result[:3].tobytes() == np.float32([-0.0, np.inf, 3]).tobytes()
    highest = strict_jit(changed(lambda x, i, v: np.maximum.at(x, i, v)))
    assert np.isnan(highest(x, index, np.float32([np.nan, 5]))[2:]).all()


@pytest.mark.parametrize("change", [np.add.at, operator.setitem])
def test_an_index_out_of_range_fails_the_call_and_changes_nothing(change):
    def function(x, index):
        change(x, index, 1)

    x, jitted = np.zeros(10), strict_jit(function, inplace=True)
    for bad in (10, -11, 2**32):
        with pytest.raises(IndexError, match=f"index {bad} .* length 10"):
            jitted(x, np.array([0, bad, 3]))
        assert not x.any()


def test_threads_change_no_bit():
    rng, function = np.random.default_rng(2), changed(np.add.at)
    arrays = np.zeros(300), rng.integers(0, 300, 400_000), rng.standard_normal(400_000)
    one, three = (strict_jit(function, threads=n)(*arrays) for n in (1, 3))
    assert_array_equal(one, three)
    assert_allclose(one, function(*arrays), atol=1e-10)


def test_a_few_values_go_into_a_large_array_in_numpy_unless_it_is_strict():
    function = changed(lambda x, i: np.add.at(x, i, 1))
    jitted, arrays = sk.jit(function), (np.zeros(100_000), np.array([5, 5, -1]))
    wanted = function(*arrays)
    assert_array_equal(jitted.workload(*arrays)(*arrays), wanted)
    assert_array_equal(jitted(*arrays), wanted)
    assert re.search(
        r"NumPy .* few values go into a large array", sk.jit(function).explain(*arrays)
    )
