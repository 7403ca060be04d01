"""Rewrites work on the few channels of many pixels, so that vectors run along the row.

A sum over the three channels of an image would fill 3 lanes of a vector. As `r + g + b`, with a
slice for each channel, it fills them all.
"""

import functools

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ops.builder import Builder, constant, pieces_along, replaced
from sketch.symbolic import range_of

# An axis no longer than this is taken for the channels of a pixel.
MOST_CHANNELS = 4
# A smaller array is not worth rewriting.
_MANY_PIXELS = 4096
# A sum of this many terms fills vectors without the help of its channels.
_LONG_SUM = 32


def has_channels(node: Node) -> bool:
    """Returns whether the node is a large array whose last axis is just a few channels."""
    return bool(node.shape) and 1 < node.shape[-1] <= MOST_CHANNELS and node.size >= _MANY_PIXELS


def joins_channels(node: Node) -> bool:
    """Returns whether the node concatenates along such an axis."""
    return node.primitive == graph.Concatenate(len(node.shape) - 1) and has_channels(node)


def joins_planes(node: Node) -> bool:
    """Returns whether the node joins channels that are computed one by one.

    One kernel then computes them all, and interleaves them as it stores.
    """
    if not joins_channels(node) or len(node.operands) < node.shape[-1]:
        return False
    return any(
        isinstance(graph.behind_views(x).primitive, graph.Elementwise) for x in node.operands
    )


def chosen_by_lane(b: Builder, join: Node) -> Node | None:
    """Returns a concatenation of channels as a chain of `where`, or None if it is empty.

    Each lane picks the piece that has its channel, so the result need not be stored.
    """
    last = len(join.shape) - 1
    channels, joined = np.arange(join.shape[last]), None
    for piece, span in pieces_along(join, last):
        if piece.size:
            spread = b.take(piece, last, (channels - span.start).clip(0, len(span) - 1))
            is_here = b.node(
                constant(channels >= span.start).primitive, [], channels.shape, np.dtype(bool)
            )
            joined = b.map("where", is_here, spread, joined) if joined else spread
    return joined


def plane_by_plane(b: Builder, node: Node) -> Node:
    """Returns a Map of joined channels as the concatenation of a Map for each channel."""
    planes = [
        b.node(
            node.primitive,
            [_channel(b, x, c) for x in node.operands],
            (*node.shape[:-1], 1),
            node.dtype,
        )
        for c in range(node.shape[-1])
    ]
    return b.concatenate(planes, len(node.shape) - 1)


def reduced_by_maps(b: Builder, x: Node, combine: graph.Combine) -> Node:
    """Returns the reduction of `x` over its channels as a chain of Maps."""
    parts = [_channel(b, x, channel) for channel in range(x.shape[-1])]
    return functools.reduce(functools.partial(b.map, graph.COMBINING[combine]), parts)


def shared_channel_axis(node: Node) -> int | None:
    """Returns a short axis that a Reduce keeps, and along which it repeats some computed value.

    With a sibling reduction for each channel, that value is computed once and need not be stored.
    It returns None if there is no such axis.
    """
    (x,) = node.operands
    short = [axis for axis, length in enumerate(node.shape) if 1 < length <= MOST_CHANNELS]
    if not short or x.size < _MANY_PIXELS or x.size < _LONG_SUM * node.size:
        return None

    def through(each: Node) -> tuple[Node, ...]:
        return (
            each.operands if isinstance(each.primitive, graph.Map) and each.shape == x.shape else ()
        )

    for each in graph.topological_order([x], through):
        source = graph.behind_views(each)
        if isinstance(source.primitive, graph.Map) and source.size == each.size:
            lengths = (1,) * (len(x.shape) - len(each.shape)) + each.shape
            for axis in short:
                if lengths == replaced(x.shape, axis, 1):
                    return axis
    return None


def channel_by_channel(b: Builder, node: Node, axis: int) -> Node:
    """Returns a Reduce as the concatenation of one for each index of `axis`."""
    (x,), shape = node.operands, replaced(node.shape, axis, 1)
    parts = (_channel(b, x, channel, axis) for channel in range(x.shape[axis]))
    return b.concatenate([b.node(node.primitive, [part], shape) for part in parts], axis)


def found_by_maps(b: Builder, x: Node, places: Node, combine: graph.Combine) -> Node:
    """Returns a `Find` over the channels of `x` as comparisons and `where`."""
    best, last = reduced_by_maps(b, x, combine), x.shape[-1] - 1
    place = _channel(b, places, last)
    for channel in reversed(range(last)):
        part = _channel(b, x, channel)
        wins = b.map("equal", part, best)
        wins = b.map("bitwise_or", wins, b.map("isnan", part)) if x.dtype.kind == "f" else wins
        place = b.map("where", wins, _channel(b, places, channel), place)
    return place


def _channel(b: Builder, x: Node, channel: int, axis: int = -1) -> Node:
    """Returns one channel of `x`, or all of `x` if it broadcasts along that axis."""
    if not x.shape or x.shape[axis] == 1:
        return x
    ranges = list(map(range_of, x.shape))
    ranges[axis] = range(channel, channel + 1)
    return b.slice(x, ranges)
