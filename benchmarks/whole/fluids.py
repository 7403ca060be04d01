"""These programs follow the flow of a liquid or a gas on a grid."""

import numpy as np


def _pressure_source(u: np.ndarray, v: np.ndarray, h: float, dt: float) -> np.ndarray:
    ux = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * h)
    uy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * h)
    vx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * h)
    vy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h)
    b = np.zeros_like(u)
    b[1:-1, 1:-1] = (ux + vy) / dt - ux**2 - 2 * uy * vx - vy**2
    return b


def _transport(q: np.ndarray, u: np.ndarray, v: np.ndarray, nu: float, h: float) -> np.ndarray:
    east, west, north, south = q[1:-1, 2:], q[1:-1, :-2], q[2:, 1:-1], q[:-2, 1:-1]
    advection = (u[1:-1, 1:-1] * (east - west) + v[1:-1, 1:-1] * (north - south)) / (2 * h)
    return nu * (east + west + north + south - 4 * q[1:-1, 1:-1]) / h**2 - advection


def cavity_flow(n: int, steps: int, sweeps: int, nu: float) -> tuple[np.ndarray, ...]:
    """Return the velocity and the pressure in a square box whose lid slides."""
    h = 1.0 / (n - 1)
    dt = min(0.1 * h**2 / nu, 0.2 * h)
    u = np.zeros((n, n))
    v = np.zeros((n, n))
    p = np.zeros((n, n))
    u[-1, :] = 1.0

    for _ in range(steps):
        b = _pressure_source(u, v, h, dt)
        for _ in range(sweeps):
            p[1:-1, 1:-1] = 0.25 * (
                p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - h**2 * b[1:-1, 1:-1]
            )
            p[:, 0] = p[:, 1]
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[-1, :] = 0.0

        du = _transport(u, u, v, nu, h) - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * h)
        dv = _transport(v, u, v, nu, h) - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * h)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
    return u, v, p


def shallow_water(depth: np.ndarray, dx: float, t_end: float) -> dict[str, np.ndarray]:
    """Let a mound of water spread over a periodic basin, by the Lax-Friedrichs scheme."""
    g = 9.81
    q = np.zeros((3, *depth.shape))
    q[0] = depth
    t = 0.0
    times, crests = [], []

    while t < t_end:
        h, hu, hv = q
        u, v = hu / h, hv / h
        c = np.sqrt(g * h)
        dt = 0.4 * dx / max(np.max(np.abs(u) + c), np.max(np.abs(v) + c))

        pressure = 0.5 * g * h**2
        fx = np.array([hu, hu * u + pressure, hu * v])
        fy = np.array([hv, hv * u, hv * v + pressure])
        average = 0.25 * (
            np.roll(q, 1, axis=1)
            + np.roll(q, -1, axis=1)
            + np.roll(q, 1, axis=2)
            + np.roll(q, -1, axis=2)
        )
        q = average - dt / (2 * dx) * (
            np.roll(fx, -1, axis=2)
            - np.roll(fx, 1, axis=2)
            + np.roll(fy, -1, axis=1)
            - np.roll(fy, 1, axis=1)
        )
        t += dt
        times.append(t)
        crests.append(q[0].max())
    return {"depth": q[0], "momentum": q[1:], "time": np.array(times), "crest": np.array(crests)}


GAMMA = 1.4


def _primitives(state: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rho = state[0]
    u = state[1] / rho
    return rho, u, (GAMMA - 1) * (state[2] - 0.5 * rho * u**2)


def shock_tube(cells: int, t_end: float, cfl: float) -> tuple[np.ndarray, ...]:
    """Return the density, velocity and pressure in Sod's shock tube, by Rusanov's flux."""
    dx = 1.0 / cells
    x = (np.arange(cells) + 0.5) * dx
    state = np.zeros((3, cells))
    state[0] = np.where(x < 0.5, 1.0, 0.125)
    state[2] = np.where(x < 0.5, 1.0, 0.1) / (GAMMA - 1)

    t = 0.0
    while t < t_end:
        rho, u, p = _primitives(state)
        speed = np.abs(u) + np.sqrt(GAMMA * p / rho)
        dt = cfl * dx / speed.max()
        if t + dt > t_end:
            dt = t_end - t

        flux = np.array([rho * u, rho * u**2 + p, u * (state[2] + p)])
        fastest = np.maximum(speed[:-1], speed[1:])
        face = 0.5 * (flux[:, :-1] + flux[:, 1:]) - 0.5 * fastest * np.diff(state, axis=1)
        state[:, 1:-1] -= dt / dx * (face[:, 1:] - face[:, :-1])
        t += dt
    return _primitives(state)


CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def _equilibrium(rho: np.ndarray, ux: np.ndarray, uy: np.ndarray) -> np.ndarray:
    feq = np.empty((9, *rho.shape))
    usq = 1.5 * (ux**2 + uy**2)
    for i in range(9):
        cu = 3 * (CX[i] * ux + CY[i] * uy)
        feq[i] = WEIGHTS[i] * rho * (1 + cu + 0.5 * cu**2 - usq)
    return feq


def lattice_boltzmann(
    solid: np.ndarray, tau: float, force: float, steps: int
) -> tuple[np.ndarray, ...]:
    """Drive a slow flow along a channel with obstacles, on the D2Q9 lattice."""
    rho = np.ones(solid.shape)
    ux = np.zeros(solid.shape)
    uy = np.zeros(solid.shape)
    f = _equilibrium(rho, ux, uy)

    for _ in range(steps):
        for i in range(9):
            f[i] = np.roll(f[i], (CY[i], CX[i]), axis=(0, 1))
        bounced = f[:, solid][OPPOSITE]

        rho = f.sum(axis=0)
        ux = np.sum(f * CX[:, None, None], axis=0) / rho
        uy = np.sum(f * CY[:, None, None], axis=0) / rho
        f += (_equilibrium(rho, ux + tau * force / rho, uy) - f) / tau
        f[:, solid] = bounced

    ux[solid] = 0.0
    uy[solid] = 0.0
    return rho, np.array([ux, uy]), ux[~solid].mean()
