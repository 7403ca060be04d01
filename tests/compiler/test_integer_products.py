"""Products of 8-bit integers are exact on every target, and scales move into the epilogue."""

import numpy as np
import pytest

import sketch as sk
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.native import host
from sketch.recording import graph_of
from tests.strict import strict_jit

slow = pytest.mark.slow
ENDS = {"int8": [-128, 127, -1, 0], "uint8": [255, 0, 128, 1]}


def extremes(shape, dtype, seed=0):
    """The first rows and columns are each all one end of the range."""
    x = np.random.default_rng(seed).choice(np.array(ENDS[dtype], dtype), shape)
    for at, end in enumerate(ENDS[dtype][:2]):
        x[(..., at, slice(None)) if seed else (..., at)] = end
    return x


@pytest.fixture(params=["avx512", "avx512 without VNNI", "avx2", "generic"])
def target(request, monkeypatch):
    name = request.param.split()[0]
    if not host.can_run(TARGETS[name]):
        pytest.skip(f"needs {name}")
    if name != request.param:
        features = host.cpu_features() - {"avx512vnni"}
        monkeypatch.setattr(host, "cpu_features", lambda: features)
    return name


@pytest.mark.parametrize(
    ("left", "right", "wide"),
    [
        ("uint8", "int8", "int32"),
        pytest.param("int8", "uint8", "int64", marks=slow),
        pytest.param("int8", "int8", "int8", marks=slow),
    ],
)
def test_matmul_is_exact_at_the_ends_of_the_range(target, left, right, wide):
    a, b = extremes((37, 2503), left, seed=1), extremes((2503, 70), right)
    s = sk.WorkloadSketch()
    x, passed = s.input(a.shape, left).astype(wide), s.input(b.shape, right).astype(wide)
    s.output(x @ s.constant(b).astype(wide))
    s.output(x @ passed)
    workload = s.compile(target=target)
    assert workload.explain().count("8-bit dot products") == 2
    for result in workload(a, b):
        np.testing.assert_array_equal(result, a.astype(wide) @ b.astype(wide), strict=True)


def test_a_sum_too_long_for_32_bits_is_still_exact():
    a, b = np.full((20, 70_000), 255, np.uint8), np.full((70_000, 3), -128, np.int8)
    product = strict_jit(lambda a, b: a.astype("int64") @ b.astype("int64"))
    assert (product(a, b) == 255 * -128 * 70_000).all()
    assert "in floats, since a sum of over" in product.explain(a, b)


def stages_of(function, shape=(1, 16, 9, 9)):
    s = sk.WorkloadSketch()
    x = (s.input(shape, "uint8", "NCHW").astype("float32") - 7) * 0.1

    def weights(*shape, axis=0):
        scales = np.linspace(1, 2, shape[axis], dtype="float32").reshape(-1, *[1] * (3 - axis))
        return s.constant(np.ones(shape, np.int8)).astype("float32") * scales

    s.output(function(x, weights))
    return [x for kernel in make_plan(graph_of(s), TARGETS["avx2"]).kernels for x in kernel.stages]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w: sk.Conv2d()(sk.tanh(x), w(8, 16, 3, 3)), "its input is not of 8 bits"),
        (lambda x, w: sk.Conv2d()(x, w(8, 16, 3, 3, axis=1)), "varies within a sum"),
        (lambda x, w: sk.Conv2d(groups=16)(x, w(16, 1, 3, 3)), "no multiple of 4"),
        (lambda x, w: sk.ConvTranspose2d()(x, w(16, 8, 3, 3, axis=1)), "transposed"),
        (lambda x, w: sk.Conv2d()(x * np.inf, w(8, 16, 3, 3)), "not finite"),
    ],
)
def test_the_float_path_says_why(function, reason):
    (stage,) = [each for each in stages_of(function) if each.anchors]
    assert not stage.multiplies_bytes and reason in stage.anchor_ops[0].detail


def test_only_bytes_are_stored_between_layers():
    def requantized(x):
        return (np.rint(x / 0.3).astype("int8").astype("float32") - 5) * 0.3

    def network(x, weights):
        first = requantized(sk.Conv2d(pad=1)(x, weights(32, 16, 3, 3)))
        y = requantized(sk.Conv2d(pad=1, groups=32)(first, weights(32, 1, 3, 3)))
        y = requantized(sk.Pool2d("avg", 3, stride=1, pad=1)(y))
        return sk.Conv2d()(y, weights(32, 32, 1, 1)) + first

    *inner, last = stages = stages_of(network, (1, 16, 56, 56))
    assert stages[0].multiplies_bytes and last.multiplies_bytes
    stores = (store for stage in inner for store in stage.stores if store.buffer.space != "local")
    assert {store.dtype.itemsize for store in stores} == {1}
