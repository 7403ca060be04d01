"""Takes an array that is stacked from a few planes apart, so that each is a value of its own.

A state of shape (3, ny, nx) is then computed in one pass, and a stack that only Maps read is never
stored. What still needs the whole array reads a stack of the new planes.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sketch.ir import graph
from sketch.ir.graph import Concatenate, Map, Node, Pad, Reduce, Reshape, Slice, Take
from sketch.ops.builder import Builder
from sketch.plan.simplify import has_long_rows
from sketch.symbolic import max, range_of

# The most planes in a stack. Each has its own copy of every formula, to be planned and compiled.
_MOST_PLANES = 27
# The most nodes that all the planes together may have.
_MOST_NODES = 3000


def plane_by_plane(outputs: Sequence[Node]) -> Sequence[Node]:
    """Returns the outputs, computed plane by plane where that pays. It runs before `simplify`."""
    split = _around_stacks(graph.topological_order(outputs))

    def rewrite(old: Node, node: Node) -> Node:
        if old not in split:
            return node
        b, shape = Builder(node.origin), (1, *node.shape[1:])
        return b.concatenate([b.node(Reshape(), [x], shape) for x in _planes(b, node)], 0)

    return graph.rebuilt(outputs, rewrite) if split else outputs


def is_stack(node: Node) -> bool:
    """Returns whether it joins single planes along its first axis."""
    is_join = node.primitive == Concatenate(0) and len(node.operands) == node.shape[0]
    return is_join and len(node.shape) > 1 and node.shape[0] <= _MOST_PLANES


def plane_of(piece: Node) -> Node | None:
    """Returns the plane that a piece of a stack is, if it only gives that a first axis."""
    is_raised = isinstance(piece.primitive, Reshape) and piece.operands[0].shape == piece.shape[1:]
    return piece.operands[0] if is_raised else None


def _around_stacks(nodes: Sequence[Node]) -> set[Node]:
    """Returns the nodes to take apart.

    They are the stacks of computed planes that some node could read plane by plane, and all the
    nodes that can be split and are connected to those.
    """
    stacks = [x for x in nodes if is_stack(x) and any(map(_is_computed_plane, x.operands))]
    if not stacks:
        return set()
    able = {node for node in nodes if _can_split(node)}
    read = {x for node in able for x in node.operands}
    links: dict[Node, list[Node]] = defaultdict(list)
    for node in able:
        for x in node.operands:
            if len(x.shape) == len(node.shape) and x.size > x.shape[0] > 1:
                links[node].append(x)
                links[x].append(node)
    roots = [x for x in stacks if x in read and has_long_rows(x)]
    found = able.intersection(graph.topological_order(roots, links.__getitem__))
    return found if sum(node.shape[0] for node in found) <= _MOST_NODES else set()


def _is_computed_plane(piece: Node) -> bool:
    """Returns whether a piece of a stack is a plane that a pipeline could compute."""
    if _is_joined_plane(piece):
        return any(map(_is_computed_plane, piece.operands))
    plane = plane_of(piece)
    return plane is not None and isinstance(plane.primitive, Map | Slice | Concatenate)


def _is_joined_plane(piece: Node) -> bool:
    """Returns whether it is what an assignment to part of one plane leaves of that plane."""
    is_join = isinstance(piece.primitive, Concatenate) and piece.primitive.axis > 0
    return is_join and piece.shape[0] == 1


def _can_split(node: Node) -> bool:
    """Returns whether each plane of `node` can be computed from planes of its operands."""
    lengths = [x.shape[0] for x in (node, *node.operands) if len(x.shape) == len(node.shape) > 1]
    if (
        not lengths
        or max(lengths) > _MOST_PLANES
        or not all(x.size for x in (node, *node.operands))
    ):
        return False
    match node.primitive:
        case Map():
            return not graph.can_fail(node)
        case Pad(axis=axis):
            return axis != 0
        case Take(axis):
            return axis == 0
        case Reduce(axes=axes):
            # float16 is summed in a wider type.
            return axes == (0,) and node.dtype.char != "e"
    return isinstance(node.primitive, Slice | Concatenate)


def _planes(b: Builder, node: Node) -> list[Node]:
    """Returns the planes of `node`, each made of its operands' planes."""
    first, shape, count = node.operands[0], node.shape[1:], node.shape[0]

    def plane(x: Node, index: int) -> Node:
        if len(x.shape) < len(node.shape):
            return x
        index %= x.shape[0]
        part = b.slice(x, [range_of(index, index + 1), *map(range_of, x.shape[1:])])
        if isinstance(part.primitive, Concatenate) and _is_joined_plane(part):
            return b.concatenate(
                [plane(each, 0) for each in part.operands], part.primitive.axis - 1
            )
        return b.node(Reshape(), [part], x.shape[1:])

    primitive = node.primitive
    match primitive:
        case Concatenate(0):
            return [plane(x, index) for x in node.operands for index in range(x.shape[0])]
        case Take(_, indices):
            return [plane(first, index) for index in indices]
        case Reduce(combine):
            terms = [plane(first, index) for index in range(first.shape[0])]
            return [functools.reduce(functools.partial(b.map, graph.COMBINING[combine]), terms)]
        case Slice(starts, steps):
            inner = Slice(starts[1:], steps[1:])
            taken = (starts[0] + i * steps[0] for i in range(count))
            return [b.node(inner, [plane(first, index)], shape) for index in taken]
        case Pad() | Concatenate():
            primitive = replace(primitive, axis=primitive.axis - 1)
    operands = ([plane(x, index) for x in node.operands] for index in range(count))
    return [b.node(primitive, each, shape, node.dtype) for each in operands]
