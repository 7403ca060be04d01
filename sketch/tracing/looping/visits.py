"""Watches the turns of one run of a loop, and decides how the rest of them are to run."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, cast

from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.looping.balance import COST_OF_PLAIN, MOST_STRAIGHT, Balance
from sketch.tracing.looping.lengths import RANGE_ITERATOR, length_of
from sketch.tracing.looping.plain import Plain
from sketch.tracing.looping.skipping import LONGEST_TABLE, LoopProof, Skipper
from sketch.tracing.looping.variables import adopt, carried_values
from sketch.tracing.looping.watching import Watcher
from sketch.tracing.replay.replayer import Replayer
from sketch.tracing.tape.context import errstate_traps, is_inside_handler
from sketch.tracing.tape.costs import MOST_WORK_AHEAD
from sketch.tracing.tape.drafts import Draft
from sketch.tracing.tape.elements import SMALL
from sketch.tracing.tape.turns import EqualTurns

# A loop that can be skipped is straight code only up to this many turns.
_MOST_STRAIGHT_IF_SKIPPED = 4
# From this many turns, steps on that many elements are recorded, or on any if turns can be skipped.
_LEAST_FOR_SMALL, _SMALL_IN_LONG_LOOP = 128, 2048
# After so many turns in a row that were not like the one before, turns are no longer told apart.
_MOST_MISSES = 6
# After a break, turns that differ run when they have this many steps.
_LONGEST_MEDLEY = 256
# A loop that runs in batches has at least this many turns in each, so that they share the cache.
_LEAST_BATCH = 32
# Before a loop is left to NumPy, this many objects may be searched for tensors, and one more for
# each microsecond that it has lost.
_FEWEST_OBJECTS = 1000
# Steps on small arrays take about this many times as long with hooks as they do without.
_DEARER_THAN_NUMPY = 4


class _History:
    """What a call has learnt of a loop, for when it enters that again."""

    def __init__(self, tape: Any, loop: BytecodeLoop) -> None:
        self.proof, self.replayer = LoopProof(), Replayer(tape, loop)
        # Whether it was left to NumPy, and whether that was only for the sake of replaying it.
        self.was_plain = self.is_optional = False


class Visit:
    """One run of a loop."""

    # The turn that is being recorded, if turns are being folded.
    _draft: Draft | None = None
    _skipper: Skipper | None = None
    plain: Plain | None = None
    watcher: Watcher | None = None
    # In a row: the turns that had a break, and those that were not like the one before.
    _broken = _misses = 0
    # How many of the latter had come earlier, and whether any turn was like the one before.
    _returns, _has_repeated = 0, False
    # Whether each turn runs when it ends, as those do that are alike but keep their results.
    _is_turn_by_turn = False
    # Whether a handler or another object would see what a Ctrl-C leaves, so it runs in batches.
    _is_watched = False

    def __init__(self, tape: Any, loop: BytecodeLoop, iterator: Any) -> None:
        self._tape, self.loop = tape, loop
        # How many turns have ended, and after which it is next looked at.
        self.turns = -1
        self.total = total = length_of(iterator)
        self._range: Any = iterator if type(iterator) is RANGE_ITERATOR else None
        self._may_skip = loop.ignores_item and self._range is not None
        most = _MOST_STRAIGHT_IF_SKIPPED if self._may_skip else MOST_STRAIGHT
        self._folds = (total is None or total > most) and _may_fold(tape)
        # A replayed turn has every loop inside it written out.
        self._may_replay = self._folds and not tape.is_strict
        for outer in tape.visits if total is None or total > MOST_STRAIGHT else ():
            outer._may_replay = False
        self._balance = Balance(tape, loop, total)
        self.next_look = 0 if self._folds else self._balance.next_weighing
        self._was = tape.small, tape.expects_repeats
        self._breaks, self._bodies = tape.breaks, set[int]()

    @property
    def turns_done(self) -> int | None:
        """A loop that is left to NumPy is not counted, but its range knows."""
        if self._range is not None and self.total is not None:
            return self.total - operator.length_hint(self._range)
        return None if self.plain is not None else max(self.turns, 0)

    def end(self) -> None:
        self._balance.count_hooks(self.turns)
        self._close_turn()
        self._tape.small, self._tape.expects_repeats = self._was
        self._end_plain()

    def _end_plain(self) -> None:
        if self.watcher is not None:
            self.watcher.end()
        if self.plain is not None:
            self.plain.end()
        self.plain = self.watcher = None

    def _close_turn(self) -> None:
        while self._draft is not None and self._draft.is_open:
            self._tape.close_turn()
        self._draft = None

    @property
    def _history(self) -> _History:
        histories = self._tape.histories
        if self.loop not in histories:
            histories[self.loop] = _History(self._tape, self.loop)
        return cast(_History, histories[self.loop])

    def look(self, iterator: Any, frame: FrameType) -> Sequence[Any] | None:
        """A turn has ended, or the first is about to start. Returns what the hook does."""
        tape, values = self._tape, None
        if self.plain is not None:
            return self._back_from_plain(frame)
        if self.turns == 0:
            values = self._begin(iterator, frame)
        elif self._folds:
            self._after_turn(iterator, frame)
        if self.turns >= self._balance.next_weighing:
            tape.expects_repeats = True
            values = self._weigh(iterator, frame)
        elif self.turns == 1 and self._gains_by_replay():
            # It comes this early so that the tape compiles nothing in vain.
            values = self._leave_tape(iterator, frame, is_optional=True)
        self._breaks = tape.breaks
        self.next_look = 0 if self._folds or self.plain else self._balance.next_weighing
        return values

    def _back_from_plain(self, frame: FrameType) -> Sequence[Any] | None:
        """A handler has led back from the plain copy, or else its watcher has."""
        assert self.plain is not None
        lent, errors = self.plain.lent, [self.watcher and self.watcher.error]
        self._end_plain()
        if errors[0]:
            # Taken out of the list, since its traceback leads back to this frame.
            raise errors.pop()  # type: ignore[misc]
        values = carried_values(frame, self.loop)
        return (*values, False) if values and adopt(self._tape, values, lent) else None

    def _begin(self, iterator: Any, frame: FrameType) -> Sequence[Any] | None:
        tape, values, history = self._tape, None, self._history
        if history.replayer.is_worth_resuming(self.total) and self._can_replay():
            values = self._leave_tape(iterator, frame, history.is_optional)
            if values is not None:
                return values
        if not (tape.is_loose or tape.inputs or tape.is_strict):
            tape.flush("all its arrays are its own")
        if not tape.is_strict:
            tape.effects.prune()
            self._is_watched = tape.effects.has_places or is_inside_handler(tape.frame)
        if self._may_skip and self._history.proof.is_possible:
            self._skipper = Skipper(tape, self.loop, self._history.proof)
        tape.expects_repeats |= self.total is None or self.total > MOST_STRAIGHT
        self._set_small()
        if tape.is_loose and (values := carried_values(frame, self.loop)) is not None:
            values = [*values, False] if adopt(tape, values) else None
        self._draft = tape.open_turn()
        return values

    def _set_small(self) -> None:
        """The longer the loop and the less of it is recorded, the smaller a step that pays."""
        is_long = self.total is None or self.total >= _LEAST_FOR_SMALL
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
        if self._skipper is not None and iterator is self._range and self._skips(frame):
            # Python takes one more turn before any runs, so that the loop's variable is in step.
            return
        if (repeat := self._repeat) is not None and repeat.count >= _batch_of(repeat):
            tape.has_long_loop = True
            if self._is_watched:
                self._run("a batch of turns ends, so that a Ctrl-C would find the loop in step")

    @property
    def _repeat(self) -> EqualTurns | None:
        """The equal turns that wait."""
        return self._draft.repeat if self._draft is not None else None

    def _skips(self, frame: FrameType) -> bool:
        assert self._skipper is not None
        repeat, most = self._repeat, sys.maxsize
        if repeat is not None and self._is_watched:
            # It overshoots by a little, so that swapped arrays are back whatever their period.
            most = _batch_of(repeat) + _LEAST_BATCH - repeat.count
        if skipped := self._skipper.skip(repeat, self._range, frame, most):
            self.turns += skipped
            self._balance.note_skipped(skipped)
        elif self._skipper.has_given_up:
            self._skipper = None
            self._set_small()
        return bool(skipped)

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
        tape, balance = self._tape, self._balance
        if not balance.weigh(self.turns) or tape.is_strict or tape.is_disabled:
            return None
        is_returning = self._returns >= 2
        is_growing = self._misses + self._broken >= 2 or is_returning or not self._has_repeated
        if is_growing and balance.is_too_long(is_returning):
            was_folding = self._draft is not None
            tape.flush("its turns would take too long to compile one by one")
            self._draft = tape.open_turn() if was_folding else None
        history, repeat = self._history, self._repeat
        has_folded = self._has_repeated or bool(self._bodies)
        if balance.is_losing(history.was_plain, has_folded, repeat):
            return self._leave_tape(iterator, frame, is_optional=False)
        return self._leave_tape(iterator, frame, True) if self._gains_by_replay() else None

    def _can_replay(self) -> bool:
        if not self._may_replay or self._history.replayer.has_given_up:
            return False
        return not (self._tape.wants_warnings or errstate_traps())

    def _gains_by_replay(self) -> bool:
        """A loop whose turns may yet be skipped is better off on the tape."""
        has_break = self._tape.breaks != self._breaks
        if (self._skipper and not has_break) or not self._can_replay():
            return False
        is_compiled = bool(self._history.replayer.schedules)
        outer = self._tape.visits[-2] if len(self._tape.visits) > 1 else None
        is_sure = outer is not None and outer.total is not None and not outer.loop.may_break
        runs = max(outer.total - outer.turns - 1, 0) if outer is not None and is_sure else 0
        return self._balance.gains_by_replay(self.turns, has_break, is_compiled, runs)

    def _leave_tape(
        self, iterator: Any, frame: FrameType, is_optional: bool
    ) -> Sequence[Any] | None:
        """Goes on in the plain copy. If that `is_optional`, it comes back unless it is replayed."""
        tape, history, replayer = self._tape, self._history, self._history.replayer
        if (values := carried_values(frame, self.loop)) is None:
            return None
        if not replayer.has_followed and self.turns:
            in_numpy, recording = self._balance.per_turn(self.turns)
            replayer.turn_time = in_numpy + recording / _DEARER_THAN_NUMPY
        self._close_turn()
        tape.costs.spent += COST_OF_PLAIN
        plain = Plain(tape, self.loop, frame, replayer.why_numpy)
        most = _FEWEST_OBJECTS + max(self._balance.loss, _FEWEST_OBJECTS * is_optional)
        if not plain.begin(values, iterator, most):
            self._may_replay &= not is_optional
            return (*values, False)
        self.plain, history.is_optional = plain, is_optional
        history.was_plain |= not is_optional
        if self._can_replay():
            self.watcher = Watcher(self.loop, replayer, iterator, is_optional)
        return (*values, True)


def _batch_of(repeat: EqualTurns) -> int:
    """Returns how many such turns take a good while."""
    return max(MOST_WORK_AHEAD // max(repeat.work_of_turn, 1), _LEAST_BATCH)


def _may_fold(tape: Any) -> bool:
    if tape.host is not None or tape.compiler.profile is not None or tape.is_disabled:
        return False
    return not (tape.has_swapped_bytes or tape.step.has_swapped_bytes)
