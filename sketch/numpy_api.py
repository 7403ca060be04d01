"""NumPy's functions on tensors: each is an op, or a line or two of ops."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import ValidationError
from sketch.ops.attributes import integer, integers, no_out, one_axis, plain, real, several_axes
from sketch.ops.base import OPS
from sketch.protocols import TRANSLATIONS, stored
from sketch.tensor import Tensor

TRANSLATIONS.update({getattr(np, name): op for name, op in OPS.items() if hasattr(np, name)})
TRANSLATIONS.update({np.amax: ops.max, np.amin: ops.min})


def as_op(op: object) -> object:
    """The op behind a NumPy function such as `np.minimum`. Anything else comes back as it is."""
    is_numpy = isinstance(op, np.ufunc | type(np.sum))
    return OPS.get(getattr(op, "__name__", "").replace("absolute", "abs"), op) if is_numpy else op


def _translates(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    def register(translation: Callable[..., Any]) -> Callable[..., Tensor]:
        TRANSLATIONS.update(dict.fromkeys(functions, translation))
        return translation

    return register


@_translates(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    """`numpy.clip`, with either spelling of its bounds."""
    clipped = ops.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)
    return stored("numpy.clip", clipped, out, "same_kind")


@_translates(np.copyto)
def _copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    stored("numpy.copyto", src, dst, casting, where)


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
    """`numpy.round`."""
    decimals = integer("decimals", plain(decimals), -308, 308)
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a._like(a, "K")
    if decimals == 0:
        return ops.rint(a)
    rounded = ops.rint(a * scale) / scale if decimals > 0 else ops.rint(a / scale) * scale
    if a.dtype.kind in "iu":
        # Through 64 bits, so that a narrower type wraps as it does in NumPy.
        rounded = rounded.astype("uint64" if a.dtype == "uint64" else "int64").astype(a.dtype)
    return a._like(rounded, "A")


@_translates(np.any)
def any(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`numpy.any`."""
    return ops.sum(a, axis, "bool", keepdims=keepdims)


@_translates(np.all)
def all(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Tensor:
    """`numpy.all`."""
    return ops.invert(any(ops.logical_not(a), axis, keepdims=keepdims))


@_translates(np.var)
def var(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Tensor:
    """`numpy.var`, in two passes."""
    no_out(out)
    if a.dtype == "float16" and dtype is None:
        return var(a.astype("float32"), axis, None, None, ddof, keepdims).astype(a.dtype)
    squares = ops.square(a - ops.mean(a, axis, dtype, keepdims=True))
    count = math.prod(a.shape[each] for each in several_axes(plain(axis), a.ndim))
    total: Tensor = ops.sum(squares, axis, dtype, keepdims=keepdims)
    return ops.divide(total, max(count - real("ddof", plain(ddof)), 0))


@_translates(np.std)
def std(
    a: Tensor,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Tensor:
    """`numpy.std`, in two passes."""
    if a.dtype == "float16" and dtype is None:
        return std(a.astype("float32"), axis, None, out, ddof, keepdims).astype(a.dtype)
    return ops.sqrt(var(a, axis, dtype, out, ddof, keepdims))


@_translates(np.dot)
def dot(a: Any, b: Any) -> Any:
    """`numpy.dot`, where `b` has one or two axes."""
    if np.ndim(b) > 2:
        raise ValidationError("numpy.dot: b may have at most two axes; use matmul for batches")
    return ops.matmul(a, b)


@_translates(np.ravel)
def ravel(a: Tensor, order: str = "C") -> Tensor:
    """`numpy.ravel`."""
    return ops.reshape(a._contiguous(order), a.size, order)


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
def _stack(arrays: Sequence[Any], axis: int = 0) -> Any:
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
    return np.result_type(*(each.dtype if isinstance(each, Tensor) else each for each in operands))


@_translates(np.full_like)
def _full_like(
    a: Tensor, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Tensor:
    fill = fill_value if isinstance(fill_value, Tensor) else a._sketch.constant(fill_value)
    fill = ops.Cast(a.dtype if dtype is None else dtype)(fill)
    full = ops.broadcast_to(fill, a.shape if shape is None else shape)
    return a._like(
        full.with_layout(a.layout if full.ndim == a.ndim else None), order, is_array=True
    )


def _filled_with(number: int) -> Callable[..., Tensor]:
    return lambda a, dtype=None, order="K", *, shape=None: _full_like(
        a, number, dtype, order, shape=shape
    )


TRANSLATIONS[np.zeros_like] = TRANSLATIONS[np.empty_like] = _filled_with(0)
TRANSLATIONS[np.ones_like] = _filled_with(1)
TRANSLATIONS[np.astype] = lambda x, dtype, copy=True: x.astype(dtype, copy=copy)
TRANSLATIONS[np.copy] = lambda a, order="K": a._like(a, order, is_array=True)
TRANSLATIONS[np.shape] = lambda a: a.shape
TRANSLATIONS[np.ndim] = lambda a: a.ndim
TRANSLATIONS[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]
