"""Each takes `ndi`, which stands for `scipy.ndimage`, and `np`, which stands for NumPy."""

from typing import Any

import numpy


def disk(radius: int) -> Any:
    y, x = numpy.ogrid[-radius : radius + 1, -radius : radius + 1]
    return x * x + y * y <= radius * radius


def gaussian(ndi: Any, np: Any, image: Any, *, sigma: float) -> Any:
    return ndi.gaussian_filter(image, sigma, output=numpy.float32)


def unsharp(ndi: Any, np: Any, photo: Any, *, sigma: float) -> Any:
    x = photo.astype(numpy.float32)
    sharp = 2 * x - ndi.gaussian_filter(x, (sigma, sigma, 0))
    return np.clip(np.rint(sharp), 0, 255).astype(numpy.uint8)


def edges(ndi: Any, np: Any, image: Any) -> Any:
    down, across = ndi.sobel(image, 0), ndi.sobel(image, 1)
    return np.sqrt(down * down + across * across)


def harris(ndi: Any, np: Any, image: Any, *, size: int) -> Any:
    down, across = ndi.sobel(image, 0), ndi.sobel(image, 1)
    yy, xx, xy = (
        ndi.uniform_filter(x, size) for x in (down * down, across * across, down * across)
    )
    trace = xx + yy
    return xx * yy - xy * xy - 0.04 * trace * trace


def guided(ndi: Any, np: Any, guide: Any, image: Any, *, size: int) -> Any:
    def box(x: Any) -> Any:
        return ndi.uniform_filter(x, size)

    mean_guide, mean_image = box(guide), box(image)
    variance = box(guide * guide) - mean_guide * mean_guide
    slope = (box(guide * image) - mean_guide * mean_image) / (variance + 0.01)
    return box(slope) * guide + box(mean_image - slope * mean_guide)


def tophat(ndi: Any, np: Any, image: Any, *, size: int = 0, radius: int = 0) -> Any:
    footprint = disk(radius) if radius else numpy.ones((size, size), bool)
    return ndi.white_tophat(image, footprint=footprint)


def median(ndi: Any, np: Any, image: Any, *, size: int) -> Any:
    return ndi.median_filter(image, (size, size, 1)[: image.ndim], mode="nearest")


def heat(ndi: Any, np: Any, start: Any, *, steps: int) -> Any:
    u = start.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u
