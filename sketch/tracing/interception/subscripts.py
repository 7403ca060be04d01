"""The hooks for `holder[key]` and `holder.name`, where the holder is an array or has code."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from numpy import ndarray

from sketch.tracing.interception.callees import (
    CONTAINERS,
    Origin,
    is_foreign_class,
    origin_of_function,
)
from sketch.tracing.interception.changes import before_change
from sketch.tracing.interception.foreign import call_foreign, holds_tensors
from sketch.tracing.interception.rewriting import METHODS_OF_TENSORS
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, Form
from sketch.tracing.tape.lazy import LAZY, LazyArray

_DIRECT = LAZY | {str, tuple, range, type, *CONTAINERS}
_WITHOUT_PROPERTIES = _DIRECT | {ModuleType}


class _Through:
    """Stands for an object in one subscript, and makes that a call."""

    __slots__ = ("_call",)

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getitem__(self, key: Any) -> Any:
        return self._call(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call(key, value)


class Subscripts:
    """Each hook returns what to use in place of the holder."""

    def __init__(self, intercepted: Callable[..., Any]) -> None:
        self._intercepted = intercepted

    def loading(self, holder: Any, key: Any) -> Any:
        kind = type(holder)
        if kind in _DIRECT:
            return holder
        if kind is not ndarray:
            return self._through(holder, operator.getitem, key)
        has_tensor = (
            not LAZY.isdisjoint(map(type, key)) if type(key) is tuple else type(key) in LAZY
        )
        if not has_tensor or (tape := current_tape.get()) is None:
            return holder
        return _Through(lambda key: tape.apply(operator.getitem, (holder, key)))

    def storing(self, holder: Any, key: Any, value: Any) -> Any:
        if type(holder) is LazyArray:
            return holder
        before_change(holder, key)
        is_plain = type(holder) in _DIRECT or type(holder) is ndarray
        return holder if is_plain else self._through(holder, operator.setitem, key, value)

    def owning(self, holder: Any, name: str) -> Any:
        kind: Any = type(holder)
        if kind in _WITHOUT_PROPERTIES:
            return holder
        if kind is ndarray:
            return _as_tensor(holder) if name in METHODS_OF_TENSORS else holder
        found = getattr(kind, name, None)
        if type(found) is not property or type(found.fget) is not FunctionType:
            return holder
        # After an AttributeError from a property, Python would go on to `__getattr__`.
        if origin_of_function(found.fget) is not Origin.USER or hasattr(kind, "__getattr__"):
            return holder
        if kind.__getattribute__ is not object.__getattribute__:
            return holder
        return SimpleNamespace(**{name: self._intercepted(found.fget, holder)(holder)})

    def _through(self, holder: Any, function: Any, *given: Any) -> Any:
        kind, name = type(holder), f"__{function.__name__}__"
        if is_foreign_class(kind):
            if holds_tensors(given) and hasattr(kind, name):
                return _Through(partial(call_foreign, getattr(holder, name)))
        elif type(getattr(kind, name, None)) is FunctionType:
            return _Through(self._intercepted(getattr(holder, name), *given))
        return holder


def _as_tensor(value: Any) -> Any:
    tape = current_tape.get()
    if tape is None or value.dtype not in KERNEL_TYPES:
        return value
    elements = Elements(tape, Form(value.shape, value.dtype))
    elements.array, elements.is_constant = value, not tape.is_loose
    return LazyArray(elements)
