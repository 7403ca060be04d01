"""Finds the nodes that read each other at fixed offsets, which run together as pipelines.

A pipeline grows from a stencil, from where shifted slices of one value meet, or from the planes of
a tall stack. Work is put on levels: a level's other nodes run first, and then its pipelines.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from sketch.ir.graph import (
    Anchor,
    Broadcast,
    Concatenate,
    Constant,
    Find,
    Input,
    Map,
    Node,
    Pad,
    Reduce,
    Reshape,
    Slice,
    Stencil,
    can_fail,
    topological_order,
)
from sketch.plan.channels import MOST_CHANNELS
from sketch.plan.fusion import consumers_of
from sketch.plan.planes import is_stack, plane_of
from sketch.plan.simplify import has_long_rows

# Slices count as shifts of each other up to this far apart.
_FARTHEST_SHIFT = 32
_MOST_PIECES = 9
# Reading so many arrays costs less than writing one and reading it back.
_MOST_REDUCED_ARRAYS = 2
# Compile time follows a pipeline's terms. A pass over rows is worth some, beside its taps.
_MOST_TERMS, _PASS_TERMS, _UNROLLED_TAPS = 1400, 40, 100
# Room for the Maps of one more assignment. Few steps' planes fit in the cache at once.
_STEP_TERMS, _PLANE_TERMS = 150, 300


class Arrangement(NamedTuple):
    levels: dict[Node, int]
    # The nodes of each, operands first.
    pipelines: list[list[Node]]


def arrange(
    nodes: Sequence[Node], outputs: Collection[Node], fuse: bool, by_planes: bool
) -> Arrangement:
    """`nodes` are in topological order."""
    seeds = {node for node in nodes if isinstance(node.primitive, Stencil)}
    planes = set(_planes_of_tall_stacks(nodes) if by_planes else ())
    seeds.update(planes, _where_shifts_meet(nodes) if fuse else ())
    seeds.update(_assignments_read_on(nodes) if by_planes else ())
    if not seeds:
        return Arrangement({}, [])
    members = _grown(nodes, seeds, fuse)
    members -= _ahead_of_reductions(nodes, members, seeds)
    while True:
        levels = _levels(nodes, members, seeds, fuse)
        groups = _connected([node for node in nodes if node in members], levels, fuse)
        # Maps alone are an ordinary kernel's work, and so are shifted slices of an array.
        idle = [
            group
            for group in groups
            if seeds.isdisjoint(group)
            or (planes.isdisjoint(group) and all(isinstance(x.primitive, Map) for x in group))
        ]
        idle = idle or list(_only_reduced(nodes, outputs, members - seeds, members))
        if not idle:
            return Arrangement(levels, groups)
        members.difference_update(*idle)


def _ahead_of_reductions(nodes: Sequence[Node], members: set[Node], seeds: set[Node]) -> set[Node]:
    """Returns the Maps that read no neighbour, and feed a reduction that the pipeline waits for.

    A time step that follows from the fastest wave would otherwise cut its pipeline in two.
    """
    late, awaited = set(seeds), set[Node]()
    for node in nodes:
        if not late.isdisjoint(node.operands):
            late.add(node)
    for node in reversed(nodes):
        if node in awaited or (node in members and node in late):
            awaited.update(node.operands)
    reductions = (x for x in awaited - late if isinstance(x.primitive, Reduce | Find))
    return members.intersection(topological_order(reductions))


def _only_reduced(
    nodes: Sequence[Node], outputs: Collection[Node], spare: Collection[Node], members: set[Node]
) -> Iterator[list[Node]]:
    """Yields the Maps that a reduction could compute from what is stored anyway, as a dot does."""
    reductions = [node for node in nodes if isinstance(node.primitive, Reduce | Find)]
    consumers = consumers_of(nodes) if reductions else {}

    def is_own(node: Node) -> bool:
        is_map = node in spare and isinstance(node.primitive, Map)
        return is_map and node not in outputs and len(set(consumers[node])) == 1

    def is_stored(node: Node) -> bool:
        return node not in members or node in outputs or not members.issuperset(consumers[node])

    for first in (node.operands[0] for node in reductions if is_own(node.operands[0])):
        read = topological_order([first], lambda x: in_rows(x) if is_own(x) else ())
        arrays = [node for node in read if not is_own(node)]
        if len(arrays) <= _MOST_REDUCED_ARRAYS and all(map(is_stored, arrays)):
            yield [node for node in read if is_own(node)]


def in_rows(node: Node) -> Iterator[Node]:
    """The operands that `node` reads at fixed offsets from its own position."""
    if isinstance(node.primitive, Map):
        return (operand for operand in node.operands if operand.shape == node.shape)
    return iter(node.operands[: 1 if isinstance(node.primitive, Stencil) else None])


def _is_plain_slice(node: Node) -> bool:
    """Whether it has step 1, and takes all the channels."""
    if not isinstance(node.primitive, Slice) or set(node.primitive.steps) != {1}:
        return False
    return all(
        n == m or n > MOST_CHANNELS for n, m in zip(node.operands[0].shape, node.shape, strict=True)
    )


def _is_nearly(part: Node, whole: Node) -> bool:
    pairs = zip(part.shape, whole.shape, strict=True)
    return all(n - m <= min(_FARTHEST_SHIFT, m - 1) for m, n in pairs)


def _is_kept(piece: Node, able: Collection[Node]) -> bool:
    """Returns whether it is what an assignment leaves of a value that a pipeline could make."""
    return isinstance(piece.primitive, Slice) and piece in able


def _where_shifts_meet(nodes: Sequence[Node]) -> Iterator[Node]:
    # For a node, a slice of each value that it is made of.
    slices: dict[Node, dict[Node, Node]] = {}
    for node in nodes:
        if _is_plain_slice(node) and has_long_rows(node):
            (source,) = node.operands
            if isinstance(source.primitive, Pad):
                yield node
            elif _is_nearly(node, source):
                slices[node] = {source: node}
        elif isinstance(node.primitive, Map) and not can_fail(node):
            pairs = [pair for x in in_rows(node) for pair in slices.get(x, {}).items()]
            found = dict(pairs)
            if any(found[source] is not each for source, each in pairs):
                yield node
            elif found:
                slices[node] = found


def _assignments_read_on(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields each assignment to most of an array that would otherwise be stored in many pieces."""
    read = {x for node in nodes if isinstance(node.primitive, Map) for x in in_rows(node)}
    for node in filter(_is_assignment, nodes):
        if node in read or any(map(_is_assignment, node.operands)):
            yield node


def _is_assignment(node: Node) -> bool:
    if not isinstance(node.primitive, Concatenate) or not _fits_rows(node):
        return False
    *rims, main = sorted(node.operands, key=lambda piece: piece.size)
    is_kept = all(isinstance(x.primitive, Slice | Broadcast | Constant) for x in rims)
    is_most = _is_nearly(main, node) and 2 * main.size > node.size
    return is_kept and is_most and isinstance(main.primitive, Map | Concatenate)


def _fits_rows(join: Node) -> bool:
    """Returns whether a pass could be split where the pieces of a concatenation meet."""
    assert isinstance(join.primitive, Concatenate)
    is_long = join.shape[join.primitive.axis] > MOST_CHANNELS and has_long_rows(join)
    return is_long and len(join.operands) <= _MOST_PIECES


def _planes_of_tall_stacks(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields Maps that can be computed side by side, and are too many for an ordinary kernel."""
    stacks = [x for x in nodes if is_stack(x) and x.shape[0] > MOST_CHANNELS and has_long_rows(x)]
    last_anchors: dict[Node, int] = {}
    for place, node in enumerate(nodes if stacks else ()):
        before = max((last_anchors[x] for x in node.operands), default=-1)
        last_anchors[node] = place if isinstance(node.primitive, Anchor) else before
    for stack in stacks:
        planes = (plane for piece in stack.operands if (plane := plane_of(piece)))
        maps = [x for x in planes if isinstance(x.primitive, Map) and not can_fail(x)]
        if len(maps) > MOST_CHANNELS and len({last_anchors[x] for x in maps}) == 1:
            yield from maps


def _grown(nodes: Sequence[Node], seeds: set[Node], fuse: bool) -> set[Node]:
    """The seeds, what follows from them, and what all those are made of."""
    able, members = set[Node](), set(seeds)
    for node in nodes:
        primitive, follows = node.primitive, True
        if isinstance(primitive, Concatenate):
            is_able = _fits_rows(node)
            is_able &= any(_is_nearly(x, node) or _is_kept(x, able) for x in node.operands)
        elif isinstance(primitive, Slice):
            is_able = _is_plain_slice(node) and node.operands[0] in able
        elif isinstance(primitive, Pad):
            is_able, follows = True, node.operands[0].shape[primitive.axis] > MOST_CHANNELS
        else:
            is_able = (
                isinstance(primitive, Map | Stencil) and not can_fail(node) and bool(node.shape)
            )
        if is_able:
            able.add(node)
            if follows and any(x in members and _may_join(x, node, fuse) for x in in_rows(node)):
                members.add(node)
    for node in reversed(nodes):
        if node in members:
            members.update(x for x in in_rows(node) if x in able and _may_join(x, node, fuse))
    return members


def _may_join(operand: Node, node: Node, fuse: bool) -> bool:
    return fuse or operand.origin == node.origin


def _levels(
    nodes: Sequence[Node], members: set[Node], seeds: set[Node], fuse: bool
) -> dict[Node, int]:
    def wait(operand: Node, node: Node) -> bool:
        """Whether `node` has to be on a later level."""
        joins = node in members and operand in in_rows(node) and _may_join(operand, node, fuse)
        is_weights = isinstance(node.primitive, Stencil) and operand in node.operands[1:]
        return operand in members and (is_weights or not joins)

    levels: dict[Node, int] = {}
    terms: Counter[int] = Counter()
    # What follows a seed runs as soon as it can. The rest runs when it is needed.
    early = set[Node]()
    for node in nodes:
        level = max((levels[x] + wait(x, node) for x in node.operands), default=0)
        is_view = isinstance(node.primitive, Pad | Slice)
        if node in members and (node in seeds or not early.isdisjoint(in_rows(node))):
            early.add(node)
        if node in members and isinstance(node.primitive, Concatenate):
            # An assignment is finished where it was begun, and is the best place to stop.
            terms[level] += _terms(node)
            terms[level] += _MOST_TERMS * (terms[level] > _MOST_TERMS - _STEP_TERMS)
        elif node in members and not is_view:
            while terms[level] and terms[level] + _terms(node) > _MOST_TERMS:
                level += 1
            terms[level] += _terms(node)
        levels[node] = level
    consumers, last = consumers_of(nodes), 1 + max((levels[x] for x in members), default=-1)
    for node in reversed(nodes):
        if consumers[node] and (node not in early or isinstance(node.primitive, Pad | Slice)):
            levels[node] = min(levels[each] - wait(node, each) for each in consumers[node])
        elif node not in members:
            levels[node] = last
    return levels


def _terms(node: Node) -> int:
    if isinstance(node.primitive, Stencil):
        each = 12 if node.primitive.combine == "rank" else 3
        return _PASS_TERMS + each * min(node.primitive.taps, _UNROLLED_TAPS)
    if not isinstance(node.primitive, Concatenate):
        return 2
    joins_planes = sum(n > MOST_CHANNELS for n in node.shape[node.primitive.axis + 1 :]) > 1
    return _PLANE_TERMS if joins_planes else _PASS_TERMS


def _sliced(node: Node) -> Node:
    """Returns the value of which it is nearly all, or one plane, or else itself."""
    while isinstance(node.primitive, Slice | Reshape):
        (x,) = node.operands
        if isinstance(node.primitive, Reshape):
            is_part = x.shape == (1, *node.shape)
        else:
            is_part = _is_nearly(node, x) or node.shape == (1, *x.shape[1:])
        if not is_part:
            break
        node = x
    return node


def _connected(members: Sequence[Node], levels: dict[Node, int], fuse: bool) -> list[list[Node]]:
    """Those of a level that read each other, or the same input."""
    leaders: dict[Hashable, Hashable] = {}

    def key_of(node: Node, reader: Node) -> Hashable:
        return node, levels[reader], len(reader.shape)

    def leader(key: Hashable) -> Hashable:
        while (above := leaders.setdefault(key, key)) != key:
            leaders[key] = leaders[above]
            key = above
        return key

    inside = set(members)
    for node in members:
        for x in in_rows(node):
            base = x if x in inside else _sliced(x)
            if (x in inside and levels[x] == levels[node]) or (
                fuse and isinstance(base.primitive, Input)
            ):
                leaders[leader(key_of(base, node))] = leader(key_of(node, node))
    groups: dict[Hashable, list[Node]] = {}
    for node in members:
        groups.setdefault(leader(key_of(node, node)), []).append(node)
    return list(groups.values())
