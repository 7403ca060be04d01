"""These are the second set's array programs as Numba loops, with the same arguments and results."""

import numpy as np
from numba import prange
from numpy import float32, ndarray

from benchmarks.whole.numba_tools import dot, inlined, largest, parallel, repeat_border, serial
from benchmarks.whole.second.engineering import (
    AMBIENT,
    BEAM_RADIUS,
    CONVECTION,
    HEAT_CAPACITY,
    LATENT_HEAT,
    MELTING_POINT,
    RADIATION,
)
from benchmarks.whole.second.nature import ICE_SOFTNESS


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


@parallel
def _ascend(py: ndarray, px: ndarray, ahead: ndarray, scale: ndarray, sigma: float32) -> None:
    """Step the dual fields. They and `ahead` have a plane with a border for each colour."""
    ny, nx = scale.shape
    for y in prange(ny):
        for x in range(nx):
            scale[y, x] = 0
        for c in range(len(ahead)):
            for x in range(nx):
                here = ahead[c, y + 1, x + 1]
                down = py[c, y + 1, x + 1] + sigma * (ahead[c, y + 2, x + 1] - here)
                right = px[c, y + 1, x + 1] + sigma * (ahead[c, y + 1, x + 2] - here)
                py[c, y + 1, x + 1], px[c, y + 1, x + 1] = down, right
                scale[y, x] += down * down + right * right
        for x in range(nx):
            scale[y, x] = float32(1) / max(float32(1), np.sqrt(scale[y, x]))
        for c in range(len(ahead)):
            for x in range(nx):
                py[c, y + 1, x + 1] *= scale[y, x]
                px[c, y + 1, x + 1] *= scale[y, x]


@parallel
def _descend(
    u: ndarray,
    ahead: ndarray,
    py: ndarray,
    px: ndarray,
    photo: ndarray,
    pull: ndarray,
    tau: float32,
) -> None:
    colours, ny, nx = u.shape
    for y in prange(ny):
        for c in range(colours):
            for x in range(nx):
                leaving = py[c, y + 1, x + 1] + px[c, y + 1, x + 1]
                divergence = leaving - py[c, y, x + 1] - px[c, y + 1, x]
                previous, weight = u[c, y, x], pull[y, x]
                new = (previous + tau * divergence + weight * photo[c, y, x]) / (
                    float32(1) + weight
                )
                u[c, y, x], ahead[c, y + 1, x + 1] = new, float32(2) * new - previous
            ahead[c, y + 1, nx + 1] = ahead[c, y + 1, nx]
    for c in range(colours):
        for x in range(nx):
            ahead[c, ny + 1, x + 1] = ahead[c, ny, x + 1]


@parallel
def _variation(u: ndarray, squares: ndarray) -> float:
    colours, ny, nx = u.shape
    total = 0.0
    for y in prange(ny):
        below = min(np.int64(y) + 1, ny - 1)
        for x in range(nx):
            squares[y, x] = 0
        for c in range(colours):
            for x in range(nx):
                squares[y, x] += (u[c, below, x] - u[c, y, x]) ** 2
            for x in range(nx - 1):
                squares[y, x] += (u[c, y, x + 1] - u[c, y, x]) ** 2
        for x in range(nx):
            total += np.sqrt(squares[y, x])
    return total / (ny * nx)


def photo_inpainting(
    photo: ndarray, known: ndarray, fidelity: float, iterations: int
) -> tuple[ndarray, list[float]]:
    """Fill the holes of a noisy colour photograph by total variation, in single precision."""
    tau, sigma = 0.05, 2.4
    photo = np.ascontiguousarray(np.moveaxis(photo, 2, 0))
    pull = tau * fidelity * known.astype(float32)
    u = np.where(known, photo, float32(0.5))
    ahead = np.pad(u, ((0, 0), (1, 1), (1, 1)), mode="edge")
    py, px, scratch = np.zeros_like(ahead), np.zeros_like(ahead), np.empty_like(pull)
    variation = []
    for iteration in range(1, iterations + 1):
        _ascend(py, px, ahead, scratch, float32(sigma))
        _descend(u, ahead, py, px, photo, pull, float32(tau))
        if iteration % 10 == 0:
            variation.append(_variation(u, scratch))
    return np.ascontiguousarray(np.moveaxis(u, 0, 2)), variation


@parallel
def _update_potential(own: ndarray, cost: ndarray, other: ndarray, blur: float) -> None:
    n, m = cost.shape
    sharpness = 1 / blur
    for i in prange(n):
        least, total = np.inf, 0.0
        for j in range(m):
            least = min(least, cost[i, j] - other[j])
        for j in range(m):
            total += np.exp((least - (cost[i, j] - other[j])) * sharpness)
        own[i] = least - blur * np.log(total / m)


@parallel
def _distances(cost: ndarray, source: ndarray, target: ndarray) -> None:
    for i in prange(len(source)):
        for j in range(len(target)):
            total = 0.0
            for axis in range(source.shape[1]):
                total += (source[i, axis] - target[j, axis]) ** 2
            cost[i, j] = total


@parallel
def _plan(plan: ndarray, cost: ndarray, f: ndarray, g: ndarray, blur: float) -> float:
    """Fill in the plan, and return what it costs."""
    total = 0.0
    for i in prange(len(f)):
        for j in range(len(g)):
            plan[i, j] = np.exp((f[i] + g[j] - cost[i, j]) / blur) / cost.size
        total += dot(plan[i], cost[i])
    return total


def optimal_transport(
    source: ndarray, target: ndarray, blur: float, tolerance: float, max_iter: int
) -> tuple[ndarray, float, int]:
    """Carry one cloud of points onto another by Sinkhorn's iteration on the potentials."""
    n, m = len(source), len(target)
    cost, plan, f, g = np.empty((n, m)), np.empty((n, m)), np.zeros(n), np.zeros(m)
    _distances(cost, source, target)
    transposed = cost.T.copy()
    iterations, error = 0, np.inf
    while error > tolerance and iterations < max_iter:
        previous = f.copy()
        _update_potential(f, cost, g, blur)
        _update_potential(g, transposed, f, blur)
        error = np.abs(f - previous).max() / blur
        iterations += 1
    total = _plan(plan, cost, f, g, blur)
    return plan @ target / plan.sum(axis=1, keepdims=True), total, iterations
