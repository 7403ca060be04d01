"""These programs iterate until the answer is good enough."""

import numpy as np


def capacitor_potential(
    voltage: np.ndarray, electrode: np.ndarray, tol: float, max_sweeps: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Relax the potential around fixed electrodes by Jacobi's method, and take its field."""
    phi = voltage.copy()
    change = np.inf
    sweeps = 0
    while change > tol and sweeps < max_sweeps:
        new = np.zeros(phi.shape)
        new[1:-1, 1:-1] = 0.25 * (phi[2:, 1:-1] + phi[:-2, 1:-1] + phi[1:-1, 2:] + phi[1:-1, :-2])
        new = np.where(electrode, voltage, new)
        change = np.abs(new - phi).max()
        phi = new
        sweeps += 1
    ey, ex = np.gradient(-phi)
    return phi, np.hypot(ex, ey), sweeps


def conjugate_gradient(
    heat: np.ndarray, diffusion: float, tol: float, max_iter: int
) -> tuple[np.ndarray, list[float]]:
    """Take one long implicit step of the heat equation without forming its matrix."""

    def apply(x: np.ndarray) -> np.ndarray:
        g = np.pad(x, 1)
        return x + diffusion * (4 * x - g[2:, 1:-1] - g[:-2, 1:-1] - g[1:-1, 2:] - g[1:-1, :-2])

    x = np.zeros_like(heat)
    r = heat - apply(x)
    p = r.copy()
    rr = np.sum(r * r)
    residuals = [np.sqrt(rr)]
    for _ in range(max_iter):
        ap = apply(p)
        alpha = rr / np.sum(p * ap)
        x += alpha * p
        r -= alpha * ap
        rr_new = np.sum(r * r)
        residuals.append(np.sqrt(rr_new))
        if residuals[-1] < tol * residuals[0]:
            break
        p = r + rr_new / rr * p
        rr = rr_new
    return x, residuals


def _residual(u: np.ndarray, f: np.ndarray, h: float) -> np.ndarray:
    r = np.zeros_like(u)
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    r[1:-1, 1:-1] = f[1:-1, 1:-1] + (around - 4 * u[1:-1, 1:-1]) / h**2
    return r


def _smooth(u: np.ndarray, f: np.ndarray, h: float) -> np.ndarray:
    for _ in range(2):
        u = u + 0.2 * h**2 * _residual(u, f, h)
    return u


def _restrict(fine: np.ndarray) -> np.ndarray:
    n = fine.shape[0] // 2 + 1
    rows = 0.25 * fine[1:-2:2] + 0.5 * fine[2:-1:2] + 0.25 * fine[3::2]
    coarse = np.zeros((n, n))
    coarse[1:-1, 1:-1] = 0.25 * rows[:, 1:-2:2] + 0.5 * rows[:, 2:-1:2] + 0.25 * rows[:, 3::2]
    return coarse


def _prolong(coarse: np.ndarray) -> np.ndarray:
    n = 2 * coarse.shape[0] - 1
    fine = np.empty((n, n))
    fine[::2, ::2] = coarse
    fine[1::2, ::2] = 0.5 * (coarse[:-1] + coarse[1:])
    fine[:, 1::2] = 0.5 * (fine[:, :-2:2] + fine[:, 2::2])
    return fine


def _v_cycle(u: np.ndarray, f: np.ndarray, h: float) -> np.ndarray:
    u = _smooth(u, f, h)
    if u.shape[0] > 3:
        coarse = _restrict(_residual(u, f, h))
        u = u + _prolong(_v_cycle(np.zeros_like(coarse), coarse, 2 * h))
    return _smooth(u, f, h)


def multigrid(f: np.ndarray, tol: float, max_cycles: int) -> tuple[np.ndarray, np.ndarray]:
    """Solve Poisson's equation by V-cycles on a square whose side is a power of two plus one."""
    h = 1.0 / (f.shape[0] - 1)
    u = np.zeros(f.shape)
    history = [np.linalg.norm(_residual(u, f, h))]
    while history[-1] > tol * history[0] and len(history) <= max_cycles:
        u = _v_cycle(u, f, h)
        history.append(np.linalg.norm(_residual(u, f, h)))
    return u, np.asarray(history)


def pagerank(
    source: np.ndarray, target: np.ndarray, pages: int, tol: float, max_iter: int
) -> np.ndarray:
    """Rank the pages of a graph that is given as a list of links."""
    damping = 0.85
    degree = np.bincount(source, minlength=pages)
    dangling = degree == 0
    rank = np.full(pages, 1.0 / pages)
    for _ in range(max_iter):
        share = rank / np.maximum(degree, 1)
        inflow = np.bincount(target, weights=share[source], minlength=pages)
        new = damping * (inflow + rank[dangling].sum() / pages) + (1 - damping) / pages
        error = np.abs(new - rank).sum()
        rank = new
        if error < tol:
            break
    return rank


def _soft_minimum(values: np.ndarray, blur: float, axis: int) -> np.ndarray:
    least = values.min(axis=axis, keepdims=True)
    return least.squeeze(axis) - blur * np.log(np.exp((least - values) / blur).sum(axis=axis))


def optimal_transport(
    source: np.ndarray, target: np.ndarray, blur: float, tolerance: float, max_iter: int
) -> tuple[np.ndarray, float, int]:
    """Carry one cloud of points onto another by Sinkhorn's iteration on the potentials."""
    n, m = len(source), len(target)
    cost = np.sum((source[:, None, :] - target[None, :, :]) ** 2, axis=-1)
    f, g = np.zeros(n), np.zeros(m)
    iterations, error = 0, np.inf
    while error > tolerance and iterations < max_iter:
        previous = f
        f = _soft_minimum(cost - g[None, :], blur, axis=1) + blur * np.log(m)
        g = _soft_minimum(cost - f[:, None], blur, axis=0) + blur * np.log(n)
        error = np.abs(f - previous).max() / blur
        iterations += 1
    plan = np.exp((f[:, None] + g[None, :] - cost) / blur) / (n * m)
    moved = plan @ target / plan.sum(axis=1, keepdims=True)
    return moved, float(np.sum(plan * cost)), iterations
