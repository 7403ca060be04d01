"""C expressions that load or store a vector of an access, given where its lanes lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sketch.cpu.emit.context import Context
from sketch.cpu.emit.expressions import type_name
from sketch.cpu.lanes import lane_pattern
from sketch.ir.stages import Access
from sketch.ir.view import View


@dataclass(frozen=True)
class Coordinate:
    """A C variable that counts through `axes` in row-major order."""

    name: str
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Position:
    """A vector of `n` elements, which start at the coordinates and run along the one `along`."""

    coordinates: tuple[Coordinate, ...]
    along: str | None
    # Whether that coordinate is always a multiple of the lane count.
    aligned: bool = False

    @staticmethod
    def of(along: str | None, aligned: bool, /, **axes: Sequence[int]) -> Position:
        return Position(tuple(Coordinate(n, tuple(a)) for n, a in axes.items()), along, aligned)

    @property
    def lane_axes(self) -> tuple[int, ...]:
        return next((c.axes for c in self.coordinates if c.name == self.along), ())


class Address:
    def __init__(self, access: Access, position: Position, context: Context) -> None:
        self._context, self._position = context, position
        self._ring = context.rings.get(access.buffer)
        self._view: View = self._ring.view if self._ring else access.view
        self._type = type_name(access.dtype)
        self._pointer = context.pointer(access.buffer, access.dtype)
        self._runs = self._view.runs(position.lane_axes)
        self._pattern = lane_pattern(self._runs, context.lanes, position.aligned)

    def load(self) -> str:
        kind, x = self._type, self._position.along or ""
        match self._pattern:
            case "contiguous":
                return f"load_{kind}({self._at(x)}, n)"
            case "broadcast":
                return f"broadcast_{kind}({self._at(x)})"
            case "strided":
                return f"LOAD_STRIDED({kind}, {self._at(x)}, {self._runs[-1].stride}, n)"
            case "scattered":
                return f"GATHER({kind}, {self._element()}, n)"
        # The lanes lie within one vector's reach: load that, and move them into place.
        lanes, last = self._context.lanes, self._runs[-1]
        period = last.length
        steps = range(period + lanes)
        if self._pattern == "repeating":
            start, count = self._at(None), str(period)
            indices = self._indices([step % period for step in steps], f"{x} % {period}")
        elif self._pattern in ("stretched", "interleaved"):
            start = f"{self._at(None)} + {x} / {period}"
            count = f"({x} % {period} + n + {period - 1}) / {period}"
            indices = self._indices([step // period for step in steps], f"{x} % {period}")
            if self._pattern == "interleaved":
                plane = self._indices([step % period for step in steps], f"{x} % {period}")
                planes = f"{start}, {period}, {last.stride}"
                return f"LOAD_INTERLEAVED({kind}, {planes}, {count}, {indices}, {plane})"
        else:
            assert last.table
            lowest = last.table.bounds(lanes)[0].tolist()
            low = f"{self._context.lookup('lowest', lowest)}[{x}]"
            start = f"{self._at(None)} + {low}"
            count = f"lesser(LANES, {max(last.table) + 1} - {low})"
            # Narrow lanes wrap, and the difference is right all the same.
            wanted = self._indices(last.table + last.table[-1:] * lanes, x)
            indices = f"{wanted} - splat_i{self._context.lane_bits}({low})"
        return f"permute_{kind}(load_{kind}({start}, {count}), {indices})"

    def store(self, value: str) -> str:
        if self._pattern == "contiguous" or not self._runs:
            count = "n" if self._runs else "1"
            return f"store_{self._type}({self._at(self._position.along)}, {value}, {count})"
        if self._pattern == "interleaved":
            planes = f"{self._at(None)}, {self._runs[-1].length}, {self._runs[-1].stride}"
            return f"STORE_INTERLEAVED({self._type}, {planes}, {self._position.along}, {value}, n)"
        return f"SCATTER({self._type}, {self._element()}, {value}, n)"

    def fetch(self, nbytes: int) -> str:
        """Starts to fetch what lies `nbytes` on. Empty where that would not help."""
        if self._pattern != "contiguous" or self._ring:
            return ""
        return f"FETCH_AHEAD({self._at(self._position.along)}, {nbytes})"

    def _indices(self, values: Sequence[int], start: str) -> str:
        dtype = np.dtype(f"int{self._context.lane_bits}")
        table = self._context.lookup("lanes", np.array(values).astype(dtype).tolist(), dtype)
        return f"load_{type_name(dtype)}({table} + {start}, LANES)"

    def _at(self, lane_index: str | None) -> str:
        offset = self._offset(lane_index)
        if offset == "0":
            return self._pointer
        return f"{self._pointer} + ({offset})" if " " in offset else f"{self._pointer} + {offset}"

    def _element(self) -> str:
        return f"{self._pointer}[{self._offset(f'({self._position.along} + lane)')}]"

    def _offset(self, lane_index: str | None) -> str:
        """In elements. With no `lane_index`, the lanes' own coordinate is left out."""
        terms = [str(self._view.offset)] if self._view.offset else []
        for coordinate in self._position.coordinates:
            index = lane_index if coordinate.name == self._position.along else coordinate.name
            if index and self._ring and coordinate.axes == (self._ring.axis,):
                index = f"{index} % {self._ring.rows}"
            runs = self._view.runs(coordinate.axes) if index else []
            for place, run in enumerate(runs):
                if run.stride == 0:
                    continue
                faster = math.prod(each.length for each in runs[place + 1 :])
                term = f"{index} / {faster}" if faster > 1 else f"{index}"
                term += f" % {run.length}" if place else ""
                if run.table:
                    term = f"{self._context.lookup('indices', run.table)}[{term}]"
                terms.append(term if run.stride == 1 else f"{term} * {run.stride}")
        return " + ".join(terms) or "0"
