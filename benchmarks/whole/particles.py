"""These programs move many particles under forces or at random."""

import numpy as np


def _gravity(position: np.ndarray, mass: np.ndarray, softening: float) -> np.ndarray:
    offset = position[None, :, :] - position[:, None, :]
    inverse_cube = (np.sum(offset**2, axis=2) + softening**2) ** -1.5
    return np.einsum("ij,ijk->ik", inverse_cube * mass, offset)


def star_cluster(
    position: np.ndarray, velocity: np.ndarray, mass: np.ndarray, dt: float, steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow softened stars by leapfrog steps for about one crossing time."""
    position, velocity = position.copy(), velocity.copy()
    velocity -= np.average(velocity, axis=0, weights=mass)
    acceleration = _gravity(position, mass, 0.2)
    kinetic = []
    for _ in range(steps):
        velocity += 0.5 * dt * acceleration
        position += dt * velocity
        acceleration = _gravity(position, mass, 0.2)
        velocity += 0.5 * dt * acceleration
        kinetic.append(0.5 * np.sum(mass[:, None] * velocity**2))
    return position, velocity, np.array(kinetic)


def landau_damping(
    x: np.ndarray, v: np.ndarray, length: float, cells: int, steps: int
) -> dict[str, np.ndarray]:
    """Damp a plasma wave by the particle-in-cell method with linear weights."""
    dt = 0.05
    dx = length / cells
    k = 2 * np.pi * np.fft.rfftfreq(cells, dx)
    field_energy = np.zeros(steps)
    for step in range(steps):
        cell = np.floor(x / dx)
        weight = x / dx - cell
        left = cell.astype(int) % cells
        right = (left + 1) % cells
        density = np.bincount(left, weights=1 - weight, minlength=cells)
        density += np.bincount(right, weights=weight, minlength=cells)

        charge_hat = np.fft.rfft(1 - density * cells / len(x))
        field_hat = np.zeros_like(charge_hat)
        field_hat[1:] = charge_hat[1:] / (1j * k[1:])
        field = np.fft.irfft(field_hat, cells)
        field_energy[step] = 0.5 * np.sum(field**2) * dx

        v = v - dt * ((1 - weight) * field[left] + weight * field[right])
        x = x + dt * v
    counts, _ = np.histogram(v, bins=60, range=(-6, 6))
    return {"field_energy": field_energy, "velocity": v, "distribution": counts}


def smoke_plume(
    stacks: np.ndarray, diffusivity: float, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Walk soot through a sheared wind, and map where it lands and how high the rest flies."""
    rng = np.random.default_rng(11)
    dt, settling, cell_size = 1.0, 0.05, 100.0
    position = np.array(stacks)
    ground = np.zeros((80, 20))
    for _ in range(steps):
        position[:, 0] += dt * 0.8 * np.log1p(position[:, 2] / 0.1)
        position[:, 2] -= dt * settling
        position += np.sqrt(2 * diffusivity * dt) * rng.standard_normal(position.shape)

        landed = position[:, 2] <= 0
        if landed.any():
            i = np.clip(position[landed, 0] // cell_size, 0, 79).astype(int)
            j = np.clip(position[landed, 1] // cell_size + 10, 0, 19).astype(int)
            np.add.at(ground, (i, j), 1 / len(stacks))
            position = position[~landed]
    heights, _ = np.histogram(position[:, 2], bins=np.linspace(0, 300, 31))
    return ground, heights
