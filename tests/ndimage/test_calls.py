"""The filters as functions: their arguments, their errors, and the arrays that they take."""

import contextlib
import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_array_equal

import sketch as sk
from sketch import ndimage as ndi
from tests.jit.support import counting
from tests.ndimage.both_ways import both_ways
from tests.ndimage.support import box, disk, image
from tests.strict import strict_jit

X = image((20, 30), "uint8")


@pytest.fixture(autouse=True, params=["as it comes", "planned"])
def kernels(request):
    with both_ways() if request.param == "planned" else contextlib.nullcontext():
        yield


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("median_filter", {"footprint": box(3)}, r"footprint has shape \(3,\).*2 axes.*axes="),
        ("median_filter", {}, "pass size= or footprint="),
        ("median_filter", {"size": (3, 3, 3)}, "one for each of the 2 axes"),
        ("median_filter", {"size": 3, "mode": ["wrap", "mirror"]}, "a single mode"),
        ("maximum_filter", {"footprint": ~box(3, 3)}, "no true element"),
        ("maximum_filter", {"size": 4, "origin": 2}, "origin.* 2 .*from -2 to 1"),
        ("binary_erosion", {"origin": (0, -2)}, "origin.* -2 .*from -1 to 1"),
        ("binary_dilation", {"mask": X.T}, r"mask has shape \(30, 20\)"),
        ("gaussian_filter", {"sigma": 1, "mode": "edge"}, "mode='edge' must be one of 'reflect'"),
        ("gaussian_filter", {"sigma": 1, "order": -1}, "order=-1"),
        ("gaussian_filter", {"sigma": np.inf}, "finite"),
        ("gaussian_filter", {"sigma": 1e9}, "radius"),
        ("uniform_filter1d", {"size": 0}, "size=0"),
        ("uniform_filter", {"axes": (0, 0)}, "free of repeats"),
        ("rank_filter", {"rank": 9, "size": 3}, "from -9 to 8"),
        ("percentile_filter", {"percentile": 101, "size": 3}, "from -100 to 100"),
        ("correlate1d", {"weights": []}, "none of them empty"),
        ("sobel", {"axis": 2}, "axis=2"),
        ("grey_erosion", {"footprint": box(3, 2), "structure": box(3, 3)}, "give both one"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(name, settings, words):
    output = np.full(X.shape, 7, "uint8")
    with pytest.raises(sk.ValidationError, match=f"^ndimage.{name}: .*{words}") as caught:
        getattr(ndi, name)(X, output=output, **settings)
    assert isinstance(caught.value, RuntimeError) and (output == 7).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ndi.sobel(X, output=X.T.copy()), r"output has shape \(30, 20\)"),
        (lambda: ndi.sobel(X, output=np.broadcast_to(0.0, X.shape)), "read-only"),
        (lambda: ndi.sobel(X, size=3), "it is called as sobel"),
        (lambda: ndi.gaussian_laplace(X, 1, order=1), "order= is unknown"),
        (
            lambda: strict_jit(lambda x: ndi.binary_erosion(x, [[1, 0, 1]], iterations=0))(X),
            "until nothing changes",
        ),
        (lambda: strict_jit(lambda x, f: ndi.median_filter(x, footprint=f))(X, disk(1)), "capture"),
        (lambda: strict_jit(lambda x: ndi.sobel(x, output=X))(X), "np.zeros_like"),
        (lambda: ndi.binary_dilation([0, 1, 0], [1, 0, 1], 0), "cycle"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(call, words):
    with pytest.raises(sk.ValidationError, match=words):
        call()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("median_filter", {"size": 3.0}),
        ("uniform_filter1d", {"size": None}),
        ("gaussian_filter", {"sigma": "wide"}),
        ("gaussian_filter", {"sigma": 1, "order": 1.0}),
        ("gaussian_filter", {"sigma": 1, "mode": 0}),
        ("gaussian_filter", {"sigma": 1, "axes": 7}),
        ("gaussian_laplace", {"sigma": 1, "axes": 7}),
        ("rank_filter", {"rank": 1.5, "size": 3}),
        ("sobel", {"axis": 2}),
        ("sobel", {"cval": None}),
        ("correlate", {"weights": None}),
        ("binary_erosion", {"mask": "all"}),
        ("binary_erosion", {"iterations": 2.0}),
        ("grey_dilation", {"footprint": [1, 1, 1]}),
    ],
)
def test_a_bad_argument_raises_scipys_class(name, settings):
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)) as theirs:
        getattr(scipy.ndimage, name)(X, **settings)
    with pytest.raises(theirs.type, match=f"^ndimage.{name}: ") as ours:
        getattr(ndi, name)(X, **settings)
    assert isinstance(ours.value, sk.ValidationError)
    assert str(pickle.loads(pickle.dumps(ours.value))) == str(ours.value)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gaussian_filter", {"sigma": Fraction(1, 2), "axes": {1}, "radius": True}),
        ("gaussian_filter", {"sigma": np.float16(0.7), "output": "float64"}),
        ("percentile_filter", {"percentile": np.float32(100 / 3), "size": 3}),
    ],
)
def test_settings_in_scipys_rarer_forms(name, settings):
    wanted, s = getattr(scipy.ndimage, name)(X, **settings), sk.WorkloadSketch()
    s.output(s.create_op(getattr(ndi, name), s.input(X.shape, X.dtype), **settings))
    assert_array_equal(getattr(ndi, name)(X, **settings), wanted)
    assert_array_equal(pickle.loads(pickle.dumps(s)).compile()(X), wanted)


def test_validate_op_takes_a_filter():
    s = sk.WorkloadSketch()
    x = s.input((8, 9), "uint8", "HW")
    assert s.validate_op(ndi.sobel, x, 0, "int16").output == sk.TensorInfo((8, 9), "int16", "HW")
    assert "mode='x'" in s.validate_op(ndi.sobel, x, mode="x").reason
    assert sk.is_supported_op(ndi.binary_erosion, x.info, disk(1), mask=x.info)


def test_any_array_is_an_input_and_an_output():
    wanted = scipy.ndimage.median_filter(X, (3, 4))
    wide = X.astype(">u2")
    for x in (X.tolist(), np.asfortranarray(X), X[::-1].copy()[::-1], wide, memoryview(X)):
        assert_array_equal(ndi.median_filter(x, (3, 4)), wanted)
    for output in (np.empty_like(X, order="F"), np.empty((20, 60), "uint8")[:, ::2], wide):
        assert ndi.median_filter(X, (3, 4), output=output) is output
        assert_array_equal(output, wanted)
    assert ndi.median_filter(np.asfortranarray(X), (3, 4)).flags.f_contiguous


def test_a_workload_reads_fortran_order_in_place():
    def function(ndi, x, gains):
        return ndi.median_filter(x, (3, 4)) + gains, ndi.sobel(x).max(0)

    jitted, x = strict_jit(lambda *arrays: function(ndi, *arrays)), np.asfortranarray(X)
    wanted, out = function(scipy.ndimage, X, X[0]), (np.empty_like(x), np.empty_like(X[0]))
    for results in (jitted(x, X[0]), jitted(x, X[0], out=out), out):
        assert results[0].flags.f_contiguous
        np.testing.assert_equal(results, wanted)
    np.testing.assert_equal(jitted(x, X[0], out=(X.copy(), X[0].copy())), wanted)
    with pytest.raises(sk.ValidationError, match=r"shape \(20, 20\)"):
        jitted.workload(X, X[0])(x[:, :20], X[0])


def test_the_output_may_be_the_input():
    x = X.copy()
    assert_array_equal(ndi.black_tophat(x, 3, output=x), scipy.ndimage.black_tophat(X, 3))

    @strict_jit
    def twice(x):
        y = x.copy()
        ndi.median_filter(y, 3, output=y)
        ndi.maximum_filter(y[2:], 3, output=y[:-2])
        return y

    wanted = scipy.ndimage.median_filter(X, 3)
    wanted[:-2] = scipy.ndimage.maximum_filter(wanted[2:], 3)
    assert_array_equal(twice(X), wanted)


def test_empty_arrays_and_scalars():
    for function in (ndi.gaussian_filter, ndi.uniform_filter, ndi.median_filter):
        assert function(np.zeros((0, 5), "float32"), 3).shape == (0, 5)
    assert ndi.correlate(np.float64(2), 3) == 6


def test_a_setting_that_changes_in_place_is_seen():
    weights = np.array([1, 0, 0])
    first = ndi.correlate1d(X, weights)
    weights[:] = 0, 1, 0
    assert_array_equal(ndi.correlate1d(X, weights), X)
    assert not np.array_equal(first, X)


@pytest.mark.parametrize("iterations", [np.array(0), 19])
@pytest.mark.parametrize("name", ["binary_dilation", "binary_closing"])
@pytest.mark.slow
def test_many_iterations(name, iterations):
    seeds, mask = X > 250, X > 70
    output, settings = np.empty(X.shape), {"iterations": iterations, "mask": mask}
    getattr(ndi, name)(seeds, output=output, **settings)
    assert_array_equal(output, getattr(scipy.ndimage, name)(seeds, **settings))


def test_filters_pickle_by_name():
    s = sk.WorkloadSketch()
    x, mask = s.input(X.shape, X.dtype), s.input(X.shape, bool)
    edges = ndi.gaussian_gradient_magnitude(x, 1, "float32", truncate=2)
    s.output(ndi.binary_dilation(ndi.convolve(edges, [[1, 2]]) > 90, disk(1), 2, mask))
    workload = s.compile()
    assert_array_equal(pickle.loads(pickle.dumps(workload))(X, X > 9), workload(X, X > 9))
    assert pickle.loads(pickle.dumps(ndi.sobel)) is ndi.sobel


def test_a_function_that_filters_is_traced_once():
    footprint = disk(2)

    def function(x):
        return ndi.binary_opening(sk.ndimage.grey_erosion(x, footprint=footprint) > 9)

    jitted, traces = counting(function)
    jitted(X), jitted(X)
    assert len(traces) == 1
