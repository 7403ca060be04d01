"""Results that a careless formula loses: wide integers, constant rows, float16 and ranges."""

import math
import random

import numpy as np
import pytest

import sketch as sk
from sketch.onnx import backend
from tests.onnx.models import compute, meaning, normal, parse, refusal

INTEGERS = ["int32", "int64", "uint32", "uint64"]
FLOATS = ["float16", "float32", "float64"]


def truncated_mean(row):
    return abs(sum(row)) // len(row) * (1 if sum(row) > 0 else -1)


def log_sum_exp(row):
    peak = max(row)
    rest = math.log(sum(math.exp(each - peak) for each in row))
    # Whether a negative result is whole must not hang on float64's last bits.
    return None if peak < 0 < rest < 1e-5 else peak + (math.ceil if peak < -2 else math.floor)(rest)


# In Python's own integers.
REDUCTIONS = {
    "ReduceL1": lambda row: sum(map(abs, row)),
    "ReduceL2": lambda row: math.isqrt(sum(each * each for each in row)),
    "ReduceLogSum": lambda row: int(math.log(sum(row))) if sum(row) > 0 else None,
    "ReduceLogSumExp": lambda row: None if -3 < max(row) < 0 else log_sum_exp(row),
    "ReduceMean": truncated_mean,
    "ReduceProd": math.prod,
    "ReduceSum": sum,
    "ReduceSumSquare": lambda row: sum(each * each for each in row),
}


def hard_rows(limits):
    generator = random.Random(0)
    low, high = limits.min, limits.max
    rows = [[high] * 4, [low] * 4, [high, high, low, low], [high, high, high, 0], [0] * 4]
    rows += [[high, 0, 0, 0], [high, 1, 0, 0], [low + 1, 0, 0, 0], [high - 1, high, high, high]]
    for bits in range(1, limits.bits + 1):
        for _ in range(8):
            a, b, c, d = (
                generator.randint(max(low, -(2**bits)), min(high, 2**bits)) for _ in "abcd"
            )
            k = abs(a) // 5
            # Norms that are whole, and that fall just short of a whole number.
            rows += [[a, b, c, d], [3 * k, 4 * k, 0, 0], [k, math.isqrt(2 * k), 0, 0], [a] * 4]
    return rows


@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_integer_reduction_is_exact_where_its_result_fits(dtype, outputs_of):
    limits = np.iinfo(dtype)
    rows = hard_rows(limits)
    body = " ".join(f"to{op} = {op}<axes = [1], keepdims = 0>(x)" for op in REDUCTIONS)
    body = body.replace("ReduceSum<axes = [1], keepdims = 0>(x)", "ReduceSum<keepdims = 0>(x, one)")
    outputs = ", ".join(f"to{op}" for op in REDUCTIONS)
    arrays = {"x": np.array(rows, dtype), "one": np.int64([1])}
    results = compute(body, opset=13, outputs=outputs, outputs_of=outputs_of, **arrays)
    for (op, exact), result in zip(REDUCTIONS.items(), results, strict=True):
        assert result.dtype == dtype
        for row, got in zip(rows, result.tolist(), strict=True):
            if (wanted := exact(row)) is not None and limits.min <= wanted <= limits.max:
                assert got == wanted, (op, row)


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceL2"])
def test_long_short_and_empty_integer_reductions(op):
    x = np.random.default_rng(0).integers(-(2**53), 2**54, (300, 700))
    assert compute(f"y = {op}(x)", x=x).item() == REDUCTIONS[op](x.ravel().tolist())
    assert compute(f"y = {op}(x)", x=x[:0]).tolist() == [[0]]
    alone = compute(f"y = {op}<noop_with_empty_axes = 1>(x)", x=x)
    np.testing.assert_array_equal(alone, abs(x) if op == "ReduceL2" else x, strict=True)


def test_integer_reductions_can_decide_a_shape():
    graph = """(float[3,4] x) => (y) { s = Shape(x) m = ReduceMean(s) n = ReduceL2(s)
        both = Concat<axis = 0>(m, n) y = ConstantOfShape(both) }"""
    assert sk.from_onnx(parse(graph)).outputs["y"].shape == (3, 5)


def test_integer_gemm():
    body = "y = Gemm<alpha = -3.0, beta = 2.0>(x, w, c)"
    x, w, c = np.int64([[2**61 + 1, 2**61]]), np.int64([[1], [1]]), np.int64([2**62 + 2])
    assert compute(body, x=x, w=w, c=c).item() == -3 * (2**62 + 1) + 2 * (2**62 + 2)
    x, w = np.int32([[2**30, 2**30]]), np.int32([[2], [2]])
    assert compute("y = Gemm<alpha = 0.25>(x, w)", x=x, w=w).item() == 2**30
    x, w = np.int64([[2**53 + 1]]), np.int64([[1]])
    assert compute("y = Gemm<beta = 0.5>(x, w)", x=x, w=w).item() == 2**53 + 1


NORMALIZATIONS = {
    "layer": "y = LayerNormalization(x, one)",
    "instance": "y = InstanceNormalization(x, one, zero)",
    "group": "y = GroupNormalization<num_groups = 1>(x, one, zero)",
    "mean and variance": "y = MeanVarianceNormalization<axes = [2]>(x)",
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", NORMALIZATIONS)
def test_constant_and_nearly_constant_rows(kind, dtype):
    limits = np.finfo(dtype)
    levels = np.array([0, 0.1, -333.3, 1000.1, 54321.7, limits.max, limits.tiny], dtype)
    steps = np.random.default_rng(0).integers(0, 3, 771)
    ripple = levels[4] + np.spacing(levels[4]) * steps
    outlier = np.r_[10_000, normal(770)]
    x = np.vstack([np.repeat(levels[:, None], 771, 1), ripple, outlier]).astype(dtype)
    weights = {"one": np.ones(1, dtype), "zero": np.zeros(1, dtype)}
    result = compute(NORMALIZATIONS[kind], x=x[:, None], **weights)[:, 0]
    assert not result[:-2].any()
    varied = x[-2:].astype("float64") - x[-2:, 1:2]
    centred, deviation = varied - varied.mean(1, keepdims=True), varied.std(1, keepdims=True)
    divisor = deviation + 1e-9 if kind == "mean and variance" else np.sqrt(deviation**2 + 1e-5)
    np.testing.assert_allclose(
        result[-2:], centred / divisor, 1e-3 if dtype == "float16" else 1e-5, 1e-6
    )


def test_a_normalization_is_one_kernel():
    model = parse("(float[64,768] x) => (y) { y = LayerNormalization(x, w, w) }", w=normal(768))
    assert len(sk.from_onnx(model).compile().kernels) == 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_mean_of_equal_values_is_that_value(dtype):
    """Older exporters write a normalization out, starting with this mean."""
    levels = np.array([0.1, 333.3, 54321.7, np.finfo(dtype).max, -np.inf, np.nan], dtype)[:, None]
    result = compute("y = ReduceMean<axes = [1]>(x)", opset=13, x=levels.repeat(771, 1))
    np.testing.assert_array_equal(result, levels, strict=True)


@pytest.mark.parametrize("length", [3, 771, 100_003])
def test_means_of_rows_whose_first_element_misleads(length):
    rows = np.tile(np.float32([[0.3], [54321.7], [1e7], [1], [1], [1], [-3e38]]), length)
    rows[:, 0] = 1e7, 54321.8, 1e7 + 9, np.inf, np.nan, 1, 3e38
    rows[5, -1], rows[6, 2:] = -np.inf, 0
    body = "y = ReduceMean<axes = [1]>(x) z, centre = LayerNormalization(x, one)"
    y, z, centre = compute(body, opset=17, outputs="y, z, centre", x=rows, one=np.float32([1]))
    wide = rows.astype("float64")
    wanted = wide.mean(1, keepdims=True)
    np.testing.assert_allclose([y, centre], [wanted] * 2, 1e-5)
    np.testing.assert_array_equal(y[1:3], wanted[1:3].astype("float32"))
    standard = (wide[:3] - wanted[:3]) / np.sqrt(wide[:3].var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(z[:3], standard, 1e-5, 1e-6)
    assert np.isnan(z[3:6]).all()


@pytest.mark.parametrize("source", ["Identity", "Mish"])
def test_a_normalization_that_is_written_out(source):
    body = f"""a = {source}(x) m = ReduceMean(a, last) d = Sub(a, m) p = Pow(d, two)
        v = ReduceMean(p, last) e = Add(v, epsilon) s = Sqrt(e) y = Div(d, s)"""
    weights = {"last": np.int64([-1]), "two": np.float32(2), "epsilon": np.float32(1e-12)}
    x = np.float32([[0.1], [333.3], [54321.7], [3e38]]).repeat(771, 1)
    assert not compute(body, x=x, **weights).any()


def test_the_mean_of_a_costly_formula_is_one_kernel():
    model = parse("(float[64,768] x) => (y) { a = Mish(x) y = ReduceMean(a, last) }", last=[1])
    assert len(sk.from_onnx(model).compile().kernels) == 1


def test_a_channel_that_equals_its_running_mean_gives_the_bias():
    centre, bias = np.float32([54321.7, 333.3]), np.float32([0.3, -0.7])
    weights = {"scale": normal(2), "bias": bias, "centre": centre, "variance": np.zeros(2, "f4")}
    body = "y = BatchNormalization(x, scale, bias, centre, variance)"
    np.testing.assert_array_equal(compute(body, x=centre[None], **weights), bias[None])


def test_a_float16_sum_is_rounded_once():
    assert compute("n = Neg(x) y = Sum(x, x, n)", x=np.float16([60000])).item() == 60000


def test_float16_softmax_weights_reach_their_product_unrounded():
    """The second weight is below float16's smallest number, but its term is not."""
    body = "p = Softmax(x) kept = Where(keep, p, zero) y = MatMul(kept, v)"
    weights = {"keep": np.True_, "zero": np.float16(0), "v": np.float16([[0], [60000]])}
    result, p = compute(body, outputs="y, p", x=np.float16([[0, -18]]), **weights)
    np.testing.assert_array_equal(result, np.float16([[60000 * math.exp(-18)]]), strict=True)
    np.testing.assert_array_equal(p, np.float16([[1, 0]]), strict=True)


def range_model(dtype, *bounds):
    weights = {name: np.array(each, dtype) for name, each in zip("abc", bounds, strict=True)}
    return parse("() => (y) { y = Range(a, b, c) }", **weights)


@pytest.mark.parametrize(
    ("dtype", "bounds", "wanted"),
    [
        ("int32", (10, 3, -3), [10, 7, 4]),
        ("int32", (3, 3, 1), []),
        ("int64", ([3], [0], [1]), []),
        ("int16", (-30000, 30001, 20000), [-30000, -10000, 10000, 30000]),
        ("int64", (2**62, 2**62 + 3, 2), [2**62, 2**62 + 2]),
        ("int64", (-(2**63), 2**63 - 1, 2**62), [-(2**63), -(2**62), 0, 2**62]),
        ("float32", (0, 7, 0.7), np.arange(10) * float(np.float32(0.7))),
        ("float32", (3e38, -3e38, 1), []),
        ("float64", (1, -0.1, -0.5), [1, 0.5, 0]),
    ],
)
def test_range(dtype, bounds, wanted):
    result = meaning(range_model(dtype, *bounds))
    np.testing.assert_array_equal(result, np.array(wanted, dtype), strict=True)


@pytest.mark.parametrize(
    ("bounds", "reason"),
    [((0, 1, 0), "delta"), ((0, np.nan, 1), "finite"), (([0, 1], 2, 1), "scalar"),
     ((0, 1e12, 1), "limit of"), ((0, 3e38, 1e-30), "limit of")],
)  # fmt: skip
def test_bad_ranges(bounds, reason):
    assert reason in refusal(range_model("float32", *bounds))


def test_range_follows_a_shape_or_a_fed_value():
    graph = """(float[N] x, int64 step) => (y) {
        n = Size(x) at = Range(zero, n, step) y = Gather(x, at) }"""
    model = parse(graph, zero=np.int64(0))
    assert "known at compile time" in refusal(model, {"x": [5]})
    prepared = backend.prepare(model)
    for x, step in [(normal(5), 2), (normal(5), 3), (normal(7), 3)]:
        np.testing.assert_array_equal(prepared.run([x, np.int64(step)])[0], x[::step])
