"""Keeps a replayed turn's writes revocable, so that the turn happens whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from sys import getrefcount
from typing import Any

import numpy as np
from numpy import ndarray

# A turn reads the results of one or two before it, and a scalar may be left from a third.
_MOST_SPARES = 4


def owner_of(array: Any) -> Any:
    """Returns the last array among its bases. If that is lent its memory, anything may share it."""
    while isinstance(array.base, ndarray):
        array = array.base
    return array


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
        self.append(partial(array.__setitem__, key, array[key].copy()))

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


class Contents(dict[int, tuple[Any, Any]]):
    """By the id of its owner, each array that kernels have written, and its present elements.

    Kernels write to new memory. No other code runs between replayed turns, so the elements are only
    copied to the array itself when the replay ends.
    """

    def of(self, array: Any) -> Any:
        """Returns the array that has its elements. It raises for another view of such memory."""
        if (found := self.get(id(owner_of(array)))) is None:
            return array
        if found[0] is not array:
            raise LookupError
        return found[1]

    def settle(self) -> None:
        for array, elements in self.values():
            array[...] = elements
        self.clear()


class Spares(dict[Any, list[Any]]):
    """By workload, its latest results, whose memory it writes again once nothing else holds them.

    The allocator may otherwise give that memory back, and page it in anew, at every turn.
    """

    def call(self, workload: Any, *arrays: Any) -> Any:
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
