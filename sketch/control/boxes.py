"""Where a part lies in its row-major array, in bytes."""

import math
from typing import NamedTuple

from sketch.ir.graph import DType, Node, ReadPart, Shape, WritePart
from sketch.ir.routine import CopiedAxis, Copy, Move, Point


class Box(NamedTuple):
    whole: Shape
    part: Shape
    # None for each that only a call knows.
    starts: tuple[int | None, ...]
    dtype: DType

    @staticmethod
    def of(node: Node) -> "Box":
        assert isinstance(node.primitive, ReadPart | WritePart)
        part = node if isinstance(node.primitive, ReadPart) else node.operands[1]
        return Box(node.operands[0].shape, part.shape, node.primitive.starts, node.dtype)

    def _strides(self, shape: Shape) -> list[int]:
        return [self.dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    @property
    def corner(self) -> Point:
        """The instruction that points at its first element."""
        # The corner of an empty part could lie past the array's end.
        strides = self._strides(self.whole) if all(self.part) else [0] * len(self.part)
        axes = list(zip(self.starts, strides, self.whole, self.part, strict=True))
        moves = tuple(Move(n - m, stride) for start, stride, n, m in axes if start is None)
        return Point(sum((start or 0) * stride for start, stride, *_ in axes), moves)

    @property
    def reading(self) -> Copy:
        """The instruction that copies it from its corner into an array of its own."""
        nbytes, axes = self.dtype.itemsize * all(self.part), list[CopiedAxis]()
        strides = self._strides(self.part), self._strides(self.whole)
        for axis in reversed(list(map(CopiedAxis, self.part, *strides))):
            if not axes and axis.source_stride == nbytes:
                nbytes *= axis.length
            elif nbytes and axis.length > 1:
                axes.insert(0, axis)
        return Copy(nbytes, tuple(axes))

    @property
    def writing(self) -> Copy:
        """The instruction that copies the other way."""
        copy = self.reading
        return Copy(copy.nbytes, tuple(CopiedAxis(n, to, of) for n, of, to in copy.axes))

    @property
    def is_contiguous(self) -> bool:
        return not self.reading.axes
