"""The tree of the steps that a function has been seen to take.

A *stretch* is the steps between two breaks, and is a path from a root of the tree. Its *values* are
numbered in the order that its steps make them. A step that was seen before is found by one lookup
of its key, and only a new one is validated.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import Array
from sketch.ops.application import shared_constant
from sketch.tracing.strides import Strides
from sketch.tracing.tape.calls import Call
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, Form
from sketch.tracing.tape.lazy import LAZY, Lazy, LazyArray

# An estimate of the Python objects behind a step.
_STEP_BYTES = 1500
# An array of fewer bytes has them in its step's key.
_KEYED_BYTES = 4096
# In a key, each of these says what the next item is.
_VALUE, _NUMBER, _OTHER = object(), object(), object()
_PLAIN = frozenset([int, str, type(None), type(...)])
_BOUNDS = frozenset([int, type(None)])
_FLOATS = frozenset([float, np.float16, np.float32, np.float64])
_HASHED = frozenset(
    [bool, range, type, *(kind for x in KERNEL_TYPES for kind in (x.type, type(x)))]
).difference(_FLOATS)


class Input(NamedTuple):
    """An array that a stretch takes when it runs."""

    form: Form
    strides: Strides = None
    # As in `Elements`.
    loan: str | None = None
    # A snapshot is a copy of shared memory, so a write to it or a view of it would be wrong.
    is_snapshot: bool = False
    is_swapped: bool = False
    # An argument's name, which its workload shows.
    name: str | None = None


class Result(NamedTuple):
    """A value that a step makes."""

    kind: type[Lazy]
    form: Form
    # Where it lies in what the step's function returns.
    path: tuple[int, ...] = ()
    # The position of the operand that it is a view of.
    viewed: int | None = None


class Refusal(NamedTuple):
    """A call that has no kernel, as the class and the message of the error that says why."""

    kind: type[Exception]
    message: str


@dataclass(eq=False, slots=True)
class Step:
    """One call or input, after the steps that lead to it. A root of the tree is neither."""

    parent: Step | None = None
    input: Input | None = None
    call: Call | None = None
    # What NumPy runs for a view that this package's op makes, and otherwise `call`.
    numpy_call: Call | None = None
    # The numbers of the values that fill the call's slots, and the positions of those it writes.
    operands: tuple[int, ...] = ()
    written: tuple[int, ...] = ()
    results: tuple[Result, ...] = ()
    # What the call returns, with slots for its operands and then its results.
    returned: Any = None
    # Set where that is just one array, view or scalar.
    sole: Result | None = None
    # Whether it can raise for some data, and whether it can under an `np.errstate`.
    may_fail: bool = False
    may_trap: bool = False
    # Equal for steps that would be one kernel's code, whichever values and floats they take.
    kind: int = 0
    floats: tuple[Any, ...] = ()
    # If it may fail, the file and the line where it was first seen.
    place: tuple[str, int] | None = None

    # These are of the stretch up to here.
    value_count: int = 0
    length: int = 0
    # How many elements NumPy would pass over, and about how many milliseconds compiling would take.
    work: int = 0
    cost: int = 0
    # Whether it has an op that NumPy lacks, a step that may fail, or one that SciPy may redo.
    has_op: bool = False
    has_checks: bool = False
    has_redo: bool = False
    # Whether it meets an array or a type in the other byte order.
    has_swapped_bytes: bool = False
    # Equal for stretches that differ only in their floats.
    digest: int = 0

    # It tells this step from all others, and does not keep the tree alive.
    serial: int = field(default_factory=itertools.count().__next__)
    children: dict[Hashable, Step | Refusal] = field(default_factory=dict)
    # The ways to run the stretch that ends here, by the values that are wanted.
    endings: dict[Hashable, Any] = field(default_factory=dict)

    def next(self, digest: int) -> Step:
        """Returns a step after this one, with the stretch's totals so far. `digest` is its own."""
        step = Step(self, value_count=self.value_count, digest=hash((self.digest, digest)))
        step.length, step.work, step.cost = self.length, self.work, self.cost
        step.has_op, step.has_checks, step.has_redo = self.has_op, self.has_checks, self.has_redo
        step.has_swapped_bytes = self.has_swapped_bytes
        return step

    def path(self) -> list[Step]:
        """Returns the steps of the stretch that ends here, in order."""
        steps, step = [], self
        while step.parent is not None:
            steps.append(step)
            step = step.parent
        return steps[::-1]


class Tree:
    """A function's steps. Threads may share it, since a step does not change once it is added."""

    def __init__(self) -> None:
        self.first, self.later = Step(), Step(digest=1)
        self.nbytes = self._largest = 0
        self._blocks: set[int] = set()

    def add(self, parent: Step, key: Hashable, child: Step | Refusal) -> Any:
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
        waiting: list[Step | Refusal] = [self.first, self.later]
        self.first, self.later = Step(), Step(digest=1)
        self.nbytes, self._largest, self._blocks = 0, 0, set()
        while waiting:
            if isinstance(step := waiting.pop(), Step):
                children, step.children, step.endings = step.children, {}, {}
                waiting += list(children.values())


@dataclass(slots=True)
class Constant:
    """An argument that is compiled in: what tells it from others, and a copy that never changes."""

    key: Hashable
    value: Any

    @staticmethod
    def of(array: Array) -> Constant:
        form = array.shape, array.dtype, array.strides
        if array.nbytes < _KEYED_BYTES or not array.dtype.isnative:
            copy = array.copy("K")
            copy.flags.writeable = False
            return Constant((*form, array.tobytes()), copy)
        order = np.argsort(np.negative(np.abs(array.strides)), kind="stable")
        dense = array if array.flags.forc else array.transpose(order)
        node = shared_constant(dense)
        known = node.primitive.value  # type: ignore[union-attr]
        return Constant(
            (*form, node), known if dense is array else known.transpose(order.argsort())
        )


def extend_key(key: list[Any], values: Iterable[Any], stretch: object, operands: list[Any]) -> bool:
    """Adds what tells these arguments from others to `key`, and their tensors to `operands`.

    Returns False if one of them has first to be made a value of the stretch, or a `Constant`.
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
        elif kind in _FLOATS:
            # The text tells 0.0 from -0.0, and matches one NaN with another.
            key += kind, _NUMBER, each if each == each and each else repr(each)
        elif kind is slice:
            start, stop, step = each.start, each.stop, each.step
            if type(start) not in _BOUNDS or type(stop) not in _BOUNDS or type(step) not in _BOUNDS:
                return False
            key += slice, start, stop, step
        elif kind is tuple or kind is list:
            key += kind, len(each)
            if not extend_key(key, each, stretch, operands):
                return False
        elif kind in _HASHED:
            key += kind, _OTHER, each
        elif kind is Constant:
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
    return type(value) in _PLAIN or type(value) in _FLOATS or type(value) in _HASHED


def floats_of(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(item for tag, item in itertools.pairwise(key) if tag is _NUMBER)


def kind_of(key: tuple[Any, ...], operands: Iterable[Elements]) -> int:
    """Returns a hash of a step that leaves out its floats and the numbers of its values."""
    pairs = zip((None, *key), key, strict=False)
    kept = [item for tag, item in pairs if tag is not _VALUE and tag is not _NUMBER]
    return hash((*kept, *(each.form for each in operands)))
