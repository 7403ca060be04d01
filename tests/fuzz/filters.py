"""Draws filters, and formulas of shifted slices."""

import numpy as np

import sketch as sk
from tests.fuzz.elementwise import elementwise
from tests.fuzz.graphs import Step, call_text, magnitude, sum_tolerance
from tests.ndimage.support import PAD_MODES, taps


def _any_slack(moved):
    return lambda _, slacks: np.where(moved(slacks[0]) > 0, np.inf, 0)


def stencil(graph, x):
    if not (x.array.ndim and x.array.size):
        return elementwise(graph, x)
    size, mode = [1] * x.array.ndim, graph.pick(*PAD_MODES)
    most = graph.pick(3, 3, 5, 12) if x.array.size < 30_000 else 3
    for axis in graph.random.sample(range(len(size)), min(len(size), graph.pick(1, 2, 2))):
        size[axis] = graph.random.randint(1, most)
    footprint = graph.numbers.random(size) < graph.pick(0.6, 1, 1)
    footprint.flat[0] = True
    dtype, count = x.array.dtype, int(footprint.sum())

    def reach(slack):
        return taps(slack, footprint, mode).max(0)

    if graph.chance(0.5) or dtype.kind == "b":
        rank = graph.pick(0, count - 1, count // 2, graph.random.randrange(count))

        def ranked(a):
            ordered = np.sort(taps(a, footprint, mode), 0)
            return np.where(ordered[-1] != ordered[-1], ordered[-1], ordered[rank])

        def record(a):
            return sk.ndimage.rank_filter(a, rank, footprint=footprint, mode=mode)

        text = call_text("rank_filter", "{}", rank, footprint=footprint.tolist(), mode=mode)
        return Step(text, [x], record, ranked, carry=_any_slack(reach), signs_zero=False)

    is_float = dtype.kind == "f"
    weights = (
        graph.numbers.standard_normal(size) if is_float else graph.numbers.integers(1, 4, size)
    ) * footprint

    def summed(a, weights=weights):
        values = taps(a, footprint, mode).astype(np.float64 if is_float else a.dtype)
        return sum(
            tap * weight
            for tap, weight in zip(values, weights[footprint].astype(values.dtype), strict=True)
        )

    def tolerance(a):
        return sum_tolerance(summed(magnitude(a), np.abs(weights)), dtype)

    def record(a):
        return sk.ndimage.correlate(a, weights, mode=mode)

    text = call_text("correlate", "{}", weights.tolist(), mode=mode)
    return Step(
        text, [x], record, summed, tolerance if is_float else None, _any_slack(reach), dtype=dtype
    )


def shifts(graph, x):
    """The difference of two shifted slices, of a padded array or not, or of a rolled one."""
    if not (x.array.ndim and x.array.size) or x.array.dtype == bool:
        return elementwise(graph, x)
    mode, axis = (
        graph.pick(None, "roll", *PAD_MODES.values()),
        graph.random.randrange(x.array.ndim),
    )
    reaches = [graph.pick(0, 1, 2) * (n > 2) for n in x.array.shape]
    starts = [[graph.random.randint(0, reach) for reach in reaches] for _ in range(2)]
    keys = [
        tuple(slice(at, at - r or None) for at, r in zip(each, reaches, strict=True))
        for each in starts
    ]
    by = graph.pick(-1, 1, 2, 40)

    def pair(a):
        if mode == "roll":
            return a, np.roll(a, by, axis)
        a = np.pad(a, [(reach, 0) for reach in reaches], mode) if mode else a
        return a[keys[0]], a[keys[1]]

    def difference(a):
        return np.subtract(*pair(a))

    text = f"shifts({{}}, {mode}, {(by, axis) if mode == 'roll' else keys})"
    return Step(text, [x], difference, difference, carry=_any_slack(lambda s: np.add(*pair(s))))
