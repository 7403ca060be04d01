"""Turns a stencil or a Map into a recipe: the operations that a sweep applies to each chunk.

A stencil's terms come from the writer that the planned kernels use, so its sum has their bits.
A recipe knows its taps only by number, and so serves a window along any axis.
"""

import functools
import struct
from collections.abc import Sequence
from typing import NamedTuple

from sketch.cpu import machine
from sketch.cpu.filters.sums import QuickStencilWriter, QuickSum
from sketch.cpu.general.operations import HAS_NON_FINITE, Family, Operation, number_of
from sketch.ir.graph import NO_ORIGIN, Array, DType, Stencil
from sketch.ir.stages import Apply, Number, Result, Term
from sketch.ir.terms import Terms
from sketch.plan.stencils import StencilWriter, Taps

# A `struct operation` of general.h.
_OPERATION = struct.Struct("6i")
_MOST_OPERANDS = 4
# The bytes of a register. It is longer where there are few, since all should fit the first cache.
_SHORTEST_REGISTER, _LONGEST_REGISTER = 512, 2048
_CACHED_RECIPES = 128

# An operation, the slot of its result, and the slots of its operands.
_Instruction = tuple[Operation, int, Sequence[int]]


class Recipe(NamedTuple):
    """The part of a `struct sweep` that does not depend on where its operands lie."""

    numbers: int
    operations: int
    registers: int
    register_bytes: int
    # How many elements each operation takes at once.
    chunk: int
    # The numbers and then the operations, as general.c reads them.
    packed: bytes
    families: frozenset[Family]


def repeated(element: bytes) -> bytes:
    """Returns an element repeated to fill 8 bytes, which is how a table holds a number."""
    return element * (8 // len(element))


@functools.lru_cache(_CACHED_RECIPES)
def recipe_of_map(operation: Operation, numbers: tuple[bytes | None, ...]) -> Recipe:
    """Returns the recipe of one operation. `numbers` has None for each operand that is a plane."""
    # The planes have the first slots, and the numbers follow.
    by_slot = sorted(range(len(numbers)), key=lambda at: numbers[at] is not None)
    slots = [1 + by_slot.index(at) for at in range(len(numbers))]
    width = max(operation.operand.itemsize, operation.result.itemsize)
    return _packed([(operation, 0, slots)], [x for x in numbers if x is not None], 0, width)


@functools.lru_cache(_CACHED_RECIPES)
def recipe_of_stencil(stencil: Stencil, dtype: DType, block: int) -> Recipe:
    """Returns the recipe of a stencil. A sum is taken in blocks of `block` taps, unless that is 0."""
    terms = Terms()
    terms.terms += [Result(tap, dtype) for tap in range(stencil.taps)]
    writer: StencilWriter
    if block:
        writer = _BlockWriter(terms, stencil, dtype, block)
    else:
        kind = QuickStencilWriter if stencil.combine == "sum" else StencilWriter
        writer = kind(terms, stencil, dtype, NO_ORIGIN)
    (result,) = writer.write([range(stencil.taps)], len(stencil.size) - 1)
    if isinstance(last := terms.terms[result], QuickSum):
        # Where a planned kernel would redo the sum, the test below stops the call.
        result = last.operands[0]
    elif not isinstance(last, Apply):
        result = terms.apply("copy", NO_ORIGIN, result)
    instructions, numbers, registers = _allocated(terms.terms, result, stencil.taps, dtype)
    if isinstance(last, QuickSum):
        instructions.append((Operation(HAS_NON_FINITE, dtype, dtype), 0, [0]))
    return _packed(instructions, numbers, registers, dtype.itemsize)


class _BlockWriter(StencilWriter):
    """Writes out the sum of floats that `taps.c.j2` and `bands.c.j2` take in a loop."""

    def __init__(self, terms: Terms, stencil: Stencil, dtype: DType, block: int) -> None:
        super().__init__(terms, stencil, dtype, NO_ORIGIN)
        self._block = block

    def _plain_sum(self, taps: Taps, weights: Array) -> int:
        total = zero = self._number(0)
        for first in range(0, len(taps), self._block):
            block = slice(first, first + self._block)
            part = self._chain(zip(taps[block], weights[block], strict=True), zero)
            total = self._apply("add", total, part)
        return total


def _allocated(
    terms: Sequence[Term], result: int, taps: int, dtype: DType
) -> tuple[list[_Instruction], list[bytes], int]:
    """Returns the instructions for `result`, their numbers, and how many registers they use."""
    operands = {at: term.operands for at, term in enumerate(terms) if isinstance(term, Apply)}
    order = _deepest_first(operands, result)
    last_readers = {operand: at for at in order for operand in operands[at]}
    slots, numbers = {tap: 1 + tap for tap in range(taps)}, list[bytes]()
    for at in last_readers:
        if isinstance(term := terms[at], Number):
            slots[at] = 1 + taps + len(numbers)
            numbers.append(term.value.tobytes())
    first_register = end = 1 + taps + len(numbers)
    instructions, free = list[_Instruction](), list[int]()
    for at in order:
        free += {slots[x] for x in operands[at] if x in operands and last_readers[x] == at}
        if at == result:
            slots[at] = 0
        elif free:
            slots[at] = free.pop()
        else:
            slots[at], end = end, end + 1
        term = terms[at]
        assert isinstance(term, Apply)
        operation = Operation(term.function, dtype, dtype)
        instructions.append((operation, slots[at], [slots[x] for x in term.operands]))
    return instructions, numbers, end - first_register


def _deepest_first(operands: dict[int, tuple[int, ...]], result: int) -> list[int]:
    """Returns the computed terms that `result` needs, in an order that keeps few alive at once."""
    depths: dict[int, int] = {}
    for at, own in operands.items():
        depths[at] = 1 + max([depths.get(x, 0) for x in own])
    order: dict[int, None] = {}
    waiting = [result]
    while waiting:
        if missing := [x for x in operands[waiting[-1]] if x in operands and x not in order]:
            waiting += sorted(missing, key=depths.__getitem__)
        else:
            order[waiting.pop()] = None
    return list(order)


def _packed(
    instructions: Sequence[_Instruction], numbers: Sequence[bytes], registers: int, width: int
) -> Recipe:
    """Returns a recipe, whose widest elements have `width` bytes."""
    packed = list(map(repeated, numbers))
    for operation, result, operands in instructions:
        unused = [0] * (_MOST_OPERANDS - len(operands))
        packed.append(_OPERATION.pack(number_of(operation), result, *operands, *unused))
    length = _LONGEST_REGISTER
    while length > _SHORTEST_REGISTER and registers * length > machine.NEAR_BYTES:
        length //= 2
    # All the operations of a stencil are on one type.
    families = frozenset([instructions[0][0].family])
    counts = len(numbers), len(instructions), registers
    return Recipe(*counts, length, length // width, b"".join(packed), families)
