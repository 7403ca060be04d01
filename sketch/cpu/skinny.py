"""Recognises a matrix product that is bound by reading one of its matrices."""

import math
from typing import NamedTuple

from sketch.cpu import machine
from sketch.ir.graph import Contraction, Sliding
from sketch.ir.stages import Formula, Stage


class Side(NamedTuple):
    """A matrix: its formula's axes for the batch, for its results and for the terms of a sum."""

    formula: Formula
    batch: tuple[int, ...]
    axes: tuple[int, ...]
    depth: tuple[int]
    result_axes: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.formula.shape[axis] for axis in self.axes)


class Skinny(NamedTuple):
    few: Side
    many: Side
    # Whether the larger matrix lies along its sums, or else across them.
    along_depth: bool

    @property
    def depth(self) -> int:
        return self.few.formula.shape[self.few.depth[0]]


def skinny_product(stage: Stage, lanes: int) -> Skinny | None:
    anchor, last = stage.anchors[0], len(stage.shape) - 1
    if anchor != Contraction(last, (Sliding(last - 1, 1),)) or stage.weights.shape[-4] != 1:
        return None
    if stage.shape[:-1] != stage.prologue.shape[:-1]:
        return None
    lead = len(stage.weights.shape) - 4
    batch, row_axes = tuple(range(lead)), tuple(range(lead, last))
    rows = Side(stage.prologue, batch, row_axes, (last,), row_axes)
    columns = Side(stage.weights, batch, (lead + 1,), (lead + 2,), (last,))
    few, many = sorted([rows, columns], key=lambda side: side.length)
    main = max(many.formula.loads, key=lambda load: load.nbytes, default=None)
    # A constant matrix is packed ahead of time.
    if main is None or (many is columns and many.formula.constant is not None):
        return None
    is_large = many is columns and main.nbytes > machine.SHARED_CACHE_BYTES
    if few.length > (machine.SKINNY_BESIDE_LARGE if is_large else machine.SKINNY):
        return None
    order = [axis for axis in main.view.order if axis not in batch and main.view.axes[axis].stride]
    product = Skinny(few, many, along_depth=tuple(order[-1:]) == many.depth)
    is_wide = many.length >= lanes or product.depth >= machine.STREAMED_ELEMENTS
    is_long = product.depth >= 4 * lanes if product.along_depth else is_wide
    return product if is_long and many.length * product.depth >= machine.STREAMED_ELEMENTS else None
