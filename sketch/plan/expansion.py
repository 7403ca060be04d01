"""Rewrites a pipeline's large stencils as chains of small ones.

A separable sum becomes one sum for each axis, a long box becomes a sum of short sums, and a long
max or min becomes an extreme of short extremes. What becomes of a sum follows from the stencil and
the target alone, so no bit depends on the array's shape.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Array, Node, Origin, Stencil
from sketch.ir.stages import Number, Pipeline
from sketch.ir.view import Order
from sketch.ops.builder import FLOAT64, Builder, replaced
from sketch.ops.filters import levels
from sketch.plan.factors import factors_of
from sketch.plan.pipelines import Leaves, rewritten
from sketch.symbolic import min, range_of

# Without float64, a mean of bytes is scaled up by this before it is truncated. It is more than a
# float32 sum can fall short by, so a flat image does not lose a level.
_NUDGE = 1 + 2**-20
# A line of equal weights is built from sums of four, or from sums of eight past so many taps.
_LONGEST_OF_FOURS = 256
# A footprint whose runs have more lengths than this builds them all from powers of two.
_MOST_RUN_LENGTHS = 5


class StencilLimits(NamedTuple):
    """Which stencils a target computes well as they are. Larger ones are expanded."""

    # The axis along which its vectors run.
    x: int
    # Whether it finds a node's rank with a sorting network. Its other ways need integer keys.
    uses_network: Callable[[Node], bool]
    # Whether it keeps the promise of a "level" or a "truncated" sum that is left as it is.
    keeps_promise: Callable[[Node], bool]
    # The most taps of a line of equal weights that is summed directly.
    longest_box: int
    # The most taps that a max or a min takes at once.
    extreme_taps: int
    # The axis along which it computes a band of rows, if any, and the same limit along that.
    y: int | None = None
    extreme_rows: int = 0
    has_float64: bool = True


def expanded(pipeline: Pipeline, limits: StencilLimits) -> Pipeline:
    """Returns the pipeline with each stencil rewritten to suit a target's limits."""
    leaves = dict(pipeline.leaves)

    def rewrite(_: Node, node: Node) -> Node:
        return expanded_stencil(node, pipeline.order, limits, leaves)

    return rewritten(pipeline, rewrite, leaves)


def expanded_stencil(node: Node, order: Order, limits: StencilLimits, leaves: Leaves) -> Node:
    """Returns what replaces `node` if it is a stencil. The numbers in that go into `leaves`."""
    if not isinstance(node.primitive, Stencil):
        return node
    return _Expansion(node.origin, order, limits, leaves).of(node, node.primitive)


class _Expansion(Builder):
    """Builds the nodes that replace one stencil. The numbers that they use go into `leaves`."""

    def __init__(self, origin: Origin, order: Order, limits: StencilLimits, leaves: Leaves) -> None:
        super().__init__(origin)
        self._order, self._limits, self._leaves = order, limits, leaves

    def map(self, function: str, *operands: Node | float) -> Node:
        """Returns a Map, with each number as a leaf of its shape, since none may broadcast."""
        like = [each for each in operands if isinstance(each, Node)][-1]

        def leaf(number: float) -> Node:
            node = Node(graph.Input(len(self._leaves)), (), like.shape, like.dtype, self.origin)
            self._leaves[node] = Number(like.dtype.type(number))
            return node

        return super().map(function, *(x if isinstance(x, Node) else leaf(x) for x in operands))

    def of(self, node: Node, stencil: Stencil) -> Node:
        """Returns what replaces `node`, which may be the node itself."""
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
        """Returns a new sum, which is itself expanded."""
        node = self.stencil("sum", x, footprint, weights, **fields)
        assert isinstance(node.primitive, Stencil)
        return self.of(node, node.primitive)

    def _truncated(self, node: Node, stencil: Stencil) -> Node:
        """Returns a "truncated" sum, as a cast of the float64 one unless the target has a way."""
        if self._limits.keeps_promise(node):
            return node
        (x,), footprint, weights = node.operands, stencil.footprint, stencil.weights_for(node.dtype)
        if not self._limits.has_float64 and weights.min() > 0 and weights.sum() < 1 + 1e-9:
            # float32 may put the result one level out. For a mean, that is still within its type.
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
        """Returns a "level" sum.

        The sum, or each of its factors, is left to the target if that keeps the promise itself.
        Otherwise it becomes a plain sum with the scaling and the tests of `levels` around it.
        """
        (x,), footprint, weights = node.operands, stencil.footprint, stencil.weights_for(node.dtype)
        if len(weights) <= 2 and (np.abs(weights) == 1).all():
            # One addition or subtraction keeps the promise as it is.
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
        is_chain = stencil.taps > self._limits.longest_box and (factors or (is_dense and is_even))
        if not is_chain and self._limits.keeps_promise(node):
            return node
        scaled, inverse, flat = *levels.scaled(weights), None
        if gain in (0, 1):
            least = functools.partial(self._extreme, "min")
            flat = levels.flat_windows(self, x, stencil.size, gain, least)
        return levels.unscaled(self.map, self._sum(x, footprint, scaled), inverse, flat)

    def _line(
        self, combine: str, x: Node, axis: int, offsets: Array, weight: object = None
    ) -> Node:
        """Returns a stencil with taps at `offsets` along one axis, all of one weight or of none."""
        footprint = np.zeros(offsets[-1] + 1, bool)
        footprint[offsets] = True
        weights = None if weight is None else np.full(len(offsets), weight)
        shape = replaced([1] * len(x.shape), axis, len(footprint))
        return self.stencil(combine, x, footprint.reshape(shape), weights)

    def _box(self, x: Node, axis: int, taps: int, gap: int, weight: object) -> Node:
        """Returns the sum of so many `taps`, which lie `gap` apart along one axis.

        A long one is a sum of short sums. A running sum would be cheaper, but it would keep the
        rounding errors and the NaNs of elements that have left the window.
        """
        offsets = np.arange(taps) * gap
        if taps <= self._limits.longest_box:
            return self._line("sum", x, axis, offsets, weight)
        step = 4 if taps <= _LONGEST_OF_FOURS else 8
        count, rest = divmod(taps, step)
        short = self._line("sum", x, axis, offsets[:step], weight)
        total = self._box(short, axis, count, gap * step, None)
        if not rest:
            return total
        last = self._line("sum", x, axis, offsets[-rest:], weight)
        return self.map("add", self.slice(total, [range_of(n) for n in last.shape]), last)

    def _lengthened(self, combine: str, x: Node, axis: int, reach: int, taps: int) -> Node:
        """Returns the extreme of each `taps` elements, given that of each `reach` in `x`.

        Each step combines a few shorter extremes, which may overlap.
        """
        most = self._limits.extreme_rows if axis == self._limits.y and reach == 1 else 0
        while reach < taps:
            steps = math.ceil(math.log(taps / reach, self._limits.extreme_taps) - 1e-9)
            count = taps if taps <= most else math.ceil((taps / reach) ** (1 / steps) - 1e-9)
            longer = min(taps, reach * count)
            offsets = np.unique(np.minimum(np.arange(count) * reach, longer - reach))
            x, reach = self._line(combine, x, axis, offsets), longer
        return x

    def _extreme(self, combine: str, x: Node, footprint: Array) -> Node:
        """Returns the max or the min over a footprint.

        A box is taken one axis at a time. Any other footprint is a union of runs along the row,
        and the extreme for one length serves all the runs of that length.
        """
        if footprint.all():
            # The row comes first, so that the rows of a band share that work.
            for axis in self._order[::-1]:
                x = self._lengthened(combine, x, axis, 1, footprint.shape[axis])
            return x
        axis = self._limits.x
        starts, lengths = runs_of(footprint, axis)
        if lengths.sum() <= 2 * len(lengths) + self._limits.extreme_taps:
            return self.stencil(combine, x, footprint)
        reaches = lengths
        if len(set(lengths)) > _MOST_RUN_LENGTHS:
            reaches = 2 ** np.log2(lengths).astype(int)
        parts, shorter = [], 1
        for reach in sorted(set(reaches.tolist())):
            x, shorter = self._lengthened(combine, x, axis, shorter, reach), reach
            shape = replaced(footprint.shape, axis, footprint.shape[axis] - reach + 1)
            taps, places = np.zeros(shape, bool), starts[reaches == reach]
            # A run is covered by two shorter extremes, one from each of its ends.
            taps[tuple(places.T)] = True
            places[:, axis] += lengths[reaches == reach] - reach
            taps[tuple(places.T)] = True
            parts.append(self.stencil(combine, x, taps))
        return functools.reduce(functools.partial(self.map, f"{combine}imum"), parts)

    def _rank(self, node: Node, stencil: Stencil) -> Node:
        """Returns a rank, of integer keys if the target needs those.

        Sorting goes astray at a NaN, so for floats a maximum says which windows hold one.
        """
        (x,), ranked = node.operands, node
        rank = functools.partial(self.stencil, "rank", rank=stencil.rank)
        if x.dtype.kind == "f" and not self._limits.uses_network(node):
            ranked = self.map("from_order_key", rank(self.map("order_key", x), stencil.footprint))
        elif x.dtype.kind == "b" and not self._limits.uses_network(node):
            ranked = self.cast(rank(self.cast(x, np.dtype("u1")), stencil.footprint), x.dtype)
        if x.dtype.kind != "f":
            return ranked
        top = self._extreme("max", x, stencil.footprint)
        return self.map("where", self.map("isnan", top), top, ranked)


def runs_of(footprint: Array, axis: int) -> tuple[Array, Array]:
    """Returns where each run of neighbouring taps along `axis` starts, and how long it is."""
    padded = np.moveaxis(footprint, axis, -1).astype(np.int8)
    changes = np.diff(padded, prepend=0, append=0)
    starts, ends = np.argwhere(changes > 0), np.argwhere(changes < 0)
    order = list(range(footprint.ndim - 1))
    order.insert(axis, -1)
    return starts[:, order], ends[:, -1] - starts[:, -1]
