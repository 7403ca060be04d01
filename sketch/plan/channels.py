"""Rewrites work on the few channels of many pixels, so that vectors run along the row."""

import functools

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ops.builder import Builder, constant, pieces_along

# An axis this short holds a pixel's channels.
MOST_CHANNELS, _MANY_PIXELS = 4, 4096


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


def found_by_maps(b: Builder, x: Node, places: Node, combine: graph.Combine) -> Node:
    best, last = reduced_by_maps(b, x, combine), x.shape[-1] - 1
    place = _channel(b, places, last)
    for channel in reversed(range(last)):
        part = _channel(b, x, channel)
        wins = b.map("equal", part, best)
        wins = b.map("bitwise_or", wins, b.map("isnan", part)) if x.dtype.kind == "f" else wins
        place = b.map("where", wins, _channel(b, places, channel), place)
    return place


def _channel(b: Builder, x: Node, channel: int) -> Node:
    if x.shape[-1:] in ((), (1,)):
        return x
    return b.slice(x, [*map(range, x.shape[:-1]), range(channel, channel + 1)])
