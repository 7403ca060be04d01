"""Says how the general kernel takes each stencil, so that it gives a planned kernel's bits."""

import functools

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.methods import block_of, stencil_limits
from sketch.cpu.filters.sums import can_be_quick
from sketch.cpu.general.operations import NotGeneral
from sketch.cpu.general.recipes import Recipe, recipe_of_stencil
from sketch.ir.graph import DType, Node, Stencil
from sketch.plan.expansion import StencilLimits, expanded_stencil
from sketch.plan.pipelines import Leaves

# Writing out a larger stencil would take about as long as a planned kernel's loops gain.
_MOST_TAPS = 1024
_MOST_RANKED_TAPS = max(machine.NETWORK_TAPS.values())
_CACHED_SUMS = 64


def expansion_of(node: Node, leaves: Leaves) -> Node:
    """Returns what a pipeline would have in place of a stencil. Its numbers go into `leaves`."""
    stencil, rank = node.primitive, len(node.shape)
    assert isinstance(stencil, Stencil)
    has_finite_heights = (
        stencil.combine == "sum" or np.isfinite(stencil.weights_for(node.dtype)).all()
    )
    if len(node.operands) > 1 or not has_finite_heights:
        raise NotGeneral
    if stencil.combine == "rank":
        # Its expansion would only look for a NaN, at which the general kernel stops anyway.
        return node
    return expanded_stencil(node, _frame(rank).order, _limits(rank), leaves)


def recipe_for(node: Node, has_float_result: bool) -> Recipe:
    """Returns the recipe of a stencil that is expanded already, in a filter with such a result."""
    stencil, block = node.primitive, 0
    assert isinstance(stencil, Stencil)
    if stencil.taps > (_MOST_RANKED_TAPS if stencil.combine == "rank" else _MOST_TAPS):
        raise NotGeneral
    is_float_sum = stencil.combine == "sum" and node.dtype.kind == "f"
    if is_float_sum and stencil.taps > machine.UNROLLED_TAPS:
        if stencil.summation == "ordered":
            # The sign of a zero would depend on which of the planned loops the shape picks.
            if has_float_result:
                raise NotGeneral
        elif stencil.weights and (stencil.taps in stencil.size or not stencil.footprint.all()):
            block = block_of(node, _frame(len(node.shape)))
        else:
            # The order of this sum follows the array's order in memory.
            raise NotGeneral
    return recipe_of_stencil(
        stencil if stencil.combine == "rank" else _as_line(stencil), node.dtype, block
    )


def _as_line(stencil: Stencil) -> Stencil:
    """Returns the stencil with its taps in one line, so that all axes share what is cached."""
    taps = stencil.taps
    return Stencil(
        stencil.combine, (taps,), b"\1" * taps, stencil.weights,
        summation=stencil.summation, order=stencil.order,
    )  # fmt: skip


@functools.cache
def _frame(rank: int) -> RowFrame:
    """Returns the frame of a row-major array, with no band of rows."""
    return RowFrame(tuple(range(rank - 1)), (), rank - 1, (), 1, tuple(range(rank)))


@functools.cache
def _limits(rank: int) -> StencilLimits:
    """Returns the planned kernels' limits, but for choices that change no bit."""
    # The target matters only to ranks.
    limits = stencil_limits(_frame(rank), machine.TARGETS["generic"])
    return limits._replace(keeps_promise=_is_quick)


def _is_quick(node: Node) -> bool:
    """Returns whether a sum is taken quickly. A "truncated" one has the same bits in float64."""
    stencil = node.primitive
    assert isinstance(stencil, Stencil)
    return stencil.summation == "level" and _is_quick_line(_as_line(stencil), node.dtype)


@functools.lru_cache(_CACHED_SUMS)
def _is_quick_line(stencil: Stencil, dtype: DType) -> bool:
    return can_be_quick(Node(stencil, (), (1,), dtype))
