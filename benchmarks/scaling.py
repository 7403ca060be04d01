"""Time per element at ten times the size, and memory beyond inputs and outputs against batch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.filters.rows import FilterRow
from benchmarks.harness import Harness, Record
from benchmarks.row import Row
from benchmarks.rows import MAIN, expand
from benchmarks.worker import Worker

FACTOR = 10
DEFAULT_ROWS = ["stem-max", "spp-max", "bn-relu-max", "avg-add-min/NHWC", "ssim", "conv-relu-max"]
DEFAULT_ROWS += ["gaussian", "harris", "tophat-disk", "median-3", "heat"]


def enlarged(row: Row | FilterRow, axis: int) -> Row | FilterRow:
    """A main row with one axis of its input FACTOR times as long. A filter's batch is its width."""
    if isinstance(row, FilterRow):
        height, width, *rest = row.shape
        sides = (height * FACTOR, width) if axis else (height, width * FACTOR)
        return replace(row, shape=(*sides, *rest))
    name, shape, *rest = next(line for line in MAIN[row.group] if line[0] == row.name)
    longer = tuple(n * FACTOR if index == axis else n for index, n in enumerate(shape))
    line = (name, longer, *rest)
    return next(each for each in expand(row.group, line) if each.layout == row.layout)


def _extra_memory(row: Row | FilterRow, target: str | None) -> int:
    # A low threshold maps every sizeable allocation afresh, so none can hide in freed memory.
    settings = {"MALLOC_MMAP_MAX_": "65536", "MALLOC_MMAP_THRESHOLD_": "65536"}
    with Worker("sketch", target, **settings) as worker:
        return int(worker.ask("extra_memory", row))


def measure(rows: Sequence[Row | FilterRow], target: str | None) -> Iterator[Record]:
    """The floor is timed too: it shows how much of any change is the cache's."""
    with Harness(("sketch", "floor"), target, rounds=3, check=False) as harness:
        for row in rows:
            sizes = {"base": row, "batch": enlarged(row, 0), "taller": enlarged(row, 2)}
            record: Record = {"label": row.label, "ns_per_element": {}, "errors": {}}
            for name, sized in sizes.items():
                timed = harness.measure(sized)
                elements = math.prod(
                    sized.shape if isinstance(sized, FilterRow) else sized.inputs[0].shape
                )
                record["errors"] |= timed["errors"]
                record["ns_per_element"][name] = {
                    engine: 1e3 * time / elements for engine, time in timed["times"].items()
                }
            if not record["errors"]:
                batches = ("base", "batch")
                record["extra_bytes"] = [_extra_memory(sizes[name], target) for name in batches]
            yield record
