"""Names the pointers, strides and tables of one kernel, as its holes come to need them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu.emit.expressions import type_name
from sketch.cpu.machine import Target
from sketch.cpu.program import ALIGNMENT
from sketch.cpu.schedule.drivers import Ring
from sketch.cpu.schedule.tuning import round_up
from sketch.ir.graph import Array, DType
from sketch.ir.index import Index, Names, size
from sketch.ir.stages import Access, Buffer

_LONGEST_PRINTED_TABLE = 512
_INT64 = np.dtype("int64")
_FAULT = Buffer("fault", _INT64, 0)


class Pointer(NamedTuple):
    """A member of the kernel's `struct arrays`."""

    name: str
    type: str
    buffer: Buffer


class Arrays:
    def __init__(
        self, target: Target, lanes: int, stores: Sequence[Access], rings: Sequence[Ring] = ()
    ) -> None:
        self.lanes, self.lane_bits = lanes, target.vector_bytes * 8 // lanes
        self.written = {store.buffer for store in stores}
        self.only_output: Buffer | None = None
        self.rings = {ring.buffer: ring for ring in rings}
        self.pointers: dict[str, Pointer] = {}
        # A place among the kernel's buffers, or a byte of its scratch memory.
        self.arguments: dict[Buffer, int] = {}
        self.offsets: dict[Buffer, int] = {}
        self.scratch_bytes = 0
        self.strides: dict[str, dict[str, int]] = {}
        self.tables: dict[str, tuple[str, Sequence[int]]] = {}
        self._names = Names()
        self._long_tables: dict[bytes, Buffer] = {}

    def pointer(self, stem: str, buffer: Buffer, dtype: DType, own: bool = False) -> str:
        """The first use of a buffer as a type gives its name, unless a stage names it its `own`."""
        name = self._names.of(stem, stem if own else (buffer, dtype))
        if buffer.space != "local":
            self.arguments.setdefault(buffer, len(self.arguments))
        elif buffer not in self.offsets:
            count = self.rings[buffer].size if buffer in self.rings else buffer.size
            self.offsets[buffer] = self.scratch_bytes
            self.scratch_bytes += round_up(count * buffer.dtype.itemsize, ALIGNMENT)
        constant = "" if buffer in self.written else "const "
        self.pointers[name] = Pointer(name, constant + type_name(dtype), buffer)
        return name

    def fault(self) -> str:
        """Where an index out of range is reported."""
        self.arguments.setdefault(_FAULT, len(self.arguments))
        self.pointers["fault"] = Pointer("fault", "sk_fault", _FAULT)
        return "fault"

    def stride(self, pointer: str, coordinate: str, value: int) -> Index:
        if abs(value) == 1:
            return value
        stem = f"{pointer}_{coordinate}_stride".upper()
        name = self._names.of(stem, (stem, value))
        self.strides.setdefault(pointer, {})[name] = value
        return size(name, value)

    def table(self, stem: str, values: Sequence[int] | Array, dtype: DType = _INT64) -> str:
        """One too long to print is passed like any constant."""
        array = np.array(values).astype(dtype)
        if len(values) > _LONGEST_PRINTED_TABLE:
            buffer = self._long_tables.setdefault(array.tobytes(), Buffer.holding(array))
            return f"a->{self.pointer(stem, buffer, dtype)}"
        name = self._names.of(stem, (dtype, array.tobytes()))
        self.tables[name] = type_name(dtype), array.tolist()
        return name
