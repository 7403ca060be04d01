"""A damaged file gives a SketchError or the answer that the file now asks for."""

import random
import warnings

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import sketch as sk
from tests.onnx.models import normal, parse

# Only ops and attributes on which onnx.reference is a sound judge.
MODEL = parse(
    """(float[2,3,4,4] x) => (float[2,5] y) {
        c = Conv<pads = [1, 1, 1, 1], strides = [1, 1]>(x, w)
        r = LeakyRelu<alpha = 0.25>(c)
        s = Slice(r, starts, ends, axes)
        t = Transpose<perm = [0, 1, 3, 2]>(s)
        j = Concat<axis = 1>(t, t)
        m = ReduceMax<axes = [3], keepdims = 0>(j)
        f = Reshape(m, shape)
        y = Gemm<alpha = 0.5, transB = 1>(f, v)
    }""",
    13,
    w=normal(1, 3, 1, 1),
    v=normal(1, 12),
    starts=np.array([1]),
    ends=np.array([9]),
    axes=np.array([2]),
    shape=np.array([0, -1]),
)


def mutants(seed, count):
    generator = random.Random(seed)
    original = MODEL.SerializeToString()
    for _ in range(count):
        data = bytearray(original)
        at = generator.randrange(len(data))
        flipped = data[at] ^ 1 << generator.randrange(8)
        data[at : at + 1] = generator.choice(
            [[flipped], [flipped], [generator.randrange(4)], [generator.randrange(256)], []]
        )
        yield bytes(data)


def imported(seed, count):
    for data in mutants(seed, count):
        try:
            yield data, sk.from_onnx(data)
        except sk.SketchError:
            continue


def test_import_raises_nothing_but_a_sketch_error():
    accepted = sum(1 for _ in imported(seed=0, count=1500))
    assert 100 < accepted < 1000


@pytest.mark.slow
def test_what_is_accepted_is_right():
    judged = 0
    for data, sketch in imported(seed=1, count=250):
        workload = sketch.compile()
        feeds = {name: normal(*x.shape, dtype=x.dtype) for name, x in workload.inputs.items()}
        results = workload(feeds)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = ReferenceEvaluator(onnx.load_from_string(data)).run(None, feeds)
        except Exception:  # The reference gives up on damage that changes no result.
            continue
        for result, wanted in zip(results.values(), expected, strict=True):
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(result, wanted, rtol=1e-3, atol=1e-4 * scale, strict=True)
        judged += 1
    assert judged > 25
