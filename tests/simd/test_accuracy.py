"""The documented error bounds, through the public API."""

import numpy as np
import pytest

import sketch as sk
from tests.simd import accuracy, samples, values
from tests.simd.toolchains import NATIVE_TARGETS

BEST, *OTHERS = NATIVE_TARGETS
slow = pytest.mark.slow
best_target_first = pytest.mark.parametrize(
    "target", [BEST, *(pytest.param(target, marks=slow) for target in OTHERS)]
)
both_widths = pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)


def over_their_bounds(errors, dtype):
    largest = zip(accuracy.BOUNDS.items(), errors.max(axis=0), strict=True)
    return {name: error for (name, bound), error in largest if error > values.allowed(bound, dtype)}


def test_float32_is_within_its_bounds_over_the_whole_range():
    assert not over_their_bounds(accuracy.sweep("f4", NATIVE_TARGETS, step=4099), np.float32)


@slow
def test_float64_is_within_its_bounds_over_the_whole_range():
    assert not over_their_bounds(accuracy.sweep("f8", NATIVE_TARGETS, step=2053), np.float64)


@both_widths
def test_edges_and_limits(dtype):
    random = np.random.default_rng(0)
    x = np.concatenate([values.operands(dtype)[0], samples.spread(random, dtype, values.COUNT)])
    targets = NATIVE_TARGETS if dtype == np.float32 else [BEST]
    assert not over_their_bounds(accuracy.errors(targets, accuracy.operands(x, random)), dtype)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_every_float16_is_rounded_once(target):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    inputs = [x, *[x, np.random.default_rng(0).permutation(x)] * len(samples.PAIRS)]
    # libm's pow treats a signalling NaN unlike a quiet one.
    inputs[1:] = [np.where(np.isnan(each), np.float16("nan"), each) for each in inputs[1:]]
    (errors,) = accuracy.errors([target], inputs)
    assert not [name for name, error in zip(accuracy.BOUNDS, errors, strict=True) if error > 0.501]


@best_target_first
@both_widths
def test_a_lane_does_not_depend_on_its_neighbours(dtype, target):
    random = np.random.default_rng(0)
    inputs = accuracy.operands(samples.spread(random, dtype, values.COUNT), random)
    calm = accuracy.evaluate(target, [x.repeat(16)[: accuracy.CHUNK] for x in inputs])
    # Every other lane takes its vector down one of the rare paths.
    rare = np.array([0, -1, 1e30, np.finfo(dtype).smallest_subnormal, np.inf, np.nan], dtype)
    mixed = [np.stack([x, random.choice(rare, len(x))], axis=1).ravel() for x in inputs]
    for name, alone, beside in zip(
        accuracy.BOUNDS, calm, accuracy.evaluate(target, mixed), strict=True
    ):
        alone = alone[::16]
        assert not values.differences(beside[::2][: len(alone)], alone).any(), name


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_float32_has_the_same_bits_beside_float64(target):
    random = np.random.default_rng(0)
    inputs = accuracy.operands(samples.spread(random, np.dtype("f4"), 4099), random)
    s = sk.WorkloadSketch()
    x, *pairs = (s.input(each.shape, each.dtype) for each in inputs)
    operands = dict.fromkeys(values.TRANSCENDENTALS, (x,))
    operands |= zip(samples.PAIRS, zip(pairs[::2], pairs[1::2], strict=True), strict=True)
    for name, given in operands.items():
        s.output(getattr(sk, name)(*given).astype("float64"))
    narrow = dict(zip(accuracy.BOUNDS, accuracy.evaluate(target, inputs), strict=True))
    for name, wide in zip(operands, s.compile(target=target)(*inputs), strict=True):
        assert not values.differences(wide, narrow[name].astype(np.float64)).any(), name


SHORT_EXPONENTS = [-16, -15.5, -7, -2, -1.5, -0.5, 1.5, 2.5, 4, 5, 15, 15.5, 16]


def short_powers(x, target):
    s = sk.WorkloadSketch()
    base = s.input(x.shape, x.dtype)
    for exponent in SHORT_EXPONENTS:
        s.output(base**exponent)
    return s.compile(target=target)(x)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@both_widths
def test_short_exponents_keep_the_bound_and_the_special_cases(dtype, target):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    ends = np.array([limits.max, limits.tiny, limits.smallest_subnormal], np.longdouble)
    steps = 1 + limits.eps * np.arange(-40, 41)
    with np.errstate(all="ignore"):
        edges = [np.outer(ends ** (1 / np.longdouble(y)), steps).ravel() for y in SHORT_EXPONENTS]
        spread = samples.spread(random, dtype, 50_001)
        x = np.concatenate([values.operands(dtype)[0], spread, *edges]).astype(dtype)
        shuffled = random.permutation(len(x))
        both = short_powers(x, target), short_powers(x[shuffled], target)
        for y, result, among_others in zip(SHORT_EXPONENTS, *both, strict=True):
            wide = values.widened(x)
            exact = values.power(wide, np.full_like(wide, y))
            assert values.ulp_errors(result, exact).max() <= values.allowed(2, dtype), y
            assert (np.signbit(result) == np.signbit(exact))[exact == exact].all(), y
            assert not values.differences(among_others, result[shuffled]).any(), y


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@both_widths
def test_short_exponents_are_exact_where_the_power_is_a_float(dtype, target):
    roots = np.array([0.25, 0.5, 1, 1.5, 2, 3, 5, 7, 10], np.longdouble)
    for y, result in zip(
        SHORT_EXPONENTS, short_powers((roots**2).astype(dtype), target), strict=True
    ):
        exact = roots ** int(2 * y)
        is_float = exact.astype(dtype) == exact
        assert (result == exact)[is_float].all(), y
