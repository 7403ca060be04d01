"""The programs as parallel loops. `spare` has two arrays like the first argument."""

from functools import partial
from typing import Any

import numba
import numpy as np

from benchmarks.engines import Form
from benchmarks.programs.rows import ProgramRow
from benchmarks.row import Array
from benchmarks.settings import THREADS

prange = numba.prange
# NumPy's error model spares each division a test, which would keep loops from being vectorised.
_parallel: Any = numba.njit(parallel=True, error_model="numpy")
# For sums, which are vectorised only if they may be added in any order.
_any_order: Any = numba.njit(parallel=True, error_model="numpy", fastmath={"reassoc", "contract"})
_inlined: Any = numba.njit(inline="always", error_model="numpy")
single = np.float32


@_parallel
def _three_points(results: Array, left: Array, centre: Array, right: Array) -> None:
    for x in prange(len(results)):
        results[x] = 0.33333 * (left[x] + centre[x] + right[x])


@numba.njit
def jacobi_1d(out: Array, spare: Array, start: Array, steps: int) -> None:
    old = start
    for step in range(steps):
        new = out if (steps - step) % 2 else spare[0]
        new[0], new[-1] = old[0], old[-1]
        _three_points(new[1:-1], old[:-2], old[1:-1], old[2:])
        old = new


@_parallel
def poisson_2d(out: Array, spare: Array, start: Array, source: Array, steps: int) -> None:
    old, (height, width) = start, start.shape
    for step in range(steps):
        new = out if (steps - step) % 2 else spare[0]
        new[0], new[-1] = old[0], old[-1]
        for y in prange(1, height - 1):
            above, row, below, given, results = old[y - 1], old[y], old[y + 1], source[y], new[y]
            results[0], results[-1] = row[0], row[-1]
            for x in range(width - 2):
                around = above[x + 1] + below[x + 1] + row[x] + row[x + 2]
                results[x + 1] = (around - 0.01 * given[x + 1]) * 0.25
        old = new


@_parallel
def heat_3d(out: Array, spare: Array, start: Array, steps: int) -> None:
    old, (depth, height, width) = start, start.shape
    for step in range(steps):
        new = out if (steps - step) % 2 else spare[0]
        new[0], new[-1] = old[0], old[-1]
        for z in prange(1, depth - 1):
            new[z, 0], new[z, -1] = old[z, 0], old[z, -1]
            for y in range(1, height - 1):
                row, results = old[z, y], new[z, y]
                front, back, above, below = (
                    old[z + 1, y],
                    old[z - 1, y],
                    old[z, y + 1],
                    old[z, y - 1],
                )
                results[0], results[-1] = row[0], row[-1]
                for x in range(width - 2):
                    twice = 2 * row[x + 1]
                    results[x + 1] = row[x + 1] + 0.125 * (
                        (front[x + 1] - twice + back[x + 1])
                        + (above[x + 1] - twice + below[x + 1])
                        + (row[x + 2] - twice + row[x])
                    )
        old = new


@_parallel
def yee_grid(hz: Array, spare: Array, ex0: Array, ey0: Array, hz0: Array, pulse: Array) -> None:
    ex, ey, (height, width) = spare[0], spare[1], hz.shape
    for y in prange(height):
        for x in range(width):
            ex[y, x], ey[y, x], hz[y, x] = ex0[y, x], ey0[y, x], hz0[y, x]
    for level in pulse:
        ey[0] = level
        for y in prange(height):
            row, along, across = hz[y], ex[y], ey[y]
            if y > 0:
                above = hz[np.int64(y) - 1]
                for x in range(width):
                    across[x] -= 0.5 * (row[x] - above[x])
            for x in range(width - 1):
                along[x + 1] -= 0.5 * (row[x + 1] - row[x])
        for y in prange(height - 1):
            row, along, across, below = hz[y], ex[y], ey[y], ey[y + 1]
            for x in range(width - 1):
                row[x] -= 0.7 * (along[x + 1] - along[x] + below[x] - across[x])


@_inlined
def _laplacian(f: Array, y: int, x: int, z: int) -> Any:
    return 4 * f[y + 1, x + 1, z] - (
        f[y + 2, x + 1, z] + f[y, x + 1, z] + f[y + 1, x + 2, z] + f[y + 1, x, z]
    )


@_inlined
def _limited(flux: float, slope: float) -> float:
    return 0.0 if flux * slope > 0 else flux


@_parallel
def diffusion(out: Array, spare: Array, f: Array, strength: Array) -> None:
    for y in prange(out.shape[0]):
        for x in range(out.shape[1]):
            for z in range(out.shape[2]):
                here, centre = _laplacian(f, y + 1, x + 1, z), f[y + 2, x + 2, z]
                south = _limited(_laplacian(f, y + 2, x + 1, z) - here, f[y + 3, x + 2, z] - centre)
                north = _limited(here - _laplacian(f, y, x + 1, z), centre - f[y + 1, x + 2, z])
                east = _limited(_laplacian(f, y + 1, x + 2, z) - here, f[y + 2, x + 3, z] - centre)
                west = _limited(here - _laplacian(f, y + 1, x, z), centre - f[y + 2, x + 1, z])
                out[y, x, z] = centre - strength[y, x, z] * ((south - north) + (east - west))


@_parallel
def haversine(out: Array, spare: Array, lat1: Array, lon1: Array, lat2: Array, lon2: Array) -> None:
    for i in prange(len(out)):
        one, other = np.deg2rad(lat1[i]), np.deg2rad(lat2[i])
        turn = np.deg2rad(lon2[i]) - np.deg2rad(lon1[i])
        across = np.cos(one) * np.cos(other) * np.sin(turn / 2) ** 2
        out[i] = 2 * 6371.0 * np.arcsin(np.sqrt(np.sin((other - one) / 2) ** 2 + across))


@_any_order
def softmax(out: Array, spare: Array, scores: Array) -> None:
    rows, results = scores.reshape(-1, scores.shape[-1]), out.reshape(-1, out.shape[-1])
    for y in prange(len(rows)):
        top, total = rows[y, 0], single(0)
        for x in range(rows.shape[1]):
            top = max(top, rows[y, x])
        for x in range(rows.shape[1]):
            results[y, x] = np.exp(rows[y, x] - top)
            total += results[y, x]
        for x in range(rows.shape[1]):
            results[y, x] /= total


@_any_order
def normal_equations(out: Array, spare: Array, matrix: Array, x: Array) -> None:
    (height, width), sums = matrix.shape, np.zeros((THREADS, len(x)))
    for part in prange(THREADS):
        for y in range(part * height // THREADS, (part + 1) * height // THREADS):
            row, total, mine = matrix[y], 0.0, sums[part]
            for i in range(width):
                total += row[i] * x[i]
            for i in range(width):
                mine[i] += total * row[i]
    out[:] = sums.sum(0)


@_any_order
def skinny_product(out: Array, spare: Array, rows: Array, matrix: Array) -> None:
    depth, width = matrix.shape
    for part in prange(THREADS):
        first, end = part * width // THREADS, (part + 1) * width // THREADS
        out[:, first:end] = 0
        for k in range(depth):
            row = matrix[k, first:end]
            for i in range(len(rows)):
                results, weight = out[i, first:end], rows[i, k]
                for x in range(len(row)):
                    results[x] += weight * row[x]


@_parallel
def grade(out: Array, spare: Array, photo: Array, curve: Array) -> None:
    for y in prange(len(photo)):
        for x in range(photo.shape[1]):
            toned = curve[photo[y, x, 0]], curve[photo[y, x, 1]], curve[photo[y, x, 2]]
            grey = single(0.299) * toned[0] + single(0.587) * toned[1] + single(0.114) * toned[2]
            for c in range(3):
                vivid = (grey + single(1.3) * (toned[c] - grey)) * single(255)
                out[y, x, c] = np.uint8(min(max(vivid, single(0)), single(255)))


@_parallel
def orientation(out: Array, spare: Array, image: Array) -> None:
    height, width = image.shape
    for row in prange(height):
        y = np.int64(row)
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            left, right = max(x - 1, 0), min(x + 1, width - 1)
            down = (image[below, x] - image[above, x]) / single(below - above)
            across = (image[y, right] - image[y, left]) / single(right - left)
            angle = single(2) * np.arctan2(down, across) - single(np.pi / 2)
            out[y, x] = np.hypot(down, across) * np.cos(angle)


@_parallel
def foreground(out: Array, spare: Array, frames: Array) -> None:
    count, height, width = frames.shape
    for y in prange(height):
        # A bubble sort of whole rows has no branches, so it is vectorised.
        rows = frames[:, y].copy()
        for done in range(count // 2 + 1):
            for i in range(count - 1 - done):
                low, high = rows[i], rows[i + 1]
                for x in range(width):
                    low[x], high[x] = min(low[x], high[x]), max(low[x], high[x])
        for x in range(width):
            middle = (rows[(count - 1) // 2, x] + rows[count // 2, x]) / single(2)
            out[y, x] = abs(frames[-1, y, x] - middle)


@_parallel
def nearest_colour(out: Array, spare: Array, pixels: Array, palette: Array) -> None:
    for i in prange(len(pixels)):
        best, least = 0, single(np.inf)
        for j in range(len(palette)):
            distance = single(0)
            for c in range(3):
                distance += (pixels[i, c] - palette[j, c]) ** 2
            if distance < least:
                best, least = j, distance
        for c in range(3):
            out[i, c] = palette[best, c]


@_any_order
def z_score(out: Array, spare: Array, signal: Array, width: int) -> None:
    for i in prange(len(out)):
        window, total, squares = signal[i : i + width], 0.0, 0.0
        for k in range(width):
            total += window[k]
        for k in range(width):
            squares += (window[k] - total / width) ** 2
        out[i] = (window[-1] - total / width) / np.sqrt(squares / width)


@_any_order
def envelope(out: Array, spare: Array, signal: Array, taps: Array) -> None:
    count, backwards = len(taps), taps[::-1].copy()
    for at in prange(len(out)):
        start = np.int64(at) - count // 2
        first, end = max(0, -start), min(count, len(signal) - start)
        window, weights, total = signal[start + first :], backwards[first:], 0.0
        for k in range(end - first):
            total += window[k] * weights[k]
        out[at] = total * total
    for i in range(len(out) - 1):
        out[i + 1] += out[i]
    for i in prange(len(out)):
        out[i] = 10 * np.log10(out[i] + 1)


@_parallel
def drawdown(out: Array, spare: Array, returns: Array) -> None:
    for path in prange(len(returns)):
        total, peak, worst = 0.0, 0.0, 0.0
        for day in range(returns.shape[1]):
            total += returns[path, day]
            price = np.exp(total)
            peak = max(peak, price)
            worst = max(worst, 1 - price / peak)
        out[path] = worst


def forms(engine: str, row: ProgramRow, target: str | None) -> list[Form]:
    numba.set_num_threads(THREADS)
    arrays, out = row.arrays(), row.empty_result()
    spare = np.empty((2, *arrays[0].shape), arrays[0].dtype)
    call = partial(globals()[row.kind], out, spare, *arrays, *row.settings.values())
    return [Form(call, lambda _: out)]
