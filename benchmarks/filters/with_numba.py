"""The filter rows that people write as loops, in Numba's parallel mode."""

from functools import partial
from typing import Any

import numba
import numpy as np

from benchmarks.engines import Form
from benchmarks.filters.rows import FilterRow
from benchmarks.row import Array
from benchmarks.settings import THREADS

_parallel: Any = numba.njit(parallel=True)
_inlined: Any = numba.njit(inline="always")


@_inlined
def _sobels(above: Array, row: Array, below: Array, left: int, x: int, right: int) -> Any:
    down = (
        below[left]
        - above[left]
        + (below[x] - above[x]) * np.float32(2)
        + below[right]
        - above[right]
    )
    across = (
        above[right]
        - above[left]
        + (row[right] - row[left]) * np.float32(2)
        + below[right]
        - below[left]
    )
    return down, across


@_parallel
def edges(out: Array, spare: Array, image: Array) -> None:
    height, width = image.shape
    for y in numba.prange(height):
        above, row, below = image[max(y - 1, 0)], image[y], image[min(y + 1, height - 1)]
        for x in range(width - 2):
            down, across = _sobels(above, row, below, x, x + 1, x + 2)
            out[y, x + 1] = np.sqrt(down * down + across * across)
        for x in (0, width - 1):
            down, across = _sobels(above, row, below, max(x - 1, 0), x, min(x + 1, width - 1))
            out[y, x] = np.sqrt(down * down + across * across)


@_parallel
def harris(out: Array, spare: Array, image: Array, size: int) -> None:
    height, width = image.shape
    for y in numba.prange(height - 2):
        for x in range(width - 2):
            down, across = _sobels(image[y], image[y + 1], image[y + 2], x, x + 1, x + 2)
            spare[0, y, x], spare[1, y, x], spare[2, y, x] = (
                down * down,
                across * across,
                down * across,
            )
    scale, margin = np.float32(1 / size**2), size // 2 + 1
    for y in numba.prange(height - size - 1):
        columns, boxes = np.zeros((3, width), np.float32), np.zeros((3, width), np.float32)
        for product in range(3):
            for tap in range(size):
                for x in range(width - 2):
                    columns[product, x] += spare[product, y + tap, x]
            for tap in range(size):
                shifted = columns[product, tap:]
                for x in range(width - size - 1):
                    boxes[product, x] += shifted[x]
        results = out[y + margin, margin:]
        for x in range(width - size - 1):
            yy, xx, xy = boxes[0, x] * scale, boxes[1, x] * scale, boxes[2, x] * scale
            results[x] = xx * yy - xy * xy - np.float32(0.04) * (xx + yy) * (xx + yy)


@_parallel
def heat(out: Array, spare: Array, start: Array, steps: int) -> None:
    height, width = start.shape
    old, quarter = start, start.dtype.type(0.25)
    for step in range(steps):
        new = out if (steps - step) % 2 else spare[0]
        new[0], new[-1] = old[0], old[-1]
        for y in numba.prange(1, height - 1):
            above, row, below, results = old[y - 1], old[y], old[y + 1], new[y]
            results[0], results[-1] = row[0], row[-1]
            for x in range(width - 2):
                results[x + 1] = quarter * (above[x + 1] + below[x + 1] + row[x] + row[x + 2])
        old = new


def forms(engine: str, row: FilterRow, target: str | None) -> list[Form]:
    numba.set_num_threads(THREADS)
    out, spare = row.empty_result(), np.zeros((3, *row.shape), row.dtype)
    call = partial(globals()[row.kind], out, spare, *row.arrays(), *row.settings.values())
    return [Form(call, lambda _: out)]
