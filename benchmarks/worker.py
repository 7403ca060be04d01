"""One engine in a process of its own, which is stopped whenever it is not its turn."""

from __future__ import annotations

import gc
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, Self

from benchmarks import engines
from benchmarks.row import Array
from benchmarks.settings import OTHER_COMMIT, REPOSITORY, environment


class EngineError(Exception):
    """An engine refused a row, crashed on it or got it wrong."""


def median_time(call: Callable[[], Any], seconds: float) -> float:
    """The median time of a call in µs, after a third as long again to wake threads and caches."""
    clock = time.perf_counter
    deadline = clock() + seconds / 3
    while clock() < deadline:
        call()
    times: list[float] = []
    start = clock()
    deadline = start + seconds
    while start < deadline or len(times) < 3:
        call()
        times.append(clock() - start)
        start = clock()
    return statistics.median(times) * 1e6


def resident_bytes(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))


class _Engine:
    """The requests that a worker answers."""

    def __init__(self, name: str, target: str | None) -> None:
        self.name, self.target = name, target
        self.forms: list[engines.Form] = []

    def start_up(self) -> None:
        """Answers once Python and NumPy are up, with no engine imported yet."""

    def load(self) -> None:
        engines.load(self.name)

    def prepare(self, case: engines.Case) -> dict[str, Any]:
        self.forms = []
        gc.collect()
        self.forms = engines.load(self.name)(case, self.target)
        for form in self.forms:
            form.call()
        return self.forms[0].facts

    def choose(self) -> None:
        """Keeps the quickest form and frees the others, with their threads."""
        if len(self.forms) > 1:
            times = [min(median_time(f.call, 0.01) for _ in range(3)) for f in self.forms]
            self.forms = [self.forms[times.index(min(times))]]

    def result(self) -> Array:
        form = self.forms[0]
        assert form.result is not None
        array = form.result(form.call())
        if not array.flags.c_contiguous:
            raise ValueError("the result is not in the row's layout")
        return array

    def time(self, seconds: float) -> float:
        return median_time(self.forms[0].call, seconds)

    def extra_memory(self, case: engines.Case) -> int:
        """Peak resident bytes that the first calls add to their inputs and output (Linux only)."""
        form = engines.load(self.name)(case, self.target)[0]
        assert form.result is not None
        form.result(None).fill(0)
        with open("/proc/self/clear_refs", "w") as control:
            control.write("5")  # Resets the peak.
        before = resident_bytes("VmRSS")
        for _ in range(3):
            form.call()
        return resident_bytes("VmHWM") - before


class Worker:
    def __init__(self, engine: str, target: str | None = None, **settings: str) -> None:
        self.connection, theirs = Pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", str(theirs.fileno()), engine, target or ""],
            pass_fds=[theirs.fileno()],
            env=environment(engine, target) | settings,
            cwd=os.environ[OTHER_COMMIT] if engine == "before" else REPOSITORY,
            stdout=sys.__stderr__,
        )
        theirs.close()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def start(self, request: str, *arguments: Any) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.connection.send((request, arguments))

    def finish(self) -> Any:
        try:
            failure, answer = self.connection.recv()
        except (EOFError, ConnectionError):
            raise EngineError(f"the process died with status {self.process.wait()}") from None
        # Idle thread pools spin, and would take a core from whoever is timed next.
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        if failure:
            raise EngineError(failure)
        return answer

    def ask(self, request: str, *arguments: Any) -> Any:
        self.start(request, *arguments)
        return self.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()


def _serve(connection: Connection, engine: _Engine) -> None:
    while True:
        try:
            request, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((None, getattr(engine, request)(*arguments)))
        except Exception as error:
            connection.send((f"{type(error).__name__}: {error}", None))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])), _Engine(sys.argv[2], sys.argv[3] or None))
