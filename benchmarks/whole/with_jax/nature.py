"""These are the programs of glaciers and nerve cells under `jax.jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.jax_tools import finished
from benchmarks.whole.nature import ICE_SOFTNESS


def _mean_x(z: Array) -> Array:
    return 0.5 * (z[:, 1:] + z[:, :-1])


def _mean_y(z: Array) -> Array:
    return 0.5 * (z[1:] + z[:-1])


@jax.jit
def _glaciate(bed: Array, snowlines: Array, dx: float, interval: float) -> tuple[Array, Array]:
    def period(ice: Array, snowline: Array) -> tuple[Array, Array]:
        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            ice, remaining = state
            surface = bed + ice
            slope_x, slope_y = jnp.diff(surface, axis=1) / dx, jnp.diff(surface, axis=0) / dx
            steepness = _mean_y(slope_x) ** 2 + _mean_x(slope_y) ** 2
            diffusivity = ICE_SOFTNESS * _mean_x(_mean_y(ice)) ** 5 * steepness
            flux_x = -_mean_y(diffusivity) * slope_x[1:-1]
            flux_y = -_mean_x(diffusivity) * slope_y[:, 1:-1]
            outflow = (jnp.diff(flux_x, axis=1) + jnp.diff(flux_y, axis=0)) / dx
            balance = jnp.minimum(0.006 * (surface[1:-1, 1:-1] - snowline), 1.5)
            dt = jnp.minimum(0.1 * dx**2 / (diffusivity.max() + 1e-9), jnp.minimum(0.5, remaining))
            inner = jnp.maximum(ice[1:-1, 1:-1] + dt * (balance - outflow), 0)
            return jnp.pad(inner, 1), remaining - dt

        ice, _ = lax.while_loop(lambda state: state[1] > 0, step, (ice, interval))
        return ice, ice.sum() * dx**2 / 1e9

    return lax.scan(period, jnp.zeros_like(bed), snowlines)


def glacier_growth(
    bed: np.ndarray, snowlines: np.ndarray, dx: float, interval: float
) -> tuple[np.ndarray, np.ndarray]:
    """Grow shallow ice on a mountain range, and note its volume each time the snowline moves."""
    return finished(_glaciate(bed, snowlines, dx, interval))


def _relax(gate: Array, opening: Array, closing: Array, dt: float) -> Array:
    rate = opening + closing
    steady = opening / rate
    return steady + (gate - steady) * jnp.exp(-dt * rate)


@partial(jax.jit, static_argnums=3)
def _fire(drive: Array, sodium: Array, dt: float, steps: int) -> dict[str, Array]:
    def step(state: tuple, is_on: Array) -> tuple[tuple, Array]:
        v, m, h, n, spikes = state
        exp = jnp.exp
        m = _relax(m, 0.1 * (v + 40) / (1 - exp(-(v + 40) / 10)), 4 * exp(-(v + 65) / 18), dt)
        h = _relax(h, 0.07 * exp(-(v + 65) / 20), 1 / (1 + exp(-(v + 35) / 10)), dt)
        n = _relax(n, 0.01 * (v + 55) / (1 - exp(-(v + 55) / 10)), 0.125 * exp(-(v + 65) / 80), dt)
        current = -sodium * m**3 * h * (v - 50) - 36 * n**4 * (v + 77) - 0.3 * (v + 54.4)
        following = v + dt * (current + is_on * drive)
        return (following, m, h, n, spikes + ((v < 0) & (following >= 0))), following.mean()

    rest = [jnp.full_like(drive, value) for value in (-65.0, 0.053, 0.596, 0.318)]
    start = *rest, jnp.zeros(len(drive), dtype=jnp.int64)
    (v, *_, spikes), mean_voltage = lax.scan(step, start, jnp.arange(steps) >= steps // 10)
    return {"spikes": spikes, "voltage": v, "mean_voltage": mean_voltage}


def neuron_firing(
    drive: np.ndarray, sodium: np.ndarray, dt: float, steps: int
) -> dict[str, np.ndarray]:
    """Count the spikes of Hodgkin-Huxley cells, whose current is turned on after a short rest."""
    return finished(_fire(drive, sodium, dt, steps))
