"""Sorts what a function may call by how tensors are to reach it."""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import importlib.machinery
import inspect
import sys
import types
from pathlib import Path
from typing import Any

import numpy as np

from sketch.protocols import CONTAINER_PACKAGES
from sketch.tracing.interception.rewriting import is_rewritten
from sketch.tracing.proof.libraries import HEAP_TYPE, is_pure
from sketch.tracing.tape.context import is_installed


class CodeOwner(enum.Enum):
    """Whose code a module is."""

    OWN = enum.auto()
    NUMPY = enum.auto()
    PYTHON = enum.auto()
    # Anything that is not installed.
    USER = enum.auto()
    # An installed package of Python code alone, and one that has compiled code or wraps arrays.
    LIBRARY = enum.auto()
    COMPILED = enum.auto()


# Code of these origins is read and followed.
FOLLOWED = (CodeOwner.USER, CodeOwner.LIBRARY)
# These parts of Python's library pass values on or use their operators, and never reach for memory.
TRANSPARENT_MODULES = frozenset(
    ["abc", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "dataclasses",
     "enum", "functools", "heapq", "itertools", "math", "numbers", "operator", "types", "typing"]
)  # fmt: skip
CONTAINERS = (list, dict, set, collections.deque)
# What these objects keep is their own, so a call of theirs cannot change the caller's arrays.
_HARMLESS_PACKAGES = ("numpy", "sketch")
# These of NumPy's functions call back, reach files, or keep a view in an object of their own.
_FOREIGN_IN_NUMPY = frozenset(
    ["apply_along_axis", "apply_over_axes", "array2string", "asmatrix", "bmat", "frombuffer",
     "fromfile", "fromfunction", "fromiter", "from_dlpack", "frompyfunc", "genfromtxt", "load",
     "loadtxt", "nested_iters", "piecewise", "require", "save", "savetxt", "savez",
     "savez_compressed", "seterr", "seterrcall", "set_printoptions", "printoptions"]
)  # fmt: skip
_COMPUTING_MODULES = ("numpy._core", "numpy.fft", "numpy.lib", "numpy.linalg")
_DISPATCHER = type(np.sum)


def module_of(callee: Any) -> str:
    """Returns the module whose code it is, which a decorator does not disguise."""
    if type(callee) is types.FunctionType:
        return str(callee.__globals__.get("__name__"))
    owner = getattr(callee, "__self__", None) if type(callee) is types.BuiltinFunctionType else None
    if owner is not None and type(owner) is not types.ModuleType:
        callee = owner if isinstance(owner, type) else type(owner)
    callee = getattr(callee, "__objclass__", callee)
    module = getattr(callee, "__module__", None)
    if not isinstance(module, str) or (
        not isinstance(callee, type) and not inspect.isroutine(callee)
    ):
        callee = type(callee) if not inspect.isroutine(callee) else None
        module = getattr(callee, "__module__", "")
    # An extension's class that names no module claims Python's.
    is_claimed = module == "builtins" and vars(builtins).get(callee.__name__) is not callee
    return "" if is_claimed else str(module)


def package_of(callee: Any) -> str:
    """A private part of one of Python's modules, such as `_operator`, counts as that module."""
    package = module_of(callee).partition(".")[0]
    is_pythons = package in sys.stdlib_module_names
    return package.removeprefix("_py_").lstrip("_") if is_pythons else package


def origin_of_function(function: types.FunctionType) -> CodeOwner:
    """A function made by `exec` in a library's name, as a dataclass's are, is the user's."""
    path = function.__code__.co_filename
    origin = origin_of(module_of(function), is_installed(path))
    return CodeOwner.USER if origin is CodeOwner.PYTHON and path == "<string>" else origin


def origin_of_class(kind: type) -> CodeOwner:
    module = sys.modules.get(str(kind.__module__))
    path = getattr(module, "__file__", None)
    origin = origin_of(str(kind.__module__), path is not None and is_installed(path))
    is_listed = getattr(module, kind.__name__, None) is kind or not kind.__flags__ & HEAP_TYPE
    return CodeOwner.USER if origin is CodeOwner.PYTHON and not is_listed else origin


def is_foreign_class(kind: type) -> bool:
    """Whether its objects may hand what they are given to compiled code."""
    if kind.__module__ == "builtins":
        return False
    return kind is not np.ndarray and origin_of_class(kind) in (CodeOwner.COMPILED, CodeOwner.NUMPY)


def is_foreign_frame(frame: types.FrameType) -> bool:
    """Whether it runs a compiled package's code with no hooks, or that of NumPy's subclasses."""
    module, code = str(frame.f_globals.get("__name__")), frame.f_code
    if origin_of(module, is_installed(code.co_filename)) is CodeOwner.COMPILED:
        return not is_rewritten(code)
    return module.startswith(("numpy.ma.", "numpy.matrixlib."))


@functools.lru_cache(maxsize=4096)
def origin_of(module: str, is_installed: bool) -> CodeOwner:
    package = module.partition(".")[0]
    if package in ("sketch", "numpy"):
        return CodeOwner.OWN if package == "sketch" else CodeOwner.NUMPY
    if package in sys.stdlib_module_names:
        return CodeOwner.PYTHON
    if not is_installed:
        return CodeOwner.USER
    is_compiled = package in CONTAINER_PACKAGES or _has_extensions(package)
    return CodeOwner.COMPILED if is_compiled else CodeOwner.LIBRARY


@functools.cache
def _has_extensions(package: str) -> bool:
    folders = getattr(sys.modules.get(package), "__path__", ())
    suffixes = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    files = (path for folder in folders for path in Path(folder).rglob("*"))
    return any(path.name.endswith(suffixes) for path in files)


def is_numpys_step(callee: Any) -> bool:
    """Whether it is a function of NumPy's that only computes with the arrays that it is given."""
    if isinstance(callee, np.ufunc):
        return is_pure(callee) or callee.signature is not None
    if isinstance(callee, type):
        return issubclass(callee, np.number | np.bool_) and callee.__module__ == "numpy"
    if type(callee) not in (_DISPATCHER, types.FunctionType, types.BuiltinFunctionType):
        return False
    module = module_of(callee)
    is_computing = module == "numpy" or module.startswith(_COMPUTING_MODULES)
    is_wrapper = type(callee) is types.FunctionType and wraps_users_code(callee)
    return is_computing and callee.__name__ not in _FOREIGN_IN_NUMPY and not is_wrapper


def wraps_users_code(function: Any) -> bool:
    """Whether it is a decorator's wrapper around a function that is not Python's or NumPy's."""
    if "__wrapped__" not in vars(function):
        return False
    inner = inspect.unwrap(function)
    return type(inner) is types.FunctionType and origin_of_function(inner) is CodeOwner.USER


def is_array_api_code(function: Any) -> bool:
    """Whether a compiled package wrote the function for any array that has NumPy's interface."""
    module = module_of(function)
    if "array_api" in module or module.startswith("numpy.polynomial"):
        return True
    inner = inspect.unwrap(function)
    if type(inner) is not types.FunctionType:
        return False
    # A function may leave the asking to another that it calls.
    called = [inner.__globals__.get(name) for name in inner.__code__.co_names]
    return any(
        _asks_for_namespace(each.__code__)
        for each in (function, inner, *called)
        if type(each) is types.FunctionType
    )


def _asks_for_namespace(code: types.CodeType) -> bool:
    return "xp" in (*code.co_varnames, *code.co_cellvars) or "array_namespace" in code.co_names


def is_third_party(callee: Any) -> bool:
    package = package_of(callee)
    return package not in _HARMLESS_PACKAGES and package not in sys.stdlib_module_names


def may_hold_arrays(callee: Any) -> bool:
    """Whether a foreign callee may reach the caller's arrays other than through its arguments."""
    if not is_third_party(callee):
        return package_of(callee) in (
            "concurrent",
            "multiprocessing",
            "threading",
            "ctypes",
            "mmap",
        )
    owner = getattr(callee, "__self__", None)
    is_c_function = type(callee) is types.BuiltinFunctionType
    return not is_c_function or not (owner is None or type(owner) is types.ModuleType)
