"""Which axes of a pipeline make up a row, and which count the rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sketch.cpu import machine
from sketch.ir.graph import Node, Shape, Stencil
from sketch.ir.stages import Access, Pipeline
from sketch.ir.view import Order


class Frame(NamedTuple):
    # Nothing reads along these, so an item keeps to one index of each.
    outer: tuple[int, ...]
    # The last is `y`. A signal has none.
    rows: tuple[int, ...]
    x: int
    # They lie within a pixel, whose `pixel` elements are one tap step along the row.
    channels: tuple[int, ...]
    pixel: int
    # Of all the axes in memory.
    order: Order

    @property
    def y(self) -> int | None:
        return self.rows[-1] if self.rows else None

    @property
    def names(self) -> list[str]:
        """Of the coordinates of a row."""
        more = [f"z{number}" for number in range(len(self.rows) - 1, 1, -1)]
        return [*more, "z", "y"][-len(self.rows) :] if self.rows else []

    def width(self, shape: Shape) -> int:
        return shape[self.x] * self.pixel

    def is_contiguous(self, access: Access) -> bool:
        runs = access.view.runs((self.x, *self.channels))
        return not runs or (len(runs) == 1 and runs[0].stride == 1 and not runs[0].table)


def shifted(offset: Sequence[int], axis: int | None, by: int) -> tuple[int, ...]:
    return tuple(at + by * (each == axis) for each, at in enumerate(offset))


def frame_of(pipeline: Pipeline) -> Frame:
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
        x, channels = (longer, ()) if shape[longer] > 2 * width else (x, channels)
    others = [axis for axis in order if axis != x and axis not in channels]
    rows = tuple([axis for axis in others if axis in moved] or others[-1:])
    outer = tuple(axis for axis in others if axis not in rows)
    return Frame(
        outer, rows, x, channels, math.prod(shape[axis] for axis in channels), pipeline.order
    )


def _moved_axes(node: Node) -> Sequence[int]:
    """Those along which a result is not simply at its operand's position."""
    operands = node.operands[:1] if isinstance(node.primitive, Stencil) else node.operands
    lengths = ((axis, n, x.shape[axis]) for x in operands for axis, n in enumerate(node.shape))
    return [axis for axis, own, its in lengths if own != its]
