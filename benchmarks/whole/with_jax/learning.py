"""This is the clustering program under `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.jax_tools import finished


@jax.jit
def _lloyd(points: Array, centres: Array, max_iter: int) -> tuple[Array, Array, Array]:
    k, columns = len(centres), points.T

    def step(state: tuple) -> tuple:
        centres, *_, count = state
        distances = sum((x - c[:, None]) ** 2 for x, c in zip(columns, centres.T, strict=True))
        labels = distances.argmin(axis=0)
        members = jnp.bincount(labels, length=k)[:, None]
        moved = jnp.where(members > 0, jax.ops.segment_sum(points, labels, k) / members, centres)
        settled = jnp.allclose(moved, centres)
        centres = jnp.where(settled, centres, moved)
        return centres, labels, distances.min(axis=0).sum(), settled, count + 1

    start = centres, jnp.zeros(len(points), int), 0.0, False, 0
    return lax.while_loop(lambda state: ~state[3] & (state[4] < max_iter), step, start)[:3]


def k_means(points: np.ndarray, k: int, max_iter: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Cluster points by Lloyd's algorithm until the centres stop moving."""
    centres = points[np.random.default_rng(2).choice(len(points), k, replace=False)]
    return finished(_lloyd(points, centres, max_iter))
