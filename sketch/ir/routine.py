"""A routine: a graph with loops or parts, as a list of instructions over memory.

An instruction is an action and the places that it works on. It knows no target.
"""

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
    """The number of the current turn of a loop, as an int64. `depth` loops lie around that one."""

    depth: int


# Arrays are row-major, wherever they lie.
Place = Buffer | Pointer | Counter


@dataclass(frozen=True, eq=False)
class Compute:
    """Runs the kernels of a graph with no loop or part. Its places are (*inputs, *outputs)."""

    graph: Graph


@dataclass(frozen=True)
class Repeat:
    """Runs the instructions up to the matching `End` so many times. Its place is the counter."""

    turns: int


@dataclass(frozen=True)
class End:
    """Ends a turn. Its place is the counter."""


@dataclass(frozen=True)
class Swap:
    """Exchanges the addresses in the two pointers that are its places."""


class Move(NamedTuple):
    """How a start moves an address: by `stride` bytes a step, after clamping to 0 and `most`."""

    most: int
    stride: int


@dataclass(frozen=True)
class Point:
    """Sets a pointer to `offset` bytes past a base, moved on by each start.

    Its places are (pointer, base, *starts), and there is one of `moves` for each start.
    """

    offset: int = 0
    moves: tuple[Move, ...] = ()


class CopiedAxis(NamedTuple):
    """One axis of a strided copy. The strides are in bytes."""

    length: int
    target_stride: int
    source_stride: int


@dataclass(frozen=True)
class Copy:
    """Copies `nbytes` for each index of `axes`. Its places (target, source) do not overlap."""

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
    """The instructions that run a graph with loops or parts, in order."""

    instructions: tuple[Instruction, ...]

    @property
    def graphs(self) -> list[Graph]:
        """The graphs of its `Compute` instructions, in order."""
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
