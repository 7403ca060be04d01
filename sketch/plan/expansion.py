"""Rewrites a pipeline's large stencils as chains of small ones.

What becomes of a sum follows from the stencil alone, so that no bit depends on the array's shape.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Array, Node, Stencil
from sketch.ir.stages import Access, Number, Pipeline
from sketch.ir.view import Order
from sketch.ops.builder import FLOAT64, Builder, replaced
from sketch.ops.filters import levels
from sketch.plan.factors import factors_of

# More than a float32 sum falls short by, so that a flat 8-bit image does not lose a level.
_NUDGE = 1 + 2**-20


class Habits(NamedTuple):
    """How a target likes its stencils."""

    # The axis along its vectors, and the one along which it makes several rows at once.
    x: int
    y: int | None
    # Whether it finds a rank by a sorting network, and not among integer keys.
    sorts: Callable[[Node], bool]
    # The most taps of a box that is summed whole, and of one that is summed from fours.
    longest_box: int
    longest_run: int
    # The taps that a max or a min takes at once, and along `y`.
    extreme_taps: int
    extreme_rows: int
    # A footprint with more lengths of run than this builds them all from powers of two.
    run_lengths: int
    # Whether it keeps the promise of a "level" or a "truncated" sum that is left whole.
    keeps_promise: Callable[[Node], bool]
    has_float64: bool = True


def expanded(pipeline: Pipeline, habits: Habits) -> Pipeline:
    new: dict[Node, Node] = {leaf: leaf for leaf in pipeline.leaves}
    leaves = dict(pipeline.leaves)
    for node in pipeline.nodes:
        new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        if isinstance(node.primitive, Stencil):
            expansion = _Expansion(node.origin, pipeline.order, habits, leaves)
            new[node] = expansion.of(new[node], node.primitive)
    results = {new[node]: place for node, place in pipeline.results.items()}
    nodes = tuple(node for node in graph.topological_order(results) if node.operands)
    return replace(pipeline, nodes=nodes, leaves=leaves, results=results)


class _Expansion(Builder):
    def __init__(
        self,
        origin: graph.Origin,
        order: Order,
        habits: Habits,
        leaves: dict[Node, Access | Number],
    ) -> None:
        super().__init__(origin)
        self._order, self._habits, self._leaves = order, habits, leaves

    def map(self, function: str, *operands: Node | float) -> Node:
        """In a pipeline, a number is a leaf with its reader's shape."""
        like = [each for each in operands if isinstance(each, Node)][-1]

        def leaf(number: float) -> Node:
            node = Node(graph.Input(len(self._leaves)), (), like.shape, like.dtype, self.origin)
            self._leaves[node] = Number(like.dtype.type(number))
            return node

        return super().map(function, *(x if isinstance(x, Node) else leaf(x) for x in operands))

    def of(self, node: Node, stencil: Stencil) -> Node:
        x, footprint = node.operands[0], stencil.footprint
        weights = stencil.weights_for(node.dtype)
        if stencil.combine == "rank":
            return self._rank(node, stencil)
        if stencil.combine != "sum":
            return node if weights.size else self._extreme(stencil.combine, x, footprint)
        if stencil.summation == "level":
            return self._level(node, stencil)
        if stencil.summation == "truncated":
            return self._truncated(node, stencil)
        if node.operands[1:] or not footprint.all() or stencil.summation == "ordered":
            return node
        sides = [(axis, taps) for axis, taps in enumerate(stencil.size) if taps > 1]
        if (weights == weights[:1]).all():
            weight = weights[0] if weights.size else None
            for axis, taps in sides:
                x, weight = self._box(x, axis, taps, 1, weight), None
            return x if sides else node
        factors = factors_of(weights.reshape(stencil.size), node.dtype)
        for factor in factors:
            x = self.stencil("sum", x, np.ones(factor.shape, bool), factor.ravel())
        return x if factors else node

    def _sum(self, x: Node, footprint: Array, weights: Array, **fields: object) -> Node:
        """Returns a new sum, expanded in its turn."""
        node = self.stencil("sum", x, footprint, weights, **fields)
        assert isinstance(node.primitive, Stencil)
        return self.of(node, node.primitive)

    def _truncated(self, node: Node, stencil: Stencil) -> Node:
        if self._habits.keeps_promise(node):
            return node
        (x,), footprint, weights = node.operands, stencil.footprint, stencil.weights_for(node.dtype)
        if not self._habits.has_float64 and weights.min() > 0 and weights.sum() < 1 + 1e-9:
            # A mean that is a level out cannot wrap.
            total = self._sum(x, footprint, weights * (_NUDGE if stencil.largest < 256 else 1))
            return self.astype(total, node.dtype)
        wide = self._widened(x)
        total = self._sum(wide, footprint, weights, summation="ordered", order=stencil.order)
        return self.astype(total, node.dtype)

    def _widened(self, x: Node) -> Node:
        """Returns `x` in float64, converted inside its border so that a pass converts it once."""
        if not isinstance(pad := x.primitive, graph.Pad):
            is_widened = x.primitive == graph.Map("cast") and x.operands[0].dtype.kind != "f"
            return self.cast(x.operands[0] if is_widened else x, FLOAT64)
        fill = np.frombuffer(pad.fill, x.dtype)
        return self.pad(self._widened(x.operands[0]), pad.axis, pad.begin, pad.end, pad.mode, fill)

    def _level(self, node: Node, stencil: Stencil) -> Node:
        """The target takes the sum, or its factors, if it can keep their promise itself."""
        (x,), footprint, weights = node.operands, stencil.footprint, stencil.weights_for(node.dtype)
        if len(weights) <= 2 and (np.abs(weights) == 1).all():
            # It is rounded only once.
            return self._sum(x, footprint, weights)
        gain, is_dense = levels.gain_of(weights, node.dtype), footprint.all()
        shaped = weights.reshape(stencil.size) if is_dense else weights
        factors = factors_of(shaped, node.dtype, is_mean=gain == 1 and weights.min() > 0)
        gains = [levels.gain_of(factor.ravel(), node.dtype) for factor in factors]
        if factors and (0 in gains if gain == 0 else gain != 1 or weights.min() > 0):
            for factor in factors:
                x = self._sum(x, np.ones(factor.shape, bool), factor.ravel(), summation="level")
            return x
        is_even = (weights == weights[0]).all()
        is_chain = stencil.taps > self._habits.longest_box and (factors or (is_dense and is_even))
        if not is_chain and self._habits.keeps_promise(node):
            return node
        scaled, inverse, flat = *levels.scaled(weights), None
        if gain in (0, 1):
            least = functools.partial(self._extreme, "min")
            flat = levels.flat_windows(self, x, stencil.size, gain, least)
        return levels.unscaled(self.map, self._sum(x, footprint, scaled), inverse, flat)

    def _line(
        self, combine: str, x: Node, axis: int, offsets: Array, weight: object = None
    ) -> Node:
        footprint = np.zeros(offsets[-1] + 1, bool)
        footprint[offsets] = True
        weights = None if weight is None else np.full(len(offsets), weight)
        shape = replaced([1] * len(x.shape), axis, len(footprint))
        return self.stencil(combine, x, footprint.reshape(shape), weights)

    def _box(self, x: Node, axis: int, taps: int, gap: int, weight: object) -> Node:
        """A sum of sums, which unlike a running one forgets what has left the window."""
        offsets = np.arange(taps) * gap
        if taps <= self._habits.longest_box:
            return self._line("sum", x, axis, offsets, weight)
        step = 4 if taps <= self._habits.longest_run else 8
        count, rest = divmod(taps, step)
        short = self._line("sum", x, axis, offsets[:step], weight)
        total = self._box(short, axis, count, gap * step, None)
        if not rest:
            return total
        last = self._line("sum", x, axis, offsets[-rest:], weight)
        return self.map("add", self.slice(total, [range(n) for n in last.shape]), last)

    def _longer(self, combine: str, x: Node, axis: int, reach: int, taps: int) -> Node:
        """The extreme of `taps` elements, given that of `reach` in `x`. Its parts may overlap."""
        most = self._habits.extreme_rows if axis == self._habits.y and reach == 1 else 0
        while reach < taps:
            steps = math.ceil(math.log(taps / reach, self._habits.extreme_taps) - 1e-9)
            count = taps if taps <= most else math.ceil((taps / reach) ** (1 / steps) - 1e-9)
            longer = min(taps, reach * count)
            offsets = np.unique(np.minimum(np.arange(count) * reach, longer - reach))
            x, reach = self._line(combine, x, axis, offsets), longer
        return x

    def _extreme(self, combine: str, x: Node, footprint: Array) -> Node:
        """A footprint is a union of runs along the row, whose extremes serve all of one length."""
        if footprint.all():
            # Along the row first, a band of rows shares that work.
            for axis in self._order[::-1]:
                x = self._longer(combine, x, axis, 1, footprint.shape[axis])
            return x
        axis = self._habits.x
        starts, lengths = runs_of(footprint, axis)
        if lengths.sum() <= 2 * len(lengths) + self._habits.extreme_taps:
            return self.stencil(combine, x, footprint)
        reaches = lengths
        if len(set(lengths)) > self._habits.run_lengths:
            reaches = 2 ** np.log2(lengths).astype(int)
        parts, shorter = [], 1
        for reach in sorted(set(reaches.tolist())):
            x, shorter = self._longer(combine, x, axis, shorter, reach), reach
            taps = np.zeros(
                replaced(footprint.shape, axis, footprint.shape[axis] - reach + 1), bool
            )
            places = starts[reaches == reach]
            taps[tuple(places.T)] = True
            places[:, axis] += lengths[reaches == reach] - reach
            taps[tuple(places.T)] = True
            parts.append(self.stencil(combine, x, taps))
        return functools.reduce(functools.partial(self.map, f"{combine}imum"), parts)

    def _rank(self, node: Node, stencil: Stencil) -> Node:
        """Sorting goes astray at a NaN, so a maximum says which windows hold one."""
        (x,), ranked = node.operands, node
        if not self._habits.sorts(node) and x.dtype.kind in "bf":
            keys = self.map("order_key", x) if x.dtype.kind == "f" else self.cast(x, np.dtype("u1"))
            ranked = self.stencil("rank", keys, stencil.footprint, rank=stencil.rank)
            ranked = (
                self.map("from_order_key", ranked)
                if x.dtype.kind == "f"
                else self.cast(ranked, x.dtype)
            )
        if x.dtype.kind != "f":
            return ranked
        top = self._extreme("max", x, stencil.footprint)
        return self.map("where", self.map("isnan", top), top, ranked)


def runs_of(footprint: Array, axis: int) -> tuple[Array, Array]:
    """Where each run of taps along `axis` starts, and how long it is."""
    padded = np.moveaxis(footprint, axis, -1).astype(np.int8)
    changes = np.diff(padded, prepend=0, append=0)
    starts, ends = np.argwhere(changes > 0), np.argwhere(changes < 0)
    order = list(range(footprint.ndim - 1))
    order.insert(axis, -1)
    return starts[:, order], ends[:, -1] - starts[:, -1]
