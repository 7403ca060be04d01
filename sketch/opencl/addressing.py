"""Writes the C that loads or stores one vector of an access in global memory.

Lanes that lie side by side take one vector load, lanes that share an element take a broadcast, and
all others take a gather.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from sketch.emit.expressions import type_name
from sketch.ir.graph import DType
from sketch.ir.index import Index, called, operand, unravel, variable
from sketch.ir.stages import Access, Lookup, Offsets
from sketch.ir.table import Table
from sketch.opencl.budget import MOST_LANES
from sketch.opencl.formulas import Shifted

# A vector seldom lies within a shorter run of evenly spaced elements, so that is not tested for.
_SHORTEST_RUN = 8
_LANES = variable("LANE_NUMBERS")
# A term that has a view.
Viewed = Access | Offsets


@dataclass(frozen=True)
class VectorPosition:
    """How a hole is told which elements its vector of `n` lanes has.

    Each coordinate is a parameter of the hole, and counts through some of the formula's axes in
    row-major order. With `{"plane": (0, 1), "x": (2,)}` along `"x"`, the lanes are elements x to
    x + n - 1 of one row.
    """

    coordinates: Mapping[str, Sequence[int]]
    # The coordinate that grows by one from each lane to the next, if there is one.
    along: str | None = None
    # The coordinates that are passed as vectors, with a value for each lane.
    varying: Sequence[str] = ()
    # Whether `along` is always a multiple of the lane count.
    aligned: bool = True

    @property
    def parameters(self) -> dict[str, str]:
        """The C type of each parameter, by its name."""
        types = {name: "idxv" if name in self.varying else "idx" for name in self.coordinates}
        return types | {"n": "int"}

    @property
    def lane_axes(self) -> Sequence[int]:
        """The axes that `along` counts through."""
        return self.coordinates[self.along] if self.along else ()

    def coordinates_in(self, access: Viewed, each_lane: bool = False) -> dict[str, Index]:
        """Returns the coordinates of the element that the first lane reads, with any shift applied.

        With `each_lane`, the coordinate `along` is a vector with every lane's value.
        """
        found: dict[str, Index] = {}
        for name, axes in self.coordinates.items():
            at = variable(name) + _LANES if each_lane and name == self.along else variable(name)
            if isinstance(access, Shifted) and axes:
                # Only the first of several axes is ever shifted. The others are a pixel's channels.
                step, shift = access.steps[axes[0]], access.shift[axes[0]]
                pixel = math.prod(access.view.axes[axis].length for axis in axes[1:])
                if step > 1:
                    at = at // pixel * (step * pixel) + at % pixel
                at = at * min(step, 1) + shift * pixel
            found[name] = at
        return found

    def lane_step(self, access: Viewed) -> int:
        """Returns how many pixels `access` moves on for each pixel that the lanes move on."""
        axes = self.lane_axes
        return access.steps[axes[0]] if isinstance(access, Shifted) and axes else 1


def lane_type(dtype: DType) -> str:
    """Returns the C type of one lane of a vector of `dtype`. Local memory holds that type too."""
    return {"f16": "f32", "b8": "i8"}.get(name := type_name(dtype), name)


def bytes_per_lane(dtype: DType) -> int:
    """Returns the size of `lane_type(dtype)`."""
    return int(lane_type(dtype)[1:]) // 8


class AddressNames(Protocol):
    """Gives C names to the tables and strides that an address is made of."""

    def table(self, table: Table) -> tuple[str, str]:
        """Returns the C for a pointer to a table of indices, and the type of its entries."""

    def stride(self, term: Viewed, coordinate: str, stride: int) -> Index:
        """Returns the stride as a number, or as the name of a macro."""


class GlobalAddress:
    """Where the lanes at `position` lie in the view of `term`.

    `start` stands for the view's offset, which a kernel may get at run time. An `Offsets` has
    nothing to load or store, so only its offsets are of use.
    """

    def __init__(
        self, term: Viewed, start: Index, position: VectorPosition, names: AddressNames
    ) -> None:
        self._term, self._position, self._names, view = term, position, names, term.view
        self._start, self._type = start, type_name(term.dtype)
        # The evenly spaced runs that the lanes go through. Empty if they stay on one element.
        runs = view.runs(position.lane_axes)
        moves = position.lane_step(term) and any(run.stride for run in runs)
        self._lane_runs = runs if moves else []
        varying = (axis for name in position.varying for axis in position.coordinates[name])
        # Whether a coordinate that is passed as a vector matters to this view.
        self._varies = any(view.axes[axis].stride for axis in varying)
        self._is_one_element = not (self._lane_runs or self._varies)

    def offsets(self) -> str:
        """Returns the C for a vector with the offset of each lane's element."""
        return f"(idxv)({self.offset()})" if self._is_one_element else str(self.offset(True))

    def load(self, base: str) -> str:
        """Returns the C that loads the vector from the pointer `base`."""
        if self._is_one_element:
            return f"broadcast_{self._type}({self._first(base)})"
        by_stride = {0: "broadcast_{}({})", 1: "load_{}({}, n)"}
        return self._quickest(by_stride, base, f"gather_{self._type}({base}, {self.offsets()}, n)")

    def look_up(self, base: str, lookup: Lookup, indices: Sequence[str]) -> str:
        """Returns the C that gathers at computed indices, one vector for each of `lookup.axes`."""
        pairs = zip(indices, lookup.axes, strict=True)
        moves = (variable(f"to_indices({index})") * axis.stride for index, axis in pairs)
        return f"gather_{self._type}({base}, (idxv)({sum(moves, self.offset(True))}), n)"

    def store(self, base: str, value: str, skipped: str = "") -> str:
        """Returns the C that stores `value`. `skipped` is C for a mask of lanes to leave out."""
        if skipped:
            return f"scatter_{self._type}({base}, ({self.offsets()}) | {skipped}, {value}, n)"
        if self._is_one_element:
            return f"store_{self._type}({self._first(base)}, {value}, 1)"
        scatter = f"scatter_{self._type}({base}, {self.offsets()}, {value}, n)"
        return self._quickest({1: f"store_{{}}({{}}, {value}, n)"}, base, scatter)

    def _quickest(self, by_stride: Mapping[int, str], base: str, general: str) -> str:
        """Returns the form for the lanes' stride if there is one, and else `general`.

        A form takes the type and the first lane's pointer. Where a vector may cross from one run
        into the next, the C chooses between the two at run time.
        """
        position = self._position
        if self._varies or position.lane_step(self._term) > 1:
            return general
        *slower, (length, stride, table) = self._lane_runs
        if table or stride not in by_stride or (slower and length < _SHORTEST_RUN):
            return general
        quick = by_stride[stride].format(self._type, self._first(base))
        is_aligned = position.aligned and not isinstance(self._term, Shifted)
        if not slower or (is_aligned and length % MOST_LANES == 0):
            return quick
        at = position.coordinates_in(self._term)[position.along or ""]
        return f"{operand(at)} % {length} + n <= {length} ? {quick} : {general}"

    def _first(self, base: str) -> str:
        offset = self.offset()
        return base if offset == 0 else f"&{base}[{offset}]"

    def offset(self, each_lane: bool = False) -> Index:
        """Returns the first lane's offset. With `each_lane` it is a vector, if the lanes differ."""
        position, offset = self._position, self._start
        for name, at in position.coordinates_in(self._term, each_lane).items():
            runs = self._term.view.runs(position.coordinates[name])
            is_vector = name in position.varying or (
                each_lane and name == position.along and bool(self._lane_runs)
            )
            for run, index in zip(runs, unravel(at, [run.length for run in runs]), strict=True):
                if run.table and run.stride:
                    table, kind = self._names.table(run.table)
                    gathered = f"to_indices(gather_{kind}({table}, {{}}, n))"
                    index = called(gathered if is_vector else table + "[{}]", index)
                offset += index * self._names.stride(self._term, name, run.stride)
        return offset
