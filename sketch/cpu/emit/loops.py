"""Makes the tables and the scratch memory of a pass that loops over a stencil's taps."""

import numpy as np

from sketch.cpu.emit.symbols import PipelineSymbols
from sketch.cpu.filters.methods import block_of, column_axis
from sketch.cpu.program import ALIGNMENT
from sketch.cpu.schedule.bounds import PassSchedule, stencil_of
from sketch.cpu.schedule.sizes import Form
from sketch.emit.expressions import expression, literal
from sketch.ir.graph import COMBINING, Array, Node, Stencil, identity
from sketch.ir.stages import Access, Buffer
from sketch.plan.expansion import runs_of
from sketch.plan.pipelines import shifted


def loop_form(each: PassSchedule, name: str, symbols: PipelineSymbols) -> Form:
    """Returns the values for a pass whose method is a loop.

    The kernel first works out `total` pointers from tables. Each is to a tap, to the start of a run
    of taps, or to a row of taps that a band reads, as the method needs.
    """
    (part,), method, frame = each.row_pass.parts, each.row_pass.method, symbols.frame
    (stencil, source, corner), node = stencil_of(part), part.results[0].node
    # Where each pointer goes within the stencil's box.
    starts, weights = np.argwhere(stencil.footprint), stencil.weights_for(node.dtype)
    block = block_of(node, frame)
    if (axis := column_axis(node, frame)) is not None:
        order = [*(a for a in frame.order if a != axis), axis]
        by_column = np.arange(stencil.taps).reshape(stencil.size).transpose(order).ravel()
        starts, weights = starts[by_column], weights[by_column]
    if method in ("histogram", "heap"):
        starts, lengths = runs_of(stencil.footprint, frame.x)
    elif each.rows > 1 and each.axis is not None:
        # A column is as much longer as the band has more rows. Only "bands" points to every column.
        tops = starts[::block] if method == "bands" else np.zeros_like(starts[:1])
        down = range(stencil.size[each.axis] + each.rows - 1)
        starts = np.array([shifted(top, each.axis, row) for row in down for top in tops.tolist()])
    starts = starts + corner
    # Taps keep their order, and neighbours in one row share its address.
    lines = starts[:, list(frame.rows)]
    ends = np.flatnonzero(np.r_[(lines[1:] != lines[:-1]).any(1), True]) + 1

    def table(stem: str, values: Array) -> str:
        return symbols.arrays.table(f"{name}_{stem}", values.tolist(), np.dtype("int32"))

    form = Form(source=symbols.rows_of(source), taps=stencil.taps, rank=stencil.rank)
    form |= {"bits": 8 * node.dtype.itemsize, "is_signed": node.dtype.kind == "i"}
    form |= {"total": len(starts), "pointers": symbols.scratch(f"{name}_taps", 8 * len(starts))}
    # For each row that the pointers go into: its offset on each row axis, and how many pointers
    # have been made by its end.
    form["offsets"] = tuple(table(f"d{n}", starts[ends - 1, a]) for n, a in frame.row_axes.items())
    form |= {"ends": table("ends", ends), "row_count": len(ends)}
    # Each pointer's offset along its row, in pixels.
    form["columns"] = table("dx", starts[:, frame.x])
    if method == "counting":
        form["memory"] = symbols.scratch(f"{name}_vectors", ALIGNMENT * stencil.taps)
    elif method == "histogram":
        # There is a 4-byte count for each level, and room for those of the blocks of levels.
        form["memory"] = symbols.scratch(f"{name}_counts", 5 * 2 ** form["bits"], fill=0)
    elif method == "heap":
        # Each tap has an entry of up to 16 bytes and a place, and each run has a counter.
        form["memory"] = symbols.scratch(f"{name}_heaps", 20 * (stencil.taps + 4) + 8 * len(starts))
    elif method == "columns":
        form |= {"width": stencil.size[frame.x], "height": stencil.size[frame.rows[-1]]}
        # There are 256 counts for each column under a block of 256 results.
        columns = 256 + stencil.size[frame.x] * frame.pixel
        form["memory"] = symbols.scratch(f"{name}_columns", 256 * columns)
    else:
        form |= Form(_arithmetic(node, weights, name, symbols), block=block)
    if method in ("histogram", "heap"):
        form["lengths"] = table("lengths", lengths)
    return form


def _arithmetic(node: Node, weights: Array, name: str, symbols: PipelineSymbols) -> Form:
    """Returns the values for a loop that sums its taps, or takes their extreme.

    `step` is the C that takes a `value` and its `weight` into `part[k]`, the result of a block.
    `merge` takes that into `total[k]`.
    """
    dtype, stencil = node.dtype, node.primitive
    buffer = Buffer.holding(weights) if weights.size else None
    for given in node.operands[1:]:
        leaf = symbols.schedule.pipeline.leaves[given]
        assert isinstance(leaf, Access)
        buffer = leaf.buffer

    def apply(function: str, *operands: str) -> str:
        return expression(function, operands, dtype, dtype, [None] * len(operands))

    assert isinstance(stencil, Stencil) and stencil.combine != "rank"
    is_sum, combine = stencil.combine == "sum", COMBINING[stencil.combine]
    weighted = f"({apply('multiply' if is_sum else 'add', 'value', 'weight')})"
    step = apply(combine, "part[k]", weighted if buffer else "value")
    if buffer and is_sum and dtype.kind == "f" and stencil.summation != "ordered":
        step = apply("multiply_add", "value", "weight", "part[k]")
    form = Form(start=literal(identity(stencil.combine, dtype)), step=step)
    form["merge"] = apply(combine, "total[k]", "part[k]")
    form["weights"] = symbols.arrays.pointer(f"{name}_weights", buffer, dtype) if buffer else ""
    form["skips_zeros"] = len(node.operands) > 1 and not stencil.keeps_zeros
    return Form(form, steps=stencil.steps if stencil.summation == "ordered" else None)
