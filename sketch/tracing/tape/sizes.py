"""Says by the sizes of its arrays whether a step is worth recording."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.ir.graph import DType, Shape
from sketch.tracing.tape.breaks import Breaks
from sketch.tracing.tape.calls import BINARY_OPERATORS
from sketch.tracing.tape.elements import KERNEL_TYPES, SMALL, Elements, spreads
from sketch.tracing.tape.journal import Journal
from sketch.tracing.tape.lazy import LAZY, Lazy, LazyArray, tensors_in
from sketch.tracing.tape.parts import SMALL_PART
from sketch.tracing.tape.requests import Request
from sketch.tracing.tape.stretches import StretchCompiler

BASIC_INDICES = frozenset([int, slice, type(None), type(...)])
FILLS: dict[Any, int] = {np.zeros: 0, np.ones: 1}
_ARRAYS = frozenset([ndarray, LazyArray])
_BROADCASTING = frozenset(getattr(operator, f"__{x}__") for x in BINARY_OPERATORS if x != "matmul")
_MOST_CONSTANT_STEPS = 256


class Sizes(Breaks):
    def __init__(
        self,
        compiler: StretchCompiler,
        is_strict: bool,
        is_one_graph: bool,
        journal: Journal | None,
    ) -> None:
        super().__init__(compiler, is_strict, is_one_graph, journal)
        # After a break, a step on fewer elements than this is NumPy's. A long loop lowers it.
        self.small = SMALL
        # The loops that the function is in, the innermost last.
        self.visits: list[Any] = []
        self._constant_steps = 0

    def _why_at_once(self, request: Request, tensors: list[Lazy]) -> str:
        """Returns why a step whose operands have their elements is not recorded, if so."""
        if not self.is_loose:
            if any(map(self.has_varying, tensors)):
                return ""
            is_picking = request.function is operator.getitem
            if not is_picking and any(self.lifts(each._elements.root) for each in tensors):
                return ""
            self._constant_steps += 1
            if self._constant_steps > _MOST_CONSTANT_STEPS and not (self.inputs or self.is_strict):
                # A program that makes all its own arrays has nothing else to fuse.
                self.flush("all its arrays are its own")
            return "its operands are constants"
        if is_spreading(request):
            return ""
        is_large = is_shared = False
        for tensor in tensors:
            elements = tensor._elements
            if elements.form.layout or elements.form.is_torch:
                return ""
            if not is_large and tensor.size >= self.small:
                is_large = elements.root.is_private()
                is_shared = not is_large
        if not is_large:
            reason = "other code can reach its arrays" if is_shared else "its arrays are small"
            return reason if tensors else "its arrays are plain ones: small, complex or captured"
        if request.function is operator.getitem and not tensors_in(request.arguments[1:], []):
            return "" if self.is_large_slice(*request.arguments) else "it only picks elements"
        is_moving = request.function is operator.setitem and not self._is_carried(request.target)
        return "it only moves elements" if is_moving else ""

    def is_large_slice(self, tensor: Lazy, key: Any) -> bool:
        """Whether steps on `tensor[key]` would be recorded, so that it may as well be now."""
        items = key if type(key) is tuple else (key,)
        if not BASIC_INDICES.issuperset(map(type, items)):
            return False
        if self._is_carried(tensor):
            return True
        try:
            size = tensor._elements.real()[key].size
        except (IndexError, TypeError, ValueError):
            return False
        is_part = bool(self.visits) and SMALL_PART * size <= tensor._elements.root.array.size
        return bool(size >= self.small) and not is_part

    def _is_carried(self, array: Any) -> bool:
        """Whether it is a tensor in a loop that may repeat from C, where no step is too small."""
        return not self.small and type(array) in LAZY

    def _is_small_store(self, request: Request) -> bool:
        """Whether a result is stored in an array that the stretch has no other use for."""
        target, _, value = request.arguments
        if not self.is_loose or type(target) not in LAZY or type(value) not in LAZY:
            return False
        root, shape = target._elements.root, value._elements.form.shape
        if root.stretch.is_open or shape is None or not self.small:
            return False
        return bool(root.array.size > SMALL_PART * math.prod(shape))

    def lifts(self, constant: Elements) -> bool:
        """Whether steps on a constant are recorded, so that a first turn is like the others."""
        is_in_turn = self.draft.outer is not None and not self.is_strict
        return is_in_turn and constant.array.size >= self.small and constant.is_private()

    def is_small_part(self, view: Elements) -> bool:
        """Whether a loop has picked it out of a much larger array."""
        size = math.prod(view.form.shape or ())
        return bool(self.visits) and SMALL_PART * size <= view.root.array.size

    def _as_filling(self, request: Request) -> tuple[Any, Any] | None:
        """Returns the shape and the value of a new array that a loop need never store."""
        if not self.expects_repeats or self.is_strict:
            return None
        filling = filling_of(request.function, request.arguments, request.keywords or {})
        return filling if filling and math.prod(filling[0]) >= self.small else None


def filling_of(function: Any, arguments: Any, keywords: Any) -> tuple[Shape, Any] | None:
    """Returns the arguments of `np.full` for a call of one of the `FILLS`, if a kernel takes it."""
    try:
        shape, dtype = _shape_and_type(*arguments, **keywords)
    except TypeError:
        return None
    is_plain = all(type(each) is int for each in shape) and dtype in KERNEL_TYPES
    if not is_plain or min(shape, default=0) < 1:
        return None
    return shape, dtype.type(FILLS[function])


def is_spreading(request: Request) -> bool:
    """Whether it is an elementwise step on two arrays that makes a table of their pairs."""
    function, arguments, _, target = request
    if len(arguments) != 2 or target is not None or not _ARRAYS.issuperset(map(type, arguments)):
        return False
    is_elementwise = function in _BROADCASTING or (
        type(function) is np.ufunc and not function.signature
    )
    return is_elementwise and spreads(*map(_shape_of, arguments))


def _shape_of(array: Any) -> Shape:
    """That of `x[mask]` counts as empty, since asking for it would be a break."""
    return array.shape if type(array) is ndarray else array._elements.form.shape or ()


def _shape_and_type(shape: Any, dtype: Any = None) -> tuple[tuple[Any, ...], DType]:
    return (tuple(shape) if type(shape) in (tuple, list) else (shape,)), np.dtype(dtype)
