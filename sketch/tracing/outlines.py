"""A graph as a value that can be compared, with its constants set apart."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from sketch.ir.graph import Array, Constant, Node, topological_order


@dataclass(frozen=True)
class Outline:
    # Equal for graphs that differ in nothing but the elements of their constants.
    form: Hashable
    # In the order of `nodes`, which has operands first.
    constants: list[Array]
    nodes: list[Node]

    @property
    def constant_nodes(self) -> list[Node]:
        return [node for node in self.nodes if isinstance(node.primitive, Constant)]

    @staticmethod
    def of(outputs: Sequence[Node]) -> Outline:
        nodes = topological_order(outputs)
        places = {node: place for place, node in enumerate(nodes)}
        rows, constants = [], []
        for node in nodes:
            primitive: Hashable = node.primitive
            if isinstance(primitive, Constant):
                constants.append(primitive.value)
                primitive = None
            operands = [places[operand] for operand in node.operands]
            rows.append((primitive, node.shape, node.dtype, node.origin.name, *operands))
        return Outline((*rows, *[places[node] for node in outputs]), constants, nodes)


def same_elements(one: Array, other: Array) -> bool:
    """Bit for bit, of arrays with one shape and type."""
    return one is other or one.tobytes() == other.tobytes()
