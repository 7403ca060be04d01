"""Keeps a replayed turn's writes revocable, so that the turn happens whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from sys import getrefcount
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.tracing.replay.routes import NoRoute, mapped

# A turn reads the results of one or two before it, and a scalar may be left from a third.
_MOST_SPARES = 4


def owner_of(array: Any) -> Any:
    """Returns the last array among its bases. If that is lent its memory, anything may share it."""
    while isinstance(array.base, ndarray):
        array = array.base
    return array


def share_owner(one: Any, other: Any) -> bool:
    return owner_of(one) is owner_of(other)


def are_apart(written: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether the `written` arrays are writable, and share no memory with any other of them."""
    owners = set()
    for array in written:
        owner = owner_of(array)
        if id(owner) in owners or not (array.flags.writeable and owner.flags.owndata):
            return False
        owners.add(id(owner))
    for array in others:
        owner = owner_of(array)
        if id(owner) in owners or owner.base is not None:
            return False
    return True


class Undo(list[Callable[[], Any]]):
    """What puts back all that NumPy has written or drawn in the present turn."""

    def save(self, array: Any, key: Any) -> None:
        if not array.flags.writeable:
            raise NoRoute("it writes to a read-only array")
        # The turn may go on to change an array of indices.
        own = mapped(key, lambda each: each.copy() if type(each) is ndarray else each)
        self.append(partial(array.__setitem__, own, array[key].copy()))

    def save_state(self, generator: Any) -> None:
        if type(generator) is np.random.RandomState:
            self.append(partial(generator.set_state, generator.get_state(legacy=False)))
        else:
            source = generator.bit_generator
            self.append(partial(setattr, source, "state", source.state))

    def run(self) -> None:
        while self:
            self[-1]()
            self.pop()


class WrittenArrays(dict[int, tuple[Any, Any]]):
    """By the id of its owner, each array that kernels have written, and its present elements.

    Kernels write to new memory. Unless a thread or a signal's handler might look, the elements are
    only copied to the array itself when the replay ends.
    """

    def of(self, array: Any) -> Any:
        """Returns the array that has its elements. It raises for what may be a view of another."""
        owner = owner_of(array)
        found = self.get(id(owner))
        if owner.base is not None or (found is not None and found[0] is not array):
            raise LookupError
        return array if found is None else found[1]

    def may_hold_any(self, arrays: Iterable[Any]) -> bool:
        """Whether any of the arrays may be out of date."""
        return any(id(owner) in self or owner.base is not None for owner in map(owner_of, arrays))

    def settle(self) -> None:
        for array, elements in self.values():
            array[...] = elements
        self.clear()


class Spares(dict[Any, list[Any]]):
    """By workload, its latest results, whose memory it writes again once nothing else holds them.

    The allocator may otherwise give that memory back, and page it in anew, at every turn.
    """

    # How many calls it has made.
    count = 0

    def call(self, workload: Any, *arrays: Any) -> Any:
        self.count += 1
        kept = self.setdefault(workload, [])
        for place in range(len(kept)):
            if _are_free(kept[place]):
                kept.append(results := kept.pop(place))
                workload(*arrays, out=results if len(results) > 1 else results[0])
                return results
        results = workload(*arrays)
        kept.append(results if type(results) is tuple else (results,))
        del kept[:-_MOST_SPARES]
        return results


def _are_free(results: tuple[Any, ...]) -> bool:
    for n in range(len(results)):
        # One reference is the holder's, and one that of `getrefcount`. A view refers to the base.
        if getrefcount(results[n]) > 2:
            return False
        if results[n].base is not None and getrefcount(results[n].base) > 2:
            return False
    return True
