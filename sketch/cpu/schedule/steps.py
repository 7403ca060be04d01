"""Works out how a sliding kernel walks a row.

A column is a vector of the row, reduced over the other spatial axes. Each step loads the columns
that are new to it and carries the rest over from the step before. For a window of 3 with stride 1,
a step carries the columns -1 and 0, loads column 1, and shuffles those into one vector of results.
"""

import functools
import itertools
import math
from dataclasses import dataclass, field, replace

from sketch.cpu.schedule.geometry import SpatialAxis
from sketch.cpu.schedule.shuffles import Lane, Shuffle, shuffle_of
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.ir.index import variable
from sketch.ir.regions import Span
from sketch.ir.rounding import ceil_div
from sketch.symbolic import max, min, pinned, range_of


@dataclass(frozen=True)
class Steps:
    """What each step along a row does, and how many there are.

    Columns are numbered from the first one of a step.
    """

    # Columns that a step moves on, and result vectors that it makes.
    advance: int
    results: int
    # For each result, the vectors that combine into it.
    terms: tuple[tuple[Shuffle, ...], ...] = field(repr=False)
    # Whether some lanes of those meet no tap, and come from the vector `padding`.
    pads: bool = field(repr=False)
    # The columns that a step takes over from the one before, and those that it loads.
    carried: tuple[int, ...]
    loaded: tuple[int, ...]
    # The steps and the result vectors of a row, and the steps that touch neither of its ends.
    count: int
    result_count: int
    inside: range

    def form(self, size: SizeTable) -> Form:
        begin, end = size("inside_first", self.inside.start), size("inside_end", self.inside.stop)
        form = Form(advance=self.advance, results=self.results, terms=self.terms, pads=self.pads)
        form |= {"carried": self.carried, "loaded": self.loaded, "name": Steps.name}
        form |= {"first": self.first, "warm_up": self.warm_up, "step": variable("step")}
        form |= {"count": size("steps", self.count), "inside": Span.between(begin, end)}
        form["inside_results"] = Span.between(begin * self.results, end * self.results)
        form["most_edges"] = self.most_edges if size.dynamic else None
        return Form(form, result_count=size("results", self.result_count))

    @property
    def edges(self) -> list[int]:
        """The steps that must check bounds."""
        return [*range(self.inside.start), *range_of(self.inside.stop, self.count)]

    @property
    def most_edges(self) -> tuple[int, int]:
        """The most edge steps at the start and at the end, for a row of nearly any length."""
        needed = self.carried + self.loaded
        at_end = max(0, max(needed)) // self.advance + 1
        at_start = max(0, ceil_div(-min(needed), self.advance))
        return at_start, max(at_end, self.count - self.inside.stop)

    @property
    def warm_up(self) -> int:
        """How many steps before a result load a column that it needs."""
        reaches = (
            next(n for n in itertools.count(1) if column + n * self.advance in self.loaded)
            for column in self.carried
        )
        return max(reaches, default=0)

    @property
    def first(self) -> int:
        """The first step that has anything to do."""
        return min(0, max(-self.warm_up, -(max(self.loaded) // self.advance)))

    @staticmethod
    def name(column: int) -> str:
        """Returns the C variable of a column."""
        return f"ahead_{column}" if column > 0 else f"behind_{-column}" if column else "here"


def plan_steps(x: SpatialAxis, channels: int, lanes: int, weighted: bool) -> Steps:
    """Returns the steps along a row that has `channels` elements at each position.

    A column holds `lanes` of those elements. If the window is `weighted`, a column has one sum for
    each tap along the row.
    """
    channels = pinned(channels)
    steps = _pattern(replace(x, inputs=0, outputs=0), channels, lanes, weighted)
    advance, results, needed = steps.advance, steps.results, steps.carried + steps.loaded
    whole_inputs, whole_outputs = x.inputs * channels // lanes, x.outputs * channels // lanes
    end = min(whole_outputs // results, (whole_inputs - 1 - max(needed)) // advance + 1)
    vectors = ceil_div(x.outputs * channels, lanes)
    count = ceil_div(vectors, results)
    begin = min(steps.most_edges[0], count)
    return replace(
        steps, count=count, result_count=vectors, inside=range_of(begin, max(begin, end))
    )


@functools.lru_cache(256)
def _pattern(x: SpatialAxis, channels: int, lanes: int, weighted: bool) -> Steps:
    """Returns what each step does, which does not depend on the length of the row."""
    period = 1 if x.window.stride == 1 else channels // math.gcd(channels, lanes)
    advance, results = period * x.input_step, period * x.output_step
    needed: set[int] = set()
    terms, pads = [], False
    for result in range(results):
        sources: list[list[Lane]] = []
        for element in range(result * lanes, (result + 1) * lanes):
            output, channel = divmod(element, channels)
            sources.append([])
            for position, tap in x.meetings(output):
                column, lane = divmod(position * channels + channel, lanes)
                needed.add(column)
                member = f".tap[{tap}]" if weighted else ""
                sources[-1].append((Steps.name(column) + member, lane))
        most = max(1, *map(len, sources))
        pads |= min(map(len, sources)) < most
        padded = [s + [("padding", lane)] * (most - len(s)) for lane, s in enumerate(sources)]
        terms.append(tuple(map(shuffle_of, zip(*padded, strict=True))))
    # A column that a later step needs again is carried through the steps between.
    for low in list(needed):
        high = max(column for column in needed if (column - low) % advance == 0)
        needed.update(range(low, high, advance))
    carried = tuple(sorted(column for column in needed if column + advance in needed))
    loaded = tuple(sorted(needed - set(carried)))
    return Steps(advance, results, tuple(terms), pads, carried, loaded, 0, 0, range(0))
