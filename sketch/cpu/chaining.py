"""Joins neighbouring stages into kernels, and says why each kernel ends where it does."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from sketch.cpu import machine
from sketch.cpu.algorithms import row_overlap
from sketch.cpu.blocks import is_in_blocks, with_blocks
from sketch.cpu.costs import Estimate, prologue_cost, storing_cost
from sketch.cpu.machine import Target
from sketch.cpu.skinny import shares_matrix
from sketch.ir.graph import Contraction, Sliding, Window
from sketch.ir.stages import Lookup, Stage, StageKernel
from sketch.ir.terms import intermediate, loading
from sketch.plan.endings import StageEnd, endings_of
from sketch.plan.storing import gain_of_storing
from sketch.symbolic import max, min

_BY_SIZE = "strips for the convolution after it would pay only at some sizes"


def chain_stages(
    stages: Sequence[Stage], target: Target, fuse: bool, dynamic: bool
) -> list[StageKernel]:
    """Returns the stages as kernels.

    Stages share a kernel over blocks of rows (`blocks.py`), item by item after a reduction, over a
    shared matrix, or through a ring of rows.
    """
    blocks = with_blocks(stages, target, dynamic) if fuse else [(stage,) for stage in stages]
    stages = [stage for block in blocks for stage in block]
    ends = {end - 1 for end in itertools.accumulate(map(len, blocks))}
    endings = endings_of(stages, fuse)
    kernels: list[StageKernel] = []
    chain: list[Stage] = []
    # Where a dynamic plan ends a kernel inside the chain. The chain goes on all the same, so that
    # what follows is decided as in a fixed plan and gives the same bits.
    starts = [0]
    for index, stage in enumerate(stages):
        chain = chain or [stage]
        if index not in ends:
            chain.append(stages[index + 1])
            continue
        consumer = stages[index + 1] if endings[index].feeds_next else None
        if consumer and _joins_directly(chain, consumer, target, fuse):
            chain.append(consumer)
            continue
        reason = endings[index].reason
        is_depthwise = (
            consumer and ring_axis(consumer) and isinstance(consumer.anchors[0], Contraction)
        )
        if dynamic and is_depthwise and not reason and not _may_reach_pool(stages, endings, index):
            reason = _BY_SIZE
        if consumer and not (reason := reason or _reason_against_ring(chain, consumer, target)):
            if dynamic and isinstance(consumer.anchors[0], Contraction):
                starts.append(len(chain))
                chain.append(consumer)
            else:
                ring = {x.buffer: replace(x.buffer, space="local") for x in chain[-1].stores}
                chain[-1:] = chain[-1].with_buffers(ring), consumer.with_buffers(ring)
            continue
        for start, end in itertools.pairwise([*starts, len(chain)]):
            part = chain[start:end]
            if wants_line_buffer(part[0], target):
                part[:1] = _with_line_buffer(part[0])
            kernels.append(StageKernel(tuple(part), reason if end == len(chain) else _BY_SIZE))
        chain, starts = [], [0]
    return kernels


def _may_reach_pool(stages: Sequence[Stage], endings: Sequence[StageEnd], index: int) -> bool:
    """Returns whether a chain through stage `index` could go on to more than convolutions."""
    for ending, consumer in zip(endings[index:], stages[index + 1 :], strict=False):
        if ending.reason or not consumer.anchors:
            return False
        if not isinstance(consumer.anchors[0], Contraction):
            return True
        if not ring_axis(consumer):
            return False
    return False


def ring_axis(consumer: Stage) -> Sliding | None:
    """Returns the window on the axis that a stage takes in strips, or None for whole items.

    It takes strips if each row of its results needs only a few rows of input, which move down.
    """
    anchor = consumer.anchors[0] if consumer.algorithm == "sliding" else None
    if anchor is None or (isinstance(anchor, Contraction) and anchor.transposed):
        return None
    return first if isinstance(first := anchor.axes[0], Sliding) else None


def shared_axes(first: Stage) -> list[int]:
    """Returns the axes of which a chain that starts with `first` takes one item at a time."""
    axes = list(first.outer)
    if isinstance(anchor := first.anchors[0], Contraction) and first.algorithm != "sliding":
        axes = [axis for axis in range(len(first.shape)) if axis not in first.spatial]
        axes.remove(anchor.channel_axis)
    return [axis for axis in axes if first.shape[axis] > 1]


def _joins_directly(chain: Sequence[Stage], consumer: Stage, target: Target, fuse: bool) -> bool:
    """Returns whether `consumer` shares the chain's items or its matrix, and so needs no ring."""
    last = chain[-1]
    if shares_items(chain, consumer):
        return fuse or last.anchor_ops == (consumer.anchor_ops or consumer.after)
    return fuse and len(chain) == 1 and shares_matrix(last, consumer, target.lanes(last.lane_bits))


def shares_items(chain: Sequence[Stage], consumer: Stage) -> bool:
    """Returns whether `consumer` needs only its own item of the reductions, as in a softmax."""
    first = chain[0]
    if any(each.algorithm != "reduction" for each in chain) or len(chain) == machine.MOST_STAGES:
        return False
    shape, items = first.prologue.shape, first.extent(first.outer)
    if consumer.anchors:
        if consumer.algorithm != "reduction" or consumer.prologue.shape != shape:
            return False
        if (consumer.spatial, consumer.order) != (first.spatial, first.order):
            return False
    elif consumer.shape != shape:
        return False
    elif items > max(machine.MANY_ITEMS, math.prod(shape) // machine.SHORTEST_ITEM):
        # As a kernel of its own, it could fill each vector from several short items.
        return False
    item_bytes = math.prod(shape) // items * 4
    written = {store.buffer: store.view for stage in chain for store in stage.stores}
    loads = [load for load in consumer.loads if load.buffer in written]
    in_place = all(load.view == written[load.buffer].broadcast(load.view.shape) for load in loads)
    in_place &= not any(isinstance(load, Lookup) for load in loads)
    shared_out = items >= machine.STRIPS or item_bytes <= machine.CORE_CACHE_BYTES // 16
    return in_place and shared_out and item_bytes <= machine.CORE_CACHE_BYTES


def _reason_against_ring(chain: Sequence[Stage], consumer: Stage, target: Target) -> str:
    """Returns why `consumer` cannot take the chain's rows as they are made, or "" if it can."""
    producer = chain[-1]
    name = next((op.name for op in consumer.anchor_ops + consumer.after), "the next kernel")
    if not consumer.anchors:
        return f"{name} reads its result at other positions, or with another shape"
    if is_in_blocks(chain):
        return "it ends a chain over blocks of rows"
    weighted = isinstance(consumer.anchors[0], Contraction)
    convolved = producer.algorithm not in ("sparse", "streamed") and producer.multiply_adds > 0
    # With no channels to run along, an ordered sum runs its lanes across the items.
    across_items = consumer.algorithm == "ordered" and not consumer.inner
    by_item = consumer.algorithm in ("reduction", "tiled", "ordered") and not across_items
    takes_items = by_item and not weighted and convolved and len(chain) == 1
    if not (axis := ring_axis(consumer)) and not takes_items:
        return f"{name} cannot take its rows as they are made, as small pools can"
    if not convolved and producer.algorithm != "sliding":
        return f"it does not make its result row by row, as {name} reads it"
    written = {store.buffer: store.view for store in producer.stores}
    loads = [load for load in consumer.prologue.loads if load.buffer in written]
    if any(isinstance(load, Lookup) for load in loads):
        return f"a gather ahead of {name} may read any part of its result"
    if producer.spatial != consumer.spatial or any(written[x.buffer] != x.view for x in loads):
        return f"{name} reads its result along other axes"
    if any(load.buffer in written for load in consumer.epilogue.loads + consumer.weights.loads):
        return f"the ops after {name} read its result too"
    if len(chain) == machine.MOST_STAGES:
        return f"a kernel holds at most {machine.MOST_STAGES} stages"
    shared = shared_axes(chain[0])
    if [each for each in consumer.outer if consumer.shape[each] > 1][: len(shared)] != shared:
        return f"{name} takes the planes in another order"

    items = producer.extent(shared)
    nbytes = sum(store.nbytes for store in producer.stores)
    rows, span = (producer.shape[axis.axis], axis.span) if axis else (1, 1)
    # A convolution is slow enough to hide a ring that only a shared cache holds.
    largest = machine.RING_BYTES * (32 if convolved and not weighted else 1)
    if nbytes // items // rows * min(span, rows) > largest:
        return f"the rows that {name} needs at once would not fit in the cache"
    if weighted and nbytes <= machine.CORE_CACHE_BYTES:
        return f"its result stays in the cache for {name}, so strips would save nothing"
    slow = producer.multiply_adds > machine.SERIAL_MULTIPLY_ADDS
    strips = items * (consumer.shape[axis.axis] if axis else 1)
    if strips < machine.STRIPS and (slow or (not axis and nbytes > machine.CORE_CACHE_BYTES // 4)):
        return f"one pass with {name} could not be shared between threads"
    repeated = max(0, span - axis.stride) * (machine.STRIPS // items - 1) / rows if axis else 0
    cost = repeated * (producer.prologue.cost + producer.epilogue.cost + machine.WINDOW_COST)
    if not convolved and nbytes > machine.CORE_CACHE_BYTES // 16 and cost > machine.MEMORY_COST:
        return f"strips for {name} would repeat more work than they save in memory traffic"
    if len(bits := {stage.lane_bits for stage in (*chain, consumer)}) > 1:
        estimates = [Estimate(stage, target) for stage in (*chain, consumer)]
        slower = sum(each.in_lanes_of(max(bits)) - each.total for each in estimates)
        if slower > storing_cost(nbytes, target):
            return f"it and {name} need lanes of different widths"
    return ""


def wants_line_buffer(stage: Stage, target: Target) -> bool:
    """Returns whether a pool's prologue is costly enough to be computed once, into a ring.

    Otherwise it is computed again for each row of windows that overlaps an element.
    """
    if not (axis := ring_axis(stage)) or not isinstance(anchor := stage.anchors[0], Window):
        return False
    shape, dtypes = stage.prologue.shape, stage.prologue.dtypes
    row = math.prod(shape) // (stage.extent(stage.outer) * shape[axis.axis])
    held = row * sum(dtype.itemsize for dtype in dtypes) * axis.span
    overlap = row_overlap([each for each in anchor.axes if isinstance(each, Sliding)])
    storing = (machine.LINE_BUFFER_COST + overlap) * len(dtypes)
    gain = gain_of_storing(overlap, prologue_cost(stage, target), storing)
    return gain > 0 and held <= machine.RING_BYTES


def _with_line_buffer(stage: Stage) -> list[Stage]:
    """Returns a stage that stores the prologue in a ring, and the stage that now loads it."""
    prologue = stage.prologue
    lines = tuple(intermediate(prologue.shape, x, stage.order, "local") for x in prologue.dtypes)
    first = Stage(prologue, lines, stage.order, after=stage.before)
    return [first, replace(stage, prologue=loading(lines, prologue.shape), before=())]
