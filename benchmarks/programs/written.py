"""The programs, in plain NumPy. Ours is `sk.jit` of each as it stands."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def jacobi_1d(start: Any, *, steps: int) -> Any:
    a, b = start.copy(), start.copy()
    for _ in range(steps // 2):
        b[1:-1] = 0.33333 * (a[:-2] + a[1:-1] + a[2:])
        a[1:-1] = 0.33333 * (b[:-2] + b[1:-1] + b[2:])
    return a


def poisson_2d(start: Any, source: Any, *, steps: int) -> Any:
    u = start.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] = (around - 0.01 * source[1:-1, 1:-1]) * 0.25
    return u


def heat_3d(start: Any, *, steps: int) -> Any:
    u = start.copy()
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        u[1:-1, 1:-1, 1:-1] = centre + 0.125 * (
            (u[2:, 1:-1, 1:-1] - 2 * centre + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] - 2 * centre + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] - 2 * centre + u[1:-1, 1:-1, :-2])
        )
    return u


def yee_grid(ex: Any, ey: Any, hz: Any, pulse: Any) -> Any:
    """Maxwell's equations on a staggered grid, driven along one edge."""
    ex, ey, hz = ex.copy(), ey.copy(), hz.copy()
    for level in pulse:
        ey[0] = level
        ey[1:] -= 0.5 * np.diff(hz, axis=0)
        ex[:, 1:] -= 0.5 * np.diff(hz, axis=1)
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])
    return hz


def diffusion(field: Any, strength: Any) -> Any:
    """A weather model's horizontal diffusion of the fourth order, with limited fluxes."""
    laplacian = 4 * field[1:-1, 1:-1] - (
        field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    )
    south = np.diff(laplacian[:, 1:-1], axis=0)
    south = np.where(south * np.diff(field[1:-1, 2:-2], axis=0) > 0, 0, south)
    east = np.diff(laplacian[1:-1], axis=1)
    east = np.where(east * np.diff(field[2:-2, 1:-1], axis=1) > 0, 0, east)
    return field[2:-2, 2:-2] - strength * (np.diff(south, axis=0) + np.diff(east, axis=1))


def haversine(lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    lat1, lon1, lat2, lon2 = map(np.deg2rad, (lat1, lon1, lat2, lon2))
    across = np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * 6371.0 * np.arcsin(np.sqrt(np.sin((lat2 - lat1) / 2) ** 2 + across))


def softmax(scores: Any) -> Any:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def normal_equations(matrix: Any, x: Any) -> Any:
    return (matrix @ x) @ matrix


def skinny_product(rows: Any, matrix: Any) -> Any:
    return rows @ matrix


def grade(photo: Any, curve: Any) -> Any:
    """A tone curve from a table, and then more saturated colours."""
    toned = curve[photo]
    red, green, blue = toned[..., 0], toned[..., 1], toned[..., 2]
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    vivid = np.dstack([grey + 1.3 * (each - grey) for each in (red, green, blue)])
    return np.clip(vivid * 255, 0, 255).astype(np.uint8)


def orientation(image: Any) -> Any:
    """How strongly each pixel's edge runs along the diagonal."""
    down, across = np.gradient(image)
    return np.hypot(down, across) * np.cos(2 * np.arctan2(down, across) - np.pi / 2)


def foreground(frames: Any) -> Any:
    """How far the last frame is from the median of all."""
    return np.abs(frames[-1] - np.median(frames, axis=0))


def nearest_colour(pixels: Any, palette: Any) -> Any:
    distances = ((pixels[:, None, :] - palette[None, :, :]) ** 2).sum(axis=2)
    return palette[distances.argmin(axis=1)]


def z_score(signal: Any, *, width: int) -> Any:
    windows = sliding_window_view(signal, width)
    return (signal[width - 1 :] - windows.mean(axis=1)) / windows.std(axis=1)


def envelope(signal: Any, taps: Any) -> Any:
    """The energy so far of a filtered signal, in decibels."""
    filtered = np.convolve(signal, taps, mode="same")
    return 10 * np.log10(np.cumsum(filtered**2) + 1)


def drawdown(returns: Any) -> Any:
    """The worst fall from a peak, on each of many paths."""
    prices = np.exp(np.cumsum(returns, axis=1))
    return (1 - prices / np.maximum.accumulate(prices, axis=1)).max(axis=1)
