"""What the schedules of all kernel families have in common."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.machine import Target
from sketch.cpu.schedule.holes import Hole, Position, Prefetch
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import Schedule
from sketch.ir.graph import Array, DType
from sketch.ir.index import Index
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access, Buffer, Stage

BYTE = np.dtype("uint8")
# A kernel runs on its caller's stack, which may be only 128 KiB.
_STACK_ARRAY_BYTES = 16 * 1024


class Setting(NamedTuple):
    """What a kernel's stages are scheduled for."""

    target: Target
    lanes: int
    threads: int
    tuning: Schedule
    stages: int
    # Whether its C is to serve other sizes too, and so must not turn on any of these.
    dynamic: bool = False
    # The rows that its stages take at a time, in a chain of products.
    block: int = 0

    @property
    def chained(self) -> bool:
        """Whether a stage shares its kernel, so that one thread makes all of each region."""
        return self.stages > 1

    def off_stack(self, vectors: Mapping[str, int]) -> dict[str, Buffer]:
        """Scratch memory for those local arrays, of so many vectors, that the stack cannot hold."""
        spare, moved = _STACK_ARRAY_BYTES // self.stages, {}
        for name, count in vectors.items():
            nbytes = count * self.target.vector_bytes
            if nbytes > spare:
                moved[name] = scratch(BYTE, nbytes)
            else:
                spare -= nbytes
        return moved

    def prefetches(self, large: bool) -> bool:
        return self.tuning.prefetch > 0 if self.tuning.prefetch else large or self.dynamic

    def worth_fetching(self, accesses: Sequence[Access]) -> list[Access]:
        plain = [access for access in accesses if type(access) is Access]
        largest = max((access.nbytes for access in plain), default=0)
        least = largest // 8 if self.dynamic else machine.PREFETCHED_ARRAY
        return [access for access in plain if access.nbytes > least]

    def fetch_hole(
        self, name: str, at: Position, accesses: Sequence[Access], axis: int | None, rows: int = 1
    ) -> Prefetch:
        """A kernel that takes `rows` of `axis` at once fetches that place in later such rows."""

        def distance(x: Access) -> int:
            pitch = 0 if axis is None else x.view.axes[axis].stride * x.dtype.itemsize * rows
            return round_up(machine.PREFETCH_DISTANCE, max(1, pitch))

        return Prefetch(name, at, tuple((x, distance(x)) for x in self.worth_fetching(accesses)))


class Dimension(NamedTuple):
    """One axis of the grid that a stage's work is cut along. A tile is `step` of it."""

    name: str
    extent: int
    step: int = 1
    # Whether the family takes a tile's span of it at once, or else one index at a time.
    spans: bool = False
    # `units` of it hold `positions` results, and a region starts at a multiple of `align` results.
    units: int = 1
    positions: int = 1
    align: int = 1
    # Whether an extent or a step of 1 is only by chance.
    varies: bool = False

    @property
    def tiles(self) -> int:
        return ceil_div(self.extent, self.step)

    def sized(self, size: SizeTable) -> tuple[Index, Index]:
        """Its extent and its step."""
        moves = self.varies or self.extent > 1
        step = size(f"{self.name}_step", self.step, self.varies or (moves and self.spans))
        return size(f"{self.name}_extent", self.extent, moves), step if moves else 1

    def __repr__(self) -> str:
        return f"{self.name}: {self.extent}" + (f" by {self.step}" if self.step > 1 else "")


class Pass(NamedTuple):
    """Independent `items`, and the cycles that they take between them."""

    items: int
    work: float


@dataclass(frozen=True)
class StageSchedule:
    """All that its template needs to define `$compute`, which computes one tile of the stage.

    That takes the dimensions in order, slowest first, with those of `line` in one struct.
    """

    stage: Stage = field(repr=False)
    setting: Setting = field(repr=False)
    template: str
    dimensions: tuple[Dimension, ...]
    work: float = field(repr=False)
    holes: tuple[Hole | Prefetch, ...] = field(repr=False)
    # Other tunings that would change it.
    alternatives: tuple[Schedule, ...] = field(repr=False)

    @property
    def line(self) -> tuple[str, ...]:
        """The coordinates that say which row of the stage a vector is in."""
        return self.holes[-1].position.line

    @property
    def preparation(self) -> Pass | None:
        """What `$prepare` has to do first, in a phase of its own."""
        return None

    def form(self, size: SizeTable) -> Form:
        """What its template knows as `s`."""
        raise NotImplementedError

    def memory(self) -> dict[str, Buffer]:
        """Its own arrays. A "local" one is in each thread's scratch memory."""
        return {}

    def tables(self) -> dict[str, Array]:
        return {}

    def __str__(self) -> str:
        shown = [f"    {f.name}={getattr(self, f.name)!r}," for f in fields(self) if f.repr]
        return "\n".join([f"{type(self).__name__}(", *shown, ")"])


def scratch(dtype: DType, size: int) -> Buffer:
    return Buffer("local", dtype, size)


def is_large(stage: Stage) -> bool:
    """Whether it moves more than the caches hold."""
    moved = sum(each.nbytes for each in stage.accesses if each.buffer.space != "local")
    return moved > machine.PREFETCHED_TRAFFIC


def other_prefetch(large: bool) -> Schedule:
    return Schedule(prefetch=-1 if large else 1)


def stage_work(stage: Stage, lanes: int, taps: float = 0) -> float:
    """Cycles for a whole stage that spends `taps` instructions on each vector of results."""
    inputs, outputs = math.prod(stage.prologue.shape), math.prod(stage.shape)
    arithmetic = inputs * (stage.prologue.cost + 1) + outputs * (stage.epilogue.cost + taps)
    return sum(each.nbytes for each in stage.accesses) / 16 + arithmetic / lanes
