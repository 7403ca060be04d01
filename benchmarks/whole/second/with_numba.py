"""These are the second set's array programs as Numba loops, with the same arguments and results."""

import numpy as np
from numba import prange
from numpy import float32, ndarray

from benchmarks.whole.numba_tools import around, inlined, largest, parallel, repeat_border, serial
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

# This many sets of parameters go through all of the days together, in the nearest cache.
_BLOCK = 125
_PARAMETERS = (
    "threshold",
    "melt_rate",
    "capacity",
    "shape",
    "wilting",
    "percolation",
    "spill",
    "k_flood",
    "k_upper",
    "k_lower",
)
_ZERO, _HALF = float32(0), float32(0.5)


@inlined
def _along(plane: ndarray, y: int, x: int) -> float:
    return plane[y + 1, x + 2] - plane[y + 1, x]


@inlined
def _across(plane: ndarray, y: int, x: int) -> float:
    return plane[y + 2, x + 1] - plane[y, x + 1]


@inlined
def _nine_point(p: ndarray, y: int, x: int) -> float:
    corners = p[y + 2, x + 2] + p[y + 2, x] + p[y, x + 2] + p[y, x]
    return 4 * around(p, y, x) + corners - 20 * p[y + 1, x + 1]


@parallel
def _interface(terms: ndarray, driving: ndarray, phase: ndarray, temperature: ndarray) -> None:
    """Find all that needs a function call, so that the loop in `_freeze` is vectorised."""
    for y in prange(driving.shape[0]):
        for x in range(driving.shape[1]):
            px, py = _along(phase, y, x), _across(phase, y, x)
            angle = FOLDS * (np.arctan2(py, px) - 0.2)
            eps = WIDTH * (1 + ANISOTROPY * np.cos(angle))
            twist = eps * -WIDTH * ANISOTROPY * FOLDS * np.sin(angle)
            terms[0, y + 1, x + 1], terms[1, y + 1, x + 1] = twist * px, twist * py
            terms[2, y + 1, x + 1] = eps * eps
            driving[y, x] = 0.9 / np.pi * np.arctan(10 * (1 - temperature[y + 1, x + 1]))


@parallel
def _freeze(
    new: ndarray,
    old: ndarray,
    terms: ndarray,
    driving: ndarray,
    latent_heat: float,
    dx: float,
    dt: float,
) -> None:
    first, second, rate = 0.25 / dx**2, 1 / (6 * dx**2), dt / RELAXATION
    for y in prange(driving.shape[0]):
        phase, temperature, twist_x, twist_y, square = old[0], old[1], terms[0], terms[1], terms[2]
        for x in range(driving.shape[1]):
            surface = first * (
                _across(twist_x, y, x)
                - _along(twist_y, y, x)
                + _along(square, y, x) * _along(phase, y, x)
                + _across(square, y, x) * _across(phase, y, x)
            ) + second * square[y + 1, x + 1] * _nine_point(phase, y, x)
            p = phase[y + 1, x + 1]
            new[0, y + 1, x + 1] = p + rate * (surface + p * (1 - p) * (p - 0.5 + driving[y, x]))
        for x in range(driving.shape[1]):
            frozen = new[0, y + 1, x + 1] - phase[y + 1, x + 1]
            warming = dt * second * _nine_point(temperature, y, x) + latent_heat * frozen
            new[1, y + 1, x + 1] = temperature[y + 1, x + 1] + warming


def dendrite_growth(
    seed: ndarray, latent_heat: float, dx: float, dt: float, steps: int, every: int
) -> tuple[ndarray, ndarray, list[float]]:
    """Freeze an undercooled melt by Kobayashi's phase field, until the crystal reaches a wall."""
    state = np.pad([seed, np.zeros_like(seed)], ((0, 0), (1, 1), (1, 1)), mode="edge")
    spare, terms, driving = state.copy(), np.empty((3, *state.shape[1:])), np.empty_like(seed)
    solid_fraction = []
    for step in range(1, steps + 1):
        _interface(terms, driving, state[0], state[1])
        for plane in terms:
            repeat_border(plane)
        _freeze(spare, state, terms, driving, latent_heat, dx, dt)
        state, spare = spare, state
        for plane in state:
            repeat_border(plane)
        if step % every == 0:
            phase = state[0, 1:-1, 1:-1]
            solid_fraction.append(float(phase.mean()))
            if max(phase[[0, -1]].max(), phase[:, [0, -1]].max()) > 0.5:
                break
    return state[0, 1:-1, 1:-1].copy(), state[1, 1:-1, 1:-1].copy(), solid_fraction


@serial
def _row_rates(k: ndarray, m: ndarray, anisotropy: ndarray, current: float, y: int) -> None:
    """Fill `k` with one row's rates. The spins have a plane with a border for each component."""
    mx, my, mz, scale = m[0], m[1], m[2], -1 / (1 + DAMPING**2)
    y = max(y, 0)
    for x in range(anisotropy.shape[1]):
        a, b, c = mx[y + 1, x + 1], my[y + 1, x + 1], mz[y + 1, x + 1]
        hx = around(mx, y, x) + CHIRALITY * _along(mz, y, x) - current * c
        hy = around(my, y, x) + CHIRALITY * _across(mz, y, x)
        hz = around(mz, y, x) - CHIRALITY * (_along(mx, y, x) + _across(my, y, x))
        hz += 2 * anisotropy[y, x] * c + BIAS + current * a
        px, py, pz = b * hz - c * hy, c * hx - a * hz, a * hy - b * hx
        k[0, x] = scale * (px + DAMPING * (b * pz - c * py))
        k[1, x] = scale * (py + DAMPING * (c * px - a * pz))
        k[2, x] = scale * (pz + DAMPING * (a * py - b * px))


@parallel
def _first_stage(
    total: ndarray, most: ndarray, k: ndarray, m: ndarray, anisotropy: ndarray, current: float
) -> None:
    for y in prange(len(anisotropy)):
        _row_rates(total[y], m, anisotropy, current, np.int64(y))
        for x in range(anisotropy.shape[1]):
            k[y, 0, x] = total[y, 0, x] ** 2 + total[y, 1, x] ** 2 + total[y, 2, x] ** 2
        most[y] = largest(k[y, 0])


@inlined
def _move_row(out: ndarray, m: ndarray, k: ndarray, dt: float, y: int) -> None:
    nx = k.shape[1]
    for c in range(3):
        for x in range(nx):
            out[c, y + 1, x + 1] = m[c, y + 1, x + 1] + dt * k[c, x]
        out[c, y + 1, 0], out[c, y + 1, nx + 1] = out[c, y + 1, nx], out[c, y + 1, 1]


@parallel
def _move(out: ndarray, m: ndarray, k: ndarray, dt: float) -> None:
    for y in prange(len(k)):
        _move_row(out, m, k[y], dt, y)


@parallel
def _middle_stage(
    out: ndarray,
    total: ndarray,
    k: ndarray,
    trial: ndarray,
    m: ndarray,
    anisotropy: ndarray,
    current: float,
    dt: float,
) -> None:
    for y in prange(len(k)):
        _row_rates(k[y], trial, anisotropy, current, np.int64(y))
        _move_row(out, m, k[y], dt, y)
        for c in range(3):
            for x in range(k.shape[2]):
                total[y, c, x] += 2 * k[y, c, x]


@parallel
def _last_stage(
    m: ndarray,
    total: ndarray,
    k: ndarray,
    trial: ndarray,
    anisotropy: ndarray,
    current: float,
    dt: float,
) -> None:
    ny, nx = anisotropy.shape
    for y in prange(ny):
        _row_rates(k[y], trial, anisotropy, current, np.int64(y))
        for c in range(3):
            for x in range(nx):
                total[y, c, x] = m[c, y + 1, x + 1] + dt / 6 * (total[y, c, x] + k[y, c, x])
        for x in range(nx):
            k[y, 0, x] = 1 / np.sqrt(
                total[y, 0, x] ** 2 + total[y, 1, x] ** 2 + total[y, 2, x] ** 2
            )
        for c in range(3):
            for x in range(nx):
                m[c, y + 1, x + 1] = total[y, c, x] * k[y, 0, x]
            m[c, y + 1, 0], m[c, y + 1, nx + 1] = m[c, y + 1, nx], m[c, y + 1, 1]


@parallel
def _charge_moments(m: ndarray) -> tuple[float, float, float]:
    ny, nx = m.shape[1] - 2, m.shape[2] - 2
    charge, moment_x, moment_y = 0.0, 0.0, 0.0
    for row in prange(ny):
        y = np.int64(row) + 1
        south, north = max(y - 1, 1), min(y + 1, ny)
        for x in range(1, nx + 1):
            west, east = max(x - 1, 1), min(x + 1, nx)
            triple = 0.0
            for a, b, c in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
                triple += m[a, y, x] * (
                    (m[b, y, east] - m[b, y, west]) * (m[c, north, x] - m[c, south, x])
                    - (m[c, y, east] - m[c, y, west]) * (m[b, north, x] - m[b, south, x])
                )
            density = triple / (4 * np.pi * (east - west) * (north - south))
            charge += density
            moment_x += (x - 1) * density
            moment_y += (y - 1) * density
    return charge, moment_x, moment_y


def skyrmion_drift(
    spins: ndarray, anisotropy: ndarray, current: float, times: ndarray
) -> dict[str, ndarray]:
    """Push skyrmions along a grainy strip with a current, and follow their centre of charge."""
    ny, nx = anisotropy.shape
    planes = np.moveaxis(spins / np.linalg.norm(spins, axis=-1, keepdims=True), -1, 0)
    m = np.zeros((3, ny + 2, nx + 2))
    m[:, 1:-1] = np.pad(planes, ((0, 0), (0, 0), (1, 1)), mode="wrap")
    one, other = np.zeros_like(m), np.zeros_like(m)
    total, k, most = np.empty((ny, 3, nx)), np.empty((ny, 3, nx)), np.empty(ny)
    now, moments = 0.0, np.empty((len(times), 3))
    for sample, time in enumerate(times.tolist()):
        while now < time - 1e-9:
            _first_stage(total, most, k, m, anisotropy, current)
            dt = min(MAX_TURN / largest(most) ** 0.5, MAX_STEP, time - now)
            _move(one, m, total, 0.5 * dt)
            _middle_stage(other, total, k, one, m, anisotropy, current, 0.5 * dt)
            _middle_stage(one, total, k, other, m, anisotropy, current, dt)
            _last_stage(m, total, k, one, anisotropy, current, dt)
            now += dt
        moments[sample] = _charge_moments(m)
    spins = np.ascontiguousarray(np.moveaxis(m[:, 1:-1, 1:-1], 0, -1))
    return {"spins": spins, "charge": moments[:, 0], "centre": moments[:, 1:] / moments[:, :1]}


@inlined
def _minmod(a: float32, b: float32) -> float32:
    return max(min(a, b), _ZERO) + min(max(a, b), _ZERO)


@inlined
def _one_sided(
    p0: float32, p1: float32, p2: float32, p3: float32, p4: float32
) -> tuple[float32, float32]:
    a, b, c, d = p1 - p0, p2 - p1, p3 - p2, p4 - p3
    return b + _HALF * _minmod(b - a, c - b), c - _HALF * _minmod(c - b, d - c)


@inlined
def _euler_row(out: ndarray, p: ndarray, speeds: ndarray, ratio: float32, y: int) -> None:
    """Step one row of a level set that has a border of two cells."""
    for x in range(speeds.shape[2]):
        here, u, v = p[y + 2, x + 2], speeds[1, y, x], speeds[2, y, x]
        south, north = _one_sided(
            p[y, x + 2], p[y + 1, x + 2], here, p[y + 3, x + 2], p[y + 4, x + 2]
        )
        west, east = _one_sided(
            p[y + 2, x], p[y + 2, x + 1], here, p[y + 2, x + 3], p[y + 2, x + 4]
        )
        along, across = max(west, -east, _ZERO), max(south, -north, _ZERO)
        carried = u * (west if u > 0 else east) + v * (south if v > 0 else north)
        widened = speeds[0, y, x] * np.sqrt(along * along + across * across)
        out[y + 2, x + 2] = here - ratio * (widened + carried)


@serial
def _repeat_two(plane: ndarray) -> None:
    for y in range(2, plane.shape[0] - 2):
        plane[y, 0] = plane[y, 1] = plane[y, 2]
        plane[y, -1] = plane[y, -2] = plane[y, -3]
    for x in range(plane.shape[1]):
        plane[0, x] = plane[1, x] = plane[2, x]
        plane[-1, x] = plane[-2, x] = plane[-3, x]


@parallel
def _predict(guess: ndarray, phi: ndarray, speeds: ndarray, ratio: float32) -> None:
    for y in prange(speeds.shape[1]):
        _euler_row(guess, phi, speeds, ratio, y)


@parallel
def _correct(
    phi: ndarray,
    arrival: ndarray,
    twice: ndarray,
    guess: ndarray,
    speeds: ndarray,
    ratio: float32,
    now: float32,
    dt: float32,
) -> None:
    for y in prange(arrival.shape[0]):
        _euler_row(twice, guess, speeds, ratio, y)
        for x in range(arrival.shape[1]):
            before = phi[y + 2, x + 2]
            after = _HALF * (before + twice[y + 2, x + 2])
            when = now + dt * before / (before - after)
            arrival[y, x] = when if (before > 0) & (after <= 0) else arrival[y, x]
            phi[y + 2, x + 2] = after


@parallel
def _fire_speeds(
    speeds: ndarray,
    fuel: ndarray,
    rise_x: ndarray,
    rise_y: ndarray,
    wind_x: float,
    wind_y: float,
    moisture: float,
) -> None:
    """Fill in the speeds of widening and of drift along x and y, and the sum that limits a step."""
    for y in prange(fuel.shape[0]):
        for x in range(fuel.shape[1]):
            push_x, push_y = 0.25 * wind_x + 2 * rise_x[y, x], 0.25 * wind_y + 2 * rise_y[y, x]
            calm = fuel[y, x] * (1 - moisture / 0.3)
            spread, u, v = calm * (1 + np.sqrt(push_x**2 + push_y**2)), calm * push_x, calm * push_y
            speeds[0, y, x], speeds[1, y, x], speeds[2, y, x] = spread, u, v
            speeds[3, y, x] = spread + abs(u) + abs(v)


def wildfire_spread(
    fuel: ndarray,
    elevation: ndarray,
    distance: ndarray,
    weather: list[tuple[float, float, float]],
    dx: float,
    period: float,
) -> tuple[ndarray, ndarray]:
    """Map when a fire reaches each cell of single-precision rasters, with a level set."""
    rise_y, rise_x = np.gradient(elevation, dx)
    phi = np.pad(distance, 2, mode="edge")
    guess, twice, speeds = phi.copy(), phi.copy(), np.empty((4, *fuel.shape), float32)
    arrival = np.where(distance > 0, float32(period * len(weather)), _ZERO)
    hectares = np.zeros(len(weather), float32)
    for k, conditions in enumerate(weather):
        _fire_speeds(speeds, fuel, rise_x, rise_y, *conditions)
        substeps = int(np.ceil(period * speeds[3].max() / (0.6 * dx)))
        dt = period / substeps
        ratio = float32(dt / dx)
        for step in range(substeps):
            _predict(guess, phi, speeds, ratio)
            _repeat_two(guess)
            now = float32(k * period + dt * step)
            _correct(phi, arrival, twice, guess, speeds, ratio, now, float32(dt))
            _repeat_two(phi)
        hectares[k] = np.clip(0.5 - phi[2:-2, 2:-2] / dx, 0, 1).sum() * dx**2 / 1e4
    return arrival, hectares


@serial
def _run_block(squared_error: ndarray, forcing: ndarray, p: ndarray) -> None:
    """Run some sets of parameters through every day. Only the loop with the power is scalar."""
    threshold, melt_rate, capacity, shape, wilting = p[0], p[1], p[2], p[3], p[4]
    most_percolation, spill, k_flood, k_upper, k_lower = p[5], p[6], p[7], p[8], p[9]
    count = len(capacity)
    snow, soil, upper, lower = (
        np.zeros(count),
        0.5 * capacity,
        np.zeros(count),
        np.full(count, 20.0),
    )
    water, recharge, flow = np.empty(count), np.empty(count), np.empty(count)
    per_capacity, per_wilting = 1 / capacity, 1 / (wilting * capacity)
    for rain, air, demand, gauged in forcing:
        for i in range(count):
            fallen = rain if air < threshold[i] else 0.0
            melt = min(max(melt_rate[i] * (air - threshold[i]), 0.0), snow[i] + fallen)
            snow[i] = snow[i] + fallen - melt
            water[i] = rain - fallen + melt
        for i in range(count):
            wetness = min(soil[i] * per_capacity[i], 1.0)
            recharge[i] = water[i] * wetness ** shape[i] if water[i] > 0 else 0.0
        for i in range(count):
            wet = soil[i] + water[i] - recharge[i]
            soil[i] = wet - demand * min(wet * per_wilting[i], 1.0)
        for i in range(count):
            percolation = min(most_percolation[i], upper[i] + recharge[i])
            high, low = upper[i] + recharge[i] - percolation, lower[i] + percolation
            quick = k_flood[i] * max(high - spill[i], 0.0) + k_upper[i] * high
            slow = k_lower[i] * low
            upper[i], lower[i], flow[i] = high - quick, low - slow, quick + slow
        if not np.isnan(gauged):
            for i in range(count):
                squared_error[i] += (flow[i] - gauged) ** 2


@parallel
def _run_blocks(squared_error: ndarray, forcing: ndarray, table: ndarray) -> None:
    for block in prange((len(squared_error) + _BLOCK - 1) // _BLOCK):
        start, stop = block * _BLOCK, (block + 1) * _BLOCK
        _run_block(squared_error[start:stop], forcing, table[:, start:stop].copy())


def catchment_calibration(
    rain: ndarray,
    air: ndarray,
    demand: ndarray,
    gauged: ndarray,
    parameters: dict[str, ndarray],
    warm_up: int,
) -> tuple[ndarray, dict[str, float]]:
    """Score many sets of parameters of the HBV runoff model against a gauge, and give the best."""
    forcing = np.column_stack([rain, air, demand, gauged])
    forcing[:warm_up, 3] = np.nan
    table = np.array([parameters[name] for name in _PARAMETERS])
    squared_error, scored = np.zeros(table.shape[1]), gauged[warm_up:]
    _run_blocks(squared_error, forcing, table)
    efficiency = 1 - squared_error / np.nansum((scored - np.nanmean(scored)) ** 2)
    best = np.argmax(efficiency)
    return efficiency, {name: float(values[best]) for name, values in parameters.items()}


@inlined
def _utility(consumption: float, aversion: float) -> float:
    """Return the utility. Like NumPy, this takes a reciprocal where the power is minus one."""
    return -1 / consumption if aversion == 2 else consumption ** (1 - aversion) / (1 - aversion)


@parallel
def _best_values(
    best: ndarray, wealth: ndarray, cost: ndarray, future: ndarray, aversion: float
) -> None:
    """Take the maximum over tomorrow's assets in the outer loop, so the inner is vectorised."""
    states, points = wealth.shape
    for s in prange(states):
        for i in range(points):
            best[s, i] = -np.inf
        for j in range(points):
            paid, later = cost[s, j], future[s, j]
            for i in range(points):
                best[s, i] = max(
                    best[s, i], _utility(max(wealth[s, i] - paid, 1e-10), aversion) + later
                )


@parallel
def _best_choices(
    chosen: ndarray, wealth: ndarray, cost: ndarray, future: ndarray, aversion: float
) -> None:
    states, points = wealth.shape
    for s in prange(states):
        for i in range(points):
            best = -np.inf
            for j in range(points):
                value = _utility(max(wealth[s, i] - cost[s, j], 1e-10), aversion) + future[s, j]
                if value > best:
                    best, chosen[s, i] = value, j


def sovereign_default(
    assets: ndarray, states: int, aversion: float, tolerance: float, max_iter: int
) -> dict[str, object]:
    """Iterate on the values of repaying and defaulting, and on bond prices, until they settle."""
    income, transition = tauchen(states, 0.945, 0.025)
    autarky = np.minimum(income, 0.969 * income.mean()) ** (1 - aversion) / (1 - aversion)
    no_debt, wealth = np.searchsorted(assets, -1e-10), income[:, None] + assets
    repay, new_repay, default = np.zeros_like(wealth), np.empty_like(wealth), np.zeros(states)
    iterations, error = 0, np.inf
    while error > tolerance and iterations < max_iter:
        price = transition @ (repay >= default[:, None]).astype(float) / (1 + INTEREST)
        expected = transition @ np.maximum(repay, default[:, None])
        excluded = REENTRY * expected[:, no_debt] + (1 - REENTRY) * (transition @ default)
        new_default = autarky + PATIENCE * excluded
        _best_values(new_repay, wealth, price * assets, PATIENCE * expected, aversion)
        error = np.abs(new_repay - repay).max() + np.abs(new_default - default).max()
        repay, new_repay, default = new_repay, repay, new_default
        iterations += 1
    chosen = np.zeros(wealth.shape, dtype=np.int64)
    _best_choices(chosen, wealth, price * assets, PATIENCE * expected, aversion)
    return {
        "value": np.maximum(repay, default[:, None]),
        "price": price,
        "policy": np.where(repay >= default[:, None], assets[chosen], 0.0),
        "iterations": iterations,
    }
