"""Weighted sums give SciPy's integers, keep a flat image's level, and do not overflow."""

import math
import platform

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_array_equal

from sketch import ndimage as ndi
from tests.fuzz.guards import guarded
from tests.ndimage.judging import check
from tests.ndimage.support import TARGETS, disk, image
from tests.opencl.support import require_driver
from tests.strict import strict_jit

on_x86 = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="elsewhere SciPy's compiler may fuse its products"
)
EVERY_TARGET = [*TARGETS, pytest.param("opencl", marks=pytest.mark.slow)]
LARGEST = float(np.finfo("float32").max)
RANDOM = np.random.default_rng(0)


def normalised(weights):
    return weights / weights.sum()


def antisymmetric(size, axis=None):
    weights = RANDOM.standard_normal(size)
    return weights - np.flip(weights, axis)


def named(cases, quick):
    """The cases whose names are not in `quick` are left to the slow run."""
    return [
        pytest.param(case, id=name, marks=[pytest.mark.slow] * (name not in quick))
        for name, case in cases.items()
    ]


def call(name, **given):
    return name, given


def compiled(case, target, passes_weights=False):
    """Returns the filter as a function of an image. It may take its weights at run time."""
    if target == "opencl":
        require_driver()
    name, given = case
    passed = {"weights": given["weights"]} if passes_weights else {}
    function = strict_jit(lambda x, more: getattr(ndi, name)(x, **given | more), target=target)
    return lambda x: function(x, passed)


def results(case, x, target, passes_weights=False):
    """Returns ours, from an image that ends at a guard page, and SciPy's."""
    argument = guarded(x.shape, x.dtype, at_end=True)
    argument[...] = x
    name, given = case
    wanted = getattr(scipy.ndimage, name)(x, **given)
    return compiled(case, target, passes_weights)(argument), wanted


def with_weights(cases):
    return {name: case for name, case in cases.items() if "weights" in case[1]}


def patchwork(dtype):
    """Noise, flat patches at every level of a byte, ramps, and the type's extremes."""
    x, limits = image((130, 530), dtype), np.iinfo(dtype)
    x[:30, :512] = np.arange(256).repeat(2).astype(dtype)
    x[30:70, :512] = np.arange(0, 256, 16).repeat(32).astype(dtype)
    x[70:100, :60], x[70:100, 60:120] = limits.max, limits.min
    x[100:, :512] = np.arange(256).repeat(2)[::-1].astype(dtype) // 16 * 15
    return x


LANCZOS = normalised(np.sinc(np.linspace(-2.7, 2.7, 9)) * np.sinc(np.linspace(-0.9, 0.9, 9)))
BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16
MEANS = {
    "gaussian": call("gaussian_filter", sigma=2),
    "wide gaussian": call("gaussian_filter", sigma=(9, 11)),
    "gaussian with long tails": call("gaussian_filter", sigma=1.2, truncate=8),
    "ninths": call("convolve", weights=np.full((3, 3), 1 / 9)),
    "dense box": call("convolve", weights=np.full((5, 19), 1 / 95)),
    "disk": call("convolve", weights=normalised(disk(3) * 1.0)),
    "large disk": call("convolve", weights=normalised(disk(6) * 1.0)),
    "uneven": call("correlate", weights=normalised(RANDOM.random((4, 5)))),
    "large and uneven": call("correlate", weights=normalised(RANDOM.random((9, 11)))),
    "uneven line": call("correlate1d", weights=normalised(RANDOM.random(7)), axis=0),
    "even line": call("convolve1d", weights=normalised(np.hanning(12)[1:-1])),
    "long uneven line": call("correlate1d", weights=normalised(RANDOM.random(90))),
    "lobes": call("correlate", weights=np.outer(LANCZOS, LANCZOS)),
    "binomial": call("convolve", weights=np.outer(BINOMIAL, BINOMIAL)),
    "tenths": call("convolve1d", weights=np.array([0.3, 0.4, 0.3])),
    "sharpen": call("convolve", weights=np.array([[0, -1, 0], [-1, 5, -1], [0, -1, 0.0]])),
    "small box": call("uniform_filter", size=(3, 7)),
    "box": call("uniform_filter", size=(13, 23)),
    "long box": call("uniform_filter", size=(21, 70)),
}
SLOPES = {
    "derivative": call("gaussian_filter", sigma=1.5, order=(0, 1)),
    "third derivative": call("gaussian_filter", sigma=2, order=(3, 0)),
    "wide derivative": call("gaussian_filter", sigma=11, order=(1, 1)),
    "gradient magnitude": call("gaussian_gradient_magnitude", sigma=1),
    "sobel": call("sobel"),
    "laplace": call("laplace"),
    "scharr": call("convolve", weights=np.outer([1, 0, -1], [3, 10, 3]) / 16),
    "farid": call("convolve", weights=np.outer(antisymmetric(5), RANDOM.random(5))),
    "nearly separable": call(
        "correlate", weights=np.outer([2.1, 1, 2.1], [-3, -7, 7, 3]) + antisymmetric((3, 4)) / 1e7
    ),
    "odd in one axis": call("correlate", weights=antisymmetric((5, 4), 1)),
    "large and odd": call("correlate", weights=antisymmetric((10, 11))),
    "odd line": call("correlate1d", weights=antisymmetric(7)),
    "odd line of even length": call("correlate1d", weights=antisymmetric(6), axis=0),
}
OTHERS = {
    "second derivative": call("gaussian_laplace", sigma=1.3),
    "float32 sigma": call("gaussian_filter", sigma=np.float32([1.3, 0.9]), order=(0, 0)),
    "odd around a centre": call("correlate1d", weights=np.array([-0.3, 0.7, 0.9, -0.7, 0.3])),
    "fractional border": call("gaussian_filter", sigma=1, mode="constant", cval=0.1),
    "counts": call("convolve", weights=np.ones((5, 6))),
}
ALL = MEANS | SLOPES | OTHERS
# SciPy drops such weights from a float result too, which is one of its listed faults.
FOR_INTEGERS = ALL | {"tiny": call("correlate", weights=np.array([[1e-16, 0.1, 0.9, -1e-16]]))}


@on_x86
@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize(
    "case", named(FOR_INTEGERS, ["gaussian", "wide gaussian", "ninths", "derivative"])
)
def test_bytes_equal_scipys(case, target):
    assert_array_equal(*results(case, patchwork("uint8"), target))


@on_x86
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int16", "int32"])
@pytest.mark.parametrize(
    "case", named({name: ALL[name] for name in ("gaussian", "binomial", "farid")}, [])
)
def test_other_integers_equal_scipys(case, dtype):
    assert_array_equal(*results(case, patchwork(dtype), None))


@on_x86
@pytest.mark.parametrize("target", [None, pytest.param("opencl", marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", named(with_weights(FOR_INTEGERS), ["tenths"]))
def test_integers_equal_scipys_with_weights_that_are_an_argument(case, target):
    assert_array_equal(*results(case, patchwork("uint8"), target, passes_weights=True))


@on_x86
def test_a_float64_gaussian_has_scipys_bits():
    x = image((40, 90), "float64")
    x[:20, :40] = 0.7
    ours, theirs = (each.gaussian_filter(x, 1.5, (2, 1)) for each in (ndi, scipy.ndimage))
    assert_array_equal(ours, theirs)


def on_flat_images(case, dtype, target, passes_weights=False):
    """Yields a level, and the filter's result for an image of nothing else."""
    limits, function = np.finfo(dtype), compiled(case, target, passes_weights)
    # Two of the largest float64 overflow in SciPy too.
    largest = [limits.max, limits.min] if dtype == "float32" else []
    smallest = [limits.tiny, limits.smallest_subnormal * 5, 0]
    ordinary = [*range(1, 256, 7), *np.random.default_rng(1).standard_normal(40) * 100]
    for level in np.array([*largest, *smallest, *ordinary], dtype):
        yield level, function(np.full((150, 260), level))


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("case", named(MEANS, ["gaussian", "large disk", "box"]))
def test_a_flat_float32_image_keeps_its_level(case, target):
    for level, result in on_flat_images(case, "float32", target):
        assert_array_equal(result, level)


@pytest.mark.parametrize(
    ("dtype", "target"),
    [
        *(pytest.param("float32", *each.values, marks=each.marks) for each in EVERY_TARGET),
        pytest.param("float64", None, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("case", named(SLOPES, ["derivative", "sobel"]))
def test_a_flat_image_has_no_slope(case, dtype, target):
    for level, result in on_flat_images(case, dtype, target):
        assert_array_equal(result, 0)
        assert level < 1 or not np.signbit(result).any()


@pytest.mark.parametrize("case", named(with_weights(MEANS | SLOPES), ["ninths"]))
def test_a_flat_image_with_weights_that_are_an_argument(case):
    gain = round(math.fsum(case[1]["weights"].flat))
    for level, result in on_flat_images(case, "float32", None, passes_weights=True):
        assert_array_equal(result, level * gain)


def with_no_data(dtype="float32"):
    x, largest = 500 + image((150, 260), dtype), float(np.finfo(dtype).max)
    x[20:130, 20:130], x[:12, 150:200], x[12:24, 150:200] = -largest, largest, -largest
    x[60:100:7, 170:250:5], x[135:, 140:] = largest, np.linspace(0.999999, 1, 120) * largest
    return x


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("case", named(ALL, ["gaussian", "sobel", "box"]))
def test_a_result_is_finite_wherever_scipys_is(case, target):
    result, wanted = results(case, with_no_data(), target)
    assert np.isfinite(result[np.isfinite(wanted)]).all()
    if "weights" in case[1] or case[0] == "gaussian_filter":
        is_finite = np.isfinite(wanted)
        given = case[1] | {"input": with_no_data()}
        check(case[0], given, np.where(is_finite, result, 0), np.where(is_finite, wanted, 0))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "case",
    named(ALL | {"121ths": call("correlate", weights=np.full((11, 11), 1 / 121))}, ["121ths"]),
)
def test_a_float64_result_is_finite_wherever_scipys_is(case):
    result, wanted = results(case, with_no_data("float64"), None)
    assert np.isfinite(result[np.isfinite(wanted)]).all()


@pytest.mark.parametrize("case", named(with_weights(ALL), ["ninths"]))
def test_a_result_is_finite_with_weights_that_are_an_argument(case):
    result, wanted = results(case, with_no_data(), None, passes_weights=True)
    assert np.isfinite(result[np.isfinite(wanted)]).all()


@pytest.mark.parametrize("case", named(MEANS, ["gaussian", "box"]))
def test_an_impulse_is_accurate_and_an_infinity_stays_one(case):
    """A sum of differences from the centre must not lose the centre's own small share."""
    x = np.zeros((100, 420), "float32")
    x[50, 50], x[50, 200], x[50, 350] = 0.7, np.inf, np.nan
    name, given = case
    if name == "uniform_filter":
        # SciPy's running sum would carry the infinity along.
        name, given = "correlate", {"weights": np.full(given["size"], 1 / np.prod(given["size"]))}
    result, wanted = results(case, x, None)[0], getattr(scipy.ndimage, name)(x, **given)
    np.testing.assert_allclose(result, wanted, rtol=1e-5)


def test_whole_weights_on_whole_floats_are_exact():
    x = image((40, 70), "uint8").astype("float32")
    for case in (OTHERS["counts"], MEANS["binomial"]):
        assert_array_equal(*results(case, x, None))


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "size", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (6, 15, 37))]
)
def test_equal_sums_of_counts_have_equal_means(size, dtype):
    """A search for the peaks of a smoothed histogram depends on that."""
    counts = np.random.default_rng(0).integers(0, 4, 3000)
    totals = scipy.ndimage.correlate1d(counts, np.ones(size))
    means = ndi.uniform_filter1d(counts.astype(dtype), size)
    assert len(set(zip(totals, means, strict=True))) == len(set(totals))


def test_an_overflow_changes_no_other_result():
    x = image((30, 200))
    smooth = strict_jit(lambda x: ndi.gaussian_filter(x, 2))
    before = smooth(x)
    x[15, 100:103] = LARGEST
    assert_array_equal(
        np.delete(smooth(x), range(92, 111), 1), np.delete(before, range(92, 111), 1)
    )
