"""The errors that users can catch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path


class SketchError(Exception):
    """The base of every error that this package raises on purpose."""


class ValidationError(SketchError, ValueError):
    """An op, a graph or the arguments of a call break a rule."""


class CompileError(SketchError):
    """The C compiler is missing or failed."""

    def __init__(
        self,
        message: str,
        command: Sequence[str] = (),
        output: str = "",
        source_path: Path | None = None,
    ) -> None:
        super().__init__(message)
        self.command = tuple(command)
        self.output = output
        self.source_path = source_path
