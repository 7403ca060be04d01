"""The tree of the steps that a function has been seen to take.

A *stretch* is the steps between two breaks, and is a path from a root of the tree. Its *values* are
numbered in the order that its steps make them. A step that was seen before is found by one lookup
of its key, and only a new one is validated.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import Array, DType
from sketch.ops.application import shared_constant
from sketch.tracing.signatures import FLOATS
from sketch.tracing.strides import Strides
from sketch.tracing.tape.calls import Call
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, ValueForm
from sketch.tracing.tape.lazy import LAZY, Lazy, LazyArray
from sketch.tracing.tape.parts import PartAccess

# Estimates of the Python objects behind a step, and behind a route's schedule.
_STEP_BYTES, _ROUTE_BYTES = 1500, 100_000
# An array of fewer bytes has them in its step's key.
_KEYED_BYTES = 4096
# In a key, each of these says what the next item is.
_VALUE, _FLOAT, _OTHER = object(), object(), object()
# The types of a plain slice's bounds.
BOUNDS = frozenset([int, type(None)])
_HASHED = frozenset(
    [bool, range, type, *(kind for x in KERNEL_TYPES for kind in (x.type, type(x)))]
).difference(FLOATS)
# Milliseconds of compiling for each kind of step that a stretch has.
_COST_OF_A_KIND = 15


class Blank:
    """Takes the place of a number of one class, in the key of a step that takes any alike."""


BLANKS = {kind: Blank() for kind in (int, *FLOATS)}
_PLAIN = frozenset([int, str, type(None), type(...), Blank])


class StretchInput(NamedTuple):
    """An array that a stretch takes when it runs."""

    form: ValueForm
    strides: Strides = None
    # As in `Elements`.
    loan: str | None = None
    # A snapshot is a copy of shared memory, so a write to it or a view of it would be wrong.
    is_snapshot: bool = False
    is_swapped: bool = False
    # An argument's name, which its workload shows.
    name: str | None = None


class StepResult(NamedTuple):
    """A value that a step makes."""

    kind: type[Lazy]
    form: ValueForm
    # Where it lies in what the step's function returns.
    path: tuple[int, ...] = ()
    # The position of the operand that it is a view of.
    viewed: int | None = None


class Refusal(NamedTuple):
    """A call that has no kernel, as the class and the message of the error that says why."""

    kind: type[Exception]
    message: str


class Turns(NamedTuple):
    """Equal turns of a loop, as one step. Its operands are the inputs of the first turn."""

    # The last step of a turn, whose values are those that the fields below name.
    body: TapeStep
    count: int  # type: ignore[assignment]
    is_unrolled: bool
    # For each input of a turn after the first, the value of the turn before that it is.
    sources: tuple[int, ...]
    # The places of the numbers that differ between turns. The step has a table for each.
    varying: tuple[int, ...]
    # The values of the last turn that are the step's results.
    results: tuple[int, ...]
    # The position of each operand that is written, with its last value if anything holds that.
    stored: tuple[tuple[int, int | None], ...]

    def numbers_of(self, turn: int, numbers: Sequence[Any]) -> Sequence[Any]:
        """Returns the numbers of one turn, given those of the step."""
        return [x[turn] if n in self.varying else x for n, x in enumerate(numbers)]


class Shortcut(NamedTuple):
    """Leads from the key of a call as it was made to its step, and the numbers that that takes."""

    step: TapeStep
    numbers: Sequence[Any]


@dataclass(eq=False, slots=True)
class TapeStep:
    """One call, input or loop, after the steps that lead to it. A root of the tree is none."""

    parent: TapeStep | None = None
    input: StretchInput | None = None
    turns: Turns | None = None
    # Its slots are for the operands, and then for the numbers.
    call: Call | None = None
    # What NumPy runs for a view that this package's op makes, and otherwise `call`.
    numpy_call: Call | None = None
    # The numbers of the values that fill the call's slots, and the positions of those it writes.
    operands: tuple[int, ...] = ()
    written: tuple[int, ...] = ()
    results: tuple[StepResult, ...] = ()
    # What the call returns, with slots for its operands and then its results.
    returned: Any = None
    # Set where that is just one array, view or scalar.
    sole: StepResult | None = None
    # Whether it can raise for some data, and whether it can under an `np.errstate`.
    may_fail: bool = False
    may_trap: bool = False
    # Why it is a break unless the function is strict, or else nothing.
    objection: str = ""
    # Equal for steps that would be one kernel's code, whichever values and floats they take.
    kind: int = 0
    # The types that it converts its numbers to.
    number_types: tuple[DType, ...] = ()
    # Whether the order of its result is what NumPy gave when it was tried.
    is_order_asked: bool = False
    # The new layout of each operand that its write gives one, by position.
    layouts: tuple[tuple[int, str], ...] = ()
    # The file and the line where it was first seen. For a loop, those of a step that may fail.
    place: tuple[str, int] | None = None

    # These are of the stretch up to here.
    value_count: int = 0
    number_count: int = 0
    length: int = 0
    # How many elements NumPy would pass over, and about how many milliseconds compiling would take.
    work: int = 0
    cost: int = 0
    # That cost is its steps' own effort, and some more for each of their kinds.
    effort: int = 0
    kinds: frozenset[int] = frozenset()
    # Whether it has an op that NumPy lacks, a step that may fail, or one that SciPy may redo.
    has_op: bool = False
    has_checks: bool = False
    has_redo: bool = False
    # Whether a kernel might give other bits than NumPy for any of its steps.
    is_inexact: bool = False
    # How many of its last steps are each next to nothing beside those before them.
    trifles: int = 0
    # Whether it has turns that repeat.
    has_loop: bool = False
    # Whether it meets an array or a type in the other byte order.
    has_swapped_bytes: bool = False
    # Equal for stretches that differ only in their numbers.
    digest: int = 0

    # It tells this step from all others, and does not keep the tree alive.
    serial: int = field(default_factory=itertools.count().__next__)
    children: dict[Hashable, TapeStep | Shortcut | Refusal] = field(default_factory=dict)
    # Those children that operators lead to, by keys that are quicker to make.
    operations: dict[Hashable, TapeStep] = field(default_factory=dict)
    # The ways to run the stretch that ends here, by the values that are wanted.
    endings: dict[Hashable, Any] = field(default_factory=dict)
    _listing: StretchSteps | None = None

    def next(self, digest: int) -> TapeStep:
        """Returns a step after this one, with the stretch's totals so far. `digest` is its own."""
        step = TapeStep(self, value_count=self.value_count, digest=hash((self.digest, digest)))
        step.length, step.work, step.cost = self.length, self.work, self.cost
        step.number_count, step.effort, step.kinds = self.number_count, self.effort, self.kinds
        step.has_op, step.has_checks, step.has_redo = self.has_op, self.has_checks, self.has_redo
        step.has_swapped_bytes, step.has_loop = self.has_swapped_bytes, self.has_loop
        step.is_inexact = self.is_inexact
        return step

    def add_cost(self, effort: int, kinds: Set[int]) -> None:
        self.effort += effort
        self.kinds = self.kinds if kinds <= self.kinds else self.kinds | kinds
        self.cost = self.effort + _COST_OF_A_KIND * len(self.kinds)

    def own_numbers(self, numbers: Sequence[Any]) -> Sequence[Any]:
        """Returns those among its stretch's numbers that it takes."""
        return numbers[self.number_count - len(self.number_types) : self.number_count]

    @property
    def listing(self) -> StretchSteps:
        if self._listing is None:
            self._listing = StretchSteps(self.path())
        return self._listing

    def path(self) -> list[TapeStep]:
        """Returns the steps of the stretch that ends here, in order."""
        steps, step = [], self
        while step.parent is not None:
            steps.append(step)
            step = step.parent
        return steps[::-1]


def input_step(parent: TapeStep, given: StretchInput) -> TapeStep:
    step = parent.next(hash(given.form))
    step.input, step.value_count = given, parent.value_count + 1
    step.has_swapped_bytes |= given.is_swapped
    return step


class StretchSteps:
    """The steps of a stretch, and what they say of its values."""

    def __init__(self, steps: list[TapeStep]) -> None:
        self.steps = steps
        self.inputs = {x.value_count - 1: x.input for x in steps if x.input is not None}
        self.input_values = list(self.inputs)
        self.number_types = tuple(each for step in steps for each in step.number_types)
        self.places = list(dict.fromkeys(x.place for x in steps if x.may_fail and x.place))
        self.part_count = sum(
            type(x.call.function) is PartAccess for x in steps if x.call is not None
        )
        self.forms: list[ValueForm] = []
        # The roots that some step writes, and for each value the last step that needs it.
        self.written: set[int] = set()
        self.last_reads: dict[int, int] = {}
        roots: list[int] = []
        for at, step in enumerate(steps):
            used = [*step.operands, *range(len(roots), step.value_count)]
            self.last_reads |= dict.fromkeys(used, at)
            self.written.update(roots[step.operands[position]] for position in step.written)
            if step.input is not None:
                roots.append(len(roots))
                self.forms.append(step.input.form)
            for _, form, _, viewed in step.results:
                roots.append(len(roots) if viewed is None else roots[step.operands[viewed]])
                self.forms.append(form)


class Tree:
    """A function's steps. Threads may share it, since a step does not change once it is added."""

    def __init__(self) -> None:
        # The roots of a call's first stretch, of those after a break, and of a loop's turns.
        self.first, self.later, self.turn = TapeStep(), TapeStep(digest=1), TapeStep(digest=2)
        self.nbytes = self._largest = 0
        self._blocks: set[int] = set()
        # The schedules of the routes that replayed loops have taken.
        self.routes: dict[Hashable, Any] = {}

    def keep_route(self, key: Hashable, schedule: Any) -> None:
        self.nbytes += _ROUTE_BYTES * (key not in self.routes)
        self.routes[key] = schedule

    def add(self, parent: TapeStep, key: Hashable, child: TapeStep | Shortcut | Refusal) -> Any:
        self.nbytes += _STEP_BYTES
        return parent.children.setdefault(key, child)

    def count(self, footprint: dict[int, int]) -> None:
        """Counts blocks of memory, by their ids, that its steps keep alive."""
        added = sum(size for block, size in footprint.items() if block not in self._blocks)
        self._blocks.update(footprint)
        self.nbytes, self._largest = self.nbytes + added, max(self._largest, added)

    def trim(self, limit: int) -> None:
        """Starts again if it keeps more than `limit` bytes, beyond its largest part and a copy."""
        if self.nbytes > limit + 2 * self._largest:
            self.clear()

    def clear(self) -> None:
        """Starts again. Steps refer to each other, so their links are cut to free them at once."""
        waiting: list[Any] = [self.first, self.later, self.turn]
        self.first, self.later, self.turn = TapeStep(), TapeStep(digest=1), TapeStep(digest=2)
        self.nbytes, self._largest, self._blocks, self.routes = 0, 0, set(), {}
        while waiting:
            if isinstance(step := waiting.pop(), TapeStep):
                children, step.children, step.endings = step.children, {}, {}
                step.operations, step._listing = {}, None
                waiting += list(children.values())


@dataclass(slots=True)
class FixedArgument:
    """An argument that is compiled in: what tells it from others, and a copy that never changes."""

    key: Hashable
    value: Any

    @staticmethod
    def of(array: Array) -> FixedArgument:
        form = array.shape, array.dtype, array.strides
        if array.nbytes < _KEYED_BYTES or not array.dtype.isnative:
            copy = array.copy("K")
            copy.flags.writeable = False
            return FixedArgument((*form, array.tobytes()), copy)
        order = np.argsort(np.negative(np.abs(array.strides)), kind="stable")
        dense = array if array.flags.forc else array.transpose(order)
        node = shared_constant(dense)
        known = node.primitive.value  # type: ignore[union-attr]
        return FixedArgument(
            (*form, node), known if dense is array else known.transpose(order.argsort())
        )


def extend_key(key: list[Any], values: Iterable[Any], stretch: object, operands: list[Any]) -> bool:
    """Adds what tells these arguments from others to `key`, and their tensors to `operands`.

    Returns False if one of them has first to be made a value of the stretch, or a `FixedArgument`.
    Every step comes through here, so the usual cases are first.
    """
    for each in values:
        kind = type(each)
        if kind is LazyArray or kind in LAZY:
            if each._elements.stretch is not stretch:
                return False
            operands.append(each)
            key += _VALUE, each._elements.index
        elif kind in _PLAIN:
            key.append(each)
        elif kind in FLOATS:
            # The text tells 0.0 from -0.0, and matches one NaN with another.
            key += kind, _FLOAT, each if each == each and each else repr(each)
        elif kind is slice:
            start, stop, step = each.start, each.stop, each.step
            if type(start) not in BOUNDS or type(stop) not in BOUNDS or type(step) not in BOUNDS:
                return False
            key += slice, start, stop, step
        elif kind is tuple or kind is list:
            key += kind, len(each)
            if not extend_key(key, each, stretch, operands):
                return False
        elif kind in _HASHED:
            key += kind, _OTHER, each
        elif kind is FixedArgument:
            key += _OTHER, each.key
        elif kind is dict:
            key += dict, _OTHER, tuple(each)
            if not extend_key(key, each.values(), stretch, operands):
                return False
        else:
            return False
    return True


def is_keyed(value: object) -> bool:
    """Whether `extend_key` takes it as it is."""
    return type(value) in _PLAIN or type(value) in FLOATS or type(value) in _HASHED


def kind_of(key: tuple[Any, ...], operands: Iterable[Elements]) -> int:
    """Returns a hash of a step that leaves out its floats and the numbers of its values."""
    pairs = zip((None, *key), key, strict=False)
    kept = [item for tag, item in pairs if tag is not _VALUE and tag is not _FLOAT]
    return hash((*kept, *(each.form for each in operands)))
