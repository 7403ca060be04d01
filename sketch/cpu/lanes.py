"""Decides which axes a stage's vectors run along, and how that makes it load and store."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from sketch.cpu import machine
from sketch.ir.stages import Access, Buffer, Formula, Lookup, Offsets, Stage
from sketch.ir.terms import Terms
from sketch.ir.view import Axis
from sketch.symbolic import FEW, max, min
from sketch.tensor_info import TYPES

Pattern = Literal[
    "contiguous", "broadcast", "repeating", "stretched", "nearby", "strided", "interleaved",
    "regrouped", "reversed", "scattered",
]  # fmt: skip
_NOWHERE = Buffer("arena", TYPES["int32"], 0)


def lane_pattern(runs: Sequence[Axis], lanes: int, aligned: bool) -> Pattern:
    """Returns how the elements of a vector's lanes lie in memory.

    `runs` are the axes of a view that the lanes count through, slowest first, and `aligned` tells
    whether every vector starts at a multiple of `lanes`.

    The elements are "contiguous", "reversed", a few apart ("strided"), all one ("broadcast"), or
    taken by a table from within one vector ("nearby"). With pixels of a few channels, all pixels
    may be one ("repeating"), all channels one ("stretched"), each channel in a plane of its own
    ("interleaved"), or all within a few vectors ("regrouped"). Anything else is "scattered".
    """
    if all(run.stride == 0 for run in runs):
        return "broadcast"
    last = runs[-1]
    if len(runs) == 1 or (aligned and last.length % lanes == 0):
        if last.table is None and last.stride in (0, 1):
            return "contiguous" if last.stride else "broadcast"
        if last.table is None and last.stride == -1:
            return "reversed"
        if last.table is None and 1 < last.stride <= machine.MOST_PIECES:
            return "strided"
        if last.table and len(runs) == 1 and last.stride == 1 and last.table.reach(lanes) < lanes:
            return "nearby"
    if len(runs) != 2 or last.length > lanes or runs[0].table:
        return "scattered"
    if not last.table:
        if (runs[0].stride, last.stride) == (0, 1):
            return "repeating"
        if (runs[0].stride, last.stride) == (1, 0):
            return "stretched"
        if runs[0].stride == 1 and last.length <= machine.MOST_PIECES:
            return "interleaved"
    return "regrouped" if pixel_reach(runs, lanes) <= machine.MOST_PIECES * lanes else "scattered"


def channel_offsets(channels: Axis) -> list[int]:
    """Returns the offset of each channel within a pixel."""
    return [channels.stride * index for index in channels.table or range(channels.length)]


def pixel_reach(runs: Sequence[Axis], lanes: int) -> int:
    """Returns the most elements from the lowest to the highest under the pixels of a vector."""
    pixels, channels = runs
    offsets, further = channel_offsets(channels), (channels.length + lanes - 2) // channels.length
    return further * abs(pixels.stride) + max(offsets) - min(offsets) + 1


def access_pattern(runs: Sequence[Axis], lanes: int, stores: bool = False) -> Pattern:
    """Returns the pattern of an aligned load or store. Most patterns of store are scattered."""
    pattern = lane_pattern(runs, lanes, aligned=True)
    storable = pattern in ("contiguous", "interleaved") or not runs
    return "scattered" if stores and not storable else pattern


def woven_stores(stores: Sequence[Access]) -> list[tuple[Access, ...]]:
    """Returns the groups of stores that between them fill all the channels of their pixels.

    Each group is in the order of its channels, and can be written as whole vectors.
    """
    found = []
    for first in stores:
        pitch = min((axis.stride for axis in first.view.axes if axis.stride), default=0)
        if 1 < pitch <= machine.MOST_PIECES:
            views = (replace(first.view, offset=first.view.offset + c) for c in range(pitch))
            found.append(tuple(replace(first, view=view) for view in views))
    whole = [group for group in found if set(group) <= set(stores)]
    # Groups may overlap, so one that starts inside another is dropped.
    return [x for x in whole if not any(x[0] in other[1:] for other in whole)]


def lone_stores(stage: Stage) -> set[Access]:
    """Returns the stores that are in none of the groups of `woven_stores`."""
    return set(stage.stores).difference(*woven_stores(stage.stores))


def interpolation_method(stage: Stage) -> Literal["separable", "gathering", "channels"]:
    """Returns what the lanes of an `Interpolate` hold: a row's elements, pixels, or channels."""
    if len(stage.inner) > 1 or stage.extent(stage.inner) > FEW:
        return "channels"
    return "separable" if stage.interpolation.positions == "scaled" else "gathering"


def sorted_across(stage: Stage, lanes: int) -> tuple[tuple[int, ...], bool]:
    """Returns the axes that a sort's lanes run along, and whether its loads are transposed."""
    if stage.extent(stage.inner) >= lanes:
        return stage.inner, False
    length = math.prod(stage.prologue.shape[axis] for axis in stage.spatial)
    return stage.outer + stage.inner, not stage.inner and length > machine.MOST_PIECES


def moved_along(stage: Stage, lanes: int) -> list[int]:
    """Returns the axes of the input that the vectors of a scatter or a compression run along."""
    both = Terms()
    both.include(stage.prologue)
    both.include(stage.weights)
    formula = Formula(stage.prologue.shape, tuple(both.terms))
    # Strides alone give a coordinate, so it wants the same rows as an array that lies so would.
    formula = formula.with_terms(
        lambda x: Access(_NOWHERE, x.view, x.dtype) if isinstance(x, Offsets) else x
    )
    return elementwise_run(Stage(formula, (), stage.order), lanes)[0]


def elementwise_run(
    stage: Stage, lanes: int, leading: Sequence[int] = ()
) -> tuple[list[int], list[int], list[Access]]:
    """Returns the cheapest way to run vectors through a stage that has no anchor.

    That is the axes that they run along, the axes across which some loads are contiguous instead,
    and those loads, which are transposed. The axes in `leading` are left out, since the kernel's
    other stages cut their work along them.
    """
    order = [axis for axis in stage.order if stage.shape[axis] > 1 and axis not in leading]
    stores, accesses = lone_stores(stage), stage.accesses

    def lying(pattern: Pattern, axes: Sequence[int], loads: Sequence[Access]) -> list[Access]:
        return [x for x in loads if access_pattern(x.view.runs(axes), lanes) == pattern]

    def crosswise(along: Sequence[int]) -> tuple[list[int], list[Access]]:
        """Returns axes along which some scattered loads are contiguous, and those loads."""
        plain = [load for load in stage.loads if not isinstance(load, Lookup)]
        if leading or not (scattered := lying("scattered", along, plain)):
            return [], []
        view = max(scattered, key=lambda load: load.nbytes).view
        across: list[int] = []
        for axis in reversed(view.order):
            pattern = lane_pattern(view.runs([axis, *across]), lanes, False)
            if axis in along or pattern != "contiguous":
                break
            across.insert(0, axis)
        return across, lying("contiguous", across, scattered)

    def joins_long_rows(along: Sequence[int]) -> bool:
        """Returns whether vectors would run on from one long row to the next.

        That pays only where rows are whole vectors by chance, and then very little.
        """
        each = (x.view.runs(along) for x in accesses)
        return any(len(runs) > 1 and runs[-1].length >= machine.LONG_ROW for runs in each)

    def cost(along: Sequence[int]) -> float:
        """Returns the cycles for each element."""
        (across, transposed), length = crosswise(along), stage.extent(along)
        transposing = machine.TRANSPOSE_CYCLES * lanes / min(lanes, stage.extent(across))
        patterns = [(x, access_pattern(x.view.runs(along), lanes, x in stores)) for x in accesses]
        moves = sum(
            transposing if x in transposed else machine.ACCESS_CYCLES[kind] for x, kind in patterns
        )
        each = stage.epilogue.cost + moves
        return (math.ceil(length / lanes) * each + machine.ROW_CYCLES) / length

    ways = (order[start:] for start in range(len(order) or 1))
    along = min((way for way in ways if not joins_long_rows(way)), key=cost)
    return along, *crosswise(along)
