"""The test suites of OpenVINO, Arm Compute Library and MindSpore AKG, in this project's terms."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import sketch as sk
from tests import reference
from tests.ops.support import assert_like_numpy, record, run, run_all
from tests.porting.page import checks

OPENVINO = json.loads((Path(__file__).parents[1] / "data" / "openvino.json").read_text())


@pytest.mark.parametrize("case", OPENVINO, ids=lambda case: case["name"])
def test_openvino(case):
    *inputs, expected = (
        np.array(each["values"], "float32").reshape(each["shape"])
        for each in (*case["inputs"], case["expected"])
    )
    actual = run(getattr(sk, case["op"])(**case["attributes"]), *inputs, layout=case["layout"])
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6, strict=True)

    # These answers vouch for the references too.
    function = reference.pool if "Pool" in case["op"] else reference.conv_transpose
    plain = function(inputs[0], case["layout"], *inputs[1:], **case["attributes"])
    np.testing.assert_allclose(plain, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "kind", "size", "with_acl", "by_default"),
    [
        ((1, 13, 27, 2), "qasymm8", "NHWC", "l2", 3, False, False),
        ((1, 13, 15, 5), "float32", "NHWC", "avg", (13, 15), True, True),
        ((1, 13, 13, 5), "qasymm8", "NHWC", "avg", 2, False, False),
        ((1, 13, 13, 5), "float32", "NHWC", "avg", 13, True, True),
        ((1, 5, 13, 13), "float32", "NCHW", "avg", 13, False, True),
    ],
)
def test_arm_validation(shape, dtype, layout, kind, size, with_acl, by_default):
    pool = sk.Pool2d(kind, size, stride=1, mixed_precision=False)
    info = sk.TensorInfo(shape, dtype, layout)
    assert bool(sk.is_supported_op(pool, info, profile="acl")) == with_acl
    assert bool(sk.is_supported_op(pool, info)) == by_default


SMALL_WINDOWS = [
    {"kind": kind, "size": size, "stride": stride}
    for kind, size, stride in itertools.product(["max", "avg"], [2, 3], [(1, 1), (1, 2), (7, 5)])
]
GLOBAL = [{"kind": kind, "size": "global"} for kind in ("max", "avg")]
ARM_RUNS = [
    *((shape, SMALL_WINDOWS) for shape in [(1, 11, 13, 1), (1, 16, 16, 1), (1, 26, 24, 5),
        (2, 7, 7, 17), (4, 13, 27, 2), (5, 7, 8, 5), (4, 131, 582, 1)]),
    *((shape, GLOBAL) for shape in [(1, 13, 27, 2), (4, 13, 27, 2), (1, 37, 79, 11),
        (4, 37, 79, 11)]),
    ((1, 3, 2, 4), [{"kind": "avg", "size": 2, "stride": 3}]),
    ((2, 52, 60, 3), [{"kind": "avg", "size": 100, "stride": 5, "pad": 50}]),
    ((1, 14, 14, 832), [{"kind": "max", "size": 2, "stride": 1}]),
    ((1, 112, 112, 32), [{"kind": "max", "size": 3, "stride": 2, "pad": ((0, 1), (0, 1))}]),
]  # fmt: skip


@pytest.mark.parametrize(("shape", "pools"), ARM_RUNS, ids=[str(each[0]) for each in ARM_RUNS])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [("float32", 0.001), pytest.param("float16", 0.01, marks=pytest.mark.slow)],
)
def test_arm_runs(shape, pools, dtype, tolerance):
    x = np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)
    settings = list(itertools.product(pools, [True, False]))
    results = run_all(
        lambda x: [sk.Pool2d(**each, mixed_precision=mixed)(x) for each, mixed in settings],
        x,
        layout="NHWC",
    )
    for actual, (each, _) in zip(results, settings, strict=True):
        expected = reference.pool(x, "NHWC", **each)
        assert (actual.shape, actual.dtype) == (expected.shape, dtype)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=str(each))


@pytest.mark.parametrize(
    ("shape", "fill", "unmixed"), [((1, 37, 79, 3), 1, 0.70), ((1, 2, 2, 3), 30000, np.inf)]
)
def test_the_two_precisions_differ(shape, fill, unmixed):
    mixed, plain = run_all(
        lambda x: [sk.Pool2d("avg", "global", mixed_precision=each)(x) for each in (True, False)],
        np.full(shape, fill, "float16"),
        layout="NHWC",
    )
    assert (mixed == fill).all()
    np.testing.assert_allclose(plain, unmixed, atol=0.005)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_akg_average_pooling(dtype):
    x = np.random.default_rng(0).normal(1, 0.1, (2, 3, 15, 16, 16)).astype(dtype)
    pools = [
        {"size": size, "stride": stride, "pad": pad, "exclude_padding": False}
        for size, stride, pad in [(3, 2, "SAME"), (4, 3, "VALID"), ((2, 3), 1, ((1, 0), (2, 1)))]
    ]
    results = run_all(lambda x: [sk.Pool2d("avg", **p)(x) for p in pools], x, layout="NC1HWC0")
    for actual, each in zip(results, pools, strict=True):
        pad = each["pad"].lower() if isinstance(each["pad"], str) else each["pad"]
        expected = reference.pool(x, "NC1HWC0", "avg", **{**each, "pad": pad})
        np.testing.assert_allclose(actual, expected, rtol=5e-3, atol=5e-3)


@checks("MindSpore AKG", "minimum")
@pytest.mark.parametrize("dtype", ["float16", "float32", "int32", "int8", "uint8"])
def test_akg_minimum(row, dtype):
    numbers = np.random.default_rng(0)
    low = 0 if dtype == "uint8" else -100
    a, b = (numbers.uniform(low, 100, shape).astype(dtype) for shape in [(4, 1, 67), (5, 67)])
    assert_like_numpy(lambda a, b: [getattr(np, row.ours)(a, b)], a, b)


@pytest.mark.slow
@checks("MindSpore AKG", "Building for tuning")
def test_akg_ops_can_be_tuned(row):
    x = np.random.default_rng(0).normal(1, 0.1, (2, 3, 30, 32, 16)).astype("float16")
    pool = sk.Pool2d("avg", 3, stride=2, pad="SAME", exclude_padding=False)
    s = record(lambda x: [pool(x), np.minimum(x, x[0])], x, layout="NC1HWC0")
    plain, tuned = s.compile()(x), eval(row.ours, {"compile": s.compile})(x)
    assert [each.tobytes() for each in tuned] == [each.tobytes() for each in plain]
