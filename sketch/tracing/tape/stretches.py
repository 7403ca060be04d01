"""Runs a stretch of the tape, as kernels or in NumPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.imaging.filter import Filter
from sketch.ir.view import Order, inverse
from sketch.locks import ForkSafeLock
from sketch.ops.base import Op
from sketch.recording import WorkloadSketch
from sketch.targets.budget import CacheBudget, Tally
from sketch.tracing import sized
from sketch.tracing.rebinding import Rebinding
from sketch.tracing.reuse import Compiled, CompiledGraphs
from sketch.tracing.selections import Selection
from sketch.tracing.strides import strides_of
from sketch.tracing.tape.context import SILENT
from sketch.tracing.tape.elements import SMALL, copy_of_loan, lent
from sketch.tracing.tape.lowering import StretchLowering
from sketch.tracing.tape.numbers import Passed, are_same, as_array, shape_of
from sketch.tracing.tape.steps import StretchInput, TapeStep, Tree, Turns, input_step


@dataclass
class StretchCompiler:
    """What the calls of one function share: its tree of steps, and the way to its kernels."""

    tree: Tree
    profile: str | None
    graphs: CompiledGraphs
    budget: CacheBudget
    # Held while compiling, so that threads which arrive together do it once.
    lock: ForkSafeLock
    is_for_opencl: bool

    def compile(self, sketch: WorkloadSketch) -> tuple[Compiled, list[Any]]:
        """Returns the workload for a stretch, and the constants to pass after its inputs."""
        with self.lock:
            found, constants = self.graphs.find(sketch, None)
            self.graphs.trim(Tally(self.budget.limit, found.footprint))
            return found, constants

    def lowering(self, step: TapeStep, numbers: Sequence[Any]) -> StretchLowering:
        return StretchLowering(step, WorkloadSketch(self.profile), numbers)


class _Output(NamedTuple):
    """How a value is made of what the workload returns."""

    is_scalar: bool = False
    # The order of the axes in NumPy's memory, where that is not row-major.
    order: Order | None = None
    # For `x[mask]`, how many axes follow the mask, which is the next output.
    trailing: int | None = None
    picked: tuple[int, ...] = ()
    # The position of the input that `x` is, which the workload then need not return.
    picked_from: int | None = None
    # Whether a kernel may pick its elements.
    is_sized: bool = False
    # The position of the input whose strides it has to keep.
    written: int | None = None


class Kernels(NamedTuple):
    compiled: Compiled
    constants: list[Any]
    # None where the workload returns the values as they are.
    outputs: list[_Output] | None
    # The places of the numbers that it takes ahead of its inputs.
    passed: tuple[int, ...]


class Stretch:
    """The steps up to `last`, of which the `wanted` values are still held by the function."""

    def __init__(self, last: TapeStep, wanted: tuple[int, ...], is_final: bool = False) -> None:
        """If it `is_final`, no later step depends on how its values lie in memory."""
        self.last, self.wanted, self.is_final = last, wanted, is_final
        self._keeps_byte_order = last.has_swapped_bytes and not isinstance(
            last.call and last.call.function, Op
        )
        self.digest = hash((last.digest, wanted))
        listing = last.listing
        self._steps, self._forms, self._inputs = listing.steps, listing.forms, listing.inputs
        self._written, self._number_types = listing.written, listing.number_types
        self._has_scalars = any(each.form.is_scalar for each in self._inputs.values())
        # After each step, the values that nothing needs any more.
        self._dead: list[list[int]] = [[] for _ in self._steps]
        for index in listing.last_reads.keys() - set(wanted):
            self._dead[listing.last_reads[index]].append(index)
        largest = max((math.prod(x.shape or ()) for x in self._forms), default=0)
        shapes = (self._forms[index].shape for index in wanted)
        # How many elements a kernel would have to write.
        self.stored = sum(largest if shape is None else math.prod(shape) for shape in shapes)
        # By the places of the numbers that they take as inputs: the latest kernels, and the way to
        # give them other numbers; or else why there can be none.
        self._known: dict[tuple[int, ...], tuple[Kernels, Rebinding] | str] = {}

    @staticmethod
    def of(last: TapeStep, wanted: tuple[int, ...], is_final: bool = False) -> Stretch:
        stretch: Stretch | None = last.endings.get(key := (is_final, wanted))
        if stretch is None:
            stretch = last.endings[key] = Stretch(last, wanted, is_final)
        return stretch

    def _compiled_in(self, numbers: list[Any], passed: tuple[int, ...]) -> list[Any]:
        numbers = list(numbers)
        for place in passed:
            numbers[place] = Passed(shape_of(numbers[place]), self._number_types[place])
        return numbers

    def known_kernels(
        self, compiler: StretchCompiler, numbers: list[Any], passed: tuple[int, ...]
    ) -> Kernels | str | None:
        """Returns its kernels or why there can be none, unless that takes `compile`."""
        if not isinstance(known := self._known.get(passed), tuple):
            return known
        kernels, rebinding = known
        numbers = self._compiled_in(numbers, passed) if passed else numbers
        if are_same(numbers, rebinding.numbers):
            return kernels
        constants = rebinding.constants_for(
            numbers, lambda others: self._recorded(compiler.lowering(self.last, others))[0]
        )
        return None if constants is None else kernels._replace(constants=constants)

    def compile(
        self,
        compiler: StretchCompiler,
        numbers: list[Any],
        passed: tuple[int, ...],
        lowering: StretchLowering | None = None,
    ) -> Kernels | str:
        """`lowering`, if given, ends at this stretch's last step, and is used up."""
        numbers = self._compiled_in(numbers, passed)
        try:
            if lowering is None or passed:
                lowering = compiler.lowering(self.last, numbers)
            sketch, outputs = self._recorded(lowering)
            compiled, constants = compiler.compile(sketch)
        except ValidationError as error:
            self._known[passed] = reason = str(error).partition(";")[0]
            return reason
        is_plain = all(each == _Output() for each in outputs)
        outputs = [each._replace(is_sized=not compiler.is_for_opencl) for each in outputs]
        kernels = Kernels(compiled, constants, None if is_plain else outputs, passed)
        self._known[passed] = kernels, Rebinding(compiled, constants, numbers)
        compiler.tree.count(compiled.footprint)
        return kernels

    def _recorded(self, lowering: StretchLowering) -> tuple[WorkloadSketch, list[_Output]]:
        return lowering.sketch, [self._add_output(lowering, index) for index in self.wanted]

    def _add_output(self, lowering: StretchLowering, index: int) -> _Output:
        value, sketch = lowering.values[index], lowering.sketch
        if isinstance(value, Selection):
            node = value.elements._value.node
            unchanged = ((at, n) for at, n in enumerate(self._inputs) if n not in self._written)
            same = (at for at, n in unchanged if lowering.values[n]._value.node is node)
            position = None if self.last.has_swapped_bytes else next(same, None)
            if position is None:
                sketch.output(value.elements)
            sketch.output(value.mask)
            return _Output(trailing=value.trailing, picked=value.picked, picked_from=position)
        is_unsure = value._is_order_unsure or value._memory.has_twins
        if (is_unsure and not self.is_final) or self._keeps_byte_order:
            raise ValidationError("only NumPy knows how its result would lie in memory")
        if index in self._inputs and self._inputs[index].strides:
            sketch.output(value)
            return _Output(written=list(self._inputs).index(index))
        order = value._strides.order if value._strides else None
        sketch.output(ops.transpose(value, order) if order else value)
        return _Output(value._is_scalar, order)

    def run_kernels(
        self, kernels: Kernels, inputs: list[Any], numbers: Any, call: Any = operator.call
    ) -> Sequence[Any]:
        """Returns the wanted values. If it raises, the inputs are as they were.

        `numbers` has the passed ones by their places, and `call` calls the workload.
        """
        compiled, constants, outputs, passed = kernels
        arrays = map(np.asarray, inputs) if self._has_scalars else inputs
        given = [as_array(numbers[n], self._number_types[n]) for n in passed] if passed else ()
        results = call(compiled.workload, *given, *arrays, *constants)
        results = results if type(results) is tuple else (results,)
        if outputs is None:
            return results
        remaining = iter(results)
        return [self._value(each, remaining, inputs) for each in outputs]

    def _value(self, output: _Output, results: Any, inputs: list[Any]) -> Any:
        position = output.picked_from
        array = next(results) if position is None else np.ascontiguousarray(inputs[position])
        if output.trailing is not None:
            mask = next(results)
            key = (slice(None),) * (array.ndim - mask.ndim - output.trailing) + (mask,)
            job = output.is_sized and sized.job_for(operator.getitem, (array, key), {})
            array = job.run() if job else array[key]
            for axis in output.picked:
                array = array[(slice(None),) * axis + (np.arange(array.shape[axis]),)]
            return array
        if output.written is not None:
            target, loan = inputs[output.written], list(self._inputs.values())[output.written].loan
            target = copy_of_loan(target, loan) if loan else target
            target[...] = array
            return target
        if output.order:
            return array.transpose(inverse(output.order))
        return array[()] if output.is_scalar else array

    def run_in_numpy(
        self,
        compiler: StretchCompiler,
        inputs: list[Any],
        numbers: Sequence[Any],
        values: list[Any],
    ) -> None:
        """Appends each value to `values`, so that those before a failing step are there.

        It uses up `inputs`. The steps were recorded where floating-point errors only warned, and
        kernels would not even do that, so an `np.errstate` of a later line does not apply.
        """
        SILENT.copy().run(self._replay, compiler, inputs, numbers, values)

    def _replay(
        self,
        compiler: StretchCompiler,
        inputs: list[Any],
        numbers: Sequence[Any],
        values: list[Any],
    ) -> None:
        inputs.reverse()
        for step, dead in zip(self._steps, self._dead, strict=True):
            if step.input is not None:
                values.append(self._taken(inputs.pop(), len(values)))
                continue
            operands = [values[index] for index in step.operands]
            if step.turns is not None:
                _replay_turns(compiler, step.turns, operands, step.own_numbers(numbers), values)
            elif step.has_op and _needs_kernel(step):
                values += self._run_alone(compiler, step, operands)
            else:
                assert step.numpy_call is not None
                operands += step.own_numbers(numbers) if step.number_types else ()
                if step.sole and step.sole.form.shape != ():
                    values.append(step.numpy_call.run(operands))
                else:
                    values += _results_of(step, step.numpy_call.run(operands))
            for index in dead:
                values[index] = None

    def _taken(self, array: Any, index: int) -> Any:
        """Returns an input as NumPy's steps may have it, so that the caller's is never written."""
        loan = self._inputs[index].loan
        if not loan:
            return array
        is_copied = index in self._written or array.size < SMALL
        view = None if is_copied else lent(array, loan)
        return copy_of_loan(array, loan) if view is None else view

    def _run_alone(
        self, compiler: StretchCompiler, step: TapeStep, operands: list[Any]
    ) -> Sequence[Any]:
        """Returns the results of an op that NumPy lacks, from a kernel of its own."""
        if not step.results:
            return []
        if (alone := step.endings.get("alone")) is None:
            last = TapeStep()
            for index, array in zip(step.operands, operands, strict=True):
                form = self._forms[index]._replace(shape=array.shape, order=None)
                last = input_step(last, StretchInput(form, strides_of(array)))
            count = len(operands)
            last = replace(step, parent=last, operands=tuple(range(count)), children={}, endings={})
            last.value_count, last.number_count, last._listing = count + len(step.results), 0, None
            alone = Stretch(last, tuple(range(count, last.value_count)), is_final=True)
            step.endings["alone"] = alone
        kernels = alone.known_kernels(compiler, [], ()) or alone.compile(compiler, [], ())
        if isinstance(kernels, str):
            raise ValidationError(kernels)
        return alone.run_kernels(kernels, operands, [])


def _needs_kernel(step: TapeStep) -> bool:
    function = step.numpy_call and step.numpy_call.function
    return isinstance(function, Op) and not isinstance(function, Filter)


def _replay_turns(
    compiler: StretchCompiler,
    turns: Turns,
    inputs: list[Any],
    numbers: Sequence[Any],
    values: list[Any],
) -> None:
    """Appends a loop's results to `values`. If its last turn fails, the later ones are None."""
    body = Stretch.of(turns.body, tuple(sorted({*turns.sources, *turns.results})))
    own: list[Any] = []
    try:
        for turn in range(turns.count):
            inputs, own = [own[each] for each in turns.sources] if turn else inputs, []
            body._replay(compiler, inputs, turns.numbers_of(turn, numbers), own)
    finally:
        if turn == turns.count - 1:
            values += [own[each] if each < len(own) else None for each in turns.results]


def _results_of(step: TapeStep, returned: Any) -> list[Any]:
    results = []
    for result in step.results:
        value = returned
        for index in result.path:
            value = value[index]
        if result.form.shape == () and result.viewed is None:
            # A few functions give one of Python's numbers, or differ from the sketch on scalars.
            value = np.asarray(value, result.form.dtype)
            value = value[()] if result.form.is_scalar else value
        # NumPy may hand back one of the call's constants, which later turns use again.
        is_constant = result.viewed is None and np.ndim(value) and not value.flags.writeable
        results.append(value.copy() if is_constant else value)
    return results
