"""This program prices the debt of a government that may default."""

import numpy as np
from scipy.special import ndtr

# These are Arellano's quarterly figures for Argentina.
PATIENCE, INTEREST, REENTRY = 0.953, 0.017, 0.282


def tauchen(states: int, persistence: float, shock: float) -> tuple[np.ndarray, np.ndarray]:
    """Return levels of income and the chances of moving between them, for an AR(1) in logs."""
    grid = np.linspace(-3, 3, states) * shock / np.sqrt(1 - persistence**2)
    edges = np.concatenate([[-np.inf], 0.5 * (grid[1:] + grid[:-1]), [np.inf]])
    return np.exp(grid), np.diff(ndtr((edges - persistence * grid[:, None]) / shock), axis=1)


def _utility(consumption: np.ndarray, aversion: float) -> np.ndarray:
    return consumption ** (1 - aversion) / (1 - aversion)


def sovereign_default(
    assets: np.ndarray, states: int, aversion: float, tolerance: float, max_iter: int
) -> dict[str, object]:
    """Iterate on the values of repaying and defaulting, and on bond prices, until they settle."""
    income, transition = tauchen(states, 0.945, 0.025)
    autarky = _utility(np.minimum(income, 0.969 * income.mean()), aversion)
    no_debt = np.searchsorted(assets, -1e-10)
    wealth = income[:, None] + assets[None, :]

    repay, default = np.zeros((states, len(assets))), np.zeros(states)
    iterations, error = 0, np.inf
    while error > tolerance and iterations < max_iter:
        price = transition @ (repay >= default[:, None]) / (1 + INTEREST)
        expected = transition @ np.maximum(repay, default[:, None])
        excluded = REENTRY * expected[:, no_debt] + (1 - REENTRY) * (transition @ default)
        new_default = autarky + PATIENCE * excluded

        # The axes are today's income, today's assets and tomorrow's assets.
        consumption = np.maximum(wealth[:, :, None] - (price * assets)[:, None, :], 1e-10)
        choices = _utility(consumption, aversion) + PATIENCE * expected[:, None, :]
        new_repay = choices.max(axis=2)

        error = np.abs(new_repay - repay).max() + np.abs(new_default - default).max()
        repay, default = new_repay, new_default
        iterations += 1
    return {
        "value": np.maximum(repay, default[:, None]),
        "price": price,
        "policy": np.where(repay >= default[:, None], assets[choices.argmax(axis=2)], 0.0),
        "iterations": iterations,
    }
