"""The stretch that is being recorded: how a step joins it, and how it is run."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np

from sketch.errors import SketchError, ValidationError, joined
from sketch.ops.attributes import plain
from sketch.ops.base import Function, Op
from sketch.targets.budget import footprint_of_arrays
from sketch.tracing.tape.calls import Call, Slot, filled, name_of
from sketch.tracing.tape.context import Escape, users_line
from sketch.tracing.tape.elements import Elements, Form, Recipe
from sketch.tracing.tape.journal import Journal
from sketch.tracing.tape.lazy import LAZY, Lazy, class_of
from sketch.tracing.tape.lowering import Lowering, input_step
from sketch.tracing.tape.numbers import Numbers, as_scalars
from sketch.tracing.tape.steps import (
    Constant,
    Input,
    Refusal,
    Result,
    Step,
    extend_key,
    floats_of,
    kind_of,
)
from sketch.tracing.tape.stretches import Allowance, Compiler, Kernels, Stretch

_NOT_TIMED = nullcontext()


class Stream:
    """The steps that wait in one call, with the arrays that they take and the tensors they make."""

    def __init__(self, compiler: Compiler, is_strict: bool, journal: Journal | None) -> None:
        """If it `is_strict`, every stretch is compiled."""
        self.compiler, self.is_strict, self.journal = compiler, is_strict, journal
        # Other threads may be handed the function's tensors.
        self.lock = threading.RLock()
        # The last step, and a token that the values of the stretch up to it carry.
        compiler.tree.trim(compiler.budget.limit)
        self.step, self.stretch = compiler.tree.first, object()
        self.inputs: list[Any] = []
        self.has_run = self.has_swapped_bytes = False
        # The error that the call is to end with, whatever the function does about it.
        self.failure: Exception | None = None
        # The roots that the stretch makes or writes. Those that are alive when it runs are wanted.
        self._made: list[weakref.ref[Elements]] = []
        # Kept while new steps come, so that each is validated without those before it.
        self._lowering: Lowering | None = None
        self._allowance, self.numbers = Allowance(), Numbers()

    def fail(self, error: Exception) -> NoReturn:
        self.failure = self.failure or error
        raise Escape(str(self.failure))

    def timed(self, *piece: Any) -> AbstractContextManager[None]:
        return self.journal.piece(*piece) if self.journal else _NOT_TIMED

    def compiling(self) -> AbstractContextManager[None]:
        return self.journal.compiling() if self.journal else _NOT_TIMED

    def take_input(self, root: Elements, given: Input) -> None:
        """Makes a root that has its array a value of the stretch."""
        step: Any = self.step.children.get(given)
        if step is None:
            step = self.compiler.tree.add(self.step, given, input_step(self.step, given))
        root.stretch, root.index, self.step = self.stretch, self.step.value_count, step
        self.inputs.append(root.array)

    def step_for(
        self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] | None
    ) -> tuple[Step | Refusal, list[Lazy]]:
        """Returns the step of a call and its operands, which are values of the stretch."""
        key = [_key_of_op(function) if isinstance(function, Op) else function]
        operands: list[Lazy] = []
        is_whole = extend_key(key, arguments, self.stretch, operands)
        if keywords:
            key += dict, *keywords
            is_whole &= extend_key(key, keywords.values(), self.stretch, operands)
        assert is_whole
        whole = tuple(key)
        if self.numbers.varying and not keywords and floats_of(whole):
            is_varying = (
                kind_of(whole, [each._elements for each in operands]) in self.numbers.varying
            )
            if is_varying and (scalars := as_scalars(function, arguments)) is not None:
                passed = [
                    self._passed(x) if issubclass(type(x), np.floating) else x for x in scalars
                ]
                if any(map(operator.is_not, passed, scalars)):
                    return self.step_for(function, passed, None)
        step = self.step.children.get(whole)
        if step is None:
            with self.compiling():
                new = self._validated(whole, function, arguments, keywords, operands)
            step = self.compiler.tree.add(self.step, whole, new)
        return step, operands

    def _passed(self, scalar: Any) -> Lazy:
        root = Elements(self, Form((), scalar.dtype, None, True))
        root.array = scalar
        self.take_input(root, Input(root.form))
        return class_of(root.form)(root)

    def _validated(
        self,
        key: tuple[Any, ...],
        function: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None,
        operands: Sequence[Lazy],
    ) -> Step | Refusal:
        positions = iter(range(len(operands)))

        def leaf(value: Any) -> Any:
            if type(value) is Constant:
                if hasattr(value.value, "base"):
                    self.compiler.tree.count(footprint_of_arrays([value.value]))
                return value.value
            return Slot(next(positions)) if type(value) in LAZY else value

        call, given = Call.of(function, arguments, keywords, leaf), [x._elements for x in operands]
        lowering = self.lowering()
        try:
            indices, forms = [each.index for each in given], [each.form for each in given]
            step = lowering.validate(call, indices, forms, kind_of(key, given))
        # Whatever stops a call on variables, NumPy knows what the call does on arrays.
        except Exception as error:
            if isinstance(error, ValidationError) or isinstance(function, Op):
                return Refusal(type(error), str(error))
            message = f"{name_of(function)}: no kernel takes these arguments; {error}"
            return Refusal(ValidationError, message)
        step.floats, self._lowering = floats_of(key), lowering
        step.place = users_line() if step.may_fail else None
        return step

    def lowering(self) -> Lowering:
        """Returns a lowering of the stretch so far, which the caller may use up."""
        lowering, self._lowering = self._lowering, None
        if lowering is not None and lowering.catch_up(self.step):
            return lowering
        return self.compiler.lowering(self.step)

    def append(self, step: Step, operands: Sequence[Lazy]) -> Any:
        """Puts a step on the tape, and returns what its call does."""
        index, self.step = self.step.value_count, step
        if self.journal:
            self.journal.note_step()
        if (sole := step.sole) is not None:
            return self._tensor_for(sole, index, step, operands)
        for position in step.written:
            self.note_write(operands[position]._elements.root)
        if not step.results:
            return filled(step.returned, operands)
        made = [self._tensor_for(x, n, step, operands) for n, x in enumerate(step.results, index)]
        return filled(step.returned, [*operands, *made])

    def _tensor_for(self, result: Result, index: int, step: Step, operands: Sequence[Lazy]) -> Lazy:
        kind, form, path, viewed = result
        elements = Elements(self, form)
        elements.stretch, elements.index = self.stretch, index
        if viewed is None:
            self._made.append(weakref.ref(elements))
        else:
            parent = operands[viewed]._elements
            given = [parent] if len(operands) == 1 else [each._elements for each in operands]
            elements.base, elements.depth = parent.base or parent, parent.depth + 1
            elements.recipe = Recipe(step.call, step.numpy_call, given, viewed, path)
        return kind(elements)

    def note_write(self, root: Elements) -> None:
        """Sees to it that a root of the stretch gets a new array when the stretch runs."""
        if root.array is not None and root.written_in is not self.stretch:
            self._made.append(weakref.ref(root))
        root.written_in, root.is_changed = self.stretch, True

    def wanted(self) -> list[Elements]:
        return [root for reference in self._made if (root := reference()) is not None]

    def run(self, reason: str, is_final: bool = False) -> None:
        """Runs the steps that wait, and starts a new stretch. `reason` says what ends this one."""
        last, roots = self.step, self.wanted()
        self.has_swapped_bytes |= last.has_swapped_bytes
        lines = self.journal.take_lines() if self.journal else ()
        if not roots and not last.has_checks:
            return self._start_stretch()
        self.numbers.note_stretch(last)
        key = (is_final, *[each.index for each in roots])
        if (stretch := last.endings.get(key)) is None:
            stretch = last.endings[key] = Stretch(last, key[1:], is_final)
        is_forced = self.is_strict or (is_final and not self.has_run)
        objection = None if is_forced else self._allowance.objection(stretch)
        kernels, error = objection or stretch.kernels or self._compiled(stretch), None
        if not isinstance(kernels, str):
            # Until this has returned the tape is as it was, so the function can survive a Ctrl-C.
            try:
                with self.timed("", reason, lines, kernels.compiled.workload):
                    values = stretch.run_kernels(kernels, self.inputs)
            except ValidationError as failure:
                # NumPy stops at the step that fails, and so gives the values before it.
                error, kernels = failure, str(failure).partition(";")[0]
            except SketchError as failure:
                self.fail(failure)
            else:
                for root, value in zip(roots, values, strict=True):
                    _fill(root, value)
                return self._start_stretch()
        inputs = self.inputs
        self._start_stretch()
        with self.timed("NumPy", kernels, lines):
            self._run_in_numpy(stretch, roots, inputs, error)

    def _start_stretch(self) -> None:
        tree = self.compiler.tree
        tree.trim(self.compiler.budget.limit)
        self.step, self.stretch, self.has_run = tree.later, object(), True
        self.inputs, self._made, self._lowering = [], [], None

    def describe(self, reason: str) -> None:
        """Gives the journal the piece that the waiting steps would be, and runs nothing."""
        assert self.journal is not None
        stretch = Stretch(self.step, tuple(each.index for each in self.wanted()))
        kernels = self._allowance.objection(stretch) or self._compiled(stretch)
        is_compiled = not isinstance(kernels, str)
        piece = ("", reason) if is_compiled else ("NumPy", kernels)
        workload = None if isinstance(kernels, str) else kernels.compiled.workload
        if lines := self.journal.take_lines():
            with self.timed(*piece, lines, workload):
                pass

    def _compiled(self, stretch: Stretch) -> Kernels | str:
        if not stretch.wanted:
            return "nothing uses its results, but it may raise"
        try:
            with self.compiling():
                return stretch.compile(self.compiler, self.lowering())
        except Exception as error:
            self.fail(error)

    def _run_in_numpy(
        self, stretch: Stretch, roots: list[Elements], inputs: list[Any], error: Exception | None
    ) -> None:
        """`error` is what the kernels raised for the same steps, if they did."""
        values: list[Any] = []
        try:
            stretch.run_in_numpy(self.compiler, inputs, values)
        except Exception as numpys:
            failed = next((x for x in stretch.last.path() if x.value_count > len(values)), None)
            if error is None or not isinstance(error, type(numpys)):
                error = joined(ValidationError, type(numpys), str(numpys))
            if failed is not None and failed.place is not None:
                error.add_note("The step that failed is at {}, line {}.".format(*failed.place))
            self.fail(error.with_traceback(None))
        finally:
            for root in roots:
                if root.index < len(values):
                    _fill(root, values[root.index])

    def drop_lowering(self) -> None:
        self._lowering = None


def _fill(root: Elements, value: Any) -> None:
    root.array, root.loan = value, None
    if root.form.shape is None:
        root.form = root.form._replace(shape=value.shape)


def _key_of_op(op: Op) -> Any:
    """An op's fields may be arrays, and equal numbers of different types may not both be valid."""
    return op if isinstance(op, Function) else (type(op), repr(plain(list(vars(op).values()))))
