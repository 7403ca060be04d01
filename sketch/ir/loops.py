"""Builds the nodes of loops, and looks inside them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from sketch.ir.graph import (
    Graph,
    Input,
    Loop,
    LoopResult,
    Node,
    Origin,
    rebuilt,
    topological_order,
)


def graph_from(inputs: Sequence[Node], outputs: Sequence[Node], checks: Iterable[Node]) -> Graph:
    """Returns the graph between these nodes. Each of `inputs` is replaced by an `Input`."""
    numbered = [Node(Input(at), (), x.shape, x.dtype) for at, x in enumerate(inputs)]
    named = {f"output{at}": x for at, x in enumerate(outputs)}
    return Graph({}, named, tuple(dict.fromkeys(checks))).with_inputs(
        {f"input{at}": x for at, x in enumerate(numbered)}, dict(zip(inputs, numbered, strict=True))
    )


def loop_node(loop: Loop, operands: Iterable[Node], origin: Origin) -> Node:
    """Returns the node that runs `loop`. Its shape and type mean nothing."""
    return Node(loop, tuple(operands), (), np.dtype(bool), origin)


def loop_of(node: Node) -> Loop:
    """Returns the primitive of a node that is known to be a loop."""
    assert isinstance(node.primitive, Loop)
    return node.primitive


def with_body(node: Node, body: Graph) -> Node:
    """Returns a loop's node with another body."""
    return replace(node, primitive=replace(loop_of(node), body=body))


def results_of(node: Node) -> list[Node]:
    """Returns a new `LoopResult` for each output of a loop's body."""
    outputs = enumerate(loop_of(node).body.outputs.values())
    return [Node(LoopResult(at), (node,), x.shape, x.dtype, node.origin) for at, x in outputs]


def nodes_within(roots: Iterable[Node]) -> Iterator[Node]:
    """Yields every node that `roots` need, with those of a loop's body ahead of the loop.

    In a body, the operand of each "same" input stands in its place.
    """
    seen: set[Node] = set()

    def visit(roots: Iterable[Node]) -> Iterator[Node]:
        for node in topological_order(roots, lambda x: () if x in seen else x.operands):
            if node in seen:
                continue
            seen.add(node)
            if isinstance(loop := node.primitive, Loop):
                given = zip(loop.body.inputs.values(), node.operands, loop.sources, strict=True)
                same = {x: operand for x, operand, source in given if source == "same"}
                yield from visit(rebuilt(loop.body.roots, stand_in=same.get))
            yield node

    return visit(roots)
