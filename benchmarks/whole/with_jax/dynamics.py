"""These are the programs of waves, reactions and epidemics under `jax.jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.jax_tools import around, finished


def _laplacian(z: Array) -> Array:
    return around(jnp.pad(z, 1, mode="wrap")) - 4 * z


@partial(jax.jit, static_argnums=2)
def _grow(u: Array, v: Array, steps: int, feed: float, kill: float) -> tuple[Array, Array]:
    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        u, v = state
        reaction = u * v * v
        return (
            u + (0.16 * _laplacian(u) - reaction + feed * (1 - u)),
            v + (0.08 * _laplacian(v) + reaction - (feed + kill) * v),
        )

    return lax.fori_loop(0, steps, step, (u, v), unroll=2)


def gray_scott(n: int, steps: int, feed: float, kill: float) -> tuple[np.ndarray, np.ndarray]:
    """Grow a pattern of two reacting chemicals from a noisy square."""
    rng = np.random.default_rng(3)
    u, v = np.ones((n, n)), np.zeros((n, n))
    square = slice(2 * n // 5, 3 * n // 5)
    u[square, square], v[square, square] = 0.5, 0.25
    u -= 0.05 * rng.random((n, n))
    v += 0.05 * rng.random((n, n))
    return finished(_grow(u, v, steps, feed, kill))


@partial(jax.jit, static_argnums=1)
def _ring(permittivity: Array, steps: int) -> tuple[Array, Array]:
    nx, ny = permittivity.shape
    gain = 0.5 / permittivity[1:-1, 1:-1]

    def step(_: Array, state: tuple) -> tuple:
        ez, hx, hy, time = state
        hx -= 0.5 * (ez[:, 1:] - ez[:, :-1])
        hy += 0.5 * (ez[1:] - ez[:-1])
        curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
        ez += jnp.pad(gain * curl, 1)
        time += 1
        pulse = jnp.exp(-(((time - 90) / 30) ** 2)) * jnp.sin(0.15 * time)
        return ez.at[nx // 4, ny // 2].add(pulse), hx, hy, time

    def ten_steps(state: tuple, _: None) -> tuple[tuple, Array]:
        state = _, hx, hy, _ = lax.fori_loop(0, 10, step, state)
        return state, 0.5 * (jnp.sum(hx**2) + jnp.sum(hy**2))

    state = jnp.zeros((nx, ny)), jnp.zeros((nx, ny - 1)), jnp.zeros((nx - 1, ny)), 0.0
    state, energy = lax.scan(ten_steps, state, length=steps // 10)
    return lax.fori_loop(0, steps % 10, step, state)[0], energy


def maxwell_cavity(permittivity: np.ndarray, steps: int) -> tuple[np.ndarray, list[float]]:
    """Ring a box that holds a glass rod, and note the magnetic energy every tenth step."""
    ez, energy = finished(_ring(permittivity, steps))
    return ez, energy.tolist()


@jax.jit
def _shoot(courant2: Array, sponge: Array, wavelet: Array) -> tuple[Array, Array]:
    source = 6, sponge.shape[1] // 2

    def step(state: tuple[Array, Array], amplitude: Array) -> tuple[tuple[Array, Array], Array]:
        older, p = state
        lap = (
            -5 * p[2:-2, 2:-2]
            + 4 / 3 * (p[1:-3, 2:-2] + p[3:-1, 2:-2] + p[2:-2, 1:-3] + p[2:-2, 3:-1])
            - 1 / 12 * (p[:-4, 2:-2] + p[4:, 2:-2] + p[2:-2, :-4] + p[2:-2, 4:])
        )
        following = (2 * p - older * sponge + courant2 * jnp.pad(lap, 2)) * sponge
        following = following.at[source].add(amplitude * sponge[source])
        return (p, following), following[4]

    zeros = jnp.zeros_like(sponge)
    (_, current), gather = lax.scan(step, (zeros, zeros), wavelet, unroll=2)
    return gather, current


def seismic_shot(
    velocity: np.ndarray, wavelet: np.ndarray, dx: float, dt: float
) -> tuple[np.ndarray, np.ndarray]:
    """Record one acoustic shot along the surface, in single precision and to fourth order."""
    ramp = np.exp(-((0.012 * np.arange(25, 0, -1)) ** 2))
    sponge = np.ones(velocity.shape, dtype=np.float32)
    sponge[:, :25] *= ramp
    sponge[:, -25:] *= ramp[::-1]
    sponge[-25:, :] *= ramp[::-1, None]
    return finished(_shoot((velocity * dt / dx) ** 2, sponge, wavelet))


@partial(jax.jit, static_argnums=4)
def _regional_epidemic(
    population: Array, infected: Array, beta: Array, dt: float, steps: int
) -> dict[str, Array]:
    incubation, recovery, travel = 1 / 5.0, 1 / 7.0, 0.05
    population = population.astype(float)

    def rates(season: Array, y: Array) -> Array:
        s, e, i, _ = y
        share = i / population
        met = (1 - 2 * travel) * share + travel * (jnp.roll(share, 1) + jnp.roll(share, -1))
        cases = beta * season * s * met
        return jnp.array(
            [-cases, cases - incubation * e, incubation * e - recovery * i, recovery * i]
        )

    def step(state: tuple[Array, Array], seasons: Array) -> tuple[tuple[Array, Array], Array]:
        y, peak = state
        k1 = rates(seasons[0], y)
        k2 = rates(seasons[1], y + dt / 2 * k1)
        k3 = rates(seasons[1], y + dt / 2 * k2)
        k4 = rates(seasons[2], y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return (y, jnp.maximum(peak, y[2])), y.sum(axis=1)

    times = dt * (jnp.arange(steps)[:, None] + jnp.array([0, 0.5, 1]))
    zeros = jnp.zeros_like(population)
    start = jnp.array([population - infected, zeros, infected, zeros]), infected
    (y, peak), totals = lax.scan(step, start, 1 + 0.2 * jnp.cos(2 * np.pi * times / 365))
    return {"totals": totals, "peak": peak, "attack_rate": y[3] / population}


def regional_epidemic(
    population: np.ndarray, infected: np.ndarray, beta: np.ndarray, dt: float, steps: int
) -> dict[str, np.ndarray]:
    """Integrate an SEIR model over a ring of towns by the classical Runge-Kutta method."""
    return finished(_regional_epidemic(population, infected, beta, dt, steps))
