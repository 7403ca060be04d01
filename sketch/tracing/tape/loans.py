"""The caller's arrays, which stand in for the function's copies until something may change them."""

import weakref
from typing import Any

from numpy import ndarray

from sketch.native.arguments import is_on_device
from sketch.tracing.tape.elements import Elements, copy_of_loan


class Loans:
    def __init__(self) -> None:
        self._roots: list[weakref.ref[Elements]] = []
        # The arrays that are yet to be copied. With `inplace` none is, since changes are meant.
        self.arrays: list[Any] = []
        self.has_device_arrays = False

    def add(self, root: Elements) -> None:
        self._roots.append(weakref.ref(root))
        if isinstance(root.array, ndarray):
            self.arrays += [root.array] if root.loan == "C" else []
        else:
            self.has_device_arrays |= is_on_device(root.array)

    def roots(self) -> list[Elements]:
        """Returns the roots that are alive and have no array of their own yet."""
        return [root for each in self._roots if (root := each()) is not None and root.loan]

    def copy(self, inputs: list[Any]) -> None:
        """Puts copies in place of the arrays that are still used, in the roots and in `inputs`."""
        used = {id(each) for each in (*inputs, *(root.array for root in self.roots()))}
        self._replace([each for each in self.arrays if id(each) in used], inputs)
        self.arrays = []

    def copy_to_host(self, inputs: list[Any]) -> None:
        self._replace(list(filter(is_on_device, inputs)), inputs)
        self.has_device_arrays = False

    def _replace(self, arrays: list[Any], inputs: list[Any]) -> None:
        copies = {id(each): copy_of_loan(each, "C") for each in arrays}
        inputs[:] = [copies.get(id(each), each) for each in inputs]
        for root in self.roots():
            root.array = copies.get(id(root.array), root.array)
