"""Samples: the values of a turn that is being followed, and what its route checks of them.

While a turn is followed, a constant stands for itself, and so does a tuple, list, dict or slice
that the turn has made. Anything else is a sample.
"""

from __future__ import annotations

import functools
import keyword
import types
import weakref
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.imaging.filter import Filter
from sketch.tracing.interception import callees
from sketch.tracing.proof.libraries import is_scipys_filter
from sketch.tracing.replay.routes import (
    ArrayForm,
    Check,
    Itself,
    Load,
    NoRoute,
    Register,
    Route,
    mapped,
    parts_of,
)
from sketch.tracing.tape.calls import name_of

NUMBERS = frozenset(
    [bool, complex, float, int, *(np.dtype(code).type for code in "?bhilqBHILQefdgFDG")]
)
SCALARS = NUMBERS | {bytes, str}
# These never change, and a route holds for just one of each.
_CONSTANTS = (type, types.EllipsisType, types.ModuleType, types.NoneType, range, np.dtype,
              np.finfo, np.iinfo, np.ufunc, type(np.sum))  # fmt: skip
# A turn may change these, so the route has to know which of them are the same object.
_MUTABLE = (dict, list, types.CellType)
_UNCHANGING = (functools.partial, tuple, types.FunctionType, types.MethodType,
               types.BuiltinFunctionType, classmethod, property, staticmethod)  # fmt: skip
_OF_NAMED_TUPLES = (
    "__annotate__",
    "__annotate_func__",
    "__getnewargs__",
    "__replace__",
    "__repr__",
)
TWISTER = "MT19937"
_GENERATORS = ("Generator", "RandomState")


class Sample:
    """A register, with the value that it has in this turn."""

    __slots__ = ("__weakref__", "register", "value")

    def __init__(self, register: Register, value: Any) -> None:
        self.register, self.value = register, value


def kind_of(held: Any) -> type:
    """Returns the type that the program would see."""
    return held.register.kind if type(held) is Sample else type(held)


def is_constant(value: Any) -> bool:
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return type(value.__self__) in (types.ModuleType, types.NoneType, np.ufunc)
    if kind is types.FunctionType:
        return callees.is_numpys_step(value) or is_scipys_filter(value)
    return issubclass(kind, (*_CONSTANTS, Filter))


def as_argument(nest: Any) -> Any:
    """Returns a copy of a nest with a register for each sample."""
    return mapped(nest, register_or_constant)


def register_or_constant(held: Any) -> Any:
    if type(held) is Sample:
        return held.register
    if type(held) in SCALARS or type(held) is Itself or is_constant(held):
        return held
    raise NoRoute("it keeps a function or an iterator that it has made")


def dotted(name: str) -> str:
    """Returns the text that reads an attribute of the first argument."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise NoRoute("an attribute's name is no identifier")
    return "{0}." + name


def equality(scalar: Any) -> str:
    """Returns the text of a check that the first argument is the second, which is `scalar`."""
    is_exact = type(scalar) in (bool, bytes, int, str)
    if is_exact or (scalar == scalar and scalar.real and not scalar.imag):
        return "{0} == {1}"
    # The text tells 0.0 from -0.0, and matches one NaN with another.
    return "repr({0}) == repr({1})"


class Samples:
    """The route of a turn so far, and the objects that it has met."""

    def __init__(self) -> None:
        self.route = Route()
        # The arrays and the objects that can change, by id.
        self.met: dict[int, Sample] = {}
        # The scalars whose values are checked, and the objects that are the same in every turn.
        self._fixed: set[Register] = set()
        self._pinned: set[Register] = set()
        self._samples: list[weakref.ref[Sample]] = []

    def let_go(self) -> None:
        """Empties every sample. The tape goes by counts of references, so none may linger."""
        for reference in self._samples:
            if (sample := reference()) is not None:
                sample.value = None

    def sample(self, value: Any) -> Sample:
        register = Register(len(self.route.registers), type(value))
        self.route.registers.append(register)
        if type(value) in SCALARS:
            register.scalar = value
        elif is_generator(type(value)):
            is_legacy = type(value).__name__ == "RandomState"
            register.scalar = TWISTER if is_legacy else type(value.bit_generator).__name__
        elif type(value) is ndarray:
            if value.dtype.kind not in "biufc" or not value.dtype.isnative:
                raise NoRoute(f"it has an array of {value.dtype}")
            register.form = ArrayForm.of(value)
        self._samples.append(weakref.ref(sample := Sample(register, value)))
        return sample

    def check(self, text: str, *arguments: Any) -> None:
        self.route.operations.append(Check(text, as_argument(arguments)))

    def load(self, value: Any, text: str, *arguments: Any) -> Any:
        """Notes that the expression gives `value` now, and returns what stands for that."""
        kind, count = type(value), len(arguments)
        if is_constant(value):
            self.check(f"{text} is {{{count}}}", *arguments, value)
            return value
        if (known := self.met.get(id(value))) is not None:
            self.check(f"id({text}) == id({{{count}}})", *arguments, known)
            return known
        sample = self.sample(value)
        self.route.operations.append(Load(text, as_argument(arguments), sample.register))
        if kind is slice:
            names = ("start", "stop", "step")
            return slice(*[self.load(getattr(value, x), dotted(x), sample) for x in names])
        if kind not in SCALARS and not _is_unchanging(kind):
            if kind is not ndarray and kind not in _MUTABLE and not is_instance(kind):
                raise NoRoute(f"it uses a {name_of(kind)}")
            sample.register.is_outside = kind is ndarray
            self.met[id(value)] = sample
        return sample

    def outside(self, holder: Any) -> Any:
        """Returns the sample of an object that is the same in every turn, such as the globals."""
        known = self.met.get(id(holder))
        if known is None or known.register not in self._pinned:
            known = self.load(holder, "{0}", Itself(holder))
            self._pinned.add(known.register)
        return known

    def fixed(self, held: Any) -> Any:
        """Returns a scalar or a nest of them as constants, and has the route check their values."""
        if type(held) is not Sample:
            return held if parts_of(held) is None else mapped(held, self.fixed)
        if held.register.kind not in SCALARS:
            raise NoRoute(f"Python needs the contents of a {name_of(held.register.kind)}")
        if held.register not in self._fixed:
            self._fixed.add(held.register)
            self.check(equality(held.value), held, held.value)
        return held.value


def _is_unchanging(kind: type) -> bool:
    return kind in _UNCHANGING or is_named_tuple(kind)


def is_named_tuple(kind: type) -> bool:
    """Whether it is a named tuple whose class gives it no operators of its own."""
    if kind.__bases__ != (tuple,) or "_fields" not in vars(kind):
        return False
    methods = (name for name, each in vars(kind).items() if type(each) is types.FunctionType)
    return all(name in _OF_NAMED_TUPLES for name in methods if name.startswith("__"))


def is_generator(kind: type) -> bool:
    """Whether it is one of NumPy's random generators. It goes by name, to import nothing."""
    return kind.__module__.startswith("numpy.random") and kind.__name__ in _GENERATORS


def is_instance(kind: type) -> bool:
    """Whether its objects are random generators, or keep all their state in plain attributes."""
    if kind is types.SimpleNamespace or is_generator(kind):
        return True
    bases = (each for each in kind.__mro__ if each.__module__ not in ("abc", "typing"))
    is_plain = all(x is object or callees.origin_of_class(x) in callees.FOLLOWED for x in bases)
    return is_plain and kind.__getattribute__ is object.__getattribute__  # type: ignore[comparison-overlap]
