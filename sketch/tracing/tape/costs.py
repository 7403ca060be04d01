"""Counts what a call gains and loses by its tape, and decides which stretches are compiled.

Kernels and NumPy differ in the last bits of sums, so all of it goes by the call's own steps, and
never by the clock or by what is compiled already.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence

from sketch.ir.graph import Shape
from sketch.tracing.tape.elements import SMALL
from sketch.tracing.tape.steps import TapeStep

# In microseconds, what the tape spends on: a known step; a new one; a step that NumPy takes at its
# line; a break; the end of a turn; a call that is followed; and one instruction's share of hooks.
STEP, NEW_STEP, EAGER_STEP, BREAK, TURN, CALL, INSTRUCTION = 4.0, 80.0, 6.0, 40.0, 25.0, 2.0, 0.03
# And what a part's step costs beyond that on average, since one that moves takes the general way.
_PART = 12.0
# And what NumPy would spend on an element of work, and on a step; and a copy on a byte.
_ELEMENT, _NUMPY_STEP, COPIED_BYTE = 0.0003, 0.6, 0.0002
# NumPy takes as long to start a row as to pass over this many elements.
_SHORTEST_ROW = 24
# In passes over the elements, NumPy's time for stores of single ones by one array of indices; for
# any other stores at computed indices; for a histogram; and for picking by a mask.
DIRECT_PASSES, STORE_PASSES, HISTOGRAM_PASSES, MASK_PASSES = 4, 16, 24, 2
# And for a median or a quantile.
SELECTION_PASSES = 24
# A kernel takes as long as this many passes over the table that it stores into. A small table still
# takes less time than a break.
_TABLE_PASSES, _SMALL_TABLE = 16, 1024
# Past this many uneven edges, NumPy sorts the elements faster than a kernel searches for each.
_MOST_SEARCHED_EDGES = 17

# In elements that NumPy would pass over: a stretch is compiled from this much work in one turn, or
# from that much in all its turns so far.
LARGE_WORK, REPEATED_WORK = 1 << 17, 1 << 22
# A function's effects get no further than this much work ahead of its loops, so that they are in
# step with the arrays if a Ctrl-C comes.
MOST_WORK_AHEAD = 1 << 28
# In milliseconds of compiling, as steps estimate them: what a call may spend at first, what any
# stretch costs, and the most that a function can cost and still be compiled whole.
FIRST_ALLOWANCE, _COST_OF_A_STRETCH, LONGEST = 2000, 100, 1 << 15
# NumPy passes over about this many elements in a millisecond, and each of those earns one.
WORK_OF_A_MILLISECOND = 1 << 20
# Unless it pays at once, a stretch has to have had one part in this many of the call's work.
_SMALL_SHARE = 50
# One that holds a loop need not have come before if it earns one part in this many of its cost.
_LOOP_SHARE = 8
# The steps of a long run that does not fold take this many times their estimate to compile, since
# they make ever more kernels.
UNFOLDED = 10
# Past this many steps, a stretch takes longer to compile for each of them.
_LINEAR_STEPS = 160
_COUNTED_STRETCHES = 4096
# In microseconds, how long NumPy has run a loop's turns, or is sure to, before they are replayed.
BEFORE_REPLAY = 25_000.0
# In microseconds.
_SLIGHT_LOSS, _NOTABLE_LOSS, _HEAVY_LOSS = 1000, 3000, 50_000
_NOTHING_TO_FUSE = "there is nothing to fuse"
TOO_MANY_STEPS = "recording its steps takes longer than kernels would save"
# These objections hold however often the stretch comes.
LASTING = (_NOTHING_TO_FUSE, TOO_MANY_STEPS)


def work_of_pass(shapes: Sequence[Shape]) -> int:
    """Returns the elements that a step on arrays of these shapes is worth in NumPy.

    Where it broadcasts or reduces, NumPy cannot join the rows, and pays for starting each one.
    """
    largest = max(shapes, key=math.prod, default=())
    size, length = math.prod(largest), largest[-1] if largest else 1
    has_rows = any(1 < math.prod(each) < size for each in shapes)
    return size // length * _SHORTEST_ROW if has_rows and 1 < length < _SHORTEST_ROW else size


def is_sparse(work: int, places: int) -> bool:
    """Returns whether NumPy is quicker at stores of so much work into a table of so many places."""
    return places > _SMALL_TABLE and _TABLE_PASSES * places > work


def is_long_search(edges: int, size: int) -> bool:
    """Returns whether NumPy is quicker to count so many elements between so many uneven edges."""
    return edges > _MOST_SEARCHED_EDGES and size >= SMALL


def saving(work: float, steps: int = 0) -> float:
    """Returns the microseconds that NumPy would take, which kernels nearly all save."""
    return work * _ELEMENT + steps * _NUMPY_STEP


class Costs:
    def __init__(self) -> None:
        # In microseconds: what the stretches that have run have saved, what the tape has cost, and
        # how much of that went on steps that the call had not taken before.
        self.saved = self.spent = self.spent_on_new = 0.0
        # Whether any kernel has run, and whether one might have given other bits than NumPy.
        self.has_kernels = self.is_inexact = False
        # The work of all the stretches so far.
        self.work = 0
        # And of those that kernels could speed up.
        self._fusible_work = 0
        self._allowance: float = FIRST_ALLOWANCE
        self._work: dict[int, int] = {}
        self._granted: set[Hashable] = set()
        self._seen: set[int] = set()

    @property
    def gain(self) -> float:
        """The microseconds that the call is ahead of plain Python by."""
        return self.saved - self.spent

    @property
    def is_spare(self) -> bool:
        """Whether the function itself would have given the same bits, and no later."""
        is_lost = self.spent > 2 * self.saved + _NOTABLE_LOSS
        return not self.has_kernels or (is_lost and not self.is_inexact)

    def note_steps(self, last: TapeStep) -> bool:
        """Counts the recording of a stretch or a turn, and returns whether it has come before."""
        is_known = last.digest in self._seen
        if not is_known:
            if len(self._seen) > _COUNTED_STRETCHES:
                self._seen.clear()
            self._seen.add(last.digest)
            self.spent_on_new += NEW_STEP * len(last.listing.steps)
        self.spent += (STEP if is_known else NEW_STEP) * len(last.listing.steps)
        self.spent += _PART * last.listing.part_count
        return is_known

    def note_kernels(self, work: int, is_inexact: bool) -> None:
        """Counts a step that kernels have taken on its own, outside any stretch."""
        self.saved += saving(work)
        self.has_kernels = True
        self.is_inexact |= is_inexact

    def is_lost_on(self, last: TapeStep) -> bool:
        """Whether recording a first stretch's loops has taken longer than NumPy would have."""
        return last.has_loop and not last.has_op and self.gain + saving(last.work) < -_NOTABLE_LOSS

    def grants(self, stretches: Mapping[Hashable, TapeStep], at_stake: float) -> bool:
        """Whether a route's stretches may be compiled, if its turns take so many microseconds."""
        new = stretches.keys() - self._granted
        costs = (x.cost * max(x.length / _LINEAR_STEPS, 1) for x in map(stretches.__getitem__, new))
        cost = sum(costs) + _COST_OF_A_STRETCH * len(new)
        if is_granted := cost <= max(self._allowance, 0) + at_stake / 1000:
            self._allowance -= cost
            self._granted |= new
        return is_granted

    def _is_behind(self, work: int) -> bool:
        """Whether kernels for a stretch with so much work would leave the call slower than NumPy.

        A later call finds its steps known, so their cost counts only once the loss is heavy.
        """
        lasting_loss = self.spent - self.spent_on_new - saving(self._fusible_work)
        return lasting_loss > _SLIGHT_LOSS or self.gain + saving(work) < -_HEAVY_LOSS

    def objection(
        self, last: TapeStep, digest: int, variant: Hashable, stored: int, must_repeat: bool
    ) -> str | None:
        """Returns why NumPy is to run a stretch this time, or None if kernels are.

        They would write `stored` elements, and each `variant` of them is compiled on its own. A
        stretch that `must_repeat` is compiled at first sight only if that pays at once.
        """
        self._allowance += last.work / WORK_OF_A_MILLISECOND
        self.work += last.work
        if (digest, variant) in self._granted or (last.has_op and last.cost < LONGEST):
            return None
        if 4 * last.work <= 5 * stored:
            return _NOTHING_TO_FUSE
        is_losing = saving(last.work - stored, last.length) < BREAK + STEP * len(last.listing.steps)
        if must_repeat and is_losing:
            return TOO_MANY_STEPS
        self._fusible_work += last.work
        if len(self._work) > _COUNTED_STRETCHES:
            self._work.clear()
        self._work[digest] = work = self._work.get(digest, 0) + last.work
        cost = last.cost + _COST_OF_A_STRETCH
        if last.work < LARGE_WORK and work < REPEATED_WORK:
            return "it is too small to pay for compiling"
        if work < cost * WORK_OF_A_MILLISECOND:
            is_long_loop = last.has_loop and _LOOP_SHARE * work >= cost * WORK_OF_A_MILLISECOND
            if must_repeat and work == last.work and not is_long_loop:
                return "its steps have not come before in this loop"
            if _SMALL_SHARE * work < self.work:
                return "it is too small a share of the call to pay for compiling"
        if not self.has_kernels and self._is_behind(work):
            # As long as no kernel runs, later calls need not record at all.
            return "it would not make up for what recording has cost"
        if cost > self._allowance:
            return "it would take longer to compile than the call has run"
        self._allowance -= cost
        self._granted.add((digest, variant))
        return None
