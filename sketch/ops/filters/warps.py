"""Works out where each result of a zoom, a shift, a rotation or an affine map lies in its input.

The arithmetic is SciPy's, step for step, so that a position which falls on a tie falls there too.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array, Shape
from sketch.ir.interpolation import Positions
from sketch.ops.attributes import integers, one_axis, refusal, spread
from sketch.ops.filters.arguments import real_as_given
from sketch.tensor_info import check_elements

# The Cephes library's series for the sine and the cosine within 45 degrees, which SciPy uses.
_SINE = (1.58962301572218447952e-10, -2.50507477628503540135e-8, 2.75573136213856773549e-6,
         -1.98412698295895384658e-4, 8.33333333332211858862e-3,
         -1.66666666666666307295e-1)  # fmt: skip
_COSINE = (1.13678171382044553091e-11, -2.08758833757683644217e-9, 2.75573155429816611547e-7,
           -2.48015872936186303776e-5, 1.38888888888806666760e-3, -4.16666666666666348141e-2,
           4.99999999999999999798e-1)  # fmt: skip


class Warp(NamedTuple):
    """The shape of a result, and the table of an `Interpolate` that places it on `axes`."""

    shape: Shape
    axes: tuple[int, ...]
    positions: Positions
    table: Array

    def without_idle_axes(self, source: Shape) -> "Warp":
        """Returns it without the axes that it leaves as they are, such as an image's channels.

        A plane keeps both its axes, so that its kernel does not depend on the numbers.
        """
        if len(self.axes) < 3:
            return self
        rows, count = self.table.tolist(), len(self.axes)

        def is_idle(k: int) -> bool:
            if self.shape[self.axes[k]] != source[self.axes[k]]:
                return False
            if self.positions == "scaled":
                return bool(rows[k][1] == 1 and rows[k][0] == -rows[k][2])
            unit = [j == k for j in range(count)]
            return bool(rows[k] == [*unit, 0] and [row[k] for row in rows] == unit)

        kept = [k for k in range(count) if not is_idle(k)] or list(range(count))
        columns = [*kept, count] if self.positions == "affine" else range(4)
        table = np.array([[rows[k][j] for j in columns] for k in kept])
        return self._replace(axes=tuple(self.axes[k] for k in kept), table=table)


def zoomed(source: Shape, zoom: Any, grid_mode: Any = False, **_: Any) -> Warp:
    factors = [real_as_given("zoom", each) for each in spread("zoom", zoom, len(source))]
    lengths = [n * factor for n, factor in zip(source, factors, strict=True)]
    if not all(-0.5 <= length < 2**62 for length in lengths):
        raise refusal("zoom", zoom, "at least 0, and small enough for the result to fit in memory")
    shape, rows = tuple([round(length) for length in lengths]), []
    for n, m in zip(source, shape, strict=True):
        if grid_mode:
            rows.append((0.5, n / m if m else 1, -0.5, math.inf))
        else:
            # The last result lies on the last element, however the quotient has been rounded.
            rows.append((0, (n - 1) / (m - 1) if m > 1 else 1, 0, n - 1))
    return _on_all_axes(shape, "scaled", np.array(rows, float))


def shifted(source: Shape, shift: Any, **_: Any) -> Warp:
    rows = [(-each, 1, 0, math.inf) for each in _for_each_axis("shift", shift, len(source))]
    return _on_all_axes(source, "scaled", np.array(rows))


def transformed(source: Shape, matrix: Any, offset: Any, output_shape: Any, **_: Any) -> Warp:
    """Returns an affine map. A result with fewer axes than the input is led by axes of length 1."""
    rank, shape = len(source), shape_of_result(source, output_shape)
    matrix = _real_array("matrix", matrix)
    if is_homogeneous(matrix.shape, rank):
        if matrix[rank:].tolist() not in ([], [[0] * rank + [1]]):
            raise ValidationError(BAD_LAST_ROW)
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    check_matrix(matrix.shape, rank, len(shape))
    offsets = _for_each_axis("offset", offset, rank)
    if matrix.ndim == 1:
        pairs = zip(matrix.tolist(), offsets, strict=True)
        rows = [(at / by, by, 0, math.inf) if by else (0, 0, at, math.inf) for by, at in pairs]
        return _on_all_axes(shape, "scaled", np.array(rows))
    table = np.zeros((rank, rank + 1))
    table[:, rank - len(shape) : rank], table[:, rank] = matrix, offsets
    return _on_all_axes((1,) * (rank - len(shape)) + shape, "affine", table)


BAD_LAST_ROW = "the last row of a homogeneous matrix must be zeros and then a 1; correct it"


def is_homogeneous(matrix: Shape, rank: int) -> bool:
    """Returns whether a matrix of this shape has the offset as its last column."""
    return matrix in ((rank, rank + 1), (rank + 1, rank + 1))


def check_matrix(matrix: Shape, rank: int, result_rank: int) -> None:
    if matrix != (rank, result_rank) and not matrix == (rank,) == (result_rank,):
        raise ValidationError(
            f"matrix has shape {matrix}, but must have a row for each of the input's {rank} axes "
            f"and a column for each of the result's {result_rank}; its diagonal will do, and so "
            "will a homogeneous matrix"
        )
    if result_rank > rank:
        raise ValidationError(
            f"the result has {result_rank} axes and the input only {rank}, which no kernel does; "
            "work the positions out, and pass them to map_coordinates"
        )


def shape_of_result(source: Shape, output_shape: Any) -> Shape:
    shape = source if output_shape is None else integers("output_shape", output_shape)
    if not shape or min(shape) < 0:
        raise refusal("output_shape", output_shape, "one or more lengths")
    return shape


def rotated(source: Shape, angle: Any, axes: Any, reshape: Any, **_: Any) -> Warp:
    if len(source) < 2:
        raise ValidationError(f"input has shape {source}, but a rotation needs two axes")
    plane = [one_axis(axis, len(source)) for axis in integers("axes", axes)]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise refusal("axes", axes, "two different axes, such as (1, 0)")
    first, second = sorted(plane)
    degrees = real_as_given("angle", angle)
    cosine, sine = cosine_and_sine(float(degrees))
    # SciPy takes them in float32 if the angle has that type.
    matrix = np.array([[cosine, sine], [-sine, cosine]], float if type(degrees) is float else "f")
    height, width = inputs = source[first], source[second]
    if reshape:
        corners = (matrix @ np.array([[0, 0, height, height], [0, width, 0, width]])).tolist()
        height, width = (int(max(at) - min(at) + 0.5) for at in corners)
    table = np.empty((2, 3))
    table[:, :2] = matrix
    table[:, 2] = _centre(inputs) - matrix @ _centre((height, width))
    shape = (*source[:first], height, *source[first + 1 : second], width, *source[second + 1 :])
    return Warp(shape, (first, second), "affine", table)


def cosine_and_sine(degrees: float) -> tuple[float, float]:
    """Returns those of an angle. They are exact at right angles, and have the bits of SciPy's."""
    quarters = (math.floor(abs(degrees) / 45) + 1) // 2
    rest = (abs(degrees) - 90.0 * quarters) * (math.pi / 180)
    square = rest * rest
    cosine = 1 - square * _series(_COSINE, square)
    sine = rest + rest * (square * _series(_SINE, square))
    for _ in range(quarters % 4):
        cosine, sine = -sine, cosine
    return cosine, -sine if degrees < 0 else sine


def _series(coefficients: Sequence[float], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def _centre(lengths: Sequence[int]) -> Array:
    return np.array([(length - 1) / 2 for length in lengths])


def _on_all_axes(shape: Shape, positions: Positions, table: Array) -> Warp:
    check_elements(shape)
    return Warp(shape, tuple(range(len(shape))), positions, table)


def _real_array(name: str, value: Any) -> Array:
    try:
        array = np.asarray(value)
        if array.dtype.kind != "c" and value is not None:
            return array.astype(float)
    except (TypeError, ValueError):
        pass
    raise refusal(name, value, "an array of real numbers")


def check_for_each_axis(name: str, shape: Shape, rank: int) -> None:
    if shape not in ((), (rank,)):
        raise ValidationError(
            f"{name} has shape {shape}, but must be one number, or one for each of the {rank} axes"
        )


def _for_each_axis(name: str, value: Any, rank: int) -> list[float]:
    array = _real_array(name, value)
    check_for_each_axis(name, array.shape, rank)
    return list(array.tolist()) if array.ndim else [float(array)] * rank
