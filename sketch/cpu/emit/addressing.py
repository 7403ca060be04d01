"""Writes the C that loads or stores one vector of an access, given where its lanes lie."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.lanes import channel_offsets, lane_pattern, pixel_reach
from sketch.cpu.schedule.drivers import Ring
from sketch.cpu.schedule.holes import Position
from sketch.cpu.schedule.sizes import Form
from sketch.emit.expressions import type_name
from sketch.ir.index import Index, called, entry, unsigned, variable
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Lookup, Offsets
from sketch.ir.view import View
from sketch.symbolic import FEW, max, min


class _Lanes:
    """Works out where the lanes of a vector lie in `view`, at one position of a hole.

    Its strides and tables are named after `name`. In a `ring`, the row is taken modulo the rows
    that the ring holds.
    """

    def __init__(
        self, view: View, name: str, position: Position, arrays: Arrays, ring: Ring | None = None
    ) -> None:
        self.name, self._view, self._position = name, view, position
        self._arrays, self._ring = arrays, ring
        self._runs = view.runs(position.lane_axes)
        # The coordinate that the lanes run along, or 0 if they all hold one element.
        self._x = variable(position.along) if position.along else 0

    def offset(self, x: Index | None) -> Index:
        """Returns the offset in elements at `x` along the lanes. None leaves that axis out."""
        arrays, stem, position, ring = self._arrays, self.name, self._position, self._ring
        offset = arrays.offset(f"{stem}_offset", self._view.offset)
        for name, axes in position.coordinates:
            index = variable(f"line.{name}" if name in position.line else name)
            if name == position.along:
                if x is None:
                    continue
                index = x
            if ring and axes == (ring.axis,):
                slots = arrays.name_of_size(f"{stem}_slots", ring.rows) if ring.varies else ""
                _, index = arrays.size.unravel(index, [("", 1), (slots, ring.rows)], True)
            runs = self._view.runs(axes)
            lengths = [("", run.length) for run in runs]
            for at, (length, _, _) in enumerate(runs):
                if at and length > FEW:
                    lengths[at] = arrays.name_of_size(f"{stem}_{name}_length", length), length
            places = arrays.size.unravel(index, lengths, is_unsigned=True)
            for run, place in zip(runs, places, strict=True):
                if run.table:
                    table = arrays.table(f"{stem}_indices", run.table, varies=run.length > FEW)
                    place = entry(table, place)
                if run.stride:
                    offset += place * arrays.stride(stem, name, run.stride)
        return offset

    def lane_offset(self) -> Index:
        """Returns the offset of one `lane`, for the macros that loop over the lanes."""
        return self.offset(self._x + variable("lane"))

    def offset_vectors(self) -> list[str] | None:
        """Returns vectors that add up to the offset of each lane, or None if no few do."""
        arrays, runs, x = self._arrays, self._runs, self._x
        if (step := self._step()) is not None:
            first = self.offset(x)
            lane_step = _in_lanes(arrays.varying(f"{self.name}_lane_step", step))
            more = _multiples(["lane_numbers()"], [lane_step])
        elif len(runs) == 2 and runs[1].length <= arrays.lanes and not runs[0].table:
            period, places, first = runs[1].length, self._pixel_offsets(), self.offset(None)
            first += unsigned(x) // period * arrays.varying(f"{self.name}_pitch", runs[0].stride)
            varies = max(map(abs, places)) > FEW * len(places)
            more = [self._indices(places, unsigned(x) % period, varies)]
        else:
            return None
        return more if first == 0 else [f"splat_i{arrays.lane_bits}({first})", *more]

    def _step(self) -> int | None:
        """Returns the distance between the elements of neighbouring lanes, or None if it varies."""
        if not (runs := self._runs):
            return 0
        fills_vectors = self._position.aligned and runs[-1].length % self._arrays.lanes == 0
        return runs[-1].stride if (len(runs) == 1 or fills_vectors) and not runs[-1].table else None

    def _pixel_offsets(self) -> list[int]:
        """Returns the offsets of a row's first elements, enough for a vector from any channel."""
        pixels, channels = self._runs
        offsets, period = channel_offsets(channels), channels.length
        steps = range(period + self._arrays.lanes)
        return [at // period * pixels.stride + offsets[at % period] for at in steps]

    def _indices(self, values: Sequence[int], start: Index, varies: bool = False) -> str:
        """Returns the C that loads a vector from a table of `values`, from `start` on."""
        dtype = np.dtype(f"int{self._arrays.lane_bits}")
        table = self._arrays.table(f"{self.name}_lanes", values, dtype, varies)
        return f"load_{type_name(dtype)}({table} + {start}, LANES)"


class Address(_Lanes):
    """One access at one position of a hole, with the C to load, store or prefetch it there.

    The buffer's pointer is named after `stem`, unless it has a name already.
    """

    def __init__(self, access: Access, stem: str, position: Position, arrays: Arrays) -> None:
        name = arrays.pointer(stem, access.buffer, access.dtype)
        ring = arrays.rings.get(access.buffer)
        super().__init__((ring and ring.view) or access.view, name, position, arrays, ring)
        self._type, self._base = type_name(access.dtype), f"a->{name}"
        self._pattern = lane_pattern(self._runs, arrays.lanes, position.aligned)

    def in_row(self, row: str, x: Index) -> Self:
        """Moves it to `x` in a row that the caller has found, and to which the C `row` points."""
        self._base, self._x = row, x
        return self

    def load(self) -> str:
        """Returns the C that loads `n` lanes, in the quickest way that their pattern allows."""
        kind, x = self._type, self._x
        match self._pattern:
            case "contiguous":
                return f"load_{kind}({self._at(x)}, n)"
            case "broadcast":
                return f"broadcast_{kind}({self._at(x)})"
            case "strided":
                return f"LOAD_STRIDED({kind}, {self._at(x)}, {self._runs[-1].stride}, n)"
            case "reversed":
                return f"LOAD_REVERSED({kind}, {self._at(x)}, n)"
            case "scattered":
                return f"GATHER({kind}, {self._element()}, n)"
        # The lanes lie within a few vectors' reach: load those, and move them into place.
        lanes, last = self._arrays.lanes, self._runs[-1]
        if self._pattern == "nearby" and last.table:
            lowest = last.table.bounds(lanes)[0]
            low = entry(self._arrays.table(f"{self.name}_lowest", lowest, varies=True), x)
            left = self._arrays.varying(f"{self.name}_end", max(last.table) + 1) - low
            loaded = f"load_{kind}({self._at(None, low)}, lesser(LANES, {left}))"
            # Narrow lanes wrap, and the difference is right all the same.
            padded = last.table + last.table[-1:] * lanes
            wanted = self._indices(padded, x, varies=True)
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
        places = [place - min(offsets) for place in self._pixel_offsets()]
        indices, span = self._indices(places, channel), max(offsets) - min(offsets) + 1
        if pitch < 0:
            # The last pixel lies first.
            pixel, pitch = (pixel + further) * -1, -pitch
            indices += f" + splat_i{self._arrays.lane_bits}({further * pitch})"
        start, count = self._at(None, pixel * pitch + min(offsets)), further * pitch + span
        if (pieces := ceil_div(pixel_reach(self._runs, lanes), lanes)) == 1:
            return f"permute_{kind}(load_{kind}({start}, {count}), {indices})"
        # Spelling this out lets the compiler see that a full vector needs no partial load.
        is_whole = "n == LANES" if (lanes - 1) // period * pitch + span >= lanes else "0"
        return f"LOAD_PIXELS({kind}, {start}, {count}, {is_whole}, {pieces}, {indices})"

    def look_up(self, lookup: Lookup, indices: Sequence[str], is_shared: bool) -> str:
        """Returns the C that loads `n` lanes at computed indices.

        `indices` has a vector for each axis of `lookup`. With `is_shared`, all the lanes of each
        are equal, and one ordinary load serves.
        """
        kind, arrays, name = self._type, self._arrays, self.name
        numbered = enumerate(lookup.axes)
        strides = [arrays.varying(f"{name}_{i}_stride", axis.stride) for i, axis in numbered]

        def move_by(lane: str) -> None:
            moves = _multiples([f"(int64_t){index}[{lane}]" for index in indices], strides)
            self._base = f"({' + '.join([self._base, *moves])})"

        if is_shared or not any(strides):
            move_by("0")
            return self.load()
        if (self._step(), strides) == (0, [1]) and lookup.axes[0].length <= arrays.lanes:
            length = arrays.varying(f"{name}_length", lookup.axes[0].length)
            table = f"load_{kind}({self._at(self._x)}, n ? {length} : 0)"
            return f"permute_{kind}({table}, {indices[0]})"
        places = self.offset_vectors()
        if places is not None and 4 <= lookup.buffer.nbytes < 2 ** (arrays.lane_bits - 1):
            offsets = " + ".join(_multiples(indices, list(map(_in_lanes, strides))) + places)
            size = arrays.varying(f"{name}_size", lookup.buffer.size)
            return f"gather_{kind}({self._base}, {size}, {offsets}, n)"
        move_by("lane")
        return f"GATHER({kind}, {self._element()}, n)"

    def takes(self, channels: int) -> bool:
        """Returns whether one store here can interleave so many vectors, one for each channel."""
        return channels == 1 or (self._pattern == "strided" and self._runs[-1].stride == channels)

    def store(self, value: str, *other_channels: str) -> str:
        """Returns the C that stores `n` lanes of `value`, interleaved with any `other_channels`."""
        kind, x = self._type, self._x
        if other_channels:
            return f"STORE_WOVEN({kind}, {self._at(x)}, n, {', '.join([value, *other_channels])})"
        if self._pattern == "contiguous" or not self._runs:
            return f"store_{kind}({self._at(x)}, {value}, {'n' if self._runs else 1})"
        if self._pattern == "interleaved":
            return f"STORE_INTERLEAVED({kind}, {self._at(None)}, {self._planes()}, {x}, {value}, n)"
        return f"SCATTER({kind}, {self._element()}, {value}, n)"

    def fetch(self, nbytes: int) -> str:
        """Returns the C that prefetches what lies `nbytes` on, or "" where that would not help."""
        if self._pattern != "contiguous" or self._ring:
            return ""
        ahead = self._arrays.varying(f"{self.name}_ahead", nbytes)
        return f"FETCH_AHEAD({self._at(self._x)}, {ahead})"

    def parts(self, axes: Sequence[Sequence[int]]) -> Form:
        """Returns the C for its type, pointer and offset, and its stride along each of `axes`."""
        steps = (self._view.axes[each[0]].stride if each else 0 for each in axes)
        strides = tuple(self._arrays.stride(self.name, f"axis{k}", x) for k, x in enumerate(steps))
        form = Form(type=self._type, pointer=self._base, offset=self.offset(None), strides=strides)
        return Form(form, start=self._at(None))

    def _planes(self) -> str:
        planes = self._runs[-1]
        return f"{planes.length}, {self._arrays.stride(self.name, 'plane', planes.stride)}"

    def _at(self, x: Index | None, more: Index = 0) -> str:
        """Returns a pointer to the element at `x` along the lanes, moved on by `more`."""
        offset = self.offset(x) + more
        return self._base if offset == 0 else f"&{self._base}[{offset}]"

    def _element(self) -> str:
        return f"{self._base}[{self.lane_offset()}]"


def offsets_vector(term: Offsets, position: Position, arrays: Arrays) -> str:
    """Returns the C for a vector of the offsets that the lanes reach in `term.view`."""
    kind, lanes = type_name(term.dtype), _Lanes(term.view, "place", position, arrays)
    if (places := lanes.offset_vectors()) is not None:
        return " + ".join(places) or f"splat_{kind}(0)"
    return f"GATHER({kind}, {lanes.lane_offset()}, n)"


def _in_lanes(factor: Index) -> Index:
    """Returns `factor` in a type that a vector can be multiplied by."""
    return factor if isinstance(factor, int) else called("LANE_OF({})", factor)


def _multiples(values: Sequence[str], factors: Sequence[Index]) -> list[str]:
    """Returns the C for each value times its factor, less those whose factor is zero."""
    pairs = zip(values, factors, strict=True)
    return [value if by == 1 else f"{value} * {by}" for value, by in pairs if by != 0]
