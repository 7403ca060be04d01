"""`explain()` lists a call's pieces by line."""

import re

import numpy as np
import scipy.fft

import sketch as sk
from tests.jit.support import X

SIGNAL = np.linspace(-1, 1, 200_000)


def spectrum(x, log):
    log.append(1)
    x *= 2
    x = np.tanh(x - x.mean())
    for _ in range(3):
        x = scipy.fft.dct(x)
    return np.sort(x) * 2 + 1 if x.any() else x


def rows_of(text):
    """The table's rows, with each line counted from the function's first."""
    first = spectrum.__code__.co_firstlineno
    table = re.sub(
        r"(?<=py:)[\d,-]+", lambda m: re.sub(r"\d+", lambda n: str(int(n[0]) - first), m[0]), text
    )
    return [re.split(r"  +", line) for line in table.splitlines() if line.startswith("test_")]


def test_it_makes_one_call_on_copies_and_gives_lines_reasons_and_times():
    log, x = [], SIGNAL.copy()
    text = sk.jit(lambda x: spectrum(x, log), inplace=True).explain(x)
    assert log == [1] and np.array_equal(x, SIGNAL)
    kernels, foreign, *rest = rows_of(text)
    assert kernels[0] == "test_explain.py:2-3" and re.fullmatch(r"\d kernels?", kernels[1])
    assert "dct needs a real array" in kernels[-1]
    assert foreign[:3] == ["test_explain.py:5", "scipy.fft.dct", "3"]
    assert any(row[1] == "NumPy" and "at most 64" in row[-1] for row in rest)
    assert 95 <= sum(map(int, re.findall(r"(\d+)%", text))) <= 105
    assert "workload 1: " in text and "tanh" in text


def test_on_descriptions_it_goes_as_far_as_the_first_break():
    text = sk.jit(spectrum).explain(sk.TensorInfo(SIGNAL.shape, "float64"), [])
    assert [row[0] for row in rows_of(text)] == ["test_explain.py:2-3", "test_explain.py:5"]
    assert "pass arrays" in text and "%" not in text


def test_a_function_with_no_break_starts_with_its_workload():
    for target in (None, "neon"):
        f = sk.jit(lambda x: x * 2, target=target)
        for given in (X, sk.TensorInfo(6, "float32")):
            assert f.explain(given).startswith(f.workload(X).explain())
            assert "test_explain.py:" in f.explain(given)


def test_a_method_and_a_strict_function_that_break_are_explained():
    class Model:
        @sk.jit(strict=True)
        def run(self, x):
            return np.unique(x * 2)

    assert "numpy.unique has no kernel" in Model().run.explain(X)
