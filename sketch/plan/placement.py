"""Gives each stored value its buffer, for stages and pipelines alike.

Where the intermediate buffers lie in the arena is settled later, by `arena.py`.
"""

from dataclasses import replace

from sketch.ir.graph import Constant, Input, Node
from sketch.ir.stages import Access, Buffer
from sketch.ir.view import Order, View


class Placement(dict[Node, Access]):
    """Maps each node that lies in memory to the access that covers all of it."""

    def place(self, node: Node, order: Order | None = None, into: Buffer | None = None) -> Access:
        """Returns where `node` lies, after giving it a place if it has none.

        A new place is dense, with its axes in `order` or else row-major. It is in the buffer
        `into` if one is given, and otherwise in a buffer of the node's own.
        """
        if node not in self:
            buffer = into or _own_buffer(node, order)
            self[node] = Access(buffer, View.dense(node.shape, order), node.dtype)
        return self[node]


def _own_buffer(node: Node, order: Order | None) -> Buffer:
    match node.primitive:
        case Input():
            return Buffer.of_input(node)
        case Constant(value):
            lying = value.transpose(order) if order else value
            return replace(Buffer.holding(lying), shape=node.shape, order=order)
    return Buffer.dense("arena", node.shape, node.dtype, order)
