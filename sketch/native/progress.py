"""A progress bar that appears only on a terminal, and only once the work has taken a while."""

from __future__ import annotations

import sys
import time

from sketch.locks import ForkSafeLock

_DELAY_SECONDS, RUN_DELAY_SECONDS = 0.7, 1.0
# A bar's clock is to be kept going this often.
TICK_SECONDS = 0.25
_WIDTH = 24

# The bars that have appeared, of which the latest has the line, and the text that is on it.
_appeared: list[Progress] = []
_shown = ""
_lock = ForkSafeLock()


class Progress:
    """`with Progress("tuning", 12) as progress:`, then `progress.advance()` twelve times."""

    def __init__(self, label: str, total: int | None, delay_seconds: float | None = None) -> None:
        """Without a `total`, it shows only the count and the time."""
        self._delay_seconds = _DELAY_SECONDS if delay_seconds is None else delay_seconds
        self._label = label
        self._total = total
        self._done = 0
        self._start = time.monotonic()
        try:
            self.is_on_terminal = sys.stderr.isatty()
        except (AttributeError, ValueError):
            self.is_on_terminal = False

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Takes it off the terminal for good."""
        with _lock:
            self.is_on_terminal = False
            if self in _appeared:
                _appeared.remove(self)
                _write("")

    def advance(self, steps: int = 1) -> None:
        """With 0 steps, only keeps the clock going."""
        self.advance_to(self._done + steps)

    def advance_to(self, done: int) -> None:
        self.show(done, self._total)

    def show(self, done: int, total: int | None) -> None:
        self._done, elapsed = done, time.monotonic() - self._start
        if not self.is_on_terminal or elapsed < self._delay_seconds:
            return
        count = f"{done} " if done else ""
        if total is not None:
            bar = "#" * (_WIDTH * min(done, total) // max(total, 1))
            count = f"[{bar:-<{_WIDTH}}] {done}/{total} "
        with _lock:
            if self.is_on_terminal and self not in _appeared:
                _appeared.append(self)
                _appeared.sort(key=lambda each: each._start)
            if _appeared[-1:] == [self]:
                _write(f"{self._label} {count}{elapsed:.0f} s")


def _write(line: str) -> None:
    global _shown
    if line != _shown:
        text = f"\r{line:<{len(_shown)}}" if line else f"\r{' ' * len(_shown)}\r"
        print(text, end="", file=sys.stderr, flush=True)
        _shown = line
