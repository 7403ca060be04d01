"""These are the programs of fluid flow as Numba loops."""

import numpy as np
from numba import prange
from numpy import ndarray

from benchmarks.whole.fluids import CX, CY, GAMMA, OPPOSITE, WEIGHTS
from benchmarks.whole.numba_tools import (
    around,
    inlined,
    largest,
    parallel,
    repeat_border,
    serial,
    wrap_border,
)

_OPPOSITE = np.array(OPPOSITE)


@inlined
def _slopes(q: ndarray, y: int, x: int, h: float) -> tuple[float, float]:
    scale = 0.5 / h
    return (q[y + 1, x + 2] - q[y + 1, x]) * scale, (q[y + 2, x + 1] - q[y, x + 1]) * scale


@parallel
def _pressure_source(b: ndarray, u: ndarray, v: ndarray, h: float, dt: float) -> None:
    for y in prange(u.shape[0] - 2):
        for x in range(u.shape[1] - 2):
            ux, uy = _slopes(u, y, x, h)
            vx, vy = _slopes(v, y, x, h)
            b[y, x] = h * h * ((ux + vy) * (1 / dt) - ux * ux - 2 * uy * vx - vy * vy)


@parallel
def _relax_pressure(new: ndarray, p: ndarray, b: ndarray) -> None:
    for y in prange(b.shape[0]):
        for x in range(b.shape[1]):
            new[y + 1, x + 1] = 0.25 * (around(p, y, x) - b[y, x])


@inlined
def _transport(q: ndarray, u: ndarray, v: ndarray, y: int, x: int, nu: float, h: float) -> float:
    qx, qy = _slopes(q, y, x, h)
    advection = u[y + 1, x + 1] * qx + v[y + 1, x + 1] * qy
    return nu / (h * h) * (around(q, y, x) - 4 * q[y + 1, x + 1]) - advection


@parallel
def _accelerate(new: ndarray, old: ndarray, p: ndarray, nu: float, h: float, dt: float) -> None:
    u, v = old[0], old[1]
    for y in prange(p.shape[0] - 2):
        for x in range(p.shape[1] - 2):
            px, py = _slopes(p, y, x, h)
            du, dv = _transport(u, u, v, y, x, nu, h) - px, _transport(v, u, v, y, x, nu, h) - py
            new[0, y + 1, x + 1] = u[y + 1, x + 1] + dt * du
            new[1, y + 1, x + 1] = v[y + 1, x + 1] + dt * dv


@serial
def cavity_flow(n: int, steps: int, sweeps: int, nu: float) -> tuple[ndarray, ...]:
    """Return the velocity and the pressure in a square box whose lid slides."""
    h = 1.0 / (n - 1)
    dt = min(0.1 * h**2 / nu, 0.2 * h)
    velocity = np.zeros((2, n, n))
    velocity[0, -1] = 1.0
    next_velocity = velocity.copy()
    p, next_p, b = np.zeros((n, n)), np.zeros((n, n)), np.empty((n - 2, n - 2))
    for _ in range(steps):
        _pressure_source(b, velocity[0], velocity[1], h, dt)
        for _ in range(sweeps):
            _relax_pressure(next_p, p, b)
            p, next_p = next_p, p
            repeat_border(p)
            p[-1] = 0.0
        _accelerate(next_velocity, velocity, p, nu, h, dt)
        velocity, next_velocity = next_velocity, velocity
    return velocity[0], velocity[1], p


@parallel
def _water_fluxes(flux: ndarray, speed: ndarray, fastest: ndarray, q: ndarray) -> None:
    for y in prange(q.shape[1]):
        for x in range(q.shape[2]):
            h, hu, hv = q[0, y, x], q[1, y, x], q[2, y, x]
            u, v, pressure = hu / h, hv / h, 0.5 * 9.81 * h * h
            flux[0, y, x] = hu * u + pressure
            flux[1, y, x] = hu * v
            flux[2, y, x] = hv * v + pressure
            speed[y, x] = max(abs(u), abs(v)) + np.sqrt(9.81 * h)
        fastest[y] = largest(speed[y])


@inlined
def _lax_friedrichs(new: ndarray, q: ndarray, fx: ndarray, fy: ndarray, y: int, r: float) -> None:
    for x in range(q.shape[1] - 2):
        outflow = fx[y + 1, x + 2] - fx[y + 1, x] + fy[y + 2, x + 1] - fy[y, x + 1]
        new[y + 1, x + 1] = 0.25 * around(q, y, x) - r * outflow


@parallel
def _move_water(new: ndarray, highest: ndarray, q: ndarray, flux: ndarray, ratio: float) -> None:
    for y in prange(q.shape[1] - 2):
        _lax_friedrichs(new[0], q[0], q[1], q[2], y, ratio)
        _lax_friedrichs(new[1], q[1], flux[0], flux[1], y, ratio)
        _lax_friedrichs(new[2], q[2], flux[1], flux[2], y, ratio)
        highest[y] = largest(new[0, y + 1, 1:-1])


@serial
def _spread_water(q: ndarray, dx: float, t_end: float) -> tuple[ndarray, ...]:
    new, flux, speed = np.empty_like(q), np.empty_like(q), np.empty_like(q[0])
    fastest, highest = np.empty(q.shape[1]), np.empty(q.shape[1] - 2)
    t = 0.0
    times, crests = [], []
    while t < t_end:
        for i in range(3):
            wrap_border(q[i])
        _water_fluxes(flux, speed, fastest, q)
        dt = 0.4 * dx / largest(fastest)
        _move_water(new, highest, q, flux, dt / (2 * dx))
        q, new = new, q
        t += dt
        times.append(t)
        crests.append(largest(highest))
    return q[:, 1:-1, 1:-1], np.array(times), np.array(crests)


def shallow_water(depth: ndarray, dx: float, t_end: float) -> dict[str, ndarray]:
    """Let a mound of water spread over a periodic basin, by the Lax-Friedrichs scheme."""
    q = np.zeros((3, depth.shape[0] + 2, depth.shape[1] + 2))
    q[0, 1:-1, 1:-1] = depth
    q, times, crests = _spread_water(q, dx, t_end)
    return {"depth": q[0], "momentum": q[1:], "time": times, "crest": crests}


@parallel
def _gas_fluxes(flux: ndarray, speed: ndarray, state: ndarray) -> None:
    for i in prange(len(speed)):
        momentum, energy, volume = state[1, i], state[2, i], 1 / state[0, i]
        u = momentum * volume
        p = (GAMMA - 1) * (energy - 0.5 * momentum * u)
        speed[i] = abs(u) + np.sqrt(GAMMA * p * volume)
        flux[0, i], flux[1, i], flux[2, i] = momentum, momentum * u + p, u * (energy + p)


@parallel
def _move_gas(new: ndarray, state: ndarray, flux: ndarray, speed: ndarray, ratio: float) -> None:
    for i in prange(len(speed) - 2):
        left, right = max(speed[i], speed[i + 1]), max(speed[i + 1], speed[i + 2])
        for k in range(3):
            q = state[k, i + 1]
            damping = right * (state[k, i + 2] - q) - left * (q - state[k, i])
            new[k, i + 1] = q - 0.5 * ratio * (flux[k, i + 2] - flux[k, i] - damping)


@serial
def _run_tube(state: ndarray, dx: float, t_end: float, cfl: float) -> ndarray:
    new, flux, speed = state.copy(), np.empty_like(state), np.empty(state.shape[1])
    t = 0.0
    while t < t_end:
        _gas_fluxes(flux, speed, state)
        dt = cfl * dx / largest(speed)
        if t + dt > t_end:
            dt = t_end - t
        _move_gas(new, state, flux, speed, dt / dx)
        state, new = new, state
        t += dt
    return state


def shock_tube(cells: int, t_end: float, cfl: float) -> tuple[ndarray, ...]:
    """Return the density, velocity and pressure in Sod's shock tube, by Rusanov's flux."""
    dx = 1.0 / cells
    x = (np.arange(cells) + 0.5) * dx
    state = np.zeros((3, cells))
    state[0] = np.where(x < 0.5, 1.0, 0.125)
    state[2] = np.where(x < 0.5, 1.0, 0.1) / (GAMMA - 1)
    rho, momentum, energy = _run_tube(state, dx, t_end, cfl)
    u = momentum / rho
    return rho, u, (GAMMA - 1) * (energy - 0.5 * rho * u**2)


@inlined
def _arriving(f: ndarray, i: int, y: int) -> ndarray:
    return f[i, y + 1 - CY[i], 1 - CX[i] :]


@serial
def _collide_row(
    new: ndarray, moments: ndarray, f: ndarray, solid: ndarray, y: int, tau: float, force: float
) -> None:
    rho, ux, uy, pushed = moments[0, y], moments[1, y], moments[2, y], moments[3, y]
    rest, east, north = _arriving(f, 0, y), _arriving(f, 1, y), _arriving(f, 2, y)
    west, south, ne = _arriving(f, 3, y), _arriving(f, 4, y), _arriving(f, 5, y)
    nw, sw, se = _arriving(f, 6, y), _arriving(f, 7, y), _arriving(f, 8, y)
    for x in range(len(rho)):
        rightward, leftward = east[x] + ne[x] + se[x], west[x] + nw[x] + sw[x]
        upward, downward = north[x] + ne[x] + nw[x], south[x] + sw[x] + se[x]
        density = rest[x] + north[x] + south[x] + rightward + leftward
        volume = 1 / density
        rho[x], uy[x] = density, (upward - downward) * volume
        ux[x] = (rightward - leftward) * volume
        pushed[x] = (rightward - leftward + tau * force) * volume
    for i in range(9):
        own, bounced, out = _arriving(f, i, y), _arriving(f, _OPPOSITE[i], y), new[i, y + 1, 1:]
        cx, cy, weight = 3.0 * CX[i], 3.0 * CY[i], WEIGHTS[i]
        for x in range(len(rho)):
            cu, usq = cx * pushed[x] + cy * uy[x], 1.5 * (pushed[x] ** 2 + uy[x] ** 2)
            equilibrium = weight * rho[x] * (1 + cu + 0.5 * cu * cu - usq)
            relaxed, reflected = own[x] + (equilibrium - own[x]) * (1 / tau), bounced[x]
            out[x] = reflected if solid[y, x] else relaxed


@parallel
def _stream_and_collide(
    new: ndarray, moments: ndarray, f: ndarray, solid: ndarray, tau: float, force: float
) -> None:
    for y in prange(len(solid)):
        _collide_row(new, moments, f, solid, np.int64(y), tau, force)


@serial
def _run_lattice(
    moments: ndarray, f: ndarray, new: ndarray, solid: ndarray, tau: float, force: float, steps: int
) -> None:
    for _ in range(steps):
        for i in range(9):
            wrap_border(f[i])
        _stream_and_collide(new, moments, f, solid, tau, force)
        f, new = new, f


def lattice_boltzmann(solid: ndarray, tau: float, force: float, steps: int) -> tuple[ndarray, ...]:
    """Drive a slow flow along a channel with obstacles, on the D2Q9 lattice."""
    f = WEIGHTS[:, None, None] * np.ones((solid.shape[0] + 2, solid.shape[1] + 2))
    moments = np.zeros((4, *solid.shape))
    moments[0] = 1.0
    _run_lattice(moments, f, np.empty_like(f), solid, tau, force, steps)
    velocity = np.where(solid, 0.0, moments[1:3])
    return moments[0], velocity, velocity[0, ~solid].mean()
