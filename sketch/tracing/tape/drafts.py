"""A stretch while it is being recorded."""

from __future__ import annotations

import weakref
from typing import Any

from sketch.tracing.tape.elements import Elements
from sketch.tracing.tape.steps import TapeStep


class Draft:
    """The steps that wait. One turn of a loop has a draft of its own, inside the `outer` one."""

    def __init__(self, step: TapeStep, outer: Draft | None = None) -> None:
        self.step, self.outer, self.is_open = step, outer, True
        # What it takes: arrays, or for a turn the roots that it has `Taken`.
        self.inputs: list[Any] = []
        self.numbers: list[Any] = []
        # By their values' numbers, the roots that it makes or writes.
        self.made: dict[int, weakref.ref[Elements]] = {}
        # Kept while new steps come, so that each is validated without those before it.
        self.lowering: Any = None
        # For a turn, the equal turns just before it, which have yet to join the outer draft.
        self.repeat: Any = None

    def wanted(self) -> list[Elements]:
        """Returns the roots that it makes or writes, and that something still holds."""
        return [root for reference in self.made.values() if (root := reference()) is not None]

    def close(self) -> None:
        """Its values go on naming it, so it lets go of all that it holds."""
        self.is_open, self.step, self.outer = False, _NO_STEP, None
        self.inputs, self.numbers, self.made = [], [], {}
        self.lowering = self.repeat = None


_NO_STEP = TapeStep()
