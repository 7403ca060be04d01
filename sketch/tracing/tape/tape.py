"""The tape of one call, which decides whether each step waits or is NumPy's at its line."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from sketch.errors import ValidationError
from sketch.ir.graph import DType
from sketch.ndimage.filter import Filter
from sketch.ops.base import Op
from sketch.protocols import operands_in
from sketch.tensor import Tensor
from sketch.tracing.tape import costs, strictness
from sketch.tracing.tape.breaks import Breaks, Keywords
from sketch.tracing.tape.calls import IN_PLACE, SUBSCRIPT, Operation, name_of
from sketch.tracing.tape.context import (
    Escape,
    current_tape,
    errstate,
    errstate_traps,
    is_inside_handler,
)
from sketch.tracing.tape.eager import run_in_numpy, with_arrays
from sketch.tracing.tape.elements import KERNEL_TYPES, SMALL, UNSURE, Elements
from sketch.tracing.tape.journal import Journal
from sketch.tracing.tape.lazy import LAZY, Lazy, LazyArray, class_of, tensors_in
from sketch.tracing.tape.lowering import can_record
from sketch.tracing.tape.numbers import EXACT_INTEGERS, TAKING_NUMBERS, with_blanks
from sketch.tracing.tape.operands import NoKernel, Operands
from sketch.tracing.tape.parts import SMALL_PART, as_part
from sketch.tracing.tape.steps import BLANKS, Refusal, Shortcut, Step, extend_key
from sketch.tracing.tape.stretches import Compiler

# After a break, a stretch that goes on and on is cut between these lengths.
_SHORTEST_CUT, _LONGEST_CUT = 64, 512
_BASIC_INDICES = frozenset([int, slice, type(None), type(...)])
_MOST_CONSTANT_STEPS = 256
_INTEGERS, _BOUNDS = frozenset([int]), frozenset([int, type(None)])
_FILLS: dict[Any, int] = {np.zeros: 0, np.ones: 1}
# A step keeps shortcuts while it has no more children than this, since a moving part has no end.
_MOST_SHORTCUTS = 8


class _Request(NamedTuple):
    """A call that the function makes. It is to write to `target`, unless that is None."""

    function: Any
    arguments: Sequence[Any]
    keywords: Keywords
    target: Any

    def replacing(self, array_of: Callable[[Lazy], Any]) -> _Request:
        """Returns the call with `array_of(tensor)` in place of each tensor."""
        arguments = [with_arrays(each, array_of) for each in self.arguments]
        keywords = {name: with_arrays(x, array_of) for name, x in (self.keywords or {}).items()}
        return _Request(self.function, arguments, keywords, with_arrays(self.target, array_of))


class Tape(Breaks):
    def __init__(
        self,
        compiler: Compiler,
        *,
        is_strict: bool = False,
        is_one_graph: bool = False,
        is_disabled: bool = False,
        journal: Journal | None = None,
    ) -> None:
        """A tape that `is_strict` refuses a break, and one that `is_one_graph` never runs."""
        super().__init__(compiler, is_strict, is_one_graph, journal)
        self.is_disabled = is_disabled
        # The sketch whose tensors the function was called on, if it was.
        self.host: Any = None
        # The frame that calls the function, and the ids of the code that has run with hooks.
        self.frame: FrameType | None = None
        self.rewritten: set[int] = set()
        # Whether it has called another package, and so may have made that package's arrays itself.
        self.has_called_package = False
        # Whether it has begun a loop whose turns may have effects, which no step may wait past.
        self.has_unseen_effects = False
        # Whether the function has asked to hear of warnings, which kernels do not give.
        self._wants_warnings = False
        # An `np.errstate` that is known not to trap. For one graph, the caller's does not count.
        self._quiet_state = errstate() if is_one_graph else None
        # The kind of step that a long stretch was last cut after, and the length that may be long.
        self._cut_kind: int | None = None
        self._cut_from = _LONGEST_CUT
        self._constant_steps = 0
        # The loops that the function is in, the innermost last, and what is known of each so far.
        self.visits: list[Any] = []
        self.histories: dict[Any, Any] = {}
        # After a break, a step on fewer elements than this is NumPy's. A long loop lowers it.
        self.small = SMALL
        # Whether no later call is likely to skip the function.
        self.runs_again = False

    def apply(
        self, function: Any, arguments: Sequence[Any], keywords: Keywords = None, target: Any = None
    ) -> Any:
        """Returns the result of one of NumPy's calls on tensors. It is to write to `target`."""
        if (tape := current_tape.get()) is not self:
            # The tensor is used by a later call, by another thread, or by foreign code's callback.
            if tape is None:
                return run_on_arrays(function, arguments, keywords)
            return tape.apply(function, arguments, keywords, target)
        with self.lock:
            # This is the short way for a known step, and every statement in it shows in its time.
            draft = self.draft
            key: list[Any] = [function]
            operands: list[Lazy] = []
            is_keyed = extend_key(key, arguments, draft, operands)
            if not is_keyed and target is None and self._enters_roots(function, arguments):
                key, operands = [function], []
                is_keyed = extend_key(key, arguments, draft, operands)
            if keywords and is_keyed:
                key += dict, *keywords
                is_keyed = extend_key(key, keywords.values(), draft, operands)
            if is_keyed and operands and errstate() is self._quiet_state:
                step: Any = draft.step.children.get(whole := tuple(key))
                numbers: Sequence[Any] = ()
                if type(step) is Shortcut:
                    step, numbers = step
                elif step is None and function in TAKING_NUMBERS and not keywords:
                    step, numbers = self._with_other_numbers(whole, arguments)
                if type(step) is Step and not step.may_fail:
                    result = self.append(step, operands, numbers)
                    if step.length >= self._cut_from:
                        self._cut_if_long(step)
                    return result
            return self._apply_in_general(_Request(function, arguments, keywords, target))

    def operate(self, operation: Operation, tensor: Lazy, other: Any) -> Any:
        """Does what `apply` does, for an operator or a subscript. Most steps come this way."""
        elements, kind = tensor._elements, type(other)
        key: Any = None
        numbers: Sequence[Any] = ()
        if (draft := elements.stretch) is self.draft:
            if kind in LAZY:
                if other._elements.stretch is draft:
                    key = operation, elements.index, other._elements.index
            elif operation is SUBSCRIPT:
                key = _key_of_subscript(elements.index, other)
            elif kind in BLANKS and other and -EXACT_INTEGERS < other < EXACT_INTEGERS:
                key, numbers = (operation, elements.index, kind), (other,)
            if current_tape.get() is self and errstate() is self._quiet_state:
                with self.lock:
                    if (step := draft.step.operations.get(key)) is not None:
                        operands = (tensor, other) if kind in LAZY else (tensor,)
                        result = self.append(step, operands, numbers)
                        if step.length >= self._cut_from:
                            self._cut_if_long(step)
                        return result
        elif elements.form.is_scalar and kind in BLANKS and self.is_loose and not draft.is_open:
            if elements.array is not None:
                return operation.of(elements.array, other)
        parent, function = self.draft.step, operation.function
        arguments = (other, tensor) if operation.is_reflected else (tensor, other)
        result = self.apply(function, arguments, None, tensor if function in IN_PLACE else None)
        step = self.draft.step
        is_its_own = step.parent is parent and len(step.number_types) == len(numbers)
        if (
            key
            and is_its_own
            and not step.may_fail
            and not (operation.is_reflected and kind in LAZY)
        ):
            parent.operations[key] = step
        return result

    def _enters_roots(self, function: Any, arguments: Sequence[Any]) -> bool:
        """Makes values of the operands, if all are plain roots and the call is sure to be recorded."""
        roots, is_sure = [], False
        for each in arguments:
            if type(each) in LAZY and (root := each._elements).stretch is not self.draft:
                if root.base is not None or root.tape is not self or root.form.order is UNSURE:
                    return False
                if root.stretch.is_open:
                    is_sure = True
                elif not (self.is_loose and root.array is not None and root.is_private()):
                    return False
                elif function is operator.getitem:
                    is_sure = each is arguments[0] and self._is_large_slice(each, arguments[1])
                else:
                    is_sure = is_sure or root.array.size >= self.small
                roots.append(root)
            else:
                is_sure = is_sure or type(each) in LAZY
        if not (is_sure and roots and self.is_open and can_record(function)):
            return False
        for root in roots:
            self.take_root(root)
        return True

    def _with_other_numbers(self, key: tuple[Any, ...], arguments: Sequence[Any]) -> Any:
        """Returns the step of a call whatever its numbers, if that is known, and those numbers."""
        blanked, numbers = with_blanks(key[0], arguments)
        general, parent = [key[0]], self.draft.step
        extend_key(general, blanked, self.draft, [])
        if type(step := parent.children.get(tuple(general))) is Step:
            self._add_shortcut(parent, key, step, numbers)
        return step, numbers

    def _add_shortcut(self, parent: Step, key: Any, step: Step, numbers: Sequence[Any]) -> None:
        if len(parent.children) < _MOST_SHORTCUTS:
            self.compiler.tree.add(parent, key, Shortcut(step, numbers))

    def apply_op(self, op: Op, arguments: Sequence[Any], keywords: Keywords) -> Any:
        """Returns the result of one of this package's ops, on tensors or plain arrays."""
        tape: Tape = current_tape.get() or self
        given = operands_in(arguments, keywords or {})
        sketches = [x._sketch for x in given if type(x) not in LAZY and isinstance(x, Tensor)]
        if not tape.is_open or any(sketch is not tape.host for sketch in sketches):
            return run_on_arrays(op, arguments, keywords)
        named = op.by_name(arguments, keywords or {}) if isinstance(op, Filter) else {}
        target = named.get("output") if isinstance(named.get("output"), ndarray) else None
        with tape.lock:
            return tape._apply_in_general(_Request(op, arguments, keywords, target))

    def _apply_in_general(self, request: _Request) -> Any:
        function, arguments, keywords, target = request
        if not self.is_open:
            return run_on_arrays(function, arguments, keywords)
        if self.failure is not None:
            self.fail(self.failure)
        is_op = isinstance(function, Op)
        if not is_op and function in _FILLS and (filling := self._as_filling(request)) is not None:
            step, *_ = self.step_for(np.full, filling, None)
            if isinstance(step, Step):
                return self.append(step, ())
        tensors, waits = tensors_in(arguments, []), False
        for tensor in tensors_in(keywords.values(), tensors) if keywords else tensors:
            elements = tensor._elements
            if elements.tape is not self:
                return self._apply_in_general(request.replacing(self._own_or_array))
            root = elements.base or elements
            waits = waits or root.stretch.is_open
            if root.form.order is UNSURE and root.stretch is not self.draft:
                # Such an array cannot be described as a turn's input.
                self.close_turns()
        if not is_op and not can_record(function):
            return self._without_kernel(request, tensors, None)
        # Of this package's ops, only filters run on arrays.
        needs_kernel = is_op and not isinstance(function, Filter)
        if not waits and not needs_kernel and (reason := self._why_at_once(request, tensors)):
            return self._in_numpy(request, reason)
        if function is operator.setitem and self._is_small_store(request):
            self.flush(reason := "a small part of a large array is stored")
            return self._in_numpy(request, reason)
        try:
            entered = Operands(self, function, tensors).entered(arguments, keywords, target)
            step, operands, numbers = self._step_of(function, *entered)
        except NoKernel as objection:
            step = Refusal(ValidationError, f"{name_of(function)}: {objection}")
        if isinstance(step, Refusal):
            return self._without_kernel(request, tensors, step)
        reason = self._why_at_its_line(step)
        if reason and not needs_kernel:
            return self._at_its_line(step, request, reason)
        self.has_checks |= step.may_fail
        result = self.append(step, operands, numbers)
        if reason:
            self._run_op(reason)
        elif step.length >= self._cut_from:
            self._cut_if_long(step)
        return result

    def _as_filling(self, request: _Request) -> tuple[Any, Any] | None:
        """Returns the shape and the value of a new array that a loop need never store."""
        if not self.expects_repeats or self.is_strict or self.is_disabled:
            return None
        try:
            shape, dtype = _shape_and_type(*request.arguments, **(request.keywords or {}))
        except TypeError:
            return None
        is_plain = _INTEGERS.issuperset(map(type, shape)) and dtype in KERNEL_TYPES
        if not is_plain or min(shape, default=0) < 1 or math.prod(shape) < self.small:
            return None
        return shape, dtype.type(_FILLS[request.function])

    def _step_of(
        self, function: Any, arguments: Sequence[Any], keywords: Keywords
    ) -> tuple[Step | Refusal, list[Lazy], Sequence[Any]]:
        """In a turn, a subscript that picks a small part is a step that takes any place alike."""
        is_subscript = function is operator.getitem or function is operator.setitem
        if not is_subscript or self.draft.outer is None or type(arguments[0]) is not LazyArray:
            return self.step_for(function, arguments, keywords)
        shape = arguments[0]._elements.form.shape
        if not shape or (part := as_part(function, arguments, shape)) is None:
            return self.step_for(function, arguments, keywords)
        step, _, numbers = found = self.step_for(*part, None)
        key = [function]
        if type(step) is Step and extend_key(key, arguments, self.draft, []):
            self._add_shortcut(self.step, tuple(key), step, numbers)
        return found

    def lifts(self, constant: Elements) -> bool:
        """Whether a constant is recorded on like any array, so that a loop's first turn is no other."""
        is_in_turn = self.draft.outer is not None and not self.is_strict
        return is_in_turn and constant.array.size >= self.small and constant.is_private()

    def is_small_part(self, view: Elements) -> bool:
        """Whether a loop has picked it out of a much larger array."""
        size = math.prod(view.form.shape or ())
        return bool(self.visits) and SMALL_PART * size <= view.root.array.size

    def _own_or_array(self, tensor: Lazy) -> Any:
        """A tensor of another call is a plain array here."""
        tape = tensor._elements.tape
        return tensor if tape is self else tape.expose(tensor, "another jit function")

    def _why_at_once(self, request: _Request, tensors: list[Lazy]) -> str:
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
            return "" if self._is_large_slice(*request.arguments) else "it only picks elements"
        is_moving = request.function is operator.setitem and not self._is_carried(request.target)
        return "it only moves elements" if is_moving else ""

    def _is_large_slice(self, tensor: Lazy, key: Any) -> bool:
        """Whether steps on `tensor[key]` would be recorded, so that it may as well be now."""
        items = key if type(key) is tuple else (key,)
        if not _BASIC_INDICES.issuperset(map(type, items)):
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

    def _is_small_store(self, request: _Request) -> bool:
        """Whether a result is stored in an array that the stretch has no other use for."""
        target, _, value = request.arguments
        if not self.is_loose or type(target) not in LAZY or type(value) not in LAZY:
            return False
        root, shape = target._elements.root, value._elements.form.shape
        if root.stretch.is_open or shape is None or not self.small:
            return False
        return bool(root.array.size > SMALL_PART * math.prod(shape))

    def _why_at_its_line(self, step: Step) -> str:
        """Returns why a step that has a kernel cannot wait, if it cannot."""
        if self.is_disabled:
            return "SKETCH_DISABLE_JIT is set"
        if (state := errstate()) is not self._quiet_state:
            if not (self._wants_warnings or errstate_traps()):
                self._quiet_state = state
            elif step.may_trap:
                reason = "np.errstate or a filter of warnings asks for floating-point errors"
                if self.is_strict:
                    self.refuse(strictness.refusal_for(reason), reason)
                return reason
        if step.may_fail and (self.has_unseen_effects or is_inside_handler(self.frame)):
            reason = "a step may raise inside a try, a with, or a loop over a stream"
            if not self.is_one_graph:
                return reason
            self.effects.note(reason)
        return ""

    def listen_for_warnings(self) -> None:
        self._wants_warnings, self._quiet_state = True, None

    def _cut_if_long(self, step: Step) -> None:
        """Ends a long stretch. In a loop each cut follows the same step, so stretches repeat."""
        if self.has_run:
            is_due = step.kind == self._cut_kind or step.length >= _LONGEST_CUT
        else:
            is_due = step.cost >= costs.LONGEST
        if is_due and not self.is_strict:
            self._cut_kind, self._cut_from = step.kind, _SHORTEST_CUT
            self.flush("the stretch is long")

    def _without_kernel(
        self, request: _Request, tensors: list[Lazy], refusal: Refusal | None
    ) -> Any:
        function, arguments, keywords, target = request
        is_op = isinstance(function, Op)
        reason = refusal.message.partition(";")[0] if refusal else ""
        reason = reason or f"{name_of(function)} has no kernel"
        # A number may have been wanted as a setting, such as a slice's bound, and so may an array
        # that an op was given beside its input, such as a footprint.
        others = [
            each for each in tensors[1:] if is_op and each is not target and each is not tensors[0]
        ]
        settings = {
            id(x): x for x in (*others, *(x for x in tensors if x._elements.form.is_scalar))
        }
        needs_kernel = is_op and not isinstance(function, Filter)
        if refusal and needs_kernel and (self.is_strict or not settings):
            self.fail(refusal.kind(refusal.message))
        self.need(tensors, reason, lambda: self.refusal(function, arguments, keywords, refusal))
        if refusal and settings and (is_op or any(id(each) not in settings for each in tensors)):
            known = {key: each._elements.real() for key, each in settings.items()}
            return self._apply_in_general(request.replacing(lambda x: known.get(id(x), x)))
        try:
            return self._in_numpy(request, reason, makes_views=refusal is not None)
        except Exception as error:
            self.refused = (id(error), refusal) if refusal else None
            raise

    def _at_its_line(self, step: Step, request: _Request, reason: str) -> Any:
        """Has NumPy take a step that was validated. Its result keeps the layout that it had."""
        self.flush(reason)
        result = self._in_numpy(request, reason)
        form = step.results[0].form if len(step.results) == 1 and not step.results[0].path else None
        if form is None or not (form.layout or form.is_torch or self.is_strict):
            return result
        if type(result) not in LAZY:
            elements = Elements(self, form)
            elements.array, result = result, class_of(form)(elements)
        result._elements.form = form._replace(shape=result._elements.real().shape)
        result._elements.is_constant = False
        return result

    def _run_op(self, reason: str) -> None:
        """Runs an op that was just recorded, and raises its error where handlers can catch it."""
        try:
            return self.flush(reason)
        except Escape:
            if not isinstance(error := self.failure, ValidationError):
                raise
        self.failure = None
        raise error

    def _in_numpy(self, request: _Request, reason: str, makes_views: bool = True) -> Any:
        function, arguments, keywords, target = request
        self.costs.gain -= costs.EAGER_STEP
        if type(target) in LAZY:
            root = target._elements.root
            root.own()
            root.is_changed = True
            if self.has_checks and not root.is_private():
                self.before_effect()
        elif isinstance(target, ndarray):
            self.before_write(target)
        if self.journal is None or self.is_one_graph:
            return run_in_numpy(self, function, arguments, keywords, makes_views)
        with self.journal.piece("NumPy", reason):
            return run_in_numpy(self, function, arguments, keywords, makes_views)


def _key_of_subscript(index: int, subscript: Any) -> tuple[Any, ...] | None:
    """Returns a key for a value and a subscript of plain integers and slices, or else None."""
    key: list[Any] = [index]
    for item in subscript if type(subscript) is tuple else (subscript,):
        if (kind := type(item)) is slice:
            start, stop, step = item.start, item.stop, item.step
            if type(start) not in _BOUNDS or type(stop) not in _BOUNDS or type(step) not in _BOUNDS:
                return None
            key += start, stop, step
        elif kind in _BASIC_INDICES:
            key += kind, item
        else:
            return None
    return tuple(key)


def _shape_and_type(shape: Any, dtype: Any = None) -> tuple[tuple[Any, ...], DType]:
    return (tuple(shape) if type(shape) in (tuple, list) else (shape,)), np.dtype(dtype)


def run_on_arrays(function: Any, arguments: Sequence[Any], keywords: Keywords) -> Any:
    """Returns what the call gives in plain Python."""

    def exposed(tensor: Lazy) -> Any:
        return tensor._elements.tape.expose(tensor, "a thread or a callback")

    _, arguments, keywords, _ = _Request(function, arguments, keywords, None).replacing(exposed)
    return function(*arguments, **(keywords or {}))
