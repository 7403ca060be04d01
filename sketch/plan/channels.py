"""Rewrites work on the few channels of many pixels, so that vectors run along the row."""

import functools

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ops.builder import Builder, constant, pieces_along, replaced

# An axis this short holds a pixel's channels.
MOST_CHANNELS, _MANY_PIXELS = 4, 4096
# A sum of this many terms fills vectors without the help of its channels.
_LONG_SUM = 32


def has_channels(node: Node) -> bool:
    return bool(node.shape) and 1 < node.shape[-1] <= MOST_CHANNELS and node.size >= _MANY_PIXELS


def joins_channels(node: Node) -> bool:
    return node.primitive == graph.Concatenate(len(node.shape) - 1) and has_channels(node)


def joins_planes(node: Node) -> bool:
    """Whether its channels are computed one by one. A kernel then weaves them as it stores."""
    if not joins_channels(node) or len(node.operands) < node.shape[-1]:
        return False
    return any(
        isinstance(graph.behind_views(x).primitive, graph.Elementwise) for x in node.operands
    )


def chosen_by_lane(b: Builder, join: Node) -> Node | None:
    """Each lane takes its own channel's piece, so the result need not be stored."""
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
    """A Map of joined planes, as joined planes."""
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
    parts = [_channel(b, x, channel) for channel in range(x.shape[-1])]
    return functools.reduce(functools.partial(b.map, graph.COMBINING[combine]), parts)


def shared_channel_axis(node: Node) -> int | None:
    """Returns a short axis that a Reduce keeps, if a value that it computes is the same along it.

    With a sibling for each channel, that value is computed once and need not be stored.
    """
    (x,) = node.operands
    if x.size < _MANY_PIXELS or x.size < _LONG_SUM * node.size:
        return None

    def through(each: Node) -> tuple[Node, ...]:
        return (
            each.operands if isinstance(each.primitive, graph.Map) and each.shape == x.shape else ()
        )

    short = [axis for axis, length in enumerate(node.shape) if 1 < length <= MOST_CHANNELS]
    for each in graph.topological_order([x], through) if short else ():
        source = graph.behind_views(each)
        if isinstance(source.primitive, graph.Map) and source.size == each.size:
            lengths = (1,) * (len(x.shape) - len(each.shape)) + each.shape
            for axis in short:
                if lengths == replaced(x.shape, axis, 1):
                    return axis
    return None


def channel_by_channel(b: Builder, node: Node, axis: int) -> Node:
    """Returns a Reduce as one for each index of `axis`, joined."""
    (x,), shape = node.operands, replaced(node.shape, axis, 1)
    parts = (_channel(b, x, channel, axis) for channel in range(x.shape[axis]))
    return b.concatenate([b.node(node.primitive, [part], shape) for part in parts], axis)


def found_by_maps(b: Builder, x: Node, places: Node, combine: graph.Combine) -> Node:
    best, last = reduced_by_maps(b, x, combine), x.shape[-1] - 1
    place = _channel(b, places, last)
    for channel in reversed(range(last)):
        part = _channel(b, x, channel)
        wins = b.map("equal", part, best)
        wins = b.map("bitwise_or", wins, b.map("isnan", part)) if x.dtype.kind == "f" else wins
        place = b.map("where", wins, _channel(b, places, channel), place)
    return place


def _channel(b: Builder, x: Node, channel: int, axis: int = -1) -> Node:
    if not x.shape or x.shape[axis] == 1:
        return x
    ranges = list(map(range, x.shape))
    ranges[axis] = range(channel, channel + 1)
    return b.slice(x, ranges)
