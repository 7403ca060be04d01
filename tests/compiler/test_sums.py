"""Weights and sums that take unusual ways through the compiler."""

import numpy as np
import pytest

import sketch as sk
from tests import reference
from tests.ops.support import normal, record, run


@pytest.mark.parametrize(
    "index", [np.s_[:, ::2], np.s_[:, 3:4], np.s_[::-1, ::-1], np.s_[:, 1::3]], ids=str
)
def test_weights_may_be_any_slice_of_a_constant(index):
    x, w = normal((5, 8)), normal((8, 12), seed=1)
    sketch = sk.WorkloadSketch()
    sketch.output(sketch.input(x.shape, x.dtype) @ sketch.constant(w)[index])
    np.testing.assert_allclose(sketch.compile()(x), x @ w[index], atol=1e-5)


@pytest.mark.parametrize(
    "op", [sk.Pool3d("avg", (120, 120, 2)), sk.AdaptivePool3d("avg", output_size=(2, 2, 3))]
)
def test_a_window_of_many_rows_stays_accurate(op):
    x = np.full((120, 120, 4), 0.1, "float32")
    np.testing.assert_allclose(run(op, x, layout="DHW"), x.flat[0], rtol=1e-5)


def test_a_dot_product_needs_no_copy_of_its_operands():
    x, y = abs(normal(10**6)), abs(normal(10**6, seed=1))
    workload = record(lambda x, y: [x @ y], x, y).compile()
    np.testing.assert_allclose(workload(x, y), x.astype("float64") @ y, rtol=1e-5)
    (step,) = workload.program.steps
    assert workload.program.arena_bytes + step.code.scratch_bytes < 10_000


def test_an_unmixed_pool_follows_a_convolution_in_its_kernel():
    x, w = normal((2, 12, 12, 8), "float16"), normal((20, 8, 1, 1), "float16", seed=1)
    options = {"mixed_precision": False}
    pool = sk.Pool2d("avg", 2, **options)
    workload = record(lambda x: [pool(sk.Conv2d()(x, w))], x, layout="NHWC").compile()
    assert len(workload.kernels) == 1
    convolved = run(lambda x: sk.Conv2d()(x, w), x, layout="NHWC")
    expected = reference.pool(convolved, "NHWC", "avg", 2, **options)
    np.testing.assert_array_equal(workload(x), expected)


@pytest.mark.parametrize("constant", [True, False])
def test_weights_shared_over_a_batch_are_packed_once(constant):
    x, w = normal((50, 4, 5, 32)), normal((4, 32, 16), seed=1)
    arrays = (x,) if constant else (x, w)
    workload = record(lambda x, given=w: [x @ given], *arrays).compile()
    np.testing.assert_allclose(workload(*arrays), x @ w, atol=1e-4)
    held = sum(each.nbytes for each in workload.program.constants)
    assert held + workload.program.arena_bytes == w.nbytes


@pytest.mark.slow
def test_a_long_index_table_is_not_printed():
    x = normal((1, 20_000))
    workload = record(lambda x: [sk.resize(x, (30_001,))], x, layout="CW").compile()
    assert len(workload.source) < 20_000
    np.testing.assert_allclose(workload(x), reference.resize(x, "CW", (30_001,)), atol=1e-5)


def test_a_huge_window_is_cut_into_tiles():
    x = normal((2000, 900))
    workload = record(lambda x: [sk.Pool2d("max", 301, stride=1)(x)], x, layout="HW").compile()
    assert workload.program.steps[0].code.scratch_bytes < x.nbytes / 2
    down = reference.pool(x, "HW", "max", (301, 1), stride=1)
    np.testing.assert_array_equal(
        workload(x), reference.pool(down, "HW", "max", (1, 301), stride=1)
    )


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="needs a long double")
def test_float64_resize_weights_keep_their_precision_far_along_an_axis():
    x = normal((3, 260), "float64")
    resized = run(lambda x: sk.resize(x, (131,)), x, layout="CW")
    np.testing.assert_allclose(resized, reference.resize(x, "CW", (131,)), rtol=0, atol=2e-15)
