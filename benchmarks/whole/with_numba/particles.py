"""These are the programs of many particles as Numba loops."""

import numpy as np
from numba import prange
from numpy import ndarray

from benchmarks.settings import THREADS
from benchmarks.whole.numba_tools import parallel, serial

# The particles are cut into a part for each thread.
_PARTS = THREADS


@serial
def _pull(out: ndarray, position: ndarray, mass: ndarray, start: int, stop: int) -> None:
    """Add up the pulls on some stars. The inner loop runs over them, so that it holds no sum."""
    x, y, z = position[0, start:stop], position[1, start:stop], position[2, start:stop]
    ax, ay, az = np.zeros(len(x)), np.zeros(len(x)), np.zeros(len(x))
    for j in range(len(mass)):
        xj, yj, zj, weight = position[0, j], position[1, j], position[2, j], mass[j]
        for i in range(len(x)):
            dx, dy, dz = xj - x[i], yj - y[i], zj - z[i]
            squared = dx * dx + dy * dy + dz * dz + 0.2**2
            pull = weight / (squared * np.sqrt(squared))
            ax[i] += pull * dx
            ay[i] += pull * dy
            az[i] += pull * dz
    for i in range(len(x)):
        out[0, start + i], out[1, start + i], out[2, start + i] = ax[i], ay[i], az[i]


@parallel
def _gravity(out: ndarray, position: ndarray, mass: ndarray) -> None:
    for part in prange(_PARTS):
        _pull(out, position, mass, part * len(mass) // _PARTS, (part + 1) * len(mass) // _PARTS)


@serial
def _leapfrog(
    position: ndarray, velocity: ndarray, mass: ndarray, dt: float, steps: int
) -> ndarray:
    acceleration, kinetic = np.empty_like(position), np.empty(steps)
    _gravity(acceleration, position, mass)
    for step in range(steps):
        for axis in range(3):
            for i in range(len(mass)):
                velocity[axis, i] += 0.5 * dt * acceleration[axis, i]
                position[axis, i] += dt * velocity[axis, i]
        _gravity(acceleration, position, mass)
        total = 0.0
        for axis in range(3):
            for i in range(len(mass)):
                velocity[axis, i] += 0.5 * dt * acceleration[axis, i]
                total += mass[i] * velocity[axis, i] ** 2
        kinetic[step] = 0.5 * total
    return kinetic


def star_cluster(
    position: ndarray, velocity: ndarray, mass: ndarray, dt: float, steps: int
) -> tuple[ndarray, ndarray, ndarray]:
    """Follow softened stars by leapfrog steps for about one crossing time."""
    velocity = velocity - np.average(velocity, axis=0, weights=mass)
    position, velocity = position.T.copy(), velocity.T.copy()
    kinetic = _leapfrog(position, velocity, mass, dt, steps)
    return position.T, velocity.T, kinetic


@parallel
def _locate(left: ndarray, weight: ndarray, x: ndarray, dx: float, cells: int) -> None:
    for i in prange(len(x)):
        place = x[i] / dx
        cell = np.floor(place)
        weight[i] = place - cell
        left[i] = cell - cells * np.floor(cell / cells)


@serial
def _deposit_part(left: ndarray, weight: ndarray, cells: int) -> ndarray:
    density = np.zeros(cells + 1)
    for i in range(len(left)):
        density[left[i]] += 1 - weight[i]
        density[left[i] + 1] += weight[i]
    density[0] += density[cells]
    return density


@parallel
def _deposit(densities: ndarray, left: ndarray, weight: ndarray) -> None:
    for part in prange(_PARTS):
        start, stop = part * len(left) // _PARTS, (part + 1) * len(left) // _PARTS
        density = _deposit_part(left[start:stop], weight[start:stop], densities.shape[1])
        for cell in range(densities.shape[1]):
            densities[part, cell] = density[cell]


@parallel
def _push(
    x: ndarray, v: ndarray, left: ndarray, weight: ndarray, field: ndarray, dt: float
) -> None:
    for i in prange(len(x)):
        v[i] -= dt * ((1 - weight[i]) * field[left[i]] + weight[i] * field[left[i] + 1])
        x[i] += dt * v[i]


def landau_damping(
    x: ndarray, v: ndarray, length: float, cells: int, steps: int
) -> dict[str, ndarray]:
    """Damp a plasma wave by the particle-in-cell method. Numba has no FFT, so NumPy's is used."""
    dt, dx = 0.05, length / cells
    k = 2 * np.pi * np.fft.rfftfreq(cells, dx)
    response = np.append(0, 1 / (1j * k[1:]))
    x, v, left, weight = x.copy(), v.copy(), np.empty(len(x), np.uint32), np.empty(len(x))
    densities, field_energy = np.empty((_PARTS, cells)), np.empty(steps)
    for step in range(steps):
        _locate(left, weight, x, dx, cells)
        _deposit(densities, left, weight)
        charge = 1 - densities.sum(axis=0) * (cells / len(x))
        field = np.fft.irfft(np.fft.rfft(charge) * response, cells)
        field_energy[step] = 0.5 * (field @ field) * dx
        _push(x, v, left, weight, np.append(field, field[0]), dt)
    counts, _ = np.histogram(v, bins=60, range=(-6, 6))
    return {"field_energy": field_energy, "velocity": v, "distribution": counts}
