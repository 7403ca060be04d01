"""Fetches arrays ahead of their use, where they are too large for a cache to hold."""

from __future__ import annotations

from collections.abc import Sequence

from sketch.cpu.emit.addressing import Address, Position
from sketch.cpu.emit.context import Context
from sketch.cpu.emit.holes import Hole, Statement
from sketch.cpu.schedule.tuning import Schedule, round_up
from sketch.ir.stages import Access, Stage

# Below this the hardware's own prefetching keeps up, and the extra instructions only cost.
_LARGE_BYTES = 20 * 1024 * 1024
_SMALL_ARRAY_BYTES = 64 * 1024
_DISTANCE_BYTES = 6 * 1024


def fetches_ahead(stage: Stage, context: Context) -> bool:
    choice = context.schedule.prefetch
    return choice > 0 if choice else _is_large(stage)


def other_choice(stage: Stage) -> Schedule:
    return Schedule(prefetch=-1 if _is_large(stage) else 1)


def fetch_hole(
    accesses: Sequence[Access],
    position: Position,
    context: Context,
    axis: int | None = None,
    rows: int = 1,
) -> Hole | None:
    """A kernel that takes `rows` of `axis` at once fetches the same place in later such rows."""
    statements: list[str] = []
    for access in accesses:
        pitch = 0 if axis is None else access.view.axes[axis].stride * access.dtype.itemsize * rows
        distance = round_up(_DISTANCE_BYTES, pitch) if pitch > 0 else _DISTANCE_BYTES
        if access.nbytes > _SMALL_ARRAY_BYTES:
            statements += filter(None, [Address(access, position, context).fetch(distance)])
    names = tuple(coordinate.name for coordinate in position.coordinates)
    return Hole(names, tuple(map(Statement, statements)), ()) if statements else None


def _is_large(stage: Stage) -> bool:
    accesses = [*stage.loads, *stage.stores]
    return sum(each.nbytes for each in accesses if each.buffer.space != "local") > _LARGE_BYTES
