"""These programs step waves, reactions and epidemics through time."""

import numpy as np


def _laplacian(z: np.ndarray) -> np.ndarray:
    return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z


def gray_scott(n: int, steps: int, feed: float, kill: float) -> tuple[np.ndarray, np.ndarray]:
    """Grow a pattern of two reacting chemicals from a noisy square."""
    rng = np.random.default_rng(3)
    u = np.ones((n, n))
    v = np.zeros((n, n))
    lo, hi = 2 * n // 5, 3 * n // 5
    u[lo:hi, lo:hi] = 0.5
    v[lo:hi, lo:hi] = 0.25
    u -= 0.05 * rng.random((n, n))
    v += 0.05 * rng.random((n, n))

    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * _laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * _laplacian(v) + reaction - (feed + kill) * v
    return u, v


class YeeGrid:
    """A Yee grid holds the transverse magnetic fields inside a metal box."""

    def __init__(self, permittivity: np.ndarray, courant: float = 0.5) -> None:
        nx, ny = permittivity.shape
        self.courant = courant
        self.gain = courant / np.asarray(permittivity)[1:-1, 1:-1]
        self.ez = np.zeros((nx, ny))
        self.hx = np.zeros((nx, ny - 1))
        self.hy = np.zeros((nx - 1, ny))
        self.source = (nx // 4, ny // 2)
        self.time = 0

    def step(self) -> None:
        """Advance the magnetic field, then the electric field, and add the source's pulse."""
        self.hx -= self.courant * (self.ez[:, 1:] - self.ez[:, :-1])
        self.hy += self.courant * (self.ez[1:, :] - self.ez[:-1, :])
        curl = (self.hy[1:, 1:-1] - self.hy[:-1, 1:-1]) - (self.hx[1:-1, 1:] - self.hx[1:-1, :-1])
        self.ez[1:-1, 1:-1] += self.gain * curl
        self.time += 1
        envelope = np.exp(-(((self.time - 90) / 30) ** 2))
        self.ez[self.source] += envelope * np.sin(0.15 * self.time)

    def magnetic_energy(self) -> float:
        """Return the energy that the magnetic field holds."""
        return 0.5 * float(np.sum(self.hx**2) + np.sum(self.hy**2))


def maxwell_cavity(permittivity: np.ndarray, steps: int) -> tuple[np.ndarray, list[float]]:
    """Ring a box that holds a glass rod, and note the magnetic energy every tenth step."""
    grid = YeeGrid(permittivity)
    energy = []
    for step in range(steps):
        grid.step()
        if step % 10 == 9:
            energy.append(grid.magnetic_energy())
    return grid.ez, energy


def seismic_shot(
    velocity: np.ndarray, wavelet: np.ndarray, dx: float, dt: float
) -> tuple[np.ndarray, np.ndarray]:
    """Record one acoustic shot along the surface, in single precision and to fourth order."""
    nz, nx = velocity.shape
    ramp = np.exp(-((0.012 * np.arange(25, 0, -1)) ** 2))
    sponge = np.ones((nz, nx), dtype=np.float32)
    sponge[:, :25] *= ramp
    sponge[:, -25:] *= ramp[::-1]
    sponge[-25:, :] *= ramp[::-1, None]

    courant2 = (velocity * dt / dx) ** 2
    previous = np.zeros((nz, nx), dtype=np.float32)
    current = np.zeros_like(previous)
    lap = np.zeros_like(previous)
    gather = np.empty((len(wavelet), nx), dtype=np.float32)

    for it, amplitude in enumerate(wavelet):
        p = current
        lap[2:-2, 2:-2] = (
            -5 * p[2:-2, 2:-2]
            + 4 / 3 * (p[1:-3, 2:-2] + p[3:-1, 2:-2] + p[2:-2, 1:-3] + p[2:-2, 3:-1])
            - 1 / 12 * (p[:-4, 2:-2] + p[4:, 2:-2] + p[2:-2, :-4] + p[2:-2, 4:])
        )
        following = 2 * current - previous + courant2 * lap
        following[6, nx // 2] += amplitude
        previous, current = current * sponge, following * sponge
        gather[it] = current[4]
    return gather, current


def regional_epidemic(
    population: np.ndarray, infected: np.ndarray, beta: np.ndarray, dt: float, steps: int
) -> dict[str, np.ndarray]:
    """Integrate an SEIR model over a ring of towns by the classical Runge-Kutta method."""
    incubation, recovery, travel = 1 / 5.0, 1 / 7.0, 0.05
    population = np.asarray(population, dtype=float)

    def rates(t: float, y: np.ndarray) -> np.ndarray:
        s, e, i, _ = y
        share = i / population
        met = (1 - 2 * travel) * share + travel * (np.roll(share, 1) + np.roll(share, -1))
        cases = beta * (1 + 0.2 * np.cos(2 * np.pi * t / 365)) * s * met
        return np.array(
            [-cases, cases - incubation * e, incubation * e - recovery * i, recovery * i]
        )

    y = np.zeros((4, len(population)))
    y[0] = population - infected
    y[2] = infected
    totals = np.empty((steps, 4))
    peak = y[2].copy()
    for k in range(steps):
        t = k * dt
        k1 = rates(t, y)
        k2 = rates(t + dt / 2, y + dt / 2 * k1)
        k3 = rates(t + dt / 2, y + dt / 2 * k2)
        k4 = rates(t + dt, y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        totals[k] = y.sum(axis=1)
        peak = np.maximum(peak, y[2])
    return {"totals": totals, "peak": peak, "attack_rate": y[3] / population}
