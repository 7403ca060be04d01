"""Proves that the rest of a loop's turns would record what the last one did, and skips them.

If a turn has changed nothing but tensors, and has left each variable as it found it but for which
turn a tensor is of, then the next one starts as that one did, and so does every later one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.looping.variables import carried_values
from sketch.tracing.proof import Doubt, guard_for_turn
from sketch.tracing.proof.bytecode import reads_among
from sketch.tracing.tape import costs
from sketch.tracing.tape.elements import Elements
from sketch.tracing.tape.lazy import LAZY
from sketch.tracing.tape.symbols import Symbol
from sketch.tracing.tape.turns import EqualTurns

# The microseconds that a search takes, which skipping has to save before one is made.
_COST_OF_A_SEARCH = 1000
_MOST_TRIES = 5
LONGEST_TABLE = 1 << 18
_UNGUARDED = LAZY | {Symbol}
_BY_VALUE = (bool, bytes, complex, float, int, range, str, np.generic)


class LoopProof:
    """What one call knows of the values that a loop reads. It may enter the loop many times."""

    def __init__(self) -> None:
        # The microseconds that skipping would have saved since the last search.
        self.forgone, self.is_possible = 0.0, True
        self.holds: Callable[[], bool] = bool
        # The variables other than tensors that the guard is for, and the tensors behind those.
        self.others: list[Any] = []
        self.tensors: list[Any] = []
        self.with_effects: Callable[[Any], str | None] = lambda _: None


class _Witness(NamedTuple):
    """How things stood before the turn that is to show that nothing changes."""

    state: list[Any]
    turns_left: int


class Skipper:
    """Watches one run of a loop over a range, whose turns do not look at their number."""

    def __init__(self, tape: Any, loop: BytecodeLoop, proof: LoopProof) -> None:
        self._tape, self._loop, self._proof = tape, loop, proof
        self._witness: _Witness | None = None
        # How many turns in a row have changed nothing but the tape.
        self._quiet_turns, self._changes = 0, self._count_of_changes()
        self._tries_left = _MOST_TRIES

    @property
    def has_given_up(self) -> bool:
        return self._tries_left <= 0

    def _count_of_changes(self) -> int:
        return int(self._tape.changes + self._tape.breaks)

    def skip(self, repeat: EqualTurns | None, iterator: Any, frame: FrameType, most: int) -> int:
        """A turn has ended. Skips at `most` so many, and never the last, and returns how many."""
        changes, self._changes = self._changes, self._count_of_changes()
        self._quiet_turns = self._quiet_turns + 1 if changes == self._changes else 0
        witness, self._witness = self._witness, None
        left = operator.length_hint(iterator)
        self._tries_left -= 1
        if repeat is None or not self._quiet_turns or left < 3:
            return 0
        if (values := carried_values(frame, self._loop)) is None:
            return 0
        if witness is not None and repeat.count > 1 and self._proof.holds():
            period, stay = repeat.rhythm()
            if witness == (self._state(values, repeat), left + 1):
                if min(self._quiet_turns, repeat.count) <= stay:
                    self._tries_left += 1
                elif self._proof.with_effects(self._tape.rewritten) is None:
                    return self._advance(repeat, iterator, min(left - 1, most) // period * period)
        if self._is_guarded(values, frame, left * len(repeat.body.listing.steps)):
            self._witness = _Witness(self._state(values, repeat), left)
        return 0

    def _advance(self, repeat: EqualTurns, iterator: Any, count: int) -> int:
        if repeat.table_length and repeat.table_length + count > LONGEST_TABLE:
            return 0
        repeat.add_turns(count)
        # Its state is how far it has come up to Python 3.11, and later how far to go on.
        iterator.__setstate__((iterator.__reduce__()[2] or 0) + count)
        self._tries_left = _MOST_TRIES
        return count

    def _is_guarded(self, values: list[Any], frame: FrameType, steps_left: int) -> bool:
        """Sees to a guard that holds now, if one can be had and is worth its search."""
        proof, loop = self._proof, self._loop
        others = [None if type(each) in LAZY else _described(each) for each in values]
        if others == proof.others and proof.holds():
            return True
        proof.forgone += steps_left * costs.STEP
        if proof.forgone >= _COST_OF_A_SEARCH:
            self._tape.costs.spent += _COST_OF_A_SEARCH
            reads = reads_among(frame.f_code, list(loop.instructions.values()), loop.carried)
            named = zip(loop.carried, values, strict=True)
            try:
                guard, proof.tensors = guard_for_turn(
                    reads, frame, {name: x for name, x in named if type(x) not in _UNGUARDED}
                )
            except Doubt:
                proof.is_possible = False
            else:
                proof.forgone, proof.others = 0, others
                proof.holds, proof.with_effects = guard.compiled(), guard.unseen_effect
                return True
        self._tries_left = 0
        return False

    def _state(self, values: list[Any], repeat: EqualTurns) -> list[Any]:
        """Describes the variables and the tensors behind them, as seen from the latest turn."""
        firsts: dict[int, int] = {}
        return [
            (firsts.setdefault(id(each), place), _place_of(each._elements, repeat))
            if type(each) in LAZY
            else _described(each)
            for place, each in enumerate([*values, *self._proof.tensors])
        ]


class _Same:
    """Is equal to another just if both hold the same object."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _described(value: Any) -> Any:
    kind = type(value)
    if kind in _BY_VALUE or issubclass(kind, np.number | np.bool_):
        # The text tells 0.0 from -0.0, and matches one NaN with another.
        return kind, value if kind is int else repr(value)
    if kind is slice:
        return kind, _described((value.start, value.stop, value.step))
    return (kind, *map(_described, value)) if kind is tuple else _Same(value)


def _place_of(elements: Elements, repeat: EqualTurns) -> Any:
    if (recipe := elements.recipe) is not None:
        call = recipe.call
        made_by = _described((call.function, call.arguments, tuple(call.keywords.items())))
        return made_by, recipe.path, [_place_of(each, repeat) for each in recipe.operands]
    if elements.stretch is repeat:
        return elements.index, elements.form
    # NumPy may have written to it.
    is_at_hand = not elements.stretch.is_open and isinstance(elements.array, np.ndarray)
    return _Same(elements), elements.array.tobytes() if is_at_hand else None
