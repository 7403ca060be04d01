"""NumPy's functions on tensors: each is an op, or a line or two of ops."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.ops.attributes import integer, integers, one_axis, plain, real, several_axes
from sketch.ops.base import OPS, Function, Recordable

if TYPE_CHECKING:
    from sketch.tensor import Tensor

# Keyed by NumPy's own function objects, so that namesakes in other modules are not mistaken.
_TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    getattr(np, name): op for name, op in OPS.items() if hasattr(np, name)
}
_TRANSLATIONS.update({np.amax: ops.max, np.amin: ops.min})
_REDUCTIONS: dict[np.ufunc, Function] = {np.add: ops.sum, np.maximum: ops.max, np.minimum: ops.min}


def as_op(op: object) -> object:
    """The op behind a NumPy function such as `np.minimum`. Anything else comes back as it is."""
    is_numpy = isinstance(op, np.ufunc | type(np.sum))
    return OPS.get(getattr(op, "__name__", "").replace("absolute", "abs"), op) if is_numpy else op


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if method == "reduce" and ufunc in _REDUCTIONS:
        return _REDUCTIONS[ufunc](*inputs, **{"axis": 0, **options})
    if method != "__call__" or ufunc not in _TRANSLATIONS:
        raise _unsupported(name)
    given = [option for option, value in options.items() if value is not None]
    if given:
        raise ValidationError(
            f"numpy.{name}: {given[0]}= is not supported on a Tensor; write y = y + x rather "
            "than y += x on an array, cast with .astype, and select with where"
        )
    return _TRANSLATIONS[ufunc](*inputs)


def call_function(function: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    if function not in _TRANSLATIONS:
        raise _unsupported(function.__name__, function.__module__)
    translation = _TRANSLATIONS[function]
    try:
        inspect.signature(translation).bind(*arguments, **options)
    except TypeError as error:
        names = ", ".join(inspect.signature(translation).parameters)
        raise ValidationError(
            f"numpy.{function.__name__}: {error}; on a Tensor it takes ({names})"
        ) from None
    return translation(*arguments, **options)


def _unsupported(name: str, module: str = "numpy") -> ValidationError:
    return ValidationError(
        f"{module}.{name} is not supported on a Tensor; "
        "compose it of sketch's ops, or apply it to the workload's result"
    )


def _translates(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    def register(translation: Callable[..., Any]) -> Callable[..., Tensor]:
        _TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return register


@_translates(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    return ops.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@_translates(np.divmod)
def divmod(x1: Any, x2: Any) -> tuple[Tensor, Tensor]:
    return ops.floor_divide(x1, x2), ops.remainder(x1, x2)


@_translates(np.isinf)
def _isinf(x: Tensor) -> Tensor:
    return ops.equal(ops.abs(x), math.inf)


@_translates(np.isfinite)
def _isfinite(x: Tensor) -> Tensor:
    return ops.less(ops.abs(x), math.inf)


@_translates(np.round, np.around)
def round(a: Tensor, decimals: int = 0) -> Tensor:
    """`numpy.round`, to 0 or more decimals."""
    scale = 10.0 ** integer("decimals", plain(decimals), 0, 308)
    if a.dtype.kind in "iu":
        return a
    return ops.divide(ops.rint(a * scale), scale) if decimals else ops.rint(a)


@_translates(np.any)
def any(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`numpy.any`."""
    return ops.sum(a, axis, "bool", keepdims=keepdims)


@_translates(np.all)
def all(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`numpy.all`."""
    return ops.invert(any(ops.logical_not(a), axis, keepdims=keepdims))


@_translates(np.var)
def var(a: Tensor, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """`numpy.var`, in two passes."""
    wide = a.astype("float32") if a.dtype == "float16" else a
    squares = ops.square(wide - ops.mean(wide, axis, keepdims=True))
    count = math.prod(a.shape[each] for each in several_axes(plain(axis), a.ndim))
    variance = ops.divide(
        ops.sum(squares, axis, keepdims=keepdims), max(count - real("ddof", plain(ddof)), 0)
    )
    return variance.astype(a.dtype) if wide is not a else variance


@_translates(np.std)
def std(a: Tensor, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    """`numpy.std`, in two passes."""
    wide = a.astype("float32") if a.dtype == "float16" else a
    deviation = ops.sqrt(var(wide, axis, ddof=ddof, keepdims=keepdims))
    return deviation.astype(a.dtype) if wide is not a else deviation


@_translates(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    """`numpy.dot`, where `b` has one or two axes."""
    if np.ndim(b) > 2:
        raise ValidationError("numpy.dot: b may have at most two axes; use matmul for batches")
    return ops.matmul(a, b)


@_translates(np.ravel)
def ravel(a: Tensor, order: str = "C") -> Tensor:
    """`numpy.ravel`."""
    return ops.reshape(a, a.size, order)


@_translates(np.swapaxes)
def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    """`numpy.swapaxes`."""
    first, second = one_axis(plain(axis1), a.ndim), one_axis(plain(axis2), a.ndim)
    return ops.transpose(a, [{first: second, second: first}.get(n, n) for n in range(a.ndim)])


@_translates(np.moveaxis)
def _moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    sources = several_axes(plain(source), a.ndim, "source")
    places = several_axes(plain(destination), a.ndim, "destination")
    if len(sources) != len(places):
        raise ValidationError("numpy.moveaxis: source and destination must be equally long")
    moved = dict(zip(places, sources, strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in sources)
    return ops.transpose(a, [moved[n] if n in moved else next(rest) for n in range(a.ndim)])


@_translates(np.flip)
def _flip(m: Tensor, axis: Any = None) -> Tensor:
    axes = several_axes(plain(axis), m.ndim)
    return m[tuple(slice(None, None, -1 if n in axes else 1) for n in range(m.ndim))]


@_translates(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    return ops.concatenate([np.expand_dims(each, axis) for each in arrays], axis)


@_translates(np.split)
def _split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    axis, cuts = one_axis(plain(axis), ary.ndim), plain(indices_or_sections)
    length = ary.shape[axis]
    if not isinstance(cuts, list | tuple):
        sections = integer("sections", cuts, 1)
        if length % sections:
            raise ValidationError(
                f"numpy.split: length {length} does not divide into {sections} equal sections; "
                "pass the indices to cut at"
            )
        cuts = [length // sections * index for index in range(1, sections)]
    bounds = itertools.pairwise([None, *integers("indices", cuts), None])
    return [ary[(*[slice(None)] * axis, slice(*pair))] for pair in bounds]


@_translates(np.result_type)
def _result_type(*operands: Any) -> Any:
    return np.result_type(
        *(each._value.dtype if isinstance(each, Recordable) else each for each in operands)
    )


@_translates(np.full_like)
def _full_like(a: Tensor, fill_value: Any, dtype: Any = None) -> Tensor:
    fill = a._sketch.constant(fill_value).astype(a.dtype if dtype is None else dtype)
    return ops.broadcast_to(fill, a.shape).with_layout(a.layout)


_TRANSLATIONS[np.zeros_like] = lambda a, dtype=None: _full_like(a, 0, dtype)
_TRANSLATIONS[np.ones_like] = lambda a, dtype=None: _full_like(a, 1, dtype)
_TRANSLATIONS[np.astype] = lambda x, dtype, copy=True: x.astype(dtype)
_TRANSLATIONS[np.copy] = lambda a: a
_TRANSLATIONS[np.shape] = lambda a: a.shape
_TRANSLATIONS[np.ndim] = lambda a: a.ndim
_TRANSLATIONS[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]
