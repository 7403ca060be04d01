"""Chooses which pass of a pipeline prefetches the coming rows of each array.

A pass that only copies has nothing to do while it waits for memory. So the costliest formulas
prefetch for all the passes, whether or not they touch that array themselves.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.parts import PassPart, RowSource
from sketch.cpu.schedule.bounds import PassSchedule, bounds_of
from sketch.ir.graph import Array
from sketch.ir.stages import Access, Buffer
from sketch.plan.pipelines import Offset, shifted
from sketch.symbolic import max


class RowPrefetch(NamedTuple):
    """While `host` computes a row, it prefetches for the row of `array` at `offset` from that."""

    host: PassPart
    array: RowSource | Access
    offset: Offset
    # It prefetches only number `share` of so many equal `shares` of the row.
    share: int = 0
    shares: int = 1
    # Whether it prefetches that very row. Otherwise it takes one that lies some way further on.
    is_exact: bool = False


# An array, and how far ahead of the row being finished the pipeline first touches it.
_Lead = tuple[RowSource | Access, Array]


def prefetches_of(passes: Sequence[PassSchedule], frame: RowFrame) -> tuple[RowPrefetch, ...]:
    """Returns prefetches for each array with contiguous rows that is read or written."""
    leads: dict[Buffer, _Lead] = {}
    starts: dict[Buffer, int] = {}
    # The largest part of each pass that is a formula, with its pass and its cost.
    hosts: dict[PassPart, PassSchedule] = {}
    costs: dict[PassPart, float] = {}
    for each in passes:
        part = max(each.row_pass.parts, key=lambda part: part.size)
        here: Array = np.zeros(len(part.shape), int)
        touched: list[tuple[Access, RowSource | Access, Array]]
        touched = [(x, x, here) for x in each.row_pass.targets if isinstance(x, Access)]
        if each.bands:
            band = each.bands[each.row_pass.parts.index(part)]
            hosts[part], costs[part] = each, band.cost
            last = bounds_of([np.array(tap.offset) for tap in band.taps] or [here])[1]
            touched += [(x.source.access, x.source, last) for x in band.taps if x.source.access]
        for access, array, offset in touched:
            # Of the slices of one array, it is the last that meets what no cache holds yet.
            is_last = access.view.offset > starts.get(access.buffer, -1)
            if is_last and frame.is_contiguous(access) and access.buffer.space != "constant":
                leads[access.buffer] = array, each.after + offset
                starts[access.buffer] = access.view.offset
    if not hosts or not leads:
        return ()
    if len(hosts) > 1 and any(each.row_pass.is_split for each in passes):
        return tuple(_shared_out(list(leads.values()), hosts, frame))
    found: list[RowPrefetch] = []
    for array, lead in leads.values():
        host = max(hosts, key=lambda part: costs[part] / (1 + sum(x.host is part for x in found)))
        found.append(RowPrefetch(host, array, tuple((lead - hosts[host].after).tolist())))
    return tuple(found)


def _shared_out(
    leads: Sequence[_Lead], hosts: Mapping[PassPart, PassSchedule], frame: RowFrame
) -> Iterator[RowPrefetch]:
    """Yields a share of a row for each pass, so that memory is busy during all the time steps.

    One step alone is done with a row sooner than memory can bring the next.
    """
    hosts_per_array = max(len(hosts) // len(leads), 1)
    shares = 1 << (hosts_per_array.bit_length() - 1)
    by_planes = any(any(each.spans_tile) for each in hosts.values())
    rotation = itertools.cycle(reversed(list(hosts)))
    for share, (array, lead) in itertools.product(range(shares), leads):
        host = next(rotation)
        offset = tuple((lead - hosts[host].after).tolist())
        if by_planes:
            # Each pass computes its rows of a plane in one go, so the next plane is needed next.
            offset = shifted(offset, frame.rows[-2], 1)
        yield RowPrefetch(host, array, offset, share, shares, by_planes)
