"""Measurements by label, beside one plain Numba loop that adds in float64, as SciPy does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numba
import numpy as np
import scipy.ndimage

import sketch as sk
from benchmarks.objects.rows import Calls, Row, image_of, mask_of
from benchmarks.objects.timing import Shape, Sizes
from sketch import ndimage


@numba.njit
def _sums(image: Any, labels: Any, count: int) -> Any:
    values, flat, sums = image.ravel(), labels.ravel(), np.zeros(count + 1)
    for at in range(flat.size):
        label = flat[at]
        if label:
            sums[label] += values[at]
    return sums[1:]


@numba.njit
def _means(image: Any, labels: Any, count: int) -> Any:
    values, flat = image.ravel(), labels.ravel()
    sums, areas = np.zeros(count + 1), np.zeros(count + 1, np.int64)
    for at in range(flat.size):
        label = flat[at]
        if label:
            sums[label] += values[at]
            areas[label] += 1
    return sums[1:] / areas[1:]


@numba.njit
def _variances(image: Any, labels: Any, count: int) -> Any:
    values, flat = image.ravel(), labels.ravel()
    sums, squares, areas = np.zeros(count + 1), np.zeros(count + 1), np.zeros(count + 1, np.int64)
    for at in range(flat.size):
        label = flat[at]
        if label:
            value = np.float64(values[at])
            sums[label] += value
            squares[label] += value * value
            areas[label] += 1
    return squares[1:] / areas[1:] - (sums[1:] / areas[1:]) ** 2


@numba.njit
def _maxima(image: Any, labels: Any, count: int) -> Any:
    values, flat, maxima = image.ravel(), labels.ravel(), np.full(count + 1, -np.inf)
    for at in range(flat.size):
        label = flat[at]
        if label:
            maxima[label] = max(maxima[label], values[at])
    return maxima[1:]


@numba.njit
def _centres_2d(image: Any, labels: Any, count: int) -> Any:
    sums = np.zeros((count + 1, 3))
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            if label:
                value = np.float64(image[y, x])
                sums[label, 0] += value
                sums[label, 1] += value * y
                sums[label, 2] += value * x
    return sums[1:, 1:] / sums[1:, :1]


@numba.njit
def _centres_3d(image: Any, labels: Any, count: int) -> Any:
    sums = np.zeros((count + 1, 4))
    for z in range(labels.shape[0]):
        for y in range(labels.shape[1]):
            for x in range(labels.shape[2]):
                label = labels[z, y, x]
                if label:
                    value = np.float64(image[z, y, x])
                    sums[label, 0] += value
                    sums[label, 1] += value * z
                    sums[label, 2] += value * y
                    sums[label, 3] += value * x
    return sums[1:, 1:] / sums[1:, :1]


@numba.njit
def _together(image: Any, labels: Any, count: int) -> Any:
    values, flat, maxima = image.ravel(), labels.ravel(), np.full(count + 1, -np.inf)
    sums, squares, areas = np.zeros(count + 1), np.zeros(count + 1), np.zeros(count + 1, np.int64)
    for at in range(flat.size):
        label = flat[at]
        if label:
            value = np.float64(values[at])
            sums[label] += value
            squares[label] += value * value
            areas[label] += 1
            maxima[label] = max(maxima[label], value)
    means = sums[1:] / areas[1:]
    return sums[1:], means, squares[1:] / areas[1:] - means**2, maxima[1:]


def _several(module: Any, image: Any, labels: Any, index: Any) -> tuple[Any, ...]:
    return (
        module.sum_labels(image, labels, index),
        module.mean(image, labels, index),
        module.variance(image, labels, index),
        module.maximum(image, labels, index),
    )


def _measure(
    name: str, loop: Callable[..., Any] | None, dtype: str, shape: Shape, seed: int
) -> Calls:
    image = image_of(dtype, shape, seed)
    labels, count = scipy.ndimage.label(mask_of("blobs", shape, seed))
    arguments = (labels,) if name == "find_objects" else (image, labels, np.arange(1, count + 1))
    if name == "four under jit":
        ours = sk.jit(lambda image, labels, index: _several(ndimage, image, labels, index))
        scipys = partial(_several, scipy.ndimage)
    else:
        ours, scipys = getattr(ndimage, name), getattr(scipy.ndimage, name)
    peers: dict[str, Any] = {"Numba": partial(loop, image, labels, count)} if loop else {}
    return Calls(partial(ours, *arguments), partial(scipys, *arguments), peers, image.size)


def measurements(sizes: Sizes) -> Iterator[Row]:
    for shape, dtype in (sizes.plane, "float32"), (sizes.volume, "uint16"):
        loops = {
            "sum_labels": _sums,
            "mean": _means,
            "variance": _variances,
            "maximum": _maxima,
            "center_of_mass": _centres_2d if len(shape) == 2 else _centres_3d,
            "four under jit": _together,
        }
        for name, loop in loops.items():
            label = f"{name} {len(shape)}-D {dtype}"
            yield label, partial(_measure, name, loop, dtype, shape, sizes.seed)


def boxes_and_medians(sizes: Sizes) -> Iterator[Row]:
    for shape, dtype in (sizes.plane, "float32"), (sizes.volume, "uint16"):
        inputs = None, dtype, shape, sizes.seed
        yield f"find_objects {len(shape)}-D", partial(_measure, "find_objects", *inputs)
        yield f"median {len(shape)}-D {dtype}", partial(_measure, "median", *inputs)
