"""Joins passes into kernels, where their tiles fit local memory and their halos cost least."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from sketch.ir.graph import Origin
from sketch.ir.stages import Access, Buffer, Pipeline, PlannedKernel, Stage
from sketch.opencl.budget import DRIVERS_LOCAL_BYTES, LEAST_LOCAL_BYTES, TYPICAL_GPU
from sketch.opencl.tiles.layout import CannotFuseError, TileLayout, lay_out
from sketch.opencl.tiles.passes import TilePass, with_borders_apart, with_earlier_results_in_tiles
from sketch.opencl.tiles.sizing import TileSizer

# No cuts are searched for if one kernel costs at most this many times what it would with no halos.
_SURELY_WORTH = 1.5
# The cost of starting a kernel, in the units of `TileSizer`.
_LAUNCH_COST = 1_000_000
_HALOS = "halos for the next pass would repeat more work than they save in traffic"
# The most terms in a kernel, since its build time grows with them.
_MOST_TERMS = 2000
# The number of terms that a pass's own loops count as.
_PASS_TERMS = 40


@dataclass(frozen=True, eq=False)
class TileKernel(PlannedKernel):
    """A planned kernel whose passes hand tiles to each other through local memory."""

    layout: TileLayout
    reason: str
    work: tuple[Stage | Pipeline, ...] = ()
    is_part: bool = False

    @property
    def origins(self) -> tuple[Origin, ...]:
        passes = self.layout.passes
        done = [origin for each in passes for origin in each.origins]
        return tuple(dict.fromkeys(done if any(each.stage for each in passes) else sorted(done)))

    @property
    def loads(self) -> list[Access]:
        return [x for each in self.layout.passes for x in each.loads if x.buffer.space != "local"]

    @property
    def stores(self) -> list[Access]:
        return [x for each in self.layout.passes for x in each.stores if x.buffer.space != "local"]

    @property
    def multiply_adds(self) -> int:
        return sum(each.multiply_adds for each in self.layout.passes)


class _Split(NamedTuple):
    """A way to run the passes from some point on."""

    cost: float
    # Its first kernel, the number of the pass after that, and why the kernel ends there.
    layout: TileLayout
    end: int
    reason: str


def tile_kernels(
    passes: Sequence[TilePass], kept: Collection[Buffer], reason: str
) -> list[TileKernel]:
    """Returns the cheapest way to run a chain of passes as one or more kernels.

    Later kernels read the buffers that are `kept`, and `reason` is why the chain ends. The cuts are
    found by dynamic programming, from the last pass back.
    """
    with suppress(CannotFuseError):
        sizer = TileSizer(whole := _fitted(passes, (), kept))
        if sizer.cost(TYPICAL_GPU) <= _SURELY_WORTH * sizer.least_cost(TYPICAL_GPU) + _LAUNCH_COST:
            return [TileKernel(whole, reason, _stages_of(passes))]
    passes, joined = with_borders_apart(passes)
    # The pieces of one value stay together.
    buffers = [each.stores[0].buffer for each in passes]
    starts = [at for at in range(len(passes)) if at == 0 or buffers[at] is not buffers[at - 1]]
    best: dict[int, _Split] = {}
    for start in reversed(starts):
        ends, found = [at for at in (*starts, len(passes)) if at > start], list[_Split]()
        for end in ends:
            try:
                own, others = joined(passes[start:end]), [*passes[:start], *passes[end:]]
                layout = _fitted(own, others, kept, is_smallest=end == ends[0])
            except CannotFuseError as refusal:
                found[-1] = found[-1]._replace(reason=str(refusal))
                break
            cost = TileSizer(layout).cost(TYPICAL_GPU) + _LAUNCH_COST
            rest, why = (best[end].cost, _HALOS) if end in best else (0, reason)
            found.append(_Split(cost + rest, layout, end, why))
        best[start] = min(found, key=lambda split: split.cost)
    kernels, start = [], 0
    while split := best.get(start):
        work, others = (
            _stages_of(passes[start : split.end]),
            [*passes[:start], *passes[split.end :]],
        )
        is_part = any(x is y for x in _stages_of(others) for y in work)
        kernels.append(TileKernel(split.layout, split.reason, work, is_part))
        start = split.end
    return kernels


def _stages_of(passes: Sequence[TilePass]) -> tuple[Stage, ...]:
    return tuple({id(each.stage): each.stage for each in passes if each.stage}.values())


def _fitted(
    own: Sequence[TilePass],
    others: Sequence[TilePass],
    kept: Collection[Buffer],
    is_smallest: bool = False,
) -> TileLayout:
    """Returns a layout of `own` that fits local memory, or raises `CannotFuseError`.

    The smallest kernel, of just one value, always fits, since it can read global memory directly.
    """
    if not is_smallest and sum(len(each.formula.terms) + _PASS_TERMS for each in own) > _MOST_TERMS:
        raise CannotFuseError("more passes would take too long to build")
    if len(staged := with_earlier_results_in_tiles(own)) > len(own):
        with suppress(CannotFuseError):
            return _within_local_memory(lay_out(staged, others, kept))
    return _within_local_memory(lay_out(own, others, kept))


def _within_local_memory(layout: TileLayout) -> TileLayout:
    if not TileSizer(layout).fits(LEAST_LOCAL_BYTES - DRIVERS_LOCAL_BYTES):
        raise CannotFuseError("the tiles of the next pass would not fit in local memory")
    return layout
