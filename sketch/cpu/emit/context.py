"""What the stages of one kernel share while their C is written, and what each hands back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sketch.cpu.emit.expressions import type_name
from sketch.cpu.machine import Target
from sketch.cpu.program import ALIGNMENT
from sketch.cpu.schedule.tuning import Schedule, round_up
from sketch.ir.graph import DType
from sketch.ir.stages import Access, Buffer, Stage
from sketch.ir.view import View

_LONGEST_PRINTED_TABLE = 512
# A kernel runs on its caller's stack, which may be only 128 KiB.
_STACK_ARRAY_BYTES = 16 * 1024


@dataclass(frozen=True)
class Loop:
    """`function(a, item)` for each of `items` independent pieces of about `work` cycles."""

    function: str
    items: int
    work: float


@dataclass(frozen=True)
class StageCode:
    """Names in `source` that start with `$` get a prefix in a kernel of several stages."""

    source: str
    loops: tuple[Loop, ...]
    # Other schedules that would change this code.
    alternatives: tuple[Schedule, ...] = ()
    headers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Pointer:
    """A member of the kernel's `struct arrays`."""

    name: str
    type: str
    # An index into the kernel's buffers, or else a byte of its scratch memory.
    argument: int | None
    offset: int = 0


@dataclass(frozen=True)
class Ring:
    """The last `rows` rows along `axis` of a local buffer."""

    view: View
    axis: int | None
    rows: int


@dataclass
class Context:
    target: Target
    lane_bits: int
    threads: int
    schedule: Schedule
    written: frozenset[Buffer]
    buffers: list[Buffer] = field(default_factory=list)
    pointers: dict[object, Pointer] = field(default_factory=dict)
    tables: dict[tuple[str, tuple[int, ...]], str] = field(default_factory=dict)
    rings: dict[Buffer, Ring] = field(default_factory=dict)
    scratch_bytes: int = 0
    needs_math: bool = False
    _stack_bytes: int = 0
    _lookups: dict[bytes, Buffer] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes * 8 // self.lane_bits

    def pointer(self, buffer: Buffer, dtype: DType | None = None, role: str = "") -> str:
        dtype = dtype or buffer.dtype
        if buffer.space == "local":
            return self._member((buffer, dtype), "ring", dtype, self.pointers[buffer].offset)
        if buffer not in self.buffers:
            self.buffers.append(buffer)
        reading = "constant" if buffer.space == "constant" else "input"
        role = role or ("output" if buffer in self.written else reading)
        return self._member((buffer, dtype), role, dtype, argument=self.buffers.index(buffer))

    def workspace(self, role: str, dtype: DType, size: int) -> str:
        """Memory that all tasks share, for one phase to hand to the next."""
        buffer = Buffer("arena", dtype, size)
        self.written |= {buffer}
        return self.pointer(buffer, role=role)

    def scratch(self, role: str, dtype: DType, size: int) -> str:
        return self._member(object(), role, dtype, self._reserve(size * dtype.itemsize))

    def room(self, role: str, vectors: int) -> str:
        """Scratch memory for a local array of `vectors`, or empty if the stack may hold it."""
        nbytes = vectors * self.target.vector_bytes
        if self._stack_bytes + nbytes > _STACK_ARRAY_BYTES:
            return self.scratch(role, np.dtype("uint8"), nbytes)
        self._stack_bytes += nbytes
        return ""

    def add_ring(self, buffer: Buffer, ring: Ring, size: int) -> None:
        self.rings[buffer] = ring
        self.pointers[buffer] = Pointer("", "", None, self._reserve(size * buffer.dtype.itemsize))

    def table(self, role: str, values: Sequence[int], dtype: DType | None = None) -> str:
        key = (type_name(dtype or np.dtype("int64")), tuple(values))
        return self.tables.setdefault(key, f"{role}{len(self.tables)}")

    def lookup(self, role: str, values: Sequence[int], dtype: DType | None = None) -> str:
        """A table for a hole to read. One too long to print is passed like any constant."""
        if len(values) <= _LONGEST_PRINTED_TABLE:
            return self.table(role, values, dtype)
        array = np.array(values, dtype or np.int64)
        return self.pointer(self._lookups.setdefault(array.tobytes(), Buffer.holding(array)))

    def _reserve(self, nbytes: int) -> int:
        offset = self.scratch_bytes
        self.scratch_bytes += round_up(nbytes, ALIGNMENT)
        return offset

    def _member(
        self, key: object, role: str, dtype: DType, offset: int = 0, argument: int | None = None
    ) -> str:
        if key not in self.pointers:
            taken = sum(p.name.rstrip("0123456789") == role for p in self.pointers.values())
            constant = "const " if role in ("input", "constant") else ""
            pointer = Pointer(f"{role}{taken}", constant + type_name(dtype), argument, offset)
            self.pointers[key] = pointer
        return f"a->{self.pointers[key].name}"


def memory_work(accesses: Sequence[Access]) -> float:
    """Cycles to move these bytes."""
    return sum(access.nbytes for access in accesses) / 16


def stage_work(stage: Stage, lanes: int, taps: float = 0) -> float:
    """Cycles for a whole stage that spends `taps` instructions on each vector of results."""
    inputs, outputs = np.prod(stage.prologue.shape), np.prod(stage.shape)
    arithmetic = inputs * (stage.prologue.cost + 1) + outputs * (stage.epilogue.cost + taps)
    return memory_work(stage.loads + list(stage.stores)) + float(arithmetic) / lanes
