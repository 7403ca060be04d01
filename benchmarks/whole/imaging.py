"""These programs restore and reconstruct pictures, and measure the motion between them."""

import numpy as np
import scipy.fft
from scipy import ndimage


def richardson_lucy(blurred: np.ndarray, psf: np.ndarray, iterations: int) -> np.ndarray:
    """Undo a known blur, whose point spread function is centred in an array of the same shape."""
    transfer = scipy.fft.rfft2(scipy.fft.ifftshift(psf / psf.sum()))

    def filtered(image: np.ndarray, response: np.ndarray) -> np.ndarray:
        return scipy.fft.irfft2(scipy.fft.rfft2(image) * response, s=image.shape)

    estimate = np.full_like(blurred, blurred.mean())
    for _ in range(iterations):
        ratio = blurred / np.maximum(filtered(estimate, transfer), 1e-6)
        estimate *= filtered(ratio, transfer.conj())
    return estimate


def optical_flow(
    before: np.ndarray, after: np.ndarray, alpha: float, iterations: int
) -> np.ndarray:
    """Estimate the motion between two frames by the method of Horn and Schunck."""
    before = ndimage.gaussian_filter(before, 1.5)
    after = ndimage.gaussian_filter(after, 1.5)
    middle = 0.5 * (before + after)
    ix = ndimage.sobel(middle, axis=1) / 8
    iy = ndimage.sobel(middle, axis=0) / 8
    it = after - before

    neighbours = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]]) / 12
    u = np.zeros_like(before)
    v = np.zeros_like(before)
    for _ in range(iterations):
        u_mean = ndimage.convolve(u, neighbours, mode="nearest")
        v_mean = ndimage.convolve(v, neighbours, mode="nearest")
        mismatch = (ix * u_mean + iy * v_mean + it) / (alpha**2 + ix**2 + iy**2)
        u = u_mean - ix * mismatch
        v = v_mean - iy * mismatch
    return np.array([u, v])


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
