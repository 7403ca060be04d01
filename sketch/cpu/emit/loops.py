"""The tables and the memory of a pass that loops over a stencil's taps."""

from typing import NamedTuple

import numpy as np

from sketch.cpu.emit.symbols import PipelineSymbols, RowsCode
from sketch.cpu.filters.methods import column_axis, rows_at_once
from sketch.cpu.filters.parts import PassPart
from sketch.cpu.program import ALIGNMENT
from sketch.cpu.schedule.bounds import stencil_of
from sketch.cpu.schedule.sizes import Form
from sketch.emit.expressions import expression, literal
from sketch.ir.graph import Array, Node, Stencil
from sketch.ir.stages import Access, Buffer
from sketch.plan.expansion import runs_of
from sketch.plan.pipelines import shifted
from sketch.plan.simplify import identity

# Terms of a sum that are added up on their own, where those are not a column's.
_BLOCK = 64


class LoopCode(NamedTuple):
    """A stencil that is a loop over `total` taps, or over as many runs of them along the row."""

    source: RowsCode
    taps: int
    rank: int
    total: int
    # Tables: each row's offset on each row axis, and where its taps end among all.
    offsets: tuple[str, ...]
    ends: str
    row_count: int
    # Tables: each tap's offset along the row, and the length of each run.
    columns: str
    lengths: str
    # The C of each piece of scratch memory, and the method's own values.
    memory: Form
    values: Form


def loop_code(part: PassPart, rows: int, name: str, symbols: PipelineSymbols) -> LoopCode:
    (stencil, source, corner), frame, method = stencil_of(part), symbols.frame, part.parent.method
    node, footprint = part.results[0].node, stencil.footprint
    starts, lengths = np.argwhere(footprint), np.ones(0, int)
    if method in ("histogram", "heap"):
        starts, lengths = runs_of(footprint, frame.x)
    elif method in ("columns", "pairs"):
        _, down = rows_at_once(method, node, frame)
        assert down is not None
        height = stencil.size[down] + rows - 1
        starts = np.array([shifted([0] * len(corner), down, row) for row in range(height)])
    weights = stencil.weights_for(node.dtype)
    block = stencil.taps if stencil.summation == "ordered" else _BLOCK
    if (axis := column_axis(node, frame)) is not None:
        block, order = stencil.size[axis], [*(a for a in frame.order if a != axis), axis]
        by_column = np.arange(stencil.taps).reshape(stencil.size).transpose(order).ravel()
        starts, weights = starts[by_column], weights[by_column]
        if method == "bands":
            line = np.array([shifted([0] * len(corner), axis, i) for i in range(block + rows - 1)])
            starts = (line[:, None] + starts[::block]).reshape(-1, len(corner))
    starts = starts + corner
    # Taps keep their order, and neighbours in one row share its address.
    lines = starts[:, list(frame.rows)]
    ends = np.flatnonzero(np.r_[(lines[1:] != lines[:-1]).any(1), True]) + 1

    def table(stem: str, values: Array) -> str:
        return symbols.arrays.table(f"{name}_{stem}", values.tolist(), np.dtype("int32"))

    offsets = tuple(table(f"d{n}", lines[ends - 1, index]) for index, n in enumerate(frame.names))
    memory = {"taps": symbols.scratch(f"{name}_taps", 8 * len(starts))}
    values: dict[str, object] = {
        "bits": 8 * node.dtype.itemsize,
        "is_signed": node.dtype.kind == "i",
    }
    if method in ("taps", "bands", "pairs"):
        values |= {"block": block, **_loop_values(node, weights, name, symbols)}
    elif method == "counting":
        memory["vectors"] = symbols.scratch(f"{name}_vectors", ALIGNMENT * stencil.taps)
    elif method == "histogram":
        memory["counts"] = symbols.scratch(f"{name}_counts", 5 * 256**node.dtype.itemsize, fill=0)
    elif method == "heap":
        memory["heaps"] = symbols.scratch(
            f"{name}_heaps", 20 * (stencil.taps + 4) + 8 * len(starts)
        )
    elif method == "columns":
        values |= {"width": stencil.size[frame.x], "height": stencil.size[frame.rows[-1]]}
        memory["columns"] = symbols.scratch(
            f"{name}_columns", 256 * (256 + stencil.size[frame.x] * frame.pixel)
        )
    tables = table("ends", ends), len(ends), table("dx", starts[:, frame.x])
    runs = table("lengths", lengths) if lengths.size else ""
    counts = stencil.taps, stencil.rank, len(starts)
    return LoopCode(
        symbols.source(source), *counts, offsets, *tables, runs, Form(memory), Form(values)
    )


def _loop_values(
    node: Node, weights: Array, name: str, symbols: PipelineSymbols
) -> dict[str, object]:
    """C that takes a `value` and its `weight` into `part[k]`, and that into `total[k]`."""
    dtype, stencil = node.dtype, node.primitive
    buffer = Buffer.holding(weights) if weights.size else None
    for given in node.operands[1:]:
        leaf = symbols.schedule.pipeline.leaves[given]
        assert isinstance(leaf, Access)
        buffer = leaf.buffer

    def apply(function: str, *operands: str) -> str:
        return expression(function, operands, dtype, dtype, [None] * len(operands))

    assert isinstance(stencil, Stencil) and stencil.combine != "rank"
    is_sum, value = stencil.combine == "sum", "value"
    combine = "add" if is_sum else f"{stencil.combine}imum"
    if buffer:
        value = f"({apply('multiply' if is_sum else 'add', 'value', 'weight')})"
    step = apply(combine, "part[k]", value)
    if buffer and is_sum and dtype.kind == "f" and stencil.summation != "ordered":
        step = apply("multiply_add", "value", "weight", "part[k]")
    return {
        "weights": symbols.arrays.pointer(f"{name}_weights", buffer, dtype) if buffer else "",
        "skips_zeros": bool(node.operands[1:]) and not stencil.keeps_zeros,
        "start": literal(identity(stencil.combine, dtype)),
        "step": step,
        "steps": stencil.steps if stencil.summation == "ordered" else None,
        "merge": apply(combine, "total[k]", "part[k]"),
    }
