"""Chooses which axes of a pipeline make up a row, and which count the rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sketch.cpu import machine
from sketch.ir.graph import Node, Shape, Stencil
from sketch.ir.stages import Access, Pipeline
from sketch.ir.view import Order
from sketch.symbolic import max, min


class RowFrame(NamedTuple):
    """The role of each axis of a pipeline, which a kernel takes as (outer, rows, x, channels).

    For a 2-D filter of a batch of RGB images, `outer` is the batch, `rows` is the height, `x` is
    the width, and `channels` is the colour. Vectors run along `x` and `channels` together.
    """

    # Nothing reads along these axes, so a tile has just one index of each.
    outer: tuple[int, ...]
    # The axes that count the rows, of which the last is `y`. A 1-D signal has none.
    rows: tuple[int, ...]
    x: int
    # The axes that lie within a pixel.
    channels: tuple[int, ...]
    # The number of elements in a pixel, and so from one tap to the next along the row.
    pixel: int
    # The order of all the axes in memory.
    order: Order

    @property
    def y(self) -> int | None:
        return self.rows[-1] if self.rows else None

    @property
    def row_axes(self) -> dict[str, int]:
        """Each of `rows` by the C name of its coordinate. The names end in "z2", "z" and "y"."""
        names = [*(f"z{number}" for number in range(len(self.rows) - 1, 1, -1)), "z", "y"]
        return dict(zip(names[len(names) - len(self.rows) :], self.rows, strict=True))

    @property
    def leading_axes(self) -> dict[str, int]:
        """The `outer` axes and then the `rows`, each by the C name of its coordinate."""
        return {f"outer_{n}": axis for n, axis in enumerate(self.outer, 1)} | self.row_axes

    def width(self, shape: Shape) -> int:
        """Returns the number of elements in a row of a value of this shape."""
        return shape[self.x] * self.pixel

    def is_contiguous(self, access: Access) -> bool:
        """Returns whether the elements of each row lie side by side in the buffer."""
        runs = access.view.runs((self.x, *self.channels))
        return not runs or (len(runs) == 1 and runs[0].stride == 1 and not runs[0].table)


def frame_of(pipeline: Pipeline) -> RowFrame:
    """Returns the frame whose `x` is, as a rule, the last axis in memory that is read along."""
    shapes = [node.shape for node in pipeline.results]
    shape = [max(lengths) for lengths in zip(*shapes, strict=True)]
    moved = {axis for node in pipeline.nodes for axis in _moved_axes(node)}
    order = [axis for axis in pipeline.order if axis in moved or shape[axis] > 1]
    order = order or list(pipeline.order[-1:])
    place = max((order.index(axis) for axis in moved), default=0)
    if math.prod(shape[axis] for axis in order[place + 1 :]) > machine.WIDEST_PIXEL:
        place += 1
    x, channels = order[place], tuple(order[place + 1 :])
    if (width := math.prod(shape[axis] for axis in order[place:])) < machine.SHORTEST_ROW:
        # Vectors are better filled along another axis, even though its elements lie apart.
        longer = max(order[::-1], key=lambda axis: min(shape[axis], 4 * machine.SHORTEST_ROW))
        if shape[longer] > 2 * width:
            x, channels = longer, ()
    others = [axis for axis in order if axis != x and axis not in channels]
    rows = tuple([axis for axis in others if axis in moved] or others[-1:])
    outer = tuple(axis for axis in others if axis not in rows)
    pixel = math.prod(shape[axis] for axis in channels)
    return RowFrame(outer, rows, x, channels, pixel, pipeline.order)


def _moved_axes(node: Node) -> Sequence[int]:
    """Returns the axes along which `node` reads an operand away from its own position."""
    operands = node.operands[:1] if isinstance(node.primitive, Stencil) else node.operands
    return [axis for x in operands for axis, n in enumerate(node.shape) if n != x.shape[axis]]
