"""The filter rows in OpenCV, with every intermediate allocated beforehand."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from benchmarks.engines import Form
from benchmarks.filters.programs import disk
from benchmarks.filters.rows import FilterRow
from benchmarks.row import Array, aligned_empty
from benchmarks.settings import THREADS

Calls = list[Callable[[], Any]]
_REFLECT: dict[str, Any] = {"borderType": cv2.BORDER_REFLECT}


def _spare(like: Array, count: int) -> list[Array]:
    return [aligned_empty(like.shape, np.result_type(like, np.float32)) for _ in range(count)]


def _bell(sigma: float) -> Array:
    return cv2.getGaussianKernel(2 * int(4 * sigma + 0.5) + 1, sigma, cv2.CV_32F)


def gaussian(out: Array, x: Array, *, sigma: float) -> Calls:
    bell = _bell(sigma)
    return [
        lambda: cv2.GaussianBlur(x, (len(bell),) * 2, sigma, out, **_REFLECT),
        lambda: cv2.sepFilter2D(x, cv2.CV_32F, bell, bell, out, **_REFLECT),
    ]


def unsharp(out: Array, x: Array, *, sigma: float) -> Calls:
    bell, (blurred,), rounded = _bell(sigma), _spare(x, 1), np.empty_like(x)

    def in_floats() -> None:
        cv2.sepFilter2D(x, cv2.CV_32F, bell, bell, blurred, **_REFLECT)
        cv2.addWeighted(x, 2, blurred, -1, 0, out, cv2.CV_8U)

    def in_bytes() -> None:
        cv2.GaussianBlur(x, (len(bell),) * 2, sigma, rounded, **_REFLECT)
        cv2.addWeighted(x, 2, rounded, -1, 0, out)

    return [in_floats, in_bytes]


def edges(out: Array, x: Array) -> Calls:
    down, across = _spare(x, 2)

    def call() -> None:
        cv2.Sobel(x, -1, 0, 1, down, **_REFLECT)
        cv2.Sobel(x, -1, 1, 0, across, **_REFLECT)
        cv2.magnitude(down, across, out)

    return [call]


def harris(out: Array, x: Array, *, size: int) -> Calls:
    def call() -> None:
        # It divides each gradient by 4, and the response is of the fourth degree.
        cv2.cornerHarris(x, size, 3, 0.04, out, **_REFLECT)
        np.multiply(out, 256, out)

    return [call]


def guided(out: Array, guide: Array, image: Array, *, size: int) -> Calls:
    mean_guide, mean_image, a, b, product = _spare(guide, 5)

    def box(x: Array, into: Array) -> Array:
        return cv2.blur(x, (size, size), into, **_REFLECT)

    def call() -> None:
        box(guide, mean_guide), box(image, mean_image)
        box(cv2.multiply(guide, guide, product), a)
        cv2.addWeighted(a, 1, cv2.multiply(mean_guide, mean_guide, product), -1, 0.01, a)
        box(cv2.multiply(guide, image, product), b)
        cv2.subtract(b, cv2.multiply(mean_guide, mean_image, product), b)
        cv2.divide(b, a, a)
        cv2.subtract(mean_image, cv2.multiply(a, mean_guide, product), b)
        cv2.add(cv2.multiply(box(a, product), guide, product), box(b, a), out)

    return [call]


def tophat(out: Array, x: Array, *, size: int = 0, radius: int = 0) -> Calls:
    footprint = (disk(radius) if radius else np.ones((size, size))).astype(np.uint8)
    return [lambda: cv2.morphologyEx(x, cv2.MORPH_TOPHAT, footprint, out, **_REFLECT)]


def median(out: Array, x: Array, *, size: int) -> Calls:
    return [lambda: cv2.medianBlur(x, size, out)]


def forms(engine: str, row: FilterRow, target: str | None) -> list[Form]:
    cv2.setNumThreads(THREADS)
    out = row.empty_result()
    return [
        Form(call, lambda _: out)
        for call in globals()[row.kind](out, *row.arrays(), **row.settings)
    ]
