"""Finds how many turns a loop will take, where that runs none of the user's code."""

from __future__ import annotations

import gc
import sys
from typing import Any

RANGE_ITERATOR = type(iter(range(0)))
_WRAPPERS = (enumerate, map, zip, tuple)


def length_of(iterator: Any) -> int | None:
    """Returns how many items one of Python's own iterators has left, if it knows."""
    kind = type(iterator)
    # From Python 3.15, a loop over a list or a tuple has no iterator, but the sequence itself.
    if kind is list or (kind is tuple and not _is_inner(iterator)):
        return len(iterator)
    if kind in _WRAPPERS:
        lengths = (length_of(x) for x in gc.get_referents(iterator) if _is_inner(x))
        return min((each for each in lengths if each is not None), default=None)
    if kind.__module__ != "builtins" or not hasattr(kind, "__length_hint__"):
        return None
    # That of `reversed`, or of an object that only has items, would run the object's code.
    if kind.__name__ in ("iterator", "reversed"):
        return None
    return min(int(iterator.__length_hint__()), sys.maxsize)


def _is_inner(part: Any) -> bool:
    """Whether a part of an iterator is another, or a tuple of those."""
    is_several = type(part) is tuple and all(hasattr(type(each), "__next__") for each in part)
    return is_several or hasattr(type(part), "__next__")
