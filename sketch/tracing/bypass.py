"""Calls the function itself, where an earlier call gained nothing from its tape."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from sketch.tracing.arguments import Call
from sketch.tracing.lending import Key, by_key, only_read
from sketch.tracing.looping.reach import Reach
from sketch.tracing.running import Run
from sketch.tracing.signatures import without_floats
from sketch.tracing.tape import costs
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.elements import lent

# In microseconds, what any call on a tape costs, and a proof that arguments are only read.
_COST_OF_A_RUN, _COST_OF_A_PROOF = 50, 1000
_MOST_OBJECTS, _REMEMBERED = 2000, 256
# Other data may take the function another way, so from this call on, each whose number is a power
# of two is on a tape again.
_FIRST_RETRY = 16
# With `inplace`, an argument of up to this many bytes is saved even if it has not been written yet.
_SMALL_BYTES = 1 << 20


@dataclass
class _Bypassed:
    """The calls that share a signature but for its floats."""

    # With `inplace`, the places among their arrays of those to put back if the function raises.
    saved: list[int]
    # Without it, whether a proof that some are only read saves more copying than it costs.
    lends: bool
    count: int = 1


class Bypass:
    def __init__(self, function: Callable[..., Any], inplace: bool) -> None:
        self._function, self._inplace = function, inplace
        # By the hash of a signature without its floats.
        self.known: dict[int, _Bypassed] = {}
        self._latest = 0, 0

    def note(self, run: Run, signature: Hashable, is_spare: bool) -> bool:
        """A call on a tape has ended. Returns whether later ones are to bypass that.

        The tape `is_spare` if the function itself would have given the same bits no later.
        """
        call, arrays = run.call, run.arrays
        key, given = hash(without_floats(signature, *call)), [*call[0], *call[1].values()]
        others = [each for each in given if type(each) is not ndarray]
        if not is_spare or len(given) - len(others) != len(arrays):
            self.known.pop(key, None)
            return False
        if key not in self.known:
            saved = [
                n for n, x in enumerate(arrays) if n in run.written or x.nbytes <= _SMALL_BYTES
            ]
            copied = [arrays[n] for n in saved] if self._inplace else arrays
            copying = costs.COPIED_BYTE * sum(each.nbytes for each in copied)
            allowed, spared = _COST_OF_A_RUN - run.tape.costs.gain, 0.0
            if not self._inplace and min(copying, allowed) > _COST_OF_A_PROOF:
                size = sum(each.nbytes for each in self._lent(call).values())
                spared = max(costs.COPIED_BYTE * size - _COST_OF_A_PROOF, 0)
            if copying - spared > allowed:
                return False
            reach = Reach(_MOST_OBJECTS).of([self._function, *others])
            if reach.needs_hooks or reach.tensors or reach.rewritten:
                return False
            if len(self.known) >= _REMEMBERED:
                self.known.clear()
            self.known[key] = _Bypassed(saved, spared > 0)
        return True

    def _lent(self, call: Call) -> dict[Key, Any]:
        """Returns read-only views of the arguments that need no copy.

        Each call has its own proof, since the names that the function uses may have been rebound.
        """
        given = by_key(call)
        views = {key: lent(given[key], "C") for key in only_read(self._function, call)}
        return {key: view for key, view in views.items() if view is not None}

    def has_other_floats(self, call: Call, signature: Hashable) -> bool:
        """Whether the call that was last asked about differed from this one just in its floats."""
        earlier = self._latest
        self._latest = hash(without_floats(signature, *call)), hash(signature)
        return earlier[0] == self._latest[0] and earlier != self._latest

    def serving(self, call: Call, signature: Hashable) -> _Bypassed | None:
        if (known := self.known.get(hash(without_floats(signature, *call)))) is None:
            return None
        known.count += 1
        return known if known.count < _FIRST_RETRY or known.count.bit_count() > 1 else None

    def __call__(self, call: Call, arrays: Sequence[Any], known: _Bypassed) -> Any:
        if (outer := current_tape.get()) is not None:
            outer.before_write(self)
            outer.effects.note("it calls a jit function that runs at each call")
        if not self._inplace:
            views = self._lent(call) if known.lends else {}
            arguments = [views[n] if n in views else _own(x) for n, x in enumerate(call[0])]
            keywords = {n: views[n] if n in views else _own(x) for n, x in call[1].items()}
            return self._function(*arguments, **keywords)
        saved = [(arrays[n], arrays[n].copy()) for n in known.saved if arrays[n].flags.writeable]
        try:
            return self._function(*call[0], **call[1])
        except BaseException:
            for array, copy in saved:
                array[...] = copy
            raise


def _own(argument: Any) -> Any:
    return argument.copy() if type(argument) is ndarray else argument
