"""These are the programs of optical flow and inpainting as Numba loops."""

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


@parallel
def _ascend(py: ndarray, px: ndarray, ahead: ndarray, scale: ndarray, sigma: float32) -> None:
    """Step the dual fields. They and `ahead` have a plane with a border for each colour."""
    ny, nx = scale.shape
    for y in prange(ny):
        for x in range(nx):
            scale[y, x] = 0
        for c in range(len(ahead)):
            for x in range(nx):
                here = ahead[c, y + 1, x + 1]
                down = py[c, y + 1, x + 1] + sigma * (ahead[c, y + 2, x + 1] - here)
                right = px[c, y + 1, x + 1] + sigma * (ahead[c, y + 1, x + 2] - here)
                py[c, y + 1, x + 1], px[c, y + 1, x + 1] = down, right
                scale[y, x] += down * down + right * right
        for x in range(nx):
            scale[y, x] = float32(1) / max(float32(1), np.sqrt(scale[y, x]))
        for c in range(len(ahead)):
            for x in range(nx):
                py[c, y + 1, x + 1] *= scale[y, x]
                px[c, y + 1, x + 1] *= scale[y, x]


@parallel
def _descend(
    u: ndarray,
    ahead: ndarray,
    py: ndarray,
    px: ndarray,
    photo: ndarray,
    pull: ndarray,
    tau: float32,
) -> None:
    colours, ny, nx = u.shape
    for y in prange(ny):
        for c in range(colours):
            for x in range(nx):
                leaving = py[c, y + 1, x + 1] + px[c, y + 1, x + 1]
                divergence = leaving - py[c, y, x + 1] - px[c, y + 1, x]
                previous, weight = u[c, y, x], pull[y, x]
                new = (previous + tau * divergence + weight * photo[c, y, x]) / (
                    float32(1) + weight
                )
                u[c, y, x], ahead[c, y + 1, x + 1] = new, float32(2) * new - previous
            ahead[c, y + 1, nx + 1] = ahead[c, y + 1, nx]
    for c in range(colours):
        for x in range(nx):
            ahead[c, ny + 1, x + 1] = ahead[c, ny, x + 1]


@parallel
def _variation(u: ndarray, squares: ndarray) -> float:
    colours, ny, nx = u.shape
    total = 0.0
    for y in prange(ny):
        below = min(np.int64(y) + 1, ny - 1)
        for x in range(nx):
            squares[y, x] = 0
        for c in range(colours):
            for x in range(nx):
                squares[y, x] += (u[c, below, x] - u[c, y, x]) ** 2
            for x in range(nx - 1):
                squares[y, x] += (u[c, y, x + 1] - u[c, y, x]) ** 2
        for x in range(nx):
            total += np.sqrt(squares[y, x])
    return total / (ny * nx)


def photo_inpainting(
    photo: ndarray, known: ndarray, fidelity: float, iterations: int
) -> tuple[ndarray, list[float]]:
    """Fill the holes of a noisy colour photograph by total variation, in single precision."""
    tau, sigma = 0.05, 2.4
    photo = np.ascontiguousarray(np.moveaxis(photo, 2, 0))
    pull = tau * fidelity * known.astype(float32)
    u = np.where(known, photo, float32(0.5))
    ahead = np.pad(u, ((0, 0), (1, 1), (1, 1)), mode="edge")
    py, px, scratch = np.zeros_like(ahead), np.zeros_like(ahead), np.empty_like(pull)
    variation = []
    for iteration in range(1, iterations + 1):
        _ascend(py, px, ahead, scratch, float32(sigma))
        _descend(u, ahead, py, px, photo, pull, float32(tau))
        if iteration % 10 == 0:
            variation.append(_variation(u, scratch))
    return np.ascontiguousarray(np.moveaxis(u, 0, 2)), variation
