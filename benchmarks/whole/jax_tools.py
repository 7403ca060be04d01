"""This module turns on double precision in JAX, and has what the JAX versions share."""

from typing import Any

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)


def finished(results: Any) -> Any:
    """Wait for the results, and return them as NumPy's arrays and scalars."""
    return jax.tree.map(lambda each: np.asarray(each)[()], jax.block_until_ready(results))


def around(plane: jax.Array) -> jax.Array:
    """Return the sum of the four neighbours of each inner cell."""
    return plane[2:, 1:-1] + plane[:-2, 1:-1] + plane[1:-1, 2:] + plane[1:-1, :-2]
