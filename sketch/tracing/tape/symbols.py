"""Stand-ins for a call's floats, which show whether those reach nothing but steps on arrays.

A *symbol* allows arithmetic, and can be the number of a step that takes any number alike. Whatever
else asks for its value or its type ends the run, which then proves nothing. So does an error, since
code with a handler gets no symbols.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from sketch.tracing.tape.context import errstate
from sketch.tracing.tape.lazy import LAZY
from sketch.tracing.tape.steps import BLANKS
from sketch.tracing.tape.stream import Stream

# Every type of float holds these exactly.
_TELLTALES = range(1025, 2048, 2)
_MOST_VALUES = 256
_ARITHMETIC = ("add", "floordiv", "mod", "mul", "pow", "sub", "truediv")
_COMPARISONS = ("ge", "gt", "le", "lt")
_ASKING = ("array", "bool", "complex", "eq", "float", "format", "getattr", "hash", "index", "int",
           "ne", "reduce_ex", "repr", "round", "str")  # fmt: skip

# A function, and the places of its operands among the values before its own.
Operation = tuple[Callable[..., Any], tuple[int, ...]]


class Asked(Exception):
    """The function has used a float for more than arithmetic and steps."""


class Symbol:
    __slots__ = ("place", "symbols")
    # So that NumPy's scalars leave an operator to it.
    __array_ufunc__ = None

    def __init__(self, symbols: Symbols, place: int) -> None:
        self.symbols, self.place = symbols, place

    def __neg__(self) -> Symbol:
        return self.symbols.computed(operator.neg, self)

    def __abs__(self) -> Symbol:
        return self.symbols.computed(abs, self)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        self.symbols.refuse()

    # `isinstance` asks for this.
    __class__ = property(refuse)


def _operator(name: str, is_reflected: bool = False) -> Any:
    function = getattr(operator, name)

    def method(self: Symbol, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        if type(other) in LAZY:
            return self.symbols.recorded(function, operands)
        if name in _COMPARISONS or not (type(other) is Symbol or type(other) in BLANKS):
            self.refuse()
        return self.symbols.computed(function, *operands)

    return method


for _name in (*_ARITHMETIC, *_COMPARISONS):
    setattr(Symbol, f"__{_name}__", _operator(_name))
for _name in _ARITHMETIC:
    setattr(Symbol, f"__r{_name}__", _operator(_name, is_reflected=True))
for _name in _ASKING:
    setattr(Symbol, f"__{_name}__", Symbol.refuse)


class Symbols:
    """The symbols of one run, and the arithmetic that leads from the first ones to the others."""

    def __init__(self, tape: Stream, floats: Sequence[Any], taken: Sequence[Any]) -> None:
        """A call with those `floats` has given its steps the `taken` numbers."""
        self._tape, self._errstate = tape, errstate()
        self.given = [Symbol(self, place) for place in range(len(floats))]
        # For each later value, the operation that makes it or else the constant that it is.
        self.program: list[Operation | Any] = []
        self._values = list(floats)
        self._known: dict[Any, Symbol] = {}
        self._unused = itertools.filterfalse(taken.__contains__, _TELLTALES)
        # A step gets a telltale number in place of a symbol. These are by the symbols' places.
        self.telltales: dict[int, Any] = {}

    def refuse(self) -> NoReturn:
        """The tape keeps the failure, so no handler in the function can hide it."""
        self._tape.fail(Asked())

    def computed(self, function: Callable[..., Any], *operands: Any) -> Symbol:
        places = tuple(self._symbol_of(each).place for each in operands)
        if (known := self._known.get(operation := (function, places))) is not None:
            return known
        # The program will run outside the function, and so outside its errstate.
        try:
            value = function(*(self._values[n] for n in places))
        except Exception:
            value = None
        return self._add(operation, operation, value if errstate() is self._errstate else None)

    def _symbol_of(self, number: Any) -> Symbol:
        if type(number) is Symbol:
            return number
        known = self._known.get(key := (type(number), repr(number)))
        return self._add(key, number, number) if known is None else known

    def _add(self, key: Any, line: Any, value: Any) -> Symbol:
        if len(self._values) >= _MOST_VALUES or type(value) not in BLANKS:
            self.refuse()
        symbol = self._known[key] = Symbol(self, len(self._values))
        self._values.append(value)
        self.program.append(line)
        return symbol

    def _telltale(self, symbol: Symbol) -> Any:
        if symbol.place not in self.telltales:
            if (number := next(self._unused, None)) is None:
                self.refuse()
            self.telltales[symbol.place] = type(self._values[symbol.place])(number)
        return self.telltales[symbol.place]

    def recorded(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Makes a call with symbols among its arguments, which have to become a step's numbers."""
        tape, draft = self._tape, self._tape.draft
        told = [self._telltale(each) for each in arguments if type(each) is Symbol]
        given = [self._telltale(each) if type(each) is Symbol else each for each in arguments]
        count, result = len(draft.numbers), function(*given)
        if tape.draft is not draft or any(each not in draft.numbers[count:] for each in told):
            self.refuse()
        return result


def evaluated(program: Sequence[Operation | Any], floats: Sequence[Any]) -> list[Any]:
    """Returns every value of a program for other floats. It raises what the function would."""
    values = list(floats)
    for line in program:
        values.append(line[0](*[values[n] for n in line[1]]) if type(line) is tuple else line)
    return values
