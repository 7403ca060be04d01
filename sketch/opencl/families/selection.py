"""Picks ranks from long lists, by sorting those in global memory.

Each launch of the sort merges pairs of sorted *runs*, and so doubles their length. A work-item
finds where its share of a merged run starts by bisection, so all have the same amount of work.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sketch.ir.graph import Reduce, Select
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Lookup, Result, Stage, StageKernel
from sketch.ir.terms import Terms, intermediate
from sketch.ir.view import Axis, View
from sketch.opencl.code import KernelLaunch, LaunchWriter
from sketch.opencl.families.elementwise import ItemGrid, storing
from sketch.opencl.families.reduction import reduction
from sketch.opencl.formulas import passing_on
from sketch.ops.builder import index_type

# The number of elements that a work-item merges.
_SHARE = 64


def selection(stage: Stage, kernel: StageKernel) -> list[KernelLaunch]:
    """Returns the launches that store the keys, sort them, and look up the ranks."""
    anchor, shape, origin = stage.anchors[0], stage.prologue.shape, stage.anchor_ops[0]
    assert isinstance(anchor, Select)
    (axis,), terms = anchor.axes, Terms()
    order = (*(each for each in stage.order if each != axis), axis)
    columns, count, launches = terms.include(stage.prologue), None, []
    if anchor.bins:
        # A key that is left out becomes a 0 behind all the others.
        (own,), dtype = terms.include(stage.weights), stage.weights.dtypes[0]
        last = terms.number(min(anchor.bins - 1, np.iinfo(dtype).max), dtype)
        is_kept = terms.apply(
            "bitwise_and",
            origin,
            terms.apply("greater_equal", origin, own, terms.number(0, dtype)),
            terms.apply("less_equal", origin, own, last),
        )
        wide = terms.apply("cast", origin, own, dtype=np.dtype(f"u{dtype.itemsize}"))
        zero, behind = terms.number(0, stage.sum_dtypes[0]), ~np.dtype(f"u{dtype.itemsize}").type(0)
        columns = [
            terms.apply("where", origin, is_kept, columns[0], zero),
            terms.apply("where", origin, is_kept, wide, terms.number(behind, behind.dtype)),
        ]
        count = intermediate((1,), index_type(shape[0]))
        ones = terms.formula(shape, [terms.apply("cast", origin, is_kept, dtype=count.dtype)])
        counting = Stage(passing_on([count], (1,)), (count,), order, prologue=ones)
        launches = reduction(replace(counting, anchors=(Reduce("sum", (0,)),)), kernel)
    formula = terms.formula(shape, columns)
    lists = [intermediate(shape, dtype, order) for dtype in formula.dtypes]
    launches += storing(formula, lists, kernel)
    for doublings in range((shape[axis] - 1).bit_length()):
        merged = [intermediate(shape, each.dtype, order) for each in lists]
        launches.append(_merging(kernel, lists, merged, shape[axis], 2**doublings))
        lists = merged
    return launches + _picking(stage, kernel, lists[0], count)


def _merging(
    kernel: StageKernel, lists: Sequence[Access], merged: Sequence[Access], length: int, run: int
) -> KernelLaunch:
    """Returns the launch that merges runs of `run` keys, with their bins if there are any.

    It reads `run` from memory, so that all the launches of a sort are built once.
    """
    writer = LaunchWriter(kernel.ops)
    grid = ItemGrid(lists[0].buffer.size // length * ceil_div(length, _SHARE))
    writer.reaches(2 * length)
    columns = [
        {
            "source": writer.pointer(name, source.buffer),
            "merged": writer.pointer(f"merged_{name}", target.buffer, is_written=True),
        }
        for name, source, target in zip(("keys", "bins"), lists, merged, strict=False)
    ]
    values = {"run": writer.constant("run", np.array([run], np.int64)), "columns": columns}
    return writer.launch("merge", grid.size, length=length, share=_SHARE, grid=grid, **values)


def _picking(
    stage: Stage, kernel: StageKernel, keys: Access, count: Access | None
) -> list[KernelLaunch]:
    """Returns the launch that computes the epilogue. Only the first `count` keys are picked."""
    assert stage.table is not None
    (axis,), origin, terms = stage.spatial, stage.anchor_ops[0], Terms()
    along, rank = keys.view.axes[axis], terms.add(stage.table)
    dtype = np.promote_types(stage.table.dtype, index_type(along.length))

    def widened(term: int) -> int:
        is_wide = terms.terms[term].dtype == dtype
        return term if is_wide else terms.apply("cast", origin, term, dtype=dtype)

    last = terms.number(along.length - 1, dtype)
    if count is not None:
        kept = widened(terms.add(replace(count, view=View((Axis(stage.shape[0], 0),)))))
        last = terms.apply("subtract", origin, kept, terms.number(1, dtype))
    rank = terms.apply("minimum", origin, widened(rank), last)
    rank = terms.apply("maximum", origin, rank, terms.number(0, dtype))
    axes = keys.view.axes
    starts = View((*axes[:axis], Axis(stage.shape[axis], 0), *axes[axis + 1 :]))
    picked = terms.add(Lookup(keys.buffer, starts, keys.dtype, (rank,), (along,)))
    results = terms.include(stage.epilogue, lambda x: picked if isinstance(x, Result) else x)
    return storing(terms.formula(stage.shape, results), stage.stores, kernel)
