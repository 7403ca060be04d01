"""The functions through which a kernel family reads and writes, and where their vectors lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sketch.ir.graph import DType
from sketch.ir.stages import Access, Formula, Stage

# Each coordinate counts through some axes, in row-major order.
Coordinates = Mapping[str, Sequence[int]]


class Position(NamedTuple):
    """A vector of `n` elements, which start at the coordinates and run along the one `along`."""

    coordinates: tuple[tuple[str, tuple[int, ...]], ...]
    # The first of them, which are passed together.
    line: tuple[str, ...]
    along: str | None
    # Whether that coordinate is always a multiple of the lane count.
    aligned: bool

    @staticmethod
    def of(line: Coordinates, along: str | None, aligned: bool, **rest: Sequence[int]) -> Position:
        coordinates = tuple((name, tuple(axes)) for name, axes in {**line, **rest}.items())
        return Position(coordinates, tuple(line), along, aligned)

    @property
    def lane_axes(self) -> tuple[int, ...]:
        return dict(self.coordinates).get(self.along or "", ())


class Hole(NamedTuple):
    """Computes `formula`, and then stores its results or returns them."""

    name: str
    position: Position
    formula: Formula
    stores: tuple[Access, ...] = ()
    # Loads that the caller makes for it.
    given: tuple[Access, ...] = ()
    # Whole vectors that it takes at once, step by step, so that no step waits for the one before.
    vectors: int = 1
    # Terms that it stores besides, each with its place.
    kept: tuple[tuple[int, Access], ...] = ()


class Prefetch(NamedTuple):
    """Starts to fetch what lies so many bytes past each access."""

    name: str
    position: Position
    distances: tuple[tuple[Access, int], ...]


def anchor_holes(stage: Stage, load: Position, finish: Position) -> tuple[Hole, Hole]:
    loading = Hole("load", load, stage.prologue, kept=stage.kept)
    return loading, Hole("finish", finish, stage.epilogue, stage.stores)


def divisor_dtype(stage: Stage) -> DType | None:
    pairs = zip(stage.anchors, stage.prologue.dtypes, strict=False)
    return next((dtype for anchor, dtype in pairs if anchor.divisor), None)
