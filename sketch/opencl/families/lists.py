"""Scans, products of floats and sorts: a list in each lane, taken one element after another."""

import math

from sketch.emit.expressions import expression
from sketch.ir.graph import Scan, Sort
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Stage
from sketch.ir.terms import intermediate, loading
from sketch.opencl.code import Code, Heading, Launch
from sketch.opencl.families.items import Items, anchor_holes, around
from sketch.opencl.families.reduction import in_parts, storing
from sketch.plan.networks import exchanges

# Fewer lists than this leave a device idle, so they are scanned in parts of so many elements.
_FEW_LISTS, _PART = 16384, 256


def scan(stage: Stage, heading: Heading) -> list[Launch]:
    """In parts, it totals each part, scans the totals, and starts each part from those."""
    anchor, length = stage.anchors[0], _length(stage)
    if not isinstance(anchor, Scan):
        return [_running(stage, heading, length, only_last=True)]
    lists = math.prod(stage.shape) // length
    if anchor.in_order or lists >= _FEW_LISTS or length <= 2 * _PART:
        return [_running(stage, heading, length)]
    totals, of_totals = in_parts(stage, ceil_div(length, _PART))
    carried = intermediate(totals.shape, stage.sum_dtypes[0], stage.order)
    return [
        _running(totals, heading, _PART, only_last=True),
        *scan(storing(of_totals, [carried], totals.shape), heading),
        _running(stage, heading, _PART, carried=carried),
    ]


def _running(
    stage: Stage,
    heading: Heading,
    chunk: int,
    only_last: bool = False,
    carried: Access | None = None,
) -> Launch:
    code, length = Code(heading), _length(stage)
    position, items = around(stage, {"x": stage.spatial})
    lengths = {"part" if name == "x" else name: n for name, n in items.lengths.items()}
    items = Items(lengths | {"part": ceil_div(length, chunk)}, items.along)
    values = anchor_holes(code, stage, position, position)
    values["carry"] = carried and code.hole("carry", loading([carried], stage.shape), position)
    values |= {"items": items, "length": length, "chunk": chunk, "only_last": only_last}
    return code.launch("scan", items.size, **values)


def sort(stage: Stage, heading: Heading) -> list[Launch]:
    code, length, dtype = Code(heading), _length(stage), stage.sum_dtypes[0]
    ranks = [x.rank for x in stage.anchors if isinstance(x, Sort) and x.rank is not None]
    position, items = around(stage, {"x": stage.spatial})
    items = Items({name: n for name, n in items.lengths.items() if name != "x"}, items.along)
    values = anchor_holes(code, stage, position, position)
    for name in ("minimum", "maximum"):
        values[name] = expression(name, ["x", "y"], dtype, dtype, [None, None])
    values |= {"items": items, "length": length, "ranks": ranks, "pairs": exchanges(length, ranks)}
    return [code.launch("sort", items.size, **values)]


def _length(stage: Stage) -> int:
    return math.prod(stage.prologue.shape[axis] for axis in stage.spatial)
