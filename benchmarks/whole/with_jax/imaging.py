"""This is the program of optical flow under `jax.jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import ndimage

from benchmarks.whole.jax_tools import around, finished


def _mean(q: Array) -> Array:
    q = jnp.pad(q, 1, mode="edge")
    return around(q) / 6 + (q[:-2, :-2] + q[:-2, 2:] + q[2:, :-2] + q[2:, 2:]) / 12


@partial(jax.jit, static_argnums=4)
def _iterate(ix: Array, iy: Array, it: Array, alpha: float, iterations: int) -> Array:
    gain = 1 / (alpha**2 + ix**2 + iy**2)

    def step(_: Array, flow: tuple[Array, Array]) -> tuple[Array, Array]:
        u_mean, v_mean = map(_mean, flow)
        mismatch = (ix * u_mean + iy * v_mean + it) * gain
        return u_mean - ix * mismatch, v_mean - iy * mismatch

    zeros = jnp.zeros_like(ix)
    return jnp.array(lax.fori_loop(0, iterations, step, (zeros, zeros), unroll=2))


def optical_flow(
    before: np.ndarray, after: np.ndarray, alpha: float, iterations: int
) -> np.ndarray:
    """Estimate the motion between two frames. The filters that run once are SciPy's."""
    before, after = ndimage.gaussian_filter(before, 1.5), ndimage.gaussian_filter(after, 1.5)
    middle = 0.5 * (before + after)
    ix, iy = ndimage.sobel(middle, axis=1) / 8, ndimage.sobel(middle, axis=0) / 8
    return finished(_iterate(ix, iy, after - before, alpha, iterations))
