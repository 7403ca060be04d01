"""Which axes a stage's vectors run along, and how that makes it load and store."""

import math
from collections.abc import Sequence
from typing import Literal

from sketch.cpu import machine
from sketch.ir.stages import Access, Stage
from sketch.ir.view import Axis

Pattern = Literal[
    "contiguous", "broadcast", "repeating", "stretched", "nearby", "strided", "interleaved",
    "scattered",
]  # fmt: skip


def lane_pattern(runs: Sequence[Axis], lanes: int, aligned: bool) -> Pattern:
    if all(run.stride == 0 for run in runs):
        return "broadcast"
    last = runs[-1]
    if len(runs) == 1 or (aligned and last.length % lanes == 0):
        if last.table is None and last.stride in (0, 1):
            return "contiguous" if last.stride else "broadcast"
        if last.table is None and 1 < last.stride <= machine.MOST_PIECES:
            return "strided"
        if last.table and len(runs) == 1 and last.stride == 1 and last.table.reach(lanes) < lanes:
            return "nearby"
    if len(runs) == 2 and last.length <= lanes and not (runs[0].table or last.table):
        if (runs[0].stride, last.stride) == (0, 1):
            return "repeating"
        if (runs[0].stride, last.stride) == (1, 0):
            return "stretched"
        if runs[0].stride == 1 and last.length <= machine.MOST_PIECES:
            return "interleaved"
    return "scattered"


def access_pattern(runs: Sequence[Axis], lanes: int, stores: bool) -> Pattern:
    pattern = lane_pattern(runs, lanes, aligned=True)
    storable = pattern in ("contiguous", "interleaved") or not runs
    return "scattered" if stores and not storable else pattern


def elementwise_run(
    stage: Stage, lanes: int, leading: Sequence[int] = ()
) -> tuple[list[int], list[int], list[Access]]:
    """The axes that vectors run along, and those across which some loads are transposed."""
    order = [axis for axis in stage.order if stage.shape[axis] > 1 and axis not in leading]
    accesses = stage.loads + list(stage.stores)

    def crosswise(along: Sequence[int]) -> tuple[list[int], list[Access]]:
        """Axes that some loads are contiguous along, though they are scattered along `along`."""
        scattered = [
            load
            for load in stage.loads
            if lane_pattern(load.view.runs(along), lanes, True) == "scattered"
        ]
        if leading or not scattered:
            return [], []
        view = max(scattered, key=lambda load: load.nbytes).view
        across: list[int] = []
        for axis in reversed(view.order):
            if axis in along or lane_pattern(view.runs([axis, *across]), lanes, False) != (
                "contiguous"
            ):
                break
            across.insert(0, axis)
        return across, [
            load
            for load in scattered
            if lane_pattern(load.view.runs(across), lanes, True) == "contiguous"
        ]

    def cost(along: Sequence[int]) -> float:
        across, turned = crosswise(along)
        each = stage.epilogue.cost + sum(
            machine.TRANSPOSE_CYCLES * lanes / min(lanes, stage.extent(across))
            if access in turned
            else machine.ACCESS_CYCLES[
                access_pattern(access.view.runs(along), lanes, access in stage.stores)
            ]
            for access in accesses
        )
        length = stage.extent(along)
        return (math.ceil(length / lanes) * each + machine.ROW_CYCLES) / length

    along = min((order[start:] for start in range(len(order) or 1)), key=cost)
    return along, *crosswise(along)
