"""The hooks of a loop, which watch its turns and decide how the rest of them are to run."""

from __future__ import annotations

import gc
import math
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from sketch.tracing.interception.flow import Loop
from sketch.tracing.looping.plain import Plain
from sketch.tracing.looping.skipping import LONGEST_TABLE, RANGE_ITERATOR, Proof, Skipper
from sketch.tracing.looping.variables import adopt, carried_values
from sketch.tracing.tape import costs
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.drafts import Draft
from sketch.tracing.tape.elements import SMALL

# A loop of up to this many turns is recorded as straight code, or of that many if it can be skipped.
_MOST_STRAIGHT, _MOST_STRAIGHT_IF_SKIPPED = 16, 4
# From this many turns, steps on that many elements are recorded, or on any if turns can be skipped.
_LEAST_FOR_SMALL, _SMALL_IN_LONG_LOOP = 128, 2048
# After so many turns in a row that were not like the one before, turns are no longer told apart.
_MOST_MISSES = 6
# After a break, turns that differ run when they have this many steps.
_LONGEST_MEDLEY = 256
# In milliseconds, the most that a function's unrolled loops may take to compile, if its arrays are
# small.
_ALLOWANCE_FOR_SMALL = 500
# In microseconds: what leaving a loop to NumPy costs; what a loop has to have lost before that,
# the first time and later; and what a call may lose for the sake of later ones, which skip it.
_COST_OF_PLAIN, _FIRST_LOSS, _LATER_LOSS, _LOSS_FOR_LATER_CALLS = 100, 500, 30, 1e6
# The share of a loop's time in NumPy that it may lose before that.
_PATIENCE = 0.02
# A loop that an error has ended stays listed until one around it turns.
_MOST_VISITS = 256
_WRAPPERS = (enumerate, map, zip, tuple)


def entering(loop: Loop, iterator: Any) -> None:
    if (tape := current_tape.get()) is not None:
        if len(tape.visits) > _MOST_VISITS:
            _end_visits(tape, 0)
        tape.visits.append(Visit(tape, loop, iterator))


def turning(loop: Loop, iterator: Any) -> Sequence[Any] | None:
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


def leaving(loop: Loop) -> Sequence[Any] | None:
    if (tape := current_tape.get()) is None or (depth := _depth_of(tape, loop)) is None:
        return None
    plain = tape.visits[depth].plain
    _end_visits(tape, depth)
    if plain is None or (values := carried_values(sys._getframe(1), loop)) is None:
        return None
    return (*values, False) if adopt(tape, values, plain.lent) else None


def end_loops(tape: Any) -> None:
    _end_visits(tape, 0)


def _depth_of(tape: Any, loop: Loop) -> int | None:
    depths = range(len(tape.visits) - 1, -1, -1)
    return next((depth for depth in depths if tape.visits[depth].loop is loop), None)


def _end_visits(tape: Any, depth: int) -> None:
    with tape.lock:
        while len(tape.visits) > depth:
            tape.visits.pop().end()
        if not depth:
            tape.histories.clear()


class _History:
    """What a call has learnt of a loop, for when it enters that again."""

    def __init__(self) -> None:
        self.proof = Proof()
        self.was_plain = False


class Visit:
    """One run of a loop."""

    # The turn that is being recorded, if turns are being folded.
    _draft: Draft | None = None
    _skipper: Skipper | None = None
    plain: Plain | None = None
    # In a row: the turns that had a break, and those that were not like the one before.
    _broken = _misses = 0
    # How many of the latter had come earlier, and whether any turn was like the one before.
    _returns, _has_repeated = 0, False
    # Whether each turn runs when it ends, as those do that are alike but keep their results.
    _is_turn_by_turn = False
    # As of the last weighing: the turns so far, the gain, and the cost of compiling what waits.
    _weighed, _gain, _cost = 0, 0.0, 0
    # The gain since the first weighing, and in how many of them in a row it has fallen.
    _own_gain, _losses = 0.0, 0

    def __init__(self, tape: Any, loop: Loop, iterator: Any) -> None:
        self._tape, self.loop = tape, loop
        # How many turns have ended, and after which it is next looked at.
        self.turns, self._counted = -1, 0
        self._total = total = _length_of(iterator)
        self._iterator = (
            iterator if loop.ignores_item and type(iterator) is RANGE_ITERATOR else None
        )
        most = _MOST_STRAIGHT if self._iterator is None else _MOST_STRAIGHT_IF_SKIPPED
        self._folds = (total is None or total > most) and _may_fold(tape)
        self._next_weighing = 2
        self.next_look = 0 if self._folds else self._next_weighing
        self._was = tape.small, tape.expects_repeats
        self._work = tape.costs.work
        self._breaks, self._bodies = tape.breaks, set[int]()

    def end(self) -> None:
        tape = self._tape
        self._count_hooks()
        self._close_turn()
        tape.small, tape.expects_repeats = self._was
        if self.plain is not None:
            self.plain.end()

    def _close_turn(self) -> None:
        while self._draft is not None and self._draft.is_open:
            self._tape.close_turn()
        self._draft = None

    def _count_hooks(self) -> None:
        count = (self.turns - self._counted) * len(self.loop.instructions)
        self._tape.costs.gain -= costs.INSTRUCTION * count + costs.CALL
        self._counted = self.turns

    @property
    def _history(self) -> _History:
        history: _History | None = self._tape.histories.get(self.loop)
        return history or self._tape.histories.setdefault(self.loop, _History())

    def look(self, iterator: Any, frame: FrameType) -> Sequence[Any] | None:
        """A turn has ended, or the first is about to start. Returns what the hook does."""
        tape, values = self._tape, None
        if self.plain is not None:
            # A handler has led back to the code with hooks.
            self.plain, _ = None, self.plain.end()
        if self.turns == 0:
            values = self._begin(frame)
        elif self._folds:
            self._after_turn(iterator, frame)
        if self.turns >= self._next_weighing:
            tape.expects_repeats = True
            values = self._weigh(iterator, frame)
        self._breaks = tape.breaks
        self.next_look = 0 if self._folds else self._next_weighing
        return values

    def _begin(self, frame: FrameType) -> Sequence[Any] | None:
        tape, values = self._tape, None
        if not (tape.is_loose or tape.inputs or tape.is_strict):
            tape.flush("all its arrays are its own")
        if self._iterator is not None and self._history.proof.is_possible:
            self._skipper = Skipper(tape, self.loop, self._history.proof)
        tape.expects_repeats |= self._total is None or self._total > _MOST_STRAIGHT
        self._set_small()
        if tape.is_loose and (values := carried_values(frame, self.loop)) is not None:
            values = [*values, False] if adopt(tape, values) else None
        self._draft = tape.open_turn()
        return values

    def _set_small(self) -> None:
        """The longer the loop and the less of it is recorded, the smaller a step that pays."""
        is_long = self._total is None or self._total >= _LEAST_FOR_SMALL
        small = SMALL if not is_long else 0 if self._skipper else _SMALL_IN_LONG_LOOP
        self._tape.small = min(self._was[0], small)

    def _after_turn(self, iterator: Any, frame: FrameType) -> None:
        """Folds the turn that has ended into those before it, or runs it, or leaves it be."""
        tape, draft = self._tape, self._draft
        if self._is_turn_by_turn:
            if tape.breaks == self._breaks and tape.step.length:
                tape.flush("a turn ends")
        elif draft is None or not draft.is_open:
            self._broken = self._broken + 1 if draft or tape.breaks != self._breaks else 0
            self._draft = tape.open_turn() if self._broken <= self._has_repeated else None
        else:
            self._broken = 0
            self._fold(draft)
        if self._skipper is not None and iterator is self._iterator:
            draft = self._draft if self._draft is not None and self._draft.is_open else None
            skipped = self._skipper.skip(draft and draft.repeat, iterator, frame, sys.maxsize)
            self.turns, self._counted = self.turns + skipped, self._counted + skipped
            if skipped:
                self._next_weighing, self._skipper = math.inf, None
            elif self._skipper.has_given_up:
                self._skipper = None
                self._set_small()

    def _fold(self, turn: Draft) -> None:
        tape, earlier, body = self._tape, turn.repeat, turn.step
        self._draft = tape.next_turn()
        if (repeat := self._draft.repeat) is not None and repeat is earlier and body.parent:
            self._misses, self._has_repeated = 0, True
            if repeat.table_length >= LONGEST_TABLE and not tape.is_strict:
                self._run("its table of numbers is long")
            return
        self._misses += 1
        is_back = earlier is not None and body.digest in self._bodies
        self._returns += is_back
        self._bodies.add(body.digest)
        if tape.is_loose and self._returns >= 2 and self._misses >= 3:
            self._is_turn_by_turn = True
            tape.flush("a turn ends")
        elif tape.is_loose and (
            (is_back and self._returns >= 2) or tape.outermost.step.length >= _LONGEST_MEDLEY
        ):
            self._run("a turn is not like the one before")
        elif self._misses >= _MOST_MISSES and not self._returns:
            self._folds, self._skipper = False, None
            self._set_small()
            self._close_turn()

    def _run(self, reason: str) -> None:
        self._tape.flush(reason)
        self._draft = self._tape.open_turn()

    def _weigh(self, iterator: Any, frame: FrameType) -> Sequence[Any] | None:
        """Sees from the latest half of its turns what the rest would cost, and acts on that."""
        tape, turns = self._tape, self.turns
        self._count_hooks()
        gain, cost = _gain_with_waiting(tape), _cost_of_waiting(tape)
        share = (max(self._total - turns, 0) if self._total else turns) / (turns - self._weighed)
        is_first, change, growth = not self._weighed, gain - self._gain, cost - self._cost
        self._weighed, self._gain, self._cost, self._next_weighing = turns, gain, cost, 2 * turns
        if is_first or tape.is_strict or tape.is_disabled:
            return None
        is_growing = self._misses >= 2 or self._returns >= 2 or not self._folds
        if is_growing and growth > 0 and _is_too_long(tape, cost + growth * share, 1 + share):
            was_folding = self._draft is not None
            tape.flush("its turns would take too long to compile one by one")
            self._draft = tape.open_turn() if was_folding else None
        self._own_gain += change
        self._losses = self._losses + 1 if change < 0 else 0
        history = self._history
        least = _LATER_LOSS if history.was_plain else _FIRST_LOSS
        # Steps on large arrays get longer to settle into a pattern.
        least += (
            _PATIENCE
            * costs.saving(tape.costs.work - self._work)
            * max(self._total or 0, 32)
            / turns
        )
        if self._losses < 2 or -self._own_gain < least:
            return None
        price = _COST_OF_PLAIN + costs.COPIED_BYTE * sum(x.nbytes for x in tape.loans.arrays)
        if not tape.is_loose and (not tape.runs_again or self._has_repeated or self._bodies):
            price += _LOSS_FOR_LATER_CALLS
        if -change * share < price or (values := carried_values(frame, self.loop)) is None:
            return None
        self._close_turn()
        tape.costs.gain -= _COST_OF_PLAIN
        plain = Plain(tape, self.loop, frame)
        if is_plain := plain.begin(values, iterator, most=1000 - self._own_gain):
            self.plain, history.was_plain = plain, True
        return (*values, is_plain)


def _may_fold(tape: Any) -> bool:
    if tape.host is not None or tape.compiler.profile is not None or tape.is_disabled:
        return False
    return not (tape.has_swapped_bytes or tape.step.has_swapped_bytes)


def _length_of(iterator: Any) -> int | None:
    """Returns how many items one of Python's own iterators has left, if it knows."""
    kind = type(iterator)
    if kind in _WRAPPERS:
        lengths = (_length_of(x) for x in gc.get_referents(iterator) if _is_inner(x))
        return min((each for each in lengths if each is not None), default=None)
    if kind.__module__ != "builtins" or not hasattr(kind, "__length_hint__"):
        return None
    # That of `reversed`, or of an object that only has items, would run the object's code.
    return None if kind.__name__ in ("iterator", "reversed") else min(_hint(iterator), sys.maxsize)


def _hint(iterator: Any) -> int:
    return int(iterator.__length_hint__())


def _is_inner(part: Any) -> bool:
    """Whether a part of an iterator is another, or a tuple of those."""
    is_several = type(part) is tuple and all(hasattr(type(each), "__next__") for each in part)
    return is_several or hasattr(type(part), "__next__")


def _drafts(tape: Any) -> list[Draft]:
    drafts = [tape.draft]
    while drafts[-1].outer is not None:
        drafts.append(drafts[-1].outer)
    return drafts


def _gain_with_waiting(tape: Any) -> float:
    """Returns the call's gain, with that of the steps that wait and are likely to be compiled."""
    gain = tape.costs.gain
    for draft in _drafts(tape):
        if not tape.is_loose or draft.outer is not None:
            gain += costs.saving(draft.step.work)
        if (repeat := draft.repeat) is not None:
            gain += repeat.count * costs.saving(repeat.body.work, repeat.body.length)
    return float(gain)


def _cost_of_waiting(tape: Any) -> int:
    return sum(each.step.cost for each in _drafts(tape))


def _is_too_long(tape: Any, cost: float, factor: float) -> bool:
    """Whether a function with no break so far, if its work grows by `factor`, is not worth `cost`."""
    steps = [each.step for each in _drafts(tape)]
    if tape.is_loose or any(each.has_op for each in steps):
        return False
    work, length = sum(each.work for each in steps), sum(each.length for each in steps)
    allowance = costs.FIRST_ALLOWANCE if 4 * work >= SMALL * length else _ALLOWANCE_FOR_SMALL
    return cost > allowance + factor * work / costs.WORK_OF_A_MILLISECOND
