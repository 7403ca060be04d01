"""Recognises a matrix product whose time goes into reading one of its matrices."""

import math
from typing import NamedTuple

from sketch.cpu import machine
from sketch.ir.graph import Contraction, Sliding
from sketch.ir.stages import Access, Formula, Stage
from sketch.symbolic import max, min


class Side(NamedTuple):
    """One matrix of a product."""

    formula: Formula
    # The axes of `formula` that count the batch, that tell results apart, and that are summed.
    batch: tuple[int, ...]
    axes: tuple[int, ...]
    depth: tuple[int, ...]
    # The axes of the stage's results that answer to `axes`.
    result_axes: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.formula.shape[axis] for axis in self.axes)


class Skinny(NamedTuple):
    """A product of a matrix with `few` rows or columns, and one with `many`."""

    few: Side
    many: Side
    # Whether the larger matrix is contiguous along the sums, and not across them.
    along_depth: bool

    @property
    def depth(self) -> int:
        return self.few.formula.shape[self.few.depth[0]]


def is_matmul(stage: Stage) -> bool:
    """Returns whether a stage's contraction multiplies each of its rows by a matrix."""
    last = len(stage.shape) - 1
    is_pointwise = stage.anchors[0] == Contraction(last, (Sliding(last - 1, 1),))
    keeps_rows = stage.shape[:-1] == stage.prologue.shape[:-1]
    return is_pointwise and keeps_rows and stage.weights.shape[-4] == 1


def skinny_product(stage: Stage, lanes: int) -> Skinny | None:
    """Returns the stage as a skinny product, or None if it is none or packing it would pay."""
    if not is_matmul(stage):
        return None
    lead, last = len(stage.weights.shape) - 4, len(stage.shape) - 1
    batch, row_axes = tuple(range(lead)), tuple(range(lead, last))
    rows = Side(stage.prologue, batch, row_axes, (last,), row_axes)
    columns = Side(stage.weights, batch, (lead + 1,), (lead + 2,), (last,))
    if min(rows.length, columns.length) > max(machine.SKINNY_BESIDE_LARGE, machine.SKINNY):
        return None
    few, many = sorted([rows, columns], key=lambda side: side.length)
    main = largest_load(many.formula)
    # A constant matrix is packed ahead of time.
    if main is None or (many is columns and many.formula.is_constant):
        return None
    is_large = many is columns and main.nbytes > machine.SHARED_CACHE_BYTES
    if few.length > (machine.SKINNY_BESIDE_LARGE if is_large else machine.SKINNY):
        return None
    order = [axis for axis in main.view.order if axis not in batch and main.view.axes[axis].stride]
    product = Skinny(few, many, along_depth=tuple(order[-1:]) == many.depth)
    is_wide = many.length >= lanes or product.depth >= machine.STREAMED_ELEMENTS
    is_long = product.depth >= 4 * lanes if product.along_depth else is_wide
    return product if is_long and many.length * product.depth >= machine.STREAMED_ELEMENTS else None


def shares_matrix(first: Stage, second: Stage, lanes: int) -> bool:
    """Returns whether one reading of a large matrix can serve both stages, as in `f(A @ x) @ A`.

    The first must sum along each row, and the second weigh that same row by the result.
    """
    if second.algorithm != "streamed" or first.lane_bits != second.lane_bits:
        return False
    by_row, product = _by_row(first, lanes), skinny_product(second, lanes)
    if not by_row or not product or product.along_depth or second.extent(product.few.batch) > 1:
        return False
    matrix, again = largest_load(by_row.formula), largest_load(product.many.formula)
    if not matrix or not again or matrix.buffer != again.buffer:
        return False
    if matrix.view.runs(by_row.axes) != again.view.runs(product.many.depth):
        return False
    # The cache must hold two rows, the vector that they are multiplied by, and the sums.
    held = (3 + product.few.length) * again.nbytes // product.depth
    is_tall = product.depth >= machine.STRIPS * machine.SHARED_ROWS
    if not (is_tall and held <= machine.CORE_CACHE_BYTES < again.nbytes // 2):
        return False
    written = {store.buffer: store.view for store in first.stores}

    def is_of_its_row(load: Access) -> bool:
        """Returns whether `load` reads, for each row, only what `first` made of that row."""
        view = written[load.buffer]
        others = [axis for axis in range(len(view.axes)) if axis not in by_row.result_axes]
        across = [run for run in load.view.runs(product.few.axes) if run.stride]
        along = load.view.runs(product.few.depth) == view.runs(by_row.result_axes)
        is_in_place = type(load) is Access and load.view.offset == view.offset
        return is_in_place and along and across in ([], view.runs(others))

    weights = [load for load in product.few.formula.loads if load.buffer in written]
    elsewhere = any(load.buffer in written for load in product.many.formula.loads)
    return not elsewhere and all(map(is_of_its_row, weights))


def _by_row(stage: Stage, lanes: int) -> Side | None:
    """Returns the matrix of a stage that makes each row's results from that row alone, if any."""
    if stage.algorithm == "reduction" and not stage.inner:
        return Side(stage.prologue, (), stage.outer, stage.spatial, stage.outer)
    product = skinny_product(stage, lanes) if stage.algorithm == "streamed" else None
    if product and product.along_depth and stage.extent(product.few.batch) == 1:
        return product.many
    return None


def largest_load(formula: Formula) -> Access | None:
    """Returns the load of `formula` that reads the most bytes, or None if it has none."""
    return max(formula.loads, key=lambda load: load.nbytes, default=None)
