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
from sketch.ir.stages import Pipeline
from sketch.ir.view import Order
from sketch.ops.builder import Builder, replaced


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


def expanded(pipeline: Pipeline, habits: Habits) -> Pipeline:
    new: dict[Node, Node] = {leaf: leaf for leaf in pipeline.leaves}
    for node in pipeline.nodes:
        new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
        if isinstance(node.primitive, Stencil):
            new[node] = _Expansion(node.origin, pipeline.order, habits).of(
                new[node], node.primitive
            )
    results = {new[node]: place for node, place in pipeline.results.items()}
    nodes = tuple(node for node in graph.topological_order(results) if node.operands)
    return replace(pipeline, nodes=nodes, results=results)


class _Expansion(Builder):
    def __init__(self, origin: graph.Origin, order: Order, habits: Habits) -> None:
        super().__init__(origin)
        self._order, self._habits = order, habits

    def of(self, node: Node, stencil: Stencil) -> Node:
        x, footprint = node.operands[0], stencil.footprint
        weights = np.frombuffer(stencil.weights, node.dtype)
        if stencil.combine == "rank":
            return self._rank(node, stencil)
        if stencil.combine != "sum":
            return node if weights.size else self._extreme(stencil.combine, x, footprint)
        if node.operands[1:] or not footprint.all():
            return node
        sides = [(axis, taps) for axis, taps in enumerate(stencil.size) if taps > 1]
        if (weights == weights[:1]).all():
            weight = weights[0] if weights.size else None
            for axis, taps in sides:
                x, weight = self._box(x, axis, taps, 1, weight), None
            return x if sides else node
        factors = _factors(weights.reshape(stencil.size)) if sides[1:] else []
        for factor in factors:
            x = self.stencil("sum", x, np.ones(factor.shape, bool), factor.ravel())
        return x if factors else node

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


def _factors(weights: Array) -> list[Array]:
    """One for each axis, if fractional weights are their product to within rounding."""
    if weights.dtype.kind != "f" or not np.isfinite(weights).all() or (weights % 1 == 0).all():
        return []
    # Dividing by the least weight leaves whole numbers whole, so that halves stay exact.
    pivot, wide = np.unravel_index(np.abs(weights).argmin(), weights.shape), weights.astype(float)
    factors, scale = [], wide[pivot]
    with np.errstate(all="ignore"):
        for axis in (axis for axis, taps in enumerate(weights.shape) if taps > 1):
            line = wide[
                tuple(slice(None) if a == axis else slice(i, i + 1) for a, i in enumerate(pivot))
            ]
            line = line / wide[pivot]
            power = 2.0 ** np.ceil(np.log2(np.abs(line).sum()))
            factors.append(line / power)
            scale *= power
        factors[-1] = factors[-1] * scale
        factors = [factor.astype(weights.dtype) for factor in factors]
        error = np.abs(functools.reduce(np.multiply, factors) - wide)
        return factors if (error <= 8 * np.finfo(weights.dtype).eps * np.abs(wide)).all() else []


def runs_of(footprint: Array, axis: int) -> tuple[Array, Array]:
    """Where each run of taps along `axis` starts, and how long it is."""
    padded = np.moveaxis(footprint, axis, -1).astype(np.int8)
    changes = np.diff(padded, prepend=0, append=0)
    starts, ends = np.argwhere(changes > 0), np.argwhere(changes < 0)
    order = list(range(footprint.ndim - 1))
    order.insert(axis, -1)
    return starts[:, order], ends[:, -1] - starts[:, -1]
