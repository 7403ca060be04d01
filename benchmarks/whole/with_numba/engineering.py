"""This is the welding program as Numba loops."""

import numpy as np
from numba import prange
from numpy import ndarray

from benchmarks.whole.engineering import (
    AMBIENT,
    BEAM_RADIUS,
    CONVECTION,
    HEAT_CAPACITY,
    LATENT_HEAT,
    MELTING_POINT,
    RADIATION,
)
from benchmarks.whole.numba_tools import parallel, repeat_border, serial


@parallel
def _conduct(enthalpy: ndarray, t: ndarray, k: ndarray, rate: float) -> None:
    """Add what each cell gains. The planes of `t` and `k` have a border that repeats their edge."""
    nz, ny, nx = enthalpy.shape
    for z in prange(nz):
        up, down = max(np.int64(z) - 1, 0), min(np.int64(z) + 1, nz - 1)
        t0, t1, t2, k0, k1, k2 = t[up], t[z], t[down], k[up], k[z], k[down]
        for y in range(ny):
            for x in range(nx):
                here, own = t1[y + 1, x + 1], k1[y + 1, x + 1]
                enthalpy[z, y, x] += rate * (
                    (own + k0[y + 1, x + 1]) * (t0[y + 1, x + 1] - here)
                    + (own + k2[y + 1, x + 1]) * (t2[y + 1, x + 1] - here)
                    + (own + k1[y, x + 1]) * (t1[y, x + 1] - here)
                    + (own + k1[y + 2, x + 1]) * (t1[y + 2, x + 1] - here)
                    + (own + k1[y + 1, x]) * (t1[y + 1, x] - here)
                    + (own + k1[y + 1, x + 2]) * (t1[y + 1, x + 2] - here)
                )


@parallel
def _melt(t: ndarray, k: ndarray, peak: ndarray, melted: ndarray, enthalpy: ndarray) -> None:
    """Find the temperature and conductivity, and sum each plane's liquid shares into a row."""
    nz, ny, nx = enthalpy.shape
    for z in prange(nz):
        for x in range(nx):
            melted[z, x] = 0.0
        for y in range(ny):
            for x in range(nx):
                excess = enthalpy[z, y, x] - HEAT_CAPACITY * MELTING_POINT
                liquid = min(max(excess * (1 / LATENT_HEAT), 0.0), 1.0)
                here = (enthalpy[z, y, x] - LATENT_HEAT * liquid) * (1 / HEAT_CAPACITY)
                t[z, y + 1, x + 1] = here
                k[z, y + 1, x + 1] = 12 + 0.012 * min(here, MELTING_POINT) + 60 * liquid
                peak[z, y, x] = max(peak[z, y, x], here)
                melted[z, x] += liquid
        repeat_border(t[z])


@serial
def laser_weld(
    shape: tuple[int, int, int], power: float, speed: float, dx: float, dt: float, steps: int
) -> tuple[ndarray, ndarray]:
    """Run a laser along a plate and let it cool, noting peak temperatures and the pool's volume."""
    nz, ny, nx = shape
    enthalpy, peak = np.full(shape, HEAT_CAPACITY * AMBIENT), np.full(shape, AMBIENT)
    t, k = np.zeros((nz, ny + 2, nx + 2)), np.zeros((nz, ny + 2, nx + 2))
    melted, along, pool = np.empty((nz, nx)), np.empty(nx), np.empty(steps)
    _melt(t, k, peak, melted, enthalpy)
    for step in range(steps):
        position = 2 * BEAM_RADIUS + speed * step * dt
        is_on = position < (nx - 1) * dx - 2 * BEAM_RADIUS
        centre = 2 * power / (np.pi * BEAM_RADIUS**2) if is_on else 0.0
        for x in range(nx):
            along[x] = centre * np.exp(-2 * ((x * dx - position) / BEAM_RADIUS) ** 2)
        for y in range(ny):
            across = np.exp(-2 * ((y - (ny - 1) / 2) * dx / BEAM_RADIUS) ** 2)
            for x in range(nx):
                top = t[0, y + 1, x + 1]
                loss = RADIATION * (top**4 - AMBIENT**4) + CONVECTION * (top - AMBIENT)
                enthalpy[0, y, x] += dt / dx * (across * along[x] - loss)
        _conduct(enthalpy, t, k, 0.5 * dt / dx**2)
        _melt(t, k, peak, melted, enthalpy)
        pool[step] = melted.sum() * dx**3
    return peak, pool
