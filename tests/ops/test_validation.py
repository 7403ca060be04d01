"""What validate_op accepts, and what it says of the rest."""

import dataclasses
import inspect
import random

import numpy as np
import pytest

import sketch as sk


def info(shape, dtype="float32", layout=None):
    return sk.TensorInfo(shape, dtype, layout)


IMAGE = info((1, 4, 3, 3), layout="NCHW")
WEIGHTS = info((6, 4, 3, 3))
MATRIX = info((2, 3))


def test_reason_names_op_value_rule_and_way_out():
    assert sk.is_supported_op(sk.Pool2d("max", 5), IMAGE).reason == (
        'Pool2d: window 5x5 does not fit input 3x3 with pad 0; use pad=1, pad="same" or '
        'size="global"'
    )


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "words"),
    [
        (sk.Pool2d("median", 2), [IMAGE], {}, "kind='median' must be one of 'max'"),
        (sk.Pool2d("max", 0), [IMAGE], {}, "size=0"),
        (sk.Pool2d("max", (2, 2, 2)), [IMAGE], {}, "each of the 2 axes"),
        (sk.Pool2d("max", 2, pad=1), [IMAGE], {}, "needs a stride"),
        (sk.Pool2d("max", 2, pad="same"), [IMAGE], {}, "needs a stride"),
        (sk.Pool2d("max", 2, stride=1, pad=-1), [IMAGE], {}, "pad=-1"),
        (sk.Pool1d("max", 2, stride=1, pad=(0, 1)), [info(5, layout="W")], {}, "((0, 1),)"),
        (sk.Pool2d("max", "global", pad=1), [IMAGE], {}, 'with size="global"'),
        (sk.Pool2d("avg", 2), [info((4, 4), "uint8", "HW")], {}, "cast first"),
        (sk.Pool2d("max", 2), [info((1, 4, 4, 4))], {}, "has no layout"),
        (sk.Pool3d("max", 2), [IMAGE], {}, "2 spatial axes, not 3"),
        (sk.Pool2d("max", 2), [info((0, 4), layout="HW")], {}, "empty spatial axis"),
        (sk.Pool2d("max", 2), [IMAGE, IMAGE], {}, "too many"),
        (sk.AdaptivePool2d("avg", output_size=0), [IMAGE], {}, "output_size=0"),
        (sk.Conv2d(), [IMAGE], {}, "'weights'"),
        (sk.Conv2d(), [IMAGE, info((6, 4, 3, 3), "float64")], {}, "share one type"),
        (sk.Conv2d(), [info((1, 4, 3, 3), "int8", "NCHW"), WEIGHTS], {}, "float type"),
        (sk.add, [MATRIX, info((2,))], {}, "(2, 3) and (2,) do not broadcast"),
        (sk.add, [info(2, "uint8"), 256], {}, "256 does not fit uint8"),
        (sk.subtract, [info(2, bool)] * 2, {}, "use ~ and ^ on masks"),
        (sk.bitwise_and, [MATRIX, MATRIX], {}, "not defined for float32"),
        (sk.power, [info(2, "int32"), -1], {}, "negative power"),
        (sk.relu, [info(2, "qasymm8")], {}, "quantized"),
        (sk.Cast("qasymm8"), [MATRIX], {}, "quantized"),
        (sk.gelu, [MATRIX], {"approximate": "erf"}, "'none', 'tanh'"),
        (sk.softmax, [MATRIX], {"dim": 1}, "softmax(x, axis=-1)"),
        (sk.softmax, [MATRIX], {"axis": 2}, "from -2 to 1"),
        (sk.sum, [MATRIX], {"axis": (0, -2)}, "repeats"),
        (sk.max, [info((0, 3))], {}, "no maximum"),
        (sk.matmul, [MATRIX, MATRIX], {}, "3 columns against 2 rows"),
        (sk.reshape, [MATRIX], {"shape": (4, -1)}, "6 elements"),
        (sk.transpose, [MATRIX], {"axes": (0,)}, "permutation"),
        (sk.concatenate, [MATRIX, info((3, 2))], {}, "every axis but 0"),
        (sk.pad, [MATRIX], {"pad_width": -1}, "pad_width=-1"),
        (sk.take, [MATRIX], {"indices": [3], "axis": 1}, "out of range"),
        (sk.resize, [MATRIX], {"size": 4}, "has no layout"),
        (sk.resize, [info((2, 2), "bool", "HW")], {"size": 4}, "cast first"),
    ],
)
def test_refusal(op, operands, attributes, words):
    status = sk.is_supported_op(op, *operands, **attributes)
    assert not status
    assert status.reason.startswith(f"{op.name}: ") and words in status.reason


@pytest.mark.parametrize(
    ("op", "weights", "bias"),
    [
        (sk.Conv2d(), (6, 5, 3, 3), None),
        (sk.Conv2d(groups=3), (6, 1, 3, 3), None),
        (sk.Conv2d(groups=4), (6, 1, 3, 3), None),
        (sk.Conv2d(), (6, 4, 3), None),
        (sk.Conv2d(), (6, 4, 3, 3), info(4)),
        (sk.Conv2d(), (6, 4, 5, 5), None),
        (sk.Conv2d(), (6, 4, 0, 1), None),
        (sk.ConvTranspose2d(), (6, 4, 3, 3), None),
        (sk.ConvTranspose2d(groups=3), (4, 1, 3, 3), None),
        (sk.ConvTranspose2d(groups=4), (2, 2, 1, 3, 3), None),
        (sk.ConvTranspose2d(pad=3), (4, 1, 3, 3), None),
        (sk.ConvTranspose2d(), (4, 2, 3, 3), info(4)),
    ],
)
def test_convolution_refusal_shows_both_shapes(op, weights, bias):
    reason = sk.is_supported_op(op, IMAGE, info(weights), bias).reason
    assert str(IMAGE.shape) in reason and str(weights) in reason


@pytest.mark.parametrize(
    ("length", "attributes", "outputs"),
    [
        (7, {}, 3),
        (7, {"rounding": "ceil"}, 4),
        (5, {"stride": 2, "pad": 1, "rounding": "ceil"}, 3),
        (5, {"stride": 2, "pad": 1, "rounding": "ceil_keep"}, 4),
        (7, {"stride": 3, "pad": "same", "rounding": "ceil_keep"}, 3),
        (7, {"stride": 1, "dilation": 4}, 3),
        (1, {"stride": 1, "pad": 5}, 10),
        (1, {"rounding": "ceil"}, 1),
    ],
)
def test_pooled_length(length, attributes, outputs):
    status = sk.is_supported_op(sk.Pool1d("max", 2, **attributes), info(length, layout="W"))
    assert status.output.shape == (outputs,)


NHWC = info((1, 8, 8, 4), layout="NHWC")


@pytest.mark.parametrize(
    ("op", "operands", "accepted"),
    [
        (sk.Pool2d("MAX", 2), [NHWC], True),
        (sk.Pool2d("min", 2), [NHWC], False),
        (sk.Pool2d("max", 2, rounding="ceil"), [NHWC], False),
        (sk.Pool2d("max", 2, dilation=(1, 2)), [NHWC], False),
        (sk.Pool2d("avg", 2, exclude_padding=False), [NHWC], False),
        (sk.Pool2d("max", 2), [info(NHWC.shape, "uint8", "NHWC")], False),
        (sk.Conv2d(), [NHWC, WEIGHTS], True),
        (sk.Conv2d(groups=4), [NHWC, info((8, 1, 3, 3))], True),
        (sk.Conv2d(groups=2), [NHWC, info((8, 2, 3, 3))], False),
        (sk.Conv2d(), [IMAGE, WEIGHTS], False),
        (sk.add, [NHWC, 1], True),
        (sk.clip, [NHWC, 0, None], True),
        (sk.divide, [NHWC, 2], False),
        (sk.Cast("float16"), [NHWC], True),
        (sk.Cast("int32"), [NHWC], False),
    ],
)
def test_acl_profile(op, operands, accepted):
    default = sk.is_supported_op(op, *operands)
    status = sk.WorkloadSketch(profile="acl").validate_op(op, *operands)
    assert default
    assert status == default if accepted else 'profile "acl"' in status.reason


def test_unknown_profile():
    assert "profile='arm'" in sk.is_supported_op(sk.relu, NHWC, profile="arm").reason
    with pytest.raises(sk.ValidationError, match="'acl'"):
        sk.WorkloadSketch(profile="arm")


def _looped_list():
    looped = []
    looped.append(looped)
    return looped


JUNK = [
    None, True, -1, 0, 1, 2, 10**5000, -(2**63), 2**63, 0.5, 1e300, 1e-320, float("nan"),
    float("inf"), 1j, "", "global", "same", "nearest", "tf_crop_and_resize", "\0", "i4,(", b"max",
    (), [], (1, 2), [[1, 2], [3]], ((0, 1), (1, 0)), (None, None), ("a", "b"), {}, {1: 2}, {1},
    object(), object, int, len, Ellipsis, slice(0, 0.5), range(10**30), iter([1]), _looped_list(),
    np.array([1, 2]), np.array([[0.5]]), np.array(2), np.array(["a"]), np.zeros((0, 2)),
    np.float16(2), np.longdouble(1), np.datetime64("2020"), np.dtype("U3"), MATRIX, sk.relu,
    sk.Pool2d, sk.WorkloadSketch().input(2, "int64"),
]  # fmt: skip
PUBLIC_OPS = [
    getattr(sk, name)
    for name in sk.__all__
    if name not in ("jit", "from_onnx", "Workload") and hasattr(getattr(sk, name), "lower")
]
VALID_ATTRIBUTES = {"kind": "max", "size": 2, "output_size": 2, "dtype": "float16", "shape": -1,
                    "pad_width": 1, "indices": [0], "axis": 0, "stride": 1}  # fmt: skip
OPERAND_NAMES = {"x", "x1", "x2", "a", "y", "array", "condition", "min", "max", "weights"}


def valid_arguments(op, planar="NCHW"):
    """Every parameter's name, and arguments that reach as deep into the op as can be."""
    if dataclasses.is_dataclass(op):
        names = [field.name for field in dataclasses.fields(op)]
        names += ["x", "weights", "bias"] if "Conv" in op.name else ["x"]
    else:
        names = list(inspect.signature(op).parameters)
    layout = {"1d": "NCW", "3d": "NCDHW"}.get(op.name[-2:], planar)
    x = info((3,) * len(layout), layout=layout)
    known = {**dict.fromkeys(OPERAND_NAMES, x), "arrays": [x, x], **VALID_ATTRIBUTES}
    return names, {name: known[name] for name in names if name in known}


@pytest.mark.parametrize("op", PUBLIC_OPS, ids=lambda op: op.name)
def test_junk_gives_a_status(op):
    names, valid = valid_arguments(op)
    chooser = random.Random(0)
    changes = [{name: junk} for name in names for junk in JUNK]
    changes += [{name: [junk] * 2} for name in names for junk in JUNK]
    changes += [dict(zip(chooser.choices(names, k=3), chooser.choices(JUNK, k=3), strict=True))
                for _ in range(30)]  # fmt: skip
    for change in changes:
        status = sk.is_supported_op(op, **{**valid, **change})
        assert bool(status) != bool(status.reason)
        assert len(status.reason) < 1000


def test_junk_as_an_op_or_an_index():
    x = sk.WorkloadSketch().input((3, 3), "float32")
    for junk in JUNK:
        assert junk is sk.relu or not sk.is_supported_op(junk, MATRIX)
        for key in (junk, (junk, junk), slice(junk, None), slice(None, None, junk)):
            try:
                assert x[key].dtype == x.dtype
            except sk.ValidationError as error:
                assert str(error).startswith(("slice: ", "gather: "))


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        (sk.relu, [info((1,) * 17)], {}),
        (sk.expand_dims, [info((1,) * 16)], {"axis": 0}),
        (sk.relu, [info((2**21, 2**20))], {}),
        (sk.add, [info((2**30, 1)), info(2**30)], {}),
        (sk.add, [MATRIX, np.broadcast_to(np.float32(0), (2**41, 1, 1))], {}),
        (sk.Pool2d("max", 5000, stride=1, pad=2500), [IMAGE], {}),
        (sk.Pool2d("max", 3, stride=1, dilation=2**24, pad="same"), [IMAGE], {}),
        (sk.Pool2d("max", 2, stride=2**40), [IMAGE], {}),
        (
            sk.ConvTranspose2d(stride=300),
            [IMAGE, info((IMAGE.shape[IMAGE.layout.index("C")], 1, 2, 2))],
            {},
        ),
        (sk.pad, [IMAGE], {"pad_width": 2**20}),
        (sk.resize, [IMAGE], {"size": 2**30}),
    ],
)
def test_limits(op, operands, attributes):
    assert "past the limit" in sk.is_supported_op(op, *operands, **attributes).reason


def test_limit_on_graph_size():
    sketch = sk.WorkloadSketch()
    for _ in range(100_000):
        x = sketch.input((), "int8")
    assert "limit of 100000" in sketch.validate_op(sk.relu, x).reason
    with pytest.raises(sk.ValidationError, match="limit of 100000"):
        sk.relu(x)
