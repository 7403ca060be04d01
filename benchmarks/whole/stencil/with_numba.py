"""These are the stencils as parallel Numba loops over two buffers that swap places."""

from collections.abc import Callable

import numpy as np
from numba import prange

from benchmarks.whole.numba_tools import around, parallel


@parallel
def _sweep_plane(new: np.ndarray, u: np.ndarray) -> None:
    for y in prange(u.shape[0] - 2):
        for x in range(u.shape[1] - 2):
            new[y + 1, x + 1] = 0.25 * around(u, y, x)


@parallel
def _sweep_block(new: np.ndarray, u: np.ndarray) -> None:
    for z in prange(u.shape[0] - 2):
        front, plane, back, results = u[z], u[z + 1], u[z + 2], new[z + 1]
        for y in range(u.shape[1] - 2):
            for x in range(u.shape[2] - 2):
                neighbours = back[y + 1, x + 1] + front[y + 1, x + 1] + around(plane, y, x)
                results[y + 1, x + 1] = 0.4 * plane[y + 1, x + 1] + 0.1 * neighbours


def _repeat(sweep: Callable[..., None], u: np.ndarray, steps: int) -> np.ndarray:
    buffers = np.empty_like(u), np.empty_like(u)
    for buffer in buffers:
        for axis in range(u.ndim):
            buffer.swapaxes(0, axis)[[0, -1]] = u.swapaxes(0, axis)[[0, -1]]
    for step in range(steps):
        sweep(buffers[step % 2], u)
        u = buffers[step % 2]
    return u


def five_point(u: np.ndarray, steps: int) -> np.ndarray:
    """Replace each inner cell of a plane by the mean of its neighbours, again and again."""
    return _repeat(_sweep_plane, u, steps)


def seven_point(u: np.ndarray, steps: int) -> np.ndarray:
    """Let heat spread through a block whose faces keep their temperatures."""
    return _repeat(_sweep_block, u, steps)
