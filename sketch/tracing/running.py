"""Runs a function once on a tape, and ends the call: as one trace, or with its last stretch."""

from __future__ import annotations

import copy
import sys
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import numpy as np
from numpy import ndarray

from sketch import ops
from sketch.errors import ValidationError, is_own_frame, joined, warn
from sketch.native.arguments import is_on_device
from sketch.protocols import CONTAINER_PACKAGES, package_of
from sketch.recording import WorkloadSketch
from sketch.tensor import Tensor
from sketch.tensor_info import MAX_RANK, TensorInfo, check_shape, plainest
from sketch.tracing import results
from sketch.tracing.arguments import Argument, Arguments, Call
from sketch.tracing.endings import Ending
from sketch.tracing.interception.calls import call_followed
from sketch.tracing.looping.hooks import end_loops
from sketch.tracing.parameters import Parameters
from sketch.tracing.selections import UNKNOWN_LENGTH
from sketch.tracing.signatures import Path, has_own_rules, is_torch, map_leaves, parts_of
from sketch.tracing.strides import strides_of
from sketch.tracing.tape import strictness
from sketch.tracing.tape.calls import member
from sketch.tracing.tape.context import Escape, current_tape
from sketch.tracing.tape.effects import Walk
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, ValueForm
from sketch.tracing.tape.lazy import Lazy, LazyArray
from sketch.tracing.tape.operands import NoKernel
from sketch.tracing.tape.steps import StretchInput
from sketch.tracing.tape.tape import Tape
from sketch.tracing.trace import Trace, with_infos


@dataclass
class Subject:
    """A function, and how its arguments are to be taken."""

    function: Callable[..., Any]
    parameters: Parameters
    inplace: bool
    has_warned: bool = False

    def call(self, tape: Tape, arguments: Arguments) -> Any:
        """Returns the function's result. Its changes to lists and dicts reach the caller's."""
        try:
            result = call_followed(self.function, arguments.positional, arguments.keywords)
        finally:
            for nest in arguments.hand_back():
                tape.effects.note_store(nest)
        if not self.inplace and not self.has_warned:
            self._warn_of_loss([each for each in arguments.arrays if each.is_changed], result)
        return result

    def _warn_of_loss(self, changed: Sequence[Argument], result: Any) -> None:
        if not changed:
            return
        roots = [each._elements.root for each in Walk.tensors_of(result)]
        arrays = [each for each in parts_of(result) if type(each) is ndarray]
        for each in changed:
            assert each.root is not None
            is_returned = each.root in roots or (
                isinstance(each.root.array, ndarray)
                and any(np.may_share_memory(array, each.root.array) for array in arrays)
            )
            # Whoever passes `out` means to find the result there.
            if each.name == "out" or not is_returned:
                self.has_warned = True
                return warn(
                    f"jit: the function changes its argument {each.name!r}, which the caller will "
                    "not see; use what it returns, or write into an array and use jit(inplace=True)"
                )


class Run:
    """One call, for a `with` that ends its tape. `arrays` are those of `call`, converted."""

    def __init__(self, subject: Subject, tape: Tape, call: Call, arrays: Sequence[Any]) -> None:
        self.subject, self.tape, self.call, self.arrays = subject, tape, call, arrays
        # The processor time that the function took, once it has returned.
        self.seconds = 0.0
        self._has_returned = False
        self._result: Any = None
        self._ending: Ending | None = None
        # With `inplace`, the arguments, which the caller goes on holding.
        self._kept: list[Argument] = []
        # The places among those of the ones that the function has changed.
        self.written: list[int] = []
        # An argument that is no tensor, in words.
        self._plain: str | None = None

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: Any) -> None:
        tape = self.tape
        self._result, self._kept = None, []
        is_functions = isinstance(error, Exception) and not self._has_returned
        with tape.lock:
            try:
                tape.effects.prune()
                if is_functions and tape.failure is None and tape.has_checks:
                    # In plain Python, an earlier step's error would have come first.
                    self._run_what_is_held()
                # A traceback keeps all the function's tensors alive, though few look at them.
                elif tape.wanted() and (error is None or tape.effects.tensors()):
                    self._run_what_is_held()
            except Escape:
                pass
            tape.close(has_returned=error is None)
        if tape.failure is not None and (error is None or isinstance(error, Exception | Escape)):
            # A fault inside the compiler has a traceback of its own, which is the one to keep.
            if isinstance(tape.failure, ValidationError) or not tape.failure.__traceback__:
                tape.failure.with_traceback(_users_part(traceback))
            raise tape.failure from None
        if error is not None and tape.refused is not None and tape.refused[0] == id(error):
            raise _with_refusal(error, *tape.refused[1]).with_traceback(
                _users_part(traceback)
            ) from None
        if error is not None:
            Walk(lambda x: x._elements.tape.array_if_known(x)).replaced(error)

    def _run_what_is_held(self) -> None:
        """A function that was only to be traced runs after all, if it was given real arrays."""
        tape = self.tape
        if not any(isinstance(each, TensorInfo | Tensor) for each in tape.inputs):
            tape.is_one_graph = tape.is_strict = False
            tape.flush("a tensor outlives the call", is_final=True)

    def again(self, tape: Tape) -> Run:
        return Run(self.subject, tape, self.call, self.arrays)

    def execute(self, replacements: Mapping[int | str, Any] | None = None) -> None:
        """`replacements` take the place of arguments, by position or keyword."""
        tape, subject = self.tape, self.subject
        arguments = Arguments(self.call, self.arrays, subject.parameters, self._argument)
        for key, value in (replacements or {}).items():
            holder: Any = arguments.keywords if isinstance(key, str) else arguments.positional
            holder[key] = value
        if self._plain is not None:
            if tape.is_strict:
                tape.refuse(strictness.refusal_of_argument(self._plain), self._plain)
            tape.flush(self._plain)
        start = time.thread_time()
        tape.frame, token = sys._getframe(), current_tape.set(tape)
        try:
            self._result = subject.call(tape, arguments)
        finally:
            current_tape.reset(token)
            tape.frame = None
            end_loops(tape)
        self.seconds, self._has_returned = time.thread_time() - start, True
        self._kept = arguments.arrays if subject.inplace else []
        self.written = [place for place, each in enumerate(self._kept) if each.is_changed]
        if tape.failure is not None:
            tape.fail(tape.failure)

    def _argument(self, given: Any, array: Any, name: str, layout: str | None) -> Any:
        """Returns what the function gets for one array."""
        tape, inplace = self.tape, self.subject.inplace
        if has_own_rules(array):
            self._plain = f"the argument `{name}` is a {type(array).__name__}"
            return array if inplace else _copy_with_its_rules(array)
        dtype = plainest(array.dtype)
        if isinstance(array, ndarray) and (dtype not in KERNEL_TYPES or array.ndim > MAX_RANK):
            what = dtype if dtype not in KERNEL_TYPES else f"of {array.ndim} axes"
            self._plain = f"the argument `{name}` is {what}"
            return array if inplace else array.copy()
        if layout is not None or not isinstance(array, ndarray):
            layout = TensorInfo(array.shape, dtype, layout).layout
            check_shape(array.shape)
        root = Elements(tape, ValueForm(array.shape, dtype, layout, False, is_torch(given)))
        root.array, root.loan = array, "K" if inplace else "C"
        # Otherwise the function has a copy, which is row-major.
        strides, is_swapped = strides_of(array) if inplace else None, not array.dtype.isnative
        tape.take_input(root, StretchInput(root.form, strides, root.loan, False, is_swapped, name))
        tape.loans.add(root)
        return LazyArray(root)

    def ending(self) -> Hashable | None:
        """Returns what tells this call's trace from others, or None if it is not one graph."""
        tape = self.tape
        if tape.has_run or tape.is_disabled:
            return None
        try:
            self._ending = ending = Ending(tape, self._result, self._kept)
        except NoKernel as reason:
            if tape.is_one_graph or (tape.is_strict and str(reason) == UNKNOWN_LENGTH):
                tape.refuse(ValidationError(f"jit: {reason}"), str(reason).partition(";")[0])
            return None
        if tape.is_one_graph:
            ending.require_outputs()
        elif (
            not ending.has_tensors
            or not all(map(tape.is_at_hand, self._left_outside()))
            or (not tape.is_strict and tape.costs.is_lost_on(tape.step) and tape.effects.deed())
        ):
            return None
        return ending.key

    def _left_outside(self) -> list[Elements]:
        """Returns the elements of the tensors that are in objects which outlive the call."""
        effects = self.tape.effects
        if not effects.has_places:
            return []
        # The result's own lists and dicts do not count, unless something else holds them too.
        effects.forget_those_held_by(parts_of(self._result))
        return [each._elements for each in effects.tensors()]

    def trace(self) -> Trace | None:
        """Returns the trace of a call that has an `ending`, unless NumPy has to give its result."""
        assert self._ending is not None
        try:
            return self._ending.trace(self.tape.lowering(), with_infos(self.call, self.arrays))
        except ValidationError:
            if self.tape.is_strict:
                raise
            return None

    def sketch_with(self, numbers: Sequence[Any]) -> WorkloadSketch:
        """Returns the sketch that such a call would have had with other numbers."""
        assert self._ending is not None
        lowering = self.tape.compiler.lowering(self.tape.step, numbers)
        return self._ending.trace(lowering, self.call).sketch

    def on_host(self) -> Any:
        """Records the call in the sketch that its tensors are of, and returns tensors of that."""
        try:
            ending = Ending(self.tape, self._result, self._kept)
        except NoKernel as reason:
            raise ValidationError(f"jit: {reason}") from None
        return ending.on_host(self.tape)

    def let_go(self) -> None:
        """Drops the result, which a trace is to give, and computes what else is still held."""
        self._result, self._kept = None, []
        self.tape.effects.prune()
        if self.tape.wanted():
            self._run_what_is_held()

    def finish(self, out: Any, captured: Sequence[Any]) -> Any:
        """Runs the last stretch, and returns the result with an array for each tensor."""
        tape = self.tape
        tape.flush("the function returns", is_final=True)
        tape.is_loose, tape.is_strict = True, False
        returned, copies = {}, {}
        if self._kept:
            self.written = results.write_back(self._kept, self.arrays, captured)
        for each, array in zip(self._kept, self.arrays, strict=False):
            if each.root is not None:
                returned[id(each.root)] = each.given
                # A loop that was left to NumPy has had the copy itself, which `copies` keeps alive.
                copies[id(each.root.array)] = each.root.array, each.given
                if not is_on_device(array):
                    # From here on it is the caller's array, wherever the function has left it.
                    each.root.array, each.root.loan = array, None

        def delivered(tensor: Lazy) -> Any:
            elements = tensor._elements
            is_given = id(elements) in returned
            return returned[id(elements)] if is_given else elements.tape.array_if_known(tensor)

        result = self._result
        parts = result if type(result) is tuple else (result,)
        if any(id(each) in copies for each in parts):
            given = [copies.get(id(each), (None, each))[1] for each in parts]
            result = tuple(given) if type(result) is tuple else given[0]
        result = Walk(delivered).replaced(result)
        if out is not None:
            return results.copied_into(out, result)
        resident = next(filter(is_on_device, self.arrays), None)
        return result if resident is None else results.on_device_of(resident, result)


def _users_part(traceback: TracebackType | None) -> TracebackType | None:
    """Returns the traceback without this package's frames."""
    entries = []
    while traceback is not None:
        entries.append(traceback)
        traceback = traceback.tb_next
    for each in reversed(entries):
        if not is_own_frame(each.tb_frame):
            traceback = TracebackType(traceback, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return traceback


def _with_refusal(error: BaseException, kind: type, message: str) -> BaseException:
    """Returns NumPy's error as one that is this package's too, with what the validation said."""
    both = joined(kind, type(error), str(error))
    vars(both).update({x: getattr(error, x) for x in ("axis", "ndim") if hasattr(error, x)})
    if message != str(error):
        both.add_note(message)
    return both


def _copy_with_its_rules(array: Any) -> Any:
    """Returns a copy of such an array. An image or a file's data set is passed as any object is."""
    is_copied = isinstance(array, ndarray) or package_of(array) in CONTAINER_PACKAGES
    return copy.deepcopy(array) if is_copied else array


def inline(subject: Subject, tape: Tape, call: Call, arrays: Sequence[Any], is_strict: bool) -> Any:
    """Called by another jit function, the function's steps go onto that one's tape."""

    def argument(given: Any, array: Any, name: str, layout: str | None) -> Any:
        if has_own_rules(array):
            return array if subject.inplace else _copy_with_its_rules(array)
        if not subject.inplace and isinstance(array, ndarray):
            array = tape.apply(member("copy"), (array,))
        if layout is not None and layout != getattr(array, "layout", None):
            return tape.apply_op(ops.with_layout, (array, layout), None)
        return array

    arguments = Arguments(call, arrays, subject.parameters, argument)
    with tape.strict_if(is_strict):
        result = subject.call(tape, arguments)
    originals = {id(each.tensor): each.given for each in arguments.arrays if subject.inplace}

    def handed_over(leaf: Any, path: Path) -> Any:
        # A call that is one workload hands out no array that the function has captured.
        is_captured = type(leaf) is ndarray and not tape.is_loose
        return leaf.copy() if is_captured else originals.get(id(leaf), leaf)

    is_same = all(type(x) is not ndarray and id(x) not in originals for x in parts_of(result))
    return result if is_same else map_leaves(handed_over, result)
