"""These are the iterative solvers under `jax.jit`."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.jax_tools import around, finished


@jax.jit
def _relax(voltage: Array, electrode: Array, tol: float, max_sweeps: int) -> tuple[Array, ...]:
    def sweep(state: tuple) -> tuple:
        phi, _, sweeps = state
        new = jnp.where(electrode, voltage, jnp.pad(0.25 * around(phi), 1))
        return new, abs(new - phi).max(), sweeps + 1

    phi, _, sweeps = lax.while_loop(
        lambda state: (state[1] > tol) & (state[2] < max_sweeps), sweep, (voltage, jnp.inf, 0)
    )
    ey, ex = jnp.gradient(-phi)
    return phi, jnp.hypot(ex, ey), sweeps


def capacitor_potential(
    voltage: np.ndarray, electrode: np.ndarray, tol: float, max_sweeps: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Relax the potential around fixed electrodes by Jacobi's method, and take its field."""
    phi, field, sweeps = finished(_relax(voltage, electrode, tol, max_sweeps))
    return phi, field, int(sweeps)


@partial(jax.jit, static_argnums=3)
def _descend(heat: Array, diffusion: float, tol: float, max_iter: int) -> tuple[Array, ...]:
    def step(state: tuple) -> tuple:
        x, r, p, rr, residuals, count = state
        ap = p + diffusion * (4 * p - around(jnp.pad(p, 1)))
        alpha = rr / jnp.vdot(p, ap)
        x, r = x + alpha * p, r - alpha * ap
        rr_new = jnp.vdot(r, r)
        residuals = residuals.at[count + 1].set(jnp.sqrt(rr_new))
        return x, r, r + rr_new / rr * p, rr_new, residuals, count + 1

    def unfinished(state: tuple) -> Array:
        *_, residuals, count = state
        return (count < max_iter) & (residuals[count] >= tol * residuals[0])

    rr = jnp.vdot(heat, heat)
    start = jnp.zeros_like(heat), heat, heat, rr, jnp.full(max_iter + 1, jnp.sqrt(rr)), 0
    x, *_, residuals, count = lax.while_loop(unfinished, step, start)
    return x, residuals, count


def conjugate_gradient(
    heat: np.ndarray, diffusion: float, tol: float, max_iter: int
) -> tuple[np.ndarray, list[float]]:
    """Take one long implicit step of the heat equation without forming its matrix."""
    x, residuals, count = finished(_descend(heat, diffusion, tol, max_iter))
    return x, list(residuals[: count + 1])


def _residual(u: Array, f: Array, h: float) -> Array:
    return jnp.pad(f[1:-1, 1:-1] + (around(u) - 4 * u[1:-1, 1:-1]) / h**2, 1)


def _smooth(u: Array, f: Array, h: float) -> Array:
    return lax.fori_loop(0, 2, lambda _, u: u + 0.2 * h**2 * _residual(u, f, h), u)


def _restrict(fine: Array) -> Array:
    rows = 0.25 * fine[1:-2:2] + 0.5 * fine[2:-1:2] + 0.25 * fine[3::2]
    return jnp.pad(0.25 * rows[:, 1:-2:2] + 0.5 * rows[:, 2:-1:2] + 0.25 * rows[:, 3::2], 1)


def _prolong(coarse: Array) -> Array:
    rows = jnp.repeat(coarse, 2, axis=0)
    cells = jnp.repeat(0.5 * (rows[:-1] + rows[1:]), 2, axis=1)
    return 0.5 * (cells[:, :-1] + cells[:, 1:])


def _v_cycle(u: Array, f: Array, h: float) -> Array:
    u = _smooth(u, f, h)
    if len(u) > 3:
        coarse = _restrict(_residual(u, f, h))
        u = u + _prolong(_v_cycle(jnp.zeros_like(coarse), coarse, 2 * h))
    return _smooth(u, f, h)


@partial(jax.jit, static_argnums=2)
def _multigrid(f: Array, tol: float, max_cycles: int) -> tuple[Array, ...]:
    h = 1.0 / (len(f) - 1)

    def cycle(state: tuple) -> tuple:
        u, history, count = state
        u = _v_cycle(u, f, h)
        return u, history.at[count + 1].set(jnp.linalg.norm(_residual(u, f, h))), count + 1

    def unfinished(state: tuple) -> Array:
        _, history, count = state
        return (history[count] > tol * history[0]) & (count < max_cycles)

    history = jnp.full(max_cycles + 1, jnp.linalg.norm(f[1:-1, 1:-1]))
    return lax.while_loop(unfinished, cycle, (jnp.zeros_like(f), history, 0))


def multigrid(f: np.ndarray, tol: float, max_cycles: int) -> tuple[np.ndarray, np.ndarray]:
    """Solve Poisson's equation by V-cycles on a square whose side is a power of two plus one."""
    u, history, count = finished(_multigrid(f, tol, max_cycles))
    return u, history[: count + 1]


def _soft_minimum(values: Array, blur: float) -> Array:
    least = values.min(axis=1)
    return least - blur * jnp.log(jnp.exp((least[:, None] - values) / blur).sum(axis=1))


@jax.jit
def _transport(
    source: Array, target: Array, blur: float, tolerance: float, max_iter: int
) -> tuple[Array, Array, Array]:
    n, m = len(source), len(target)
    cost = jnp.sum((source[:, None, :] - target[None, :, :]) ** 2, axis=-1)
    transposed = cost.T

    def step(state: tuple) -> tuple:
        previous, g, iterations, _ = state
        f = _soft_minimum(cost - g, blur) + blur * np.log(m)
        g = _soft_minimum(transposed - f, blur) + blur * np.log(n)
        return f, g, iterations + 1, jnp.abs(f - previous).max() / blur

    f, g, iterations, _ = lax.while_loop(
        lambda state: (state[3] > tolerance) & (state[2] < max_iter),
        step,
        (jnp.zeros(n), jnp.zeros(m), 0, jnp.inf),
    )
    plan = jnp.exp((f[:, None] + g - cost) / blur) / (n * m)
    return plan @ target / plan.sum(axis=1, keepdims=True), jnp.sum(plan * cost), iterations


def optimal_transport(
    source: np.ndarray, target: np.ndarray, blur: float, tolerance: float, max_iter: int
) -> tuple[np.ndarray, float, int]:
    """Carry one cloud of points onto another by Sinkhorn's iteration on the potentials."""
    moved, cost, iterations = finished(_transport(source, target, blur, tolerance, max_iter))
    return moved, float(cost), int(iterations)
