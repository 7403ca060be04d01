"""The one table of scalar functions. Ops, the verifier, folding, costs and C all read it."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from sketch.ir.graph import Array, DType
from sketch.tensor_info import TYPES

ANY = frozenset(TYPES.values())
FLOATS = frozenset(dtype for dtype in ANY if dtype.kind == "f")
INTEGERS = frozenset(dtype for dtype in ANY if dtype.kind in "iu")
NUMBERS = INTEGERS | FLOATS
BITS = ANY - FLOATS
# A function with these types gets float16 as float32, and its op rounds the result back.
WIDE_FLOATS = FLOATS - {TYPES["float16"]}
INDICES = frozenset([TYPES["int32"], TYPES["int64"]])
INT16 = frozenset([TYPES["int16"]])


class Scalar(NamedTuple):
    """A row of the table: one function of single elements."""

    name: str
    operands: int
    # The operands share one of these types.
    types: frozenset[DType]
    # Its C, or one for each group of NumPy's kinds. {0} is the first operand, {type} is f16, u8 and
    # so on, and {held} is the same but f32 for float16. None calls vector_math.h's `name_{held}`.
    c: str | Mapping[str, str] | None = None
    # Its rough cost in vector instructions. At 12 or more, float64 takes about 1.4 times as many.
    cost: int = 1
    # The NumPy function that folds it on constants, if NumPy and the kernels agree on every bit.
    fold: Callable[..., Any] | None = None
    # The dtype kinds for which the result has to be wrapped or rounded. Narrow types are computed
    # in wider lanes, where a result can outgrow them.
    outgrows: str = ""
    # How the types relate. "same": the result has the operands' type. "test": it is bool.
    # "choice": the first operand is a bool. "cast": the result has any type. "bits": it is the
    # float of an integer's width, or the reverse. "check": the first operand is a bool, and is
    # the result.
    rule: Literal["same", "test", "choice", "cast", "bits", "check"] = "same"
    # Whether `sketch` has an op of this name, and its docstring if NumPy has no such function.
    public: bool = True
    doc: str = ""

    def result_type(self, operand: DType) -> DType:
        """Returns the type of the result. That of a cast is not known from its operand."""
        if self.rule == "bits":
            return np.dtype(f"{'i' if operand.kind == 'f' else 'f'}{operand.itemsize}")
        return TYPES["bool"] if self.rule in ("test", "check") else operand

    def c_for(self, dtype: DType) -> str | None:
        """Returns the C for operands of this type, or None if `vector_math.h` has the function."""
        if self.c is None or isinstance(self.c, str):
            return self.c
        return next(c for kinds, c in self.c.items() if dtype.kind in kinds)


def _comparison(name: str, c: str, on_bools: str) -> Scalar:
    # True is all ones, which a signed comparison would put below false.
    by_kind = {"iuf": f"to_bool({c})", "b": on_bools}
    return Scalar(name, 2, ANY, by_kind, fold=getattr(np, name), rule="test")


_MINIMUM = {"iuf": "minimum_{held}({0}, {1})", "b": "{0} & {1}"}
_MAXIMUM = {"iuf": "maximum_{held}({0}, {1})", "b": "{0} | {1}"}
_SIGN = {
    "f": "sign_{held}({0})",
    "u": "minimum_{type}({0}, splat_{type}(1))",
    "i": "maximum_{type}(minimum_{type}({0}, splat_{type}(1)), splat_{type}(-1))",
}

_ROWS = (
    Scalar("add", 2, NUMBERS, "{0} + {1}", fold=np.add, outgrows="iuf"),
    Scalar("subtract", 2, NUMBERS, "{0} - {1}", fold=np.subtract, outgrows="iuf"),
    Scalar("multiply", 2, NUMBERS, "{0} * {1}", fold=np.multiply, outgrows="iuf"),
    Scalar("divide", 2, FLOATS, "{0} / {1}", cost=5, fold=np.divide, outgrows="f"),
    Scalar("floor_divide", 2, NUMBERS, cost=30, outgrows="f"),
    Scalar("truncate_divide", 2, INTEGERS, cost=30),
    Scalar("remainder", 2, NUMBERS, cost=30, outgrows="f"),
    Scalar("fmod", 2, NUMBERS, cost=30),
    Scalar("power", 2, NUMBERS, cost=60, outgrows="f"),
    Scalar("negative", 1, NUMBERS, "-{0}", fold=np.negative, outgrows="iu"),
    Scalar("abs", 1, NUMBERS, {"if": "abs_{held}({0})", "u": "{0}"}, fold=np.abs),
    Scalar("sign", 1, NUMBERS, _SIGN),
    Scalar("copysign", 2, FLOATS, "copysign_{held}({0}, {1})", fold=np.copysign),
    Scalar("sqrt", 1, FLOATS, "sqrt_{held}({0})", cost=8, fold=np.sqrt, outgrows="f"),
    Scalar("cbrt", 1, WIDE_FLOATS, cost=26),
    Scalar("hypot", 2, WIDE_FLOATS, cost=22),
    Scalar("exp", 1, WIDE_FLOATS, cost=14),
    Scalar("expm1", 1, WIDE_FLOATS, cost=18),
    Scalar("exp2", 1, WIDE_FLOATS, cost=12),
    Scalar("log", 1, WIDE_FLOATS, cost=20),
    Scalar("log1p", 1, WIDE_FLOATS, cost=24),
    Scalar("log2", 1, WIDE_FLOATS, cost=16),
    Scalar("log10", 1, WIDE_FLOATS, cost=18),
    Scalar("sin", 1, WIDE_FLOATS, cost=24),
    Scalar("cos", 1, WIDE_FLOATS, cost=24),
    Scalar("tan", 1, WIDE_FLOATS, cost=30),
    Scalar("arcsin", 1, WIDE_FLOATS, cost=24),
    Scalar("arccos", 1, WIDE_FLOATS, cost=24),
    Scalar("arctan", 1, WIDE_FLOATS, cost=24),
    Scalar("arctan2", 2, WIDE_FLOATS, cost=38),
    Scalar("sinh", 1, WIDE_FLOATS, cost=24),
    Scalar("cosh", 1, WIDE_FLOATS, cost=24),
    Scalar("tanh", 1, WIDE_FLOATS, cost=22),
    Scalar("arcsinh", 1, WIDE_FLOATS, cost=50),
    Scalar("arccosh", 1, WIDE_FLOATS, cost=42),
    Scalar("arctanh", 1, WIDE_FLOATS, cost=38),
    Scalar("erf", 1, WIDE_FLOATS, cost=26, doc="Returns the error function of each element."),
    Scalar("sigmoid", 1, WIDE_FLOATS, cost=20, doc="Returns `1 / (1 + exp(-x))`."),
    Scalar("floor", 1, FLOATS, "floor_{held}({0})", fold=np.floor),
    Scalar("ceil", 1, FLOATS, "ceil_{held}({0})", fold=np.ceil),
    Scalar("rint", 1, FLOATS, "rint_{held}({0})", fold=np.rint),
    Scalar("trunc", 1, FLOATS, "trunc_{held}({0})", fold=np.trunc),
    Scalar("minimum", 2, ANY, _MINIMUM, fold=np.minimum),
    Scalar("maximum", 2, ANY, _MAXIMUM, fold=np.maximum),
    Scalar("where", 3, ANY, "select_{type}({0}, {1}, {2})", fold=np.where, rule="choice"),
    _comparison("equal", "{0} == {1}", on_bools="~({0} ^ {1})"),
    _comparison("not_equal", "{0} != {1}", on_bools="{0} ^ {1}"),
    _comparison("less", "{0} < {1}", on_bools="~{0} & {1}"),
    _comparison("less_equal", "{0} <= {1}", on_bools="~{0} | {1}"),
    _comparison("greater", "{0} > {1}", on_bools="{0} & ~{1}"),
    _comparison("greater_equal", "{0} >= {1}", on_bools="{0} | ~{1}"),
    Scalar("isnan", 1, FLOATS, "to_bool({0} != {0})", fold=np.isnan, rule="test"),
    Scalar("bitwise_and", 2, BITS, "{0} & {1}", fold=np.bitwise_and),
    Scalar("bitwise_or", 2, BITS, "{0} | {1}", fold=np.bitwise_or),
    Scalar("bitwise_xor", 2, BITS, "{0} ^ {1}", fold=np.bitwise_xor),
    Scalar("invert", 1, BITS, "~{0}", fold=np.invert, outgrows="u"),
    Scalar("left_shift", 2, INTEGERS),
    Scalar("right_shift", 2, INTEGERS),
    # Between two types, a cast's C and its folding depend on the pair.
    Scalar("cast", 1, ANY, "{0}", rule="cast", public=False),
    # From a float to an integer, "cast" saturates and this does as `astype` below.
    Scalar("wrapping_cast", 1, FLOATS, "{0}", rule="cast", public=False),
    Scalar("reinterpret", 1, NUMBERS, "{0}", rule="cast", public=False),
    # Takes an index and the length of its axis, and counts a negative index from the end. An index
    # that is out of range fails the call.
    Scalar("within", 2, INDICES, "within_{type}({0}, {1}, n, {report})", cost=5, public=False),
    # Takes a condition, which fails the call where it is false, and a number for the message.
    Scalar(
        "check", 2, INDICES, "check_{type}({0}, {1}, n, {report})", 2, rule="check", public=False
    ),
    Scalar("copy", 1, ANY, "{0}", cost=0, public=False),
    # A power whose exponent is one number that `is_short_exponent` accepts.
    Scalar("short_power", 2, WIDE_FLOATS, cost=20, public=False),
    # Stencils use these: a fused multiply-add, and a minimum and a maximum that ignore NaN's rules.
    Scalar("multiply_add", 3, WIDE_FLOATS, "fma_{held}({0}, {1}, {2})", public=False),
    Scalar("lower", 2, WIDE_FLOATS, "at_most_{held}({0}, {1})", public=False),
    Scalar("higher", 2, WIDE_FLOATS, "at_least_{held}({0}, {1})", public=False),
    # A float as a signed integer that orders as it does, and back.
    Scalar("order_key", 1, WIDE_FLOATS, "order_key_{type}({0})", 3, rule="bits", public=False),
    Scalar(
        "from_order_key", 1, INTEGERS, "from_order_key_{type}({0})", 3, rule="bits", public=False
    ),
    # The bits of a float16 as an integer that orders as it does, and back.
    Scalar("float16_max_key", 1, INT16, "float16_max_key({0})", public=False),
    Scalar("float16_min_key", 1, INT16, "float16_min_key({0})", public=False),
    Scalar("float16_from_key", 1, INT16, "float16_from_key({0})", public=False),
)
SCALARS = {row.name: row for row in _ROWS}


def astype(values: Array, dtype: DType) -> Array:
    """Returns what NumPy's `astype` gives on x86-64, whatever this machine is.

    A float is truncated to int32, or to int64 if int32 cannot hold `dtype`, with the lowest value
    for NaN and for what does not fit. Then it wraps. uint64 keeps the values up to 2**64.
    """
    with np.errstate(all="ignore"):
        if values.dtype.kind != "f" or dtype.kind not in "iu":
            return values.astype(dtype)
        through = TYPES["int32" if np.can_cast(dtype, np.int32) else "int64"]
        wide, lowest = values.astype(np.float64), float(np.iinfo(through).min)
        if dtype == np.uint64:
            wide = np.where((wide >= 2.0**63) & (wide < 2.0**64), wide - 2.0**64, wide)
        return np.where(np.abs(wide) < -lowest, wide, lowest).astype(through).astype(dtype)


def has_quick_constant(function: str, dtype: DType) -> bool:
    """Returns whether the function is several times quicker if its last operand is a C literal."""
    dividing = ("floor_divide", "truncate_divide", "remainder", "fmod")
    on_integers = function in (*dividing, "power", "left_shift", "right_shift")
    return function == "short_power" or (dtype.kind in "iu" and on_integers)


def is_short_exponent(exponent: float) -> bool:
    """Returns whether a few products and at most one root give a power with this exponent."""
    return (1 < exponent <= 16 or -16 <= exponent < 0) and 2 * exponent % 1 == 0
