"""What both targets ask of a pipeline's nodes: where each reads, and how to replace some."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sketch.ir.graph import Node, Slice, Stencil, topological_order
from sketch.ir.stages import Access, Number, Pipeline

# How far one position lies from another, on each axis.
Offset = tuple[int, ...]
Leaves = dict[Node, Access | Number]
Rewrite = Callable[[Node, Node], Node]


def added(a: Sequence[Any], b: Sequence[Any]) -> tuple[Any, ...]:
    """Returns the sum of two offsets, which may hold `Index` expressions."""
    return tuple(map(operator.add, a, b))


def shifted(offset: Sequence[int], axis: int | None, by: int) -> Offset:
    """Returns `offset` moved along one axis, or unmoved if `axis` is None."""
    return tuple(at + by if each == axis else at for each, at in enumerate(offset))


def operands_at(node: Node, offset: tuple[Any, ...]) -> list[tuple[Node, tuple[Any, ...]]]:
    """Returns each operand that a Map, Slice or Stencil reads for its element at `offset`.

    Each comes with the offset at which it is read. A Stencil reads its operand once for each tap,
    in the order of the taps. Both targets go from a pipeline's results back with this, and so
    learn at how many offsets a value is needed before they choose whether to store it.
    """
    if isinstance(node.primitive, Slice):
        return [(node.operands[0], added(offset, node.primitive.starts))]
    if isinstance(node.primitive, Stencil):
        taps = np.argwhere(node.primitive.footprint).tolist()
        return [(node.operands[0], added(offset, tap)) for tap in taps]
    return [(operand, offset) for operand in node.operands]


def rewritten(pipeline: Pipeline, rewrite: Rewrite, leaves: Leaves) -> Pipeline:
    """Returns the pipeline with each node replaced, operands first.

    `rewrite` is given a node, and then the same node with its operands already replaced. It returns
    the replacement. `leaves` are those of the new pipeline, and `rewrite` may add to them.
    """
    new = {leaf: leaf for leaf in pipeline.leaves}
    for node in pipeline.nodes:
        new[node] = rewrite(node, node.with_operands(tuple(new[x] for x in node.operands)))
    results = {new[node]: store for node, store in pipeline.results.items()}
    nodes = tuple(node for node in topological_order(results) if node.operands)
    return replace(pipeline, nodes=nodes, leaves=leaves, results=results)
