"""Builds formulas term by term, and out of other formulas."""

from collections.abc import Callable, Hashable, Sequence

from sketch.ir.graph import DType, Origin, Shape
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Access, Apply, Buffer, Formula, Number, Space, Term, renumbered
from sketch.ir.view import Order, View


class Terms:
    """A formula under construction, which holds each distinct term once, operands first.

    The methods that add a term return its position, by which later terms refer to it.
    """

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._positions: dict[Hashable, int] = {}

    def add(self, term: Term, key: Hashable = None) -> int:
        """Adds a term unless an equal one is there. With a `key`, equal means of the same key."""
        position = self._positions.setdefault(key or term, len(self.terms))
        if position == len(self.terms):
            self.terms.append(term)
        return position

    def number(self, value: object, dtype: DType) -> int:
        return self.add(Number(dtype.type(value)))

    def apply(
        self, function: str, origin: Origin, *operands: int, dtype: DType | None = None
    ) -> int:
        """Adds a scalar function of earlier terms. Only a cast has to be told its `dtype`."""
        if dtype is None:
            dtype = SCALARS[function].result_type(self.terms[operands[-1]].dtype)
        return self.add(Apply(function, operands, dtype, origin))

    def include(
        self, formula: Formula, replacement: Callable[[Term], Term | int] = lambda term: term
    ) -> list[int]:
        """Adds the terms of another formula, and returns the positions of its results.

        `replacement` is given each term. It returns the term to add in its place, or the position
        of one that is here already.
        """
        positions: list[int] = []
        for term in formula.terms:
            new = replacement(renumbered(term, positions.__getitem__))
            positions.append(new if isinstance(new, int) else self.add(new))
        return [positions[result] for result in formula.results]

    def formula(self, shape: Shape, results: Sequence[int]) -> Formula:
        """Returns the formula with these results, without the terms that none of them needs."""
        return Formula(shape, tuple(self.terms), tuple(results)).pruned()


def loading(accesses: Sequence[Access], shape: Shape) -> Formula:
    """Returns the formula whose results are just these loads."""
    return Formula(shape, tuple(accesses), tuple(range(len(accesses))))


def intermediate(
    shape: Shape, dtype: DType, order: Order | None = None, space: Space = "arena"
) -> Access:
    """Returns all of a new dense buffer, whose axes lie in `order` or else row-major."""
    return Access(Buffer.dense(space, shape, dtype, order), View.dense(shape, order), dtype)
