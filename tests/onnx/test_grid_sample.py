"""GridSample beside ONNX's reference, with enough channels and points to reach every kernel."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import sketch.onnx

QUICK = 4
CHANNELS = 1, 3, 5, 19, 2, 4, 8, 33


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK)) for n in range(32)]
)
def test_a_random_grid(seed):
    rng = np.random.default_rng(seed)
    rank, batch = rng.choice([2, 2, 3]), rng.integers(1, 3)
    x = rng.random((batch, CHANNELS[seed % 8], *rng.integers(3, 12, rank)), "float32")
    points = rng.integers(2, 6 if rank == 2 else 4, rank)
    grid = rng.uniform(-1.2, 1.2, (batch, *points, rank)).astype("float32")
    attributes = {
        "mode": rng.choice(["linear", "nearest", "cubic"][: 5 - rank]),
        "padding_mode": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": int(rng.integers(2)),
    }
    if (attributes["mode"], attributes["padding_mode"]) == ("cubic", "border"):
        # The reference moves a point that is outside onto the edge. ONNX Runtime and we move taps.
        grid = grid.clip(-0.99, 0.99)
    shapes = {"x": x.shape, "grid": grid.shape, "y": None}
    *inputs, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items())
    # An input is sampled by planes, and a computed image with its channels last.
    nodes = [helper.make_node("Abs", ["x"], ["computed"])] if seed % 3 else []
    image = "computed" if nodes else "x"
    nodes.append(helper.make_node("GridSample", [image, "grid"], ["y"], **attributes))
    graph = helper.make_graph(nodes, "grid", inputs, [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    (wanted,) = ReferenceEvaluator(model).run(None, {"x": x, "grid": grid})
    np.testing.assert_allclose(sketch.onnx.load(model)(x, grid), wanted, 0, 2e-5)
