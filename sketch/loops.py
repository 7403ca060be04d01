"""Records loops in a sketch, and the parts of an array that move from turn to turn."""

import operator
from collections.abc import Sequence

from sketch.ir.graph import Source
from sketch.ops import looping
from sketch.recording import WorkloadSketch
from sketch.tensor import Tensor


def repeat(
    sketch: WorkloadSketch,
    body: WorkloadSketch,
    turns: int,
    operands: Sequence[Tensor],
    sources: Sequence[Source],
) -> list[Tensor]:
    """Records a loop of `turns` turns of `body`, and returns its outputs as of the last turn.

    Each input of the body has an operand and a source. With a number as its source, it is the
    operand in the first turn, and later that output of the turn before. With "same", it is always
    the operand. With "rows", it is `operand[k]` in turn k.
    """
    attributes = {"body": body._as_body(), "turns": operator.index(turns), "sources": [*sources]}
    loop = sketch._record(looping.repeat, [list(operands)], attributes)
    return [
        sketch._record(looping.loop_result, [loop], {"index": index, "layout": output.layout})
        for index, output in enumerate(body._outputs.values())
    ]


def read_part(x: Tensor, starts: Sequence[int | Tensor], shape: Sequence[int]) -> Tensor:
    """Returns the box of `x` that has this `shape`, and its first corner at `starts`.

    A start is a number or an integer tensor with no axes. It is clamped so that the box fits.
    """
    known, given = _set_apart(starts)
    lengths = list(map(operator.index, shape))
    return looping.read_part([x, *given], starts=known, shape=lengths)


def write_part(x: Tensor, part: Tensor, starts: Sequence[int | Tensor]) -> Tensor:
    """Returns `x`, with `part` in place of the box that `read_part` would give.

    It works in place, unless the old `x` is an input or is still needed afterwards.
    """
    known, given = _set_apart(starts)
    return looping.write_part([x, part, *given], starts=known)


def _set_apart(starts: Sequence[int | Tensor]) -> tuple[list[int | None], list[Tensor]]:
    """Returns the starts with None for each tensor, and those tensors."""
    known = [None if isinstance(x, Tensor) else operator.index(x) for x in starts]
    return known, [x for x in starts if isinstance(x, Tensor)]
