"""The tape of one call, with the short ways onto it for steps that it has seen before.

Every statement in them shows in a step's time. They judge nothing that the general way would judge
otherwise, since a call's results must not depend on which steps are known.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from sketch.tracing.tape.breaks import Keywords
from sketch.tracing.tape.calls import IN_PLACE, SUBSCRIPT, Operation
from sketch.tracing.tape.context import (
    current_tape,
    errstate,
)
from sketch.tracing.tape.elements import UNSURE
from sketch.tracing.tape.lazy import LAZY, Lazy
from sketch.tracing.tape.lowering import can_record
from sketch.tracing.tape.numbers import EXACT_INTEGERS, TAKING_NUMBERS, with_blanks
from sketch.tracing.tape.recorder import MOST_TRIFLES, Recorder
from sketch.tracing.tape.requests import Request, run_on_arrays
from sketch.tracing.tape.sizes import BASIC_INDICES
from sketch.tracing.tape.steps import BLANKS, BOUNDS, Shortcut, TapeStep, extend_key


class Tape(Recorder):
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
                if type(step) is TapeStep and not (step.may_fail or step.objection):
                    result = self.append(step, operands, numbers)
                    if step.length >= self._cut_from or step.trifles >= MOST_TRIFLES:
                        self._cut_if_long(step)
                    return result
            return self._apply_in_general(Request(function, arguments, keywords, target))

    def operate(self, operation: Operation, tensor: Lazy, other: Any) -> Any:
        """Does what `apply` does, for an operator or a subscript. Most steps come this way."""
        elements, kind = tensor._elements, type(other)
        key: Any = None
        numbers: Sequence[Any] = ()
        if kind in BLANKS and elements.form.is_scalar and self.has_scalar(elements):
            return operation.of(elements.array, other)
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
                        if step.length >= self._cut_from or step.trifles >= MOST_TRIFLES:
                            self._cut_if_long(step)
                        return result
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
        """Makes values of the operands, if all are roots and the call is sure to be recorded."""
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
                    is_sure = each is arguments[0] and self.is_large_slice(each, arguments[1])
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
        if type(step := parent.children.get(tuple(general))) is TapeStep:
            self._add_shortcut(parent, key, step, numbers)
        return step, numbers


def _key_of_subscript(index: int, subscript: Any) -> tuple[Any, ...] | None:
    """Returns a key for a value and a subscript of plain integers and slices, or else None."""
    key: list[Any] = [index]
    for item in subscript if type(subscript) is tuple else (subscript,):
        if (kind := type(item)) is slice:
            start, stop, step = item.start, item.stop, item.step
            if type(start) not in BOUNDS or type(stop) not in BOUNDS or type(step) not in BOUNDS:
                return None
            key += start, stop, step
        elif kind in BASIC_INDICES:
            key += kind, item
        else:
            return None
    return tuple(key)
