"""Cuts a whole array's graph down to what one block of an output needs.

Regions go backward from the output, growing by each window's halo. A window is left with just the
padding that the block really meets, so padding stays at the array's true edges.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sketch import graph
from sketch.dask.reshaping import runs
from sketch.graph import Node, Shape, Sliding

# The indices taken on each axis, with step 1.
Region = tuple[range, ...]


@dataclass(frozen=True)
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


class Block:
    """One region of `output`, where `order` is every node that it needs, operands first."""

    def __init__(self, order: Sequence[Node], region: Region) -> None:
        self._output, self._region = order[-1], region
        self._parts: dict[Node, _Part] = {}
        wanted = {self._output: region}
        for node in reversed(order):
            if node not in wanted:
                continue
            part = self._parts[node] = _part(node, wanted[node])
            for operand, needed in part.operands:
                wanted[operand] = tuple(
                    range(min(a.start, b.start), max(a.stop, b.stop))
                    for a, b in zip(needed, wanted.get(operand, needed), strict=True)
                )

    @property
    def reads(self) -> dict[int, Region]:
        """The region needed of each input, by its index, in the order of the block's own inputs."""
        return {
            part.primitive.index: part.region
            for part in reversed(self._parts.values())
            if isinstance(part.primitive, graph.Input)
        }

    def graph(self) -> graph.Graph:
        inputs: dict[str, Node] = {}
        built: dict[Node, Node] = {}

        def cropped(node: Node, region: Region) -> Node:
            held = self._parts[node].region
            if region == held:
                return built[node]
            starts = tuple(a.start - b.start for a, b in zip(region, held, strict=True))
            crop = graph.Slice(starts, (1,) * len(region))
            return Node(crop, (built[node],), shape_of(region), node.dtype, node.origin)

        for node, part in reversed(self._parts.items()):
            operands = tuple(cropped(*each) for each in part.operands)
            is_input = isinstance(part.primitive, graph.Input)
            primitive = graph.Input(len(inputs)) if is_input else part.primitive
            built[node] = Node(primitive, operands, shape_of(part.region), node.dtype, node.origin)
            if is_input:
                inputs[f"input{len(inputs)}"] = built[node]
        return graph.Graph(inputs, {"block": cropped(self._output, self._region)})


def _part(node: Node, wanted: Region) -> _Part:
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
            return _concatenated(node, axis, wanted)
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
            taken = table[wanted[axis].start : wanted[axis].stop]
            read[axis] = range(min(taken), max(taken) + 1)
            primitive = graph.Take(axis, tuple(index - read[axis].start for index in taken))
    return _Part(tuple(region), primitive, [(source, tuple(read)), *others])


def _unbroadcast(operand: Node, region: Region) -> Region:
    trailing = zip(operand.shape, region[len(region) - len(operand.shape) :], strict=True)
    return tuple(range(1) if length == 1 else indices for length, indices in trailing)


def _concatenated(node: Node, axis: int, wanted: Region) -> _Part:
    operands, offset = [], 0
    for operand in node.operands:
        start, stop = wanted[axis].start - offset, wanted[axis].stop - offset
        if met := range(max(start, 0), min(stop, operand.shape[axis])):
            operands.append((operand, (*wanted[:axis], met, *wanted[axis + 1 :])))
        offset += operand.shape[axis]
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
