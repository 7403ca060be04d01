"""What depends on constants and shapes alone is evaluated at import, and an If on it is inlined."""

import numpy as np
import onnx
import pytest

import sketch as sk
from tests.onnx.models import meaning, normal, parse, refusal

X = normal(2, 3)
COUNTED = """
    total, sums = Loop(count, , zero) <body = step (int64 i, bool go, float before)
        => (bool again, float after, float each) {
        again = Identity(go) real = Cast<to = 1>(i) scaled = Mul(real, two)
        after = Add(before, scaled) each = Identity(after)
    }>"""
NUMBERS = {"zero": np.float32(0), "two": np.float32(2), "one": np.int64(1)}
CASES = {
    "a shape by the data of a constant": (
        "s = Shape(x) o = ConstantOfShape<value = int64[1] {1}>(s) n = NonZero(o) "
        "c = Gather(n, one) y = Gather<axis = 1>(x, c)",
        X[:, [0, 1, 2, 0, 1, 2]],
    ),
    "a loop that reads from around it": (
        f"s = Shape(x) count = Gather(s, one) {COUNTED} y = Add(x, sums)",
        X + np.float32([0, 2, 6]),
    ),
    "a loop of no steps": (
        f"count = Sub(one, one) {COUNTED} t = ReduceSum<keepdims = 0>(sums) y = Add(x, t)",
        X,
    ),
    "a scan from the end": (
        "s = Shape(x) f = Cast<to = 1>(s) last, all = Scan<num_scan_inputs = 1, "
        "scan_input_directions = [1], body = b (float t, float e) => (float u, float v) "
        "{ d = Mul(t, two) u = Add(d, e) v = Identity(u) }>(zero, f) y = Mul(x, last)",
        X * 8,
    ),
    "a sequence": (
        "s = Shape(x) q = SplitToSequence(s) i = Identity(q) n = SequenceAt(i, one) "
        "f = Cast<to = 1>(n) y = Mul(x, f)",
        X * 3,
    ),
    "an insertion at the end, and a scatter that adds": (
        "q = SequenceConstruct(zero) p = SequenceInsert(q, two, one) "
        "c = ConcatFromSequence<axis = 0, new_axis = 1>(p) "
        "i = Constant<value = int64[2,1] {1, 1}>() "
        's = ScatterND<reduction = "add">(c, i, c) g = Gather(s, one) y = Mul(x, g)',
        X * 4,
    ),
    "a shape through a scan and a product": (
        "s = Shape(x) z = Sub(one, one) c = CumSum(s, z) m = MatMul(c, s) r = Range(z, m, one) "
        "f = Cast<to = 1>(r) t = ReduceMax<keepdims = 0>(f) y = Add(x, t)",
        X + 18,
    ),
}


@pytest.mark.parametrize(("body", "expected"), CASES.values(), ids=CASES)
def test_any_op_of_constants(body, expected):
    model = sk.onnx.load(parse(f"(float[n,m] x) => (y) {{ {body} }}", **NUMBERS))
    np.testing.assert_array_equal(model(X), expected, strict=True)
    assert len(model.workload(X).kernels) == 1


def test_a_call_does_none_of_the_work_on_constants():
    w = normal(3, 3)
    body = "p = MatMul(w, w) s = Sin(p) c = Softmax(s) y = MatMul(x, c)"
    workload = sk.from_onnx(parse(f"(float[2,3] x) => (y) {{ {body} }}", w=w)).compile()
    assert [kernel.ops for kernel in workload.kernels] == [("matmul",)]
    powers = np.exp(np.sin(w @ w))
    np.testing.assert_allclose(workload(X), X @ (powers / powers.sum(1)[:, None]), atol=1e-5)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("r = RandomNormal<shape = [3]>() y = Add(x, r)", "not supported"),
        ("d = Det(two) y = Add(x, d)", "cannot evaluate"),
        ("q = SequenceConstruct(two) y = Add(x, q)", "sequences"),
        (f"count = Constant<value_int = 4000000000>() {COUNTED} y = Add(x, total)", "50 steps"),
    ],
)
def test_what_cannot_be_evaluated(monkeypatch, body, reason):
    monkeypatch.setattr("sketch.onnx.reference.MOST_STEPS", 50)
    assert reason in refusal(parse(f"(float[2,3] x) => (y) {{ {body} }}", **NUMBERS))


def test_all_that_the_data_decides_is_listed_before_any_shape_is_known():
    body = f"n = NonZero(x) q = SplitToSequence(x) y = SequenceAt(q, one) {COUNTED}"
    model = parse(f"(float[n] x, int64 count) => (n, y, sums) {{ {body} }}", **NUMBERS)
    with pytest.raises(sk.ValidationError) as caught:
        sk.onnx.load(model)
    ops = [line.split()[0] for line in str(caught.value).splitlines()[1:]]
    assert ops == ["NonZero", "SplitToSequence", "SequenceAt", "Loop"]


# Both branches name a value `t`, the inner If reads from two scopes, and one branch cannot run.
BRANCHING = """(float[n,3] x, int64 mode) => (y) {
    first = Equal(mode, one)
    y = If(first) <
        then_branch = a () => (float[?,3] t) { t = Mul(x, two) },
        else_branch = b () => (float[?,3] u) {
            t = Neg(x) s = Shape(t) n = Gather(s, mode) wide = Greater(n, one)
            u = If(wide) <
                then_branch = c () => (float[?,3] v) { v = Mul(t, x) },
                else_branch = d () => (float[?,3] v) { v = Bernoulli(t) }>
        }>
}"""


def test_an_if_on_an_input_has_a_workload_for_each_value():
    model = sk.onnx.load(parse(BRANCHING, **NUMBERS))
    for mode, expected in [(1, 2 * X), (0, -X * X), (1, 2 * X)]:
        np.testing.assert_array_equal(model(X, np.array(mode)), expected)
    with pytest.raises(sk.ValidationError, match="Bernoulli 'v'"):
        model(X[:1], np.array(0))
    assert "sketch.onnx.load" in refusal(parse(BRANCHING, **NUMBERS), {"x": (2, 3)})


def test_an_if_in_a_function_with_weights_of_its_own():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "own" : 1]>
        main (float[2,3] x) => (float[2,3] y) {
            a = own.leak<slope = 0.5>(x) y = own.leak<slope = 0.25>(a)
        }
        <domain: "own", opset_import: ["" : 21]>
        leak <slope> (value) => (result) {
            yes = Constant<value = bool {1}>()
            result = If(yes) <
                then_branch = a () => (float[2,3] x) <float[1] a = {3.0}> {
                    y = LeakyRelu<alpha: float = @slope>(value) x = Mul(y, a)
                },
                else_branch = b () => (float[2,3] x) { x = Identity(value) }>
        }""")
    expected = np.where(X < 0, X / 8, X) * 3 * 3
    np.testing.assert_array_equal(meaning(model, X), expected)


def test_a_body_has_the_meaning_of_its_opset_and_a_long_sum_stays_accurate():
    body = """last = Loop(one, , w) <body = b (int64 i, bool go, float[2,2,3] t)
        => (bool on, float[2,2,3] u) { on = Identity(go) u = Softmax<axis = 1>(t) }>
        total = ReduceSum<axes = [0], keepdims = 0>(tall) y = Add(x, last)"""
    w, tall = normal(2, 2, 3), np.full((50_000, 2), 1.1, np.float32)
    model = parse(f"(float[2,3] x) => (y, total) {{ {body} }}", 11, w=w, tall=tall, **NUMBERS)
    y, total = sk.onnx.load(model)(X)
    np.testing.assert_allclose(y, X + np.exp(w) / np.exp(w).sum((1, 2), keepdims=True), atol=1e-6)
    np.testing.assert_allclose(total, 55_000, rtol=1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "n = Size(x) f = Cast<to = 1>(n) y = Div(x, f)",
        "e = EyeLike(x) y = Add(x, e)",
        "y = Trilu(x)",
        "s = Shape<end = 1>(x) c = Equal(s, one) y = If(c) <then_branch = a () => (float[?,4] t) "
        "{ t = Neg(x) }, else_branch = b () => (float[?,4] t) { t = Abs(x) }>",
    ],
)
def test_another_batch_is_refused_where_a_constant_follows_from_it(body):
    model = parse(f"(float[1,4] x) => (y) {{ {body} }}", **NUMBERS)
    assert "was exported for 1" in refusal(model, {"x": (3, 4)})
