"""The general way onto the tape, which decides whether a step waits or is NumPy's at its line."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.errors import SketchError, ValidationError
from sketch.imaging.filter import Filter
from sketch.native.progress import Progress
from sketch.numpy_api.ordering import SELECTING
from sketch.ops.base import Op
from sketch.protocols import operands_in
from sketch.tensor import Tensor
from sketch.tracing import sized
from sketch.tracing.tape import costs, stores, strictness
from sketch.tracing.tape.breaks import Keywords
from sketch.tracing.tape.calls import name_of
from sketch.tracing.tape.context import (
    Escape,
    current_tape,
    errstate,
    errstate_traps,
    is_inside_handler,
)
from sketch.tracing.tape.eager import run_in_numpy
from sketch.tracing.tape.elements import UNSURE, Elements
from sketch.tracing.tape.journal import Journal
from sketch.tracing.tape.lazy import LAZY, Lazy, LazyArray, class_of, tensors_in
from sketch.tracing.tape.lowering import can_record
from sketch.tracing.tape.operands import NoKernel, Operands
from sketch.tracing.tape.parts import as_part
from sketch.tracing.tape.requests import Request, run_on_arrays
from sketch.tracing.tape.sizes import FILLS, Sizes, is_spreading
from sketch.tracing.tape.steps import Refusal, Shortcut, TapeStep, extend_key
from sketch.tracing.tape.stretches import StretchCompiler
from sketch.tracing.tape.symbols import Symbol, Symbols

# After a break, a stretch that goes on and on is cut between these lengths.
_SHORTEST_CUT, _LONGEST_CUT = 64, 512
# It is also cut after this many trifles in a row, which NumPy is better at.
MOST_TRIFLES = 12
# A step keeps shortcuts while it has no more children than this, since a moving part has no end.
_MOST_SHORTCUTS = 8


class Recorder(Sizes):
    def __init__(
        self,
        compiler: StretchCompiler,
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
        self.wants_warnings = False
        # An `np.errstate` that is known not to trap. For one graph, the caller's does not count.
        self._quiet_state = errstate() if is_one_graph else None
        # The kind of step that a long stretch was last cut after, and the length that may be long.
        self._cut_kind: int | None = None
        self._cut_from = _LONGEST_CUT
        # What is known so far of each loop that the function is in, or has just been in.
        self.histories: dict[Any, Any] = {}
        # Whether no later call is likely to skip the function.
        self.runs_again = False
        # Set in a run that has symbols for some of its floats.
        self.symbols: Symbols | None = None
        # The bar of a first call on a terminal.
        self.progress: Progress | None = None

    def apply_op(self, op: Op, arguments: Sequence[Any], keywords: Keywords) -> Any:
        """Returns the result of one of this package's ops, on tensors or plain arrays."""
        tape: Recorder = current_tape.get() or self
        given = operands_in(arguments, keywords or {})
        sketches = [x._sketch for x in given if type(x) not in LAZY and isinstance(x, Tensor)]
        if not tape.is_open or any(sketch is not tape.host for sketch in sketches):
            return run_on_arrays(op, arguments, keywords)
        named = op.by_name(arguments, keywords or {}) if isinstance(op, Filter) else {}
        target = named.get("output") if isinstance(named.get("output"), ndarray) else None
        with tape.lock:
            return tape._apply_in_general(Request(op, arguments, keywords, target))

    def _apply_in_general(self, request: Request) -> Any:
        function, arguments, keywords, target = request
        if not self.is_open:
            return run_on_arrays(function, arguments, keywords)
        if self.failure is not None:
            self.fail(self.failure)
        if self.symbols is not None and Symbol in map(type, arguments):
            return self.symbols.recorded(
                lambda *x: self._apply_in_general(request._replace(arguments=x)), arguments
            )
        is_op = isinstance(function, Op)
        is_filling = not is_op and function in FILLS and not self.is_disabled
        if is_filling and (filling := self._as_filling(request)) is not None:
            step, *_ = self.step_for(np.full, filling, None)
            if isinstance(step, TapeStep):
                return self.append(step, ())
        tensors, waits = tensors_in(arguments, []), False
        for tensor in tensors_in(keywords.values(), tensors) if keywords else tensors:
            elements = tensor._elements
            if elements.tape is not self:
                return self._apply_in_general(request.replacing(self._own_or_array))
            root = elements.base or elements
            waits = waits or (root.stretch.is_open and not self.has_scalar(elements))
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
        if not self.is_strict and (reason := stores.known_objection(function, arguments, keywords)):
            return self._without_kernel(request, tensors, Refusal(ValidationError, reason))
        try:
            entered = Operands(self, function, tensors, is_spreading(request)).entered(
                arguments, keywords, target
            )
            step, operands, numbers = self._step_of(function, *entered)
        except NoKernel as objection:
            step = Refusal(ValidationError, f"{name_of(function)}: {objection}")
        if isinstance(step, TapeStep) and step.objection and not self.is_strict:
            step = Refusal(ValidationError, step.objection)
        if isinstance(step, Refusal):
            return self._without_kernel(request, tensors, step)
        reason = self._why_at_its_line(step)
        if reason and not needs_kernel:
            return self._at_its_line(step, request, reason)
        self.has_checks |= step.may_fail
        result = self.append(step, operands, numbers)
        if reason:
            self._run_op(reason)
        elif step.length >= self._cut_from or step.trifles >= MOST_TRIFLES:
            self._cut_if_long(step)
        return result

    def _step_of(
        self, function: Any, arguments: Sequence[Any], keywords: Keywords
    ) -> tuple[TapeStep | Refusal, list[Lazy], Sequence[Any]]:
        """In a turn, a subscript that picks a small part is a step that takes any place alike."""
        is_subscript = function is operator.getitem or function is operator.setitem
        if not is_subscript or self.draft.outer is None or type(arguments[0]) is not LazyArray:
            return self.step_for(function, arguments, keywords)
        shape = arguments[0]._elements.form.shape
        if not shape or (part := as_part(function, arguments, shape)) is None:
            return self.step_for(function, arguments, keywords)
        step, _, numbers = found = self.step_for(*part, None)
        key = [function]
        if type(step) is TapeStep and extend_key(key, arguments, self.draft, []):
            self._add_shortcut(self.step, tuple(key), step, numbers)
        return found

    def _add_shortcut(
        self, parent: TapeStep, key: Any, step: TapeStep, numbers: Sequence[Any]
    ) -> None:
        if len(parent.children) < _MOST_SHORTCUTS:
            self.compiler.tree.add(parent, key, Shortcut(step, numbers))

    def _own_or_array(self, tensor: Lazy) -> Any:
        """A tensor of another call is a plain array here."""
        tape = tensor._elements.tape
        return tensor if tape is self else tape.expose(tensor, "another jit function")

    def _why_at_its_line(self, step: TapeStep) -> str:
        """Returns why a step that has a kernel cannot wait, if it cannot."""
        if self.is_disabled:
            return "SKETCH_DISABLE_JIT is set"
        if (state := errstate()) is not self._quiet_state:
            if not (self.wants_warnings or errstate_traps()):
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

    def call_on_arrays(self, function: Any, arrays: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """Returns the result of one of the `sized.PLANNERS`, from a kernel if that is quicker."""
        is_allowed = self.is_loose and not (self.compiler.is_for_opencl or self.is_disabled)
        job = sized.job_for(function, arrays, named) if is_allowed else None
        if job is None or self.wants_warnings or errstate_traps():
            return function(*arrays, **named)
        self.costs.note_kernels(job.work, job.is_inexact)
        if self.journal:
            self.journal.revise("kernels", stores.takes_real_arrays(function))
        try:
            return job.run()
        except SketchError as failure:
            self.fail(failure)

    def hide_progress(self) -> None:
        """The function may write to the terminal itself, which a bar would garble."""
        if self.progress is not None:
            self.progress.close()

    def listen_for_warnings(self) -> None:
        self.wants_warnings, self._quiet_state = True, None

    def _cut_if_long(self, step: TapeStep) -> None:
        """Ends a long stretch. In a loop each cut follows the same step, so stretches repeat."""
        if step.trifles >= MOST_TRIFLES and self.is_loose and not step.has_op:
            return self.flush("its last steps are small")
        if self.has_run:
            is_due = step.length >= (_SHORTEST_CUT if step.kind == self._cut_kind else _LONGEST_CUT)
        else:
            allowance = costs.FIRST_ALLOWANCE + costs.saving(step.work) / 1000
            is_dear = not step.has_op and costs.UNFOLDED * step.effort > allowance
            is_due = step.cost >= costs.LONGEST or (is_dear and step.length >= _LONGEST_CUT)
        if is_due and not self.is_strict:
            self._cut_kind, self._cut_from = step.kind, _SHORTEST_CUT
            self.flush("the stretch is long")

    def _without_kernel(
        self, request: Request, tensors: list[Lazy], refusal: Refusal | None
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
        # The kernels of these take their settings at run time.
        may_retry = refusal and settings and function not in (np.histogram, *SELECTING)
        if may_retry and (is_op or any(id(each) not in settings for each in tensors)):
            known = {key: each._elements.real() for key, each in settings.items()}
            return self._apply_in_general(request.replacing(lambda x: known.get(id(x), x)))
        try:
            return self._in_numpy(request, reason, makes_views=refusal is not None)
        except Exception as error:
            self.refused = (id(error), refusal) if refusal else None
            raise

    def _at_its_line(self, step: TapeStep, request: Request, reason: str) -> Any:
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

    def _in_numpy(self, request: Request, reason: str, makes_views: bool = True) -> Any:
        function, arguments, keywords, target = request
        self.costs.spent += costs.EAGER_STEP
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
