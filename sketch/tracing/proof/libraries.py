"""What is known of the code that is not read: Python's, NumPy's and this package's.

Nothing in those counts as pure unless it is listed here. Any other package is read as the user's.
"""

import abc
import array
import builtins
import collections
import functools
import pathlib
import re
import sys
import types
import typing
from typing import Any

import numpy as np

from sketch.imaging import functions
from sketch.imaging.filter import Filter
from sketch.ops.base import Function, Op
from sketch.tensor_info import TensorInfo

_PURE_MODULES = re.compile(
    r"_?(abc|bisect|builtins|cmath|collections(\.abc|_abc)?|colorsys|contextlib|copy|dataclasses"
    r"|enum|fractions|functools|heapq|itertools|json(\.\w+)?|math|numbers|operator|re|reprlib"
    r"|string|struct|textwrap|types|typing|warnings)"
    r"|numpy(\.(_core|dtypes|exceptions|fft|linalg|ma|polynomial|rec)(\..*)?)?"
    r"|numpy\.lib\.(_index_tricks_impl|_?scimath(_impl)?|mixins|stride_tricks)"
    r"|sketch\.(errors|imaging\..*|ndimage(\..*)?|numpy_api(\..*)?|ops\..*|recording"
    r"|tensor|tensor_info|tracing\.function)"
)
_EXCEPTIONS = {
    "builtins": {"__import__", "breakpoint", "eval", "exec", "globals", "input", "locals"},
    "numpy": {"datetime64", "fromfile", "fromregex", "genfromtxt", "get_printoptions", "getbufsize",
              "geterr", "geterrcall", "load", "loadtxt", "memmap", "set_printoptions", "seterr",
              "seterrcall"},
}  # fmt: skip
HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

# They read attributes whose names the code need not spell.
REFLECTIVE_FUNCTIONS = frozenset(
    ["asdict", "astuple", "attrgetter", "dir", "getattr", "hasattr", "methodcaller", "replace",
     "vars"]
)  # fmt: skip
REFLECTIVE_ATTRIBUTES = frozenset(
    ["__closure__", "__defaults__", "__dict__", "__getattribute__", "__getstate__", "__globals__",
     "__kwdefaults__", "__subclasses__", "f_globals", "f_locals"]
)  # fmt: skip
# So does a text such as "{0.gain}", when it is formatted.
FIELD_WITH_ATTRIBUTE = re.compile(r"\{\w*(\[\w*\])*\.\w")
# Python and NumPy read these unasked, as they do special methods.
IMPLICIT_ATTRIBUTES = ("__array_interface__", "__array_priority__", "__getattr__", "dtype", "keys")
# Where annotations are kept, and from Python 3.14 the functions that compute them on demand. They
# are not followed, since they can matter only to code that names one of these.
ANNOTATIONS = frozenset(
    ["__annotate__", "__annotate_func__", "__annotations__", "__annotations_cache__"]
)

# Built-in types that only newer Pythons have.
FROZEN_DICTS: list[type] = [vars(builtins)["frozendict"]] if sys.version_info >= (3, 15) else []
_MARKERS: list[type] = [vars(builtins)["sentinel"]] if sys.version_info >= (3, 15) else []
if sys.version_info >= (3, 14):
    _MARKERS.append(type(functools.Placeholder))
# Type aliases and parameters cannot be changed, and lead to other values only through these.
_TYPING_FIELDS = frozenset(
    ["__bound__", "__constraints__", "__default__", "__origin__", "__type_params__", "__value__",
     "evaluate_bound", "evaluate_constraints", "evaluate_default", "evaluate_value"]
)  # fmt: skip

# Values of these types never change, and lead nowhere.
IMMUTABLE = frozenset(
    [bool, bytes, complex, float, int, object, range, str, types.CodeType, types.EllipsisType,
     types.NoneType, types.NotImplementedType, types.UnionType, types.GenericAlias,
     type(sys.float_info), re.Pattern, np.finfo, np.iinfo, Function, TensorInfo, *_MARKERS,
     type(collections.namedtuple("Fields", "first").first),  # type: ignore[attr-defined]
     *(kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_))]
)  # fmt: skip
# All the state of these is in attributes, so that only those named matter.
BARE_CLASSES = (object, abc.ABC, typing.Generic, types.FunctionType, types.ModuleType)
# The classes written in C whose state the search knows how to compare.
_COMPARABLE = frozenset(
    [*BARE_CLASSES, *IMMUTABLE, array.array, bytearray, classmethod, collections.OrderedDict,
     collections.defaultdict, dict, frozenset, functools.partial, list, np.ndarray, property, set,
     slice, staticmethod, tuple, types.SimpleNamespace, *FROZEN_DICTS]
)  # fmt: skip


def is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("numpy", "sketch") or package in sys.stdlib_module_names


def is_pure(value: Any) -> bool:
    """Whether a library's function or class depends on nothing but what it is given."""
    if isinstance(value, np.ufunc):
        # One made by frompyfunc hides a Python function, and has only a loop over objects.
        return any("O" not in loop for loop in value.types)
    module, name = str(getattr(value, "__module__", None)), str(getattr(value, "__name__", ""))
    if isinstance(value, types.FunctionType) and not is_library(module):
        module = value.__globals__["__name__"]  # A decorator's wrapper, named for the user's own.
    return _is_listed(module, name)


def is_scipys_filter(function: Any) -> bool:
    """Whether it is one of SciPy's filters that this package has too, and no wrapper of one."""
    return isinstance(namesake_of(function), Filter)


def namesake_of(function: Any) -> Any:
    """Returns this package's function for one of `scipy.ndimage`'s own, and otherwise None."""
    if type(function) is not types.FunctionType:
        return None
    names = str(function.__module__), str(function.__globals__.get("__name__"))
    is_scipys = names[0].startswith("scipy.ndimage.") and names[1].startswith("scipy.")
    return getattr(functions, function.__name__, None) if is_scipys else None


@functools.lru_cache(maxsize=4096)
def _is_listed(module: str, name: str) -> bool:
    is_excepted = name in _EXCEPTIONS.get(module.partition(".")[0], ())
    return bool(_PURE_MODULES.fullmatch(module)) and not is_excepted


def _is_written_in_c(kind: type) -> bool:
    if isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType):
        return True
    return bool(kind.__flags__ & _IMMUTABLE_TYPE or not kind.__flags__ & HEAP_TYPE)


def is_users(kind: type) -> bool:
    """Whether the code of a class is read."""
    if _is_written_in_c(kind):
        return False
    # A class made by `exec` or `make_dataclass` may claim a library's module.
    module = sys.modules.get(kind.__module__)
    return not is_library(kind.__module__) or getattr(module, kind.__name__, None) is not kind


def is_readable(function: Any) -> bool:
    """Whether it is a function whose code is read."""
    if type(function) is not types.FunctionType:
        return False
    is_generated = function.__code__.co_filename == "<string>"
    return is_generated or not is_library(function.__globals__.get("__name__"))


def is_comparable(value: Any) -> bool:
    """Whether all the state of an object is in its attributes, its slots and known contents."""

    def is_known(kind: type) -> bool:
        if kind in _COMPARABLE or kind is np.memmap or is_namespace(kind) or is_users(kind):
            return True
        if kind.__module__.startswith("sketch."):
            return issubclass(type(value), Op | functools.partial)
        return not _is_written_in_c(kind) and is_pure(kind)

    holds_objects = issubclass(type(value), np.ndarray) and value.dtype.hasobject
    return not holds_objects and all(map(is_known, type(value).__mro__))


def is_namespace(kind: type) -> bool:
    """Whether it is one of the library's classes for holding attributes."""
    return kind is types.SimpleNamespace or f"{kind.__module__}.{kind.__name__}" in (
        "argparse.Namespace",
        "argparse._AttributeHolder",
    )


def telling_attributes(value: object) -> set[str] | None:
    """For an object that is harmless while none of them is used, such as a spare field's."""
    package = type(value).__module__.split(".")[:2]
    if package[0] == "typing":
        return set(_TYPING_FIELDS.intersection(dir(value)))
    if package[0] not in ("logging", "pathlib", "random") and package != ["numpy", "random"]:
        return None
    names = {name for name in dir(value) if not name.startswith("__")}
    if package[0] == "pathlib":
        return names.difference(dir(pathlib.PurePath))
    return {name for name in names if not only_writes(value, name)}


def only_writes(owner: object, method: str) -> bool:
    """Whether the method keeps a record, and tells its caller nothing."""
    if type(owner) in (list, collections.deque):
        return method in ("append", "extend")
    is_logger = type(owner).__module__ == "logging" or owner is sys.modules.get("logging", False)
    return is_logger and method in ("debug", "info", "warning", "error", "exception", "critical")
