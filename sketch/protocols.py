"""When NumPy's protocols give another type of operand the say."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.ops.base import Recordable

# They would wrap a tensor in one of their own. Their elements are used instead.
_CONTAINER_PACKAGES = ("dask", "pandas", "xarray")


def package_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


def opts_out(value: object) -> bool:
    """Whether an operator should leave the work to the reflected one of `value`."""
    if isinstance(value, int | float | Recordable | np.generic) or hasattr(value, "__dlpack__"):
        return False
    if hasattr(type(value), "__array_ufunc__"):
        return getattr(type(value), "__array_ufunc__", None) is None
    return bool(getattr(value, "__array_priority__", 0) > 0)


def _overrides(protocol: str) -> Callable[[object], bool]:
    default = getattr(np.ndarray, protocol)

    def overrides(value: object) -> bool:
        if isinstance(value, Recordable) or getattr(type(value), protocol, None) in (None, default):
            return False
        return package_of(value) not in _CONTAINER_PACKAGES

    return overrides


overrides_ufuncs = _overrides("__array_ufunc__")
overrides_functions = _overrides("__array_function__")


def operands_in(arguments: Sequence[Any], options: Mapping[str, Any]) -> Iterator[Any]:
    """The arguments of a call, with those in a list or a tuple one by one."""
    for argument in (*arguments, *options.values()):
        if isinstance(argument, list | tuple):
            yield from argument
        else:
            yield argument


def after_others(others: Iterable[Any], ask: Callable[[Any], Any], own: Callable[[], Any]) -> Any:
    """Lets `others` handle a call. One that cannot, but has elements, counts as those."""
    for other in others:
        if not hasattr(other, "__array__"):
            return NotImplemented
        with suppress(TypeError, ValidationError):
            if (result := ask(other)) is not NotImplemented:
                return result
    return own()
