"""This module writes timings as a Markdown table, and sums them up."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean

from benchmarks.whole.measuring import PEERS, Timings

TITLES = {"jit": "jit", "jax": "JAX", "numba": "Numba"}
# A program is long if NumPy takes more seconds than this.
LONG_SECONDS = 5


def line(cells: Sequence[str]) -> str:
    """Return one line of a table."""
    return f"| {' | '.join(cells)} |"


def heading(titles: Sequence[str]) -> str:
    """Return the first two lines of a table whose later columns hold numbers."""
    return f"{line(titles)}\n|---|{'---:|' * (len(titles) - 1)}"


def _ratios(engines: Sequence[str]) -> dict[str, list[str]]:
    """Return the title of each column of ratios, with the engines that `jit` is set against."""
    if "jit" not in engines:
        return {}
    peers = [peer for peer in PEERS if peer in engines]
    if not peers:
        return {"NumPy": ["numpy"]}
    return {"NumPy": ["numpy"], "the faster peer" if len(peers) > 1 else TITLES[peers[0]]: peers}


def _ratio(timings: Timings, others: Sequence[str]) -> float | None:
    """Return how many times faster a later `jit` call is than the fastest of the others."""
    if not all(timings.get(engine) for engine in ("jit", *others)):
        return None
    return min(timings[engine].later for engine in others) / timings["jit"].later


def titles(engines: Sequence[str]) -> list[str]:
    """Return the titles of the columns that `cells` fills."""
    calls = [f"{TITLES[engine]} {call}, s" for engine in engines for call in ("first", "later")]
    return ["NumPy, s", *calls, *(f"Against {title}" for title in _ratios(engines))]


def cells(timings: Timings, engines: Sequence[str]) -> list[str]:
    """Return one program's times and ratios."""
    row = [f"{timings['numpy'].later:.3g}" if timings["numpy"] else "failed"]
    for engine in engines:
        if timing := timings.get(engine):
            row += [f"{timing.first:.3g}", f"{timing.later:.3g}" + " (serial)" * timing.is_serial]
        else:
            row += ["failed" if engine in timings else "-"] * 2
    ratios = (_ratio(timings, others) for others in _ratios(engines).values())
    return row + [f"{ratio:.2f}x" if ratio else "-" for ratio in ratios]


def _mean(ratios: Sequence[float]) -> str:
    return f"{geometric_mean(ratios):.2f}x in geometric mean over {len(ratios)}" if ratios else "-"


def summary(
    results: Mapping[str, Timings], array_programs: Sequence[str], engines: Sequence[str]
) -> list[str]:
    """Return the items of a list that sums up the timings of the programs, given by name."""
    items = []
    if failed := [name for name, timings in results.items() if not all(timings.values())]:
        items.append(f"Failed, and left out of the figures that need them: {', '.join(failed)}")
    later = {name: ratio for name, each in results.items() if (ratio := _ratio(each, ["numpy"]))}
    if not later:
        return items
    pairs = {name: (results[name]["numpy"].later, results[name]["jit"].first) for name in later}
    slow = [name for name, (numpys, first) in pairs.items() if first > 2 * numpys + 2]
    long = [numpys / first for numpys, first in pairs.values() if numpys > LONG_SECONDS]
    lowest = min(later, key=later.__getitem__)
    items += [
        f"First calls over twice NumPy's time plus 2 s: {', '.join(slow) or 'none'}",
        f"First calls against NumPy, where it takes over {LONG_SECONDS} s: {_mean(long)}",
        f"Lowest later call against NumPy: {later[lowest]:.2f}x, in {lowest}",
        f"Later calls against NumPy: {_mean(list(later.values()))}",
    ]
    for title, others in _ratios(engines).items():
        ratios = [ratio for name in array_programs if (ratio := _ratio(results[name], others))]
        items.append(f"Later calls of array programs against {title}: {_mean(ratios)}")
    return items
