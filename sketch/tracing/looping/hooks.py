"""The hooks of a loop, which keep a `Visit` for each loop that the function is in."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.looping.variables import adopt, carried_values
from sketch.tracing.looping.visits import Visit
from sketch.tracing.tape.context import current_tape

# A loop that an error has ended stays listed until one around it turns.
_MOST_VISITS = 256


def entering(loop: BytecodeLoop, iterator: Any) -> None:
    if (tape := current_tape.get()) is not None:
        if len(tape.visits) > _MOST_VISITS:
            _end_visits(tape, 0)
        tape.visits.append(Visit(tape, loop, iterator))


def turning(loop: BytecodeLoop, iterator: Any) -> Sequence[Any] | None:
    if (tape := current_tape.get()) is None:
        return None
    visits = tape.visits
    if not visits or visits[-1].loop is not loop:
        if (depth := _depth_of(tape, loop)) is None:
            return None
        _end_visits(tape, depth + 1)
    visit: Visit = visits[-1]
    visit.turns += 1
    if visit.turns < visit.next_look:
        return None
    with tape.lock:
        return visit.look(iterator, sys._getframe(1))


def replaying(loop: BytecodeLoop, iterator: Any, item: Any, *cells: Any) -> Sequence[Any] | None:
    if (tape := current_tape.get()) is None or not tape.visits:
        return None
    visit: Visit = tape.visits[-1]
    if visit.loop is not loop or visit.watcher is None or visit.watcher.has_ended:
        return None
    return visit.watcher.turn(iterator, item, cells, sys._getframe(1))


def leaving(loop: BytecodeLoop) -> Sequence[Any] | None:
    if (tape := current_tape.get()) is None or (depth := _depth_of(tape, loop)) is None:
        return None
    plain = tape.visits[depth].plain
    _end_visits(tape, depth)
    if plain is None or (values := carried_values(sys._getframe(1), loop)) is None:
        return None
    return (*values, False) if adopt(tape, values, plain.lent) else None


def end_loops(tape: Any) -> None:
    _end_visits(tape, 0)


def _depth_of(tape: Any, loop: BytecodeLoop) -> int | None:
    depths = range(len(tape.visits) - 1, -1, -1)
    return next((depth for depth in depths if tape.visits[depth].loop is loop), None)


def _end_visits(tape: Any, depth: int) -> None:
    with tape.lock:
        while len(tape.visits) > depth:
            tape.visits.pop().end()
        if not depth:
            tape.histories.clear()
