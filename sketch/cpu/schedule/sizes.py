"""Separates a kernel's C from the numbers that follow from its shapes.

Every such number reaches a template through a `SizeTable`. For a fixed kernel it is written into
the C. For a dynamic one it is passed at run time, so that other shapes give the same C.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sketch.ir.index import Index, bounds, called, unravel, unsigned, variable
from sketch.ir.rounding import ceil_div
from sketch.symbolic import FEW, max

# A dynamic kernel divides by multiplying by an inverse, which is exact below this.
MOST_POSITIONS = 2**31
_ANY = -(2**63)


class Form(dict[str, Any]):
    """All the values that a template is given. Equal forms make equal C, which is rendered once."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.values()))


class SizeTable:
    """Gives a template each number as it is, or if `dynamic` as a member of `struct sizes`.

    `block` collects the members' values. A template cannot compare a member, and finds it true
    whatever its value. `varies=False` keeps a number in the C.
    """

    def __init__(self, dynamic: bool, scope: str = "", block: dict[str, int] | None = None) -> None:
        self.dynamic, self._scope = dynamic, scope
        self.block = {} if block is None else block

    def within(self, scope: str) -> SizeTable:
        """Returns a table with the same members, that puts `scope` ahead of the names it adds."""
        return SizeTable(self.dynamic, self._scope + scope, self.block)

    def __call__(self, name: str, value: int, varies: bool = True) -> Index:
        """Returns a number that is never negative, or the member `name` that holds it."""
        return self._member(name, value, 0) if self.dynamic and varies else value

    def form(self, varies: bool = True, /, **values: int) -> Form:
        """Returns several such numbers, each under the name that its member has."""
        return Form({name: self(name, value, varies) for name, value in values.items()})

    def signed(self, name: str, value: int, varies: bool = True) -> Index:
        """Returns a number that may be negative, or the member `name` that holds it."""
        return self._member(name, value, _ANY) if self.dynamic and varies else value

    def channels(self, name: str, count: int) -> Index:
        """Returns a count of channels, which stays in the C if it is one of the usual few."""
        return self(name, count, count > FEW)

    def divmod(self, index: Index, name: str, divisor: int) -> tuple[Index, Index]:
        """Returns the quotient and the remainder of `index` by `divisor`, the size `name`."""
        if not self.dynamic or index == 0:
            return index // divisor, index % divisor
        member = self._member(name, divisor, 0)
        # As an int64_t, the inverse of 1 wraps.
        self._member(
            f"{name}_inverse", (ceil_div(2**63, max(1, divisor)) - _ANY) % 2**64 + _ANY, _ANY
        )
        forms = (f"{macro}({{}}, {member})" for macro in ("QUOTIENT", "REMAINDER"))
        quotient, remainder = (called(form, index, high=bounds(index)[1]) for form in forms)
        return quotient, remainder

    def unravel(
        self, index: Index, lengths: Sequence[tuple[str, int]], is_unsigned: bool = False
    ) -> list[Index]:
        """Returns the coordinates of element `index` of a row-major box.

        Each of `lengths` has a name and a value, and one with no name stays in the C. With
        `is_unsigned`, C divides in the unsigned type, which is quicker.
        """
        if not (self.dynamic and any(name for name, _ in lengths[1:])):
            index = unsigned(index) if is_unsigned and len(lengths) > 1 else index
            return unravel(index, [length for _, length in lengths])
        coordinates: list[Index] = []
        for name, length in reversed(lengths[1:]):
            if name:
                index, place = self.divmod(index, name, length)
            else:
                index, place = index // length, index % length
            coordinates.insert(0, place)
        return [index, *coordinates]

    def _member(self, name: str, value: int, low: int) -> Index:
        held = self.block.setdefault(self._scope + name, value)
        assert held == value and value >= low, f"{name} is both {held} and {value}"
        return variable(f"a->size.{self._scope}{name}", low)
