"""Guards on what the built-in containers and arrays hold."""

import array
import collections
import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from sketch.tracing.proof.guards import Guard
from sketch.tracing.proof.libraries import FROZEN_DICTS

_FEW_ITEMS = 8
# Comparing this much is quick, so even a read-only array is not taken on trust.
_FEW_BYTES = 1 << 12
# Fields that cannot be set, by the class that has them.
_FIXED_FIELDS: dict[type, tuple[str, ...]] = {
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}


def length_of(value: Any) -> int:
    """How many items `keep_contents` would have to compare at each call."""
    base = next((each for each in (dict, list, set) if issubclass(type(value), each)), None)
    return 0 if base is None else base.__len__(value)


def keep_contents(guard: Guard, value: Any, label: str) -> Collection[Any]:
    """Returns the objects inside `value`. No method that a subclass overrides is called."""
    kind = type(value)
    if issubclass(kind, dict):
        return _keep_dict(guard, value, label)
    if issubclass(kind, np.ndarray):
        _keep_array(guard, value, label)
    elif issubclass(kind, bytearray | array.array):
        guard.keep_bytes(guard.name(value), value, value, label)
    for base in kind.__mro__:
        if base in _FIXED_FIELDS:
            return [getattr(value, field) for field in _FIXED_FIELDS[base]]
        if base in FROZEN_DICTS:
            return [part for pair in vars(base)["items"](value) for part in pair]
        if base in (tuple, frozenset, list, set):
            items = tuple(base.__iter__(value))
            name = guard.name(value)
            if kind is list and len(items) <= _FEW_ITEMS:
                guard.require(f"len({name}) == {len(items)}", label)
                for index, item in enumerate(items):
                    guard.keep(f"{name}[{index}]", item, label)
            elif base in (list, set):
                guard.keep_items(f"{base.__name__}.__iter__({name})", items, label)
            return items
    return ()


def _keep_dict(guard: Guard, value: Any, label: str) -> list[Any]:
    base: Any = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
    keys, values, name = tuple(base.keys(value)), tuple(base.values(value)), guard.name(value)
    if type(value) is dict and len(keys) <= _FEW_ITEMS and all(type(key) is str for key in keys):
        guard.require(f"(*{name},) == {guard.name(keys)}" if keys else f"not {name}", label)
        for key, item in zip(keys, values, strict=True):
            guard.keep(f"{name}[{guard.name(key)}]", item, label)
    else:
        guard.keep_items(f"{guard.name(base)}.keys({name})", keys, label)
        guard.keep_items(f"{guard.name(base)}.values({name})", values, label)
    if not isinstance(value, collections.defaultdict):
        return [*keys, *values]
    guard.keep(f"{name}.default_factory", value.default_factory, label)
    return [*keys, *values, value.default_factory]


def keep_form(guard: Guard, value: Any, label: str) -> None:
    """An array's shape and type."""
    guard.require(f"{guard.name(value)}.shape == {value.shape}", label)
    guard.keep(f"{guard.name(value)}.dtype", value.dtype, label)


def _keep_array(guard: Guard, value: Any, label: str) -> None:
    keep_form(guard, value, label)
    guard.arrays.append(value)
    if value.nbytes > _FEW_BYTES and (owner := _frozen_owner(value)) is not None:
        guard.require(f"not {guard.name(owner)}.flags.writeable", label)
        return
    elements = np.asarray(value)
    elements = elements.T if elements.flags.f_contiguous else elements
    is_buffer = elements.flags.c_contiguous and elements.dtype.kind in "biufc"
    expression = guard.name(elements) + ("" if is_buffer else ".tobytes()")
    guard.keep_bytes(expression, value, elements if is_buffer else elements.tobytes(), label)


def _frozen_owner(view: Any) -> Any:
    """The array that owns the memory, if the user has promised that none of it changes."""
    while not view.flags.writeable:
        if view.base is None or type(view.base) is bytes:
            return view
        if not isinstance(view := view.base, np.ndarray):
            break
    return None
