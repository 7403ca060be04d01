"""Schedules resizing: one axis at a time, in tiles that work out their own weights.

Every method adds the same taps in the same order, so no choice here changes a bit.
"""

import math
import os
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.schedule.base import BYTE, Dimension, Setting, StageSchedule, scratch, stage_work
from sketch.cpu.schedule.holes import Fetch, Position, anchor_holes
from sketch.cpu.schedule.tuning import ceil_div, even_part, odd_multiple, round_up
from sketch.ir.graph import Resample
from sketch.ir.sampling import MOST_TAPS, Sampling, in_turn
from sketch.ir.stages import Buffer, Stage

# How a vector finds its taps along the row.
Method = Literal["shuffles", "gathers", "pixels"]

_INT32, _INT64 = np.dtype("int32"), np.dtype("int64")


def E(name, default):
    return type(default)(os.environ.get(name, default))


class ResampledAxis(NamedTuple):
    sampling: Sampling
    inputs: int
    outputs: int

    @property
    def taps(self) -> int:
        return min(self.sampling.taps, self.inputs)

    @property
    def step(self) -> Fraction:
        return Fraction(self.sampling.step, self.sampling.unit)

    def reach(self, outputs: int) -> int:
        """The most inputs under that many neighbouring outputs."""
        return min(self.inputs, math.ceil((outputs - 1) * self.step) + self.taps)

    @property
    def largest(self) -> int:
        """A bound on the integers that its weights are worked out from."""
        each = self.sampling
        ends = [abs(each.place(output)[0]) for output in (0, self.outputs)]
        return max(2 * (self.inputs + sum(ends)), (4 * each.taps + 20) * each.unit)


class Across(NamedTuple):
    """The pass along the row."""

    method: Method
    # Whether a row holds just the taps of each output, and not the pixels between them.
    sparse: bool
    # Vectors that a tap is shuffled out of, and whether all taps lie in the same ones.
    pieces: int = 0
    shares_loads: bool = False
    # For a vector of outputs.
    cycles: float = 0


@dataclass(frozen=True)
class LongSchedule(StageSchedule):
    axes: dict[str, ResampledAxis]
    exact_bits: int
    # Vectors of channels.
    tile: int

    def memory(self) -> dict[str, Buffer]:
        nbytes = self.setting.lanes * self.tile * self.setting.target.vector_bytes
        return {"sums": scratch(BYTE, nbytes)} if self.stage.inner else {}


@dataclass(frozen=True)
class ResamplingSchedule(StageSchedule):
    # Y is summed down the rows, and X along them.
    axes: dict[str, ResampledAxis]
    exact_bits: int
    across: Across | None
    # Whether a vector holds channels of one pixel, and the elements of a pixel in scratch memory.
    wide: bool
    pitch: int
    # Rows that are resampled along the row together, and those that are kept afterwards.
    band: int
    ring: int
    # Vectors that are summed down the rows together, and whether those taps are written out.
    bundle: int
    unrolls: bool
    chunk: int

    @property
    def finishes_at_once(self) -> bool:
        return bool(self.across and self.across.method != "pixels" and not self.across_first and self.bundle > 1 and E("FI", 1))

    @property
    def line_vectors(self):
        return max(1, 64 // self.setting.lanes // max(x.dtype.itemsize for x in self.stage.prologue.loads))

    @property
    def store_vectors(self):
        return max(1, 64 // self.setting.lanes // max(x.dtype.itemsize for x in self.stage.stores))

    @property
    def y(self) -> ResampledAxis | None:
        return self.axes.get("Y")

    @property
    def x(self) -> ResampledAxis | None:
        return self.axes.get("X")

    @property
    def across_first(self) -> bool:
        return self.template.endswith("across_first.c.j2")

    @property
    def held(self) -> int:
        """Elements of a row ahead of the pass along it, which loads whole vectors past its end."""
        assert self.x and self.across
        columns, lanes = self.chunk, self.setting.lanes
        pixels = columns * self.x.taps if self.across.sparse else self.x.reach(columns)
        return odd_multiple(pixels * self.pitch + (self.across.pieces + 1) * lanes, 16)

    @property
    def made(self) -> int:
        return odd_multiple(self.chunk * self.pitch + self.setting.lanes, 16)

    def memory(self) -> dict[str, Buffer]:
        real, lanes, memory = self.stage.prologue.dtypes[0], self.setting.lanes, {}
        rows, columns = (round_up(each.step, lanes) for each in self.dimensions[1:3])
        if self.y:
            memory["y_taps"] = scratch(_INT64, rows * (1 + 2 * self.y.taps))
            memory["y_weights"] = scratch(real, lanes * self.y.taps)
        if self.across_first:
            memory["y_starts"] = scratch(_INT64, rows)
        if self.x and self.across:
            weighed = columns if self.across.method == "pixels" else columns * self.pitch
            memory["x_weights"] = scratch(real, weighed * self.x.taps)
            if self.across.sparse or self.across.method == "pixels":
                memory["x_starts"] = scratch(_INT64, columns)
            if self.across.method != "pixels":
                lane = np.dtype(f"i{self.setting.target.vector_bytes // lanes}")
                memory["places"] = scratch(lane, weighed)
            if self.across.method == "shuffles":
                memory["lowest"] = scratch(_INT32, weighed // lanes)
            memory["held"] = scratch(real, self.band * self.held)
            memory["made"] = scratch(real, self.ring * self.made)
        return memory


def schedule_resampling(stage: Stage, setting: Setting) -> StageSchedule:
    anchor, lanes = stage.anchors[0], setting.lanes
    assert isinstance(anchor, Resample)
    samplings = sorted(anchor.axes, key=lambda each: stage.order.index(each.axis))
    axes = [ResampledAxis(s, stage.prologue.shape[s.axis], stage.shape[s.axis]) for s in samplings]
    exact_bits = 32 if max(axis.largest for axis in axes) < 2**31 else 64
    if samplings[0].taps > MOST_TAPS:
        return _schedule_long(stage, setting, axes[0], exact_bits)

    channels = stage.extent(stage.inner)
    wide = channels >= lanes
    y = axes[0] if axes[1:] or wide else None
    x = axes[-1] if axes[1:] or not wide else None
    across_first = bool(axes[1:]) and in_turn(anchor.axes)[0] == samplings[1]
    # With no axis to sum down, all the outer ones count the rows.
    down, outer = ((y.sampling.axis,), stage.outer) if y else (stage.outer, ())
    along = (x.sampling.axis,) if x else ()
    along, inner = (along, stage.inner) if wide else (along + stage.inner, ())
    load, finish = (
        Position.of({}, "c" if wide else "x", aligned, outer=outer, y=down, x=along, c=inner)
        for aligned in (wide, True)
    )

    most = E("CH", 16) if x else machine.ELEMENTWISE_PIECE_VECTORS
    pitch = even_part(ceil_div(channels, lanes), most) * lanes if wide else channels
    across = _across(x, pitch, setting) if x else None
    rows = stage.extent(down)
    band = min(E("BA", 4) if across_first else E("BD", 4), y.inputs if y and across_first else rows)
    ring = round_up(y.taps + band - 1, band) if y and across_first else band
    columns = chunk = 1
    if x and across:
        per_output = x.taps if across.sparse else min(float(x.step), x.inputs / x.outputs + 1)
        weights = x.taps + 1 if across.method != "pixels" else x.taps / pitch
        nbytes = pitch * stage.prologue.dtypes[0].itemsize * (band * per_output + ring + weights)
        unit = 1 if wide else lanes
        if not across_first:
            nbytes = pitch * stage.prologue.dtypes[0].itemsize * (band * per_output + ring)
        fit = int((E("TA", 32) if across_first else E("TD", 10)) * 1024 / nbytes)
        columns = chunk = even_part(ceil_div(x.outputs, unit), max(fit // unit, 1)) * unit
        if not across_first:
            fit = int(E("TW", 256) * 1024 / (weights * pitch * stage.prologue.dtypes[0].itemsize))
            columns = even_part(ceil_div(x.outputs, chunk), max(fit // chunk, 1)) * chunk

    work = _work(stage, lanes, y, x, across, across_first)
    sides = [Dimension("x", x.outputs if x else 1, columns, True), Dimension("c", channels, pitch, True)]
    pieces = math.prod(side.tiles for side in sides)
    dimensions = (*_strips(stage.extent(outer), rows, y, pieces, band, work, setting), *sides)
    is_cheap = max(stage.prologue.cost, stage.epilogue.cost) <= machine.UNROLLED_HOLE_COST
    name = "across_first" if across_first else "down_first" if x else "down"
    holes = anchor_holes(stage, load, finish)
    def fetch(name, position, accesses, rows, nbytes):
        return Fetch(name, position, tuple((x, nbytes + rows * x.view.axes[down[-1]].stride * x.dtype.itemsize) for x in accesses))
    if down and (E("PR", 0) or E("PB", 0)):
        holes += (fetch("fetch", load, stage.prologue.loads, E("PR", 0), E("PB", 0)),)
    if down and (E("QR", 0) or E("QB", 0)):
        holes += (fetch("fetch_results", finish, stage.stores, E("QR", 0), E("QB", 0)),)
    common = stage, setting, f"resampling/{name}.c.j2", dimensions, work, holes, ()
    named = {name: axis for name, axis in (("Y", y), ("X", x)) if axis}
    bundle, unrolls = E("BU", machine.BUNDLE) if is_cheap else 1, bool(y and is_cheap and 1 < y.taps <= E("UN", 4))
    return ResamplingSchedule(*common, named, exact_bits, across, wide, pitch, band, ring, bundle, unrolls, chunk)


def _across(x: ResampledAxis, pitch: int, setting: Setting) -> Across:
    lanes, taps = setting.lanes, x.taps
    sparse = x.step > taps and x.step * pitch > E("SP", 1.0) * round_up(taps * pitch, lanes)
    if pitch >= lanes:
        return Across("pixels", sparse, cycles=taps)
    step = Fraction(taps) if sparse else x.step
    # The elements from the first that a vector reads for a tap to the last.
    reach = 1 + max(
        max(math.ceil(pixel * step) * pitch - first, math.ceil(max(pixel - 1, 0) * step) * pitch) + channel
        for first in range(0, pitch, math.gcd(pitch, lanes))
        for pixel, channel in (divmod(first + lane, pitch) for lane in range(lanes))
    )
    ways = [
        Across("pixels", sparse, cycles=lanes / pitch * (taps * E("PX", 1.0) + 2)),
        Across("gathers", sparse, cycles=taps * lanes * E("GA", 0.7)),
    ]
    for shares_loads in (False, True)[: 1 + (taps <= 4)]:
        pieces = ceil_div(reach + (taps - 1) * pitch * shares_loads, lanes)
        # AVX-512 shuffles two vectors at once, and plain C has no shuffle by variable lanes.
        shuffles = max(1, pieces - 1) if setting.target.vector_bytes == 64 else 2 * pieces - 1
        loads = pieces * (1 if shares_loads else taps)
        if pieces <= 8 and setting.target.name != "generic":
            cycles = taps * shuffles * E("SH", 1.0) + loads / 2
            ways.append(Across("shuffles", sparse, pieces, shares_loads, cycles))
    if E("ME", ""):
        ways = [w for w in ways if w.method == E("ME", "")] or ways
    return min(ways, key=lambda way: way.cycles)


def _work(
    stage: Stage,
    lanes: int,
    y: ResampledAxis | None,
    x: ResampledAxis | None,
    across: Across | None,
    across_first: bool,
) -> float:
    down, along = y.taps if y else 0, across.cycles if across else 0
    if y and across_first:
        along *= y.inputs / y.outputs
    elif x:
        down = down * ceil_div(x.inputs, x.outputs)
    return stage_work(stage, lanes, down + along)


def _strips(
    outers: int, rows: int, y: ResampledAxis | None, pieces: int, band: int, work: float, setting: Setting
) -> tuple[Dimension, Dimension]:
    """Each tile works out its weights again, so there are just enough for the threads to share."""
    wanted = min(E("IT", 4) * setting.threads * (setting.threads > 1), int(work / (E("IW", 1.0) * setting.tuning.task_work)))
    wanted = ceil_div(round_up(max(wanted, 1), setting.threads if wanted > 1 else 1), pieces)
    group = ceil_div(outers, wanted)
    strip = ceil_div(rows, ceil_div(wanted, outers))
    strip = even_part(rows, min(strip, E("RO", 256), 8192 // y.taps if y else rows))
    return Dimension("outer", outers, group, True), Dimension("y", rows, round_up(strip, band), True)


def _schedule_long(stage: Stage, setting: Setting, y: ResampledAxis, exact_bits: int) -> LongSchedule:
    lanes, channels = setting.lanes, stage.extent(stage.inner)
    tile = even_part(ceil_div(channels, lanes), machine.NEAR_BYTES // lanes // setting.target.vector_bytes)
    dimensions = (
        Dimension("outer", stage.extent(stage.outer)),
        Dimension("y", y.outputs),
        Dimension("c", channels, tile * lanes, True),
    )
    along = "c" if stage.inner else "y"
    position = Position.of({}, along, along == "c", outer=stage.outer, y=stage.spatial, c=stage.inner)
    work, holes = stage_work(stage, lanes, 4 * y.sampling.taps), anchor_holes(stage, position, position)
    common = stage, setting, "resampling/long.c.j2", dimensions, work, holes, ()
    return LongSchedule(*common, {"Y": y}, exact_bits, tile)
