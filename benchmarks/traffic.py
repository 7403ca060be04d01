"""Counts the global memory traffic of OpenCL kernels under Oclgrind, on scaled-down rows."""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import sketch as sk
from benchmarks.engines.ours import record
from benchmarks.filters.rows import FilterRow, filter_rows
from benchmarks.row import Row
from benchmarks.rows import MAIN, expand
from benchmarks.settings import REPOSITORY

# By the letters of mangled names.
_BYTES = {
    "c": 1,
    "a": 1,
    "h": 1,
    "s": 2,
    "t": 2,
    "Dh": 2,
    "i": 4,
    "j": 4,
    "f": 4,
    "l": 8,
    "m": 8,
    "d": 8,
}
_PLAIN = re.compile(r"^ *\d+ - (load|store) global \((\d+) bytes\)", re.MULTILINE)
# Address space 1 is global memory.
_VECTOR = re.compile(
    r"^ *(\d+) - call _Z\d+v(load|store)(?:_half)?(\d*)\w*?PU3AS1K?(Dh|\w)\(", re.MULTILINE
)


class Traffic(NamedTuple):
    row: Row | FilterRow
    kernels: int
    # Over the bytes of the inputs, and of the result.
    loads: float
    stores: float


def small_rows() -> list[Row | FilterRow]:
    """Fewer and smaller planes, which still take several tiles on each axis."""
    rows: list[Row | FilterRow] = []
    for group in ("pool", "fused"):
        for name, (_, channels, *sides), *rest in MAIN[group]:
            most = {2: 112, 3: 16}[len(sides)] * (2 if channels <= 4 else 1)
            shape = (1, min(channels, 16 if sides[0] > 40 else 64), *(min(n, most) for n in sides))
            rows += expand(group, (name, shape, *rest))
    for row in filter_rows():
        shape = (32, 64, 64) if row.is_volume else (192, 256, *row.shape[2:])
        rows.append(replace(row, shape=shape))
    return rows


def bytes_moved(report: str) -> Counter[str]:
    """Of loads and of stores, in what `oclgrind --inst-counts` prints."""
    moved: Counter[str] = Counter()
    for kind, count in _PLAIN.findall(report):
        moved[kind] += int(count)
    for calls, kind, lanes, letter in _VECTOR.findall(report):
        moved[kind] += int(calls) * int(lanes or 1) * _BYTES[letter]
    if re.search(r"llvm\.mem\w+\.\S*p1", report):
        raise ValueError("a kernel copies global memory in a way that is not counted")
    return moved


def measure(row: Row | FilterRow) -> Traffic:
    command = ["oclgrind", "--inst-counts", sys.executable, "-m", __spec__.name, "--run", row.label]
    run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(f"{row.label}: {run.stderr}")
    moved, kernels = bytes_moved(run.stdout), json.loads(run.stdout.splitlines()[-1])
    loads = moved["load"] / sum(array.nbytes for array in row.arrays())
    return Traffic(row, kernels, loads, moved["store"] / row.empty_result().nbytes)


def _run(row: Row | FilterRow) -> None:
    if isinstance(row, Row):
        workload = record(row).compile(target="opencl")
    else:
        workload = sk.jit(row.program(sk.ndimage), target="opencl").workload(*row.arrays())
    workload(*row.arrays())
    print(len(workload.kernels))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("--rows", default="", help="substrings of labels, with commas")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        return _run(next(row for row in small_rows() if row.label == options.run))
    rows = [x for x in small_rows() if any(part in x.label for part in options.rows.split(","))]
    print(f"{'Row':24} {'Kernels':>7} {'Loads':>7} {'Stores':>7}  Work")
    groups: dict[str, list[float]] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row, kernels, loads, stores in pool.map(measure, rows):
            print(f"{row.label:24} {kernels:7} {loads:6.2f}x {stores:6.2f}x  {row.description}")
            groups.setdefault(row.group, []).append(loads)
    groups["all"] = [loads for each in groups.values() for loads in each]
    for group, ratios in groups.items():
        print(f"{group}: loads are {statistics.geometric_mean(ratios):.2f}x the input")


if __name__ == "__main__":
    main()
