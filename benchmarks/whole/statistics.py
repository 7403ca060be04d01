"""These programs summarise tables, time series and simulated losses."""

import numpy as np


def principal_components(data: np.ndarray, keep: int) -> dict[str, np.ndarray]:
    """Project standardised data on its leading components, and score how well each row fits."""
    data = np.asarray(data, dtype=float)
    z = (data - data.mean(axis=0)) / data.std(axis=0, ddof=1)
    values, vectors = np.linalg.eigh(z.T @ z / (len(z) - 1))
    order = np.argsort(values)[::-1][:keep]
    axes = vectors[:, order]
    # An eigenvector's sign is arbitrary, so make its largest entry positive.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(keep)])
    scores = z @ axes
    return {
        "scores": scores,
        "axes": axes,
        "explained": np.cumsum(values[order]) / values.sum(),
        "misfit": np.sqrt(np.mean((z - scores @ axes.T) ** 2, axis=1)),
    }


def _features(series: np.ndarray) -> np.ndarray:
    x = series[~np.isnan(series)]
    z = (x - x.mean()) / x.std()
    change = np.diff(x)
    low, median, high = np.percentile(x, [25, 50, 75])
    peaks = np.flatnonzero((z[1:-1] > z[:-2]) & (z[1:-1] > z[2:]) & (z[1:-1] > 1))
    counts, _ = np.histogram(z, bins=16, range=(-4, 4))
    p = counts[counts > 0] / counts.sum()
    return np.array(
        [
            median,
            high - low,
            np.mean(z**3),
            np.mean(z**4) - 3,
            np.mean(z[1:] * z[:-1]),
            np.mean(z[1:] * z[:-1] < 0),
            change[change > 0].mean(),
            x[np.abs(z) < 2].std(),
            np.diff(peaks).mean() if len(peaks) > 1 else 0.0,
            -np.sum(p * np.log(p)),
        ]
    )


def series_features(recordings: np.ndarray) -> np.ndarray:
    """Describe each recording by ten numbers, leaving out its missing samples."""
    table = np.empty((len(recordings), 10))
    for row, series in enumerate(recordings):
        table[row] = _features(series)
    return table


def bootstrap_gini(income: np.ndarray, resamples: int) -> tuple[float, np.ndarray, float]:
    """Return the Gini coefficient with its bootstrap interval and standard error."""
    rng = np.random.default_rng(5)
    n = len(income)
    ranks = np.arange(1, n + 1)

    def gini(sample: np.ndarray) -> float:
        ordered = np.sort(sample)
        return 2 * np.sum(ranks * ordered) / (n * ordered.sum()) - (n + 1) / n

    estimates = np.array([gini(income[rng.integers(0, n, n)]) for _ in range(resamples)])
    return gini(income), np.quantile(estimates, [0.025, 0.975]), estimates.std(ddof=1)


def time_warping(a: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the dynamic time warping distance of two series and the table of costs."""
    n, m = len(a), len(b)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = (a[i - 1] - b[j - 1]) ** 2 + best
    return np.sqrt(cost[n, m]), cost[1:, 1:]


def _tail(losses: np.ndarray, level: float) -> tuple[float, float]:
    """Return the loss at a level of confidence, and the mean of the losses from there up."""
    worst = np.sort(losses)[int(level * len(losses)) :]
    return float(worst[0]), float(worst.mean())


def reinsurance_losses(
    frequency: np.ndarray, severity: np.ndarray, retention: float, limit: float, years: int
) -> dict[str, object]:
    """Simulate years of claims in several lines of business, under an excess-of-loss treaty."""
    rng = np.random.default_rng(11)
    climate = rng.gamma(8.0, 1 / 8.0, years)
    gross, ceded = np.zeros(years), np.zeros(years)
    premiums, tails = [], []
    for rate, (mu, sigma) in zip(frequency, severity, strict=True):
        year = np.repeat(np.arange(years), rng.poisson(rate * climate))
        claims = rng.lognormal(mu, sigma, len(year))
        large = claims > retention
        layer = np.minimum(claims[large] - retention, limit)
        # The cover is reinstated twice in a year at most.
        recovered = np.minimum(np.bincount(year[large], layer, minlength=years), 3 * limit)
        total = np.bincount(year, claims, minlength=years)
        gross += total
        ceded += recovered
        premiums.append(recovered.mean() + 0.15 * recovered.std())
        tails.append(_tail(total - recovered, 0.995))
    return {
        "premiums": np.array(premiums),
        "line_tails": np.array(tails),
        "gross_tail": _tail(gross, 0.995),
        "net_tail": _tail(gross - ceded, 0.995),
    }
