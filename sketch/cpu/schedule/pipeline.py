"""Schedules a pipeline: the tile that one item of work covers, and the memory for its rings.

A tile is some rows, or a piece of each of some rows. Its last passes go through those rows in
order, and every other pass is computed as its rows are asked for.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.frame import RowFrame, frame_of
from sketch.cpu.filters.joins import with_joins
from sketch.cpu.filters.methods import method_of, stencil_limits
from sketch.cpu.filters.passes import find_passes
from sketch.cpu.filters.sums import QuickSum
from sketch.cpu.machine import Target
from sketch.cpu.schedule.base import Dimension, Job
from sketch.cpu.schedule.bounds import PassSchedule, schedule_passes, stencil_of
from sketch.cpu.schedule.prefetching import RowPrefetch, prefetches_of
from sketch.cpu.schedule.tuning import Schedule, odd_multiple
from sketch.ir.rounding import ceil_div, power_of_two, round_up
from sketch.ir.stages import Pipeline
from sketch.plan.expansion import expanded
from sketch.symbolic import max, min, range_of

# Pieces of a row start at a multiple of this many elements, which suits every width of lane.
_ALIGN = 64


@dataclass(frozen=True)
class PipelineSchedule:
    """All that is decided about a pipeline before its C is written."""

    # The planned pipeline, after its stencils and narrow borders have been rewritten.
    pipeline: Pipeline = field(repr=False)
    frame: RowFrame
    lane_bits: int
    passes: tuple[PassSchedule, ...] = field(repr=False)
    # How tiles cut the outer axes, the row axes and then the row itself. The last piece of a row
    # also takes what is left over.
    dimensions: tuple[Dimension, ...]
    # The axes that some border wraps around.
    wrapped: frozenset[int]
    prefetches: tuple[RowPrefetch, ...] = field(repr=False)
    # The estimated cycles of the whole kernel.
    work: float = field(repr=False)

    @property
    def tiles(self) -> list[int]:
        """The number of tiles along each dimension."""
        *rows, x = self.dimensions
        return [*(each.tiles for each in rows), max(1, x.extent // x.step)]

    @property
    def run(self) -> Job:
        return Job(math.prod(self.tiles), self.work)

    @property
    def halo_share(self) -> float:
        """The work that is repeated in halos, as a share of the rest, averaged over the passes."""
        axes = (*self.frame.outer, *self.frame.rows, self.frame.x)
        sides = zip(axes, self.dimensions, self.tiles, strict=True)
        cuts = [(axis, dimension.step) for axis, dimension, tiles in sides if tiles > 1]
        grown = (math.prod(1 + x.halo(axis) / step for axis, step in cuts) for x in self.passes)
        return sum(grown) / len(self.passes) - 1

    @property
    def has_quick_sums(self) -> bool:
        bands = (band for each in self.passes for band in each.bands)
        return any(isinstance(term, QuickSum) for band in bands for term in band.terms)

    @property
    def tunings(self) -> tuple[Schedule, ...]:
        tunings = [Schedule(), Schedule(prefetch=-1)]
        if self.run.items > 1:
            tunings += [Schedule(task_scale=0.25), Schedule(task_scale=4)]
        return tuple(tunings)

    def slots(self, each: PassSchedule, masked: bool = False) -> list[tuple[int, int]]:
        """Returns the period and the number of slots of a pass's rings, on each row axis.

        A slot holds one band, and the period is the number of bands after which it is used again.
        With `masked`, a period that the C reads from memory is a power of two, to save a division.
        The slots that this adds are never touched together, so they take no room in the cache.
        """
        found, tiles = [], self.dimensions[len(self.frame.outer) : -1]
        axes = zip(self.frame.rows, tiles, each.held, each.spans_tile, strict=True)
        for axis, tile, held, spans_tile in axes:
            rows, wraps = each.rows if axis == each.axis else 1, axis in self.wrapped
            span = held + tile.step - 1 if spans_tile else held
            # The rows may start anywhere in a band.
            period = ceil_div(span - 1, rows) + 1
            if wraps and rows > 1:
                period += 1
            if masked and spans_tile:
                period = power_of_two(period)
            # Where it wraps, the first rows have slots of their own, and never push out the last.
            count = 2 * period if wraps else period
            found.append((period, min(count, ceil_div(each.row_pass.shape[axis], rows))))
        return found

    def middles(self, lanes: int) -> tuple[range, range]:
        """Returns two spans of a row, for the rings that copy an array to give it a border.

        The results in the first read the array itself, and not the copy. So the elements in the
        second need not be copied. Both are empty for a short row.
        """
        frame = self.frame
        taps = [tap for each in self.passes for tap in each.taps if tap.source.middle]
        edges = [edge.begin + edge.end for tap in taps for edge in tap.source.borders.axes]
        reach = max(*edges, *(abs(tap.offset[frame.x]) for tap in taps)) * frame.pixel
        # A reader's loads may start a vector before its taps, and end a vector after.
        first = round_up(reach + lanes, lanes)
        end = (min(frame.width(tap.source.node.shape) for tap in taps) - first) // lanes * lanes
        if end - first < 4 * (reach + lanes):
            return range(0), range(0)
        return range_of(first, end), range_of(first + reach, end - reach)

    def row_layout(self, passes: Sequence[PassSchedule]) -> tuple[int, int]:
        """Returns the margin and the pitch of a ring's row that would serve any of `passes`.

        The margin is the room before the tile's first element, and the pitch is the whole row's
        length. Both are in elements.
        """
        frame, x, pieces = self.frame, self.dimensions[-1], self.tiles[-1]
        longest, before, after = x.extent - (pieces - 1) * x.step, 0, 0
        for each in passes:
            edges = [edge for ring in each.rings if (edge := ring.borders.on(frame.x))]
            begin = max((edge.begin for edge in edges), default=0)
            end = max((edge.end for edge in edges), default=0)
            halo = each.before[frame.x] if pieces > 1 else 0
            before = max(before, (halo + begin) * frame.pixel)
            width = frame.width(each.row_pass.shape)
            length = min(longest + each.after[frame.x] * frame.pixel, width)
            after = max(after, length + end * frame.pixel)
        # Whole vectors are loaded around the elements that are wanted.
        margin = round_up(before, _ALIGN) + _ALIGN
        return margin, odd_multiple(margin + after + 2 * _ALIGN, _ALIGN)

    def fill_layout(self) -> tuple[int, int]:
        """Returns the margin and the pitch of a row that lies wholly in a constant border."""
        margin, pitch = self.row_layout(self.passes)
        # It stands in for the rows of arrays too, which may be read at any offset.
        taps = (tap for each in self.passes for tap in each.taps if tap.source.borders.fill)
        offsets = [tap.offset[self.frame.x] * self.frame.pixel for tap in taps]
        before = round_up(-min([0, *offsets]), _ALIGN)
        return margin + before, pitch + before + max([0, *offsets])

    def ring_bytes(self) -> int:
        """Returns the rings' bytes for each element of a row, less copies of an array's ends."""
        total = 0
        for each in (x for x in self.passes if x.rings):
            rows = math.prod(count for _, count in self.slots(each)) * each.rows
            total += rows * sum(x.node.dtype.itemsize for x in each.rings if not x.middle)
        return total

    def __str__(self) -> str:
        shown = [f"{x.name}={getattr(self, x.name)!r}," for x in fields(self) if x.repr]
        return "\n    ".join(["PipelineSchedule(", *shown, *map(repr, self.passes)]) + "\n)"


def schedule_pipeline(
    planned: Pipeline, target: Target, threads: int, tuning: Schedule, dynamic: bool = False
) -> PipelineSchedule:
    """Returns the passes and the tiles with which so many threads compute a pipeline."""
    frame = frame_of(planned)
    pipeline = with_joins(expanded(planned, stencil_limits(frame, target)), frame, dynamic)
    types = [node.dtype for node in (*pipeline.leaves, *pipeline.nodes)]
    lane_bits = max(32 if dtype == np.float16 else 8 * dtype.itemsize for dtype in types)
    methods = {node: method_of(node, frame, target) for node in pipeline.nodes}
    found = find_passes(pipeline, frame, lane_bits, methods)
    passes = schedule_passes(found, pipeline, frame)

    sources = [x for each in found for x in each.sources]
    wrapped = {edge.axis for x in sources for edge in x.borders.axes if edge.mode == "wrap"}
    edges = [edge for x in sources if (edge := x.borders.on(frame.x))]
    before = max(x.before[frame.x] for x in passes) + max((x.begin for x in edges), default=0)
    after = max(x.after[frame.x] for x in passes) + max((x.end for x in edges), default=0)
    shapes = [each.shape for each in found if not each.depth]
    grid = [max(lengths) for lengths in zip(*shapes, strict=True)]
    widths = [frame.width(each.shape) for each in found]
    axes = frame.leading_axes.items()
    dimensions = [Dimension(name, grid[a], 1 if a in frame.outer else grid[a]) for name, a in axes]
    dimensions.append(Dimension("x", max(widths), max(widths)))
    lanes = target.lanes(lane_bits)
    work = sum(_cycles(each, frame, lanes) for each in passes) + planned.bytes_moved / 16
    # Split passes with no ring between them stream whole rows, which the hardware prefetches.
    is_prefetched = tuning.prefetch >= 0 and not all(each.block > 1 for each in passes)
    prefetches = prefetches_of(passes, frame) if is_prefetched else ()
    settings = tuple(dimensions), frozenset(wrapped), prefetches, work
    uncut = PipelineSchedule(pipeline, frame, lane_bits, passes, *settings)
    # A border is copied from the piece that it lies beside, so that must be long enough.
    reach = (before + after) * frame.pixel + max(widths) - min(widths)
    shortest = max(widths) if frame.x in wrapped else reach
    return _tiled(uncut, shortest, threads, tuning)


def _cycles(each: PassSchedule, frame: RowFrame, lanes: int) -> float:
    """Returns about how many cycles a pass takes, without its halo."""
    total = 0.0
    for index, part in enumerate(each.row_pass.parts):
        cost = each.bands[index].cost if each.bands else stencil_of(part)[0].taps
        # Finding a rank goes over its taps several times.
        if each.row_pass.method not in ("formula", "taps", "bands", "pairs"):
            cost *= 8
        width = frame.width(part.shape)
        row = ceil_div(width, lanes) * cost + machine.PASS_ROW_CYCLES
        total += math.prod(part.shape) // width * row
    return total


def _tiled(
    uncut: PipelineSchedule, shortest: int, threads: int, tuning: Schedule
) -> PipelineSchedule:
    """Returns the schedule cut into tiles: until the rings fit the cache, and then for threads.

    No piece of a row may have fewer elements than `shortest`.
    """
    frame, first_row = uncut.frame, len(uncut.frame.outer)
    units = [max([1, *(x.rows for x in uncut.passes if x.axis == a)]) for a in frame.rows]
    halos = [max(x.halo(a) for x in uncut.passes) for a in frame.rows]

    def cut(schedule: PipelineSchedule, index: int, step: int) -> PipelineSchedule:
        """Returns the schedule with one dimension cut evenly, into tiles of about `step`."""
        dimensions = list(schedule.dimensions)
        old = dimensions[index]
        if index == len(dimensions) - 1:
            most = old.extent // max(shortest + _ALIGN, 4 * _ALIGN)
            pieces = min(round(old.extent / step), most)
            step = old.extent // pieces // _ALIGN * _ALIGN if pieces > 1 else old.extent
        else:
            step = ceil_div(old.extent, ceil_div(old.extent, max(step, 1)))
            step = round_up(step, units[index - first_row])
        dimensions[index] = old._replace(step=step)
        return replace(schedule, dimensions=tuple(dimensions))

    # The rings should fit the first cache, unless that would leave the pieces of a row too short.
    x, lane_bytes = len(uncut.dimensions) - 1, uncut.lane_bits // 8
    held = max(uncut.ring_bytes(), 2 * lane_bytes)
    least = machine.SHORTEST_PIECE_BYTES // lane_bytes
    piece = machine.NEAR_BYTES // held
    has_steps = any(each.row_pass.is_split for each in uncut.passes)
    if piece < least or any(each.row_pass.method != "formula" for each in uncut.passes):
        # Time steps do little for each element, so the start of a piece weighs more.
        capacity = machine.FAR_BYTES if has_steps else machine.PIPELINE_BYTES
        piece = max(capacity // held, 2 * least)
    schedule = cut(uncut, x, max(piece, 4 * shortest))
    if any(any(each.spans_tile) for each in uncut.passes):
        # Rings that hold planes also need the inner row axes cut.
        most = machine.STEPPED_PLANE_BYTES if has_steps else machine.PLANE_BYTES
        while schedule.ring_bytes() * schedule.dimensions[x].step > most:
            steps = [each.step for each in schedule.dimensions[first_row:x]]
            index = max(range(1, len(steps)), key=lambda i: steps[i] / max(halos[i], 4))
            if steps[index] < 4 * max(halos[index], 4):
                break
            schedule = cut(schedule, first_row + index, ceil_div(steps[index], 2))

    tasks = min(uncut.work / tuning.task_work, machine.STRIPS * threads / (tuning.task_scale or 1))
    while (items := schedule.run.items) < (math.trunc(tasks) if threads > 1 else 1):
        # The share of the work that halving each dimension would do twice.
        steps = [each.step for each in schedule.dimensions]
        wastes = {first_row + i: (halo + 1) / steps[first_row + i] for i, halo in enumerate(halos)}
        wastes[x] = (shortest / 2 + 8 * _ALIGN) / steps[x]
        options = [(wastes[i], cut(schedule, i, ceil_div(steps[i], 2))) for i in wastes]
        options = [(waste, each) for waste, each in options if each.run.items > items]
        waste, finer = min(options, key=lambda pair: pair[0], default=(math.inf, schedule))
        # More waste is worth it while threads are idle, or have unequal shares.
        idle, uneven, even = machine.HALO_SHARES
        if waste > (idle if items < threads else uneven if items % threads else even):
            break
        schedule = finer
    return schedule
