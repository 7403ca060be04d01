"""Winograd's tiles keep a NaN, an infinity or a huge value within the windows that hold it."""

import functools

import numpy as np
import pytest

import sketch as sk
from sketch import tuning
from sketch.recording import compiled as compiled_sketch
from tests import reference
from tests.fuzz.machine import runnable_targets
from tests.ops.support import normal, record

# The layout, the image's shape in it, the output channels and the padding.
LAYERS = {
    "F(4x4": ("NCHW", (2, 35, 27, 30), 40, 1),
    "F(2x2": ("NHWC", (2, 6, 6, 96), 64, 1),
    "unpadded": ("NHWC", (1, 31, 40, 32), 32, 0),
}
BEST, *OTHERS = runnable_targets()
every_layer = pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, BEST) for name in LAYERS),
        *(pytest.param(name, each, marks=pytest.mark.slow) for name in LAYERS for each in OTHERS),
    ],
)


class Layer:
    """A convolution that takes and returns arrays with their channels last, whatever its layout."""

    def __init__(self, name, change=lambda weights: weights):
        layout, shape, outputs, self.pad = LAYERS[name]
        self._order = ["NHWC".index(axis) for axis in layout]
        self.shape = tuple(shape[layout.index(axis)] for axis in "NHWC")
        self.weights = change(normal((outputs, self.shape[-1], 3, 3), seed=1))
        conv = sk.Conv2d(pad=self.pad)
        self.sketch = record(lambda x: [conv(x, self.weights)], normal(shape), layout=layout)

    def compile(self, dynamic=False, **options):
        workload = compiled_sketch(self.sketch, options, dynamic=dynamic)
        assert "Winograd" in workload.explain()
        return lambda x: workload(x.transpose(self._order).copy()).transpose(
            np.argsort(self._order)
        )

    def check(self, actual, x, tolerance=1e-4):
        """Each result is right by the measure of its own window's terms."""
        with np.errstate(all="ignore"):
            x, weights = x.astype("float64"), self.weights.astype("float64")
            exact = reference.conv(x, "NHWC", weights, pad=self.pad)
            bound = tolerance * reference.conv(abs(x), "NHWC", abs(weights), pad=self.pad)
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(actual[~finite], exact[~finite])
        assert (abs(actual[finite] - exact[finite]) <= bound[finite]).all()


@functools.cache
def compiled(name, target):
    layer = Layer(name)
    return layer, layer.compile(target=target)


def with_outliers(x, value, seed=0):
    """In a corner, and in one channel of a few other pixels."""
    x = x.copy()
    x.flat[[0, *np.random.default_rng(seed).integers(x.size, size=x[..., 0].size // 60)]] = value
    return x


@every_layer
def test_an_outlier_stays_within_its_windows(name, target):
    layer, convolve = compiled(name, target)
    backgrounds = normal(layer.shape), np.maximum(normal(layer.shape), 0)
    values = np.nan, np.inf, -np.inf, 30, 300, -3e3, 3e4, 1e6, -1e12, 1e20, 3e37
    for seed, value in enumerate(values):
        x = with_outliers(backgrounds[seed % 2], value, seed)
        layer.check(convolve(x), x)


@every_layer
def test_windows_of_zeros_give_zero(name, target):
    layer, convolve = compiled(name, target)
    for value in 1, 1e20, np.nan:
        x = with_outliers(np.zeros(layer.shape, "float32"), value)
        held = reference.conv(1.0 * (x != 0), "NHWC", np.ones(layer.weights.shape), pad=layer.pad)
        np.testing.assert_array_equal(convolve(x) != 0, held > 0)


@every_layer
def test_huge_is_relative_to_the_neighbours(name, target):
    layer, convolve = compiled(name, target)
    x = normal(layer.shape)
    no_data = np.where(np.arange(x.shape[2])[:, None] % 9 < 4, np.float32(-9999), x)
    decades = 10 ** np.random.default_rng(0).uniform(0, 4, (*x.shape[:3], 1)).astype("float32")
    for image in with_outliers(x * 1e-30, 1e-20), no_data, x * decades:
        layer.check(convolve(image), image)


@every_layer
def test_ordinary_tiles_are_not_redone(name, target):
    """Far above the limit every tile is redone, and a power of two changes no other bit."""
    layer, convolve = compiled(name, target)
    x, scale = normal(layer.shape), np.float32(2.0**116)
    bordered = np.zeros_like(x)
    bordered[:, 1:-2, 2:-1] = x[:, 1:-2, 2:-1]
    for image in x, np.maximum(x, 0), np.maximum(x - 1, 0), bordered, x + 100:
        image = image / abs(image).max()
        actual, direct = convolve(image), convolve(image * scale) / scale
        layer.check(direct, image, 1e-6)
        # A window of one pixel may come out alike either way, but a whole tile does not.
        assert ((actual == direct) & (direct != 0)).all(-1).sum() < 4


@pytest.mark.parametrize("name", ["F(2x2", pytest.param("F(4x4", marks=pytest.mark.slow)])
def test_the_transforms_do_not_overflow(name):
    def check(total, size):
        layer = Layer(name, lambda w: w / abs(w).sum((1, 2, 3), keepdims=True) * total)
        convolve = layer.compile()
        for signs in np.sign(normal(layer.shape)), np.ones(layer.shape, "float32"):
            for decade in range(9):
                x = signs * np.float32(size / 10**decade)
                layer.check(convolve(x), x)

    for total, size in (1, 3e38), (1e-10, 3e38), (1e10, 3e28):
        check(total, size)


def test_a_channel_counts_by_its_weights():
    scales = np.resize(np.float32([1, 1e12, 1e-12]), 35)
    layer = Layer("F(4x4", lambda weights: weights / scales[:, None, None])
    x = with_outliers(normal(layer.shape), 1e6) * scales
    layer.check(layer.compile()(x), x)


def test_weights_that_are_not_finite():
    def spoil(weights):
        weights[[0, 1, 2], [3, 4, 5], 1, 1] = np.nan, np.inf, -np.inf
        return weights

    layer = Layer("F(4x4", spoil)
    layer.check(layer.compile()(normal(layer.shape)), normal(layer.shape))


@pytest.mark.parametrize("tuned", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_no_bit_depends_on_threads_sizes_or_tuning(tuned, monkeypatch):
    layer, convolve = compiled("F(4x4", BEST)
    # Some tiles fall on either side of the threshold.
    x = with_outliers(normal(layer.shape), 150)
    x[:, 5:11, 6:13], x[0, 20, 20, 20] = 0, np.inf
    expected = convolve(x)
    for options in {"threads": 1}, {"threads": 7}, {"dynamic": True}:
        np.testing.assert_array_equal(layer.compile(**options)(x), expected)
    for schedule in layer.sketch.compile().kernels[0].schedules[1:] if tuned else ():
        monkeypatch.setattr(tuning.cache, "records", lambda: ["some record"])
        monkeypatch.setattr(tuning, "parse_record", lambda data, schedule=schedule: schedule)
        np.testing.assert_array_equal(layer.compile()(x), expected)
