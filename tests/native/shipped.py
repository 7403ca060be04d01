"""Workloads to export, and a way to build and run what comes out."""

import os
import subprocess

import numpy as np

import sketch as sk
from sketch import ndimage as ndi

AWKWARD_NAMES = ('*/ "x" \\\n#error ??/ %s%n', "{{ 1 }} $(shell false) é 图 \ud800", "int", "INT")


def small_network():
    """Convolutions with weights, a residual, pooling and a classifier, with two outputs."""
    random = np.random.default_rng(1)

    def weights(*shape):
        return random.standard_normal(shape, dtype="float32") / np.float32(
            np.prod(shape[1:]) ** 0.5
        )

    s = sk.WorkloadSketch()
    image = s.input((1, 3, 37, 41), "uint8", "NCHW", name="image")
    x = image.astype("float32") / 255
    x = sk.relu(sk.Conv2d(stride=2, pad=1)(x, weights(24, 3, 3, 3), weights(24)))
    x = sk.relu(x + sk.Conv2d(pad=1)(x, weights(24, 24, 3, 3)))
    x = sk.Pool2d("max", 3, stride=2, pad=1)(x)
    features = sk.reshape(sk.Pool2d("avg", "global")(x), (1, 24))
    s.output(sk.softmax(sk.matmul(features, weights(24, 10))), name="scores")
    s.output(x, name="map")
    return s


def byte_products(s=None):
    """Both ends of each type's range meet, in constant and in passed weights."""
    s, ends = s or sk.WorkloadSketch(), np.random.default_rng(0).choice([-128, 127, -1], (70, 21))
    x = s.input((19, 70), "bool", name="bits")
    unsigned, signed = x.astype("uint8") * 255, x.astype("int8") * -1 ^ 127
    s.output(unsigned.astype("int32") @ s.constant(np.int8(ends)).astype("int32"), "exact_packed")
    s.output(signed.astype("int64") @ unsigned.T.astype("int64"), "exact_passed")
    return s


def spread_of_kernels():
    """Pooling, elementwise ops, reductions, filters and convolution in many types and layouts."""
    random = np.random.default_rng(2)
    s = sk.WorkloadSketch()

    def convolve(op, x, *shape):
        return op(x, random.standard_normal(shape).astype(x.dtype))

    last = s.input((2, 13, 15, 21), "float32", "NHWC")
    first = s.input((1, 6, 17, 35), "float32", "NCHW")
    half = s.input((1, 11, 12, 19), "float16", "NHWC")
    pixels = s.input((1, 14, 45, 3), "uint8", "NHWC")
    whole = s.input((5, 67), "int32")
    exact = [
        sk.Pool2d("max", 3, stride=2, pad=1)(sk.relu(last * 2 + 1)),
        sk.Pool2d("min", 3, stride=2, pad=1)(first),
        sk.Pool2d("max", 9, stride=1, pad=4)(last),
        sk.Pool2d("avg", 2, mixed_precision=False)(half),
        sk.Pool2d("max", 2)(pixels),
        sk.where(whole % 7 > 2, whole // -3, whole * whole).astype("int8"),
        sk.sqrt(sk.abs(half)) / (half + 3),
        (first * 50).astype("int16") > 3,
        sk.transpose(first, (0, 2, 3, 1)).astype("float64") / 3,
        ndi.white_tophat(ndi.median_filter(pixels, (1, 3, 3, 1)), (1, 5, 9, 1)) * np.float32(2),
        ndi.median_filter(pixels, (1, 25, 25, 1), mode="constant"),
        ndi.rank_filter(whole.astype("int16"), 70, 100, axes=1)
        + ndi.median_filter(whole.astype("int16"), (3, 300)),
        ndi.median_filter(first[0, 0], (1, 400), mode="wrap"),
        ndi.binary_dilation(whole > 0, iterations=2, mask=whole < 500),
        pixels[..., ::-1] + 1,
        *ndi.label(first[0] > 0.5),
        ndi.binary_fill_holes(whole > -300) ^ ndi.binary_propagation(whole > 900, np.tri(3), whole),
        *ndi.distance_transform_edt(first[0] > -1, return_indices=True),
        ndi.distance_transform_edt(pixels[0, ..., 0] > 9, (2, 0.5)),
        ndi.maximum(first[0], (first[0] * 3).astype("int32"), range(4)),
        ndi.median(whole, whole % 5, range(5)),
        sk.ops.select_ranks(first.reshape(102, 35), np.array([[3], [77]]), 0),
        np.median(whole, axis=1),
    ]
    close = [
        sk.Pool2d("avg", 3, stride=1, pad=1)(first),
        sk.Pool2d("avg", "global")(last),
        sk.Pool2d("avg", 2)(pixels.astype("float32") / 255),
        sk.tanh(last) * sk.erf(last) + sk.log(sk.exp(last) + 1),
        sk.softmax(first),
        ndi.mean(last, (last * 2).astype("int8"), range(-2, 3)),
        ndi.gaussian_filter(ndi.sobel(first[0]), (0.5, 11, 11), mode="mirror"),
        sk.relu(convolve(sk.Conv2d(pad=1), last, 10, 21, 3, 3)),
        convolve(sk.Conv2d(stride=2, pad=1, groups=21), last, 21, 1, 3, 3),
        convolve(sk.ConvTranspose2d(stride=2, pad=1, groups=2), first, 6, 5, 4, 4),
    ]
    for kind, outputs in ("exact", exact), ("close", close):
        for index, output in enumerate(outputs):
            s.output(output, name=f"{kind}{index}")
    return s


def sample_inputs(run):
    random = np.random.default_rng(3)
    return {
        name: random.standard_normal(info.shape).astype(info.dtype)
        if info.dtype.kind == "f"
        else random.integers(-999, 999, info.shape).astype(info.dtype)
        for name, info in run.inputs.items()
    }


def make(folder, *arguments):
    """Any warning is a failure."""
    command = ["make", "-s", f"-j{os.cpu_count()}", "-C", folder, *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr[:3000]


def run_main(command, folder, described, inputs):
    """Runs an exported main through raw files in `folder`; `described` has `.outputs`."""
    files = [folder / f"{index}.raw" for index in range(len(inputs) + len(described.outputs))]
    for array, path in zip(inputs.values(), files, strict=False):
        array.tofile(path)
    subprocess.run([*command, *files], check=True, cwd=folder)
    return {
        name: np.fromfile(path, info.dtype).reshape(info.shape)
        for (name, info), path in zip(described.outputs.items(), files[len(inputs) :], strict=True)
    }


def assert_same(results, expected):
    assert list(results) == list(expected)
    for name, result in results.items():
        np.testing.assert_array_equal(result, expected[name], err_msg=ascii(name), strict=True)
