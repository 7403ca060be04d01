"""Turns the terms of a stencil into operations on a few registers, each of which holds a chunk.

The terms say where a number stands but not what it is, so other weights find this work cached.
"""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sketch.cpu.general.operations import COMPOUNDS, ChunkOperation, Pattern, packed
from sketch.ir.graph import DType

# A scalar function, and the positions of its operands among the terms.
Computation = tuple[str, tuple[int, ...]]
_CACHED_LISTS = 128


class ChunkCode(NamedTuple):
    """Operations as general.c reads them, with their count and that of their registers."""

    packed: bytes
    operations: int
    registers: int


@functools.lru_cache(_CACHED_LISTS)
def instructions_of(terms: Sequence[Computation | None], result: int, dtype: DType) -> ChunkCode:
    """Returns the operations that put the term `result` into slot 0.

    Each None among the terms is a tap or a number. Those have the slots from 1 on, in their order.
    """
    computed = {at: term for at, term in enumerate(terms) if term}
    computed = {at: computed[at] for at in _deepest_first(computed, result)}
    if dtype.kind == "f":
        computed = _with_compounds(computed)
    last_readers = {x: at for at, (_, operands) in computed.items() for x in operands}
    given = [at for at, term in enumerate(terms) if term is None]
    slots = {at: slot for slot, at in enumerate(given, 1)}
    operations, free, registers = list[bytes](), list[int](), 0
    for at, (function, operands) in computed.items():
        free += {slots[x] for x in operands if x in computed and last_readers[x] == at}
        if at == result:
            slots[at] = 0
        elif free:
            slots[at] = free.pop()
        else:
            registers += 1
            slots[at] = len(given) + registers
        operation = ChunkOperation(function, dtype, dtype)
        operations.append(packed(operation, slots[at], [slots[x] for x in operands]))
    return ChunkCode(b"".join(operations), len(operations), registers)


def _deepest_first(computed: Mapping[int, Computation], result: int) -> list[int]:
    """Returns the computed terms that `result` needs, in an order that keeps few alive at once."""
    depths: dict[int, int] = {}
    for at, (_, operands) in computed.items():
        depths[at] = 1 + max([depths.get(x, 0) for x in operands])
    order: dict[int, None] = {}
    waiting = [result]
    while waiting:
        if missing := [x for x in computed[waiting[-1]][1] if x in computed and x not in order]:
            waiting += sorted(missing, key=depths.__getitem__)
        else:
            order[waiting.pop()] = None
    return list(order)


def _with_compounds(computed: dict[int, Computation]) -> dict[int, Computation]:
    """Returns the terms with each group that fits a compound operation as one term."""
    readers = Counter(x for _, operands in computed.values() for x in operands)

    def matched(pattern: Pattern, at: int) -> tuple[int, ...] | None:
        """Returns the operands of the term as this pattern, or None if it does not fit."""
        function, operands = computed[at]
        if function != pattern[0]:
            return None
        found: tuple[int, ...] = ()
        for inner, x in zip(pattern[1:], operands, strict=True):
            if inner is None:
                found += (x,)
            elif x in computed and readers[x] == 1 and (its := matched(inner, x)):
                found += its
            else:
                return None
        return found

    # Going from the result back, a term that a compound takes in is never asked for.
    kept, needed = dict[int, Computation](), {next(reversed(computed))}
    for at in reversed(computed):
        if at in needed:
            fitting = ((name, x) for name, each in COMPOUNDS.items() if (x := matched(each, at)))
            kept[at] = next(fitting, computed[at])
            needed.update(kept[at][1])
    return dict(reversed(kept.items()))
