"""A graph with loops or parts, as a list of instructions over memory. It knows no target."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sketch.ir.graph import Graph
from sketch.ir.printable import Printable
from sketch.ir.stages import Buffer


@dataclass(eq=False)
class Pointer:
    """A variable that holds an address."""

    # What it points into, if that is always the same.
    base: Place | None = None


@dataclass(frozen=True)
class Counter:
    """The number of the current turn, as an int64, of the loop that `depth` others lie around."""

    depth: int


# Arrays are row-major, wherever they lie.
Place = Buffer | Pointer | Counter


@dataclass(frozen=True, eq=False)
class Compute:
    """Of (*inputs, *outputs): runs the kernels of a straight graph, one with no loop or part."""

    graph: Graph


@dataclass(frozen=True)
class Repeat:
    """Of (counter): runs the instructions up to the matching `End` so many times."""

    turns: int


@dataclass(frozen=True)
class End:
    """Of (counter): ends a turn."""


@dataclass(frozen=True)
class Swap:
    """Of two pointers: exchanges their addresses."""


class Move(NamedTuple):
    """A start is clamped to lie from 0 to `most`, and moves an address by `stride` bytes each."""

    most: int
    stride: int


@dataclass(frozen=True)
class Point:
    """Of (pointer, base, *starts): points `offset` bytes past the base, and on by each start."""

    offset: int = 0
    moves: tuple[Move, ...] = ()


class CopiedAxis(NamedTuple):
    """The strides are in bytes."""

    length: int
    target_stride: int
    source_stride: int


@dataclass(frozen=True)
class Copy:
    """Of (target, source), which do not overlap: copies `nbytes` for each index of `axes`."""

    nbytes: int
    axes: tuple[CopiedAxis, ...] = ()


# What the runner does itself, between kernels.
Action = Repeat | End | Swap | Point | Copy


class Instruction(NamedTuple):
    action: Compute | Action
    places: tuple[Place, ...]
    # The buffers of the arena that must be intact here, though it may reach them by pointers.
    live: tuple[Buffer, ...] = ()


class Enclosing(NamedTuple):
    """A loop around an instruction. Loops are numbered from 1, in the order that they start."""

    number: int
    turns: int


@dataclass(frozen=True)
class Routine(Printable):
    instructions: tuple[Instruction, ...]

    @property
    def graphs(self) -> list[Graph]:
        """Its straight graphs, in order."""
        return [x.action.graph for x in self.instructions if isinstance(x.action, Compute)]


def loops_around(actions: Sequence[object]) -> Iterator[tuple[Enclosing, ...]]:
    """Yields the loops around each action, outermost first. A loop holds its own two ends."""
    around: tuple[Enclosing, ...] = ()
    count = 0
    for action in actions:
        if isinstance(action, Repeat):
            around = (*around, Enclosing(count := count + 1, action.turns))
        yield around
        if isinstance(action, End):
            around = around[:-1]
