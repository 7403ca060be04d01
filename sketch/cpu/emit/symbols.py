"""Names what the passes of a pipeline share: sizes, scratch memory, and the rows of each value."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.filters.parts import Borders, RowSource
from sketch.cpu.program import ALIGNMENT
from sketch.cpu.schedule.pipeline import PipelineSchedule
from sketch.emit.expressions import type_name
from sketch.ir.graph import DType
from sketch.ir.index import Index, Names, variable
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access
from sketch.plan.channels import MOST_CHANNELS
from sketch.symbolic import FEW, max

# A longer halo tends to follow an extent, and so is not written in the C.
_LONGEST_LITERAL_HALO = 128
_EXTENTS = {"y": "height", "z": "depth"}


class RowsCode(NamedTuple):
    """An array or a ring, whose function `{name}_row` gives the address of any row.

    That row may lie outside the value, in its border. All the strings are C.
    """

    name: str
    type: str
    # For each row axis: its coordinate, the mode of its border, and its extent.
    borders: tuple[tuple[str, str, str], ...]
    # The value of a constant border, and scratch memory for a row that is filled with it.
    fill: str
    filled: str
    # The address of a row, if it is an array.
    address: str = ""
    # Its scratch memory, if it is a ring.
    memory: str = ""
    # A ring's border along the row: its mode, and its pixels before and after.
    row_border: tuple[str, int, int] | None = None

    def row(self, coordinates: Sequence[Index]) -> str:
        """Returns the C for the address of a row."""
        return f"{self.name}_row({', '.join(['t', *map(str, coordinates)])})"


class RowPointers(NamedTuple):
    """A local array of pointers, to the rows that a formula reads or writes of one value."""

    name: str
    type: str
    # The C for the address of each row.
    rows: tuple[str, ...]
    # The same in the array that a ring copies, which is read instead away from the ends of a row.
    middles: tuple[str, ...] = ()
    # If this is not 0, there are so many rows, and `rows` has one expression in `i` for them all.
    run: int = 0


def stem_of(source: RowSource) -> str:
    """Returns what to call a value: the op that computes it, or else "input" or "constant"."""
    if source.node.operands:
        return source.node.origin.name.lower() or "value"
    array = (source.middle or source).access
    return "constant" if array and array.buffer.space == "constant" else "input"


def pointers_stem(source: RowSource) -> str:
    """Returns what a pass calls the rows that it reads of `source`.

    That has no pass's name in it, so passes with the same formula can share one function.
    """
    return f"{stem_of(source)}_rows" if source.node.operands else stem_of(source)


def results_name(index: int) -> str:
    """Returns what a pass calls the rows that it writes of its target number `index`."""
    return f"results_{index + 1}" if index else "results"


class PipelineSymbols:
    """Declares members of `struct sizes`, scratch memory and rows, and returns the C for each.

    In that C, `t` is the kernel's `struct tile` and `a` is its `struct arrays`.
    """

    def __init__(self, schedule: PipelineSchedule, arrays: Arrays) -> None:
        self.schedule, self.frame, self.arrays = schedule, schedule.frame, arrays
        self.sizes = arrays.size.block
        self.scratch_bytes = 0
        # The scratch memory that each tile starts by setting: its address, the byte and the length.
        self.cleared: list[tuple[str, int, str]] = []
        self.rows: dict[RowSource | Access, RowsCode] = {}
        self._names, self._doubted = Names(), ""
        self.has_wide_vectors = arrays.target.vector_bytes >= 64
        # The elements of a pixel. Only a few are a constant in the C.
        self.channels: Index = self.frame.pixel
        if self.frame.pixel > MOST_CHANNELS:
            self.size("channels", self.frame.pixel)
            self.channels = variable("channels")

    def name(self, stem: str) -> str:
        """Returns a new name, which is `stem` with a number after it if that is taken."""
        return self._names.of(stem, object())

    def size(self, stem: str, value: int) -> str:
        name = self.name(stem)
        self.sizes[name] = value
        return f"t->size->{name}"

    def extents(self, name: str, shape: Sequence[int]) -> dict[str, str]:
        """Returns the length of a value along each row axis, by the name of that coordinate."""
        axes = self.frame.row_axes.items()
        return {n: self.size(f"{name}_{_EXTENTS.get(n, n)}", shape[axis]) for n, axis in axes}

    def halo(self, stem: str, pixels: int) -> str:
        """Returns the number of elements in so many pixels."""
        if pixels > _LONGEST_LITERAL_HALO:
            return self.size(stem, pixels * self.frame.pixel)
        return str(pixels * self.channels)

    def scratch(self, stem: str, nbytes: int, fill: int | None = None) -> str:
        """Returns the address of new scratch memory. Each tile first sets its bytes to `fill`."""
        address = f"SCRATCH({self.size(f'{stem}_at', self.scratch_bytes)})"
        self.scratch_bytes += round_up(nbytes, ALIGNMENT)
        if fill is not None:
            self.cleared.append((address, fill, self.size(f"{stem}_bytes", nbytes)))
        return address

    def doubted(self) -> str:
        """Returns the list of vectors to redo, which has room for all those of a row."""
        if not self._doubted:
            _, pitch = self.schedule.row_layout(self.schedule.passes)
            self._doubted = self.scratch("doubted", 8 * ceil_div(pitch, self.arrays.lanes))
        return self._doubted

    def add_ring(
        self, ring: RowSource, name: str, extents: Mapping[str, str], elements: int
    ) -> None:
        dtype, border = ring.node.dtype, ring.borders.on(self.frame.x)
        memory = self.scratch(name, elements * dtype.itemsize)
        row_border = border and (border.mode, border.begin, border.end)
        rows = self._bordered(name, dtype, ring.borders, extents)
        self.rows[ring] = rows._replace(memory=memory, row_border=row_border)

    def rows_of(self, value: RowSource | Access) -> RowsCode:
        """Returns the rows of a source, or of an array that is written. A ring has been added."""
        if value not in self.rows:
            if isinstance(value, Access):
                self.rows[value] = self._array(value, "output", Borders())
            else:
                assert value.access is not None
                self.rows[value] = self._array(value.access, stem_of(value), value.borders)
        return self.rows[value]

    def prefetch_distance(self, array: RowSource | Access) -> str:
        """Returns the bytes from a row to one that is needed soon. A 1-D signal's is beside it."""
        access = array if isinstance(array, Access) else array.access
        assert access is not None
        step, itemsize = self.schedule.dimensions[-1].step, access.dtype.itemsize
        rows = max(ceil_div(machine.PREFETCH_DISTANCE, step * itemsize), machine.BAND_ROWS)
        pitch = access.view.axes[self.frame.rows[-1]].stride if self.frame.rows else 0
        return self.size(f"{self.rows_of(array).name}_ahead", (rows * pitch or step) * itemsize)

    def coordinates(self) -> list[tuple[int, str, str]]:
        """Returns each outer axis and row axis, with its name and the C for the index along it."""
        axes = self.frame.leading_axes.items()
        return [(axis, n, f"t->{n}.first" if axis in self.frame.outer else n) for n, axis in axes]

    def _bordered(
        self, name: str, dtype: DType, borders: Borders, extents: Mapping[str, str]
    ) -> RowsCode:
        # Even with no border, a band's last rows may lie past the end. They repeat the edge.
        modes = [x.mode if (x := borders.on(axis)) else "edge" for axis in self.frame.rows]
        fill = filled = ""
        if borders.fill:
            stored = np.dtype("uint16") if dtype == np.float16 else dtype
            fill = self.arrays.scalar("fill", np.frombuffer(borders.fill, stored)[0])
        if "constant" in modes:
            if "fill_pitch" not in self.sizes:
                margin, pitch = self.schedule.fill_layout()
                self.sizes |= {"fill_margin": margin, "fill_pitch": pitch}
            filled = self.scratch(f"{name}_fill", self.sizes["fill_pitch"] * dtype.itemsize)
        axes = tuple(zip(extents, modes, extents.values(), strict=True))
        return RowsCode(name, type_name(dtype), axes, fill, filled)

    def _array(self, access: Access, stem: str, borders: Borders) -> RowsCode:
        name, view = self.name(stem), access.view
        pointer = self.arrays.pointer(stem, access.buffer, access.dtype)
        extents = self.extents(name, view.shape)
        terms = [f"a->{pointer}", self.size(f"{name}_offset", view.offset)]
        for axis, n, index in self.coordinates():
            _, stride, table = view.axes[axis]
            if table:
                indices = self.arrays.table(f"{name}_indices", table, varies=len(table) > FEW)
                index = f"{indices}[{index}]"
            terms.append(f"{index} * {self.size(f'{name}_{n}_stride', stride)}")
        rows = self._bordered(name, access.dtype, borders, extents)
        return rows._replace(address=" + ".join(terms))
