"""The stretch that is being recorded: how a step joins it, and how it is run."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn, cast
from weakref import ref

from sketch.errors import SketchError, ValidationError, joined
from sketch.ops.attributes import plain
from sketch.ops.base import Function, Op
from sketch.targets.budget import footprint_of_arrays
from sketch.tracing.strides import strides_of
from sketch.tracing.tape import costs
from sketch.tracing.tape.calls import Call, OperandSlot, filled, name_of
from sketch.tracing.tape.context import Escape
from sketch.tracing.tape.drafts import Draft
from sketch.tracing.tape.elements import Elements, Recipe
from sketch.tracing.tape.journal import Journal
from sketch.tracing.tape.lazy import LAZY, Lazy
from sketch.tracing.tape.lowering import StretchLowering
from sketch.tracing.tape.numbers import Variation, types_of, with_blanks
from sketch.tracing.tape.steps import (
    Blank,
    FixedArgument,
    Refusal,
    StretchInput,
    TapeStep,
    extend_key,
    kind_of,
)
from sketch.tracing.tape.stretches import Kernels, Stretch, StretchCompiler
from sketch.tracing.tape.turns import EqualTurns, take_input

_NOT_TIMED = nullcontext()
_FIRST_SLOT = OperandSlot(0)
_new: Any = object.__new__
_new_tuple: Any = tuple.__new__


class Stream:
    """The steps that wait in one call, with the arrays that they take and the tensors they make."""

    def __init__(self, compiler: StretchCompiler, is_strict: bool, journal: Journal | None) -> None:
        """If it `is_strict`, every stretch is compiled."""
        self.compiler, self.is_strict, self.journal = compiler, is_strict, journal
        # Other threads may be handed the function's tensors.
        self.lock = threading.RLock()
        compiler.tree.trim(compiler.budget.limit)
        # The stretch, and the draft that steps join, which is a turn's or else that same one.
        self.outermost = self.draft = Draft(compiler.tree.first)
        self.has_run = self.has_swapped_bytes = False
        # Whether a step that waits may raise.
        self.has_checks = False
        # Whether a loop that waits would take a good while to run.
        self.has_long_loop = False
        self.has_had_turns = False
        # How many stretches have run, and how often anything but the tape may have changed.
        self.breaks = self.changes = 0
        # Whether it is in a long loop, where any stretch that matters comes again.
        self.expects_repeats = False
        # The error that the call is to end with, whatever the function does about it.
        self.failure: Exception | None = None
        self.costs, self._variation = costs.Costs(), Variation()

    @property
    def step(self) -> TapeStep:
        """The last step that waits, in the turn that is being recorded if there is one."""
        return self.draft.step

    @property
    def inputs(self) -> list[Any]:
        return self.outermost.inputs

    def fail(self, error: Exception) -> NoReturn:
        self.failure = self.failure or error
        raise Escape(str(self.failure))

    def timed(self, *piece: Any) -> AbstractContextManager[None]:
        return self.journal.piece(*piece) if self.journal else _NOT_TIMED

    def compiling(self) -> AbstractContextManager[None]:
        return self.journal.compiling() if self.journal else _NOT_TIMED

    def take_input(self, root: Elements, given: StretchInput) -> None:
        take_input(self.compiler.tree, self.draft, root, given)

    def take_root(self, root: Elements) -> None:
        """Makes a root a value of the draft, unless it is one. It waits, or else is private."""
        if root.stretch is self.draft:
            return
        form, array = root.form, root.array
        if array is None:
            given = StretchInput(
                form if form.order is None else form._replace(order=None), form.order
            )
        else:
            strides = None if form.is_scalar or root.loan == "C" else strides_of(array)
            given = StretchInput(form, strides, root.loan, False, not array.dtype.isnative)
        take_input(self.compiler.tree, self.draft, root, given)

    def step_for(
        self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None
    ) -> tuple[TapeStep | Refusal, list[Lazy], Sequence[Any]]:
        """Returns the step of a call, its operands, which are values of the draft, and numbers."""
        draft, is_op = self.draft, isinstance(function, Op)
        key = [_key_of_op(function) if is_op else function]
        operands: list[Lazy] = []
        blanked, numbers = (
            (arguments, ()) if is_op or keywords else with_blanks(function, arguments)
        )
        is_whole = extend_key(key, blanked, draft, operands)
        if keywords:
            key += dict, *keywords
            is_whole &= extend_key(key, keywords.values(), draft, operands)
        assert is_whole
        step: Any = draft.step.children.get(whole := tuple(key))
        if step is None:
            with self.compiling():
                new = self._validated(whole, function, blanked, keywords, operands, numbers)
                if isinstance(new, TapeStep):
                    new.number_types = types_of(function, arguments, len(numbers))
            step = self.compiler.tree.add(draft.step, whole, new)
        return step, operands, numbers

    def _validated(
        self,
        key: tuple[Any, ...],
        function: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None,
        operands: Sequence[Lazy],
        numbers: Sequence[Any],
    ) -> TapeStep | Refusal:
        positions, places = itertools.count(), itertools.count(len(operands))

        def leaf(value: Any) -> Any:
            if type(value) is FixedArgument:
                if hasattr(value.value, "base"):
                    self.compiler.tree.count(footprint_of_arrays([value.value]))
                return value.value
            if type(value) is Blank:
                return OperandSlot(next(places))
            return OperandSlot(next(positions)) if type(value) in LAZY else value

        call, given = Call.of(function, arguments, keywords, leaf), [x._elements for x in operands]
        try:
            lowering = self.lowering()
            indices, forms = [each.index for each in given], [each.form for each in given]
            kind, is_for_opencl = kind_of(key, given), self.compiler.is_for_opencl
            step = lowering.validate(call, indices, forms, numbers, kind, is_for_opencl)
        # Whatever stops a call on variables, NumPy knows what the call does on arrays.
        except Exception as error:
            if isinstance(error, ValidationError) or isinstance(function, Op):
                return Refusal(type(error), str(error))
            message = f"{name_of(function)}: no kernel takes these arguments; {error}"
            return Refusal(ValidationError, message)
        self.draft.lowering = lowering
        return step

    def lowering(self) -> StretchLowering:
        """Returns a lowering of the draft so far, which the caller may use up."""
        draft = self.draft
        lowering, draft.lowering = draft.lowering, None
        if lowering is not None and lowering.catch_up(draft.step):
            return cast(StretchLowering, lowering)
        return self.compiler.lowering(draft.step, draft.numbers)

    def append(self, step: TapeStep, operands: Sequence[Lazy], numbers: Sequence[Any] = ()) -> Any:
        """Puts a step on the tape, and returns what its call does."""
        draft = self.draft
        index, draft.step = draft.step.value_count, step
        draft.numbers += numbers
        if self.journal:
            self.journal.note_step()
        for position in step.written:
            self.note_write(operands[position]._elements.root)
        for position, layout in step.layouts:
            root = operands[position]._elements.root
            root.form = root.form._replace(layout=layout)
        made = []
        # Every step comes through here, so objects are made without a call of `__init__`.
        for kind, form, path, viewed in step.results:
            tensor, elements = _new(kind), _new(Elements)
            tensor._elements, elements.tape, elements.form = elements, self, form
            elements.stretch, elements.index = draft, index
            if viewed is None:
                draft.made[index] = ref(elements)
            else:
                parent = operands[viewed]._elements
                given = (parent,) if len(operands) == 1 else [each._elements for each in operands]
                elements.base, elements.depth = parent.base or parent, parent.depth + 1
                call, numpy_call = step.call, step.numpy_call
                if numbers and call is not None:
                    call = numpy_call = Call(call.function, (_FIRST_SLOT, *numbers), {})
                elements.recipe = _new_tuple(Recipe, (call, numpy_call, given, viewed, path))
            if step.sole is not None:
                return tensor
            made.append(tensor)
            index += 1
        return filled(step.returned, [*operands, *made])

    def note_write(self, root: Elements) -> None:
        """Sees to it that a root of the draft gets a new array when the stretch runs."""
        self.draft.made[root.index], root.is_changed = ref(root), True

    def open_turn(self) -> Draft:
        """Starts the first turn of a loop, or the first since a break."""
        self.draft, self.has_had_turns = Draft(self.compiler.tree.turn, self.draft), True
        return self.draft

    def next_turn(self) -> Draft:
        """Ends the present turn and starts another, whose `repeat` then ends with that one."""
        turn, outer = self.draft, self.draft.outer
        assert outer is not None
        repeat: EqualTurns | None = turn.repeat
        if turn.step.parent is not None:
            self.costs.note_steps(turn.step)
            self.has_swapped_bytes |= turn.step.has_swapped_bytes
            if repeat is None or not repeat.absorbs(turn):
                if repeat is not None:
                    repeat.join_outer(turn)
                repeat = EqualTurns(self.compiler.tree, self._variation, turn, outer)
        self.costs.spent += costs.TURN
        self.draft = following = Draft(self.compiler.tree.turn, outer)
        following.repeat = repeat
        turn.close()
        return following

    def close_turn(self) -> None:
        """Ends the present turn, and makes it and those before it a step of the outer draft."""
        empty = self.next_turn()
        if empty.repeat is not None:
            empty.repeat.join_outer()
        self.draft = cast(Draft, empty.outer)
        empty.close()

    def close_turns(self) -> None:
        while self.draft is not self.outermost:
            self.close_turn()

    def wanted(self) -> list[Elements]:
        self.close_turns()
        return self.draft.wanted()

    def run(self, reason: str, is_final: bool = False) -> None:
        """Runs the steps that wait, and starts a new stretch. `reason` says what ends this one."""
        roots, draft = self.wanted(), self.draft
        last, inputs, numbers = draft.step, draft.inputs, draft.numbers
        self.has_swapped_bytes |= last.has_swapped_bytes
        lines = self.journal.take_lines() if self.journal else ()
        if not roots and not last.has_checks:
            return self._start_stretch()
        stretch = Stretch.of(last, tuple([each.index for each in roots]), is_final)
        kernels, error = self._kernels_for(stretch), None
        if not isinstance(kernels, str):
            # Until this has returned the tape is as it was, so the function can survive a Ctrl-C.
            try:
                with self.timed("", reason, lines, kernels.compiled.workload):
                    values = stretch.run_kernels(kernels, inputs, numbers)
            except ValidationError as failure:
                # NumPy stops at the step that fails, and so gives the values before it.
                error, kernels = failure, str(failure).partition(";")[0]
            except SketchError as failure:
                self.fail(failure)
            else:
                for root, value in zip(roots, values, strict=True):
                    _fill(root, value)
                return self._start_stretch()
        self._start_stretch()
        with self.timed("NumPy", kernels, lines):
            self._run_in_numpy(stretch, roots, inputs, numbers, error)

    def _start_stretch(self) -> None:
        tree = self.compiler.tree
        tree.trim(self.compiler.budget.limit)
        self.draft.close()
        self.outermost = self.draft = Draft(tree.later)
        self.has_run, self.has_checks, self.has_long_loop = True, False, False
        self.breaks += 1

    def describe(self, reason: str) -> None:
        """Gives the journal the piece that the waiting steps would be, and runs nothing."""
        assert self.journal is not None
        wanted = tuple(each.index for each in self.wanted())
        kernels = self._kernels_for(Stretch(self.step, wanted), may_force=False)
        is_compiled = not isinstance(kernels, str)
        piece = ("", reason) if is_compiled else ("NumPy", kernels)
        workload = None if isinstance(kernels, str) else kernels.compiled.workload
        if lines := self.journal.take_lines():
            with self.timed(*piece, lines, workload):
                pass

    def _kernels_for(self, stretch: Stretch, may_force: bool = True) -> Kernels | str:
        """Returns the kernels that are to run the draft's stretch, or else why NumPy is to."""
        last, numbers, account = stretch.last, self.draft.numbers, self.costs
        passed = self._variation.places(last.digest, numbers, self.has_run) if numbers else ()
        is_known, objection = account.note_steps(last), None
        if not (self.has_run or self.is_strict) and account.is_lost_on(last):
            # If no kernel runs, later calls need not record at all.
            objection = costs.TOO_MANY_STEPS
        elif not (may_force and (self.is_strict or (stretch.is_final and not self.has_run))):
            digest, stored = stretch.digest, stretch.stored
            objection = account.objection(last, digest, passed, stored, self.expects_repeats)
        account.spent += costs.BREAK
        # What has come before will be compiled if it goes on coming.
        if objection is None or ((is_known or last.has_loop) and objection not in costs.LASTING):
            account.saved += costs.saving(last.work - stretch.stored, last.length)
        if objection is not None or not stretch.wanted:
            return objection or "nothing uses its results, but it may raise"
        account.has_kernels = True
        account.is_inexact |= last.is_inexact
        try:
            if (known := stretch.known_kernels(self.compiler, numbers, passed)) is not None:
                return known
            with self.compiling():
                lowering = None if passed or self.draft.lowering is None else self.lowering()
                return stretch.compile(self.compiler, numbers, passed, lowering)
        except Exception as error:
            self.fail(error)

    def _run_in_numpy(
        self,
        stretch: Stretch,
        roots: list[Elements],
        inputs: list[Any],
        numbers: list[Any],
        error: Exception | None,
    ) -> None:
        """`error` is what the kernels raised for the same steps, if they did."""
        values: list[Any] = []
        try:
            stretch.run_in_numpy(self.compiler, inputs, numbers, values)
        except Exception as numpys:
            steps = stretch.last.path()
            failed = next((x for x in steps if x.may_fail and x.value_count >= len(values)), None)
            if error is None or not isinstance(error, type(numpys)):
                error = joined(ValidationError, type(numpys), str(numpys))
            if failed is not None and failed.place is not None:
                error.add_note("The step that failed is at {}, line {}.".format(*failed.place))
            self.fail(error.with_traceback(None))
        finally:
            for root in roots:
                if root.index < len(values):
                    _fill(root, values[root.index])


def _fill(root: Elements, value: Any) -> None:
    root.array, root.loan = value, None
    if value is not None and root.form.order is not None:
        root.form = root.form._replace(shape=value.shape, order=None)


def _key_of_op(op: Op) -> Any:
    """An op's fields may be arrays, and equal numbers of different types may not both be valid."""
    return op if isinstance(op, Function) else (type(op), repr(plain(list(vars(op).values()))))
