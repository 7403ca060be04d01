"""Finds everything that a function can read, and builds the guard that it is unchanged.

The search follows each path in the code for as long as it runs through plainly stored values.
Where it ends, the value *escapes*: the code may do anything with it. So all that an escaped
container holds is guarded, and so is each attribute of an escaped object that any code found
names. Whatever the search does not understand ends it with a Doubt.
"""

from __future__ import annotations

import abc
import enum
import importlib.util
import inspect
import sys
import types
import typing
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sketch.ops.base import Op, Recordable
from sketch.tracing.interception.rewriting import is_rewritten, original_of
from sketch.tracing.proof import libraries
from sketch.tracing.proof.bytecode import TESTED, Item, Path, Paths, Reads, reads_of, spelled
from sketch.tracing.proof.contents import keep_contents, keep_form, length_of
from sketch.tracing.proof.guards import Guard
from sketch.tracing.proof.libraries import is_readable

# Its position or keyword, if it is passed directly; a label; and its value.
Argument = tuple[int | str | None, str, object]

_MISSING = object()
_HIGHEST_COST = 100_000
_CONSTRUCTORS = ("__new__", "__init__")
# The special methods that an object which exists already does not run.
_MAKING_HOOKS = (*_CONSTRUCTORS, "__post_init__", "__init_subclass__", "__set_name__")
_NATIVE_FUNCTIONS = (types.BuiltinFunctionType, types.MethodWrapperType, np.ufunc, type(np.sum))
_NATIVE_METHODS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
)


class Doubt(Exception):
    """Says which value stands in the way of proof."""


class TooCostly(Doubt):
    """Proof would take longer than tracing again."""


class Wrapper:
    """A callable of this package that does nothing but what its function does."""

    _function: Callable[..., Any]


_IDENTITY = frozenset(["id", "is_", "is_not"])


def guard_for(function: Callable[..., Any], arguments: Iterable[Argument]) -> Guard:
    """`arguments` are those that are neither arrays nor plain numbers. Raises a Doubt."""
    with _doubting():
        return _searched(_ReadSearch(), function, arguments)


def guard_for_turn(
    reads: Reads, frame: types.FrameType, variables: Mapping[str, object]
) -> tuple[Guard, list[Any]]:
    """Returns the guard for what a loop in the frame `reads`, and the tensors that it can reach.

    It leaves out the frame's `variables` themselves, and the tensors' elements. Raises a Doubt.
    """
    search = _ReadSearch()
    search.tensors = tensors = list[Any]()
    with _doubting():
        search.follow_code(reads, frame.f_globals, frame.f_builtins, frame.f_code.co_name)
        for name, value in variables.items():
            search.follow_variable(value, reads, name)
        return search.finish(), tensors


@contextmanager
def _doubting() -> Iterator[None]:
    try:
        yield
    except Doubt:
        raise
    except Exception as error:
        # Looking at an object can run its code, as with a proxy.
        raise Doubt(f"looking at what it reads raised {error!r}") from None


def _searched(search: _ReadSearch, function: Any, arguments: Iterable[Argument]) -> Guard:
    bound: dict[str, object] = {}
    first = 0
    if type(function) is types.MethodType and is_readable(function.__func__):
        arguments = [(-1, "self", function.__self__), *arguments]
        function, first = function.__func__, 1
    positional, named = _parameters(function.__code__) if is_readable(function) else ((), ())
    for key, label, value in arguments:
        if isinstance(key, int) and key + first < len(positional):
            bound[positional[key + first]] = value
        elif key in named:
            bound[str(key)] = value
        else:
            search.escape(value, label)
    if is_readable(function):
        search.read(function, bound)
    else:
        search.escape(function, "the function")
    return search.finish()


def _parameters(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those that can be passed by position, and by name."""
    named = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    return code.co_varnames[: code.co_argcount], named


def _stores_plainly(owner: Any) -> bool:
    """Whether reading an attribute of `owner` is the usual look-up."""
    if issubclass(type(owner), type):
        return "__getattribute__" not in vars(type(owner)) or type(owner) is type
    return all(
        "__getattribute__" not in vars(base)
        if libraries.is_users(base)
        else base in libraries.BARE_CLASSES or libraries.is_namespace(base)
        for base in type(owner).__mro__
    )


@dataclass
class _Namespace:
    """The attributes of an escaped object or class."""

    label: str
    values: Mapping[str, Any]
    is_class: bool
    followed: set[tuple[str, Path]] = field(default_factory=set)


class _ReadSearch:
    def __init__(self) -> None:
        self._guard = Guard()
        self._waiting: deque[tuple[Any, Path, str]] = deque()
        self._seen: dict[object, object] = {}
        self._namespaces: list[_Namespace] = []
        self._attributes: Paths = defaultdict(set)
        self._attributes.update({name: {()} for name in libraries.IMPLICIT_ATTRIBUTES})
        self._stored_attributes: set[str] = set()
        # A way in which some code reads attributes without naming them, and an object with some.
        self._reflection: str | None = None
        self._first_owner: str | None = None
        # Doubts that arise only if some code names one of these attributes.
        self._dormant: list[tuple[set[str], Doubt]] = []
        # If it is a list, the tensors that are found go there, and raise no doubt.
        self.tensors: list[Any] | None = None

    def finish(self) -> Guard:
        while True:
            while self._waiting:
                self._step(*self._waiting.popleft())
            # Any code found may name an attribute of any object that has escaped.
            for namespace in list(self._namespaces):
                self._look_into(namespace)
            if not self._waiting:
                break
        if not libraries.ANNOTATIONS.isdisjoint(self._attributes):
            raise Doubt("it reads annotations, which are not checked for changes")
        for names, doubt in self._dormant:
            if self._reflection or not names.isdisjoint(self._attributes):
                raise doubt
        if self._reflection and self._first_owner:
            raise Doubt(f"`{self._first_owner}` may be read through {self._reflection}")
        for namespace in self._namespaces:
            self._keep_absent(namespace)
        return self._guard

    def _is_new(self, key: object, kept: object) -> bool:
        """`kept` stays alive, so that an id in the key is not used again."""
        is_new = key not in self._seen
        self._seen[key] = kept
        return is_new

    # Code.

    def read(self, function: Any, bound: Mapping[str, object], label: str = "") -> None:
        """Follows the paths in a function, some of whose parameters have known values."""
        if not self._is_new((id(function), *bound, *map(id, bound.values())), (function, bound)):
            return
        code, label = function.__code__, label or function.__name__
        reads, guard, name = reads_of(original_of(code)), self._guard, self._guard.name(function)
        guard.keep(f"{name}.__code__", code, label)
        for part in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, part):
                self._keep(f"{name}.{part}", defaults, [()], f"{label}.{part}")
        if reads.may_have_effects and code.co_name not in _MAKING_HOOKS and not is_rewritten(code):
            guard.with_effects[id(code)] = label
        self.follow_code(reads, function.__globals__, function.__builtins__, label)
        for parameter, value in bound.items():
            self.follow_variable(value, reads, parameter)
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            is_for_super = variable == "__class__" and "super" in reads.globals
            if variable in reads.locals and not is_for_super:
                self._keep_cell(cell, reads.locals[variable], variable)

    def follow_code(
        self, reads: Reads, names: Mapping[str, Any], builtins: Mapping[str, Any], label: str
    ) -> None:
        """Follows the paths that start at anything but a variable. `names` are the globals."""
        for attribute, paths in reads.attributes.items():
            self._attributes[attribute] |= paths
        self._stored_attributes |= reads.stored_attributes
        if "__class__" in reads.attributes or "type" in reads.globals:
            self._name_constructors()
        for attribute in libraries.REFLECTIVE_ATTRIBUTES.intersection(reads.attributes):
            self._reflection = attribute
        if "isinstance" in reads.globals and "isinstance" in names:
            raise Doubt(f"`{label}` has an `isinstance` of its own")
        if reads.matches_classes:
            self._reflection = "a class pattern"
        names_identity = not _IDENTITY.isdisjoint([*reads.globals, *reads.attributes])
        self._guard.sees_through |= reads.sees_through or names_identity
        self._escape_all(reads.texts, label)
        for variable, paths in reads.globals.items():
            self._keep_key(names, variable, paths, variable)
            if variable not in names and variable in builtins:
                self._follow(builtins[variable], paths, variable)
        for module, level in reads.imports:
            self._keep_import("." * level + module, names.get("__package__"))

    def follow_variable(self, value: object, reads: Reads, name: str) -> None:
        # super() takes the first argument and the class without naming them.
        self._follow(value, [()] if "super" in reads.globals else reads.locals.get(name, ()), name)

    def _keep(self, expression: str, value: object, paths: Iterable[Path], label: str) -> None:
        self._guard.keep(expression, value, label)
        self._follow(value, paths, label)

    def _keep_key(
        self, table: Mapping[Any, Any], key: Any, paths: Iterable[Path], label: str
    ) -> None:
        value, name, key = table.get(key, _MISSING), self._guard.name(table), self._guard.name(key)
        if value is _MISSING:
            self._guard.require(f"{key} not in {name}", label)
        else:
            self._keep(f"{name}[{key}]", value, paths, label)

    def _keep_cell(self, cell: types.CellType, paths: Iterable[Path], label: str) -> None:
        try:
            self._keep(f"{self._guard.name(cell)}.cell_contents", cell.cell_contents, paths, label)
        except ValueError:
            empty = self._guard.name(types.CellType())
            self._guard.require(f"{self._guard.name(cell)} == {empty}", label)

    def _keep_import(self, module: str, package: str | None) -> None:
        if module.startswith("."):
            module = importlib.util.resolve_name(module, package) if package else module
        # `import a.b` gives a, and `from a.b import c` reads a.b.
        for name in (module, module.partition(".")[0]):
            self._keep_key(sys.modules, name, [()], name)

    # Paths.

    def _follow(self, value: Any, paths: Iterable[Path], label: str) -> None:
        if type(value) is str and libraries.FIELD_WITH_ATTRIBUTE.search(value):
            self._reflection = "str.format"
        if self.tensors is not None and issubclass(type(value), Recordable):
            self.tensors.append(value)
        elif type(value) not in libraries.IMMUTABLE:
            self._waiting.extend((value, path, label) for path in paths)

    def _step(self, value: Any, path: Path, label: str) -> None:
        if not path:
            return self.escape(value, label)
        step, rest, longer = path[0], [path[1:]], label + spelled(path[:1])
        if step is TESTED:
            # `isinstance` asks nothing of a class unless its metaclass says so.
            is_plain = type(value) in (type, abc.ABCMeta)
            return None if is_plain else self.escape(value, label)
        if isinstance(step, Item):
            if type(value) is dict:
                return self._keep_key(value, step.key, rest, longer)
            is_index = type(value) in (list, tuple) and type(step.key) is int
            if is_index and -len(value) <= step.key < len(value):
                name = self._guard.name(value)
                if step.key < 0:
                    # The function may append to it, which is ignored elsewhere.
                    self._guard.require(f"len({name}) == {len(value)}", label)
                return self._keep(f"{name}[{step.key}]", value[step.key], rest, longer)
        elif type(value) is np.ndarray and step in ("shape", "ndim", "size", "dtype"):
            return keep_form(self._guard, value, label)
        elif libraries.only_writes(value, step) or (
            _stores_plainly(value) and self._step_to_attribute(value, step, path[1:], longer)
        ):
            return None
        return self.escape(value, label)

    def _step_to_attribute(self, owner: Any, name: str, rest: Path, label: str) -> bool:
        """False where the attribute comes from code that might do anything with `owner`."""
        if type(owner) is types.ModuleType and libraries.is_library(owner.__name__):
            getattr(owner, name, None)  # NumPy imports its subpackages on first use.
        found = inspect.getattr_static(owner, name, _MISSING)
        subject, is_class = self._guard.name(owner), issubclass(type(owner), type)
        is_stored = not is_class and getattr(owner, "__dict__", {}).get(name, self) is found
        if type(found) is types.MemberDescriptorType and not is_class:
            found, is_stored = getattr(owner, name, _MISSING), True
        if found is _MISSING:
            if inspect.getattr_static(owner, "__getattr__", None) is not None:
                return False
            self._guard.require(f"not hasattr({subject}, {name!r})", label)
        elif is_class and not libraries.is_users(owner):
            return False
        elif is_stored or not hasattr(type(found), "__get__"):
            self._keep(f"{subject}.{name}", getattr(owner, name), [rest], label)
        elif is_class:
            return False
        elif type(found) is property and is_readable(found.fget):
            self._guard.keep(f"type({subject}).{name}", found, label)
            return self._read_method(found.fget, owner, label)
        elif is_readable(found) and not rest:
            self._guard.keep(f"{subject}.{name}.__func__", found, label)
            return self._read_method(found, owner, label)
        else:
            return False
        return True

    def _read_method(self, function: Any, instance: object, label: str) -> bool:
        positional, _ = _parameters(function.__code__)
        self.read(function, dict.fromkeys(positional[:1], instance), label)
        return bool(positional)

    # Values that the code may do anything with.

    def escape(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind in libraries.IMMUTABLE or issubclass(kind, np.dtype):
            return
        if not self._is_new(id(value), value):
            return
        if issubclass(kind, type):
            self._escape_class(value, label)
        elif kind is types.FunctionType:
            self._escape_function(value, label)
        elif kind is types.MethodType:
            if not libraries.only_writes(value.__self__, getattr(value, "__name__", "")):
                self._escape_all([value.__func__, value.__self__], label)
        elif issubclass(kind, _NATIVE_FUNCTIONS):
            owner = getattr(value, "__self__", None)
            if owner is None or type(owner) is types.ModuleType:
                self._trust(value, label)
            elif not libraries.only_writes(owner, value.__name__):
                self._escape_all([owner], label)
        elif kind in _NATIVE_METHODS:
            self._trust(value.__objclass__, label)
        elif issubclass(kind, Wrapper):
            self._escape_all([value._function], label)
            self._add_namespace(value, label)
        else:
            self._escape_object(value, label)

    def _escape_all(self, values: Iterable[Any], label: str) -> None:
        for value in values:
            self._follow(value, [()], label)

    def _trust(self, value: Any, label: str) -> None:
        if not libraries.is_pure(value):
            raise Doubt(f"`{label}` is not known to give the same result each time")
        if value.__name__ in libraries.REFLECTIVE_FUNCTIONS:
            self._reflection = value.__name__
        if value is typing.get_type_hints:
            self._attributes["__annotations__"].add(())
        if type(value) is type(np.sum):
            # np.sum(x) calls x.sum(), where there is one.
            self._attributes[value.__name__].add(())

    def _escape_function(self, function: Any, label: str) -> None:
        is_annotation = function.__code__.co_name in libraries.ANNOTATIONS
        if is_annotation or libraries.is_scipys_filter(function):
            return None
        if is_readable(function):
            self.read(function, {}, label)
            return self._escape_all([vars(function)], label)
        self._trust(function, label)
        # A decorator holds the user's function in a cell.
        for cell in function.__closure__ or ():
            self._keep_cell(cell, [()], label)

    def _escape_class(self, kind: type, label: str) -> None:
        for base in kind.__mro__:
            if libraries.is_users(base):
                self._add_namespace(base, label)
                for name in filter(vars(base).__contains__, _CONSTRUCTORS):
                    self._keep_key(vars(base), name, [()], label)
            elif not libraries.is_namespace(base):
                self._trust(base, label)
        self._escape_all([type(kind)], label)

    def _escape_object(self, value: Any, label: str) -> None:
        kind, name = type(value), self._guard.name(value)
        if not libraries.is_comparable(value):
            spelling = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
            doubt = Doubt(
                f"`{label}` is or holds a {spelling}, which cannot be checked for changes"
            )
            if (names := libraries.telling_attributes(value)) is None:
                raise doubt
            return self._dormant.append((names, doubt))
        if self._guard.cost + length_of(value) > _HIGHEST_COST:
            raise TooCostly(f"`{label}` is too large to check at each call")
        items = keep_contents(self._guard, value, label)
        if not libraries.IMMUTABLE.issuperset(map(type, items)):
            self._escape_all(items, label)
        if libraries.is_users(kind):
            self._guard.keep(f"type({name})", kind, label)
        for base in kind.__mro__:
            if libraries.is_users(base):
                self._add_namespace(base, label)
            for slot in vars(base).values() if "__slots__" in vars(base) else ():
                if type(slot) is types.MemberDescriptorType:
                    self._keep_slot(value, slot, label)
        if not kind.__dictoffset__ or kind is np.memmap:
            return
        if issubclass(kind, Op):
            return self._escape_all(vars(value).values(), label)  # It is frozen.
        if issubclass(kind, enum.Enum):
            # Enum's own methods read only the name and the value, which are fixed.
            self._escape_all([value._value_], label)
            return self._add_namespace(value, label)
        if kind is not types.ModuleType:
            self._guard.keep(f"{name}.__dict__", vars(value), label)
        if all(libraries.is_users(base) or base in libraries.BARE_CLASSES for base in kind.__mro__):
            return self._add_namespace(value, label)
        # A library's methods read attributes that no code found names.
        self._escape_all([vars(value)], label)
        if libraries.is_namespace(kind):
            self._first_owner = self._first_owner or label

    def _keep_slot(self, value: Any, slot: Any, label: str) -> None:
        name, longer = self._guard.name(value), f"{label}.{slot.__name__}"
        try:
            item = slot.__get__(value)
        except AttributeError:
            return self._guard.require(f"not hasattr({name}, {slot.__name__!r})", longer)
        self._keep(f"{self._guard.name(slot)}.__get__({name})", item, [()], longer)

    def _add_namespace(self, owner: object, label: str) -> None:
        self._first_owner = self._first_owner or label
        if self._is_new(("attributes", id(owner)), owner):
            self._namespaces.append(_Namespace(label, vars(owner), issubclass(type(owner), type)))

    def _look_into(self, namespace: _Namespace) -> None:
        for name, value in list(namespace.values.items()):
            paths = self._attributes.get(name, set())
            if namespace.is_class:
                paths = self._paths_from_class(name, value, paths)
            if fresh := [path for path in paths if (name, path) not in namespace.followed]:
                namespace.followed.update((name, path) for path in fresh)
                self._keep_key(namespace.values, name, fresh, f"{namespace.label}.{name}")

    def _keep_absent(self, namespace: _Namespace) -> None:
        """An attribute that some code names must not appear."""
        name, values = self._guard.name, namespace.values
        if {key for key, _ in namespace.followed} == values.keys():
            # Quicker, and as good where each one is guarded.
            return self._guard.require(f"len({name(values)}) == {len(values)}", namespace.label)
        absent = frozenset(self._attributes.keys() - values.keys())
        self._guard.require(f"{name(values.keys())}.isdisjoint({name(absent)})", namespace.label)

    def _paths_from_class(self, name: str, value: object, named: set[Path]) -> set[Path]:
        is_slot = type(value) in (types.MemberDescriptorType, types.GetSetDescriptorType)
        if is_slot or name in libraries.ANNOTATIONS:
            return set()
        is_special = name.startswith("__") and name.endswith("__") and name not in _MAKING_HOOKS
        if not hasattr(type(value), "__get__"):
            return {()} if is_special and callable(value) else named
        if not (is_special or named or name in self._stored_attributes):
            return set()
        if type(value) is classmethod:
            self._name_constructors()
        return {()}

    def _name_constructors(self) -> None:
        for name in _CONSTRUCTORS:
            self._attributes[name].add(())
