"""These programs restore pictures, match clouds of points and price insurance."""

import numpy as np


def _gradient(u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gy, gx = np.zeros_like(u), np.zeros_like(u)
    gy[:-1] = u[1:] - u[:-1]
    gx[:, :-1] = u[:, 1:] - u[:, :-1]
    return gy, gx


def _divergence(py: np.ndarray, px: np.ndarray) -> np.ndarray:
    total = py + px
    total[1:] -= py[:-1]
    total[:, 1:] -= px[:, :-1]
    return total


def photo_inpainting(
    photo: np.ndarray, known: np.ndarray, fidelity: float, iterations: int
) -> tuple[np.ndarray, list[float]]:
    """Fill the holes of a noisy colour photograph by total variation, in single precision.

    The method is Chambolle and Pock's, and the variation is noted at every tenth iteration.
    """
    tau, sigma = 0.05, 2.4
    pull = tau * fidelity * known[:, :, None].astype(np.float32)
    u = np.where(known[:, :, None], photo, np.float32(0.5))
    ahead = u.copy()
    py, px = np.zeros_like(u), np.zeros_like(u)
    variation = []
    for iteration in range(1, iterations + 1):
        gy, gx = _gradient(ahead)
        py += sigma * gy
        px += sigma * gx
        length = np.maximum(1, np.sqrt(np.sum(py**2 + px**2, axis=2, keepdims=True)))
        py /= length
        px /= length

        previous = u
        u = (u + tau * _divergence(py, px) + pull * photo) / (1 + pull)
        ahead = 2 * u - previous
        if iteration % 10 == 0:
            gy, gx = _gradient(u)
            variation.append(float(np.sqrt(np.sum(gy**2 + gx**2, axis=2)).mean()))
    return u, variation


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


def _ramp_filter(sinogram: np.ndarray) -> np.ndarray:
    """Sharpen each view with a ramp under a Hann window, padded so that it does not wrap."""
    bins = sinogram.shape[1]
    padded = 2 ** int(np.ceil(np.log2(2 * bins)))
    frequency = np.fft.rfftfreq(padded)
    response = frequency * (0.5 + 0.5 * np.cos(2 * np.pi * frequency))
    return np.fft.irfft(np.fft.rfft(sinogram, padded, axis=1) * response, padded, axis=1)[:, :bins]


def tomography(counts: np.ndarray, open_beam: float, angles: np.ndarray) -> np.ndarray:
    """Reconstruct a slice from the photon counts of parallel X-rays by filtered back projection."""
    sinogram = -np.log(np.maximum(counts, 1) / open_beam)
    # A faulty detector bin shows as a stripe in all views, which would become a ring.
    profile = sinogram.mean(axis=0)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(profile, 2, mode="edge"), 5)
    sinogram -= profile - np.median(windows, axis=1)

    bins = sinogram.shape[1]
    detector = np.arange(bins) - (bins - 1) / 2
    x, y = np.meshgrid(detector, detector)
    image = np.zeros((bins, bins))
    for angle, view in zip(angles, _ramp_filter(sinogram), strict=True):
        image += np.interp(x * np.cos(angle) + y * np.sin(angle), detector, view)
    image[x**2 + y**2 > (bins / 2) ** 2] = 0
    return image * np.pi / len(angles)


def _tail(losses: np.ndarray, level: float) -> tuple[float, float]:
    """Return the loss at a level of confidence, and the mean of the losses from there up."""
    worst = np.sort(losses)[int(level * len(losses)) :]
    return float(worst[0]), float(worst.mean())


def reinsurance_losses(
    frequency: np.ndarray, severity: np.ndarray, retention: float, limit: float, years: int
) -> dict[str, object]:
    """Simulate years of claims in several lines of business, under an excess-of-loss treaty."""
    rng = np.random.default_rng(11)
    climate = rng.gamma(8.0, 1 / 8.0, years)
    gross, ceded = np.zeros(years), np.zeros(years)
    premiums, tails = [], []
    for rate, (mu, sigma) in zip(frequency, severity, strict=True):
        year = np.repeat(np.arange(years), rng.poisson(rate * climate))
        claims = rng.lognormal(mu, sigma, len(year))
        large = claims > retention
        layer = np.minimum(claims[large] - retention, limit)
        # The cover is reinstated twice in a year at most.
        recovered = np.minimum(np.bincount(year[large], layer, minlength=years), 3 * limit)
        total = np.bincount(year, claims, minlength=years)
        gross += total
        ceded += recovered
        premiums.append(recovered.mean() + 0.15 * recovered.std())
        tails.append(_tail(total - recovered, 0.995))
    return {
        "premiums": np.array(premiums),
        "line_tails": np.array(tails),
        "gross_tail": _tail(gross, 0.995),
        "net_tail": _tail(gross - ceded, 0.995),
    }
