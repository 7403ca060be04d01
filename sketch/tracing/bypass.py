"""Calls the function itself, where an earlier call gained nothing from its tape."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from sketch.tracing.arguments import Call
from sketch.tracing.lending import Key, Reading, by_key, only_read
from sketch.tracing.looping.reach import Reach
from sketch.tracing.running import Run
from sketch.tracing.signatures import without_floats
from sketch.tracing.tape import costs
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.elements import lent

# In microseconds, what any call on a tape costs, and each instruction of a proof of reading.
_COST_OF_A_RUN, _COST_OF_AN_INSTRUCTION = 50, 5
# No proof is tried where copying takes fewer microseconds than this.
_LEAST_TO_SPARE = 1000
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
        # By the same hash, the microseconds that lending arguments would spare a call.
        self._spared: dict[int, float] = {}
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
            spared = 0 if self._inplace or copying < _LEAST_TO_SPARE else self._sparing(key, call)
            if copying - spared > _COST_OF_A_RUN - run.tape.costs.gain:
                return False
            reach = Reach(_MOST_OBJECTS).of([self._function, *others])
            if reach.needs_hooks or reach.tensors or reach.rewritten:
                return False
            if len(self.known) >= _REMEMBERED:
                self.known.clear()
            self.known[key] = _Bypassed(saved, spared > 0)
        return True

    def _sparing(self, key: int, call: Call) -> float:
        if (spared := self._spared.get(key)) is None:
            reading = only_read(self._function, call)
            size = sum(each.nbytes for each in _views(call, reading).values())
            spared = max(costs.COPIED_BYTE * size - _COST_OF_AN_INSTRUCTION * reading.effort, 0)
            if len(self._spared) >= _REMEMBERED:
                self._spared.clear()
            self._spared[key] = spared
        return spared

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
            # Each call has its own proof, since a name that the function uses may be rebound.
            views = _views(call, only_read(self._function, call)) if known.lends else {}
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


def _views(call: Call, reading: Reading) -> dict[Key, Any]:
    """Returns read-only views of the arguments that need no copy."""
    given = by_key(call)
    views = {key: lent(given[key], "C") for key in reading.keys}
    return {key: view for key, view in views.items() if view is not None}
