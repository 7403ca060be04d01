"""Writes a stencil's sum as single operations, in the way that its promise asks for.

A "level" or a "truncated" sum is first taken quickly, in its own type. Taps of one weight are
added before they are multiplied, and taps of opposite weights are subtracted. The kernel redoes
in float64 the few results that overflowed or that lie near a whole number.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sketch.cpu import machine
from sketch.ir.graph import DType, Node, Stencil
from sketch.ops.filters.levels import gain_of

# A longer sum is two, which do not wait for each other.
_LONGEST_CHAIN = 8
# The largest relative error of one float32 operation, and the most that a whole sum may have.
_ROUNDOFF, _PROMISED_ERROR = 2.0**-24, 1e-5
_NEARLY_ZERO = 0.01
_FLOAT32 = np.dtype("float32")
_KEPT_RECIPES = 64
# The one step that is no scalar function, but a helper in quick_sums.h.
WHERE_EQUAL = "where_equal"
_Value = TypeVar("_Value")


class _Group(NamedTuple):
    """The taps that share one multiplication."""

    weight: float
    # Pairs of a tap of this weight and one of the opposite weight, and then the other taps.
    opposites: tuple[tuple[int, int], ...]
    singles: tuple[int, ...]


class _Recipe(NamedTuple):
    """The sum is `gain` times the `reference` tap, plus the groups' differences from that tap.

    On a flat window each difference is exactly zero. With no reference the groups are plain sums.
    """

    groups: tuple[_Group, ...]
    reference: int | None
    gain: float
    # A bound on the error of a float32 sum of taps that are no larger than 1.
    error: float


def can_be_quick(node: Node) -> bool:
    """Returns whether a quick sum serves for this "level" or "truncated" stencil."""
    stencil = node.primitive
    assert isinstance(stencil, Stencil)
    if stencil.taps > machine.UNROLLED_TAPS:
        return False
    if stencil.summation == "truncated":
        return _doubted_share(stencil) <= machine.DOUBTED_SHARE
    # Where only the reference is not zero, the differences cancel down to that one tap's share.
    recipe, weights = _recipe(stencil, node.dtype), stencil.weights_for(node.dtype)
    if recipe.reference is None or node.dtype != _FLOAT32:
        return True
    return bool(recipe.error <= _PROMISED_ERROR * abs(weights[recipe.reference]))


def margin_of(stencil: Stencil) -> np.float32:
    """Returns how far the quick sum of a "truncated" stencil can be from the float64 one."""
    return np.float32(_recipe(stencil, _FLOAT32).error * stencil.largest)


@functools.lru_cache(_KEPT_RECIPES)
def _doubted_share(stencil: Stencil) -> float:
    """Estimates the share of results that lie within their margin of a whole number."""
    # With weights in ninths, every ninth sum is all but whole.
    denominators = np.arange(1, 1 / machine.DOUBTED_SHARE + 1)
    multiples = np.outer(denominators, np.unique(stencil.weights_for(_FLOAT32)))
    fitting = denominators[(np.abs(multiples - np.rint(multiples)) < 1e-6).all(axis=1)]
    return float(2 * margin_of(stencil) + 1 / fitting.min(initial=np.inf))


@functools.lru_cache(_KEPT_RECIPES)
def _recipe(stencil: Stencil, dtype: DType) -> _Recipe:
    weights = stencil.weights_for(dtype)
    by_size: dict[float, list[int]] = defaultdict(list)
    for tap, weight in enumerate(weights):
        by_size[abs(weight)].append(tap)
    groups = []
    for size, taps in by_size.items():
        sides = [tap for tap in taps if weights[tap] > 0], [tap for tap in taps if weights[tap] < 0]
        more, fewer = sorted(sides, key=len, reverse=True)
        opposites = tuple(zip(more, fewer, strict=False))
        groups.append(
            _Group(math.copysign(size, weights[more[0]]), opposites, (*more[len(fewer) :],))
        )

    gain, reference = gain_of(weights, dtype), None
    singles = [tap for group in groups for tap in group.singles]
    # A power of two of equal taps adds up without rounding.
    is_exact = len(set(weights[singles])) <= 1 and len(singles).bit_count() <= 1
    # Weights that nearly cancel, as a second derivative's do, are more accurate with a reference.
    is_wanted = gain == 1 or abs(gain) < _NEARLY_ZERO * np.abs(weights).sum()
    if stencil.summation == "level" and is_wanted and not is_exact:
        centre = (len(weights) - 1) / 2
        reference = max(singles, key=lambda tap: (abs(weights[tap]), -abs(tap - centre)))
        groups = [x._replace(singles=tuple(t for t in x.singles if t != reference)) for x in groups]
        groups = [group for group in groups if group.opposites or group.singles]

    # Each addition rounds the sum so far. The weights, their products, the joining of two chains
    # and the last step each round no more than the whole.
    sizes = [(abs(x.weight) * (2 * len(x.opposites) + len(x.singles)), x.weight) for x in groups]
    partial_sums = sum(np.cumsum([size for size, _ in chain]).sum() for chain in _chains(sizes))
    error = _ROUNDOFF * (partial_sums + 4 * np.abs(weights).sum())
    return _Recipe(tuple(groups), reference, gain, float(error))


def _chains(terms: Sequence[tuple[_Value, Any]]) -> list[list[tuple[_Value, Any]]]:
    """Returns weighted values of floats in the order that they are added, as one chain or two."""
    halves = [terms[::2], terms[1::2]] if len(terms) > _LONGEST_CHAIN else [terms]
    return list(map(_from_unit_weight, halves))


def _from_unit_weight(terms: Sequence[tuple[_Value, Any]]) -> list[tuple[_Value, Any]]:
    """Starting at a weight of 1 saves a product."""
    start = next((index for index, (_, weight) in enumerate(terms) if weight == 1), 0)
    return [terms[start], *terms[:start], *terms[start + 1 :]]


class Adder:
    """Makes a sum's terms. `apply` adds a function of earlier terms, and `number` a weight."""

    def __init__(
        self, dtype: DType, apply: Callable[..., int], number: Callable[[np.generic], int]
    ) -> None:
        self._dtype, self._apply, self._number = dtype, apply, number
        self._minus_one, self._multiplies = np.array(-1).astype(dtype), False

    def total(self, stencil: Stencil, taps: Sequence[int]) -> int:
        """Returns the term that holds the sum, or the quick sum of one that may be redone."""
        weights = stencil.weights_for(self._dtype)
        if stencil.summation == "ordered":
            # Starting from zero gives a flat window the +0 of SciPy's, which an angle shows.
            zero = [(self._number(np.float64(0)), 1)] if stencil.steps.lead is None else []
            pairs = stencil.steps.values(taps, self._apply)
            return self._chain([*zero, *((x, weights[tap]) for x, tap in pairs)], fuses=False)
        if stencil.summation == "any":
            weights = weights if weights.size else np.ones(len(taps), self._dtype)
            return self._sum(list(zip(taps, weights, strict=True)))
        recipe = _recipe(stencil, self._dtype)
        reference = None if recipe.reference is None else taps[recipe.reference]
        if reference is not None and recipe.gain == 1 and (weights == weights[0]).all():
            others = [tap for at, tap in enumerate(taps) if at != recipe.reference]
            return self._mean(others, reference)
        terms = [(self._group(group, taps, reference), group.weight) for group in recipe.groups]
        if reference is None or not recipe.gain:
            return self._sum(terms)
        # The reference comes last, so that the small differences are not rounded at its size.
        differences = terms if len(terms) == 1 else [(self._sum(terms), 1.0)]
        return self._sum([*differences, (reference, recipe.gain)])

    def _group(self, group: _Group, taps: Sequence[int], reference: int | None) -> int:
        parts = [self._apply("subtract", taps[a], taps[b]) for a, b in group.opposites]
        singles = [taps[tap] for tap in group.singles]
        if reference is None:
            return self._tree(parts + singles)
        parts += [self._difference(*each, reference) for each in self._exact_sums(singles)]
        return self._tree(parts)

    def _mean(self, others: Sequence[int], reference: int) -> int:
        """Divides the plain sum, so that a mean of whole numbers is SciPy's to the last bit."""
        sums, count = self._exact_sums(others), len(others) + 1
        total = self._tree([*(value for value, _ in sums), reference])
        # A product with the reciprocal's two halves rounds as the slower quotient would.
        high = self._dtype.type(1 / count)
        low = float(Fraction(1, count) - Fraction(float(high)))
        quotient = self._chain([(total, low), (total, high)])
        # Where the differences cancel, the mean is the reference, and the plain sum may be rounded.
        difference = self._tree([self._difference(*each, reference) for each in sums])
        zero = self._number(self._dtype.type(0))
        return self._apply(WHERE_EQUAL, difference, zero, reference, quotient)

    def _exact_sums(self, values: Sequence[int]) -> list[tuple[int, int]]:
        """Returns sums of a power of two of values, and their counts. Equal values add exactly."""
        sums = []
        while values:
            count = 1 << (len(values).bit_length() - 1)
            sums.append((self._tree(values[:count]), count))
            values = values[count:]
        return sums

    def _difference(self, total: int, count: int, reference: int) -> int:
        """Returns `total` less `count` references, which is a product with no rounding."""
        # Some cores add and multiply in separate units, so these take turns.
        self._multiplies = not self._multiplies
        if self._multiplies:
            return self._chain([(total, 1), (reference, -count)])
        return self._apply("subtract", total, self._chain([(reference, count)]))

    def _tree(self, values: Sequence[int]) -> int:
        if len(values) == 1:
            return values[0]
        half = 1 << ((len(values) - 1).bit_length() - 1)
        return self._apply("add", self._tree(values[:half]), self._tree(values[half:]))

    def _sum(self, terms: Sequence[tuple[int, Any]]) -> int:
        chains = _chains(terms) if self._dtype.kind == "f" else [_from_unit_weight(terms)]
        return self._tree(list(map(self._chain, chains)))

    def _chain(self, terms: Sequence[tuple[int, Any]], fuses: bool = True) -> int:
        """Adds weighted values in order. If it `fuses`, a product and its sum round as one."""
        total = None
        for value, given in terms:
            weight = self._dtype.type(given)
            if total is not None and weight == self._minus_one:
                total = self._apply("subtract", total, value)
            elif total is not None and weight != 1 and self._dtype.kind == "f" and fuses:
                total = self._apply("multiply_add", value, self._number(weight), total)
            else:
                if weight != 1:
                    value = self._apply("multiply", value, self._number(weight))
                total = value if total is None else self._apply("add", total, value)
        assert total is not None
        return total
