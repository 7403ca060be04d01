"""These are the programs of waves, reactions and epidemics as Numba loops."""

import numpy as np
from numba import prange
from numpy import float32, ndarray

from benchmarks.whole.numba_tools import around, dot, parallel, serial, wrap_border


@parallel
def _react(
    new_u: ndarray, new_v: ndarray, u: ndarray, v: ndarray, feed: float, kill: float
) -> None:
    for y in prange(u.shape[0] - 2):
        for x in range(u.shape[1] - 2):
            a, b = u[y + 1, x + 1], v[y + 1, x + 1]
            reaction, lap_u, lap_v = a * b * b, around(u, y, x) - 4 * a, around(v, y, x) - 4 * b
            new_u[y + 1, x + 1] = a + (0.16 * lap_u - reaction + feed * (1 - a))
            new_v[y + 1, x + 1] = b + (0.08 * lap_v + reaction - (feed + kill) * b)


@serial
def _grow(u: ndarray, v: ndarray, steps: int, feed: float, kill: float) -> tuple[ndarray, ndarray]:
    new_u, new_v = np.empty_like(u), np.empty_like(v)
    for _ in range(steps):
        wrap_border(u)
        wrap_border(v)
        _react(new_u, new_v, u, v, feed, kill)
        u, v, new_u, new_v = new_u, new_v, u, v
    return u[1:-1, 1:-1], v[1:-1, 1:-1]


def gray_scott(n: int, steps: int, feed: float, kill: float) -> tuple[ndarray, ndarray]:
    """Grow a pattern of two reacting chemicals from a noisy square."""
    rng = np.random.default_rng(3)
    u, v = np.ones((n, n)), np.zeros((n, n))
    square = slice(2 * n // 5, 3 * n // 5)
    u[square, square], v[square, square] = 0.5, 0.25
    u -= 0.05 * rng.random((n, n))
    v += 0.05 * rng.random((n, n))
    return _grow(np.pad(u, 1), np.pad(v, 1), steps, feed, kill)


@parallel
def _advance_fields(ez: ndarray, hx: ndarray, hy: ndarray, gain: ndarray) -> None:
    nx, ny = ez.shape
    for i in prange(nx):
        for j in range(ny - 1):
            hx[i, j] -= 0.5 * (ez[i, j + 1] - ez[i, j])
        if i < nx - 1:
            for j in range(ny):
                hy[i, j] += 0.5 * (ez[i + 1, j] - ez[i, j])
    for i in prange(nx - 2):
        for j in range(ny - 2):
            curl = (hy[i + 1, j + 1] - hy[i, j + 1]) - (hx[i + 1, j + 1] - hx[i + 1, j])
            ez[i + 1, j + 1] += gain[i, j] * curl


@parallel
def _sum_of_squares(plane: ndarray) -> float:
    total = 0.0
    for i in prange(len(plane)):
        total += dot(plane[i], plane[i])
    return total


@serial
def maxwell_cavity(permittivity: ndarray, steps: int) -> tuple[ndarray, list[float]]:
    """Ring a box that holds a glass rod, and note the magnetic energy every tenth step."""
    nx, ny = permittivity.shape
    gain = 0.5 / permittivity[1:-1, 1:-1]
    ez, hx, hy = np.zeros((nx, ny)), np.zeros((nx, ny - 1)), np.zeros((nx - 1, ny))
    energy = []
    for time in range(1, steps + 1):
        _advance_fields(ez, hx, hy, gain)
        ez[nx // 4, ny // 2] += np.exp(-(((time - 90) / 30) ** 2)) * np.sin(0.15 * time)
        if time % 10 == 0:
            energy.append(0.5 * (_sum_of_squares(hx) + _sum_of_squares(hy)))
    return ez, energy


@parallel
def _propagate(older: ndarray, p: ndarray, courant2: ndarray, sponge: ndarray) -> None:
    """Overwrite the field of the step before `p` with that of the step after it."""
    for z in prange(p.shape[0] - 4):
        for x in range(p.shape[1] - 4):
            here, damping = p[z + 2, x + 2], sponge[z + 2, x + 2]
            near = p[z + 1, x + 2] + p[z + 3, x + 2] + p[z + 2, x + 1] + p[z + 2, x + 3]
            far = p[z, x + 2] + p[z + 4, x + 2] + p[z + 2, x] + p[z + 2, x + 4]
            lap = float32(-5) * here + float32(4 / 3) * near - float32(1 / 12) * far
            coasting = float32(2) * here - older[z + 2, x + 2] * damping
            older[z + 2, x + 2] = (coasting + courant2[z + 2, x + 2] * lap) * damping


def seismic_shot(
    velocity: ndarray, wavelet: ndarray, dx: float, dt: float
) -> tuple[ndarray, ndarray]:
    """Record one acoustic shot along the surface, in single precision and to fourth order."""
    nz, nx = velocity.shape
    ramp = np.exp(-((0.012 * np.arange(25, 0, -1)) ** 2))
    sponge = np.ones((nz, nx), dtype=float32)
    sponge[:, :25] *= ramp
    sponge[:, -25:] *= ramp[::-1]
    sponge[-25:, :] *= ramp[::-1, None]
    courant2 = (velocity * dt / dx) ** 2
    older, current = np.zeros_like(sponge), np.zeros_like(sponge)
    gather = np.empty((len(wavelet), nx), dtype=float32)
    for it, amplitude in enumerate(wavelet):
        _propagate(older, current, courant2, sponge)
        older, current = current, older
        current[6, nx // 2] += amplitude * sponge[6, nx // 2]
        gather[it] = current[4]
    return gather, current


@parallel
def _rates(
    k: ndarray, share: ndarray, y: ndarray, population: ndarray, beta: ndarray, t: float
) -> None:
    incubation, recovery, travel = 1 / 5.0, 1 / 7.0, 0.05
    season = 1 + 0.2 * np.cos(2 * np.pi * t / 365)
    for i in prange(len(beta)):
        share[i + 1] = y[2, i] / population[i]
    share[0], share[-1] = share[-2], share[1]
    for i in prange(len(beta)):
        met = (1 - 2 * travel) * share[i + 1] + travel * (share[i] + share[i + 2])
        cases = beta[i] * season * y[0, i] * met
        onsets, recoveries = incubation * y[1, i], recovery * y[2, i]
        k[0, i], k[1, i], k[2, i], k[3, i] = -cases, cases - onsets, onsets - recoveries, recoveries


@serial
def _integrate(
    y: ndarray, population: ndarray, beta: ndarray, dt: float, steps: int
) -> tuple[ndarray, ndarray]:
    towns = len(beta)
    k, trial = np.empty((4, 4, towns)), np.empty_like(y)
    share, ones = np.empty(towns + 2), np.ones(towns)
    totals, peak = np.empty((steps, 4)), y[2].copy()
    for step in range(steps):
        _rates(k[0], share, y, population, beta, step * dt)
        for stage in range(3):
            ahead = dt if stage == 2 else dt / 2
            for c in range(4):
                for i in range(towns):
                    trial[c, i] = y[c, i] + ahead * k[stage, c, i]
            _rates(k[stage + 1], share, trial, population, beta, step * dt + ahead)
        for c in range(4):
            for i in range(towns):
                y[c, i] += dt / 6 * (k[0, c, i] + 2 * k[1, c, i] + 2 * k[2, c, i] + k[3, c, i])
            totals[step, c] = dot(y[c], ones)
        for i in range(towns):
            peak[i] = max(peak[i], y[2, i])
    return totals, peak


def regional_epidemic(
    population: ndarray, infected: ndarray, beta: ndarray, dt: float, steps: int
) -> dict[str, ndarray]:
    """Integrate an SEIR model over a ring of towns by the classical Runge-Kutta method."""
    population = np.asarray(population, dtype=float)
    y = np.zeros((4, len(population)))
    y[0], y[2] = population - infected, infected
    totals, peak = _integrate(y, population, beta, dt, steps)
    return {"totals": totals, "peak": peak, "attack_rate": y[3] / population}
