"""Splits a call into arrays, which a workload takes, and the rest, which it is compiled for."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.errors import UnsupportedCall
from sketch.native.arguments import is_on_device, shared_view
from sketch.protocols import package_of
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo
from sketch.tracing.proof.libraries import is_users

# The keys and indices that lead to a leaf.
Path = tuple[Any, ...]

SCALARS = (int, float, complex, str, type(None), np.generic)
_DESCRIBED = (ndarray, Tensor, TensorInfo)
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


def signature_of(value: Any, arrays: list[Any]) -> Hashable:
    """What a workload depends on in an argument. Its arrays are appended in `map_leaves` order."""
    if type(value) is ndarray:
        arrays.append(value)
        return value.shape, value.dtype
    if isinstance(value, SCALARS):
        return _fixed(value)
    if is_nest(value):
        if isinstance(value, dict):
            pairs = [(_fixed(key), signature_of(item, arrays)) for key, item in value.items()]
            return type(value), *pairs
        return type(value), *[signature_of(item, arrays) for item in value]
    array = as_array(value)
    if array is None:
        return _fixed(value)
    arrays.append(array)
    if isinstance(array, Tensor):
        return Tensor
    if isinstance(array, TensorInfo) and array.layout:
        return array
    # Such a class may mean more than its elements, and then tracing says so.
    kind: list[Any] = [type(value)] if hasattr(value, "__array__") else []
    return array.shape, array.dtype, *kind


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
