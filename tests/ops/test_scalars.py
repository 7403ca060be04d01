"""A scalar function is one row of the table and its vector code, as the manual shows."""

import re
import shutil
import subprocess

import pytest

import sketch as sk
from sketch.ir.scalars import FLOATS, SCALARS, Scalar
from sketch.ops import elementwise
from sketch.ops.base import OPS
from tests.scripts import REPOSITORY, run_python

USES_EXP10 = """
import pathlib
import pickle

import numpy as np

import sketch as sk
from sketch import exp10
from tests.simd.values import ulp_errors

assert pathlib.Path(sk.__file__).parents[1] == pathlib.Path(__file__).parent
assert "exp10" in sk.__all__ and "exp10" in dir(sk) and exp10.__doc__.startswith("Ten")
assert sk.is_supported_op(exp10, sk.TensorInfo(3, "int16")).output.dtype == "float32"
assert not sk.is_supported_op(exp10, sk.TensorInfo(3, "qasymm8"))

np.seterr(all="ignore")
special = [0, -0.0, 1e-30, np.inf, -np.inf, np.nan]
for dtype, reach, bound in [("float16", 9, 0.501), ("float32", 50, 2), ("float64", 330, 2)]:
    x = np.concatenate([special, np.linspace(-reach, reach, 10_000)]).astype(dtype)
    sketch = sk.WorkloadSketch()
    # Each element twice, so that the pool gives them back.
    sketch.output(exp10(sk.Pool1d("max", 2)(sketch.input(2 * len(x), dtype, "W"))))
    workload = pickle.loads(pickle.dumps(sketch.compile()))
    assert [kernel.ops for kernel in workload.kernels] == [("Pool1d", "exp10")]
    assert "exp10" in workload.explain()
    result = workload(x.repeat(2))
    assert result.dtype == dtype
    assert ulp_errors(result, np.power(10, x.astype("float64"))).max() <= bound, dtype
"""


@pytest.fixture
def product(tmp_path):
    """A copy of the source, which a script in its folder imports."""
    for name in ("sketch", "templates", "runtime"):
        shutil.copytree(REPOSITORY / name, tmp_path / name)
    return tmp_path


def run_script(text, folder):
    (folder / "script.py").write_text(text)
    run_python(folder / "script.py", folder=folder)


@pytest.mark.skipif(not shutil.which("git"), reason="git applies the diffs")
def test_the_manuals_diffs_add_a_function(product):
    page = (REPOSITORY / "docs" / "adding-an-op.md").read_text("utf-8")
    row, *codes = re.findall(r"```diff\n(.*?)```", page, re.DOTALL)
    code = "".join(codes)
    assert re.findall(r"^\+\+\+ b/(.*)", row + code, re.MULTILINE) == [
        "sketch/ir/scalars.py",
        "runtime/math_exponentials.h",
        "runtime/opencl/scalars.h",
    ]
    assert len(re.findall(r"^[+-] ", row, re.MULTILINE)) == 1
    # Inside another repository, git would look for the paths from that one's root.
    subprocess.run(["git", "init", "--quiet"], cwd=product, check=True)
    subprocess.run(["git", "apply"], input=row + code, text=True, cwd=product, check=True)
    run_script(USES_EXP10, product)


def test_numpy_records_a_row_that_has_its_name(product):
    with (product / "sketch" / "ir" / "scalars.py").open("a") as table:
        table.write('SCALARS["logaddexp2"] = Scalar("logaddexp2", 2, WIDE_FLOATS)\n')
    script = """
import numpy as np
import sketch as sk

s = sk.WorkloadSketch()
x, y = s.input((2, 1), "uint8"), s.input(3, "float16")
assert s.validate_op(np.logaddexp2, x, y).output == sk.TensorInfo((2, 3), "float16")
assert np.logaddexp2(x, y).dtype == sk.logaddexp2(y, 1).dtype == "float16"
"""
    run_script(script, product)


def test_a_type_that_numpy_has_and_the_row_lacks_is_refused(monkeypatch):
    monkeypatch.setitem(OPS, "negative", sk.negative)  # Puts it back afterwards.
    op = elementwise._from_row(Scalar("negative", 1, FLOATS))
    status = sk.is_supported_op(op, sk.TensorInfo(3, "int8"))
    assert status.reason == "negative: not defined for int8; cast with .astype first"


def test_exports_are_the_ops_of_their_names():
    assert len(set(sk.__all__)) == len(sk.__all__)
    assert all(getattr(sk, name) is OPS[name] for name in sk.ops.__all__)
    assert {name for name, row in SCALARS.items() if row.public} <= set(sk.__all__)
