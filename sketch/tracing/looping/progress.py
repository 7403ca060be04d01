"""Shows on a terminal how far a function's first call has come in its outermost loop."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sketch.native.progress import RUN_DELAY_SECONDS, TICK_SECONDS, Progress


@contextmanager
def showing_progress(tape: Any, label: str) -> Iterator[None]:
    """A thread keeps the bar going, since a loop that is left to NumPy calls nothing of ours."""
    with Progress(label, None, RUN_DELAY_SECONDS) as bar:
        if not bar.is_on_terminal:
            yield
            return
        tape.progress, has_ended = bar, threading.Event()

        def follow() -> None:
            while not has_ended.wait(TICK_SECONDS):
                visit = next(iter(tape.visits[:1]), None)
                done = None if visit is None else visit.turns_done
                bar.show(done or 0, None if visit is None or done is None else visit.total)

        threading.Thread(target=follow, name="sketch progress", daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()
