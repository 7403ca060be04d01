"""This is the program of optical flow as Numba loops."""

import numpy as np
from numba import prange
from numpy import float32, ndarray
from scipy import ndimage

from benchmarks.whole.numba_tools import around, inlined, parallel, repeat_border, serial


@inlined
def _mean(q: ndarray, y: int, x: int) -> float:
    corners = q[y, x] + q[y, x + 2] + q[y + 2, x] + q[y + 2, x + 2]
    return float32(1 / 6) * around(q, y, x) + float32(1 / 12) * corners


@parallel
def _refine(
    new: ndarray, flow: ndarray, ix: ndarray, iy: ndarray, it: ndarray, gain: ndarray
) -> None:
    u, v = flow[0], flow[1]
    for y in prange(ix.shape[0]):
        for x in range(ix.shape[1]):
            u_mean, v_mean, across, down = _mean(u, y, x), _mean(v, y, x), ix[y, x], iy[y, x]
            mismatch = (across * u_mean + down * v_mean + it[y, x]) * gain[y, x]
            new[0, y + 1, x + 1] = u_mean - across * mismatch
            new[1, y + 1, x + 1] = v_mean - down * mismatch


@serial
def _iterate(ix: ndarray, iy: ndarray, it: ndarray, gain: ndarray, iterations: int) -> ndarray:
    flow = np.zeros((2, ix.shape[0] + 2, ix.shape[1] + 2), ix.dtype)
    new = np.empty_like(flow)
    for _ in range(iterations):
        _refine(new, flow, ix, iy, it, gain)
        flow, new = new, flow
        repeat_border(flow[0])
        repeat_border(flow[1])
    return flow[:, 1:-1, 1:-1]


def optical_flow(before: ndarray, after: ndarray, alpha: float, iterations: int) -> ndarray:
    """Estimate the motion between two frames. The filters that run once are SciPy's."""
    before, after = ndimage.gaussian_filter(before, 1.5), ndimage.gaussian_filter(after, 1.5)
    middle = 0.5 * (before + after)
    ix, iy = ndimage.sobel(middle, axis=1) / 8, ndimage.sobel(middle, axis=0) / 8
    return _iterate(ix, iy, after - before, 1 / (alpha**2 + ix**2 + iy**2), iterations)
