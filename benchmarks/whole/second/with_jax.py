"""These are this set's array programs under `jax.jit`, with the same arguments and results."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.whole.jax_tools import around, finished
from benchmarks.whole.second.economics import INTEREST, PATIENCE, REENTRY, tauchen
from benchmarks.whole.second.materials import (
    ANISOTROPY,
    BIAS,
    CHIRALITY,
    DAMPING,
    FOLDS,
    MAX_STEP,
    MAX_TURN,
    RELAXATION,
    WIDTH,
)

# A vector field is a plane for each component, so that the loops along the rows are vectorised.
Vector = tuple[Array, ...]


def _central(padded: Array, dx: float) -> tuple[Array, Array]:
    scale = 0.5 / dx
    return (padded[1:-1, 2:] - padded[1:-1, :-2]) * scale, (
        padded[2:, 1:-1] - padded[:-2, 1:-1]
    ) * scale


def _nine_point(p: Array, dx: float) -> Array:
    corners = p[2:, 2:] + p[2:, :-2] + p[:-2, 2:] + p[:-2, :-2]
    return (4 * around(p) + corners - 20 * p[1:-1, 1:-1]) * (1 / (6 * dx**2))


def _edged(plane: Array) -> Array:
    return jnp.pad(plane, 1, mode="edge")


def _interface(phase: Array, temperature: Array, dx: float) -> tuple[Array, Array, Array]:
    px, py = _central(_edged(phase), dx)
    angle = FOLDS * (jnp.arctan2(py, px) - 0.2)
    return jnp.cos(angle), jnp.sin(angle), 0.9 / np.pi * jnp.arctan(10 * (1 - temperature))


@jax.jit
def _freeze(
    phase: Array, temperature: Array, latent_heat: float, dx: float, dt: float, steps: int
) -> tuple[Array, Array]:
    # The costly functions are part of the state, or XLA would call them again for each use.
    def step(_: Array, state: tuple) -> tuple:
        phase, temperature, cosine, sine, driving = state
        padded = _edged(phase)
        px, py = _central(padded, dx)
        eps = WIDTH * (1 + ANISOTROPY * cosine)
        twist = eps * -WIDTH * ANISOTROPY * FOLDS * sine
        ex, ey = _central(_edged(eps**2), dx)
        surface = _central(_edged(twist * px), dx)[1] - _central(_edged(twist * py), dx)[0]
        surface += ex * px + ey * py + eps**2 * _nine_point(padded, dx)
        frozen = dt / RELAXATION * (surface + phase * (1 - phase) * (phase - 0.5 + driving))
        temperature += dt * _nine_point(_edged(temperature), dx) + latent_heat * frozen
        return phase + frozen, temperature, *_interface(phase + frozen, temperature, dx)

    return lax.fori_loop(0, steps, step, (phase, temperature, *_interface(phase, temperature, dx)))[
        :2
    ]


def dendrite_growth(
    seed: np.ndarray, latent_heat: float, dx: float, dt: float, steps: int, every: int
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Freeze an undercooled melt by Kobayashi's phase field, until the crystal reaches a wall."""
    phase, temperature, solid_fraction = seed, np.zeros_like(seed), []
    for done in range(0, steps, every):
        count = min(every, steps - done)
        phase, temperature = finished(_freeze(phase, temperature, latent_heat, dx, dt, count))
        if count == every:
            solid_fraction.append(float(phase.mean()))
            if max(phase[[0, -1]].max(), phase[:, [0, -1]].max()) > 0.5:
                break
    return phase, temperature, solid_fraction


def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


def _length(a: Vector) -> Array:
    return jnp.sqrt(a[0] ** 2 + a[1] ** 2 + a[2] ** 2)


def _unit(a: Vector) -> Vector:
    scale = 1 / _length(a)
    return tuple(each * scale for each in a)


def _moved(a: Vector, amount: Array | float, b: Vector) -> Vector:
    return tuple(x + amount * y for x, y in zip(a, b, strict=True))


def _spin_rate(m: Vector, anisotropy: Array, current: float) -> Vector:
    x, y, z = (jnp.pad(jnp.pad(c, ((0, 0), (1, 1)), "wrap"), ((1, 1), (0, 0))) for c in m)
    divergence = x[1:-1, 2:] - x[1:-1, :-2] + y[2:, 1:-1] - y[:-2, 1:-1]
    field = (
        around(x) + CHIRALITY * (z[1:-1, 2:] - z[1:-1, :-2]) - current * m[2],
        around(y) + CHIRALITY * (z[2:, 1:-1] - z[:-2, 1:-1]),
        around(z) - CHIRALITY * divergence + 2 * anisotropy * m[2] + BIAS + current * m[0],
    )
    precession = _cross(m, field)
    return tuple(
        c * (-1 / (1 + DAMPING**2)) for c in _moved(precession, DAMPING, _cross(m, precession))
    )


@jax.jit
def _drift(spins: Array, anisotropy: Array, current: float, times: Array) -> dict[str, Array]:
    y, x = jnp.indices(anisotropy.shape)
    rate = partial(_spin_rate, anisotropy=anisotropy, current=current)

    def sample(state: tuple, time: Array) -> tuple[tuple, tuple]:
        def step(state: tuple) -> tuple:
            m, now = state
            k = rate(m)
            dt = jnp.minimum(jnp.minimum(MAX_TURN / _length(k).max(), MAX_STEP), time - now)

            # A loop over the stages keeps XLA from computing each one again inside the next.
            def stage(state: tuple, weights: Array) -> tuple[tuple, None]:
                trial, total = state
                k = rate(trial)
                return (_moved(m, weights[0] * dt, k), _moved(total, weights[1] * dt, k)), None

            weights = jnp.array([[0.5, 1 / 3], [1.0, 1 / 3], [0.0, 1 / 6]])
            (_, total), _ = lax.scan(stage, (_moved(m, dt / 2, k), _moved(m, dt / 6, k)), weights)
            return _unit(total), now + dt

        m, now = lax.while_loop(lambda state: state[1] < time - 1e-9, step, state)
        dy, dx = zip(*(jnp.gradient(c) for c in m), strict=True)
        density = jnp.sum(jnp.stack(m) * jnp.stack(_cross(dx, dy)), axis=0) / (4 * np.pi)
        charge = density.sum()
        return (m, now), (charge, jnp.stack([jnp.sum(x * density), jnp.sum(y * density)]) / charge)

    start = _unit(tuple(jnp.moveaxis(spins, -1, 0))), jnp.zeros(())
    (m, _), (charge, centre) = lax.scan(sample, start, times)
    return {"spins": jnp.stack(m, axis=-1), "charge": charge, "centre": centre}


def skyrmion_drift(
    spins: np.ndarray, anisotropy: np.ndarray, current: float, times: np.ndarray
) -> dict[str, np.ndarray]:
    """Push skyrmions along a grainy strip with a current, and follow their centre of charge."""
    return finished(_drift(spins, anisotropy, current, times))


def _minmod(a: Array, b: Array) -> Array:
    return jnp.maximum(jnp.minimum(a, b), 0) + jnp.minimum(jnp.maximum(a, b), 0)


def _one_sided(cells: list[Array]) -> tuple[Array, Array]:
    """Return the backward and forward differences at the middle of five cells."""
    a, b, c, d = (cells[i + 1] - cells[i] for i in range(4))
    return b + 0.5 * _minmod(b - a, c - b), c - 0.5 * _minmod(c - b, d - c)


def _advance_rate(phi: Array, spread: Array, u: Array, v: Array) -> Array:
    ny, nx = phi.shape
    padded = jnp.pad(phi, 2, mode="edge")
    south, north = _one_sided([padded[i : i + ny, 2:-2] for i in range(5)])
    west, east = _one_sided([padded[2:-2, i : i + nx] for i in range(5)])
    along, across = (
        jnp.maximum(jnp.maximum(west, -east), 0),
        jnp.maximum(jnp.maximum(south, -north), 0),
    )
    carried = u * jnp.where(u > 0, west, east) + v * jnp.where(v > 0, south, north)
    return spread * jnp.sqrt(along**2 + across**2) + carried


@partial(jax.jit, static_argnums=(4, 5))
def _burn(
    fuel: Array, elevation: Array, distance: Array, weather: Array, dx: float, period: float
) -> tuple[Array, Array]:
    rise_y, rise_x = jnp.gradient(elevation, dx)

    def burn(state: tuple, conditions: tuple) -> tuple[tuple, Array]:
        start, (wind_x, wind_y, moisture) = conditions
        push_x, push_y = 0.25 * wind_x + 2 * rise_x, 0.25 * wind_y + 2 * rise_y
        calm = fuel * (1 - moisture / 0.3)
        spread, u, v = calm * (1 + jnp.hypot(push_x, push_y)), calm * push_x, calm * push_y
        substeps = jnp.ceil(period * (spread + jnp.abs(u) + jnp.abs(v)).max() / (0.6 * dx))
        dt = period / substeps

        def step(count: Array, state: tuple) -> tuple:
            phi, arrival = state
            # A loop over the stages keeps XLA from computing the first again inside the second.
            twice = lax.fori_loop(
                0, 2, lambda _, p: p - dt / dx * _advance_rate(p, spread, u, v), phi
            )
            following = 0.5 * (phi + twice)
            when = start + dt * (count.astype(jnp.float32) + phi / (phi - following))
            return following, jnp.where((phi > 0) & (following <= 0), when, arrival)

        state = lax.fori_loop(0, substeps.astype(int), step, state)
        return state, jnp.clip(0.5 - state[0] / dx, 0, 1).sum() * dx**2 / 1e4

    never = jnp.where(distance > 0, period * len(weather), 0).astype(jnp.float32)
    starts = period * jnp.arange(len(weather), dtype=jnp.float32)
    (_, arrival), hectares = lax.scan(burn, (distance, never), (starts, weather))
    return arrival, hectares


def wildfire_spread(
    fuel: np.ndarray,
    elevation: np.ndarray,
    distance: np.ndarray,
    weather: list[tuple[float, float, float]],
    dx: float,
    period: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Map when a fire reaches each cell of single-precision rasters, with a level set."""
    return finished(_burn(fuel, elevation, distance, np.array(weather, np.float32), dx, period))


@partial(jax.jit, static_argnums=5)
def _efficiency(
    rain: Array, air: Array, demand: Array, gauged: Array, p: dict[str, Array], warm_up: int
) -> Array:
    def day(state: tuple, forcing: tuple) -> tuple[tuple, None]:
        snow, soil, upper, lower, squared_error = state
        rain, air, demand, gauged = forcing
        freezing = air < p["threshold"]
        snow += jnp.where(freezing, rain, 0.0)
        melt = jnp.clip(p["melt_rate"] * (air - p["threshold"]), 0, snow)
        water = jnp.where(freezing, 0.0, rain) + melt
        # In XLA this is faster than a power.
        recharge = water * jnp.exp(p["shape"] * jnp.log(jnp.minimum(soil / p["capacity"], 1)))
        soil += water - recharge
        soil -= demand * jnp.minimum(soil / (p["wilting"] * p["capacity"]), 1)
        percolation = jnp.minimum(p["percolation"], upper + recharge)
        upper, lower = upper + recharge - percolation, lower + percolation
        quick = p["k_flood"] * jnp.maximum(upper - p["spill"], 0) + p["k_upper"] * upper
        slow = p["k_lower"] * lower
        squared_error += jnp.where(jnp.isnan(gauged), 0.0, (quick + slow - gauged) ** 2)
        return (snow - melt, soil, upper - quick, lower - slow, squared_error), None

    scored, empty = gauged.at[:warm_up].set(jnp.nan), jnp.zeros_like(p["capacity"])
    start = empty, 0.5 * p["capacity"], empty, empty + 20, empty
    (*_, squared_error), _ = lax.scan(day, start, (rain, air, demand, scored))
    return 1 - squared_error / jnp.nansum((scored - jnp.nanmean(scored)) ** 2)


def catchment_calibration(
    rain: np.ndarray,
    air: np.ndarray,
    demand: np.ndarray,
    gauged: np.ndarray,
    parameters: dict[str, np.ndarray],
    warm_up: int,
) -> tuple[np.ndarray, dict[str, float]]:
    """Score many sets of parameters of the HBV runoff model against a gauge, and give the best."""
    efficiency = finished(_efficiency(rain, air, demand, gauged, parameters, warm_up))
    best = np.argmax(efficiency)
    return efficiency, {name: float(values[best]) for name, values in parameters.items()}


@partial(jax.jit, static_argnums=3)
def _settle(
    assets: Array,
    income: Array,
    transition: Array,
    aversion: float,
    tolerance: float,
    max_iter: int,
) -> dict[str, Array]:
    def utility(consumption: Array) -> Array:
        return consumption ** (1 - aversion) / (1 - aversion)

    autarky = utility(jnp.minimum(income, 0.969 * income.mean()))
    no_debt, wealth = jnp.searchsorted(assets, -1e-10), income[:, None] + assets

    def choices(price: Array, expected: Array) -> Array:
        consumption = jnp.maximum(wealth[:, :, None] - (price * assets)[:, None, :], 1e-10)
        return utility(consumption) + PATIENCE * expected[:, None, :]

    def step(state: tuple) -> tuple:
        repay, default, _, _, iterations, _ = state
        price = transition @ (repay >= default[:, None]).astype(float) / (1 + INTEREST)
        expected = transition @ jnp.maximum(repay, default[:, None])
        excluded = REENTRY * expected[:, no_debt] + (1 - REENTRY) * (transition @ default)
        new_repay, new_default = choices(price, expected).max(axis=2), autarky + PATIENCE * excluded
        error = jnp.abs(new_repay - repay).max() + jnp.abs(new_default - default).max()
        return new_repay, new_default, price, expected, iterations + 1, error

    zeros = jnp.zeros_like(wealth)
    repay, default, price, expected, iterations, _ = lax.while_loop(
        lambda state: (state[5] > tolerance) & (state[4] < max_iter),
        step,
        (zeros, jnp.zeros_like(income), zeros, zeros, 0, jnp.inf),
    )
    chosen = assets[choices(price, expected).argmax(axis=2)]
    return {
        "value": jnp.maximum(repay, default[:, None]),
        "price": price,
        "policy": jnp.where(repay >= default[:, None], chosen, 0.0),
        "iterations": iterations,
    }


def sovereign_default(
    assets: np.ndarray, states: int, aversion: float, tolerance: float, max_iter: int
) -> dict[str, object]:
    """Iterate on the values of repaying and defaulting, and on bond prices, until they settle."""
    income, transition = tauchen(states, 0.945, 0.025)
    results = finished(_settle(assets, income, transition, aversion, tolerance, max_iter))
    return results | {"iterations": int(results["iterations"])}
