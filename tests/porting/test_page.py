"""The porting page as a whole, and its row about sketch itself."""

import importlib
from pathlib import Path

import sketch as sk
from tests.ops.support import run
from tests.porting.page import CHECKED, DEFAULTS, ROWS, assert_defaults, checks


def test_every_row_has_a_test():
    for path in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(f"tests.porting.{path.stem}")
    importlib.import_module("tests.ops.test_known_answers")
    assert [row.cells[0] for row in ROWS if row not in CHECKED] == []


@checks(DEFAULTS, "sketch")
def test_defaults(row):
    def average(x, size, ceil=False, **given):
        pool = sk.Pool1d("avg", size, rounding="ceil" if ceil else "floor", **given)
        return run(pool, x, layout="NCW")

    assert_defaults(row, average)
    info = sk.TensorInfo(5, "float32", "W")
    assert "needs a stride" in sk.is_supported_op(sk.Pool1d("avg", 2, pad=1), info).reason
