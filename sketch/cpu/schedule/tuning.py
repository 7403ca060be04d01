"""Holds the choices that change a kernel's speed and never its results."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.emit.describe import describe_choices
from sketch.ir.rounding import ceil_div
from sketch.symbolic import max, min


@dataclass(frozen=True)
class Schedule:
    """The choices that tuning varies. Zero leaves a choice to the heuristic.

    Tuning records and pickles store the names of these fields, so they must not change.
    """

    # Work in a task, as a multiple of the usual amount.
    task_scale: float = 0
    # Vectors of channels that slide along a row together.
    channel_vectors: int = 0
    # A contraction's register tile: the values that it broadcasts, and the vectors that it loads.
    tile_rows: int = 0
    tile_vectors: int = 0
    # Which way of cutting a contraction into panels to take, 0 being the cost model's favourite.
    band_rank: int = 0
    # Whether to fetch input ahead of its use: 1 for yes, -1 for no.
    prefetch: int = 0

    def __str__(self) -> str:
        return describe_choices(vars(self))

    @property
    def task_work(self) -> float:
        """The cycles that one task should take."""
        return machine.TASK_CYCLES * (self.task_scale or 1)

    def items_per_task(self, items: int, work: float) -> int:
        """Returns how many of `items` a task takes, given the cycles `work` of them all."""
        tasks = max(1, min(items, machine.MOST_TASKS, math.trunc(work / self.task_work)))
        return max(1, ceil_div(items, tasks))


def odd_multiple(size: int, unit: int) -> int:
    """Returns the least odd multiple of `unit` that is at least `size`.

    A stride of an odd number of cache lines spreads over all of a cache's sets.
    """
    return (ceil_div(size, unit) // 2 * 2 + 1) * unit


def even_part(total: int, most: int) -> int:
    """Returns the size of the fewest near-equal parts of `total`, none of which exceeds `most`."""
    return ceil_div(total, ceil_div(total, max(1, most)))
