"""The general kernel, the short way to a kernel, and the choice between general and planned."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from sketch import ndimage as ndi
from sketch.imaging import running, settings
from tests.ndimage import calls, same_bits
from tests.ndimage.both_ways import assert_same_bits, both_ways
from tests.ndimage.support import disk, image
from tests.seeds import batches, sample

ROUND = len(calls.NAMES)
X = image((20, 30))


@pytest.fixture(autouse=True)
def kernels():
    """Calls choose their kernels as they do for users, starting with no setting known."""
    settings.setting_of.cache_clear()


@pytest.fixture
def plans(monkeypatch):
    """A list that grows at each call that has to look for a planned kernel."""
    made, planned = [], running._planned
    monkeypatch.setattr(running, "_planned", lambda *given: made.append(1) or planned(*given))
    return made


@sample([range(0, ROUND, 3)], slow=batches(ROUND, 5 * ROUND, ROUND))
def test_a_random_setting_has_the_same_bits_both_ways(seeds):
    same_bits.tester.run(seeds)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("sigma", [1, 9, 12, pytest.param(35, marks=pytest.mark.slow)])
def test_each_way_to_sum_a_gaussian_has_the_same_bits(sigma, dtype):
    x = image((40, 70), dtype)
    x[:, :30] = 0.1
    with both_ways() as counts:
        for factor in (1, 1.001, 1.002):
            ndi.gaussian_filter(x, sigma * factor)
    assert counts == {"compared": 3}


@pytest.mark.parametrize(
    ("name", "odd"),
    [
        ("maximum_filter", -0.0),
        ("median_filter", np.nan),
        ("uniform_filter", -np.inf),
        ("uniform_filter", np.finfo("float32").max),
    ],
)
def test_elements_whose_bits_could_differ_go_to_a_planned_kernel(name, odd):
    x = X.copy()
    x[-1, -2:] = odd
    with both_ways() as counts:
        getattr(ndi, name)(x, 3)
    assert counts == {"planned": 1}


def test_a_bool_with_other_bits_goes_to_a_planned_kernel():
    x = ((X > -1).astype("uint8") * 255).view(bool)
    with both_ways() as counts:
        assert_array_equal(ndi.binary_erosion(x), scipy.ndimage.binary_erosion(x))
    assert counts == {"planned": 1}


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int16"])
def test_common_filters_plan_nothing_for_new_shapes(dtype, plans):
    whole = image((40, 40), dtype)
    for x in (whole[:side, side // 2 :] for side in range(1, 40, 6)):
        for name, arguments in [
            ("gaussian_filter", [1.5]), ("uniform_filter", [4]), ("median_filter", [3]),
            ("sobel", []), ("laplace", []), ("white_tophat", [None, disk(2)]),
            ("correlate", [X[:3, :3]]), ("binary_opening", []),
        ]:  # fmt: skip
            result, wanted = (getattr(n, name)(x, *arguments) for n in (ndi, scipy.ndimage))
            assert_allclose(result, wanted, atol=1e-5)
    assert not plans


def test_new_settings_compile_nothing(builds, plans):
    ndi.gaussian_filter(X, 1)
    builds.clear()
    for sigma in np.linspace(0.5, 12, 9):
        ndi.gaussian_filter(X, sigma, mode="wrap")
    for size in range(2, 30, 4):
        ndi.uniform_filter(X, size, origin=-1), ndi.maximum_filter(X, size)
    assert not builds and not plans


def test_a_large_array_is_planned_when_its_setting_comes_a_third_time(plans):
    x, seen = image((512, 512), "uint8"), []
    for _ in range(5):
        assert_array_equal(ndi.maximum_filter(x, 3), scipy.ndimage.maximum_filter(x, 3))
        seen.append(len(plans))
    assert seen == [0, 0, 1, 1, 1]


def test_a_small_array_is_planned_once_its_shape_has_paid(monkeypatch, plans):
    monkeypatch.setattr(settings, "_COMPILING", 100 * X.nbytes)
    for turn in range(100):
        ndi.sobel(X[turn % 2 :])
    assert not plans
    results = [ndi.sobel(X) for _ in range(100)]
    assert len(plans) == 1
    assert_same_bits(results[0], results[-1])


def test_one_call_that_pays_is_planned_at_once(monkeypatch, plans):
    monkeypatch.setattr(settings, "_COMPILING", X.nbytes)
    ndi.sobel(X)
    assert plans


def test_settings_that_are_equal_as_numbers_are_told_apart():
    ndi.median_filter(X, 3), ndi.binary_erosion(X, iterations=1), ndi.median_filter(X, (3, 3))
    for call in (
        lambda: ndi.median_filter(X, 3.0),
        lambda: ndi.median_filter(X, (3, 3.0)),
        lambda: ndi.binary_erosion(X, iterations=1.0),
        lambda: ndi.median_filter(X, 3, size=3),
        lambda: ndi.median_filter(X, 3, None, None, "reflect", 0.0, 0, None),
        lambda: ndi.median_filter(np.ma.masked_less(X, 0), 3),
    ):
        with pytest.raises(sk.ValidationError):
            call()
    for cval in (0.0, -0.0, 0.0):
        result = ndi.minimum_filter1d(np.ones(3), 3, mode="constant", cval=cval)
        assert np.signbit(result[0]) == np.signbit(cval)
    levels = image((20, 30), "int32")
    for sigma in (np.float32(0.7), float(np.float32(0.7))):
        wanted = scipy.ndimage.gaussian_filter(levels, sigma)
        assert_array_equal(ndi.gaussian_filter(levels, sigma), wanted)


@pytest.mark.parametrize("weights", [[[1, 0, 0]], np.array([[1, 0, 0]])], ids=["list", "array"])
def test_weights_that_change_in_place_are_seen(weights):
    for place in (0, 1, 2, 0):
        weights[0][:] = [int(place == each) for each in range(3)]
        assert_array_equal(ndi.correlate(X, weights), scipy.ndimage.correlate(X, weights))


def test_a_known_setting_still_has_its_arrays_checked():
    mask, output = X > 0, np.empty(X.shape, bool)
    for _ in range(2):
        assert ndi.binary_erosion(X, mask=mask, output=output) is output
    with pytest.raises(sk.ValidationError, match="mask has shape"):
        ndi.binary_erosion(X, mask=mask[1:], output=output)
    with pytest.raises(sk.ValidationError, match="output has shape"):
        ndi.binary_erosion(X, mask=mask, output=output[1:])
    output.flags.writeable = False
    with pytest.raises(sk.ValidationError, match="read-only"):
        ndi.binary_erosion(X, mask=mask, output=output)


def test_a_first_call_that_is_refused_or_empty_does_not_spoil_its_setting(plans):
    with pytest.raises(sk.ValidationError):
        ndi.binary_erosion(X, mask=X[1:] > 0)
    ndi.binary_erosion(X[:0], mask=X[:0] > 0)
    plans.clear()
    wanted = scipy.ndimage.binary_erosion(X, mask=X > 0)
    assert_array_equal(ndi.binary_erosion(X, mask=X > 0), wanted)
    assert not plans


@pytest.mark.parametrize("size", [1, 3])
def test_the_output_may_overlap_the_input(size):
    x = image((21, 30), "uint8")
    wanted = scipy.ndimage.maximum_filter(x[:-1], size)
    assert_array_equal(ndi.maximum_filter(x[:-1], size, output=x[1:]), wanted)


def test_threads_and_a_forked_child_share_the_kernel():
    def filtered(turn):
        return ndi.gaussian_filter(X[turn % 7 :], 1 + turn % 5 / 9)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(filtered, range(140)))
    for turn, result in enumerate(results):
        assert_same_bits(result, filtered(turn))
    if not (child := os.fork()):
        os._exit(int(not np.array_equal(filtered(3), results[3])))
    assert os.waitpid(child, 0)[1] == 0
