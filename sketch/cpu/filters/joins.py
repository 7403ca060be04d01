"""Turns narrow borders and masks of a few runs into concatenations, so that passes are split there.

Shifted slices of an array are then read in place, as `numpy.roll` and `numpy.pad` need, and a fill
such as `u[0] = 0` costs nothing away from that row. A stencil keeps its border, and so its band.
"""

import itertools
from dataclasses import replace

import numpy as np

from sketch.cpu.filters.frame import Frame, shifted
from sketch.ir.borders import sources
from sketch.ir.graph import (
    Array,
    Concatenate,
    Input,
    Map,
    Node,
    Pad,
    Slice,
    Stencil,
    topological_order,
)
from sketch.ir.stages import Access, Number, Pipeline
from sketch.ops.builder import replaced

# Each shift makes a box of its own at one end of the row.
_WIDEST_BORDER = 4
_MOST_RUNS = 3


def with_joins(pipeline: Pipeline, frame: Frame) -> Pipeline:
    pads, masks = _joinable(pipeline, frame), _masks(pipeline, frame)
    if not (pads or masks):
        return pipeline
    new, leaves = {leaf: leaf for leaf in pipeline.leaves}, dict(pipeline.leaves)
    for node in pipeline.nodes:
        new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        if node in pads:
            new[node] = _joined(new[node], leaves) or new[node]
        elif node.primitive == Map("where") and node.operands[0] in masks:
            new[node] = _chosen(new[node], *masks[node.operands[0]])
    results = {new[node]: place for node, place in pipeline.results.items()}
    nodes = tuple(node for node in topological_order(results) if node.operands)
    return replace(pipeline, nodes=nodes, leaves=leaves, results=results)


def _masks(pipeline: Pipeline, frame: Frame) -> dict[Node, tuple[int, Array]]:
    """Returns each constant mask of a few runs, with the axis and the values of those."""
    found: dict[Node, tuple[int, Array]] = {}
    if any(isinstance(node.primitive, Stencil) for node in pipeline.nodes):
        return found
    for node, leaf in pipeline.leaves.items():
        if not isinstance(leaf, Access) or leaf.dtype != bool or leaf.buffer.value is None:
            continue
        moving = [(axis, each) for axis, each in enumerate(leaf.view.axes) if each.stride]
        if len(moving) == 1 and moving[0][0] in (*frame.rows, frame.x):
            axis, (length, stride, table) = moving[0]
            places = leaf.view.offset + stride * np.asarray(table or np.arange(length))
            values = leaf.buffer.value.flat[places]
            if 0 < np.count_nonzero(np.diff(values)) < _MOST_RUNS:
                found[node] = axis, values
    return found


def _chosen(node: Node, axis: int, mask: Array) -> Node:
    """Returns a "where" as a concatenation, with a piece for each run of its mask."""
    ends, pieces = [0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(mask)], []
    for first, end in itertools.pairwise(ends):
        pieces.append(_part(node.operands[1 if mask[first] else 2], axis, first, end - first, node))
    return replace(node, primitive=Concatenate(axis), operands=tuple(pieces))


def _part(x: Node, axis: int, first: int, count: int, reader: Node) -> Node:
    rank = len(x.shape)
    part = Slice(shifted((0,) * rank, axis, first), (1,) * rank)
    return Node(part, (x,), replaced(x.shape, axis, count), x.dtype, reader.origin)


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
    length, ends = x.shape[pad.axis], list[list[Node]]()
    for first, count in ((-pad.begin, pad.begin), (length, pad.end)):
        shape = replaced(x.shape, pad.axis, count)
        taken = sources(np.arange(first, first + count), length, pad.mode)
        if not count:
            ends.append([])
        elif pad.mode == "constant":
            ends.append([Node(Input(len(leaves)), (), shape, x.dtype, node.origin)])
            leaves[ends[-1][0]] = Number(np.frombuffer(pad.fill, x.dtype)[0])
        elif (np.diff(taken) == 1).all():
            ends.append([_part(x, pad.axis, int(taken[0]), count, node)])
        else:
            return None
    return replace(node, primitive=Concatenate(pad.axis), operands=(*ends[0], x, *ends[1]))
