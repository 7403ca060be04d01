"""Takes a code object apart into instructions, and builds one from instructions that were edited.

The formats of the two tables are those of CPython's InternalDocs, which hold from 3.11 on.
"""

from __future__ import annotations

import dis
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any, NamedTuple

# The kinds of entry in the table of source positions, and how many code units one can cover.
_LONG_ENTRY, _EMPTY_ENTRY, _UNITS_OF_AN_ENTRY = 14, 15, 8


class Instruction(NamedTuple):
    name: str
    argument: int = 0
    # The offset, in the original code, of the instruction that it jumps to.
    target: int | None = None


class Handler(NamedTuple):
    """An entry of the exception table. Its offsets are in bytes."""

    start: int
    end: int
    target: int
    depth: int
    lasti: bool


# How many units of inline cache follow each instruction. It is learnt from the code that is read.
_caches: dict[str, int] = {}


def instructions_of(code: CodeType) -> dict[int, dis.Instruction]:
    """Returns the instructions by offset. One with a prefix is listed where its prefix starts."""
    listed, found, start = list(dis.get_instructions(code)), {}, None
    ends = [*(each.offset for each in listed[1:]), len(code.co_code)]
    for instruction, end in zip(listed, ends, strict=True):
        _caches[instruction.opname] = (end - instruction.offset) // 2 - 1
        start = instruction.offset if start is None else start
        if instruction.opname != "EXTENDED_ARG":
            found[start], start = instruction, None
    return found


def target_of(instruction: dis.Instruction) -> int | None:
    return instruction.argval if instruction.opcode in dis.hasjrel else None


def handlers_of(code: CodeType) -> list[Handler]:
    bytecode: Any = dis.Bytecode(code)
    return [Handler(*entry) for entry in bytecode.exception_entries]


def assembled(code: CodeType, edits: Mapping[int, Sequence[Instruction]], **parts: Any) -> CodeType:
    """Returns `code` with `edits[offset]` in place of each instruction, and with other `parts`.

    The new instructions keep the source position and the handlers of the one that they replace.
    """
    flat = [(offset, each) for offset, group in edits.items() for each in group]
    arguments = [each.argument if each.target is None else 0 for _, each in flat]
    # A jump that needs a prefix moves other instructions, which may lengthen other jumps.
    while True:
        starts, ends, size = dict[int, int](), [], 0
        for (offset, each), argument in zip(flat, arguments, strict=True):
            starts.setdefault(offset, size)
            ends.append(size := size + len(_encoded(each.name, argument)) // 2)
        settled = [
            each.argument if each.target is None else abs(starts[each.target] - end)
            for (_, each), end in zip(flat, ends, strict=True)
        ]
        if settled == arguments:
            break
        arguments = settled
    starts[len(code.co_code)] = size
    chunks = [_encoded(each.name, value) for (_, each), value in zip(flat, arguments, strict=True)]
    positions = list(code.co_positions())
    located = [
        (positions[offset // 2], len(chunk) // 2)
        for (offset, _), chunk in zip(flat, chunks, strict=True)
    ]
    return code.replace(
        co_code=b"".join(chunks),
        co_linetable=_position_table(code.co_firstlineno, located),
        co_exceptiontable=b"".join(_handler_entry(each, starts) for each in handlers_of(code)),
        **parts,
    )


def _encoded(name: str, argument: int) -> bytes:
    *prefixes, last = argument.to_bytes(max(1, (argument.bit_length() + 7) // 8), "big")
    units = [part for prefix in prefixes for part in (dis.EXTENDED_ARG, prefix)]
    return bytes([*units, dis.opmap[name], last]) + bytes(2 * _caches.get(name, 0))


def _digits(number: int) -> list[int]:
    """Returns its digits in base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, max(1, number.bit_length()), 6)]


def _continued(digits: Sequence[int]) -> list[int]:
    """Marks each digit that another follows."""
    return [*(digit | 64 for digit in digits[:-1]), digits[-1]]


def _handler_entry(handler: Handler, starts: Mapping[int, int]) -> bytes:
    start, end, target = (starts[offset] for offset in handler[:3])
    numbers = start, end - start, target, handler.depth << 1 | handler.lasti
    first, *rest = (digit for number in numbers for digit in _continued(_digits(number)[::-1]))
    return bytes([first | 128, *rest])


def _position_table(line: int, located: Sequence[tuple[Any, int]]) -> bytes:
    """`located` has a position as `co_positions` gives it, and a count of code units, for each."""
    table = bytearray()
    for (first, last, column, end_column), count in located:
        for done in range(0, count, _UNITS_OF_AN_ENTRY):
            kind = _EMPTY_ENTRY if first is None else _LONG_ENTRY
            table.append(128 | kind << 3 | min(count - done, _UNITS_OF_AN_ENTRY) - 1)
            if first is not None:
                step, line = abs(first - line) << 1 | (first < line), first
                columns = (0 if each is None else each + 1 for each in (column, end_column))
                for number in (step, (last or first) - first, *columns):
                    table += bytes(_continued(_digits(number)))
    return bytes(table)


# Edits add these instructions to code that may have none of them.
instructions_of((lambda value: value.attribute + value()).__code__)
