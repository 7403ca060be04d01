"""Finds the nodes that read each other at fixed offsets, which run together as pipelines.

A pipeline grows from *seeds*: a stencil, a Map where shifted slices of one value meet, an
assignment that is read on, or the planes of a tall stack. It takes in the Maps, Pads, Slices and
Concatenates around them, which are its *members*. All the work is then put on *levels*, which run
in order. Within a level, the ordinary nodes run first and the pipelines after them.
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
from sketch.symbolic import max, min

# Slices count as shifts of each other up to this far apart.
_FARTHEST_SHIFT = 32
# A concatenation of more pieces is not taken into a pipeline.
_MOST_PIECES = 9
# Reading so many arrays costs less than writing one and reading it back.
_MOST_REDUCED_ARRAYS = 2
# The most terms in the pipelines of one level. Compile time follows this number.
_MOST_TERMS = 1400
# The terms that a pass counts for, besides its taps.
_PASS_TERMS = 40
# A stencil with more taps is a loop, whose code grows no further.
_UNROLLED_TAPS = 100
# The terms that are set aside for the Maps of one more assignment.
_STEP_TERMS = 150
# The terms that a 3-D assignment counts for, since the planes of only a few steps fit the cache.
_PLANE_TERMS = 300
# A cut among so many Maps of one op would store dozens, so a level may grow to these terms instead.
_UNCUT_MAPS, _MOST_UNCUT_TERMS = 128, 7500


class Arrangement(NamedTuple):
    """The level of every node, and the nodes of each pipeline with operands first."""

    levels: dict[Node, int]
    pipelines: list[list[Node]]


def arrange(
    nodes: Sequence[Node], outputs: Collection[Node], fuse: bool, by_planes: bool
) -> Arrangement:
    """Returns the pipelines among `nodes`, which are in topological order.

    Without `fuse`, a pipeline holds only the nodes of one op. With `by_planes`, assignments and
    tall stacks are seeds too.
    """
    seeds = {node for node in nodes if isinstance(node.primitive, Stencil)}
    planes = set(_planes_of_tall_stacks(nodes) if by_planes else ())
    if fuse:
        seeds.update(_where_shifts_meet(nodes))
    if by_planes:
        seeds.update(planes, _assignments_read_on(nodes))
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
    """Returns the members that follow no seed, and feed a reduction that a pipeline waits for.

    A solver that takes its time step from `abs(u).max()` would otherwise have two pipelines, one
    on each side of that reduction.
    """
    # The nodes that follow from a seed, and those that such members need.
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
    """Yields each group of `spare` Maps that only a reduction reads, and that it should compute.

    That is so if they read just a few arrays that are stored anyway, as the product of a dot does.
    """
    reductions = [node for node in nodes if isinstance(node.primitive, Reduce | Find)]
    consumers = consumers_of(nodes) if reductions else {}

    def is_own(node: Node) -> bool:
        is_map = node in spare and isinstance(node.primitive, Map)
        return is_map and node not in outputs and len(set(consumers[node])) == 1

    def is_stored(node: Node) -> bool:
        return node not in members or node in outputs or not members.issuperset(consumers[node])

    for first in (node.operands[0] for node in reductions if is_own(node.operands[0])):
        read = topological_order([first], lambda x: _at_offsets(x) if is_own(x) else ())
        arrays = [node for node in read if not is_own(node)]
        if len(arrays) <= _MOST_REDUCED_ARRAYS and all(map(is_stored, arrays)):
            yield [node for node in read if is_own(node)]


def _at_offsets(node: Node) -> Iterator[Node]:
    """Yields the operands that `node` reads at fixed offsets from its own position."""
    if isinstance(node.primitive, Map):
        return (operand for operand in node.operands if operand.shape == node.shape)
    return iter(node.operands[: 1 if isinstance(node.primitive, Stencil) else None])


def _is_plain_slice(node: Node) -> bool:
    """Returns whether it is a Slice with step 1 that takes all of any few channels."""
    if not isinstance(node.primitive, Slice) or set(node.primitive.steps) != {1}:
        return False
    return all(
        n == m or n > MOST_CHANNELS for n, m in zip(node.operands[0].shape, node.shape, strict=True)
    )


def _is_nearly_all(part: Node, whole: Node) -> bool:
    """Returns whether `part` is only a little shorter than `whole`, on every axis."""
    pairs = zip(part.shape, whole.shape, strict=True)
    return all(n - m <= min(_FARTHEST_SHIFT, m - 1) for m, n in pairs)


def _where_shifts_meet(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields each Map that brings two slices of one value together, and each slice of a Pad."""
    # For a node, the slice that it has of each value that it is made of.
    slices: dict[Node, dict[Node, Node]] = {}
    for node in nodes:
        if _is_plain_slice(node) and has_long_rows(node):
            (source,) = node.operands
            if isinstance(source.primitive, Pad):
                yield node
            elif _is_nearly_all(node, source):
                slices[node] = {source: node}
        elif isinstance(node.primitive, Map) and not can_fail(node):
            pairs = [pair for x in _at_offsets(node) for pair in slices.get(x, {}).items()]
            found = dict(pairs)
            if any(found[source] is not each for source, each in pairs):
                yield node
            elif found:
                slices[node] = found


def _assignments_read_on(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields each assignment to most of an array that would otherwise be stored in many pieces."""
    read = {x for node in nodes if isinstance(node.primitive, Map) for x in _at_offsets(node)}
    for node in filter(_is_assignment, nodes):
        if node in read or any(map(_is_assignment, node.operands)):
            yield node


def _is_assignment(node: Node) -> bool:
    """Returns whether it joins one large computed piece to narrow rims, as `u[1:-1] = v` does."""
    if not isinstance(node.primitive, Concatenate) or not _fits_rows(node):
        return False
    *rims, main = sorted(node.operands, key=lambda piece: piece.size)
    is_kept = all(isinstance(x.primitive, Slice | Broadcast | Constant) for x in rims)
    is_most = _is_nearly_all(main, node) and 2 * main.size > node.size
    return is_kept and is_most and isinstance(main.primitive, Map | Concatenate)


def _fits_rows(join: Node) -> bool:
    """Returns whether a pass could be split where the pieces of a concatenation meet."""
    assert isinstance(join.primitive, Concatenate)
    is_long = join.shape[join.primitive.axis] > MOST_CHANNELS and has_long_rows(join)
    return is_long and len(join.operands) <= _MOST_PIECES


def _planes_of_tall_stacks(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields Maps that can be computed side by side, and are too many for an ordinary kernel."""
    stacks = [x for x in nodes if is_stack(x) and x.shape[0] > MOST_CHANNELS and has_long_rows(x)]
    if not stacks:
        return
    # Planes that wait for different anchors cannot be computed side by side.
    last_anchors: dict[Node, int] = {}
    for place, node in enumerate(nodes):
        before = max((last_anchors[x] for x in node.operands), default=-1)
        last_anchors[node] = place if isinstance(node.primitive, Anchor) else before
    for stack in stacks:
        planes = (plane for piece in stack.operands if (plane := plane_of(piece)))
        maps = [x for x in planes if isinstance(x.primitive, Map) and not can_fail(x)]
        if len(maps) > MOST_CHANNELS and len({last_anchors[x] for x in maps}) == 1:
            yield from maps


def _grown(nodes: Sequence[Node], seeds: set[Node], fuse: bool) -> set[Node]:
    """Returns the members: the seeds, what follows from them, and what all those are made of."""
    # `able` holds the nodes that a pipeline could compute.
    able, members = set[Node](), set(seeds)
    for node in nodes:
        primitive, follows = node.primitive, True
        if isinstance(primitive, Concatenate):
            # One piece is most of it, or is what an assignment leaves of a value that is `able`.
            is_able = _fits_rows(node) and any(
                _is_nearly_all(x, node) or (isinstance(x.primitive, Slice) and x in able)
                for x in node.operands
            )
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
            if follows and any(
                x in members and _may_join(x, node, fuse) for x in _at_offsets(node)
            ):
                members.add(node)
    for node in reversed(nodes):
        if node in members:
            members.update(x for x in _at_offsets(node) if x in able and _may_join(x, node, fuse))
    return members


def _may_join(operand: Node, node: Node, fuse: bool) -> bool:
    return fuse or operand.origin == node.origin


def _levels(
    nodes: Sequence[Node], members: set[Node], seeds: set[Node], fuse: bool
) -> dict[Node, int]:
    """Returns the level of every node. A level ends where its pipelines would grow too long."""

    def wait(operand: Node, node: Node) -> bool:
        """Returns whether `node` has to be on a later level than its operand."""
        joins = node in members and operand in _at_offsets(node) and _may_join(operand, node, fuse)
        is_weights = isinstance(node.primitive, Stencil) and operand in node.operands[1:]
        return operand in members and (is_weights or not joins)

    levels: dict[Node, int] = {}
    terms: Counter[int] = Counter()
    # What follows a seed runs as soon as it can. The rest runs when it is needed.
    early = set[Node]()
    maps = Counter(node.origin for node in members if isinstance(node.primitive, Map))
    for node in nodes:
        level = max((levels[x] + wait(x, node) for x in node.operands), default=0)
        is_view = isinstance(node.primitive, Pad | Slice)
        if node in members and (node in seeds or not early.isdisjoint(_at_offsets(node))):
            early.add(node)
        if node in members and isinstance(node.primitive, Concatenate):
            # An assignment is finished where it was begun, and is the best place to stop.
            terms[level] += _terms(node)
            if terms[level] > _MOST_TERMS - _STEP_TERMS:
                terms[level] += _MOST_TERMS
        elif node in members and not is_view:
            is_uncut = isinstance(node.primitive, Map) and maps[node.origin] >= _UNCUT_MAPS
            is_uncut = is_uncut and all(x.origin == node.origin for x in _at_offsets(node))
            most = _MOST_UNCUT_TERMS if is_uncut else _MOST_TERMS
            while terms[level] and terms[level] + _terms(node) > most:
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
    """Returns about how many terms `node` adds to a pipeline's C."""
    if isinstance(node.primitive, Stencil):
        each = 12 if node.primitive.combine == "rank" else 3
        return _PASS_TERMS + each * min(node.primitive.taps, _UNROLLED_TAPS)
    if not isinstance(node.primitive, Concatenate):
        return 2
    joins_planes = sum(n > MOST_CHANNELS for n in node.shape[node.primitive.axis + 1 :]) > 1
    return _PLANE_TERMS if joins_planes else _PASS_TERMS


def _sliced(node: Node) -> Node:
    """Returns the value that `node` is nearly all of, or one plane of, or else `node` itself."""
    while isinstance(node.primitive, Slice | Reshape):
        (x,) = node.operands
        if isinstance(node.primitive, Reshape):
            is_part = x.shape == (1, *node.shape)
        else:
            is_part = _is_nearly_all(node, x) or node.shape == (1, *x.shape[1:])
        if not is_part:
            break
        node = x
    return node


def _connected(members: Sequence[Node], levels: dict[Node, int], fuse: bool) -> list[list[Node]]:
    """Returns the members in groups: those of one level that read each other, or one input."""
    # This is a union-find, in which each key leads towards the one that stands for its group.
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
        for x in _at_offsets(node):
            base = x if x in inside else _sliced(x)
            if (x in inside and levels[x] == levels[node]) or (
                fuse and isinstance(base.primitive, Input)
            ):
                leaders[leader(key_of(base, node))] = leader(key_of(node, node))
    groups: dict[Hashable, list[Node]] = {}
    for node in members:
        groups.setdefault(leader(key_of(node, node)), []).append(node)
    return list(groups.values())
