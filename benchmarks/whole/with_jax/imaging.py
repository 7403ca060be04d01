"""These are the programs of optical flow and inpainting under `jax.jit`."""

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


def _gradient(u: Array) -> tuple[Array, Array]:
    return (
        jnp.pad(jnp.diff(u, axis=1), ((0, 0), (0, 1), (0, 0))),
        jnp.pad(jnp.diff(u, axis=2), ((0, 0), (0, 0), (0, 1))),
    )


def _length(y: Array, x: Array) -> Array:
    return jnp.sqrt(sum(y**2 + x**2))


@partial(jax.jit, static_argnums=3)
def _inpaint(photo: Array, known: Array, fidelity: float, iterations: int) -> tuple[Array, Array]:
    tau, sigma = 0.05, 2.4
    # With the colours in planes of their own, the loops along the rows are vectorised.
    photo = jnp.moveaxis(photo, 2, 0)
    pull = tau * fidelity * known.astype(jnp.float32)

    def step(_: Array, state: tuple) -> tuple:
        u, ahead, py, px = state
        gy, gx = _gradient(ahead)
        py, px = py + sigma * gy, px + sigma * gx
        length = jnp.maximum(1, _length(py, px))
        py, px = py / length, px / length
        above = jnp.pad(py[:, :-1], ((0, 0), (1, 0), (0, 0)))
        left = jnp.pad(px[:, :, :-1], ((0, 0), (0, 0), (1, 0)))
        following = (u + tau * (py + px - above - left) + pull * photo) / (1 + pull)
        return following, 2 * following - u, py, px

    def ten_steps(state: tuple, _: None) -> tuple[tuple, Array]:
        state = lax.fori_loop(0, 10, step, state)
        return state, _length(*_gradient(state[0])).mean()

    u = jnp.where(known, photo, 0.5)
    state = u, u, jnp.zeros_like(u), jnp.zeros_like(u)
    state, variation = lax.scan(ten_steps, state, length=iterations // 10)
    return jnp.moveaxis(lax.fori_loop(0, iterations % 10, step, state)[0], 0, 2), variation


def photo_inpainting(
    photo: np.ndarray, known: np.ndarray, fidelity: float, iterations: int
) -> tuple[np.ndarray, list[float]]:
    """Fill the holes of a noisy colour photograph by total variation, in single precision."""
    u, variation = finished(_inpaint(photo, known, fidelity, iterations))
    return u, variation.tolist()
