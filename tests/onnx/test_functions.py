"""A model's own functions."""

import numpy as np
import onnx
import pytest

import sketch as sk
from tests.onnx.models import meaning, normal, parse, refusal

X = np.float32([[[-4, 0], [4, -8]]])
LEAK = "Leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"
CALL_LEAK = "(a) => (b) { b = custom.Leak<slope: float = @k>(a) }"


def model_of(body, *functions, outputs="y", opset=22, inner=22):
    header = f'<domain: "custom", opset_import: ["" : {inner}, "custom" : 1]>'
    definitions = "".join(f"\n{header} {each}" for each in functions)
    return parse(f"(float[1,2,2] x) => ({outputs}) {{ {body} }} {definitions}", opset)


def run(model, x=X):
    return meaning(model, x)


def test_an_attribute_comes_from_the_call_or_else_the_nearest_default():
    slopes = {
        "Leak(x)": 0.5,
        "Leak<slope = 2.0>(x)": 2,
        "Bare(x)": 0.01,
        "Passes(x)": 0.5,
        "Passes<k = 3.0>(x)": 3,
        "Overrides(x)": 0.25,
        "Overrides<k = 0.0>(x)": 0,
    }
    functions = [LEAK, LEAK.replace("Leak <slope: float = 0.5>", "Bare <slope>")]
    functions += [f"Passes <k> {CALL_LEAK}", f"Overrides <k: float = 0.25> {CALL_LEAK}"]
    body = " ".join(f"y{index} = custom.{call}" for index, call in enumerate(slopes))
    outputs = ", ".join(f"y{index}" for index in range(len(slopes)))
    wanted = [np.where(X < 0, X * slope, X) for slope in slopes.values()]
    np.testing.assert_array_equal(run(model_of(body, *functions, outputs=outputs)), wanted)


@pytest.mark.parametrize(("opset", "inner", "axes"), [(22, 11, (1, 2)), (11, 13, 1)])
def test_a_body_is_read_at_the_opset_of_its_function(opset, inner, axes):
    function = "F (a) => (b) { b = Softmax<axis = 1>(a) }"
    x = normal(1, 2, 2)
    result = run(model_of("y = custom.F(x)", function, opset=opset, inner=inner), x)
    np.testing.assert_allclose(result, np.exp(x) / np.exp(x).sum(axes, keepdims=True), rtol=1e-5)


def test_nested_functions_each_keep_their_opset():
    old = "Old (a) => (b) { b = Clip<max = 1.0>(a) }"
    new = "New (a) => (b) { c = custom.Old(a) z = Constant<value_float = -5.0>() b = Clip(c, z) }"
    model = model_of("y = custom.New(x)", old, new)
    model.functions[0].opset_import[0].version = 9
    del model.opset_import[0]
    np.testing.assert_array_equal(run(model), X.clip(-5, 1))


def test_operands_that_are_left_out_passed_through_or_named_alike():
    function = """F (y, low) => (x, y, x, odd) {
        t = Clip(y, low) x = Add(t, t) odd = NonZero(y) }"""
    body = "t, same, again = custom.F(x) y = custom.F(t, zero) zero = Constant<value_float = 0.0>()"
    results = run(model_of(body, function, outputs="t, same, again, y"))
    np.testing.assert_array_equal(results, [2 * X, X, 2 * X, 4 * X.clip(0)])


def test_overloads_and_repeated_definitions():
    negate, double = "F (a) => (b) { b = Neg(a) }", "F (a) => (b) { b = Add(a, a) }"
    model = model_of("n = custom.F(x) y = custom.F(n)", negate, negate, double)
    assert "defined twice" in refusal(model)
    model.functions[2].overload = model.graph.node[1].overload = "double"
    np.testing.assert_array_equal(run(model), -2 * X)


@pytest.mark.parametrize(
    ("call", "body", "reason"),
    [
        ("F(x)", "b = custom.F(a)", "calls itself"),
        ("F(x, x)", "b = Neg(a)", "only the inputs ['a']"),
        ("F()", "b = Neg(a)", "required, but left empty"),
        ("F(x)", "b = Neg(x)", "nothing in the model gives"),
        ("F(x)", "c = Neg(a)", "nothing in the model gives"),
        ("F(x)", "a = Neg(a) b = Neg(a)", "two values"),
        ("F(x)", "b = NonZero(a)", "NonZero 'y/b'"),
        ("F<k = 1>(x)", "b = Elu<alpha: float = @k>(a)", "must hold float"),
        ("F<k = 1.0, k = 2.0>(x)", "b = Elu<alpha: float = @k>(a)", "'k' twice"),
    ],
)
def test_refusals(call, body, reason):
    assert reason in refusal(model_of(f"y = custom.{call}", f"F <k> (a) => (b) {{ {body} }}"))


def test_a_function_that_no_output_needs_is_not_judged():
    model = model_of("dead = custom.F(x) y = Neg(x)", "F (a) => (b) { b = custom.F(a) }", inner=999)
    np.testing.assert_array_equal(run(model), -X)


def chain(depth, body):
    functions = [f"F{n} (a) => (b) {{ {body.format(n + 1)} }}" for n in range(depth)]
    return model_of("y = custom.F0(x)", *functions, f"F{depth} (a) => (b) {{ b = Neg(a) }}")


def test_functions_nest_deeper_than_python_recurses():
    np.testing.assert_array_equal(run(chain(1100, "b = custom.F{0}(a)")), -X)


def test_functions_that_double_at_each_level_are_refused(monkeypatch):
    monkeypatch.setattr("sketch.onnx.functions._MAX_NODES", 1000)
    assert "limit of 1000" in refusal(chain(60, "c = custom.F{0}(a) b = custom.F{0}(c)"))


def test_the_callers_model_is_not_changed():
    model = model_of("y = custom.Leak(x)", LEAK)
    before = onnx.load_from_string(model.SerializeToString())
    sk.from_onnx(model)
    assert model == before
