"""The pieces of one call, by source line, for `explain()`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sketch.tensor_info import printable
from sketch.tracing.tape.context import users_line
from sketch.workload import Workload

Line = tuple[str, int]


@dataclass
class Piece:
    lines: tuple[Line, ...]
    # What ran it: "NumPy", "Python", "kernels", or nothing for a workload's kernels.
    runner: str
    reason: str
    workload: Workload | None = None
    count: int = 0
    seconds: float = 0


class Journal:
    def __init__(self) -> None:
        self._pieces: dict[object, Piece] = {}
        self._waiting: set[Line] = set()
        # The time that pieces and compiling have taken, so that a piece inside another counts once.
        self._timed = self._compiling = 0.0
        self._start = time.perf_counter()
        # Whether anything ran, and whether a call on descriptions met a break and so stopped.
        self.is_timed, self.has_stopped = True, False
        # Whether a later call like it would be the function itself.
        self.is_bypassed = False
        self._whole: Workload | None = None
        self._revised: tuple[str, str] | None = None

    def note_step(self) -> None:
        self._waiting.add(users_line())

    def take_lines(self) -> tuple[Line, ...]:
        """Returns the lines of the steps that have waited until now."""
        lines, self._waiting = tuple(sorted(self._waiting)), set()
        return lines

    @contextmanager
    def piece(
        self,
        runner: str,
        reason: str | Callable[[], str],
        lines: tuple[Line, ...] | None = None,
        workload: Workload | None = None,
    ) -> Iterator[None]:
        """Times a piece. Without `lines`, it is at the present one. A reason may come last."""
        lines = (users_line(),) if lines is None else lines
        start, timed = time.perf_counter(), self._timed
        try:
            yield
        finally:
            seconds = time.perf_counter() - start - (self._timed - timed)
            reason = reason if isinstance(reason, str) else reason()
            (runner, reason), self._revised = self._revised or (runner, reason), None
            new = Piece(lines, runner, reason, workload)
            piece = self._pieces.setdefault((lines, runner, reason, id(workload)), new)
            piece.count, piece.seconds = piece.count + 1, piece.seconds + seconds
            self._timed += seconds

    def revise(self, runner: str, reason: str) -> None:
        """Says what has turned out to run the piece that is being timed, and why."""
        self._revised = runner, reason

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Times work that only a first call does."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self._compiling += (seconds := time.perf_counter() - start)
            self._timed += seconds

    def whole(self, workload: Workload) -> AbstractContextManager[None]:
        """Times the workload of a call that had no break."""
        self._whole = workload
        return self.piece("", "the function returns", self.take_lines(), workload)

    def report(self, detail: bool) -> str:
        """Returns the pieces, and the kernels of each workload."""
        table, workloads = self._table(), self._workloads()
        if [self._whole] == workloads:
            return f"{workloads[0].explain(detail=detail)}\n\n{table}"
        numbered = enumerate((each.explain(detail=detail) for each in workloads), 1)
        separator = "\n" if detail else " "
        return "\n\n".join([table, *(f"workload {n}:{separator}{text}" for n, text in numbered)])

    def _table(self) -> str:
        """Returns a row for each piece, in the order in which they first ran."""
        elapsed = time.perf_counter() - self._start
        total = max(elapsed - self._compiling, 1e-9)
        rows = [["line", "runs as", "times", "time", "share", "why"]]
        numbers = {id(each): n for n, each in enumerate(self._workloads(), 1)}
        rest = Piece((), "Python", "all else: recording, and steps on plain arrays", None, 1)
        rest.seconds = elapsed - self._timed
        for piece in [*self._pieces.values(), *([rest] if self.is_timed else [])]:
            runner, reason = piece.runner, piece.reason
            if piece.workload is not None:
                count = len(piece.workload.kernels)
                runner, reason = f"{count} kernel{'s' * (count != 1)}", f"until: {reason}"
                reason += f" (workload {numbers[id(piece.workload)]})" * (len(numbers) > 1)
            times = [_duration(piece.seconds), f"{piece.seconds / total:.0%}"]
            row = [_spelled(piece.lines), runner, str(piece.count), *times, printable(reason)]
            rows.append(row)
        rows = rows if self.is_timed else [[*row[:2], row[-1]] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        ending = (
            f"{_duration(total)} in all, after {_duration(self._compiling)} to validate and compile"
        )
        if self.is_bypassed:
            ending += "\nNothing gained, so later calls like it are the function itself."
        return "\n".join([*lines, ending] if self.is_timed else lines)

    def _workloads(self) -> list[Workload]:
        found = {
            id(x.workload): x.workload for x in self._pieces.values() if x.workload is not None
        }
        return list(found.values())


def _spelled(lines: tuple[Line, ...]) -> str:
    """Returns such as "cells.py:4-6,9"."""
    files = []
    for path, group in itertools.groupby(lines, key=lambda line: line[0]):
        runs: list[list[int]] = []
        for _, number in group:
            if runs and runs[-1][-1] + 1 == number:
                runs[-1][1:] = [number]
            else:
                runs.append([number])
        spans = ",".join("-".join(map(str, run)) for run in runs)
        files.append(f"{printable(Path(path).name)}:{spans}")
    return " ".join(files)


def _duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s" if seconds < 999 else f"{seconds:.0f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"
