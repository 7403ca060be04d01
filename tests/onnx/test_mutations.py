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

SEQUENCES = parse(
    """(float[3,1,4] x, int64[3] i) => (float[1,3] y) {
        l = LSTM<hidden_size = 2>(x, w, r)
        q = Transpose<perm = [1, 2, 0, 3]>(l)
        a = Attention<is_causal = 1, scale = 0.5>(q, q, q)
        g = Gather<axis = 2>(a, i)
        c = CumSum<reverse = 1>(g, two)
        s = Shape(c) n = NonZero(s) m = ReduceMax<keepdims = 0>(n) wide = Greater(m, two)
        b = If(wide) <then_branch = t () => (float[1,1,3,2] u) { u = Sin(c) },
                      else_branch = e () => (float[1,1,3,2] u) { u = Neg(c) }>
        at = ArgMax<axis = 3>(b)
        p = GatherElements<axis = 3>(b, at)
        h = OneHot(i, two, levels)
        y = Einsum<equation = "abcd,ce->ac">(p, h)
    }""",
    23,
    w=normal(1, 8, 4),
    r=normal(1, 8, 2),
    two=np.array(2),
    levels=np.float32([0.5, 2]),
)
HAS_ATTENTION = pytest.mark.skipif(not onnx.defs.has("Attention"), reason="needs onnx 1.18")
MODELS = pytest.mark.parametrize(
    "model", [MODEL, pytest.param(SEQUENCES, marks=HAS_ATTENTION)], ids=["images", "sequences"]
)


def mutants(model, seed, count):
    generator = random.Random(seed)
    original = model.SerializeToString()
    for _ in range(count):
        data = bytearray(original)
        at = generator.randrange(len(data))
        flipped = data[at] ^ 1 << generator.randrange(8)
        data[at : at + 1] = generator.choice(
            [[flipped], [flipped], [generator.randrange(4)], [generator.randrange(256)], []]
        )
        yield bytes(data)


def imported(model, seed, count):
    for data in mutants(model, seed, count):
        try:
            yield data, sk.from_onnx(data)
        except sk.SketchError:
            continue


@pytest.mark.slow
@MODELS
def test_import_raises_nothing_but_a_sketch_error(model):
    accepted = sum(1 for _ in imported(model, seed=0, count=750))
    assert 40 < accepted < 500


@pytest.mark.slow
@MODELS
def test_what_is_accepted_is_right(model):
    judged = 0
    for data, sketch in imported(model, seed=1, count=250):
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
