"""Views: where the elements of a tensor lie in a buffer, and what index maps do to that."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sketch.ir.graph import Array, Broadcast, Node, Reshape, Shape, Slice, Take, Transpose, Unfold
from sketch.ir.table import Table
from sketch.symbolic import count_of, max, min, range_of

# Axes from the slowest to the fastest in memory.
Order = tuple[int, ...]
_KEPT_VIEWS = 512


class Axis(NamedTuple):
    """An axis of a view. Index i lies `stride * i` elements on, or else `stride * table[i]`."""

    length: int
    stride: int
    table: Table | None = None


# Like a Node, it is never changed, and is built too often to be frozen.
@dataclass(unsafe_hash=True, slots=True)
class View:
    """Maps each position of a tensor to an element of a buffer, as NumPy's strides do.

    `offset` and the strides count elements. An axis of length 1, or a broadcast one, has stride 0.
    """

    axes: tuple[Axis, ...]
    offset: int = 0

    @staticmethod
    @functools.lru_cache(_KEPT_VIEWS)
    def dense(shape: Shape, order: Order | None = None) -> View:
        """Returns the view of an array with no gaps. Its axes lie in `order`, or row-major."""
        axes, stride = {}, 1
        for axis in reversed(order or range(len(shape))):
            axes[axis] = _axis(shape[axis], stride)
            stride *= shape[axis]
        return View(tuple(axes[axis] for axis in range(len(shape))))

    @property
    def shape(self) -> Shape:
        return tuple(axis.length for axis in self.axes)

    @property
    def distinct_shape(self) -> Shape:
        """The shape, with each broadcast axis at length 1."""
        return tuple(axis.length if axis.stride else 1 for axis in self.axes)

    @property
    def distinct(self) -> int:
        """The number of elements that it reaches, not counting repeats."""
        count, span, has_table = 1, 1, False
        for length, stride, table in self.axes:
            if stride:
                count *= len(set(table)) if table else length
                span += abs(stride) * (length - 1)
                has_table = has_table or bool(table)
        # The windows of an `Unfold` overlap, and so reach fewer elements than they have positions.
        return count if has_table else min(count, span)

    @property
    def reached(self) -> range:
        """The range from its lowest offset to its highest. No axis may have a table."""
        moves = [axis.stride * (axis.length - 1) for axis in self.axes]
        low, high = (self.offset + sum(end(0, move) for move in moves) for end in (min, max))
        return range_of(low, high + 1)

    @property
    def order(self) -> Order:
        """The axes from the slowest in memory. Broadcast ones come first; in a tie, the shorter."""
        keys = [(-abs(a.stride), a.length) if a.stride else (-math.inf, 0) for a in self.axes]
        return tuple(sorted(range(len(keys)), key=keys.__getitem__))

    @property
    def moving_order(self) -> Order:
        """The axes from the slowest in memory, but with each broadcast axis left in its place."""
        order = list(range(len(self.axes)))
        moving = [axis for axis in self.order if self.axes[axis].stride]
        for slot, axis in zip(sorted(moving), moving, strict=True):
            order[slot] = axis
        return tuple(order)

    def lies_within(self, size: int) -> bool:
        """Returns whether it stays inside a buffer of `size` elements."""
        reached = self.reached
        return reached.start >= 0 and reached.stop <= size

    def runs(self, axes: Sequence[int]) -> list[Axis]:
        """Returns `axes` merged into as few axes as give the same offsets in row-major order.

        A contiguous box gives a single run of stride 1.
        """
        runs: list[Axis] = []
        for each in axes:
            axis = self.axes[each]
            if axis.length == 1:
                continue
            plain = runs and not runs[-1].table and not axis.table
            if plain and runs[-1].stride == axis.stride * axis.length:
                runs[-1] = Axis(runs[-1].length * axis.length, axis.stride)
            else:
                runs.append(axis)
        return runs

    def broadcast(self, shape: Shape) -> View:
        axes = (Axis(1, 0),) * (len(shape) - len(self.axes)) + self.axes
        pairs = zip(axes, shape, strict=True)
        return View(tuple([a if a.length == n else Axis(n, 0) for a, n in pairs]), self.offset)

    def transpose(self, permutation: Sequence[int]) -> View:
        return View(tuple([self.axes[axis] for axis in permutation]), self.offset)

    def select(self, index: int, positions: Sequence[int]) -> View:
        """Returns the view of some `positions` of one axis: by a stride, or else by a table."""
        axis = self.axes[index]
        kept = positions if isinstance(positions, range | Table) else Table(positions)
        if kept == range_of(axis.length):
            return self
        if axis.table:
            kept = axis.table.at(kept)
        if isinstance(kept, Table) and kept.step is None and axis.stride:
            chosen, offset = Axis(len(kept), axis.stride, kept), 0
        else:
            chosen, offset = (
                _axis(count_of(kept), axis.stride * (kept.step or 0)),
                kept[0] * axis.stride,
            )
        return View((*self.axes[:index], chosen, *self.axes[index + 1 :]), self.offset + offset)

    def reshape(self, shape: Shape) -> View | None:
        """Returns the view in another shape, or None if strides cannot express that."""
        runs = self.runs(range(len(self.axes)))
        axes: list[Axis] = []
        for length in reversed(shape):
            if length == 1:
                axes.append(Axis(1, 0))
                continue
            run = runs.pop()
            if run.length % length or (run.table and run.length != length):
                return None
            axes.append(Axis(length, run.stride, run.table))
            if run.length > length:
                runs.append(Axis(run.length // length, run.stride * length))
        return View(tuple(reversed(axes)), self.offset)

    def through(self, node: Node) -> View | None:
        """Returns the view of an index map of this view, or None if strides cannot express it."""
        match node.primitive:
            case Reshape():
                return self.reshape(node.shape)
            case Transpose(permutation):
                return self.transpose(permutation)
            case Take(axis, indices):
                return self.select(axis, indices)
            case Unfold(axis):
                if self.axes[axis].table:
                    return None
                taps = _axis(node.shape[-1], self.axes[axis].stride)
                return View(
                    (*self.select(axis, range_of(node.shape[axis])).axes, taps), self.offset
                )
            case Slice(starts, steps):
                view = self
                for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
                    view = view.select(axis, range_of(start, start + step * node.shape[axis], step))
                return view
        assert isinstance(node.primitive, Broadcast)
        return self.broadcast(node.shape)


def memory_order(array: Array) -> Order:
    """Returns the axes of an array from the largest stride to the smallest."""
    return tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def dense_order(array: Array) -> Order:
    """Returns the order of axes in which an array is dense, or () if row-major or there is none."""
    if array.flags.c_contiguous:
        return ()
    order = memory_order(array)
    return order if array.transpose(order).flags.c_contiguous else ()


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    """Returns the permutation that undoes this one."""
    return tuple(permutation.index(axis) for axis in range(len(permutation)))


def _axis(length: int, stride: int) -> Axis:
    return Axis(length, stride if length > 1 else 0)
