"""Convolution, its transpose and matmul, each as a matrix product of pixels by output channels.

The *terms* of a sum run tap by tap, and within a tap channel by channel. A work-group brings DEPTH
terms of the pixels and of the weights into local memory at a time, and each work-item keeps a
register tile of sums. A launch has a product for each group of channels, each batch item with
weights of its own, each *phase* (the outputs of a strided transpose that take the same taps) and
each part of a long sum.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sketch.emit.expressions import literal, type_name
from sketch.ir.graph import Contraction, Reduce
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access, Buffer, Formula, Stage, StageKernel
from sketch.ir.terms import intermediate, loading
from sketch.ir.view import Axis, View, inverse
from sketch.opencl.addressing import VectorPosition
from sketch.opencl.budget import MOST_LANES, GroupBudget, LaunchSize
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.families.elementwise import anchor_holes, weight_hole
from sketch.opencl.families.reduction import reduction, storing_totals
from sketch.opencl.families.windows import spatial_coordinates, window_axes
from sketch.opencl.formulas import with_view

# A longer sum of floats is added in segments, to keep its error small.
_LONGEST_SUM = 2304
# The number of terms in a segment.
_SEGMENT = 1024
# With no more results than this, each segment goes to other groups, so that the device is busy.
_FEW_RESULTS = 16384
# With fewer output channels, vectors run along the pixels however the result lies.
_FEWEST_OUTPUTS = 8
# So many input channels are worth padding to whole vectors, so that a vector stays within one tap.
_FEWEST_PADDED = 24


class _ProductShape(NamedTuple):
    """The sizes of a launch's matrix products.

    Either the pixels or the output channels are the *wide* side, which the vectors of sums run
    along. The other is the *tall* side, each of whose elements scales such vectors.
    """

    wide: int
    tall: int
    # The number of terms in each sum.
    depth: int
    products: int
    # The bytes of one sum.
    itemsize: int

    def size(self, budget: GroupBudget) -> LaunchSize:
        """Returns the register tile, and how many of those a work-group has across and down."""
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
            nbytes = (depth + 1) * (sum(sides(shape)) + 2 * lanes) * self.itemsize
            is_busy = is_shared or groups(shape) >= budget.enough_groups
            fits = nbytes <= budget.local_bytes and math.prod(shape) <= slots
            return fits and is_busy and groups(shape) < groups(than)

        # The group's tile doubles on one side at a time, and stays as square as it can.
        shape = 1, 1
        while True:
            larger = [(2 * shape[0], shape[1]), (shape[0], 2 * shape[1])]
            if not (larger := [each for each in larger if is_better(each, shape)]):
                break
            shape = min(larger, key=lambda each: sum(sides(each)))
        defines = {"GROUP": min(budget.group, max(math.prod(shape), 64)), "LANES": lanes}
        defines |= {"DEPTH": depth, "ROWS": rows, "WIDTH": vectors}
        return LaunchSize(defines | {"ACROSS": shape[0], "DOWN": shape[1]}, groups(shape))


def contraction(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch of the products, and then any that add up the parts of their sums."""
    anchor, writer = stage.anchors[0], LaunchWriter(kernel.ops, kernel.is_repeated)
    assert isinstance(anchor, Contraction)
    channel, dtype, spatial = anchor.channel_axis, stage.sum_dtypes[0], spatial_coordinates(stage)
    *leading, groups, outputs, inputs = stage.weights.shape[: -len(spatial)]
    others = tuple(x for x in range(len(stage.shape)) if x not in (*stage.spatial, channel))
    # Batch items with weights of their own are products of their own. Others are more pixels.
    batch, planes = (others, ()) if leading else ((), others)
    axes, taps, phases, pixels = window_axes(writer, stage), 1, 1, stage.extent(planes)
    for axis, each in zip(axes, anchor.axes, strict=True):
        # A transpose is a convolution for each phase of its outputs, with every few of its taps.
        step, length = each.stride if anchor.transposed else 1, stage.shape[each.axis]
        skip = step // math.gcd(step, each.dilation)
        own = ceil_div(each.size, skip), min(step, length), ceil_div(length, step)
        axis |= dict(zip(("taps", "phases", "steps"), own, strict=True), skip=skip)
        taps, phases, pixels = taps * own[0], phases * own[1], pixels * own[2]
    is_pointwise = all(
        (x.size, x.stride, x.pad_begin) == (1, 1, 0)
        and stage.prologue.shape[x.axis] == stage.shape[x.axis]
        for x in anchor.axes
    )
    is_phased = anchor.transposed and not is_pointwise
    # A side is loaded "by term" if its vectors run along the input channels.
    fills_vectors = is_pointwise or inputs % MOST_LANES == 0 or inputs >= _FEWEST_PADDED
    input_by_term = channel in stage.inner and inputs > 1 and fills_vectors
    padded = round_up(inputs, MOST_LANES) if input_by_term and taps > 1 else inputs
    is_last = stage.stores[0].view.axes[channel].stride == 1 and outputs >= _FEWEST_OUTPUTS
    wide_is_outputs = is_last or pixels < min(outputs, _FEWEST_OUTPUTS)

    checks_borders = is_phased and not stage.weights.is_known_finite
    if stage.weights.is_constant and not leading:
        stage = replace(stage, weights=_packed(stage.weights))
    main, at = max(stage.weights.loads, key=lambda load: load.nbytes, default=None), len(leading)
    weights_by_term = taps == 1 and main is not None and main.view.axes[at + 2].stride == 1
    of_weights = {"batch": range(at), "group": (at,), "output": (at + 1,), "c": (at + 2,)}
    of_weights |= {f"tap_{name}": (axis,) for axis, name in enumerate(spatial, at + 3)}
    weight = VectorPosition(of_weights, "c" if weights_by_term else "output", aligned=False)

    def position(is_flat: bool, by_channel: bool, **more: Sequence[int]) -> VectorPosition:
        """Returns a position with one coordinate for all the pixels, or else one for each axis."""
        pixel = {"pixel": (*planes, *stage.spatial)} if is_flat else {"plane": planes, **spatial}
        coordinates = {"batch": batch, **pixel, "c": (channel,), **more}
        if by_channel or is_flat:
            return VectorPosition(coordinates, "c" if by_channel else "pixel", aligned=False)
        return VectorPosition(coordinates, varying=tuple(pixel))

    depth, rest = taps * padded, list[KernelLaunch]()
    is_long = depth > _LONGEST_SUM
    parts = ceil_div(depth, _SEGMENT) if is_long and math.prod(stage.shape) <= _FEW_RESULTS else 1
    load = position(is_pointwise, input_by_term)
    finish = position(not is_phased, wide_is_outputs, part=[len(stage.shape)] if parts > 1 else [])
    if parts > 1:
        stage, last = _in_parts(stage, parts)
        rest = reduction(last, kernel)
    writer.uses(dtype)
    writer.reaches(depth + _SEGMENT, pixels * phases)
    lengths = (outputs, pixels) if wide_is_outputs else (pixels, outputs)
    counts = {"part": parts, "group": groups, "batch": stage.extent(batch)}
    shape = _ProductShape(*lengths, depth, phases * math.prod(counts.values()), dtype.itemsize)
    more = {"is_outside": "idxv"} if finish.varying else {}
    values = anchor_holes(writer, stage, load, finish, **more) | {
        "weight": weight_hole(writer, stage, weight),
        "T": type_name(dtype),
        "fill": literal(dtype.type(anchor.fill)),
        "axes": axes,
        "sizes": {"INPUTS": inputs, "OUTPUTS": outputs, "PIXELS": pixels, "TERMS": depth},
        "counts": {name: count for name, count in counts.items() if count > 1},
        "padded": padded,
        "segment": _SEGMENT,
        "has_segments": is_long and parts == 1 and dtype.kind == "f",
        "is_pointwise": is_pointwise,
        "is_phased": is_phased,
        "checks_borders": checks_borders,
        "wide": "output" if wide_is_outputs else "pixel",
        "by_term": {"pixel": input_by_term, "output": weights_by_term},
    }
    return [writer.launch("contraction", shape.size, **values), *rest]


def _packed(weights: Formula) -> Formula:
    """Returns constant weights, copied so that each term's output channels lie side by side."""
    order = (0, *range(3, len(weights.shape)), 2, 1)
    value = weights.constant.transpose(order)
    view = View.dense(value.shape).transpose(inverse(order))
    return loading([Access(Buffer.holding(value), view, value.dtype)], weights.shape)


def _in_parts(stage: Stage, parts: int) -> tuple[Stage, Stage]:
    """Returns a stage that stores each part's sums on a new last axis, and one that adds them."""
    shape, rank = (*stage.shape, parts), len(stage.shape)
    order = (rank, *stage.stores[0].view.order)
    sums = intermediate(shape, stage.sum_dtypes[0], order)

    def longer(view: View) -> View:
        return View((*view.axes, Axis(1, 0)), view.offset)

    epilogue = stage.epilogue.with_terms(lambda term: with_view(term, longer))
    last = replace(
        stage,
        epilogue=replace(epilogue, shape=(*stage.shape, 1)),
        stores=tuple(replace(store, view=longer(store.view)) for store in stage.stores),
        order=order,
        anchors=(Reduce("sum", (rank,)),),
        prologue=loading([sums], shape),
        weights=Formula(),
    )
    return storing_totals(stage, [sums], shape), last
