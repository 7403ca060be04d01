"""Chooses how large a work-group's tile is, by the work that its halos add."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from sketch.ir.index import Expression
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access
from sketch.opencl.addressing import bytes_per_lane
from sketch.opencl.budget import FEWEST_LANES, GroupBudget, LaunchSize
from sketch.opencl.divisors import Divisor
from sketch.opencl.tiles.layout import Spans, TileLayout
from sketch.opencl.tiles.passes import TilePass

# Costs are in arithmetic instructions on a vector. This is that of an access to local memory.
_LOCAL_COST = 2
# An access to global memory, for each 4 bytes of a lane.
_GLOBAL_COST = 30
# Working out a vector's position.
_VECTOR_COST = 6
# Starting a pass, for each work-item.
_PASS_COST = 20
# Counting the taps on one axis of a divisor.
_TAP_COUNT_COST = 6
# Starting a row costs the memory traffic of so many vectors, where work-items share the row.
_SHARED_ROW = 1
# The same, where one work-item goes through the whole row.
_STREAMED_ROW = 6
# A tile changes only if that saves this share of the cost.
_LEAST_GAIN = 0.002

# A length on each coordinate, as the pair (times, more) for `times * the tile's length + more`.
_Lengths = list[tuple[int, int]]


class TileSizer:
    """Estimates a kernel's cost for each size of tile, and finds the best that fits a budget.

    Large tiles repeat less work in their halos. Small ones fit local memory and keep units busy.
    """

    def __init__(self, layout: TileLayout) -> None:
        self._layout, self._pixel = layout, layout.coordinates[-1].pixel
        self._passes = [
            (_lengths(spans), _bordered(each, layout), *_costs(each))
            for each, spans in zip(layout.passes, layout.spans, strict=True)
        ]
        self._arrays = [
            (bytes_per_lane(tiles[0].dtype), [_lengths(layout.tiles[tile]) for tile in tiles])
            for tiles in layout.local_arrays
        ]

    def size(self, budget: GroupBudget) -> LaunchSize:
        """Returns the size of a launch with the best tile."""
        lanes, tile = self._best(budget)
        names = (f"TILE_{each.name.upper()}" for each in self._layout.coordinates)
        defines = {"GROUP": budget.group, "LANES": lanes, **dict(zip(names, tile, strict=True))}
        return LaunchSize(defines, math.prod(map(ceil_div, self._layout.extents, tile)))

    def fits(self, local_bytes: int, lanes: int = FEWEST_LANES) -> bool:
        """Returns whether the smallest tile fits so much local memory."""
        smallest = [lengths[0] for lengths in self._choices(lanes)]
        return self._bytes(smallest, lanes) <= local_bytes

    def cost(self, budget: GroupBudget) -> float:
        """Returns the kernel's cost with the best tile."""
        lanes, tile = self._best(budget)
        return self._time(tile, lanes, budget) + self._handing_on(budget)

    def least_cost(self, budget: GroupBudget) -> float:
        """Returns what it would cost with no halos, as if the whole result were one tile."""
        return self._time(self._layout.extents, budget.lanes, budget) + self._handing_on(budget)

    def _handing_on(self, budget: GroupBudget) -> float:
        """Returns the extra cost of the intermediates that it stores for later kernels.

        Those go through main memory, whereas the loads that halos repeat are likely to hit a cache.
        """
        stored = {x.buffer for each in self._layout.passes for x in each.stores}
        nbytes = sum(buffer.nbytes for buffer in stored if buffer.space == "arena")
        return 2 * _GLOBAL_COST * nbytes / (4 * budget.lanes)

    def _best(self, budget: GroupBudget) -> tuple[int, list[int]]:
        """Returns the number of lanes and the tile's lengths.

        It grows the smallest tile for as long as that pays, and then trades one side for another.
        """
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
            while True:
                best = min(_moves(picks, trades), key=time)
                if time(best) >= time(picks) * (1 - _LEAST_GAIN):
                    break
                picks = best
        return lanes, tile(picks)

    def _choices(self, lanes: int) -> list[list[int]]:
        """Returns the lengths to try on each coordinate.

        They divide its extent about evenly, and each is about a quarter longer than the one before.
        """
        choices, extents = [], self._layout.extents
        for extent, unit in zip(extents, [1] * (len(extents) - 1) + [lanes], strict=True):
            lengths = [min(extent, unit)]
            while lengths[-1] < extent:
                parts = max(1, extent // max(lengths[-1] + unit, lengths[-1] * 5 // 4))
                lengths.append(min(extent, ceil_div(extent, parts * unit) * unit))
            choices.append(lengths)
        return choices

    def _time(self, tile: Sequence[int], lanes: int, budget: GroupBudget) -> float:
        """Returns the cost of all the work-groups, with tiles of these lengths."""
        total, group = 0.0, budget.group
        row, row_setup = (_SHARED_ROW, 0) if group > 1 else (_STREAMED_ROW, _VECTOR_COST)
        grid = list(map(ceil_div, self._layout.extents, tile))
        for lengths, whole, cost, traffic in self._passes:
            *rows, width = map(min, _at(lengths, tile), whole)
            count, vectors = math.prod(rows), ceil_div(width * self._pixel, lanes)
            # On average half of the work-items have nothing to do in a pass's last round.
            work = count * vectors * (cost + traffic) + group * (cost / 2 + _PASS_COST)
            work += count * row * (traffic + row_setup)
            # A thin piece of a concatenation, such as an edge, lies in only a few groups.
            steps = (times * n for (times, _), n in zip(lengths, tile, strict=True))
            met = (
                n // step + 1 if step else math.inf for n, step in zip(whole, steps, strict=True)
            )
            total += work * math.prod(map(min, grid, met))
        # The last groups to run leave units idle.
        return total * (1 + (budget.units - 1) / math.prod(grid))

    def _bytes(self, tile: Sequence[int], lanes: int) -> int:
        """Returns the local memory that tiles of these lengths take."""
        total = 0
        for itemsize, tiles in self._arrays:
            largest = max(math.prod(_at(lengths, tile)) for lengths in tiles) * self._pixel
            # With the two vectors that may be read past its end, and one for alignment.
            total += (largest + 3 * lanes) * itemsize
        return total


def _moves(picks: tuple[int, ...], trades: bool) -> Iterator[tuple[int, ...]]:
    """Yields picks that are longer on one coordinate, and with `trades` shorter on another.

    It takes several steps at once too, since rounding makes the cost uneven.
    """
    places = range(len(picks))[::-1]
    for longer, by in itertools.product(places, (1, 2, 3)):
        for shorter, less in itertools.product(places, (0, 1, 2)) if trades else [(0, 0)]:
            moved = list(picks)
            moved[longer] += by
            moved[shorter] -= less
            yield tuple(moved)


def _lengths(spans: Spans) -> _Lengths:
    counts = (span.count for span in spans)
    return [(n.terms[0][1], n.constant) if isinstance(n, Expression) else (0, n) for n in counts]


def _at(lengths: _Lengths, tile: Sequence[int]) -> list[int]:
    return [times * n + more for (times, more), n in zip(lengths, tile, strict=True)]


def _bordered(each: TilePass, layout: TileLayout) -> list[int]:
    """Returns the whole length of a pass on each coordinate, with its margins."""
    shape = list(each.formula.shape)
    for margin in each.margins:
        shape[margin.axis] += margin.begin + margin.end
    return [coordinate.length(shape) for coordinate in layout.coordinates]


def _costs(each: TilePass) -> tuple[int, int]:
    """Returns two costs for one vector of a pass: its instructions, and its global memory."""

    def traffic_of(accesses: Sequence[Access]) -> int:
        moved = (x for x in accesses if x.buffer.space not in ("local", "constant"))
        return _GLOBAL_COST * sum(max(1, access.dtype.itemsize // 4) for access in moved)

    cost, traffic = _VECTOR_COST + _LOCAL_COST * len(each.stores), traffic_of(each.stores)
    for formula, times in [(each.formula, 1), *((x.formula, x.taps) for x in each.loops)]:
        cost += times * (formula.cost + _LOCAL_COST * len(formula.loads))
        traffic += times * traffic_of(formula.loads)
    divisors = (term for term in each.formula.terms if isinstance(term, Divisor))
    return cost + sum(1 + _TAP_COUNT_COST * len(x.counts) for x in divisors), traffic
