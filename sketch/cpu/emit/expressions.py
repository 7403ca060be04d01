"""The C expression for each scalar function, in terms of the SIMD layer and vector_math.h.

An expression never depends on the target or on the kernel's lane width.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sketch.ir.graph import DType

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
# Their results can outgrow the type, so they are wrapped or rounded.
_ARITHMETIC = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
}
_BITWISE = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
# True is all ones, which a signed comparison would put below false.
_BOOL = {
    "equal": "~({0} ^ {1})",
    "not_equal": "{0} ^ {1}",
    "less": "~{0} & {1}",
    "less_equal": "~{0} | {1}",
    "greater": "{0} & ~{1}",
    "greater_equal": "{0} | ~{1}",
    "minimum": "{0} & {1}",
    "maximum": "{0} | {1}",
    "invert": "~{0}",
}
_KEYS = frozenset({"float16_max_key", "float16_min_key", "float16_from_key"})
# A float16 operand gives a result that float16 holds.
_EXACT = frozenset({"minimum", "maximum", "abs", "sign", "floor", "ceil", "rint", "trunc", "fmod"})
_MATH = frozenset(
    {"exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "power"}
    | {"floor_divide", "truncate_divide", "remainder", "fmod", "left_shift", "right_shift"}
)


def type_name(dtype: DType) -> str:
    """The C storage type, such as f32 or b8. With a `v` after it, it names the vector."""
    return f"{dtype.kind}{8 * dtype.itemsize}"


def needs_math(function: str, dtype: DType) -> bool:
    """Whether the expression for `function` on `dtype` calls into vector_math.h."""
    return function in _MATH and dtype.kind != "b"


def literal(value: np.generic) -> str:
    """A vector with exactly `value` in every lane."""
    return f"splat_{type_name(value.dtype)}({_scalar(value)})"


def expression(
    function: str,
    operands: Sequence[str],
    operand_dtype: DType,
    result_dtype: DType,
    constants: Sequence[np.generic | None],
) -> str:
    """`function` of `operands`, which are identifiers or literals, as a vector of `result_dtype`.

    `operand_dtype` is the last operand's. `constants` has the value of each operand that is a
    literal, and None for the others.
    """
    if function == "cast":
        return _cast(operands[0], operand_dtype, result_dtype)
    if function == "copy":
        return operands[0]
    if function == "where":
        return _call(f"select_{type_name(result_dtype)}", *operands)
    if function in _KEYS:
        return _call(function, *operands)
    if function in _BITWISE:
        return _BITWISE[function].format(*operands)
    if operand_dtype.kind == "b":
        return _BOOL[function].format(*operands)
    if operand_dtype.kind == "f":
        return _float_expression(function, operands, operand_dtype, constants)
    return _integer_expression(function, operands, operand_dtype)


def _call(name: str, *operands: str) -> str:
    return f"{name}({', '.join(operands)})"


def _scalar(value: np.generic) -> str:
    number = value.item()
    if isinstance(number, float):
        if np.isnan(number):
            return "NAN"
        if np.isinf(number):
            return "INFINITY" if number > 0 else "-INFINITY"
        # The shortest digits that read back as the same value.
        return repr(number) if value.itemsize == 8 else _float32_digits(number) + "f"
    assert isinstance(number, int)
    if number == -(2**63):
        return "INT64_MIN"
    return f"{number:d}u" if number >= 2**63 else f"{number:d}"


def _float32_digits(number: float) -> str:
    # Not str(), which follows the user's print options.
    if number == 0 or 1e-4 <= abs(number) < 1e7:
        return np.format_float_positional(np.float32(number), trim="0")
    return np.format_float_scientific(np.float32(number), trim="-")


def _held_as(dtype: DType) -> str:
    """The type whose functions work on a float's vector."""
    return "f64" if dtype.itemsize == 8 else "f32"


def _rounded(text: str, dtype: DType) -> str:
    return f"round_f16({text})" if dtype.itemsize == 2 else text


def _wrapped(text: str, dtype: DType) -> str:
    # Only a 64-bit integer is sure to fill its lane.
    return text if dtype.itemsize == 8 else f"wrap_{type_name(dtype)}({text})"


def _float_expression(
    function: str, operands: Sequence[str], dtype: DType, constants: Sequence[np.generic | None]
) -> str:
    held = _held_as(dtype)
    if function in _COMPARISONS:
        return f"to_bool({operands[0]} {_COMPARISONS[function]} {operands[1]})"
    if function == "isnan":
        return f"to_bool({operands[0]} != {operands[0]})"
    if function == "negative":
        return f"-{operands[0]}"
    if function in _ARITHMETIC:
        return _rounded(_ARITHMETIC[function].format(*operands), dtype)
    if function in ("maximum", "minimum"):
        for limit, constant in enumerate(constants):
            if constant is not None and not np.isnan(constant):
                name = "at_least" if function == "maximum" else "at_most"
                return _call(f"{name}_{held}", operands[1 - limit], operands[limit])
    text = _call(f"{function}_{held}", *operands)
    return text if function in _EXACT else _rounded(text, dtype)


def _integer_expression(function: str, operands: Sequence[str], dtype: DType) -> str:
    name, first = type_name(dtype), operands[0]
    if function in _COMPARISONS:
        operator = _COMPARISONS[function]
        if first == operands[1]:  # Compilers warn about comparing a value with itself.
            return literal(np.bool_(operator in ("==", "<=", ">=")))
        return f"{first} {operator} {operands[1]}"
    if function in _ARITHMETIC:
        return _wrapped(_ARITHMETIC[function].format(*operands), dtype)
    if function == "negative":
        return _wrapped(f"-{first}", dtype)
    if function == "invert":
        return f"~{first}" if dtype.kind == "i" else _wrapped(f"~{first}", dtype)
    if function == "abs" and dtype.kind == "u":
        return first
    if function == "sign":
        positive = f"minimum_{name}({first}, splat_{name}(1))"
        return positive if dtype.kind == "u" else f"maximum_{name}({positive}, splat_{name}(-1))"
    return _call(f"{function}_{name}", *operands)


def _cast(operand: str, source: DType, result: DType) -> str:
    name = type_name(result)
    if source == result:
        return operand
    if source.kind == "b":
        return _call(f"select_{name}", operand, literal(result.type(1)), literal(result.type(0)))
    if result.kind == "b":
        return f"to_bool({operand} != 0)" if source.kind == "f" else f"{operand} != 0"
    if result.kind == "f":
        return _cast_to_float(operand, source, result)
    if source.kind == "f":
        return f"{name}_from_{_held_as(source)}({operand})"
    converted = f"({name}v){operand}"
    return converted if np.can_cast(source, result) else _wrapped(converted, result)


def _cast_to_float(operand: str, source: DType, result: DType) -> str:
    held = _held_as(result)
    if source.kind != "f":
        # An integer that float32 must round is past float16's range, so nothing rounds twice.
        widest = np.dtype(f"i{max(result.itemsize, 4)}")
        through = widest if np.can_cast(source, widest) else source
        text = f"{held}_from_{type_name(through)}({operand})"
        return text if source.itemsize == 1 else _rounded(text, result)
    if _held_as(source) == held:
        return _rounded(operand, result)
    return f"{type_name(result)}_from_{_held_as(source)}({operand})"
