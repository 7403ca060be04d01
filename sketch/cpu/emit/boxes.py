"""Writes each formula of a split pass once, with a table of the boxes in which it holds.

A row of the table has the bounds of one part, and the offsets and strides of what that reads and
writes. The table is a constant that the kernel is passed, so none of those are in the C.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sketch.cpu.emit.formulas import FormulaWriter, TapAddress, in_asking_order, row_of
from sketch.cpu.emit.symbols import PipelineSymbols, RowPointers, pointers_stem, results_name
from sketch.cpu.filters.alike import PartFormula, alike_parts, is_strided
from sketch.cpu.filters.bands import Tap
from sketch.cpu.schedule.bounds import PassSchedule
from sketch.cpu.schedule.sizes import Form
from sketch.emit.expressions import type_name
from sketch.ir.graph import Array
from sketch.ir.index import Index, Names, variable
from sketch.ir.stages import Access, Buffer
from sketch.plan.pipelines import Offset
from sketch.symbolic import array_of, min

# An offset up to this far is a constant in the C. A larger one tends to follow an extent.
_NEAR = 8
_INT64 = np.dtype("int64")


@dataclass
class _TapCluster:
    """Taps that share row pointers, since in every box they lie as near to one base."""

    name: str
    type: str
    # For each box, the base's offset on each row axis, and then along the row in elements.
    bases: Array
    # The C for each row that is read, by its offsets from the base.
    rows: dict[Offset, str] = field(default_factory=dict)


def box_forms(each: PassSchedule, name: str, symbols: PipelineSymbols) -> tuple[Form, ...]:
    """Returns the values for each formula of a split pass.

    Rows are asked for from the top down, within a formula and across them. In any other order a
    ring would drop rows that are needed again, and a chain of rings would compute its first rows a
    number of times that grows exponentially with its length.
    """
    frame = symbols.frame

    def top_row(group: Sequence[PartFormula]) -> Offset:
        return min((row_of(tap, frame) for tap in group[0].taps if tap.source.producer), default=())

    groups = sorted(alike_parts(each.row_pass.parts, each.bands, frame), key=top_row)
    return tuple(_BoxTable(x, symbols).form(symbols.name(f"{name}_box")) for x in groups)


class _BoxTable:
    """Builds the table for one group of alike parts, with a column for each number that varies."""

    def __init__(self, group: Sequence[PartFormula], symbols: PipelineSymbols) -> None:
        self._group, self._symbols, self._frame = group, symbols, symbols.frame
        self._columns: dict[str, Sequence[int]] = {}
        # Each cluster, with a key for the rows that its taps read.
        self._clusters: list[tuple[Hashable, _TapCluster]] = []
        self._names = Names()
        frame, parts = symbols.frame, [each.part for each in group]
        # The farthest that a tap may lie from the base of its cluster.
        self._near = array_of([_NEAR] * len(frame.rows) + [_NEAR * frame.pixel], _INT64)
        for n, axis in (frame.row_axes | {"x": frame.x}).items():
            scale = frame.pixel if n == "x" else 1
            self._columns[f"{n}_first"] = [x.starts[axis] * scale for x in parts]
            self._columns[f"{n}_end"] = [(x.starts[axis] + x.shape[axis]) * scale for x in parts]

    def form(self, name: str) -> Form:
        """Returns the formula's values, with a `table` of so many structs of these `members`."""
        symbols, (part, band, taps) = self._symbols, self._group[0]
        arrays = [x for x in part.parent.targets if isinstance(x, Access)]
        stores = tuple(self._store(results_name(at), x) for at, x in enumerate(arrays))
        order = in_asking_order(tap.source for tap in taps)
        alike = zip(*(each.taps for each in self._group), strict=True)
        asked = sorted(alike, key=lambda x: (order.index(x[0].source), row_of(x[0], self._frame)))
        writer = FormulaWriter(part, band, name, symbols)
        writer.addresses = {x[0]: self._tap_address(x) for x in asked}
        sources = [RowPointers(x.name, x.type, tuple(x.rows.values())) for _, x in self._clusters]
        rows = zip(*self._columns.values(), strict=True)
        buffer = Buffer.of_numbers([number for row in rows for number in row], _INT64)
        table = symbols.arrays.pointer(f"{name}_table", buffer, _INT64)
        form = Form(writer.form(sources), stores=stores)
        return Form(form, members=tuple(self._columns), table=table, boxes=len(self._group))

    def _member(self, name: str, values: Sequence[int] | Array) -> Index:
        """Adds a column with a value for each box, and returns the C that reads it."""
        self._columns[name] = list(values)
        return variable(f"box->{name}")

    def _store(self, name: str, access: Access) -> RowPointers:
        boxes = len(self._group)
        address = self._array_row(name, [access] * boxes, [access.view.offset] * boxes)
        return RowPointers(name, type_name(access.dtype), (address,))

    def _array_row(self, name: str, views: Sequence[Access], starts: Sequence[int] | Array) -> str:
        """Returns the C for the row at the pass's own coordinates, given a view for each box."""
        buffer = views[0].buffer
        stem = "constant" if buffer.space == "constant" else "input"
        pointer = self._symbols.arrays.pointer(stem, buffer, views[0].dtype)
        terms = [f"a->{pointer}", str(self._member(f"{name}_offset", starts))]
        for axis, n, index in self._symbols.coordinates():
            stride = self._member(f"{name}_{n}_stride", [x.view.axes[axis].stride for x in views])
            terms.append(f"{index} * {stride}")
        return " + ".join(terms)

    def _tap_address(self, taps: Sequence[Tap]) -> TapAddress:
        """Returns where a term is loaded, given its tap in each box."""
        frame, source = self._frame, taps[0].source
        if is_strided(source, frame):
            return self._address_in_array(taps)
        rows, along = self._symbols.rows_of(source), list[Index]()
        offsets = _in_rows([[x.offset[axis] for axis in (*frame.rows, frame.x)] for x in taps])
        if source.access and not frame.is_contiguous(source.access):
            # Such a row cannot be moved along by moving its pointer.
            at, offsets[:, -1] = taps[0].offset[frame.x], 0
            along = [at if abs(at) <= _NEAR else variable(self._symbols.size("shift", at))]
        offsets[:, -1] *= frame.pixel
        # Where they can, the largest box's offsets stay in the C, which shows what is aligned.
        bases = offsets - np.where(np.abs(offsets[0]) <= self._near, offsets[0], 0)
        cluster, line, pixels = self._cluster(source, taps[0], offsets, bases)
        shifts = [
            self._member(f"{cluster.name}_{n}_shift", column) if column.any() else 0
            for n, column in zip([*frame.row_axes, "x"], cluster.bases.T, strict=True)
        ]
        axes = zip(frame.row_axes, line, shifts, strict=False)
        at_row = [variable(n) + d + by for n, d, by in axes]
        cluster.rows.setdefault(line, rows.row(at_row) + (f" + {shifts[-1]}" if shifts[-1] else ""))
        return TapAddress(cluster.name, list(cluster.rows).index(line), sum(along, pixels))

    def _address_in_array(self, taps: Sequence[Tap]) -> TapAddress:
        """Returns where a term is loaded from an array that `is_strided`, by one offset a box."""
        frame = self._frame
        arrays = [tap.source.access for tap in taps if tap.source.access]
        strides = [[x.view.axes[a].stride for a in frame.leading_axes.values()] for x in arrays]
        starts = []
        for array, tap in zip(arrays, taps, strict=True):
            down = sum(tap.offset[axis] * array.view.axes[axis].stride for axis in frame.rows)
            starts.append(array.view.offset + down + tap.offset[frame.x] * frame.pixel)
        offsets = _in_rows([[0] * len(frame.rows) + [start] for start in starts])
        key = arrays[0].buffer, arrays[0].dtype, *map(tuple, strides)
        cluster, line, pixels = self._cluster(key, taps[0], offsets, offsets)
        cluster.rows[line] = self._array_row(cluster.name, arrays, cluster.bases[:, -1])
        return TapAddress(cluster.name, 0, pixels)

    def _cluster(
        self, key: Hashable, tap: Tap, offsets: Array, bases: Array
    ) -> tuple[_TapCluster, Offset, int]:
        """Returns a cluster near `offsets`, and how far from its base they are, in rows and pixels.

        If no cluster with this `key` is near enough, a new one is started at `bases`.
        """
        pixel = self._frame.pixel
        for cluster in (each for its_key, each in self._clusters if its_key == key):
            apart = offsets - cluster.bases
            is_near = (np.abs(apart[0]) <= self._near).all() and not apart[0, -1] % pixel
            if is_near and (apart == apart[0]).all():
                break
        else:
            name = self._names.of(pointers_stem(tap.source), object())
            cluster = _TapCluster(name, type_name(tap.dtype), bases)
            self._clusters.append((key, cluster))
        *line, elements = (offsets[0] - cluster.bases[0]).tolist()
        return cluster, tuple(line), elements // pixel


def _in_rows(rows: Sequence[Sequence[int]]) -> Array:
    return np.asarray(array_of([x for row in rows for x in row], _INT64, (len(rows), -1)))
