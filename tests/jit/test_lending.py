"""A call that is the function itself copies no large argument that is proven to be only read."""

import math
import textwrap
import tracemalloc

import numpy as np
import pytest

from sketch.tracing.lending import only_read
from tests.jit.support import assert_same, counting

HELPERS = """
def first(x, at=0): return x[at]
def clear(x): x[...] = 0
def endless(x): return endless(x)
class Keeper:
    def __mul__(self, other): return other
keeper, table = Keeper(), np.ones(4)
fill, holder = table.fill, [table]
"""

READING = [
    "return a + b",
    "return a.sum(axis=0), a[1:].T.mean(), len(a), a.shape",
    "return np.asarray(a).reshape(-1).copy(), np.array(a), a.astype(float)",
    "return np.fft.rfft((a - a.mean(axis=1, keepdims=True)) * np.hanning(4))",
    "out = np.zeros(a.shape, dtype=complex)\nfor i in range(len(a)):\n out[i] = a[i]\nreturn out",
    "total = 0\nfor row in a:\n total += row\nreturn total",
    "n = 0\nwhile n < 3 and a[n, 0] < 9:\n n += 1\nreturn {'n': n, 'x': math.sqrt(float(a[0, 0]))}",
    "a = a * 2\na[0] = 1\nreturn a",
    "return np.add(a, 1, out=np.empty_like(a))",
    "return first(a, at=1) * table",
    "rows, columns = a.shape\nif not rows:\n raise ValueError(f'{columns}')\nreturn -a",
    "return a[np.random.default_rng(0).integers(0, 4, 4)].std()",
]
# Each of these may write, keep or return a part of `a`, and only reads `b`.
SPOILING = [
    "return a",
    "return {'rows': [a[1:], 2]}",
    "return (a.T,) * 2",
    "return np.asarray(a).ravel()",
    "return a.astype(float, copy=False)",
    "return a.astype(float, 'K', 'unsafe', True, False)",
    "return np.array(a, copy=None)",
    "return np.float64(a)",
    "return np.fft.fft2(a, axes=())",
    "return a.conj()",
    "return first(a)",
    "return max(a[:1, 0], np.zeros(1))",
    "return a if b[0, 0] else b + 1",
    "return b[0, 0] > 0 and a[0]",
    "return a.flags.writeable",
    "raise ValueError(a)",
    "if b[0, 0] > 9:\n a[0] = 1",
    "a[1:3] += 1",
    "a += 1",
    "a.sort()",
    "a.flat[0] = 1",
    "clear(a[0])",
    "np.add(b, 1, a)",
    "np.add(b, 1, out=(a,))",
    "b.cumsum(0, None, a)",
    "b.any(0, None, a)",
    "x = np.array((10**30, 1))\nx[0] = a\nreturn x[0]",
    "return np.array(zip(a, a))",
    "b.dot(b, a)",
    "np.dot(b, b, a)",
    "np.clip(b, 0, 1, a)",
    "np.add.at(a, 0, 1)",
    "np.median(a, overwrite_input=True)",
    "np.random.default_rng(0).shuffle(a)",
    "for row, _ in zip(a, range(4)):\n row *= 2",
    "x = y = b + 1\nfor _ in range(3):\n x += 1\n x, y = y, a",
    "x = []\nx.append(a)\nx[0][0] = 1",
    "x = []\ny = x\nx += a\ny[0][0] = 1",
    "x = {}\nx[0] = a\nreturn x",
    "x = np.empty(1, 'O')\nx[0] = a\nreturn x",
    "x = np.full(1, None)\nx[0] = a\nreturn x",
    "return np.array([a, None], 'O')",
    "copy = a.ravel\nreturn (copy if b[0, 0] else abs)()",
    # It would copy a read-only array at each call.
    "return np.take(a, 0)",
]
# These may change the caller's arrays by another name, or run code that is not followed.
UNKNOWN = [
    "table[0] = 1",
    "table.fill(0)",
    "fill(0)",
    "holder[0][0] = 1",
    "x = keeper * a\nx += 1",
    "max(a, key=clear)",
    "x = [None]\nx[0] = clear\nx[0](table)",
    "locals()['a'][0] = 1",
    "(lambda: clear(a))()",
    "try:\n b[9]\nexcept IndexError:\n a[0] = 1",
    "global kept\nkept = a",
    "yield a",
    "endless(a)",
    "missing(a)",
]


def proven(body):
    # NumPy imports these at their first use, which in practice is an earlier call.
    scope = {"np": np, "math": math, "imported": (np.fft, np.random)}
    exec(f"{HELPERS}\ndef f(a, b):\n{textwrap.indent(body, ' ')}", scope)
    return only_read(scope["f"], ((np.ones((4, 4)),), {"b": np.ones((4, 4))})).keys


@pytest.mark.parametrize("body", READING)
def test_reading_is_proven(body):
    assert proven(body) == {0, "b"}


@pytest.mark.parametrize("body", SPOILING)
def test_an_argument_that_may_be_written_or_kept_is_not_lent(body):
    assert proven(body) == {"b"}


@pytest.mark.parametrize("body", UNKNOWN)
def test_code_that_cannot_be_followed_is_lent_nothing(body):
    assert not proven(body)


def peak_of(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_later_call_copies_only_what_it_may_write():
    def level(row):
        return row[0] + row[1]

    def running(table, found):
        for i in range(1, len(found)):
            if found[i - 1] < 1e9:
                found[i] = found[i - 1] + level(table[i])
        return found

    (jitted, runs), table, found = counting(running), np.ones((3000, 1000)), np.zeros(3000)
    jitted(table, found)
    result, peak = peak_of(jitted, table, found)
    assert_same(result, 2 * np.arange(3000.0))
    assert peak < table.nbytes / 10

    def level(row):  # noqa: F811
        row += 1
        return row[0]

    assert_same(jitted(table, found), result)
    assert len(runs) == 1
    assert table.max() == 1
    assert table.flags.writeable
    assert not found.any()
