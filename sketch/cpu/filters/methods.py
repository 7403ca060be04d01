"""Chooses how a stencil is computed."""

import math
from typing import Literal

from sketch.cpu import machine
from sketch.cpu.filters.frame import Frame
from sketch.cpu.filters.sums import can_be_quick
from sketch.cpu.machine import Target
from sketch.ir.graph import Node, Stencil
from sketch.plan.channels import MOST_CHANNELS
from sketch.plan.expansion import Habits, runs_of

# A "formula" is written out tap by tap. Each of the others is a loop, and a pass of its own.
Method = Literal["formula", "taps", "bands", "pairs", "counting", "histogram", "columns", "heap"]


def method_of(node: Node, frame: Frame, target: Target) -> Method:
    stencil, width = node.primitive, node.dtype.itemsize
    if not isinstance(stencil, Stencil):
        return "formula"
    taps = stencil.taps
    if stencil.combine != "rank":
        if taps <= machine.UNROLLED_TAPS and not node.operands[1:]:
            return "formula"
        if _mirrored_axis(node) in frame.rows:
            return "pairs"
        return "bands" if column_axis(node, frame) in frame.rows else "taps"
    if taps <= machine.NETWORK_TAPS[1]:
        return "formula"
    runs = len(runs_of(stencil.footprint, frame.x)[1])
    lanes = min(target.vector_bytes // width, frame.width(node.shape))
    # A window that slides is filled anew for each row.
    moves = runs + taps / node.shape[frame.x]
    cycles: dict[Method, float] = {}
    if taps <= machine.NETWORK_TAPS[width]:
        cycles["formula"] = machine.NETWORK_CYCLES * taps * math.log2(taps) ** 2 / lanes
    if taps < 256**width:
        cycles["counting"] = machine.COUNT_CYCLES * 8 * width * taps / lanes
    if width <= 2:
        cycles["histogram"] = machine.HISTOGRAM_RUN_CYCLES * moves + machine.SEARCH_CYCLES * width
    else:
        cycles["heap"] = machine.HEAP_CYCLES * moves * math.log2(taps)
    sides = [stencil.size[axis] for axis in (frame.x, *frame.rows[-1:])]
    is_box = taps == math.prod(sides) == math.prod(stencil.size) and max(sides) < 256
    if width == 1 and is_box and frame.rows and frame.pixel <= MOST_CHANNELS:
        cycles["columns"] = machine.COLUMN_CYCLES * 256 / target.vector_bytes
    return min(cycles, key=cycles.__getitem__)


def column_axis(node: Node, frame: Frame) -> int | None:
    """Dense float weights are summed a column at a time, whichever axis the rows run along."""
    stencil = node.primitive
    assert isinstance(stencil, Stencil)
    is_dense = stencil.combine == "sum" and stencil.weights and stencil.taps == len(stencil.mask)
    is_dense = is_dense and stencil.summation == "any"
    axis = next((axis for axis in frame.order if stencil.size[axis] > 1), 0)
    fits = machine.BAND_ROWS <= stencil.size[axis] <= machine.LONGEST_RUN
    fits &= stencil.taps // stencil.size[axis] <= machine.LONGEST_RUN
    return axis if is_dense and fits and node.dtype.kind == "f" else None


def _mirrored_axis(node: Node) -> int | None:
    """Returns the axis of a line of known weights whose mirrored taps are added in pairs."""
    stencil = node.primitive
    assert isinstance(stencil, Stencil)
    is_paired = stencil.summation == "ordered" and stencil.weights and stencil.steps.sign
    has_gaps = stencil.steps.terms != len(stencil.mask) // 2
    return stencil.size.index(len(stencil.mask)) if is_paired and not has_gaps else None


def band_of(method: Method, node: Node, frame: Frame) -> tuple[int, int | None]:
    """How many rows a loop makes at once, and along which axis."""
    if method == "bands":
        return machine.BAND_ROWS, column_axis(node, frame)
    if method == "pairs":
        return machine.BAND_ROWS, _mirrored_axis(node)
    return machine.COLUMN_ROWS if method == "columns" else 1, frame.y


def habits_of(frame: Frame, target: Target) -> Habits:
    def sorts(node: Node) -> bool:
        return method_of(node, frame, target) == "formula"

    extremes = machine.EXTREME_TAPS, machine.EXTREME_ROWS, machine.RUN_LENGTHS
    boxes = machine.LONGEST_BOX, machine.LONGEST_RUN
    return Habits(frame.x, frame.y, sorts, *boxes, *extremes, can_be_quick)
