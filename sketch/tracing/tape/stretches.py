"""Runs a stretch of the tape, as kernels or in NumPy, and decides which."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.ir.view import Order, inverse
from sketch.locks import ForkSafeLock
from sketch.ndimage.filter import Filter
from sketch.ops.base import Op
from sketch.recording import WorkloadSketch
from sketch.targets.budget import Budget, Tally
from sketch.tracing.reuse import Compiled, CompiledGraphs
from sketch.tracing.selections import Selection
from sketch.tracing.strides import strides_of
from sketch.tracing.tape.context import SILENT
from sketch.tracing.tape.elements import SMALL, Form, copy_of_loan, lent
from sketch.tracing.tape.lowering import Lowering, input_step
from sketch.tracing.tape.steps import Input, Step, Tree

# In elements that NumPy would pass over: a stretch is compiled from this much work in one turn, or
# from that much in all its turns so far.
LARGE_WORK, REPEATED_WORK = 1 << 17, 1 << 22
# In milliseconds of compiling, as steps estimate them: what a call may spend at first, what any
# stretch costs, and the most that a function can cost and still be compiled whole.
_FIRST_ALLOWANCE, _COST_OF_A_STRETCH, LONGEST = 2500, 100, 1 << 15
# NumPy passes over about this many elements in a millisecond, and each of those earns one.
_WORK_OF_A_MILLISECOND = 1 << 20
_COUNTED_STRETCHES = 4096


@dataclass
class Compiler:
    """What the calls of one function share: its tree of steps, and the way to its kernels."""

    tree: Tree
    profile: str | None
    graphs: CompiledGraphs
    budget: Budget
    # Held while compiling, so that threads which arrive together do it once.
    lock: ForkSafeLock

    def compile(self, sketch: WorkloadSketch) -> tuple[Compiled, list[Any]]:
        """Returns the workload for a stretch, and the constants to pass after its inputs."""
        with self.lock:
            found, constants = self.graphs.find(sketch, None)
            self.graphs.trim(Tally(self.budget.limit, found.footprint))
            return found, constants

    def lowering(self, step: Step) -> Lowering:
        return Lowering(step, WorkloadSketch(self.profile))


class Allowance:
    """Decides which stretches of one call are compiled.

    Kernels and NumPy differ in the last bits of sums, so it goes only by the call's own steps, and
    never by the clock or by what is compiled already.
    """

    def __init__(self) -> None:
        self._left: float = _FIRST_ALLOWANCE
        self._work: dict[int, int] = {}
        self._granted: set[int] = set()

    def objection(self, stretch: Stretch) -> str | None:
        """Returns why NumPy is to run the stretch this time, or None if kernels are."""
        last, digest = stretch.last, stretch.digest
        self._left += last.work / _WORK_OF_A_MILLISECOND
        if digest in self._granted or (last.has_op and last.cost < LONGEST):
            return None
        if 4 * last.work <= 5 * stretch.stored:
            return "there is nothing to fuse"
        if len(self._work) > _COUNTED_STRETCHES:
            self._work.clear()
        self._work[digest] = work = self._work.get(digest, 0) + last.work
        if last.work < LARGE_WORK and work < REPEATED_WORK:
            return "it is too small to pay for compiling"
        if last.cost + _COST_OF_A_STRETCH > self._left:
            return "it would take longer to compile than the call has run"
        self._left -= last.cost + _COST_OF_A_STRETCH
        self._granted.add(digest)
        return None


class _Output(NamedTuple):
    """How a value is made of what the workload returns."""

    is_scalar: bool = False
    # The order of the axes in NumPy's memory, where that is not row-major.
    order: Order | None = None
    # For `x[mask]`, how many axes follow the mask, which is the next output.
    trailing: int | None = None
    # The position of the input whose strides it has to keep.
    written: int | None = None


class Kernels(NamedTuple):
    compiled: Compiled
    constants: list[Any]
    # None where the workload returns the values as they are.
    outputs: list[_Output] | None


class Stretch:
    """The steps up to `last`, of which the `wanted` values are still held by the function."""

    def __init__(self, last: Step, wanted: tuple[int, ...], is_final: bool = False) -> None:
        """If it `is_final`, no later step depends on how its values lie in memory."""
        self.last, self.wanted, self._is_final = last, wanted, is_final
        self._keeps_byte_order = last.has_swapped_bytes and not isinstance(
            last.call and last.call.function, Op
        )
        self.digest = hash((last.digest, wanted))
        self._steps = last.path()
        self._inputs = {x.value_count - 1: x.input for x in self._steps if x.input is not None}
        self._has_scalars = any(each.form.is_scalar for each in self._inputs.values())
        self._forms: list[Form] = []
        self._written: set[int] = set()
        roots, last_reads = list[int](), dict[int, int]()
        for at, step in enumerate(self._steps):
            last_reads |= dict.fromkeys([*step.operands, *range(len(roots), step.value_count)], at)
            self._written.update(roots[step.operands[position]] for position in step.written)
            if step.input is not None:
                roots.append(len(roots))
                self._forms.append(step.input.form)
            for _, form, _, viewed in step.results:
                roots.append(len(roots) if viewed is None else roots[step.operands[viewed]])
                self._forms.append(form)
        # After each step, the values that nothing needs any more.
        self._dead: list[list[int]] = [[] for _ in self._steps]
        for index in last_reads.keys() - set(wanted):
            self._dead[last_reads[index]].append(index)
        largest = max((math.prod(x.shape or ()) for x in self._forms), default=0)
        shapes = (self._forms[index].shape for index in wanted)
        # How many elements a kernel would have to write.
        self.stored = sum(largest if shape is None else math.prod(shape) for shape in shapes)
        # The kernels, or why there can be none, once that is known.
        self.kernels: Kernels | str | None = None

    def compile(self, compiler: Compiler, lowering: Lowering | None = None) -> Kernels | str:
        """`lowering`, if given, ends at this stretch's last step, and is used up."""
        if self.kernels is None:
            lowering = lowering or compiler.lowering(self.last)
            try:
                outputs = [self._add_output(lowering, index) for index in self.wanted]
                compiled, constants = compiler.compile(lowering.sketch)
            except ValidationError as error:
                self.kernels = str(error).partition(";")[0]
            else:
                is_plain = all(each == _Output() for each in outputs)
                self.kernels = Kernels(compiled, constants, None if is_plain else outputs)
                compiler.tree.count(compiled.footprint)
        return self.kernels

    def _add_output(self, lowering: Lowering, index: int) -> _Output:
        value, sketch = lowering.values[index], lowering.sketch
        if isinstance(value, Selection):
            sketch.output(value.elements)
            sketch.output(value.mask)
            return _Output(trailing=value.trailing)
        is_unsure = value._is_order_unsure or value._memory.has_twins
        if (is_unsure and not self._is_final) or self._keeps_byte_order:
            raise ValidationError("only NumPy knows how its result would lie in memory")
        if index in self._inputs and self._inputs[index].strides:
            sketch.output(value)
            return _Output(written=list(self._inputs).index(index))
        order = value._strides.order if value._strides else None
        sketch.output(ops.transpose(value, order) if order else value)
        return _Output(value._is_scalar, order)

    def run_kernels(self, kernels: Kernels, inputs: list[Any]) -> Sequence[Any]:
        """Returns the wanted values. If it raises, the inputs are as they were."""
        compiled, constants, outputs = kernels
        arrays = map(np.asarray, inputs) if self._has_scalars else inputs
        results = compiled.workload(*arrays, *constants)
        results = results if type(results) is tuple else (results,)
        if outputs is None:
            return results
        remaining = iter(results)
        return [self._value(each, remaining, inputs) for each in outputs]

    def _value(self, output: _Output, results: Any, inputs: list[Any]) -> Any:
        array = next(results)
        if output.trailing is not None:
            mask = next(results)
            return array[(slice(None),) * (array.ndim - mask.ndim - output.trailing) + (mask,)]
        if output.written is not None:
            target, loan = inputs[output.written], list(self._inputs.values())[output.written].loan
            target = copy_of_loan(target, loan) if loan else target
            target[...] = array
            return target
        if output.order:
            return array.transpose(inverse(output.order))
        return array[()] if output.is_scalar else array

    def run_in_numpy(self, compiler: Compiler, inputs: list[Any], values: list[Any]) -> None:
        """Appends each value to `values`, so that those before a failing step are there.

        It uses up `inputs`. The steps were recorded where floating-point errors only warned, and
        kernels would not even do that, so an `np.errstate` of a later line does not apply.
        """
        SILENT.copy().run(self._replay, compiler, inputs, values)

    def _replay(self, compiler: Compiler, inputs: list[Any], values: list[Any]) -> None:
        inputs.reverse()
        for step, dead in zip(self._steps, self._dead, strict=True):
            if step.numpy_call is None:
                values.append(self._taken(inputs.pop(), len(values)))
                continue
            operands = [values[index] for index in step.operands]
            function = step.numpy_call.function
            if step.has_op and isinstance(function, Op) and not isinstance(function, Filter):
                values += self._run_alone(compiler, step, operands)
            elif step.sole and step.sole.form.shape != ():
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

    def _run_alone(self, compiler: Compiler, step: Step, operands: list[Any]) -> Sequence[Any]:
        """Returns the results of an op that NumPy lacks, from a kernel of its own."""
        if not step.results:
            return []
        if (alone := step.endings.get("alone")) is None:
            last = Step()
            for index, array in zip(step.operands, operands, strict=True):
                form = self._forms[index]._replace(shape=array.shape)
                last = input_step(last, Input(form, strides_of(array)))
            count = len(operands)
            last = replace(step, parent=last, operands=tuple(range(count)), children={}, endings={})
            last.value_count = count + len(step.results)
            alone = Stretch(last, tuple(range(count, last.value_count)), is_final=True)
            step.endings["alone"] = alone
        kernels = alone.compile(compiler)
        if isinstance(kernels, str):
            raise ValidationError(kernels)
        return alone.run_kernels(kernels, operands)


def _results_of(step: Step, returned: Any) -> list[Any]:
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
