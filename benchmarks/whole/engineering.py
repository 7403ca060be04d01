"""These programs weld a plate, lay out a beam and track an aircraft."""

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

# These describe steel in SI units, and the heats are per cubic metre.
HEAT_CAPACITY, LATENT_HEAT = 5.0e6, 2.0e9
AMBIENT, MELTING_POINT = 300.0, 1700.0
RADIATION, CONVECTION = 0.4 * 5.67e-8, 20.0
BEAM_RADIUS = 6e-4


class Plate:
    """A plate holds the enthalpy of a block of steel, whose first axis points down from the top."""

    def __init__(self, shape: tuple[int, int, int], dx: float) -> None:
        self.dx = dx
        self.y = (np.arange(shape[1]) - (shape[1] - 1) / 2) * dx
        self.x = np.arange(shape[2]) * dx
        self.enthalpy = np.full(shape, HEAT_CAPACITY * AMBIENT)
        self.liquid = np.zeros(shape)
        self.temperature = np.full(shape, AMBIENT)

    def beam(self, power: float, position: float) -> np.ndarray:
        """Return the flux that a Gaussian beam on the centre line gives the top face."""
        r2 = (self.x[None, :] - position) ** 2 + self.y[:, None] ** 2
        return 2 * power / (np.pi * BEAM_RADIUS**2) * np.exp(-2 * r2 / BEAM_RADIUS**2)

    def step(self, top_flux: np.ndarray, dt: float) -> None:
        """Conduct heat between the cells and through the top face, then melt or freeze them."""
        t = self.temperature
        k = 12 + 0.012 * np.minimum(t, MELTING_POINT) + 60 * self.liquid
        gain = np.zeros_like(t)

        flow = 0.5 * (k[1:] + k[:-1]) * (t[1:] - t[:-1])
        gain[:-1] += flow
        gain[1:] -= flow
        flow = 0.5 * (k[:, 1:] + k[:, :-1]) * (t[:, 1:] - t[:, :-1])
        gain[:, :-1] += flow
        gain[:, 1:] -= flow
        flow = 0.5 * (k[:, :, 1:] + k[:, :, :-1]) * (t[:, :, 1:] - t[:, :, :-1])
        gain[:, :, :-1] += flow
        gain[:, :, 1:] -= flow

        loss = RADIATION * (t[0] ** 4 - AMBIENT**4) + CONVECTION * (t[0] - AMBIENT)
        gain[0] += (top_flux - loss) * self.dx
        self.enthalpy += dt / self.dx**2 * gain
        self.liquid = np.clip((self.enthalpy - HEAT_CAPACITY * MELTING_POINT) / LATENT_HEAT, 0, 1)
        self.temperature = (self.enthalpy - LATENT_HEAT * self.liquid) / HEAT_CAPACITY


def laser_weld(
    shape: tuple[int, int, int], power: float, speed: float, dx: float, dt: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run a laser along a plate and let it cool, noting peak temperatures and the pool's volume."""
    plate = Plate(shape, dx)
    peak = plate.temperature.copy()
    pool = np.empty(steps)
    for step in range(steps):
        position = 2 * BEAM_RADIUS + speed * step * dt
        if position < plate.x[-1] - 2 * BEAM_RADIUS:
            plate.step(plate.beam(power, position), dt)
        else:
            plate.step(np.zeros(shape[1:]), dt)
        np.maximum(peak, plate.temperature, out=peak)
        pool[step] = plate.liquid.sum() * dx**3
    return peak, pool


def _element_stiffness(poisson: float) -> np.ndarray:
    """Integrate the stiffness of a unit square in plane stress at its four Gauss points."""
    elasticity = np.array([[1, poisson, 0], [poisson, 1, 0], [0, 0, (1 - poisson) / 2]])
    elasticity /= 1 - poisson**2
    corner_x, corner_y = np.array([-1, 1, 1, -1]), np.array([-1, -1, 1, 1])
    stiffness = np.zeros((8, 8))
    for xi, eta in zip(corner_x / np.sqrt(3), corner_y / np.sqrt(3), strict=True):
        strain = np.zeros((3, 8))
        strain[0, 0::2] = strain[2, 1::2] = corner_x * (1 + eta * corner_y) / 2
        strain[1, 1::2] = strain[2, 0::2] = corner_y * (1 + xi * corner_x) / 2
        stiffness += strain.T @ elasticity @ strain / 4
    return stiffness


def _redistribute(density: np.ndarray, benefit: np.ndarray, share: float) -> np.ndarray:
    """Move material to where it helps most, and bisect for the price that keeps its amount."""
    least, most = np.maximum(density - 0.2, 1e-3), np.minimum(density + 0.2, 1.0)
    low, high = 0.0, 1e6
    while high - low > 1e-11 * high:
        price = 0.5 * (low + high)
        proposal = np.clip(density * np.sqrt(benefit / price), least, most)
        if proposal.mean() > share:
            low = price
        else:
            high = price
    return proposal


def beam_layout(ny: int, nx: int, share: float, max_iter: int) -> tuple[np.ndarray, list[float]]:
    """Find the stiffest half of a simply supported beam by penalised topology optimisation."""
    element = _element_stiffness(0.3)
    node = np.arange((ny + 1) * (nx + 1)).reshape(ny + 1, nx + 1)
    corners = np.stack([node[:-1, :-1], node[:-1, 1:], node[1:, 1:], node[1:, :-1]], axis=-1)
    dofs = (2 * corners[..., None] + np.arange(2)).reshape(-1, 8)
    rows, columns = np.repeat(dofs, 8, axis=1).ravel(), np.tile(dofs, 8).ravel()
    size = 2 * node.size
    free = np.setdiff1d(np.arange(size), np.append(2 * node[:, 0], 2 * node[0, -1] + 1))
    load = np.zeros(size)
    load[2 * node[-1, 0] + 1] = -1.0
    offset_y, offset_x = np.mgrid[-2:3, -2:3]
    cone = np.maximum(2.5 - np.hypot(offset_x, offset_y), 0)
    coverage = ndimage.convolve(np.ones((ny, nx)), cone, mode="constant")

    density = np.full((ny, nx), share)
    displacement = np.zeros(size)
    compliance = []
    for _ in range(max_iter):
        modulus = 1e-6 + density**3
        entries = np.outer(modulus, element).ravel()
        stiffness = sparse.coo_array((entries, (rows, columns)), shape=(size, size)).tocsc()
        displacement[free] = spsolve(stiffness[free][:, free], load[free])

        local = displacement[dofs]
        energy = np.maximum(np.sum((local @ element) * local, axis=1), 0).reshape(ny, nx)
        compliance.append(float(np.sum(modulus * energy)))
        benefit = ndimage.convolve(3 * density**3 * energy, cone, mode="constant")
        updated = _redistribute(density, benefit / (coverage * density), share)
        change = np.abs(updated - density).max()
        density = updated
        if change < 0.01:
            break
    return density, compliance


def _radar(state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the range and bearing of a state, and their derivatives by that state."""
    x, y = state[0], state[1]
    r = np.hypot(x, y)
    jacobian = np.array([[x / r, y / r, 0, 0], [-y / r**2, x / r**2, 0, 0]])
    return np.array([r, np.arctan2(y, x)]), jacobian


def aircraft_track(
    echoes: np.ndarray, noise: np.ndarray, dt: float
) -> tuple[np.ndarray, np.ndarray, int]:
    """Follow radar echoes with an extended Kalman filter that drops outliers, then smooth them."""
    motion = np.eye(4) + dt * np.eye(4, k=2)
    manoeuvres = 4.0 * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))
    r, bearing = echoes[0]
    state = np.array([r * np.cos(bearing), r * np.sin(bearing), 0, 0])
    covariance = np.diag([1e5, 1e5, 4e4, 4e4])

    states, covariances = np.empty((len(echoes), 4)), np.empty((len(echoes), 4, 4))
    dropped = 0
    for k, echo in enumerate(echoes):
        expected, jacobian = _radar(state)
        surprise = echo - expected
        surprise[1] = (surprise[1] + np.pi) % (2 * np.pi) - np.pi
        weight = np.linalg.inv(jacobian @ covariance @ jacobian.T + noise)
        if surprise @ weight @ surprise < 25:
            gain = covariance @ jacobian.T @ weight
            state = state + gain @ surprise
            kept = np.eye(4) - gain @ jacobian
            covariance = kept @ covariance @ kept.T + gain @ noise @ gain.T
        else:
            dropped += 1
        states[k], covariances[k] = state, covariance
        state = motion @ state
        covariance = motion @ covariance @ motion.T + manoeuvres

    for k in range(len(echoes) - 2, -1, -1):
        predicted = motion @ covariances[k] @ motion.T + manoeuvres
        gain = np.linalg.solve(predicted, motion @ covariances[k]).T
        states[k] += gain @ (states[k + 1] - motion @ states[k])
        covariances[k] += gain @ (covariances[k + 1] - predicted) @ gain.T
    return states, np.sqrt(covariances[:, 0, 0] + covariances[:, 1, 1]), dropped
