"""Every function in the table against NumPy: in type and shape, and in value."""

import re

import pytest

import sketch as sk
from sketch.protocols import TRANSLATIONS, spelling
from tests.everyday import calls, coverage
from tests.everyday.calls import PARTS
from tests.fuzz.machine import runnable_targets

TARGETS = runnable_targets()
# tests/simd, tests/jit, test_counts.py and test_scatters.py have these.
TESTED_ELSEWHERE = {"np.copyto", "np.fill_diagonal", "np.putmask", "np.ndim", "np.shape", "np.size"}
TESTED_ELSEWHERE |= {"np.bincount", "np.histogram", "np.put", "np.put_along_axis"}
TESTED_ELSEWHERE |= {name for name in map(spelling, TRANSLATIONS) if name.endswith(".at")}


@pytest.mark.parametrize("part", range(PARTS))
def test_types_and_shapes(part):
    for number, call in list(enumerate(calls.CALLS))[part::PARTS]:
        for seed in range(number % 7, 28, 7):
            if (wanted := calls.expected(call, seed)) is not None:
                found = [(info.shape, info.dtype) for info in calls.traced(call, seed)]
                assert found == [(x.shape, x.dtype) for x in wanted], (call, seed)


@pytest.mark.parametrize(
    ("part", "turn"),
    [
        pytest.param(part, turn, marks=[pytest.mark.slow] * (turn > 0 or part % 6 > 0))
        for turn in range(len(TARGETS))
        for part in range(PARTS)
    ],
)
def test_values(part, turn):
    calls.tester.run(turn, target=TARGETS[turn], part=part)


def test_every_composed_function_is_called():
    text = " ".join(calls.CALLS).replace("windows(", "np.lib.stride_tricks.sliding_window_view(")
    composed = {spelling(key) for key, to in TRANSLATIONS.items() if not isinstance(to, sk.ops.Op)}
    names = {name: name.removeprefix("scipy.") for name in composed - TESTED_ELSEWHERE}
    assert not [name for name, short in names.items() if not re.search(rf"{short}\(", text)]


def test_the_manual_lists_the_table():
    listed, table = coverage.listed(), coverage.table()
    names = [set(re.findall(r"[\w.]+", text)) for text in (table, listed)]
    # An older NumPy lacks a few.
    assert names[0] <= names[1], "run python -m tests.everyday.coverage"
    assert all(map(coverage.is_newer_than_numpy, names[1] - names[0]))
