"""Builds sorting networks: for a whole list, and for one rank in each of a few windows.

Windows that overlap share what they can. The taps that all of them hold are sorted first, a row at
a time. The windows are then split in halves, and each half goes on from that sorted list. A merge
forgets the elements that can no longer have the wanted rank. The caller drops the comparisons that
no result needs.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from sketch.ir.rounding import power_of_two
from sketch.symbolic import max, min

Pair = tuple[int, int]
Pick = Callable[[int, int], int]
# What tells a tap's row from others, and the tap's place along that row.
TapPlace = tuple[tuple[int, ...], int]


class _Sorted(NamedTuple):
    """A sorted list of `total` elements, less its `dropped` lowest and some of its highest."""

    values: tuple[int, ...] = ()
    dropped: int = 0
    total: int = 0


_NOTHING = _Sorted()


class Network:
    """Finds the element that `rank` others come before, in windows of so many `taps`.

    Elements are the positions of terms in a formula. `lower` and `higher` are given two, add a term
    for the lesser or the greater of them, and return its position.
    """

    def __init__(self, taps: int, rank: int, lower: Pick, higher: Pick) -> None:
        self._taps, self._rank, self._lower, self._higher = taps, rank, lower, higher

    def select(
        self, windows: Sequence[Mapping[TapPlace, int]], known: _Sorted = _NOTHING
    ) -> list[int]:
        """Returns that element for each window. `known` holds the taps already taken from all."""
        rows: dict[tuple[int, ...], list[_Sorted]] = defaultdict(list)
        shared = {place for place in windows[0] if all(place in each for each in windows)}
        for place in (each for each in windows[0] if each in shared):
            rows[place[0]].append(_Sorted((windows[0][place],), 0, 1))
        known = self._merged(
            known, self._merged_all([self._merged_all(row) for row in rows.values()])
        )
        if len(windows) == 1:
            return list(known.values)
        rest = [{at: x for at, x in each.items() if at not in shared} for each in windows]
        half = len(rest) // 2
        return self.select(rest[:half], known) + self.select(rest[half:], known)

    def _merged_all(self, lists: Sequence[_Sorted]) -> _Sorted:
        if len(lists) < 2:
            return lists[0] if lists else _NOTHING
        return self._merged(
            self._merged_all(lists[: len(lists) // 2]), self._merged_all(lists[len(lists) // 2 :])
        )

    def _merged(self, a: _Sorted, b: _Sorted) -> _Sorted:
        """Returns the two lists as one, with only the elements that may yet have the rank."""
        if not (a.total and b.total):
            return a if a.total else b
        count, dropped = a.total + b.total, a.dropped + b.dropped
        first = max(self._rank - (self._taps - count), dropped) - dropped
        last = min(self._rank - dropped, len(a.values) + len(b.values) - 1)
        if first == last:
            values: Sequence[int] = [self._nth(a.values, b.values, first)]
        else:
            values = self._odd_even(a.values, b.values)[first : last + 1]
        return _Sorted(tuple(values), dropped + first, count)

    def _nth(self, a: Sequence[int], b: Sequence[int], n: int) -> int:
        """Returns element `n` of the merge of two sorted lists, without merging them.

        Each way to take n + 1 elements from their fronts has a greatest. It is the least of those.
        """
        tops = []
        for taken in range(max(0, n + 1 - len(b)), min(len(a), n + 1) + 1):
            ends = [*a[:taken][-1:], *b[: n + 1 - taken][-1:]]
            tops.append(functools.reduce(self._higher, ends))
        return functools.reduce(self._lower, tops)

    def _odd_even(self, a: Sequence[int], b: Sequence[int]) -> list[int]:
        """Returns two sorted lists of any lengths as one, by Batcher's odd-even merge."""
        if not (a and b):
            return [*a, *b]
        if len(a) == len(b) == 1:
            return [self._lower(a[0], b[0]), self._higher(a[0], b[0])]
        even, odd = self._odd_even(a[::2], b[::2]), self._odd_even(a[1::2], b[1::2])
        merged = even[:1]
        for x, y in zip(odd, even[1:], strict=False):
            merged += self._lower(x, y), self._higher(x, y)
        pairs = min(len(odd), len(even) - 1)
        return [*merged, *odd[pairs:], *even[1 + pairs :]]


def exchanges(length: int, ranks: Collection[int]) -> tuple[Pair, ...]:
    """Returns the pairs of places to put in order, to find some `ranks` or with none to sort."""
    # A pair is needed if it bears on what ends up at a wanted place.
    live, kept = set(ranks or range(length)), []
    for pair in reversed(list(_merge_exchanges(length))):
        if live.intersection(pair):
            live.update(pair)
            kept.append(pair)
    return tuple(reversed(kept))


def _merge_exchanges(length: int) -> Iterator[Pair]:
    """Yields the pairs of Batcher's odd-even merge sort, depth first to need few registers."""

    def merged(places: range) -> Iterator[Pair]:
        if len(places) > 2:
            yield from merged(places[::2])
            yield from merged(places[1::2])
            yield from zip(places[1::2], places[2::2], strict=False)
        else:
            yield places[0], places[1]

    def in_order(places: range) -> Iterator[Pair]:
        if len(places) > 1:
            yield from in_order(places[: len(places) // 2])
            yield from in_order(places[len(places) // 2 :])
            yield from merged(places)

    # Places past the end count as infinite, and so never move.
    return (pair for pair in in_order(range(power_of_two(length))) if pair[1] < length)
