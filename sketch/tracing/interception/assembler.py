"""Takes a code object apart into instructions, and builds one from instructions that were edited.

The formats of the two tables are those of CPython's InternalDocs, which hold from 3.11 on.
"""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from types import CodeType
from typing import Any, NamedTuple

# The kinds of entry in the table of source positions, and how many code units one can cover.
_LONG_ENTRY, _EMPTY_ENTRY, _UNITS_OF_AN_ENTRY = 14, 15, 8
# The code does not go on to the next instruction after one of these.
LAST_IN_BLOCK = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "RAISE_VARARGS",
                 "RERAISE", "RETURN_CONST", "RETURN_VALUE")  # fmt: skip


class Bytecode(NamedTuple):
    name: str
    argument: int = 0
    # The label of the block that it jumps to, which has to lie the way that its name says.
    target: Hashable = None


class Handler(NamedTuple):
    """An entry of the exception table. Its offsets are in bytes."""

    start: int
    end: int
    target: int
    depth: int
    lasti: bool


class CodeBlock(NamedTuple):
    """Instructions that have the source position and the handler of the one at offset `origin`."""

    label: Hashable
    origin: int
    instructions: Sequence[Bytecode]
    # Gives the label for the offset of a handler.
    label_of: Callable[[int], Hashable] = int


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


def assembled(code: CodeType, blocks: Sequence[CodeBlock], **parts: Any) -> CodeType:
    """Returns `code` with the blocks in place of its instructions, and with other `parts`."""
    flat = [each for block in blocks for each in block.instructions]
    counts = [len(block.instructions) for block in blocks]
    firsts = list(itertools.accumulate(counts, initial=0))
    places = {block.label: first for block, first in zip(blocks, firsts, strict=False)}
    jumps = {n: places[each.target] for n, each in enumerate(flat) if each.target is not None}
    chunks = [
        _encoded(each.name, 0 if n in jumps else each.argument) for n, each in enumerate(flat)
    ]
    # A jump that needs a prefix moves other instructions, which may lengthen other jumps.
    size = None
    while (starts := [0, *itertools.accumulate(len(x) // 2 for x in chunks)])[-1] != size:
        size = starts[-1]
        for n, place in jumps.items():
            chunks[n] = _encoded(flat[n].name, abs(starts[place] - starts[n + 1]))
    spans = list(itertools.pairwise(starts[first] for first in firsts))
    positions, handlers = list(code.co_positions()), handlers_of(code)
    located, entries = [], list[Handler]()
    for block, (start, end) in zip(blocks, spans, strict=True):
        located.append((positions[block.origin // 2], end - start))
        for each in (x for x in handlers if x.start <= block.origin < x.end and start < end):
            entry = Handler(start, end, starts[places[block.label_of(each.target)]], *each[3:])
            if entries and entries[-1].end == start and entries[-1][2:] == entry[2:]:
                entry = entries.pop()._replace(end=end)
            entries.append(entry)
    return code.replace(
        co_code=b"".join(chunks),
        co_linetable=_position_table(code.co_firstlineno, located),
        co_exceptiontable=b"".join(map(_handler_entry, entries)),
        **parts,
    )


@functools.lru_cache(maxsize=4096)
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


def _handler_entry(handler: Handler) -> bytes:
    """Here its offsets count code units."""
    start, end, target = handler[:3]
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


def _sample(value: Any) -> Any:
    """Has the instructions that edits add to code that may have none of them."""
    first, second = value.attribute + value()
    if first is not None and (first or second):
        return value
    return None


instructions_of(_sample.__code__)
