"""Writes each formula of a split pass once, with a table of the boxes in which it holds."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sketch.cpu.emit.formulas import (
    FormulaCode,
    RowPointers,
    TapAddress,
    formula_code,
    in_asking_order,
    row_of,
)
from sketch.cpu.emit.symbols import PipelineSymbols
from sketch.cpu.filters.alike import PartFormula, alike_parts, is_strided
from sketch.cpu.filters.bands import Tap
from sketch.cpu.schedule.bounds import PassSchedule
from sketch.emit.expressions import type_name
from sketch.ir.graph import Array
from sketch.ir.index import Index, Names, variable
from sketch.ir.stages import Access, Buffer
from sketch.plan.pipelines import Offset

# An offset up to this far is a constant in the C. A larger one tends to follow an extent.
_NEAR = 8


class BoxesCode(NamedTuple):
    part: FormulaCode
    # The members of a box's struct, and the constant that holds `length` of those.
    members: tuple[str, ...]
    table: str
    length: int
    # The row of each array that it writes.
    stores: tuple[RowPointers, ...]


@dataclass
class _Stream:
    """Taps that lie at the same small offsets from `origins` in every box, and share pointers."""

    name: str
    type: str
    # For each box, an offset on each row axis and then along the row, in elements.
    origins: Array
    # The C of each row that is read, by its offsets from the origin.
    rows: dict[Offset, str] = field(default_factory=dict)


def boxes_code(each: PassSchedule, name: str, symbols: PipelineSymbols) -> tuple[BoxesCode, ...]:
    """RowsCode are asked for from the top down, within a formula and across them.

    In any other order a ring would drop rows that are needed again, and a chain of rings would make
    its first rows a number of times that grows exponentially with its length.
    """
    frame = symbols.frame

    def top_row(group: Sequence[PartFormula]) -> Offset:
        return min((row_of(tap, frame) for tap in group[0].taps if tap.source.producer), default=())

    groups = sorted(alike_parts(each.made.parts, each.bands, frame), key=top_row)
    return tuple(
        _BoxTable(x, symbols.name(f"{name}_box", x[0].part), symbols).boxes() for x in groups
    )


class _BoxTable:
    def __init__(self, group: Sequence[PartFormula], name: str, symbols: PipelineSymbols) -> None:
        self._group, self._name, self._symbols, self._frame = group, name, symbols, symbols.frame
        self._columns: dict[str, Sequence[int]] = {}
        self._streams: dict[Hashable, list[_Stream]] = {}
        self._asked: list[_Stream] = []
        self._names = Names()
        frame, parts = symbols.frame, [each.part for each in group]
        for n, axis in zip([*frame.names, "x"], (*frame.rows, frame.x), strict=True):
            scale = frame.pixel if n == "x" else 1
            self._columns[f"{n}_first"] = [x.starts[axis] * scale for x in parts]
            self._columns[f"{n}_end"] = [(x.starts[axis] + x.shape[axis]) * scale for x in parts]

    def boxes(self) -> BoxesCode:
        symbols, (part, band, taps) = self._symbols, self._group[0]
        stores = tuple(self._store(x) for x in part.parent.targets if isinstance(x, Access))
        order = in_asking_order(tap.source for tap in taps)
        alike = zip(*(each.taps for each in self._group), strict=True)
        asked = sorted(alike, key=lambda x: (order.index(x[0].source), row_of(x[0], self._frame)))
        places = {x[0]: self._place(x) for x in asked}
        gathers = [RowPointers(x.name, x.type, tuple(x.rows.values())) for x in self._asked]
        values = np.ascontiguousarray(np.array(list(self._columns.values()), np.int64).T)
        table = symbols.arrays.pointer(f"{self._name}_table", Buffer.holding(values), values.dtype)
        formula = formula_code(part, band, self._name, symbols, gathers, places)
        return BoxesCode(formula, tuple(self._columns), table, len(values), stores)

    def _member(self, name: str, values: Sequence[int] | Array) -> Index:
        self._columns[name] = list(values)
        return variable(f"box->{name}")

    def _store(self, access: Access) -> RowPointers:
        name, boxes = self._symbols.rows[access].name, len(self._group)
        address = self._address(name, [access] * boxes, [access.view.offset] * boxes)
        return RowPointers(name, type_name(access.dtype), (address,))

    def _address(self, name: str, arrays: Sequence[Access], offsets: Sequence[int] | Array) -> str:
        """Returns the C for the row of an array that lies at the pass's own coordinates."""
        symbols, frame, first = self._symbols, self._frame, arrays[0]
        pointer = symbols.arrays.pointer(_stem(first), first.buffer, first.dtype)
        terms = [f"a->{pointer}", str(self._member(f"{name}_offset", offsets))]
        names = (dimension.name for dimension in symbols.schedule.dimensions)
        for n, axis in zip(names, (*frame.outer, *frame.rows), strict=False):
            stride = self._member(f"{name}_{n}_stride", [x.view.axes[axis].stride for x in arrays])
            terms.append(f"{n if axis in frame.rows else f't->{n}.first'} * {stride}")
        return " + ".join(terms)

    def _place(self, taps: Sequence[Tap]) -> TapAddress:
        """Returns where a term is loaded, given its tap in each box."""
        if is_strided(taps[0].source, self._frame):
            return self._place_in_array(taps)
        frame, source = self._frame, taps[0].source
        rows, along = self._symbols.source(source), list[Index]()
        offsets = np.array([[x.offset[axis] for axis in (*frame.rows, frame.x)] for x in taps])
        if source.access and not frame.is_contiguous(source.access):
            at, offsets[:, -1] = taps[0].offset[frame.x], 0
            along = [at if abs(at) <= _NEAR else variable(self._symbols.size("shift", at))]
        offsets[:, -1] *= frame.pixel
        # Where they can, the largest box's offsets stay in the C, which shows what is aligned.
        origins = offsets - np.where(np.abs(offsets[0]) <= self._reach(), offsets[0], 0)
        stream, line, pixels = self._stream(source, rows.name, taps[0], offsets, origins)
        shifts = [
            self._member(f"{stream.name}_{n}_shift", column) if column.any() else 0
            for n, column in zip([*frame.names, "x"], stream.origins.T, strict=True)
        ]
        at_row = [variable(n) + d + by for n, d, by in zip(frame.names, line, shifts, strict=False)]
        stream.rows.setdefault(line, rows.row(at_row) + (f" + {shifts[-1]}" if shifts[-1] else ""))
        return TapAddress(f"{stream.name}[{list(stream.rows).index(line)}]", sum(along, pixels))

    def _place_in_array(self, taps: Sequence[Tap]) -> TapAddress:
        frame = self._frame
        arrays = [tap.source.access for tap in taps if tap.source.access]
        strides = [[x.view.axes[a].stride for a in (*frame.outer, *frame.rows)] for x in arrays]
        offsets = np.zeros((len(taps), len(frame.rows) + 1), np.int64)
        for row, (array, tap) in zip(offsets, zip(arrays, taps, strict=True), strict=True):
            down = sum(tap.offset[axis] * array.view.axes[axis].stride for axis in frame.rows)
            row[-1] = array.view.offset + down + tap.offset[frame.x] * frame.pixel
        key = arrays[0].buffer, arrays[0].dtype, *map(tuple, strides)
        stream, line, pixels = self._stream(key, _stem(arrays[0]), taps[0], offsets, offsets)
        stream.rows[line] = self._address(stream.name, arrays, stream.origins[:, -1])
        return TapAddress(f"{stream.name}[0]", pixels)

    def _reach(self) -> Array:
        return np.array([_NEAR] * len(self._frame.rows) + [_NEAR * self._frame.pixel])

    def _stream(
        self, key: Hashable, stem: str, tap: Tap, offsets: Array, origins: Array
    ) -> tuple[_Stream, Offset, int]:
        """Returns a stream near `offsets`, and how far from it they are: in rows, and in pixels.

        If there is none, one is started at `origins`.
        """
        streams, pixel = self._streams.setdefault(key, []), self._frame.pixel
        for stream in streams:
            apart = offsets - stream.origins
            is_near = (np.abs(apart[0]) <= self._reach()).all() and not apart[0, -1] % pixel
            if is_near and (apart == apart[0]).all():
                break
        else:
            stream = _Stream(self._names.of(stem, object()), type_name(tap.dtype), origins)
            streams.append(stream)
            self._asked.append(stream)
        *line, elements = (offsets[0] - stream.origins[0]).tolist()
        return stream, tuple(line), elements // pixel


def _stem(access: Access) -> str:
    return "constant" if access.buffer.space == "constant" else "input"
