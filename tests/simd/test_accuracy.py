"""The documented error bounds, through the public API."""

import numpy as np
import pytest

import sketch as sk
from tests.simd import accuracy, values
from tests.simd.toolchains import NATIVE_TARGETS

every_target = pytest.mark.parametrize("target", NATIVE_TARGETS)


def over_their_bounds(errors, bound=None):
    largest = zip(accuracy.FUNCTIONS.items(), errors.max(axis=0), strict=True)
    return {name: error for (name, each), error in largest if error > (bound or each.bound)}


def test_float32_is_within_its_bounds_over_the_whole_range():
    assert not over_their_bounds(accuracy.sweep(NATIVE_TARGETS, step=4099))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_edges_and_limits(dtype):
    x = np.resize(values.operands(np.dtype(dtype))[0], accuracy.CHUNK)
    targets = NATIVE_TARGETS if dtype == "float32" else NATIVE_TARGETS[:1]
    workloads = [accuracy.compile_functions(dtype, target) for target in targets]
    if dtype == "float32":
        assert not over_their_bounds(accuracy.errors(workloads, x))
    else:  # The references are no better than what they judge.
        assert not over_their_bounds(accuracy.errors(workloads, np.maximum(x, -700)), bound=8)


@every_target
def test_every_float16_is_rounded_once(target):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    errors = accuracy.errors([accuracy.compile_functions("float16", target)], x)
    assert not over_their_bounds(errors, bound=0.501)


@every_target
def test_power_is_within_its_bound(target):
    assert accuracy.power_error(target, chunks=8) <= accuracy.POWER_BOUND


@every_target
def test_float32_has_the_same_bits_beside_float64(target):
    x = np.random.default_rng(0).normal(0, 5, 4099).astype(np.float32)

    def results(dtype):
        s = sk.WorkloadSketch()
        tensor = s.input(x.shape, x.dtype)
        for name in values.TRANSCENDENTALS:
            s.output(getattr(sk, name)(tensor).astype(dtype))
        s.output((abs(tensor) ** tensor).astype(dtype))
        return np.array(s.compile(target=target)(x), np.float64)

    np.testing.assert_array_equal(results("float32"), results("float64"))
