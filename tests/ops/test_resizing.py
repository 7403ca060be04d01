"""Resize decides lengths, ties and the ends of a crop in integers."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import sketch as sk
from sketch.onnx.known import KnownValues
from sketch.ops.ratios import simplest_fraction
from tests.ops.support import run

HALF = Fraction(1, 2)
CROP = "tf_crop_and_resize"
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
}
# ONNX's formulas, for output i of m, n inputs and scale s.
POSITIONS = {
    "asymmetric": lambda i, m, n, s: i / s,
    "half_pixel": lambda i, m, n, s: (i + HALF) / s - HALF,
    "pytorch_half_pixel": lambda i, m, n, s: (i + HALF) / s - HALF if m > 1 else 0,
    "half_pixel_symmetric": lambda i, m, n, s: HALF * n * (1 - m / (n * s)) + (i + HALF) / s - HALF,
    "tf_half_pixel_for_nn": lambda i, m, n, s: (i + HALF) / s,
    "align_corners": lambda i, m, n, s: Fraction(i * (n - 1), max(m - 1, 1)),
}


def resized_ramp(length, *arguments, **attributes):
    """Evaluated without a compiler, so that hundreds of cases stay quick."""
    ramp = sk.WorkloadSketch().constant(np.arange(length, dtype="float64"))
    resized = sk.resize(ramp, *arguments, axes=[0], **attributes)
    return KnownValues(None).require(resized, "").tolist()


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_small_fractions_come_back_from_their_floats(kind):
    for top, bottom in itertools.product(range(-30, 60), [1, 3, 7, 10, 49, 224, 1000]):
        assert simplest_fraction(kind(top / bottom)) == Fraction(top, bottom)


def test_no_simpler_fraction_rounds_to_the_same_float():
    for number in np.random.default_rng(0).uniform(0, 4, 50).astype("float32"):
        found = simplest_fraction(number)
        bottoms = np.arange(1, found.denominator + 1)
        fits = (np.rint(bottoms * float(number)) / bottoms).astype("float32") == number
        assert bottoms[fits].tolist() == [found.denominator]
        assert np.float32(found) == number


@pytest.mark.parametrize("coordinates", POSITIONS)
@pytest.mark.parametrize(
    "spelling", [np.float32, float, lambda s: f"{s.numerator}/{s.denominator}"]
)
def test_lengths_and_ties_are_exact(coordinates, spelling):
    for n, text in [(60, "0.7"), (12, "1/3"), (100, "0.29"), (25, "2.24"), (9, "1.2"), (7, "1/6")]:
        scale = Fraction(text)
        m = math.floor(n * scale)
        places = [min(max(POSITIONS[coordinates](i, m, n, scale), 0), n - 1) for i in range(m)]
        options = {"coordinates": coordinates, "scales": spelling(scale)}
        for rounding, pick in ROUNDINGS.items():
            got = resized_ramp(n, mode="nearest", rounding=rounding, **options)
            assert got == list(map(pick, places)), (n, text, rounding)
        np.testing.assert_allclose(resized_ramp(n, **options), np.float64(places), rtol=1e-15)


@pytest.mark.parametrize("kind", [np.float32, float])
def test_the_ends_of_a_crop_are_exact(kind):
    for start, end, m in itertools.product([-2, 0, 1, 3, 10], [0, 7, 9, 10, 13], [1, 4, 8]):
        steps = [Fraction(i, m - 1) for i in range(m)] if m > 1 else [HALF]
        places = [3 * (start + (end - start) * step) for step in steps]
        options = {"roi": [(kind(start / 10), kind(end / 10))], "extrapolation": -1}
        for rounding in ("floor", "ceil"):
            wanted = [ROUNDINGS[rounding](at) if 0 <= at <= 30 else -1 for at in places]
            assert resized_ramp(31, m, "nearest", CROP, rounding=rounding, **options) == wanted


def test_fractions_of_more_digits_than_int64_holds():
    options = {"coordinates": CROP, "extrapolation": -1}
    assert resized_ramp(5, 3, "nearest", rounding="ceil", roi=[(1e-30, 1)], **options) == [1, 3, 4]
    assert resized_ramp(5, 3, roi=[(-1e-300, 1)], **options) == [-1, 2, 4]
    assert resized_ramp(5, 3, roi=[(0.5, 1e300)], **options) == [2, -1, -1]


def test_a_quotient_of_lengths_gives_its_length():
    for n, m in [(16384, 5001), (16384, 5003), (65536, 44101), (1_000_003, 999_999)]:
        info = sk.TensorInfo((n,), "float32", "W")
        assert sk.is_supported_op(sk.resize, info, scales=m / n).output.shape == (m,)


def test_an_output_right_on_an_input_ignores_its_neighbours():
    x = np.where(np.arange(12) % 3, np.nan, np.arange(12)).astype("float32")
    options = {"coordinates": "asymmetric", "scales": np.float32(1 / 3), "axes": [0]}
    assert run(lambda x: sk.resize(x, **options), x).tolist() == [0, 3, 6, 9]


@pytest.mark.parametrize("scale", ["0.7", "7/0", "1e999999999", "-1/2", math.nan, 1e300])
def test_bad_scales(scale):
    info = sk.TensorInfo((10,), "float32", "W")
    assert "scales=" in sk.is_supported_op(sk.resize, info, scales=scale).reason
