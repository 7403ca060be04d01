"""Chooses how each stage computes its anchors, and with that the order of its sums."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sketch.cpu import machine
from sketch.cpu.machine import Target
from sketch.cpu.skinny import skinny_product
from sketch.ir import graph
from sketch.ir.graph import Contraction, Reduce, Scan, Sliding, Window
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Algorithm, Apply, Formula, Number, Result, Stage
from sketch.plan.fusion import multiplies_floats
from sketch.plan.layouts import FEWEST_CHANNELS_LAST
from sketch.symbolic import estimate, max, min

_ONLY_ALGORITHMS: dict[type, Algorithm] = {
    graph.Sort: "sort",
    graph.Select: "selection",
    graph.Resample: "resampling",
    graph.Interpolate: "interpolation",
    graph.Scatter: "scatter",
    graph.Compress: "compression",
    graph.Label: "labelling",
    graph.Flood: "flooding",
    graph.Distance: "distances",
}


def choose_algorithm(
    stage: Stage, target: Target, dynamic: bool = False, may_stream: bool = True
) -> Stage:
    """Returns `stage` with the algorithm that suits its anchors and its shapes.

    With `dynamic`, a choice that changes no bit is made as for any size. Without `may_stream`, a
    matrix product is packed even if it has few rows or columns.
    """
    if not stage.anchors:
        return stage
    anchor = stage.anchors[0]
    if isinstance(anchor, Contraction):
        return _choose_contraction(stage, anchor, target, dynamic, may_stream)
    if only := _ONLY_ALGORITHMS.get(type(anchor)):
        return replace(stage, algorithm=only)
    if isinstance(anchor, Scan) or multiplies_floats(anchor, stage.prologue.dtypes[0]):
        return replace(stage, algorithm="scan")
    if isinstance(anchor, Reduce):
        return replace(stage, algorithm="reduction")
    assert isinstance(anchor, Window)
    if anchor.combine == "sum" and stage.prologue.dtypes[0] == np.float16:
        return replace(stage, algorithm="ordered")
    axes = [axis for axis in anchor.axes if isinstance(axis, Sliding)]
    return replace(stage, algorithm="sliding" if axes and _slides(stage, axes) else "tiled")


def row_overlap(axes: Sequence[Sliding]) -> float:
    """Returns how many times a sliding kernel loads each element, once for each row of results."""
    return math.prod(max(1, axis.size / axis.stride) for axis in axes[:-1])


def scans(axis: Sliding, outputs: int) -> bool:
    """Returns whether windows overlap so much that a scan is cheaper than reducing each alone."""
    most = machine.DIRECT_OVERLAP * (1 if axis.dilation == 1 else 4)
    return min(axis.size / axis.stride, outputs) > most


def _slides(stage: Stage, axes: Sequence[Sliding]) -> bool:
    """Returns whether a window is small enough for a sliding kernel to unroll its last axis."""
    last = axes[-1]
    inputs, outputs = stage.prologue.shape[last.axis], stage.shape[last.axis]
    overhang = max(abs(last.pad_begin), (outputs - 1) * last.stride - inputs)
    if isinstance(anchor := stage.anchors[0], Contraction) and anchor.transposed:
        overhang = max(abs(last.pad_begin), outputs - inputs * last.stride)
    return (
        row_overlap(axes) <= machine.SLIDING_OVERLAP
        and math.prod(axis.size for axis in axes[:-1]) <= machine.SLIDING_ROWS
        and last.size <= machine.SLIDING_OVERLAP * last.stride
        and max(last.span, last.stride, overhang) <= machine.SLIDING_SPAN
        and (bool(stage.inner) or last.size * last.stride <= machine.SLIDING_SHUFFLES)
    )


def real_depth(stage: Stage) -> float:
    """Returns a bound on the mean number of a result's terms that do not lie in the padding."""
    anchor = stage.anchors[0]
    assert isinstance(anchor, Contraction)
    depth: float = stage.weights.shape[-len(anchor.axes) - 1]
    for axis in anchor.axes:
        inputs, outputs = stage.prologue.shape[axis.axis], stage.shape[axis.axis]
        steps, length = (inputs, outputs) if anchor.transposed else (outputs, inputs)
        by_tap = axis.size * min(steps, math.ceil(length / axis.stride))
        depth *= min(by_tap, steps * math.ceil(length / axis.dilation)) / outputs
    return depth


def _choose_contraction(
    stage: Stage, anchor: Contraction, target: Target, dynamic: bool, may_stream: bool
) -> Stage:
    """Returns `stage` with the algorithm that should take the fewest multiply-adds for a result."""
    lanes = target.lanes(stage.lane_bits)
    *batch, groups, outputs, inputs = stage.weights.shape[: -len(anchor.axes)]
    taps = math.prod(axis.size for axis in anchor.axes)
    if stage.multiplies_bytes:
        return replace(stage, algorithm="direct")
    if may_stream and skinny_product(stage, lanes):
        return replace(stage, algorithm="streamed")
    if not batch and outputs == inputs == 1 and taps <= machine.SLIDING_ROWS:
        narrow = 1 < stage.extent(stage.inner) < min(lanes, FEWEST_CHANNELS_LAST)
        if not narrow and _slides(stage, anchor.axes):
            return replace(stage, algorithm="sliding")

    depth = max(1, stage.multiply_adds // math.prod(stage.shape))
    phases = math.prod(axis.stride for axis in anchor.axes) if anchor.transposed else 1
    padded = depth > machine.SPARSE_TAP_COST * (real_depth(stage) + machine.SPARSE_START_TAPS)
    if not batch and (padded or phases > machine.MOST_PHASES * depth):
        return replace(stage, algorithm="sparse")

    def filled(count: int) -> float:
        """Returns the share of lanes that are used, when vectors run along `count` elements."""
        return count / round_up(count, lanes)

    # Vectors along the row ("planar") suit a channels-first result, and vectors along the channels
    # ("direct") a channels-last one. Otherwise the results are transposed, which costs about as
    # much as 8 multiply-adds.
    pixels = stage.extent(stage.spatial)
    stored_last = stage.stores[0].view.axes[anchor.channel_axis].stride == 1
    to_last, to_first = (8, 0) if stored_last else (0, 8)
    last = anchor.axes[-1]
    width = stage.shape[last.axis]
    between_rows = min(last.span - 1, (last.size - 1) * width) if pixels > width else 0
    along_rows = 1.1 * depth + to_last
    if not anchor.transposed and max(axis.stride for axis in anchor.axes) > machine.SLIDING_SPAN:
        along_rows = math.inf
    planar = along_rows * (width + between_rows) / width / filled(pixels)
    direct = (depth + to_first) / filled(outputs)

    square = [(a.size, a.stride, a.dilation) for a in anchor.axes] == [(3, 1, 1)] * 2
    if square and groups == 1 and not anchor.transposed and stage.weights.is_constant:

        def winograd(tile: int) -> float:
            tiles = math.prod(ceil_div(stage.shape[axis], tile) for axis in stage.spatial)
            transforms = machine.WINOGRAD_POINT_COST * (1 + inputs / outputs / filled(inputs))
            weights = machine.WINOGRAD_WEIGHT_COST * inputs * (tile + 2) ** 2 / pixels
            products = (inputs + transforms) * tiles * (tile + 2) ** 2 / pixels
            return (max(products, weights) + to_first) / filled(outputs)

        tile = min((2, 4), key=winograd)
        if winograd(tile) < 0.85 * min(planar, direct) and stage.lane_bits == 32:
            return replace(stage, algorithm="winograd", winograd_tile=tile)
    if dynamic:
        # The two add in the same order, so the choice must only not depend on the exact sizes. Long
        # rows, and wide weights that are not constants, are taken to fill their vectors.
        planar = along_rows if estimate(width) > lanes else planar
        direct *= filled(outputs) if outputs > lanes and not stage.weights.is_constant else 1
    return replace(stage, algorithm="planar" if estimate(planar) < estimate(direct) else "direct")


def orders_float16(stage: Stage) -> bool:
    """Returns whether the stage's only anchor is a float16 max or min."""
    combines = [isinstance(anchor, Window | Reduce) and anchor.combine for anchor in stage.anchors]
    return combines in (["max"], ["min"]) and stage.prologue.dtypes[0] == np.float16


def order_float16_as_integers(stage: Stage) -> Stage:
    """Returns `stage`, comparing int16 keys if it is a float16 max or min with no other op.

    The keys have the order of the floats. They need no widening to float32, so a vector holds twice
    as many.
    """
    load = stage.prologue.plain_load
    bare = all(isinstance(term, Result) for term in stage.epilogue.terms)
    if load is None or not orders_float16(stage) or not bare:
        return stage
    bits, origin, combine = np.dtype("int16"), stage.anchor_ops[0], stage.anchors[0].combine
    key = Apply(f"float16_{combine}_key", (0,), bits, origin)
    prologue = Formula(stage.prologue.shape, (replace(load, dtype=bits), key), (1,))
    # An empty window keeps the integer that it started from, which is not an infinity's key.
    clamp, infinity = ("maximum", -0x7C01) if combine == "max" else ("minimum", 0x7C00)
    clamped = Result(0, bits), Number(np.int16(infinity)), Apply(clamp, (0, 1), bits, origin)
    terms = *clamped, Apply("float16_from_key", (2,), bits, origin)
    stores = tuple(replace(store, dtype=bits) for store in stage.stores)
    epilogue = Formula(stage.shape, terms, (3,) * len(stores))
    return replace(stage, prologue=prologue, epilogue=epilogue, stores=stores)
