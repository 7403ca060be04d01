"""Chooses how large a work-group's tile is, by the work that its halos add."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from sketch.ir.index import Expression
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access
from sketch.opencl.addressing import held_bytes
from sketch.opencl.budget import FEWEST_LANES, Budget, Sizing
from sketch.opencl.tiles.layout import Layout, Spans
from sketch.opencl.tiles.passes import Pass

# In arithmetic on a vector: local memory, global memory, starting on a vector, and on a pass.
_LOCAL_COST, _GLOBAL_COST, _VECTOR_COST, _PASS_COST = 2, 30, 6, 20
# In vectors: starting a row where work-items share it, and where one streams it.
_SHARED_ROW, _STREAMED_ROW = 1, 6
# A tile grows only by so much of a gain.
_LEAST_GAIN = 0.002

# A length on each coordinate, as so many times the tile's and so many more.
_Lengths = list[tuple[int, int]]


class Sizer:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._pixel = layout, layout.coordinates[-1].pixel
        self._passes = [
            (_lengths(spans), _bordered(each, layout), *_costs(each))
            for each, spans in zip(layout.passes, layout.spans, strict=True)
        ]
        self._rooms = [
            (held_bytes(room[0].dtype), [_lengths(layout.tiles[tile]) for tile in room])
            for room in layout.rooms
        ]

    def size(self, budget: Budget) -> Sizing:
        lanes, tile = self._best(budget)
        names = (f"TILE_{each.name.upper()}" for each in self._layout.coordinates)
        defines = {"GROUP": budget.group, "LANES": lanes, **dict(zip(names, tile, strict=True))}
        return Sizing(defines, self._groups(tile))

    def fits(self, local_bytes: int, lanes: int = FEWEST_LANES) -> bool:
        smallest = [lengths[0] for lengths in self._choices(lanes)]
        return self._bytes(smallest, lanes) <= local_bytes

    def cost(self, budget: Budget) -> float:
        lanes, tile = self._best(budget)
        return self._time(tile, lanes, budget) + self._handing_on(budget)

    def least_cost(self, budget: Budget) -> float:
        """With no halos, as if the whole were one tile."""
        return self._time(self._layout.extents, budget.lanes, budget) + self._handing_on(budget)

    def _handing_on(self, budget: Budget) -> float:
        """It counts again, since it goes through memory where halos go through a cache."""
        stored = {x.buffer for each in self._layout.passes for x in each.stores}
        nbytes = sum(buffer.nbytes for buffer in stored if buffer.space == "arena")
        return 2 * _GLOBAL_COST * nbytes / (4 * budget.lanes)

    def _best(self, budget: Budget) -> tuple[int, list[int]]:
        """Goes downhill from the smallest tile, and then trades one side for another."""
        lanes = budget.lanes_for(self._layout.extents[-1] * self._pixel)
        while lanes > FEWEST_LANES and not self.fits(budget.local_bytes, lanes):
            lanes //= 2
        choices = self._choices(lanes)

        def tile(picks: Sequence[int]) -> list[int]:
            return [lengths[pick] for lengths, pick in zip(choices, picks, strict=True)]

        @functools.cache
        def time(picks: tuple[int, ...]) -> float:
            if any(not 0 <= pick < len(x) for x, pick in zip(choices, picks, strict=True)):
                return math.inf
            fits = self._bytes(tile(picks), lanes) <= budget.local_bytes
            return self._time(tile(picks), lanes, budget) if fits else math.inf

        picks = (0,) * len(choices)
        for trades in (False, True):
            while time(best := min(_moves(picks, trades), key=time)) < time(picks) * (
                1 - _LEAST_GAIN
            ):
                picks = best
        return lanes, tile(picks)

    def _choices(self, lanes: int) -> list[list[int]]:
        """Lengths that part each extent evenly, each about a quarter longer than the last."""
        choices, extents = [], self._layout.extents
        for extent, unit in zip(extents, [*[1] * len(extents[1:]), lanes], strict=True):
            lengths = [min(extent, unit)]
            while lengths[-1] < extent:
                parts = max(1, extent // max(lengths[-1] + unit, lengths[-1] * 5 // 4))
                lengths.append(min(extent, ceil_div(extent, parts * unit) * unit))
            choices.append(lengths)
        return choices

    def _groups(self, tile: Sequence[int]) -> int:
        return math.prod(map(ceil_div, self._layout.extents, tile))

    def _time(self, tile: Sequence[int], lanes: int, budget: Budget) -> float:
        total, group = 0.0, budget.group
        row = _SHARED_ROW if group > 1 else _STREAMED_ROW
        grid = list(map(ceil_div, self._layout.extents, tile))
        for lengths, whole, cost, traffic in self._passes:
            *rows, width = map(min, _at(lengths, tile), whole)
            count, vectors = math.prod(rows), ceil_div(width * self._pixel, lanes)
            # On average half of the last turn's work-items have nothing to do.
            work = count * vectors * (cost + traffic) + group * (cost / 2 + _PASS_COST)
            work += count * row * (traffic + _VECTOR_COST * (group == 1))
            # A thin piece lies in few groups.
            steps = (times * n for (times, _), n in zip(lengths, tile, strict=True))
            met = (
                n // step + 1 if step else math.inf for n, step in zip(whole, steps, strict=True)
            )
            total += work * math.prod(map(min, grid, met))
        # The last groups to run leave units idle.
        return total * (1 + (budget.units - 1) / math.prod(grid))

    def _bytes(self, tile: Sequence[int], lanes: int) -> int:
        total = 0
        for itemsize, tiles in self._rooms:
            largest = max(math.prod(_at(lengths, tile)) for lengths in tiles) * self._pixel
            # With the two vectors that may be read past its end, and one for alignment.
            total += (largest + 3 * lanes) * itemsize
        return total


def _moves(picks: tuple[int, ...], trades: bool) -> Iterator[tuple[int, ...]]:
    """Longer on one coordinate, and with `trades` shorter on another. Rounding makes for bumps."""
    places = range(len(picks))[::-1]
    for longer, by in itertools.product(places, (1, 2, 3)):
        for shorter, less in itertools.product(places, (0, 1, 2)) if trades else [(0, 0)]:
            yield tuple(
                x + by * (at == longer) - less * (at == shorter) for at, x in enumerate(picks)
            )


def _lengths(spans: Spans) -> _Lengths:
    counts = (span.count for span in spans)
    return [(n.terms[0][1], n.constant) if isinstance(n, Expression) else (0, n) for n in counts]


def _at(lengths: _Lengths, tile: Sequence[int]) -> list[int]:
    return [times * n + more for (times, more), n in zip(lengths, tile, strict=True)]


def _bordered(each: Pass, layout: Layout) -> list[int]:
    shape = list(each.formula.shape)
    for margin in each.margins:
        shape[margin.axis] += margin.begin + margin.end
    return [coordinate.length(shape) for coordinate in layout.coordinates]


def _costs(each: Pass) -> tuple[int, int]:
    """Of a vector: its instructions, and its global memory."""

    def traffic_of(accesses: Sequence[Access]) -> int:
        moved = (x for x in accesses if x.buffer.space not in ("local", "constant"))
        return _GLOBAL_COST * sum(max(1, access.dtype.itemsize // 4) for access in moved)

    cost, traffic = _VECTOR_COST + _LOCAL_COST * len(each.stores), traffic_of(each.stores)
    for formula, times in [(each.formula, 1), *((x.formula, x.taps) for x in each.loops)]:
        cost += times * (formula.cost + _LOCAL_COST * len(formula.loads))
        traffic += times * traffic_of(formula.loads)
    return cost, traffic
