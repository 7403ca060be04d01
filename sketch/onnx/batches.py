"""Whether a graph that was exported for one batch length does the same for each sample of another.

Exporters write the batch length into reshapes and slices, where another length may still fit, and
mix the samples up. So the samples are followed from the inputs to the outputs.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Array, Node, Shape


class SampleAxis(NamedTuple):
    """Index i of `axis` belongs to sample i // run % batch."""

    axis: int
    run: int = 1


class MixedSamplesError(Exception):
    """Its argument is the name of the first value in which the samples do not stay apart."""


def check_samples(
    values: Mapping[str, Node],
    other_shapes: Mapping[str, Shape],
    inputs: Iterable[str],
    outputs: Iterable[str],
    batches: tuple[int, int],
    value_of: Callable[[Node], Array | None],
) -> None:
    """`values` are a graph's, in order, at the first of `batches`; `other_shapes` at the second."""
    batch, other = batches
    places: dict[Node, SampleAxis | None] = {values[name]: SampleAxis(0) for name in inputs}
    for name, value in values.items():
        for node in graph.topological_order([value], lambda x: () if x in places else x.operands):
            if node not in places:
                found = {i: at for i, x in enumerate(node.operands) if (at := places[x])}
                moved = {_moved(node, index, place, batch) for index, place in found.items()}
                if None in moved or len(moved) > 1:
                    raise MixedSamplesError(name)
                places[node] = place = moved.pop() if moved else None
                others = (index for index in range(len(node.operands)) if index not in found)
                if place and not all(_is_alike(node, i, place, batch, value_of) for i in others):
                    raise MixedSamplesError(name)
        if place := places[value]:
            shape = list(value.shape)
            shape[place.axis] = shape[place.axis] // batch * other
            is_joined = name in outputs and place.axis and value.shape[place.axis] != batch
            if is_joined or tuple(shape) != other_shapes.get(name):
                raise MixedSamplesError(name)


def _is_alike(
    node: Node,
    operand: int,
    place: SampleAxis,
    batch: int,
    value_of: Callable[[Node], Array | None],
) -> bool:
    """Whether an operand that holds no samples is the same for each of those in the result."""
    x, axis = node.operands[operand], place.axis
    if isinstance(node.primitive, graph.Contraction):
        leading = len(x.shape) - len(node.primitive.axes) - 3
        if (axis >= leading) if operand else (axis == node.primitive.channel_axis):
            return True
    elif isinstance(node.primitive, graph.Gather) and not operand and axis in node.primitive.axes:
        return True
    else:
        axis -= len(node.shape) - len(x.shape)
    if axis < 0 or x.shape[axis] == 1:
        return True
    if (value := value_of(x)) is None:
        return False
    samples = np.moveaxis(value, axis, -1).reshape(-1, batch, place.run)
    return np.array_equal(samples[:, 1:], samples[:, :-1], equal_nan=True)


def _moved(node: Node, operand: int, place: SampleAxis, batch: int) -> SampleAxis | None:
    """Where the samples of an operand are in the result. None if they meet, or change places."""
    (axis, run), shape = place, node.operands[operand].shape
    touched: Iterable[int] = ()
    match node.primitive:
        case graph.Map() | graph.Broadcast():
            return SampleAxis(axis + len(node.shape) - len(shape), run)
        case graph.Transpose(permutation):
            return SampleAxis(permutation.index(axis), run)
        case graph.Reshape():
            return _reshaped(run * math.prod(shape[axis + 1 :]), node.shape, batch)
        case graph.Contraction() as product if operand:
            return _from_weights(product, len(shape), len(node.shape), place)
        case graph.Contraction(channel_axis, slidings):
            # The rows of a matrix product are a sliding of one tap.
            touched = [channel_axis, *(x.axis for x in slidings if x != graph.Sliding(x.axis, 1))]
        case graph.Gather(axes):
            touched = () if operand else axes
        case graph.Interpolate(axes):
            touched = () if operand else [each.axis for each in axes]
        case graph.Window(axes=parts) | graph.Resample(parts):
            touched = [each.axis for each in parts]
        case graph.Slice(_, steps):
            touched = [index for index, step in enumerate(steps) if step != 1]
        case graph.Take(one) | graph.Pad(one) | graph.Unfold(one) | graph.Concatenate(one):
            touched = [one]
        case primitive if isinstance(primitive, graph.AlongAxes):
            touched = primitive.axes
        case _:
            return None
    return None if axis in touched or node.shape[axis] != shape[axis] else place


def _reshaped(stride: int, shape: Shape, batch: int) -> SampleAxis | None:
    for axis, length in enumerate(shape):
        run, rest = divmod(stride, math.prod(shape[axis + 1 :]) or 1)
        if run and not rest and length % (run * batch) == 0:
            return SampleAxis(axis, run)
    return None


def _from_weights(
    product: graph.Contraction, own: int, rank: int, place: SampleAxis
) -> SampleAxis | None:
    """`own` is the rank of the weights, and `rank` that of the result."""
    inner = {product.channel_axis, *(each.axis for each in product.axes)}
    leading = [axis for axis in range(rank) if axis not in inner][: own - len(product.axes) - 3]
    # After those come the groups, and the outputs of each.
    axes = [*leading, None, product.channel_axis, *[None] * own]
    return None if (axis := axes[place.axis]) is None else SampleAxis(axis, place.run)
