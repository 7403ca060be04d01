"""The hooks for subscripts, operators and attributes, for which an object may have code."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from numpy import ndarray

from sketch.tracing.interception.callees import (
    CONTAINERS,
    CodeOwner,
    is_foreign_class,
    origin_of_function,
)
from sketch.tracing.interception.changes import UNCHANGED, before_change
from sketch.tracing.interception.foreign import call_foreign, holds_tensors
from sketch.tracing.interception.rewriting import METHODS_OF_TENSORS
from sketch.tracing.tape.calls import BINARY_OPERATORS
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.elements import KERNEL_TYPES, Elements, ValueForm, spreads
from sketch.tracing.tape.lazy import LAZY, LazyArray

# These types have no code that could need a hook.
_DIRECT = UNCHANGED | {type, ModuleType, *CONTAINERS}
_DIRECT_OPERANDS = _DIRECT | {ndarray}


class _Through:
    """Stands for an object in one subscript or operator, and makes that a call."""

    __slots__ = ("_call",)

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getitem__(self, *given: Any) -> Any:
        return self._call(*given)


for _name in ("setitem", "neg", "invert", *BINARY_OPERATORS, *(f"i{x}" for x in BINARY_OPERATORS)):
    setattr(_Through, f"__{_name}__", _Through.__getitem__)


class Operators:
    """Each hook returns what to use in place of its first argument."""

    def __init__(self, intercepted: Callable[..., Any]) -> None:
        self._intercepted = intercepted

    def loading(self, holder: Any, key: Any) -> Any:
        kind = type(holder)
        if kind in _DIRECT:
            return holder
        if kind is not ndarray:
            return self._through(holder, "__getitem__", key)
        items = key if type(key) is tuple else (key,)
        if LAZY.isdisjoint(map(type, items)) or (tape := current_tape.get()) is None:
            return holder
        return _Through(lambda key: tape.apply(operator.getitem, (holder, key)))

    def storing(self, holder: Any, key: Any, value: Any) -> Any:
        if type(holder) is LazyArray:
            return holder
        before_change(holder, key)
        is_direct = type(holder) in _DIRECT_OPERANDS
        return holder if is_direct else self._through(holder, "__setitem__", key, value)

    def _through(self, holder: Any, name: str, *given: Any) -> Any:
        method = getattr(type(holder), name, None)
        if is_foreign_class(type(holder)):
            if method is not None and holds_tensors(given):
                return _Through(partial(call_foreign, getattr(holder, name)))
        elif _is_users(method):
            return _Through(self._intercepted(getattr(holder, name), *given))
        return holder

    def operating(self, left: Any, right: Any, name: str) -> Any:
        """`name` is the operator's, such as "add" or "neg". A unary one has `left` twice."""
        if type(left) in _DIRECT and type(right) in _DIRECT_OPERANDS:
            return left
        if type(left) is ndarray and type(right) in _DIRECT_OPERANDS:
            is_spread = type(right) is ndarray and left.shape != right.shape
            return _spreading(left, right, name) if is_spread else left
        # Python asks a subclass on the right first, and a number on the left in vain.
        is_reflected = type(left) in (int, float)
        owner = right if is_reflected else left
        method = getattr(type(owner), f"__{'r' * is_reflected}{name}__", None)
        is_subclass = type(right) is not type(left) and issubclass(type(right), type(left))
        if is_subclass or not _is_users(method):
            return left

        def call(*others: Any) -> Any:
            given = (right, left) if is_reflected else (left, *others)
            result = self._intercepted(method, *given)(*given)
            usual = getattr(operator, f"__{name}__")
            return usual(left, *others) if result is NotImplemented else result

        return _Through(call)

    def updating(self, left: Any, right: Any, name: str) -> Any:
        """For `left += right` and its kin. `name` is that of the plain operator."""
        kind = type(left)
        if kind not in UNCHANGED:
            before_change(left)
        if kind in _DIRECT_OPERANDS:
            return left
        if is_foreign_class(kind) and holds_tensors([right]):
            return _Through(partial(call_foreign, getattr(operator, f"__i{name}__"), left))
        return self.operating(left, right, f"i{name}" if hasattr(kind, f"__i{name}__") else name)

    def owning(self, holder: Any, name: str) -> Any:
        """For `holder.name`, which may be a property."""
        kind: Any = type(holder)
        if kind in _DIRECT:
            return holder
        if kind is ndarray:
            return _as_tensor(holder) if name in METHODS_OF_TENSORS else holder
        found = getattr(kind, name, None)
        if type(found) is not property or not _is_users(found.fget):
            return holder
        # After an AttributeError from a property, Python would go on to `__getattr__`.
        if hasattr(kind, "__getattr__") or kind.__getattribute__ is not object.__getattribute__:
            return holder
        return SimpleNamespace(**{name: self._intercepted(found.fget, holder)(holder)})


def identifying(left: Any, right: Any) -> Any:
    """For `left is right`. Code without hooks may have been given a tensor's array, which is it."""
    tensor, array = (left, right) if type(left) is LazyArray else (right, left)
    is_mixed = type(tensor) is LazyArray and type(array) is ndarray
    return (
        right
        if is_mixed and tensor._elements.array is array and not tensor._elements.loan
        else left
    )


def _spreading(left: Any, right: Any, name: str) -> Any:
    """After a break small arrays are plain ones, but a table of all their pairs is worth fusing."""
    tape = current_tape.get()
    if (
        tape is None
        or not tape.is_loose
        or name == "matmul"
        or not spreads(left.shape, right.shape)
    ):
        return left
    return _Through(lambda right: tape.apply(getattr(operator, f"__{name}__"), (left, right)))


def _is_users(function: Any) -> bool:
    return type(function) is FunctionType and origin_of_function(function) is CodeOwner.USER


def _as_tensor(array: Any) -> Any:
    tape = current_tape.get()
    if tape is None or array.dtype not in KERNEL_TYPES:
        return array
    elements = Elements(tape, ValueForm(array.shape, array.dtype))
    elements.array, elements.is_constant = array, not tape.is_loose
    return LazyArray(elements)
