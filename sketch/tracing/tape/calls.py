"""A call as a value: a function and its arguments, with a slot in place of each tensor."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

# They write to their first argument.
_WRITING_METHODS = ("fill", "partition", "put", "setfield", "sort")
_WRITING_FUNCTIONS = frozenset(
    [np.copyto, np.fill_diagonal, np.place, np.put, np.put_along_axis, np.putmask]
)
BINARY_OPERATORS = ("add", "and", "floordiv", "lshift", "matmul", "mod", "mul", "or", "pow",
                    "rshift", "sub", "truediv", "xor")  # fmt: skip
IN_PLACE = frozenset(
    [operator.setitem, *(getattr(operator, f"__i{x}__") for x in BINARY_OPERATORS)]
)
_OUT_KEYWORDS = ("out", "output")


class OperandSlot(int):
    """Stands for the operand of a call at this position."""

    __slots__ = ()


class _Nest(NamedTuple):
    """A tuple, a list or a slice that has slots in it."""

    kind: Callable[[list[Any]], Any]
    items: tuple[Any, ...]


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]

    @staticmethod
    def of(
        function: Callable[..., Any],
        arguments: Sequence[Any],
        keywords: Mapping[str, Any] | None,
        leaf: Callable[[Any], Any],
    ) -> Call:
        """`leaf` returns a slot for a tensor, and for anything else what the call is to keep."""
        positional = tuple([template_of(each, leaf) for each in arguments])
        named = {name: template_of(each, leaf) for name, each in (keywords or {}).items()}
        return Call(function, positional, named)

    def filled(self, operands: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        named = {name: filled(each, operands) for name, each in self.keywords.items()}
        return [filled(each, operands) for each in self.arguments], named

    def run(self, operands: Sequence[Any]) -> Any:
        function, arguments, keywords = self
        if keywords:
            positional, named = self.filled(operands)
            return function(*positional, **named)
        return function(*[filled(each, operands) for each in arguments])


def template_of(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """Returns a copy of the value, through `leaf`, that later edits to its lists cannot reach."""
    kind: Any = type(value)
    if kind is dict:
        return {key: template_of(item, leaf) for key, item in value.items()}
    if not issubclass(kind, (tuple, list, slice)):
        return leaf(value)
    if kind is slice:
        kind, value = _slice, (value.start, value.stop, value.step)
    items, kind = [template_of(item, leaf) for item in value], getattr(kind, "_make", kind)
    has_slot = any(type(item) is OperandSlot or type(item) is _Nest for item in items)
    return _Nest(kind, tuple(items)) if has_slot else kind(items)


def filled(template: Any, operands: Sequence[Any]) -> Any:
    if type(template) is OperandSlot:
        return operands[template]
    if type(template) is _Nest:
        return template.kind([filled(item, operands) for item in template.items])
    return template


def _slice(parts: list[Any]) -> slice:
    return slice(*parts)


class Operation:
    """An operator as a tensor's method has it, with the tensor on the right if it is reflected."""

    def __init__(self, function: Callable[[Any, Any], Any], is_reflected: bool) -> None:
        self.function, self.is_reflected = function, is_reflected

    def of(self, own: Any, other: Any) -> Any:
        return self.function(other, own) if self.is_reflected else self.function(own, other)


SUBSCRIPT = Operation(operator.getitem, False)


class Member:
    """An array's method or attribute, as a function of the array. There is one for each name."""

    def __init__(self, name: str, is_method: bool) -> None:
        self.__name__, self.is_method = name, is_method

    def __call__(self, array: Any, /, *arguments: Any, **keywords: Any) -> Any:
        found = getattr(array, self.__name__)
        return found(*arguments, **keywords) if self.is_method else found


@functools.cache
def member(name: str, is_method: bool = True, /) -> Member:
    return Member(name, is_method)


def name_of(function: Any) -> str:
    """Returns how a program would spell it, for messages."""
    if type(function) is type:
        return function.__name__
    name, module = getattr(function, "__name__", None), getattr(function, "__module__", None)
    owner = getattr(function, "__self__", None)
    if isinstance(function, Member):
        return f"ndarray.{name}"
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{name}"
    if isinstance(function, np.ufunc) and vars(np).get(str(name)) is function:
        module = "numpy"
    name = getattr(function, "__qualname__", name) or type(function).__qualname__
    public = [part for part in str(module or "builtins").split(".") if not part.startswith("_")]
    return ".".join([*public, name]).removeprefix("builtins.")


def is_ufunc_at(function: Any) -> bool:
    return isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at"


def target_of(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Returns the array that one of NumPy's or SciPy's functions is to write, if there is one."""
    for name in _OUT_KEYWORDS if keywords else ():
        if (out := keywords.get(name)) is not None:
            return out[0] if type(out) is tuple and out else out
    position = _position_of_target(function)
    return arguments[position] if position is not None and position < len(arguments) else None


@functools.lru_cache(maxsize=4096)
def _position_of_target(function: Any) -> int | None:
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        return function.nin
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        return 0 if name == "at" else None if name == "outer" else 3
    if isinstance(function, Member):
        if name in _WRITING_METHODS or getattr(operator, name, None) in IN_PLACE:
            return 0
        if name in ("all", "any"):
            # Unlike the functions, these methods take a type ahead of `out`.
            return 3
        function = vars(np).get(name)
    if function in _WRITING_FUNCTIONS or function in IN_PLACE:
        return 0
    if function in (np.dot, np.concatenate):
        # They are written in C, and have no signature in NumPy 2.0.
        return 2
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    return next((names.index(each) for each in _OUT_KEYWORDS if each in names), None)
