"""Statistics by label."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from sketch import ndimage as ndi
from tests.ndimage import objects
from tests.ndimage.judging_objects import MEASUREMENTS, assert_alike, judge, outcome
from tests.strict import strict_jit

X = np.arange(1.0, 13).reshape(3, 4)
LABELS = np.array([[1, 1, 0, 2], [0, 3, 3, 2], [1, 0, 0, 5]], "int32")
PHOTO = np.random.default_rng(0).random((130, 200), "float32")
CELLS, COUNT = scipy.ndimage.label(PHOTO > 0.7)
both_imports = pytest.mark.parametrize("module", [ndi, scipy.ndimage], ids=["ours", "SciPy's"])


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def check(name, *arguments):
    given = dict(zip(["input", "labels", "index"], arguments, strict=False))
    judge(name, given, outcome(getattr(ndi, name), given))


@pytest.mark.parametrize("name", ["variance", "median", "extrema"])
def test_a_random_call(name):
    objects.tester.run(1, function=name)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("sum", [12, 0, 13]),
        ("sum_labels", [12, 0, 13]),
        ("mean", [4, np.nan, 6.5]),
        ("variance", [38 / 3, np.nan, 0.25]),
        ("standard_deviation", [(38 / 3) ** 0.5, np.nan, 0.5]),
        ("median", [2, np.nan, 6.5]),
        ("minimum", [1, 0, 6]),
        ("maximum", [9, 0, 7]),
        ("minimum_position", [(0, 0), (0, 0), (1, 1)]),
        ("maximum_position", [(2, 0), (0, 0), (1, 2)]),
        ("center_of_mass", [(1.5, 1 / 6), (np.nan, np.nan), (1, 20 / 13)]),
    ],
)
def test_a_known_answer_with_an_absent_label_and_no_warning(name, wanted):
    with warnings.catch_warnings(action="error"):
        assert_allclose(getattr(ndi, name)(X, LABELS, [1, 4, 3]), wanted, rtol=1e-15)


@pytest.mark.parametrize("name", [x if x in ("mean", "extrema") else slow(x) for x in MEASUREMENTS])
def test_every_form_of_index_gives_scipys_form_of_result(name):
    check(name, X)
    lists = [], [2], (3, 1, 3), range(1, 6), range(5, 0, -2), [[1, 2], [3, 9]], [2.0], [True], [-1]
    for index in None, 2, np.int32(2), *lists:
        check(name, X, LABELS, index)


def test_of_equal_extremes_the_first_minimum_and_the_last_maximum_are_given():
    x = np.zeros_like(X)
    assert ndi.extrema(x, LABELS, [1, 2])[2:] == ([(0, 0), (0, 3)], [(2, 0), (1, 3)])
    # For one label SciPy does not sort, and takes the first of either.
    assert ndi.extrema(x, LABELS, 2)[2:] == ((0, 3), (0, 3))


def test_a_nan_is_the_greatest_among_several_labels_and_both_extremes_of_one():
    x = np.where(X == 2, np.nan, X)
    check("extrema", x, LABELS, [1, 2])
    assert_array_equal(ndi.extrema(x, LABELS, 1)[:2], [np.nan, np.nan])
    assert ndi.extrema(x, LABELS, 1)[2:] == ((0, 1), (0, 1))


def test_an_absent_label_has_no_median_even_where_scipy_takes_the_call():
    assert_alike(ndi.median(X, LABELS / 2, [0.5, 0.7]), np.array([2, np.nan]))


def test_narrow_floats_are_summed_in_float64():
    x = np.array([2**24, 1, 1, 1, 1], "float32")
    assert_alike(ndi.sum(x), np.float32(2**24 + 4))


@pytest.mark.parametrize(
    ("dtype", "offset", "index"),
    [
        ("int64", 2**60, 2**60 + 1),
        ("int64", 2**60, np.uint64(2**60 + 1)),
        ("uint64", 2**60, np.int64(2**60 + 1)),
        ("uint64", 2**64 - 6, 2**64 - 1),
        ("uint64", 2**64 - 6, -1),
        ("uint64", 2**60, np.array([2**60 + 2, 5, 2**60 + 1], "uint64")),
        ("int32", -(2**31), np.arange(2**31 - 3, 2**31 + 3)),
        ("int8", 0, 257),
        ("float32", 2**24, 2**24 + 1),
        ("float32", 0.1, 0.1),
    ],
)
def test_a_label_is_compared_as_numpy_does_it(dtype, offset, index):
    check("sum", X, LABELS.astype(dtype) + offset, index)


@pytest.mark.parametrize(
    "arguments",
    [
        (np.ma.masked_greater(X, 5),),
        (X.astype("timedelta64[s]"), LABELS, [1, 2]),
        (X.astype(X.dtype.newbyteorder()), LABELS, [1, 2]),
        (X.tolist(), LABELS.tolist(), [1, 2]),
        (X, LABELS / 2, [0.5, 1]),
        (X[0], LABELS, [1, 2]),
        (X, LABELS[0], [1, 2]),
        (3.0,),
    ],
)
def test_a_rare_call_has_scipys_answer(arguments):
    check("maximum", *arguments)


def test_errors_name_the_function_and_a_way_out():
    with pytest.raises(ValueError, match=r"^ndimage.minimum: no element has the label.*as a list"):
        ndi.minimum(X, LABELS, 4)
    with pytest.raises(ValueError, match=r"^ndimage.mean: .*\(3, 4\).*\(2, 4\)"):
        ndi.mean(X, LABELS[:2], [1])
    with pytest.raises(sk.ValidationError, match=r"ndimage.mean: index is a tensor.*pass range"):
        strict_jit(lambda x, index: ndi.mean(x, LABELS, index))(X, np.arange(3))
    with pytest.raises(
        sk.ValidationError, match=r"ndimage.mean: .*whole number; call it on arrays"
    ):
        strict_jit(lambda x: ndi.mean(x, LABELS, [1.5]))(X)


@pytest.mark.parametrize("name", ["sum", "median", slow("variance"), slow("extrema")])
@pytest.mark.parametrize("index", [[1, 3], [3, 2**40], range(2**40 - 1, 2**40 + 2), 2**40])
def test_a_huge_label_makes_no_table_of_that_size(name, index):
    # No machine could allocate that.
    check(name, X, np.where(LABELS == 2, 2**40, LABELS.astype("int64")), index)


def test_a_large_label_takes_no_memory():
    labels, index = np.where(LABELS == 2, 10**8, LABELS), [1, 10**8]
    ndi.sum(X, labels, index), ndi.find_objects(labels, 3)
    tracemalloc.start()
    try:
        assert ndi.sum(X, labels, index).tolist() == [12, 12]
        assert ndi.find_objects(labels, 3)[1] is None
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def measured(module, x, labels, index):
    given = x, labels, index
    return module.sum(*given), module.mean(*given), module.minimum(*given), module.maximum(*given)


def test_measurements_of_the_same_labels_are_one_pass_which_pickles():
    s, index = sk.WorkloadSketch(), range(1, COUNT + 1)
    for each in measured(
        ndi, s.input(PHOTO.shape, "float32"), s.input(CELLS.shape, "int32"), index
    ):
        s.output(each)
    workload = pickle.loads(pickle.dumps(s)).compile()
    assert len(workload.kernels) == 1 and f"mean({COUNT} labels)" in workload.explain()
    results = pickle.loads(pickle.dumps(workload))(PHOTO, CELLS)
    assert_allclose(results, measured(scipy.ndimage, PHOTO, CELLS, index), rtol=1e-12)


@both_imports
def test_under_jit_they_are_one_pass(module):
    def function(module, x):
        labels, count = module.label(x > 0.7)
        return measured(module, x * 2, labels, np.arange(1, count + 1))

    jitted = sk.jit(lambda x: function(module, x))
    for x in PHOTO, PHOTO**2:
        for pair in zip(jitted(x), function(scipy.ndimage, x), strict=True):
            assert_allclose(*pair, rtol=1e-12, strict=True)
    (anchor,) = [x for x in jitted.explain(PHOTO).split("anchor:") if x.startswith(" sum_labels(")]
    assert "mean(" in anchor and "minimum(" in anchor and "maximum(" in anchor


@both_imports
def test_under_jit_a_loop_over_labels_is_not_one_long_stretch(module):
    def function(module, x):
        doubled = x * 2
        return [module.mean(doubled, CELLS, [k, k + 1]) for k in range(1, 30)]

    jitted = sk.jit(lambda x: function(module, x))
    assert_allclose(jitted(PHOTO), function(scipy.ndimage, PHOTO), rtol=1e-6)
    assert "anchor: mean(" not in jitted.explain(PHOTO)


def test_the_medians_of_many_absent_labels():
    index = np.arange(COUNT + 20_000, 0, -1)
    medians = ndi.median(PHOTO, CELLS, index)
    assert np.isnan(medians[:20_000]).all()
    assert_array_equal(medians[20_000:], scipy.ndimage.median(PHOTO, CELLS, index[20_000:]))


@both_imports
def test_under_jit_a_later_write_does_not_change_a_result(module):
    def function(x):
        doubled, labels = x * 2, CELLS.copy()
        result = module.maximum(doubled, labels, range(1, 4))
        doubled[...], labels[...] = 0, 0
        return result

    assert_alike(sk.jit(function)(PHOTO), scipy.ndimage.maximum(PHOTO * 2, CELLS, range(1, 4)))


@pytest.mark.parametrize("name", ["median", "maximum_position"])
def test_under_jit_scipy_keeps_its_ties_and_its_absent_labels(name):
    def function(x):
        return getattr(scipy.ndimage, name)(np.round(x), CELLS, range(1, COUNT + 2))

    assert_alike(sk.jit(function)(PHOTO), function(PHOTO))


@both_imports
def test_under_strict_jit_centres_are_one_tensor(module):
    centres = strict_jit(lambda x: module.center_of_mass(x, LABELS, [3, 1]))(X)
    assert_allclose(centres, np.array([[1, 20 / 13], [1.5, 1 / 6]]), strict=True)


def test_a_tensor_may_be_the_one_label():
    function = strict_jit(lambda x, index: ndi.sum(x, LABELS, index))
    assert [function(X, np.array(index)) for index in (1, 3, 4)] == [12, 13, 0]


def test_validate_op_takes_them():
    s = sk.WorkloadSketch()
    x, labels = s.input((8, 9), "float32"), s.input((8, 9), "uint16")
    for function in ndi.sum, ndi.sum_labels, ndi.mean:
        status = s.validate_op(function, x, labels, range(1, 4))
        assert status.output == sk.TensorInfo((3,), "float64")
    assert s.validate_op(ndi.minimum_position, x).output == sk.TensorInfo((2,), "int64")
    assert "a number or a known range" in s.validate_op(ndi.mean, x, labels, [3, 1]).reason
