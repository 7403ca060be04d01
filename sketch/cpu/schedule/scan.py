"""Schedules running results, and the products of floats, which keep only the last."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import BYTE, Dimension, Job, Setting, StageSchedule
from sketch.cpu.schedule.holes import Position, anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import even_part
from sketch.ir.graph import Scan
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Buffer, Stage
from sketch.symbolic import FEW, max, min

# Narrower tiles than this would share cache lines and pages to little purpose.
_FEWEST_VECTORS = 16
# The vectors that are loaded at a time, where a row is scanned in order.
_BLOCK_VECTORS = 32


@dataclass(frozen=True)
class ScanSchedule(StageSchedule):
    """The schedule of a running result over `length` elements.

    If threads share a row, its `preparation` is the totalling of each part but the last.
    """

    length: int
    # For the template `across`, the vectors that run side by side. For `along`, the elements of
    # each part of a row. For `in_order`, the vectors that are loaded at a time.
    tile: int

    def form(self, size: SizeTable) -> Form:
        anchor, lanes = self.stage.anchors[0], self.setting.lanes
        form = Form(length=size("length", self.length), is_sum=anchor.combine == "sum")
        # A product keeps only its last running result.
        form["stores_all"] = isinstance(anchor, Scan)
        if self.preparation:
            return Form(form | size.form(parts=self.dimensions[1].tiles, part=self.tile))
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
    dimensions, work = [Dimension("outer", rows)], base.stage_work(stage, lanes, taps=8)
    totalling = None
    if stage.inner:
        vectors = ceil_div(channels, lanes)
        share = max(_FEWEST_VECTORS, ceil_div(vectors, ceil_div(setting.threads, rows)))
        tile = even_part(vectors, min(share, _most_vectors(setting)))
        dimensions.append(Dimension("c", channels, tile * lanes, spans=True))
        template = "across"
    elif isinstance(anchor, Scan) and not anchor.in_order:
        most = machine.ITEMS_IN_PARTS if rows < machine.ENOUGH_ITEMS // 4 else 1
        tile = round_up(ceil_div(length, max(1, min(most, length // machine.SCAN_PART))), lanes)
        dimensions.append(Dimension("x", length, tile, spans=True))
        if tile < length or setting.dynamic:
            totalling = Job(rows * (dimensions[1].tiles - 1), work / 2)
        template = "along"
    else:
        template, tile = "in_order", min(ceil_div(length, lanes), _BLOCK_VECTORS)
        work += 3 * rows * length
    holes = anchor_holes(stage, position, position)
    common = stage, setting, f"scan/{template}.c.j2", tuple(dimensions), work, holes, ()
    return ScanSchedule(*common, length, tile, preparation=totalling)
