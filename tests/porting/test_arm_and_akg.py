"""The porting page's rows for libraries that need a GPU or an accelerator: known answers."""

import numpy as np
import pytest

import sketch as sk
from tests.ops.support import record, run
from tests.porting.page import DEFAULTS, checks, evaluate, keywords

ARM, AKG = "Arm Compute Library", "MindSpore AKG"


def from_arm(row, *arguments):
    """Binds the arguments to the names in Arm's constructor."""
    return dict(zip(row.theirs.partition("(")[2].rstrip(")").split(", "), arguments, strict=True))


def under_acl(pool, shape=(1, 13, 15, 5), dtype="float32"):
    return sk.is_supported_op(pool, sk.TensorInfo(shape, dtype, "NHWC"), profile="acl")


# Arm's suite calls Size2D(15, 13) on TensorShape(5, 15, 13) in NHWC a global pool.
@checks(ARM, "TensorShape")
def test_arm_shapes(row):
    shape = eval(row.ours, from_arm(row, 5, 15, 13, 1))
    assert under_acl(sk.Pool2d("avg", (13, 15), stride=1), shape).output.shape == (1, 1, 1, 5)


@checks(ARM, "Size2D")
def test_arm_sizes(row):
    size = eval(row.ours, from_arm(row, 15, 13))
    assert under_acl(sk.Pool2d("avg", size, stride=1)).output.shape == (1, 1, 1, 5)


@checks(ARM, "Padding2D")
def test_arm_padding(row):
    pad = keywords(row.ours, from_arm(row, 1, 2, 3, 4))
    one = np.ones((1, 1, 1, 1), "float32")
    padded = run(lambda x: sk.Conv2d(**pad)(x, one), one, layout="NHWC")[0, ..., 0]
    assert padded.shape == (3 + 1 + 4, 1 + 1 + 2) and padded[3, 1] == 1


@checks(ARM, "exclude_padding", "mixed_precision")
def test_arm_flags(row):
    assert "True by default" in row.cells[1]
    assert all(getattr(sk.Pool2d("avg", 2), name) is True for name in row.code(0))


@checks(DEFAULTS, ARM)
def test_arm_defaults(row):
    assert row.cells[1:] == ("1", "excluded", "none")
    for refused in {"exclude_padding": False}, {"rounding": "ceil"}, {"rounding": "ceil_keep"}:
        assert not under_acl(sk.Pool2d("avg", 2, **refused))


@checks(ARM, "QASYMM8")
def test_arm_quantized(row):
    assert "quantized" in under_acl(sk.Pool2d("max", 2), dtype="qasymm8").reason
    x, case = np.uint8([0, 10, 255, 4]), {"offset": 10, "scale": 0.5}
    pooled = record(lambda x: [sk.Pool1d("avg", 2)(evaluate(row.ours, x, case))], x, layout="W")
    workload = pooled.compile()
    assert workload(x).tolist() == [-2.5, 59.75] and len(workload.kernels) == 1


def counting(length, block):
    """1, 2, 3 and so on along W, times 1, 2, 3 and so on along C0."""
    return np.outer(np.arange(1, length + 1), np.arange(1, block + 1))[None, None, None].astype("f")


@checks(AKG, "The five-axis")
@pytest.mark.parametrize("block", [3, 16])
def test_akg_format(row, block):
    x = counting(4, block)
    pooled = run(sk.Pool2d("max", (1, 2)), x, **keywords(row.ours, {}))
    np.testing.assert_array_equal(pooled, x[:, :, :, 1::2], strict=True)


# The windows are the three examples in the documentation of AKG's Avgpool.
@checks(AKG, "avgpool")
@pytest.mark.parametrize(
    ("length", "pad", "sums"),
    [(11, "valid", [15, 35]), (10, "same", [10, 30, 27]), (10, (0, (2, 2)), [6, 25, 34])],
)
def test_akg_average(row, length, pad, sums):
    code = row.ours.replace("...", "(1, 5), stride=4, pad=pad")
    result = run(lambda x: evaluate(code, x, {"pad": pad}), counting(length, 16), layout="NC1HWC0")
    np.testing.assert_allclose(result[0, 0, 0], np.outer(sums, np.arange(1, 17)) / 5, 1e-6)
