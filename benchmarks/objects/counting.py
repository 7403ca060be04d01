"""NumPy's histograms, order statistics, scatters and selections, under `jit` and without it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.ndimage

import sketch as sk
from benchmarks.objects.rows import Calls, Row, image_of, mask_of
from benchmarks.objects.timing import Sizes

RANGES = {"uint8": (0, 256), "uint16": (0, 4096), "float32": (0, 1), "float64": (0, 1)}


def _row(label: str, function: Callable[..., Any], sizes: Sizes, *inputs: str) -> Row:
    """Each input is named by its type if it is an image, and else by what it holds."""

    def array(name: str) -> Any:
        if name in RANGES:
            return image_of(name, sizes.plane, sizes.seed)
        if name == "labels":
            return scipy.ndimage.label(array("blobs"))[0]
        if name == "indices":
            return np.random.default_rng(sizes.seed).integers(100_000, size=sizes.plane)
        return mask_of(name, sizes.plane, sizes.seed)

    def calls() -> Calls:
        arrays = [array(name) for name in inputs]
        ours = partial(sk.jit(function), *arrays)
        return Calls(ours, partial(function, *arrays), {}, arrays[0].size)

    return label, calls


def _histogram(limits: tuple[int, int] | None) -> Callable[[Any], Any]:
    return lambda x: np.histogram(x, 256, limits)


def histograms(sizes: Sizes) -> Iterator[Row]:
    for dtype, limits in RANGES.items():
        yield _row(f"histogram {dtype}, with range", _histogram(limits), sizes, dtype)
        yield _row(f"histogram {dtype}, no range", _histogram(None), sizes, dtype)


def percentiles(sizes: Sizes) -> Iterator[Row]:
    for dtype in RANGES:
        yield _row(f"percentile {dtype}", lambda x: np.percentile(x, (1, 99)), sizes, dtype)
        yield _row(f"np.median {dtype}", lambda x: np.median(x), sizes, dtype)
    yield _row("np.median of columns", lambda x: np.median(x, axis=0), sizes, "float32")
    yield _row("np.median of rows", lambda x: np.median(x, axis=1), sizes, "float32")


def _count(x: Any) -> Any:
    return np.bincount(x.ravel())


def _weigh(x: Any, weights: Any) -> Any:
    return np.bincount(x.ravel(), weights.ravel())


def _add_at(indices: Any, values: Any) -> Any:
    totals = np.zeros(100_000, values.dtype)
    np.add.at(totals, indices.ravel(), values.ravel())
    return totals


def scatters(sizes: Sizes) -> Iterator[Row]:
    for name in "uint8", "labels", "indices":
        yield _row(f"bincount {name}", _count, sizes, name)
    yield _row("bincount labels, weighted", _weigh, sizes, "labels", "float32")
    yield _row("add.at indices, float32", _add_at, sizes, "indices", "float32")
    yield _row("add.at uint16, float64", _add_at, sizes, "uint16", "float64")


def selections(sizes: Sizes) -> Iterator[Row]:
    for kind in "blobs", "noise":
        yield _row(f"x[mask] {kind}", lambda x, mask: x[mask], sizes, "float32", kind)
        yield _row(f"x[mask].mean() {kind}", lambda x, mask: x[mask].mean(), sizes, "float32", kind)
        yield _row(f"nonzero {kind}", lambda mask: np.nonzero(mask), sizes, kind)
    yield _row("nonzero of a rare test", lambda x: np.nonzero(x > 0.8), sizes, "float32")
