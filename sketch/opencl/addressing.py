"""C expressions that load or store a vector of an access, given where its lanes lie."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from sketch.emit.expressions import type_name
from sketch.ir.graph import DType
from sketch.ir.index import Index, called, operand, unravel, variable
from sketch.ir.stages import Access, Lookup
from sketch.ir.table import Table
from sketch.ir.view import Axis, View
from sketch.opencl.budget import MOST_LANES
from sketch.opencl.formulas import Shifted

# A shorter run is seldom under a whole vector.
_SHORTEST_RUN = 8
_LANES = variable("LANE_NUMBERS")


@dataclass(frozen=True)
class Position:
    """A vector of `n` elements. Each coordinate counts through some axes, in row-major order."""

    coordinates: Mapping[str, Sequence[int]]
    # The lanes run along one coordinate from where it stands, or else some are given for each lane.
    along: str | None = None
    varying: Sequence[str] = ()
    # Whether `along` is always a multiple of the lane count.
    aligned: bool = True
    # C parameters besides.
    more: Sequence[str] = ()

    @property
    def parameters(self) -> list[str]:
        named = (f"place{'v' * (name in self.varying)} {name}" for name in self.coordinates)
        return [*named, "int n", *self.more]


def held_name(dtype: DType) -> str:
    """The type of a vector's lanes, and so of local memory."""
    return {"f16": "f32", "b8": "i8"}.get(name := type_name(dtype), name)


def held_bytes(dtype: DType) -> int:
    return int(held_name(dtype)[1:]) // 8


def coordinates_in(access: object, position: Position, in_lanes: bool) -> dict[str, Index]:
    """Of the first lane's element, or of every lane's as vectors."""
    found: dict[str, Index] = {}
    for name, axes in position.coordinates.items():
        at = variable(name) + _LANES if in_lanes and name == position.along else variable(name)
        if isinstance(access, Shifted) and axes:
            # Only the first of several axes is ever shifted.
            step, shift = access.steps[axes[0]], access.shift[axes[0]]
            pixel = math.prod(access.view.axes[axis].length for axis in axes[1:])
            if step > 1:
                at = at // pixel * (step * pixel) + at % pixel
            at = at * min(step, 1) + shift * pixel
        found[name] = at
    return found


def lane_step(access: object, position: Position) -> int:
    """From one lane's pixel to the next one's."""
    axes = position.coordinates.get(position.along or "")
    return access.steps[axes[0]] if isinstance(access, Shifted) and axes else 1


class Naming(Protocol):
    def table(self, table: Table) -> tuple[str, str]:
        """Its pointer and its type."""

    def stride(self, access: Access | None, coordinate: str, stride: int) -> Index: ...


class Address:
    """Of global memory, or with no `access` of numbers. `start` stands for the view's offset."""

    def __init__(
        self, view: View, start: Index, position: Position, naming: Naming, access: Access | None
    ) -> None:
        self._view, self._position, self._naming, self._access = view, position, naming, access
        self._start, self._type = start, type_name(access.dtype) if access else ""

    def offsets(self) -> str:
        """Of each lane's element, as a vector."""
        varies = self._lane_runs() or self._varies()
        return str(self._offset(True)) if varies else f"(placev)({self._offset(False)})"

    def load(self, base: str) -> str:
        if not (self._lane_runs() or self._varies()):
            return f"broadcast_{self._type}({self._first(base)})"
        even = {0: "broadcast_{}({})", 1: "load_{}({}, n)"}
        return self._either(even, base, f"gather_{self._type}({base}, {self.offsets()}, n)")

    def look_up(self, base: str, lookup: Lookup, indices: Sequence[str]) -> str:
        pairs = zip(indices, lookup.axes, strict=True)
        moves = (variable(f"to_places({index})") * axis.stride for index, axis in pairs)
        offsets = sum(moves, self._offset(True))
        return f"gather_{self._type}({base}, (placev)({offsets}), n)"

    def store(self, base: str, value: str, skipped: str = "") -> str:
        """`skipped` is C for a mask of the lanes to leave out."""
        offsets = f"({self.offsets()}) | {skipped}" if skipped else self.offsets()
        scatter = f"scatter_{self._type}({base}, {offsets}, {value}, n)"
        if skipped:
            return scatter
        if not (self._lane_runs() or self._varies()):
            return f"store_{self._type}({self._first(base)}, {value}, 1)"
        return self._either({1: f"store_{{}}({{}}, {value}, n)"}, base, scatter)

    def _either(self, even: Mapping[int, str], base: str, uneven: str) -> str:
        """`even` has the forms for lanes that lie some strides apart."""
        runs, position = self._lane_runs(), self._position
        if self._varies() or lane_step(self._access, position) > 1:
            return uneven
        length, stride, table = runs[-1]
        if table or stride not in even or (runs[1:] and length < _SHORTEST_RUN):
            return uneven
        text = even[stride].format(self._type, self._first(base))
        is_aligned = position.aligned and not isinstance(self._access, Shifted)
        if not runs[1:] or (is_aligned and length % MOST_LANES == 0):
            return text
        at = coordinates_in(self._access, position, False)[position.along or ""]
        return f"{operand(at)} % {length} + n <= {length} ? {text} : {uneven}"

    def _lane_runs(self) -> list[Axis]:
        """Empty if all the lanes along the coordinate have one element."""
        runs = self._view.runs(self._position.coordinates.get(self._position.along or "", ()))
        moves = lane_step(self._access, self._position) and any(run.stride for run in runs)
        return runs if moves else []

    def _varies(self) -> bool:
        axes = (a for name in self._position.varying for a in self._position.coordinates[name])
        return any(self._view.axes[axis].stride for axis in axes)

    def _first(self, base: str) -> str:
        offset = self._offset(False)
        return base if offset == 0 else f"&{base}[{offset}]"

    def _offset(self, in_lanes: bool) -> Index:
        position, offset = self._position, self._start
        for name, at in coordinates_in(self._access, position, in_lanes).items():
            runs = self._view.runs(position.coordinates[name])
            is_vector = name in position.varying or (
                in_lanes and name == position.along and bool(self._lane_runs())
            )
            for run, place in zip(runs, unravel(at, [run.length for run in runs]), strict=True):
                if run.table and run.stride:
                    table, kind = self._naming.table(run.table)
                    gathered = f"to_places(gather_{kind}({table}, {{}}, n))"
                    place = called(gathered if is_vector else table + "[{}]", place)
                offset += place * self._naming.stride(self._access, name, run.stride)
        return offset
