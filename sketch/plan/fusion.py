"""Decides which nodes are computed together, as one stage.

Each anchor starts a group. A Map joins the last group that it depends on, if it reads that group's
values position by position. Groups run in the order that they were started, so there can be no
cycle. A node in no group is inlined: each group that needs it computes it again.

Fusion weighs no costs. It stores what `storing.py` has chosen, and keeps to a few hard limits.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Anchor, Elementwise, Find, Gather, Map, Node, Reduce, Shape, Window
from sketch.plan import reasons
from sketch.plan.destinations import COPY, finishes_op
from sketch.symbolic import max

# Compile time grows faster than a function's length, so long formulas are cut.
MOST_TERMS = 256
_MOST_SIBLINGS = 8
# Past this many large arrays at once, they push each other out of the cache.
MOST_STREAMS = 12
_STREAM_BYTES = 64 * 1024
# The functions that dequantizing is made of, and how many of them are left to the consumers.
_DEQUANTIZING = {
    Map(name) for name in ("cast", "reinterpret", "bitwise_xor", "subtract", "multiply")
}
_MOST_DEQUANTIZING = 12
# A stored value joins the stage of the outputs if it shares this many nodes with them.
_SHARED_NODES = 8

TOO_LONG = f"the formula would be longer than {MOST_TERMS} terms"
TOO_WIDE = f"the formula would read more than {MOST_STREAMS} large arrays at once"


@dataclass(eq=False)
class Group:
    """The nodes that become one stage: its anchors, and the Maps of its epilogue."""

    index: int
    shape: Shape
    anchors: list[Node] = field(default_factory=list)
    members: list[Node] = field(default_factory=list)
    # The numbers of terms in its prologue and in its epilogue, and the large arrays that it loads.
    terms_before: int = 0
    terms: int = 0
    streams: frozenset[Node] = frozenset()
    # Why its result is stored, if fusion could have gone on.
    reason: str = ""


class _Work(NamedTuple):
    """What it takes to compute a node: a number of terms, and some arrays to load."""

    terms: int
    streams: frozenset[Node] = frozenset()


def _count_large(arrays: frozenset[Node]) -> int:
    """Returns how many of the arrays are large, or 0 if there are too few for that to matter."""
    return sum(x.nbytes >= _STREAM_BYTES for x in arrays) if len(arrays) >= MOST_STREAMS else 0


def consumers_of(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """Returns the nodes that read each of `nodes`, once for each operand that they read it as."""
    consumers: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for operand in node.operands:
            consumers[operand].append(node)
    return consumers


def multiplies_floats(anchor: Anchor, dtype: graph.DType) -> bool:
    """Returns whether an anchor multiplies floats, which could overflow in another order."""
    return anchor.combine == "product" and dtype.kind == "f"


def group_nodes(nodes: Sequence[Node], stored: Mapping[Node, str], fuse: bool) -> list[Group]:
    """Returns the groups that compute `nodes`, which are in topological order.

    `stored` has the nodes that must be stored and not inlined, each with its reason.
    """
    grouper = _Grouper(nodes, stored, fuse)
    for node in nodes:
        grouper.visit(node)
    for group in grouper.groups if fuse else ():
        grouper.leave_dequantizing_to_consumers(group)
    return grouper.groups


def _key_of_copies(node: Node, cone: Iterable[Node]) -> Hashable:
    """Returns a key that is equal for values that one stage can store: of one shape and lanes."""
    return node.shape, any(each.dtype.itemsize == 8 for each in cone)


class _Grouper:
    def __init__(self, nodes: Sequence[Node], stored: Mapping[Node, str], fuse: bool) -> None:
        self.groups: list[Group] = []
        self._fuse = fuse
        self._consumers = consumers_of(nodes)
        self._stored = stored
        self._group_of: dict[Node, Group] = {}
        # The index of the last group that must have run before a node can be read.
        self._level: dict[Node, int] = {}
        # What computing an inlined node takes. An index map stands for all that is behind it, since
        # each path through index maps computes those nodes again.
        self._cone: dict[Node, dict[Node, _Work]] = {}
        # The latest group for each key, which later nodes of that key may join.
        self._open: dict[Hashable, Group] = {}
        # For each node behind a copy to an output, the last group that makes such a copy.
        self._copied: dict[Node, Group] = {}

    def visit(self, node: Node) -> None:
        """Puts a node into a group, or leaves it to be inlined. Its operands have been visited."""
        level = self._level[node] = max([-1, *map(self._level.__getitem__, node.operands)])
        if not node.operands or isinstance(node.primitive, graph.Concatenate):
            return
        cone = self._cone_of(node)
        streams = frozenset().union(*[w.streams for w in cone.values()])
        work = _Work(sum([w.terms for w in cone.values()]), streams)
        if isinstance(node.primitive, Anchor):
            group = self._shared_group(node, self._sibling_key(node), work)
            group.anchors.append(node)
            group.terms_before += work.terms
            cone = {}
        elif self._follows(node, level, work):
            group = self.groups[level]
        elif node.primitive == COPY:
            group = self._shared_group(node, _key_of_copies(node, cone), work)
            self._copied.update(dict.fromkeys(cone, group))
        elif reason := self._reason_to_store(node, work):
            # In a stage of its own, it would compute again what the outputs' stage has computed.
            copies = self._open.get(key := _key_of_copies(node, cone))
            shared = sum(self._copied.get(x) is copies for x in cone if x in self._cone)
            is_shared = (
                copies is not None and reason == reasons.REPEATED and shared >= _SHARED_NODES
            )
            group = self._shared_group(node, key if is_shared else node, work)
            group.reason = reason
        else:
            self._cone[node] = cone if isinstance(node.primitive, Elementwise) else {node: work}
            return
        group.members.append(node)
        group.reason = self._stored.get(node, group.reason)
        group.streams |= {each for each in streams if self._group_of.get(each) is not group}
        group.terms += sum(
            w.terms for each, w in cone.items() if self._group_of.get(each) is not group
        )
        self._group_of[node] = group
        self._level[node] = group.index

    def leave_dequantizing_to_consumers(self, group: Group) -> None:
        """Takes the steps that dequantize off the end of a group, so that it stores bytes."""
        for at in reversed(range(len(group.members) - 1)):
            levels = group.members[at]
            if levels.dtype.itemsize > 1 or levels.dtype.kind == "b":
                continue
            tail: set[Node] = set()
            for member in group.members[at + 1 :]:
                if levels in member.operands or not tail.isdisjoint(member.operands):
                    tail.add(member)
            others = {x for member in tail for x in member.operands} - tail - {levels}
            is_cheap = len(tail) <= _MOST_DEQUANTIZING and all(
                x.primitive in _DEQUANTIZING for x in tail
            )
            converts = any(x.dtype != levels.dtype for x in tail)
            is_own = all(x.size < levels.size for x in others) and tail.isdisjoint(self._stored)
            if is_cheap and converts and is_own:
                group.members = [member for member in group.members if member not in tail]

    def _cone_of(self, node: Node) -> dict[Node, _Work]:
        """Returns the node and all the inlined nodes and loads that computing it takes."""
        cone = {node: _Work(1)}
        for operand in node.operands:
            if not graph.is_number(operand):
                is_array = type(operand.primitive) is not graph.Count
                load = _Work(1, frozenset([operand] if is_array else []))
                cone.update(self._cone.get(operand) or {operand: load})
        return cone

    def _follows(self, node: Node, level: int, work: _Work) -> bool:
        """Returns whether `node` can be part of the epilogue of the group at `level`."""
        if level < 0 or not isinstance(node.primitive, Elementwise):
            return False
        if isinstance(node.primitive, Gather) and self._level[node.operands[0]] == level:
            return False
        group = self.groups[level]
        latest = [operand for operand in node.operands if self._level[operand] == level]
        if group.shape != node.shape or any(self._group_of.get(o) is not group for o in latest):
            return False
        if not self._fuse and node.origin != group.members[0].origin:
            return False
        if node.primitive == COPY and group.terms < 2 * MOST_TERMS:
            return True
        if any(operand in self._stored for operand in latest):
            return False
        if group.terms + work.terms > MOST_TERMS:
            group.reason = TOO_LONG
            return False
        if _count_large(group.streams | work.streams.difference(latest)) > MOST_STREAMS:
            group.reason = TOO_WIDE
            return False
        # A widening cast is better left to the anchors that read it, so that less is stored.
        widens = node.primitive == Map("cast") and node.nbytes > node.operands[0].nbytes
        return not (widens and all(isinstance(c.primitive, Anchor) for c in self._consumers[node]))

    def _shared_group(self, node: Node, key: Hashable, work: _Work) -> Group:
        """Returns the last group started under `key` if `node` can join it, or else a new one."""
        key = key if self._fuse else (key, node.origin)
        group = self._open.get(key)
        if (
            group is None
            or group.index <= self._level[node]
            or (group.terms_before or group.terms) + work.terms > MOST_TERMS
            or _count_large(group.streams | work.streams)
            > max(MOST_STREAMS, _count_large(group.streams))
            or len(group.anchors) == _MOST_SIBLINGS
        ):
            group = self._open[key] = Group(len(self.groups), node.shape)
            self.groups.append(group)
        return group

    @staticmethod
    def _sibling_key(node: Node) -> Hashable:
        """Returns a key that is equal for anchors that can share the loops of one stage."""
        anchor = node.primitive
        if isinstance(anchor, graph.Sort) and anchor.rank is not None:
            return anchor.axes, node.operands
        if isinstance(anchor, graph.Moving):
            return isinstance(anchor, graph.Scatter), node.operands[1], node.shape
        if not isinstance(anchor, Window | Reduce | Find) or multiplies_floats(anchor, node.dtype):
            return node
        ordered = anchor.combine == "sum" and node.dtype == np.float16
        padded, wide = anchor.divisor == "padded", node.dtype.itemsize == 8
        return anchor.axes, node.operands[0].shape, node.shape, ordered, padded, wide

    def _reason_to_store(self, node: Node, work: _Work) -> str:
        """Returns why a node that follows no group has to be stored, or "" if it can be inlined."""
        consumers = self._consumers[node]
        if work.terms >= MOST_TERMS:
            return TOO_LONG
        if not self._fuse:
            ends = any(c.origin != node.origin for c in consumers)
            # An op that ends by dropping an axis has been stored already.
            stored = node.operands[0] in self._group_of and finishes_op(node)
            # Windows would take many times the memory of their array.
            if ends and not stored and not graph.is_view_of_windows(node):
                return reasons.UNFUSED
            return self._stored.get(node, "")
        # If only the output follows, a few more loads cost less than another stage would.
        if _count_large(work.streams) >= MOST_STREAMS and any(
            c.primitive != COPY for c in consumers
        ):
            return TOO_WIDE
        return self._stored.get(node, "")
