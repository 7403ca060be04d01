"""What ONNX's node tests miss: older opsets, corner cases, and ops that meet each other."""

import numpy as np
import pytest

import sketch as sk
from tests.onnx.models import normal, parse

X = normal(2, 4, 3, 5)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


def standardised(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def build(body, opset, x, weights):
    model = parse(f"(float[{','.join(map(str, x.shape))}] x) => (y) {{ {body} }}", opset, **weights)
    return sk.from_onnx(model)


S = np.abs(normal(4, 3, 5))
PAIRS = X.reshape(2, 2, 30)

CASES = {
    "softmax before 13 spans the later axes": (
        "y = Softmax<axis = 2>(x)", 11, {}, softmax(X, (2, 3))),
    "clip with attributes": ("y = Clip<min = -0.5>(x)", 7, {}, np.maximum(X, -0.5)),
    "slice and squeeze with attributes": (
        "s = Slice<starts = [-1], ends = [99], axes = [1]>(x) y = Squeeze<axes = [1]>(s)", 9, {},
        X[:, -1]),
    "backward slice from before the start": (
        "y = Slice(x, s, e, a, t)", 13,
        {"s": ints(-9), "e": ints(-99), "a": ints(3), "t": ints(-1)}, X[..., :1]),
    "pad with attributes, and a crop": (
        "y = Pad<pads = [0, 0, 1, -2, 0, -1, 0, 1], value = 7.0>(x)", 7, {},
        np.pad(X[:, :3, :, 2:], [(0, 0), (0, 0), (1, 0), (0, 1)], constant_values=7)),
    "pad with a computed value": (
        "m = ReduceMax<keepdims = 0>(x) y = Pad(x, p, m)", 13, {"p": ints(*[1] * 8)},
        np.pad(X, 1, constant_values=X.max())),
    "split with an attribute": ("a, y = Split<axis = -1, split = [1, 4]>(x)", 11, {}, X[..., 1:]),
    "upsample with an attribute": (
        "y = Upsample<scales = [1.0, 1.0, 2.0, 3.0]>(x)", 7, {}, X.repeat(2, 2).repeat(3, 3)),
    "the first resize rounds up where it shrinks": (
        "y = Resize(x, s)", 10, {"s": floats(1, 1, 2, 0.6)}, X.repeat(2, 2)[..., [0, 2, 4]]),
    "resize with empty scales, along channels": (
        "y = Resize(x, e, e, s)", 11, {"e": floats(), "s": ints(2, 8, 3, 5)}, X.repeat(2, 1)),
    "batch statistics for every position": (
        "y = BatchNormalization<spatial = 0>(x, s, s, s, s)", 7, {"s": S},
        (X - S) / np.sqrt(S + 1e-5) * S + S),
    "group scales before 21": (
        "y = GroupNormalization<num_groups = 2>(x, s, s)", 18, {"s": floats(2, 3)},
        ((standardised(PAIRS, 2) + 1) * floats(2, 3)[:, None]).reshape(X.shape)),
    "an even LRN window reaches forward": (
        "y = LRN<size = 2, alpha = 2.0, beta = 1.0>(x)", 13, {},
        X / (1 + X**2 + np.pad(X[:, 1:] ** 2, [(0, 0), (0, 1), (0, 0), (0, 0)]))),
    "global lp pool": (
        "y = GlobalLpPool<p = 3>(x)", 22, {}, np.cbrt((abs(X) ** 3).sum((2, 3), keepdims=True))),
    "an output shape with batch and channels": (
        "y = ConvTranspose<output_shape = [2, 4, 3, 5], group = 4>(x, w)", 11,
        {"w": np.full((4, 1, 1, 1), 2, np.float32)}, 2 * X),
    "unused mask and indices": (
        "d, mask = Dropout(x) y, at = MaxPool<kernel_shape = [1, 1]>(d)", 9, {}, X),
    "a transposed pool meets one that is not": (
        "g = GlobalMaxPool(x) t = Transpose<perm = [0, 2, 3, 1]>(g) y = Sub(g, t)", 22, {},
        X.max((2, 3))[:, :, None, None] - X.max((2, 3))[:, None, None]),
    "integer mean truncates": (
        "i = Cast<to = 6>(x) m = Mul(i, k) y = ReduceMean<axes = [1]>(m)", 13, {"k": np.int32(7)},
        np.trunc((X.astype(np.int32) * 7).mean(1, keepdims=True)).astype(np.int32)),
    "beta of zero drops a NaN": (
        "f = Flatten(x) y = Gemm<beta = 0.0, transB = 1>(f, f, c)", 13, {"c": floats(np.nan)},
        X.reshape(2, -1) @ X.reshape(2, -1).T),
}  # fmt: skip


@pytest.mark.parametrize(("body", "opset", "weights", "expected"), CASES.values(), ids=CASES)
def test_against_numpy(body, opset, weights, expected, outputs_of):
    (result,) = outputs_of(build(body, opset, X, weights), X)
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_convolution_batch_norm_and_relu_are_one_kernel():
    w, scale, bias, mean = normal(6, 4, 1, 1), *normal(3, 6)
    variance = np.abs(normal(6))
    weights = {"w": w, "scale": scale, "bias": bias, "mean": mean, "variance": variance}
    body = "c = Conv(x, w) n = BatchNormalization(c, scale, bias, mean, variance) y = Relu(n)"
    workload = build(body, 15, X, weights).compile()
    assert len(workload.kernels) == 1
    convolved = np.einsum("nchw,oc->nhwo", X, w[:, :, 0, 0])
    expected = np.maximum((convolved - mean) / np.sqrt(variance + 1e-5) * scale + bias, 0)
    np.testing.assert_allclose(workload(X), expected.transpose(0, 3, 1, 2), rtol=1e-4, atol=1e-4)
