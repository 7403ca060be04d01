"""Graphs as editors and converters leave them."""

import numpy as np
import onnx
import pytest

import sketch as sk
from sketch.onnx import backend
from tests.onnx.models import compute, meaning, normal, parse, refusal

X, W = normal(2, 3), normal(3)


def scaling(inputs="", body=""):
    return parse(f"(float[2,3] x{inputs}) => (float[2,3] y) {{ {body} y = Mul(x, w) }}", w=W)


def assert_scales(model):
    np.testing.assert_array_equal(meaning(model, X), X * W)


@pytest.mark.parametrize(
    "body",
    [
        "a = NonZero(x) b = Neg(a)",
        "a = custom.Log(y)",
        "a = Neg(absent)",
        "a = Neg(b) b = Neg(a)",
        "a = Neg(x) a = Abs(x)",
        "a = Relu<alpha = 1>(x, x)",
        'a = Constant<value_string = "note">()',
        "y = Mul(x, w)",
    ],
)
def test_nodes_that_no_output_needs(body):
    assert_scales(scaling(body=body))


def test_an_output_of_a_node_that_only_a_dead_node_reads():
    body = "y, at = MaxPool<kernel_shape = [1]>(x) dead = Neg(at)"
    np.testing.assert_array_equal(compute(body, x=X[None]), X[None])


def test_what_a_branch_reads_is_needed():
    graph = """(bool c, float[2] x) => (y) { odd = NonZero(x)
        y = If<then_branch = t () => (a) { a = Neg(odd) }, else_branch = e () => (x) {}>(c) }"""
    assert "NonZero 'odd'" in refusal(parse(graph))


@pytest.mark.parametrize(
    "kind", ["string[2]", "bfloat16[2]", "seq(float[2])", "float[N]", "float[]"]
)
def test_an_odd_input_that_no_output_needs_is_left_out(kind):
    assert_scales(scaling(f", {kind} spare", "dead = Identity(spare)"))


def test_the_backend_takes_unused_inputs():
    prepared = backend.prepare(scaling(", seq(float[N]) ragged, float[M] spare"))
    for inputs in ([X, [W, W[:1]], W], [X, W], {"x": X, "spare": W}):
        np.testing.assert_array_equal(prepared.run(inputs)[0], X * W)


def test_odd_weights_that_no_output_needs():
    model = scaling(body="dead = Neg(short)")
    weights = model.graph.initializer
    weights.add(name="short", data_type=onnx.TensorProto.FLOAT, dims=[9])
    weights.add(name="short", data_type=onnx.TensorProto.STRING)
    weights.add()
    weights.add(name="far", data_location=1).external_data.add(key="location", value="../gone")
    assert_scales(model)


def test_an_output_that_is_listed_twice():
    model = parse("(float[2,3] x) => (a, a_2, a, x, x) { a = Neg(x) a_2 = Abs(x) }")
    workload = sk.from_onnx(model).compile()
    assert list(workload.outputs) == ["a", "a_2", "a_3", "x", "x_2"]
    for results in (workload(X), backend.run_model(model, [X])):
        np.testing.assert_array_equal(results, [-X, abs(X), -X, X, X])
        assert not np.shares_memory(results[0], results[2])


def test_weights_and_inputs_that_are_listed_twice():
    model = scaling(", float[2,3] x, float[3] w, float[3] w")
    model.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, [3], W))
    assert_scales(model)
    model.graph.initializer[1].float_data[0] += 1
    assert "two values the name 'w'" in refusal(model)


@pytest.mark.parametrize(
    ("inputs", "body"), [(", float[3] x", ""), ("", "w = Neg(x)"), ("", "x = Neg(w)")]
)
def test_one_name_for_different_values_is_refused(inputs, body):
    assert "two values the name" in refusal(scaling(inputs, body))


@pytest.mark.parametrize("versions", [(13, 13), (11, 13), (13, 11)])
@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_the_highest_of_two_opsets_counts(versions, domain):
    # Only from 13 on are the axes an input.
    model = parse("(float[2,3] x) => (y) { y = Unsqueeze(x, a) }", versions[0], a=np.int64([0]))
    model.opset_import.add(domain=domain, version=versions[1])
    assert sk.from_onnx(model).outputs["y"].shape == (1, 2, 3)


def test_an_axis_that_is_listed_twice():
    body = """s = ReduceSum(x, axes) m = ReduceMean<keepdims = 0>(x, axes) q = Squeeze(s, axes)
        n = MeanVarianceNormalization<axes = [1, -1]>(x)"""
    m, q, n = compute(body, outputs="m, q, n", x=X, axes=np.int64([1, -1, 1]))
    np.testing.assert_allclose([m, q], [X.mean(1), X.sum(1)], rtol=1e-5)
    np.testing.assert_allclose(n, (X - X.mean(1)[:, None]) / X.std(1)[:, None], rtol=1e-5)


def test_a_repeated_attribute_and_empty_names_past_the_last_operand():
    model = parse("(float[2,3] x) => (y) { y = LeakyRelu<alpha = 0.5, alpha = 0.5>(x) }")
    node = model.graph.node[0]
    node.input.append("")
    node.output.append("")
    np.testing.assert_array_equal(meaning(model, X), np.where(X < 0, X / 2, X))
    node.attribute[1].f = 2
    assert "given twice" in refusal(model)
