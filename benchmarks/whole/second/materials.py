"""These programs grow a crystal, drive a magnetic texture and pass electrons through a wire."""

import numpy as np

# These are Kobayashi's dimensionless constants for a pure melt.
RELAXATION, WIDTH, ANISOTROPY, FOLDS = 3e-4, 0.01, 0.04, 6
# These are in units of the exchange between neighbouring spins.
CHIRALITY, BIAS, DAMPING = 0.2, 0.03, 0.3
# No spin turns further than this in a step, and no step is longer than this.
MAX_TURN, MAX_STEP = 0.004, 0.25


def _central(field: np.ndarray, dx: float) -> tuple[np.ndarray, np.ndarray]:
    padded = np.pad(field, 1, mode="edge")
    d_dx = (padded[1:-1, 2:] - padded[1:-1, :-2]) / (2 * dx)
    d_dy = (padded[2:, 1:-1] - padded[:-2, 1:-1]) / (2 * dx)
    return d_dx, d_dy


def _nine_point(field: np.ndarray, dx: float) -> np.ndarray:
    """Return the isotropic Laplacian of a field inside insulating walls."""
    p = np.pad(field, 1, mode="edge")
    sides = p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]
    corners = p[2:, 2:] + p[2:, :-2] + p[:-2, 2:] + p[:-2, :-2]
    return (4 * sides + corners - 20 * field) / (6 * dx**2)


def dendrite_growth(
    seed: np.ndarray, latent_heat: float, dx: float, dt: float, steps: int, every: int
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Freeze an undercooled melt by Kobayashi's phase field, until the crystal reaches a wall."""
    phase = seed.copy()
    temperature = np.zeros_like(phase)
    solid_fraction = []
    for step in range(1, steps + 1):
        px, py = _central(phase, dx)
        angle = FOLDS * (np.arctan2(py, px) - 0.2)
        eps = WIDTH * (1 + ANISOTROPY * np.cos(angle))
        eps_prime = -WIDTH * ANISOTROPY * FOLDS * np.sin(angle)

        _, twist_y = _central(eps * eps_prime * px, dx)
        twist_x, _ = _central(eps * eps_prime * py, dx)
        ex, ey = _central(eps**2, dx)
        surface = twist_y - twist_x + ex * px + ey * py + eps**2 * _nine_point(phase, dx)
        driving = 0.9 / np.pi * np.arctan(10 * (1 - temperature))

        frozen = dt / RELAXATION * (surface + phase * (1 - phase) * (phase - 0.5 + driving))
        temperature += dt * _nine_point(temperature, dx) + latent_heat * frozen
        phase += frozen

        if step % every == 0:
            solid_fraction.append(float(phase.mean()))
            if max(phase[[0, -1]].max(), phase[:, [0, -1]].max()) > 0.5:
                break
    return phase, temperature, solid_fraction


class Racetrack:
    """A racetrack is a strip of unit spins, which is periodic along x and has free edges in y."""

    def __init__(self, spins: np.ndarray, anisotropy: np.ndarray, current: float) -> None:
        self.m = spins / np.linalg.norm(spins, axis=-1, keepdims=True)
        self.anisotropy = anisotropy
        self.polarisation = np.array([0.0, current, 0.0])
        self.time = 0.0

    def effective_field(self, m: np.ndarray) -> np.ndarray:
        """Add up exchange, the Dzyaloshinskii-Moriya term, anisotropy and the applied field."""
        east, west = np.roll(m, -1, axis=1), np.roll(m, 1, axis=1)
        north, south = np.zeros_like(m), np.zeros_like(m)
        north[:-1], south[1:] = m[1:], m[:-1]
        along, across = east - west, north - south

        h = east + west + north + south
        h[..., 0] += CHIRALITY * along[..., 2]
        h[..., 1] += CHIRALITY * across[..., 2]
        h[..., 2] -= CHIRALITY * (along[..., 0] + across[..., 1])
        h[..., 2] += 2 * self.anisotropy * m[..., 2] + BIAS
        return h

    def rate(self, m: np.ndarray) -> np.ndarray:
        """Return the right side of the Landau-Lifshitz-Gilbert equation with spin-orbit torque."""
        precession = np.cross(m, self.effective_field(m) + np.cross(m, self.polarisation))
        return -(precession + DAMPING * np.cross(m, precession)) / (1 + DAMPING**2)

    def run_until(self, time: float) -> None:
        """Take Runge-Kutta steps, whose length follows the fastest spin."""
        while self.time < time - 1e-9:
            k1 = self.rate(self.m)
            fastest = np.linalg.norm(k1, axis=-1).max()
            dt = min(MAX_TURN / fastest, MAX_STEP, time - self.time)
            k2 = self.rate(self.m + 0.5 * dt * k1)
            k3 = self.rate(self.m + 0.5 * dt * k2)
            k4 = self.rate(self.m + dt * k3)
            self.m += dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            self.m /= np.linalg.norm(self.m, axis=-1, keepdims=True)
            self.time += dt

    def charge_density(self) -> np.ndarray:
        """Return the topological charge of each cell."""
        dy, dx = np.gradient(self.m, axis=(0, 1))
        return np.sum(self.m * np.cross(dx, dy), axis=-1) / (4 * np.pi)


def skyrmion_drift(
    spins: np.ndarray, anisotropy: np.ndarray, current: float, times: np.ndarray
) -> dict[str, np.ndarray]:
    """Push skyrmions along a grainy strip with a current, and follow their centre of charge."""
    track = Racetrack(spins, anisotropy, current)
    y, x = np.indices(anisotropy.shape)
    charges, centres = [], []
    for time in times:
        track.run_until(time)
        density = track.charge_density()
        charge = density.sum()
        charges.append(charge)
        centres.append((np.sum(x * density) / charge, np.sum(y * density) / charge))
    return {"spins": track.m, "charge": np.array(charges), "centre": np.array(centres)}


def _lead_self_energy(energy: float, layer: np.ndarray) -> np.ndarray:
    """Fold a half-infinite clean lead onto its end by the decimation of Lopez Sancho."""
    identity = np.eye(len(layer))
    z = (energy + 1e-5j) * identity
    surface, bulk = layer.astype(complex), layer.astype(complex)
    hopping = -identity.astype(complex)
    while np.abs(hopping).max() > 1e-10:
        hopping = hopping @ np.linalg.solve(z - bulk, hopping)
        surface += hopping
        bulk += 2 * hopping
    return np.linalg.inv(z - surface)


def nanowire_conductance(
    disorder: np.ndarray, flux: float, energies: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the conductance and Fano factor of a dirty wire in a magnetic field at each energy.

    The Green's function from end to end is built up recursively, one slice at a time.
    """
    length, width = disorder.shape
    identity = np.eye(width)
    layer = 4 * identity - np.eye(width, k=1) - np.eye(width, k=-1)
    hop = -np.diag(np.exp(2j * np.pi * flux * (np.arange(width) - (width - 1) / 2)))

    conductance, fano = np.zeros(len(energies)), np.zeros(len(energies))
    for i, energy in enumerate(energies):
        sigma = _lead_self_energy(energy, layer)
        gamma = 1j * (sigma - sigma.conj().T)
        local = np.linalg.inv(energy * identity - layer - np.diag(disorder[0]) - sigma)
        through = local
        for x in range(1, length):
            matrix = energy * identity - layer - np.diag(disorder[x]) - hop.conj().T @ local @ hop
            if x == length - 1:
                matrix -= sigma
            local = np.linalg.inv(matrix)
            through = through @ hop @ local
        channels = np.linalg.eigvals(gamma @ through @ gamma @ through.conj().T).real
        conductance[i] = channels.sum()
        fano[i] = np.sum(channels * (1 - channels)) / channels.sum()
    return conductance, fano
