"""Records some of a route's computations as the steps of a stretch."""

from __future__ import annotations

import operator
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from sketch.imaging.filter import Filter
from sketch.ir.view import Order, inverse
from sketch.tensor_info import MAX_RANK
from sketch.tracing.replay.routes import ArrayForm, Computation, Register, mapped
from sketch.tracing.tape.drafts import Draft
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, ValueForm
from sketch.tracing.tape.lazy import LAZY, Lazy, class_of
from sketch.tracing.tape.lowering import can_record
from sketch.tracing.tape.numbers import TAKING_NUMBERS, with_blanks
from sketch.tracing.tape.sizes import FILLS, filling_of
from sketch.tracing.tape.steps import Blank, StretchInput, TapeStep, extend_key
from sketch.tracing.tape.stream import Stream
from sketch.tracing.tape.stretches import Stretch, StretchCompiler


class Refused(Exception):
    """These computations are to be NumPy's."""

    def __init__(self, *computations: Computation) -> None:
        self.computations = computations


class StretchRecorder:
    def __init__(
        self, compiler: StretchCompiler, host_views: Set[Register], passes_all: bool
    ) -> None:
        """The `host_views` are inputs, and any other view is a step.

        If it `passes_all` the numbers that it can, those that have not varied are among them.
        """
        self._passes_all = passes_all
        self._stream, self._host_views = Stream(compiler, True, None), host_views
        self._draft = self._stream.draft = Draft(compiler.tree.later)
        self._tensors: dict[Register, Lazy] = {}
        self.computations: list[Computation] = []
        # The roots and the scalars that its steps make or write, as an ordered set.
        self.waiting: dict[Register, None] = {}
        self.inputs: list[Register] = []
        # The inputs that it takes transposed, with their orders in memory, and those with gaps.
        self.orders: dict[Register, Order] = {}
        self.strided: list[Register] = []
        # By their places among its numbers, those that differ between turns.
        self.passed: dict[int, Register] = {}

    @property
    def numbers(self) -> list[Any]:
        return self._draft.numbers

    def has_taken(self, root: Register) -> bool:
        return root in self.waiting or any(each.root is root for each in self.inputs)

    def is_selection(self, register: Register) -> bool:
        """Whether its shape depends on the elements."""
        return self._tensors[register]._elements.form.shape is None

    def may_take(self, computation: Computation, varying: Set[Register]) -> bool:
        """Whether a computation has the kind of function and operands that kernels take."""
        function = computation.function
        if not (can_record(function) or function in FILLS or isinstance(function, Filter)):
            return False
        if not all(map(_has_kernel_type, computation.results)):
            return False
        # One of Python's numbers that varies can only be passed if it is an argument on its own.
        alone = [x for x in computation.arguments if type(x) is Register and x.kind in (float, int)]
        passed = [each for each in computation.operands if each.form or each in varying]
        others = [each for each in passed if not _has_kernel_type(each)]
        return others == [each for each in alone if each in varying]

    def add(self, computation: Computation, varying: Set[Register]) -> None:
        self._step(computation, varying)
        self.computations.append(computation)
        written = [computation.target.root] if computation.target else []
        self.waiting |= dict.fromkeys([*computation.results, *written])

    def stretch(self, wanted: Sequence[Register]) -> Stretch:
        indices = tuple(self._tensors[each]._elements.root.index for each in wanted)
        return Stretch.of(self._draft.step, indices)

    def _step(self, computation: Computation, varying: Set[Register]) -> None:
        def operand(argument: Any) -> Any:
            if type(argument) is not Register:
                return argument
            is_tensor = argument.form or (argument in varying and _has_kernel_type(argument))
            is_tensor = is_tensor and argument not in numbers_alike
            return self._tensor(argument, varying) if is_tensor else argument.scalar

        function, given = computation.function, computation.arguments
        numbers_alike = [each for each in _floats_of(computation) if each not in self._tensors]
        arguments, keywords = _plain_slices(mapped((given, computation.keywords), operand))
        if function in FILLS:
            filling = filling_of(function, arguments, keywords)
            if filling is None or not varying.isdisjoint(computation.operands):
                raise Refused(computation)
            function, arguments, keywords, given = np.full, filling, {}, ()
        if not extend_key([], (arguments, keywords), self._draft, []):
            raise Refused(computation)
        self._note_numbers(computation, given, arguments, varying)
        step, operands, numbers = self._stream.step_for(function, arguments, keywords)
        if not isinstance(step, TapeStep) or step.objection:
            raise Refused(computation)
        if bool(step.written) != (computation.target is not None):
            raise Refused(computation)
        returned = self._stream.append(step, operands, numbers)
        results = returned if computation.is_several else [returned][: len(computation.results)]
        if not isinstance(results, list | tuple) or len(results) != len(computation.results):
            raise Refused(computation)
        if len(step.results) != len(results) or not all(map(_agree, computation.results, results)):
            raise Refused(computation)
        self._tensors.update(zip(computation.results, results, strict=True))

    def _note_numbers(
        self, computation: Computation, given: Any, arguments: Any, varying: Set[Register]
    ) -> None:
        """Python's numbers that vary have to be among those for which the step has blanks."""
        function = computation.function
        blanked = arguments if computation.keywords else with_blanks(function, arguments)[0]
        place = len(self.numbers)
        for original, argument in zip(given, blanked, strict=False):
            if type(original) is Register and type(argument) not in LAZY:
                if original in varying and type(argument) is not Blank:
                    raise Refused(computation)
                if original in varying or (self._passes_all and type(argument) is Blank):
                    self.passed[place] = original
            place += type(argument) is Blank

    def _tensor(self, register: Register, varying: Set[Register]) -> Lazy:
        if register not in self._tensors:
            if register.recipe is None or register in self._host_views:
                self._take_input(register)
            else:
                self._step(register.recipe, varying)
        return self._tensors[register]

    def _take_input(self, register: Register) -> None:
        if (array := register.form) is None:
            given = StretchInput(ValueForm((), np.dtype(register.kind), is_scalar=True))
        elif (
            register.recipe is None
            and array.dtype in KERNEL_TYPES
            and (order := _dense_order(array))
        ):
            self.orders[register] = order
            shape = tuple(array.shape[axis] for axis in order)
            given = StretchInput(ValueForm(shape, array.dtype))
        else:
            # A stretch would write an array that is not row-major in place, unless it is a loan.
            loan, is_snapshot = "K" if array.strides else None, register.recipe is not None
            given = StretchInput(
                ValueForm(array.shape, array.dtype), array.strides, loan, is_snapshot
            )
            self.strided += [register] if array.strides else []
        elements = Elements(self._stream, given.form)
        self._stream.take_input(elements, given)
        self._tensors[register] = tensor = class_of(given.form)(elements)
        self.inputs.append(register)
        if order := self.orders.get(register):
            step, operands, _ = self._stream.step_for(np.transpose, (tensor, inverse(order)), None)
            assert isinstance(step, TapeStep)
            self._tensors[register] = self._stream.append(step, operands)


def _floats_of(computation: Computation) -> list[Register]:
    """Returns its operand if that is one of NumPy's floats, which it can take as a number.

    `min(dt, limit)` gives either kind of float, and one workload then serves for both.
    """
    if TAKING_NUMBERS.get(computation.function) != 0 or computation.keywords:
        return []
    scalars = [each for each in computation.operands if each.form is None]
    is_pair = list(map(type, computation.arguments)) == [Register, Register]
    is_float = len(scalars) == 1 and scalars[0].kind is np.float64
    return scalars if is_pair and is_float and scalars[0].scalar == scalars[0].scalar else []


def _dense_order(array: ArrayForm) -> Order | None:
    """Returns the order of the axes in memory, for an array with no gaps that is not row-major."""
    if (strides := array.byte_strides) is None:
        return None
    order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
    expected = array.dtype.itemsize
    for axis in reversed(order):
        if strides[axis] != expected and array.shape[axis] > 1:
            return None
        expected *= array.shape[axis]
    return tuple(order)


def _has_kernel_type(register: Register) -> bool:
    if (form := register.form) is not None:
        return form.dtype in KERNEL_TYPES and len(form.shape) <= MAX_RANK
    return issubclass(register.kind, np.generic) and np.dtype(register.kind) in KERNEL_TYPES


def _agree(register: Register, tensor: Any) -> bool:
    """Whether a step's result is what NumPy gave."""
    if type(tensor) not in LAZY:
        return False
    elements, array = tensor._elements, register.form
    if elements.form.is_scalar or array is None:
        return bool(elements.form.is_scalar and register.kind is elements.form.dtype.type)
    is_open = elements.form.shape is None and not register.is_measured
    is_shape = is_open or elements.form.shape == array.shape
    is_view = elements.base is not None
    return is_shape and elements.form.dtype == array.dtype and is_view == bool(register.recipe)


def _plain_slices(nest: Any) -> Any:
    """Returns a nest whose slices have Python's integers in place of NumPy's."""
    if type(nest) is slice:
        bounds = (nest.start, nest.stop, nest.step)
        return slice(*[operator.index(x) if type(x) is np.int64 else x for x in bounds])
    if type(nest) is dict:
        return {key: _plain_slices(each) for key, each in nest.items()}
    return type(nest)(map(_plain_slices, nest)) if type(nest) in (list, tuple) else nest
