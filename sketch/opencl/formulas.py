"""Loads at a shifted position, and terms with another view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sketch.ir.index import Index
from sketch.ir.stages import (
    Access,
    Offsets,
    Term,
)
from sketch.ir.view import View


@dataclass(unsafe_hash=True, slots=True)
class Shifted(Access):
    """Position p of the formula is element p * step + shift of `view`, on each axis."""

    shift: tuple[Index, ...]
    steps: tuple[int, ...]

    @staticmethod
    def of(access: Access, shift: Sequence[Index], steps: Sequence[int] | None = None) -> "Shifted":
        steps = (1,) * len(shift) if steps is None else tuple(steps)
        return Shifted(access.buffer, access.view, access.dtype, tuple(shift), steps)


def with_view(term: Term, change: Callable[[View], View]) -> Term:
    return replace(term, view=change(term.view)) if isinstance(term, Access | Offsets) else term
