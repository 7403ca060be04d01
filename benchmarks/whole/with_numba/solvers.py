"""These are the iterative solvers as Numba loops."""

import numpy as np
from numba import prange
from numpy import ndarray

from benchmarks.whole.numba_tools import around, dot, inlined, parallel, serial


@parallel
def _jacobi(new: ndarray, phi: ndarray, electrode: ndarray, tol: float) -> int:
    """Sweep the inner cells once, and return how many changed by more than the tolerance."""
    moving = 0
    for y in prange(phi.shape[0] - 2):
        count = 0
        for x in range(phi.shape[1] - 2):
            old, mean = phi[y + 1, x + 1], 0.25 * around(phi, y, x)
            value = old if electrode[y + 1, x + 1] else mean
            new[y + 1, x + 1] = value
            count += abs(value - old) > tol
        moving += count
    return moving


@serial
def _relax(phi: ndarray, electrode: ndarray, tol: float, max_sweeps: int) -> tuple[ndarray, int]:
    new, sweeps, moving = phi.copy(), 0, 1
    while moving and sweeps < max_sweeps:
        moving = _jacobi(new, phi, electrode, tol)
        phi, new = new, phi
        sweeps += 1
    return phi, sweeps


def capacitor_potential(
    voltage: ndarray, electrode: ndarray, tol: float, max_sweeps: int
) -> tuple[ndarray, ndarray, int]:
    """Relax the potential around fixed electrodes by Jacobi's method, and take its field."""
    phi, sweeps = _relax(voltage.copy(), electrode, tol, max_sweeps)
    ey, ex = np.gradient(-phi)
    return phi, np.hypot(ex, ey), sweeps


@parallel
def _apply(ap: ndarray, p: ndarray, diffusion: float) -> float:
    """Apply the operator to `p`, which has a border of zeros, and return `p` times the result."""
    total = 0.0
    for i in prange(ap.shape[0]):
        for j in range(ap.shape[1]):
            ap[i, j] = p[i + 1, j + 1] + diffusion * (4 * p[i + 1, j + 1] - around(p, i, j))
        total += dot(p[i + 1, 1:-1], ap[i])
    return total


@parallel
def _descend(x: ndarray, r: ndarray, p: ndarray, ap: ndarray, alpha: float) -> float:
    total = 0.0
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            x[i, j] += alpha * p[i + 1, j + 1]
            r[i, j] -= alpha * ap[i, j]
        total += dot(r[i], r[i])
    return total


@parallel
def _turn(p: ndarray, r: ndarray, beta: float) -> None:
    for i in prange(r.shape[0]):
        for j in range(r.shape[1]):
            p[i + 1, j + 1] = r[i, j] + beta * p[i + 1, j + 1]


def conjugate_gradient(
    heat: ndarray, diffusion: float, tol: float, max_iter: int
) -> tuple[ndarray, list[float]]:
    """Take one long implicit step of the heat equation without forming its matrix."""
    x, r, p, ap = np.zeros_like(heat), heat.copy(), np.pad(heat, 1), np.empty_like(heat)
    rr = np.sum(r * r)
    residuals = [np.sqrt(rr)]
    for _ in range(max_iter):
        rr_new = _descend(x, r, p, ap, rr / _apply(ap, p, diffusion))
        residuals.append(np.sqrt(rr_new))
        if residuals[-1] < tol * residuals[0]:
            break
        _turn(p, r, rr_new / rr)
        rr = rr_new
    return x, residuals


@inlined
def _residual_at(u: ndarray, f: ndarray, y: int, x: int, h: float) -> float:
    return f[y + 1, x + 1] + (around(u, y, x) - 4 * u[y + 1, x + 1]) * (1 / (h * h))


@parallel
def _residual(r: ndarray, u: ndarray, f: ndarray, h: float) -> float:
    """Fill the inner cells of `r`, and return its norm."""
    total = 0.0
    for y in prange(len(u) - 2):
        for x in range(len(u) - 2):
            r[y + 1, x + 1] = _residual_at(u, f, y, x, h)
        total += dot(r[y + 1], r[y + 1])
    return np.sqrt(total)


@parallel
def _smooth(new: ndarray, u: ndarray, f: ndarray, h: float) -> None:
    for y in prange(len(u) - 2):
        for x in range(len(u) - 2):
            new[y + 1, x + 1] = u[y + 1, x + 1] + 0.2 * h * h * _residual_at(u, f, y, x, h)


@inlined
def _weighted(row: ndarray, x: int) -> float:
    return 0.25 * row[2 * x + 1] + 0.5 * row[2 * x + 2] + 0.25 * row[2 * x + 3]


@parallel
def _restrict(coarse: ndarray, fine: ndarray) -> None:
    for y in prange(len(coarse) - 2):
        above, row, below = fine[2 * y + 1], fine[2 * y + 2], fine[2 * y + 3]
        for x in range(len(coarse) - 2):
            sides = _weighted(above, x) + _weighted(below, x)
            coarse[y + 1, x + 1] = 0.25 * sides + 0.5 * _weighted(row, x)


@parallel
def _add_prolonged(fine: ndarray, coarse: ndarray) -> None:
    for y in prange(len(fine) - 1):
        row, above, below = fine[y], coarse[y // 2], coarse[(y + 1) // 2]
        for x in range(len(coarse) - 1):
            left, right = above[x] + below[x], above[x + 1] + below[x + 1]
            row[2 * x] += 0.5 * left
            row[2 * x + 1] += 0.25 * (left + right)


def _v_cycle(levels: list[tuple[ndarray, ndarray, ndarray]], h: float) -> None:
    (u, f, spare), *coarser = levels
    _smooth(spare, u, f, h)
    _smooth(u, spare, f, h)
    if coarser:
        correction, source, _ = coarser[0]
        _residual(spare, u, f, h)
        _restrict(source, spare)
        correction.fill(0.0)
        _v_cycle(coarser, 2 * h)
        _add_prolonged(u, correction)
    _smooth(spare, u, f, h)
    _smooth(u, spare, f, h)


def multigrid(f: ndarray, tol: float, max_cycles: int) -> tuple[ndarray, ndarray]:
    """Solve Poisson's equation by V-cycles on a square whose side is a power of two plus one."""
    n, h = len(f), 1.0 / (len(f) - 1)
    u, spare = np.zeros((n, n)), np.zeros((n, n))
    levels = [(u, f, spare)]
    while n > 3:
        n = n // 2 + 1
        levels.append(tuple(np.zeros((3, n, n))))
    history = [_residual(spare, u, f, h)]
    while history[-1] > tol * history[0] and len(history) <= max_cycles:
        _v_cycle(levels, h)
        history.append(_residual(spare, u, f, h))
    return u, np.asarray(history)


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
