"""C expressions that load or store a vector of an access, given where its lanes lie."""

from collections.abc import Sequence

import numpy as np

from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.emit.expressions import type_name
from sketch.cpu.lanes import channel_offsets, lane_pattern, pixel_reach
from sketch.cpu.schedule.holes import Position
from sketch.ir.index import Index, entry, unravel, unsigned, variable
from sketch.ir.stages import Access


class Address:
    """`row` is C for a pointer and a position along it, where the caller has found the row."""

    def __init__(
        self,
        access: Access,
        stem: str,
        position: Position,
        arrays: Arrays,
        row: tuple[str, Index] | None = None,
    ) -> None:
        self.name = arrays.pointer(stem, access.buffer, access.dtype)
        self._arrays, self._position = arrays, position
        self._ring = arrays.rings.get(access.buffer)
        self._view = self._ring.view if self._ring else access.view
        self._type = type_name(access.dtype)
        self._base, self._x = row or (
            f"a->{self.name}",
            variable(position.along) if position.along else 0,
        )
        self._runs = self._view.runs(dict(position.coordinates).get(position.along or "", ()))
        self._pattern = lane_pattern(self._runs, arrays.lanes, position.aligned)

    def load(self) -> str:
        kind, x = self._type, self._x
        match self._pattern:
            case "contiguous":
                return f"load_{kind}({self._at(x)}, n)"
            case "broadcast":
                return f"broadcast_{kind}({self._at(x)})"
            case "strided":
                return f"LOAD_STRIDED({kind}, {self._at(x)}, {self._runs[-1].stride}, n)"
            case "scattered":
                return f"GATHER({kind}, {self._element()}, n)"
        # The lanes lie within a few vectors' reach: load those, and move them into place.
        lanes, last = self._arrays.lanes, self._runs[-1]
        if self._pattern == "nearby" and last.table:
            lowest = self._arrays.table(f"{self.name}_lowest", last.table.bounds(lanes)[0].tolist())
            low = entry(lowest, x)
            left = max(last.table) + 1 - low
            loaded = f"load_{kind}({self._at(None, low)}, lesser(LANES, {left}))"
            # Narrow lanes wrap, and the difference is right all the same.
            wanted = self._indices(last.table + last.table[-1:] * lanes, x)
            return f"permute_{kind}({loaded}, {wanted} - splat_i{self._arrays.lane_bits}({low}))"
        period = last.length
        pixel, channel, steps = unsigned(x) // period, unsigned(x) % period, range(period + lanes)
        further = (channel + variable("n", 1, lanes) - 1) // period
        if self._pattern == "interleaved":
            pixels = self._indices([step // period for step in steps], channel)
            channels = self._indices([step % period for step in steps], channel)
            first = f"{self._at(None, pixel)}, {self._planes()}"
            return f"LOAD_INTERLEAVED({kind}, {first}, {further + 1}, {pixels}, {channels})"
        pitch, offsets = self._runs[0].stride, channel_offsets(last)
        places = [step // period * pitch + offsets[step % period] - min(offsets) for step in steps]
        start, span = self._at(None, pixel * pitch + min(offsets)), max(offsets) - min(offsets) + 1
        count, indices = further * pitch + span, self._indices(places, channel)
        if (pieces := -(-pixel_reach(self._runs, lanes) // lanes)) == 1:
            return f"permute_{kind}(load_{kind}({start}, {count}), {indices})"
        # Saying so lets the compiler see that a full vector's loads are whole.
        is_whole = "n == LANES" if (lanes - 1) // period * pitch + span >= lanes else "0"
        return f"LOAD_PIXELS({kind}, {start}, {count}, {is_whole}, {pieces}, {indices})"

    def store(self, value: str) -> str:
        kind, x = self._type, self._x
        if self._pattern == "contiguous" or not self._runs:
            return f"store_{kind}({self._at(x)}, {value}, {'n' if self._runs else 1})"
        if self._pattern == "interleaved":
            return f"STORE_INTERLEAVED({kind}, {self._at(None)}, {self._planes()}, {x}, {value}, n)"
        return f"SCATTER({kind}, {self._element()}, {value}, n)"

    def fetch(self, nbytes: int) -> str:
        """Starts to fetch what lies `nbytes` on. Empty where that would not help."""
        helps = self._pattern == "contiguous" and not self._ring
        return f"FETCH_AHEAD({self._at(self._x)}, {nbytes})" if helps else ""

    def _planes(self) -> str:
        planes = self._runs[-1]
        return f"{planes.length}, {self._arrays.stride(self.name, 'plane', planes.stride)}"

    def _indices(self, values: Sequence[int], start: Index) -> str:
        dtype = np.dtype(f"int{self._arrays.lane_bits}")
        table = self._arrays.table(f"{self.name}_lanes", values, dtype)
        return f"load_{type_name(dtype)}({table} + {start}, LANES)"

    def _at(self, x: Index | None, more: Index = 0) -> str:
        offset = self._offset(x) + more
        return self._base if offset == 0 else f"&{self._base}[{offset}]"

    def _element(self) -> str:
        return f"{self._base}[{self._offset(self._x + variable('lane'))}]"

    def _offset(self, x: Index | None) -> Index:
        """In elements, with `x` for the lanes' own coordinate. None leaves that out."""
        offset: Index = self._view.offset
        for name, axes in self._position.coordinates:
            index = variable(f"line.{name}" if name in self._position.line else name)
            if name == self._position.along:
                if x is None:
                    continue
                index = x
            if self._ring and axes == (self._ring.axis,):
                index = unsigned(index) % self._ring.rows
            runs = self._view.runs(axes)
            places = unravel(unsigned(index) if runs[1:] else index, [run.length for run in runs])
            for run, place in zip(runs, places, strict=True):
                if run.table:
                    place = entry(self._arrays.table(f"{self.name}_indices", run.table), place)
                if run.stride:
                    offset += place * self._arrays.stride(self.name, name, run.stride)
        return offset
