"""profile="acl" beyond its table. The verdicts are read from Arm Compute Library 24.11's source."""

import copy
import pickle

import numpy as np
import pytest

import sketch as sk
from sketch.ops import acl_chain
from sketch.ops.base import op_named
from sketch.ops.profiles import PROFILES
from tests.ops.test_validation import JUNK, NHWC, WEIGHTS, info, valid_arguments
from tests.strict import strict_jit

pytestmark = pytest.mark.filterwarnings("error")

POOL = sk.Pool2d("max", 2)
HALF = info(NHWC.shape, "float16", "NHWC")
BATCH = info((2, 8, 8, 4), layout="NHWC")
NEAREST = {"size": 4, "mode": "nearest"}

# An op, its operands and attributes, and a part of the reason against it, if there is one.
ALONE = [
    (sk.Pool2d("max", 2, stride=1, pad=1), [NHWC], {}, None),
    (sk.Pool2d("avg", 100, stride=5, pad=50), [info((2, 52, 60, 3), layout="NHWC")], {}, None),
    (sk.Pool2d("max", 3, stride=2, pad=((0, 1), (0, 1))), [NHWC], {}, None),
    (sk.Pool2d("avg", 1, stride=3, pad="same"), [NHWC], {}, None),
    (sk.Pool2d("avg", "global"), [NHWC], {}, None),
    (sk.Pool2d("max", (3, 2), stride=1, pad=(2, 1)), [NHWC], {}, None),
    (sk.Pool2d("max", (3, 2), stride=1, pad=(1, 2)), [NHWC], {}, "a whole 3x2 window"),
    (sk.Pool2d("avg", 2, stride=1), [NHWC], {"pad": ((0, 2), 0)}, "a whole 2x2 window"),
    (sk.Pool2d, [NHWC], {"kind": "max", "size": 2}, None),
    (sk.Conv2d, [NHWC, WEIGHTS], {}, None),
    (POOL, [info((0, 8, 8, 4), layout="NHWC")], {}, "empty shape (0, 8, 8, 4)"),
    (sk.Conv2d(stride=2, pad=5), [NHWC, WEIGHTS, info(6)], {}, None),
    (sk.Conv2d(dilation=2), [NHWC, WEIGHTS], {}, "dilation 2x2"),
    (sk.Conv2d(dilation=(2, 1)), [NHWC, info((6, 4, 1, 3))], {}, None),
    (sk.Conv2d(dilation=2, groups=4), [NHWC, info((8, 1, 3, 3))], {}, None),
    (sk.Conv2d(dilation=2), [info((1, 8, 8, 1), layout="NHWC"), info((2, 1, 3, 3))], {}, None),
    (sk.Cast("float16"), [NHWC], {}, None),
    (sk.Cast("float32"), [NHWC], {}, "float32 to itself"),
    (sk.add, [NHWC, HALF], {}, "float16 mixed with float32"),
    (sk.subtract, [HALF, NHWC], {}, "float16 mixed with float32"),
    (sk.multiply, [HALF, np.float32(2)], {}, "float16 mixed with float32"),
    (sk.multiply, [HALF, 0.5], {}, None),
    (sk.subtract, [1, BATCH], {}, None),
    (sk.add, [NHWC, info(4)], {}, None),
    (sk.add, [info((8, 8, 1)), NHWC], {}, None),
    (sk.add, [NHWC, info(())], {}, None),
    (sk.add, [BATCH, info((2, 1, 1, 4))], {}, None),
    (sk.add, [BATCH, info(4)], {}, "an axis before the last three"),
    (sk.multiply, [NHWC, BATCH], {}, "an axis before the last three"),
    (sk.add, [NHWC, info((8, 4))], {}, "only one of axes -3 and -2"),
    (sk.subtract, [info((8, 1, 4)), NHWC], {}, "only one of axes -3 and -2"),
    (sk.add, [info((5, 4)), info(4)], {}, "only one of axes -3 and -2"),
    (sk.add, [info((8, 8, 1)), info(4)], {}, "both operands"),
    (sk.clip, [HALF, 0, 6], {}, None),
    (sk.clip, [NHWC, None, np.float32(-1)], {}, None),
    (sk.clip, [NHWC, 2, 2], {}, None),
    (sk.clip, [NHWC], {"min": 6, "max": 0}, "max 0 below min 6"),
    (sk.clip, [NHWC, info(())], {}, "as a bound"),
    (sk.clip, [NHWC, 0, np.ones(4, "float32")], {}, "as a bound"),
    (sk.clip, [HALF, np.float32(0)], {}, "float16 mixed with float32"),
    (sk.tanh, [info((1, 2, 2, 2, 2, 2, 2))], {}, None),
    (sk.sigmoid, [info((2,) * 7)], {}, "more than 6 axes"),
    (sk.sigmoid, [info((3, 0))], {}, "empty shape"),
    (sk.matmul, [info((2, 3, 4)), info((2, 4, 5))], {}, None),
    (sk.matmul, [info((1, 3, 4)), info((4, 5))], {}, None),
    (sk.matmul, [info((2, 3, 4)), info((4, 5))], {}, "batches differ"),
    (sk.matmul, [info((2, 1, 3, 4)), info((2, 4, 5))], {}, "batches differ"),
    (sk.matmul, [info((3, 4), "float16"), info((4, 5))], {}, "float16 mixed with float32"),
    (sk.resize, [NHWC, (5, 11)], {"coordinates": "Align_Corners"}, None),
    (sk.resize, [NHWC], NEAREST, None),
    (sk.resize, [NHWC], {**NEAREST, "coordinates": "asymmetric", "rounding": "floor"}, None),
    (sk.resize, [NHWC], {**NEAREST, "coordinates": "asymmetric"}, "rounding round_prefer_floor"),
    (sk.resize, [NHWC], {**NEAREST, "rounding": "ceil"}, "rounding ceil"),
    (sk.resize, [NHWC, 4], {"coordinates": "tf_crop_and_resize"}, "tf_crop_and_resize"),
    (sk.resize, [info((1, 4, 8, 8), layout="NCHW"), 4], {}, "layout NCHW"),
    (sk.resize, [info((8, 8), layout="HW"), 4], {}, "layout HW"),
    (sk.resize, [NHWC, 4], {"antialias": True}, "antialias"),
    (sk.resize, [NHWC, 2], {"axes": [3]}, "only H and W"),
    (sk.softmax, [NHWC], {"axis": 1}, "axis 1"),
    (sk.softmax, [NHWC], {"axis": (2, 3)}, "axis (2, 3)"),
    (sk.softmax, [info((2,) * 5)], {}, "more than 4 axes"),
    (sk.softmax, [NHWC], {"axis": 3}, "no kernel"),
    (sk.reshape, [NHWC, -1], {}, "no kernel"),
    (sk.ops.with_layout, [NHWC, "NCHW"], {}, None),
]


def inputs_like(s, operands):
    return [
        s.input(each.shape, each.dtype, each.layout) if isinstance(each, sk.TensorInfo) else each
        for each in operands
    ]


def assert_verdict(s, reason, op, *operands, **attributes):
    """create_op does as validate_op says, and a refusal records nothing."""
    status, before = s.validate_op(op, *operands, **attributes), repr(s)
    if reason is None:
        result = s.create_op(op, *operands, **attributes)
        assert status.output == result.info
        return result
    assert not status and reason in status.reason
    assert status.reason.startswith(f'{op.name}: profile "acl" does not accept ')
    with pytest.raises(sk.ValidationError) as caught:
        s.create_op(op, *operands, **attributes)
    assert (str(caught.value), repr(s)) == (status.reason, before)
    return None


def stored_with_profile(s):
    """A pickle of `s` under the profile, with the misfits that release 0.2.0 let one record."""
    restore, (description,) = s.__reduce__()
    twin = restore({**description, "profile": "acl"})
    return twin, [sk.Tensor(twin, index) for index in range(len(description["steps"]))]


@pytest.mark.parametrize(("op", "operands", "attributes", "reason"), ALONE)
def test_an_op_alone(op, operands, attributes, reason):
    s = sk.WorkloadSketch("acl")
    status = sk.is_supported_op(op, *operands, profile="acl", **attributes)
    assert status == s.validate_op(op, *operands, **attributes)
    assert_verdict(s, reason, op, *inputs_like(s, operands), **attributes)
    unjudged = sk.is_supported_op(op, *operands, **attributes)
    assert unjudged and (reason or status == unjudged)


@pytest.mark.parametrize("name", PROFILES["acl"])
def test_junk_gives_a_status(name):
    op = op_named(name)
    names, valid = valid_arguments(op, "NHWC")
    for change in (
        {each: value} for each in names for junk in JUNK for value in (junk, [junk] * 2)
    ):
        status = sk.is_supported_op(op, profile="acl", **valid | change)
        assert status == sk.is_supported_op(op, **valid | change) or '"acl"' in status.reason


def started():
    s = sk.WorkloadSketch("acl")
    return s, *inputs_like(s, [NHWC])


LEADERS = {
    "pool": (POOL, []),
    "convolution": (sk.Conv2d(), [np.ones((4, 4, 1, 1), "float32")]),
    "depthwise": (sk.Conv2d(groups=4), [np.ones((4, 1, 1, 1), "float32")]),
    "resize": (sk.resize, [6]),
    "matmul": (sk.matmul, [np.ones((1, 8, 4, 4), "float32")]),
}


@pytest.mark.parametrize("second", LEADERS)
@pytest.mark.parametrize("first", [sk.tanh, sk.Pool2d("avg", 3, stride=1, pad=1)], ids=repr)
def test_only_elementwise_ops_follow_another(first, second):
    s, x = started()
    op, others = LEADERS[second]
    assert_verdict(s, f"after {first.name}", op, y := first(x), *others)
    assert_verdict(s, None, sk.sigmoid, y)


@pytest.mark.parametrize("first", LEADERS)
def test_a_chain_is_valid(first):
    s, x = started()
    op, others = LEADERS[first]
    y = assert_verdict(s, None, op, x, *others)
    s.output(y)
    y = assert_verdict(s, None, sk.subtract, s.input(y.shape, "float32"), y.with_layout(None))
    y = assert_verdict(s, None, sk.add, y, s.constant(np.ones(4, "float32")))
    s.output(sk.sigmoid(sk.tanh(sk.clip(y * 2, 0, 6))).astype("float16"))


@pytest.mark.parametrize(
    ("reason", "op", "operands"),
    [
        ("after Pool2d", POOL, lambda s, x, y: [x]),
        ("does not read the result of the Pool2d", sk.tanh, lambda s, x, y: [x]),
        ("result of Pool2d twice", sk.multiply, lambda s, x, y: [y, y]),
        ("result of Pool2d twice", sk.add, lambda s, x, y: [y, y.with_layout(None)]),
        ("Pool2d once tanh has followed", sk.add, lambda s, x, y: [sk.tanh(y), y]),
        ("Pool2d once tanh has followed", sk.sigmoid, lambda s, x, y: [sk.tanh(y), y][1:]),
        ("(1, 8, 8, 4) after Pool2d gave (1, 1, 1, 4)", sk.add, lambda s, x, y: [y, x]),
        ("layout NCHW after Pool2d gave NHWC", sk.tanh, lambda s, x, y: [y.with_layout("NCHW")]),
    ],
)
def test_what_breaks_a_chain(reason, op, operands):
    s, x = started()
    assert_verdict(s, reason, op, *operands(s, x, sk.Pool2d("avg", "global")(x)))


def test_nothing_follows_a_stored_softmax():
    s = sk.WorkloadSketch()
    sk.softmax(*inputs_like(s, [NHWC]))
    twin, (_, y) = stored_with_profile(s)
    assert_verdict(twin, "after softmax", sk.tanh, y)


def test_an_info_may_stand_for_the_last_result():
    s, x = started()
    y = POOL(x)
    assert s.validate_op(sk.add, y.info, y.info) and s.validate_op(sk.add, y, y.info)
    assert not s.validate_op(sk.tanh, x.info) and not s.validate_op(POOL, y.info)
    assert sk.is_supported_op(POOL, y, profile="acl")


def test_32_ops_and_outputs_fill_a_sketch():
    s, x = started()
    s.output(x := sk.tanh(x))
    for _ in range(30):
        x = assert_verdict(s, None, sk.tanh, x).with_layout("NHWC")
    with pytest.raises(sk.ValidationError, match=r"output: .* more than 32"):
        s.output(x)
    assert_verdict(s, "more than 32", sk.tanh, x)


def test_an_output_must_be_computed():
    s, x = started()
    s.output(POOL(x).with_layout(None))
    with pytest.raises(sk.ValidationError, match="no op computes"):
        s.output(x)
    assert len(s.outputs) == 1


def test_calling_an_op_raises_for_the_table_and_the_chain_alike():
    s, x = started()
    y, before = POOL(x), repr(s)
    with pytest.raises(sk.ValidationError, match="kind min; use max or avg"):
        sk.Pool2d("min", 2)(y)
    with pytest.raises(sk.ValidationError, match="after Pool2d"):
        POOL(y)
    assert repr(s) == before
    assert_verdict(s, None, sk.tanh, y)


def test_jit_refuses_what_does_not_fit():
    x = np.random.default_rng(0).random(NHWC.shape, "float32")
    with pytest.raises(sk.ValidationError, match="after Pool2d"):
        strict_jit(lambda x: POOL(POOL(x)) + 1, layout="NHWC", profile="acl")(x)
    once = strict_jit(lambda x: POOL(x) + 1, layout="NHWC", profile="acl")
    np.testing.assert_array_equal(once(x), x.reshape(1, 4, 2, 4, 2, 4).max((2, 4)) + 1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_restored_sketch_is_not_judged_again_but_judges_what_follows(clone):
    s = sk.WorkloadSketch()
    s.output(sk.tanh(POOL(POOL(*inputs_like(s, [NHWC])))))
    s, (x, _, y, z) = stored_with_profile(s)
    assert clone(s.compile())(np.zeros(x.shape, x.dtype)).shape == z.shape

    twin, y, z = clone((s, y, z))
    assert "after tanh" in twin.validate_op(POOL, z).reason
    assert "once tanh has followed" in twin.validate_op(sk.add, y, z).reason
    assert not twin.validate_op(sk.exp, z)
    assert_verdict(twin, "after sigmoid", POOL, assert_verdict(twin, None, sk.sigmoid, z))


@pytest.mark.parametrize(("profile", "most"), [(None, 0), ("acl", 2 * 30)])
def test_an_op_is_looked_at_twice_and_only_under_a_profile(profile, most, monkeypatch):
    looks, misfits = [], acl_chain.Chain._misfits
    monkeypatch.setattr(acl_chain.Chain, "_misfits", lambda *it: looks.append(0) or misfits(*it))
    x = sk.WorkloadSketch(profile).input(4, "float32")
    for _ in range(30):
        x = sk.tanh(x)
    assert most // 2 <= len(looks) <= most
