"""Weighs what one run of a loop gains by the tape against what it spends on it."""

from __future__ import annotations

import math
from typing import Any

from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.tape import costs
from sketch.tracing.tape.drafts import Draft
from sketch.tracing.tape.elements import SMALL
from sketch.tracing.tape.turns import EqualTurns

# A loop of up to this many turns is recorded as straight code, unless it can be skipped.
MOST_STRAIGHT = 16
# In milliseconds, the most that unrolled loops may take to compile if their arrays are small.
_ALLOWANCE_FOR_SMALL = 500
# In microseconds: what leaving a loop to NumPy costs; what a loop has to have lost before that,
# the first time and later; and what a call may lose for the sake of later ones, which skip it.
COST_OF_PLAIN, _FIRST_LOSS, _LATER_LOSS, _LOSS_FOR_LATER_CALLS = 100, 500, 30, 1e6
# A loop may also lose this share of its time in NumPy, counted over at least that many turns. So
# steps on large arrays get longer to settle into a pattern.
_PATIENCE, _FEWEST_TURNS = 0.02, 32
# For so many turns it may lose this share if new steps are most of its cost, as those may recur.
_PATIENCE_WITH_NEW, _MOST_NEW_TURNS = 0.08, 64
# Turns are better replayed if recording takes this share of their time in NumPy, or that share if
# they have no break and so can be a loop in C. From the third, it takes as long as the kernels.
_RECORDING, _RECORDING_FOLDED, _HEAVY_RECORDING = 0.03, 0.1, 0.2
# Starting to replay costs a few turns in NumPy, which has to be made up several times over.
_TURNS_TO_FOLLOW = 16
# In microseconds, what a call with no break may lose to recording a loop that could be replayed.
_LOSS_OF_A_FIRST_CALL = 200_000


class Balance:
    """A loop is weighed whenever its turns have doubled, and the latest half tells the rest."""

    # The turns whose hooks are counted, and those at the last weighing and at the next.
    _counted = _weighed = 0
    next_weighing: float = 2
    # At the last weighing: the call's gain, its spending, and the cost of compiling what waited.
    _gain, _spent, _cost = 0.0, 0.0, 0
    # How the gain and the cost changed in the latest half, and how many such halves are to come.
    _change, _growth, _halves_left = 0.0, 0, 0.0
    # The microseconds lost since the first weighing, and at how many in a row that has grown.
    loss, _losses = 0.0, 0

    def __init__(self, tape: Any, loop: BytecodeLoop, total: int | None) -> None:
        """The loop is to take a `total` of turns, if that is known."""
        self._tape, self._loop, self._total = tape, loop, total
        account = tape.costs
        self._before = account.work, account.spent, account.spent_on_new
        self._work_before, self._length_before = _work_with_waiting(tape), _length_of_waiting(tape)

    def count_hooks(self, turns: int) -> None:
        count = (turns - self._counted) * len(self._loop.instructions)
        self._tape.costs.spent += costs.INSTRUCTION * count + costs.CALL
        self._counted = turns

    def note_skipped(self, count: int) -> None:
        self._counted += count
        self.next_weighing = math.inf

    def weigh(self, turns: int) -> bool:
        """Returns whether there was an earlier weighing to compare this one with."""
        self.count_hooks(turns)
        gain, spent = _gain_with_waiting(self._tape), self._tape.costs.spent
        cost = sum(each.step.cost for each in _drafts(self._tape))
        left = max(self._total - turns, 0) if self._total else turns
        if is_compared := bool(self._weighed):
            # Steps that were counted on while they waited lose nothing if NumPy then runs them.
            self._change = max(gain - self._gain, self._spent - spent)
            self._growth = cost - self._cost
            self._halves_left = left / (turns - self._weighed)
            self.loss -= self._change
            self._losses = self._losses + 1 if self._change < 0 else 0
        self._weighed, self.next_weighing = turns, 2 * turns
        self._gain, self._spent, self._cost = gain, spent, cost
        return is_compared

    def is_too_long(self, is_returning: bool) -> bool:
        """Whether a function with no break so far would grow past what is worth compiling whole.

        If the loop `is_returning` to earlier turns, those gain as much when each is run as it ends.
        """
        steps = [each.step for each in _drafts(self._tape)]
        if self._growth <= 0 or self._tape.is_loose or any(each.has_op for each in steps):
            return False
        work, length = sum(each.work for each in steps), sum(each.length for each in steps)
        allowance = costs.FIRST_ALLOWANCE if 4 * work >= SMALL * length else _ALLOWANCE_FOR_SMALL
        saved = 0 if is_returning else (1 + self._halves_left) * costs.saving(work) / 1000
        is_short = self._total is not None and self._total <= MOST_STRAIGHT
        to_come = self._growth * self._halves_left * (1 if is_short else costs.UNFOLDED)
        return bool(self._cost + to_come > allowance + saved)

    def is_losing(self, was_plain: bool, has_folded: bool, repeat: EqualTurns | None) -> bool:
        """Whether the rest of the loop would lose more than leaving it to NumPy costs.

        It `was_plain` if an earlier run of it in this call was left to NumPy.
        """
        tape, turns = self._tape, self._weighed
        account, (work, spent, spent_on_new) = tape.costs, self._before
        each_turn = costs.saving(account.work - work) / turns
        is_new = 2 * (account.spent_on_new - spent_on_new) > account.spent - spent
        patience = _PATIENCE_WITH_NEW * (turns < _MOST_NEW_TURNS) if is_new else _PATIENCE
        least = patience * each_turn * max(self._total or 0, _FEWEST_TURNS)
        least += _LATER_LOSS if was_plain else _FIRST_LOSS
        if self._losses < (1 if was_plain else 2) or self.loss < least:
            return False
        price = COST_OF_PLAIN + costs.COPIED_BYTE * sum(x.nbytes for x in tape.loans.arrays)
        if not tape.is_loose and (has_folded or not tape.runs_again):
            in_numpy = costs.saving(repeat.body.work, repeat.body.length) if repeat else 0
            # What the loops around it and before it have lost comes out of the same allowance.
            left = _LOSS_FOR_LATER_CALLS + min(self._gain + self.loss, 0)
            price += max(left + in_numpy * (self._total or turns), 0)
        return bool(-self._change * self._halves_left >= price)

    def per_turn(self, turns: int) -> tuple[float, float]:
        """Returns the microseconds of a turn's recorded steps in NumPy, and of its recording."""
        self.count_hooks(turns)
        account, (_, spent, spent_on_new) = self._tape.costs, self._before
        surplus = (account.spent_on_new - spent_on_new) * (1 - costs.STEP / costs.NEW_STEP)
        work = _work_with_waiting(self._tape) - self._work_before
        # A step is counted when it runs, or when its turn is folded.
        waiting = costs.STEP * (_length_of_waiting(self._tape) - self._length_before)
        return costs.saving(work) / turns, (account.spent - spent - surplus + waiting) / turns

    @property
    def _likely_turns(self) -> int:
        is_known = self._total is not None and not self._loop.may_break
        return (self._total or 0) if is_known else MOST_STRAIGHT

    def gains_by_replay(self, turns: int, has_break: bool, is_compiled: bool, runs: int) -> bool:
        """Whether to give up a tape that gains, since replayed turns would not be recorded at all.

        It `is_compiled` if an earlier run of the loop in this call was replayed. So many more
        `runs` are sure to come.
        """
        in_numpy, recording = self.per_turn(turns)
        if not in_numpy or recording < (_RECORDING if has_break else _RECORDING_FOLDED) * in_numpy:
            return False
        price = 0 if is_compiled else costs.BEFORE_REPLAY + _TURNS_TO_FOLLOW * in_numpy
        # Each run that is replayed may end with a turn in NumPy.
        each_run = recording * self._likely_turns - COST_OF_PLAIN - in_numpy
        if self._tape.is_loose and runs and runs * each_run > price:
            return True
        if self._total is not None and not self._loop.may_break:
            if not self._tape.is_loose:
                # Later calls may skip the function, which is worth a first one that is no slower.
                price += _LOSS_OF_A_FIRST_CALL + in_numpy * (self._total - turns) / 2
            return recording * (self._total - turns) >= price + COST_OF_PLAIN
        if not self._tape.is_loose:
            return False
        # It may end at any turn, so it has to have lost as much already, unless it gains little.
        is_heavy = recording >= _HEAVY_RECORDING * in_numpy
        return is_heavy or recording * turns >= 2 * price


def _drafts(tape: Any) -> list[Draft]:
    drafts = [tape.draft]
    while drafts[-1].outer is not None:
        drafts.append(drafts[-1].outer)
    return drafts


def _length_of_waiting(tape: Any) -> int:
    return sum(each.step.length for each in _drafts(tape))


def _work_with_waiting(tape: Any) -> int:
    drafts = _drafts(tape)
    repeats = (each.repeat for each in drafts if each.repeat is not None)
    waiting = sum(x.step.work for x in drafts) + sum(x.count * x.body.work for x in repeats)
    return int(tape.costs.work + waiting)


def _gain_with_waiting(tape: Any) -> float:
    """Returns the call's gain, with that of the steps that wait and are likely to be compiled."""
    replayers = (each.replayer for each in tape.histories.values())
    gain = tape.costs.gain + sum(each.forgone for each in replayers if not each.has_given_up)
    for draft in _drafts(tape):
        if not tape.is_loose or draft.outer is not None:
            gain += costs.saving(draft.step.work)
        if (repeat := draft.repeat) is not None:
            gain += repeat.count * costs.saving(repeat.body.work, repeat.body.length)
    return float(gain)
