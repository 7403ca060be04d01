"""Rough counts of work, in vector instructions times lanes, by which loops are rearranged."""

import math
from collections.abc import Iterable

from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ir.scalars import SCALARS

# Of loading or storing an element.
ACCESS = 4
# Of a few steps on an element that cannot share a vector with others.
_ONE_BY_ONE = 32
# This much takes about as long as compiling a loop's body again.
COMPILING = 1 << 31


def work_of(nodes: Iterable[Node]) -> int:
    return sum(map(_own_work, nodes))


def _own_work(node: Node) -> int:
    match node.primitive:
        case graph.Map(function):
            return SCALARS[function].cost * node.size
        case graph.Loop(body, turns):
            stores = ACCESS * sum(x.size for x in body.outputs.values())
            return turns * (work_of(graph.topological_order(body.roots)) + stores)
        case graph.Contraction(axes=axes):
            depth = math.prod(node.operands[1].shape[-len(axes) - 1 :])
            return node.size * (depth + ACCESS)
        case graph.Stencil(taps=taps):
            return node.size * (taps + ACCESS)
        case graph.Interpolate(axes, order):
            return ACCESS * node.size * int(1 + (order + 1) ** len(axes))
        case graph.Label(neighbours=neighbours) | graph.Flood(neighbours=neighbours):
            return ACCESS * node.size * (2 + len(neighbours))
        case graph.Distance(axes):
            return _ONE_BY_ONE * node.size * len(axes)
        case graph.Select() | graph.Scatter():
            return ACCESS * node.size + _ONE_BY_ONE * node.operands[0].size
        case graph.WritePart():
            return ACCESS * node.operands[1].size
        case graph.Gather() | graph.ReadPart():
            return ACCESS * node.size
        case graph.Pad() | graph.Concatenate():
            return node.size
    is_anchor = isinstance(node.primitive, graph.Anchor)
    return ACCESS * (node.size + node.operands[0].size) if is_anchor else 0
