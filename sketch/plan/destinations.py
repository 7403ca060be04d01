"""Marks the values that have to be written to a given place.

Those are the outputs, the pieces of a concatenation, and the operands that an index map cannot
address as they lie. Each gets a `copy` node. That is an ordinary Map, so it joins the stage that
computes its operand, and costs nothing more than the store.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from sketch.ir import graph
from sketch.ir.graph import Anchor, Concatenate, Elementwise, Map, Node, Origin, Reshape, Transpose
from sketch.ir.reshaping import runs
from sketch.plan.channels import joins_channels

COPY = Map("copy")


class Destinations(NamedTuple):
    """A graph with its copies, which `add_copies` returns."""

    # The node that writes each output, or None for an output with no elements.
    outputs: tuple[Node | None, ...]
    # Copies that must lie in row-major order.
    row_major: frozenset[Node]
    # The node of the given graph that each rebuilt node stands for.
    originals: dict[Node, Node]


def add_copies(
    outputs: Sequence[Node], blocked: Collection[Node], stored: Collection[Node], fuse: bool
) -> Destinations:
    """Returns the graph with a copy ahead of each place that must be written.

    `blocked` are the index maps and gathers whose first operand needs a row-major buffer. `stored`
    are the nodes that the planner has decided to store. They are written in their own order, and
    never through a transpose.
    """
    originals: dict[Node, Node] = {}
    rebuilt: dict[Node, Node] = {}
    row_major: set[Node] = set()
    placed: set[Node] = set()

    def written(node: Node, origin: Origin, kinds: Sequence[type]) -> Node:
        """Returns `node` with a copy, which goes ahead of any last index maps of `kinds`.

        Its producer then stores through those maps. They are met in the order of `kinds`.
        """
        views, base = [], node
        for kind in kinds:
            if isinstance(base.primitive, kind) and (fuse or finishes_op(base)):
                views.append(base)
                (base,) = base.operands
        if isinstance(base.primitive, Concatenate) and base not in placed:
            placed.add(base)
            return node
        is_transposed = originals.get(base) in stored and Transpose in [
            type(v.primitive) for v in views
        ]
        is_computed = isinstance(base.primitive, Elementwise | Anchor) and base.primitive != COPY
        if is_transposed or not is_computed:
            return _copy(node, node.origin if node.operands else origin)
        node = _copy(base, base.origin)
        for view in reversed(views):
            node = replace(view, operands=(node,))
        return node

    for node in graph.topological_order(outputs):
        operands = tuple([rebuilt[operand] for operand in node.operands])
        if node in blocked:
            first = operands[0]
            origin = (first if first.operands else node).origin
            is_direct = fuse and _keeps_rows_of_product(first)
            copy = written(first, origin, [Transpose]) if is_direct else _copy(first, origin)
            operands = (copy, *operands[1:])
            row_major.add(operands[0])
        if _lacks_stored_table(node):
            operands = (*operands[:-1], _copy(operands[-1], node.origin))
            row_major.add(operands[-1])
        if isinstance(node.primitive, Concatenate):
            operands = tuple(
                written(piece, node.origin, _ways_into(node, piece))
                if fuse
                else _copy(piece, node.origin)
                for piece in operands
            )
        rebuilt[node] = node.with_operands(operands)
        originals[rebuilt[node]] = node
    roots = tuple(
        written(rebuilt[node], node.origin, [Reshape, Transpose]) if node.size else None
        for node in outputs
    )
    return Destinations(roots, frozenset(row_major), originals)


def _keeps_rows_of_product(node: Node) -> bool:
    """Returns whether the node transposes a matrix product's result, but not its last axis."""
    if not isinstance(node.primitive, Transpose):
        return False
    product, last = node.operands[0].primitive, len(node.shape) - 1
    is_product = isinstance(product, graph.Contraction) and product.channel_axis == last
    return is_product and node.primitive.permutation[-1] == last


def _ways_into(join: Node, piece: Node) -> list[type]:
    """Returns the kinds of index map through which a piece can be stored in a concatenation.

    Strides can undo a reshape that only adds or drops axes of length 1. Channels that are
    interleaved as they are stored must all keep one shape, so they allow no reshape.
    """
    is_reshape = isinstance(piece.primitive, Reshape) and not joins_channels(join)
    if is_reshape and all(
        len(r.before) == len(r.after) == 1 for r in runs(piece.operands[0].shape, piece.shape)
    ):
        return [Reshape, Transpose]
    return [Transpose]


def finishes_op(node: Node) -> bool:
    """Returns whether `node` only rearranges what its own op has computed."""
    return isinstance(node.primitive, graph.IndexMap) and node.origin == node.operands[0].origin


def _lacks_stored_table(node: Node) -> bool:
    """Returns whether it is an anchor whose table does not lie row-major in memory yet."""
    if not graph.has_table(node.primitive):
        return False
    if isinstance(table := node.operands[-1].primitive, graph.Constant):
        return not table.value.flags.c_contiguous
    return not isinstance(table, graph.Input)


def _copy(node: Node, origin: Origin) -> Node:
    return Node(COPY, (node,), node.shape, node.dtype, origin)
