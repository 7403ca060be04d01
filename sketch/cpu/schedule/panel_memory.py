"""Lays out the scratch memory in which a contraction holds a panel's inputs and sums."""

import bisect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sketch.cpu.schedule import panels
from sketch.cpu.schedule.contraction_shape import ContractionShape
from sketch.cpu.schedule.geometry import TapGroup
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import odd_multiple
from sketch.ir.rounding import ceil_div, round_up
from sketch.symbolic import max


class Packing(NamedTuple):
    """The strides of a packed panel in elements, and its size.

    With vectors along the row, rows and columns are sorted by their remainder modulo the stride, so
    that every tap reads one contiguous run. `row_phases` and `column_phases` count those
    remainders.
    """

    channel: int
    slice: int
    row_phase: int
    row: int
    column: int
    size: int
    row_phases: int = 1
    column_phases: int = 1

    def form(self, size: SizeTable) -> Form:
        size, lies_in_planes = size.within("packed_"), self.row_phase > 0
        form = size.form(lies_in_planes, channel=self.channel)
        form["column"] = size.channels("column", self.column)
        form |= size.form(slice=self.slice, row_phase=self.row_phase, row=self.row, size=self.size)
        return Form(form, row_phases=self.row_phases, column_phases=self.column_phases)

    def tap(self, places: tuple[int, ...]) -> int:
        """Returns the offset of the element with the coordinates `places` in the panel."""
        *z, y, x = places
        row = y % self.row_phases * self.row_phase + y // self.row_phases * self.row
        unsorted = sum(z) * self.slice + row + x * self.column
        phase = x % self.column_phases
        return (phase * self.size + unsorted - phase) // self.column_phases


@dataclass(frozen=True)
class PanelMemory:
    """The scratch memory of a contraction. All sizes and places are in elements."""

    packing: Packing
    # The groups of taps on each axis.
    tap_groups: tuple[tuple[TapGroup, ...], ...] = field(repr=False)
    # Where each tap reads, in the order of the packed weights.
    tap_places: tuple[int, ...] = field(repr=False)
    # The channels that are drained together, and the number of sums in one phase.
    drained: int
    phase_size: int
    # The strides from one of Winograd's points to the next, among the inputs and the products.
    point_strides: tuple[int, ...]
    # The size of each array, by its name in the templates.
    sizes: Mapping[str, int] = field(hash=False)


def panel_memory(
    shape: ContractionShape, cut: panels.Cut, block: int, most: int, lanes: int
) -> PanelMemory:
    """Returns the scratch memory for register tiles of up to `most` units by `block` channels."""
    rows, columns, winograd = cut.rows, cut.columns, shape.stage.winograd_tile
    packing = _packing(shape, rows, columns, cut.groups * shape.inputs, lanes)
    extents = (1,) * (len(shape.axes) - 2) + (rows, columns)
    tap_groups = tuple(tuple(a.tap_groups(n)) for a, n in zip(shape.axes, extents, strict=True))
    places = tuple(packing.tap(tuple(map(_place, each, tap_groups))) for each in shape.tap_offsets)

    units = panels.panel_units(shape, rows, columns, lanes)
    drained = block * (cut.groups * cut.blocks if shape.planar and shape.stores_last else 1)
    phase_size = (units + most) * lanes if shape.planar else (rows * columns + most) * block
    # Tiles read, and moves write, whole vectors past what they need.
    slack = (most + 1) * max(lanes * packing.column_phases, packing.column)
    sizes = {"packed": packing.size + slack}
    if not shape.tile_drains:
        sizes["sums"] = len(shape.phases) * phase_size * (drained if shape.planar else 1) + slack
    if packing.column_phases > 1:
        sizes["sorted"] = sizes["packed"]
    if shape.planar and shape.x.output_step > 1:
        sizes["merged"] = sizes["sums"]
    points: tuple[int, ...] = ()
    if winograd:
        held = units * packing.column, (units + most) * block
        points = tuple(odd_multiple(size, lanes) for size in held)
        sizes |= {"points": shape.taps * points[0] + slack, "products": shape.taps * points[1]}
        # Pixels are measured a vector's worth at a time.
        sizes["packed"] += lanes * packing.column
        sizes |= {"levels": packing.size // packing.column + lanes, "verdicts": units}
    return PanelMemory(packing, tap_groups, places, drained, phase_size, points, sizes)


def _place(offset: int, tap_groups: Sequence[TapGroup]) -> int:
    """Returns where the input at `offset` lies in a packed panel, along one axis."""
    tap_group = tap_groups[bisect.bisect(tap_groups, offset, key=lambda each: each.offset) - 1]
    return tap_group.place + offset - tap_group.offset


def _packing(
    shape: ContractionShape, rows: int, columns: int, channels: int, lanes: int
) -> Packing:
    """Returns the strides of a panel for so many `rows`, `columns` and `channels` of the grid."""
    slices = math.prod(z.reach(1) for z in shape.axes[:-2])
    height, width = shape.y.reach(rows), shape.x.reach(columns)
    if not shape.packs_planes:
        narrow = channels < lanes and not shape.stage.winograd_tile
        pixel = channels if narrow else round_up(channels, lanes)
        if pixel % 256 == 0:
            # Such a stride would put every pixel in the same few sets of the cache.
            pixel += lanes
        row = width * pixel
        return Packing(1, height * row, 0, row, pixel, slices * height * row)
    row_phases, column_phases = (shape.y.input_step, shape.x.input_step) if shape.planar else (1, 1)
    row = column_phases * panels.planar_pitch(shape, columns) if shape.planar else width
    row_phase = ceil_div(height, row_phases) * row
    plane = odd_multiple(slices * row_phases * row_phase, lanes * column_phases)
    strides = (plane, row_phases * row_phase, row_phase, row, 1)
    return Packing(*strides, channels * plane, row_phases, column_phases)
