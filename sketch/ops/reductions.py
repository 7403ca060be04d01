"""Reductions over axes, and softmax."""

import math
from typing import Literal

from sketch.errors import ValidationError
from sketch.ir.graph import DType, Find, Node
from sketch.ops.activations import activation
from sketch.ops.attributes import data_type, flag, no_out, refusal, several_axes
from sketch.ops.base import function
from sketch.ops.builder import BOOL, FLOAT64, Builder, Value, index_type
from sketch.tensor_info import TYPES

Axes = int | tuple[int, ...] | None


@function()
def sum(
    b: Builder,
    a: Value,
    axis: Axes = None,
    dtype: object = None,
    out: None = None,
    keepdims: bool = False,
) -> Value:
    """Returns the sum along `axis`. Integers are added in 64 bits unless `dtype` is given."""
    axes = _read_axes(b, a.node, axis, out)
    result_type = total_type(a, dtype)
    total = b.cast(_total(b, a, axes, result_type), result_type)
    return _without_axes(b, total, a, axes, keepdims)


@function()
def prod(
    b: Builder,
    a: Value,
    axis: Axes = None,
    dtype: object = None,
    out: None = None,
    keepdims: bool = False,
) -> Value:
    """Returns the product along `axis`. It multiplies in order, so it overflows as NumPy's does."""
    axes, result_type = _read_axes(b, a.node, axis, out), total_type(a, dtype)
    factors = b.widen(b.astype(a.node, result_type))
    product = b.reduce("min" if result_type == BOOL else "product", factors, axes)
    return _without_axes(b, b.cast(product, result_type), a, axes, keepdims)


@function()
def mean(
    b: Builder,
    a: Value,
    axis: Axes = None,
    dtype: object = None,
    out: None = None,
    keepdims: bool = False,
) -> Value:
    """Returns the mean along `axis`. Integers give float64 unless `dtype` is another float type."""
    axes = _read_axes(b, a.node, axis, out)
    default = a.dtype if a.dtype.kind == "f" else FLOAT64
    result_type = default if dtype is None else data_type(dtype)
    if result_type.kind != "f":
        raise refusal("dtype", dtype, "a float type; cast the result afterwards")
    count = math.prod(a.shape[each] for each in axes)
    average = b.map("divide", _total(b, a, axes, result_type), count)
    return _without_axes(b, b.cast(average, result_type), a, axes, keepdims)


@function()
def max(b: Builder, a: Value, axis: Axes = None, out: None = None, keepdims: bool = False) -> Value:
    """Returns the maximum along `axis`, or NaN if there is one."""
    return _extreme(b, "max", a, _read_axes(b, a.node, axis, out), keepdims)


@function()
def min(b: Builder, a: Value, axis: Axes = None, out: None = None, keepdims: bool = False) -> Value:
    """Returns the minimum along `axis`, or NaN if there is one."""
    return _extreme(b, "min", a, _read_axes(b, a.node, axis, out), keepdims)


@function()
def argmax(
    b: Builder, a: Value, axis: int | None = None, out: None = None, *, keepdims: bool = False
) -> Value:
    """Returns the index of the first maximum along `axis`, or of the first NaN if there is one."""
    return _place_of_extreme(b, "max", a, axis, out, keepdims)


@function()
def argmin(
    b: Builder, a: Value, axis: int | None = None, out: None = None, *, keepdims: bool = False
) -> Value:
    """Returns the index of the first minimum along `axis`, or of the first NaN if there is one."""
    return _place_of_extreme(b, "min", a, axis, out, keepdims)


@activation
def softmax(b: Builder, x: Node, axis: Axes = -1) -> Node:
    """Returns `exp(x)` divided by its sum along `axis`, without overflow."""
    axes = _read_axes(b, x, axis)
    powers = b.map("exp", b.map("subtract", x, b.reduce("max", x, axes)))
    return b.map("divide", powers, b.reduce("sum", powers, axes))


@activation
def log_softmax(b: Builder, x: Node, axis: Axes = -1) -> Node:
    """Returns the logarithm of `softmax`, accurately even where a probability is nearly 1."""
    axes = _read_axes(b, x, axis)
    shifted = b.map("subtract", x, b.reduce("max", x, axes))
    # The largest term is exactly 1 and would swallow the small ones, so log1p adds it instead.
    is_largest = b.map("equal", shifted, 0)
    smaller = b.reduce("sum", b.map("where", is_largest, 0, b.map("exp", shifted)), axes)
    ties = b.map("subtract", b.reduce("sum", b.cast(is_largest, x.dtype), axes), 1)
    return b.map("subtract", shifted, b.map("log1p", b.map("add", smaller, ties)))


def _read_axes(b: Builder, x: Node, axis: object, out: object = None) -> tuple[int, ...]:
    no_out(out)
    # NumPy lets a 0-d array be reduced along axis 0 or -1.
    if not x.shape and axis.__class__ is int and axis in (0, -1):
        return ()
    axes = tuple(sorted(several_axes(axis, len(x.shape))))
    b.describe(f"axis {axes[0]}" if len(axes) == 1 else f"axes {axes}")
    return axes


def total_type(a: Value, dtype: object) -> DType:
    """Of a sum or a product, which is 64 bits wide for integers unless `dtype` is given."""
    default = {"b": TYPES["int64"], "i": TYPES["int64"], "u": TYPES["uint64"]}
    return default.get(a.dtype.kind, a.dtype) if dtype is None else data_type(dtype)


def _total(b: Builder, a: Value, axes: tuple[int, ...], dtype: DType) -> Node:
    return b.reduce("max" if dtype == BOOL else "sum", b.widen(b.astype(a.node, dtype)), axes)


def _extreme(
    b: Builder, combine: Literal["max", "min"], a: Value, axes: tuple[int, ...], keepdims: object
) -> Value:
    if any(a.shape[axis] == 0 for axis in axes):
        raise ValidationError(
            f"shape {a.shape} is empty along axes {axes}, so it has no {combine}imum, as in "
            "NumPy; reduce other axes"
        )
    return _without_axes(b, b.reduce(combine, a.node, axes), a, axes, keepdims)


def _place_of_extreme(
    b: Builder,
    combine: Literal["max", "min"],
    a: Value,
    axis: object,
    out: object,
    keepdims: object,
) -> Value:
    if isinstance(axis, tuple | list):
        raise refusal("axis", axis, "one integer or None; reshape to join the axes")
    axes = _read_axes(b, a.node, axis, out)
    extreme = _extreme(b, combine, a, axes, keepdims=True)
    count = math.prod(a.shape[each] for each in axes)
    dtype = TYPES["int64"] if a.dtype.itemsize == 8 else index_type(count)
    place = b.places(a.shape, axes, dtype)
    if axes:
        place = b.node(Find(combine, axes), [a.node, place], extreme.shape, dtype)
    return _without_axes(b, b.cast(place, TYPES["int64"]), a, axes, keepdims)


def _without_axes(
    b: Builder, reduced: Node, a: Value, axes: tuple[int, ...], keepdims: object
) -> Value:
    if flag("keepdims", keepdims) or not axes:
        return Value(reduced, a.layout)
    return Value(b.reshape(reduced, [n for axis, n in enumerate(a.shape) if axis not in axes]))
