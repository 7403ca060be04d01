"""Loads at a shifted position, which only OpenCL has, and small helpers for formulas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sketch.ir.graph import Shape
from sketch.ir.index import Index
from sketch.ir.stages import Access, Formula, Offsets, Result, Term
from sketch.ir.view import View


@dataclass(unsafe_hash=True, slots=True)
class Shifted(Access):
    """An access to element `p * step + shift` of `view`, on each axis, for position p.

    A window's tap is such a load. Unlike a plain access, it keeps the whole of `view` in sight, so
    that the view can be a tile of local memory. A shift may depend on a loop's variable `tap`.
    """

    shift: tuple[Index, ...]
    steps: tuple[int, ...]

    @staticmethod
    def of(access: Access, shift: Sequence[Index], steps: Sequence[int] | None = None) -> "Shifted":
        """Returns `access` with a shift. The steps are 1 unless they are given."""
        steps = (1,) * len(shift) if steps is None else tuple(steps)
        return Shifted(access.buffer, access.view, access.dtype, tuple(shift), steps)


def with_view(term: Term, change: Callable[[View], View]) -> Term:
    """Returns the term with `change` applied to its view, or as it is if it has none."""
    return replace(term, view=change(term.view)) if isinstance(term, Access | Offsets) else term


def passing_on(stores: Sequence[Access], shape: Shape) -> Formula:
    """Returns the formula that gives `Result` number i, unchanged, to store number i."""
    results = tuple(Result(index, store.dtype) for index, store in enumerate(stores))
    return Formula(shape, results, tuple(range(len(results))))
