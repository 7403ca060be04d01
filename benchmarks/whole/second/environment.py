"""These programs model a wildfire, a river's catchment and the air over a city."""

import numpy as np
from scipy.integrate import solve_ivp

# Each reaction has its reactants, its products and its rate constant in ppm and minutes. The first
# three need sunlight.
MECHANISM = (
    (("NO2",), {"NO": 1, "O": 1}, 0.53),
    (("O3",), {"OH": 0.2}, 2e-3),
    (("RCHO",), {"HO2": 1.5, "RO2": 0.5}, 2.5e-3),
    (("O",), {"O3": 1}, 4.4e6),
    (("O3", "NO"), {"NO2": 1}, 26.6),
    (("RH", "OH"), {"RO2": 1}, 6e3),
    (("RCHO", "OH"), {"RCO3": 1}, 2.3e4),
    (("RO2", "NO"), {"NO2": 1, "RCHO": 1, "HO2": 1}, 1.1e4),
    (("RCO3", "NO"), {"NO2": 1, "RO2": 1}, 2e4),
    (("HO2", "NO"), {"NO2": 1, "OH": 1}, 1.2e4),
    (("OH", "NO2"), {"HNO3": 1}, 1.6e4),
    (("RCO3", "NO2"), {"PAN": 1}, 1.2e4),
    (("PAN",), {"RCO3": 1, "NO2": 1}, 0.022),
    (("HO2", "HO2"), {}, 8.3e3),
    (("RO2", "HO2"), {}, 7.7e3),
)
SPECIES = ("O3", "NO", "NO2", "O", "OH", "HO2", "RO2", "RCO3", "RH", "RCHO", "PAN", "HNO3")


def _minmod(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(a * b > 0, np.where(np.abs(a) < np.abs(b), a, b), 0)


def _one_sided(phi: np.ndarray, dx: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the backward and forward slopes along the first axis, to second order."""
    slope = np.diff(np.pad(phi, ((2, 2), (0, 0)), mode="edge"), axis=0) / dx
    bend = np.diff(slope, axis=0)
    limited = _minmod(bend[:-1], bend[1:])
    return slope[1:-2] + 0.5 * limited[:-1], slope[2:-1] - 0.5 * limited[1:]


def _advance_rate(
    phi: np.ndarray, spread: np.ndarray, u: np.ndarray, v: np.ndarray, dx: float
) -> np.ndarray:
    """Return how fast the level set falls, as the front widens and is carried along."""
    south, north = _one_sided(phi, dx)
    west, east = (slope.T for slope in _one_sided(phi.T, dx))
    steepness = np.sqrt(
        np.maximum(np.maximum(west, -east), 0) ** 2 + np.maximum(np.maximum(south, -north), 0) ** 2
    )
    return spread * steepness + u * np.where(u > 0, west, east) + v * np.where(v > 0, south, north)


def wildfire_spread(
    fuel: np.ndarray,
    elevation: np.ndarray,
    distance: np.ndarray,
    weather: list[tuple[float, float, float]],
    dx: float,
    period: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Map when a fire reaches each cell of single-precision rasters, with a level set.

    The front starts where `distance` is zero, and grows in ellipses that lean downwind and uphill.
    Each period has its own wind and fuel moisture, and the burnt hectares are noted after it.
    """
    rise_y, rise_x = np.gradient(elevation, dx)
    phi = distance.copy()
    arrival = np.where(phi > 0, period * len(weather), 0).astype(np.float32)
    hectares = np.zeros(len(weather), dtype=np.float32)
    for k, (wind_x, wind_y, moisture) in enumerate(weather):
        push_x, push_y = 0.25 * wind_x + 2 * rise_x, 0.25 * wind_y + 2 * rise_y
        push = np.hypot(push_x, push_y)
        calm = fuel * (1 - moisture / 0.3)
        spread, u, v = calm * (1 + push), calm * push_x, calm * push_y

        substeps = int(np.ceil(period * (spread + np.abs(u) + np.abs(v)).max() / (0.6 * dx)))
        dt = period / substeps
        for step in range(substeps):
            guess = phi - dt * _advance_rate(phi, spread, u, v, dx)
            following = 0.5 * (phi + guess - dt * _advance_rate(guess, spread, u, v, dx))
            lit = (phi > 0) & (following <= 0)
            arrival[lit] = k * period + dt * (step + phi[lit] / (phi[lit] - following[lit]))
            phi = following
        hectares[k] = np.clip(0.5 - phi / dx, 0, 1).sum() * dx**2 / 1e4
    return arrival, hectares


def catchment_calibration(
    rain: np.ndarray,
    air: np.ndarray,
    demand: np.ndarray,
    gauged: np.ndarray,
    parameters: dict[str, np.ndarray],
    warm_up: int,
) -> tuple[np.ndarray, dict[str, float]]:
    """Score many sets of parameters of the HBV runoff model against a gauge, and give the best.

    The score is Nash and Sutcliffe's efficiency, over the days that have a reading.
    """
    p = parameters
    count = len(p["capacity"])
    snow, upper, lower = np.zeros(count), np.zeros(count), np.full(count, 20.0)
    soil = 0.5 * p["capacity"]
    squared_error = np.zeros(count)
    for day in range(len(rain)):
        freezing = air[day] < p["threshold"]
        snow += np.where(freezing, rain[day], 0.0)
        melt = np.clip(p["melt_rate"] * (air[day] - p["threshold"]), 0, snow)
        snow -= melt
        water = np.where(freezing, 0.0, rain[day]) + melt

        recharge = water * np.minimum(soil / p["capacity"], 1) ** p["shape"]
        soil += water - recharge
        soil -= demand[day] * np.minimum(soil / (p["wilting"] * p["capacity"]), 1)

        upper += recharge
        percolation = np.minimum(p["percolation"], upper)
        upper -= percolation
        lower += percolation
        quick = p["k_flood"] * np.maximum(upper - p["spill"], 0) + p["k_upper"] * upper
        slow = p["k_lower"] * lower
        upper -= quick
        lower -= slow

        if day >= warm_up and not np.isnan(gauged[day]):
            squared_error += (quick + slow - gauged[day]) ** 2

    scored = gauged[warm_up:]
    efficiency = 1 - squared_error / np.nansum((scored - np.nanmean(scored)) ** 2)
    best = np.argmax(efficiency)
    return efficiency, {name: float(values[best]) for name, values in p.items()}


def ozone_isopleths(nox: np.ndarray, hydrocarbons: np.ndarray, minutes: float) -> np.ndarray:
    """Integrate stiff smog chemistry from dawn for each mixture, and return the peaks of ozone."""
    index = {name: i for i, name in enumerate(SPECIES)}
    orders = np.zeros((len(MECHANISM), len(SPECIES)), dtype=int)
    yields = np.zeros(orders.shape)
    for row, (reactants, products, _) in enumerate(MECHANISM):
        for name in reactants:
            orders[row, index[name]] += 1
        for name, amount in products.items():
            yields[row, index[name]] = amount
    stoichiometry = (yields - orders).T
    constants = np.array([constant for _, _, constant in MECHANISM])

    def tendency(t: float, c: np.ndarray) -> np.ndarray:
        rates = constants * np.prod(c**orders, axis=1)
        rates[:3] *= max(np.sin(np.pi * t / 840), 0.0)
        return stoichiometry @ rates - 3e-4 * c

    times = np.linspace(0, minutes, 85)
    peaks = np.empty((len(nox), len(hydrocarbons)))
    for i, j in np.ndindex(peaks.shape):
        start = np.zeros(len(SPECIES))
        start[[index["NO"], index["NO2"]]] = 0.75 * nox[i], 0.25 * nox[i]
        start[[index["RH"], index["RCHO"]]] = 0.95 * hydrocarbons[j], 0.05 * hydrocarbons[j]
        solution = solve_ivp(tendency, (0, minutes), start, "LSODA", times, rtol=1e-9, atol=1e-14)
        if not solution.success:
            raise RuntimeError(solution.message)
        peaks[i, j] = 1000 * solution.y[index["O3"]].max()
    return peaks
