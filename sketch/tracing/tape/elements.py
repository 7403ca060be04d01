"""Where a tensor's elements are: still on the tape, in an array, or in a view of another tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from sys import getrefcount
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from sketch.ir.graph import Array, DType, Shape
from sketch.native.arguments import is_on_device
from sketch.tensor_info import TYPES

# An op on fewer elements than this takes NumPy less time than it takes to record and replay.
SMALL = 8192
_SPREAD = 4
KERNEL_TYPES = frozenset(TYPES.values())
UNSURE = "unsure"


class _Closed:
    """Stands for the stretch of a root that has never been a value of one."""

    is_open = False


class ValueForm(NamedTuple):
    """All that recording a step depends on in an operand, but for its order in memory."""

    # None where it depends on the data, as that of `x[mask]` does.
    shape: Shape | None
    dtype: DType
    layout: str | None = None
    # A NumPy scalar cannot change, unlike an array with no axes.
    is_scalar: bool = False
    # Whether plain Python would hold a torch tensor.
    is_torch: bool = False
    # How NumPy would lay out a root that a step makes: as `Strides`, or else UNSURE.
    order: Any = None


class Recipe(NamedTuple):
    """How a view is made again: `path` leads to it in the result of `call` on `operands`."""

    call: Any
    # What NumPy runs in place of `call`, which may be an op of this package.
    numpy_call: Any
    operands: Sequence[Elements]
    # The position of the operand that it is a view of.
    viewed: int
    path: tuple[int, ...] = ()


class Elements:
    """What a tensor stands for.

    A *root* has memory of its own. Once its steps have run it holds an array, and a later stretch
    that writes to it makes it hold another. A view holds no array, only the recipe that makes it
    from its root. So a root's array has one reference unless other code has been given it, and the
    count of references says exactly whether the memory is *shared* with such code.
    """

    # The stretch that has it as a value, and its number among the values of that. A root waits for
    # as long as its stretch is open.
    stretch: Any = _Closed()
    index = 0
    # A root's array or scalar, as it was when the present stretch began.
    array: Any = None
    # A view's root, recipe, and number of views between.
    base: Elements | None = None
    recipe: Recipe | None = None
    depth = 0
    # Whether it was made from constants alone, and the draft that was being recorded then.
    is_constant = False
    made_during: Any = _Closed()
    # Set while `array` is the caller's, which must not be written. It is the order of a copy.
    loan: str | None = None
    # Whether a step has ever written to it.
    is_changed = False
    # Whether its address was given out, which no count of references shows.
    is_pinned = False

    def __init__(self, tape: Any, form: ValueForm) -> None:
        self.tape, self.form = tape, form

    @property
    def root(self) -> Elements:
        return self.base or self

    def is_private(self) -> bool:
        """Whether nothing but this root can reach its memory."""
        if self.loan or self.form.is_scalar:
            return True
        # One reference is the attribute, and one the argument of `getrefcount`.
        if getrefcount(self.array) > 2 or self.is_pinned or not self.array.flags.writeable:
            return False
        if self.array.base is None:
            return bool(self.array.flags.owndata)
        is_owned = type(self.array.base) is ndarray and self.array.base.flags.owndata
        return is_owned and getrefcount(self.array.base) == 2

    def own(self) -> None:
        """Gives its root an array that may be written."""
        root = self.base or self
        if root.loan:
            root.array, root.loan = copy_of_loan(root.array, root.loan), None

    def real(self, is_only_read: bool = False) -> Any:
        """Returns the array or scalar, once its steps have run.

        The caller's is read-only, unless it `is_only_read` by code that keeps no view of it.
        """
        if self.base is None:
            if self.loan:
                if self.array.size >= SMALL and (view := lent(self.array, self.loan)) is not None:
                    return self.array.view(ndarray) if is_only_read else view
                self.own()
            return self.array
        # A loop may have made a chain of views that is deeper than Python's stack.
        recipes, elements = [], self
        while elements.recipe is not None:
            recipes.append(elements.recipe)
            elements = elements.recipe.operands[elements.recipe.viewed]
        array = elements.real(is_only_read)
        for recipe in reversed(recipes):
            operands = [
                array if n == recipe.viewed else x.real() for n, x in enumerate(recipe.operands)
            ]
            array = recipe.numpy_call.run(operands)
            for index in recipe.path:
                array = array[index]
        return array

    def detach(self) -> Any:
        """Makes a view hold its array from now on, so that what is set on that array stays."""
        self.own()
        self.array = self.real()
        self.base = self.recipe = None
        return self.array


def spreads(one: Shape, other: Shape) -> bool:
    """Whether two shapes broadcast to a large one that is far larger than either."""
    pairs = itertools.zip_longest(reversed(one), reversed(other), fillvalue=1)
    size = math.prod(map(max, pairs))
    return size >= SMALL and size >= _SPREAD * max(math.prod(one), math.prod(other))


def lent(array: Array, order: str) -> Array | None:
    """Returns a read-only view of the caller's array, if that lies as the function's copy would."""
    if order == "C" and not array.flags.c_contiguous:
        return None
    view = array.view(ndarray)
    view.flags.writeable = False
    return view


def copy_of_loan(array: Any, order: str) -> Array:
    """Returns a copy on the host: row-major for "C", and else with the very same strides."""
    if is_on_device(array):
        array = array.get()
    if order == "C" or array.flags.forc or not array.size or 0 in array.strides:
        return np.array(array, order="C" if order == "C" else "K")
    # Gaps between the elements decide whether a reshape is a view.
    reaches = [(length - 1) * step for length, step in zip(array.shape, array.strides, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + array.itemsize, np.uint8)
    first = -sum(each for each in reaches if each < 0)
    copy = ndarray(array.shape, array.dtype, memory, first, array.strides)
    copy[...] = array
    return copy
