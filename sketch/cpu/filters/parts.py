"""The values that describe a pipeline's passes: their parts, what those read, and its borders."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sketch.cpu.filters.methods import Method
from sketch.ir.graph import Border, Concatenate, Node, Pad, Shape, Slice
from sketch.ir.stages import Access
from sketch.ops.builder import pieces_along, replaced
from sketch.plan.pipelines import Offset, operands_at, shifted
from sketch.symbolic import count_of, max, min, range_of


class AxisBorder(NamedTuple):
    """A border on one axis, which is `begin` wide before the first element and `end` after."""

    axis: int
    mode: Border
    begin: int
    end: int


class Borders(NamedTuple):
    """The borders around a value, with at most one on each axis."""

    axes: tuple[AxisBorder, ...] = ()
    # The bytes of the value that all the "constant" ones have.
    fill: bytes = b""

    def on(self, axis: int) -> AxisBorder | None:
        return next((border for border in self.axes if border.axis == axis), None)

    def joined(self, other: Borders) -> Borders | None:
        """Returns borders that serve the readers of both, or None if modes or fills differ."""
        if self == other or not (self.axes or self.fill):
            return other
        axes = {border.axis: border for border in self.axes}
        for axis, mode, begin, end in other.axes:
            known = axes.get(axis, AxisBorder(axis, mode, begin, end))
            if known.mode != mode:
                return None
            axes[axis] = AxisBorder(axis, mode, max(begin, known.begin), max(end, known.end))
        fills = {self.fill, other.fill} - {b""}
        return Borders(tuple(sorted(axes.values())), b"".join(fills)) if len(fills) < 2 else None


class Read(NamedTuple):
    """A need for `node`, at `offset` from the position of the result that is being computed.

    A read that has gone through a Pad may lie outside the node, and `borders` says what is there.
    """

    node: Node
    offset: Offset
    borders: Borders = Borders()

    def operands(self) -> list[Read]:
        """Returns the reads from which this one can be computed.

        There are none if the borders cannot move to the operand: a Slice has other ends than its
        operand, and a Pad's own border may not go with them. The node then has to be stored.
        """
        primitive = self.node.primitive
        if isinstance(primitive, Pad):
            own = AxisBorder(primitive.axis, primitive.mode, primitive.begin, primitive.end)
            borders = self.borders.joined(Borders((own,), primitive.fill))
            if not borders or self.borders.on(own.axis):
                return []
            offset = shifted(self.offset, own.axis, -own.begin)
            return [Read(self.node.operands[0], offset, borders)]
        if isinstance(primitive, Slice) and self.borders.axes:
            return []
        return [Read(x, at, self.borders) for x, at in operands_at(self.node, self.offset)]


@dataclass(eq=False)
class RowSource:
    """Where a pass loads a value's rows from: an array's `access`, or the ring of a `producer`."""

    node: Node
    borders: Borders
    access: Access | None = None
    producer: RowPass | None = None
    # The array, if this ring is a copy of one that only gives its rows room for a border.
    # Then just the two ends of a row are copied, and readers take the middle from the array.
    middle: RowSource | None = None


@dataclass(eq=False)
class PassPart:
    """The box of a pass in which one formula holds, since each concatenation is one piece there."""

    parent: RowPass
    starts: Offset
    shape: Shape
    # What goes to each of the pass's targets.
    results: list[Read] = field(default_factory=list)
    # Every read that the results need, with where it is loaded from, or None if it is computed.
    sources: dict[Read, RowSource | None] = field(default_factory=dict)
    # The piece that each read of a concatenation falls in.
    pieces: dict[Read, Read] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def operands(self, read: Read) -> list[Read]:
        return [self.pieces[read]] if read in self.pieces else read.operands()

    def spans(self, read: Read) -> Iterator[tuple[Read, range]]:
        """Yields each piece of a concatenation that `read` meets, and where in the pass it does."""
        assert isinstance(read.node.primitive, Concatenate)
        axis = read.node.primitive.axis
        first, at = self.starts[axis], read.offset[axis]
        for piece, span in pieces_along(read.node, axis):
            met = range_of(
                max(span.start - at, first), min(span.stop - at, first + self.shape[axis])
            )
            if met:
                yield Read(piece, shifted(read.offset, axis, -span.start)), met

    def narrowed(self, axis: int, span: range) -> PassPart:
        """Returns a copy that covers only `span` of one axis."""
        return replace(
            self,
            starts=replaced(self.starts, axis, span.start),
            shape=replaced(self.shape, axis, count_of(span)),
            results=self.results.copy(),
            sources=self.sources.copy(),
            pieces=self.pieces.copy(),
        )

    def loaded(self, read: Read) -> tuple[RowSource, Offset]:
        """Returns the source and the offset that `read` comes to, through Pads and Slices alone."""
        while (source := self.sources[read]) is None:
            (read,) = read.operands()
        return source, read.offset


@dataclass(eq=False)
class RowPass:
    """One sweep over the rows of `shape`, which writes to rings or to arrays."""

    shape: Shape
    # It is 0 for a pass that writes arrays. A pass reads only the rings of deeper passes.
    depth: int
    targets: list[RowSource | Access]
    method: Method = "formula"
    # Whether it fills whole registers with integers that are narrower than the kernel's lanes.
    is_narrow: bool = False
    parts: list[PassPart] = field(default_factory=list)

    @property
    def is_split(self) -> bool:
        return len(self.parts) > 1

    @property
    def sources(self) -> list[RowSource]:
        """All that its parts load from, some of them more than once."""
        return [x for part in self.parts for x in part.sources.values() if x]

    def new_part(self) -> PassPart:
        """Adds a part that covers the whole pass, and returns it."""
        self.parts.append(PassPart(self, (0,) * len(self.shape), self.shape))
        return self.parts[-1]
