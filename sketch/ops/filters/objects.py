"""Labels and distances, which need a whole array at once."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Distance, Label, Node, Shape
from sketch.ops.attributes import flag, real, refusal, spread
from sketch.ops.base import function
from sketch.ops.builder import BOOL, FLOAT64, Builder, Value, index_type, scalar
from sketch.ops.filters.arguments import read_array
from sketch.tensor_info import TYPES

INT32 = TYPES["int32"]
# Within these, no square of a distance overflows or loses bits.
FINEST_SPACING, COARSEST_SPACING = 1e-100, 1e100


@function(name="ndimage.label")
def label(b: Builder, input: Value, structure: Any = None) -> Value:
    """Numbers the connected sets of nonzero elements from 1 up, in row-major order."""
    neighbours = neighbours_in(structure, input.ndim)
    b.describe(f"{len(neighbours)} neighbours")
    # As in SciPy, the type leaves room for two more labels.
    mask, dtype = b.cast(input.node, BOOL), index_type(input.node.size + 2)
    if input.node.size <= 1:
        return Value(b.cast(mask, dtype), input.layout)
    axes, neighbours = without_single_axes(input.shape, neighbours)
    rows = b.reshape(mask, [input.shape[axis] for axis in axes])
    labels = b.node(Label(tuple(range(len(axes))), neighbours), [rows], rows.shape, dtype)
    return Value(b.reshape(labels, input.shape), input.layout)


def without_single_axes(
    shape: Shape, neighbours: Sequence[Shape]
) -> tuple[list[int], tuple[Shape, ...]]:
    """Returns the axes that are longer than 1, and the neighbours that step along only those.

    Kernels take a row as words of 64 elements, which a last axis of length 1 would waste.
    """
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    kept = (tuple(each[axis] for axis in axes) for each in neighbours)
    pairs = zip(kept, neighbours, strict=True)
    return axes, tuple(x for x, whole in pairs if np.count_nonzero(x) == np.count_nonzero(whole))


def neighbours_in(structure: Any, rank: int) -> tuple[Shape, ...]:
    """Returns the offsets that a labelling's structure marks. None marks the nearest ones."""
    if structure is None:
        steps = itertools.product(range(rank), (-1, 1))
        return tuple(tuple(step * (axis == at) for at in range(rank)) for axis, step in steps)
    taps = read_array("structure", structure) != 0
    if taps.shape != (3,) * rank:
        raise ValidationError(
            f"structure has shape {taps.shape}, but must have length 3 on each of {rank} axes; "
            f"use generate_binary_structure({rank}, connectivity)"
        )
    if (taps != np.flip(taps)).any():
        raise ValidationError(
            "structure must be the same when it is turned about its centre, so that two elements "
            "touch each other; use structure | np.flip(structure)"
        )
    return tuple(tuple(each) for each in (np.argwhere(taps) - 1).tolist() if any(each))


@function(name="ndimage.distance_transform_edt")
def distance_transform_edt(
    b: Builder, input: Value, sampling: Any = None, return_indices: bool = False
) -> Value:
    """Gives each element's distance to the nearest zero, or else that zero's indices."""
    mask = b.reshape(b.cast(input.node, BOOL), input.shape or (1,))
    shape, finds = mask.shape, flag("return_indices", return_indices)
    spacings = spacings_of(sampling, shape)
    b.describe("indices" if finds else "distances")
    if not mask.size:
        zero = scalar(0, INT32 if finds else FLOAT64)
        return Value(b.broadcast(zero, (len(shape), *shape) if finds else shape))
    # An axis of length 1 adds nothing to a distance, and as the first it would leave one thread.
    kept = [(n, float(spacing)) for n, spacing in zip(shape, spacings, strict=True) if n != 1]
    lengths, steps = zip(*[*[(1, 1.0)] * (2 - len(kept)), *kept], strict=True)
    anchor = Distance(tuple(range(len(lengths))), steps, finds)
    dtype = index_type(mask.size) if finds else FLOAT64
    found = b.reshape(b.node(anchor, [b.reshape(mask, lengths)], lengths, dtype), shape)
    if finds:
        return Value(_indices(b, found))
    squares = b.map("where", b.map("less", found, math.inf), found, _to_nowhere(b, shape, spacings))
    return Value(b.map("sqrt", squares), input.layout if input.ndim else None)


def spacings_of(sampling: Any, shape: Shape) -> list[float]:
    """Returns how far apart the elements are on each axis, if a transform can take those."""
    given = spread("sampling", 1 if sampling is None else sampling, len(shape))
    spacings = [real("sampling", each) for each in given]
    if not all(FINEST_SPACING <= each <= COARSEST_SPACING for each in spacings):
        raise refusal("sampling", sampling, f"from {FINEST_SPACING} to {COARSEST_SPACING}")
    if any(length >= Distance.LONGEST for length in shape):
        raise ValidationError(f"shape {shape} has an axis of 2**29 or more; take it in pieces")
    return spacings


def _to_nowhere(b: Builder, shape: Shape, spacings: list[float]) -> Node:
    """Returns the squared distances to (-1, 0, ...), which SciPy gives where there is no zero."""
    squares = []
    for axis, spacing in enumerate(spacings):
        steps = b.cast(b.places(shape, [axis], TYPES["int64"]), FLOAT64)
        length = b.map("multiply", b.map("add", steps, 1) if axis == 0 else steps, spacing)
        squares.append(b.map("multiply", length, length))
    return functools.reduce(functools.partial(b.map, "add"), squares)


def _indices(b: Builder, places: Node) -> Node:
    """Returns the index on each axis, along a new first one. The place -1 gives (-1, 0, ...)."""
    first, *others = unravelled(b, b.map("maximum", places, 0), places.shape)
    indices = b.map("where", b.map("less", places, 0), -1, first), *others
    return b.concatenate([b.reshape(b.cast(x, INT32), (1, *x.shape)) for x in indices], 0)


def unravelled(b: Builder, places: Node, shape: Shape) -> list[Node]:
    """Returns the index on each axis of the elements that have those row-major places."""
    # A division of integers would be compiled for each length. In floats, the half keeps it exact.
    indices, rest = [], b.cast(places, FLOAT64)
    for length in reversed(shape[1:]):
        rows = b.map("floor", b.map("multiply", b.map("add", rest, 0.5), 1 / length))
        indices.append(b.map("subtract", rest, b.map("multiply", rows, length)))
        rest = rows
    return [b.cast(each, places.dtype) for each in (rest, *reversed(indices))]
