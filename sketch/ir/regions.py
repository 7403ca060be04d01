"""Works out which region of its operands a region of a result reads.

This is bounds inference. Rings, tiles and Dask's blocks all get their halos from here.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from sketch.ir import graph, interpolation, sampling
from sketch.ir.borders import sources
from sketch.ir.graph import Node, Shape, Sliding
from sketch.ir.index import Index, greater, lesser
from sketch.ir.reshaping import runs
from sketch.ir.rounding import ceil_div
from sketch.symbolic import count_of, max, min, range_of

# A box within an array: a range of indices with step 1 on each axis.
Region = tuple[range, ...]

# A `Take` reads at most so many separate runs of an axis.
MOST_RUNS = 8
# Runs that lie no farther apart than this are read as one.
_NEAR = 16

# Where the pieces of each concatenation start. Every block of a long one needs this.
_piece_starts: WeakKeyDictionary[Node, list[int]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Span:
    """A range of `count` positions on one axis, whose ends may be known only at run time."""

    first: Index
    count: Index

    @staticmethod
    def between(first: Index, end: Index) -> Span:
        return Span(first, end - first)

    @property
    def end(self) -> Index:
        return self.first + self.count

    @property
    def indices(self) -> range:
        """The positions as a `range`, for a span whose ends are known."""
        assert isinstance(self.first, int) and isinstance(self.count, int)
        return range_of(self.first, self.first + self.count)

    def within(self, length: Index) -> Span:
        """Returns the part on an axis of `length`. If there is none, its count is 0 or less."""
        return Span.between(greater(0, self.first), lesser(self.end, length))

    def __str__(self) -> str:
        return f"{{{self.first}, {self.count}}}"


def under(window: Sliding, outputs: Span) -> Span:
    """Returns the inputs from the first tap of `outputs` to their last, padding included."""
    first = outputs.first * window.stride - window.pad_begin
    return Span(first, (outputs.count - 1) * window.stride + window.span)


def reach(window: Sliding, outputs: int) -> int:
    """Returns how many inputs, padding included, so many neighbouring outputs span."""
    return count_of(under(window, Span(0, outputs)).indices)


@dataclass(frozen=True, eq=False)
class Part:
    """A region of a node, with the primitive that computes it from regions of the operands."""

    region: Region
    primitive: graph.Primitive
    operands: Sequence[tuple[Node, Region]] = ()


def whole(shape: Shape) -> Region:
    """Returns the region that covers all of a shape."""
    return tuple(map(range_of, shape))


def shape_of(region: Region) -> Shape:
    return tuple(map(len, region))


def as_slices(region: Region) -> tuple[slice, ...]:
    return tuple(slice(each.start, each.stop) for each in region)


def overlaps(starts: Sequence[int], needed: range) -> Iterator[tuple[int, slice, slice]]:
    """Yields the pieces of an axis that overlap `needed`. `starts` has their boundaries.

    Each comes as its number, and the overlap as a slice of the piece and as a slice of `needed`.
    """
    first = bisect.bisect_right(starts, needed.start) - 1
    for piece in range(first, bisect.bisect_left(starts, needed.stop)):
        start, stop = max(needed.start, starts[piece]), min(needed.stop, starts[piece + 1])
        in_piece = slice(start - starts[piece], stop - starts[piece])
        yield piece, in_piece, slice(start - needed.start, stop - needed.start)


def part_of(node: Node, wanted: Region) -> Part:
    """Returns how to compute the region `wanted` of a node.

    The part's region is larger than `wanted` where the primitive cannot start at just any index.
    """
    primitive, region = node.primitive, list(wanted)
    if isinstance(primitive, graph.Input):
        return Part(wanted, primitive)
    if isinstance(primitive, graph.Count):
        return Part(wanted, graph.Count(primitive.start + wanted[0].start))
    if isinstance(primitive, graph.Constant):
        is_whole = wanted == whole(node.shape)
        cut = primitive if is_whole else graph.Constant(primitive.value[as_slices(wanted)])
        return Part(wanted, cut)
    if not all(each.size for each in (node, *node.operands)):
        return Part(whole(node.shape), primitive, [(x, whole(x.shape)) for x in node.operands])
    source = node.operands[0]
    read = list(wanted)
    others: list[tuple[Node, Region]] = []
    match primitive:
        case graph.Map() | graph.Broadcast():
            return Part(wanted, primitive, [(x, _unbroadcast(x, wanted)) for x in node.operands])
        case graph.Concatenate(axis):
            return _concatenated(node, axis, wanted)
        case graph.Gather(axes):
            read = list(_unbroadcast(source, wanted))
            for axis in axes:
                read[axis] = range(source.shape[axis])
            others = [(x, _unbroadcast(x, wanted)) for x in node.operands[1:]]
        case _ if isinstance(primitive, graph.AlongAxes):
            for axis in primitive.axes:
                region[axis], read[axis] = range(node.shape[axis]), range(source.shape[axis])
            others = [(x, tuple(read)) for x in node.operands[1:]]
            if isinstance(primitive, graph.Select):
                others[-1] = node.operands[-1], tuple(region)
        case graph.Resample(samplings):
            cut_down = []
            for each in samplings:
                axis = each.axis
                each, read[axis] = sampling.narrowed(each, source.shape[axis], wanted[axis])
                cut_down.append(each)
            primitive = graph.Resample(tuple(cut_down))
        case graph.Interpolate():
            return _interpolated(node, primitive, wanted)
        case graph.Unfold(axis):
            within = read.pop()
            read[axis] = range(read[axis].start + within.start, read[axis].stop + within.stop - 1)
        case graph.Window():
            primitive = _windowed(node, primitive, region, read)
        case graph.Stencil(size=size):
            for axis, taps in enumerate(size):
                read[axis] = under(
                    Sliding(axis, taps), Span(read[axis][0], len(read[axis]))
                ).indices
            others = [(weights, whole(weights.shape)) for weights in node.operands[1:]]
        case graph.Pad():
            return _bordered(source, primitive, wanted)
        case graph.Contraction(channels, slidings, transposed):
            region[channels] = range(node.shape[channels])
            read[channels] = range(source.shape[channels])
            narrow = _narrow_transposed if transposed else _narrow
            narrowed = tuple(narrow(each, source.shape, region, read) for each in slidings)
            primitive = replace(primitive, axes=narrowed)
            weights, inner = node.operands[1], {channels, *(each.axis for each in slidings)}
            batch = [indices for axis, indices in enumerate(region) if axis not in inner]
            leading = batch[: len(weights.shape) - len(slidings) - 3]
            others = [(weights, (*leading, *whole(weights.shape)[len(leading) :]))]
        case graph.Reshape():
            region, read = list(whole(node.shape)), list(whole(source.shape))
            for run in runs(source.shape, node.shape):
                indices = wanted[run.after[0]]
                start, stop = (
                    indices.start // run.step_after,
                    ceil_div(indices.stop, run.step_after),
                )
                region[run.after[0]] = range(start * run.step_after, stop * run.step_after)
                read[run.before[0]] = range(start * run.step_before, stop * run.step_before)
        case graph.Transpose(permutation):
            read = [wanted[permutation.index(axis)] for axis in range(len(wanted))]
        case graph.Slice(starts, steps):
            firsts = []
            for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
                ends = start + wanted[axis][0] * step, start + wanted[axis][-1] * step
                read[axis] = range(min(ends), max(ends) + 1)
                firsts.append(ends[0] - min(ends))
            primitive = graph.Slice(tuple(firsts), steps)
        case graph.Take(axis, table):
            return _taken(source, axis, table[wanted[axis].start : wanted[axis].stop], wanted)
    return Part(tuple(region), primitive, [(source, tuple(read)), *others])


def _unbroadcast(operand: Node, region: Region) -> Region:
    """Returns the region of an operand that broadcasts to `region` of the result."""
    trailing = zip(operand.shape, region[len(region) - len(operand.shape) :], strict=True)
    return tuple(range(1) if length == 1 else indices for length, indices in trailing)


def _interpolated(node: Node, anchor: graph.Interpolate, wanted: Region) -> Part:
    """Returns the part of an `Interpolate`. Unless its table is known, that reads whole axes."""
    image, fill, *where = node.operands
    axes = [replace(x, first=x.first + wanted[x.axis].start) for x in anchor.axes]
    read, reaches = list(wanted), [(-math.inf, math.inf)] * len(axes)
    if anchor.positions == "given":
        others = [(each, _unbroadcast(each, wanted)) for each in where]
    else:
        others = [(where[0], whole(where[0].shape))]
        if isinstance(table := where[0].primitive, graph.Constant):
            indices = [range(x.first, x.first + len(wanted[x.axis])) for x in axes]
            reaches = interpolation.reach_of(table.value, anchor.positions, indices)
    for k, (each, reach) in enumerate(zip(axes, reaches, strict=True)):
        held, spline = image.shape[each.axis], (anchor.order, anchor.mode)
        axes[k], read[each.axis] = interpolation.narrowed(each, held, reach, *spline)
    operands = [(image, tuple(read)), (fill, ()), *others]
    return Part(wanted, replace(anchor, axes=tuple(axes)), operands)


def _taken(source: Node, axis: int, indices: Sequence[int], wanted: Region) -> Part:
    """Returns the part that takes `indices` along an axis.

    If they lie in a few runs far apart, as at a wrapped border, only those runs are read.
    """
    used = np.unique(indices)
    gaps = np.diff(used)
    widest = np.argsort(-gaps, kind="stable")[: MOST_RUNS - 1]
    breaks = np.sort(widest[gaps[widest] > max(len(indices), _NEAR)]) + 1
    spans = [range(run[0], run[-1] + 1) for run in np.split(used, breaks)]
    held = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    take = graph.Take(axis, tuple(np.searchsorted(held, indices).tolist()))
    return Part(wanted, take, [(source, (*wanted[:axis], s, *wanted[axis + 1 :])) for s in spans])


def _bordered(source: Node, border: graph.Pad, wanted: Region) -> Part:
    """Returns the part of a `Pad`: the border that `wanted` meets, and what that repeats."""
    axis, begin, length = border.axis, border.begin, source.shape[border.axis]
    first, stop = wanted[axis].start - begin, wanted[axis].stop - begin

    def on_axis(indices: range) -> Region:
        return (*wanted[:axis], indices, *wanted[axis + 1 :])

    if first >= 0 and stop <= length:
        return Part(wanted, graph.Reshape(), [(source, on_axis(range(first, stop)))])
    if border.mode == "wrap" and stop - first < length:
        return _taken(source, axis, (np.arange(first, stop) % length).tolist(), wanted)
    # The region is widened to reach an element, so that there is something to put a border on.
    first, stop = min(first, length - 1), max(stop, 1)
    outside = np.r_[first : min(0, stop), max(first, length) : stop]
    met = [max(first, 0), min(stop, length) - 1, *sources(outside, length, border.mode).tolist()]
    read = range(length) if border.mode == "wrap" else range(min(met), max(met) + 1)
    first, stop = min(first, read.start), max(stop, read.stop)
    narrowed = replace(border, begin=read.start - first, end=stop - read.stop)
    return Part(on_axis(range(first + begin, stop + begin)), narrowed, [(source, on_axis(read))])


def _concatenated(node: Node, axis: int, wanted: Region) -> Part:
    """Returns the part of a concatenation, which reads only the pieces that `wanted` meets."""
    if node not in _piece_starts:
        _piece_starts[node] = [0, *itertools.accumulate(x.shape[axis] for x in node.operands)]
    operands = [
        (node.operands[piece], (*wanted[:axis], range(met.start, met.stop), *wanted[axis + 1 :]))
        for piece, met, _ in overlaps(_piece_starts[node], wanted[axis])
    ]
    return Part(wanted, node.primitive if len(operands) > 1 else graph.Reshape(), operands)


def _windowed(
    node: Node, window: graph.Window, region: list[range], read: list[range]
) -> graph.Window:
    """Returns the window that computes `region`, and sets `region` and `read` on its axes."""
    shape, slidings = node.operands[0].shape, []
    for each in window.axes:
        axis = each.axis
        if isinstance(each, Sliding):
            slidings.append(_narrow(each, shape, region, read))
        elif shape[axis] % node.shape[axis]:
            region[axis], read[axis] = range(node.shape[axis]), range(shape[axis])
        else:
            size = shape[axis] // node.shape[axis]
            read[axis] = range(region[axis].start * size, region[axis].stop * size)
    return replace(window, axes=tuple(slidings)) if slidings else window


def _narrow(window: Sliding, shape: Shape, region: list[range], read: list[range]) -> Sliding:
    """Sets `region` and `read` on a window's axis, and returns the window between the two."""
    axis, length = window.axis, shape[window.axis]
    # A block that lies wholly in the end's padding reaches back for an element to count from.
    start = min(region[axis].start, (length - 1 + window.pad_begin) // window.stride)
    region[axis] = range(start, region[axis].stop)
    taps = under(window, Span(start, len(region[axis]))).indices
    read[axis] = range(max(taps.start, 0), min(max(taps.stop, 1), length))
    pad_end = max(0, min(taps.stop, length + window.pad_end) - read[axis].stop)
    return replace(window, pad_begin=read[axis].start - taps.start, pad_end=pad_end)


def _narrow_transposed(
    window: Sliding, shape: Shape, region: list[range], read: list[range]
) -> Sliding:
    """Does what `_narrow` does, for an axis of a transposed convolution."""
    axis, last = window.axis, shape[window.axis] - 1
    start, stop = region[axis].start + window.pad_begin, region[axis].stop + window.pad_begin
    # The first input must not lie past `start`, or the padding would be negative.
    first = min(-((window.span - 1 - start) // window.stride), start // window.stride)
    first = min(max(first, 0), last)
    read[axis] = range(first, min(max((stop - 1) // window.stride, first), last) + 1)
    return replace(window, pad_begin=start - first * window.stride)
