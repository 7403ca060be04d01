"""Works out where each pass of a pipeline is needed, and so how many rows its rings hold.

A ring is a cache. A pass asks for the rows that it reads, and each is computed unless its slot
holds it already. So a ring gives right results if it holds what one pass asks for at once, and it
is quick if it also holds what any of its readers will ask for again.

The *bounds* of some offsets are an array of two rows: their least on each axis, and their greatest.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.bands import Band, Tap, best_band
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.methods import rows_at_once
from sketch.cpu.filters.parts import PassPart, Read, RowPass, RowSource
from sketch.ir.graph import Array, Shape, Stencil
from sketch.ir.stages import Pipeline
from sketch.plan.pipelines import shifted
from sketch.symbolic import max, min


class PassSchedule(NamedTuple):
    """A pass with its formulas, its halo and the size of its rings."""

    row_pass: RowPass
    # The formula of each part. A pass that is a loop has none.
    bands: tuple[Band, ...]
    # How many rows it computes at once, and along which axis those follow each other.
    rows: int
    axis: int | None
    # Its halo: on each axis, how far before and after a tile it is needed.
    before: Shape
    after: Shape
    # On each row axis, how many rows its rings must hold for one position of the tile.
    held: Shape = ()
    # On each row axis, whether they must hold those for all the tile's positions together. That is
    # so once an earlier axis holds several: a 3-D stencil keeps a few planes of the tile.
    spans_tile: tuple[bool, ...] = ()

    @property
    def rings(self) -> list[RowSource]:
        return [target for target in self.row_pass.targets if isinstance(target, RowSource)]

    @property
    def taps(self) -> list[Tap]:
        return [tap for band in self.bands for tap in band.taps]

    @property
    def block(self) -> int:
        """How many rows of one part are computed before the next part's.

        Several at a time save set-up, but only a pass that touches no ring is free to do that.
        """
        has_rings = self.rings or any(x.source.producer for x in self.taps)
        return machine.BOX_ROWS if self.row_pass.is_split and not has_rings else 1

    def halo(self, axis: int) -> int:
        """Returns how much longer than a tile it is needed along `axis`."""
        return self.before[axis] + self.after[axis]

    def __repr__(self) -> str:
        ops = dict.fromkeys(x.node.origin.name or "input" for x in self.row_pass.parts[0].results)
        held = f", holds {self.held}" if self.held else ""
        return f"{', '.join(ops)}: {self.row_pass.method}, {self.rows} at once{held}"


def stencil_of(part: PassPart) -> tuple[Stencil, RowSource, Array]:
    """Returns the stencil of a loop, what that reads, and the offset of its box's first corner."""
    node = part.results[0].node
    assert isinstance(node.primitive, Stencil)
    source, corner = part.loaded(Read(node.operands[0], part.starts))
    return node.primitive, source, np.array(corner)


def schedule_passes(
    passes: Sequence[RowPass], pipeline: Pipeline, frame: RowFrame
) -> tuple[PassSchedule, ...]:
    """Returns a schedule for each pass. It goes from the results back, since readers set halos."""
    # For each reader of a pass, the bounds of what one of its bands reads, from that band.
    from_band: dict[RowPass, list[Array]] = defaultdict(list)
    # The same from the tile's position, which adds the reader's own halo.
    from_tile: dict[RowPass, list[Array]] = defaultdict(list)
    # The passes whose rows are not asked for in one steady sweep.
    unsteady: set[RowPass] = set()
    schedules = []
    for each in reversed(passes):
        bands: tuple[Band, ...] = ()
        if each.method == "formula":
            bands = tuple(best_band(part, pipeline, frame) for part in each.parts)
            rows, along = len(bands[0].results), bands[0].axis
        else:
            rows, along = rows_at_once(each.method, each.parts[0].results[0].node, frame)
        needed = bounds_of(from_tile[each]) if each.depth else np.zeros((2, len(each.shape)), int)
        # Along the row, a pass covers the tile itself, whatever else it is needed for.
        needed[:, frame.x] = min(needed[0, frame.x], 0), max(needed[1, frame.x], 0)
        before, after = np.maximum(-needed[0], 0).tolist(), np.maximum(needed[1], 0).tolist()
        schedule = PassSchedule(each, bands, rows, along, tuple(before), tuple(after))
        if len(from_band[each]) > 1:
            unsteady.add(each)
        if each.depth:
            at_once = needed if each in unsteady else from_band[each][0]
            schedule = _with_rings(schedule, at_once, needed, frame)
            # A band may start this far before the row that was asked for.
            needed[0] = shifted(needed[0], along, 1 - rows)
        schedules.append(schedule)
        for producer, offsets in _bounds_read(schedule).items():
            from_band[producer].append(offsets)
            from_tile[producer].append(needed + offsets)
            if each in unsteady:
                unsteady.add(producer)
    return tuple(reversed(schedules))


def _with_rings(each: PassSchedule, at_once: Array, needed: Array, frame: RowFrame) -> PassSchedule:
    """Returns the schedule with `held` and `spans_tile` filled in.

    `at_once` bounds the rows that must be in its rings together, and `needed` bounds its halo.
    """
    held, spans_tile, spans = [], [], False
    for axis in frame.rows:
        held.append(int(np.ptp((needed if spans else at_once)[:, axis])) + 1)
        spans_tile.append(spans)
        spans = spans or held[-1] > 1 or (axis == each.axis and each.rows > 1)
    return each._replace(held=tuple(held), spans_tile=tuple(spans_tile))


def _bounds_read(each: PassSchedule) -> Mapping[RowPass, Array]:
    """Returns the bounds of the offsets at which one band reads each other pass."""
    taps = [(tap.source, np.array(tap.offset)) for tap in each.taps if tap.source.producer]
    if not each.bands:
        stencil, source, corner = stencil_of(each.row_pass.parts[0])
        far_corner = corner + shifted(stencil.size, each.axis, each.rows - 1) - 1
        taps = [(source, corner), (source, far_corner)]
    found = defaultdict(list)
    for source, offset in taps:
        if source.producer:
            found[source.producer].append(offset)
    return {producer: bounds_of(offsets) for producer, offsets in found.items()}


def bounds_of(offsets: Sequence[Array]) -> Array:
    """Returns the bounds of some offsets, or of some other bounds."""
    stacked = np.vstack(offsets)
    return np.array([stacked.min(0), stacked.max(0)])
