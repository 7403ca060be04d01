"""Resize's lengths and positions, and what the file declares about them."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import sketch as sk
from sketch.onnx import backend
from tests.onnx.models import compute, parse

FLOOR = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
RESIZE = f"Resize<{FLOOR}>(x, , s)"


def ramp(length):
    return np.arange(length, dtype=np.float32)


def shape_of(graph, scales, shapes=None, opset=22, **weights):
    model = parse(graph, opset, s=np.float32(scales), **weights)
    return sk.from_onnx(model, shapes).outputs["y"].shape


def test_whole_positions_stay_whole(outputs_of):
    policy = 'keep_aspect_ratio_policy = "not_larger"'
    body = f"""a = Resize<{FLOOR}>(x, , , size) b = Resize<{FLOOR}, {policy}>(x, , , size)
        c = Resize<{FLOOR}>(x, , up) d = {RESIZE}"""
    weights = {"size": np.int64([224]), "up": np.float32([2.24]), "s": np.float32([1 / 3])}
    *grown, shrunk = compute(
        body, outputs="a, b, c, d", x=ramp(100), outputs_of=outputs_of, **weights
    )
    np.testing.assert_array_equal(grown, [np.arange(224) * 100 // 224] * 3)
    np.testing.assert_array_equal(shrunk, np.arange(0, 99, 3))


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
def test_a_crop_starts_and_ends_where_it_says(kind, outputs_of):
    body = """y = Resize<coordinate_transformation_mode = "tf_crop_and_resize",
        nearest_mode = "floor", extrapolation_value = -1.0>(x, roi, , size)"""
    weights = {"roi": np.array([0.7, 1.2], kind), "size": np.int64([6])}
    result = compute(body, x=ramp(11), outputs_of=outputs_of, **weights)
    assert result.tolist() == [7, 8, 9, 10, -1, -1]


@pytest.mark.parametrize(
    ("call", "opset", "scale", "length"),
    [(RESIZE, 22, 0.7, 7), ("Resize(x, s)", 10, 0.9, 9), ("Upsample(x, s)", 9, 1.3, 13),
     ("Upsample<scales = [2.1]>(x)", 7, 0, 21)],
)  # fmt: skip
def test_a_decimal_scale_gives_the_whole_length(call, opset, scale, length):
    assert shape_of(f"(float[10] x) => (y) {{ y = {call} }}", [scale], opset=opset) == (length,)


@pytest.mark.parametrize(
    ("graph", "shape"),
    [
        (f"(float[6,6] y) {{ y = {RESIZE} }}", (6, 6)),
        (f"(float[7,6] y) {{ y = {RESIZE} }}", (7, 6)),
        (f"(float[?,6] y) {{ y = {RESIZE} }}", (7, 6)),
        (f"(y) <float[6,7] r> {{ r = {RESIZE} y = Neg(r) }}", (6, 7)),
        (f"(float[6,6] y) {{ r = {RESIZE} y = Neg(r) }}", (6, 6)),
        (f"(y) {{ r = {RESIZE} y = Add(r, six) }}", (6, 6)),
        (f"(float[70,3] y) {{ y = {RESIZE} }}", (7, 7)),
        (f"""(float[7,6] y) {{ y = custom.F(x, s) }}
            <domain: "custom", opset_import: ["" : 22]> F (x, s) => (r) {{ r = {RESIZE} }}""",
         (7, 6)),
    ],
    ids=["output", "mixed", "open", "value_info", "further on", "weights", "stale", "function"],
)  # fmt: skip
def test_a_declared_length_wins(graph, shape):
    assert shape_of(f"(float[10,10] x) => {graph}", [0.7, 0.7], six=ramp(6)) == shape


def test_a_length_that_is_declared_rounded_up():
    graph = f"(float[5] y) {{ y = {RESIZE} }}"
    assert shape_of(f"(float[9] x) => {graph}", [0.5]) == (5,)
    for length in (9, 10, 12):
        assert shape_of(f"(float[N] x) => {graph}", [0.5], {"x": [length]}) == (length // 2,)


def test_the_backend_keeps_a_declared_length():
    model = parse(f"(float[10] x, float[1] s) => (float[6] y) {{ r = {RESIZE} y = Neg(r) }}")
    (result,) = backend.run_model(model, [ramp(10), np.float32([0.7])])
    assert (-result).tolist() == [0, 1, 2, 4, 5, 7]


@pytest.mark.parametrize(
    "attributes",
    [
        'mode = "cubic", antialias = 1',
        'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1',
        'mode = "cubic", coordinate_transformation_mode = "asymmetric"',
        # The reference of onnx 1.17 gives other results here. The slow tests have a newer one.
        pytest.param(
            'mode = "cubic", antialias = 1, coordinate_transformation_mode = "align_corners"',
            marks=pytest.mark.slow,
        ),
        'mode = "linear", antialias = 1',
        'mode = "linear", antialias = 1, exclude_outside = 1',
    ],
)
def test_cubic_and_antialias_keep_onnxs_defaults(attributes, outputs_of):
    x, scales = np.float32(np.random.default_rng(0).random((11, 9))), np.float32([0.375, 1.75])
    graph = f"(float[11,9] x) => (float[4,15] y) {{ y = Resize<{attributes}>(x, , s) }}"
    model = parse(graph, s=scales)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    (result,) = outputs_of(sk.from_onnx(model), x)
    np.testing.assert_allclose(result, expected, atol=2e-6)


def test_antialias_leaves_nearest_as_it_is():
    result = compute(f"y = Resize<{FLOOR}, antialias = 1>(x, , s)", x=ramp(6), s=np.float32([0.5]))
    assert result.tolist() == [0, 2, 4]
