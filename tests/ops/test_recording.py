"""Sketches, tensors and descriptions."""

import dataclasses
import inspect

import numpy as np
import pytest

import sketch as sk
from tests.ops.support import run


@pytest.fixture
def sketch():
    return sk.WorkloadSketch()


@pytest.fixture
def x(sketch):
    return sketch.input((2, 8, 6, 4), "float32", layout="NHWC", name="x")


def test_tensor_info_is_a_normalised_value():
    info = sk.TensorInfo([np.int64(2), 3], ">f4", "hw")
    assert (info.shape, info.dtype, info.layout) == ((2, 3), np.dtype("float32"), "HW")
    assert {info} == {sk.TensorInfo((2, 3), np.float32, "HW")}
    with pytest.raises(dataclasses.FrozenInstanceError):
        info.shape = ()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (((2, -1), "float32"), "lengths of 0 or more"),
        (((2, None), "float32"), "fixed lengths"),
        (((2.0,), "float32"), "fixed lengths"),
        (((2,), "float33"), "not a type"),
        (((2,), "complex64"), "complex64 is not supported"),
        (((2, 3), "float32", "NCHW"), "names 4 axes"),
        (((2, 3), "float32", "XY"), "CW, WC, HW"),
        (((2,), "float32", None, 7), "name=7"),
        (((2,), "float32", None, "x"), "another input is named 'x'"),
    ],
)
def test_bad_input_is_refused(sketch, x, arguments, words):
    with pytest.raises(sk.ValidationError, match=words):
        sketch.input(*arguments)
    assert list(sketch.inputs) == ["x"]


def test_default_names_avoid_taken_ones(sketch):
    sketch.input(1, "int8", name="input1")
    y = sketch.input(1, "int8")
    sketch.output(y)
    sketch.output(y, "input1")
    assert list(sketch.inputs) == ["input1", "input2"]
    assert list(sketch.outputs) == ["output0", "input1"]


def test_validating_and_failing_record_nothing(sketch, x):
    before = repr(sketch)
    pool = sk.Pool2d("avg", size=3, stride=2, pad=1)
    assert sketch.validate_op(pool, x).output == sk.TensorInfo((2, 4, 3, 4), "float32", "NHWC")
    status = sketch.validate_op(sk.Pool2d("max", 9), x)
    with pytest.raises(sk.ValidationError) as refusal:
        sketch.create_op(sk.Pool2d("max", 9), x)
    assert not status and status.output is None
    assert str(refusal.value) == status.reason
    assert repr(sketch) == before


def test_every_way_to_name_an_op(sketch, x):
    pooled = sk.Pool2d("max", 2)(x).info
    assert sketch.create_op(sk.Pool2d, x, kind="MAX", size=[2, 2]).info == pooled
    assert sketch.create_op(sk.Pool2d("max", 3), x, size=2).info == pooled
    assert sketch.create_op(np.minimum, x, 1).info == x.info
    assert sketch.create_op(np.abs, x).info == x.info
    assert sketch.create_op(sk.softmax, x, axis=1).info == x.info
    joined = sk.concatenate([x, x], 3).info
    assert sk.is_supported_op(sk.concatenate, x.info, x.info, axis=3).output == joined
    assert str(inspect.signature(sk.softmax)) == "(x, axis=-1)"


def test_tensors_stay_in_their_sketch(sketch, x):
    stranger = sk.WorkloadSketch().input(x.shape, x.dtype)
    for attempt in (lambda: x + stranger, lambda: sketch.output(stranger)):
        with pytest.raises(sk.ValidationError, match="another sketch"):
            attempt()
    with pytest.raises(sk.ValidationError, match="describes a tensor"):
        sketch.create_op(sk.relu, x.info)
    with pytest.raises(sk.ValidationError, match="no operand is a Tensor"):
        sk.relu(np.ones(3))


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda x: 1 if x > 0 else 0, "where"),
        (lambda x: np.asarray(x), "no elements"),
        (lambda x: float(x), "no elements"),
        (lambda x: x.__setitem__(0, 1), "cannot be assigned"),
        (lambda x: x[x > 0], "cannot be an index"),
        (lambda x: np.spacing(x), "numpy.spacing is not supported"),
        (lambda x: np.unique(x), "numpy.unique is not supported"),
        (lambda x: np.linalg.det(x), "numpy.linalg.det is not supported"),
        (lambda x: np.add.reduceat(x, [0]), "numpy.add.reduceat is not supported"),
        (lambda x: np.add(x, 1, order="F"), "order= is not supported"),
        (lambda x: np.add(x, 1, out=np.empty(x.shape)), "out= is not supported"),
        (lambda x: np.sort(x, order="a"), "numpy.sort: .*order"),
        (lambda x: x + "1", "not a Tensor, an array"),
        (lambda x: x + np.ma.ones(4), "masked array"),
        (lambda x: x + 1j, "complex128 is not supported"),
    ],
)
def test_misused_tensor_says_why(x, misuse, words):
    with pytest.raises(sk.ValidationError, match=words):
        misuse(x)


@pytest.mark.parametrize(
    ("function", "layout"),
    [
        (lambda x: x * np.ones(4, "float32"), "NHWC"),
        (lambda x: x[0, 0].with_layout("WC") + x, "NHWC"),
        (lambda x: x[0, 0].with_layout("WC") + x.with_layout(None), None),
        (lambda x: x.transpose(0, 3, 1, 2), "NCHW"),
        (lambda x: x.transpose(0, 2, 1, 3), None),
        (lambda x: x.to_layout("NCHW"), "NCHW"),
        (lambda x: x.reshape(x.shape), None),
        (lambda x: x @ np.ones((4, 4), "float32"), None),
        (lambda x: x.sum(1, keepdims=True), "NHWC"),
        (lambda x: x.sum(1), None),
        (lambda x: x[:, ::2], "NHWC"),
        (lambda x: x[..., [2, 1, 0]], "NHWC"),
        (lambda x: x[0, :, None], None),
        (lambda x: sk.pad(sk.softmax(x), 1), "NHWC"),
        (lambda x: sk.concatenate([x.with_layout(None), x]), "NHWC"),
    ],
)
def test_layout_of_result(x, function, layout):
    assert function(x).layout == layout


def test_layouts_agree_at_the_right(sketch, x):
    plane = sketch.input((1, 1), "float32", "HW")
    assert (x.to_layout("NCHW") + plane).layout == "NCHW"
    with pytest.raises(sk.ValidationError, match="NHWC and HW do not agree"):
        x + plane


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 1.5}, {"fuse": "no"}, {"tune": None}, {"target": "sse"}]
)
def test_bad_compile_option(sketch, x, options):
    sketch.output(x + 1)
    with pytest.raises(sk.ValidationError, match=f"compile: {next(iter(options))}="):
        sketch.compile(**options)


def test_compile_needs_an_output(sketch, x):
    with pytest.raises(sk.ValidationError, match="no output"):
        sketch.compile()


def test_constants_are_copied():
    def add_then_spoil(x):
        offsets = np.arange(6, dtype=">i4")[::2]
        y = x + offsets
        offsets[:] = -1
        return y

    assert run(add_then_spoil, np.ones(3, "int32")).tolist() == [1, 3, 5]


def test_an_op_given_lists_is_hashable():
    assert {sk.Pool2d("max", [2, 3], pad=[[0, 1], 0]): 1}[sk.Pool2d("max", (2, 3), pad=((0, 1), 0))]


def test_clip_takes_both_of_numpys_spellings():
    sketch = sk.WorkloadSketch()
    sketch.output(sk.clip(sketch.input(3, "int32", name="x"), a_min=0, a_max=1))
    run = sketch.compile()
    assert run(np.int32([-5, 1, 7])).tolist() == [0, 1, 1]
    with pytest.raises(sk.ValidationError, match=r"run\({'x': array}\)"):
        run(x=np.int32([1, 2, 3]))


def test_a_byte_swapped_constant_is_not_taken_for_another():
    first = np.zeros(2048, ">i4")
    first[1] = 1
    second = first.byteswap()
    result = run(lambda x: x + first + second, np.zeros(2048, "int32"))
    assert result[1] == 1 + 2**24
