"""Joins passes into kernels, where their tiles fit local memory and their halos cost least."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from sketch.ir.graph import Origin
from sketch.ir.stages import Access, Buffer, Kernel
from sketch.opencl.budget import DRIVERS_LOCAL_BYTES, LEAST_LOCAL_BYTES, TYPICAL_GPU
from sketch.opencl.tiles.layout import Layout, Misfit, lay_out
from sketch.opencl.tiles.passes import Pass, with_borders_apart, with_earlier_results_in_tiles
from sketch.opencl.tiles.sizing import Sizer

# Halos that leave a kernel's cost within so many times the least are not weighed against a cut.
_SURELY_WORTH = 1.5
# In arithmetic on a vector.
_LAUNCH_COST = 1_000_000
_HALOS = "halos for the next pass would repeat more work than they save in traffic"
# Build time follows a kernel's terms.
_MOST_TERMS, _PASS_TERMS = 2000, 40


@dataclass(frozen=True, eq=False)
class TileKernel(Kernel):
    layout: Layout
    reason: str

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


class _Way(NamedTuple):
    """To run the passes from some point on: their cost, and where the first kernel ends."""

    cost: float
    layout: Layout
    end: int
    reason: str


def tile_kernels(passes: Sequence[Pass], kept: Collection[Buffer], reason: str) -> list[TileKernel]:
    """Later kernels read what is `kept`. `reason` is why the last one ends."""
    with suppress(Misfit):
        sizer = Sizer(whole := _fitted(passes, (), kept))
        if sizer.cost(TYPICAL_GPU) <= _SURELY_WORTH * sizer.least_cost(TYPICAL_GPU) + _LAUNCH_COST:
            return [TileKernel(whole, reason)]
    passes, joined = with_borders_apart(passes)
    # The pieces of one value stay together.
    buffers = [each.stores[0].buffer for each in passes]
    starts = [at for at in range(len(passes)) if at == 0 or buffers[at] is not buffers[at - 1]]
    ways: dict[int, _Way] = {}
    for start in reversed(starts):
        ends, found = [at for at in (*starts, len(passes)) if at > start], list[_Way]()
        for end in ends:
            try:
                own, others = joined(passes[start:end]), [*passes[:start], *passes[end:]]
                layout = _fitted(own, others, kept, is_least=end == ends[0])
            except Misfit as misfit:
                found[-1] = found[-1]._replace(reason=str(misfit))
                break
            cost = Sizer(layout).cost(TYPICAL_GPU) + _LAUNCH_COST
            rest, why = (ways[end].cost, _HALOS) if end in ways else (0, reason)
            found.append(_Way(cost + rest, layout, end, why))
        ways[start] = min(found, key=lambda way: way.cost)
    kernels, start = [], 0
    while way := ways.get(start):
        kernels.append(TileKernel(way.layout, way.reason))
        start = way.end
    return kernels


def _fitted(
    own: Sequence[Pass], others: Sequence[Pass], kept: Collection[Buffer], is_least: bool = False
) -> Layout:
    """The least kernel always fits, since it can read global memory alone."""
    if not is_least and sum(len(each.formula.terms) + _PASS_TERMS for each in own) > _MOST_TERMS:
        raise Misfit("more passes would take too long to build")
    if len(staged := with_earlier_results_in_tiles(own)) > len(own):
        with suppress(Misfit):
            return _within_local_memory(lay_out(staged, others, kept))
    return _within_local_memory(lay_out(own, others, kept))


def _within_local_memory(layout: Layout) -> Layout:
    if not Sizer(layout).fits(LEAST_LOCAL_BYTES - DRIVERS_LOCAL_BYTES):
        raise Misfit("the tiles of the next pass would not fit in local memory")
    return layout
