"""Symbolic numbers give what plain ones do, and binding repeats that for other lengths."""

import math
import operator
import random

import numpy as np
import pytest

from sketch.cpu.machine import TARGETS
from sketch.cpu.program import DerivedConstant, Program
from sketch.native.images import LoadedImage, image_of
from sketch.native.loading import ffi
from sketch.symbolic import Derivation, count_of, estimate, max, min, range_of, sliced

BINARY = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod,
          operator.truediv, min, max, lambda a, b: a if a < b else b + 1,
          lambda a, b: a + 1 if a == b else b, lambda a, b: a if a >= b else -b]  # fmt: skip
UNARY = [abs, operator.neg, math.floor, math.ceil, math.trunc, round, lambda a: a * 0.5,
         lambda a: math.trunc(a).bit_length(), lambda a: 1 << math.trunc(abs(a)) % 9,
         lambda a: math.trunc(a) >> 2, lambda a: 2**63 // (abs(math.trunc(a)) + 2),
         lambda a: a if a else 3]  # fmt: skip


def bound(function, lengths, others, dtype="float64"):
    """What binding gives for `others`, after `function` has run on `lengths`. None is a miss."""
    derivation = Derivation()
    numbers = tuple(function(*derivation.lengths(lengths)))
    constant = DerivedConstant(np.dtype(dtype), numbers)
    program = Program(TARGETS["generic"], {}, {}, (), 0, (), (constant,))
    binding = LoadedImage(image_of(program, 1, derivation), []).bind(others)
    if binding is None:
        return None
    data = ffi.buffer(binding.tables.constants[0], len(numbers) * constant.dtype.itemsize)
    return np.frombuffer(data, dtype).tolist()


def random_arithmetic(seed):
    def function(*lengths):
        draw, values = random.Random(seed), [*lengths, 3, -7, 2.5]
        for _ in range(12):
            a, b = draw.choice(values), draw.choice(values)
            step, is_binary = draw.choice(BINARY), draw.random() < 0.6
            value = step(a, b if b else 5) if is_binary else draw.choice(UNARY)(a)
            values.append(value if abs(value) < 2**50 else 11)
        return values

    return function


def test_binding_does_pythons_arithmetic():
    hits = 0
    for seed in range(400):
        draw, function = random.Random(seed), random_arithmetic(seed)
        lengths = [draw.randrange(5, 200) for _ in range(2)]
        assert bound(function, lengths, lengths) == function(*lengths)
        others = [max(1, each + draw.randrange(-9, 10)) for each in lengths]
        if (found := bound(function, lengths, others)) is not None:
            assert found == function(*others), seed
            hits += 1
    assert 200 < hits < 400


@pytest.mark.parametrize(
    "use",
    [int, float, math.sqrt, np.sqrt, np.array, lambda n: len(range(n)), lambda n: len([0] * n),
     lambda n: n**2, lambda n: n & 8, lambda n: np.arange(3).sum() * n, lambda n: n.numerator],
)  # fmt: skip
def test_what_needs_a_plain_number_pins_it(use):
    assert bound(lambda n: [use(n)], [10], [10]) == [use(10)]
    assert bound(lambda n: [use(n)], [10], [11]) is None


def test_a_comparison_holds_the_class_to_its_outcome():
    def halved_if_large(n):
        return [n // 2 if n > 100 else n]

    assert [bound(halved_if_large, [300], [n]) for n in (101, 100)] == [[50], None]
    assert [bound(halved_if_large, [30], [n]) for n in (101, 100)] == [None, [100]]


def test_a_dict_notes_which_keys_it_found_to_differ():
    assert bound(lambda h, w: [len({h, w + 1})], [10, 20], [12, 30]) == [2]
    assert bound(lambda h, w: [len({h, w + 1})], [10, 20], [12, 11]) is None


def test_few_and_equal_lengths_stay_so():
    assert [bound(lambda *x: x, [9, 9, 3], x) for x in ([7, 7, 3], [7, 8, 3], [9, 9, 2])] == [
        [7, 7, 3],
        None,
        None,
    ]


def test_an_estimate_serves_only_lengths_near_it():
    found = [bound(lambda n: [estimate(n)], [100], [n]) for n in (20, 30, 400, 500)]
    assert found == [None, [100], [100], None]


def test_what_a_word_cannot_hold_is_a_miss():
    assert bound(lambda n: [n * n], [10], [2**31], "int64") == [2**62]
    assert bound(lambda n: [n * n], [10], [2**32], "int64") is None
    assert bound(lambda n: [100 // (n - 20)], [10], [20]) is None


def test_floats_are_rounded_as_numpy_rounds_them():
    assert (
        bound(lambda n: [1 / n, n, 0.1], [9], [7], "float32")
        == np.float32([1 / 7, 7, 0.1]).tolist()
    )


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_ranges_and_slices_are_pythons(step):
    ends = [None, 0, 3, -2, 25, -25]
    for part in (slice(start, stop, step) for start in ends for stop in ends):

        def facts(n, part=part):
            picked = sliced(n, part)
            inner = picked[1:]
            return count_of(picked), picked[-1] if picked else -1, count_of(inner), 6 in picked

        for n in (10, 11, 24, 30):
            picked = range(n)[part]
            expected = [len(picked), picked[-1] if picked else -1, len(picked[1:]), 6 in picked]
            assert bound(facts, [n], [n]) == expected
            assert bound(facts, [10], [n]) in (None, expected)
    assert bound(lambda n: [range_of(n) == range(9)], [9], [9]) == [1]
