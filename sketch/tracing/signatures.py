"""Splits a call into arrays, which a workload takes, and the rest, which it is compiled for."""

import functools
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.errors import UnsupportedCall
from sketch.native.arguments import is_on_device, shared_view
from sketch.ops.base import Recordable
from sketch.protocols import package_of
from sketch.tensor_info import TensorInfo
from sketch.tracing.proof.libraries import is_users

# The keys and indices that lead to a leaf.
Path = tuple[Any, ...]

SCALARS = (int, float, complex, str, type(None), np.generic)
_DESCRIBED = (ndarray, Recordable, TensorInfo)
FLOATS = frozenset([float, np.float16, np.float32, np.float64])
_NESTS = frozenset([tuple, list, dict, OrderedDict])
_NEVER_ARRAYS = (*SCALARS, type, dict)
_COMPARED_AS_TEXT = (complex, np.inexact, np.void)
# Past this, as in a cycle, an object stands for itself.
_DEEPEST_STATE = 6


def is_array(value: Any) -> bool:
    """Whether it is or describes an array. A lazy one is not computed."""
    if isinstance(value, _DESCRIBED):
        return True
    if isinstance(value, _NEVER_ARRAYS):
        return False
    if hasattr(value, "__dlpack__") or _converts(value) or is_on_device(value):
        return True
    return shared_view(value, "an argument") is not None


def _converts(value: object) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def has_own_rules(value: object) -> bool:
    """Whether an array means more than its elements, as those of pandas and masked arrays do."""
    kind: Any = type(value)
    return _has_own_rules(kind)


@functools.lru_cache(maxsize=256)
def _has_own_rules(kind: Any) -> bool:
    if issubclass(kind, ndarray):
        return kind is not ndarray and kind is not np.memmap
    is_converted = str(kind.__module__).partition(".")[0] in ("dask", "pyopencl", "torch")
    has_elements = hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")
    if is_converted or not has_elements or issubclass(kind, _DESCRIBED):
        return False
    # An image or a file's data set has attributes of its own, unlike a mere wrapper of elements.
    own = (name for name in dir(kind) if not name.startswith("_") and not hasattr(ndarray, name))
    return hasattr(kind, "__array_ufunc__") or (not hasattr(kind, "__dlpack__") and any(own))


def elements_of(value: Any) -> Any:
    """Returns the plain array of one that has rules of its own. Masked elements are refused."""
    view = shared_view(value, f"an array of type {type(value).__name__}")
    return as_array(value) if view is None else view


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(value: Any) -> Any:
    """`value` with a NumPy shape and type if it is or describes an array, and otherwise None."""
    if isinstance(value, _DESCRIBED) or is_on_device(value):
        return value
    if isinstance(value, _NEVER_ARRAYS):
        return None
    label = f"an argument of type {type(value).__name__}"
    view = shared_view(value, label)
    if view is not None or not _converts(value):
        return view
    if package_of(value) == "dask":
        # Through `__array__`, chunks would lose their masks.
        return np.asanyarray(value.compute())
    try:
        return np.asarray(value)
    except TypeError as error:
        raise UnsupportedCall(f"jit: {label} is not one array ({error}); pass its arrays") from None


def is_nest(value: object) -> bool:
    return type(value) in _NESTS or (isinstance(value, tuple) and hasattr(value, "_make"))


def map_leaves(function: Callable[[Any, Path], Any], value: Any, path: Path = ()) -> Any:
    """Rebuilds nested tuples, lists and dicts with `function(leaf, path)` in place of each leaf."""
    if not is_nest(value):
        return function(value, path)
    if isinstance(value, dict):
        pairs = ((key, map_leaves(function, item, (*path, key))) for key, item in value.items())
        return type(value)(pairs)
    items = [map_leaves(function, item, (*path, index)) for index, item in enumerate(value)]
    return getattr(value, "_make", type(value))(items)


def leaves_of(nest: object) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(lambda leaf, _: leaves.append(leaf), nest)
    return leaves


def parts_of(value: Any) -> list[Any]:
    """It, and all that is nested in it."""
    items = (value.values() if isinstance(value, dict) else value) if is_nest(value) else ()
    return [value, *(part for item in items for part in parts_of(item))]


def arrays_in(nest: object) -> list[Any]:
    return list(filter(is_array, leaves_of(nest)))


def signature_of_call(
    arguments: tuple[Any, ...], keywords: dict[str, Any], arrays: list[Any]
) -> Hashable:
    parts: list[Hashable] = []
    for argument in arguments:
        # Every call comes through here, so the usual case is spelled out.
        if type(argument) is ndarray:
            arrays.append(argument)
            parts.append((argument.shape, argument.dtype))
        else:
            parts.append(signature_of(argument, arrays))
    if keywords:
        parts += None, signature_of(keywords, arrays)
    return tuple(parts)


def floats_of(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[int | str, Any]:
    """Returns the arguments that are floats, by position or keyword."""
    given: list[tuple[Any, Any]] = [*enumerate(arguments), *keywords.items()]
    return {key: x for key, x in given if type(x) in FLOATS}


def without_floats(signature: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Returns what a call's signature shares with those of calls that pass other floats."""
    parts = list(signature)
    for place, argument in enumerate(arguments):
        if type(argument) in FLOATS:
            parts[place] = type(argument)
    if keywords:
        pairs = zip(parts[len(arguments) + 1][1:], keywords.values(), strict=True)
        named = [(part[0], type(x)) if type(x) in FLOATS else part for part, x in pairs]
        parts[len(arguments) + 1] = tuple(named)
    return tuple(parts)


def signature_of(value: Any, arrays: list[Any]) -> Hashable:
    """What a workload depends on in an argument. Its arrays are appended in `map_leaves` order."""
    if type(value) is ndarray:
        arrays.append(value)
        return value.shape, value.dtype
    if issubclass(type(value), SCALARS):
        return _fixed(value)
    if is_nest(value):
        if isinstance(value, dict):
            pairs = [(_fixed(key), signature_of(item, arrays)) for key, item in value.items()]
            return type(value), *pairs
        return type(value), *[signature_of(item, arrays) for item in value]
    if isinstance(value, Recordable) or has_own_rules(value):
        # No trace is kept for such a call.
        arrays.append(value)
        return (id(type(value)),)
    array = as_array(value)
    if array is None:
        return _fixed(value)
    arrays.append(array)
    if isinstance(array, TensorInfo) and array.layout:
        return array
    return (array.shape, array.dtype, "torch") if is_torch(value) else (array.shape, array.dtype)


def _fixed(value: Any, depth: int = 0) -> tuple[Any, ...]:
    """Tells apart 1, 1.0 and True, and 0.0 and -0.0, and takes one NaN for another."""
    kind = type(value)
    if isinstance(value, float):
        return kind, value.hex()
    if isinstance(value, _COMPARED_AS_TEXT):
        return kind, repr(value)
    if isinstance(value, SCALARS):
        return kind, value
    if depth > _DEEPEST_STATE:
        return (_Identity(value),)
    if isinstance(value, slice):
        return slice, _fixed((value.start, value.stop, value.step), depth)
    if isinstance(value, (tuple, list)):
        return kind, *[_fixed(item, depth + 1) for item in value], *_state_of(value, depth)
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return kind, *_state_of(value, depth)
    try:
        hash(value)
    except TypeError:
        return (_Identity(value),)
    # Equal objects share a trace, so they must not differ in what their `__eq__` leaves out.
    has_own_equality = isinstance(kind.__eq__, FunctionType) and is_users(kind)
    return kind, value, *(_state_of(value, depth) if has_own_equality else ())


def _state_of(value: object, depth: int) -> list[Hashable]:
    """Its attributes and slots."""
    state: Any = None if type(value) in (tuple, list) else object.__getstate__(value)
    parts = state if isinstance(state, tuple) else (state,)
    pairs = (pair for part in parts if part for pair in part.items())
    return [(name, _fixed(item, depth + 1)) for name, item in pairs]


class _Identity:
    """Stands for an unhashable object, and keeps it alive so that its id is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value
