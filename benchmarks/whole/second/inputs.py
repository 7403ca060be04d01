"""Each function here builds the positional arguments of the program of the same name.

Every call builds fresh arrays from a fixed seed.
"""

import numpy as np
from scipy import ndimage, signal, spatial

Arguments = tuple[object, ...]


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _patches(rng: np.random.Generator, shape: tuple[int, int], width: float) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal(shape), width, mode="wrap")
    return field / field.std()


def dendrite_growth(n: int, steps: int, every: int) -> Arguments:
    dx = 0.03
    # The seed's centre is between cells, because a cell with no gradient has no direction.
    y, x = (np.mgrid[:n, :n] - n // 2 + 0.35) * dx
    return 1 / (1 + np.exp((np.hypot(x, y) - 0.15) / dx)), 1.6, dx, 1e-4, steps, every


def skyrmion_drift(ny: int, nx: int, duration: float, samples: int) -> Arguments:
    y, x = np.mgrid[:ny, :nx]
    along, across = x % 64 - 31.7, y - 0.48 * ny
    polar = 2 * np.arctan2(np.sinh(6 / 5), np.sinh(np.hypot(along, across) / 5))
    azimuth = np.arctan2(across, along)
    spins = [np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)]
    anisotropy = 0.003 + 0.0005 * _patches(_rng(), (ny, nx), 3.0)
    return np.stack(spins, axis=-1), anisotropy, 0.003, np.linspace(0, duration, samples + 1)[1:]


def nanowire_conductance(length: int, width: int, energies: int) -> Arguments:
    return _rng().uniform(-0.25, 0.25, (length, width)), 0.002, np.linspace(0.2, 1.5, energies)


def wildfire_spread(n: int, periods: int, period: float) -> Arguments:
    rng = _rng()
    dx = 30.0
    kinds = np.digitize(_patches(rng, (n, n), 6.0), [-1.0, 0.0, 0.8])
    fuel = np.array([2.0, 4.0, 6.0, 9.0])[kinds]
    elevation = 800 + 60 * _patches(rng, (n, n), 15.0)
    y, x = np.mgrid[:n, :n] * dx
    distance = np.hypot(x - 0.3 * n * dx, y - 0.4 * n * dx) - 200
    speed, heading = rng.uniform(3, 7, periods), np.linspace(-0.2, 1.1, periods)
    moisture = 0.12 - 0.05 * np.sin(np.linspace(0, np.pi, periods))
    rows = np.column_stack([speed * np.cos(heading), speed * np.sin(heading), moisture])
    rasters = (raster.astype(np.float32) for raster in (fuel, elevation, distance))
    return *rasters, [tuple(row) for row in rows.tolist()], dx, period


def catchment_calibration(sets: int, days: int) -> Arguments:
    rng = _rng()
    season = np.sin(2 * np.pi * np.arange(days) / 365.25)
    rain = rng.gamma(0.8, 8.0, days) * (rng.random(days) < 0.45)
    air = 5 + 11 * season + 3 * rng.standard_normal(days)
    demand = np.maximum(0.18 * air, 0)
    snow, released = 0.0, np.empty(days)
    for day in range(days):
        released[day] = min(snow + rain[day], rain[day] + 3 * air[day]) if air[day] > 0 else 0.0
        snow += rain[day] - released[day]
    gauged = 0.4 + signal.lfilter([0.06], [1, -0.9], released * (1 - 0.3 * season))
    gauged *= rng.lognormal(0, 0.1, days)
    gauged[7::29] = np.nan
    bounds = {
        "threshold": (-2.0, 2.0),
        "melt_rate": (1.0, 6.0),
        "capacity": (80.0, 450.0),
        "shape": (1.0, 5.0),
        "wilting": (0.4, 1.0),
        "percolation": (0.2, 4.0),
        "spill": (5.0, 60.0),
        "k_flood": (0.1, 0.5),
        "k_upper": (0.03, 0.3),
        "k_lower": (0.002, 0.08),
    }
    parameters = {name: rng.uniform(low, high, sets) for name, (low, high) in bounds.items()}
    return rain, air, demand, gauged, parameters, days // 10


def ozone_isopleths(levels: int, minutes: float) -> Arguments:
    return np.linspace(0.02, 0.2, levels), np.linspace(0.1, 1.0, levels), minutes


def sovereign_default(states: int, points: int, max_iter: int) -> Arguments:
    return np.linspace(-0.45, 0.45, points), states, 2.0, 1e-7, max_iter


def grid_contingencies(buses: int, outages: int) -> Arguments:
    rng = _rng()
    places = rng.random((buses, 2))
    triangles = spatial.Delaunay(places).simplices
    sides = np.concatenate([triangles[:, :2], triangles[:, 1:], triangles[:, ::2]])
    ends = np.unique(np.sort(sides, axis=1), axis=0).astype(np.int64)
    length = np.linalg.norm(places[ends[:, 0]] - places[ends[:, 1]], axis=1) * np.sqrt(buses)
    regulated = np.arange(buses) % 6 == 0
    load = rng.uniform(0.1, 0.5, buses) * ~regulated
    generation = rng.uniform(0.5, 1.5, buses) * regulated
    injection = 1.005 * generation * load.sum() / generation.sum() - load * (1 + 0.3j)
    return ends, (0.004 + 0.04j) * (0.3 + length), injection, regulated, outages


def tower_fatigue(states: int, samples: int) -> Arguments:
    height = np.linspace(0.5, 7.0, states)
    share = height * np.exp(-((height / 2) ** 1.5))
    return np.column_stack([height, 3.5 + 3 * np.sqrt(height), share / share.sum()]), samples, 0.25


def neighbour_joining(species: int, sites: int) -> Arguments:
    rng = _rng()
    lineages = [rng.integers(0, 4, sites)]
    while len(lineages) < species:
        parent = lineages.pop(rng.integers(len(lineages)))
        for rate in rng.uniform(0.004, 0.02, 2):
            change = rng.choice([1, 2, 2, 2, 2, 3], sites) * (rng.random(sites) < rate)
            lineages.append((parent + change) % 4)
    alignment = np.frombuffer(b"ACGT", dtype=np.uint8)[np.array(lineages)]
    alignment[rng.random(alignment.shape) < 0.02] = ord("-")
    return (alignment,)
