"""Integer expressions over named coordinates and sizes, which fold as they are built.

An index that is known is a plain int, so one formula gives numbers for numbers and C for names.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from sketch.symbolic import max, min

_HUGE = 2**63
_KEPT_NAMES = 4096
_OPERATORS = ("*", "/", "%")


class Factor(NamedTuple):
    """A part of an expression that is not linear: a name, an operator or a call.

    `form` is the name, one of `*`, `/` and `%`, or C with a `{}` for each operand. Its value lies
    from `low` to `high`.
    """

    form: str
    operands: tuple[Index, ...]
    low: int
    high: int

    def __str__(self) -> str:
        if self.form not in _OPERATORS:
            return self.form.format(*self.operands)
        left, right = self.operands
        is_product = isinstance(left, Expression) and len(left.terms) == 1 and not left.constant
        return f"{left if is_product else operand(left)} {self.form} {operand(right)}"


@dataclass(unsafe_hash=True, slots=True)
class Expression:
    """A linear combination of factors, plus `constant`. It prints as C."""

    terms: tuple[tuple[Factor, int], ...]
    constant: int = 0

    def __add__(self, other: Index) -> Index:
        if not isinstance(other, Expression):
            return Expression(self.terms, self.constant + other) if other else self
        multiples = dict(self.terms)
        for factor, multiple in other.terms:
            multiples[factor] = multiples.get(factor, 0) + multiple
        terms = tuple(term for term in multiples.items() if term[1])
        constant = self.constant + other.constant
        return Expression(terms, constant) if terms else constant

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, Expression):
            corners = [a * b for a in bounds(self) for b in bounds(other)]
            return _factor("*", (self, other), min(corners), max(corners))
        if other == 1:
            return self
        terms = tuple((factor, multiple * other) for factor, multiple in self.terms)
        return Expression(terms, self.constant * other) if other else 0

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Index:
        if self._is_multiple_of(divisor):
            terms = tuple((factor, multiple // divisor) for factor, multiple in self.terms)
            return Expression(terms, self.constant // divisor)
        low, high = self._quotients(divisor)
        return low if low == high else _factor("/", (self, divisor), low, high)

    def __mod__(self, divisor: int) -> Index:
        if self._is_multiple_of(divisor):
            return self.constant % divisor
        low, high = self._quotients(divisor)
        if low == high:
            return self - low * divisor
        return _factor("%", (self, divisor), 0, divisor - 1)

    def __str__(self) -> str:
        parts = [(m, f"{f} * {abs(m)}" if abs(m) > 1 else str(f)) for f, m in self.terms]
        if self.constant:
            parts.append((self.constant, str(abs(self.constant))))
        added = " + ".join(text for multiple, text in parts if multiple > 0)
        return " - ".join([added or "0", *(text for multiple, text in parts if multiple < 0)])

    __repr__ = __str__

    def _is_multiple_of(self, divisor: int) -> bool:
        return all(multiple % divisor == 0 for _, multiple in self.terms)

    def _quotients(self, divisor: int) -> tuple[int, int]:
        """Returns the least and the greatest value of the expression divided by `divisor`."""
        low, high = bounds(self)
        assert low >= 0, f"{self} may be negative, and C would not round its quotient down"
        return low // divisor, high // divisor


Index = int | Expression


class Names:
    """Hands out unique names. A name is its stem, with a number added if the stem is taken."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._uses: Counter[str] = Counter()

    def of(self, stem: str, key: Hashable) -> str:
        """Returns the name of `key`, which is made from `stem` the first time."""
        if key not in self._given:
            name = stem
            while self._uses[name]:
                self._uses[stem] += 1
                name = f"{stem}_{self._uses[stem]}"
            self._given[key], self._uses[name] = name, 1
        return self._given[key]


def bounds(index: Index) -> tuple[int, int]:
    """Returns the least and the greatest value that `index` can have."""
    if not isinstance(index, Expression):
        return index, index
    low = high = index.constant
    for factor, multiple in index.terms:
        low += multiple * (factor.low if multiple > 0 else factor.high)
        high += multiple * (factor.high if multiple > 0 else factor.low)
    return low, high


@lru_cache(_KEPT_NAMES)
def variable(name: str, low: int = 0, high: int = _HUGE) -> Index:
    """Returns a named variable that lies from `low` to `high`, or that number if they are equal."""
    return low if low == high else _factor(name, (), low, high)


def size(name: str, value: int) -> Index:
    """Returns a known number that prints as `name`. Its value still simplifies expressions."""
    return _factor(name, (), value, value)


def lesser(a: Index, b: Index) -> Index:
    """Returns the minimum of two indices, which is one of them if their bounds settle it."""
    low, high = bounds(a - b)
    if high <= 0 or low >= 0:
        return a if high <= 0 else b
    return _factor("lesser({}, {})", (a, b), *map(min, bounds(a), bounds(b)))


def greater(a: Index, b: Index) -> Index:
    """Returns the maximum of two indices, which is one of them if their bounds settle it."""
    low, high = bounds(a - b)
    if high <= 0 or low >= 0:
        return b if high <= 0 else a
    return _factor("greater({}, {})", (a, b), *map(max, bounds(a), bounds(b)))


def entry(table: str, index: Index) -> Index:
    """Returns the entry at `index` of the C array `table`, which holds no negative number."""
    return called(table + "[{}]", index)


def called(form: str, *operands: Index, high: int = _HUGE) -> Index:
    """Returns the C expression `form`, with `operands` for its `{}`. It lies from 0 to `high`."""
    return _factor(form, operands, 0, min(high, _HUGE))


def unsigned(index: Index) -> Index:
    """Returns `index` cast to `size_t`, which C divides more quickly than a signed type."""
    form = "(size_t){}" if operand(index) == str(index) else "(size_t)({})"
    return _factor(form, (index,), *bounds(index)) if isinstance(index, Expression) else index


def unravel(index: Index, lengths: Sequence[int]) -> list[Index]:
    """Returns the coordinates of element number `index` of a row-major box of these lengths."""
    coordinates, faster = [], 1
    for length in reversed(lengths[1:]):
        coordinates.append(index // faster % length)
        faster *= length
    return [index // faster, *reversed(coordinates)][: len(lengths)]


def operand(index: Index) -> str:
    """Returns `index` as C, in parentheses unless it can stand beside any operator."""
    if isinstance(index, Expression):
        factor = index.terms[0][0]
        is_plain = index == Expression(((factor, 1),)) and factor.form not in _OPERATORS
    else:
        is_plain = index >= 0
    return str(index) if is_plain else f"({index})"


def _factor(form: str, operands: tuple[Index, ...], low: int, high: int) -> Expression:
    return Expression(((Factor(form, operands, low, high), 1),))
