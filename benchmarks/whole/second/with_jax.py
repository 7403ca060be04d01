"""These are the second set's array programs under `jax.jit`, with the same arguments and results.

No loop is unrolled, because unrolling made none of the counted loops faster.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.jax_tools import finished
from benchmarks.whole.second.engineering import (
    AMBIENT,
    BEAM_RADIUS,
    CONVECTION,
    HEAT_CAPACITY,
    LATENT_HEAT,
    MELTING_POINT,
    RADIATION,
)
from benchmarks.whole.second.nature import ICE_SOFTNESS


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
