"""Merges an elementwise kernel into a reduction that reads the same arrays.

`r -= a * p` and `sum(r * r)` then read their arrays once: the reduction's prologue stores `r` as it
goes. The reduction keeps its lanes and its order, so no bit changes.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sketch.cpu import machine
from sketch.cpu.costs import main_site
from sketch.cpu.lanes import lane_pattern
from sketch.cpu.machine import Target
from sketch.ir.stages import Access, Apply, Buffer, Formula, Lookup, Stage, StageKernel, Term
from sketch.ir.terms import Terms
from sketch.plan.fusion import MOST_STREAMS

# So many kernels may lie between the two, which keeps the search linear.
_FARTHEST = 4


def with_shared_reductions(kernels: Sequence[StageKernel], target: Target) -> list[StageKernel]:
    """Returns the kernels, less the elementwise ones whose work a reduction has taken over."""
    done: list[StageKernel] = []
    for kernel in kernels:
        done.append(kernel)
        while _join_last(done, target):
            pass
    read = {load.buffer for kernel in done for load in kernel.loads}
    return [_without_idle_stores(kernel, read) for kernel in done]


def _join_last(kernels: list[StageKernel], target: Target) -> bool:
    """Makes one kernel of the last and an earlier one, and returns whether it could."""
    for at in reversed(range(len(kernels) - 1)[-1 - _FARTHEST :]):
        first, *between, last = kernels[at:]
        if not (both := _as_one(first, last, target)):
            continue
        if not any(_feeds(first, each) for each in between):
            kernels[at:] = *between, both
            return True
        if not any(_feeds(each, last) for each in between):
            kernels[at:] = both, *between
            return True
    return False


def _without_idle_stores(kernel: StageKernel, read: Collection[Buffer]) -> StageKernel:
    """Returns the kernel without its stores of intermediates that nothing reads any more."""
    stage = kernel.stages[0]
    kept = tuple((at, x) for at, x in stage.kept if x.buffer.space != "arena" or x.buffer in read)
    return kernel if kept == stage.kept else replace(kernel, stages=(replace(stage, kept=kept),))


def _feeds(producer: StageKernel, consumer: StageKernel) -> bool:
    """Returns whether `consumer` loads a buffer that `producer` stores."""
    return not {x.buffer for x in producer.stores}.isdisjoint(x.buffer for x in consumer.loads)


def _as_one(first: StageKernel, last: StageKernel, target: Target) -> StageKernel | None:
    """Returns one kernel that does the work of both, or None if that would not do."""
    if len(first.stages) > 1 or len(last.stages) > 1:
        return None
    maps, reduction = (*first.stages, *last.stages)
    if maps.anchors:
        maps, reduction = reduction, maps
        if _feeds(first, last):
            return None
    if maps.anchors or reduction.algorithm != "reduction" or not _fits(maps, reduction, target):
        return None
    both = _joined(maps, reduction)
    streams = len(both.prologue.loads) + len(both.kept)
    if both.prologue.cost > machine.SHARED_PASS_COST or streams > MOST_STREAMS:
        return None
    return StageKernel((both,), (first if first.stages[0] is reduction else last).reason)


def _fits(maps: Stage, reduction: Stage, target: Target) -> bool:
    """Returns whether the two share an array, and the reduction's vectors suit both."""
    formula, prologue = maps.epilogue, reduction.prologue
    if formula.shape != prologue.shape or maps.lane_bits > reduction.lane_bits:
        return False
    written = {store.buffer for store in maps.stores}
    if any(x.buffer in written and x not in maps.stores for x in prologue.loads):
        return False
    if not written.isdisjoint(x.buffer for x in reduction.epilogue.loads):
        return False
    shared = (x for x in prologue.loads if x in maps.accesses)
    if not any(x.view.distinct_shape == formula.shape for x in shared):
        return False
    if any(isinstance(x, Lookup) or (isinstance(x, Apply) and x.failure) for x in formula.terms):
        return False
    site = main_site(reduction, target)
    if site.length < machine.LONG_ROW or 1 < reduction.extent(reduction.inner) < site.lanes:
        return False

    def lies(access: Access) -> str:
        return lane_pattern(access.view.runs(site.along), site.lanes, aligned=False)

    loads_lie_well = all(lies(x) in ("contiguous", "broadcast") for x in formula.loads)
    return loads_lie_well and all(lies(x) == "contiguous" for x in maps.stores)


def _joined(maps: Stage, reduction: Stage) -> Stage:
    """Returns the reduction, whose prologue now also computes and stores the results of `maps`."""
    terms = Terms()
    stored = dict[Term, int](zip(maps.stores, terms.include(maps.epilogue), strict=True))
    # The reduction takes each stored value as it is computed, and does not load it again.
    every = replace(reduction.prologue, results=tuple(range(len(reduction.prologue.terms))))
    new = terms.include(every, lambda term: stored.get(term, term))
    kept = [(stored[x], x) for x in maps.stores] + [(new[at], x) for at, x in reduction.kept]
    ops = {*reduction.before, *maps.after}.difference(reduction.anchor_ops)
    results = tuple(new[at] for at in reduction.prologue.results)
    prologue = Formula(maps.shape, tuple(terms.terms), results)
    return replace(reduction, prologue=prologue, kept=tuple(kept), before=tuple(sorted(ops)))
