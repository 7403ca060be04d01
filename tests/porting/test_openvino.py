"""The porting page against OpenVINO's CPU plugin."""

import inspect
import sys

import numpy as np
import pytest

import sketch as sk
from tests.ops.support import normal, run
from tests.porting.page import DEFAULTS, assert_agree, checks, evaluate, grid, keywords

pytestmark = pytest.mark.slow

X = normal((2, 4, 7, 10))
LOWEST = np.finfo("float32").min


class OpenVino:
    def __init__(self):
        # OpenVINO reports usage unless this import fails.
        sys.modules["openvino_telemetry"] = None
        self.library = pytest.importorskip("openvino")
        self.ops, self.core = self.library.opset14, self.library.Core()

    def run(self, build, x):
        parameter = self.ops.parameter(x.shape, x.dtype)
        model = self.library.Model([build(parameter).output(0)], [parameter])
        return self.core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0]

    def pool(self, kind, x, size, stride, pad=0, **given):
        ones = np.ones(x.ndim - 2, int)
        sizes = {"kernel_shape": size, "strides": stride, "pads_begin": pad, "pads_end": pad}
        sizes |= {"dilations": 1} if kind == "max" else {}
        usual = {name: (ones * each).tolist() for name, each in sizes.items()}
        usual |= {"exclude_pad": True} if kind == "avg" else {}
        return self.run(lambda x: getattr(self.ops, f"{kind}_pool")(x, **usual | given), x)

    def convolve(self, op, x, weights, stride=1, output_shape=None, **given):
        """By the op's name, because the Python function drops pads beside an output shape."""
        rank = x.ndim - 2
        usual = {"strides": [stride] * rank, "dilations": [1] * rank, "auto_pad": "explicit"}
        usual |= dict.fromkeys(["pads_begin", "pads_end"], (0,) * rank)
        others = [
            self.ops.constant(np.array(each))
            for each in (weights, output_shape)
            if each is not None
        ]
        factory = self.library.utils.node_factory.NodeFactory("opset1")
        return self.run(lambda x: factory.create(op, [x, *others], usual | given), x)


@pytest.fixture(scope="module")
def vino():
    return OpenVino()


# By how a row starts, the values of its variables.
POOLS = {
    "kernel_shape": grid(k=[(2, 3), (4, 2)], s=[(3, 2)]),
    "pads_begin": grid(top=[1], left=[0, 2], bottom=[0], right=[1]),
    "auto_pad": grid(name=["same_upper", "same_lower", "valid"]),
    "rounding_type": [{}],
    "exclude_pad": grid(e=[True, False]),
}


@checks("OpenVINO", *POOLS)
def test_pool_attribute(row, vino):
    name = row.theirs.partition("=")[0]
    # "ceil" keeps a window of padding, whose average has a row of its own.
    kinds = {"exclude_pad=e": ["avg"], 'rounding_type="ceil"': ["max"]}.get(
        row.theirs, ["avg", "max"]
    )
    cases = [{**case, "kind": kind} for case in POOLS[name] for kind in kinds]

    def theirs(x, case):
        return vino.pool(case["kind"], x, (2, 3), 2, 1, **keywords(row.theirs, case))

    def ours(x, case):
        usual = {"size": (2, 3), "stride": 2, "pad": 1, "use_inf_as_limit": False}
        return sk.Pool2d(case["kind"], **usual | keywords(row.ours, case))(x)

    assert_agree(theirs, ours, X, cases)


@checks(DEFAULTS, "OpenVINO")
def test_defaults(row, vino):
    parameters = inspect.signature(vino.ops.avg_pool).parameters
    for name, cell in zip(["strides", "exclude_pad"], row.cells[1:3], strict=True):
        assert (parameters[name].default is inspect.Parameter.empty) == (cell == "always given")
    for theirs, ours in zip(["ceil", "ceil_torch"], row.code(3), strict=True):
        pool = sk.Pool2d("max", 2, stride=2, pad=1, rounding=eval(ours))
        status = sk.is_supported_op(pool, sk.TensorInfo(X.shape, X.dtype, "NCHW"))
        assert vino.pool("max", X, 2, 2, 1, rounding_type=theirs).shape == status.output.shape


def both(vino, kind, values, size, stride, pad, theirs, ours):
    """What each library makes of one row of values."""
    x = np.float32([[values]])
    pool = sk.Pool1d(kind, size, **{"stride": stride, "pad": pad, **ours})
    results = vino.pool(kind, x, size, stride, pad, **theirs), run(pool, x, layout="NCW")
    return [each.ravel() for each in results]


@checks("OpenVINO", "A window that rounding up")
@pytest.mark.parametrize(("their", "our"), [("ceil", "ceil_keep"), ("ceil_torch", "ceil")])
def test_overhang(row, vino, their, our):
    theirs = {"rounding_type": their, "exclude_pad": False}
    ours = {"rounding": our, "exclude_padding": False}
    results = both(vino, "avg", [6, 6, 6, 6], 3, 2, 1, theirs, ours)
    np.testing.assert_allclose(results, [[4, 6, 2], [4, 6, 3]], 1e-6)
    assert_agree(
        lambda x, case: vino.pool("avg", x, case["k"], case["s"], case["p"], **theirs),
        lambda x, case: evaluate(row.ours, x, case),
        X,
        grid(k=[3, 4], s=[2], p=[1, 2], r=[our]),
    )


@checks("OpenVINO", "The average of a window with no real")
def test_empty_average(row, vino):
    results = both(vino, "avg", [4], 2, 2, 1, {"rounding_type": "ceil"}, {"rounding": "ceil_keep"})
    np.testing.assert_array_equal(results, [[4, np.nan], [4, float(row.cells[-1])]])
    with pytest.raises(RuntimeError, match="padding"):
        vino.pool("avg", X, 2, 1, 2)


@checks("OpenVINO", "The maximum of such")
def test_empty_maximum(row, vino):
    for ours, start in [({}, -np.inf), (keywords(row.ours, {}), LOWEST)]:
        results = both(vino, "max", [-np.inf, -np.inf, 1], 2, 2, 2, {}, ours)
        np.testing.assert_array_equal(results, [[LOWEST, LOWEST, 1], [start, start, 1]])


@checks("OpenVINO", "The maximum of a window with a NaN")
def test_maximum_of_nan(row, vino):
    results = both(vino, "max", [1, np.nan, np.nan, 2], 2, 2, 0, {}, {})
    np.testing.assert_array_equal(results, [[1, 2], [float(row.cells[-1])] * 2])


@checks("OpenVINO", "SAME with")
def test_same_and_ceil(row, vino):
    theirs = {"auto_pad": "same_upper", **keywords(row.theirs, {})}
    results = both(vino, "max", [1] * 6, 2, 3, 0, theirs, {"pad": "same", "rounding": "ceil_keep"})
    assert [len(each) for each in results] == [3, 2]


@checks("OpenVINO", "GroupConvolution")
def test_grouped_weights(row, vino):
    shapes = {"(G, Cout/G, Cin/G, *taps)": (2, 3, 2), "(G, Cin/G, Cout/G, *taps)": (2, 2, 3)}
    op, shape = row.code(0)
    assert_agree(
        lambda x, case: vino.convolve(op, x, case["w"]),
        lambda x, case: evaluate(row.ours, x, case),
        X,
        [{"G": 2, "w": normal((*shapes[shape], 2, 3))}],
    )


@checks("OpenVINO", "its ")
def test_transposed_attribute(row, vino):
    weights, full = normal((2, 2, 3, 4)), (10 - 1) * 3 + 4
    choices = {"b": [0, 2], "e": [1], "o": [0, 2], "m": [full - 5, full - 2, full + 1],
               "name": ["same_upper", "same_lower", "valid"]}  # fmt: skip
    names = compile(f"dict({row.theirs})", "", "eval").co_names
    assert_agree(
        lambda x, case: vino.convolve(
            "GroupConvolutionBackpropData", x, weights, 3, **keywords(row.theirs, case)
        ),
        lambda x, case: sk.ConvTranspose1d(stride=3, **keywords(row.ours, case))(x, weights),
        X[:, :, 0].copy(),
        grid(L=[full], **{name: each for name, each in choices.items() if name in names}),
        layout="NCW",
    )
