"""Divides a route between stretches, which kernels run, and lines of Python.

A stretch takes in as much as it can. A line that needs one of its results is put off until after
it, and the stretch ends only when a step needs something from such a line. Kernels change nothing
but their new results, so they may run ahead of a check that then fails.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.view import inverse
from sketch.tracing.replay.memory import owner_of
from sketch.tracing.replay.recording import Refused, StretchRecorder
from sketch.tracing.replay.routes import (
    Check,
    Computation,
    Load,
    NoRoute,
    Operation,
    Register,
    Route,
    registers_in,
)
from sketch.tracing.replay.samples import equality, is_generator
from sketch.tracing.replay.schedules import RouteSchedule, WorkloadCall, overhead_of
from sketch.tracing.replay.source import Source
from sketch.tracing.tape import costs
from sketch.tracing.tape.parts import SMALL_PART
from sketch.tracing.tape.stretches import StretchCompiler


def _operands_of(operation: Operation) -> Sequence[Register]:
    if isinstance(operation, Computation):
        return operation.operands
    return list(registers_in(operation.arguments))


class Findings(NamedTuple):
    """What the turns that took a route have shown of it."""

    # By their numbers, the scalars that differ between turns, and the arrays whose shapes do.
    varying: frozenset[int]
    unsteady: frozenset[int]
    # Where to end a stretch, so that it is the last one of another route and is compiled already.
    cut: int | None
    # Whether its loop is inside another, which may change any of its numbers.
    is_nested: bool


def scheduled(
    route: Route, findings: Findings, compiler: StretchCompiler, hosted: set[Any]
) -> RouteSchedule:
    """Returns a route's schedule, whose launches are yet to be compiled.

    The `hosted` computations are those that kernels have refused, so that NumPy takes them. This
    adds to the set.
    """
    while True:
        try:
            return _Scheduler(route, findings, compiler, hosted).schedule()
        except Refused as refused:
            hosted.update(refused.computations)


class _Scheduler:
    def __init__(
        self, route: Route, findings: Findings, compiler: StretchCompiler, hosted: Any
    ) -> None:
        varying, unsteady, self._cut, self._is_nested = findings
        self._route, self._compiler, self._hosted = route, compiler, hosted
        self._source = Source()
        self._unsteady = {route.registers[each] for each in unsteady}
        self._varying = {route.registers[each] for each in varying}
        # The lines that read no elements, which come first so that a wrong route fails early; those
        # up to the open stretch; and those that are put off until after it.
        self._first: list[str] = []
        self._lines: list[str] = []
        self._later: list[str] = []
        self._from_elements: set[Register] = set()
        # The roots and scalars that those later lines make or write, and those that they read.
        self._late: set[Register] = set()
        self._read_late: set[Register] = set()
        # The views that only NumPy takes.
        self._host_views: set[Register] = set()
        # For each root that the turn has written so far, whether a kernel has.
        self._written: dict[Register, bool] = {}
        self._fixed: set[Register] = set()
        # The random generators whose states are in the undo log.
        self._saved: set[Register] = set()
        self._launches: list[WorkloadCall] = []
        self._recorder = StretchRecorder(compiler, self._host_views, self._is_nested)
        self._place, self._in_numpy = 0, 0.0
        self._look_ahead()

    def _look_ahead(self) -> None:
        operations, route = self._route.operations, self._route
        # By root or scalar: where it is last used, and where steps read how much of it.
        self._last_use: dict[Register, float] = {}
        self._reads: dict[Register, list[tuple[int, int]]] = {}
        for place, each in enumerate(operations):
            for operand in _operands_of(each):
                self._last_use |= dict.fromkeys(_sources_of(operand), place)
                if isinstance(each, Computation) and not (each.is_view or operand is each.target):
                    size = min(operand.size, each.work)
                    self._reads.setdefault(operand.root, []).append((place, size))
        for effect in (*route.effects, *route.prints):
            for operand in registers_in(effect.arguments):
                self._last_use |= dict.fromkeys(_sources_of(operand), math.inf)
        # The scalars that some step on arrays depends on.
        self._feeding: set[Register] = set()
        for place, each in reversed(list(enumerate(operations))):
            if isinstance(each, Computation):
                reads = self._reads.get(each.target.root, ()) if each.target else ()
                is_on_arrays = each.work > 1 or any(later > place for later, _ in reads)
                if is_on_arrays or not self._feeding.isdisjoint(each.results):
                    self._feeding.update(_operands_of(each))

    def schedule(self) -> RouteSchedule:
        route, source = self._route, self._source
        for self._place, operation in enumerate(route.operations):
            if self._place == self._cut:
                self._end_stretch()
            if isinstance(operation, Computation):
                self._take(operation)
            else:
                self._take_check_or_load(operation)
        self._place += 1
        self._end_stretch()
        written = [each for each in self._written if each.is_outside]
        if written:
            others = [x for x in route.registers if x.is_outside and x not in self._written]
            self._first.append(source.check("are_apart({0}, {1})", [written, others]))
        # Kernels have left the elements of these arrays in new memory.
        moved = [each.number for each in written if self._written[each]]
        making, effects = source.statements([*route.effects, *route.prints])
        making += [f"owner{n} = id({source.constant(owner_of)}(v{n}))" for n in moved]
        final = ["del undo[:]", *(f"contents[owner{n}] = v{n}, c{n}" for n in moved), *effects]
        arrays = {source.elements(x) for x in route.registers if x.form and x.parent is None}
        revocable = [*self._first, *self._lines, *making]
        replay = source.function(revocable, final, arrays)
        overhead = overhead_of(revocable, self._saved)
        return RouteSchedule(replay, self._launches, overhead, self._in_numpy, len(moved))

    # Lines of Python.

    def _lines_for(self, operands: Iterable[Register], results: Iterable[Register]) -> list[str]:
        """Returns the list that a line joins, by what it needs."""
        needed = {each for operand in operands for each in _sources_of(operand)}
        if not needed.isdisjoint(self._late) or not needed.isdisjoint(self._recorder.waiting):
            return self._put_off(needed, results)
        if self._from_elements.isdisjoint(needed):
            return self._first
        self._from_elements.update(results)
        return self._lines

    def _put_off(self, needed: Iterable[Register], results: Iterable[Register]) -> list[str]:
        self._read_late.update(needed)
        self._late.update(results)
        self._from_elements.update(results)
        return self._later

    def _take_check_or_load(self, operation: Check | Load) -> None:
        source, is_load = self._source, isinstance(operation, Load)
        # Such a line looks at an array itself, and never at its elements.
        operands = [each for each in _operands_of(operation) if not each.is_outside]
        results = [operation.result] if isinstance(operation, Load) else []
        lines = self._lines_for(operands, results)
        if not is_load:
            return lines.append(source.check(operation.text, operation.arguments))
        (result,) = results
        if not self._varying.isdisjoint(operands) or issubclass(result.kind, np.floating):
            self._varying.add(result)
        text = operation.text.format(*map(source.itself, operation.arguments))
        lines += [f"v{result.number} = {text}", self._check_of(result)]
        if result.is_outside:
            if lines is not self._first:
                raise NoRoute("the elements decide which array it takes")
            self._from_elements.add(result)
            elements, itself = source.elements(result), source.itself(result)
            lines.append(f"{elements} = contents.of({itself}) if contents else {itself}")

    def _check_of(self, register: Register) -> str:
        is_steady = register not in self._unsteady
        if not is_steady and register.is_measured:
            raise NoRoute("its arrays change their shapes")
        return self._source.check_of(register, is_steady)

    def _add_line(self, computation: Computation) -> None:
        """Has NumPy or Python make the call."""
        source, operands, results = self._source, computation.operands, computation.results
        root = computation.target and computation.target.root
        if root is not None and (self._recorder.has_taken(root) or root in self._read_late):
            lines = self._put_off([x for each in operands for x in _sources_of(each)], results)
        else:
            lines = self._lines_for(operands, results)
        if lines is self._first and (computation.is_draw or computation.arrays):
            self._from_elements.update(results)
            lines = self._lines
        if computation.is_draw:
            self._before_draw(operands[0], lines)
        if root is not None:
            self._before_write(computation, root, lines)
        names = [f"v{each.number}" for each in results]
        targets = f"{', '.join(names)}{',' * computation.is_several} = " if names else ""
        lines.append(targets + source.call(computation))
        self._in_numpy += costs.saving(computation.work, 1) if computation.arrays else 0
        lines += map(self._check_of, results)
        # Whether NumPy makes a view or a copy may depend on strides that are not checked.
        roots = dict.fromkeys(x.root for x in operands if {x, x.root} & self._unsteady)
        for each, other in itertools.product([x for x in results if x.form], roots):
            shares = f"share_owner({source.itself(each)}, {source.elements(other)})"
            lines.append(f"if {shares} != {each.root is other}: return False")
        views = [f"v{each.number}" for each in results if each.parent is not None]
        lines += [f"del {', '.join(views)}"] if views else []

    def _before_draw(self, generator: Register, lines: list[str]) -> None:
        if generator not in self._saved:
            self._saved.add(generator)
            lines.append(f"undo.save_state(v{generator.number})")
        # Two generators may share their source of bits, so all draws keep their order.
        if lines is self._later:
            self._late.update(each for each in self._route.registers if is_generator(each.kind))

    def _before_write(self, computation: Computation, root: Register, lines: list[str]) -> None:
        if root in self._unsteady:
            raise NoRoute("its arrays change their shapes")
        if root.is_outside and not self._written.get(root):
            is_store = computation.function is operator.setitem
            target, key = computation.target, computation.arguments[1] if is_store else ...
            lines.append(
                f"undo.save({self._source.elements(target)}, {self._source.elements(key)})"
            )
        self._written.setdefault(root, False)
        if lines is self._later:
            self._late.add(root)

    # Steps of kernels.

    def _take(self, computation: Computation) -> None:
        operands = computation.operands
        if computation.arrays or computation.is_draw or not self._varying.isdisjoint(operands):
            self._varying.update(computation.results)
        if computation.is_view:
            is_moving = any(x in self._varying for x in operands if x.form is None)
            is_open = any(x in self._host_views or x in self._unsteady for x in operands)
            if is_moving or is_open or computation in self._hosted:
                self._host_views.update(computation.results)
                self._add_line(computation)
            else:
                self._fix(operands)
        elif self._is_for_kernels(computation, operands):
            self._add_step(computation, operands)
        else:
            self._add_line(computation)

    def _fix(self, operands: Iterable[Register]) -> None:
        """Has the route check the scalars that are compiled in."""
        for each in operands:
            if each.form is None and each not in self._varying and each not in self._fixed:
                self._fixed.add(each)
                self._take_check_or_load(Check(equality(each.scalar), (each, each.scalar)))

    def _is_for_kernels(self, computation: Computation, operands: Sequence[Register]) -> bool:
        if computation in self._hosted or computation.is_draw:
            return False
        if not self._recorder.may_take(computation, self._varying):
            return False
        waiting, target = self._recorder.waiting, computation.target
        if any(x.root in self._unsteady and x.root not in waiting for x in operands):
            return False
        if any(each in self._unsteady for each in operands if each in self._host_views):
            return False
        if target is not None:
            return target not in self._host_views and not self._is_small_store(computation)
        if computation.work > 1:
            return True
        # A step on scalars is only worth a kernel's while if it keeps a stretch in one piece.
        has_waiting = any(each.root in waiting for each in operands)
        is_ready = self._late.isdisjoint(each.root for each in operands)
        return has_waiting and is_ready and not self._feeding.isdisjoint(computation.results)

    def _is_small_store(self, computation: Computation) -> bool:
        """Whether NumPy is better at it, since it writes in place where a kernel makes a copy."""
        assert computation.target is not None
        root = computation.target.root
        reads = [size for place, size in self._reads.get(root, ()) if place > self._place]
        if reads and root in self._recorder.waiting:
            return False
        return SMALL_PART * max([computation.written, *reads]) <= root.size

    def _add_step(self, computation: Computation, operands: Sequence[Register]) -> None:
        needed = {each for operand in operands for each in _sources_of(operand)}
        root = computation.target and computation.target.root
        is_stale = any(x in self._host_views and x.root in self._recorder.waiting for x in operands)
        if is_stale or root in self._read_late or not needed.isdisjoint(self._late):
            self._end_stretch()
            if not self._is_for_kernels(computation, operands):
                return self._add_line(computation)
        count = len(self._recorder.passed)
        self._recorder.add(computation, self._varying)
        passed = list(self._recorder.passed.values())[count:]
        self._fix(each for each in operands if operands.count(each) > passed.count(each))
        self._from_elements.update(computation.results)
        if root is not None:
            self._written[root] = True

    def _add_launch(self, launch: WorkloadCall, wanted: Sequence[Register]) -> None:
        """An array whose axes lie in another order goes in and out as its row-major transpose."""
        recorder, source = self._recorder, self._source
        inputs = []
        for each in recorder.inputs:
            order = recorder.orders.get(each)
            inputs.append(source.elements(each) + (f".transpose{order}" if order else ""))
        results = "".join(f"{source.elements(each)}, " for each in wanted)
        given = f"[{', '.join(inputs)}], {source.elements(recorder.passed)}"
        self._lines.append(f"{results}= run({source.constant(launch)}, {given})")
        for each in wanted:
            if order := recorder.orders.get(each):
                name = source.elements(each)
                self._lines.append(f"{name} = {name}.transpose{inverse(order)}")

    def _is_wanted(self, root: Register) -> bool:
        """Whether anything after the open stretch needs one of its results."""
        is_used_later = self._last_use.get(root, -1) >= self._place
        return root.is_outside or root in self._read_late or is_used_later

    def _end_stretch(self) -> None:
        recorder = self._recorder
        if recorder.computations:
            wanted = list(filter(self._is_wanted, recorder.waiting))
            given = recorder.numbers, tuple(recorder.passed), recorder.computations
            launch = WorkloadCall(recorder.stretch(wanted), *given, recorder.strided)
            if launch.gain <= 0 or not wanted:
                raise Refused(*recorder.computations)
            self._launches.append(launch)
            self._add_launch(launch, wanted)
            self._lines += [self._check_of(x) for x in wanted if recorder.is_selection(x)]
        self._lines += self._later
        self._later, self._late, self._read_late = [], set(), set()
        self._recorder = StretchRecorder(self._compiler, self._host_views, self._is_nested)


def _sources_of(register: Register) -> list[Register]:
    """Returns a root or a scalar itself, and for a view its root and the scalars that place it."""
    if register.recipe is None:
        return [register]
    return [x for each in register.recipe.operands for x in _sources_of(each)]
