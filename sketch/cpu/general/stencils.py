"""Says how the general kernel takes each stencil, so that it gives a planned kernel's bits."""

import functools

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.methods import block_of, stencil_limits
from sketch.cpu.filters.sums import can_be_quick
from sketch.cpu.general.operations import NotGeneral
from sketch.cpu.general.recipes import SweepRecipe, recipe_of_stencil
from sketch.ir.graph import DType, Input, Node, Stencil
from sketch.plan.expansion import StencilLimits, expanded_stencil
from sketch.plan.pipelines import Leaves

# The most taps that are written out. A planned kernel has loops for more.
_MOST_TAPS = 1024
_MOST_RANKED_TAPS = max(machine.NETWORK_TAPS.values())
# The most elements of a window before it is expanded. This bounds what the caches hold.
_LARGEST_WINDOW = 4096
_CACHED_SUMS = 64


def expansion_of(node: Node, leaves: Leaves) -> Node:
    """Returns what a pipeline would have in place of a stencil. Its numbers go into `leaves`."""
    stencil, rank = node.primitive, len(node.shape)
    assert isinstance(stencil, Stencil)
    if len(node.operands) > 1 or len(stencil.mask) > _LARGEST_WINDOW:
        raise NotGeneral
    # Adding an infinite height could make a NaN, after the test for those.
    if stencil.combine != "sum" and not np.isfinite(stencil.weights_for(node.dtype)).all():
        raise NotGeneral
    if stencil.combine == "rank":
        # Its expansion would only look for a NaN, at which the general kernel stops anyway.
        return node
    is_line = stencil.taps == len(stencil.mask) == max(stencil.size)
    if is_line and stencil.summation == "level" and _stays(_as_line(stencil), node.dtype):
        return node
    return expanded_stencil(node, _frame(rank).order, _limits(rank), leaves)


@functools.lru_cache(_CACHED_SUMS)
def _stays(line: Stencil, dtype: DType) -> bool:
    """Returns whether a sum along one axis needs no expanding, which holds for every axis alike."""
    node = Node(line, (Node(Input(0), (), line.size, dtype),), (1,), dtype)
    return expanded_stencil(node, (0,), _limits(1), {}) is node


def recipe_for(node: Node, has_float_result: bool) -> tuple[SweepRecipe, bytes]:
    """Returns the recipe and the numbers of an expanded stencil, in a filter with such a result."""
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
    # A sorting network follows the rows of its footprint.
    taken = stencil if stencil.combine == "rank" else _as_line(stencil)
    return recipe_of_stencil(taken, node.dtype, block)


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
    return stencil.summation == "level" and can_be_quick(node)
