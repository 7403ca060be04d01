"""The numerical promises about fusion, padding, NaN and long sums."""

import numpy as np
import pytest

import sketch as sk
from tests import reference
from tests.fuzz.machine import runnable_targets
from tests.ops.support import normal, run, run_all

both_layouts = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])


def image(layout, channels, height, width, dtype="float32", batch=1):
    lengths = {"N": batch, "C": channels, "H": height, "W": width}
    return normal([lengths[name] for name in layout], dtype)


@both_layouts
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_fusion_changes_no_bit(layout, dtype):
    def chain(x):
        y = sk.Pool2d("max", 3, stride=2, pad=1)(x * 1.7 + 0.3)
        if dtype == "float16":
            y = sk.Pool2d("avg", 3, stride=1, pad=1, mixed_precision=False)(y)
        return sk.tanh(y * 1.7 + 0.3)

    x = image(layout, 19, 21, 37, dtype)
    fused, unfused = (run(chain, x, layout=layout, fuse=fuse) for fuse in (True, False))
    assert fused.tobytes() == unfused.tobytes()


@both_layouts
def test_threads_change_no_bit(layout):
    weights = normal((32, 32, 3, 3))

    def sums(x):
        pools = [sk.Pool2d("avg", 13, stride=1, pad=6), sk.Pool2d("avg", "global")]
        return [*(pool(x) for pool in pools), x.sum(), x.mean(2), sk.Conv2d(pad=1)(x, weights)]

    x = image(layout, 32, 90, 110)
    alone, *shared = (run_all(sums, x, layout=layout, threads=n) for n in (1, 2, 5))
    for results in shared:
        assert [each.tobytes() for each in results] == [each.tobytes() for each in alone]


@both_layouts
def test_padding_is_never_computed_on(layout):
    weights = normal((5, 5, 3, 3))
    window = {"stride": 2, "pad": 2}
    kinds = ["max", "min", "avg"]

    def padded(x):
        y = 1 / (x * x)  # Infinite for a padding of zeros, and 0 for one of infinities.
        pools = [sk.Pool2d(kind, 3, **window, exclude_padding=False)(y) for kind in kinds]
        return [*pools, sk.Conv2d(**window)(y, weights), sk.ConvTranspose2d(**window)(y, weights)]

    x = abs(image(layout, 5, 9, 21)) + 1
    y = 1 / (x * x)
    expected = [reference.pool(y, layout, k, 3, **window, exclude_padding=False) for k in kinds]
    expected += [
        f(y, layout, weights, **window) for f in (reference.conv, reference.conv_transpose)
    ]
    for actual, wanted in zip(run_all(padded, x, layout=layout), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)


@both_layouts
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_windows_without_a_real_element(layout, dtype):
    pools = [sk.Pool2d(kind, 2, stride=1, pad=3) for kind in ("avg", "sum", "l2", "max", "min")]
    pools.append(sk.Pool2d("max", 2, stride=1, pad=3, use_inf_as_limit=False))
    results = run_all(lambda x: [p(x) for p in pools], image(layout, 3, 4, 4, dtype), layout=layout)
    lowest = np.finfo(dtype).min
    assert [each[0, 0, 0, 0] for each in results] == [0, 0, 0, -np.inf, np.inf, lowest]


def test_nan_propagates_in_every_lane_on_every_target():
    # Row i has its NaN in lane i, as a pixel of one layout and as a channel of the other.
    x = np.where(np.eye(67, dtype=bool), np.float32(np.nan), normal((67, 67)))

    def extremes(x):
        pools = [
            sk.Pool1d(kind, 3, stride=1, pad=1)(x.with_layout(layout))
            for kind, layout in [("max", "CW"), ("min", "WC")]
        ]
        return [sk.minimum(x, 0), sk.maximum(0, x), sk.clip(x, 0, 1), sk.relu(x), *pools, x.max(1)]

    for target in runnable_targets():
        *elementwise, across, down, reduced = run_all(extremes, x, target=target)
        assert all(np.array_equal(np.isnan(each), np.isnan(x)) for each in elementwise), target
        np.testing.assert_array_equal(across, reference.pool(x, "CW", "max", 3, stride=1, pad=1))
        np.testing.assert_array_equal(down, reference.pool(x, "WC", "min", 3, stride=1, pad=1))
        assert np.isnan(reduced).all(), target


@both_layouts
@pytest.mark.parametrize("size", [3, 15])
def test_nan_and_infinity_touch_only_their_windows(layout, size):
    x = image(layout, 17, 40, 45)
    x.flat[[100, 9_000, 20_011]] = np.nan, np.inf, -np.inf
    window = {"stride": 1, "pad": size // 2}
    kinds = ["avg", "max"]
    results = run_all(lambda x: [sk.Pool2d(k, size, **window)(x) for k in kinds], x, layout=layout)
    for actual, kind in zip(results, kinds, strict=True):
        np.testing.assert_allclose(
            actual, reference.pool(x, layout, kind, size, **window), atol=1e-5
        )


@pytest.mark.parametrize("count", [2 * 10**7, pytest.param(10**8, marks=pytest.mark.slow)])
def test_long_sums_stay_accurate(count):
    def averages(x):
        pool = sk.Pool2d("avg", "global")
        return [
            x.mean(),
            x.reshape(-1, 4).mean(0),
            pool(x.reshape(1000, -1).with_layout("HW")),
            pool(x.reshape(1000, -1, 20).with_layout("HWC")),
        ]

    # Equal terms round the same way at every step, which is the worst case.
    for average in run_all(averages, np.full(count, 0.7, "float32")):
        np.testing.assert_allclose(average, 0.7, rtol=1e-5)


def test_log_softmax_keeps_small_terms_and_ties():
    x = np.array([[0, -30, -40], [5, 5, -np.inf], [1e30, 1e30, 1e30]], "float32")
    expected = [[-9.358048e-14, -30, -40], [-np.log(2), -np.log(2), -np.inf], [-np.log(3)] * 3]
    np.testing.assert_allclose(run(sk.log_softmax, x), expected, rtol=1e-6)


def _transposed(layout, channels, lengths, taps, groups=1, dtype="float32", **options):
    spatial = iter(lengths)
    shape = [2 if name == "N" else channels[0] if name == "C" else next(spatial) for name in layout]
    weights = normal((channels[0], channels[1] // groups, *taps), dtype, seed=1)
    return normal(shape, dtype), layout, weights, {"groups": groups, **options}


_TRANSPOSED = {
    "channels last": _transposed("NHWC", (20, 18), (5, 6), (3, 4), stride=2, pad=(1, 0)),
    "planes": _transposed("NCHW", (6, 4), (5, 21), (3, 3), 2, dilation=2, output_padding=1),
    "few channels": _transposed("NHWC", (3, 3), (5, 21), (4, 4), stride=(2, 3)),
    "many planes": _transposed("NCHW", (5, 32), (3, 4), (3, 3), stride=2),
    "depthwise": _transposed("NHWC", (16, 16), (5, 6), (3, 3), 16, stride=2),
    "depthwise planes": _transposed("NCHW", (3, 3), (5, 21), (3, 3), 3),
    "a long sum": _transposed("NWC", (700, 16), (6,), (5,)),
    "a volume": _transposed("NDHWC", (4, 9), (3, 3, 4), (3, 2, 3), dtype="float64", stride=2),
}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (i > 1)) for i, name in enumerate(_TRANSPOSED)],
)
@pytest.mark.parametrize("constant", [False, True])
def test_a_transposes_weight_reaches_only_the_results_that_it_adds_to(name, constant):
    x, layout, weights, options = _TRANSPOSED[name]
    x, weights = x.copy(), weights.copy()
    weights.flat[[0, weights.size // 2 + 1, -1]] = np.nan, np.inf, -np.inf
    x.flat[x.size // 3] = np.nan
    conv = getattr(sk, f"ConvTranspose{x.ndim - 2}d")(**options)
    actual = run(lambda x, w: conv(x + 1, weights if constant else w), x, weights, layout=layout)
    with np.errstate(invalid="ignore"):
        expected = reference.conv_transpose(x + 1, layout, weights, **options)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
