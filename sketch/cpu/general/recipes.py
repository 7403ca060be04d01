"""Turns a stencil or a Map into a recipe: the operations that a sweep applies to each chunk.

A stencil's terms come from the writer that the planned kernels use, so its sum has their bits.
A recipe knows its taps only by number, and so serves a window along any axis.
"""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from sketch.cpu import machine
from sketch.cpu.filters.sums import QuickStencilWriter, outline_of
from sketch.cpu.general.instructions import ChunkCode, Computation, instructions_of
from sketch.cpu.general.operations import HAS_NON_FINITE, ChunkOperation, Family, packed
from sketch.ir.graph import NO_ORIGIN, Array, DType, Stencil
from sketch.ir.terms import Terms
from sketch.plan.stencils import Taps

# The bytes of a register. It is longer where there are few, since all should fit the first cache.
_SHORTEST_REGISTER, _LONGEST_REGISTER = 512, 2048
_CACHED_RECIPES = 128


class SweepRecipe(NamedTuple):
    """The part of a `struct sweep` that depends neither on its numbers nor on its planes."""

    numbers: int
    operations: int
    registers: int
    register_bytes: int
    # How many elements each operation takes at once.
    chunk: int
    # The operations, as general.c reads them.
    packed: bytes
    family: Family


def repeated(element: bytes) -> bytes:
    """Returns an element repeated to fill 8 bytes, which is how a table holds a number."""
    return element * (8 // len(element))


@functools.lru_cache(_CACHED_RECIPES)
def recipe_of_map(
    operation: ChunkOperation, numbers: tuple[bytes | None, ...]
) -> tuple[SweepRecipe, bytes]:
    """Returns the recipe of one operation, and its numbers. A plane is None among `numbers`."""
    # The planes have the first slots, and the numbers follow.
    by_slot = sorted(range(len(numbers)), key=lambda at: numbers[at] is not None)
    slots = [1 + by_slot.index(at) for at in range(len(numbers))]
    instructions = ChunkCode(packed(operation, 0, slots), 1, 0)
    given = list(filter(None, numbers))
    return _recipe(instructions, len(given), operation.family), b"".join(map(repeated, given))


@functools.lru_cache(_CACHED_RECIPES)
def recipe_of_stencil(stencil: Stencil, dtype: DType, block: int) -> tuple[SweepRecipe, bytes]:
    """Returns the recipe of a stencil, and its numbers.

    A sum is taken in blocks of `block` taps, unless that is 0.
    """
    if stencil.summation == "level" and (outline := outline_of(stencil, dtype)):
        recipe, sources = _outlined(_OutlinedSum(outline[0], stencil, dtype, outline[1]))
        numbers = [outline[1][x] if isinstance(x, int) else x for x in sources]
    else:
        recipe, numbers = _written(stencil, dtype, block)
    return recipe, b"".join(map(repeated, numbers))


@dataclass(frozen=True)
class _OutlinedSum:
    """A quick sum, which equals any other that differs only in its `weights`."""

    outline: Hashable
    stencil: Stencil = field(compare=False)
    dtype: DType = field(compare=False)
    weights: list[bytes] = field(compare=False)


@functools.lru_cache(_CACHED_RECIPES)
def _outlined(each: _OutlinedSum) -> tuple[SweepRecipe, list[bytes | int]]:
    """Returns the recipe, and its numbers with each of the weights as its place among those."""
    recipe, numbers = _written(each.stencil, each.dtype, 0)
    return recipe, [each.weights.index(x) if x in each.weights else x for x in numbers]


def _written(stencil: Stencil, dtype: DType, block: int) -> tuple[SweepRecipe, list[bytes]]:
    writer = _RecipeWriter(stencil, dtype, block)
    result = writer.result()
    operations, count, registers = instructions_of(tuple(writer.terms), result, dtype)
    if stencil.summation == "level":
        # Where a planned kernel would redo its quick sum, this stops the call.
        operations += packed(ChunkOperation(HAS_NON_FINITE, dtype, dtype), 0, [0])
        count += 1
    instructions, numbers = ChunkCode(operations, count, registers), list(writer.numbers)
    return _recipe(instructions, len(numbers), frozenset([dtype])), numbers


class _RecipeWriter(QuickStencilWriter):
    """Writes one window as plain tuples, which cost far less to make than a formula's terms."""

    def __init__(self, stencil: Stencil, dtype: DType, block: int) -> None:
        super().__init__(Terms(), stencil, dtype, NO_ORIGIN)
        self._block = block
        # The taps come first. Each of those, and each number, is None.
        self.terms: list[Computation | None] = [None] * stencil.taps
        # The position of each number, by its bytes, and of each other term.
        self.numbers: dict[bytes, int] = {}
        self._computed: dict[Computation, int] = {}

    def result(self) -> int:
        """Writes the terms, and returns the position of the result, which is a computed one."""
        (result,) = self.write([range(len(self.terms))], len(self._stencil.size) - 1)
        return result if self.terms[result] else self._apply("copy", result)

    def _apply(self, function: str, *operands: int) -> int:
        term = function, operands
        if (position := self._computed.setdefault(term, len(self.terms))) == len(self.terms):
            self.terms.append(term)
        return position

    def _number(self, value: object) -> int:
        number = self._dtype.type(value).tobytes()
        if (position := self.numbers.setdefault(number, len(self.terms))) == len(self.terms):
            self.terms.append(None)
        return position

    def _promised_sum(self, taps: Taps) -> int:
        assert self._stencil.summation == "level"
        return self._quick_sum(taps)

    def _plain_sum(self, taps: Taps, weights: Array) -> int:
        if not self._block:
            return super()._plain_sum(taps, weights)
        # This is the sum of floats that `taps.c.j2` and `bands.c.j2` take in a loop.
        total = zero = self._number(0)
        for first in range(0, len(taps), self._block):
            block = slice(first, first + self._block)
            part = self._chain(zip(taps[block], weights[block], strict=True), zero)
            total = self._apply("add", total, part)
        return total


def _recipe(instructions: ChunkCode, numbers: int, family: Family) -> SweepRecipe:
    (operations, count, registers), length = instructions, _LONGEST_REGISTER
    while length > _SHORTEST_REGISTER and registers * length > machine.NEAR_BYTES:
        length //= 2
    chunk = length // max(dtype.itemsize for dtype in family)
    return SweepRecipe(numbers, count, registers, length, chunk, operations, family)
