"""These programs restore pictures and measure the motion between them."""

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
