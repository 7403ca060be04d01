"""Loops, and the parts of an array that a turn reads and writes. `sketch.loops` records them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sketch.errors import ValidationError
from sketch.ir import graph
from sketch.ir.graph import Graph, Node, Shape, Source
from sketch.ir.loops import graph_from, loop_node, loop_of
from sketch.ir.verify import loop_rules
from sketch.ops.base import function
from sketch.ops.builder import Builder, Value
from sketch.tensor_info import TYPES

__all__: list[str] = []

# A start for each axis. Each None stands for the next of the operands that follow the arrays.
Starts = Sequence[int | None]


@dataclass(frozen=True, eq=False)
class Body:
    """The sketch that a loop repeats, as a graph and in the form that pickles hold."""

    graph: Graph
    description: Mapping[str, Any]


@function(name="loop", takes_list=True)
def repeat(
    b: Builder, operands: Sequence[Value], body: Body, turns: int, sources: Sequence[Source]
) -> Value:
    """A loop, which `loop_result` reads. The body's constants become further operands."""
    given = [each.node for each in operands]
    for holds, rule in loop_rules(graph.Loop(body.graph, turns, tuple(sources)), given):
        if not holds:
            raise ValidationError(rule)
    nodes = graph.topological_order(body.graph.roots)
    constants = [x for x in nodes if isinstance(x.primitive, graph.Constant)]
    inputs = [*body.graph.inputs.values(), *constants]
    closed = graph_from(inputs, list(body.graph.outputs.values()), body.graph.checks)
    same: list[Source] = ["same"] * len(constants)
    node = loop_node(graph.Loop(closed, turns, (*sources, *same)), given + constants, b.origin)
    b.checks += [node] * graph.can_fail(node)
    return Value(node)


@function()
def loop_result(b: Builder, loop: Value, index: int, layout: str | None) -> Value:
    """An output of a loop's body, as of the last turn."""
    output = list(loop_of(loop.node).body.outputs.values())[index]
    return Value(b.node(graph.LoopResult(index), [loop.node], output.shape, output.dtype), layout)


@function(takes_list=True)
def read_part(b: Builder, operands: Sequence[Value], starts: Starts, shape: Sequence[int]) -> Value:
    """The box of the first operand that has this `shape`, and its first corner at `starts`."""
    x, *given = operands
    known, nodes = _corner(b, x.shape, tuple(shape), starts, given)
    if nodes:
        return Value(b.node(graph.ReadPart(known), [x.node, *nodes], shape, x.dtype), x.layout)
    ranges = [range(at or 0, (at or 0) + n) for at, n in zip(known, shape, strict=True)]
    return Value(b.slice(x.node, ranges), x.layout)


@function(takes_list=True)
def write_part(b: Builder, operands: Sequence[Value], starts: Starts) -> Value:
    """The first operand, with the second in place of the box whose first corner is `starts`."""
    x, part, *given = operands
    known, nodes = _corner(b, x.shape, part.shape, starts, given)
    arrays = x.node, b.convert(part, x.dtype)
    return Value(b.node(graph.WritePart(known), [*arrays, *nodes], x.shape, x.dtype), x.layout)


def _corner(
    b: Builder, whole: Shape, part: Shape, starts: Starts, given: Sequence[Value]
) -> tuple[tuple[int | None, ...], list[Node]]:
    """Returns the starts, clamped, and the nodes of those that only a call knows."""
    has_rank = len(whole) == len(part) == len(starts)
    if not has_rank or not all(0 <= m <= n for n, m in zip(whole, part, strict=True)):
        raise ValidationError(
            f"a part of shape {part} with {len(starts)} start(s) does not fit the shape {whole}; "
            "give a start and a length for each axis, and no length greater than the axis's"
        )
    if any(x.shape or x.dtype.kind not in "iu" for x in given):
        raise ValidationError("a start must be a whole number, or an integer tensor with no axes")
    boxes = zip(whole, part, starts, strict=True)
    known = tuple(None if at is None else min(max(at, 0), n - m) for n, m, at in boxes)
    return known, [b.cast(x.node, TYPES["int64"]) for x in given]
