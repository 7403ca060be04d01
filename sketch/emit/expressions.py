"""Gives the C expression for each scalar function, on the vectors that `runtime/` defines.

An expression never depends on the target or on the kernel's lane width.
"""

import functools
from collections.abc import Sequence

import numpy as np

from sketch.ir.graph import DType
from sketch.ir.scalars import SCALARS


@functools.cache
def type_name(dtype: DType) -> str:
    """Returns the C type of an element, such as f32 or b8. A `v` after it names its vector."""
    return f"{dtype.kind}{8 * dtype.itemsize}"


def needs_math(function: str, dtype: DType) -> bool:
    """Returns whether the expression for `function` on `dtype` calls into vector_math.h."""
    return SCALARS[function].c_for(dtype) is None


def literal(value: np.generic) -> str:
    """Returns the C for a vector with exactly `value` in every lane."""
    return f"splat_{type_name(value.dtype)}({scalar_literal(value)})"


def expression(
    function: str,
    operands: Sequence[str],
    operand_dtype: DType,
    result_dtype: DType,
    constants: Sequence[np.generic | None],
    report: str = "",
) -> str:
    """Returns the C that applies `function` to `operands`, as a vector of `result_dtype`.

    `operands` are identifiers or literals, and `operand_dtype` is the last one's type. `constants`
    has the value of each operand that is a number, and None for the others; the C depends only on
    whether such a value is a NaN. `report` has the arguments through which a check fails the call.
    """
    row, kind, held = SCALARS[function], operand_dtype.kind, _held_as(operand_dtype)
    if function == "reinterpret" and "f" in (kind, result_dtype.kind):
        return _reinterpreted(operands[0], operand_dtype, result_dtype)
    if function == "wrapping_cast":
        return _call(f"{type_name(result_dtype)}_wrapped_from_{held}", *operands)
    if row.rule == "cast":
        return _cast(operands[0], operand_dtype, result_dtype)
    if row.rule == "test" and row.fold and kind in "iu" and len(set(operands)) < len(operands):
        # Compilers warn about comparing a value with itself.
        return literal(row.fold(0, 0))
    if function in ("maximum", "minimum") and kind == "f":
        for limit, constant in enumerate(constants):
            if constant is not None and not np.isnan(constant):
                name = "at_least" if function == "maximum" else "at_most"
                return _call(f"{name}_{held}", operands[1 - limit], operands[limit])
    if c := row.c_for(operand_dtype):
        text = c.format(*operands, type=type_name(operand_dtype), held=held, report=report)
    else:
        text = _call(f"{function}_{held}", *operands)
    if kind not in row.outgrows:
        return text
    return _rounded(text, operand_dtype) if kind == "f" else _wrapped(text, operand_dtype)


def _call(name: str, *operands: str) -> str:
    return f"{name}({', '.join(operands)})"


def scalar_literal(value: np.generic) -> str:
    """Returns a C literal that has exactly `value`."""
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
    """Returns the type whose functions work on a vector of `dtype`. float16 is held as float32."""
    return "f32" if dtype == np.float16 else type_name(dtype)


def _rounded(text: str, dtype: DType) -> str:
    """Returns `text`, rounded to float16 if that is its `dtype`."""
    return f"round_f16({text})" if dtype.itemsize == 2 else text


def _wrapped(text: str, dtype: DType) -> str:
    """Returns `text`, wrapped around to the range of the integer type `dtype`."""
    # Only a 64-bit integer is sure to fill its lane.
    return text if dtype.itemsize == 8 else f"wrap_{type_name(dtype)}({text})"


def _cast(operand: str, source: DType, result: DType) -> str:
    name = type_name(result)
    if source == result:
        return operand
    if source.kind == "b":
        return _call(f"select_{name}", operand, literal(result.type(1)), literal(result.type(0)))
    if result.kind == "b":
        return f"to_bool({operand} != {literal(source.type(0))})"
    if result.kind == "f":
        return _cast_to_float(operand, source, result)
    if source.kind == "f":
        return f"{name}_from_{_held_as(source)}({operand})"
    converted = f"AS_INTEGER({name}, {operand})"
    return converted if np.can_cast(source, result) else _wrapped(converted, result)


def _reinterpreted(operand: str, source: DType, result: DType) -> str:
    """Returns the bits of a float as an integer of its width, or the other way round."""
    if source.kind != "f":
        # A float16 that a store is to round is asked for as a float32.
        return f"BITS_AS_f{8 * source.itemsize}({operand})"
    bits = f"BITS_OF_{type_name(source)}({operand})"
    return _wrapped(f"AS_INTEGER({type_name(result)}, {bits})", result)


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
