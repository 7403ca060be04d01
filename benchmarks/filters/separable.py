"""The weighted functions of `ndimage` that the programs use, over a peer's pass along an axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Separable:
    def along(self, image: Any, axis: int, weights: Sequence[float]) -> Any:
        raise NotImplementedError

    def gaussian_filter(self, image: Any, sigma: Any, output: Any = None) -> Any:
        image = image.astype(output) if output else image
        for axis, width in enumerate(np.broadcast_to(sigma, image.ndim).tolist()):
            if width:
                radius = int(4 * width + 0.5)
                bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / width) ** 2)
                image = self.along(image, axis, (bell / bell.sum()).tolist())
        return image

    def sobel(self, image: Any, axis: int) -> Any:
        passes = [(-1, 0, 1), (1, 2, 1)][:: -1 if axis else 1]
        return self.along(self.along(image, 0, passes[0]), 1, passes[1])

    def uniform_filter(self, image: Any, size: int) -> Any:
        return self.along(self.along(image, 0, [1] * size), 1, [1] * size) * (1 / size**2)


def weighted_sum(taps: Sequence[Any], weights: Sequence[float]) -> Any:
    """With the taps of one weight added first."""
    groups: dict[float, Any] = {}
    for tap, weight in zip(taps, weights, strict=True):
        if weight:
            groups[weight] = groups[weight] + tap if weight in groups else tap
    first, *rest = (tap if weight == 1 else tap * weight for weight, tap in groups.items())
    return sum(rest, first)
