"""Calls the function itself, on copies, where an earlier call gained nothing from its tape."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from numpy import ndarray

from sketch.tracing.arguments import Call
from sketch.tracing.looping.reach import Reach
from sketch.tracing.signatures import without_floats
from sketch.tracing.tape import costs
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.tape import Tape

# In microseconds, what any call on a tape costs.
_COST_OF_A_RUN = 50
_MOST_OBJECTS, _REMEMBERED = 2000, 256
# Other data may take the function another way, so from this call on, each whose number is a power
# of two is on a tape again.
_FIRST_RETRY = 16


class Bypass:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # By the hash of a signature without its floats, how many such calls there have been.
        self.counts: dict[int, int] = {}
        self._latest = 0, 0

    def note(
        self, tape: Tape, call: Call, arrays: Sequence[Any], signature: Hashable, is_spare: bool
    ) -> bool:
        """A call on a tape has ended. Returns whether later ones are to bypass that.

        The tape `is_spare` if the function itself would have given the same bits no later.
        """
        key, given = hash(without_floats(signature, *call)), [*call[0], *call[1].values()]
        others = [each for each in given if type(each) is not ndarray]
        if not is_spare or len(given) - len(others) != len(arrays):
            self.counts.pop(key, None)
            return False
        if key not in self.counts:
            copying = costs.COPIED_BYTE * sum(each.nbytes for each in arrays)
            if copying > _COST_OF_A_RUN - tape.costs.gain:
                return False
            reach = Reach(_MOST_OBJECTS).of([self._function, *others])
            if reach.needs_hooks or reach.tensors or reach.rewritten:
                return False
            if len(self.counts) >= _REMEMBERED:
                self.counts.clear()
            self.counts[key] = 1
        return True

    def has_other_floats(self, call: Call, signature: Hashable) -> bool:
        """Whether the call that was last asked about differed from this one just in its floats."""
        earlier = self._latest
        self._latest = hash(without_floats(signature, *call)), hash(signature)
        return earlier[0] == self._latest[0] and earlier != self._latest

    def serves(self, call: Call, signature: Hashable) -> bool:
        if (count := self.counts.get(key := hash(without_floats(signature, *call)))) is None:
            return False
        self.counts[key] = count = count + 1
        return count < _FIRST_RETRY or count.bit_count() > 1

    def __call__(self, call: Call) -> Any:
        if (outer := current_tape.get()) is not None:
            outer.before_write(self)
            outer.effects.note("it calls a jit function that runs at each call")
        arguments = [x.copy() if type(x) is ndarray else x for x in call[0]]
        keywords = {name: x.copy() if type(x) is ndarray else x for name, x in call[1].items()}
        return self._function(*arguments, **keywords)
