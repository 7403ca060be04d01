"""Notices when something that a traced function can read has changed since it was traced.

A trace bakes in globals, closure cells, defaults, attributes and captured arrays. They are found
by following the names in the function's bytecode, through the user's own functions and objects.
"""

from __future__ import annotations

import dis
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.graph import Array
from sketch.native.arguments import shared_view
from sketch.tracing.signatures import SCALARS

_MISSING = object()
# Python calls these without naming them.
_IMPLICIT_NAMES = ("__call__", "__getitem__", "__getattr__", "__wrapped__")
# A string constant may be on its way to `getattr`.
_NAMING_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "LOAD_CONST")


class Watch:
    """The present values of everything that `function` and its fixed arguments lead to."""

    def __init__(self, function: Callable[..., Any], arguments: Iterable[object]) -> None:
        search = _Search(function)
        search.run([function, *arguments])
        self._places = search.places
        self._arrays = [(array, bytearray(array.tobytes())) for array in search.arrays]

    def ignore_changes_so_far(self) -> None:
        """What the function itself changes, such as a counter or a log, is no reason to retrace."""
        self._places = [(read, value) for read, value in self._places if _still_is(read, value)]
        self._arrays = [(array, saved) for array, saved in self._arrays if _holds(array, saved)]

    def is_current(self) -> bool:
        try:
            for read, value in self._places:
                if read() is not value and not _still_is(read, value):
                    return False
        except IndexError:
            return False
        return not self._arrays or all(_holds(array, saved) for array, saved in self._arrays)


def _still_is(read: Callable[[], object], value: object) -> bool:
    try:
        now = read()
    except IndexError:
        return False
    if now is value:
        return True
    is_comparable = type(now) is type(value) and isinstance(value, (*SCALARS, frozenset))
    # The text tells 0.0 from -0.0, and matches one NaN with another.
    return is_comparable and (repr(now) == repr(value) if type(now) is not int else now == value)


def _holds(array: Array, saved: bytearray) -> bool:
    # A bytearray compares itself with any contiguous buffer by memcmp, without a copy.
    return saved.__eq__(array if array.flags.c_contiguous else array.tobytes()) is True


def _can_change(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return True
        array = array.base
    return False


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """The globals that `code` reads, the modules that it imports, and what may be attributes."""
    read, imported, attributes = set(), set(), set()
    for instruction in _instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            read.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            imported.add(instruction.argval)
        elif instruction.opname in _NAMING_AN_ATTRIBUTE and isinstance(instruction.argval, str):
            attributes.add(instruction.argval)
    return frozenset(read), frozenset(imported), frozenset(attributes)


def _package_of(module_name: object) -> str:
    return str(module_name).partition(".")[0]


class _Search:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.places: list[tuple[Callable[[], object], object]] = []
        self.arrays: list[Array] = []
        self._own_package = _package_of(getattr(function, "__module__", ""))
        self._waiting: list[object] = []
        self._seen: dict[int, object] = {}
        self._names = set(_IMPLICIT_NAMES)
        # Objects with attributes, each with the names that were already looked up on it.
        self._owners: list[tuple[Any, set[str]]] = []

    def run(self, roots: Iterable[object]) -> None:
        self._waiting.extend(roots)
        while self._waiting:
            while self._waiting:
                value = self._waiting.pop()
                if not isinstance(value, SCALARS) and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value)
            # Any function found may name an attribute of any object found.
            for owner, looked_up in self._owners:
                for name in self._names - looked_up:
                    self._look_up(owner, name)
                looked_up |= self._names

    def _watch(self, read: Callable[..., object], *arguments: object) -> None:
        value = read(*arguments)
        self._waiting.append(value)
        if isinstance(value, type):
            self._waiting.append(inspect.getattr_static(value, "__init__"))
        # Nobody rebinds `np`, and each place adds to the time of every call.
        if not (isinstance(value, types.ModuleType) and self._is_library(value.__name__)):
            self.places.append((partial(read, *arguments), value))

    def _is_library(self, module_name: object) -> bool:
        package = _package_of(module_name)
        if package == self._own_package:
            return False
        file = str(getattr(sys.modules.get(package), "__file__", ""))
        is_installed = "site-packages" in file or "dist-packages" in file
        return is_installed or package == "sketch" or package in sys.stdlib_module_names

    def _visit(self, value: Any) -> None:
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, types.MethodType):
            self._waiting += [value.__func__, value.__self__]
        elif isinstance(value, partial):
            self._waiting += [value.func, value.args, value.keywords]
        elif isinstance(value, property):
            self._waiting.append(value.fget)
        elif isinstance(value, staticmethod | classmethod):
            self._waiting.append(value.__func__)
        elif isinstance(value, types.ModuleType | type):
            name = value.__module__ if isinstance(value, type) else value.__name__
            if not self._is_library(name):
                self._owners.append((value, set()))
                self._waiting += getattr(value, "__bases__", ())
        else:
            self._visit_contents(value)
            self._owners.append((value, set()))
            self._waiting.append(type(value))

    def _visit_function(self, function: types.FunctionType) -> None:
        self._owners.append((function, set()))
        if self._is_library(function.__globals__.get("__name__")):
            return
        read, imported, attributes = _names_in(function.__code__)
        self._names |= attributes
        self._waiting += map(sys.modules.get, imported)
        self._waiting += [function.__defaults__, function.__kwdefaults__]
        for name in read & function.__globals__.keys():
            self._watch(function.__globals__.get, name, _MISSING)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The cell is not filled yet.
                self._watch(getattr, cell, "cell_contents", _MISSING)

    def _visit_contents(self, value: Any) -> None:
        if isinstance(value, tuple | frozenset):
            self._waiting += value
        elif isinstance(value, set):
            self._watch(frozenset, value)
        elif isinstance(value, list):
            self._watch(len, value)
            for index in range(len(value)):
                self._watch(operator.getitem, value, index)
        elif isinstance(value, dict):
            self._watch(len, value)
            for key in list(value):
                self._watch(value.get, key, _MISSING)
        else:
            with suppress(ValidationError):
                array = shared_view(value, "a captured array")
                if array is not None and _can_change(array) and array.dtype.kind in "biuf":
                    self.arrays.append(array)

    def _look_up(self, owner: Any, name: str) -> None:
        """Reads only what is stored, so that no property or `__getattr__` runs."""
        if inspect.ismemberdescriptor(getattr(type(owner), name, None)):
            if not isinstance(owner, type | types.FunctionType | types.ModuleType):
                self._watch(getattr, owner, name, _MISSING)
            return
        stored = getattr(owner, "__dict__", {})
        inherited = getattr(type(owner), name, _MISSING)
        # An instance may later get a value of its own for one that it now takes from its class.
        if name in stored or isinstance(inherited, SCALARS):
            self._watch(stored.get, name, _MISSING)
