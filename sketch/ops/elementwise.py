"""Elementwise functions, with NumPy's type promotion."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import DType, Node
from sketch.ir.scalars import SCALARS, Scalar, is_short_exponent
from sketch.ops.attributes import data_type, flag
from sketch.ops.base import OPS, Function, Op, function
from sketch.ops.builder import BOOL, Builder, Value
from sketch.ops.layouts import common_layout
from sketch.tensor_info import TYPES, plainest

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Rule = Callable[..., Node]


def result_of(node: Node, *operands: Value) -> Value:
    return Value(node, common_layout(operands, len(node.shape)))


def loop_types(ufunc: np.ufunc, operands: Sequence[Value]) -> list[DType]:
    """The types to which NumPy would convert the operands of `ufunc`."""
    given = [each.dtype if each.number is None else each.number.__class__ for each in operands]
    if all(each.number is not None for each in operands):
        given = [each.dtype for each in operands]
    try:
        resolved = ufunc.resolve_dtypes((*given, None))
        return [plainest(dtype) for dtype in resolved[:-1]]
    except TypeError:
        names = " and ".join(str(each.dtype) for each in operands)
        way_out = "cast with .astype first"
        if all(each.dtype == BOOL for each in operands):
            way_out = "use ~ and ^ on masks, or " + way_out
        raise ValidationError(f"not defined for {names}, as in NumPy; {way_out}") from None


def common_type(operands: Sequence[Value]) -> DType:
    weak = [each.dtype if each.number is None else each.number.__class__() for each in operands]
    return plainest(np.result_type(*weak))


def promoted(b: Builder, ufunc: np.ufunc, *operands: Value) -> list[Node]:
    return [b.convert(*pair) for pair in zip(operands, loop_types(ufunc, operands), strict=True)]


def truth(b: Builder, x: Value) -> Node:
    return x.node if x.dtype == BOOL else b.map("not_equal", x.node, 0)


def like_numpy(name: str, rule: Rule, ufunc: np.ufunc | None = None) -> Function:
    """An op that promotes as `ufunc` does, which defaults to NumPy's of this name."""
    ufunc = ufunc or getattr(np, name)

    def apply(b: Builder, *operands: Value) -> Value:
        return result_of(rule(b, *promoted(b, ufunc, *operands)), *operands)

    def unary(b: Builder, x: Value) -> Value:
        return apply(b, x)

    def binary(b: Builder, x1: Value, x2: Value) -> Value:
        return apply(b, x1, x2)

    op = function(ufunc.nin, name=name)(unary if ufunc.nin == 1 else binary)
    op.__doc__ = f"Returns `numpy.{name}`, element by element, with NumPy's types."
    return op


def _arithmetic(name: str, on_masks: str) -> Function:
    return like_numpy(name, lambda b, x, y: b.map(on_masks if x.dtype == BOOL else name, x, y))


def _rounding(name: str) -> Function:
    return like_numpy(name, lambda b, x: b.map(name, x) if x.dtype.kind == "f" else x)


def _reciprocal(b: Builder, x: Node) -> Node:
    return b.map("divide" if x.dtype.kind == "f" else "truncate_divide", 1, x)


def _numpy_reciprocal(b: Builder, x: Node) -> Node:
    """NumPy divides integers as floats, so 1 / 0 wraps as an infinity does in `astype`."""
    if x.dtype.kind != "i" or x.dtype.itemsize < 4:
        return _reciprocal(b, x)
    return b.map("where", b.map("equal", x, 0), int(np.iinfo(x.dtype).min), _reciprocal(b, x))


def _isnan(b: Builder, x: Node) -> Node:
    return b.map("isnan", x) if x.dtype.kind == "f" else b.map("not_equal", x, x)


add = _arithmetic("add", on_masks="bitwise_or")
multiply = _arithmetic("multiply", on_masks="bitwise_and")
positive = like_numpy("positive", lambda b, x: x)
abs = like_numpy("abs", lambda b, x: x if x.dtype == BOOL else b.map("abs", x))
reciprocal = like_numpy("reciprocal", _numpy_reciprocal)
square = like_numpy("square", lambda b, x: b.map("multiply", x, x))
floor = _rounding("floor")
ceil = _rounding("ceil")
rint = _rounding("rint")
trunc = _rounding("trunc")
isnan = like_numpy("isnan", _isnan)


@function(2)
def truncate_divide(b: Builder, x1: Value, x2: Value) -> Value:
    """Returns `x1 / x2` rounded towards zero, as in C, in the type that `floor_divide` gives."""
    x, y = promoted(b, np.floor_divide, x1, x2)
    if x.dtype.kind == "f":
        return result_of(b.map("trunc", b.map("divide", x, y)), x1, x2)
    return result_of(b.map("truncate_divide", x, y), x1, x2)


# NumPy has shortcuts for these exponents too, and they give its bits.
_SIMPLE_POWERS: dict[float, Rule] = {
    -1: _reciprocal,
    0.5: lambda b, x: b.map("sqrt", x),
    1: lambda b, x: x,
    2: lambda b, x: b.map("multiply", x, x),
}


@function(2)
def power(b: Builder, x1: Value, x2: Value) -> Value:
    """Returns `x1 ** x2`, element by element, with NumPy's types."""
    x, y = promoted(b, np.power, x1, x2)
    if x.dtype.kind == x2.dtype.kind == "i" and x.size and y.size:
        message = (
            f"{x.dtype} cannot be raised to the negative power {{value}}, as in NumPy; "
            "cast the base to a float type"
        )
        if x2.known is None:
            y = b.check(y, b.map("greater_equal", y, 0), f"power: {message}")
        elif (x2.known < 0).any():
            raise ValidationError(message.format(value=x2.known.min()))
    return _power(b, x, y, x1, x2)


@function(2, name="truncated.power")
def truncated_power(b: Builder, x1: Value, x2: Value) -> Value:
    """As `power`, but an integer to a negative power is the reciprocal, rounded towards zero."""
    x, y = promoted(b, np.power, x1, x2)
    return _power(b, x, y, x1, x2)


def _power(b: Builder, x: Node, y: Node, x1: Value, x2: Value) -> Value:
    """`x` and `y` are `x1` and `x2` in their common type."""
    exponent = x2.known.item() if x2.known is not None and x2.ndim == 0 else None
    if exponent in _SIMPLE_POWERS:
        return result_of(_SIMPLE_POWERS[exponent](b, x), x1, x2)
    wide = b.widen(x)
    if exponent == 3:
        result = b.map("multiply", b.map("multiply", wide, wide), wide)
    elif exponent is not None and wide.dtype.kind == "f" and is_short_exponent(exponent):
        result = b.map("short_power", wide, exponent)
    else:
        result = b.map("power", wide, b.widen(y))
    return result_of(b.cast(result, x.dtype), x1, x2)


def _comparison(name: str, holds: Callable[[float, float], bool]) -> Function:
    def compare(b: Builder, x1: Value, x2: Value) -> Node:
        for tensor, other in ((x1, x2), (x2, x1)):
            if tensor.number is None and _is_out_of_range(other, tensor.dtype):
                # Every element lies on the same side of the number, and so does 0.
                always = holds(x1.number or 0, x2.number or 0)
                return b.map("equal" if always else "not_equal", tensor.node, tensor.node)
        x, y = promoted(b, getattr(np, name), x1, x2)
        if x.dtype == y.dtype:
            return b.map(name, x, y)
        # int64 against uint64: a negative value is the smaller, and the rest fit uint64.
        signed = x if x.dtype.kind == "i" else y
        unsigned = b.map(name, b.cast(x, TYPES["uint64"]), b.cast(y, TYPES["uint64"]))
        when_negative = holds(-1, 0) if signed is x else holds(0, -1)
        return b.map("where", b.map("less", signed, 0), when_negative, unsigned)

    def lower(b: Builder, x1: Value, x2: Value) -> Value:
        return result_of(compare(b, x1, x2), x1, x2)

    lower.__doc__ = f"Returns `numpy.{name}`, element by element. Any two integers compare exactly."
    return function(2, name=name)(lower)


def _is_out_of_range(x: Value, dtype: DType) -> bool:
    if not isinstance(x.number, int) or dtype.kind not in "iu":
        return False
    return not np.iinfo(dtype).min <= x.number <= np.iinfo(dtype).max


equal = _comparison("equal", operator.eq)
not_equal = _comparison("not_equal", operator.ne)
less = _comparison("less", operator.lt)
less_equal = _comparison("less_equal", operator.le)
greater = _comparison("greater", operator.gt)
greater_equal = _comparison("greater_equal", operator.ge)


def _logical(name: str, on_masks: str) -> Function:
    def lower(b: Builder, x1: Value, x2: Value) -> Value:
        return result_of(b.map(on_masks, truth(b, x1), truth(b, x2)), x1, x2)

    lower.__doc__ = f"Returns `numpy.{name}`, element by element. Whatever is not zero is true."
    return function(2, name=name)(lower)


logical_and = _logical("logical_and", "bitwise_and")
logical_or = _logical("logical_or", "bitwise_or")
logical_xor = _logical("logical_xor", "bitwise_xor")


@function()
def logical_not(b: Builder, x: Value) -> Value:
    """Returns True where `x` is zero."""
    return result_of(b.map("invert", truth(b, x)), x)


@function(3)
def where(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Returns `x` where `condition` is not zero, and `y` elsewhere."""
    dtype = common_type([x, y])
    chosen = b.map("where", truth(b, condition), b.convert(x, dtype), b.convert(y, dtype))
    return result_of(chosen, condition, x, y)


@function(3)
def clip(b: Builder, x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    """Returns `minimum(maximum(x, min), max)`. Either bound may be None."""
    bounds = {}
    for name, bound, side in (("maximum", min, -1), ("minimum", max, 1)):
        if bound is None:
            continue
        # As in NumPy, an integer beyond its end of the type's range is no bound at all.
        if not (_is_out_of_range(bound, x.dtype) and (bound.number or 0) * side > 0):
            bounds[name] = bound
    dtype = common_type([x, *bounds.values()])
    result = b.convert(x, dtype)
    for name, bound in bounds.items():
        result = b.map(name, result, b.convert(bound, dtype))
    return result_of(result, x, *bounds.values())


@dataclass(frozen=True)
class Cast(Op, public=True):
    """Converts a tensor to `dtype`. It is called as `op(x)`.

    saturate: whether a float outside an integer type's range gives the nearest limit, and NaN 0.
        With False it wraps, as it does in `x.astype(dtype)`.
    """

    dtype: DTypeLike
    saturate: bool = True

    def lower(self, b: Builder, x: Value) -> Value:
        dtype = data_type(self.dtype)
        convert = b.cast if flag("saturate", self.saturate) else b.astype
        b.describe(f"{x.dtype} to {dtype}")
        return Value(convert(x.node, dtype), x.layout)


def _from_row(row: Scalar) -> Function:
    def rule(b: Builder, *nodes: Node) -> Node:
        dtype = nodes[0].dtype
        if dtype not in row.types:
            nodes = tuple(map(b.widen, nodes))
        if nodes[0].dtype not in row.types:
            raise ValidationError(f"not defined for {dtype}; cast with .astype first")
        return b.cast(b.map(row.name, *nodes), row.result_type(dtype))

    ufunc = getattr(np, row.name, None)
    if not isinstance(ufunc, np.ufunc):
        ufunc = np.exp if row.operands == 1 else np.hypot
    op = like_numpy(row.name, rule, ufunc)
    op.__doc__ = row.doc or op.__doc__
    return op


# A row that has no rule above is an op as it stands.
TABLE_OPS = {
    name: _from_row(row) for name, row in SCALARS.items() if row.public and name not in OPS
}
globals().update(TABLE_OPS)

# For type checkers, which cannot run that. To them, a name that is not here is of any type.
if TYPE_CHECKING:
    subtract = divide = floor_divide = remainder = fmod = negative = sign = sqrt = exp = add
    expm1 = log = log1p = tanh = erf = sigmoid = minimum = maximum = bitwise_and = add
    bitwise_or = bitwise_xor = invert = left_shift = right_shift = copysign = add
    sin = cos = tan = arcsin = arccos = arctan = arctan2 = sinh = cosh = arcsinh = arccosh = add
    arctanh = hypot = log2 = log10 = exp2 = cbrt = add
