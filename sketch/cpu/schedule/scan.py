"""Schedules running results, and the products of floats, which keep only the last."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import BYTE, Dimension, Job, Setting, StageSchedule
from sketch.cpu.schedule.holes import Position, anchor_holes
from sketch.cpu.schedule.sizes import FEW, Form, SizeTable
from sketch.cpu.schedule.tuning import even_part
from sketch.ir.graph import Scan
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Buffer, Stage

# Narrower tiles than this would share cache lines and pages to little purpose.
_FEWEST_VECTORS = 16
# The vectors that are loaded at a time, where a row is scanned in order.
_BLOCK_VECTORS = 32


@dataclass(frozen=True)
class ScanSchedule(StageSchedule):
    """The schedule of a running result over `length` elements."""

    length: int
    # Whether every running result is stored, and not just the last.
    stores_all: bool
    # For the template `across`, the vectors that run side by side. For `along`, the elements of
    # each of a row's `parts`. For `in_order`, the vectors that are loaded at a time.
    tile: int
    parts: int = 1

    @property
    def preparation(self) -> Job | None:
        """The work of totalling each part of a row but the last, if threads share a row."""
        items = self.dimensions[0].extent * (self.parts - 1)
        may_share = self.setting.dynamic and self.template == "scan/along.c.j2"
        return Job(items, self.work / 2) if items or may_share else None

    def form(self, size: SizeTable) -> Form:
        form = Form(length=size("length", self.length), stores_all=self.stores_all)
        form["is_sum"], lanes = self.stage.anchors[0].combine == "sum", self.setting.lanes
        if self.preparation:
            return Form(form, parts=size("parts", self.parts), part=size("part", self.tile))
        if not self.stage.inner:
            return Form(form, tile=_BLOCK_VECTORS if size.dynamic else self.tile, parts=0)
        channels, most = self.dimensions[1].extent, _most_vectors(self.setting)
        tile = most if size.dynamic and channels > lanes else self.tile
        return Form(form, tile=tile, tail=size("tail", channels % lanes, channels > FEW))

    def memory(self) -> dict[str, Buffer]:
        if not (first := self.preparation):
            return {}
        return {"partials": Buffer("arena", BYTE, first.items * self.setting.target.vector_bytes)}


def _most_vectors(setting: Setting) -> int:
    return machine.PARTIAL_BYTES // setting.target.vector_bytes


def schedule_scan(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a running result, or of a product of floats."""
    anchor, lanes = stage.anchors[0], setting.lanes
    axes = [axis for axis in stage.order if axis in stage.spatial]
    length = math.prod(stage.prologue.shape[axis] for axis in axes)
    rows, channels = stage.extent(stage.outer), stage.extent(stage.inner)
    along = "c" if stage.inner else "x"
    position = Position.of({}, along, True, outer=stage.outer, x=axes, c=stage.inner)
    dimensions, parts, work = [Dimension("outer", rows)], 1, base.stage_work(stage, lanes, taps=8)
    if stage.inner:
        vectors = ceil_div(channels, lanes)
        share = max(_FEWEST_VECTORS, ceil_div(vectors, ceil_div(setting.threads, rows)))
        tile = even_part(vectors, min(share, _most_vectors(setting)))
        dimensions.append(Dimension("c", channels, tile * lanes, spans=True))
        template = "across"
    elif isinstance(anchor, Scan) and not anchor.in_order:
        if rows < machine.ENOUGH_ITEMS // 4:
            parts = max(1, min(machine.ITEMS_IN_PARTS, length // machine.SCAN_PART))
        tile = round_up(ceil_div(length, parts), lanes)
        parts = ceil_div(length, tile)
        dimensions.append(Dimension("x", length, tile, spans=True))
        template = "along"
    else:
        template, tile = "in_order", min(ceil_div(length, lanes), _BLOCK_VECTORS)
        work += 3 * rows * length
    holes = anchor_holes(stage, position, position)
    common = stage, setting, f"scan/{template}.c.j2", tuple(dimensions), work, holes, ()
    return ScanSchedule(*common, length, isinstance(anchor, Scan), tile, parts)
