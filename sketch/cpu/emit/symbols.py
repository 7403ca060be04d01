"""Names what the passes of a pipeline share: sizes, scratch memory, and the rows of each value."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.filters.parts import AxisBorder, Borders, RowSource
from sketch.cpu.program import ALIGNMENT
from sketch.cpu.schedule.pipeline import PipelineSchedule
from sketch.cpu.schedule.sizes import FEW
from sketch.emit.expressions import type_name
from sketch.ir.graph import DType
from sketch.ir.index import Index, Names, variable
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access
from sketch.plan.channels import MOST_CHANNELS

_LARGEST_LITERAL = 128


class SlotsCode(NamedTuple):
    """Of a pass's rings. A row axis has its name, period, number of slots and whether it wraps."""

    axes: tuple[tuple[str, str, str, bool], ...]
    elements: int
    # C for the room before a tile's first element in a row, and from one row to the next.
    margin: str
    pitch: str
    tags: str
    # Set where a plane is made whole, with the rows of it that lie before and after the item's.
    planes: str
    reach: tuple[int, int]


class RowsCode(NamedTuple):
    """A value whose function `{name}_row` gives the address of any row, inside it or not."""

    name: str
    type: str
    # The name, border and extent of each row axis.
    borders: tuple[tuple[str, str, str], ...]
    # Of a constant border: its value, and a row of it.
    fill: str
    filled: str
    # Of an array: the address of a row.
    address: str = ""
    # Of a ring: where it lies, and the mode and the pixels of its border along the row.
    at: str = ""
    margin: tuple[str, int, int] | None = None

    def row(self, coordinates: Sequence[Index]) -> str:
        """Returns the C for the address of a row."""
        return f"{self.name}_row({', '.join(['t', *map(str, coordinates)])})"


class PipelineSymbols:
    def __init__(self, schedule: PipelineSchedule, arrays: Arrays) -> None:
        self.schedule, self.frame, self.arrays = schedule, schedule.frame, arrays
        self.sizes = arrays.size.block
        self.scratch_bytes = 0
        # Scratch memory that an item starts by setting: its address, its byte and its length.
        self.cleared: list[tuple[str, int, str]] = []
        self.rows: dict[RowSource | Access, RowsCode] = {}
        self._names, self._doubted = Names(), ""
        self.has_wide_vectors = arrays.lanes * arrays.lane_bits >= 512
        self.channels: Index = self.frame.pixel
        # Only a few channels are a constant in the C.
        if self.frame.pixel > MOST_CHANNELS:
            self.size("channels", self.frame.pixel)
            self.channels = variable("channels")

    def name(self, stem: str, key: Hashable) -> str:
        return self._names.of(stem, key)

    def size(self, stem: str, value: int) -> str:
        name = self._names.of(stem, object())
        self.sizes[name] = value
        return f"t->size->{name}"

    def pixels(self, stem: str, count: int) -> Index:
        """In elements. A large count tends to follow an extent, and so is not in the C."""
        if count > _LARGEST_LITERAL:
            return variable(self.size(stem, count * self.frame.pixel))
        return count * self.channels

    def scratch(self, stem: str, nbytes: int, fill: int | None = None) -> str:
        address = f"(void *)&t->a->scratch[{self.size(f'{stem}_at', self.scratch_bytes)}]"
        self.scratch_bytes += round_up(nbytes, ALIGNMENT)
        if fill is not None:
            self.cleared.append((address, fill, self.size(f"{stem}_bytes", nbytes)))
        return address

    def doubted(self) -> str:
        """Returns the C of a list with room for the place of each vector in a row."""
        if not self._doubted:
            _, pitch = self.schedule.row_layout(self.schedule.passes)
            self._doubted = self.scratch("doubted", 8 * ceil_div(pitch, self.arrays.lanes))
        return self._doubted

    def target(
        self,
        target: RowSource | Access,
        name: str,
        extents: Mapping[str, str],
        slots: SlotsCode | None,
    ) -> RowsCode:
        if isinstance(target, Access):
            return self.source(target)
        assert slots is not None
        dtype, edge = target.node.dtype, target.borders.on(self.frame.x)
        stem = self.name(f"{name}_ring", target)
        at = self.scratch(stem, slots.elements * dtype.itemsize)
        rows = self._bordered(stem, dtype, target.borders, extents)
        self.rows[target] = rows._replace(at=at, margin=edge and (edge.mode, edge.begin, edge.end))
        return self.rows[target]

    def ahead(self, array: RowSource | Access) -> str:
        """The bytes from a row to one that is needed soon: below it, or else beside it."""
        access, step = (
            array if isinstance(array, Access) else array.access,
            self.schedule.dimensions[-1].step,
        )
        assert access is not None
        rows = max(
            ceil_div(machine.PREFETCH_DISTANCE, step * access.dtype.itemsize), machine.BAND_ROWS
        )
        pitch = access.view.axes[self.frame.rows[-1]].stride if self.frame.rows else 0
        return self.size(
            f"{self.source(array).name}_ahead", (rows * pitch or step) * access.dtype.itemsize
        )

    def source(self, source: RowSource | Access) -> RowsCode:
        if source not in self.rows and isinstance(source, Access):
            self.rows[source] = self._array(source, "output", Borders())
        elif source not in self.rows and isinstance(source, RowSource):
            assert source.access is not None
            stem = "constant" if source.access.buffer.space == "constant" else "input"
            self.rows[source] = self._array(source.access, stem, source.borders)
        return self.rows[source]

    def _bordered(
        self, name: str, dtype: DType, borders: Borders, extents: Mapping[str, str]
    ) -> RowsCode:
        edges = [borders.on(axis) or AxisBorder(axis, "edge", 0, 0) for axis in self.frame.rows]
        modes = tuple((n, edge.mode, extents[n]) for n, edge in zip(extents, edges, strict=True))
        fill = filled = ""
        if borders.fill:
            stored = np.dtype("uint16") if dtype == np.float16 else dtype
            fill = self.arrays.scalar("fill", np.frombuffer(borders.fill, stored)[0], "t->a")
        if any(edge.mode == "constant" for edge in edges):
            if "fill_pitch" not in self.sizes:
                margin, pitch = self.schedule.fill_layout()
                self.sizes |= {"fill_margin": margin, "fill_pitch": pitch}
            filled = self.scratch(f"{name}_fill", self.sizes["fill_pitch"] * dtype.itemsize)
        return RowsCode(name, type_name(dtype), modes, fill, filled)

    def _array(self, access: Access, stem: str, borders: Borders) -> RowsCode:
        s, view = self.schedule, access.view
        name, pointer = (
            self.name(stem, object()),
            self.arrays.pointer(stem, access.buffer, access.dtype),
        )
        axes = dict(zip(self.frame.names, self.frame.rows, strict=True))
        extents = {n: self.size(f"{name}_{n}", view.axes[axis].length) for n, axis in axes.items()}
        terms = [f"a->{pointer}", self.size(f"{name}_offset", view.offset)]
        for dimension, axis in zip(
            s.dimensions, (*self.frame.outer, *self.frame.rows), strict=False
        ):
            n, (_, stride, table) = dimension.name, view.axes[axis]
            index = n if n in axes else f"t->{n}.first"
            if table:
                indices = self.arrays.table(f"{name}_indices", table, varies=len(table) > FEW)
                index = f"{indices}[{index}]"
            terms.append(f"{index} * {self.size(f'{name}_{n}_stride', stride)}")
        rows_of = self._bordered(name, access.dtype, borders, extents)
        return rows_of._replace(address=" + ".join(terms))
