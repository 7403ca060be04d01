"""Convolution, its transpose and matmul, as one product of pixels by output channels.

A sum runs tap by tap, and within a tap channel by channel. A work-group brings DEPTH terms of
each side into local memory at a time, and each work-item keeps a tile of sums in registers.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sketch.emit.expressions import literal, type_name
from sketch.emit.holes import siblings_of
from sketch.ir.graph import Contraction, Reduce
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access, Buffer, Formula, Stage
from sketch.ir.terms import Terms, intermediate, loading
from sketch.ir.view import Axis, View, inverse
from sketch.opencl.addressing import Position
from sketch.opencl.budget import MOST_LANES, Budget, Sizing
from sketch.opencl.code import Code, Heading, Launch
from sketch.opencl.families.items import finishing
from sketch.opencl.families.reduction import reduction, storing
from sketch.opencl.families.windows import AXIS_NAMES, described_axes
from sketch.opencl.formulas import with_view

# A longer sum of floats is made of segments. With few results, groups share those out.
_LONGEST_SUM, _SEGMENT, _FEW_RESULTS = 2304, 1024, 16384
# With fewer output channels, vectors run along the pixels however the result lies.
_FEWEST_OUTPUTS = 8
# Channels that are worth padding to whole vectors, so that a vector stays within one tap.
_FEWEST_PADDED = 24


class _Sides(NamedTuple):
    """Vectors of sums run along the wide side. Each element of the tall one scales such vectors."""

    wide: int
    tall: int
    depth: int
    # How many such products there are, and the bytes of a sum.
    products: int
    itemsize: int

    def size(self, budget: Budget) -> Sizing:
        lanes, is_shared = budget.lanes_for(self.wide), budget.group > 1
        # A GPU's registers hold 64 sums, and a CPU's 24 of its own vectors.
        vectors, rows = (max(1, 8 // lanes), 8) if is_shared else (4 * 4 // self.itemsize, 6)
        vectors, rows = min(vectors, ceil_div(self.wide, lanes)), min(rows, self.tall)
        slots = budget.group if is_shared else 32
        if is_shared and self.wide * self.tall * self.products < 64 * slots * budget.enough_groups:
            vectors, rows = 1, min(rows, 4)
        depth = MOST_LANES if is_shared or self.depth <= 32 or budget.local_bytes < 2**17 else 64

        def sides(shape: Sequence[int]) -> tuple[int, int]:
            return shape[0] * vectors * lanes, shape[1] * rows

        def groups(shape: Sequence[int]) -> int:
            wide, tall = sides(shape)
            return ceil_div(self.wide, wide) * ceil_div(self.tall, tall) * self.products

        def is_better(shape: Sequence[int], than: Sequence[int]) -> bool:
            room = (depth + 1) * (sum(sides(shape)) + 2 * lanes) * self.itemsize
            is_busy = is_shared or groups(shape) >= budget.enough_groups
            fits = room <= budget.local_bytes and math.prod(shape) <= slots
            return fits and is_busy and groups(shape) < groups(than)

        shape = 1, 1
        while True:
            larger = [(2 * shape[0], shape[1]), (shape[0], 2 * shape[1])]
            if not (larger := [each for each in larger if is_better(each, shape)]):
                break
            shape = min(larger, key=lambda each: sum(sides(each)))
        defines = {"GROUP": min(budget.group, max(math.prod(shape), 64)), "LANES": lanes}
        defines |= {"DEPTH": depth, "ROWS": rows, "WIDTH": vectors}
        return Sizing(defines | {"ACROSS": shape[0], "DOWN": shape[1]}, groups(shape))


def contraction(stage: Stage, heading: Heading) -> list[Launch]:
    anchor, code = stage.anchors[0], Code(heading)
    assert isinstance(anchor, Contraction)
    count, channel, dtype = len(anchor.axes), anchor.channel_axis, stage.sum_dtypes[0]
    *leading, groups, outputs, inputs = stage.weights.shape[:-count]
    batch = tuple(x for x in range(len(stage.shape)) if x not in (*stage.spatial, channel))
    # Items with weights of their own are products of their own. Others are more pixels.
    items, planes = (batch, ()) if leading else ((), batch)
    axes, taps, phases = described_axes(code, stage), 1, 1
    pixels = stage.extent(planes)
    for described, each in zip(axes, anchor.axes, strict=True):
        # A transpose is a convolution for each phase of its outputs, with every few of its taps.
        step, length = each.stride if anchor.transposed else 1, stage.shape[each.axis]
        skip = step // math.gcd(step, each.dilation)
        own = ceil_div(each.size, skip), min(step, length), ceil_div(length, step)
        described |= dict(zip(("taps", "phases", "steps"), own, strict=True), skip=skip)
        taps, phases, pixels = taps * own[0], phases * own[1], pixels * own[2]
    is_pointwise = all(
        (x.size, x.stride, x.pad_begin) == (1, 1, 0)
        and stage.prologue.shape[x.axis] == stage.shape[x.axis]
        for x in anchor.axes
    )
    is_phased = anchor.transposed and not is_pointwise
    fills_vectors = is_pointwise or inputs % MOST_LANES == 0 or inputs >= _FEWEST_PADDED
    input_by_term = channel in stage.inner and inputs > 1 and fills_vectors
    is_padded = input_by_term and taps > 1
    padded = round_up(inputs, MOST_LANES) if is_padded else inputs
    is_last = stage.stores[0].view.axes[channel].stride == 1 and outputs >= _FEWEST_OUTPUTS
    wide_is_outputs = is_last or pixels < min(outputs, _FEWEST_OUTPUTS)

    weights = _packed(stage.weights) if stage.weights.is_constant and not leading else stage.weights
    main = max(weights.loads, key=lambda load: load.nbytes, default=None)
    at = len(leading)
    weights_by_term = taps == 1 and main is not None and main.view.axes[at + 2].stride == 1
    of_weights = {"item": range(at), "group": (at,), "output": (at + 1,), "c": (at + 2,)}
    of_weights |= {f"tap_{x}": (at + 3 + i,) for i, x in enumerate(AXIS_NAMES[-count:])}
    weight = Position(of_weights, "c" if weights_by_term else "output", aligned=False)

    spatial = {x: (axis,) for x, axis in zip(AXIS_NAMES[-count:], stage.spatial, strict=True)}
    apart = {"item": items, "plane": planes, **spatial, "c": (channel,)}
    together = {"item": items, "pixel": (*planes, *stage.spatial), "c": (channel,)}

    def position(is_together: bool, by_channel: bool, **more: Sequence[int]) -> Position:
        coordinates = {**(together if is_together else apart), **more}
        if by_channel or is_together:
            return Position(coordinates, "c" if by_channel else "pixel", aligned=False)
        return Position(coordinates, varying=("plane", *spatial))

    depth, rest = taps * padded, list[Launch]()
    is_long = depth > _LONGEST_SUM
    parts = ceil_div(depth, _SEGMENT) if is_long and math.prod(stage.shape) <= _FEW_RESULTS else 1
    load = code.hole("load", stage.prologue, position(is_pointwise, input_by_term))
    finish = position(not is_phased, wide_is_outputs, part=(len(stage.shape),) * (parts > 1))
    finish = replace(finish, more=["placev is_outside"] * bool(finish.varying))
    if parts > 1:
        stage, last = _in_parts(stage, parts)
        rest = reduction(last, heading)
    code.uses(dtype)
    code.reaches(depth + _SEGMENT, pixels * phases)
    lengths = (outputs, pixels) if wide_is_outputs else (pixels, outputs)
    products = stage.extent(items) * groups * phases * parts
    sides = _Sides(*lengths, depth, products, dtype.itemsize)
    values = {
        "siblings": list(siblings_of(stage)),
        "load": load,
        "weight": code.hole("weight", weights, weight),
        "finish": finishing(code, stage, finish, "is_outside" * bool(finish.varying)),
        "T": type_name(dtype),
        "fill": literal(dtype.type(anchor.fill)),
        "axes": axes,
        "sizes": {"GROUPS": groups, "INPUTS": inputs, "OUTPUTS": outputs, "PIXELS": pixels},
        "padded": padded,
        "depth": depth,
        "segment": _SEGMENT,
        "parts": parts,
        "has_segments": is_long and parts == 1 and dtype.kind == "f",
        "is_pointwise": is_pointwise,
        "is_phased": is_phased,
        "checks_borders": is_phased and not stage.weights.is_known_finite,
        "wide": "output" if wide_is_outputs else "pixel",
        "by_term": {"pixel": input_by_term, "output": weights_by_term},
    }
    return [code.launch("contraction", sides.size, **values), *rest]


def _packed(weights: Formula) -> Formula:
    """With the output channels of each term side by side."""
    order = (0, *range(3, len(weights.shape)), 2, 1)
    value = weights.constant.transpose(order)
    view = View.dense(value.shape).transpose(inverse(order))
    return loading([Access(Buffer.holding(value), view, value.dtype)], weights.shape)


def _in_parts(stage: Stage, parts: int) -> tuple[Stage, Stage]:
    """One that stores each part's sums along a new last axis, and one that adds those up."""
    shape, rank = (*stage.shape, parts), len(stage.shape)
    order = (rank, *stage.stores[0].view.order)
    sums, terms = intermediate(shape, stage.sum_dtypes[0], order), Terms()

    def longer(view: View) -> View:
        return View((*view.axes, Axis(1, 0)), view.offset)

    results = terms.include(stage.epilogue, lambda term: with_view(term, longer))
    last = replace(
        stage,
        epilogue=terms.formula((*stage.shape, 1), results),
        stores=tuple(replace(store, view=longer(store.view)) for store in stage.stores),
        order=order,
        anchors=(Reduce("sum", (rank,)),),
        prologue=loading([sums], shape),
        weights=Formula(),
    )
    return storing(stage, [sums], shape), last
