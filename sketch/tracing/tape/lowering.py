"""Takes the steps of a stretch on variables, which validates them and records a sketch."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from sketch import loops, protocols
from sketch.errors import ValidationError, warn
from sketch.imaging.filter import Filter
from sketch.ir.graph import Node, Transpose, topological_order
from sketch.opencl.refusals import require_kernel
from sketch.ops.application import Application
from sketch.ops.base import Op
from sketch.ops.builder import FLOAT64
from sketch.plan.checks import those_that_may_fail
from sketch.recording import WorkloadSketch
from sketch.symbolic import pinned
from sketch.tensor import Tensor
from sketch.tracing import scipy_filters, strides
from sketch.tracing.conversions import CONVERSIONS, stacked
from sketch.tracing.proof.libraries import is_scipys_filter
from sketch.tracing.selections import Selection
from sketch.tracing.tape import costs, stores
from sketch.tracing.tape.calls import Call, Member, OperandSlot, is_ufunc_at, name_of, template_of
from sketch.tracing.tape.context import users_line
from sketch.tracing.tape.elements import UNSURE, ValueForm
from sketch.tracing.tape.lazy import class_of
from sketch.tracing.tape.numbers import Passed, as_array, shape_of
from sketch.tracing.tape.orders import lay_out, settle_order
from sketch.tracing.tape.parts import PartAccess
from sketch.tracing.tape.steps import StepResult, StretchInput, TapeStep, Turns
from sketch.tracing.variables import Variable, value_of

# They take a list of arrays as just that. For any other function such a list is one array.
_TAKING_LISTS = frozenset(
    [np.choose, np.column_stack, np.concatenate, np.dstack, np.gradient, np.hstack, np.select,
     np.stack, np.vstack, operator.getitem]
)  # fmt: skip
# NumPy would not ask a tensor here if the first argument is a plain array.
_PICKING = (operator.getitem, np.take)
_CONVERTING = (np.array, np.asarray, np.ascontiguousarray)
# A filter passes over each element about this many times in SciPy.
_FILTER_PASSES = 16
# A step is a trifle if its stretch has had this many times its work.
_TRIFLE = 1024
# Proving that a check cannot fail reads the whole graph, so it is tried only on a short one.
_LONGEST_PROOF = 256
# These ops are sure to give NumPy's bits.
_EXACT = frozenset(
    ["Cast", "abs", "add", "assign", "broadcast_to", "concatenate", "divide", "equal",
     "expand_dims", "greater", "greater_equal", "less", "less_equal", "multiply", "negative",
     "not_equal", "read_part", "reshape", "roll", "slice", "sqrt", "square", "subtract",
     "transpose", "where", "write_part"]
)  # fmt: skip


@functools.lru_cache(maxsize=4096)
def can_record(function: Any) -> bool:
    """Whether some call of a function that is not this package's has a kernel."""
    if isinstance(function, Member):
        return hasattr(Tensor, function.__name__)
    if isinstance(function, np.ufunc):
        return protocols.key_of_ufunc(function) in protocols.TRANSLATIONS
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        is_outer = function.__name__ == "outer"
        return (
            can_record(owner) if is_outer else (owner, function.__name__) in protocols.TRANSLATIONS
        )
    is_known = function in protocols.TRANSLATIONS or function in CONVERSIONS
    is_pythons = getattr(function, "__module__", None) in ("_operator", "builtins", "copy")
    return is_known or is_pythons or is_scipys_filter(function)


class StretchLowering:
    """The sketch of a stretch up to `step`, with a variable or a selection for each value."""

    def __init__(
        self,
        step: TapeStep,
        sketch: WorkloadSketch,
        numbers: Sequence[Any],
        given: Sequence[Any] | None = None,
    ) -> None:
        """If `given`, those tensors or variables of the sketch are the stretch's inputs.

        Each of `numbers` is compiled in, unless it is a variable or is `Passed` as a first input.
        """
        self.sketch, self.step = sketch, step
        self.values: list[Any] = []
        self._given = None if given is None else iter(given)
        if Passed in map(type, numbers):
            numbers = [self._number_input(x) if type(x) is Passed else x for x in numbers]
        self._numbers = numbers
        # The memories that stand for plain arrays, by id. They are kept so that ids stay apart.
        self._copied: dict[int, object] = {}
        for each in step.path():
            self._take(each)

    def _number_input(self, number: Passed) -> Variable:
        variable = Variable(self.sketch.input(*number))
        variable._is_scalar = not number.shape
        return variable

    def _take(self, step: TapeStep) -> None:
        if step.input is not None:
            return self.values.append(self._new_input(step.input))
        operands = [self.values[index] for index in step.operands]
        numbers = step.own_numbers(self._numbers)
        if step.turns is not None:
            values = self._last_turn(step.turns, operands, numbers)
            self.values += [values[each] for each in step.turns.results]
            return None
        assert step.call is not None
        self.sketch._line = step.place
        returned = self._apply(step.call, [*operands, *numbers])
        self.values += [functools.reduce(operator.getitem, x.path, returned) for x in step.results]
        if step.is_order_asked and step.sole:
            lay_out(self.values[-1], step.sole.form.order)

    def _last_turn(self, turns: Turns, operands: list[Any], numbers: Sequence[Any]) -> Any:
        """Records a loop's turns, and returns the values of the last by their numbers."""
        values: Any = None
        inputs, first = operands, 0
        if not turns.is_unrolled:
            values, first = self._loop(turns, operands, numbers)
        for turn in range(first, turns.count):
            inputs = inputs if values is None else [values[each] for each in turns.sources]
            values = StretchLowering(
                turns.body, self.sketch, turns.numbers_of(turn, numbers), inputs
            ).values
        for position, value in turns.stored if first else ():
            if value is not None:
                operands[position]._write(values[value])
        return values

    def _loop(
        self, turns: Turns, operands: list[Any], numbers: Sequence[Any]
    ) -> tuple[dict[int, Any], int]:
        """Records turns as a loop, and returns the values that it gives and its count of turns."""
        listing = turns.body.listing
        passed = [n for n, x in enumerate(numbers) if n in turns.varying or type(x) is Variable]
        own = list(numbers)
        for place in passed:
            shape = numbers[place].shape if type(own[place]) is Variable else shape_of(own[place])
            own[place] = Passed(shape[place in turns.varying :], listing.number_types[place])
        body = StretchLowering(turns.body, WorkloadSketch(), own)
        # A selection, or an array that may share memory with another, cannot leave a loop. The
        # last turn is then recorded on its own.
        count = turns.count - any(not _can_leave(body.values[each]) for each in turns.results)
        given, sources = list[Tensor](), list[Any]()
        for place in passed:
            table = numbers[place]
            if type(table) is not Variable:
                table = self.sketch.constant(as_array(table, listing.number_types[place]))
            is_cut = place in turns.varying and count < turns.count
            given.append(value_of(table[:count] if is_cut else table))
            sources.append("rows" if place in turns.varying else "same")
        kept = [*turns.results, *(x for _, x in turns.stored if x is not None)]
        same = {
            value: operand
            for value, source, operand in zip(listing.inputs, turns.sources, operands, strict=True)
            if value == source and value not in listing.written
        }
        needed = [*turns.sources, *(kept if count == turns.count else ())]
        outputs = [each for each in dict.fromkeys(needed) if each not in same]
        if not outputs and turns.body.has_checks:
            outputs = list(same)[:1]
        for value in outputs:
            body.sketch.output(body.values[value])
        given += map(value_of, operands)
        sources += ["same" if each in same else outputs.index(each) for each in turns.sources]
        results = loops.repeat(self.sketch, body.sketch, count, given, sources) if outputs else []
        for value, result in zip(outputs, results, strict=True):
            same[value] = body.values[value]._alike(result)
        return same, count

    def catch_up(self, step: TapeStep) -> bool:
        """Takes the further steps up to `step`. Returns False if its own do not lead there."""
        missed = []
        while step is not self.step:
            if step.parent is None:
                return False
            missed.append(step)
            step = step.parent
        for self.step in reversed(missed):
            self._take(self.step)
        return True

    def _new_input(self, given: StretchInput) -> Variable:
        shape, dtype, layout, is_scalar, *_ = given.form
        assert shape is not None
        if self._given is not None:
            if type(tensor := next(self._given)) is Variable:
                return tensor
        else:
            name = None if given.name in self.sketch._inputs else given.name
            dtype = dtype.newbyteorder() if given.is_swapped else dtype
            tensor = self.sketch.input(shape, dtype, layout, name)
        variable = Variable(tensor, given.strides)
        variable._is_scalar, variable._is_read_only = is_scalar, given.is_snapshot
        if given.is_snapshot:
            self._copied[id(variable._memory)] = variable._memory
        return variable

    def _apply(self, call: Call, operands: Sequence[Any]) -> Any:
        function = call.function
        arguments, keywords = call.filled(operands)
        if isinstance(function, Op):
            if arguments and not operands:
                arguments[0] = self._constant(arguments[0])
            return function(*arguments, **keywords)
        if function in CONVERSIONS:
            return CONVERSIONS[function](self.sketch, *arguments, **keywords)
        if function in (operator.eq, operator.ne) and isinstance(arguments[1], str | None):
            raise ValidationError(f"{name_of(function)}: only numbers can be compared in a kernel")
        if function is operator.mul and _repeats_a_list(*arguments):
            raise ValidationError("a scalar times a list repeats the list; use an array")
        if function is operator.setitem or is_ufunc_at(function):
            # A tuple in the key holds an index for each axis, and is no array.
            arguments[2] = stacked(arguments[2])
        elif function not in _TAKING_LISTS:
            arguments = [stacked(each) for each in arguments]
        picks = function in _PICKING or isinstance(function, Member)
        given = protocols.operands_in(arguments[:1] if picks else arguments, {})
        is_plain = not any(isinstance(each, Tensor | Selection) for each in given)
        if arguments and is_plain:
            arguments[0] = self._constant(arguments[0])
        if is_scipys_filter(function):
            return scipy_filters.record(function, arguments, keywords)
        return function(*arguments, **keywords)

    def _constant(self, array: Any) -> Any:
        if isinstance(array, list | tuple) and all(type(each) is np.ndarray for each in array):
            return list(map(self._constant, array))
        variable = Variable(self.sketch.constant(array), strides.strides_of(array))
        variable._is_read_only = True
        self._copied[id(variable._memory)] = variable._memory
        return variable

    def validate(
        self,
        call: Call,
        operands: Sequence[int],
        forms: Sequence[ValueForm],
        numbers: Sequence[Any],
        kind: int,
        is_for_opencl: bool,
    ) -> TapeStep:
        """Returns the step for a call that comes next. If it raises, this lowering is spoilt."""
        given = [self.values[index] for index in operands]
        writes = [_memory_of(each).writes for each in given]
        first_op, first_check = len(self.sketch._steps), len(self.sketch._checks)
        is_torch = call.function not in _CONVERTING and any(form.is_torch for form in forms)
        self.sketch._line = place = users_line()
        returned = self._apply(call, [*given, *numbers])
        if given and returned is given[0] and forms[0].is_torch and not is_torch:
            # `np.asarray` of a torch tensor is another object, with NumPy's methods.
            returned = returned[...]
        applied = [x for x in self.sketch._steps[first_op:] if isinstance(x, Application)]
        for each in applied if is_for_opencl else ():
            _require_opencl_kernels(each)
        if is_torch:
            _warn_of_promotion(applied)
        step = self.step = self.step.next(hash((kind, *operands)))
        step.call = step.numpy_call = call
        step.is_order_asked = settle_order(returned, call, given, numbers)
        step.kind, step.operands, step.place = kind, tuple(operands), place
        step.written = tuple(n for n, x in enumerate(given) if _memory_of(x).writes != writes[n])
        layouts = ((n, _root_of(given[n]).layout) for n in step.written)
        step.layouts = tuple((n, layout) for n, layout in layouts if layout)
        step.number_count += len(numbers)
        made = self._add_results(step, returned, given, is_torch)
        self._weigh(step, [*given, *made], applied)
        self._add_checks(step, self.sketch._checks[first_check:])
        return step

    def _add_results(
        self, step: TapeStep, returned: Any, given: Sequence[Any], is_torch: bool
    ) -> list[Any]:
        """Notes in the step what its call returned, and returns the new values among that."""
        assert step.call is not None
        function, paths = step.call.function, iter(_paths_in(returned))
        made: list[Any] = []

        def leaf(value: Any) -> Any:
            path = next(paths)
            if value is NotImplemented or isinstance(value, np.ndarray):
                raise ValidationError(f"{name_of(function)}: these operands have no kernel")
            if not isinstance(value, Variable | Selection):
                return pinned(value)
            if id(_memory_of(value)) in self._copied and not isinstance(function, Op):
                raise ValidationError(
                    f"{name_of(function)}: the result is a view of a plain array; "
                    "use np.take, which copies"
                )
            for position, each in enumerate([*given, *made]):
                if each is value:
                    return OperandSlot(position)
            step.results += (_result_of(value, given, path, is_torch),)
            made.append(value)
            return OperandSlot(len(given) + len(made) - 1)

        step.returned = template_of(returned, leaf)
        self.values += made
        step.value_count = len(self.values)
        if type(step.returned) is OperandSlot and made and not step.written:
            (result,) = step.results
            # An empty slice counts as a new array here, though NumPy's is a view.
            step.sole = None if 0 in (result.form.shape or ()) else result
            if isinstance(function, Op) and result.viewed is not None:
                step.numpy_call = _view_in_numpy(made[0], given[result.viewed], result.viewed)
        return made

    def _weigh(self, step: TapeStep, values: Sequence[Any], applied: Sequence[Application]) -> None:
        """Adds the step's work and cost to its stretch's. `values` are its operands and results."""
        assert step.call is not None
        function = step.call.function
        before = cast(TapeStep, step.parent)
        step.length += 1
        is_view = not step.written and all(each.viewed is not None for each in step.results)
        step.add_cost(max(1, len(step.operands) // 2), set() if is_view else {step.kind})
        step.trifles = before.trifles
        step.is_inexact |= any(each.name not in _EXACT for each in applied)
        if not is_view:
            is_filter = isinstance(function, Filter) or is_scipys_filter(function)
            step.work += _work_of(step.call, values, applied) * (_FILTER_PASSES if is_filter else 1)
            is_trifle = _TRIFLE * (step.work - before.work) < before.work
            step.trifles = step.trifles + 1 if is_trifle else 0
            step.has_op |= isinstance(function, Op)
            step.objection = "" if isinstance(function, Op) else stores.objection(function, applied)
            is_numpys = not is_filter and not isinstance(function, Op)
            step.may_trap = is_numpys and any(map(_traps, applied))

    def _add_checks(self, step: TapeStep, checks: Sequence[Node]) -> None:
        failing = [each for each in checks if not scipy_filters.is_redo(each)]
        step.has_redo |= len(failing) < len(checks)
        if failing and len(self.sketch._steps) < _LONGEST_PROOF:
            failing = those_that_may_fail(failing)
        step.may_fail = bool(failing)
        step.has_checks |= step.may_fail
        step.has_swapped_bytes = self.sketch._has_swapped_bytes


def _repeats_a_list(*operands: Any) -> bool:
    is_scalar = any(isinstance(each, Variable) and each._is_scalar for each in operands)
    return is_scalar and any(isinstance(each, list | tuple) for each in operands)


def _memory_of(value: Variable | Selection) -> Any:
    variable: Any = value.elements if type(value) is Selection else value
    return variable._memory


def _root_of(value: Variable | Selection) -> Variable:
    variable: Any = value.elements if type(value) is Selection else value
    while variable._parent is not None:
        variable = variable._parent
    return cast(Variable, variable)


def _can_leave(value: Variable | Selection) -> bool:
    return type(value) is Variable and not value._memory.has_twins


def _paths_in(value: Any, path: tuple[int, ...] = ()) -> list[tuple[int, ...]]:
    if not isinstance(value, tuple | list):
        return [path]
    return [each for n, item in enumerate(value) for each in _paths_in(item, (*path, n))]


def _result_of(
    value: Any, operands: Sequence[Any], path: tuple[int, ...], is_torch: bool
) -> StepResult:
    if isinstance(value, Selection):
        form = ValueForm(None, value.dtype, is_torch=is_torch, order=UNSURE)
        return StepResult(class_of(form), form, path)
    held, memories = value._value, list(map(_memory_of, operands))
    viewed = memories.index(value._memory) if value._memory in memories else None
    is_unsure = value._is_order_unsure or value._memory.has_twins or value._is_read_only
    order = None if viewed is not None else UNSURE if is_unsure else value._strides
    form = ValueForm(held.shape, held.dtype, held.layout, value._is_scalar, is_torch, order)
    return StepResult(class_of(form), form, path, viewed)


def _work_of(call: Call, values: Sequence[Any], applied: Sequence[Application]) -> int:
    """Returns about how many elements NumPy passes over for a step that is no view."""
    if type(call.function) is PartAccess:
        return math.prod(call.function.shape)
    if work := stores.work_of(call.function, applied):
        return work
    if call.function is operator.getitem:
        if isinstance(values[-1], Selection):
            return costs.MASK_PASSES * values[-1].elements.size
        return int(values[-1].size)
    if call.function is operator.setitem:
        assigned = [each.operands[1] for each in applied if each.name == "assign"]
        return max((math.prod(each.shape) for each in assigned if each), default=0)
    shapes = [(each.elements if type(each) is Selection else each).shape for each in values]
    # NumPy copies what it rolls in pieces, which takes about twice as long as a pass.
    passes = 2 if call.function is np.roll else max(1, min(len(applied), 4))
    return costs.work_of_pass(shapes) * passes


def _traps(applied: Application) -> bool:
    """Whether NumPy may report an overflow, an invalid value or a division by zero for it."""
    if applied.result.dtype.kind == "f":
        return True
    has_float = any(each.dtype.kind == "f" for each in applied.operands if each)
    divides = applied.name in ("floor_divide", "remainder", "fmod", "reciprocal")
    return has_float or divides or not applied.result.shape


def _require_opencl_kernels(applied: Application) -> None:
    """Refuses an op now that compiling would refuse, so that it becomes a break."""
    given = {each.node for each in applied.operands if each is not None}
    for node in topological_order(
        [applied.result.node], lambda x: () if x in given else x.operands
    ):
        require_kernel(node.primitive, node.origin)


def _warn_of_promotion(applied: Sequence[Application]) -> None:
    for each in applied:
        types = [x.dtype for x in each.operands if x and x.number is None]
        if each.name != "Cast" and each.result.dtype == FLOAT64 and FLOAT64 not in types:
            warn(
                f"jit: {each.name} gives float64 by NumPy's rules, where torch gives float32; "
                "cast the integers first, or pass tensor.numpy()"
            )


def _view_in_numpy(view: Variable, operand: Variable, position: int) -> Call:
    """Returns a call that makes the same view of an array as one of this package's ops does."""
    makers: list[Callable[[Any], Any]] = []
    while view is not operand and view._parent is not None and type(view._made_by) is Application:
        makers += _makers_of(view._made_by)
        view = view._parent

    def viewed(array: Any) -> Any:
        return functools.reduce(lambda each, make: make(each), reversed(makers), array.view())

    return Call(viewed, (OperandSlot(position),), {})


def _makers_of(applied: Application) -> list[Callable[[Any], Any]]:
    """Returns the NumPy functions that do one view op, the last first."""
    attributes = applied.attributes
    if applied.name in ("sliding_window_view", "diagonal", "broadcast_to"):
        module = np.lib.stride_tricks if applied.name == "sliding_window_view" else np
        return [functools.partial(getattr(module, applied.name), **attributes)]
    if applied.name == "slice":
        return [operator.itemgetter(attributes["key"])]
    if applied.name == "view":
        return [operator.methodcaller("view", attributes["dtype"])]
    return [
        operator.methodcaller("transpose", node.primitive.permutation)
        if isinstance(node.primitive, Transpose)
        else operator.methodcaller("reshape", node.shape)
        for node in strides.index_maps(applied)
    ]
