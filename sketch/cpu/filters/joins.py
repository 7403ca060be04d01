"""Rewrites narrow borders and masks of a few runs as concatenations, where passes are then split.

Shifted slices of an array are then read in place, as `numpy.roll` and `numpy.pad` need, and a fill
such as `u[0] = 0` costs nothing away from that row. A stencil keeps its border, since a pass that
is split cannot compute a band of rows at once.
"""

import itertools
from dataclasses import replace

import numpy as np

from sketch.cpu.filters.frame import RowFrame
from sketch.ir.graph import Array, Concatenate, Input, Map, Node, Pad, Slice, Stencil
from sketch.ir.lengths import is_long_roll
from sketch.ir.stages import Access, Number, Pipeline
from sketch.ops.builder import replaced
from sketch.plan.pipelines import Leaves, rewritten
from sketch.symbolic import max

# The widest border to rewrite, both ends together. Each shift into it adds a part to the pass.
_WIDEST_BORDER = 4
# The most runs of equal values in a mask that is rewritten.
_MOST_RUNS = 3


def with_joins(pipeline: Pipeline, frame: RowFrame, dynamic: bool = False) -> Pipeline:
    """Returns the pipeline with such borders and masks as concatenations.

    If `dynamic`, a long roll of an array becomes one too, so that its shift is no part of the C.
    """
    pads, masks = _pads_to_join(pipeline, frame, dynamic), _masks(pipeline, frame)
    leaves = dict(pipeline.leaves)

    def rewrite(old: Node, node: Node) -> Node:
        if old in pads:
            return _pad_as_join(node, leaves) or node
        if old.primitive == Map("where") and old.operands[0] in masks:
            return _where_as_join(node, *masks[old.operands[0]])
        return node

    return rewritten(pipeline, rewrite, leaves) if pads or masks else pipeline


def _masks(pipeline: Pipeline, frame: RowFrame) -> dict[Node, tuple[int, Array]]:
    """Returns each constant mask that has a few runs along one axis, with that axis and values."""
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


def _where_as_join(node: Node, axis: int, mask: Array) -> Node:
    """Returns a "where" as a concatenation, with a piece for each run of its mask."""
    ends, pieces = [0, *(np.flatnonzero(np.diff(mask)) + 1).tolist(), len(mask)], []
    for first, end in itertools.pairwise(ends):
        chosen = node.operands[1 if mask[first] else 2]
        pieces.append(_slice(chosen, axis, first, end - first, node))
    return replace(node, primitive=Concatenate(axis), operands=tuple(pieces))


def _slice(x: Node, axis: int, first: int, count: int, reader: Node) -> Node:
    rank = len(x.shape)
    primitive = Slice(replaced((0,) * rank, axis, first), (1,) * rank)
    return Node(primitive, (x,), replaced(x.shape, axis, count), x.dtype, reader.origin)


def _pads_to_join(pipeline: Pipeline, frame: RowFrame, with_rolls: bool) -> set[Node]:
    """Returns the narrow Pads along the rows of arrays, and `with_rolls` their long rolls too.

    It leaves out any that a Stencil or another Pad reads.
    """
    leaves = pipeline.leaves.items()
    arrays = {node for node, x in leaves if isinstance(x, Access) and frame.is_contiguous(x)}
    widest = max(node.dtype.itemsize for node in pipeline.nodes)
    pads, rolls = set[Node](), set[Node]()
    for node in pipeline.nodes:
        primitive = node.primitive
        if not (isinstance(primitive, Pad | Slice) and node.operands[0] in arrays):
            continue
        if with_rolls and is_long_roll(primitive) and primitive.axis in (*frame.rows, frame.x):
            rolls.add(node)
        if isinstance(primitive, Slice) or primitive.axis != frame.x or node in rolls:
            arrays.add(node)
            continue
        # Integers that are narrower than the lanes fill whole registers only from a ring.
        fills_lanes = node.dtype.kind == "f" or node.dtype.itemsize == widest
        if fills_lanes and primitive.begin + primitive.end <= _WIDEST_BORDER:
            pads.add(node)
    needs_whole_rows: set[Node] = set()
    for node in reversed(pipeline.nodes):
        is_view = isinstance(node.primitive, Slice) or node in rolls
        reads_rows = (
            node in needs_whole_rows if is_view else isinstance(node.primitive, Pad | Stencil)
        )
        if reads_rows:
            needs_whole_rows.update(node.operands)
    return (pads | rolls) - needs_whole_rows


def _pad_as_join(node: Node, leaves: Leaves) -> Node | None:
    """Returns a Pad as a concatenation, or None unless each end is one slice or one number.

    Such a number is added to `leaves`.
    """
    pad, (x,) = node.primitive, node.operands
    assert isinstance(pad, Pad)
    length, ends = x.shape[pad.axis], list[list[Node]]()
    for first, count in ((-pad.begin, pad.begin), (length, pad.end)):
        shape = replaced(x.shape, pad.axis, count)
        if not count:
            ends.append([])
        elif pad.mode == "constant":
            ends.append([Node(Input(len(leaves)), (), shape, x.dtype, node.origin)])
            leaves[ends[-1][0]] = Number(np.frombuffer(pad.fill, x.dtype)[0])
        elif pad.mode == "wrap" and count <= length:
            ends.append([_slice(x, pad.axis, first % length, count, node)])
        elif count == 1:
            # The element at the edge, or for "reflect" the one next to that.
            inward = 1 if pad.mode == "reflect" and length > 1 else 0
            ends.append(
                [_slice(x, pad.axis, inward if first < 0 else length - 1 - inward, 1, node)]
            )
        else:
            return None
    return replace(node, primitive=Concatenate(pad.axis), operands=(*ends[0], x, *ends[1]))
