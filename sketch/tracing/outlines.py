"""A graph as a value that can be compared, with its constants set apart."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sketch.ir import graph
from sketch.ir.graph import Array, Constant, Contraction, Map, Node, Stencil, topological_order
from sketch.ir.loops import nodes_within
from sketch.ir.scalars import has_quick_constant


@dataclass(frozen=True)
class Outline:
    # Its ops and their types, which other lengths and other numbers leave as they are.
    skeleton: Hashable
    # All else but the elements of its constants and of its stencils.
    sizes: Hashable
    # Its stencils, and which of its numbers are equal, since the planner takes those for one.
    rest: Hashable
    # In the order of `nodes`, which has operands first.
    constants: list[Array]
    nodes: list[Node]

    @property
    def form(self) -> Hashable:
        """Equal for graphs that differ in nothing but the elements of their constants."""
        return self.skeleton, self.sizes, self.rest

    @property
    def constant_nodes(self) -> list[Node]:
        return [node for node in self.nodes if isinstance(node.primitive, Constant)]

    @cached_property
    def _all_nodes(self) -> list[Node]:
        """Its nodes, and those of its loops' bodies, in which the constants are in their places."""
        has_loop = any(isinstance(node.primitive, graph.Loop) for node in self.nodes)
        return list(nodes_within(self.nodes)) if has_loop else self.nodes

    @staticmethod
    def of(outputs: Sequence[Node]) -> Outline:
        nodes = topological_order(outputs)
        places = {node: place for place, node in enumerate(nodes)}
        skeleton: list[Hashable] = [places[node] for node in outputs]
        sizes: list[Hashable] = []
        rest: list[Hashable] = []
        constants, firsts = list[Array](), dict[Hashable, int]()
        for node in nodes:
            primitive: Hashable = node.primitive
            operands = [places[operand] for operand in node.operands]
            skeleton.append((type(primitive), node.dtype, node.origin.name, *operands))
            if isinstance(primitive, Constant):
                if (value := primitive.value).size == 1:
                    first = firsts.setdefault((node.dtype, value.tobytes()), len(constants))
                    rest.append(first if value == value else None)
                constants.append(value)
                primitive = None
            elif isinstance(primitive, Stencil):
                rest.append(primitive)
                primitive = None
            elif isinstance(primitive, graph.Loop):
                body = Outline.of([*primitive.body.inputs.values(), *primitive.body.roots])
                skeleton.append((body.skeleton, primitive.sources, len(primitive.body.outputs)))
                rest.append((body.rest, primitive.turns))
                primitive = body.sizes
            sizes.append((primitive, node.shape))
        return Outline(tuple(skeleton), tuple(sizes), tuple(rest), constants, nodes)

    def passable(self) -> set[int]:
        """The constants that a call could pass with no bit of a result changed.

        The order of a sum follows from the plan, and the planner makes use of a constant array,
        of what it can fold, and of the numbers that bound an index.
        """
        nodes, needed = self.constant_nodes, set[Node]()
        if any(map(_turns_on_plan, self._all_nodes)):
            needed = {node for node in nodes if node.size != 1}.union(self._planned_with())
        needed.update(x for x in nodes if x.size == 1 and _value_of(x) != _value_of(x))
        return {place for place, node in enumerate(nodes) if node not in needed}

    def _planned_with(self) -> Iterator[Node]:
        varying: set[Node] = set()
        for node in self._all_nodes:
            is_unknown = isinstance(node.primitive, graph.Input | graph.Control)
            if is_unknown or not varying.isdisjoint(node.operands):
                varying.add(node)
            elif not isinstance(node.primitive, graph.Broadcast):
                yield from node.operands
        gathers = (node for node in self._all_nodes if isinstance(node.primitive, graph.Gather))
        indices = topological_order(x for node in gathers for x in node.operands[1:])
        yield from (node for node in indices if node.dtype.kind != "f")

    def plain_arrays(self) -> set[int]:
        """The constants that are neither numbers nor weights, which are quicker packed."""
        weights = set()
        for node in self._all_nodes:
            if isinstance(node.primitive, Contraction):
                source = node.operands[1]
                while len(source.operands) == 1 and not isinstance(source.primitive, graph.Control):
                    (source,) = source.operands
                weights.add(source)
        nodes = enumerate(self.constant_nodes)
        return {n for n, node in nodes if node.size != 1 and node not in weights}

    def quick_constants(self) -> set[int]:
        """The numbers that stay in the C of a kernel that takes all its others at run time."""
        found = {
            node.operands[-1]
            for node in self._all_nodes
            if isinstance(node.primitive, Map)
            and has_quick_constant(node.primitive.function, node.dtype)
        }
        return {n for n, node in enumerate(self.constant_nodes) if node in found and node.size == 1}

    def inputs_for(self, passed: Sequence[int], first: int) -> tuple[list[int], dict[Node, Node]]:
        """The constants to pass from input `first` on, and a node to replace each that they serve.

        Equal numbers are one input.
        """
        nodes, places, inputs = self.constant_nodes, dict[Hashable, int](), dict[Node, Node]()
        keys = [(x.dtype, _value_of(x).tobytes()) if x.size == 1 else x for x in nodes]
        for place in passed:
            places.setdefault(keys[place], place)
        made: dict[Hashable, Node] = {}
        for index, (key, place) in enumerate(places.items(), first):
            kind = graph.PassedNumber if nodes[place].size == 1 else graph.Input
            made[key] = replace(nodes[place], primitive=kind(index))
        for node, key in zip(nodes, keys, strict=True):
            if (given := made.get(key)) is not None:
                reshaped = replace(node, primitive=graph.Reshape(), operands=(given,))
                inputs[node] = given if given.shape == node.shape else reshaped
        return list(places.values()), inputs


def _value_of(node: Node) -> Array:
    assert isinstance(node.primitive, Constant)
    return node.primitive.value


def _turns_on_plan(node: Node) -> bool:
    """A sum of floats does by its order. So does the speed of any product with packed weights."""
    is_sum = getattr(node.primitive, "combine", "") in ("sum", "product")
    return (is_sum and node.dtype.kind == "f") or isinstance(node.primitive, Contraction)


def same_elements(one: Array, other: Array) -> bool:
    """Bit for bit, of arrays with one type."""
    return one is other or one.tobytes() == other.tobytes()
