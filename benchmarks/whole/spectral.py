"""These programs work with complex numbers and Fourier transforms."""

import numpy as np


class VorticitySolver:
    """This solver advances a viscous flow on a periodic square in Fourier space."""

    def __init__(self, vorticity: np.ndarray, nu: float, dt: float) -> None:
        n = vorticity.shape[0]
        self.kx = np.fft.rfftfreq(n, 1 / n)[None, :]
        self.ky = np.fft.fftfreq(n, 1 / n)[:, None]
        k2 = self.kx**2 + self.ky**2
        self.decay = np.exp(-nu * k2 * dt)
        k2[0, 0] = 1.0
        self.inverse_k2 = 1 / k2
        self.dealias = (np.abs(self.kx) < n / 3) & (np.abs(self.ky) < n / 3)
        self.dt = dt
        self.w_hat = np.fft.rfft2(vorticity)

    def velocity(self, w_hat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the two components of the velocity on the grid."""
        psi_hat = w_hat * self.inverse_k2
        return np.fft.irfft2(1j * self.ky * psi_hat), np.fft.irfft2(-1j * self.kx * psi_hat)

    def advection(self, w_hat: np.ndarray) -> np.ndarray:
        """Return the rate at which the flow carries each mode of the vorticity."""
        u, v = self.velocity(w_hat)
        wx = np.fft.irfft2(1j * self.kx * w_hat)
        wy = np.fft.irfft2(1j * self.ky * w_hat)
        return -np.fft.rfft2(u * wx + v * wy) * self.dealias

    def step(self) -> None:
        """Take one step of Heun's method with an integrating factor."""
        first = self.advection(self.w_hat)
        second = self.advection(self.decay * (self.w_hat + self.dt * first))
        self.w_hat = self.decay * (self.w_hat + 0.5 * self.dt * first) + 0.5 * self.dt * second


def vortex_merger(
    vorticity: np.ndarray, nu: float, dt: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Let two vortices merge, and note the kinetic energy every fiftieth step."""
    solver = VorticitySolver(vorticity, nu, dt)
    energy = []
    for step in range(steps):
        if step % 50 == 0:
            u, v = solver.velocity(solver.w_hat)
            energy.append(0.5 * np.mean(u**2 + v**2))
        solver.step()
    return np.fft.irfft2(solver.w_hat), np.array(energy)


def quantum_tunnelling(
    x: np.ndarray, potential: np.ndarray, momentum: float, dt: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Send a wave packet at a barrier by split steps, and follow its mean position."""
    dx = x[1] - x[0]
    k = 2 * np.pi * np.fft.fftfreq(len(x), dx)
    psi = np.exp(-((x + 30) ** 2) / 50 + 1j * momentum * x)
    psi /= np.sqrt(np.sum(np.abs(psi) ** 2) * dx)
    kick = np.exp(-0.5j * dt * potential)
    drift = np.exp(-0.5j * dt * k**2)

    position = np.zeros(steps)
    for step in range(steps):
        psi = kick * np.fft.ifft(drift * np.fft.fft(kick * psi))
        position[step] = np.sum(x * (psi.conj() * psi).real) * dx
    return psi, position


def mandelbrot(width: int, height: int, max_iter: int) -> np.ndarray:
    """Count the turns that each point of the plane stays within the escape radius."""
    re = np.linspace(-2.1, 0.7, width)
    im = np.linspace(-1.2, 1.2, height)
    c = re[None, :] + 1j * im[:, None]
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    inside = np.ones(c.shape, dtype=bool)
    for _ in range(max_iter):
        z[inside] = z[inside] ** 2 + c[inside]
        inside &= np.abs(z) <= 2.0
        counts += inside
    return counts


def welch_coherence(signals: np.ndarray, rate: float, segment: int) -> dict[str, np.ndarray]:
    """Estimate each channel's power spectrum and its coherence with the first channel."""
    signals = np.asarray(signals)
    channels, samples = signals.shape
    window = np.hanning(segment)
    starts = range(0, samples - segment + 1, segment // 2)
    power = np.zeros((channels, segment // 2 + 1))
    cross = np.zeros(power.shape, dtype=complex)
    for start in starts:
        piece = signals[:, start : start + segment]
        spectrum = np.fft.rfft((piece - piece.mean(axis=1, keepdims=True)) * window)
        power += np.abs(spectrum) ** 2
        cross += spectrum * np.conj(spectrum[0])

    density = power / (len(starts) * rate * np.sum(window**2))
    density[:, 1:-1] *= 2
    return {
        "frequency": np.fft.rfftfreq(segment, 1 / rate),
        "decibels": 10 * np.log10(density),
        "coherence": np.abs(cross) ** 2 / (power * power[0]),
    }
