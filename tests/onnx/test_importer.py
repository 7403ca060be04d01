"""Names, shapes, compile-time arithmetic, refusals and the backend."""

import dis
import inspect
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import sketch as sk
from sketch.onnx import backend
from sketch.onnx.table import LOWERINGS
from tests.onnx.models import meaning, normal, parse, refusal

ADD = "(float[N,3] a, float[N,3] b) => (float[N,3] y) { y = Add(a, b) }"


def test_names_and_order_are_kept_whatever_they_hold():
    model = parse(
        "(float[3] b, float[3] unused, float[3] a, float[3] w) "
        "=> (float[3] z, float[3] y, float[3] a, float[3] w) { z = Sub(b, a) y = Identity(z) }",
        w=normal(3),
    )
    odd = {"b": '*/ "b"\n#error', "z": "../z:0 \u00e9\\", "unused": "0"}
    for value in (*model.graph.input, *model.graph.output):
        value.name = odd.get(value.name, value.name)
    for node in model.graph.node:
        node.name = "*/ }"
        for names in (node.input, node.output):
            names[:] = [odd.get(name, name) for name in names]
    workload = sk.from_onnx(model).compile()
    assert list(workload.inputs) == [odd["b"], "0", "a"]
    assert list(workload.outputs) == [odd["z"], "y", "a", "w"]
    b, a = normal(3, seed=1), normal(3, seed=2)
    np.testing.assert_array_equal(workload(b, b, a), [b - a, b - a, a, normal(3)])


def test_a_named_length_is_shared():
    assert sk.from_onnx(parse(ADD), {"b": [5, 3]}).compile().inputs["a"].shape == (5, 3)


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ({"c": (1, 3)}, "inputs are ['a', 'b']"),
        ({"a": (1, 4)}, "the model takes ('N', 3)"),
        ({"a": (3,)}, "the model takes ('N', 3)"),
        ({"a": (-1, 3)}, "fixed lengths"),
        ((1, 3), "must map input names"),
    ],
)
def test_bad_shapes(shapes, reason):
    assert reason in refusal(parse(ADD), shapes)


def test_exporters_shape_arithmetic():
    model = parse(
        """(float[N,C,H,W] x) => (float[?,?,?] y) {
            shape = Shape(x)
            zero = Constant<value_int = 0>()
            front = Constant<value_ints = [0]>()
            two = Constant<value_ints = [2]>()
            end = Constant<value_ints = [9223372036854775807]>()
            batch = Gather(shape, zero)
            batches = Unsqueeze(batch, front)
            plane = Slice(shape, two, end)
            area = ReduceProd(plane)
            real = Cast<to = 1>(area)
            half = Constant<value_float = 0.5>()
            scaled = Mul(real, half)
            floored = Floor(scaled)
            length = Cast<to = 7>(floored)
            rest = Neg(one)
            target = Concat<axis = 0>(batches, rest, length)
            y = Reshape(x, target)
        }""",
        one=np.array([1]),
    )
    x = normal(2, 3, 4, 5)
    result = meaning(model, x, shapes={"x": x.shape})
    np.testing.assert_array_equal(result, x.reshape(2, 6, 10), strict=True)


def test_unsorted_nodes_and_local_functions():
    model = parse(
        """(float[4] x) => (float[4] y) { y = custom.Twice(negated) negated = Neg(x) }
        <domain: "custom", opset_import: ["" : 22]> Twice (a) => (b) { b = Add(a, a) }"""
    )
    np.testing.assert_array_equal(meaning(model, normal(4)), -2 * normal(4))


def test_one_error_lists_every_unsupported_part():
    model = parse(
        """(float[1,1,4,4] x, string[2] words, int64[2] shape) => (float[?] y, int64[?] at) {
            [first] a = Bernoulli(x)
            [second] b = Resize<mode = "lanczos", antialias = 1>(a, , scales)
            [fine] c = Relu(b)
            [third] d = custom.Relu(c)
            e = Relu(d) at = NonZero(d)
            [fifth] f = Cast<to = 16>(e)
            [sixth] y = Reshape(f, shape)
        }""",
        scales=np.ones(4, np.float32),
    )
    lines = refusal(model).splitlines()
    expected = [
        ("7 parts", "cannot be compiled"),
        ("input 'words'", "string"),
        ("Bernoulli 'first'", "not supported"),
        ("Resize 'second'", "lanczos"),
        ("Relu 'third'", "custom"),
        ("NonZero 'at'", "the data decides the shape"),
        ("Cast 'fifth'", "bfloat16"),
        ("Reshape 'sixth'", "known at compile time"),
    ]
    for line, (part, reason) in zip(lines, expected, strict=True):
        assert part in line
        assert reason in line


def test_declared_shapes_let_the_check_continue_past_a_refusal():
    body = "a = Bernoulli(x) y = Transpose<perm = [1]>(a)"
    graph = f"(float[4] x) => (float[4] y) <float[4] a> {{ {body} }}"
    assert "Transpose 'y'" in refusal(parse(graph))


@pytest.mark.parametrize(
    ("body", "opset", "reason"),
    [
        ("y = Relu<alpha = 0.5>(x)", 22, "attribute 'alpha'"),
        ("y = AveragePool<kernel_shape = [2], dilations = [2]>(x)", 18, "attribute 'dilations'"),
        ("y = LeakyRelu<alpha = 1>(x)", 22, "must hold float"),
        ("y = MaxPool(x)", 22, "'kernel_shape' is required"),
        ("y = MaxPool<kernel_shape = [2], ceil_mode = 2>(x)", 22, "ceil_mode=2"),
        ('y = MaxPool<kernel_shape = [2], auto_pad = "SAME">(x)', 22, "auto_pad='SAME'"),
        ('y = MaxPool<kernel_shape = [2], auto_pad = "VALID", pads = [1, 1]>(x)', 22, "contradict"),
        ("y = MaxPool<kernel_shape = [9]>(x)", 22, "does not fit"),
        ("y = Conv<kernel_shape = [3]>(x, x)", 22, "contradicts weights"),
        ("y = BatchNormalization<training_mode = 1>(x, c, c, c, c)", 22, "training_mode"),
        ("y, m, v, sm, sv = BatchNormalization(x, c, c, c, c)", 9, "training mode"),
        ("t = Constant<value = bool {1}>() y = Dropout(x, , t)", 22, "training mode"),
        ('y = Constant<value_string = "a">()', 22, "'value_string' is not supported"),
        ("d = Cast<to = 11>(x) y = Add(x, d)", 22, "mix float32 and float64"),
        ("i = Cast<to = 6>(x) y = Sqrt(i)", 22, "is int32"),
        ("y = Cast<to = 6>(x)", 22, "declared float32"),
        ("y = Add(x)", 22, "at least 2"),
        ("y = Add(x, absent)", 22, "'absent'"),
        ("y = Neg(z) z = Neg(y)", 22, "its own result"),
        ("y = Neg(x) y = Abs(x)", 22, "two values"),
        ("y = Gelu(x)", 13, "newer opset"),
        ("y = Add(x, x)", 6, "oldest supported is 7"),
        ("y = Neg(x)", 999, "upgrade onnx"),
    ],
)
def test_refusals(body, opset, reason):
    model = parse(f"(float[1,2,4] x, float[2] c) => (float[?] y) {{ {body} }}", opset)
    assert reason in refusal(model)


def _names_read(code):
    names = set()
    for step in dis.get_instructions(code):
        if step.opname.startswith("LOAD_") or step.opname == "STORE_FAST_LOAD_FAST":
            names.update(step.argval if isinstance(step.argval, tuple) else [step.argval])
    return names


def test_every_attribute_that_an_entry_accepts_is_read():
    for op, lowering in LOWERINGS.items():
        read = _names_read(inspect.unwrap(lowering.function).__code__)
        assert {name for name in lowering.parameters if name[0] != "_"} <= read, op


def test_every_version_of_every_op_finds_its_parameters():
    for schema in onnx.defs.get_all_schemas_with_history():
        lowering = LOWERINGS.get(schema.name) if schema.domain == "" else None
        if lowering is None or schema.since_version < 7 or schema.name == "Constant":
            continue
        assert set(schema.attributes) <= {*lowering.parameters, *lowering.inert, *lowering.only}, (
            schema.name
        )


def test_the_manual_lists_every_op():
    page = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()
    assert {name.rpartition(".")[2] for name in LOWERINGS} <= set(re.findall(r"\w+", page))


def test_backend_compiles_for_each_shape_and_shape_operand():
    graph = "(float[N] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }"
    prepared = backend.prepare(parse(graph), "CPU")
    for seed, shape in enumerate([(2, 3), (3, 2), (2, 3), (2, 4)]):
        x = normal(shape[0] * shape[1], seed=seed)
        results = prepared.run([x, np.array(shape)])
        assert results["y"] is results[0]
        np.testing.assert_array_equal(results[0], x.reshape(shape), strict=True)
    for inputs in ([x], {"x": x}, [x, np.array([3.0, 2.0])], [x, np.array([5, 5])], None):
        with pytest.raises(sk.ValidationError):
            prepared.run(inputs)


def test_backend_interface():
    a, b = normal(2, 3), normal(2, 3, seed=1)
    np.testing.assert_array_equal(backend.run_model(parse(ADD), {"b": b, "a": a})[0], a + b)
    node = onnx.helper.make_node("Add", ["a", "b"], ["y"])
    np.testing.assert_array_equal(backend.run_node(node, [a, b])[0], a + b)
    assert backend.supports_device("CPU")
    assert backend.is_compatible(parse(ADD))
    assert not backend.is_compatible(parse(ADD.replace("Add", "Einsum")))
    with pytest.raises(sk.ValidationError, match="CUDA"):
        backend.prepare(parse(ADD), "CUDA")
