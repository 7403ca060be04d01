"""Each function here builds the positional arguments of the program of the same name.

Every call builds fresh arrays from a fixed seed.
"""

import numpy as np
from scipy import ndimage

Arguments = tuple[object, ...]


def _rng() -> np.random.Generator:
    return np.random.default_rng(0)


def _square(n: int) -> tuple[np.ndarray, np.ndarray]:
    y, x = np.mgrid[:n, :n] / n
    return x, y


def _bump(n: int, x0: float, y0: float, radius: float) -> np.ndarray:
    x, y = _square(n)
    return np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / radius**2)


def _texture(n: int, sigma: float) -> np.ndarray:
    field = ndimage.gaussian_filter(_rng().standard_normal((n, n)), sigma, mode="wrap")
    return field / field.std()


def cavity_flow(n: int, steps: int, sweeps: int) -> Arguments:
    return n, steps, sweeps, 0.01


def shallow_water(n: int, t_end: float) -> Arguments:
    return 1 + 0.4 * _bump(n, 0.37, 0.55, 0.1), 100.0 / n, t_end


def shock_tube(cells: int, t_end: float) -> Arguments:
    return cells, t_end, 0.8


def lattice_boltzmann(ny: int, nx: int, steps: int) -> Arguments:
    y, x = np.mgrid[:ny, :nx]
    solid = (y == 0) | (y == ny - 1)
    for x0, y0 in _rng().uniform(0.15, 0.85, (6, 2)):
        solid |= np.hypot(x - x0 * nx, y - y0 * ny) < 0.08 * ny
    return solid, 0.8, 1e-5, steps


def gray_scott(n: int, steps: int) -> Arguments:
    return n, steps, 0.055, 0.062


def maxwell_cavity(n: int, steps: int) -> Arguments:
    x, y = _square(n)
    return np.where(np.hypot(x - 0.6, y - 0.45) < 0.15, 2.25, 1.0), steps


def seismic_shot(nz: int, nx: int, steps: int) -> Arguments:
    z, x = np.mgrid[:nz, :nx]
    layer = np.floor(4 * z / nz + 0.3 * np.sin(6 * x / nx)).clip(0, 3)
    dt = 0.001
    phase = (np.pi * 15 * (dt * np.arange(steps) - 0.06)) ** 2
    ricker = (1 - 2 * phase) * np.exp(-phase)
    return (1500 + 600 * layer).astype(np.float32), ricker.astype(np.float32), 10.0, dt


def regional_epidemic(towns: int, steps: int) -> Arguments:
    rng = _rng()
    population = rng.integers(2_000, 200_000, towns)
    infected = 10.0 * (rng.random(towns) < 0.05)
    return population, infected, rng.uniform(0.2, 0.4, towns), 0.1, steps


def capacitor_potential(n: int, max_sweeps: int) -> Arguments:
    voltage = np.zeros((n, n))
    voltage[2 * n // 5, n // 4 : 3 * n // 4] = 1.0
    voltage[3 * n // 5, n // 3 : 2 * n // 3] = -1.0
    return voltage, voltage != 0, 1e-6, max_sweeps


def conjugate_gradient(n: int, max_iter: int) -> Arguments:
    return _rng().random((n, n)) + 5 * _bump(n, 0.3, 0.6, 0.1), 400.0, 1e-8, max_iter


def multigrid(levels: int, max_cycles: int) -> Arguments:
    return _texture(2**levels + 1, 4.0), 1e-8, max_cycles


def pagerank(pages: int, max_iter: int) -> Arguments:
    rng = _rng()
    source = rng.integers(0, pages, 5 * pages)
    nearby = (source + rng.integers(-20, 21, source.size)) % pages
    popular = (pages * rng.random(source.size) ** 3).astype(int)
    target = np.where(rng.random(source.size) < 0.9, nearby, popular)
    return source, target, pages, 1e-9, max_iter


def gaussian_elimination(n: int, sides: int) -> Arguments:
    rng = _rng()
    return rng.standard_normal((n, n)), rng.standard_normal((n, sides))


def gaussian_process(samples: int, queries: int) -> Arguments:
    rng = _rng()
    x = rng.uniform(-3, 3, (samples, 2))
    y = np.sin(2 * x[:, 0]) * np.cos(x[:, 1]) + 0.1 * rng.standard_normal(samples)
    return x, y, rng.uniform(-3, 3, (queries, 2)), 0.7, 0.1


def gram_schmidt_fit(rows: int, columns: int) -> Arguments:
    rng = _rng()
    a = rng.standard_normal((rows, columns))
    return a, a @ rng.standard_normal(columns) + rng.standard_normal(rows)


def american_put(nodes: int, steps: int) -> Arguments:
    return nodes, steps, 100.0, 0.05, 0.25


def vortex_merger(n: int, steps: int) -> Arguments:
    vorticity = 4 * _bump(n, 0.39, 0.5, 0.09) + 3.5 * _bump(n, 0.61, 0.52, 0.09)
    return vorticity - vorticity.mean(), 2e-3, 0.005, steps


def quantum_tunnelling(points: int, steps: int) -> Arguments:
    x = np.linspace(-200, 200, points, endpoint=False)
    return x, 2.1 * np.exp(-(x**2)), 2.0, 0.008, steps


def mandelbrot(width: int, height: int, max_iter: int) -> Arguments:
    return width, height, max_iter


def welch_coherence(channels: int, samples: int, segment: int) -> Arguments:
    rng = _rng()
    rate = 1000.0
    phase = 2 * np.pi * 40 * np.arange(samples) / rate + rng.uniform(0, 6, (channels, 1))
    shared = rng.standard_normal(samples)
    return np.sin(phase) + shared + rng.standard_normal((channels, samples)), rate, segment


def star_cluster(stars: int, steps: int) -> Arguments:
    rng = _rng()
    position = rng.standard_normal((stars, 3))
    velocity = 0.3 * rng.standard_normal((stars, 3))
    return position, velocity, rng.uniform(0.5, 1.5, stars) / stars, 0.005, steps


def landau_damping(particles: int, steps: int) -> Arguments:
    length = 4 * np.pi
    even = (np.arange(particles) + 0.5) * length / particles
    return even + 0.2 * np.sin(0.5 * even), _rng().standard_normal(particles), length, 64, steps


def smoke_plume(particles: int, steps: int) -> Arguments:
    mouths = np.array([[0.0, -250.0, 60.0], [300.0, 0.0, 10.0], [100.0, 350.0, 120.0]])
    return mouths[_rng().integers(0, 3, particles)], 2.0, steps


def principal_components(rows: int, columns: int) -> Arguments:
    rng = _rng()
    factors = rng.standard_normal((rows, 8)) * 0.8 ** np.arange(8)
    return factors @ rng.standard_normal((8, columns)) + rng.standard_normal((rows, columns)), 8


def series_features(count: int, samples: int) -> Arguments:
    rng = _rng()
    waves = np.sin(rng.uniform(0.02, 0.3, (count, 1)) * np.arange(samples))
    recordings = rng.uniform(0.5, 3, (count, 1)) * waves + rng.standard_normal((count, samples))
    recordings[rng.random((count, samples)) < 0.02] = np.nan
    return (recordings,)


def bootstrap_gini(households: int, resamples: int) -> Arguments:
    return _rng().lognormal(10.5, 0.7, households), resamples


def time_warping(n: int, m: int) -> Arguments:
    rng = _rng()
    a = np.sin(20 * np.linspace(0, 1, n)) + 0.1 * rng.standard_normal(n)
    b = np.sin(20 * np.linspace(0, 1, m) ** 1.4) + 0.1 * rng.standard_normal(m)
    return a, b


def _blobs(rows: int, columns: int, groups: int, spread: float) -> tuple[np.ndarray, np.ndarray]:
    rng = _rng()
    labels = rng.integers(0, groups, rows)
    centres = spread * rng.standard_normal((groups, columns))
    return centres[labels] + rng.standard_normal((rows, columns)), labels


def k_means(points: int, k: int, max_iter: int) -> Arguments:
    return _blobs(points, 8, k, 1.5)[0], k, max_iter


def train_classifier(rows: int, epochs: int) -> Arguments:
    return *_blobs(rows, 64, 10, 0.3), 10, epochs, 128


def convolutional_network(count: int, side: int, size: int) -> Arguments:
    rng = _rng()
    images = rng.integers(0, 256, (count, side, side, 3), dtype=np.uint8)
    left = ((side - size + 1) // 2 - size + 1) // 2
    shapes = [(size, size, 3, 16), (size, size, 16, 32), (left * left * 32, 10)]
    weights = [rng.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape) for shape in shapes]
    return images, *(w.astype(np.float32) for w in weights)


def richardson_lucy(n: int, iterations: int) -> Arguments:
    blurred = ndimage.gaussian_filter(50 * np.exp(_texture(n, 2.0)), 2.5, mode="wrap")
    photons = _rng().poisson(blurred + 10).astype(float)
    return photons, _bump(n, 0.5, 0.5, 2.5 * np.sqrt(2) / n), iterations


def optical_flow(n: int, iterations: int) -> Arguments:
    before = _texture(n, 4.0).astype(np.float32)
    return before, ndimage.shift(before, (0.4, -0.7), mode="grid-wrap"), 0.5, iterations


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
