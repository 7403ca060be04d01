"""NumPy's protocols: when another type of operand has the say, and how a call reaches ops."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sketch.errors import UnsupportedCall, ValidationError
from sketch.ops.base import Recordable
from sketch.spellings import way_out
from sketch.symbolic import is_symbolic

# What each of NumPy's functions does on tensors, which `numpy_api` fills in. Keyed by NumPy's own
# function objects, so that namesakes in other modules are not mistaken; by (ufunc, method); or by
# the full name of one of SciPy's.
TRANSLATIONS: dict[Any, Callable[..., Any]] = {}
# Stricter rules would bind the operands too.
_LAX_CASTS = ("same_kind", "unsafe")
# What `outer` takes as it is. In later versions of NumPy a Python number stays weak there too.
_OUTER_OPERANDS = (
    (Recordable, int, float)
    if np.add.outer(np.zeros(1, "int8"), 0).dtype == np.int8
    else Recordable
)
# They would wrap a tensor in one of their own. Their elements are used instead.
CONTAINER_PACKAGES = ("dask", "pandas", "xarray")


def package_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


def opts_out(value: object) -> bool:
    """Whether an operator should leave the work to the reflected one of `value`."""
    if isinstance(value, int | float | Recordable | np.generic) or hasattr(value, "__dlpack__"):
        return False
    if hasattr(type(value), "__array_ufunc__"):
        return getattr(type(value), "__array_ufunc__", None) is None
    # PyOpenCL's arrays claim priority, and know nothing of tensors.
    return bool(getattr(value, "__array_priority__", 0) > 0) and package_of(value) != "pyopencl"


def _overrides(protocol: str) -> Callable[[object], bool]:
    default = getattr(np.ndarray, protocol)

    def overrides(value: object) -> bool:
        if isinstance(value, Recordable) or getattr(type(value), protocol, None) in (None, default):
            return False
        return not is_symbolic(value) and package_of(value) not in CONTAINER_PACKAGES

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
    options, name = dict(options), f"numpy.{ufunc.__name__}"
    outs = options.pop("out", (None,) * ufunc.nout)
    if method == "outer" and ufunc.signature is None:
        pair: list[Any] = [x if isinstance(x, _OUTER_OPERANDS) else np.asarray(x) for x in inputs]
        is_expanded = np.ndim(pair[0]) and np.ndim(pair[1])
        inputs = (pair[0][(..., *[None] * pair[1].ndim)], pair[1]) if is_expanded else pair
    elif method != "__call__":
        if (ufunc, method) not in TRANSLATIONS:
            raise _unsupported(f"{ufunc.__name__}.{method}")
        return call(f"{name}.{method}", (ufunc, method), inputs, {**options, "out": outs[0]})
    key = key_of_ufunc(ufunc)
    is_scipys = key is not ufunc
    if key not in TRANSLATIONS:
        raise _unsupported(ufunc.__name__, "scipy.special" if is_scipys else "numpy")
    where, dtype = as_mask(options.pop("where", True)), options.pop("dtype", None)
    casting = options.pop("casting") if options.get("casting") in _LAX_CASTS else "same_kind"
    core = {x: options.pop(x) for x in ("axis", "keepdims") if ufunc is np.vecdot and x in options}
    if given := [option for option, value in options.items() if value is not None]:
        raise UnsupportedCall(
            f"{name}: {given[0]}= is not supported on a Tensor; use dtype=, where= or out="
        )
    if dtype is not None or is_scipys:
        inputs = _in_loop_types(ufunc, inputs, dtype, casting)
    if ufunc is np.power and where is not True and type(inputs[1]) not in (int, float):
        # An exponent that is left out must not fail the call for being negative.
        exponent: Any = inputs[1] if isinstance(inputs[1], Recordable) else np.asarray(inputs[1])
        if exponent.dtype.kind == "i":
            inputs = inputs[0], np.where(where, exponent, 0)
    has_tensor = any(isinstance(each, Recordable) for each in inputs)
    results = (TRANSLATIONS[key] if has_tensor else ufunc)(*inputs, **core)

    def finished(result: Any, out: Any) -> Any:
        if out is None and where is not True:
            # NumPy leaves the other elements as they happen to be.
            return np.where(where, result, result)
        return stored(name, result, out, casting, where)

    return finished(results, outs[0]) if ufunc.nout == 1 else tuple(map(finished, results, outs))


def key_of_ufunc(ufunc: np.ufunc) -> Any:
    """Returns what it would be listed under in TRANSLATIONS."""
    is_scipys = ufunc is getattr(sys.modules.get("scipy.special"), ufunc.__name__, None)
    return f"scipy.special.{ufunc.__name__}" if is_scipys else ufunc


def _in_loop_types(ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any, casting: Any) -> list[Any]:
    inputs = [x if isinstance(x, Recordable | int | float) else np.asarray(x) for x in inputs]
    types = [x.__class__ if x.__class__ in (int, float) else np.result_type(x) for x in inputs]
    try:
        wanted = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
        loop = ufunc.resolve_dtypes(
            (*types, *[None] * ufunc.nout), signature=wanted, casting=casting
        )
        pairs = zip(inputs, loop, strict=False)
        return [x.astype(to) if hasattr(x, "astype") else to.type(x) for x, to in pairs]
    except (TypeError, OverflowError) as error:
        raise UnsupportedCall(
            f"numpy.{ufunc.__name__}: dtype={dtype} does not go with these operands ({error}); "
            "cast the result with .astype instead"
        ) from None


def call_function(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function not in TRANSLATIONS:
        raise _unsupported(function.__name__, function.__module__)
    return call(f"{function.__module__}.{function.__name__}", function, arguments, options)


def call(name: str, function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """Calls `function` or its translation. Adds `out=`, and explains arguments that do not fit."""
    translation, options = TRANSLATIONS.get(function, function), dict(options)
    # NumPy writes the pieces of a concatenation one by one, so `out` could change later ones.
    joins = function in (np.concatenate, np.stack) and options.get("out") is not None
    out = None if joins else options.pop("out", None)
    try:
        result = translation(*arguments, **options)
    except (TypeError, ValidationError) as refusal:
        signature = inspect.signature(translation)
        try:
            signature.bind(*arguments, **options)
        except TypeError as error:
            names = ", ".join(each for each in signature.parameters if each != "self")
            raise UnsupportedCall(f"{name}: {error}; on a Tensor it takes ({names})") from None
        # A refusal from one of the ops that it is made of would name only that.
        is_named = str(refusal).partition(":")[0].endswith(name.rpartition(".")[2])
        if isinstance(refusal, ValidationError) and function in TRANSLATIONS and not is_named:
            raise type(refusal)(f"{name}: {refusal}") from None
        raise
    if out is None:
        return result
    # Except in clip, NumPy lets the type of `out` decide how the result is computed.
    return stored(name, result, out, "same_kind" if name.endswith(".clip") else "no")


def as_mask(where: Any) -> Any:
    """The value of `where=`. NumPy converts a list or a number to bool, but never an array."""
    if where is True or not hasattr(where, "dtype"):
        return where is True or np.asarray(where, bool)
    if where.dtype != bool:
        raise UnsupportedCall(f"where= is {where.dtype}, but must be bool; write where=x != 0")
    return where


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


def spelling(key: Any) -> str:
    """How a key of TRANSLATIONS is written in a program."""
    if isinstance(key, tuple):
        return f"{spelling(key[0])}.{key[1]}"
    if isinstance(key, str):
        return key
    return f"{getattr(key, '__module__', 'numpy')}.{key.__name__}".replace("numpy", "np", 1)


def _unsupported(name: str, module: str = "numpy") -> ValidationError:
    supported = {re.sub(r"np\.|scipy\.special\.", "", x): x for x in map(spelling, TRANSLATIONS)}
    instead = way_out(f"{module}.{name}".removeprefix("numpy."), supported)
    return ValidationError(f"{module}.{name} is not supported on a Tensor; {instead}")
