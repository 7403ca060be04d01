"""Scans, products of floats and sorts.

A *list* is the elements along the anchor's axis. Each lane has a list of its own, and goes through
it one element after another.
"""

import math

from sketch.emit.expressions import expression
from sketch.ir.graph import Scan, Sort
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Stage, StageKernel
from sketch.ir.terms import intermediate, loading
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.families.elementwise import VectorGrid, across_channels, anchor_holes
from sketch.opencl.families.reduction import in_parts, storing_totals
from sketch.plan.networks import exchanges

# Fewer lists than this would leave a device idle, so they are scanned in parts.
_FEW_LISTS = 16384
# The length of such a part.
_PART = 256


def scan(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launches for a scan, or for a product, which is the last result of one.

    A few long lists are cut into parts. One launch totals each part, the next scans those totals,
    and the last scans each part, starting from the running total of the parts before it.
    """
    anchor, length = stage.anchors[0], _length(stage)
    if not isinstance(anchor, Scan):
        return [_scan_parts(stage, kernel, length, only_last=True)]
    lists = math.prod(stage.shape) // length
    if anchor.in_order or lists >= _FEW_LISTS or length <= 2 * _PART:
        return [_scan_parts(stage, kernel, length)]
    totals, of_totals = in_parts(stage, ceil_div(length, _PART))
    carried = intermediate(totals.shape, stage.sum_dtypes[0], stage.order)
    return [
        _scan_parts(totals, kernel, _PART, only_last=True),
        *scan(storing_totals(of_totals, [carried], totals.shape), kernel),
        _scan_parts(stage, kernel, _PART, carried=carried),
    ]


def _scan_parts(
    stage: Stage,
    kernel: StageKernel,
    part_length: int,
    only_last: bool = False,
    carried: Access | None = None,
) -> KernelLaunch:
    """Returns a launch that scans each part of each list by itself.

    With `only_last`, it stores just each part's total. `carried` has the running total at the end
    of each part, from which the next one starts.
    """
    writer, length = LaunchWriter(kernel.ops, kernel.is_repeated), _length(stage)
    position, grid = across_channels(stage, {"x": stage.spatial})
    lengths = {"part" if name == "x" else name: n for name, n in grid.lengths.items()}
    grid = VectorGrid(lengths | {"part": ceil_div(length, part_length)}, grid.along)
    values = anchor_holes(writer, stage, position, position)
    values["carry"] = carried and writer.hole("carry", loading([carried], stage.shape), position)
    values |= {"grid": grid, "length": length, "part_length": part_length, "only_last": only_last}
    return writer.launch("scan", grid.size, **values)


def sort(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launch that sorts short lists, or picks ranks from them, by a sorting network."""
    writer = LaunchWriter(kernel.ops, kernel.is_repeated)
    length, dtype = _length(stage), stage.sum_dtypes[0]
    ranks = [x.rank for x in stage.anchors if isinstance(x, Sort) and x.rank is not None]
    position, grid = across_channels(stage, {"x": stage.spatial})
    grid = VectorGrid({name: n for name, n in grid.lengths.items() if name != "x"}, grid.along)
    values = anchor_holes(writer, stage, position, position)
    for name in ("minimum", "maximum"):
        values[name] = expression(name, ["x", "y"], dtype, dtype, [None, None])
    values |= {"grid": grid, "length": length, "ranks": ranks, "pairs": exchanges(length, ranks)}
    return [writer.launch("sort", grid.size, **values)]


def _length(stage: Stage) -> int:
    return math.prod(stage.prologue.shape[axis] for axis in stage.spatial)
