"""Schedules a pipeline: the slots of its rings, and the tile that an item covers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.bands import QuickSum
from sketch.cpu.filters.frame import Frame, frame_of
from sketch.cpu.filters.joins import with_joins
from sketch.cpu.filters.methods import habits_of, method_of
from sketch.cpu.filters.passes import find_passes
from sketch.cpu.machine import Target
from sketch.cpu.schedule.base import Dimension, Pass
from sketch.cpu.schedule.reaches import Fetch, PassSchedule, fetches_of, stencil_of, with_reaches
from sketch.cpu.schedule.tuning import Schedule, odd_multiple
from sketch.ir.rounding import ceil_div, power_of_two, round_up
from sketch.ir.stages import Pipeline
from sketch.plan.expansion import expanded

# Pieces of a row start at a multiple of this many elements, which suits every width of lane.
_ALIGN = 64


@dataclass(frozen=True)
class PipelineSchedule:
    pipeline: Pipeline = field(repr=False)
    frame: Frame
    lane_bits: int
    passes: tuple[PassSchedule, ...] = field(repr=False)
    # The outer axes, the row axes and then the row. Its last piece takes what is left over.
    dimensions: tuple[Dimension, ...]
    # The row axes that some border wraps around.
    wrapped: frozenset[int]
    fetches: tuple[Fetch, ...] = field(repr=False)
    work: float = field(repr=False)

    @property
    def tiles(self) -> list[int]:
        *rows, x = self.dimensions
        return [*(each.tiles for each in rows), max(1, x.extent // x.step)]

    @property
    def run(self) -> Pass:
        return Pass(math.prod(self.tiles), self.work)

    @property
    def halo_share(self) -> float:
        """Of a pass's results, on average, how many more are computed again for another tile."""
        axes = (*self.frame.outer, *self.frame.rows, self.frame.x)
        cuts = [
            (a, x.step) for a, x, n in zip(axes, self.dimensions, self.tiles, strict=True) if n > 1
        ]
        grown = (
            math.prod(1 + (x.before[a] + x.after[a]) / step for a, step in cuts)
            for x in self.passes
        )
        return sum(grown) / len(self.passes) - 1

    @property
    def has_quick_sums(self) -> bool:
        bands = (band for each in self.passes for band in each.bands)
        return any(isinstance(term, QuickSum) for band in bands for term in band.terms)

    @property
    def tunings(self) -> tuple[Schedule, ...]:
        scales = [Schedule(task_scale=scale) for scale in (0.25, 4)] * (math.prod(self.tiles) > 1)
        return Schedule(), Schedule(prefetch=-1), *scales

    def slots(self, each: PassSchedule, masked: bool = False) -> list[tuple[int, int]]:
        """On each row axis, after how many bands its slots come round, and how many there are.

        A period that the C reads from memory is `masked`: a power of two, to save a division.
        The slots that this adds are never touched together, so they take no room in the cache.
        """
        found, tiles = [], self.dimensions[len(self.frame.outer) : -1]
        for axis, tile, held, whole in zip(
            self.frame.rows, tiles, each.held, each.whole, strict=True
        ):
            rows, wraps = each.rows if axis == each.axis else 1, axis in self.wrapped
            period = ceil_div(held + (tile.step - 1) * whole - 1, rows) + 1 + (wraps and rows > 1)
            period = power_of_two(period) if masked and whole else period
            # The first rows have slots of their own, so that they never push out the last.
            found.append((period, min(period * (1 + wraps), ceil_div(each.made.shape[axis], rows))))
        return found

    def middles(self, lanes: int) -> tuple[range, range]:
        """The results that read arrays in place, and the elements that are not copied."""
        frame, bands = self.frame, [band for each in self.passes for band in each.bands]
        taps = [tap for band in bands for tap in band.taps if tap.source.middle]
        edges = [edge.begin + edge.end for tap in taps for edge in tap.source.borders.edges]
        reach = max(*edges, *(abs(tap.offset[frame.x]) for tap in taps)) * frame.pixel
        # A reader's loads may start a vector before its taps, and end a vector after.
        first = round_up(reach + lanes, lanes)
        end = (min(frame.width(tap.source.node.shape) for tap in taps) - first) // lanes * lanes
        if end - first < 4 * (reach + lanes):
            return range(0), range(0)
        return range(first, end), range(first + reach, end - reach)

    def row_layout(self, passes: Sequence[PassSchedule]) -> tuple[int, int]:
        """In elements, for rows that serve `passes`: the room before a tile's first, and in all."""
        frame, x, pieces = self.frame, self.dimensions[-1], self.tiles[-1]
        longest, before, after = x.extent - (pieces - 1) * x.step, 0, 0
        for each in passes:
            edges = [edge for ring in each.rings if (edge := ring.borders.on(frame.x))]
            begin = max((edge.begin for edge in edges), default=0)
            end = max((edge.end for edge in edges), default=0)
            before = max(before, (each.before[frame.x] * (pieces > 1) + begin) * frame.pixel)
            length = min(longest + each.after[frame.x] * frame.pixel, frame.width(each.made.shape))
            after = max(after, length + end * frame.pixel)
        # Whole vectors are loaded around the elements that are wanted.
        margin = round_up(before, _ALIGN) + _ALIGN
        return margin, odd_multiple(margin + after + 2 * _ALIGN, _ALIGN)

    def fill_layout(self) -> tuple[int, int]:
        """Returns the same for a row of a constant border, which stands in for an array's too."""
        margin, pitch = self.row_layout(self.passes)
        taps = (tap for each in self.passes for band in each.bands for tap in band.taps)
        offsets = [x.offset[self.frame.x] * self.frame.pixel for x in taps if x.source.borders.fill]
        before = round_up(-min([0, *offsets]), _ALIGN)
        return margin + before, pitch + before + max([0, *offsets])

    def ring_bytes(self) -> int:
        """For each element of a row. The copy of an array's ends does not count."""
        total = 0
        for each in (x for x in self.passes if x.rings):
            rows = math.prod(count for _, count in self.slots(each)) * each.rows
            total += rows * sum(x.node.dtype.itemsize for x in each.rings if not x.middle)
        return total

    def __str__(self) -> str:
        shown = [f"{x.name}={getattr(self, x.name)!r}," for x in fields(self) if x.repr]
        return "\n    ".join(["PipelineSchedule(", *shown, *map(repr, self.passes)]) + "\n)"


def schedule_pipeline(
    planned: Pipeline, target: Target, threads: int, tuning: Schedule
) -> PipelineSchedule:
    frame = frame_of(planned)
    pipeline = with_joins(expanded(planned, habits_of(frame, target)), frame)
    types = [node.dtype for node in (*pipeline.leaves, *pipeline.nodes)]
    lane_bits = max(32 if dtype == np.float16 else 8 * dtype.itemsize for dtype in types)
    made = find_passes(pipeline, frame, lane_bits, lambda node: method_of(node, frame, target))
    passes = with_reaches(made, pipeline, frame)

    sources = [x for each in made for part in each.parts for x in part.steps.values() if x]
    wrapped = {edge.axis for x in sources for edge in x.borders.edges if edge.mode == "wrap"}
    edges = [edge for x in sources if (edge := x.borders.on(frame.x))]
    before = max(x.before[frame.x] for x in passes) + max((x.begin for x in edges), default=0)
    after = max(x.after[frame.x] for x in passes) + max((x.end for x in edges), default=0)
    shapes = [each.shape for each in made if not each.depth]
    grid = [max(lengths) for lengths in zip(*shapes, strict=True)]
    widths = [frame.width(each.shape) for each in made]
    names = [*(f"outer_{n}" for n in range(1, len(frame.outer) + 1)), *frame.names]
    axes = zip(names, (*frame.outer, *frame.rows), strict=True)
    dimensions = [Dimension(name, grid[a], 1 if a in frame.outer else grid[a]) for name, a in axes]
    dimensions.append(Dimension("x", max(widths), max(widths)))
    lanes = target.vector_bytes * 8 // lane_bits
    work = sum(_cycles(each, frame, lanes) for each in passes) + planned.bytes_moved / 16
    # Boxes with no ring between them stream whole rows, which the hardware fetches by itself.
    is_fetched = tuning.prefetch >= 0 and not all(each.block > 1 for each in passes)
    fetches = fetches_of(passes, frame) if is_fetched else ()
    settings = tuple(dimensions), frozenset(wrapped), fetches, work
    whole = PipelineSchedule(pipeline, frame, lane_bits, passes, *settings)
    # A border is copied from the piece that it lies beside, so that must be long enough.
    reach = (before + after) * frame.pixel + max(widths) - min(widths)
    shortest = max(widths) if frame.x in wrapped else reach
    return _tiled(whole, shortest, threads, tuning)


def _cycles(each: PassSchedule, frame: Frame, lanes: int) -> float:
    total = 0.0
    for index, part in enumerate(each.made.parts):
        cost = each.bands[index].cost if each.bands else stencil_of(part)[0].taps
        # Finding a rank goes over its taps several times.
        cost *= 1 if each.made.method in ("formula", "taps", "bands", "pairs") else 8
        width = frame.width(part.shape)
        row = ceil_div(width, lanes) * cost + machine.PASS_ROW_CYCLES
        total += math.prod(part.shape) // width * row
    return total


def _tiled(
    whole: PipelineSchedule, shortest: int, threads: int, tuning: Schedule
) -> PipelineSchedule:
    """Cuts until the rings fit the cache, and then until there is enough to share out."""
    frame, first_row = whole.frame, len(whole.frame.outer)
    units = [max([1, *(x.rows for x in whole.passes if x.axis == a)]) for a in frame.rows]
    halos = [max(x.before[a] + x.after[a] for x in whole.passes) for a in frame.rows]

    def cut(schedule: PipelineSchedule, index: int, step: int) -> PipelineSchedule:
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

    x, lane_bytes = len(whole.dimensions) - 1, whole.lane_bits // 8
    held = max(whole.ring_bytes(), 2 * lane_bytes)
    least = machine.SHORTEST_PIECE_BYTES // lane_bytes
    piece = machine.NEAR_BYTES // held
    has_steps = any(each.made.is_pieced for each in whole.passes)
    if piece < least or any(each.made.method != "formula" for each in whole.passes):
        # Time steps do little for each element, so the start of a piece weighs more.
        room = machine.FAR_BYTES if has_steps else machine.PIPELINE_BYTES
        piece = max(room // held, 2 * least)
    schedule = cut(whole, x, max(piece, 4 * shortest))
    if any(any(each.whole) for each in whole.passes):
        most = machine.STEPPED_PLANE_BYTES if has_steps else machine.PLANE_BYTES
        while schedule.ring_bytes() * schedule.dimensions[x].step > most:
            steps = [each.step for each in schedule.dimensions[first_row:x]]
            index = max(range(1, len(steps)), key=lambda i: steps[i] / max(halos[i], 4))
            if steps[index] < 4 * max(halos[index], 4):
                break
            schedule = cut(schedule, first_row + index, ceil_div(steps[index], 2))

    tasks = min(whole.work / tuning.task_work, machine.STRIPS * threads / (tuning.task_scale or 1))
    while (items := math.prod(schedule.tiles)) < (int(tasks) if threads > 1 else 1):
        # The share of the work that halving each dimension would do twice.
        steps = [each.step for each in schedule.dimensions]
        wastes = {first_row + i: (halo + 1) / steps[first_row + i] for i, halo in enumerate(halos)}
        wastes[x] = (shortest / 2 + 8 * _ALIGN) / steps[x]
        options = [(wastes[i], cut(schedule, i, ceil_div(steps[i], 2))) for i in wastes]
        options = [(waste, each) for waste, each in options if math.prod(each.tiles) > items]
        waste, finer = min(options, key=lambda pair: pair[0], default=(math.inf, schedule))
        idle, uneven, even = machine.HALO_SHARES
        if waste > (idle if items < threads else uneven if items % threads else even):
            break
        schedule = finer
    return schedule
