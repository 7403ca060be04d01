"""These programs eliminate and factorise by hand, on slices that change each turn."""

import numpy as np
import scipy.linalg


def gaussian_elimination(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, float]:
    """Solve for several right-hand sides with partial pivoting, and give log |det a| too."""
    a = np.array(a, dtype=float)
    b = np.array(b, dtype=float)
    n = len(a)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            a[[k, pivot]] = a[[pivot, k]]
            b[[k, pivot]] = b[[pivot, k]]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= np.outer(factors, b[k])

    x = np.zeros_like(b)
    for k in range(n - 1, -1, -1):
        x[k] = (b[k] - a[k, k + 1 :] @ x[k + 1 :]) / a[k, k]
    return x, np.log(np.abs(np.diag(a))).sum()


def _cholesky(a: np.ndarray) -> np.ndarray:
    lower = np.zeros_like(a)
    for j in range(len(a)):
        lower[j, j] = np.sqrt(a[j, j] - np.dot(lower[j, :j], lower[j, :j]))
        lower[j + 1 :, j] = (a[j + 1 :, j] - lower[j + 1 :, :j] @ lower[j, :j]) / lower[j, j]
    return lower


def _kernel(a: np.ndarray, b: np.ndarray, length: float) -> np.ndarray:
    squared = np.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1)
    return np.exp(-0.5 * squared / length**2)


def gaussian_process(
    x: np.ndarray, y: np.ndarray, query: np.ndarray, length: float, noise: float
) -> dict[str, np.ndarray]:
    """Predict a surface and its uncertainty from noisy samples."""
    n = len(x)
    lower = _cholesky(_kernel(x, x, length) + noise**2 * np.eye(n))
    z = scipy.linalg.solve_triangular(lower, y, lower=True)
    v = scipy.linalg.solve_triangular(lower, _kernel(x, query, length), lower=True)
    evidence = -0.5 * z @ z - np.log(np.diag(lower)).sum() - 0.5 * n * np.log(2 * np.pi)
    return {"mean": v.T @ z, "std": np.sqrt(1 - np.sum(v**2, axis=0)), "evidence": evidence}


def gram_schmidt_fit(a: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a linear model by the modified Gram-Schmidt factorisation, and give the residuals."""
    m, n = a.shape
    work = a.copy()
    q = np.empty((m, n))
    r = np.zeros((n, n))
    for k in range(n):
        r[k, k] = np.linalg.norm(work[:, k])
        q[:, k] = work[:, k] / r[k, k]
        r[k, k + 1 :] = q[:, k] @ work[:, k + 1 :]
        work[:, k + 1 :] -= q[:, k, None] * r[k, k + 1 :]

    qty = q.T @ y
    coefficients = np.zeros(n)
    for k in reversed(range(n)):
        coefficients[k] = (qty[k] - r[k, k + 1 :] @ coefficients[k + 1 :]) / r[k, k]
    return coefficients, y - a @ coefficients


def _thomas(below: np.ndarray, main: np.ndarray, above: np.ndarray, d: np.ndarray) -> np.ndarray:
    n = len(d)
    c = np.empty(n)
    x = np.empty(n)
    c[0] = above[0] / main[0]
    x[0] = d[0] / main[0]
    for i in range(1, n):
        pivot = main[i] - below[i] * c[i - 1]
        c[i] = above[i] / pivot
        x[i] = (d[i] - below[i] * x[i - 1]) / pivot
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


def american_put(
    nodes: int, steps: int, strike: float, rate: float, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Price a one-year American put by Crank-Nicolson steps and the Thomas algorithm."""
    dt = 1.0 / steps
    spot = np.linspace(0.0, 3 * strike, nodes + 1)
    payoff = np.maximum(strike - spot, 0.0)
    j = np.arange(1, nodes)
    a = 0.25 * dt * (sigma**2 * j**2 - rate * j)
    b = -0.5 * dt * (sigma**2 * j**2 + rate)
    c = 0.25 * dt * (sigma**2 * j**2 + rate * j)

    value = payoff.copy()
    for _ in range(steps):
        rhs = a * value[:-2] + (1 + b) * value[1:-1] + c * value[2:]
        rhs[0] += a[0] * strike
        value[1:-1] = np.maximum(_thomas(-a, 1 - b, -c, rhs), payoff[1:-1])
    return spot, value
