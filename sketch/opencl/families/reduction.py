"""Reductions by work-groups. Their order follows from the shapes, whatever the group's size."""

import math
from collections.abc import Sequence
from dataclasses import replace

from sketch.emit.holes import sibling_names
from sketch.ir.graph import Shape
from sketch.ir.rounding import ceil_div, power_of_two
from sketch.ir.stages import Access, Formula, Result, Stage
from sketch.ir.terms import intermediate, loading
from sketch.opencl.addressing import Position, held_name
from sketch.opencl.budget import MOST_LANES, Budget, Sizing
from sketch.opencl.code import Code, Heading, Launch
from sketch.opencl.families.items import anchor_holes

# A list is dealt out to strands, each of which takes at least so many terms, and at most.
_SHORTEST_STRAND, _LONGEST_STRAND = 8, 128
# With lanes along the list, and across lists. Sixteen siblings of 8 bytes still fit local memory.
_MOST_STRANDS = {True: 64, False: 16}
# With fewer results than this, strands are kept short, so that there are groups for a whole device.
_FEW_RESULTS, _STRAND_OF_FEW = 4096, 64


def reduction(stage: Stage, heading: Heading) -> list[Launch]:
    axes = [axis for axis in stage.order if axis in stage.spatial]
    kept = (*stage.outer, *stage.inner)
    length, lists = math.prod(stage.prologue.shape[axis] for axis in axes), stage.extent(kept)
    is_along = not stage.inner and (length >= MOST_LANES or lists == 1)
    strands = min(_MOST_STRANDS[is_along], power_of_two(length // _SHORTEST_STRAND))
    strands = max(strands, MOST_LANES) if is_along else strands
    chunk = strands * (_STRAND_OF_FEW if lists < _FEW_RESULTS else _LONGEST_STRAND)
    parts, rest = ceil_div(length, chunk), list[Launch]()
    if parts > 1:
        stage, last = in_parts(stage, parts)
        rest = reduction(last, heading)
    # A struct's members are aligned, so each may take as much as the widest.
    lane_bytes = len(stage.anchors) * max(4, *(dtype.itemsize for dtype in stage.sum_dtypes))

    def size(budget: Budget) -> Sizing:
        lanes = budget.lanes_for(MOST_LANES if is_along else lists)
        while not is_along and strands * lanes * lane_bytes > budget.local_bytes:
            lanes //= 2
        slots, count = (strands // lanes, lists) if is_along else (strands, ceil_div(lists, lanes))
        room = (budget.local_bytes // lane_bytes - 2 * lanes * is_along) // (
            slots * lanes + is_along
        )
        wanted = max(1, budget.group * budget.turns // slots)
        shared_out = ceil_div(count * parts, budget.enough_groups)
        items = min(room, wanted, count, max(shared_out, budget.group // slots))
        group = min(budget.group, power_of_two(items * slots))
        defines = {"GROUP": group, "LANES": lanes, "ITEMS": items}
        return Sizing(defines, ceil_div(count, items) * parts)

    code = Code(heading)
    code.reaches(length + chunk)
    load = Position({"list": kept, "x": axes}, "x" if is_along else "list")
    finish = Position({"list": kept, "part": axes}, "list", aligned=not is_along)
    values = anchor_holes(code, stage, load, finish)
    values |= {"length": length, "lists": lists, "strands": strands, "chunk": chunk}
    results = zip(sibling_names(stage), map(held_name, stage.sum_dtypes), strict=True)
    values |= {"is_along": is_along, "results": list(results)}
    return [code.launch("reduction", size, **values), *rest]


def in_parts(stage: Stage, parts: int) -> tuple[Stage, Stage]:
    """A stage that stores the totals of each part of a list, and one that takes those as a list."""
    last = max(stage.spatial, key=lambda x: (stage.prologue.shape[x] > 1, stage.order.index(x)))
    lengths = dict.fromkeys(stage.spatial, 1) | {last: parts}
    shape = tuple(lengths.get(axis, length) for axis, length in enumerate(stage.shape))
    totals = tuple(intermediate(shape, dtype, stage.order) for dtype in stage.sum_dtypes)
    return storing(stage, totals, shape), replace(stage, prologue=loading(totals, shape))


def storing(stage: Stage, totals: Sequence[Access], shape: Shape) -> Stage:
    """With no epilogue."""
    results = tuple(Result(index, total.dtype) for index, total in enumerate(totals))
    epilogue = Formula(shape, results, tuple(range(len(results))))
    return replace(stage, epilogue=epilogue, stores=tuple(totals))
