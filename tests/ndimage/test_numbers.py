"""What the filters promise about their results, against plain NumPy."""

import platform

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

from sketch import ndimage as ndi
from tests.fuzz.guards import guarded
from tests.ndimage.support import PAD_MODES, TARGETS, box, disk, image, taps
from tests.strict import strict_jit


def run(function, x, target=None):
    """Between guard pages. Returns the result and what `explain` says."""
    workload = strict_jit(function, target=target).workload(x)
    (info,) = workload.outputs.values()
    for at_end in (True, False):
        argument, out = guarded(x.shape, x.dtype, at_end), guarded(info.shape, info.dtype, at_end)
        argument[...] = x
        workload(argument, out=out)
    return out, " ".join(workload.explain().split())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("method", "shape", "dtype", "footprint"),
    [
        ("written out", (23, 70, 3), "uint16", box(7, 6, 1)),
        ("bit by bit", (20, 90), "int8", disk(5) & (np.indices((11, 11)).sum(0) % 3 > 0)),
        ("bit by bit", (9, 50), "float64", np.indices((17, 17)).sum(0) % 2 > 0),
        ("sliding a histogram", (3000,), "int16", box(501)),
        ("sliding a histogram", (9, 300, 3), "uint8", disk(14)[9:20, :, None].repeat(4, 1)),
        ("histograms of columns", (70, 300), "uint8", box(31, 26)),
        ("histograms of columns", (35, 100, 3), "int8", box(40, 21, 1)),
        ("two heaps", (3000,), "float32", box(900)),
        ("two heaps", (5, 400, 2), "uint64", box(2, 150, 1)),
    ],
)
def test_each_way_to_find_a_rank(method, shape, dtype, footprint, target):
    x = image(shape, dtype)
    ordered = np.sort(taps(x, footprint, "mirror"), 0)
    for rank in (len(ordered) // 2, 1)[: 1 + (x.ndim == 1)]:
        result, story = run(
            lambda x, rank=rank: ndi.rank_filter(x, rank, footprint=footprint, mode="mirror"),
            x,
            target,
        )
        assert_array_equal(result, ordered[rank])
        assert method in story or target not in ("avx512", "avx2")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("method", "shape", "size"),
    [
        ("columns of taps", (30, 77), (11, 12)),
        ("columns of taps", (6, 9, 40), (5, 4, 5)),
        ("looping over the taps", (700,), (300,)),
        ("looping over the taps", (20, 200), (2, 50)),
    ],
)
def test_many_weights(method, shape, size, target):
    x, weights = image(shape), image(size, "float64", 1)
    result, story = run(lambda x: ndi.correlate(x, weights), x, target)
    products = np.moveaxis(taps(x, box(*size)), 0, -1) * weights.ravel()
    assert (np.abs(result - products.sum(-1)) <= 1e-5 * np.abs(products).sum(-1)).all()
    assert method in story


@pytest.mark.parametrize("footprint", [disk(5), disk(20), box(40, 1), box(3, 100)], ids=np.shape)
def test_flat_footprints_of_any_shape(footprint):
    x = image((50, 130), "int16")
    assert_array_equal(ndi.minimum_filter(x, footprint=footprint), taps(x, footprint).min(0))


@pytest.mark.parametrize("mode", PAD_MODES)
def test_a_border_repeats_under_a_window_larger_than_the_image(mode):
    x, weights = image((2, 3), "float64"), image((9, 15), "float64", 1)
    wanted = np.tensordot(weights.ravel(), taps(x, box(9, 15), mode), 1)
    assert_allclose(ndi.correlate(x, weights, mode=mode), wanted, atol=1e-12)


@pytest.mark.parametrize("size", [3, 41])
def test_a_value_that_has_left_a_box_leaves_no_trace(size):
    x = image((4, 300))
    x[0, 20], x[1, 20], x[2, 20], x[3, 20:90] = np.nan, np.inf, 1e30, -3e38
    wanted = taps(x.astype(float), box(1, size)).mean(0)
    assert_allclose(ndi.uniform_filter1d(x, size), wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("size", [5, 200])
def test_a_nan_is_the_rank_of_just_the_windows_that_hold_it(size):
    x = image(900)
    x[[0, 400]], x[[300, 700]] = np.nan, [np.inf, -np.inf]
    ordered = np.sort(taps(x, box(size)), 0)
    spoiled = np.isnan(ordered[-1])
    assert_array_equal(ndi.median_filter(x, size), np.where(spoiled, np.nan, ordered[size // 2]))
    assert_array_equal(ndi.minimum_filter(x, size), np.where(spoiled, np.nan, ordered[0]))


@pytest.mark.parametrize("is_argument", [False, True])
def test_a_zero_weight_is_not_part_of_the_window(is_argument):
    x, weights = np.float32([1, 2, np.nan, 4, 5]), np.float32([2, 0, 1])
    result = (strict_jit(ndi.convolve) if is_argument else ndi.convolve)(x, weights)
    assert_array_equal(result, [5, np.nan, 10, np.nan, 14])


@pytest.mark.parametrize("shape", [(1, 1), (4, 5)])
def test_weights_that_are_read_as_an_image_too(shape):
    x = image(shape[::-1], "int16")
    result = strict_jit(lambda x: ndi.correlate(x.T + 1, x.T + 1) + ndi.correlate(x.T, x.T))(x)
    wanted = sum(np.tensordot(y.ravel(), taps(y, box(*shape)), 1) for y in (x.T + 1, x.T))
    assert_array_equal(result, wanted)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "uint64"])
def test_the_mean_of_integers_is_exact_and_goes_toward_zero(dtype):
    x = image(200, dtype)
    x[:30], x[30:60] = np.iinfo(dtype).max, np.iinfo(dtype).min
    totals = taps(x, box(7)).astype(object).sum(0)
    assert ndi.uniform_filter(x, 7).tolist() == [abs(t) // 7 * (1 if t > 0 else -1) for t in totals]


def test_whole_weights_on_integers_are_exact_and_wrap():
    x, weights = image(50, "int64"), np.array([3, -(2**60) - 1, 1])
    assert_array_equal(ndi.correlate1d(x, weights), weights @ taps(x, box(3)))


def test_fractions_go_toward_zero_and_then_wrap():
    result = ndi.correlate1d(np.uint8([1, 3, 200]), [-1.5])
    assert result.tolist() == [255, 252, 212]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="SciPy leaves this to the CPU")
@pytest.mark.parametrize("dtype", [pytest.param("int16", marks=pytest.mark.slow), "int32"])
def test_a_border_that_an_integer_cannot_hold_is_scipys(dtype):
    x = np.array([[-5, -7, -9, -3]], dtype)
    for cval in (-np.inf, np.inf, 70_000.5):
        for name in ("minimum_filter", "maximum_filter", "median_filter"):
            for window in ({"size": (1, 3)}, {"footprint": [[1, 0, 1]]})[
                name != "minimum_filter" :
            ]:
                ours, theirs = (
                    getattr(m, name)(x, mode="constant", cval=cval, **window)
                    for m in (ndi, scipy.ndimage)
                )
                assert_array_equal(ours, theirs)


def test_sizes_pair_with_axes_in_the_order_given():
    x = image((5, 6))
    assert_array_equal(ndi.median_filter(x, (3, 1), axes=(1, 0)), np.median(taps(x, box(1, 3)), 0))


def test_a_footprint_along_a_signal_keeps_its_gaps():
    x, footprint = image(40), np.array([1, 0, 1, 0, 1], bool)
    assert_array_equal(ndi.median_filter(x, footprint=footprint), np.median(taps(x, footprint), 0))


def test_threads_and_tuning_change_no_bit():
    x = image((300, 2100))
    options = [{"threads": 1}, {"threads": 5}, {"tune": True}, {"fuse": False}]
    first, *others = (
        strict_jit(lambda x: ndi.sobel(ndi.gaussian_filter(x, 1)), **each)(x) for each in options
    )
    assert all(each.tobytes() == first.tobytes() for each in others)
