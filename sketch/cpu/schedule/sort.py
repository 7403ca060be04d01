"""Schedules the sorting of short lists, each in a lane of its own."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from sketch.cpu.lanes import sorted_across
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import Dimension, Setting, StageSchedule
from sketch.cpu.schedule.holes import Position, anchor_holes
from sketch.cpu.schedule.sizes import Form, Sizes
from sketch.ir.graph import Sort
from sketch.ir.stages import Stage

Pair = tuple[int, int]
_UNROLLED_COST = 256


@dataclass(frozen=True)
class SortSchedule(StageSchedule):
    length: int
    # The rank that each anchor keeps. With none, the whole list is stored.
    ranks: tuple[int, ...]
    # Whether the lists lie along the vectors, and are transposed.
    is_turned: bool
    network: tuple[Pair, ...] = field(repr=False)

    def form(self, size: Sizes) -> Form:
        form = Form(length=self.length, ranks=self.ranks, is_turned=self.is_turned)
        unrolls = self.stage.prologue.cost * self.length <= _UNROLLED_COST
        return Form(form, network=self.network, unrolls=unrolls)


def schedule_sort(stage: Stage, setting: Setting) -> StageSchedule:
    lanes, axes = setting.lanes, [axis for axis in stage.order if axis in stage.spatial]
    length = math.prod(stage.prologue.shape[axis] for axis in axes)
    ranks = tuple(a.rank for a in stage.anchors if isinstance(a, Sort) and a.rank is not None)
    across, is_turned = sorted_across(stage, lanes)
    outer = [axis for axis in stage.outer if axis not in across]
    by_list, by_element = (
        Position.of({}, along, True, outer=outer, x=axes, list=across) for along in ("list", "x")
    )
    load = by_element if is_turned else by_list
    network = _needed(list(_merge_exchanges(length)), ranks or range(length))
    dimensions = (
        Dimension("outer", stage.extent(outer)),
        Dimension("list", stage.extent(across), lanes, spans=True),
    )
    work = base.stage_work(stage, lanes) + math.prod(d.tiles for d in dimensions) * 2 * len(network)
    holes = anchor_holes(stage, load, by_list if ranks else load)
    common = stage, setting, "sort.c.j2", dimensions, work, holes, ()
    return SortSchedule(*common, length, ranks, is_turned, network)


def _merge_exchanges(length: int) -> Iterator[Pair]:
    """Batcher's odd-even merge sort, depth first so that a few registers serve at a time."""

    def merged(places: range) -> Iterator[Pair]:
        if len(places) > 2:
            yield from merged(places[::2])
            yield from merged(places[1::2])
        yield from zip(
            places[len(places) > 2 :: 2], places[1 + (len(places) > 2) :: 2], strict=False
        )

    def in_order(places: range) -> Iterator[Pair]:
        if len(places) > 1:
            yield from in_order(places[: len(places) // 2])
            yield from in_order(places[len(places) // 2 :])
            yield from merged(places)

    # Places past the end count as infinite, and so never move.
    return (pair for pair in in_order(range(1 << (length - 1).bit_length())) if pair[1] < length)


def _needed(network: list[Pair], wanted: Collection[int]) -> tuple[Pair, ...]:
    live, kept = set(wanted), []
    for pair in reversed(network):
        if live.intersection(pair):
            live.update(pair)
            kept.append(pair)
    return tuple(reversed(kept))
