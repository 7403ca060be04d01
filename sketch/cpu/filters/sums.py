"""The CPU's ways of writing a stencil out, of which the chief is the quick sum.

A "level" or a "truncated" sum (see `Summation`) is first taken quickly, in the type of its taps.
Taps of one weight are added before they are multiplied, and taps of opposite weights are
subtracted. The kernel then redoes in float64 the few results that overflowed, or that are to be
truncated and lie near a whole number. `runtime/quick_sums.h` has that part.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sketch.cpu import machine
from sketch.ir.graph import DType, Node, Stencil
from sketch.ir.stages import Apply, Number
from sketch.ops.filters.levels import gain_of
from sketch.plan.stencils import StencilWriter, Taps, Weighted
from sketch.symbolic import max, min

# A longer sum is taken as two chains of additions, which do not wait for each other.
_LONGEST_CHAIN = 8
# The largest relative error of one float32 operation.
_ROUNDOFF = 2.0**-24
# The largest relative error that a whole float32 sum may have.
_PROMISED_ERROR = 1e-5
# Weights nearly cancel if their sum is less than this share of the sum of their magnitudes.
_NEARLY_ZERO = 0.01
_FLOAT32 = np.dtype("float32")
_CACHED_RECIPES = 64
# This is no scalar function, but a helper in quick_sums.h.
WHERE_EQUAL = "where_equal"
_T = TypeVar("_T")


class Weight(Number):
    """A number that is passed to the kernel, so that other weights can use the same C."""


@dataclass(unsafe_hash=True, slots=True)
class QuickSum(Apply):
    """A term that checks a quick sum, and redoes it if it may have broken its stencil's promise.

    Its operands are the sum, then a bound on its error if it is to be truncated, and then the taps.
    """

    stencil: Stencil = field(kw_only=True)


class _EqualWeights(NamedTuple):
    """The taps that share one multiplication, by their numbers in the footprint."""

    weight: float
    # Pairs of a tap of this weight and a tap of the opposite weight.
    opposites: tuple[tuple[int, int], ...]
    # The taps of this weight that are in no pair.
    singles: tuple[int, ...]


class _SumRecipe(NamedTuple):
    """How a quick sum is taken.

    The sum is `gain` times the `reference` tap, plus the weighted differences of the other taps
    from that one. On a flat window each difference is exactly zero, so the level is kept. With no
    reference, the groups are plain sums.
    """

    groups: tuple[_EqualWeights, ...]
    reference: int | None
    # The sum of all the weights.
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
    recipe, weights = _recipe(stencil, node.dtype), stencil.weights_for(node.dtype)
    if recipe.reference is None or node.dtype != _FLOAT32:
        return True
    # The worst case is a window that is zero but for the reference. The differences then cancel
    # down to that one tap's share, and the error must be small beside it.
    return bool(recipe.error <= _PROMISED_ERROR * abs(weights[recipe.reference]))


def outline_of(stencil: Stencil, dtype: DType) -> tuple[Hashable, list[bytes]] | None:
    """Returns an outline of a quick sum, and the bytes of the fractions that it multiplies by.

    Sums with equal outlines are written with the same terms, each with its own fractions in place
    of the other's. It returns None for a sum that may be a plain mean, or that repeats a fraction.
    """
    groups, reference, gain, _ = _recipe(stencil, dtype)
    fractions, wholes = list[bytes](), list[float | None]()
    for weight in (*(group.weight for group in groups), gain):
        # The writer treats some whole weights apart, and its own numbers are whole too.
        is_whole = float(rounded := dtype.type(weight)).is_integer()
        wholes.append(weight if is_whole else None)
        if not is_whole:
            fractions.append(rounded.tobytes())
    if len(groups) < 2 or len(set(fractions)) < len(fractions):
        return None
    return (dtype, stencil.taps, reference, *wholes, *(group[1:] for group in groups)), fractions


def _error_bound(stencil: Stencil) -> np.float32:
    """Returns how far the quick sum of a "truncated" stencil can be from the float64 one."""
    return np.float32(_recipe(stencil, _FLOAT32).error * stencil.largest)


@functools.lru_cache(_CACHED_RECIPES)
def _doubted_share(stencil: Stencil) -> float:
    """Returns about what share of results lie within their error bound of a whole number."""
    # Weights with a small denominator add to that: in ninths, every ninth sum is all but whole.
    denominators = np.arange(1, 1 / machine.DOUBTED_SHARE + 1)
    multiples = np.outer(denominators, np.unique(stencil.weights_for(_FLOAT32)))
    fitting = denominators[(np.abs(multiples - np.rint(multiples)) < 1e-6).all(axis=1)]
    return float(2 * _error_bound(stencil) + 1 / fitting.min(initial=np.inf))


@functools.lru_cache(_CACHED_RECIPES)
def _recipe(stencil: Stencil, dtype: DType) -> _SumRecipe:
    # A new sigma comes through here at each call, and a list is quicker than so short an array.
    weights: list[float] = stencil.weights_for(dtype).tolist()
    magnitude = math.fsum(map(abs, weights))
    by_size: dict[float, list[int]] = defaultdict(list)
    for tap, weight in enumerate(weights):
        by_size[abs(weight)].append(tap)
    groups = []
    for size, taps in by_size.items():
        sides = [tap for tap in taps if weights[tap] > 0], [tap for tap in taps if weights[tap] < 0]
        more, fewer = sorted(sides, key=len, reverse=True)
        opposites, unpaired = tuple(zip(more, fewer, strict=False)), tuple(more[len(fewer) :])
        groups.append(_EqualWeights(math.copysign(size, weights[more[0]]), opposites, unpaired))

    gain, reference = gain_of(stencil.weights_for(dtype), dtype), None
    singles = [tap for group in groups for tap in group.singles]
    # Equal taps add up without rounding if there are a power of two of them.
    is_exact = len({weights[tap] for tap in singles}) <= 1 and len(singles).bit_count() <= 1
    # Weights that nearly cancel, as a second derivative's do, are more accurate with a reference.
    wants_reference = gain == 1 or abs(gain) < _NEARLY_ZERO * magnitude
    if stencil.summation == "level" and wants_reference and not is_exact:
        centre = (len(weights) - 1) / 2
        reference = max(singles, key=lambda tap: (abs(weights[tap]), -abs(tap - centre)))
        groups = [_without(reference, x) if reference in x.singles else x for x in groups]
        groups = [group for group in groups if group.opposites or group.singles]

    # Each addition rounds the sum so far. Four more roundings are each at most one of the whole
    # sum: of the weights, of their products, of joining two chains, and of the last step.
    sizes = [(abs(x.weight) * (2 * len(x.opposites) + len(x.singles)), x.weight) for x in groups]
    partial_sums = (itertools.accumulate(size for size, _ in chain) for chain in _chains(sizes))
    error = _ROUNDOFF * (math.fsum(itertools.chain(*partial_sums)) + 4 * magnitude)
    return _SumRecipe(tuple(groups), reference, gain, error)


def _without(tap: int, group: _EqualWeights) -> _EqualWeights:
    return group._replace(singles=tuple(each for each in group.singles if each != tap))


def _chains(values: Sequence[tuple[_T, Any]]) -> list[list[tuple[_T, Any]]]:
    """Returns weighted floats in the order that they are added, as one chain or two."""
    halves = [values[::2], values[1::2]] if len(values) > _LONGEST_CHAIN else [values]
    return list(map(_from_unit_weight, halves))


def _from_unit_weight(values: Sequence[tuple[_T, Any]]) -> list[tuple[_T, Any]]:
    """Returns weighted values with one of weight 1 moved to the front, which saves a product."""
    start = next((index for index, (_, weight) in enumerate(values) if weight == 1), 0)
    return [values[start], *values[:start], *values[start + 1 :]]


class QuickStencilWriter(StencilWriter):
    """Writes quick sums, and extremes whose comparisons the rows of a band share."""

    def _number(self, value: object) -> int:
        number = self._dtype.type(value)
        # Integers and short binary fractions are seldom a parameter, so they stay in the C.
        is_literal = self._dtype.kind != "f" or number.item() * 256 % 1 == 0
        return self._terms.add(Number(number) if is_literal else Weight(number))

    def _pick(self, function: str, a: int, b: int) -> int:
        # With its operands in a fixed order, a comparison that two windows make is one term.
        return self._apply(function, min(a, b), max(a, b))

    def _extremes(self, windows: Sequence[Taps], x: int, y: int | None) -> list[int]:
        rank = 0 if self._stencil.combine == "min" else self._stencil.taps - 1
        return self._ranked([list(self._plus_weights(taps)) for taps in windows], rank, x, y)

    def _accumulated(self, total: int, value: int, weight: np.generic, fuses: bool) -> int:
        if weight == _minus_one(self._dtype):
            return self._apply("subtract", total, value)
        return super()._accumulated(total, value, weight, fuses)

    def _sum(self, values: Iterable[Weighted]) -> int:
        listed = list(values)
        chains = _chains(listed) if self._dtype.kind == "f" else [_from_unit_weight(listed)]
        return self._tree(list(map(self._chain, chains)))

    def _promised_sum(self, taps: Taps) -> int:
        stencil, operands, dtype = self._stencil, [self._quick_sum(taps)], self._dtype
        if stencil.summation == "truncated":
            operands.append(self._number(_error_bound(stencil)))
            dtype = np.dtype("int32")
        term = QuickSum("quick_sum", (*operands, *taps), dtype, self._origin, stencil=stencil)
        return self._terms.add(term, (stencil, term.operands))

    def _quick_sum(self, taps: Taps) -> int:
        recipe, weights = _recipe(self._stencil, self._dtype), self._weights
        self._fuses_difference = False
        reference = None if recipe.reference is None else taps[recipe.reference]
        if reference is not None and recipe.gain == 1 and (weights == weights[0]).all():
            others = [tap for at, tap in enumerate(taps) if at != recipe.reference]
            return self._mean(others, reference)
        groups = [(self._group(group, taps, reference), group.weight) for group in recipe.groups]
        if reference is None or not recipe.gain:
            return self._sum(groups)
        # The reference comes last, so that the small differences are not rounded at its size.
        differences = groups if len(groups) == 1 else [(self._sum(groups), 1.0)]
        return self._sum([*differences, (reference, recipe.gain)])

    def _group(self, group: _EqualWeights, taps: Taps, reference: int | None) -> int:
        """Returns what the group's weight is to multiply."""
        parts = [self._apply("subtract", taps[a], taps[b]) for a, b in group.opposites]
        singles = [taps[tap] for tap in group.singles]
        if reference is None:
            return self._tree(parts + singles)
        parts += [self._difference(*each, reference) for each in self._exact_sums(singles)]
        return self._tree(parts)

    def _mean(self, others: Taps, reference: int) -> int:
        """Returns the plain sum over the count, which for whole numbers has SciPy's bits."""
        sums, count = self._exact_sums(others), len(others) + 1
        total = self._tree([*(value for value, _ in sums), reference])
        # A product with the reciprocal's two halves rounds as the slower quotient would.
        high = self._dtype.type(1 / count)
        low = float(Fraction(1, count) - Fraction(float(high)))
        quotient = self._chain([(total, low), (total, high)])
        # Where the differences cancel, the mean is the reference, and the plain sum may be rounded.
        difference = self._tree([self._difference(*each, reference) for each in sums])
        return self._apply(WHERE_EQUAL, difference, self._number(0), reference, quotient)

    def _exact_sums(self, values: Taps) -> list[tuple[int, int]]:
        """Returns partial sums of the values, each with how many it holds.

        Each count is a power of two, so a sum of equal values is exact.
        """
        sums = []
        while values:
            count = 1 << (len(values).bit_length() - 1)
            sums.append((self._tree(values[:count]), count))
            values = values[count:]
        return sums

    def _difference(self, total: int, count: int, reference: int) -> int:
        """Returns `total - count * reference`, where the product is exact."""
        # Some cores add and multiply in separate units, so the two forms alternate.
        self._fuses_difference = not self._fuses_difference
        if self._fuses_difference:
            return self._chain([(reference, -count)], total)
        return self._apply("subtract", total, self._chain([(reference, count)]))

    def _tree(self, values: Taps) -> int:
        """Returns the sum of the values, added in pairs."""
        if len(values) == 1:
            return values[0]
        half = 1 << ((len(values) - 1).bit_length() - 1)
        return self._apply("add", self._tree(values[:half]), self._tree(values[half:]))


@functools.cache
def _minus_one(dtype: DType) -> Any:
    """Returns -1, which in an unsigned type is the largest value."""
    return np.array(-1).astype(dtype)[()]
