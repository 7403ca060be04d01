"""Builds a window's formula from single values, so that overlapping windows share their work."""

import functools
import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketch.imaging.windows import spans
from sketch.imaging.windows.evaluating import in_numpy
from sketch.imaging.windows.formula import NoFormula, WindowFormula
from sketch.imaging.windows.spans import ValueSpan
from sketch.ir.graph import COMBINING, DType, topological_order
from sketch.ir.scalars import SCALARS
from sketch.plan.networks import exchanges

# The time to compile a formula follows its steps.
_MOST_STEPS = 3000
# This bounds the time to build one, in which many terms turn out to be idle.
_MOST_TERMS = 30_000
# NumPy adds up to 128 floats in 8 running sums. A longer sum is worth sharing between windows.
_RUNNING_SUMS, _LONGEST_PAIRWISE = 8, 128
# A change in an operand's last bit can make these jump.
_JUMPING = frozenset(
    ["ceil", "copysign", "floor", "floor_divide", "fmod", "remainder", "rint", "sign", "trunc"]
)


@dataclass(eq=False, slots=True)
class WindowTerm:
    """A step of a formula, with what is known of its values. Equal terms are one object."""

    function: str
    dtype: DType
    operands: tuple["WindowTerm", ...]
    detail: Any
    span: ValueSpan
    # Whether it is sure to have the bits that the callback computes in NumPy.
    is_exact: bool
    is_fragile: bool
    is_constant: bool


Terms = Sequence[WindowTerm]


class WindowTerms:
    """Makes the terms of one formula."""

    def __init__(self) -> None:
        self._made: dict[Hashable, WindowTerm] = {}

    def _term(
        self, function: str, dtype: DType, operands: Terms, detail: Any, span: ValueSpan,
        is_exact: bool = True,
    ) -> WindowTerm:  # fmt: skip
        # The text tells the two zeros apart, and matches one NaN with another.
        key = function, dtype, repr(detail), is_exact, *operands
        if key not in self._made:
            if len(self._made) >= _MOST_TERMS:
                raise NoFormula("the function takes too many steps for each window")
            are_exact = all(x.is_exact for x in operands)
            jumps = function in _JUMPING or (dtype.kind != "f" and function != "isnan")
            is_fragile = any(x.is_fragile for x in operands) or (jumps and not are_exact)
            is_exact &= are_exact or function == "isnan"
            is_constant = function != "input" and all(x.is_constant for x in operands)
            self._made[key] = WindowTerm(
                function, dtype, tuple(operands), detail, span, is_exact, is_fragile, is_constant
            )
        return self._made[key]

    def input(self, dtype: DType) -> WindowTerm:
        """Returns the plane of the bordered input."""
        return self._term("input", dtype, (), None, spans.span_of_type(dtype))

    def number(self, value: Any, dtype: DType) -> WindowTerm:
        """Returns a constant."""
        number = dtype.type(value).item()
        return self._term("number", dtype, (), number, spans.span_of_number(number))

    def tap(self, plane: WindowTerm, tap: int) -> WindowTerm:
        """Returns the plane's value at one place in the window."""
        return self._term("tap", plane.dtype, [plane], tap, plane.span)

    def cast(self, x: WindowTerm, dtype: DType) -> WindowTerm:
        """Returns the value as NumPy's `astype` converts it."""
        wraps = x.dtype.kind == "f" and dtype.kind in "iu"
        return x if x.dtype == dtype else self.map("wrapping_cast" if wraps else "cast", [x], dtype)

    def apply(self, function: str, *operands: WindowTerm) -> WindowTerm:
        """Returns a scalar function whose type follows from its last operand's."""
        return self.map(function, operands, SCALARS[function].result_type(operands[-1].dtype))

    def map(self, function: str, operands: Terms, dtype: DType) -> WindowTerm:
        """Returns a scalar function. One that reads a single tap is computed on the whole plane."""
        exactly = in_numpy(function, operands[-1].dtype, dtype)
        if exactly and all(x.function == "number" and x.is_exact for x in operands):
            with np.errstate(all="ignore"):
                return self.number(exactly(*(np.array(x.detail, x.dtype) for x in operands)), dtype)
        varying = [x for x in operands if not x.is_constant]
        if varying and all(x.function == "tap" and x.detail == varying[0].detail for x in varying):
            planes = [x if x.is_constant else x.operands[0] for x in operands]
            return self.tap(self.map(function, planes, dtype), varying[0].detail)
        span = spans.span_of_map(function, [x.span for x in operands], dtype)
        return self._term(function, dtype, operands, None, span, bool(exactly) or dtype.kind != "f")

    def combined(self, combine: str, terms: Terms, is_ordered: bool) -> WindowTerm:
        """Returns a reduction. `is_ordered` says that NumPy takes the terms as this one list."""
        dtype, all_spans = terms[0].dtype, [x.span for x in terms]
        if len(terms) == 1:
            return terms[0]
        if combine in ("min", "max"):
            shared = self._stencil(combine, terms, spans.span_of_any(all_spans))
            return shared or functools.reduce(
                functools.partial(self.apply, COMBINING[combine]), terms
            )
        if combine == "product":
            product = functools.reduce(functools.partial(self.apply, "multiply"), terms)
            return product if is_ordered or product.span.grain else self._inexact(product)
        span = spans.span_of_sum(all_spans, dtype)
        is_long = len(terms) > _LONGEST_PAIRWISE
        if (span.grain or is_long) and (shared := self._stencil("sum", terms, span)):
            return shared
        total = self._pairwise(terms)
        return total if is_ordered or span.grain else self._inexact(total)

    def _inexact(self, x: WindowTerm) -> WindowTerm:
        span = x.span._replace(grain=0)
        return self._term(x.function, x.dtype, x.operands, x.detail, span, is_exact=False)

    def _pairwise(self, terms: Terms) -> WindowTerm:
        """Returns the sum in NumPy's order, whose rounding shows in a result that is truncated."""
        add, count = functools.partial(self.apply, "add"), len(terms)
        if count > _LONGEST_PAIRWISE:
            half = count // 2 - count // 2 % _RUNNING_SUMS
            return add(self._pairwise(terms[:half]), self._pairwise(terms[half:]))
        whole = count - count % _RUNNING_SUMS
        lanes = range(_RUNNING_SUMS if whole else 0)
        sums = [functools.reduce(add, terms[lane:whole:_RUNNING_SUMS]) for lane in lanes]
        while len(sums) > 1:
            sums = list(map(add, sums[::2], sums[1::2]))
        return functools.reduce(add, [*sums, *terms[whole:]])

    def _stencil(
        self, combine: str, terms: Terms, span: ValueSpan, rank: int = 0
    ) -> WindowTerm | None:
        """Returns the terms combined as a stencil, or None unless they are taps of one plane."""
        first, taps = terms[0], {x.detail for x in terms if x.function == "tap"}
        if len(taps) < max(len(terms), 2) or any(x.operands != first.operands for x in terms):
            return None
        (plane,) = first.operands
        if combine != "sum" and plane.function == "cast":
            narrow = plane.operands[0].dtype
            # A cast that keeps the order can wait, and narrow lanes are more lanes.
            if narrow.kind != "b" and np.can_cast(narrow, plane.dtype):
                (plane,) = plane.operands
                span = plane.span
        if plane.dtype == np.float16:
            plane = self.cast(plane, np.dtype(np.float32))
        is_exact = combine != "sum" or bool(span.grain)
        detail = [sorted(taps), rank if is_exact else 1]
        stencil = self._term(combine, plane.dtype, [plane], detail, span, is_exact)
        return self.cast(stencil, first.dtype)

    def ranked(self, terms: Terms, rank: int) -> WindowTerm:
        """Returns the term that `rank` others come before, or NaN if there is one."""
        combine = {0: "min", len(terms) - 1: "max"}.get(rank)
        if combine:
            return self.combined(combine, terms, is_ordered=True)
        span = spans.span_of_any([x.span for x in terms])
        return self._stencil("rank", terms, span, rank) or self.sorted(terms)[rank]

    def sorted(self, terms: Terms) -> list[WindowTerm]:
        """Returns the terms in order, by a network. One NaN makes all of them NaN."""
        result = list(terms)
        for low, high in exchanges(len(result), ()) if len(result) > 1 else ():
            pair = result[low], result[high]
            result[low], result[high] = self.apply("minimum", *pair), self.apply("maximum", *pair)
        return result

    def picked(self, table: Terms, index: WindowTerm) -> WindowTerm:
        """Returns the term at a computed index, which is in range."""
        first, last = max(int(index.span.low), 0), min(int(index.span.high), len(table) - 1)
        result = table[first]
        for place in range(first + 1, last + 1):
            is_here = self.apply("equal", index, self.number(place, index.dtype))
            result = self.apply("where", is_here, table[place], result)
        return result


def formula_of(result: WindowTerm) -> WindowFormula:
    """Returns the formula that gives a term."""
    root: Any = result
    order: list[Any] = topological_order([root])
    if len(order) > _MOST_STEPS:
        raise NoFormula(
            f"the function takes {len(order)} steps for each window, over {_MOST_STEPS}"
        )
    places = {term: place for place, term in enumerate(order)}
    steps = [[x.function, x.dtype.name, [places[y] for y in x.operands], x.detail] for x in order]
    return WindowFormula(json.dumps(steps, separators=(",", ":")), result.dtype, result.is_fragile)
