"""The porting page against PyTorch."""

import numpy as np
import pytest

import sketch as sk
from tests.ops.support import normal, run
from tests.porting.page import DEFAULTS, assert_agree, assert_defaults, checks, evaluate, grid

pytestmark = pytest.mark.slow

X = normal((2, 4, 7, 10))
BIAS = normal(6, seed=1)
WINDOWS = grid(k=[2, (3, 4)], s=[1, (2, 3)], p=[0, 1])
# By how a row starts, the values of its variables.
CASES = {
    "max_pool2d": grid(k=[2, (3, 4)], s=[2, (3, 1)], p=[0, 1], d=[1, 2]),
    "avg_pool2d(x, k, s": WINDOWS,
    "avg_pool2d(x, k, divisor": grid(k=[2, (3, 4)], n=[5]),
    "lp_pool2d": grid(k=[2, (3, 4)]),
    "adaptive_avg_pool2d": grid(m=[1, (3, 4), (9, 7)]),
    "conv2d": [
        {"w": normal((6, 4 // g, 2, 3)), "b": BIAS, "s": s, "p": p, "d": d, "g": g}
        for s, p, d, g in [(1, 0, 1, 1), ((2, 3), (1, 2), 2, 2), (1, "same", (3, 2), 1)]
    ],
    "conv_transpose2d": [
        {"w": normal((4, 6 // g, 2, 3)), "b": BIAS, "s": s, "p": p, "o": o, "g": g}
        for s, p, o, g in [(1, 0, 0, 1), ((2, 3), (1, 2), (1, 0), 2), (3, 0, 2, 1)]
    ],
    "linear": grid(w=[normal((6, 10))], b=[BIAS]),
    "interpolate": grid(m=[1, (14, 5), (3, 25), (10, 4)]),
    "pad": grid(left=[1], right=[2], top=[3], bottom=[0], n=[2]),
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel")
@checks("PyTorch", *CASES)
def test_function(row, torch):
    def theirs(x, case):
        given = {"x": x, **case}
        tensors = {k: torch.from_numpy(v) for k, v in given.items() if isinstance(v, np.ndarray)}
        return eval(row.theirs, {**vars(torch.nn.functional), **given, **tensors})

    (cases,) = (cases for start, cases in CASES.items() if row.theirs.startswith(start))
    assert_agree(theirs, lambda x, case: evaluate(row.ours, x, case), X, cases)


@checks(DEFAULTS, "PyTorch")
def test_defaults(row, torch):
    def average(x, size, stride=None, pad=0, ceil=False):
        return torch.nn.functional.avg_pool1d(torch.from_numpy(x), size, stride, pad, ceil).numpy()

    assert_defaults(row, average)


def test_what_the_page_says_beside_the_table(torch):
    x = np.arange(26, dtype="float32").reshape(1, 1, 26)
    theirs = torch.nn.functional.interpolate(torch.from_numpy(x), 22, mode="nearest")
    ours = run(
        lambda x: sk.resize(x, 22, "nearest", "asymmetric", rounding="floor"), x, layout="NCW"
    )
    assert (theirs[0, 0, 11], ours[0, 0, 11]) == (12, 13)

    assert (torch.ones(1, dtype=torch.int32) * 0.5).dtype == torch.float32
    assert sk.is_supported_op(sk.multiply, sk.TensorInfo(1, "int32"), 0.5).output.dtype == "float64"
    channels_last = torch.from_numpy(X).contiguous(memory_format=torch.channels_last)
    assert channels_last.permute(0, 2, 3, 1).is_contiguous()
