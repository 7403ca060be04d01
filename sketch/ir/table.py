"""A table of indices that remembers what is asked of it, since every path through it asks again."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable

import numpy as np

from sketch.ir.graph import Array


class Table(tuple[int, ...]):
    """Not empty. `step` is the distance between its entries, or None where that varies."""

    def __init__(self, entries: Iterable[int]) -> None:
        step = self[1] - self[0] if len(self) > 1 else 0
        ends_fit = self[-1] == self[0] + step * (len(self) - 1)
        even = ends_fit and all(map(operator.eq, self, itertools.count(self[0], step)))
        self.step = step if even else None
        self._hash = super().__hash__()
        self._parts: dict[range | Table, Table] = {}
        self._reaches: dict[int, int] = {}
        # One of each table that comes of the same first one. Shifts in another order meet here.
        self._kin: dict[Table, Table] = {}

    def __hash__(self) -> int:
        return self._hash

    def at(self, positions: range | Table) -> Table:
        if positions not in self._parts:
            part = Table(map(self.__getitem__, positions))
            part._kin = self._kin
            self._parts[positions] = self._kin.setdefault(part, part)
        return self._parts[positions]

    def bounds(self, lanes: int) -> tuple[Array, Array]:
        """The least and the greatest entry in the vector that starts at each entry."""
        low = high = np.fromiter(itertools.chain(self, self[-1:] * (lanes - 1)), np.int64)
        for bit in range(lanes.bit_length() - 1):
            low = np.minimum(low[: -(1 << bit)], low[1 << bit :])
            high = np.maximum(high[: -(1 << bit)], high[1 << bit :])
        return low, high

    def reach(self, lanes: int) -> int:
        """The farthest apart that the entries of one vector lie."""
        if lanes not in self._reaches:
            low, high = self.bounds(lanes)
            self._reaches[lanes] = int((high - low).max())
        return self._reaches[lanes]
