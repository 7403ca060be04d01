"""Scatters, whose bits do not depend on which work-item comes first.

The values are cut into *parts*, each of which has a table of its own. One work-item takes a part's
values in order, and a reduction then combines the tables. The parts follow from the shapes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from sketch.emit.expressions import expression
from sketch.emit.holes import siblings_of
from sketch.ir.graph import COMBINING, Reduce, identity
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Access, Formula, Number, Result, Stage, StageKernel
from sketch.ir.terms import intermediate, loading
from sketch.ir.view import Axis, View
from sketch.opencl.addressing import VectorPosition, lane_type
from sketch.opencl.budget import MOST_LANES
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.families.elementwise import ItemGrid, anchor_name, storing
from sketch.opencl.families.reduction import reduction
from sketch.opencl.formulas import with_view

_SHORTEST_PART = 256
# The tables of one anchor have as many elements as it has values, or up to this many.
_SMALL_TABLES = 2**20
# OpenCL 1.2 has these for 32-bit integers, whose totals are the same in any order.
_ATOMICS = {"sum": "atomic_add", "max": "atomic_max", "min": "atomic_min"}


def scatter(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launches that clear the tables, fill them, and compute the epilogue."""
    count, length = math.prod(stage.prologue.shape), stage.shape[-1]
    most = min(count // max(_SHORTEST_PART, length // 4), max(count, _SMALL_TABLES) // length)
    part_length = round_up(ceil_div(max(count, 1), max(most, 1)), MOST_LANES)
    shape = (max(1, ceil_div(count, part_length)), *stage.shape)
    tables = [intermediate(shape, dtype) for dtype in stage.sum_dtypes]
    pairs = zip(stage.anchors, stage.sum_dtypes, strict=True)
    starts = tuple(Number(identity(anchor.combine, dtype)) for anchor, dtype in pairs)
    launches = storing(Formula(shape, starts, tuple(range(len(starts)))), tables, kernel)
    if count:
        launches.append(_filling(stage, kernel, tables, part_length))
    return launches + _finishing(stage, kernel, tables)


def _filling(
    stage: Stage, kernel: StageKernel, tables: Sequence[Access], part_length: int
) -> KernelLaunch:
    """Returns the launch that combines each value with its place in its part's table."""
    writer, count = LaunchWriter(kernel.ops, kernel.is_repeated), math.prod(stage.prologue.shape)
    position, op = VectorPosition({"x": stage.order}, "x"), anchor_name(stage)
    writer.reaches(count + part_length)
    # A large table leaves few parts, and so few work-items, unless those can share one.
    is_shared = part_length > 16 * _SHORTEST_PART and all(
        anchor.combine in _ATOMICS and dtype.name in ("int32", "uint32")
        for anchor, dtype in zip(stage.anchors, stage.sum_dtypes, strict=True)
    )
    siblings, targets = list(siblings_of(stage)), []
    for sibling, anchor, table in zip(siblings, stage.anchors, tables, strict=True):
        dtype, function = table.dtype, COMBINING[anchor.combine]
        targets.append(
            {
                "table": writer.pointer(f"{sibling.name}_tables", table.buffer, is_written=True),
                "lane": lane_type(dtype),
                "combined": expression(function, ["held", "value"], dtype, dtype, [None, None]),
                "atomic": _ATOMICS[anchor.combine] if is_shared else "",
            }
        )
    share = MOST_LANES if is_shared else part_length
    grid = ItemGrid(ceil_div(count, share))
    return writer.launch(
        "scatter",
        grid.size,
        siblings=siblings,
        targets=targets,
        load=writer.hole(f"load_{op}_input", stage.prologue, position),
        places=writer.hole(f"load_{op}_places", stage.weights, position),
        count=count,
        length=stage.shape[-1],
        part_length=part_length,
        share=share,
    )


def _finishing(stage: Stage, kernel: StageKernel, tables: Sequence[Access]) -> list[KernelLaunch]:
    """Returns the launches that combine the tables, along their first axis, into the results."""

    def behind_parts(view: View) -> View:
        return View((Axis(1, 0), *view.axes), view.offset)

    shape, terms = tables[0].view.shape, stage.epilogue.terms
    terms = tuple(with_view(term, behind_parts) for term in terms)
    epilogue = Formula((1, *stage.shape), terms, stage.epilogue.results)
    stores = tuple(replace(store, view=behind_parts(store.view)) for store in stage.stores)
    if shape[0] == 1:
        epilogue = epilogue.with_terms(lambda x: tables[x.index] if isinstance(x, Result) else x)
        return storing(epilogue, stores, kernel)
    totals = Stage(
        epilogue,
        stores,
        tuple(range(len(shape))),
        anchor_ops=stage.anchor_ops,
        anchors=tuple(Reduce(anchor.combine, (0,)) for anchor in stage.anchors),
        prologue=loading(tables, shape),
    )
    return reduction(totals, kernel)
