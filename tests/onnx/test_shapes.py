"""The shapes that an error suggests, and batches other than the one that a file fixes."""

import ast
import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import sketch as sk
from tests.onnx.models import normal, parse, refusal

OPEN = {
    "two inputs": ("(float[N,3] a, float[M,K] b) => (y) { y = MatMul(a, b) }", {}),
    "a window": ("(float[N,C,H,W] x) => (y) { y = Conv(x, w) }", {"w": normal(2, 1, 5, 5)}),
    "no rank": ("(float[] x) => (y) { y = Conv(x, w) }", {"w": normal(2, 5, 3, 3)}),
    "a flattened image": (
        "(float[N,1,H,W] x) => (y) { p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) "
        "f = Flatten(p) y = MatMul(f, w) }",
        {"w": normal(256, 2)},
    ),
    "positions after a stride": (
        "(float[N,C,T] x) => (y) { c = Conv<strides=[2], pads=[1,1]>(x, w) y = Add(c, at) }",
        {"w": normal(4, 10, 3), "at": normal(75)},
    ),
}


@pytest.mark.parametrize("name", OPEN)
def test_the_suggested_shapes_work_as_typed(name):
    graph, weights = OPEN[name]
    model = parse(graph, **weights)
    (example,) = set(re.findall(r"for example, shapes=(\{.*?\})", refusal(model)))
    shapes = ast.literal_eval(example)
    assert {name: info.shape for name, info in sk.from_onnx(model, shapes).inputs.items()} == shapes
    assert all(shape[-1] > 1 for shape in shapes.values())


def test_no_example_is_given_where_none_was_found():
    graph = "(float[N,H,W] x) => (y) { f = Flatten(x) y = MatMul(f, w) z = Transpose(x) }"
    message = refusal(parse(graph.replace("[N,H,W]", "[N,H,H]"), w=normal(7, 2)))
    assert "('N', 'H', 'H') has open lengths" in message
    assert "for example" not in message


def ints(*values):
    return np.array(values, np.int64)


WEIGHTS = {"w": normal(5, 4, 1, 1), "m": normal(24, 3), "square": normal(6, 6)}
KEEPING = {
    "c = Conv(x, w) y = GlobalAveragePool(c)": {},
    "f = Flatten(x) y = MatMul(f, m)": {},
    "f = Reshape(x, s) p = MatMul(f, m) y = Softmax(p)": {"s": ints(-1, 24)},
    "f = Reshape(x, s) t = Transpose<perm=[0,2,1]>(f) y = MatMul(t, f)": {"s": ints(0, 4, 6)},
    "f = Reshape(x, s) p = MatMul(f, square) y = Reshape(p, t)": {
        "s": ints(-1, 6),
        "t": ints(-1, 24),
    },
    "f = Flatten(x) t = Transpose(f) u = Transpose(m) y = MatMul(u, t)": {},
    "y = Concat<axis=1>(x, x)": {},
    "f = Flatten(x) t = Tile(f, r) y, at = TopK(t, k)": {"r": ints(1, 3), "k": ints(5)},
}
MIXING = {
    "f = Reshape(x, s) y = MatMul(f, m)": {"s": ints(1, 24)},
    "y = Reshape(x, s)": {"s": ints(1, -1)},
    "f = Reshape(x, s) y = Softmax(f)": {"s": ints(1, 4, -1)},
    "f = Reshape(x, s) p = Softmax(f) y = Reshape(p, t)": {"s": ints(1, -1), "t": ints(-1, 24)},
    "f = Reshape(x, s) p = Softmax(f) y = Reshape(p, t) ": {"s": ints(2, -1), "t": ints(-1, 24)},
    "y = Softmax<axis=0>(x)": {},
    "y = ReduceMean(x)": {},
    'y = ScatterND<reduction = "add">(x, at, u)': {"at": ints([0, 1, 1]), "u": normal(1, 3)},
    "y = Gather(x, s)": {"s": ints(0)},
    "f = Flatten(x) t = Transpose(f) y = MatMul(f, t)": {},
}


def batched(body, constants, batch=1):
    return parse(f"(float[{batch},4,2,3] x) => (y) {{ {body} }}", **WEIGHTS, **constants)


@pytest.mark.parametrize("body", KEEPING)
def test_another_batch_gives_what_each_sample_gives(body, outputs_of):
    model, x = batched(body, KEEPING[body]), normal(3, 4, 2, 3)
    alone = [ReferenceEvaluator(model).run(None, {"x": sample[None]})[0] for sample in x]
    expected = np.concatenate(alone, axis=int("Transpose(m)" in body))
    (result,) = outputs_of(sk.from_onnx(model, {"x": x.shape}), x)
    np.testing.assert_allclose(result, expected, atol=1e-5)
    for batch in (1, 6):
        assert sk.from_onnx(batched(body, KEEPING[body], 2), {"x": (batch, 4, 2, 3)})


@pytest.mark.parametrize("body", MIXING)
def test_a_graph_that_holds_to_its_batch_refuses_another(body):
    model = batched(body, MIXING[body])
    assert sk.from_onnx(model)
    message = refusal(model, {"x": (2, 4, 2, 3)})
    assert "a batch of 2, but the model was exported for 1" in message
    assert "dynamic batch axis" in message


def test_samples_that_meet_are_seen_from_the_larger_batch():
    assert "exported for 2" in refusal(
        batched("y = Softmax<axis=0>(x)", {}, 2), {"x": (1, 4, 2, 3)}
    )


def test_inputs_change_their_batches_alike():
    model = parse("(float[1,3] a, float[1,3] b, float[N,3] c) => (y) { y = Sum(a, b, c) }")
    assert sk.from_onnx(model, dict.fromkeys("abc", (4, 3))).outputs["y"].shape == (4, 3)
    assert "different batches" in refusal(model, {"a": (4, 3), "b": (5, 3), "c": (1, 3)})
    assert "only its batch and its open lengths" in refusal(model, {"a": (1, 4)})
