"""A route: one way through a turn of a loop, as a straight list of operations on registers.

An argument of an operation is a register, a constant, or a tuple, list, dict or slice of those.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import DType, Shape
from sketch.tracing.strides import Strides, strides_of
from sketch.tracing.tape.costs import work_of_pass
from sketch.tracing.tape.journal import Line

_NESTS = (tuple, list, dict, slice)


class NoRoute(Exception):
    """Says why a turn cannot be replayed."""


class ArrayForm(NamedTuple):
    shape: Shape
    dtype: DType
    strides: Strides
    # As NumPy gives them, or None for a row-major array.
    byte_strides: tuple[int, ...] | None

    @staticmethod
    def of(array: Any) -> ArrayForm:
        strides = strides_of(array)
        return ArrayForm(array.shape, array.dtype, strides, array.strides if strides else None)


@dataclass(eq=False, slots=True)
class Register:
    """A value that is only known when the turn runs."""

    number: int
    kind: type
    # What a number or a text was when the route was followed, or a random generator's algorithm.
    scalar: Any = None
    form: ArrayForm | None = None
    # For a view, the array that it is taken from and the computation that takes it.
    parent: Register | None = None
    recipe: Computation | None = None
    # Whether it is an array that was there before the turn.
    is_outside: bool = False
    # Whether the turn has asked for its shape, which the route then takes for granted.
    is_measured: bool = False

    @property
    def root(self) -> Register:
        return self if self.parent is None else self.parent.root

    def measure(self) -> None:
        """Notes that the route takes its shape for granted, and so that of the array it views."""
        self.is_measured = self.root.is_measured = True

    @property
    def size(self) -> int:
        return math.prod(self.form.shape) if self.form else 1


@dataclass(frozen=True, eq=False, slots=True)
class Itself:
    """An object as an argument, which would otherwise be taken for a nest of arguments."""

    value: Any


class Load(NamedTuple):
    """Reads from one of Python's objects. `text` has a field for each argument."""

    text: str
    arguments: tuple[Any, ...]
    result: Register


class Check(NamedTuple):
    """A condition that the route holds under."""

    text: str
    arguments: tuple[Any, ...]


@dataclass(eq=False, slots=True)
class Computation:
    """A call that changes nothing but its `target`, or else draws from a random generator."""

    function: Any
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]
    line: Line
    # The registers among its arguments.
    operands: tuple[Register, ...]
    target: Register | None = None
    # How many elements of the target it writes.
    written: int = 0
    is_draw: bool = False
    results: tuple[Register, ...] = ()
    # Whether the call returns its results in a tuple or a list.
    is_several: bool = False

    @property
    def is_view(self) -> bool:
        return any(each.parent is not None for each in self.results)

    @property
    def arrays(self) -> list[Register]:
        return [each for each in (*self.operands, *self.results) if each.form is not None]

    @property
    def work(self) -> int:
        """About how many elements NumPy passes over."""
        if self.function is operator.getitem:
            return self.results[0].size
        return self.written or work_of_pass([x.form.shape for x in self.arrays if x.form])


class Effect(NamedTuple):
    """A statement that is put off until every check has held."""

    text: str
    arguments: tuple[Any, ...]


Operation = Load | Check | Computation


@dataclass
class Route:
    operations: list[Operation] = field(default_factory=list)
    registers: list[Register] = field(default_factory=list)
    # The stores into variables and objects, and then what is printed.
    effects: list[Effect] = field(default_factory=list)
    prints: list[Effect] = field(default_factory=list)

    def signature(self) -> Signature:
        made: dict[int, int] = {}
        effects = [(x.text, key_of(x.arguments, made)) for x in (*self.effects, *self.prints)]
        return Signature(tuple(map(_key_of_operation, self.operations)), tuple(effects))


class Signature(NamedTuple):
    """What is equal for routes that differ only in their numbers and in their arrays' shapes."""

    operations: tuple[Hashable, ...]
    effects: tuple[Hashable, ...]

    def departure_from(self, other: Signature) -> int:
        """Returns the place of its first operation that the other route lacks."""
        pairs = zip(self.operations, other.operations, strict=False)
        return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _key_of_operation(operation: Operation) -> Hashable:
    if isinstance(operation, Check):
        return operation.text, key_of(operation.arguments)
    if isinstance(operation, Load):
        return operation.text, key_of(operation.arguments), _type_of(operation.result)
    call = operation.function, key_of(operation.arguments), key_of(operation.keywords or None)
    return *call, *map(_type_of, operation.results)


def _type_of(register: Register) -> Hashable:
    form, parent = register.form, register.parent
    return register.kind, form and (form.dtype, len(form.shape)), parent and parent.number


def key_of(argument: Any, made: dict[int, int] | None = None) -> Hashable:
    """Returns what is equal for equal arguments.

    `made` numbers the lists and dicts by id, where it matters which are the same object.
    """
    kind: Any = type(argument)
    if kind is Register:
        return Register, argument.number
    if kind is Itself:
        return Itself, id(argument.value)
    if (parts := parts_of(argument)) is None:
        is_number = issubclass(kind, float | complex | range | np.generic)
        return kind, repr(argument) if is_number else argument
    is_named = made is not None and kind in (list, dict)
    name = made.setdefault(id(argument), len(made)) if made is not None and is_named else None
    keys = key_of(tuple(argument)) if kind is dict else None
    return kind, name, keys, *[key_of(each, made) for each in parts]


def parts_of(nest: Any) -> Any:
    """Returns the items of a tuple, list, dict or slice, and None for anything else."""
    if isinstance(nest, tuple | list):
        return nest
    if type(nest) is slice:
        return nest.start, nest.stop, nest.step
    return nest.values() if type(nest) is dict else None


def mapped(nest: Any, leaf: Callable[[Any], Any]) -> Any:
    """Returns a copy of a nest, with `leaf(item)` for each item that is no nest."""
    if not isinstance(nest, _NESTS):
        return leaf(nest)
    parts = [mapped(x, leaf) if isinstance(x, _NESTS) else leaf(x) for x in parts_of(nest)]
    return parts if type(nest) is list else rebuilt(nest, parts)


def rebuilt(nest: Any, parts: list[Any]) -> Any:
    """Returns a nest like the given one that has those items."""
    kind = type(nest)
    if kind is dict:
        return dict(zip(nest, parts, strict=True))
    return slice(*parts) if kind is slice else getattr(kind, "_make", kind)(parts)


def registers_in(nest: Any) -> Iterator[Register]:
    if type(nest) is Register:
        yield nest
    else:
        for each in parts_of(nest) or ():
            yield from registers_in(each)
