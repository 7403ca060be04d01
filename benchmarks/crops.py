"""What `sketch.ndimage` costs on small arrays and on new settings, beside SciPy in the same run."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.ndimage

from sketch import ndimage

_WEIGHTS = np.random.default_rng(0).random((3, 3))
_GREY = "float32", "float64", "uint8"
# Each filter's arguments after the image, and the types that it is timed on.
_FILTERS: dict[str, tuple[tuple[Any, ...], Sequence[str]]] = {
    "gaussian_filter": ((1.5,), _GREY),
    "uniform_filter": ((3,), _GREY),
    "median_filter": ((3,), _GREY),
    "sobel": ((), _GREY),
    "laplace": ((), _GREY),
    "maximum_filter": ((3,), _GREY),
    "minimum_filter": ((5,), _GREY),
    "correlate": ((_WEIGHTS / _WEIGHTS.sum(),), _GREY),
    "binary_erosion": ((), ["bool"]),
    "binary_dilation": ((), ["bool"]),
}
_CROPS, _PASSES = 500, 5
_SIGMAS = np.linspace(1, 12, 23).tolist()


def _seconds(
    function: Callable[[Any], object],
    items: Sequence[Any],
    clock: Callable[[], float] = time.process_time,
) -> float:
    """Returns the mean time of a call, over one call for each item.

    A first pass cannot be repeated, so the default clock leaves out other processes' turns.
    """
    start = clock()
    for item in items:
        function(item)
    return (clock() - start) / len(items)


def _image(dtype: str, side: int) -> Any:
    image = np.random.default_rng(1).random((side, side))
    return image < 0.8 if dtype == "bool" else (image * 255).astype(dtype)


def _bound(module: Any, name: str) -> Callable[[Any], object]:
    function, arguments = getattr(module, name), _FILTERS[name][0]
    return lambda image: function(image, *arguments)


def crops() -> None:
    """Prints the time for each of many views of one image, whose sides are from 10 to 100."""
    print("| Filter | Type | SciPy, µs | First pass, µs | Best pass, µs | Speed-up, first pass |")
    print("|---|---|---|---|---|---|")
    boxes = np.random.default_rng(2).integers((0, 0, 10, 10), (400, 400, 101, 101), (_CROPS, 4))
    for name, (_, dtypes) in _FILTERS.items():
        for dtype in dtypes:
            image = _image(dtype, 512)
            views = [image[y : y + height, x : x + width] for y, x, height, width in boxes]
            ours, theirs = _bound(ndimage, name), _bound(scipy.ndimage, name)
            ours(image[:9, :9])
            times = np.array([[_seconds(f, views) for f in (ours, theirs)] for _ in range(_PASSES)])
            first, (best, scipys) = 1e6 * times[0, 0], 1e6 * times.min(0)
            figures = f"{scipys:.1f} | {first:.1f} | {best:.1f} | {scipys / first:.1f}x"
            print(f"| `{name}` | {dtype} | {figures} |", flush=True)


def calls() -> None:
    """Prints the time of a repeated call on an array so small that its kernel takes none."""
    for name, (_, dtypes) in _FILTERS.items():
        function, image = _bound(ndimage, name), _image(dtypes[0], 4)
        general = min(_seconds(function, [image] * 200) for _ in range(20))
        # One call with a NaN, or a bool that is not 0 or 1, gets a planned kernel for its shape.
        unusual = image.copy()
        unusual.view("uint8")[...] = 255
        function(unusual)
        planned = min(_seconds(function, [image] * 200) for _ in range(20))
        print(f"{name}: {1e6 * general:.1f} µs general, {1e6 * planned:.1f} µs planned", flush=True)


def sigmas() -> None:
    """Prints the time of a Gaussian on 256x256 pixels, with a new sigma at each call."""
    image, draws = _image("float32", 256), np.random.default_rng(3)
    functions = [partial(each.gaussian_filter, image) for each in (ndimage, scipy.ndimage)]
    times = [[_seconds(f, list(draws.uniform(0.9, 1.1, 40))) for f in functions] for _ in range(9)]
    ours, scipys = 1e6 * np.min(times, 0)
    print(f"a new sigma: {ours:.0f} µs, and SciPy {scipys:.0f} µs")


def sweep() -> None:
    """Prints the time of a Gaussian for sigmas from 1 to 12, in a process with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", f"import {__spec__.name} as m; m.sweep_here()"]
        subprocess.run(command, env=os.environ | {"SKETCH_CACHE_DIR": cache}, check=True)


def sweep_here() -> None:
    """Prints the time of that sweep in this process."""
    image = _image("float32", 512)
    ours, scipys = (
        len(_SIGMAS) * _seconds(partial(each.gaussian_filter, image), _SIGMAS, time.perf_counter)
        for each in (ndimage, scipy.ndimage)
    )
    print(f"{len(_SIGMAS)} sigmas from an empty cache: {ours:.2f} s, and SciPy {scipys:.2f} s")


def main() -> None:
    measures = {each.__name__: each for each in (crops, calls, sigmas, sweep)}
    parser = argparse.ArgumentParser("python -m benchmarks.crops", description=__doc__)
    parser.add_argument("--only", choices=measures, action="append", help="the default is all")
    for name in parser.parse_args().only or measures:
        measures[name]()


if __name__ == "__main__":
    main()
