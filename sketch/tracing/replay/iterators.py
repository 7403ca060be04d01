"""Reads ahead in a loop's iterator without moving it, since a replayed turn may not hold."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy import ndarray

from sketch.tracing.tape.lazy import row_of

_OVER_SEQUENCES = frozenset(
    type(each) for each in (iter(range(0)), iter([]), iter(()), reversed([]))
)
_OVER_ITERATORS = (enumerate, zip)
# Python has one class for the iterators of all objects that only have items.
_OVER_ITEMS = (type(iter(ndarray(0))), reversed)


class ReadAhead(NamedTuple):
    items: Iterable[Any]
    # The arrays that the items come from.
    arrays: Sequence[Any] = ()


# That of a `while` loop.
ENDLESS = ReadAhead(itertools.repeat(None))


class _Unknown(Exception):
    """An iterator may run any code."""


def read_ahead(iterator: Any) -> ReadAhead:
    """Returns the items that are left, or none if they can only be had from the iterator itself."""
    arrays: list[Any] = []
    try:
        items = _twin_of(iterator, arrays, set())
    except _Unknown:
        return ReadAhead(())
    return ReadAhead(items, arrays)


def _twin_of(iterator: Any, arrays: list[Any], seen: set[int]) -> Iterator[Any]:
    """Returns a new iterator over the items that are left, and adds the arrays that it reads."""
    kind = type(iterator)
    if kind not in _OVER_SEQUENCES and kind not in (map, *_OVER_ITEMS, *_OVER_ITERATORS):
        raise _Unknown
    # The two sides of `zip(items, items)` are one iterator.
    if id(iterator) in seen:
        raise _Unknown
    seen.add(id(iterator))
    maker, given, *state = iterator.__reduce__()
    if kind is map:
        function, *inner = given
        is_rows = type(function) is functools.partial and function.func is row_of
        if not is_rows or type(rows := function.args[0][0]) is not ndarray:
            raise _Unknown
        arrays.append(rows)
        return map(function, _twin_of(inner[0], arrays, seen))
    if kind in _OVER_ITERATORS:
        given = [each if type(each) is int else _twin_of(each, arrays, seen) for each in given]
    elif kind in _OVER_ITEMS:
        if type(given[0]) not in (ndarray, tuple):
            raise _Unknown
        arrays += given if type(given[0]) is ndarray else ()
    twin: Iterator[Any] = maker(*given)
    # A strict zip may raise, which is for the loop itself to do.
    if state and state[0] is not None and kind is not zip:
        twin.__setstate__(*state)  # type: ignore[attr-defined]
    return twin
