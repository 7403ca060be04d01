"""Finds what code without hooks could reach, and so whether it can do without them."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Mapping
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

from numpy import ndarray

from sketch.imaging.filter import Filter
from sketch.ops.base import Op
from sketch.tracing.interception.callees import FOLLOWED, origin_of_class, origin_of_function
from sketch.tracing.interception.rewriting import METHODS_OF_TENSORS, is_rewritten, original_of
from sketch.tracing.proof import Wrapper
from sketch.tracing.proof.libraries import IMMUTABLE
from sketch.tracing.tape.context import is_installed
from sketch.tracing.tape.lazy import LAZY, Lazy

_LEAVES = frozenset(kind for kind in IMMUTABLE if not issubclass(kind, Op))


class Reach:
    """All that some values lead to, and the globals that the code among them names."""

    def __init__(self, most: float) -> None:
        """It gives up after looking at `most` objects."""
        # Whether it found something that needs hooks, such as an op, or gave up.
        self.needs_hooks = False
        self.may_print = False
        # The tensors, the objects that hold them directly, and the functions that have hooks.
        self.tensors: list[Lazy] = []
        self.holders: list[Any] = []
        self.rewritten: list[FunctionType] = []
        self._left = most
        self._seen: dict[int, object] = {}
        self._waiting: list[Any] = []

    def of(self, values: Iterable[Any]) -> Reach:
        self._waiting += values
        while self._waiting and not self.needs_hooks:
            value = self._waiting.pop()
            if type(value) not in _LEAVES and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._left -= 1
                self._visit(value)
                self.needs_hooks |= self._left < 0
        self._seen.clear()
        self._waiting.clear()
        return self

    def add_names(self, names: Iterable[str], scope: Mapping[str, Any]) -> None:
        """Adds what code may reach that has those names for its globals and attributes."""
        names = set(names)
        self.needs_hooks |= not names.isdisjoint(METHODS_OF_TENSORS)
        self.may_print |= "print" in names
        # Code may also import a module by name.
        found = [scope.get(name) or sys.modules.get(name) for name in names if name not in scope]
        found += [scope[name] for name in names if name in scope]
        modules = set[int]()
        for value in found:
            if type(value) is not ModuleType:
                self._waiting.append(value)
            elif id(value) not in modules and _may_hold_ops(value):
                modules.add(id(value))
                found += [vars(value)[name] for name in names if name in vars(value)]

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind in LAZY:
            self.tensors.append(value)
            self.needs_hooks |= bool(value._elements.form.layout or value._elements.form.is_torch)
        elif issubclass(value if issubclass(kind, type) else kind, Op):
            self.needs_hooks |= not issubclass(kind, Filter)
        elif kind is FunctionType:
            self._visit_function(value)
        elif issubclass(kind, type):
            bases = (each for each in value.__mro__ if origin_of_class(each) in FOLLOWED)
            self._waiting += [item for each in bases for item in vars(each).values()]
        elif kind is ndarray:
            self._waiting += value.flat if value.dtype == object else ()
        elif not issubclass(kind, ModuleType | Wrapper):
            self.needs_hooks |= kind is GeneratorType and is_rewritten(value.gi_code)
            parts = gc.get_referents(value)
            self._left -= len(parts) / 16
            kinds = set(map(type, parts))
            self.holders += [] if LAZY.isdisjoint(kinds) else [value]
            self._waiting += [] if _LEAVES.issuperset(kinds) else parts

    def _visit_function(self, function: FunctionType) -> None:
        self._waiting += function.__closure__, function.__defaults__, function.__kwdefaults__
        code = original_of(function.__code__)
        if is_rewritten(function.__code__):
            self.rewritten.append(function)
            self.needs_hooks |= is_rewritten(code)
        if origin_of_function(function) in FOLLOWED:
            self._waiting.append(vars(function))
            self.add_names(names_in([code]), function.__globals__)


def names_in(constants: Iterable[Any]) -> list[str]:
    """Returns the names of globals and attributes in the code among the constants."""
    codes = [each for each in constants if type(each) is CodeType]
    return [name for code in codes for name in (*code.co_names, *names_in(code.co_consts))]


def _may_hold_ops(module: ModuleType) -> bool:
    package, path = module.__name__.partition(".")[0], vars(module).get("__file__") or ""
    return package == "sketch" or not (package in sys.stdlib_module_names or is_installed(path))
