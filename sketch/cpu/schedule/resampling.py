"""Schedules resizing: one axis at a time, in tiles that work out their own weights.

Resampling "down" sums whole rows, and resampling "across" picks taps along the row. Whichever comes
first leaves its rows in scratch memory. Every method adds the same taps in the same order, so no
choice here changes a bit.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import BYTE, Dimension, Setting, StageSchedule, scratch
from sketch.cpu.schedule.holes import Hole, Position, Prefetch, anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.cpu.schedule.tuning import even_part, odd_multiple
from sketch.ir.graph import Resample
from sketch.ir.rounding import ceil_div, power_of_two, round_up
from sketch.ir.sampling import LARGEST, MOST_TAPS, Sampling, in_turn
from sketch.ir.stages import Access, Buffer, Stage
from sketch.symbolic import max, min

_INT32, _INT64 = np.dtype("int32"), np.dtype("int64")
_LINE_BYTES = 64
# A dynamic kernel is scheduled for the least of these steps between outputs that covers its own.
_SHUFFLED_STEPS = Fraction(1), Fraction(33, 16)


class ResampledAxis(NamedTuple):
    """One axis that is resized from `inputs` to `outputs` elements."""

    sampling: Sampling
    inputs: int
    outputs: int

    @property
    def taps(self) -> int:
        return min(self.sampling.taps, self.inputs)

    @property
    def step(self) -> Fraction:
        """The distance between neighbouring outputs, in inputs."""
        return Fraction(self.sampling.step, self.sampling.unit)

    def reach(self, outputs: int) -> int:
        """Returns the most inputs under that many neighbouring outputs."""
        return min(self.inputs, math.ceil((outputs - 1) * self.step) + self.taps)

    @property
    def is_stretched(self) -> bool:
        """Whether its filter is widened as it shrinks, so that its taps follow from its lengths."""
        return self.sampling.width > self.sampling.unit

    def form(self, size: SizeTable) -> Form:
        each, whole_and_rest = self.sampling, divmod(self.sampling.step, self.sampling.unit)
        form = Form({x: getattr(each, x) for x in ("filter", "coefficient", "repeats_ends")})
        form |= size.form(inputs=self.inputs, outputs=self.outputs)
        form |= size.form(unit=each.unit, width=each.width, radius=each.radius)
        for name, (tap, past) in (("first", each.place(0)), ("step", whole_and_rest)):
            form[name] = size.signed(f"{name}_tap", tap), size(f"{name}_past", past)
        form |= size.form(self.is_stretched, all_taps=each.taps, taps=self.taps)
        return Form(form, capacity=self.capacity(size.dynamic), is_wide=self.largest >= 2**31)

    def capacity(self, dynamic: bool) -> int:
        """Returns the most taps that the C for this axis can take."""
        return MOST_TAPS if dynamic and self.is_stretched else self.taps

    @property
    def largest(self) -> int:
        """A bound on the integers that its weights are worked out from."""
        each = self.sampling
        ends = [abs(each.place(output)[0]) for output in (0, self.outputs)]
        return max(2 * (self.inputs + sum(ends)), (4 * each.taps + 20) * each.unit)


class Across(NamedTuple):
    """Says how a row is resampled along its length."""

    x: ResampledAxis
    # Lanes take their taps by shuffles or by gathers, or else are the channels of one pixel.
    method: Literal["shuffles", "gathers", "pixels"]
    # An estimate for a vector of outputs.
    cycles: float
    # Whether a row holds just the taps of each output, and not the pixels between them.
    sparse: bool
    # The vectors that a tap is shuffled out of, and whether all taps lie in the same ones.
    pieces: int = 0
    shares_loads: bool = False


class Tiling(NamedTuple):
    """The sizes of what a tile keeps in scratch memory."""

    # Elements of a pixel.
    pitch: int
    # Rows that are resampled along the row together, and those that are kept afterwards.
    band: int = 1
    ring: int = 1
    # Outputs along the row that are made at a time, and those that have their weights kept.
    chunk: int = 1
    columns: int = 1


@dataclass(frozen=True)
class LongSchedule(StageSchedule):
    """The schedule of one axis that has too many taps for their weights to be kept."""

    y: ResampledAxis
    # The vectors of channels that an item takes.
    tile: int

    def form(self, size: SizeTable) -> Form:
        y = self.y.form(size.within("y_"))
        return Form(y=y, x=None, tile=self.tile, has_channels=bool(self.stage.inner))

    def memory(self) -> dict[str, Buffer]:
        nbytes = self.setting.lanes * self.tile * self.setting.target.vector_bytes
        return {"sums": scratch(BYTE, nbytes)} if self.stage.inner else {}


@dataclass(frozen=True)
class ResamplingSchedule(StageSchedule):
    """The schedule of resizing one axis or two."""

    # The axis that is resampled down the rows, and how the other is resampled across.
    y: ResampledAxis | None
    across: Across | None
    across_first: bool
    tiling: Tiling

    @property
    def is_wide(self) -> bool:
        """Whether a vector holds channels of one pixel."""
        return self.tiling.pitch >= self.setting.lanes

    @property
    def bundle(self) -> int:
        """The vectors that are summed down the rows together. Each inlines the holes once more."""
        cost = max(self.stage.prologue.cost, self.stage.epilogue.cost)
        return machine.BUNDLE if cost <= machine.UNROLLED_HOLE_COST else 1

    @property
    def unrolls(self) -> bool:
        """Whether the taps down the rows are written out."""
        taps = self.y.capacity(self.setting.dynamic) if self.y and self.bundle > 1 else 1
        return 1 < taps <= machine.RESAMPLED_UNROLLED_TAPS

    @property
    def finishes_at_once(self) -> bool:
        """Whether the sums along the row go from their registers straight to the epilogue."""
        fills_vectors = self.across is not None and self.across.method != "pixels"
        return fills_vectors and not self.across_first and self.bundle > 1

    @property
    def pixel_bytes(self) -> int:
        """The bytes of the narrowest vector that holds a pixel, or 0 if that is a full one."""
        itemsize = self.stage.prologue.dtypes[0].itemsize
        nbytes = max(16, power_of_two(self.tiling.pitch * itemsize))
        return nbytes if nbytes < self.setting.lanes * itemsize else 0

    def form(self, size: SizeTable) -> Form:
        y = self.y and self.y.form(size.within("y_"))
        x = self.across and self.across.x.form(size.within("x_"))
        form = Form(y=y, x=x, across_first=self.across_first, is_wide=self.is_wide)
        form |= {"bundle": self.bundle, "unrolls": self.unrolls, "band": self.tiling.band}
        form["finishes_at_once"] = self.finishes_at_once
        form["skips_rows"] = bool(self.y and self.y.step > 1)
        for hole in (each for each in self.holes if isinstance(each, Prefetch) and each.distances):
            # The vectors in a cache line.
            widest = max(access.dtype.itemsize for access, _ in hole.distances)
            form[hole.name] = max(1, _LINE_BYTES // (self.setting.lanes * widest))
        if self.across:
            _, method, _, sparse, pieces, shares_loads = self.across
            form |= Form(method=method, pieces=pieces, shares_loads=shares_loads)
            form |= size.form(method != "shuffles", sparse=int(sparse))
            form |= size.form(self.is_wide, pitch=self.tiling.pitch)
            form |= size.form(chunk=self.tiling.chunk, held=self.held, made=self.made)
            form |= size.form(self.across_first, ring=self.tiling.ring)
            form["pixel_bytes"] = self.pixel_bytes
        return form

    @property
    def held(self) -> int:
        """The elements of a row that is to be resampled across, with slack for whole loads."""
        assert self.across
        x, pitch, chunk = self.across.x, self.tiling.pitch, self.tiling.chunk
        pixels = chunk * x.taps if self.across.sparse else x.reach(chunk)
        return odd_multiple(pixels * pitch + (self.across.pieces + 1) * self.setting.lanes, 16)

    @property
    def made(self) -> int:
        """The elements of a row that has been resampled across."""
        return odd_multiple(self.tiling.chunk * self.tiling.pitch + self.setting.lanes, 16)

    def memory(self) -> dict[str, Buffer]:
        real, lanes, memory = self.stage.prologue.dtypes[0], self.setting.lanes, {}
        rows, columns = self.dimensions[1].step, round_up(self.tiling.columns, lanes)
        if self.y:
            taps = self.y.capacity(self.setting.dynamic)
            memory["y_taps"] = scratch(_INT64, rows * (1 + 2 * taps))
            memory["y_weights"] = scratch(real, lanes * self.y.taps)
        if self.across_first:
            memory["y_starts"] = scratch(_INT64, rows)
        if self.across:
            method = self.across.method
            weighed = columns if method == "pixels" else columns * self.tiling.pitch
            memory["x_weights"] = scratch(real, weighed * self.across.x.taps)
            may_be_sparse = self.across.sparse or (self.setting.dynamic and method == "gathers")
            if may_be_sparse or method == "pixels":
                memory["x_starts"] = scratch(_INT64, columns)
            if method != "pixels":
                memory["places"] = scratch(np.dtype(f"int{self.stage.lane_bits}"), weighed)
            if method == "shuffles":
                memory["lowest"] = scratch(_INT32, weighed // lanes)
            memory["held"] = scratch(real, self.tiling.band * self.held)
            if not self.finishes_at_once:
                memory["made"] = scratch(real, self.tiling.ring * self.made)
        return memory


def schedule_resampling(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a stage that resizes."""
    anchor, lanes, channels = stage.anchors[0], setting.lanes, stage.extent(stage.inner)
    assert isinstance(anchor, Resample)
    samplings = sorted(anchor.axes, key=lambda each: stage.order.index(each.axis))
    axes = [ResampledAxis(s, stage.prologue.shape[s.axis], stage.shape[s.axis]) for s in samplings]
    if samplings[0].taps > MOST_TAPS:
        return _schedule_long(stage, setting, axes[0])

    is_wide = channels >= lanes
    y = axes[0] if len(axes) > 1 or is_wide else None
    x = axes[-1] if len(axes) > 1 or not is_wide else None
    across_first = in_turn(anchor.axes)[0] != samplings[0]
    # With no axis to sum down, all the outer ones count the rows.
    down, outer = ((y.sampling.axis,), stage.outer) if y else (stage.outer, ())
    along: tuple[int, ...] = (x.sampling.axis,) if x else ()
    along, inner = (along, stage.inner) if is_wide else (along + stage.inner, ())
    load, finish = (
        Position.of({}, "c" if is_wide else "x", aligned, outer=outer, y=down, x=along, c=inner)
        for aligned in (is_wide, True)
    )

    most = machine.ELEMENTWISE_PIECE_VECTORS
    if x:
        # A band of rows, several footprints long, stays in the core's cache.
        pixels = machine.RESAMPLED_BAND * (machine.RESAMPLED_HALOS + 1) * x.taps
        fitting = machine.CORE_CACHE_BYTES // (pixels * setting.target.vector_bytes)
        most = min(machine.RESAMPLED_VECTORS, max(fitting, 1))
    tiling = Tiling(even_part(ceil_div(channels, lanes), most) * lanes if is_wide else channels)
    across, rows = _across(x, tiling.pitch, setting) if x else None, stage.extent(down)
    if across:
        tiling = _tiling(stage, lanes, tiling.pitch, across, rows, y if across_first else None)
    sides = (
        Dimension("x", x.outputs if x else 1, tiling.columns, True),
        Dimension("c", channels, tiling.pitch, True),
    )
    work = base.stage_work(stage, lanes, _cycles_for_taps(y, across, across_first))
    shares = ceil_div(_tiles_wanted(work, setting), math.prod(side.tiles for side in sides))
    taps = max(y.taps, y.capacity(setting.dynamic) // 4) if y else 0
    strips = _strips(stage.extent(outer), rows, shares, taps, tiling.band)

    holes: list[Hole | Prefetch] = [*anchor_holes(stage, load, finish)]
    is_large = sum(each.nbytes for each in stage.accesses) > machine.CORE_CACHE_BYTES
    if across_first and setting.prefetches(is_large or setting.dynamic):
        # A ring's tiles are too narrow for the hardware to follow.
        read = setting.worth_fetching(stage.prologue.loads)
        ahead = setting.worth_fetching([*stage.epilogue.loads, *stage.stores])
        holes.append(_fetch("fetch_input", load, read, down[0], tiling.band))
        holes.append(_fetch("fetch_results", finish, ahead, down[0], 1))
    template = "across_first" if across_first else "down_first" if x else "down"
    common = stage, setting, f"resampling/{template}.c.j2", (*strips, *sides), work
    others = (base.other_prefetch(is_large),) if across_first else ()
    return ResamplingSchedule(*common, tuple(holes), others, y, across, across_first, tiling)


def _fetch(name: str, at: Position, accesses: Sequence[Access], axis: int, rows: int) -> Prefetch:
    """Returns a hole that prefetches what lies `rows` further on along `axis`."""
    distances = [rows * x.view.axes[axis].stride * x.dtype.itemsize for x in accesses]
    return Prefetch(name, at, tuple(zip(accesses, distances, strict=True)))


def _across(x: ResampledAxis, pitch: int, setting: Setting) -> Across:
    """Returns the quickest way to resample a row whose pixels have `pitch` elements."""
    lanes, taps, step = setting.lanes, x.taps, x.step
    sparse = step * pitch > round_up(taps * pitch, lanes)
    if pitch >= lanes:
        return Across(x, "pixels", taps, sparse)
    if setting.dynamic:
        # The way is chosen for a range of ratios: to grow, to about halve, and to shrink further.
        taps = 2 * machine.RESAMPLED_UNROLLED_TAPS if x.is_stretched else taps
        step = next((most for most in _SHUFFLED_STEPS if step <= most), Fraction(LARGEST))
    ways = [
        Across(x, "pixels", lanes / pitch * (taps + 2), sparse),
        Across(x, "gathers", 0.7 * lanes * taps, sparse),
    ]
    sparse &= not setting.dynamic
    reach = _reach_of_tap(Fraction(taps) if sparse else step, pitch, lanes)
    for shares_loads in (False, True) if taps <= machine.RESAMPLED_UNROLLED_TAPS else (False,):
        pieces = ceil_div(reach + (taps - 1) * pitch if shares_loads else reach, lanes)
        loads = pieces * (1 if shares_loads else taps)
        # AVX-512 shuffles two vectors at once, and plain C has no shuffle by variable lanes.
        shuffles = max(1, pieces - 1) if setting.target.name == "avx512" else 3 * pieces - 2
        if pieces <= machine.RESAMPLED_PIECES and setting.target.name != "generic":
            cycles = taps * shuffles + loads / 2
            ways.append(Across(x, "shuffles", cycles, sparse, pieces, shares_loads))
    return min(ways, key=lambda way: way.cycles)


@functools.lru_cache(64)
def _reach_of_tap(step: Fraction, pitch: int, lanes: int) -> int:
    """Returns the most elements from the lowest that a vector reads for one tap to the highest."""
    reach = 0
    for first in range(0, pitch, math.gcd(pitch, lanes)):
        for pixel, channel in (divmod(first + lane, pitch) for lane in range(lanes)):
            # The lowest is the first lane's, or else the first channel of the second pixel.
            from_first = math.ceil(pixel * step) * pitch - first
            from_second = math.ceil(max(pixel - 1, 0) * step) * pitch
            reach = max(reach, max(from_first, from_second) + channel + 1)
    return reach


def _tiling(
    stage: Stage, lanes: int, pitch: int, across: Across, rows: int, ringed: ResampledAxis | None
) -> Tiling:
    """Returns sizes that keep a tile in the cache. `ringed` is the y axis, if it comes last."""
    x, by_pixel = across.x, across.method == "pixels"
    band = machine.RESAMPLED_BAND // (2 if ringed and by_pixel else 1)
    band = min(band, ringed.inputs if ringed else rows)
    ring = round_up(ringed.taps + band - 1, band) if ringed else band
    # These are the bytes for each output along the row.
    itemsize = stage.prologue.dtypes[0].itemsize
    held = x.taps if across.sparse else min(float(x.step), x.inputs)
    kept = (band * held + ring) * pitch * itemsize
    weights = (x.taps + 1) * (1 if by_pixel else pitch) * itemsize

    def part(unit: int, most: float) -> int:
        return even_part(ceil_div(x.outputs, unit), int(most / unit)) * unit

    whole_vectors = 1 if pitch >= lanes else lanes
    if ringed:
        chunk = part(whole_vectors, machine.RESAMPLED_RING_BYTES / (kept + weights))
        return Tiling(pitch, band, ring, chunk, chunk)
    # Neighbouring chunks both load the inputs that they share.
    least = machine.RESAMPLED_HALOS * (x.taps - held) / max(held, 1)
    chunk = part(whole_vectors, max(machine.RESAMPLED_CHUNK_BYTES / kept, least))
    return Tiling(pitch, band, ring, chunk, part(chunk, machine.RESAMPLED_WEIGHT_BYTES / weights))


def _cycles_for_taps(y: ResampledAxis | None, across: Across | None, across_first: bool) -> float:
    """Returns the cycles that both directions take, for each vector of results."""
    down, along = y.taps if y else 0, across.cycles if across else 0
    if y and across_first:
        along *= y.inputs / y.outputs
    elif across:
        down *= ceil_div(across.x.inputs, across.x.outputs)
    return down + along


def _tiles_wanted(work: float, setting: Setting) -> int:
    """Returns just enough tiles for the threads to share, since each works out its own weights."""
    if setting.threads == 1:
        return 1
    most = machine.RESAMPLED_TILES / (setting.tuning.task_scale or 1)
    tiles = int(min(most * setting.threads, work / setting.tuning.task_work))
    return round_up(tiles, setting.threads) if tiles > setting.threads else max(tiles, 1)


def _strips(outers: int, rows: int, shares: int, taps: int, band: int) -> tuple[Dimension, ...]:
    """Returns the outer and the y dimension, cut into about `shares` tiles of whole bands."""
    strip = ceil_div(rows, ceil_div(shares, outers))
    strip = even_part(rows, min(strip, machine.RESAMPLED_ROW_TAPS // taps) if taps else strip)
    group = Dimension("outer", outers, ceil_div(outers, shares), True)
    return group, Dimension("y", rows, round_up(strip, band), True)


def _schedule_long(stage: Stage, setting: Setting, y: ResampledAxis) -> LongSchedule:
    lanes, channels = setting.lanes, stage.extent(stage.inner)
    most = machine.NEAR_BYTES // (lanes * setting.target.vector_bytes)
    tile = even_part(ceil_div(channels, lanes), most)
    tile = most if setting.dynamic and tile > 1 else tile
    dimensions = (
        Dimension("outer", stage.extent(stage.outer)),
        Dimension("y", y.outputs),
        Dimension("c", channels, tile * lanes, True),
    )
    along = "c" if stage.inner else "y"
    at = Position.of({}, along, along == "c", outer=stage.outer, y=stage.spatial, c=stage.inner)
    work, holes = base.stage_work(stage, lanes, 4 * y.sampling.taps), anchor_holes(stage, at, at)
    common = stage, setting, "resampling/long.c.j2", dimensions, work, holes, ()
    return LongSchedule(*common, y, tile)
