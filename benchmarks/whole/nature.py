"""These programs model glaciers, rivers and nerve cells."""

import numpy as np

# This is 2 A (rho g)^3 / 5 for temperate ice under Glen's law, in metres and years.
ICE_SOFTNESS = 2 * 1e-16 * (910 * 9.81) ** 3 / 5
NEIGHBOURS = ((-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1))


def _mean_x(z: np.ndarray) -> np.ndarray:
    return 0.5 * (z[:, 1:] + z[:, :-1])


def _mean_y(z: np.ndarray) -> np.ndarray:
    return 0.5 * (z[1:] + z[:-1])


def glacier_growth(
    bed: np.ndarray, snowlines: np.ndarray, dx: float, interval: float
) -> tuple[np.ndarray, np.ndarray]:
    """Grow shallow ice on a mountain range, and note its volume each time the snowline moves."""
    ice = np.zeros_like(bed)
    volumes = []
    for snowline in snowlines:
        remaining = interval
        while remaining > 0:
            surface = bed + ice
            slope_x = np.diff(surface, axis=1) / dx
            slope_y = np.diff(surface, axis=0) / dx
            steepness = _mean_y(slope_x) ** 2 + _mean_x(slope_y) ** 2
            diffusivity = ICE_SOFTNESS * _mean_x(_mean_y(ice)) ** 5 * steepness
            flux_x = -_mean_y(diffusivity) * slope_x[1:-1]
            flux_y = -_mean_x(diffusivity) * slope_y[:, 1:-1]
            outflow = (np.diff(flux_x, axis=1) + np.diff(flux_y, axis=0)) / dx
            balance = np.minimum(0.006 * (surface[1:-1, 1:-1] - snowline), 1.5)

            dt = min(0.1 * dx**2 / (diffusivity.max() + 1e-9), 0.5, remaining)
            ice[1:-1, 1:-1] = np.maximum(ice[1:-1, 1:-1] + dt * (balance - outflow), 0)
            remaining -= dt
        volumes.append(ice.sum() * dx**2 / 1e9)
    return ice, np.array(volumes)


def _receivers(height: np.ndarray, dx: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat index of each cell's steepest way down, and the distance to that cell."""
    ny, nx = height.shape
    index = np.arange(ny * nx).reshape(ny, nx)
    receiver = index.copy()
    distance = np.full((ny, nx), dx)
    steepest = np.zeros((ny - 2, nx - 2))
    for down, right in NEIGHBOURS:
        window = slice(1 + down, ny - 1 + down), slice(1 + right, nx - 1 + right)
        length = dx * np.hypot(down, right)
        slope = (height[1:-1, 1:-1] - height[window]) / length
        steeper = slope > steepest
        steepest[steeper] = slope[steeper]
        receiver[1:-1, 1:-1][steeper] = index[window][steeper]
        distance[1:-1, 1:-1][steeper] = length
    return receiver.ravel(), distance.ravel()


def river_erosion(
    height: np.ndarray, dx: float, dt: float, steps: int
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Carve valleys into rising land by the stream power law, with an implicit step."""
    uplift, erodibility = 1e-3, 2e-5
    height = height.copy()
    flat = height.reshape(-1)
    relief = []
    for _ in range(steps):
        height[1:-1, 1:-1] += uplift * dt
        receiver, distance = _receivers(height, dx)
        upwards = np.argsort(flat, kind="stable")

        area = np.full(flat.size, dx * dx)
        for cell in upwards[::-1]:
            if receiver[cell] != cell:
                area[receiver[cell]] += area[cell]

        power = erodibility * dt * np.sqrt(area) / distance
        for cell in upwards:
            below = receiver[cell]
            if below != cell:
                flat[cell] = (flat[cell] + power[cell] * flat[below]) / (1 + power[cell])
        relief.append(float(height.max() - height.min()))
    return height, area.reshape(height.shape), relief


def _relax(gate: np.ndarray, opening: np.ndarray, closing: np.ndarray, dt: float) -> np.ndarray:
    rate = opening + closing
    steady = opening / rate
    return steady + (gate - steady) * np.exp(-dt * rate)


def neuron_firing(
    drive: np.ndarray, sodium: np.ndarray, dt: float, steps: int
) -> dict[str, np.ndarray]:
    """Count the spikes of Hodgkin-Huxley cells, whose current is turned on after a short rest."""
    cells = len(drive)
    v = np.full(cells, -65.0)
    m, h, n = np.full(cells, 0.053), np.full(cells, 0.596), np.full(cells, 0.318)
    spikes = np.zeros(cells, dtype=np.int64)
    mean_voltage = np.empty(steps)
    for step in range(steps):
        m = _relax(m, 0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)), 4 * np.exp(-(v + 65) / 18), dt)
        h = _relax(h, 0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10)), dt)
        n = _relax(
            n, 0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)), 0.125 * np.exp(-(v + 65) / 80), dt
        )
        current = -sodium * m**3 * h * (v - 50) - 36 * n**4 * (v + 77) - 0.3 * (v + 54.4)
        if step >= steps // 10:
            current += drive
        following = v + dt * current
        spikes += (v < 0) & (following >= 0)
        v = following
        mean_voltage[step] = v.mean()
    return {"spikes": spikes, "voltage": v, "mean_voltage": mean_voltage}
