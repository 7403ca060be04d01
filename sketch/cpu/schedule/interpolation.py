"""Schedules interpolation at computed positions: zooms, warps and `map_coordinates`."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.lanes import interpolation_method
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import BYTE, Dimension, Setting, StageSchedule
from sketch.cpu.schedule.holes import DirectAccess, Hole, Position, Prefetch
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.emit.expressions import type_name
from sketch.emit.splines import axis_names, spline_values
from sketch.ir.graph import DType
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access, Buffer, Offsets, Stage
from sketch.symbolic import FEW, max, min, pinned

# The most bytes that are copied at once.
_LONGEST_RUN = 32
# A sum over this many vectors of taps is written out.
_UNROLLED_TAPS = 16
# A shorter row of points would not fill a vector.
_SHORTEST_ROW = 16
# The vectors of pixels that a gathering kernel has room for, as a power of two.
_SLOTS = 1 << (2 * machine.GATHERING_LAG).bit_length()


@dataclass(frozen=True)
class InterpolationSchedule(StageSchedule):
    """The schedule of an `Interpolate`. Its template is named after its `method`."""

    method: str
    # For the method "gathering".
    runs: "Runs | None"

    def form(self, size: SizeTable) -> Form:
        stage, anchor, axes = self.stage, self.stage.interpolation, []
        for each, name in zip(anchor.axes, axis_names(anchor), strict=True):
            own, held = size.within(f"{name}_"), stage.prologue.shape[each.axis]
            axis = Form(own.form(held=held, first=each.first), name=name)
            axis["start"] = own.signed("start", each.start)
            axis["length"] = own.signed("length", each.start + held + each.after)
            if self.runs is not None:
                # At order 0, a position that rounds to the first or last element may lie outside.
                ahead, behind = (0, anchor.order) if anchor.order else (1, 1)
                behind += self.runs.spare_pixels if name == "x" else 0
                axis["plain_first"] = own.signed("plain_first", each.start + ahead)
                axis["plain_count"] = own.signed("plain_count", held - ahead - behind)
            axes.append(axis)
        form = Form(spline_values(stage), axes=tuple(axes))
        taps, width = anchor.order + 1, 1
        if self.method != "channels":
            form["channels"] = pinned(stage.extent(stage.inner))
        if self.method == "separable":
            form |= {"held_type": type_name(self._held_type), "capacity": machine.SUMMED_ROW}
        if self.runs is not None:
            fraction = (
                type_name(stage.prologue.dtypes[0]) if anchor.order else f"f{stage.lane_bits}"
            )
            form |= self.runs._asdict() | {"fraction": fraction}
            del form["spare_pixels"]
            form["has_narrow_lanes"], width = stage.lane_bits == 32, taps * form["channels"]
            form |= {"lag": machine.GATHERING_LAG, "slots": _SLOTS}
            form |= {"fetches": self._fetches, "rows_ahead": machine.WARP_ROWS_AHEAD}
            copies = self.runs.runs * (taps if len(axes) > 1 else 1)
            form["copied_together"] = 1 << (machine.UNROLLED_COPIES // copies).bit_length() >> 1
        loops = (n for n in range(2, len(axes) + 1) if width * taps**n <= _UNROLLED_TAPS)
        return Form(form, unrolled=max([1, *loops]))

    @property
    def _fetches(self) -> int:
        """How many cache lines a vector of pixels asks for ahead of time."""
        stage, lanes = self.stage, self.setting.lanes
        if min(len(stage.interpolation.axes), len(stage.spatial)) < 2:
            return 0
        return min(lanes, ceil_div(lanes * _pixel_bytes(stage), machine.WARP_BYTES_PER_FETCH))

    @property
    def _held_type(self) -> DType:
        """The type of the summed row, whose elements lie in memory as they do in a vector."""
        dtype = self.stage.prologue.dtypes[0]
        if dtype.kind == "f":
            return np.promote_types(dtype, "float32")
        return np.dtype(f"int{self.stage.lane_bits}")

    def memory(self) -> dict[str, Buffer]:
        anchor, lanes = self.stage.interpolation, self.setting.lanes
        taps, count = anchor.order + 1, len(anchor.axes)
        if self.runs is not None:
            vectors = taps ** (count - 1) * self.runs.runs * self.runs.words + count + 2
            return {
                "slots": base.scratch(BYTE, _SLOTS * vectors * self.setting.target.vector_bytes)
            }
        if self.method != "separable":
            return {}
        vectors = machine.SEPARABLE_PIECE // lanes
        each = vectors * self.setting.target.vector_bytes
        return {
            "recipes": base.scratch(BYTE, (1 + taps) * each),
            "bases": base.scratch(np.dtype("int64"), vectors),
            # Whole vectors are stored and picked from past its end.
            "sums": base.scratch(self._held_type, machine.SUMMED_ROW + 5 * lanes),
            "taps_along_x": base.scratch(BYTE, (4 + 3 * taps) * each),
        }

    def direct(self) -> dict[str, DirectAccess]:
        stage, found = self.stage, {}
        if stage.table is not None:
            found["table"] = DirectAccess(stage.table, Position.of({}, None, False))
        if self.method == "gathering":
            axes = (*((axis,) for axis in stage.spatial), stage.inner)
            plane = Position.of({}, None, False, outer=stage.outer)
            found["image"] = DirectAccess(stage.images[0], plane, axes)
        return found


class Runs(NamedTuple):
    """How a pixel's taps along the last axis, with their channels, are copied from the image.

    They are so many `runs` of so many `bytes`, and each is given the room of so many `words`.
    """

    # Whether the runs lie one after another in the image. Otherwise each is one element.
    is_one_piece: bool
    runs: int
    bytes: int
    words: int
    # How many more pixels the last run reaches into.
    spare_pixels: int = 0


def _pixel_bytes(stage: Stage) -> int:
    channels: int = pinned(stage.extent(stage.inner))
    return channels * stage.images[0].dtype.itemsize


def _runs_of(stage: Stage) -> Runs:
    (image,), order = stage.images, stage.interpolation.order
    channels, each, word = (
        pinned(stage.extent(stage.inner)),
        image.dtype.itemsize,
        stage.lane_bits // 8,
    )
    along = image.view.axes[stage.spatial[-1]].stride
    across = image.view.axes[stage.inner[0]].stride if stage.inner else 0
    if not (0 < along <= FEW and 0 <= across <= FEW):
        return Runs(False, (order + 1) * channels, each, 1)
    needed = pinned(along * order + across * (channels - 1) + 1) * each
    size = min(1 << (needed - 1).bit_length(), _LONGEST_RUN)
    runs = ceil_div(needed, size)
    spare = ceil_div(runs * size - needed, along * each)
    return Runs(True, runs, size, ceil_div(size, word), spare)


def schedule_interpolation(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of an `Interpolate`, whose tiles change no bit."""
    anchor, method, lanes = stage.interpolation, interpolation_method(stage), setting.lanes
    pairs = zip(axis_names(anchor), stage.spatial, strict=True)
    of_image: dict[str, tuple[int, ...]] = {name: (axis,) for name, axis in pairs}
    # The results' rows may take in several axes, but the image's taps have an index on each.
    named = dict(of_image)
    along = named.pop("x")
    if anchor.positions == "given":
        along = _axes_of_points(stage)
        named = {"y": stage.spatial[: -len(along)]}
    line, row, inner = {"outer": stage.outer, **named}, (*along, *stage.inner), stage.inner
    nowhere, pixels = Position.of({}, None, False), Position.of(line, "x", False, x=along)
    holes: list[Hole | Prefetch] = [Hole("fill", nowhere, stage.weights.only(0))]
    for result, name in enumerate(axis_names(anchor) if stage.table is None else (), 1):
        holes.append(Hole(f"coordinate_{name}", pixels, stage.weights.only(result)))

    lengths = {name: stage.extent(axes) for name, axes in line.items()}
    if method == "separable":
        load = finish = Position.of({}, "x", False, **line, x=row)
        dimensions = _separable_tiles(lengths, stage.extent(row), lanes)
    elif method == "channels":
        load = Position.of({}, "c", False, outer=stage.outer, **of_image, c=inner)
        finish = Position.of(line, "c", False, x=along, c=inner)
        part = min(stage.extent(inner), machine.SUMMED_ROW)
        side = max(lanes, round_up(machine.WARP_ELEMENTS // part, lanes))
        dimensions = _warp_tiles(lengths, stage.extent(along), side, lanes)
        dimensions.append(Dimension("c", stage.extent(inner), part, spans=True, varies=True))
    else:
        load = Position.of({}, None, False, outer=stage.outer, c=inner)
        finish = Position.of(line, "x", False, x=row)
        is_narrow = stage.table is not None and bool(named) and _pixel_bytes(stage) == 1
        side = machine.BYTE_WARP_COLUMNS if is_narrow else machine.WARP_COLUMNS
        dimensions = _warp_tiles(lengths, stage.extent(along), side, lanes)
    given = tuple(stage.images) if method == "gathering" else ()
    holes.append(Hole("load", load, stage.prologue, given=given))
    holes.append(Hole("finish", finish, stage.epilogue, stage.stores))
    if method == "separable" and named:
        # The template says which rows come next.
        holes.append(_fetch("input", finish, stage.images, 0))
        holes.append(_fetch("output", finish, stage.stores, 0))
    elif method == "gathering":
        holes.append(_fetch("output", finish, stage.stores, machine.WARP_DISTANCE))
        if stage.table is None:
            holes.append(_fetch("coordinates", pixels, stage.weights.loads, machine.WARP_DISTANCE))

    taps = (anchor.order + 1) ** (len(anchor.axes) - (method == "separable"))
    each = 2 * taps * (1 if method != "gathering" else FEW) + stage.epilogue.cost + FEW
    work = math.prod(stage.shape) * each / lanes
    common = stage, setting, f"interpolation/{method}.c.j2", tuple(dimensions), work, (*holes,), ()
    return InterpolationSchedule(
        *common, method, _runs_of(stage) if method == "gathering" else None
    )


def _fetch(name: str, at: Position, accesses: Iterable[Access], distance: int) -> Prefetch:
    """Returns a hole that prefetches what lies so many bytes past each plain access."""
    in_order = (each for each in accesses if type(each) is Access)
    return Prefetch(f"fetch_{name}", at, tuple((each, distance) for each in in_order))


def _axes_of_points(stage: Stage) -> tuple[int, ...]:
    """Returns the last axes that make up a row of points, when their coordinates are given."""
    spatial, terms = stage.spatial, (*stage.weights.terms, *stage.epilogue.terms, *stage.stores)
    views = [x.view for x in terms if isinstance(x, Access | Offsets)]
    if all(len(view.runs(spatial)) <= 1 for view in views):
        return spatial
    rows = (spatial[start:] for start in reversed(range(len(spatial))))
    return next((axes for axes in rows if stage.extent(axes) >= _SHORTEST_ROW), spatial)


def _even_step(extent: int, most: int, unit: int = 1) -> int:
    """Returns a multiple of `unit`, up to `most`, that cuts `extent` into nearly equal parts."""
    return round_up(ceil_div(extent, ceil_div(extent, most)), unit)


def _warp_tiles(lengths: dict[str, int], length: int, side: int, lanes: int) -> list[Dimension]:
    """Returns tiles of a few rows, whose inputs stay in the cache at any angle."""
    steps = {"y": machine.WARP_ROWS, "z": machine.WARP_PLANES}
    rows = [Dimension(n, extent, steps.get(n, 1), varies=True) for n, extent in lengths.items()]
    return [*rows, Dimension("x", length, _even_step(length, side, lanes), True, varies=True)]


def _separable_tiles(lengths: dict[str, int], length: int, lanes: int) -> list[Dimension]:
    """Returns tiles with enough rows to pay for working out the taps along the row."""
    step = _even_step(length, machine.SEPARABLE_PIECE, lanes)
    dimensions, rows = [Dimension("x", length, step, True, varies=True)], machine.SEPARABLE_ROWS
    for name, extent in reversed(lengths.items()):
        step = _even_step(extent, rows)
        dimensions.insert(0, Dimension(name, extent, step, True, varies=True))
        rows = max(1, rows // step)
    return dimensions
