"""Turns a reduction over `sliding_window_view` into a `Window` or a `Stencil`.

Those share the work of overlapping windows, which a plain reduction would repeat.
"""

import math
from typing import NamedTuple

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Node, Sliding
from sketch.ops.builder import Builder, Value, replaced
from sketch.symbolic import max, min, range_of

# A stencil fuses with its neighbours. Past this many taps on an axis, a Window is quicker.
_LONGEST_STENCIL = 64


class _AxisWalk(NamedTuple):
    """How one axis of a view moves through the array under it: along `axis`, by `step`."""

    axis: int
    step: int


def beneath_windows(b: Builder, node: Node) -> Node | None:
    """Turns f(windows(x)) into windows(f(x)), so that f meets each element once."""
    if not isinstance(node.primitive, graph.Map):
        return None
    views = [x for x in node.operands if x.shape]
    if not views or not all(map(graph.is_view_of_windows, views)):
        return None
    first = views[0]
    for view in views:
        if (view.primitive, view.shape) != (first.primitive, node.shape):
            return None
        if view.operands[0].shape != first.operands[0].shape:
            return None
    if graph.behind_views(first).size > node.size:
        return None
    inner = [x.operands[0] if x.shape else x for x in node.operands]
    mapped = b.node(node.primitive, inner, first.operands[0].shape, node.dtype)
    return b.node(first.primitive, [mapped], node.shape)


def as_window(b: Builder, node: Node) -> Node | None:
    """Returns a `Reduce` or a rank over windows as a window op, or None if it is none.

    Each axis of the array must be walked by at most one axis of results and one of taps.
    """
    anchor, source, weights = node.primitive, node.operands[0], None
    if not isinstance(anchor, graph.Reduce | graph.Sort) or anchor.combine == "product":
        return None
    if anchor.combine == "sum" and source.primitive == graph.Map("multiply"):
        shape = source.shape
        source, weights = sorted(source.operands, key=graph.is_view_of_windows, reverse=True)
        weights = b.reshape(weights, ((1,) * len(shape) + weights.shape)[len(weights.shape) :])
        tap_shape = tuple(n if axis in anchor.axes else 1 for axis, n in enumerate(shape))
        if (source.shape, weights.shape) != (shape, tap_shape):
            return None
    if source.shape == node.shape or not (found := _walks(source)):
        return None
    array, starts, walks = found
    kept = {axis: walk for axis, walk in walks.items() if axis not in anchor.axes}
    taps = {walk.axis: axis for axis, walk in walks.items() if axis in anchor.axes}
    places = {walk.axis: axis for axis, walk in kept.items()}
    if len(places) + len(taps) < len(walks) or not taps.keys() <= places.keys() or not taps:
        return None

    ranges, windows = [range_of(start, start + 1) for start in starts], []
    for along, axis in sorted(places.items()):
        start, stride, count = starts[along], walks[axis].step, node.shape[axis]
        ranges[along] = range_of(start, start + count * stride, stride)
        if along in taps:
            window = Sliding(along, source.shape[taps[along]], stride, walks[taps[along]].step)
            ranges[along] = range_of(start, start + (count - 1) * stride + window.span)
            windows.append(window)
    if any(min(each.stride, each.dilation) < 0 for each in windows):
        return None
    if weights is not None:
        order = [taps[each.axis] for each in windows]
        weights = b.transpose(
            weights, [*order, *(a for a in range(len(node.shape)) if a not in order)]
        )
    result = _combined(b, anchor, b.slice(array, ranges), windows, weights)
    if result is None:
        return None
    still = [axis for axis in range(len(array.shape)) if axis not in places]
    return b.reshape(
        b.transpose(result, [*still, *(walk.axis for walk in kept.values())]), node.shape
    )


def _combined(
    b: Builder,
    anchor: graph.Reduce | graph.Sort,
    x: Node,
    windows: list[Sliding],
    weights: Node | None,
) -> Node | None:
    """Returns the stencil or the windows that combine `x` as `anchor` does, or None."""
    is_dense = all(each.stride == each.dilation == 1 for each in windows) and x.dtype != np.float16
    sizes = {each.axis: each.size for each in windows}
    size = [sizes.get(axis, 1) for axis in range(len(x.shape))]
    if weights is not None:
        return _weighted(b, x, b.reshape(weights, size)) if is_dense else None
    if isinstance(anchor, graph.Sort):
        return (
            b.stencil("rank", x, np.ones(size, bool), rank=anchor.rank or 0) if is_dense else None
        )
    has_window = anchor.combine != "sum" or x.dtype.kind == "f"
    if is_dense and math.prod(size) < 2**24 and (max(size) <= _LONGEST_STENCIL or not has_window):
        return b.stencil(anchor.combine, x, np.ones(size, bool))
    if not has_window:
        return None
    are_neighbours = len(windows) <= 3 and windows[-1].axis - windows[0].axis < len(windows)
    for group in [windows] if are_neighbours else [[each] for each in windows]:
        shape = x.shape
        for each in group:
            shape = replaced(shape, each.axis, (shape[each.axis] - each.span) // each.stride + 1)
        x = b.node(graph.Window(anchor.combine, tuple(group)), [x], shape)
    return x


def _weighted(b: Builder, x: Node, weights: Node) -> Node:
    """Returns a weighted sum. Unlike in a filter, a zero weight times an infinity gives NaN."""
    footprint, known = np.ones(weights.shape, bool), Value(weights).known
    if known is not None and known.all() and np.isfinite(known).all():
        return b.stencil("sum", x, footprint, known.ravel())
    stencil = graph.Stencil("sum", weights.shape, footprint.tobytes(), keeps_zeros=True)
    return b.node(
        stencil, [x, weights], [n - k + 1 for n, k in zip(x.shape, weights.shape, strict=True)]
    )


def _walks(view: Node) -> tuple[Node, list[int], dict[int, _AxisWalk]] | None:
    """Returns the array under a view of windows, or None if `view` is none.

    With it come the index at which the view starts, and the walk of each axis longer than 1.
    """
    maps: list[Node] = []
    node, count = view, 0
    while isinstance(node.primitive, graph.Unfold | graph.Slice | graph.Transpose | graph.Reshape):
        if isinstance(node.primitive, graph.Reshape) and _long(node) != _long(node.operands[0]):
            break
        maps.append(node)
        count = len(maps) if isinstance(node.primitive, graph.Unfold) else count
        (node,) = node.operands
    if not count:
        return None
    (array,) = maps[count - 1].operands
    starts, walks = [0] * len(array.shape), [_AxisWalk(axis, 1) for axis in range(len(array.shape))]
    for node in reversed(maps[:count]):
        match node.primitive:
            case graph.Unfold(axis):
                walks.append(walks[axis])
            case graph.Transpose(permutation):
                walks = [walks[axis] for axis in permutation]
            case graph.Slice(firsts, steps):
                for walk, first in zip(walks, firsts, strict=True):
                    starts[walk.axis] += first * walk.step
                walks = [_AxisWalk(w.axis, w.step * by) for w, by in zip(walks, steps, strict=True)]
            case _:
                long = (w for w, n in zip(walks, node.operands[0].shape, strict=True) if n > 1)
                walks = [next(long) if length > 1 else _AxisWalk(0, 0) for length in node.shape]
    return array, starts, {axis: walk for axis, walk in enumerate(walks) if view.shape[axis] > 1}


def _long(node: Node) -> list[int]:
    return [length for length in node.shape if length > 1]
