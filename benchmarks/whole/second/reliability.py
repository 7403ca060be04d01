"""These programs check that a power grid survives outages, and that a tower survives waves."""

import itertools

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu


def _admittance(ends: np.ndarray, impedance: np.ndarray, buses: int) -> sparse.csr_array:
    i, j = ends.T
    y = 1 / impedance
    own = y + 0.005j
    entries = np.concatenate([own, own, -y, -y])
    places = np.concatenate([i, j, i, j]), np.concatenate([i, j, j, i])
    return sparse.csr_array((entries, places), shape=(buses, buses))


def _power_flow(
    ybus: sparse.csr_array, injection: np.ndarray, regulated: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Solve for the complex voltages by Newton and Raphson's method. Bus 0 takes up the slack."""
    turning, floating = np.arange(1, len(start)), np.flatnonzero(~regulated)
    angle, magnitude = np.angle(start), np.abs(start)
    for _ in range(20):
        voltage = magnitude * np.exp(1j * angle)
        current = ybus @ voltage
        mismatch = voltage * current.conj() - injection
        residual = np.concatenate([mismatch[turning].real, mismatch[floating].imag])
        if np.linalg.norm(residual, np.inf) < 1e-9:
            return voltage

        v, i = sparse.diags_array(voltage), sparse.diags_array(current)
        unit = sparse.diags_array(voltage / magnitude)
        by_angle = (1j * v @ (i - ybus @ v).conj()).tocsr()
        by_magnitude = (v @ (ybus @ unit).conj() + i.conj() @ unit).tocsr()
        jacobian = sparse.block_array(
            [
                [by_angle[turning][:, turning].real, by_magnitude[turning][:, floating].real],
                [by_angle[floating][:, turning].imag, by_magnitude[floating][:, floating].imag],
            ],
            format="csc",
        )
        correction = splu(jacobian).solve(residual)
        angle[turning] -= correction[: len(turning)]
        magnitude[floating] -= correction[len(turning) :]
    raise RuntimeError("the power flow did not converge")


def grid_contingencies(
    ends: np.ndarray,
    impedance: np.ndarray,
    injection: np.ndarray,
    regulated: np.ndarray,
    outages: int,
) -> tuple[np.ndarray, list[dict[str, float]]]:
    """Trip the busiest lines of an AC network in turn, and report currents and voltages."""
    buses = len(injection)
    flat = np.where(regulated, 1.02, 1.0).astype(complex)
    base = _power_flow(_admittance(ends, impedance, buses), injection, regulated, flat)
    usual = np.abs((base[ends[:, 0]] - base[ends[:, 1]]) / impedance)
    rating = 1.3 * usual + 0.2

    reports = []
    for line in np.argsort(-usual)[:outages]:
        live = np.arange(len(ends)) != line
        ybus = _admittance(ends[live], impedance[live], buses)
        voltage = _power_flow(ybus, injection, regulated, base)
        current = np.abs((voltage[ends[live, 0]] - voltage[ends[live, 1]]) / impedance[live])
        reports.append(
            {
                "line": int(line),
                "overloads": int(np.count_nonzero(current > rating[live])),
                "worst_loading": float(np.max(current / rating[live])),
                "lowest_voltage": float(np.abs(voltage).min()),
            }
        )
    return base, reports


def _jonswap(frequency: np.ndarray, height: float, period: float) -> np.ndarray:
    ratio = frequency * period
    width = np.where(ratio < 1, 0.07, 0.09)
    shape = ratio**-5 * np.exp(-1.25 * ratio**-4) * 3.3 ** np.exp(-0.5 * ((ratio - 1) / width) ** 2)
    return shape * height**2 / (16 * np.trapezoid(shape, frequency))


def _rainflow(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of each cycle by the four-point rule, and whether it is whole or half."""
    change = np.diff(signal)
    reversals = signal[1:-1][change[:-1] * change[1:] < 0]
    stack: list[float] = []
    closed = []
    for point in reversals:
        stack.append(point)
        while len(stack) >= 4:
            inner = abs(stack[-2] - stack[-3])
            if inner > abs(stack[-1] - stack[-2]) or inner > abs(stack[-3] - stack[-4]):
                break
            closed.append(inner)
            del stack[-3:-1]
    residue = [abs(b - a) for a, b in itertools.pairwise(stack)]
    return np.array(closed + residue), np.repeat([1.0, 0.5], [len(closed), len(residue)])


def tower_fatigue(sea_states: np.ndarray, samples: int, dt: float) -> tuple[float, np.ndarray]:
    """Estimate the years that an offshore tower's weld lasts, and its yearly cycles by range.

    Each sea state has a wave height, a period and a share of the time. Its stress is synthesised
    from random phases, and its cycles are counted and summed by Miner's rule.
    """
    rng = np.random.default_rng(5)
    frequency = np.fft.rfftfreq(samples, dt)[1:]
    tuning = frequency / 0.3
    response = 8 / (1 - tuning**2 + 0.06j * tuning)
    bins = np.linspace(0, 200, 41)

    damage, spectrum = 0.0, np.zeros(len(bins) - 1)
    for height, period, share in sea_states:
        amplitude = np.sqrt(2 * _jonswap(frequency, height, period) * frequency[0])
        waves = amplitude * np.exp(2j * np.pi * rng.random(len(frequency)))
        stress = np.fft.irfft(np.r_[0, response * waves], samples) * samples / 2
        ranges, counts = _rainflow(stress)
        yearly = counts * share * 365.25 * 86_400 / (samples * dt)
        endurance = np.where(ranges > 52.6, 10**12.164 / ranges**3, 10**15.606 / ranges**5)
        damage += np.sum(yearly / endurance)
        spectrum += np.histogram(ranges, bins, weights=yearly)[0]
    return float(1 / damage), spectrum
