"""These are the programs of fluid flow under `jax.jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.fluids import CX, CY, GAMMA, OPPOSITE, WEIGHTS
from benchmarks.whole.jax_tools import around, finished

# A loop of unknown length returns to Python after this many steps, to hand over its records.
_RECORDS = 1024


def _slopes(q: Array, h: float) -> tuple[Array, Array]:
    return (q[1:-1, 2:] - q[1:-1, :-2]) / (2 * h), (q[2:, 1:-1] - q[:-2, 1:-1]) / (2 * h)


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _cavity_flow(n: int, steps: int, sweeps: int, nu: float) -> tuple[Array, ...]:
    h = 1.0 / (n - 1)
    dt = min(0.1 * h**2 / nu, 0.2 * h)

    def step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        u, v, p = state
        (ux, uy), (vx, vy) = _slopes(u, h), _slopes(v, h)
        b = h**2 * ((ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2)

        def sweep(_: Array, p: Array) -> Array:
            p = jnp.pad(0.25 * (around(p) - b), 1)
            p = p.at[:, 0].set(p[:, 1])
            p = p.at[:, -1].set(p[:, -2])
            return p.at[0].set(p[1])

        def moved(q: Array, qx: Array, qy: Array, slope: Array) -> Array:
            diffusion = nu * (around(q) - 4 * q[1:-1, 1:-1]) / h**2
            advection = u[1:-1, 1:-1] * qx + v[1:-1, 1:-1] * qy
            return q + jnp.pad(dt * (diffusion - advection - slope), 1)

        p = lax.fori_loop(0, sweeps, sweep, p)
        px, py = _slopes(p, h)
        return moved(u, ux, uy, px), moved(v, vx, vy, py), p

    zeros = jnp.zeros((n, n))
    return lax.fori_loop(0, steps, step, (zeros.at[-1].set(1.0), zeros, zeros))


def cavity_flow(n: int, steps: int, sweeps: int, nu: float) -> tuple[np.ndarray, ...]:
    """Return the velocity and the pressure in a square box whose lid slides."""
    return finished(_cavity_flow(n, steps, sweeps, nu))


@jax.jit
def _spread_water(q: tuple[Array, ...], t: float, dx: float, t_end: float) -> tuple:
    def step(state: tuple) -> tuple:
        q, t, count, records = state
        h, hu, hv = (jnp.pad(each, 1, mode="wrap") for each in q)
        u, v, pressure = hu / h, hv / h, 0.5 * 9.81 * h**2
        dt = 0.4 * dx / jnp.max(jnp.maximum(abs(u), abs(v)) + jnp.sqrt(9.81 * h))

        def moved(q: Array, fx: Array, fy: Array) -> Array:
            outflow = fx[1:-1, 2:] - fx[1:-1, :-2] + fy[2:, 1:-1] - fy[:-2, 1:-1]
            return 0.25 * around(q) - dt / (2 * dx) * outflow

        q = (
            moved(h, hu, hv),
            moved(hu, hu * u + pressure, hv * u),
            moved(hv, hu * v, hv * v + pressure),
        )
        return q, t + dt, count + 1, records.at[count].set(jnp.array([t + dt, q[0].max()]))

    start = q, t, 0, jnp.zeros((_RECORDS, 2))
    return lax.while_loop(lambda state: (state[1] < t_end) & (state[2] < _RECORDS), step, start)


def shallow_water(depth: np.ndarray, dx: float, t_end: float) -> dict[str, np.ndarray]:
    """Let a mound of water spread over a periodic basin, by the Lax-Friedrichs scheme."""
    q, t, parts = (depth, np.zeros_like(depth), np.zeros_like(depth)), np.float64(0), []
    while t < t_end:
        q, t, count, records = finished(_spread_water(q, t, dx, t_end))
        parts.append(records[:count])
    times, crests = np.concatenate(parts).T
    return {"depth": q[0], "momentum": np.array(q[1:]), "time": times, "crest": crests}


def _primitives(rho: Array, momentum: Array, energy: Array) -> tuple[Array, Array, Array]:
    u = momentum / rho
    return rho, u, (GAMMA - 1) * (energy - 0.5 * rho * u**2)


@partial(jax.jit, static_argnums=0)
def _shock_tube(cells: int, t_end: float, cfl: float) -> tuple[Array, ...]:
    dx = 1.0 / cells

    def step(carry: tuple) -> tuple:
        state, t = carry
        rho, u, p = _primitives(*state)
        speed = abs(u) + jnp.sqrt(GAMMA * p / rho)
        dt = cfl * dx / speed.max()
        dt = jnp.where(t + dt > t_end, t_end - t, dt)
        fastest = jnp.maximum(speed[:-1], speed[1:])
        flux = jnp.array([rho * u, rho * u**2 + p, u * (state[2] + p)])
        face = 0.5 * (flux[:, :-1] + flux[:, 1:]) - 0.5 * fastest * jnp.diff(state)
        return state - jnp.pad(dt / dx * jnp.diff(face), ((0, 0), (1, 1))), t + dt

    left = (jnp.arange(cells) + 0.5) * dx < 0.5
    state = jnp.where(left, 1.0, 0.125), jnp.zeros(cells), jnp.where(left, 1.0, 0.1) / (GAMMA - 1)
    state, _ = lax.while_loop(lambda carry: carry[1] < t_end, step, (jnp.array(state), 0.0))
    return _primitives(*state)


def shock_tube(cells: int, t_end: float, cfl: float) -> tuple[np.ndarray, ...]:
    """Return the density, velocity and pressure in Sod's shock tube, by Rusanov's flux."""
    return finished(_shock_tube(cells, t_end, cfl))


@partial(jax.jit, static_argnums=3)
def _lattice_boltzmann(solid: Array, tau: float, force: float, steps: int) -> tuple[Array, ...]:
    def streamed(f: list[Array]) -> tuple[list[Array], Array, Array, Array]:
        f = [jnp.roll(f[i], (CY[i], CX[i]), axis=(0, 1)) for i in range(9)]
        rho = sum(f)
        ux, uy = (sum(c[i] * f[i] for i in range(9) if c[i]) / rho for c in (CX, CY))
        return f, rho, ux, uy

    def step(_: Array, f: list[Array]) -> list[Array]:
        f, rho, ux, uy = streamed(f)
        ux += tau * force / rho
        usq, new = 1.5 * (ux**2 + uy**2), []
        for i in range(9):
            cu = 3 * (CX[i] * ux + CY[i] * uy)
            equilibrium = WEIGHTS[i] * rho * (1 + cu + 0.5 * cu**2 - usq)
            new.append(jnp.where(solid, f[OPPOSITE[i]], f[i] + (equilibrium - f[i]) / tau))
        return new

    # The results are taken from the last step before its collision.
    f = lax.fori_loop(0, steps - 1, step, [jnp.full(solid.shape, weight) for weight in WEIGHTS])
    _, rho, ux, uy = streamed(f)
    return rho, jnp.where(solid, 0.0, jnp.array([ux, uy])), ux.mean(where=~solid)


def lattice_boltzmann(
    solid: np.ndarray, tau: float, force: float, steps: int
) -> tuple[np.ndarray, ...]:
    """Drive a slow flow along a channel with obstacles, on the D2Q9 lattice."""
    return finished(_lattice_boltzmann(solid, tau, force, steps))
