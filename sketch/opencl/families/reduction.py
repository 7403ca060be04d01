"""Reductions by work-groups.

A *list* is the elements that make one result. It is dealt out to *strands* as cards are dealt: with
64 strands, strand 0 takes elements 0, 64, 128 and so on. Each strand is combined in order, and the
strands are then combined by halves. A long list is first cut into *parts*, whose totals another
launch reduces. All these numbers follow from the shapes, so a group's size changes no bit.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from sketch.emit.holes import sibling_names
from sketch.ir.graph import Shape
from sketch.ir.rounding import ceil_div, power_of_two
from sketch.ir.stages import Access, Stage, StageKernel
from sketch.ir.terms import intermediate, loading
from sketch.opencl.addressing import VectorPosition, lane_type
from sketch.opencl.budget import MOST_LANES, GroupBudget, LaunchSize
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.families.elementwise import anchor_holes
from sketch.opencl.formulas import passing_on

# A list has so few strands that each gets about this many elements, or more.
_SHORTEST_STRAND = 8
# A list is cut into parts so that no strand is longer than this.
_LONGEST_STRAND = 128
# With fewer lists than this, strands are half as long, so that there are groups for a whole device.
_FEW_LISTS = 4096
# The most strands where the lanes of a vector run along one list.
_MOST_STRANDS_ALONG = 64
# The most where each lane has its own list. Sixteen siblings of 8 bytes still fit local memory.
_MOST_STRANDS_ACROSS = 16


def reduction(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch that reduces each list, or each part and then the parts' totals."""
    axes = [axis for axis in stage.order if axis in stage.spatial]
    kept = (*stage.outer, *stage.inner)
    length, lists = math.prod(stage.prologue.shape[axis] for axis in axes), stage.extent(kept)
    is_along = not stage.inner and (length >= MOST_LANES or lists == 1)
    strands = power_of_two(length // _SHORTEST_STRAND)
    if is_along:
        strands = max(MOST_LANES, min(strands, _MOST_STRANDS_ALONG))
    else:
        strands = min(strands, _MOST_STRANDS_ACROSS)
    part_length = strands * (_LONGEST_STRAND // 2 if lists < _FEW_LISTS else _LONGEST_STRAND)
    parts, rest = ceil_div(length, part_length), list[KernelLaunch]()
    if parts > 1:
        stage, last = in_parts(stage, parts)
        rest = reduction(last, kernel)
    # A struct's members are aligned, so each may take as much as the widest.
    lane_bytes = len(stage.anchors) * max(4, *(dtype.itemsize for dtype in stage.sum_dtypes))

    def size(budget: GroupBudget) -> LaunchSize:
        # An item is a list, or a vector of lists. It takes `slots` vectors of local memory.
        lanes = budget.lanes_for(MOST_LANES if is_along else lists)
        capacity = budget.local_bytes // lane_bytes
        if is_along:
            slots, count = strands // lanes, lists
            # Each list's result is kept too, in an array that has two vectors to spare.
            fitting = (capacity - 2 * lanes) // (strands + 1)
        else:
            while strands * lanes > capacity:
                lanes //= 2
            slots, count, fitting = strands, ceil_div(lists, lanes), capacity // (strands * lanes)
        wanted = max(1, budget.group * budget.vectors_per_item // slots)
        shared_out = ceil_div(count * parts, budget.enough_groups)
        items = min(fitting, wanted, count, max(shared_out, budget.group // slots))
        group = min(budget.group, power_of_two(items * slots))
        defines = {"GROUP": group, "LANES": lanes, "ITEMS": items}
        return LaunchSize(defines, ceil_div(count, items) * parts)

    writer = LaunchWriter(kernel.ops, kernel.is_repeated)
    writer.reaches(length + part_length)
    load = VectorPosition({"list": kept, "x": axes}, "x" if is_along else "list")
    finish = VectorPosition({"list": kept, "part": axes}, "list", aligned=not is_along)
    values = anchor_holes(writer, stage, load, finish)
    values |= {"length": length, "lists": lists, "strands": strands, "part_length": part_length}
    results = zip(sibling_names(stage), map(lane_type, stage.sum_dtypes), strict=True)
    values |= {"is_along": is_along, "results": list(results)}
    return [writer.launch("reduction", size, **values), *rest]


def in_parts(stage: Stage, parts: int) -> tuple[Stage, Stage]:
    """Returns a stage that stores each part's total, and one that takes those as its list."""
    last = max(stage.spatial, key=lambda x: (stage.prologue.shape[x] > 1, stage.order.index(x)))
    lengths = dict.fromkeys(stage.spatial, 1) | {last: parts}
    shape = tuple(lengths.get(axis, length) for axis, length in enumerate(stage.shape))
    totals = tuple(intermediate(shape, dtype, stage.order) for dtype in stage.sum_dtypes)
    return storing_totals(stage, totals, shape), replace(stage, prologue=loading(totals, shape))


def storing_totals(stage: Stage, totals: Sequence[Access], shape: Shape) -> Stage:
    """Returns the stage with an epilogue that only stores each anchor's result in `totals`."""
    return replace(stage, epilogue=passing_on(totals, shape), stores=tuple(totals))
