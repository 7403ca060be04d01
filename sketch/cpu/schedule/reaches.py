"""Where each pass of a pipeline is needed, and so how many rows its rings hold.

A ring is a cache. A pass asks for the rows that it reads, and each is made unless its slot holds it
already. So a ring is right if it holds what one pass asks for at once, and quick if it holds what
all its readers will ask for again.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.bands import Band, best_band
from sketch.cpu.filters.frame import Frame, shifted
from sketch.cpu.filters.methods import band_of
from sketch.cpu.filters.parts import Part, Pass, Read, Source
from sketch.ir.graph import Array, Shape, Stencil
from sketch.ir.stages import Access, Buffer, Pipeline


class PassSchedule(NamedTuple):
    made: Pass
    # One for each part, if it is a formula.
    bands: tuple[Band, ...]
    # How many it makes at once, and along which axis.
    rows: int
    axis: int | None
    # On each axis, how far before and after an item's own positions it is needed.
    before: Shape
    after: Shape
    # On each row axis, the rows that its rings must hold for a position, and whether they also
    # hold those of all the item's other positions.
    held: Shape = ()
    whole: tuple[bool, ...] = ()

    @property
    def rings(self) -> list[Source]:
        return [target for target in self.made.targets if isinstance(target, Source)]

    @property
    def block(self) -> int:
        """Without rings, each box of a pass is taken for some rows on end, which saves set-up."""
        has_rings = self.rings or any(x.source.maker for band in self.bands for x in band.taps)
        return machine.BOX_ROWS if self.made.is_pieced and not has_rings else 1

    def __repr__(self) -> str:
        ops = dict.fromkeys(x.node.origin.name or "input" for x in self.made.parts[0].results)
        held = f", holds {self.held}" if self.held else ""
        return f"{', '.join(ops)}: {self.made.method}, {self.rows} at once{held}"


class Fetch(NamedTuple):
    """While `host` computes, it fetches the rows of an array that lie so far from its own."""

    host: Part
    array: Source | Access
    offset: Shape
    # It fetches only one of so many equal shares of each row.
    share: int = 0
    shares: int = 1
    # Whether the row itself is needed next, and not one some way below it.
    is_exact: bool = False


def stencil_of(part: Part) -> tuple[Stencil, Source, Array]:
    """Of a pass that is a loop: the stencil, what it reads, and the offset of its corner there."""
    node = part.results[0].node
    assert isinstance(node.primitive, Stencil)
    source, corner = part.loaded(Read(node.operands[0], part.starts))
    return node.primitive, source, np.array(corner)


def with_reaches(
    made: Sequence[Pass], pipeline: Pipeline, frame: Frame
) -> tuple[PassSchedule, ...]:
    """From the results back, since a pass is needed wherever its readers read."""
    rank = len(pipeline.order)
    # For each reader of a pass: the first and last offset of one band, and of an item's position.
    local: dict[Pass, list[Array]] = defaultdict(list)
    total: dict[Pass, list[Array]] = defaultdict(list)
    # Those whose rows are not asked for in one steady sweep.
    shared: set[Pass] = set()
    schedules = []
    for each in reversed(made):
        is_formula = each.method == "formula"
        bands = tuple(best_band(part, pipeline, frame) for part in each.parts if is_formula)
        rows, along = band_of(each.method, each.parts[0].results[0].node, frame)
        if bands:
            rows, along = len(bands[0].results), bands[0].axis
        reach = _hull(total[each]) if each.depth else np.zeros((2, rank), int)
        # Along the row, a pass covers the item's own positions, whatever else it is needed for.
        reach[:, frame.x] = min(reach[0, frame.x], 0), max(reach[1, frame.x], 0)
        is_shared = each in shared or len(local[each]) > 1
        held = np.ptp(reach if is_shared else _hull(local[each] or [reach]), axis=0) + 1
        moving = [
            index
            for index, axis in enumerate(frame.rows)
            if held[axis] > 1 or (axis == along and rows > 1)
        ]
        whole = [bool(moving) and index > moving[0] for index in range(len(frame.rows))]
        spans = [
            np.ptp(reach[:, a]) + 1 if w else held[a]
            for a, w in zip(frame.rows, whole, strict=True)
        ]
        ends = tuple(np.maximum(-reach[0], 0).tolist()), tuple(np.maximum(reach[1], 0).tolist())
        rings = (tuple(map(int, spans)), tuple(whole)) if each.depth else ()
        schedules.append(PassSchedule(each, bands, rows, along, *ends, *rings))

        # A band starts up to a band before the row that was asked for.
        starts = np.array([shifted(reach[0], along, (1 - rows) * bool(each.depth)), reach[1]])
        for maker, offsets in _offsets(schedules[-1]).items():
            local[maker].append(offsets)
            total[maker].append(starts + offsets)
            shared.update([maker] * is_shared)
    return tuple(reversed(schedules))


def _offsets(each: PassSchedule) -> Mapping[Pass, Array]:
    """The first and the last that one band reads of each pass."""
    taps = [(tap.source, np.array(tap.offset)) for band in each.bands for tap in band.taps]
    if not each.bands:
        stencil, source, corner = stencil_of(each.made.parts[0])
        taps = [
            (source, corner),
            (source, corner + shifted(stencil.size, each.axis, each.rows - 1) - 1),
        ]
    found = defaultdict(list)
    for source, offset in taps:
        if source.maker:
            found[source.maker].append(offset)
    return {maker: _hull(offsets) for maker, offsets in found.items()}


def fetches_of(passes: Sequence[PassSchedule], frame: Frame) -> tuple[Fetch, ...]:
    """A pass that only copies has nothing to do while it waits, so the costliest fetch for it."""
    # A view of each buffer, and how far ahead of an item's position it is first touched.
    arrays: dict[Buffer, tuple[Access, Source | Access, Array]] = {}
    hosts: dict[Part, tuple[PassSchedule, float]] = {}
    for each in passes:
        part = max(each.made.parts, key=lambda part: math.prod(part.shape))
        here: Array = np.zeros(len(part.shape), int)
        touched: list[tuple[Access, Source | Access, Array]]
        touched = [(x, x, here) for x in each.made.targets if isinstance(x, Access)]
        if each.bands:
            band = each.bands[each.made.parts.index(part)]
            hosts[part] = each, band.cost
            last = _hull([np.array(tap.offset) for tap in band.taps] or [here])[1]
            touched += [(x.source.access, x.source, last) for x in band.taps if x.source.access]
        for access, array, offset in touched:
            if frame.is_contiguous(access) and access.buffer.space != "constant":
                # Of the slices of one array, it is the last that meets what no cache holds yet.
                known = arrays.get(access.buffer)
                if known is None or access.view.offset > known[0].view.offset:
                    arrays[access.buffer] = access, array, each.after + offset
    fetches: list[Fetch] = []
    if len(hosts) > 1 and any(each.made.is_pieced for each in passes):
        leads = [(array, lead) for _, array, lead in arrays.values()]
        return tuple(_shared_out(leads, {part: x for part, (x, _) in hosts.items()}, frame))
    for _, array, lead in arrays.values() if hosts else ():
        host = max(
            hosts, key=lambda part: hosts[part][1] / (1 + sum(x.host is part for x in fetches))
        )
        fetches.append(Fetch(host, array, tuple((lead - hosts[host][0].after).tolist())))
    return tuple(fetches)


def _shared_out(
    leads: Sequence[tuple[Source | Access, Array]], hosts: Mapping[Part, PassSchedule], frame: Frame
) -> Iterator[Fetch]:
    """Gives each pass a share of a row to fetch, so that memory is busy during all the time steps.

    One step alone is done with a row sooner than memory can bring it.
    """
    shares = 1 << max(len(hosts) // max(len(leads), 1), 1).bit_length() - 1
    by_planes = any(any(each.whole) for each in hosts.values())
    turns = itertools.cycle(reversed(list(hosts)))
    for share, (array, lead) in itertools.product(range(shares), leads):
        host = next(turns)
        offset = tuple((lead - hosts[host].after).tolist())
        if by_planes:
            # Each pass makes its rows of a plane on end, so it is the next plane that comes next.
            offset = shifted(offset, frame.rows[-2], 1)
        yield Fetch(host, array, offset, share, shares, by_planes)


def _hull(offsets: Sequence[Array]) -> Array:
    stacked = np.vstack(offsets)
    return np.array([stacked.min(0), stacked.max(0)])
