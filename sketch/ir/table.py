"""The indices of a `Take`, as a tuple that caches what is worked out from it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable

import numpy as np

from sketch.ir.graph import Array


class Table(tuple[int, ...]):
    """A tuple of at least one index.

    `step` is the distance between neighbouring entries, or None if that varies. Every path through
    a `Take` asks the same things of its table, so the answers are kept.
    """

    def __init__(self, entries: Iterable[int]) -> None:
        step = self[1] - self[0] if len(self) > 1 else 0
        ends_fit = self[-1] == self[0] + step * (len(self) - 1)
        even = ends_fit and all(map(operator.eq, self, itertools.count(self[0], step)))
        self.step = step if even else None
        self._hash = super().__hash__()
        self._parts: dict[range | Table, Table] = {}
        self._reaches: dict[int, int] = {}
        # The tables that are derived from one share this, so that equal ones are one object.
        self._derived: dict[Table, Table] = {}

    def __hash__(self) -> int:
        return self._hash

    def at(self, positions: range | Table) -> Table:
        """Returns the table of the entries at `positions`."""
        if positions not in self._parts:
            part = Table(map(self.__getitem__, positions))
            part._derived = self._derived
            self._parts[positions] = self._derived.setdefault(part, part)
        return self._parts[positions]

    def bounds(self, lanes: int) -> tuple[Array, Array]:
        """Returns the least and the greatest of the `lanes` entries that start at each entry."""
        low = high = np.fromiter(itertools.chain(self, self[-1:] * (lanes - 1)), np.int64)
        for bit in range(lanes.bit_length() - 1):
            low = np.minimum(low[: -(1 << bit)], low[1 << bit :])
            high = np.maximum(high[: -(1 << bit)], high[1 << bit :])
        return low, high

    def reach(self, lanes: int) -> int:
        """Returns how far apart any `lanes` consecutive entries can lie."""
        if lanes not in self._reaches:
            low, high = self.bounds(lanes)
            self._reaches[lanes] = int((high - low).max())
        return self._reaches[lanes]
