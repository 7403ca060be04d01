"""A route: one way through a turn of a loop, as a straight list of operations on registers.

An argument of an operation is a register, a constant, or a tuple, list, dict or slice of those.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import DType, Shape
from sketch.tracing.strides import Strides, strides_of
from sketch.tracing.tape.journal import Line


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
        return ArrayForm(array.shape, array.dtype, strides, strides and array.strides)


@dataclass(eq=False, slots=True)
class Register:
    """A value that is only known when the turn runs."""

    number: int
    kind: type
    # What a number or a text was when the route was followed.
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

    def signature(self) -> Hashable:
        """Returns what is equal for routes that differ only in what their registers held."""
        parts: list[Any] = [
            (x.kind, x.form and (x.form.dtype, len(x.form.shape))) for x in self.registers
        ]
        for each in self.operations:
            if isinstance(each, Computation):
                call = each.function, each.arguments, each.keywords
                parts += _key_of(call), *(x.parent and x.parent.number for x in each.results)
            else:
                parts += each.text, _key_of(each.arguments)
        made: dict[int, int] = {}
        parts += [(x.text, _key_of(x.arguments, made)) for x in (*self.effects, *self.prints)]
        return tuple(parts)


def _key_of(argument: Any, made: dict[int, int] | None = None) -> Hashable:
    """`made` numbers the lists and dicts by id, where it matters which are the same object."""
    kind = type(argument)
    if kind is Register:
        return Register, argument.number
    if kind is Itself:
        return Itself, id(argument.value)
    if (parts := parts_of(argument)) is None:
        is_number = issubclass(kind, float | complex | range | np.generic)
        return kind, repr(argument) if is_number else argument
    is_named = made is not None and kind in (list, dict)
    name = made.setdefault(id(argument), len(made)) if made is not None and is_named else None
    keys = _key_of(tuple(argument)) if kind is dict else None
    return kind, name, keys, *[_key_of(each, made) for each in parts]


def parts_of(nest: Any) -> Any:
    """Returns the items of a tuple, list, dict or slice, and None for anything else."""
    if isinstance(nest, tuple | list):
        return nest
    if type(nest) is slice:
        return nest.start, nest.stop, nest.step
    return nest.values() if type(nest) is dict else None


def mapped(nest: Any, leaf: Callable[[Any], Any]) -> Any:
    """Returns a copy of a nest, with `leaf(item)` for each item that is no nest."""
    if (parts := parts_of(nest)) is None:
        return leaf(nest)
    return rebuilt(nest, [mapped(each, leaf) for each in parts])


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
