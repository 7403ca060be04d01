"""Watches the turns of a loop's plain copy, and has them replayed once that pays."""

from __future__ import annotations

import signal
import threading
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from sketch.tracing.interception.flow import BytecodeLoop
from sketch.tracing.looping.lengths import length_of
from sketch.tracing.looping.variables import values_of
from sketch.tracing.replay.replayer import Replayer
from sketch.tracing.tape.context import errstate


class Watcher:
    """One run of a plain copy. If it `is_optional`, the tape would be better than NumPy alone."""

    def __init__(
        self, loop: BytecodeLoop, replayer: Replayer, iterator: Any, is_optional: bool
    ) -> None:
        self._loop, self._replayer, self._is_optional = loop, replayer, is_optional
        self._errstate, self._filters = errstate(), _filters_that_show()
        # Whether any signal has a handler, which is looked up when the first turn is followed.
        self._has_handler: bool | None = None
        # What interrupted a replay. It is raised once the loop's variables are up to date.
        self.error: BaseException | None = None
        self.has_ended = False
        # The turns that are sure to come.
        self._left = 0 if loop.may_break else length_of(iterator) or 0
        replayer.has_just_missed = False
        loop.watchers.append(self)

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._loop.watchers.remove(self)

    @property
    def _is_due(self) -> bool:
        return self._replayer.is_due(self._left, self._is_optional)

    def turn(
        self, iterator: Any, item: Any, cells: Sequence[Any], frame: FrameType
    ) -> Sequence[Any] | None:
        """A turn starts. Returns what the hook does."""
        replayer, loop = self._replayer, self._loop
        if errstate() is not self._errstate:
            replayer.give_up("it changes how floating-point errors are treated")
        is_tried = bool(replayer.schedules) and not replayer.has_just_missed
        if not (is_tried or replayer.has_given_up or self._is_due):
            self._note_miss()
            return None
        if self._filters != _filters_that_show():
            replayer.give_up("it asks for warnings")
            is_tried = False
        if self._has_handler is None:
            self._has_handler = any(map(_has_handler, signal.valid_signals()))
        is_seen = self._has_handler or threading.active_count() > 1
        variables = values_of(frame, loop.kept) | dict(zip(loop.cells, cells, strict=True))
        try:
            with np.errstate(all="ignore"):
                count = replayer.replay(variables, item, iterator, is_seen) if is_tried else 0
                is_due = not count and self._is_due
                if is_due and replayer.follow(frame, variables, item, self._left):
                    count = replayer.replay(variables, item, iterator, is_seen)
            self._left = max(self._left - count, 0)
            if not count:
                self._note_miss()
            return self._outcome(variables, has_run=count > 0)
        except BaseException as error:
            self.error = error
            replayer.settle()
            return self._outcome(variables, has_run=True)

    def _note_miss(self) -> None:
        self._left -= self._left > 0
        self._replayer.note_miss()

    def _outcome(self, variables: dict[str, Any], has_run: bool) -> Sequence[Any]:
        goes_back = self.error is not None or (self._replayer.has_given_up and self._is_optional)
        if self._replayer.has_given_up:
            self.end()
        values = [(variables[name],) if name in variables else None for name in self._loop.kept]
        return *values, has_run, goes_back


def _filters_that_show() -> list[Any]:
    """Returns the filters that could show one of NumPy's floating-point warnings."""
    showing = (each for each in warnings.filters if each[0] != "ignore")
    return [each for each in showing if issubclass(RuntimeWarning, each[2])]


def _has_handler(number: int) -> bool:
    """Whether a signal would run the program's own code."""
    handler = signal.getsignal(number)
    return callable(handler) and handler is not signal.default_int_handler
