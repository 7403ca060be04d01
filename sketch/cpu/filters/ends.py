"""Turns the border at the ends of an array's rows into pieces of a concatenation.

Shifted slices of it are then read in place, as `numpy.roll` and `numpy.pad` need, and no row is
copied to stand beside its border. A stencil keeps the border, and with that its band.
"""

from dataclasses import replace

import numpy as np

from sketch.cpu.filters.frame import Frame, shifted
from sketch.ir.borders import sources
from sketch.ir.graph import Concatenate, Input, Node, Pad, Slice, Stencil, topological_order
from sketch.ir.stages import Access, Number, Pipeline
from sketch.ops.builder import replaced

# Each shift makes a box of its own at one end of the row.
_WIDEST_BORDER = 4


def with_joined_ends(pipeline: Pipeline, frame: Frame) -> Pipeline:
    pads = _joinable(pipeline, frame)
    if not pads:
        return pipeline
    new, leaves = {leaf: leaf for leaf in pipeline.leaves}, dict(pipeline.leaves)
    for node in pipeline.nodes:
        new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        if node in pads:
            new[node] = _joined(new[node], leaves) or new[node]
    results = {new[node]: place for node, place in pipeline.results.items()}
    nodes = tuple(node for node in topological_order(results) if node.operands)
    return replace(pipeline, nodes=nodes, leaves=leaves, results=results)


def _joinable(pipeline: Pipeline, frame: Frame) -> set[Node]:
    """Returns the narrow borders along the rows of arrays that only Maps read, through slices."""
    leaves = pipeline.leaves.items()
    arrays = {node for node, x in leaves if isinstance(x, Access) and frame.is_contiguous(x)}
    widest = max(node.dtype.itemsize for node in pipeline.nodes)
    pads = set()
    for node in pipeline.nodes:
        primitive = node.primitive
        if not (isinstance(primitive, Pad | Slice) and node.operands[0] in arrays):
            continue
        if isinstance(primitive, Slice) or primitive.axis != frame.x:
            arrays.add(node)
            continue
        # Integers that are narrower than the lanes fill whole registers only from a ring.
        fills_lanes = node.dtype.kind == "f" or node.dtype.itemsize == widest
        if fills_lanes and primitive.begin + primitive.end <= _WIDEST_BORDER:
            pads.add(node)
    needs_rows: set[Node] = set()
    for node in reversed(pipeline.nodes):
        is_view = isinstance(node.primitive, Slice) and node in needs_rows
        if is_view or isinstance(node.primitive, Pad | Stencil):
            needs_rows.update(node.operands)
    return pads - needs_rows


def _joined(node: Node, leaves: dict[Node, Access | Number]) -> Node | None:
    """Returns a Pad as a concatenation, or None unless each of its ends is one piece."""
    pad, (x,) = node.primitive, node.operands
    assert isinstance(pad, Pad)
    length, rank, ends = x.shape[pad.axis], len(x.shape), list[list[Node]]()
    for first, count in ((-pad.begin, pad.begin), (length, pad.end)):
        shape = replaced(x.shape, pad.axis, count)
        taken = sources(np.arange(first, first + count), length, pad.mode)
        if not count:
            ends.append([])
        elif pad.mode == "constant":
            ends.append([Node(Input(len(leaves)), (), shape, x.dtype, node.origin)])
            leaves[ends[-1][0]] = Number(np.frombuffer(pad.fill, x.dtype)[0])
        elif (np.diff(taken) == 1).all():
            part = Slice(shifted((0,) * rank, pad.axis, int(taken[0])), (1,) * rank)
            ends.append([Node(part, (x,), shape, x.dtype, node.origin)])
        else:
            return None
    return replace(node, primitive=Concatenate(pad.axis), operands=(*ends[0], x, *ends[1]))
