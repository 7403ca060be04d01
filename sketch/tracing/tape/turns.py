"""Folds the equal turns of a loop into one step of the stretch around them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from sketch.tracing.tape.drafts import Draft
from sketch.tracing.tape.elements import Elements
from sketch.tracing.tape.lazy import class_of
from sketch.tracing.tape.numbers import Variation, are_same
from sketch.tracing.tape.steps import StepResult, StretchInput, TapeStep, Tree, Turns, input_step

# Up to this many turns are unrolled, and so fused, if they have no more than that many steps in all
# and as many come before them.
_MOST_UNROLLED, _MOST_UNROLLED_STEPS = 16, 128
# NumPy takes as long to start a step as to pass over this many elements.
_WORK_OF_A_CALL = 1024
# Up to this many turns, a table costs nothing to speak of.
_SHORT = 4096


class Taken(NamedTuple):
    """An input of a turn: a root, and where it was a value until then."""

    root: Elements
    # The outer draft, the repeat before the turn, or None for a copy of a plain array.
    source: Draft | EqualTurns | None
    number: int
    given: StretchInput


def take_input(tree: Tree, draft: Draft, root: Elements, given: StretchInput) -> None:
    """Makes a root a value of the draft. For a turn, it first becomes one of the outer draft."""
    if draft.outer is None:
        draft.inputs.append(root.array)
    else:
        is_copy = given.is_snapshot
        if not is_copy and root.stretch is not draft.outer and root.stretch is not draft.repeat:
            take_input(tree, draft.outer, root, given)
        draft.inputs.append(Taken(root, None if is_copy else root.stretch, root.index, given))
        given = StretchInput(given.form, given.strides, None, is_copy)
    step: Any = draft.step.children.get(given)
    if step is None:
        step = tree.add(draft.step, given, input_step(draft.step, given))
    root.stretch, root.index, draft.step = draft, draft.step.value_count, step


class EqualTurns:
    """Turns that have followed each other with the same steps, and have not run.

    A root that names it as its stretch is that value of the latest turn. What is left of an earlier
    turn has to be an input of the next, so the turns need nothing kept but their numbers.
    """

    is_open = True

    def __init__(self, tree: Tree, variation: Variation, turn: Draft, outer: Draft) -> None:
        """The roots that `turn` has taken are all values of `outer` by now, but for its copies."""
        self._tree, self._variation, self._outer = tree, variation, outer
        self.body, self.count = turn.step, 1
        # For each input, the value of the turn before that it is. The second turn shows that.
        self._sources: tuple[int, ...] = ()
        # The first turn's numbers, and those of every turn once any have differed.
        self._numbers: list[Any] = turn.numbers
        self._rows: list[list[Any]] = []
        self._copies = {n: x.root.array for n, x in enumerate(turn.inputs) if x.source is None}
        self._operands = [self._operand(each) for each in turn.inputs]
        self._first_roots = [weakref.ref(each.root) for each in turn.inputs]
        self._roots: list[weakref.ref[Elements]] = []
        self._take_over(turn)

    def _operand(self, taken: Taken) -> int:
        if taken.source is not None:
            return taken.number
        copy = Elements(taken.root.tape, taken.root.form)
        copy.array = taken.root.array
        take_input(self._tree, self._outer, copy, taken.given)
        return copy.index

    def _take_over(self, turn: Draft) -> None:
        roots = {x.index: x for x in (*(each.root for each in turn.inputs), *turn.wanted())}
        for root in roots.values():
            root.stretch = self
        self._roots = list(map(weakref.ref, roots.values()))

    def _held(self) -> list[Elements]:
        """Returns its roots that are alive, and that the present turn has not taken."""
        return [x for each in self._roots if (x := each()) is not None and x.stretch is self]

    def _operand_of(self, root: Elements) -> int | None:
        """Returns the position of the input that a root was in the first turn, if it was one."""
        return next((n for n, each in enumerate(self._first_roots) if each() is root), None)

    def absorbs(self, turn: Draft) -> bool:
        """Adds a turn that has ended, if it is one more of the same."""
        if turn.step is not self.body:
            return False
        sources, inputs = [], self.body.listing.input_values
        for position, (root, source, number, _) in enumerate(turn.inputs):
            if source is None and root.array.tobytes() == self._copies[position].tobytes():
                number = inputs[position]
            elif source is not self:
                return False
            sources.append(number)
        if self._sources and self._sources != tuple(sources):
            return False
        if held := self._held():
            operands = list(map(self._operand_of, held))
            if None in operands or not self._written().isdisjoint(operands):
                return False
            for root, first in zip(held, cast(list[int], operands), strict=True):
                root.stretch, root.index = self._outer, self._operands[first]
        if self._rows or not are_same(turn.numbers, self._numbers):
            self._rows = self._rows or [self._numbers] * self.count
            self._rows.append(turn.numbers)
        self._sources, self.count = tuple(sources), self.count + 1
        self._take_over(turn)
        return True

    def add_turns(self, count: int) -> None:
        """Adds so many more of the latest turn. The count is a multiple of `rhythm`'s period."""
        self._rows += self._rows[-1:] * count
        self.count += count

    @property
    def work_of_turn(self) -> int:
        return self.body.work + _WORK_OF_A_CALL * self.body.length

    @property
    def table_length(self) -> int:
        return len(self._rows)

    def _paths(self) -> list[list[int]]:
        """Returns for each input the inputs that its root becomes, until it is back or gone."""
        inputs = self.body.listing.input_values
        positions = {value: n for n, value in enumerate(self._sources)}
        paths = [[n] for n in range(len(inputs))]
        for path in paths:
            while (following := positions.get(inputs[path[-1]], path[0])) != path[0]:
                path.append(following)
        return paths

    def rhythm(self) -> tuple[int, int]:
        """Returns after how many turns swapped arrays are back, and how long a new one stays."""
        inputs, period, stay = self.body.listing.input_values, 1, 0
        for path in self._paths():
            if self._sources[path[0]] == inputs[path[-1]]:
                period = math.lcm(period, len(path))
            else:
                stay = max(stay, len(path))
        return period, stay

    def _written(self) -> set[int]:
        """Returns the positions of the first turn's inputs that some turn has written."""
        listing = self.body.listing
        written = {n for n, value in enumerate(listing.input_values) if value in listing.written}
        return {path[0] for path in self._paths() if not written.isdisjoint(path[: self.count])}

    def join_outer(self, turn: Draft | None = None) -> None:
        """Becomes a step of the outer draft. `turn` is the next, which may have taken its roots."""
        outer, written = self._outer, self._written()
        taken = turn.inputs if turn else []
        holders = [(root, root.index) for root in self._held()]
        holders += [(each.root, each.number) for each in taken if each.source is self]
        holders.sort(key=lambda holder: holder[1])
        numbers: dict[int, int] = {}
        results, stored = list[int](), dict[int, int | None].fromkeys(sorted(written))
        for root, value in holders:
            if (position := self._operand_of(root)) is None:
                numbers[value] = outer.step.value_count + len(results)
                results.append(value)
            else:
                numbers[value] = self._operands[position]
                if position in written:
                    stored[position] = value
            if position is None or position in written:
                outer.made[numbers[value]] = weakref.ref(root)
            if root.stretch is self:
                root.stretch, root.index = outer, numbers[value]
        for position, each in enumerate(taken):
            if each.source is self:
                taken[position] = each._replace(source=outer, number=numbers[each.number])
        self._append(results, stored)
        vars(self).clear()
        self.is_open = False

    def _append(self, results: Sequence[int], stored: dict[int, int | None]) -> None:
        outer, numbers, varying = self._outer, list(self._numbers), []
        # A number that has varied keeps its table, so that one kernel serves if it rests a while.
        tabled = self._variation.tabled[self.body.digest] if 1 < self.count < _SHORT else set()
        rows = self._rows or [numbers] * (self.count if tabled else 0)
        for place, column in enumerate(list(zip(*rows, strict=True))):
            if place in tabled or not are_same(column, column[:1] * self.count):
                numbers[place] = column
                varying.append(place)
        tabled.update(varying)
        fields = self._sources, tuple(varying), tuple(results), tuple(stored.items())
        is_short = max(self.count * self.body.length, outer.step.length) <= _MOST_UNROLLED_STEPS
        is_unrolled = self.count == 1 or (self.count <= _MOST_UNROLLED and is_short)
        turns = Turns(self.body, self.count, is_unrolled, *fields)
        step: Any = outer.step.children.get(key := (turns, *self._operands))
        if step is None:
            step = self._tree.add(outer.step, key, _step_of(turns, outer.step, self._operands))
        outer.step = step
        outer.numbers += numbers


def _step_of(turns: Turns, parent: TapeStep, operands: Sequence[int]) -> TapeStep:
    body, listing = turns.body, turns.body.listing
    step = parent.next(hash((body.digest, *turns[1:], *operands)))
    step.turns, step.operands = turns, tuple(operands)
    step.written = tuple(position for position, _ in turns.stored)
    forms = (listing.forms[value] for value in turns.results)
    step.results = tuple(StepResult(class_of(form), form) for form in forms)
    step.value_count += len(step.results)
    step.number_types = listing.number_types
    step.number_count += len(step.number_types)
    copies = turns.count if turns.is_unrolled else 1
    step.length += copies * body.length
    step.add_cost(copies * body.effort, body.kinds)
    step.work += turns.count * (body.work + (copies < turns.count) * _WORK_OF_A_CALL * body.length)
    step.may_fail, step.place = body.has_checks, next(iter(listing.places), None)
    step.has_checks |= body.has_checks
    step.has_loop |= body.has_loop or turns.count > 1
    step.has_op |= body.has_op
    step.is_inexact |= body.is_inexact
    step.has_redo |= body.has_redo
    step.has_swapped_bytes |= body.has_swapped_bytes
    return step
