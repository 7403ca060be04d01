"""A progress bar that appears only on a terminal, and only once the work has taken a while."""

from __future__ import annotations

import sys
import time

_DELAY_SECONDS = 0.7
_WIDTH = 24


class Progress:
    """`with Progress("tuning", 12) as progress:`, then `progress.advance()` twelve times."""

    def __init__(self, label: str, total: int, delay_seconds: float | None = None) -> None:
        self._delay_seconds = _DELAY_SECONDS if delay_seconds is None else delay_seconds
        self._label = label
        self._total = total
        self._done = 0
        self._start = time.monotonic()
        self._shown = ""
        try:
            self._on_terminal = sys.stderr.isatty()
        except (AttributeError, ValueError):
            self._on_terminal = False

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print(f"\r{' ' * len(self._shown)}\r", end="", file=sys.stderr, flush=True)

    def advance_to(self, done: int) -> None:
        self.advance(done - self._done)

    def advance(self, steps: int = 1) -> None:
        """With 0 steps, only keeps the clock going."""
        self._done += steps
        elapsed = time.monotonic() - self._start
        if not self._on_terminal or elapsed < self._delay_seconds:
            return
        bar = "#" * (_WIDTH * min(self._done, self._total) // max(self._total, 1))
        line = f"{self._label} [{bar:-<{_WIDTH}}] {self._done}/{self._total} {elapsed:.0f} s"
        if line != self._shown:
            self._shown = line
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
