"""NumPy's protocols: when another type of operand has the say, and how a call reaches ops."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sketch.errors import UnsupportedCall, ValidationError
from sketch.ops.base import Recordable

# What each of NumPy's functions does on tensors, which `numpy_api` fills in. Keyed by NumPy's own
# function objects, so that namesakes in other modules are not mistaken.
TRANSLATIONS: dict[Any, Callable[..., Any]] = {}
_REDUCTIONS: dict[np.ufunc, Any] = {np.add: np.sum, np.maximum: np.max, np.minimum: np.min}
# Stricter rules would bind the operands too.
_LAX_CASTS = ("same_kind", "unsafe")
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
        yield from argument if isinstance(argument, list | tuple) else [argument]


def after_others(others: Iterable[Any], ask: Callable[[Any], Any], own: Callable[[], Any]) -> Any:
    """Lets `others` handle a call. One that cannot, but has elements, counts as those."""
    for other in others:
        if not hasattr(other, "__array__"):
            return NotImplemented
        with suppress(TypeError, ValidationError):
            if (result := ask(other)) is not NotImplemented:
                return result
    return own()


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    options = dict(options)
    outs = options.pop("out", (None,) * ufunc.nout)
    if method == "reduce" and ufunc in _REDUCTIONS:
        options = {"axis": 0, **options, "out": outs[0]}
        return call(f"numpy.{name}", _REDUCTIONS[ufunc], inputs, options)
    if method != "__call__" or ufunc not in TRANSLATIONS:
        raise _unsupported(name)
    casting, where = "same_kind", True
    if all(out is not None for out in outs):
        where = options.pop("where", where)
        casting = options.pop("casting") if options.get("casting") in _LAX_CASTS else casting
    if given := [option for option, value in options.items() if value is not None]:
        raise UnsupportedCall(
            f"numpy.{name}: {given[0]}= is not supported on a Tensor; cast with .astype, "
            "and select with np.where, or pass where= together with out="
        )
    has_tensor = any(isinstance(each, Recordable) for each in inputs)
    results = (TRANSLATIONS[ufunc] if has_tensor else ufunc)(*inputs)
    if ufunc.nout == 1:
        return stored(f"numpy.{name}", results, outs[0], casting, where)
    pairs = zip(results, outs, strict=True)
    return tuple(stored(f"numpy.{name}", *pair, casting, where) for pair in pairs)


def call_function(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function not in TRANSLATIONS:
        raise _unsupported(function.__name__, function.__module__)
    return call(f"numpy.{function.__name__}", function, arguments, options)


def call(name: str, function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Calls `function` or its translation. Adds `out=`, and explains arguments that do not fit."""
    translation, options = TRANSLATIONS.get(function, function), dict(options)
    # NumPy writes the pieces of a concatenation one by one, so `out` could change later ones.
    joins = function in (np.concatenate, np.stack) and options.get("out") is not None
    out = None if joins else options.pop("out", None)
    try:
        result = translation(*arguments, **options)
    except (TypeError, ValidationError):
        signature = inspect.signature(translation)
        try:
            signature.bind(*arguments, **options)
        except TypeError as error:
            names = ", ".join(each for each in signature.parameters if each != "self")
            raise UnsupportedCall(f"{name}: {error}; on a Tensor it takes ({names})") from None
        raise
    if out is None:
        return result
    # Except in clip, NumPy lets the type of `out` decide how the result is computed.
    return stored(name, result, out, "same_kind" if function is np.clip else "no")


def stored(name: str, result: Any, out: Any, casting: str, where: Any = True) -> Any:
    if out is None:
        return result
    if not hasattr(out, "_receive"):
        raise ValidationError(
            f"{name}: out= is not supported for a {type(out).__name__}, which cannot hold a "
            "Tensor, and nor is += on one; make the target with np.zeros_like(tensor), or write "
            "y = y + x"
        )
    out._receive(name, result, casting, where)
    return out


def _unsupported(name: str, module: str = "numpy") -> ValidationError:
    return ValidationError(
        f"{module}.{name} is not supported on a Tensor; "
        "compose it of sketch's ops, or apply it to the workload's result"
    )
