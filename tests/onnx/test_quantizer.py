"""Whatever ONNX Runtime's quantizers write loads, and is as near the original as it is there."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import sketch as sk
from tests.onnx.models import normal, parse, runtime_session

tools = pytest.importorskip("onnxruntime.quantization")
slow = pytest.mark.slow
EVERY_OP = {"ForceQuantizeNoInputCheck": True}


def weights_of(**shapes):
    return {name: normal(*x, seed=at) / 5 for at, (name, x) in enumerate(shapes.items())}


def vision(opset):
    graph = """(float[2,4,8,8] x) => (float[2,10] y, float[2,3] top, int64[2,1] best) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1) r = Relu(a)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
        l = LeakyRelu(p) s = Sigmoid(l) m = Mul(s, l) e = Add(m, p) c = Clip(e, low, high)
        q = Pad(c, pads, high) z = Resize<mode = "linear">(q, "", twice)
        u, v = Split<axis = 1>(z, halves) j = Concat<axis = 1>(v, u)
        w = Where(mask, j, z) t = Transpose<perm = [0, 1, 3, 2]>(w)
        ct = ConvTranspose<strides = [2, 2]>(t, w2) n = InstanceNormalization(ct, g1, b1)
        bn = BatchNormalization(n, g1, b1, b1, g1) sl = Slice(bn, one, five, two)
        av = AveragePool<kernel_shape = [3, 3]>(sl) g = GlobalAveragePool(av)
        sq = Squeeze(g, two) un = Unsqueeze(sq, one) f = Flatten(un) ga = Gather<axis = 1>(f, order)
        ge = GatherElements<axis = 1>(ga, orders) re = Reshape(ge, flat) h = MatMul(re, w3)
        ln = LayerNormalization(h, g2, b2) cs = CumSum(ln, axis)
        k = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(cs, w4, b4) y = Softmax(k)
        top, at = TopK(k, three) best = ArgMax<axis = 1>(k)
    }"""
    weights = weights_of(w1=(8, 4, 3, 3), w2=(8, 8, 2, 2), w3=(8, 32), w4=(10, 32))
    weights |= weights_of(b1=(8,), b2=(32,), b4=(10,))
    weights |= {"g1": 1 + abs(normal(8)), "g2": 1 + normal(32) / 5, "mask": normal(12, 12) > 0}
    reals = {"low": 0, "high": 2, "twice": [1, 1, 2, 2]}
    wholes = {"pads": [0, 0, 1, 1] * 2, "halves": [4, 4], "flat": [2, 8], "axis": 1}
    wholes |= {"one": [1], "two": [2], "three": [3], "five": [5], "order": range(7, -1, -1)}
    wholes["orders"] = [np.roll(range(8), 3)] * 2
    weights |= {k: np.float32(x) for k, x in reals.items()}
    weights |= {k: np.int64(x) for k, x in wholes.items()}
    return parse(graph, opset, **weights), [{"x": normal(2, 4, 8, 8, seed=n)} for n in range(20)]


def dense(opset):
    graph = """(float[4,40] x) => (float[4,10] y) {
        h = MatMul(x, w1) t = Tanh(h) y = Gemm(t, w2, b) }"""
    model = parse(graph, opset, **weights_of(w1=(40, 32), w2=(32, 10), b=(10,)))
    return model, [{"x": normal(4, 40, seed=n)} for n in range(20)]


def embedding(opset):
    graph = "(int64[4] x) => (float[4,10] y) { rows = Gather(table, x) y = MatMul(rows, w) }"
    model = parse(graph, opset, **weights_of(table=(30, 40), w=(40, 10)))
    return model, [{"x": np.arange(n, n + 4)} for n in range(20)]


def recurrent(opset):
    graph = """(float[5,3,6] x, int32[3] n) => (float[5,2,3,8] y, float[2,3,8] h) {
        y, h = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r, b, n) }"""
    model = parse(graph, opset, **weights_of(w=(2, 32, 6), r=(2, 32, 8), b=(2, 64)))
    return model, [{"x": normal(5, 3, 6, seed=n), "n": np.int32([5, n % 6, 2])} for n in range(20)]


def bert(opset):
    graph = """(int32[2,6] ids, int32[2,6] kinds, int32[2,6] mask) => (float[2,6,16] y) {
        e, n = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, parts, g, b, mask)
        a = com.microsoft.Attention<num_heads = 2>(e, qkv, qkv_bias, n)
        s = com.microsoft.SkipLayerNormalization(a, e, g, b)
        h = MatMul(s, w) y = com.microsoft.BiasGelu(h, b)
    }"""
    weights = weights_of(words=(50, 16), places=(8, 16), parts=(2, 16), b=(16,), w=(16, 16))
    weights |= weights_of(qkv=(16, 48), qkv_bias=(48,)) | {"g": 1 + normal(16) / 5}
    model = parse(graph, opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    # Shape inference knows nothing of these ops, and the quantizer needs the types.
    model.graph.value_info.extend(onnx.helper.make_tensor_value_info(x, 1, None) for x in "eash")
    places = np.arange(12, dtype=np.int32).reshape(2, 6)
    mask = np.int32(places % 6 < [[6], [4]])
    return model, [{"ids": places + n, "kinds": places % 2, "mask": mask} for n in range(20)]


def static(form, activations, weights, **options):
    def quantize(original, path, samples):
        reader = SimpleNamespace(get_next=partial(next, iter(samples), None))
        types = tools.QuantType[activations], tools.QuantType[weights]
        chosen = {"activation_type": types[0], "weight_type": types[1], **options}
        if "FLOAT8" in weights:
            chosen["calibrate_method"] = tools.CalibrationMethod.Distribution
        tools.quantize_static(original, path, reader, tools.QuantFormat[form], **chosen)

    return quantize


def dynamic(weights="QInt8", **options):
    return lambda original, path, _: tools.quantize_dynamic(
        original, path, weight_type=tools.QuantType[weights], **options
    )


def weights_only(form, **options):
    def quantize(original, path, _):
        module = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
        quantizer = module.MatMulNBitsQuantizer(
            onnx.load(original), block_size=16, quant_format=tools.QuantFormat[form], **options
        )
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))

    return quantize


PAIRED = {"AddQDQPairToWeight": True}
# The model, its opset, how it is quantized, and an op that this must write.
CASES = [
    (recurrent, 17, dynamic(per_channel=True), "DynamicQuantizeLSTM"),
    (bert, 17, dynamic(), "QAttention"),
    (dense, 17, static("QDQ", "QUInt16", "QInt4", per_channel=True), "DequantizeLinear"),
    (recurrent, 17, dynamic("QUInt8"), "DynamicQuantizeLSTM"),
    (bert, 17, dynamic("QUInt8", per_channel=True), "QEmbedLayerNormalization"),
    (embedding, 17, dynamic(), "MatMulInteger"),
    (vision, 17, dynamic(extra_options={"ActivationSymmetric": True}), "ConvInteger"),
    (vision, 17, static("QOperator", "QUInt8", "QInt8", per_channel=True, reduce_range=True,
                        extra_options=EVERY_OP), "QLinearWhere"),
    (vision, 21, static("QOperator", "QInt8", "QInt8", extra_options=EVERY_OP), "QGemm"),
    (vision, 17, static("QDQ", "QInt8", "QInt8", per_channel=True,
                        extra_options={"UseQDQContribOps": True, **PAIRED}), "QuantizeLinear"),
    (vision, 17, static("QDQ", "QUInt16", "QInt16", per_channel=True), "QuantizeLinear"),
    (vision, 21, static("QDQ", "QInt16", "QUInt4", use_external_data_format=True),
     "QuantizeLinear"),
    (dense, 21, static("QDQ", "QUInt4", "QInt4", extra_options=PAIRED), "QuantizeLinear"),
    (dense, 21, static("QDQ", "QUInt8", "QInt4", op_types_to_quantize=["MatMul"],
                       extra_options={"BlockSize": 16}), "QuantizeLinear"),
    (dense, 21, static("QDQ", "QUInt8", "QInt8", op_types_to_quantize=["MatMul"],
                       extra_options={"BlockSize": 7, **PAIRED}), "QuantizeLinear"),
    (dense, 19, static("QDQ", "QFLOAT8E4M3FN", "QFLOAT8E4M3FN"), "QuantizeLinear"),
    (dense, 21, weights_only("QOperator"), "MatMulNBits"),
    (dense, 21, weights_only("QOperator", bits=8, is_symmetric=True), "MatMulNBits"),
    (dense, 21, weights_only("QDQ"), "DequantizeLinear"),
    (embedding, 21, weights_only("QOperator", op_types_to_quantize=("MatMul", "Gather")),
     "GatherBlockQuantized"),
]  # fmt: skip
QUICK = 3


@pytest.mark.parametrize(
    ("build", "opset", "quantize", "op"),
    [pytest.param(*case, marks=[slow] * (at >= QUICK)) for at, case in enumerate(CASES)],
)
def test_it_loads_and_is_as_close_to_the_original(tmp_path, build, opset, quantize, op):
    model, samples = build(opset)
    del model.opset_import[1]
    original, path = tmp_path / "original.onnx", tmp_path / "quantized.onnx"
    onnx.save(model, original)
    quantize(original, path, samples)
    quantized = onnx.load(path)
    assert op in {node.op_type for node in quantized.graph.node}
    loaded, sessions = sk.onnx.load(path), map(runtime_session, (model, quantized))
    exact, theirs = (np.array([each.run(None, x)[0] for x in samples]) for each in sessions)
    ours = np.array([loaded(x)["y"] for x in samples])
    assert np.linalg.norm(ours - exact) <= 1.1 * np.linalg.norm(theirs - exact)
    assert np.linalg.norm(ours - theirs) <= np.linalg.norm(theirs - exact)


def test_the_models_have_every_op_that_the_quantizer_rewrites():
    from onnxruntime.quantization import registry

    tables = registry.IntegerOpsRegistry, registry.QLinearOpsRegistry, registry.QDQRegistry
    ops = {node.op_type for build in (vision, recurrent, bert) for node in build(17)[0].graph.node}
    assert {op for table in tables for op in table} <= ops
