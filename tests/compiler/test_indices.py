"""Indices fold without changing their values, and regions hold all that is read."""

import itertools
import operator
import random

import pytest

from sketch.ir import index
from sketch.ir.graph import Sliding
from sketch.ir.index import Names, bounds, size, unravel, variable
from sketch.ir.regions import Span, reach, under

ROW, X = variable("row", 0, 11), variable("x", 0, 4)


@pytest.mark.parametrize(
    ("folded", "text"),
    [
        (ROW % 1, "0"),
        (ROW // 1 * 1 + 0, "row"),
        (ROW % 12 + X // 5, "row"),
        ((ROW - 1) * 2 + 3, "row * 2 + 1"),
        ((ROW * 6 + 4) // 3, "row * 2 + 1"),
        (ROW + X - ROW, "x"),
        (7 - ROW // 2 * 3, "7 - row / 2 * 3"),
        ((ROW + X) % 4 * size("STRIDE", 64), "(row + x) % 4 * STRIDE"),
        (index.lesser(4, 20 - ROW), "4"),
        (index.lesser(4, 14 - ROW), "lesser(4, 14 - row)"),
        (index.unsigned(ROW + X) // 2, "(size_t)(row + x) / 2"),
        (unravel(ROW, [1, 4, 1, 3]), "[0, row / 3, 0, row % 3]"),
    ],
    ids=str,
)
def test_prints_folded(folded, text):
    assert str(folded) == text


def test_a_dividend_that_may_be_negative_is_refused():
    with pytest.raises(AssertionError, match="may be negative"):
        (ROW - 1) // 2


def in_c(text, **values):
    """The dividends are never negative, so Python's rounding is C's."""
    return eval(text.replace("/", "//"), {"lesser": min, "greater": max}, values)


def random_pair(rng, values, depth):
    """An index, and its value at `values` by plain arithmetic."""
    if depth == 0:
        number = rng.randint(-6, 9)
        return rng.choice([(ROW, values["row"]), (X, values["x"]), (number, number)])
    (a, m), (b, n) = (random_pair(rng, values, rng.randrange(depth)) for _ in range(2))
    step = rng.choice([operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod])
    if rng.random() < 0.25:
        return rng.choice([(index.lesser(a, b), min(m, n)), (index.greater(a, b), max(m, n))])
    if step in (operator.floordiv, operator.mod):
        a, m = index.greater(a, 0), max(m, 0)
        b = n = rng.choice([1, 2, 3, 6, 12, 100])
    return step(a, b), step(m, n)


def test_random_indices_keep_their_values_and_bounds():
    rng = random.Random(0)
    for _ in range(4000):
        values = {"row": rng.randrange(12), "x": rng.randrange(5)}
        built, value = random_pair(rng, values, 5)
        low, high = bounds(built)
        assert in_c(str(built), **values) == value, (built, values)
        assert low <= value <= high, (built, values)


def test_a_span_under_a_window_is_from_its_first_tap_to_its_last():
    rng = random.Random(0)
    for _ in range(500):
        window = Sliding(0, *(rng.randint(1, 4) for _ in range(3)), rng.randint(-2, 5))
        row, count = rng.randrange(12), rng.randint(1, 4)
        taps = [
            output * window.stride + tap * window.dilation - window.pad_begin
            for output in range(row, row + count)
            for tap in range(window.size)
        ]
        expected = range(min(taps), max(taps) + 1)
        assert under(window, Span(row, count)).indices == expected
        assert reach(window, count) == len(expected)
        real = under(window, Span(ROW, count)).within(20)
        ends = [in_c(str(end), row=row) for end in (real.first, real.end)]
        assert list(range(*ends)) == [tap for tap in expected if 0 <= tap < 20]


def test_a_numbered_name_is_not_given_again_to_a_stem_that_is_spelled_like_it():
    for stems in itertools.product(["x", "x_2", "x_3", "x_2_2"], repeat=4):
        names = Names()
        given = [names.of(stem, key) for key, stem in enumerate(stems)]
        assert len(set(given)) == len(stems)
        assert given == [names.of("other", key) for key in range(len(stems))]
