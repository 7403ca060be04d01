"""These are the stencils in NumPy, with their inputs."""

import numpy as np

from benchmarks.whole.catalog import Program


def five_point(u: np.ndarray, steps: int) -> np.ndarray:
    """Replace each inner cell of a plane by the mean of its neighbours, again and again."""
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def seven_point(u: np.ndarray, steps: int) -> np.ndarray:
    """Let heat spread through a block whose faces keep their temperatures."""
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1, 1:-1] = 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
        )
    return u


def _plane(n: int, steps: int) -> tuple[np.ndarray, int]:
    return np.random.default_rng(0).random((n, n)), steps


def _block(n: int, steps: int) -> tuple[np.ndarray, int]:
    return np.random.default_rng(0).random((n, n, n)), steps


FIVE_POINT = Program(
    five_point,
    _plane,
    full={"n": 4096, "steps": 200},
    small={"n": 100, "steps": 5},
    is_array_program=True,
)
SEVEN_POINT = Program(
    seven_point,
    _block,
    full={"n": 320, "steps": 60},
    small={"n": 24, "steps": 4},
    is_array_program=True,
)
PROGRAMS = [FIVE_POINT, SEVEN_POINT]
