"""Describes the holes through which a template reads and writes, and where their vectors lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sketch.ir.graph import DType
from sketch.ir.stages import Access, Formula, Stage

# For each coordinate of the C, the axes of the formula that it counts through in row-major order.
Coordinates = Mapping[str, Sequence[int]]


class Position(NamedTuple):
    """Says how a hole's parameters pick a vector of `n` elements out of its formula's shape.

    The vector starts at the `coordinates`, and its lanes run along the one named `along`. If that
    is None, all lanes hold the same element.
    """

    coordinates: tuple[tuple[str, tuple[int, ...]], ...]
    # The leading coordinates, which are passed together in a `struct line`.
    line: tuple[str, ...]
    along: str | None
    # Whether the coordinate `along` is always a multiple of the lane count.
    aligned: bool

    @staticmethod
    def of(line: Coordinates, along: str | None, aligned: bool, **rest: Sequence[int]) -> Position:
        """Returns the position whose coordinates are those of `line`, and then the `rest`."""
        coordinates = tuple((name, tuple(axes)) for name, axes in {**line, **rest}.items())
        return Position(coordinates, tuple(line), along, aligned)

    @property
    def lane_axes(self) -> tuple[int, ...]:
        """The axes of the formula that the lanes count through."""
        return dict(self.coordinates).get(self.along or "", ())


class Hole(NamedTuple):
    """A C function that computes `formula`, and stores its results or else returns them."""

    name: str
    position: Position
    formula: Formula
    stores: tuple[Access, ...] = ()
    # The loads that the caller makes, and passes as vectors.
    given: tuple[Access, ...] = ()
    # The vectors that it takes at once, an op at a time, so that no op waits for the one before.
    vectors: int = 1
    # Terms that it stores on the way: the position of each in `formula`, and where it goes.
    kept: tuple[tuple[int, Access], ...] = ()


class Prefetch(NamedTuple):
    """A C function that prefetches what lies so many bytes past each access."""

    name: str
    position: Position
    distances: tuple[tuple[Access, int], ...]


class DirectAccess(NamedTuple):
    """An array that a template addresses by itself, from `position` on and along each of `axes`."""

    access: Access
    position: Position
    axes: tuple[tuple[int, ...], ...] = ()


def anchor_holes(stage: Stage, load: Position, finish: Position) -> tuple[Hole, Hole]:
    """Returns the holes `load` for the stage's prologue and `finish` for its epilogue."""
    loading = Hole("load", load, stage.prologue, kept=stage.kept)
    return loading, Hole("finish", finish, stage.epilogue, stage.stores)


def divisor_dtype(stage: Stage) -> DType | None:
    """Returns the type in which the stage's averages divide, or None if it has none."""
    pairs = zip(stage.anchors, stage.prologue.dtypes, strict=False)
    return next((dtype for anchor, dtype in pairs if anchor.divisor), None)
