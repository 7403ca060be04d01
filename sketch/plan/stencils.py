"""Writes a stencil out as terms of a formula, with a term for each operation on its taps."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import COMBINING, Array, DType, Origin, Stencil
from sketch.ir.terms import Terms
from sketch.ops.filters import levels
from sketch.plan.networks import Network
from sketch.plan.pipelines import shifted

# The terms that hold the taps of one result, in the order of the footprint.
Taps = Sequence[int]
# A term, and the number that it is to be multiplied by.
Weighted = tuple[int, Any]


class _TypedTerm(NamedTuple):
    """A term's position with its type, which is how the functions of `levels` take an operand."""

    position: int
    dtype: DType


class StencilWriter:
    """Adds to `terms` what combines a stencil's taps. Every `int` here is a term's position.

    This class takes the taps one after another and needs no branch, which suits any target.
    A subclass overrides the steps for which its target has a quicker way.

    `dtype` is that of the taps. If the weights are known only at run time, `weigh` is given a term
    and the number of a tap, and returns the term times that tap's weight.
    """

    def __init__(
        self,
        terms: Terms,
        stencil: Stencil,
        dtype: DType,
        origin: Origin,
        weigh: Callable[[int, int], int] | None = None,
    ) -> None:
        self._terms, self._stencil, self._dtype, self._origin = terms, stencil, dtype, origin
        self._weights, self._weigh = stencil.weights_for(dtype), weigh

    def write(self, windows: Sequence[Taps], x: int, y: int | None = None) -> list[int]:
        """Returns the stencil's result for each of some windows.

        Each window lies one step along axis `y` from the one before, so they can share their
        sorting. Taps that differ only along axis `x` are sorted together first.
        """
        if self._stencil.combine == "rank":
            return self._ranked(windows, self._stencil.rank, x, y)
        if self._stencil.combine != "sum":
            return self._extremes(windows, x, y)
        if self._stencil.summation in ("level", "truncated"):
            return [self._promised_sum(taps) for taps in windows]
        return [self._plain_sum(taps, self._weights) for taps in windows]

    def _apply(self, function: str, *operands: int) -> int:
        return self._terms.apply(function, self._origin, *operands, dtype=self._dtype)

    def _number(self, value: object) -> int:
        return self._terms.number(value, self._dtype)

    def _ranked(self, windows: Sequence[Taps], rank: int, x: int, y: int | None) -> list[int]:
        """Returns the tap of each window that `rank` others come before, by a sorting network."""
        # These two are quicker, and may lose a NaN. For a rank, `expansion` looks for one apart.
        ignores_nan = self._stencil.combine == "rank" and self._dtype.kind == "f"
        names = ("lower", "higher") if ignores_nan else ("minimum", "maximum")
        lower, higher = (functools.partial(self._pick, name) for name in names)
        footprint, by_place = np.argwhere(self._stencil.footprint).tolist(), []
        for number, taps in enumerate(windows):
            # With weights, an element has another value in each window, so none may be shared.
            variant = number if self._weights.size else 0
            offsets = (shifted(at, y, number) for at in footprint)
            places = [((*at[:x], *at[x + 1 :], variant), at[x]) for at in offsets]
            by_place.append(dict(zip(places, taps, strict=True)))
        return Network(len(footprint), rank, lower, higher).select(by_place)

    def _pick(self, function: str, a: int, b: int) -> int:
        """Returns one of the two outcomes of a sorting network's comparison."""
        return self._apply(function, a, b)

    def _extremes(self, windows: Sequence[Taps], x: int, y: int | None) -> list[int]:
        combine = functools.partial(self._apply, COMBINING[self._stencil.combine])
        return [functools.reduce(combine, self._plus_weights(taps)) for taps in windows]

    def _plus_weights(self, taps: Taps) -> Iterator[int]:
        """Yields the taps of a max or a min, each with its weight added if it has one."""
        for number, tap in enumerate(taps):
            weight = self._weights[number] if self._weights.size else 0
            yield self._apply("add", tap, self._number(weight)) if weight else tap

    def _plain_sum(self, taps: Taps, weights: Array) -> int:
        """Returns the weighted sum of the taps, in the stencil's own order if it is "ordered"."""

        def weighted(value: int, tap: int) -> Weighted:
            if self._weigh:
                return self._weigh(value, tap), 1
            return value, weights[tap] if weights.size else 1

        if self._stencil.summation != "ordered":
            return self._sum(weighted(value, tap) for tap, value in enumerate(taps))
        steps = self._stencil.steps
        # Starting from zero gives a flat window the +0 of SciPy's, which an angle shows.
        start = self._number(0) if steps.lead is None else None
        values = (weighted(*each) for each in steps.values(taps, self._apply))
        return self._chain(values, start, fuses=False)

    def _promised_sum(self, taps: Taps) -> int:
        """Returns a "level" sum, by scaling it down and testing for a flat window."""
        assert self._stencil.summation == "level"
        scaled, divisor = levels.scaled(self._weights)
        total, flat = _TypedTerm(self._plain_sum(taps, scaled), self._dtype), None
        if (gain := levels.gain_of(self._weights, self._dtype)) in (0, 1):
            values = [_TypedTerm(tap, self._dtype) for tap in taps]
            is_flat = levels.all_equal(self._apply_typed, values)
            flat = is_flat, levels.flat_sum(self._apply_typed, values[0], gain)
        return levels.unscaled(self._apply_typed, total, divisor, flat).position

    def _apply_typed(self, function: str, *operands: _TypedTerm | float) -> _TypedTerm:
        positions = [x.position if isinstance(x, _TypedTerm) else self._number(x) for x in operands]
        result = self._terms.apply(function, self._origin, *positions)
        return _TypedTerm(result, self._terms.terms[result].dtype)

    def _sum(self, values: Iterable[Weighted]) -> int:
        """Returns a sum that may be taken in any order."""
        return self._chain(values)

    def _chain(
        self, values: Iterable[Weighted], total: int | None = None, fuses: bool = True
    ) -> int:
        """Returns `total` plus the values, one by one. If it `fuses`, each step rounds once."""
        for value, given in values:
            weight = self._dtype.type(given)
            if total is None:
                total = self._times(value, weight)
            else:
                total = self._accumulated(total, value, weight, fuses)
        assert total is not None
        return total

    def _accumulated(self, total: int, value: int, weight: np.generic, fuses: bool) -> int:
        """Returns `total + value * weight`."""
        if fuses and weight != 1 and self._dtype.kind == "f":
            return self._apply("multiply_add", value, self._number(weight), total)
        return self._apply("add", total, self._times(value, weight))

    def _times(self, value: int, weight: np.generic) -> int:
        return value if weight == 1 else self._apply("multiply", value, self._number(weight))
