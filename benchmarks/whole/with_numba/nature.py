"""These are the programs of glaciers and nerve cells as Numba loops."""

import numpy as np
from numba import prange
from numpy import ndarray

from benchmarks.whole.nature import ICE_SOFTNESS
from benchmarks.whole.numba_tools import inlined, largest, parallel, serial


@parallel
def _diffusivity(d: ndarray, most: ndarray, ice: ndarray, surface: ndarray, dx: float) -> None:
    scale = ICE_SOFTNESS * (0.5 / dx) ** 2
    for y in prange(d.shape[0]):
        for x in range(d.shape[1]):
            h = 0.25 * (ice[y, x] + ice[y + 1, x] + ice[y, x + 1] + ice[y + 1, x + 1])
            a, b = surface[y, x], surface[y, x + 1]
            c, e = surface[y + 1, x], surface[y + 1, x + 1]
            d[y, x] = scale * h**5 * (((b - a) + (e - c)) ** 2 + ((c - a) + (e - b)) ** 2)
        most[y] = largest(d[y])


@parallel
def _creep(
    ice: ndarray,
    following: ndarray,
    surface: ndarray,
    bed: ndarray,
    d: ndarray,
    snowline: float,
    dx: float,
    dt: float,
) -> None:
    scale = 0.5 / dx**2
    for y in prange(ice.shape[0] - 2):
        for x in range(ice.shape[1] - 2):
            here = surface[y + 1, x + 1]
            inflow = (
                (d[y, x + 1] + d[y + 1, x + 1]) * (surface[y + 1, x + 2] - here)
                + (d[y, x] + d[y + 1, x]) * (surface[y + 1, x] - here)
                + (d[y + 1, x] + d[y + 1, x + 1]) * (surface[y + 2, x + 1] - here)
                + (d[y, x] + d[y, x + 1]) * (surface[y, x + 1] - here)
            )
            balance = min(0.006 * (here - snowline), 1.5)
            ice[y + 1, x + 1] = max(ice[y + 1, x + 1] + dt * (balance + scale * inflow), 0.0)
        for x in range(ice.shape[1]):
            following[y + 1, x] = bed[y + 1, x] + ice[y + 1, x]


@serial
def glacier_growth(
    bed: ndarray, snowlines: ndarray, dx: float, interval: float
) -> tuple[ndarray, ndarray]:
    """Grow shallow ice on a mountain range, and note its volume each time the snowline moves."""
    ny, nx = bed.shape
    ice, surface, following = np.zeros_like(bed), bed.copy(), bed.copy()
    d, most, volumes = np.empty((ny - 1, nx - 1)), np.empty(ny - 1), np.empty(len(snowlines))
    for period, snowline in enumerate(snowlines):
        remaining = interval
        while remaining > 0:
            _diffusivity(d, most, ice, surface, dx)
            dt = min(0.1 * dx**2 / (largest(most) + 1e-9), 0.5, remaining)
            _creep(ice, following, surface, bed, d, snowline, dx, dt)
            surface, following = following, surface
            remaining -= dt
        volumes[period] = ice.sum() * dx**2 / 1e9
    return ice, volumes


@inlined
def _relax(gate: float, opening: float, closing: float, dt: float) -> float:
    rate = opening + closing
    steady = opening / rate
    return steady + (gate - steady) * np.exp(-dt * rate)


@parallel
def _excite(state: ndarray, spikes: ndarray, drive: ndarray, sodium: ndarray, dt: float) -> float:
    """Advance every cell by one step, and return the sum of their voltages."""
    total = 0.0
    for i in prange(len(drive)):
        v, m, h, n = state[0, i], state[1, i], state[2, i], state[3, i]
        m = _relax(m, 0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)), 4 * np.exp(-(v + 65) / 18), dt)
        h = _relax(h, 0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10)), dt)
        n = _relax(
            n, 0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)), 0.125 * np.exp(-(v + 65) / 80), dt
        )
        current = -sodium[i] * m**3 * h * (v - 50) - 36 * n**4 * (v + 77) - 0.3 * (v + 54.4)
        following = v + dt * (current + drive[i])
        spikes[i] += (v < 0) & (following >= 0)
        state[0, i], state[1, i], state[2, i], state[3, i] = following, m, h, n
        total += following
    return total


def neuron_firing(drive: ndarray, sodium: ndarray, dt: float, steps: int) -> dict[str, ndarray]:
    """Count the spikes of Hodgkin-Huxley cells, whose current is turned on after a short rest."""
    cells = len(drive)
    state = np.repeat([[-65.0], [0.053], [0.596], [0.318]], cells, axis=1)
    spikes, mean_voltage, off = np.zeros(cells, dtype=np.int64), np.empty(steps), np.zeros(cells)
    for step in range(steps):
        current = drive if step >= steps // 10 else off
        mean_voltage[step] = _excite(state, spikes, current, sodium, dt) / cells
    return {"spikes": spikes, "voltage": state[0], "mean_voltage": mean_voltage}
