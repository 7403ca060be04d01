"""Lists the operations of the general kernel, and writes their C.

An operation is a loop that applies one scalar function to a chunk of elements. They are compiled in
families: those on one type, or the casts between two. So a call compiles only for its own types.
"""

import functools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from sketch.cpu.filters.sums import WHERE_EQUAL
from sketch.cpu.machine import Target
from sketch.cpu.schedule.sizes import Form
from sketch.emit.expressions import expression, type_name
from sketch.emit.rendering import render
from sketch.ir.graph import DType
from sketch.ir.scalars import SCALARS
from sketch.ops.builder import BOOL, FLOAT16
from sketch.tensor_info import TYPES

# The one or two types of some operations that are compiled together.
Family = frozenset[DType]
# Its file also has the function that follows a table, so every call needs it.
MAIN_FAMILY: Family = frozenset([BOOL])

# These have no result. Each stops the call if it finds such an element.
HAS_NON_FINITE, HAS_NAN, HAS_NAN_OR_MINUS_ZERO = (
    "has_non_finite", "has_nan", "has_nan_or_minus_zero",
)  # fmt: skip
# This one finds a bool whose byte is neither 0 nor 1.
HAS_ODD_BOOL = "has_odd_bool"
_TESTS = HAS_NON_FINITE, HAS_NAN, HAS_NAN_OR_MINUS_ZERO, HAS_ODD_BOOL

# A scalar function and then its operands, each of which is a pattern, or None for any value.
Pattern = tuple[Any, ...]
_PAIR = "add", None, None
# The steps of float sums that are worth one loop, which saves storing the values between them.
# Each step still rounds as it would alone. The first that fits is taken.
COMPOUNDS: dict[str, Pattern] = {
    "fuse_pair_less_product": ("multiply_add", ("multiply_add", None, None, _PAIR), None, None),
    "fuse_pair_less_value": ("multiply_add", ("subtract", _PAIR, None), None, None),
    "fuse_difference": ("multiply_add", ("subtract", None, None), None, None),
    "fuse_twice": ("multiply_add", None, None, ("multiply_add", None, None, None)),
    "add_weighted_pair": ("add", None, ("multiply", _PAIR, None)),
    "add_product": ("add", None, ("multiply", None, None)),
    "where_cancelled": (WHERE_EQUAL, ("multiply_add", None, None, None), None, None, None),
    "fuse_product": ("multiply_add", None, None, ("multiply", None, None)),
}

_ON_ANY = "copy", "minimum", "maximum"
_ON_NUMBERS = *_ON_ANY, "add", "subtract", "multiply"
_BY_KIND = {
    "b": (*_ON_ANY, "bitwise_and", "bitwise_xor", "where", HAS_ODD_BOOL),
    "i": _ON_NUMBERS,
    "u": _ON_NUMBERS,
    "f": (
        *_ON_NUMBERS, "divide", "multiply_add", "lower", "higher", "abs", "sqrt", "equal", "less",
        "isnan", "where", WHERE_EQUAL, HAS_NON_FINITE, HAS_NAN, HAS_NAN_OR_MINUS_ZERO,
        *COMPOUNDS,
    ),
}  # fmt: skip
_TYPES = [dtype for dtype in TYPES.values() if dtype != FLOAT16]
_FUNCTIONS = sorted({"cast", "wrapping_cast"}.union(*_BY_KIND.values()))
# Every operation's number is less than this.
OPERATION_COUNT = len(_FUNCTIONS) * len(_TYPES) ** 2
# The C names of an operation's operands, as many as a `struct operation` of general.h holds.
_NAMES = "abcdef"


class NotGeneral(Exception):
    """The general kernel cannot compute this, or could not promise a planned kernel's bits."""


class ChunkOperation(NamedTuple):
    """A scalar function or a test, with the types of its last operand and of its result."""

    function: str
    operand: DType
    result: DType

    @property
    def symbol(self) -> str:
        """The name of its C function."""
        types = dict.fromkeys(map(type_name, (self.operand, self.result)))
        return f"chunk_{self.function}_{'_to_'.join(types)}"

    @property
    def family(self) -> Family:
        is_cast = self.function in ("cast", "wrapping_cast")
        return frozenset([self.operand, self.result] if is_cast else [self.operand])


@functools.cache
def number_of(operation: ChunkOperation) -> int:
    """Returns the number by which a table refers to an operation, or raises `NotGeneral`."""
    if FLOAT16 in operation.family or operation not in operations_of(operation.family):
        raise NotGeneral
    function, operand, result = operation
    place = _FUNCTIONS.index(function) * len(_TYPES) + _TYPES.index(operand)
    return place * len(_TYPES) + _TYPES.index(result)


def packed(operation: ChunkOperation, result: int, operands: Sequence[int]) -> bytes:
    """Returns the `struct operation` that applies it to these slots."""
    unused = [0] * (len(_NAMES) - len(operands))
    return struct.pack(f"{2 + len(_NAMES)}i", number_of(operation), result, *operands, *unused)


def operations_of(family: Family) -> list[ChunkOperation]:
    """Returns the operations of a family, in the order of its C."""
    first, *others = sorted(family, key=_TYPES.index)
    if not others:
        return [
            ChunkOperation(
                name, first, SCALARS[name].result_type(first) if name in SCALARS else first
            )
            for name in _BY_KIND[first.kind]
        ]
    pairs = (first, others[0]), (others[0], first)
    wrapping = [(a, b) for a, b in pairs if a.kind == "f" and b.kind in "iu"]
    casts = [ChunkOperation("cast", *pair) for pair in pairs]
    return casts + [ChunkOperation("wrapping_cast", *pair) for pair in wrapping]


def source_of(family: Family, target: Target) -> str:
    """Returns the C file of a family."""
    operations = operations_of(family)
    includes = ["general.c" if family == MAIN_FAMILY else "general.h"]
    if any(each.function == WHERE_EQUAL for each in operations):
        includes.append("quick_sums.h")
    return render(
        "general/operations.c.j2",
        types=sorted(dtype.name for dtype in family),
        lane_bits=8 * max(dtype.itemsize for dtype in family),
        header=target.header,
        includes=includes,
        functions=[_function_form(each) for each in operations if each.function not in _TESTS],
        # A test looks at the byte of a bool, which a load of that type would hide.
        tests=[
            (each.function, each.symbol, "u8" if each.operand == BOOL else type_name(each.operand))
            for each in operations
            if each.function in _TESTS
        ],
    )


def _function_form(operation: ChunkOperation) -> Form:
    """Returns what the template needs for an operation that has a result."""
    function, dtype, result = operation
    operands: list[tuple[str, str]] = []
    statements: list[tuple[str, str]] = []

    def written(pattern: Pattern) -> str:
        """Returns the C for a pattern, and notes the operands and the statements that it needs."""
        step, names = pattern[0], list[str]()
        for inner in pattern[1:]:
            if inner:
                text = written(inner)
                names.append(f"step_{len(statements) + 1}")
                statements.append((names[-1], text))
            else:
                is_condition = step == "where" and not names
                names.append(_NAMES[len(operands)])
                operands.append((names[-1], type_name(BOOL if is_condition else dtype)))
        if step == WHERE_EQUAL:
            return f"{step}_{type_name(dtype)}({', '.join(names)})"
        return expression(step, names, dtype, result, [None] * len(names))

    count = SCALARS[function].operands if function in SCALARS else 4
    form = Form(expression=written(COMPOUNDS.get(function, (function, *[None] * count))))
    form |= {"operands": tuple(operands), "statements": tuple(statements)}
    return Form(form, symbol=operation.symbol, result=type_name(result))
