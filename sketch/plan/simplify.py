"""Rewrites a graph into the fewest and plainest nodes that give the same bits."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sketch.ir import graph
from sketch.ir.contents import Contents
from sketch.ir.graph import Anchor, Constant, Map, Node, Reduce, Reshape, Transpose, Window
from sketch.ir.table import Table
from sketch.ir.view import View, inverse
from sketch.ops.builder import LONGEST_FLOAT32_RUN, Builder, scalar
from sketch.plan import channels
from sketch.plan.folding import fold
from sketch.plan.ranges import value_range
from sketch.plan.windows import as_window, beneath_windows
from sketch.symbolic import max, min

# A Map moves ahead of at most so many reshapes and transposes.
_DEEPEST_SINK = 4
# A window is split if what it holds between one axis and the next would exceed this many times its
# inputs and outputs, plus `_SMALL`.
_MOST_WASTE = 8
_SMALL = 64
# A contraction with no more taps than this keeps those that meet only padding.
_FEW_TAPS = 64
# Shorter rows are better joined than taken one by one.
_SHORTEST_ROW = 16


def simplify(outputs: Sequence[Node], fuse: bool) -> list[Node]:
    """Returns the outputs with dead and repeated nodes dropped, and the others rewritten."""
    simplifier = _Simplifier(fuse)
    rewritten: dict[Node, Node] = {}
    tables: dict[Table, Table] = {}
    for node in graph.topological_order(outputs):
        operands, primitive = tuple([rewritten[x] for x in node.operands]), node.primitive
        if isinstance(primitive, graph.Take) and primitive.indices:
            table = Table(primitive.indices)
            primitive = graph.Take(primitive.axis, tables.setdefault(table, table))
        rewritten[node] = simplifier.add(
            Node(primitive, operands, node.shape, node.dtype, node.origin)
        )
    return [rewritten[output] for output in outputs]


def has_long_rows(node: Node) -> bool:
    """Returns whether a node's rows fill vectors. A few channels count as part of the row."""
    row = node.shape[-2:] if node.shape[-1] <= channels.MOST_CHANNELS else node.shape[-1:]
    return math.prod(row) >= _SHORTEST_ROW


def _keeps_all(choice: Node) -> bool:
    """Returns whether a "where" always takes its first value, as after a dropped check."""
    holds, x, otherwise = graph.behind_views(choice.operands[0]), *choice.operands[1:]
    is_true = (
        isinstance(holds.primitive, Constant) and holds.size == 1 and holds.primitive.value.all()
    )
    return bool(is_true) and x.shape == choice.shape and not otherwise.operands


class _SimplifyingBuilder(Builder):
    """A builder that simplifies each node as it makes it."""

    def __init__(self, simplifier: "_Simplifier", origin: graph.Origin) -> None:
        super().__init__(origin)
        self._simplifier = simplifier

    def node(self, *arguments: Any, **options: Any) -> Node:
        return self._simplifier.add(super().node(*arguments, **options))


class _Simplifier:
    """Rewrites nodes one at a time, operands first, and keeps one copy of equal ones."""

    def __init__(self, fuse: bool) -> None:
        self._fuse = fuse
        self._known: dict[Hashable, Node] = {}
        # Nodes that an anchor's kernel could compute, and reshapes and transposes of those, each
        # with a number that is higher for a later anchor.
        self._anchored: dict[Node, int] = {}
        self._sink_depth = 0
        # Unfolds, and index maps of those.
        self._windows: set[Node] = set()

    def add(self, node: Node) -> Node:
        """Returns the simplest form of a node whose operands are simplified already."""
        # Looked up first, so that each use of shared weights does not fold a copy of its own.
        key = self._key(node)
        if (known := self._known.get(key)) is None:
            rewritten = self._rewrite(node)
            shared = rewritten and self._known.setdefault(self._key(rewritten), rewritten)
            known = self._known[key] = shared or node
        node = known
        if not node.operands:
            return node
        is_of_windows = isinstance(node.primitive, graph.Stencil) and bool(self._windows)
        if is_of_windows or isinstance(node.primitive, Anchor):
            self._anchored.setdefault(node, len(self._anchored) + 1)
        elif isinstance(node.primitive, Map | Reshape | Transpose) and (last := self._last(node)):
            self._anchored[node] = last
        is_view = isinstance(node.primitive, graph.IndexMap) and node.operands[0] in self._windows
        if is_view or isinstance(node.primitive, graph.Unfold):
            self._windows.add(node)
        return node

    def _last(self, node: Node) -> int:
        """Returns the number of the last anchor that gives a full-size operand, or else 0."""
        anchored, size = self._anchored, node.size
        return max([anchored.get(x, 0) for x in node.operands if x.size == size], default=0)

    def _key(self, node: Node) -> Hashable:
        """Returns a key that is equal for nodes that compute the same."""
        if isinstance(node.primitive, Constant):
            return Contents(node.primitive.value)
        # Unfused, two ops may not share a step such as a cast: it would be a kernel of its own.
        op = None if self._fuse else (node.origin.name, node.origin.detail)
        return node.primitive, node.operands, node.shape, node.dtype, op

    def _rewrite(self, node: Node) -> Node | None:
        """Returns a simpler node with the same value, or None if no rule applies."""
        primitive = node.primitive
        if isinstance(primitive, graph.Input | Constant | graph.Count):
            return None
        if node.size == 0:
            return self._constant(np.empty(node.shape, node.dtype))
        if isinstance(primitive, Anchor) and any(o.size == 0 for o in node.operands):
            start = self._constant(np.asarray(graph.identity(primitive.combine, node.dtype)))
            return self.add(replace(node, primitive=graph.Broadcast(), operands=(start,)))
        if (value := fold(node)) is not None:
            return self._constant(value)
        is_passed = isinstance(node.operands[0].primitive, graph.PassedNumber) and node.size == 1
        if is_passed and isinstance(primitive, graph.IndexMap):
            return replace(node.operands[0], shape=node.shape)
        if isinstance(primitive, Window):
            return self._window(node, primitive)
        if isinstance(primitive, graph.Contraction):
            return None if primitive.fill else self._without_idle_taps(node, primitive)
        if graph.can_fail(node):
            return self._unchecked(node)
        if primitive == Map("where") and _keeps_all(node):
            return node.operands[1]
        if isinstance(primitive, graph.Gather):
            operands = node.operands[0], *map(self._narrowed, node.operands[1:])
            return replace(node, operands=operands)
        # A weighted sum of windows has a product between them and its `Reduce`.
        near = node.operands + (node.operands[0].operands if isinstance(primitive, Reduce) else ())
        if self._fuse and not self._windows.isdisjoint(near):
            b = _SimplifyingBuilder(self, node.origin)
            if simpler := beneath_windows(b, node) or as_window(b, node):
                return simpler
        if self._fuse and (by_channel := self._by_channel(node)):
            return by_channel
        if isinstance(primitive, Map) and primitive != Map("cast"):
            return self._sink(node)
        return self._shorten(node) or (self._sink(node) if isinstance(primitive, Map) else None)

    def _constant(self, value: graph.Array) -> Node:
        return self.add(Node(Constant(value), (), value.shape, value.dtype))

    def _unchecked(self, node: Node) -> Node | None:
        """Drops a check that cannot fail, or moves one of a float's index into 32 bits."""
        x, length = node.operands
        low, high = value_range(x)
        b = _SimplifyingBuilder(self, node.origin)
        if node.dtype == bool:
            return b.broadcast(self._constant(np.array(True)), node.shape) if low else None
        if low >= 0 and high < value_range(length)[0]:
            return x
        if x.primitive != Map("wrapping_cast") or x.dtype != np.int64:
            return None
        (real,), narrow = x.operands, np.dtype("int32")
        # Only a NaN, which is out of range in either type, can then differ.
        if all(abs(end) < 2**31 for end in (*value_range(real), *value_range(length))):
            operands = [b.astype(real, narrow), b.cast(length, narrow)]
            return b.cast(b.node(node.primitive, operands, node.shape), node.dtype)
        return None

    def _narrowed(self, index: Node) -> Node:
        """Returns an index in 32 bits if it is only cast to 64, which would halve the lanes."""
        b = _SimplifyingBuilder(self, index.origin)
        if index.dtype != np.int64 or not index.operands:
            return index
        if isinstance(index.primitive, graph.IndexMap):
            inner = self._narrowed(index.operands[0])
            return b.node(index.primitive, [inner], index.shape)
        low, high = value_range(index)
        is_small = index.primitive == Map("cast") and -(2**31) <= low <= high < 2**31
        return b.cast(index.operands[0], np.dtype("int32")) if is_small else index

    def _by_channel(self, node: Node) -> Node | None:
        """Applies the rules of `channels.py`."""
        primitive, b, first = (
            node.primitive,
            _SimplifyingBuilder(self, node.origin),
            node.operands[0],
        )
        if channels.joins_channels(node):
            is_stored = channels.joins_planes(node) or not self._anchored.keys().isdisjoint(
                node.operands
            )
            return None if is_stored else channels.chosen_by_lane(b, node)
        if (
            isinstance(primitive, Reduce)
            and (axis := channels.shared_channel_axis(node)) is not None
        ):
            return channels.channel_by_channel(b, node, axis)
        if isinstance(primitive, Reduce | graph.Find):
            if primitive.axes != (len(node.shape) - 1,) or not channels.has_channels(first):
                return None
            if isinstance(primitive, Reduce):
                return channels.reduced_by_maps(b, first, primitive.combine)
            return channels.found_by_maps(b, first, node.operands[1], primitive.combine)
        if isinstance(primitive, Map) and self._anchored.keys().isdisjoint(node.operands):
            joins = (x for x in node.operands if x.shape == node.shape)
            return (
                channels.plane_by_plane(b, node) if any(map(channels.joins_planes, joins)) else None
            )
        return None

    def _shorten(self, node: Node) -> Node | None:
        """Drops steps that change nothing, and joins neighbours of one kind."""
        operand = node.operands[0]
        same_shape = operand.shape == node.shape

        def is_single(axes: Sequence[int]) -> bool:
            return all(operand.shape[axis] == 1 for axis in axes)

        match node.primitive, operand.primitive:
            case Map("cast"), _ if operand.dtype == node.dtype:
                return operand
            case ((Reshape() | graph.Broadcast() | Reduce()), _) if same_shape:
                return operand
            case ((graph.Scan(axes=axes) | graph.Sort(axes)), _) if is_single(axes):
                return operand
            case graph.Find(), _ if same_shape:
                return node.operands[1]
            case graph.Slice(_, steps), _ if same_shape and set(steps) <= {1}:
                return operand
            case graph.Take(_, indices), _ if same_shape and indices == tuple(range(len(indices))):
                return operand
            case Transpose(permutation), _ if list(permutation) == sorted(permutation):
                return operand
            case Reshape(), Reshape():
                return self.add(replace(node, operands=operand.operands))
            case Transpose(second), Transpose(first):
                both = Transpose(tuple(first[axis] for axis in second))
                return self.add(replace(node, primitive=both, operands=operand.operands))
            case graph.Concatenate(), _:
                pieces = tuple(piece for piece in node.operands if piece.size)
                return pieces[0] if len(pieces) == 1 else replace(node, operands=pieces)
        return None

    def _window(self, node: Node, window: Window) -> Node | None:
        """Turns a window into a plainer primitive, into several, or into a sum in float64."""
        (x,) = node.operands
        lengths = [(x.shape[a.axis], node.shape[a.axis]) for a in window.axes]
        if isinstance(window.axes[0], graph.Adaptive) and all(n % m == 0 for n, m in lengths):
            pairs = zip(window.axes, lengths, strict=True)
            even = tuple(graph.Sliding(a.axis, n // m, n // m) for a, (n, m) in pairs)
            return self.add(replace(node, primitive=replace(window, axes=even)))
        if window.combine == "sum" and node.dtype == np.float16:
            return None
        if self._fuse and (stencil := self._as_stencil(node, window)):
            return stencil
        if all(
            isinstance(a, graph.Sliding) and (m, a.size, a.span, a.pad_begin) == (1, n, n, 0)
            for a, (n, m) in zip(window.axes, lengths, strict=True)
        ):
            reduce = Reduce(window.combine, tuple(a.axis for a in window.axes))
            total = self.add(replace(node, primitive=reduce))
            if window.divisor is None:
                return total
            count = self.add(scalar(math.prod(n for n, _ in lengths), node.dtype))
            return self.add(replace(node, primitive=Map("divide"), operands=(total, count)))
        sizes = [math.prod(side) for side in zip(*lengths, strict=True)]
        if math.prod(map(max, lengths)) > _MOST_WASTE * (sum(sizes) + _SMALL):
            # Some axes grow and others shrink, and those that shrink must go first.
            for i in sorted(range(len(lengths)), key=lambda i: lengths[i][1] / lengths[i][0]):
                single, axis = replace(window, axes=window.axes[i : i + 1]), window.axes[i].axis
                shape = (*x.shape[:axis], node.shape[axis], *x.shape[axis + 1 :])
                x = self.add(Node(single, (x,), shape, x.dtype, node.origin))
            return x
        *rows, along = (
            min(a.size, n) if isinstance(a, graph.Sliding) else n // m + 2
            for a, (n, m) in zip(window.axes, lengths, strict=True)
        )
        run = math.prod(rows) + along
        if window.combine == "sum" and node.dtype == np.float32 and run > LONGEST_FLOAT32_RUN:
            wide = self.add(Node(Map("cast"), (x,), x.shape, np.dtype("float64"), node.origin))
            total = self.add(replace(node, operands=(wide,), dtype=wide.dtype))
            return self.add(replace(node, primitive=Map("cast"), operands=(total,)))
        return None

    def _as_stencil(self, node: Node, window: Window) -> Node | None:
        """Returns a plain window over a `Pad` as a stencil, which needs no gather for that."""
        (x,), b = node.operands, _SimplifyingBuilder(self, node.origin)
        size = [1] * len(x.shape)
        for each in window.axes:
            if each != graph.Sliding(each.axis, x.shape[each.axis] - node.shape[each.axis] + 1):
                return None
            size[each.axis] = x.shape[each.axis] - node.shape[each.axis] + 1
        rolled = x.operands[0] if isinstance(x.primitive, graph.Slice) else x
        is_plain = has_long_rows(node) and x.dtype != np.float16 and math.prod(size) > 1
        if not (isinstance(rolled.primitive, graph.Pad) and is_plain):
            return None
        total = b.stencil(window.combine, x, np.ones(size, bool))
        return b.map("divide", total, math.prod(size)) if window.divisor else total

    def _without_idle_taps(self, node: Node, contraction: graph.Contraction) -> Node | None:
        """Drops the taps that never meet a real element, if that is most of them."""
        x, weights = node.operands
        starts, shape, axes = [0] * len(weights.shape), list(weights.shape), []
        for place, a in enumerate(contraction.axes, len(shape) - len(contraction.axes)):
            steps, length = node.shape[a.axis], x.shape[a.axis]
            steps, length = (length, steps) if contraction.transposed else (steps, length)
            last = min(max((length - 1 + a.pad_begin) // a.dilation, 0), a.size - 1)
            first = min(max(-(((steps - 1) * a.stride - a.pad_begin) // a.dilation), 0), last)
            starts[place], shape[place] = first, last + 1 - first
            axes.append(replace(a, size=shape[place], pad_begin=a.pad_begin - first * a.dilation))
        taps = math.prod(a.size for a in contraction.axes)
        if taps <= _FEW_TAPS or 2 * math.prod(shape) > weights.size:
            return None
        kept = graph.Slice(tuple(starts), (1,) * len(shape))
        operands = x, self.add(Node(kept, (weights,), tuple(shape), weights.dtype, node.origin))
        shortened = replace(contraction, axes=tuple(axes))
        return self.add(replace(node, primitive=shortened, operands=operands))

    def _sink(self, node: Node) -> Node | None:
        """Turns f(reshape(y)) into reshape(f(y)), so that f can be the epilogue of y's stage."""
        if not self._fuse or self._sink_depth == _DEEPEST_SINK:
            return None
        # Only the last anchor counts. An earlier one, such as a residual's, is stored by then.
        last = self._last(node)
        for moved in node.operands:
            if self._anchored.get(moved) != last or moved.size != node.size:
                continue
            # Broadcasting that only adds leading axes is a reshape too.
            if moved.shape != node.shape:
                moved = Node(Reshape(), (moved,), node.shape, moved.dtype, node.origin)
                self._anchored[moved] = last
            if not isinstance(moved.primitive, Reshape | Transpose):
                continue
            undone = [self._undo(moved, operand) for operand in node.operands]
            operands = tuple(operand for operand in undone if operand is not None)
            if len(operands) == len(undone):
                self._sink_depth += 1
                inner = self.add(replace(node, operands=operands, shape=moved.operands[0].shape))
                self._sink_depth -= 1
                return self.add(replace(moved, operands=(inner,), dtype=node.dtype))
        return None

    def _undo(self, moved: Node, operand: Node) -> Node | None:
        """Returns `operand` in the shape and order from before the reshape or transpose `moved`."""

        def reshaped(shape: graph.Shape) -> Node:
            return self.add(Node(Reshape(), (operand,), shape, operand.dtype, moved.origin))

        if isinstance(moved.primitive, Transpose):
            full = reshaped((1,) * (len(moved.shape) - len(operand.shape)) + operand.shape)
            back = inverse(moved.primitive.permutation)
            shape = tuple(full.shape[axis] for axis in back)
            return self.add(Node(Transpose(back), (full,), shape, full.dtype, moved.origin))
        view = View.dense(operand.shape).broadcast(moved.shape).reshape(moved.operands[0].shape)
        return None if view is None else reshaped(view.distinct_shape)
