"""The rows of docs/porting.md. Tests run a row's own code, so that the page cannot drift."""

import itertools
import re
from dataclasses import dataclass

import numpy as np
import pytest

import sketch as sk
from tests.ops.support import run_all
from tests.scripts import REPOSITORY

DEFAULTS = "Coming from another library"


@dataclass(frozen=True)
class Row:
    section: str
    cells: tuple[str, ...]

    def code(self, column):
        return re.findall(r"`(.+?)`", self.cells[column])

    @property
    def theirs(self):
        return self.code(0)[0]

    @property
    def ours(self):
        return self.code(-1)[0]


def read_rows():
    section, in_table = None, False
    for line in (REPOSITORY / "docs" / "porting.md").read_text("utf-8").splitlines():
        if line.startswith("#"):
            section = line.lstrip("# ")
        if in_table and line.startswith("|"):
            yield Row(section, tuple(cell.strip() for cell in line.strip("|").split("|")))
        else:
            in_table = line.startswith("|-")


ROWS = list(read_rows())
CHECKED = set()


def checks(section, *starts):
    """Runs a test on each row of `section` whose first cell, less backticks, starts so."""
    rows = []
    for start in starts:
        found = [
            row
            for row in ROWS
            if row.section == section and row.cells[0].replace("`", "").startswith(start)
        ]
        assert found, f"no row under {section} starts with {start}"
        rows += found
    CHECKED.update(rows)
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.cells[0].replace("`", ""))


def grid(**choices):
    return [dict(zip(choices, each, strict=True)) for each in itertools.product(*choices.values())]


def keywords(code, case):
    return eval(f"dict({code})", dict(case))


def evaluate(code, x, case):
    """Code of the page, in sketch's namespace. An op that it leaves uncalled is called on `x`."""
    result = eval(code, {**vars(sk), "x": x, **case})
    return result if isinstance(result, sk.Tensor) else result(x)


def assert_agree(theirs, ours, x, cases, layout="NCHW"):
    """`theirs(array, case)` and `ours(tensor, case)` give the same in every case."""
    results = run_all(lambda x: [ours(x, case) for case in cases], x, layout=layout)
    for actual, case in zip(results, cases, strict=True):
        expected = np.asarray(theirs(x, case))
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, err_msg=str(case), strict=True)


def assert_defaults(row, average):
    """`average(x, size, **given)` is a library's 1-D pool, given "stride", "pad" or "ceil"."""
    x = np.float32([[[1, 2, 3, 4, 5]]])
    _, stride, divisor, rounding = row.cells
    assert average(x, 2).size == (4 if stride == "1" else 2)
    assert average(x, 2, stride=2, pad=1).flat[0] == {"excluded": 1, "included": 0.5}[divisor]
    if rounding != "none":
        # The first tells a ceiling from the floor, and the second tells the two ceilings apart.
        for pad in 0, 1:
            pool = sk.Pool1d("avg", 2, stride=2, pad=pad, rounding=eval(row.ours))
            ours = sk.is_supported_op(pool, sk.TensorInfo(x.shape, x.dtype, "NCW")).output
            assert average(x, 2, stride=2, pad=pad, ceil=True).shape == ours.shape
