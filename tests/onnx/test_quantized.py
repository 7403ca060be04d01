"""The three forms of quantized models, and the types that are refused."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import sketch as sk
from tests import reference
from tests.onnx.models import normal, parse, refusal, runtime_session
from tests.onnx.test_against_runtime import model_of

slow = pytest.mark.slow


def levels(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, True)


@pytest.mark.parametrize(
    ("kinds", "groups", "passed"),
    [
        (("uint8", "int8"), 1, "x"),
        (("int8", "uint8"), 2, "x m"),
        pytest.param(("uint8", "uint8"), 1, "x w m n", marks=slow),
        pytest.param(("int8", "int8"), 8, "x", marks=slow),
        pytest.param(("int8", "int8"), 4, "x n", marks=slow),
    ],
)
def test_padding_stands_for_the_zero_point(kinds, groups, passed):
    values = {"x": levels((2, 8, 9, 11), kinds[0]), "w": levels((24, 8 // groups, 3, 3), kinds[1])}
    values |= {"m": levels((), kinds[0], 1), "n": levels(24, kinds[1], 2)}
    inputs = {name: values.pop(name) for name in passed.split()}
    options = f"pads = [2, 1, 0, 3], strides = [2, 1], group = {groups}"
    model = model_of(f"y = ConvInteger<{options}>(x, w, m, n)", "y", inputs, **values)
    x, w, m, n = (np.float64((inputs | values)[name]) for name in "xwmn")
    geometry = {"stride": (2, 1), "pad": ((2, 0), (1, 3)), "groups": groups}
    expected = reference.conv(x - m, "NCHW", w - n[:, None, None, None], **geometry)
    result = sk.onnx.load(model)(inputs)["y"]
    np.testing.assert_array_equal(result, expected.astype(np.int32), strict=True)


NETWORK = """(float[1,3,20,20] x) => (float[1,10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1) r = Relu(a)
    p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    d = Conv<pads = [1, 1, 1, 1], group = 16>(p, w2) l = LeakyRelu(d) c = Conv(l, w3)
    s = Sigmoid(c) m = Mul(s, c) e = Add(m, p) j = Concat<axis = 1>(e, p)
    v = AveragePool<kernel_shape = [2, 2]>(j) g = GlobalAveragePool(v) f = Flatten(g)
    h = MatMul(f, w4) k = Gemm<transB = 1>(h, w5, b5) y = Softmax(k)
}"""


@pytest.mark.parametrize(
    "form", ["QDQ", pytest.param("QOperator", marks=slow), pytest.param("dynamic", marks=slow)]
)
def test_what_onnxruntime_quantizes_is_as_close_to_the_original(tmp_path, form):
    runtime = pytest.importorskip("onnxruntime")
    tools = pytest.importorskip("onnxruntime.quantization")
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 1, 3, 3), "w3": (16, 16, 1, 1), "w4": (32, 24)}
    shapes |= {"w5": (10, 24), "b1": (16,), "b5": (10,)}
    model = parse(NETWORK, 17, **{name: normal(*shape) / 5 for name, shape in shapes.items()})
    del model.opset_import[1]
    original, path = tmp_path / "original.onnx", tmp_path / "quantized.onnx"
    onnx.save(model, original)
    samples = [{"x": normal(1, 3, 20, 20, seed=seed)} for seed in range(20)]
    if form == "dynamic":
        tools.quantize_dynamic(original, path, weight_type=tools.QuantType.QUInt8)
    else:
        reader = SimpleNamespace(get_next=partial(next, iter(samples), None))
        options = {"quant_format": tools.QuantFormat[form], "per_channel": True}
        tools.quantize_static(
            original, path, reader, activation_type=tools.QuantType.QUInt8, **options
        )
    loaded, sessions = sk.onnx.load(path), map(runtime.InferenceSession, (original, path))
    exact, theirs = (np.array([each.run(None, x)[0] for x in samples]) for each in sessions)
    ours = np.array([loaded(x)["y"] for x in samples])
    assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)
    assert loaded.explain(samples[0]).count("8-bit dot products") >= 4


def test_quantizing_saturates_and_rounds_to_even():
    x = np.float32([1e10, -np.inf, 1, 3, 5, -1])
    model = parse(
        "(float[6] x) => (y) { y = QuantizeLinear(x, s, z) }", s=np.float32(2), z=np.int8(1)
    )
    assert sk.onnx.load(model)(x).tolist() == [127, -128, 1, 3, 3, 1]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("axis = 0, block_size = 2, output_dtype = 22", "int4"),
        ("axis = 0, block_size = 2, output_dtype = 17", "float8e4m3fn"),
        ("output_dtype = 19", "float8e5m2"),
        ("axis = 0, block_size = 2, output_dtype = 6", "cannot quantize to int32"),
        ("axis = 0, block_size = 4", "need (1,)"),
    ],
)
def test_other_types_are_refused_by_name(options, reason):
    graph = f"(float[4] x) => (y) {{ y = QuantizeLinear<{options}>(x, s) }}"
    assert reason in refusal(parse(graph, 21, s=np.float32([1, 2])))


def with_narrow(model, name, kind, shape, data, raw=True):
    tensor = model.graph.initializer.add(name=name, data_type=kind, dims=shape)
    if raw:
        tensor.raw_data = data.tobytes()
    else:
        tensor.int32_data.extend(data.tolist())
    return model


@pytest.mark.parametrize("kind", [17, 21, 22], ids=["float8", "uint4", "int4"])
@pytest.mark.parametrize("raw", [True, False])
def test_every_code_of_a_narrow_type(kind, raw):
    count = 256 if kind == 17 else 511
    graph = "(float x) => (float[?] y) { y = DequantizeLinear(w, x) }"
    model = with_narrow(parse(graph, 21), "w", kind, [count], np.arange(256, dtype="u1"), raw)
    scale = np.array(0.5, np.float32)
    (expected,) = runtime_session(model).run(None, {"x": scale})
    np.testing.assert_array_equal(sk.onnx.load(model)(scale), expected, strict=True)
    model.graph.initializer[0].dims[0] += 2
    assert "damaged" in refusal(model)


@pytest.mark.parametrize(
    ("kind", "zero", "saturate"), [(17, 0, 1), (17, 0, 0), (21, 5, 1), (22, 13, 1)]
)
def test_quantizing_to_a_narrow_type(kind, zero, saturate):
    # Every float16 has all the ties of these types, and all their ends.
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = x[np.abs(x) < (460 if not saturate else np.inf)]
    graph = f"""(float[?] x) => (float[?] y) {{
        q = QuantizeLinear<saturate = {saturate}>(x, s, z) y = DequantizeLinear(q, s, z) }}"""
    model = with_narrow(parse(graph, 21, s=np.float32(1)), "z", kind, [], np.uint8([zero]))
    (expected,) = runtime_session(model).run(None, {"x": x})
    loaded = sk.onnx.load(model)
    np.testing.assert_array_equal(loaded(x), expected, strict=True)
    if kind == 17:
        x[:4] = 500, -np.inf, np.inf, np.nan
        expected = [448, -448, 448, np.nan] if saturate else [np.nan] * 4
        np.testing.assert_array_equal(loaded(x)[:4], expected)


@pytest.mark.parametrize(("axis", "size"), [(0, 2), (-1, 3), (1, 9)])
def test_blocked_scales(axis, size):
    x, shape = normal(5, 4, 7), [5, 4, 7]
    shape[axis] = -(-shape[axis] // size)
    options = f"<axis = {axis}, block_size = {size}>"
    graph = f"""(float[5,4,7] x) => (int8[5,4,7] q, float[5,4,7] y) {{
        q = QuantizeLinear{options}(x, s, z) y = DequantizeLinear{options}(q, s, z) }}"""
    model = parse(graph, 21, s=np.abs(normal(*shape)) / 30, z=levels(shape, "int8"))
    for result, expected in zip(
        sk.onnx.load(model)(x), runtime_session(model).run(None, {"x": x}), strict=True
    ):
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("use", ["Cast<to = 1>(w)", "Identity(w)", "NonZero(w)"])
def test_a_narrow_value_can_only_be_dequantized(use):
    model = with_narrow(parse(f"(float x) => (y) {{ y = {use} }}", 21), "w", 22, [2], np.uint8([7]))
    assert "'w' has type int4" in refusal(model)
