"""Zooms, shifts, rotations and warps, through splines of orders 0 to 5."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array, Node, Shape
from sketch.ir.interpolation import Positions
from sketch.ops.attributes import one_axis, spread
from sketch.ops.builder import FLOAT32, FLOAT64, Builder, Value, constant, scalar
from sketch.ops.filters import splines, warps
from sketch.ops.filters.arguments import INT64, by, describe, real_as_given, result_type
from sketch.ops.filters.splines import Spline
from sketch.ops.filters.warps import Warp

# A last axis of up to this length is too short for vectors to run along.
_FEW_CHANNELS = 8


def zoom(
    b: Builder, input: Value, zoom: Any, output: Any = None, order: Any = 3,
    mode: Any = "constant", cval: Any = 0.0, prefilter: Any = True, *, grid_mode: Any = False,
) -> Node:  # fmt: skip
    """Returns the input resized by the factor `zoom`, which may be given for each axis.

    grid_mode: whether the outer edges of the first and last elements stay, and not their centres.
    """
    spline, fill = _read(b, input, order, mode, cval, prefilter, output)
    warp = warps.zoomed(input.shape, zoom, grid_mode)
    if is_copy(zoom, prefilter):
        return b.astype(input.node, spline.result)
    return _warped(b, input.node, spline, fill, warp)


def is_copy(zoom: Any, prefilter: Any) -> bool:
    """Returns whether a zoom is a plain cast, as it is in SciPy."""
    factors = spread("zoom", zoom, len(zoom) if isinstance(zoom, list | tuple) else 1)
    return bool(prefilter) and all(real_as_given("zoom", each) == 1 for each in factors)


def shift(
    b: Builder, input: Value, shift: Value, output: Any = None, order: Any = 3,
    mode: Any = "constant", cval: Any = 0.0, prefilter: Any = True,
) -> Node:  # fmt: skip
    """Returns the input moved by `shift` elements, as one number or one for each axis."""
    spline, fill = _read(b, input, order, mode, cval, prefilter, output)
    if shift.known is not None:
        return _warped(b, input.node, spline, fill, warps.shifted(input.shape, shift.known))
    backward = b.map("negative", _column(b, "shift", shift.node, input.ndim))
    table = _scaling_table(b, backward, scalar(1, FLOAT64), scalar(0, FLOAT64))
    return _on_all_axes(b, input.node, spline, fill, input.shape, "scaled", [table])


def rotate(
    b: Builder, input: Value, angle: Any, axes: Any = (1, 0), reshape: Any = True,
    output: Any = None, order: Any = 3, mode: Any = "constant", cval: Any = 0.0,
    prefilter: Any = True,
) -> Node:  # fmt: skip
    """Returns the input turned about its centre by `angle` degrees, in the plane of two `axes`.

    reshape: whether the result grows to hold all of the input, or else keeps the input's shape.
    """
    spline, fill = _read(b, input, order, mode, cval, prefilter, output)
    return _warped(b, input.node, spline, fill, warps.rotated(input.shape, angle, axes, reshape))


def affine_transform(
    b: Builder, input: Value, matrix: Value, offset: Any = 0.0, output_shape: Any = None,
    output: Any = None, order: Any = 3, mode: Any = "constant", cval: Any = 0.0,
    prefilter: Any = True,
) -> Node:  # fmt: skip
    """Returns the array whose element at index `o` is the input at `matrix @ o + offset`.

    matrix: square; or just its diagonal; or homogeneous, with the offset as its last column.
    output_shape: the shape of the result. It defaults to that of the input.
    """
    spline, fill = _read(b, input, order, mode, cval, prefilter, output)
    shape, rank = warps.shape_of_result(input.shape, output_shape), input.ndim
    if matrix.known is not None and offset.known is not None:
        warp = warps.transformed(input.shape, matrix.known, offset.known, shape)
        return b.reshape(_warped(b, input.node, spline, fill, warp), shape)
    linear, moved = b.cast(matrix.node, FLOAT64), offset.node
    if warps.is_homogeneous(matrix.shape, rank):
        if matrix.shape[0] > rank:
            last = b.slice(linear, [range(rank, rank + 1), range(rank + 1)])
            holds = b.map("equal", last, constant(np.eye(rank + 1)[rank:]))
            b.check(last, holds, f"ndimage.affine_transform: {warps.BAD_LAST_ROW}")
        moved = b.reshape(b.slice(linear, [range(rank), range(rank, rank + 1)]), [rank])
        linear = b.slice(linear, [range(rank), range(rank)])
    warps.check_matrix(linear.shape, rank, len(shape))
    moved = _column(b, "offset", moved, rank)
    if len(linear.shape) == 1:
        scale = b.reshape(linear, (rank, 1))
        is_flat = b.map("equal", scale, 0)
        before = b.map("where", is_flat, 0, b.map("divide", moved, scale))
        table = _scaling_table(b, before, scale, b.map("where", is_flat, moved, 0))
        return _on_all_axes(b, input.node, spline, fill, shape, "scaled", [table])
    spare = rank - len(shape)
    table = b.concatenate([constant(np.zeros((rank, spare))), linear, moved], 1)
    full = (1,) * spare + shape
    if full[-1] > _FEW_CHANNELS:
        return b.reshape(_on_all_axes(b, input.node, spline, fill, full, "affine", [table]), shape)
    # An affine map is computed a row at a time, and coordinates a vector at a time.
    where = [_affine_coordinate(b, table, k, full) for k in range(rank)]
    return b.reshape(_on_all_axes(b, input.node, spline, fill, full, "given", where), shape)


def _affine_coordinate(b: Builder, table: Node, k: int, shape: Shape) -> Node:
    """Returns the positions on axis `k` that an "affine" table gives."""
    rank = len(shape)
    *steps, total = (b.slice(table, [range(k, k + 1), range(j, j + 1)]) for j in range(rank + 1))
    total = b.reshape(total, ())
    for axis, step in enumerate(steps):
        index = b.cast(b.places(shape, [axis], INT64), FLOAT64)
        total = b.map("add", total, b.map("multiply", index, b.reshape(step, ())))
    return total


def map_coordinates(
    b: Builder, input: Value, coordinates: Value, output: Any = None, order: Any = 3,
    mode: Any = "constant", cval: Any = 0.0, prefilter: Any = True,
) -> Node:  # fmt: skip
    """Returns the input at fractional indices, of which `coordinates[k]` has those on axis k."""
    spline, fill = _read(b, input, order, mode, cval, prefilter, output)
    shape = shape_of_points(input.shape, coordinates.shape)
    rest = [range(length) for length in shape]
    planes = [b.slice(coordinates.node, [range(k, k + 1), *rest]) for k in range(input.ndim)]
    axes = range(input.ndim)
    image = splines.prefiltered(b, input.node, spline, axes, fill)
    return at_points(b, image, spline, constant(fill), planes, shape)


def shape_of_points(source: Shape, coordinates: Shape) -> Shape:
    if len(coordinates) < 2 or coordinates[0] != len(source):
        raise ValidationError(
            f"coordinates has shape {coordinates}, but must have an array of indices for each of "
            f"the input's {len(source)} axes; for n points, give it the shape ({len(source)}, n)"
        )
    return coordinates[1:]


def at_points(
    b: Builder, image: Node, spline: Spline, fill: Node, planes: Sequence[Node], shape: Shape
) -> Node:
    """Returns the samples of a prefiltered image, given the points' coordinates on each axis."""
    rank = len(image.shape)
    # The points and the image get equally many axes. On those that it lacks, the image repeats.
    spare, full = max(0, len(shape) - rank), (1,) * (rank - len(shape)) + shape
    image = b.broadcast(image, full[:spare] + image.shape)
    dtype = FLOAT32 if np.can_cast(planes[0].dtype, FLOAT32) else FLOAT64
    where = [b.cast(b.reshape(each, full), dtype) for each in planes]
    axes = range(spare, len(full))
    return b.reshape(splines.sampled(b, image, spline, fill, full, axes, "given", where), shape)


def spline_filter(
    b: Builder, input: Value, order: Any = 3, output: Any = np.float64, mode: Any = "mirror"
) -> Node:
    """Returns the coefficients of the spline of `order` 2 to 5 that passes through the input."""
    return _coefficients(b, input, None, splines.read_order(order, 2), output, mode)


def spline_filter1d(
    b: Builder, input: Value, order: Any = 3, axis: Any = -1, output: Any = np.float64,
    mode: Any = "mirror",
) -> Node:  # fmt: skip
    """Returns `spline_filter` along one axis. Orders 0 and 1 give the input itself."""
    if splines.read_order(order) < 2:
        return b.astype(input.node, result_type(input, output))
    return _coefficients(b, input, [one_axis(axis, input.ndim)], order, output, mode)


def _coefficients(b: Builder, input: Value, axes: Any, order: Any, output: Any, mode: Any) -> Node:
    """Returns `spline_filter` along some axes."""
    dtype = result_type(input, output)
    if dtype.kind != "f":
        raise ValidationError(
            f"output is {dtype}, which cannot hold a spline's coefficients; pass a float type"
        )
    describe(b, f"order {order}", mode)
    working = FLOAT64 if dtype == FLOAT64 else FLOAT32
    axes = range(input.ndim) if axes is None else axes
    needs_headroom = splines.could_overflow(input.dtype, working)
    x = splines.shrunk(b, input.node, axes) if needs_headroom else input.node
    found = splines.coefficients(b, x, axes, order, splines.read_mode(mode), working)
    return b.cast(splines.restored(b, found, axes) if needs_headroom else found, dtype)


def prefilter(b: Builder, input: Value, axes: Any, order: Any, output: Any, mode: Any) -> Node:
    """Returns the coefficients that `splines.sampled` reads, of an input that has its margin."""
    describe(b, f"order {order}", mode)
    return splines.for_sampling(b, input.node, axes, order, mode, result_type(input, output))


def check_axes(source: Shape) -> None:
    if not source:
        raise ValidationError("input is a single number, but must have an axis; use np.atleast_1d")


def _read(
    b: Builder, x: Value, order: Any, mode: Any, cval: Any, prefilter: Any, output: Any
) -> tuple[Spline, Array]:
    check_axes(x.shape)
    describe(b, f"order {order}", mode)
    return splines.read_spline(x.dtype, order, mode, cval, prefilter, output)


def _warped(b: Builder, x: Node, spline: Spline, fill: Array, warp: Warp) -> Node:
    if warp.shape != x.shape:
        b.describe(f"to {by(warp.shape)}, {b.origin.detail}")
    shape, axes, positions, table = (
        warp.without_idle_axes(x.shape) if spline.keeps_elements else warp
    )
    image = splines.prefiltered(b, x, spline, axes, fill)
    where = [constant(table)]
    return splines.sampled(b, image, spline, constant(fill), shape, axes, positions, where)


def _on_all_axes(
    b: Builder, x: Node, spline: Spline, fill: Array, shape: Shape, positions: Positions,
    where: Sequence[Node],
) -> Node:  # fmt: skip
    axes = range(len(shape))
    image = splines.prefiltered(b, x, spline, axes, fill)
    return splines.sampled(b, image, spline, constant(fill), shape, axes, positions, where)


def _column(b: Builder, name: str, x: Node, rank: int) -> Node:
    """Returns a setting that is known only at run time, as a column with a row for each axis."""
    warps.check_for_each_axis(name, x.shape, rank)
    return b.reshape(b.broadcast(b.cast(x, FLOAT64), [rank]), (rank, 1))


def _scaling_table(b: Builder, before: Node, scale: Node, after: Node) -> Node:
    """Returns the table for "scaled" positions that have no upper limit."""
    columns = before, scale, after, scalar(math.inf, FLOAT64)
    return b.concatenate([b.broadcast(each, before.shape) for each in columns], 1)
