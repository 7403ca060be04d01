"""Each function here builds the positional arguments of the program of the same name.

Every call builds fresh arrays from a fixed seed.
"""

import numpy as np
from scipy import ndimage

Arguments = tuple[object, ...]


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _hills(rng: np.random.Generator, n: int, width: float) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal((n, n)), width * n, mode="wrap")
    return field / field.std()


def glacier_growth(n: int, periods: int, interval: float) -> Arguments:
    y, x = np.mgrid[:n, :n] / (n - 1) - 0.5
    massif = np.exp(-(x**2 + y**2) / 0.35**2)
    bed = 1000 + massif * (1800 + 150 * _hills(_rng(), n, 0.03))
    snowlines = 2200 + 150 * np.cos(np.linspace(0, 2 * np.pi, periods))
    return bed, snowlines, 50_000 / n, interval


def river_erosion(n: int, steps: int) -> Arguments:
    rng = _rng()
    arch = np.sin(np.linspace(0, np.pi, n))
    height = np.outer(arch, arch) * (200 + 10 * _hills(rng, n, 0.04)) + rng.random((n, n))
    return height, 100.0, 10_000.0, steps


def neuron_firing(cells: int, strongest: float, steps: int) -> Arguments:
    rng = _rng()
    return rng.uniform(0, strongest, cells), rng.normal(120, 6, cells), 0.02, steps


def laser_weld(nz: int, ny: int, nx: int, power: float, steps: int) -> Arguments:
    return (nz, ny, nx), power, 0.1, 1e-4, 8e-5, steps


def beam_layout(ny: int, nx: int, max_iter: int) -> Arguments:
    return ny, nx, 0.5, max_iter


def aircraft_track(echoes: int) -> Arguments:
    rng = _rng()
    dt, spread = 0.5, np.array([30.0, 2e-3])
    t = dt * np.arange(echoes)
    x = 8000 + 30_000 * np.cos(t / 200) + 2000 * np.sin(t / 47)
    y = 20_000 * np.sin(t / 200) + 1500 * np.cos(t / 61)
    errors = spread * rng.standard_normal((echoes, 2))
    errors[13::50] *= 40
    return np.column_stack([np.hypot(x, y), np.arctan2(y, x)]) + errors, np.diag(spread**2), dt


def photo_inpainting(n: int, iterations: int) -> Arguments:
    rng = _rng()
    regions = np.digitize(_hills(rng, n, 0.05), [-1.2, -0.5, 0, 0.5, 1.2])
    photo = rng.uniform(0.1, 0.9, (6, 3))[regions] + 0.05 * rng.standard_normal((n, n, 3))
    known = (np.abs(_hills(rng, n, 0.04)) > 0.15) & (rng.random((n, n)) > 0.2)
    return (photo * known[:, :, None]).astype(np.float32), known, 12.0, iterations


def optimal_transport(n: int, m: int, max_iter: int) -> Arguments:
    rng = _rng()
    source = 0.5 + 0.15 * rng.standard_normal((n, 3))
    target = rng.uniform(0.2, 0.8, (5, 3))[np.arange(m) % 5] + 0.08 * rng.standard_normal((m, 3))
    return source, target, 0.005, 1e-6, max_iter


def tomography(bins: int, views: int) -> Arguments:
    rng = _rng()
    angles = np.linspace(0, np.pi, views, endpoint=False)
    detector = np.linspace(-1, 1, bins)
    inclusions = rng.uniform([-0.5, -0.5, 0.03, -0.4], [0.5, 0.5, 0.15, 1.5], (12, 4))
    depth = np.zeros((views, bins))
    for x, y, radius, density in [(0, 0, 0.9, 1.0), *inclusions]:
        offset = detector - (x * np.cos(angles) + y * np.sin(angles))[:, None]
        depth += 2 * density * np.sqrt(np.maximum(radius**2 - offset**2, 0))
    return rng.poisson(1e5 * rng.normal(1, 0.005, bins) * np.exp(-depth)), 1e5, angles


def reinsurance_losses(lines: int, years: int) -> Arguments:
    rng = _rng()
    frequency, severity = rng.uniform(2, 30, lines), rng.uniform([10, 0.8], [12, 1.6], (lines, 2))
    return frequency, severity, 5e5, 2e6, years
