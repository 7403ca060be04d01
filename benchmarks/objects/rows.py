"""A row of the table, and the inputs that the groups share."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage

from benchmarks.objects.timing import Shape
from benchmarks.sampling import Call


def assert_close(result: Any, wanted: Any) -> None:
    """Checks an array or a tuple of arrays. Only floats may differ, by float32's rounding."""
    if isinstance(wanted, tuple):
        for each, other in zip(result, wanted, strict=True):
            assert_close(each, other)
        return
    result, wanted = np.asarray(result), np.asarray(wanted)
    assert result.shape == wanted.shape, f"the shape is {result.shape}, not {wanted.shape}"
    if not np.array_equal(result, wanted):
        assert wanted.dtype.kind == "f", f"{np.sum(result != wanted)} elements differ"
        np.testing.assert_allclose(result, wanted, 1e-4, 1e-6)


class Calls(NamedTuple):
    """One piece of work, done by us, by SciPy or NumPy, and by other peers."""

    ours: Call
    reference: Call
    peers: dict[str, Call]
    elements: int
    check_peer: Callable[[Any, Any], None] = assert_close


# A row is a label and what makes its calls, so one that is left out costs nothing.
Row = tuple[str, Callable[[], Calls]]


@lru_cache(2)
def smooth(shape: Shape, seed: int) -> Any:
    """Returns smoothed noise in float32, with a mean of 0 and a standard deviation of 1."""
    noise = np.random.default_rng(seed).standard_normal(shape, "float32")
    field = scipy.ndimage.gaussian_filter(noise, 6 if len(shape) == 2 else 3)
    return (field - field.mean()) / field.std()


def mask_of(kind: str, shape: Shape, seed: int) -> Any:
    """Returns separate blobs, a solid with pores, noise, or a solid with twenty points missing."""
    rng = np.random.default_rng(seed)
    level = 0.5 if len(shape) == 2 else 1.2
    if kind == "blobs":
        return smooth(shape, seed) > level
    if kind == "pores":
        return smooth(shape, seed) > -level
    if kind == "noise":
        return rng.random(shape, "float32") < 0.5
    mask = np.ones(shape, bool)
    mask.flat[rng.integers(mask.size, size=20)] = False
    return mask


def image_of(dtype: str, shape: Shape, seed: int) -> Any:
    """Returns a smooth image with grain, from 0 to 1 or in 8 or 12 bits."""
    grain = np.random.default_rng(seed + 1).standard_normal(shape, "float32")
    image = 0.5 + 0.09 * smooth(shape, seed).astype(np.result_type(dtype, "float32")) + 0.02 * grain
    return (image.clip(0, 1) * {"uint8": 255, "uint16": 4095}.get(dtype, 1)).astype(dtype)
