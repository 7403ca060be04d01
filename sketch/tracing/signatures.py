"""Splits a call into arrays, which a workload takes, and the rest, which it is compiled for."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.native.arguments import shared_view
from sketch.tensor import Tensor
from sketch.tensor_info import TensorInfo

# The keys and indices that lead to a leaf.
Path = tuple[Any, ...]

SCALARS = (int, float, complex, str, type(None), np.generic)


def as_array(value: Any) -> Any:
    """`value` with a NumPy shape and type if it is or describes an array, and otherwise None."""
    if isinstance(value, ndarray | Tensor | TensorInfo):
        return value
    if isinstance(value, (*SCALARS, type, dict)):
        return None
    array = shared_view(value, f"an argument of type {type(value).__name__}")
    if array is None and (hasattr(value, "__array__") or hasattr(value, "__array_interface__")):
        return np.asarray(value)
    return array


def _is_nest(value: object) -> bool:
    is_named_tuple = isinstance(value, tuple) and hasattr(value, "_make")
    return is_named_tuple or type(value) in (tuple, list, dict, OrderedDict)


def map_leaves(function: Callable[[Any, Path], Any], value: Any, path: Path = ()) -> Any:
    """Rebuilds nested tuples, lists and dicts with `function(leaf, path)` in place of each leaf."""
    if not _is_nest(value):
        return function(value, path)
    if isinstance(value, dict):
        pairs = ((key, map_leaves(function, item, (*path, key))) for key, item in value.items())
        return type(value)(pairs)
    items = [map_leaves(function, item, (*path, index)) for index, item in enumerate(value)]
    return getattr(value, "_make", type(value))(items)


def signature_of(value: Any, arrays: list[Any]) -> Hashable:
    """What a workload depends on in an argument. Its arrays are appended in `map_leaves` order."""
    if type(value) is ndarray:
        arrays.append(value)
        return value.shape, value.dtype
    if isinstance(value, SCALARS):
        return _fixed(value)
    if _is_nest(value):
        if isinstance(value, dict):
            return dict, *[(_fixed(key), signature_of(item, arrays)) for key, item in value.items()]
        return type(value), *[signature_of(item, arrays) for item in value]
    array = as_array(value)
    if array is None:
        return _fixed(value)
    arrays.append(array)
    if isinstance(array, Tensor):
        return Tensor
    if isinstance(array, TensorInfo) and array.layout:
        return array
    return array.shape, array.dtype


def _fixed(value: Any) -> tuple[Any, ...]:
    """Tells apart 1, 1.0 and True, and 0.0 and -0.0, and takes one NaN for another."""
    if isinstance(value, float):
        return type(value), value.hex()
    if isinstance(value, complex | np.inexact):
        return type(value), repr(value)
    if isinstance(value, SCALARS):
        return type(value), value
    if isinstance(value, tuple | list):
        return type(value), *map(_fixed, value)
    if isinstance(value, slice):
        return slice, _fixed((value.start, value.stop, value.step))
    if getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False):
        fields = dataclasses.fields(value)
        return type(value), *[_fixed(getattr(value, field.name, None)) for field in fields]
    try:
        hash(value)
    except TypeError:
        return (_Identity(value),)
    return type(value), value


class _Identity:
    """Stands for an unhashable object, and keeps it alive so that its id is not reused."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value
