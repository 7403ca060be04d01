"""Running results along an axis."""

from sketch.ir import graph
from sketch.ir.graph import Combine, DType
from sketch.ops.attributes import choice, no_out, one_axis
from sketch.ops.base import function
from sketch.ops.builder import BOOL, FLOAT64, LONGEST_FLOAT32_RUN, Builder, Value
from sketch.ops.reductions import total_type


@function()
def cumsum(
    b: Builder, a: Value, axis: int | None = None, dtype: object = None, out: None = None
) -> Value:
    """Returns the running sum along `axis`. A long float32 one runs in float64, to avoid drift."""
    no_out(out)
    return _scanned(b, "sum", a, axis, total_type(a, dtype))


@function()
def cumprod(
    b: Builder, a: Value, axis: int | None = None, dtype: object = None, out: None = None
) -> Value:
    """Returns the running product along `axis`."""
    no_out(out)
    return _scanned(b, "product", a, axis, total_type(a, dtype))


@function()
def accumulate(b: Builder, a: Value, extreme: str, axis: int = 0) -> Value:
    """The running "max" or "min"."""
    is_max = choice("extreme", extreme, ("max", "min")) == "max"
    return _scanned(b, "max" if is_max else "min", a, one_axis(axis, a.ndim), a.dtype)


def _scanned(b: Builder, combine: Combine, a: Value, axis: object, dtype: DType) -> Value:
    is_flat = axis is None or not a.ndim
    x = b.astype(b.reshape(a.node, [a.node.size]) if is_flat else a.node, dtype)
    along = one_axis(0 if axis is None else axis, len(x.shape))
    b.describe(f"axis {along}")
    in_order = dtype.kind == "f" and combine in ("sum", "product")
    if dtype == BOOL:
        combine = "max" if combine in ("sum", "max") else "min"
    elif (
        in_order and combine == "sum" and dtype != FLOAT64 and x.shape[along] > LONGEST_FLOAT32_RUN
    ):
        x, in_order = b.cast(x, FLOAT64), False
    elif in_order:
        x = b.widen(x)
    scanned = b.node(graph.Scan(combine, (along,), in_order), [x], x.shape)
    return Value(b.cast(scanned, dtype), None if is_flat else a.layout)
