"""Makes each argument of a call a value of the stretch, or a constant."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.errors import ValidationError
from sketch.native.arguments import is_on_device
from sketch.ops.base import Op
from sketch.protocols import package_of
from sketch.tensor import Tensor
from sketch.tracing.conversions import copy_of_constant
from sketch.tracing.proof.libraries import is_scipys_filter
from sketch.tracing.signatures import as_array, elements_of, has_own_rules
from sketch.tracing.strides import strides_of
from sketch.tracing.tape.calls import is_ufunc_at
from sketch.tracing.tape.eager import DEEPEST_VIEW
from sketch.tracing.tape.elements import KERNEL_TYPES, SMALL, Elements, ValueForm
from sketch.tracing.tape.lazy import LAZY, Lazy, LazyArray, class_of
from sketch.tracing.tape.steps import BOUNDS, FixedArgument, Refusal, StretchInput, is_keyed

_SCATTERS = (np.bincount, np.put, np.put_along_axis)


class NoKernel(Exception):
    """Says why a call cannot be recorded."""


class Operands:
    """The arguments of one call, on their way to the tape."""

    def __init__(
        self, tape: Any, function: Any, tensors: Sequence[Lazy], is_spreading: bool = False
    ) -> None:
        self._tape, self._tensors, self._is_spreading = tape, tensors, is_spreading
        self._function, self._is_op = function, isinstance(function, Op)
        self._has_weights = self._is_op or is_scipys_filter(function)
        self._has_points = (
            self._has_weights and getattr(function, "__name__", "") == "map_coordinates"
        )

    def entered(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any] | None, target: Any
    ) -> tuple[list[Any], dict[str, Any]]:
        """Returns arguments that `extend_key` takes. Raises NoKernel if there are none."""
        if isinstance(target, ndarray):
            self._enter_target(target)
        # After a break, plain arrays are data that differ from call to call, but for weights.
        is_data = self._tape.is_loose and not self._has_weights
        first = self._tape.is_loose
        leading = 2 if self._has_points else 1
        positional = [
            self._value(x, first if n < leading else is_data) for n, x in enumerate(arguments)
        ]
        named = {
            name: self._value(each, first if name in ("input", "coordinates") else is_data)
            for name, each in (keywords or {}).items()
        }
        return positional, named

    def _enter_target(self, target: Any) -> None:
        root = type(target) in LAZY and (target._elements.base or target._elements)
        if root and root.stretch.is_open:
            return
        if not root or not root.is_private():
            raise NoKernel(
                "it writes to an array that other code can reach; make the target inside the "
                "function, with np.zeros or np.zeros_like"
            )
        self._enter_root(root)

    def _value(self, value: Any, is_data: bool) -> Any:
        kind = type(value)
        if kind in LAZY:
            return self._tensor(value, is_data)
        if is_keyed(value):
            return value
        if kind is slice:
            if BOUNDS.issuperset(map(type, (value.start, value.stop, value.step))):
                return value
            return slice(*map(_bound, (value.start, value.stop, value.step)))
        if kind is dict:
            return {key: self._value(item, is_data) for key, item in value.items()}
        if issubclass(kind, tuple | list):
            items = [self._value(item, is_data) for item in value]
            return items if issubclass(kind, list) else tuple(items)
        if issubclass(kind, int | float | str | enum.Enum | np.dtype | type):
            return FixedArgument((id(kind), value, repr(value)), value)
        if kind is set or kind is frozenset:
            return FixedArgument((kind, frozenset(map(repr, value))), kind(value))
        if isinstance(value, Tensor):
            return self._hosted(value)
        if is_on_device(value):
            raise NoKernel("an array on a device is no constant; pass it as an argument")
        is_its_own = self._tape.has_called_package and package_of(value) in ("dask", "torch")
        if is_its_own or has_own_rules(value):
            if not self._is_op:
                raise NoKernel(f"a {kind.__name__} has rules of its own; pass np.asarray of it")
            value = self._elements_of(value)
        if (array := as_array(value)) is not None and issubclass(type(array), ndarray):
            return self._plain(array.view(ndarray), is_data)
        if self._is_op:
            # It is for the op to say what is wrong with it.
            return FixedArgument(object(), value)
        raise NoKernel(f"no kernel takes a {kind.__name__}; use arrays and real numbers")

    def _elements_of(self, value: Any) -> Any:
        try:
            return elements_of(value)
        except ValidationError as error:
            raise NoKernel(str(error)) from None

    def _hosted(self, tensor: Tensor) -> Lazy:
        if tensor._sketch is not self._tape.host:
            raise NoKernel("an operand belongs to a WorkloadSketch; pass it as an argument")
        return self._input(
            tensor, StretchInput(ValueForm(tensor.shape, tensor.dtype, tensor.layout))
        )

    def _input(self, array: Any, given: StretchInput) -> Lazy:
        root = Elements(self._tape, given.form)
        root.array = array
        self._tape.take_input(root, given)
        return LazyArray(root)

    def _plain(self, array: Any, is_data: bool, layout: str | None = None) -> Lazy | FixedArgument:
        """Other code may write to it before the step runs, so the step gets a copy."""
        if array.dtype.newbyteorder("=") not in KERNEL_TYPES:
            if self._is_op:
                return FixedArgument(object(), array)
            raise NoKernel(f"no kernel takes {array.dtype}; use a real type of up to 64 bits")
        if not is_data or not array.dtype.isnative:
            return FixedArgument.of(array)
        if array.size >= SMALL and not self._is_op:
            shapes = (each._elements.form.shape or () for each in self._tensors)
            is_largest = array.size > max(map(math.prod, shapes), default=0)
            # A kernel gains less on these than a copy costs.
            is_scatter = self._function in _SCATTERS or is_ufunc_at(self._function)
            if is_scatter or (is_largest and not self._is_spreading):
                raise NoKernel("copying its plain array would take longer than the step")
        copy = array.copy("K")
        form = ValueForm(array.shape, array.dtype, layout)
        return self._input(copy, StretchInput(form, strides_of(copy), is_snapshot=True))

    def _tensor(self, tensor: Lazy, is_data: bool) -> Lazy | FixedArgument:
        tape, elements = self._tape, tensor._elements
        if elements.stretch is tape.draft:
            return tensor
        root = elements.base or elements
        if not root.stretch.is_open and self._is_copied(elements, is_data):
            return self._plain(elements.real(), is_data, elements.form.layout)
        self._enter_root(root)
        self._enter_view(elements)
        return tensor

    def _is_copied(self, elements: Elements, is_data: bool) -> bool:
        """Whether a step is to get a copy of a tensor that has its elements."""
        tape, root = self._tape, elements.root
        if not root.is_private():
            return True
        if root.is_constant and not is_data:
            return self._has_weights or not tape.lifts(root)
        # A loop may move on through a large array while its steps stay the same.
        is_part = elements.base is not None and is_data
        return is_part and tape.is_small_part(elements)

    def _enter_root(self, root: Elements) -> None:
        tape = self._tape
        if not root.stretch.is_open and root.is_constant and not tape.is_loose:
            self._lift(root)
        tape.take_root(root)

    def _lift(self, root: Elements) -> None:
        """Makes a constant the result of a step: in the turn that made it, or ahead of any loop."""
        tape, array = self._tape, root.array
        draft, tape.draft = (
            tape.draft,
            root.made_during if root.made_during.is_open else tape.outermost,
        )
        try:
            bits = array.view(f"u{array.itemsize}")
            if array.size and array.flags.c_contiguous and bits.min() == bits.max():
                step, *_ = tape.step_for(np.full, (array.shape, array.flat[0]), None)
            else:
                step, *_ = tape.step_for(copy_of_constant, (FixedArgument.of(array),), None)
            if isinstance(step, Refusal):
                raise NoKernel(step.message)
            made = tape.append(step, [])._elements
            root.stretch, root.index = made.stretch, made.index
            root.form = root.form._replace(order=made.form.order)
            tape.note_write(root)
        finally:
            tape.draft = draft
        root.array, root.is_constant = None, False

    def _enter_view(self, view: Elements) -> None:
        """Records again the step that made it. Its root is a value of the stretch."""
        tape = self._tape
        if view.stretch is tape.draft:
            return
        assert view.recipe is not None
        if view.depth > DEEPEST_VIEW:
            raise NoKernel("its operand is a view of a long chain of views; copy it")
        call, operands, path = view.recipe.call, view.recipe.operands, view.recipe.path
        arguments, keywords = call.filled([class_of(each.form)(each) for each in operands])
        entered = Operands(tape, call.function, self._tensors).entered(arguments, keywords, None)
        step, *given = tape.step_for(call.function, *entered)
        if isinstance(step, Refusal):
            raise NoKernel(step.message)
        again = functools.reduce(operator.getitem, path, tape.append(step, *given))._elements
        if (again.base or again) is not view.base:
            raise NoKernel("only NumPy knows whether its operand is a view; copy it")
        view.stretch, view.index = again.stretch, again.index


def _bound(bound: Any) -> int | None:
    if type(bound) in LAZY:
        raise NoKernel(
            "a slice's bound is a Tensor, so its length depends on the data; use a Python integer"
        )
    try:
        return None if bound is None else operator.index(bound)
    except TypeError:
        raise NoKernel("a slice's bound is not an integer; use int()") from None
