"""Decides which nodes are computed together.

Each anchor starts a group, and a Map joins the last group that it depends on if it reads that
group's values position by position. Groups run in the order that they were started, so there can
be no cycle. A node in no group is free: it is computed again inside each group that needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sketch.graph import (
    Anchor,
    Concatenate,
    Constant,
    Contraction,
    IndexMap,
    Map,
    Node,
    Reduce,
    Shape,
    Window,
)
from sketch.plan.destinations import COPY, finishes_op
from sketch.plan.kernels import function_cost

# Compile time grows faster than a function's length, so long formulas are cut.
MOST_TERMS = 256
_MOST_SIBLINGS = 8
# In vector instructions: about what it costs to store a vector and load it back.
_ROUND_TRIP_COST = 40
_LOAD_COST = 4
_MOST_READERS_COUNTED = 8

TOO_LONG = f"the formula would be longer than {MOST_TERMS} terms"
SHARED = "several kernels read the result, and it costs more to compute again than to store"
UNFUSED = "fuse=False"


@dataclass(eq=False)
class Group:
    index: int
    shape: Shape
    anchors: list[Node] = field(default_factory=list)
    members: list[Node] = field(default_factory=list)
    # In its prologue, and in its epilogue.
    terms_before: int = 0
    terms: int = 0
    # Why it was cut short, if it was.
    cut: str = ""


@dataclass(frozen=True)
class _Work:
    terms: int
    cost: int


def consumers_of(nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    consumers: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for operand in node.operands:
            consumers[operand].append(node)
    return consumers


def group_nodes(nodes: Sequence[Node], fuse: bool) -> list[Group]:
    """`nodes` are in topological order."""
    grouper = _Grouper(nodes, fuse)
    for node in nodes:
        grouper.visit(node)
    return grouper.groups


class _Grouper:
    def __init__(self, nodes: Sequence[Node], fuse: bool) -> None:
        self.groups: list[Group] = []
        self._fuse = fuse
        self._consumers = consumers_of(nodes)
        self._readers = self._count_readers(nodes)
        self._home: dict[Node, Group] = {}
        # The index of the last group that must have run before a node can be read.
        self._level: dict[Node, int] = {}
        # What computing a free node takes. An index map stands for all that is behind it, since
        # each path through index maps computes those nodes again.
        self._cone: dict[Node, dict[Node, _Work]] = {}
        self._open: dict[Hashable, Group] = {}

    def visit(self, node: Node) -> None:
        level = max((self._level[operand] for operand in node.operands), default=-1)
        self._level[node] = level
        if not node.operands or isinstance(node.primitive, Concatenate):
            return
        cone = self._cone_of(node)
        work = _Work(sum(w.terms for w in cone.values()), sum(w.cost for w in cone.values()))
        if isinstance(node.primitive, Anchor):
            group = self._shared_group(node, self._sibling_key(node), work)
            group.anchors.append(node)
            group.terms_before += work.terms
            cone = {}
        elif self._follows(node, level, work):
            group = self.groups[level]
        elif node.primitive == COPY:
            wide = any(each.dtype.itemsize == 8 for each in cone)
            group = self._shared_group(node, (node.shape, wide), work)
        elif reason := self._reason_to_store(node, work):
            group = self._shared_group(node, node, work)
            group.cut = reason
        else:
            self._cone[node] = cone if isinstance(node.primitive, Map) else {node: work}
            return
        group.members.append(node)
        group.terms += sum(w.terms for each, w in cone.items() if self._home.get(each) is not group)
        self._home[node] = group
        self._level[node] = group.index

    def _cone_of(self, node: Node) -> dict[Node, _Work]:
        cost = function_cost(node.primitive.function) if isinstance(node.primitive, Map) else 0
        cone = {node: _Work(1, cost)}
        for operand in node.operands:
            if not (isinstance(operand.primitive, Constant) and operand.size == 1):
                cone.update(self._cone.get(operand) or {operand: _Work(1, _LOAD_COST)})
        return cone

    def _follows(self, node: Node, level: int, work: _Work) -> bool:
        """Whether `node` can be part of the epilogue of the group at `level`."""
        if level < 0 or not isinstance(node.primitive, Map):
            return False
        group = self.groups[level]
        latest = [operand for operand in node.operands if self._level[operand] == level]
        if group.shape != node.shape or any(self._home.get(o) is not group for o in latest):
            return False
        if not self._fuse and node.origin != group.members[0].origin:
            return False
        if node.primitive == COPY and group.terms < 2 * MOST_TERMS:
            return True
        if group.terms + work.terms > MOST_TERMS:
            group.cut = TOO_LONG
            return False
        # Widening is better left to the anchors that read the value: less is stored.
        widens = node.primitive == Map("cast") and node.nbytes > node.operands[0].nbytes
        return not (widens and all(isinstance(c.primitive, Anchor) for c in self._consumers[node]))

    def _shared_group(self, node: Node, key: Hashable, work: _Work) -> Group:
        """The last group started under `key` if `node` can join it, or else a new one."""
        key = key if self._fuse else (key, node.origin)
        group = self._open.get(key)
        if (
            group is None
            or group.index <= self._level[node]
            or (group.terms_before or group.terms) + work.terms > MOST_TERMS
            or len(group.anchors) == _MOST_SIBLINGS
        ):
            group = self._open[key] = Group(len(self.groups), node.shape)
            self.groups.append(group)
        return group

    @staticmethod
    def _sibling_key(node: Node) -> Hashable:
        """Anchors with equal keys can share one pass."""
        anchor = node.primitive
        if not isinstance(anchor, Window | Reduce):
            return node if isinstance(anchor, Contraction) else node.shape
        ordered = anchor.combine == "sum" and node.dtype == np.float16
        padded = isinstance(anchor, Window) and anchor.divisor == "padded"
        wide = node.dtype.itemsize == 8
        return anchor.axes, node.operands[0].shape, node.shape, ordered, padded, wide

    def _reason_to_store(self, node: Node, work: _Work) -> str:
        consumers = self._consumers[node]
        if work.terms >= MOST_TERMS:
            return TOO_LONG
        if not self._fuse:
            ends = any(c.origin != node.origin for c in consumers)
            # An op that ends by dropping an axis has been stored already.
            stored = node.operands[0] in self._home and finishes_op(node)
            return UNFUSED if ends and not stored else ""
        if not isinstance(node.primitive, Map):
            return ""
        readers = self._readers[node]
        last_shared = any(
            c not in self._readers or len(self._readers[c]) < len(readers) for c in consumers
        )
        return SHARED if last_shared and work.cost * (len(readers) - 1) > _ROUND_TRIP_COST else ""

    def _count_readers(self, nodes: Sequence[Node]) -> dict[Node, set[Hashable]]:
        """For each node that could be free, the passes over memory that would compute it."""
        readers: dict[Node, set[Hashable]] = defaultdict(set)
        for node in reversed(nodes):
            if node.primitive != COPY and isinstance(node.primitive, Map | IndexMap):
                for consumer in self._consumers[node]:
                    if len(readers[node]) < _MOST_READERS_COUNTED:
                        readers[node] |= readers.get(consumer) or {self._sibling_key(consumer)}
        return dict(readers)
