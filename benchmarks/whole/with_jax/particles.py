"""These are the programs of many particles under `jax.jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.jax_tools import finished


def _gravity(position: Array, mass: Array) -> Array:
    offsets = [axis[None, :] - axis[:, None] for axis in position]
    inverse = lax.rsqrt(sum(offset**2 for offset in offsets) + 0.2**2)
    pull = mass * inverse**3
    return jnp.array([jnp.sum(pull * offset, axis=1) for offset in offsets])


@partial(jax.jit, static_argnums=4)
def _star_cluster(
    position: Array, velocity: Array, mass: Array, dt: float, steps: int
) -> tuple[Array, Array, Array]:
    def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], Array]:
        position, velocity, acceleration = state
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = _gravity(position, mass)
        velocity += 0.5 * dt * acceleration
        return (position, velocity, acceleration), 0.5 * jnp.sum(mass * velocity**2)

    velocity -= jnp.average(velocity, axis=0, weights=mass)
    start = position.T, velocity.T, _gravity(position.T, mass)
    (position, velocity, _), kinetic = lax.scan(step, start, length=steps)
    return position.T, velocity.T, kinetic


def star_cluster(
    position: np.ndarray, velocity: np.ndarray, mass: np.ndarray, dt: float, steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow softened stars by leapfrog steps for about one crossing time."""
    return finished(_star_cluster(position, velocity, mass, dt, steps))


@partial(jax.jit, static_argnums=(2, 3, 4))
def _damp(x: Array, v: Array, length: float, cells: int, steps: int) -> tuple[Array, Array]:
    dt, dx = 0.05, length / cells
    k = 2 * np.pi * np.fft.rfftfreq(cells, dx)
    response = np.append(0, 1 / (1j * k[1:]))

    def step(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        x, v = state
        cell = jnp.floor(x / dx)
        weight = x / dx - cell
        left = cell.astype(jnp.int32) % cells
        right = (left + 1) % cells
        density = jnp.zeros(cells).at[left].add(1 - weight).at[right].add(weight)
        field = jnp.fft.irfft(jnp.fft.rfft(1 - density * cells / len(x)) * response, cells)
        v = v - dt * ((1 - weight) * field[left] + weight * field[right])
        return (x + dt * v, v), 0.5 * jnp.sum(field**2) * dx

    (_, v), field_energy = lax.scan(step, (x, v), length=steps)
    return field_energy, v


def landau_damping(
    x: np.ndarray, v: np.ndarray, length: float, cells: int, steps: int
) -> dict[str, np.ndarray]:
    """Damp a plasma wave by the particle-in-cell method with linear weights."""
    field_energy, v = finished(_damp(x, v, length, cells, steps))
    counts, _ = np.histogram(v, bins=60, range=(-6, 6))
    return {"field_energy": field_energy, "velocity": v, "distribution": counts}
