"""This is the welding program under `jax.jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.engineering import (
    AMBIENT,
    BEAM_RADIUS,
    CONVECTION,
    HEAT_CAPACITY,
    LATENT_HEAT,
    MELTING_POINT,
    RADIATION,
)
from benchmarks.whole.jax_tools import finished


def _melt(enthalpy: Array) -> tuple[Array, Array]:
    liquid = jnp.clip((enthalpy - HEAT_CAPACITY * MELTING_POINT) / LATENT_HEAT, 0, 1)
    return liquid, (enthalpy - LATENT_HEAT * liquid) / HEAT_CAPACITY


def _conducted(k: Array, t: Array) -> Array:
    """Return the heat that each cell gains from six neighbours, in a form that XLA fuses."""
    gain = jnp.zeros_like(t)
    for axis, n in enumerate(t.shape):
        index = lax.broadcasted_iota(int, t.shape, axis)
        for shift, edge in ((1, 0), (-1, n - 1)):
            widths = [(shift, -shift, 0) if each == axis else (0, 0, 0) for each in range(3)]
            flow = (k + lax.pad(k, 0.0, widths)) * (lax.pad(t, 0.0, widths) - t)
            gain += jnp.where(index == edge, 0, flow)
    return 0.5 * gain


@partial(jax.jit, static_argnums=(0, 5))
def _weld(
    shape: tuple[int, int, int], power: float, speed: float, dx: float, dt: float, steps: int
) -> tuple[Array, Array]:
    y, x = (jnp.arange(shape[1]) - (shape[1] - 1) / 2) * dx, jnp.arange(shape[2]) * dx

    def step(state: tuple, position: Array) -> tuple[tuple, Array]:
        enthalpy, liquid, t, peak = state
        k = 12 + 0.012 * jnp.minimum(t, MELTING_POINT) + 60 * liquid
        centre = jnp.where(position < x[-1] - 2 * BEAM_RADIUS, 2 * power / np.pi, 0)
        r2 = (x - position) ** 2 + y[:, None] ** 2
        beam = centre / BEAM_RADIUS**2 * jnp.exp(-2 * r2 / BEAM_RADIUS**2)
        loss = RADIATION * (t[0] ** 4 - AMBIENT**4) + CONVECTION * (t[0] - AMBIENT)
        enthalpy = (enthalpy + dt / dx**2 * _conducted(k, t)).at[0].add(dt / dx * (beam - loss))
        liquid, t = _melt(enthalpy)
        return (enthalpy, liquid, t, jnp.maximum(peak, t)), liquid.sum() * dx**3

    cold = jnp.full(shape, AMBIENT)
    positions = 2 * BEAM_RADIUS + speed * jnp.arange(steps) * dt
    (*_, peak), pool = lax.scan(step, (HEAT_CAPACITY * cold, 0 * cold, cold, cold), positions)
    return peak, pool


def laser_weld(
    shape: tuple[int, int, int], power: float, speed: float, dx: float, dt: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run a laser along a plate and let it cool, noting peak temperatures and the pool's volume."""
    return finished(_weld(shape, power, speed, dx, dt, steps))
