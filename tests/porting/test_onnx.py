"""The porting page against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import sketch as sk
from tests.ops.support import normal
from tests.porting.page import (
    DEFAULTS,
    assert_agree,
    assert_defaults,
    checks,
    evaluate,
    grid,
    keywords,
)

pytestmark = pytest.mark.slow

X = normal((2, 3, 7, 10))


@pytest.fixture
def node():
    runtime = pytest.importorskip("onnxruntime")

    def run_node(op, x, *constants, **attributes):
        """None among the constants is an input that is left out."""
        names = ["" if each is None else f"c{index}" for index, each in enumerate(constants)]
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        graph = helper.make_graph(
            [helper.make_node(op, ["x", *names], ["y"], **attributes)],
            op,
            [helper.make_tensor_value_info("x", kind, x.shape)],
            [helper.make_tensor_value_info("y", kind, None)],
            [numpy_helper.from_array(*it) for it in zip(constants, names, strict=True) if it[1]],
        )
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 22)])
        session = runtime.InferenceSession(
            model.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        return session.run(None, {"x": x})[0]

    return run_node


# By how a row starts: the values of its variables, and the pad that goes with it.
POOLS = {
    "kernel_shape": (grid(k=[(2, 3)], s=[(1, 1), (3, 2)], d=[(1, 1), (2, 1)]), 0),
    "pads": (grid(top=[1], left=[0, 2], bottom=[0], right=[1]), 0),
    "auto_pad": (grid(name=["SAME_UPPER", "SAME_LOWER", "VALID"]), 0),
    "ceil_mode": ([{}], 1),
    "count_include_pad": ([{}], 1),
}


@checks("ONNX", *POOLS)
def test_pool_attribute(row, node):
    cases, pad = POOLS[row.theirs.partition("=")[0]]
    ops = {"avg": "AveragePool"} | ({} if "count" in row.theirs else {"max": "MaxPool"})

    def theirs(x, case):
        usual = {"kernel_shape": (2, 3), "strides": (2, 2)} | ({"pads": [pad] * 4} if pad else {})
        return node(ops[case["kind"]], x, **usual | keywords(row.theirs, case))

    def ours(x, case):
        usual = {"size": (2, 3), "stride": 2, "pad": pad}
        return sk.Pool2d(case["kind"], **usual | keywords(row.ours, case))(x)

    assert_agree(theirs, ours, X, [{**case, "kind": kind} for case in cases for kind in ops])


@checks("ONNX", "GlobalAveragePool", "Div", "Mod")
def test_op(row, node):
    op, divisors = row.theirs.partition("(")[0], np.int32([-7, -3, -2, -1, 1, 2, 3, 5, 7, 9])

    def theirs(x, case):
        return eval(row.theirs, {op: lambda *a, **k: node(op, *a, **k), "x": x, "a": x, **case})

    x = X if "Pool" in op else (X * 20).astype("int32")
    assert_agree(theirs, lambda x, b: evaluate(row.ours, x, {"a": x, **b}), x, [{"b": divisors}])


@checks("ONNX", "coordinate_transformation_mode")
def test_resize(row, node):
    def theirs(x, case):
        roi, sizes = np.float32([0, 0, 0.25, 0, 1, 1, 1, 0.5]), np.int64([2, 3, *case["m"]])
        return node("Resize", x, roi, None, sizes, mode=case["mode"], **keywords(row.theirs, case))

    def ours(x, case):
        roi = [(0.25, 1), (0, 0.5)] if "crop" in case["c"] else None
        return sk.resize(x, case["m"], case["mode"], roi=roi, **keywords(row.ours, case))

    coordinates = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_crop_and_resize"]  # fmt: skip
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    cases = grid(mode=["nearest"], m=[(14, 5)], c=coordinates, r=roundings)
    cases += grid(mode=["linear"], m=[(1, 17)], c=coordinates, r=["floor"])
    assert_agree(theirs, ours, X, cases)


@checks("ONNX", "cubic_coeff_a")
def test_cubic_resize(row, node):
    def theirs(x, case):
        sizes, mode = np.int64([2, 3, *case["m"]]), "cubic"
        return node("Resize", x, None, None, sizes, mode=mode, **keywords(row.theirs, case))

    def ours(x, case):
        return sk.resize(x, case["m"], "cubic", **keywords(row.ours, case))

    assert_agree(theirs, ours, X, grid(m=[(14, 15), (3, 4)], a=[-0.75, -0.6], e=[0, 1], s=[0, 1]))


@checks(DEFAULTS, "ONNX")
def test_defaults(row, node):
    def average(x, size, stride=None, pad=0, ceil=False):
        given = {"strides": stride and [stride], "pads": [pad, pad], "ceil_mode": int(ceil)}
        return node("AveragePool", x, kernel_shape=[size], **given)

    assert_defaults(row, average)
