"""A reference for windows that is plain NumPy, and the targets to try."""

import numpy as np
import pytest

from tests.fuzz.machine import runnable_targets

PAD_MODES = {
    "reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap",
    "constant": "constant",
}  # fmt: skip
TARGETS = [
    pytest.param(name, marks=[pytest.mark.slow] * (index > 0))
    for index, name in enumerate(runnable_targets())
]


def taps(x, footprint, mode="reflect"):
    """Each window's taps, along a new first axis."""
    padded = np.pad(x, [(n // 2, (n - 1) // 2) for n in footprint.shape], PAD_MODES[mode])
    return np.stack([padded[tuple(map(slice, at, at + x.shape))] for at in np.argwhere(footprint)])


def box(*size):
    return np.ones(size, bool)


def disk(radius):
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return x * x + y * y <= radius * radius


def image(shape, dtype="float32", seed=0):
    """Over the whole range of an integer type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (
        rng.random(shape) < 0.5 if dtype.kind == "b" else rng.standard_normal(shape).astype(dtype)
    )
