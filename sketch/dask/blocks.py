"""Cuts a whole array's graph down to what one block of an output needs.

Regions go backward from the output, growing by each window's halo. A window is left with just the
padding that the block really meets, so padding stays at the array's true edges.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sketch.dask.reshaping import runs
from sketch.ir import graph
from sketch.ir.graph import Node, Shape, Sliding
from sketch.ops.builder import replaced

# The indices taken on each axis, with step 1.
Region = tuple[range, ...]

# How many separate runs of an axis are kept apart, and a gap too small to be worth that.
_MOST_RUNS = 8
_NEAR = 16


@dataclass(frozen=True, eq=False)
class _Part:
    """How a region of a node is computed from regions of its operands."""

    region: Region
    primitive: graph.Primitive
    operands: Sequence[tuple[Node, Region]] = ()


def whole(shape: Shape) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> Shape:
    return tuple(map(len, region))


def as_slices(region: Region) -> tuple[slice, ...]:
    return tuple(slice(each.start, each.stop) for each in region)


def overlaps(starts: Sequence[int], needed: range) -> Iterator[tuple[int, slice, slice]]:
    """Each piece of an axis that meets `needed`, and the overlap as slices of it and of that."""
    first = bisect.bisect_right(starts, needed.start) - 1
    for piece in range(first, bisect.bisect_left(starts, needed.stop)):
        start, stop = max(needed.start, starts[piece]), min(needed.stop, starts[piece + 1])
        in_piece = slice(start - starts[piece], stop - starts[piece])
        yield piece, in_piece, slice(start - needed.start, stop - needed.start)


class Whole:
    """What all the blocks of one output look up, so that none has to walk the whole graph."""

    def __init__(self, output: Node) -> None:
        self.order = graph.topological_order([output])
        self.places = {node: place for place, node in enumerate(self.order)}
        self.constants = {
            node.primitive: place
            for node, place in self.places.items()
            if isinstance(node.primitive, graph.Constant)
        }
        self.piece_starts = {
            node: [0, *itertools.accumulate(x.shape[node.primitive.axis] for x in node.operands)]
            for node in self.order
            if isinstance(node.primitive, graph.Concatenate)
        }


class Block:
    """One region of an output. A node that is needed in places far apart has a part for each."""

    def __init__(self, of: Whole, region: Region) -> None:
        self._output, self._region = of.order[-1], region
        # Consumers first.
        self._parts: list[tuple[Node, _Part]] = []
        self._holders: dict[tuple[Node, Region], _Part] = {}
        wanted = {self._output: {region}}
        waiting = [-of.places[self._output]]
        while waiting:
            node = of.order[-heapq.heappop(waiting)]
            for cluster in _clusters(wanted[node]):
                part = _part(node, _hull(cluster), of)
                self._parts.append((node, part))
                self._holders.update({(node, each): part for each in cluster})
                for operand, needed in part.operands:
                    if operand not in wanted:
                        heapq.heappush(waiting, -of.places[operand])
                    wanted.setdefault(operand, set()).add(needed)

    @property
    def reads(self) -> list[tuple[int, Region]]:
        """For each input of the block, the index of the whole's input, and the region of it."""
        return [
            (part.primitive.index, part.region)
            for _, part in reversed(self._parts)
            if isinstance(part.primitive, graph.Input)
        ]

    def graph(self) -> graph.Graph:
        inputs: dict[str, Node] = {}
        built: dict[_Part, Node] = {}

        def cropped(node: Node, region: Region) -> Node:
            part = self._holders[node, region]
            if region == part.region:
                return built[part]
            starts = tuple(a.start - b.start for a, b in zip(region, part.region, strict=True))
            crop = graph.Slice(starts, (1,) * len(region))
            return Node(crop, (built[part],), shape_of(region), node.dtype, node.origin)

        for node, part in reversed(self._parts):
            operands = tuple(cropped(*each) for each in part.operands)
            if isinstance(part.primitive, graph.Take) and len(operands) > 1:
                axis = part.primitive.axis
                shape = replaced(operands[0].shape, axis, sum(x.shape[axis] for x in operands))
                joined = Node(graph.Concatenate(axis), operands, shape, node.dtype, node.origin)
                operands = (joined,)
            is_input = isinstance(part.primitive, graph.Input)
            primitive = graph.Input(len(inputs)) if is_input else part.primitive
            built[part] = Node(primitive, operands, shape_of(part.region), node.dtype, node.origin)
            if is_input:
                inputs[f"input{len(inputs)}"] = built[part]
        return graph.Graph(inputs, {"block": cropped(self._output, self._region)})


def _hull(regions: Sequence[Region]) -> Region:
    axes = zip(*regions, strict=True)
    return tuple(range(min(r.start for r in axis), max(r.stop for r in axis)) for axis in axes)


def _clusters(regions: Iterable[Region]) -> list[list[Region]]:
    """Regions share a cluster while they fill at least half of their hull."""
    clusters: list[tuple[Region, int, list[Region]]] = []
    for region in sorted(regions, key=lambda each: [(axis.start, axis.stop) for axis in each]):
        size = math.prod(shape_of(region))
        for index in range(len(clusters))[-_MOST_RUNS:]:
            hull, filled, members = clusters[index]
            hull = _hull([hull, region])
            if math.prod(shape_of(hull)) <= 2 * (filled + size):
                members.append(region)
                clusters[index] = hull, filled + size, members
                break
        else:
            clusters.append((region, size, [region]))
    return [members for *_, members in clusters]


def _part(node: Node, wanted: Region, of: Whole) -> _Part:
    """The part's region holds `wanted`, and is larger where the op cannot start just anywhere."""
    primitive, region = node.primitive, list(wanted)
    if isinstance(primitive, graph.Input):
        return _Part(wanted, primitive)
    if isinstance(primitive, graph.Constant):
        is_whole = wanted == whole(node.shape)
        return _Part(
            wanted, primitive if is_whole else graph.Constant(primitive.value[as_slices(wanted)])
        )
    if not all(each.size for each in (node, *node.operands)):
        return _Part(whole(node.shape), primitive, [(x, whole(x.shape)) for x in node.operands])
    source = node.operands[0]
    read = list(wanted)
    others: list[tuple[Node, Region]] = []
    match primitive:
        case graph.Map() | graph.Broadcast():
            return _Part(wanted, primitive, [(x, _unbroadcast(x, wanted)) for x in node.operands])
        case graph.Concatenate(axis):
            return _concatenated(node, axis, wanted, of.piece_starts[node])
        case graph.Reduce(axes=axes):
            for axis in axes:
                read[axis] = range(source.shape[axis])
        case graph.Window():
            primitive = _windowed(node, primitive, region, read)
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
                start, stop = indices.start // run.step_after, -(-indices.stop // run.step_after)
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
    return _Part(tuple(region), primitive, [(source, tuple(read)), *others])


def _unbroadcast(operand: Node, region: Region) -> Region:
    trailing = zip(operand.shape, region[len(region) - len(operand.shape) :], strict=True)
    return tuple(range(1) if length == 1 else indices for length, indices in trailing)


def _taken(source: Node, axis: int, indices: Sequence[int], wanted: Region) -> _Part:
    """Indices that lie in a few runs far apart, as at a wrapped edge, read only those runs."""
    used = np.unique(indices)
    gaps = np.diff(used)
    widest = np.argsort(-gaps, kind="stable")[: _MOST_RUNS - 1]
    breaks = np.sort(widest[gaps[widest] > max(len(indices), _NEAR)]) + 1
    spans = [range(run[0], run[-1] + 1) for run in np.split(used, breaks)]
    held = np.concatenate([np.arange(span.start, span.stop) for span in spans])
    take = graph.Take(axis, tuple(np.searchsorted(held, indices).tolist()))
    return _Part(wanted, take, [(source, (*wanted[:axis], s, *wanted[axis + 1 :])) for s in spans])


def _concatenated(node: Node, axis: int, wanted: Region, starts: Sequence[int]) -> _Part:
    operands = [
        (node.operands[piece], (*wanted[:axis], range(met.start, met.stop), *wanted[axis + 1 :]))
        for piece, met, _ in overlaps(starts, wanted[axis])
    ]
    return _Part(wanted, node.primitive if len(operands) > 1 else graph.Reshape(), operands)


def _windowed(
    node: Node, window: graph.Window, region: list[range], read: list[range]
) -> graph.Window:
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
    """Sets `region` and `read` on the window's axis, and returns the window between them."""
    axis, length = window.axis, shape[window.axis]
    # A block that lies wholly in the end's padding reaches back for an element to count from.
    start = min(region[axis].start, (length - 1 + window.pad_begin) // window.stride)
    region[axis] = range(start, region[axis].stop)
    first = start * window.stride - window.pad_begin
    stop = first + (len(region[axis]) - 1) * window.stride + window.span
    read[axis] = range(max(first, 0), min(max(stop, 1), length))
    pad_end = max(0, min(stop, length + window.pad_end) - read[axis].stop)
    return replace(window, pad_begin=read[axis].start - first, pad_end=pad_end)


def _narrow_transposed(
    window: Sliding, shape: Shape, region: list[range], read: list[range]
) -> Sliding:
    axis, last = window.axis, shape[window.axis] - 1
    start, stop = region[axis].start + window.pad_begin, region[axis].stop + window.pad_begin
    # No later than the input that `start` follows, so that the pad is not negative.
    first = min(-((window.span - 1 - start) // window.stride), start // window.stride)
    first = min(max(first, 0), last)
    read[axis] = range(first, min(max((stop - 1) // window.stride, first), last) + 1)
    return replace(window, pad_begin=start - first * window.stride)
