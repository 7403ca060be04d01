"""Indices, recurrent layers and attention, with the options that ONNX's node tests leave out."""

import numpy as np
import onnx
import pytest

import sketch as sk
from tests.onnx.models import node_model, normal, parse, runtime_session
from tests.ops.support import compiled

slow = pytest.mark.slow


def model_of(body, outputs, inputs, opset=22, **weights):
    names = (onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for x in inputs.values())
    kinds = (onnx.TensorProto.DataType.Name(name).lower() for name in names)
    listed = (
        f"{k}{list(x.shape) or ''} {n}" for k, (n, x) in zip(kinds, inputs.items(), strict=True)
    )
    return parse(f"({', '.join(listed)}) => ({outputs}) {{ {body} }}", opset, **weights)


def agree(body, outputs, inputs, opset=22, outputs_of=compiled, **weights):
    """Returns the sketch, once its results have proved to be the runtime's."""
    runtime = pytest.importorskip("onnxruntime")
    model = model_of(body, outputs, inputs, opset, **weights)
    expected = runtime.InferenceSession(model.SerializeToString()).run(None, inputs)
    sketch = sk.from_onnx(model)
    for result, wanted in zip(outputs_of(sketch, *inputs.values()), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=2e-5, strict=True)
    return sketch


def layer(op, steps, sides=1, batch=3, size=20):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * size
    weights = {"w": normal(sides, gates, 7), "r": normal(sides, gates, size)}
    weights |= {"b": normal(sides, 2 * gates), "p": normal(sides, 3 * size)}
    inputs = {"x": normal(steps, batch, 7), "h": normal(sides, batch, size)}
    inputs["n"] = np.int32([steps, 0, 2][:batch])
    return inputs, {name: x / 4 for name, x in weights.items()}


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("LSTM", 'direction = "bidirectional", clip = 0.9'),
        ("LSTM", 'direction = "reverse", input_forget = 1'),
        (
            "LSTM",
            'activations = ["HardSigmoid", "Softsign", "LeakyRelu"], '
            "activation_alpha = [0.3, 0.1], activation_beta = [0.4]",
        ),
        ("GRU", "linear_before_reset = 1"),
        ("GRU", 'direction = "bidirectional", clip = 0.9'),
        ("RNN", 'direction = "reverse", activations = ["Relu"]'),
    ],
)
def test_recurrent_layers_over_sequences_of_different_lengths(op, options, outputs_of):
    inputs, weights = layer(op, 5, 1 + ("bidirectional" in options))
    outputs, more = ("y, yh, yc", ", h, p") if op == "LSTM" else ("y, yh", "")
    body = f"{outputs} = {op}<hidden_size = 20, {options}>(x, w, r, b, n, h{more})"
    agree(body, outputs, inputs, outputs_of=outputs_of, **weights)


@pytest.mark.parametrize("op", ["LSTM", pytest.param("GRU", marks=slow)])
def test_the_c_does_not_grow_with_the_sequence(op):
    def kernels(steps):
        inputs, weights = layer(op, steps, batch=1)
        body = f"y = {op}<hidden_size = 20>(x, w, r, b)"
        return {each.name for each in agree(body, "y", inputs, **weights).compile().kernels}

    assert len(kernels(70)) <= len(kernels(10)) <= 6


@pytest.mark.parametrize(
    "options",
    [
        "kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 2, 1], ceil_mode = 1",
        "kernel_shape = [2, 3], dilations = [3, 2], pads = [1, 2, 1, 1]",
        'kernel_shape = [4, 3], auto_pad = "SAME_LOWER", storage_order = 1',
        "kernel_shape = [1, 1]",
        "kernel_shape = [7, 9]",
    ],
)
def test_indices_are_of_the_first_maximum(options, outputs_of):
    inputs = {"x": normal(2, 3, 7, 9).round()}
    agree(f"y, at = MaxPool<{options}>(x)", "y, at", inputs, outputs_of=outputs_of)


@pytest.mark.parametrize("largest", [1, 0])
def test_top_k_keeps_ties_in_order(largest, outputs_of):
    body, x = f"y, at = TopK<axis = 1, largest = {largest}>(x, k)", (normal(2, 300, 3) * 9).round()
    agree(body, "y, at", {"x": x}, outputs_of=outputs_of, k=np.array([40]))


@pytest.mark.parametrize("largest", [1, 0])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64", "uint64"])
@pytest.mark.parametrize(("length", "k"), [(7, 7), (300, 1), (300, 2), (300, 77), (70_000, 5)])
def test_top_k_is_the_start_of_a_stable_sort(length, k, dtype, largest, outputs_of):
    if "int" in dtype:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        levels = np.array([low, low + 1, *range(2, 40), high - 1, high], dtype)
    else:
        levels = np.array([-np.inf, *range(-20, 20), np.inf, np.nan], dtype)
    picks = np.random.default_rng(k).integers(len(levels), size=(2, length))
    x = levels[picks]
    x[0, x[0] == 0] *= -1 if "float" in dtype else 1
    model, _ = node_model("TopK", [x, np.array([k])], outputs=2, largest=largest)
    values, places = outputs_of(sk.from_onnx(model), x)
    expected = np.argsort(-picks if largest else picks, kind="stable")[:, :k]
    np.testing.assert_array_equal(places, expected, strict=True)
    assert values.tobytes() == np.take_along_axis(x, expected, 1).tobytes()


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
def test_scatters_with_repeated_and_negative_indices(reduction, is_known, outputs_of):
    draw = np.random.default_rng(0).integers
    inputs = {"x": normal(5, 6, 19), "u": normal(4, 9, 17), "v": normal(3, 13, 19)}
    indices = {"i": draw(-6, 6, (4, 9, 17)), "j": draw(-5, 5, (3, 13, 2))}
    body = f"""y = ScatterElements<axis = 1, reduction = "{reduction}">(x, i, u)
               z = ScatterND<reduction = "{reduction}">(x, j, v)"""
    if reduction == "none":
        # The runtime's threads may store repeated rows in any order.
        indices["j"] = np.argwhere(np.ones((5, 6)))[::-1][:26].reshape(2, 13, 2)
        inputs["v"] = inputs["v"][:2]
    weights, inputs = (indices, inputs) if is_known else ({}, inputs | indices)
    agree(body, "y, z", inputs, outputs_of=outputs_of, **weights)


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64", "float16", "float64"])
def test_a_scattered_mean_does_not_overflow(dtype, outputs_of):
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    x = np.array([limits.max, limits.min, 3, 7], dtype)
    at, updates = np.array([0, 1, 0, 2]), np.array([limits.max, limits.min, limits.max, 4], dtype)
    operands = [x, at, updates]
    model, _ = node_model("ScatterElements", operands, (0, 1, 2), version=29, reduction="mean")
    expected = np.array([limits.max, limits.min, 3.5 if "float" in dtype else 3, 7], dtype)
    (result,) = outputs_of(sk.from_onnx(model), *operands)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(("at", "error"), [([1, 4], IndexError), ([1, -3], ValueError)])
def test_bad_indices_of_a_scatter_fail_the_call(at, error, outputs_of):
    operands = [normal(4), np.array(at), normal(2)]
    model, _ = node_model("ScatterElements", operands, (0, 1, 2), version=29)
    with pytest.raises(error, match=r"out of range|a place twice"):
        outputs_of(sk.from_onnx(model), *operands)


@slow
def test_grouped_causal_attention_with_a_padding_mask():
    inputs = {"q": normal(2, 4, 50, 32), "k": normal(2, 2, 50, 32), "v": normal(2, 2, 50, 24)}
    inputs["m"] = np.broadcast_to(np.arange(50) < [[[[50]]], [[[31]]]], (2, 1, 50, 50)).copy()
    workload = agree("y = Attention<is_causal = 1>(q, k, v, m)", "y", inputs, 23).compile()
    assert any(kernel.ops.count("matmul") == 2 for kernel in workload.kernels)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_is_an_error(op):
    inputs = {"x": normal(4, 5), "i": np.array([[1], [-4]])}
    workload = sk.from_onnx(model_of(f"y = {op}(x, i)", "y", inputs)).compile()
    assert workload(inputs)["y"].flat[0] == inputs["x"][1, 0]
    with pytest.raises(IndexError, match="out of range"):
        workload(inputs["x"], np.array([[1], [4]]))


def assert_node_agrees(op, operands, **attributes):
    model, inputs = node_model(op, operands, **attributes)
    expected = runtime_session(model).run(None, inputs)
    for result, wanted in zip(sk.onnx.load(model)(inputs).values(), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("version", "mask"),
    [
        (23, np.array([[True], [False], [True]])),
        (23, normal(2, 1, 1, 1)),
        (23, np.arange(5) != 1),
        (24, np.ones((3, 1), bool)),
    ],
)
def test_a_mask_of_one_column_broadcasts_in_opset_23_and_is_padded_from_24(
    version, mask, outputs_of
):
    q, k, v = normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 4, seed=1)
    whole = np.broadcast_to(mask, (2, 2, 3, 5)) if version == 23 else mask & (np.arange(5) < 1)
    weights = np.exp(q @ k.swapaxes(2, 3) / 2) * (whole if mask.dtype == bool else np.exp(whole))
    expected = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30) @ v
    model, _ = node_model("Attention", [q, k, v, mask], version=version)
    (result,) = outputs_of(sk.from_onnx(model), q)
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("bounds", [[], [np.float32(0)], [None, np.float32(0)]])
def test_a_missing_bound_of_clip_is_the_last_finite_number(bounds):
    assert_node_agrees("Clip", [np.float32([np.inf, -np.inf, 1, -1]), *bounds])


def test_a_cast_saturates_floats_and_wraps_integers():
    body = "a = Cast<to = 2>(x) b = CastLike(x, like) n = Cast<to = 7>(x) c = Cast<to = 3>(n)"
    x, like = np.float32([-1.5, 2.9, 300, np.nan, 3e10]), np.int32(0)
    passed = model_of(body, "a, b, c", {"x": x}, like=like)
    constant = model_of(body, "a, b, c", {}, x=x, like=like)
    for a, b, c in (sk.onnx.load(passed)(x), sk.onnx.load(constant)()):
        assert a.tolist() == [0, 2, 255, 0, 255]
        assert b.tolist() == [-1, 2, 300, 0, 2**31 - 1]
        assert c.tolist() == [-1, 2, 44, 0, 0]


X, IMAGE, ROIS = normal(2, 3, 4), normal(2, 2, 5, 6), np.float32([[0.3, 0.5, 4, 3], [-2, -1, 9, 9]])
NGRAMS = {"ngram_counts": [0, 4], "ngram_indexes": [6, 1, 2, 3, 4, 5, 0], "max_skip_count": 1}
NGRAMS |= {"pool_int64s": [2, 3, 5, 4, 5, 6, 7, 8, 6, 7], "weights": np.arange(0.5, 7)}
n = np.int64


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("AffineGrid", [X[:, :2, :3], n([2, 1, 1, 4])], {"align_corners": 1}),
        ("AffineGrid", [X, n([2, 1, 2, 3, 1])], {"align_corners": 1}),
        ("AffineGrid", [X, n([2, 1, 1, 3, 49])], {}),
        ("TfIdfVectorizer", [n([1, 3, 3, 7, 8, 6, 7, 5, 6, 8])],
         NGRAMS | {"mode": "TFIDF", "min_gram_length": 1, "max_gram_length": 2}),
        ("RoiAlign", [IMAGE, ROIS, n([1, 0])], {"version": 10, "output_width": 3}),
        ("RoiAlign", [IMAGE, ROIS, n([1, 0])], {"mode": "max", "sampling_ratio": 2}),
        ("ReverseSequence", [X, n([2, 0, 1])], {}),
        ("DFT", [normal(2, 5, 4, 1), n(8)], {"version": 17, "onesided": 1}),
        ("NegativeLogLikelihoodLoss", [X[0], n([0, -1, 3])], {"ignore_index": -1}),
        ("CenterCropPad", [X, n([1, 5, 2])], {}),
        ("Unique", [X.round()], {"outputs": 4, "sorted": 0}),
    ],
)  # fmt: skip
def test_constants_of_an_op_without_a_lowering(op, operands, attributes):
    assert_node_agrees(op, operands, passed=[], **attributes)
