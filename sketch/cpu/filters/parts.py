"""Passes over rows, the parts that they are made of, and what those read."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from sketch.cpu.filters.methods import Method
from sketch.ir.graph import Border, Concatenate, Node, Pad, Shape, Slice, Stencil
from sketch.ir.stages import Access
from sketch.ops.builder import pieces_along, replaced

Offset = tuple[int, ...]


class Edge(NamedTuple):
    axis: int
    mode: Border
    begin: int
    end: int


class Borders(NamedTuple):
    """What stands around a value, on some of its axes."""

    edges: tuple[Edge, ...] = ()
    fill: bytes = b""

    def on(self, axis: int) -> Edge | None:
        return next((edge for edge in self.edges if edge.axis == axis), None)

    def joined(self, other: Borders) -> Borders | None:
        """Those that serve the readers of both, if any do."""
        if self == other or not (self.edges or self.fill):
            return other
        edges = {edge.axis: edge for edge in self.edges}
        for edge in other.edges:
            known = edges.setdefault(edge.axis, edge)
            if known.mode != edge.mode:
                return None
            edges[edge.axis] = Edge(
                *edge[:2], max(edge.begin, known.begin), max(edge.end, known.end)
            )
        fills = {self.fill, other.fill} - {b""}
        return Borders(tuple(sorted(edges.values())), b"".join(fills)) if len(fills) < 2 else None


class Read(NamedTuple):
    """A node, so far from the position of the result that needs it."""

    node: Node
    offset: Offset
    borders: Borders = Borders()

    def operands(self) -> Iterator[Read]:
        """A Stencil's are in the order of its taps."""
        primitive, x = self.node.primitive, self.node.operands[0]
        if isinstance(primitive, Pad):
            edge = Edge(primitive.axis, primitive.mode, primitive.begin, primitive.end)
            borders = self.borders.joined(Borders((edge,), primitive.fill))
            shift = [-edge.begin * (axis == edge.axis) for axis in range(len(self.offset))]
            if borders and not self.borders.on(edge.axis):
                yield Read(x, _moved(self.offset, shift), borders)
        elif isinstance(primitive, Slice):
            yield from [Read(x, _moved(self.offset, primitive.starts))] * (not self.borders.edges)
        elif isinstance(primitive, Stencil):
            taps = np.argwhere(primitive.footprint).tolist()
            yield from (Read(x, _moved(self.offset, tap), self.borders) for tap in taps)
        else:
            yield from (Read(operand, self.offset, self.borders) for operand in self.node.operands)


@dataclass(eq=False)
class Source:
    """Rows to read: an array's, or those that `maker` keeps in a ring."""

    node: Node
    borders: Borders
    access: Access | None = None
    maker: Pass | None = None
    # Where a ring is an array's copy, readers may take all but the ends of a row from the array.
    middle: Source | None = None


@dataclass(eq=False)
class Part:
    """Computes `results` over a box of its pass, in which each concatenation is one piece."""

    owner: Pass
    starts: Offset
    shape: Shape
    results: list[Read] = field(default_factory=list)
    # Where each value comes from. None says that it is computed here.
    steps: dict[Read, Source | None] = field(default_factory=dict)
    # The piece that each read of a concatenation falls in.
    pieces: dict[Read, Read] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def operands(self, read: Read) -> Iterator[Read]:
        return iter([self.pieces[read]]) if read in self.pieces else read.operands()

    def spans(self, read: Read) -> Iterator[tuple[Read, range]]:
        """Yields each piece of a concatenation that `read` meets, and where in the pass it does."""
        assert isinstance(read.node.primitive, Concatenate)
        axis = read.node.primitive.axis
        first, at = self.starts[axis], read.offset[axis]
        for piece, span in pieces_along(read.node, axis):
            met = range(max(span.start - at, first), min(span.stop - at, first + self.shape[axis]))
            if met:
                yield Read(piece, replaced(read.offset, axis, at - span.start)), met

    def narrowed(self, axis: int, span: range) -> Part:
        """Returns a copy that covers only `span` of one axis."""
        return replace(
            self,
            starts=replaced(self.starts, axis, span.start),
            shape=replaced(self.shape, axis, len(span)),
            results=self.results.copy(),
            steps=self.steps.copy(),
            pieces=self.pieces.copy(),
        )

    def loaded(self, read: Read) -> tuple[Source, Offset]:
        """Of a read that is only borders and slices away from a source."""
        while (source := self.steps[read]) is None:
            (read,) = read.operands()
        return source, read.offset


@dataclass(eq=False)
class Pass:
    """Makes a row of each of its targets. It reads only passes of greater depth."""

    shape: Shape
    depth: int
    method: Method = "formula"
    # Whether it fills whole registers with integers that are narrower than the kernel's lanes.
    is_narrow: bool = False
    targets: list[Source | Access] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)

    @property
    def is_pieced(self) -> bool:
        return len(self.parts) > 1


def _moved(offset: Offset, by: Sequence[int]) -> Offset:
    return tuple(map(operator.add, offset, by))
