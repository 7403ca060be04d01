"""Builds formulas out of terms and of other formulas."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from sketch.ir.graph import DType, Origin, Shape
from sketch.ir.index import Index
from sketch.ir.stages import (
    Access,
    Apply,
    Buffer,
    Formula,
    Number,
    Offsets,
    Term,
    renumbered,
)
from sketch.ir.view import Order, View


@dataclass(unsafe_hash=True, slots=True)
class Shifted(Access):
    """Position p of the formula is element p * step + shift of `view`, on each axis."""

    shift: tuple[Index, ...]
    steps: tuple[int, ...]

    @staticmethod
    def of(access: Access, shift: Sequence[Index], steps: Sequence[int] | None = None) -> "Shifted":
        steps = (1,) * len(shift) if steps is None else tuple(steps)
        return Shifted(access.buffer, access.view, access.dtype, tuple(shift), steps)


class Terms:
    """Each distinct term once, operands first."""

    def __init__(self) -> None:
        self._terms: list[Term] = []
        self._positions: dict[Hashable, int] = {}

    def add(self, term: Term) -> int:
        # As numbers, 0.0 and -0.0 are equal, and so are 1 and 1.0.
        key = (term.dtype, term.value.tobytes(), term.passed) if isinstance(term, Number) else term
        if (position := self._positions.setdefault(key, len(self._terms))) == len(self._terms):
            self._terms.append(term)
        return position

    def number(self, value: object, dtype: DType) -> int:
        return self.add(Number(dtype.type(value)))

    def apply(
        self, function: str, origin: Origin, *operands: int, dtype: DType | None = None
    ) -> int:
        dtype = self._terms[operands[-1]].dtype if dtype is None else dtype
        return self.add(Apply(function, operands, dtype, origin))

    def include(self, formula: Formula, other: Callable[[Term], Term | int]) -> list[int]:
        """Its results. `other` gives a term's stand-in, or the position of one that is here."""
        positions: list[int] = []
        for term in formula.terms:
            new = other(renumbered(term, positions.__getitem__))
            positions.append(new if isinstance(new, int) else self.add(new))
        return [positions[result] for result in formula.results]

    def formula(self, shape: Shape, results: Sequence[int]) -> Formula:
        """Without the terms that no result needs."""
        return Formula(shape, tuple(self._terms), tuple(results)).pruned()


def with_view(term: Term, change: Callable[[View], View]) -> Term:
    return replace(term, view=change(term.view)) if isinstance(term, Access | Offsets) else term


def loading(accesses: Sequence[Access], shape: Shape) -> Formula:
    return Formula(shape, tuple(accesses), tuple(range(len(accesses))))


def intermediate(shape: Shape, dtype: DType, order: Order | None = None) -> Access:
    buffer = Buffer("arena", dtype, math.prod(shape))
    return Access(buffer, View.dense(shape, order), dtype)
