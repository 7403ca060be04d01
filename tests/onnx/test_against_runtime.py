"""Indices, recurrent layers and attention, with the options that ONNX's node tests leave out."""

import numpy as np
import onnx
import pytest

import sketch as sk
from tests.onnx.models import normal, parse

slow = pytest.mark.slow


def model_of(body, outputs, inputs, opset=22, **weights):
    names = (onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for x in inputs.values())
    kinds = (onnx.TensorProto.DataType.Name(name).lower() for name in names)
    listed = (
        f"{k}{list(x.shape) or ''} {n}" for k, (n, x) in zip(kinds, inputs.items(), strict=True)
    )
    return parse(f"({', '.join(listed)}) => ({outputs}) {{ {body} }}", opset, **weights)


def agree(body, outputs, inputs, opset=22, **weights):
    runtime = pytest.importorskip("onnxruntime")
    model = model_of(body, outputs, inputs, opset, **weights)
    expected = runtime.InferenceSession(model.SerializeToString()).run(None, inputs)
    workload = sk.from_onnx(model).compile()
    for result, wanted in zip(workload(inputs).values(), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=2e-5, strict=True)
    return workload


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
        pytest.param("LSTM", 'direction = "reverse", input_forget = 1', marks=slow),
        pytest.param(
            "LSTM",
            'activations = ["HardSigmoid", "Softsign", "LeakyRelu"], '
            "activation_alpha = [0.3, 0.1], activation_beta = [0.4]",
            marks=slow,
        ),
        ("GRU", "linear_before_reset = 1"),
        pytest.param("GRU", 'direction = "bidirectional", clip = 0.9', marks=slow),
        pytest.param("RNN", 'direction = "reverse", activations = ["Relu"]', marks=slow),
    ],
)
def test_recurrent_layers_over_sequences_of_different_lengths(op, options):
    inputs, weights = layer(op, 5, 1 + ("bidirectional" in options))
    outputs, more = ("y, yh, yc", ", h, p") if op == "LSTM" else ("y, yh", "")
    body = f"{outputs} = {op}<hidden_size = 20, {options}>(x, w, r, b, n, h{more})"
    agree(body, outputs, inputs, **weights)


@pytest.mark.parametrize("op", ["LSTM", pytest.param("GRU", marks=slow)])
def test_the_c_does_not_grow_with_the_sequence(op):
    def kernels(steps):
        inputs, weights = layer(op, steps, batch=1)
        body = f"y = {op}<hidden_size = 20>(x, w, r, b)"
        return {each.source for each in agree(body, "y", inputs, **weights).kernels}

    assert len(kernels(70)) <= len(kernels(10)) <= 6


@pytest.mark.parametrize(
    "options",
    [
        "kernel_shape = [3, 2], strides = [2, 1], pads = [1, 0, 2, 1], ceil_mode = 1",
        pytest.param("kernel_shape = [2, 3], dilations = [3, 2], pads = [1, 2, 1, 1]", marks=slow),
        pytest.param(
            'kernel_shape = [4, 3], auto_pad = "SAME_LOWER", storage_order = 1', marks=slow
        ),
        pytest.param("kernel_shape = [1, 1]", marks=slow),
        pytest.param("kernel_shape = [7, 9]", marks=slow),
    ],
)
def test_indices_are_of_the_first_maximum(options):
    agree(f"y, at = MaxPool<{options}>(x)", "y, at", {"x": normal(2, 3, 7, 9).round()})


@pytest.mark.parametrize("largest", [1, pytest.param(0, marks=slow)])
def test_top_k_keeps_ties_in_order(largest):
    body, x = f"y, at = TopK<axis = 1, largest = {largest}>(x, k)", (normal(2, 300, 3) * 9).round()
    agree(body, "y, at", {"x": x}, k=np.array([40]))


@slow
def test_grouped_causal_attention_with_a_padding_mask():
    inputs = {"q": normal(2, 4, 50, 32), "k": normal(2, 2, 50, 32), "v": normal(2, 2, 50, 24)}
    inputs["m"] = np.broadcast_to(np.arange(50) < [[[[50]]], [[[31]]]], (2, 1, 50, 50)).copy()
    workload = agree("y = Attention<is_causal = 1>(q, k, v, m)", "y", inputs, 23)
    assert any(kernel.ops.count("matmul") == 2 for kernel in workload.kernels)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
def test_an_index_out_of_range_is_an_error(op):
    inputs = {"x": normal(4, 5), "i": np.array([[1], [-4]])}
    workload = sk.from_onnx(model_of(f"y = {op}(x, i)", "y", inputs)).compile()
    assert workload(inputs)["y"].flat[0] == inputs["x"][1, 0]
    with pytest.raises(IndexError, match="out of range"):
        workload(inputs["x"], np.array([[1], [4]]))
