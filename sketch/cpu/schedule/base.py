"""Holds what the schedules of all kernel families have in common."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.machine import Target
from sketch.cpu.schedule.holes import DirectAccess, Hole, Position, Prefetch
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import Schedule
from sketch.ir.graph import DType
from sketch.ir.index import Index
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access, Buffer, Stage
from sketch.symbolic import max

BYTE = np.dtype("uint8")
# A kernel runs on its caller's stack, which may be only 128 KiB.
_STACK_ARRAY_BYTES = 16 * 1024

# Tables of numbers by name, each with its type.
Tables = dict[str, tuple[Sequence[float], DType]]


class Setting(NamedTuple):
    """The machine and the circumstances that a kernel's stages are scheduled for."""

    target: Target
    lanes: int
    threads: int
    tuning: Schedule
    # How many stages the kernel has.
    stages: int
    # Whether the C is to serve other sizes too, and so must not depend on the exact ones.
    dynamic: bool = False
    # The rows that the stages take at a time in a chain of products, or else 0.
    block: int = 0

    @property
    def chained(self) -> bool:
        """Whether the kernel has several stages. Then one thread makes all of each region."""
        return self.stages > 1

    def off_stack(self, vectors: Mapping[str, int]) -> dict[str, Buffer]:
        """Returns scratch buffers for those local arrays that do not fit on the stack.

        `vectors` has the size of each array, by its name.
        """
        spare, moved = _STACK_ARRAY_BYTES // self.stages, {}
        for name, count in vectors.items():
            nbytes = count * self.target.vector_bytes
            if nbytes > spare:
                moved[name] = scratch(BYTE, nbytes)
            else:
                spare -= nbytes
        return moved

    def prefetches(self, large: bool) -> bool:
        """Returns whether to prefetch: as the tuning says, or else if the stage is `large`."""
        return self.tuning.prefetch > 0 if self.tuning.prefetch else large

    def worth_fetching(self, accesses: Sequence[Access]) -> list[Access]:
        """Returns the accesses that are large enough to prefetch, and not at computed indices."""
        plain = [access for access in accesses if type(access) is Access]
        largest = max((access.nbytes for access in plain), default=0)
        least = largest // 8 if self.dynamic else machine.PREFETCHED_ARRAY
        return [access for access in plain if access.nbytes > least]

    def fetch_hole(
        self, name: str, at: Position, accesses: Sequence[Access], axis: int | None, rows: int = 1
    ) -> Prefetch:
        """Returns a hole that prefetches `accesses` well ahead of the position `at`.

        For a kernel that takes `rows` rows of `axis` at once, the distance is a multiple of that
        many rows, so that it fetches the same place in later rows.
        """

        def distance(x: Access) -> int:
            pitch = 0 if axis is None else x.view.axes[axis].stride * x.dtype.itemsize * rows
            return round_up(machine.PREFETCH_DISTANCE, max(1, pitch))

        return Prefetch(name, at, tuple((x, distance(x)) for x in self.worth_fetching(accesses)))


class Dimension(NamedTuple):
    """One axis of the grid that a stage's work is cut along. A tile takes `step` of it."""

    name: str
    extent: int
    step: int = 1
    # Whether `$compute` takes a tile's whole span of it, and not one index at a time.
    spans: bool = False
    # `units` of this dimension cover `positions` results. A unit may be a vector, for instance.
    units: int = 1
    positions: int = 1
    # A region of results starts at a multiple of this.
    align: int = 1
    # Whether an extent or a step of 1 is only by chance, so that dynamic C must allow for others.
    varies: bool = False

    @property
    def tiles(self) -> int:
        return ceil_div(self.extent, self.step)

    def sized(self, size: SizeTable) -> tuple[Index, Index]:
        """Returns the extent and the step, each a number or a member of `struct sizes`."""
        moves = self.varies or self.extent > 1
        step = size(f"{self.name}_step", self.step, self.varies or (moves and self.spans))
        return size(f"{self.name}_extent", self.extent, moves), step if moves else 1

    def __repr__(self) -> str:
        return f"{self.name}: {self.extent}" + (f" by {self.step}" if self.step > 1 else "")


class Job(NamedTuple):
    """The work of one entry point: independent `items`, and the cycles that they take in all."""

    items: int
    work: float


@dataclass(frozen=True)
class StageSchedule:
    """All that a stage's template needs to define `$compute`, which computes one tile of it.

    `$compute` takes the `dimensions` in order, slowest first, with those of `line` in one struct.
    Each family adds its own numbers in a subclass.
    """

    stage: Stage = field(repr=False)
    setting: Setting = field(repr=False)
    template: str
    dimensions: tuple[Dimension, ...]
    # An estimate of the stage's cycles, which decides how many tasks it is worth.
    work: float = field(repr=False)
    holes: tuple[Hole | Prefetch, ...] = field(repr=False)
    # The other tunings that would change this schedule.
    alternatives: tuple[Schedule, ...] = field(repr=False)
    # The work of `$prepare`, which runs first in a phase of its own, if there is any.
    preparation: Job | None = field(default=None, kw_only=True)

    @property
    def line(self) -> tuple[str, ...]:
        """The coordinates that say which row of the stage a vector is in."""
        return self.holes[-1].position.line

    def form(self, size: SizeTable) -> Form:
        """Returns the values that the template knows as `s`."""
        raise NotImplementedError

    def phases(self) -> dict[str, Job]:
        """Returns the functions that run ahead of `$compute`, in order, each with its work."""
        return {"prepare": self.preparation} if self.preparation else {}

    def memory(self) -> dict[str, Buffer]:
        """Returns the stage's own arrays by name. A "local" one is in scratch memory."""
        return {}

    def direct(self) -> dict[str, DirectAccess]:
        """Returns the arrays that the template reads without a hole, by name."""
        return {}

    def tables(self) -> Tables:
        """Returns the tables of numbers that the template reads, by name."""
        return {}

    def __str__(self) -> str:
        shown = [f"    {f.name}={getattr(self, f.name)!r}," for f in fields(self) if f.repr]
        return "\n".join([f"{type(self).__name__}(", *shown, ")"])


def scratch(dtype: DType, size: int) -> Buffer:
    """Returns a buffer of `size` elements in each thread's scratch memory."""
    return Buffer("local", dtype, size)


class OwnMemory(NamedTuple):
    """Arrays that each of a stage's `items` needs to itself, each given as `scratch`.

    Every thread has scratch memory, busy or not. So where a few items need much, they get a
    stretch of the arena each instead.
    """

    arrays: Mapping[str, Buffer]
    items: int
    threads: int

    @property
    def _is_in_arena(self) -> bool:
        nbytes = sum(each.nbytes for each in self.arrays.values())
        return nbytes > machine.SHARED_CACHE_BYTES and self.items < self.threads

    def buffers(self) -> dict[str, Buffer]:
        if not self._is_in_arena:
            return dict(self.arrays)
        return {k: Buffer("arena", x.dtype, self.items * x.size) for k, x in self.arrays.items()}

    def form(self, size: SizeTable) -> tuple[tuple[str, Index], ...]:
        """Returns the arrays for the macro `own_memory`."""
        moved = self.arrays.items() if self._is_in_arena else ()
        return tuple((name, size(f"{name}_length", each.size)) for name, each in moved)


def is_large(stage: Stage) -> bool:
    """Returns whether `stage` moves too many bytes for the hardware's own prefetching."""
    moved = sum(each.nbytes for each in stage.accesses if each.buffer.space != "local")
    return moved > machine.PREFETCHED_TRAFFIC


def other_prefetch(large: bool) -> Schedule:
    """Returns the tuning that prefetches just where the default does not."""
    return Schedule(prefetch=-1 if large else 1)


def stage_work(stage: Stage, lanes: int, taps: float = 0) -> float:
    """Returns a stage's cycles, if its anchor takes `taps` instructions for a result vector."""
    inputs, outputs = math.prod(stage.prologue.shape), math.prod(stage.shape)
    arithmetic = inputs * (stage.prologue.cost + 1) + outputs * (stage.epilogue.cost + taps)
    return sum(each.nbytes for each in stage.accesses) / 16 + arithmetic / lanes
