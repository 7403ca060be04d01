"""Times the sampling functions of `sketch.ndimage` on arrays, beside OpenCV and SciPy."""

from __future__ import annotations

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import scipy.ndimage

from benchmarks.resize import seconds
from benchmarks.settings import THREADS, environment
from benchmarks.worker import resident_bytes
from sketch import ndimage

Call = Callable[[], Any]


class Job(NamedTuple):
    """One call, which takes the module to call; and OpenCV's nearest equal, if it is the peer."""

    label: str
    call: Callable[[Any], Any]
    opencv: Call | None = None


def _image(shape: tuple[int, ...], dtype: str) -> Any:
    return (np.random.default_rng(0).random(shape, "float32") * 255).astype(dtype)


def _elastic(shape: tuple[int, ...]) -> Any:
    """Returns the coordinates of a smooth warp, which moves a point by up to eight elements."""
    grid = np.indices(shape, "float32")
    return grid + 8 * np.sin(np.roll(grid, 1, 0) / 40)


def _job(label: str, name: str, *arguments: Any, opencv: Call | None = None, **named: Any) -> Job:
    return Job(label, lambda module: getattr(module, name)(*arguments, **named), opencv)


def planes(rng: np.random.Generator | None, scale: float = 1) -> Iterator[Job]:
    """Orders 0 and 1 in two dimensions. OpenCV rounds its positions, so only its time counts."""
    shape = (2000, 2000) if rng is None else rng.integers(900, 2600, 2)
    height, width = (int(length * scale) for length in shape)
    up, down, angle = (
        (1.55, 0.55, 25) if rng is None else rng.uniform((1.2, 0.3, 0), (2.2, 0.9, 90))
    )
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
    points = _elastic((height, width))
    for dtype, order in itertools.product(("uint8", "uint8 RGB", "float32", "float32 RGB"), (0, 1)):
        pixel, label = (3,) * ("RGB" in dtype), f"{dtype}, order {order}"
        x = _image((height, width, *pixel), dtype.split()[0])
        for kind, factor in ("up", up), ("down", down):
            size = round(width * factor), round(height * factor)
            peer = partial(cv2.resize, x, size, interpolation=order)
            factors = (factor, factor, 1)[: x.ndim]
            yield _job(f"zoom {kind}, {label}", "zoom", x, factors, order=order, opencv=peer)
        matrix, offset = np.eye(x.ndim), np.zeros(x.ndim)
        matrix[:2, :2], offset[:2] = turn[::-1, 1::-1], turn[::-1, 2]
        peer = partial(cv2.warpAffine, x, turn, (width, height), flags=order | cv2.WARP_INVERSE_MAP)
        yield _job(
            f"affine, {label}", "affine_transform", x, matrix, offset, order=order, opencv=peer
        )
        if not pixel:
            peer = partial(cv2.remap, x, points[1], points[0], order)
            yield _job(f"elastic, {label}", "map_coordinates", x, points, order=order, opencv=peer)


def _against_scipy(shape: tuple[int, ...], dtype: str, order: int) -> Iterator[Job]:
    x, label, rank = _image(shape, dtype), f"{dtype}, order {order}", len(shape)
    matrix = np.linalg.qr(np.eye(rank) + 0.3 * np.tri(rank, k=-1))[0] * -1
    matrix *= np.sign(np.diag(matrix))
    offset = (np.eye(rank) - matrix) @ shape / 2
    yield _job(f"zoom up, {label}", "zoom", x, 1.4, order=order)
    yield _job(f"zoom down, {label}", "zoom", x, 0.6, order=order)
    yield _job(f"shift, {label}", "shift", x, 2.37, order=order)
    yield _job(f"rotate, {label}", "rotate", x, 25, order=order)
    yield _job(f"affine, {label}", "affine_transform", x, matrix, offset, order=order)
    yield _job(f"elastic, {label}", "map_coordinates", x, _elastic(shape), order=order)


def volumes(rng: np.random.Generator | None, scale: float = 1) -> Iterator[Job]:
    depth, *sides = (100, 200, 200) if rng is None else rng.integers(90, 220, 3).tolist()
    for dtype, order in ("uint8", 0), ("float32", 1), ("int16", 1), ("float32", 3):
        yield from _against_scipy((int(depth * scale**2), *sides), dtype, order)


def cubic(rng: np.random.Generator | None, scale: float = 1) -> Iterator[Job]:
    shape = (1500, 1500) if rng is None else rng.integers(700, 2000, 2)
    for dtype in "uint8", "float32", "float64":
        yield from _against_scipy(tuple(int(length * scale) for length in shape), dtype, 3)


def _once(call: Call) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def _compare(jobs: Iterator[Job], only: str) -> None:
    print(
        "| Job | First call, ms | sketch, ms | SciPy, ms | OpenCV, ms | Ratio |\n"
        + "|---" * 6
        + "|"
    )
    ratios = []
    for label, call, opencv in (job for job in jobs if only in job.label):
        result, first = _once(partial(call, ndimage))
        wanted, scipys = _once(partial(call, scipy.ndimage))
        # SciPy's zoom may leave its last row and column dark.
        inner = tuple(slice(-1) for _ in result.shape)
        np.testing.assert_allclose(result[inner], wanted[inner], 0, 3e-3)
        ours, *peers = seconds([partial(call, ndimage), *filter(None, [opencv])])
        ratios.append(min([scipys, *peers]) / ours)
        times = " | ".join(f"{1e3 * each:.3g}" for each in (first, ours, scipys, *peers))
        print(f"| {label} | {times}{' |' * (not peers)} | {ratios[-1]:.2f} |", flush=True)
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean of {len(ratios)} rows: {mean:.2f}. Least: {min(ratios):.2f}.\n")


def scaling(rng: np.random.Generator | None, only: str) -> None:
    """Prints the time for each result at ten times the size, and the memory beyond the result."""
    for group in planes, volumes, cubic:
        for small, large in zip(group(None), group(None, 10**0.5), strict=True):
            if only not in small.label or "float32," not in small.label:
                continue
            each = [
                seconds([partial(x.call, ndimage)])[0] / x.call(ndimage).size
                for x in (small, large)
            ]
            before = resident_bytes("VmRSS")
            tracemalloc.start()
            nbytes = large.call(ndimage).nbytes
            spare = tracemalloc.get_traced_memory()[1] - nbytes
            tracemalloc.stop()
            spare = max(spare, resident_bytes("VmRSS") - before - nbytes)
            line = f"{each[1] / each[0]:.2f}x the time each, and {spare / 1e6:.1f} MB more"
            print(f"{group.__name__}, {small.label}: {line}", flush=True)


def crops(rng: np.random.Generator | None, only: str) -> None:
    """Prints the median time on 300 crops of 10 to 100 pixels a side, each met just once."""
    draws = rng or np.random.default_rng(0)
    jobs: dict[str, Callable[..., Any]] = {
        "zoom to 64x64": lambda n, x, **named: n.zoom(x, np.divide(64, x.shape), **named),
        "rotate": lambda n, x, **named: n.rotate(x, x.size % 360, **named),
        "shift": lambda n, x, **named: n.shift(x, (x.size / 997, -0.3), **named),
    }
    image = _image((100, 100), "float32")
    for (label, job), order in itertools.product(jobs.items(), (0, 1, 3)):
        if only in label:
            views = [image[:height, :width] for height, width in draws.integers(10, 101, (300, 2))]
            ours, scipys = (
                np.array([_once(partial(job, module, x, order=order))[1] for x in views])
                for module in (ndimage, scipy.ndimage)
            )
            times = f"{1e6 * np.median(ours):.0f} µs, SciPy {1e6 * np.median(scipys):.0f} µs"
            totals = f"in all {ours.sum():.2f} s and {scipys.sum():.2f} s"
            print(f"{label}, order {order}: {times}; {totals}")


def main() -> None:
    groups: dict[str, Any] = {
        each.__name__: each for each in (planes, volumes, cubic, scaling, crops)
    }
    parser = argparse.ArgumentParser("python -m benchmarks.sampling", description=__doc__)
    parser.add_argument(
        "groups", nargs="*", help=f"some of {', '.join(groups)}; the default is all"
    )
    parser.add_argument("--seed", type=int, default=0, help="other than 0, draws other sizes")
    parser.add_argument("--only", default="", help="rows that contain this text")
    options = parser.parse_args()
    if "MALLOC_MMAP_MAX_" not in os.environ:
        with tempfile.TemporaryDirectory() as cache:
            settings = environment("sketch") | {"SKETCH_CACHE_DIR": cache}
            sys.exit(
                subprocess.call([sys.executable, "-m", __spec__.name, *sys.argv[1:]], env=settings)
            )
    cv2.setNumThreads(THREADS)
    for name in options.groups or groups:
        rng = np.random.default_rng(options.seed) if options.seed else None
        if name in ("scaling", "crops"):
            groups[name](rng, options.only)
        else:
            _compare(groups[name](rng), options.only)


if __name__ == "__main__":
    main()
