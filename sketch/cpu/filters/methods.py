"""Chooses how the CPU computes each stencil."""

import math
from typing import Literal

from sketch.cpu import machine
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.sums import can_be_quick
from sketch.cpu.machine import Target
from sketch.ir.graph import Node, Stencil
from sketch.plan.channels import MOST_CHANNELS
from sketch.plan.expansion import StencilLimits, runs_of
from sketch.symbolic import max, min

# Each method has the template of its name in templates/filters/.
# - "formula" writes every tap out. Each of the others is a loop, and a pass of its own.
# - "taps" loops over the taps of a sum or an extreme.
# - "bands" loops over the columns of dense weights, for a band of rows at once.
# - "pairs" loops over the pairs of mirrored taps in one column, also for a band.
# - "counting" finds a rank bit by bit, by counting the taps below a guess.
# - "histogram" and "heap" find a rank by sliding one histogram, or two heaps, along the row.
# - "columns" finds the rank in a box of bytes from a histogram for each column.
Method = Literal["formula", "taps", "bands", "pairs", "counting", "histogram", "columns", "heap"]
# A long sum is taken in blocks of so many taps, unless it is taken by columns or in SciPy's order.
_BLOCK = 64


def method_of(node: Node, frame: RowFrame, target: Target) -> Method:
    """Returns the quickest method for `node`, which is "formula" for all but large stencils."""
    stencil, width = node.primitive, node.dtype.itemsize
    if not isinstance(stencil, Stencil):
        return "formula"
    taps = stencil.taps
    if stencil.combine != "rank":
        has_known_weights = len(node.operands) == 1
        if taps <= machine.UNROLLED_TAPS and has_known_weights:
            return "formula"
        if _mirrored_axis(node) in frame.rows:
            return "pairs"
        return "bands" if column_axis(node, frame) in frame.rows else "taps"
    if taps <= machine.NETWORK_TAPS[1]:
        return "formula"
    runs = len(runs_of(stencil.footprint, frame.x)[1])
    lanes = min(target.vector_bytes // width, frame.width(node.shape))
    # A sliding window updates each run of taps at each step, and is filled anew for each row.
    updates = runs + taps / node.shape[frame.x]
    cycles: dict[Method, float] = {}
    if taps <= machine.NETWORK_TAPS[width]:
        cycles["formula"] = machine.NETWORK_CYCLES * taps * math.log2(taps) ** 2 / lanes
    if taps < 256**width:
        cycles["counting"] = machine.COUNT_CYCLES * 8 * width * taps / lanes
    if width <= 2:
        cycles["histogram"] = machine.HISTOGRAM_RUN_CYCLES * updates + machine.SEARCH_CYCLES * width
    else:
        cycles["heap"] = machine.HEAP_CYCLES * updates * math.log2(taps)
    sides = [stencil.size[axis] for axis in (frame.x, *frame.rows[-1:])]
    is_box = taps == math.prod(sides) == math.prod(stencil.size) and max(sides) < 256
    if width == 1 and is_box and frame.rows and frame.pixel <= MOST_CHANNELS:
        cycles["columns"] = machine.COLUMN_CYCLES * 256 / target.vector_bytes
    return min(cycles, key=cycles.__getitem__)


def column_axis(node: Node, frame: RowFrame) -> int | None:
    """Returns the axis of the columns in which dense float weights are summed, if they are.

    It follows from the order in memory alone, so the sum has the same bits in any frame.
    """
    stencil = node.primitive
    assert isinstance(stencil, Stencil)
    is_dense = stencil.combine == "sum" and stencil.weights and stencil.taps == len(stencil.mask)
    is_dense = is_dense and stencil.summation == "any"
    axis = next((axis for axis in frame.order if stencil.size[axis] > 1), 0)
    fits = machine.BAND_ROWS <= stencil.size[axis] <= machine.LONGEST_RUN
    fits &= stencil.taps // stencil.size[axis] <= machine.LONGEST_RUN
    return axis if is_dense and fits and node.dtype.kind == "f" else None


def block_of(node: Node, frame: RowFrame) -> int:
    """Returns how many taps a loop adds up on their own, before it adds that to their total."""
    stencil = node.primitive
    assert isinstance(stencil, Stencil)
    if (axis := column_axis(node, frame)) is not None:
        return stencil.size[axis]
    return stencil.taps if stencil.summation == "ordered" else _BLOCK


def _mirrored_axis(node: Node) -> int | None:
    """Returns the axis of a line of known weights whose mirrored taps are added in pairs."""
    stencil = node.primitive
    assert isinstance(stencil, Stencil)
    is_paired = stencil.summation == "ordered" and stencil.weights and stencil.steps.sign
    has_gaps = stencil.steps.terms != len(stencil.mask) // 2
    return stencil.size.index(len(stencil.mask)) if is_paired and not has_gaps else None


def rows_at_once(method: Method, node: Node, frame: RowFrame) -> tuple[int, int | None]:
    """Returns how many rows a method that is a loop computes at once, and along which axis."""
    if method == "bands":
        return machine.BAND_ROWS, column_axis(node, frame)
    if method == "pairs":
        return machine.BAND_ROWS, _mirrored_axis(node)
    return machine.COLUMN_ROWS if method == "columns" else 1, frame.y


def stencil_limits(frame: RowFrame, target: Target) -> StencilLimits:
    """Returns what `plan/expansion.py` needs to know of the CPU, to rewrite large stencils."""

    def uses_network(node: Node) -> bool:
        return method_of(node, frame, target) == "formula"

    taps = machine.LONGEST_BOX, machine.EXTREME_TAPS
    return StencilLimits(frame.x, uses_network, can_be_quick, *taps, frame.y, machine.EXTREME_ROWS)
