"""Cuts a graph at its loops and parts into as few straight graphs as it can, and orders them."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sketch.ir import graph
from sketch.ir.graph import Control, Graph, Input, Node, Reshape, topological_order
from sketch.symbolic import max


class Straight(NamedTuple):
    """Nodes that are planned together, given by the stored values that they read and write."""

    operands: list[Node]
    outputs: list[Node]
    checks: list[Node]


def behind_reshapes(node: Node) -> Node:
    """Returns the node whose memory it shares, since all that is stored is row-major."""
    while isinstance(node.primitive, Reshape):
        (node,) = node.operands
    return node


def overwritten_by(step: Node | Straight) -> list[Node]:
    """Returns the values whose memory a step would take over, if nothing read them later."""
    if isinstance(step, Node) and isinstance(step.primitive, graph.Loop):
        pairs = zip(step.operands, step.primitive.sources, strict=True)
        return [behind_reshapes(x) for x, source in pairs if isinstance(source, int)]
    is_write = isinstance(step, Node) and isinstance(step.primitive, graph.WritePart)
    return [behind_reshapes(step.operands[0])] if is_write else []


def ordered(whole: Graph, writable: Collection[Node]) -> list[Node | Straight]:
    """Returns the `Control` nodes and the straight graphs between them, in the order that they run.

    `writable` are the inputs that may be changed in place.
    """
    return _Ordering(whole, writable).steps()


class _Ordering:
    def __init__(self, whole: Graph, writable: Collection[Node]) -> None:
        self._whole, nodes = whole, topological_order(whole.roots)
        controls = [x for x in nodes if isinstance(x.primitive, Control)]
        outputs = set(map(behind_reshapes, whole.outputs.values()))
        self._stored = outputs | {behind_reshapes(x) for y in controls for x in y.operands}
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for operand in node.operands:
                self._readers[operand].append(node)
        # What has to wait for what, beyond its operands: a write, for the reads of the old value.
        self._earlier: dict[Node, list[Node]] = defaultdict(list)
        self._later: dict[Node, list[Node]] = defaultdict(list)
        for node in controls:
            for x in overwritten_by(node):
                if x not in outputs and (x.operands or x in writable):
                    self._read_before(x, node)

    def _read_before(self, x: Node, writer: Node) -> None:
        """Has the other readers of `x` run ahead of `writer`, unless one needs what it writes."""
        if self._readers[x] == [writer]:
            return
        after = set(topological_order([writer], lambda y: self._readers[y] + self._later[y]))

        def readers_of(node: Node) -> list[Node] | None:
            found: list[Node] = []
            for reader in self._readers[node]:
                if reader is writer:
                    continue
                if not self._is_view(reader):
                    more = None if reader in after else [reader]
                elif (more := readers_of(reader)) is None and reader.size < node.size:
                    # Storing the few elements that are read costs less than a copy of them all.
                    more = [reader]
                if more is None:
                    return None
                found += more
            return found

        for reader in readers_of(x) or ():
            self._earlier[writer].append(reader)
            self._later[reader].append(writer)
            if self._is_view(reader):
                self._stored.add(reader)

    def _is_view(self, node: Node) -> bool:
        """Says whether each straight graph that reads the node makes it anew."""
        return isinstance(node.primitive, graph.IndexMap | graph.Count) and node not in self._stored

    def _levels(self) -> dict[Node, int]:
        """Gives each node its level, counted from the end: odd in a straight graph, else even.

        Each is as late as it can be, which keeps it in one graph with its readers.
        """
        nodes = topological_order(self._whole.roots, lambda x: [*x.operands, *self._earlier[x]])
        levels: dict[Node, int] = {}
        for node in reversed(nodes):
            level = max([levels[x] for x in self._readers[node] + self._later[node]], default=0)
            is_between = isinstance(node.primitive, Control)
            is_wrong = level % 2 == is_between and not isinstance(node.primitive, Reshape)
            levels[node] = level + is_wrong
        return levels

    def steps(self) -> list[Node | Straight]:
        levels, checks = self._levels(), set(self._whole.checks)
        steps: list[Node | Straight] = []
        made = [x for x in levels if not isinstance(x.primitive, Input | graph.Constant | Reshape)]
        # Last to first, since a graph stores only what later ones turn out to read.
        for level, group in itertools.groupby(sorted(made, key=levels.__getitem__), levels.get):
            nodes = list(group)
            if isinstance(nodes[0].primitive, Control):
                steps += nodes
                continue
            outputs = [x for x in reversed(nodes) if x in self._stored]
            own_checks = [x for x in reversed(nodes) if x in checks]
            operands = self._read_by([*outputs, *own_checks], levels, level or 0)
            self._stored.update(operands)
            steps += [Straight(operands, outputs, own_checks)] * bool(outputs or own_checks)
        return steps[::-1]

    def _read_by(self, roots: Sequence[Node], levels: dict[Node, int], level: int) -> list[Node]:
        def is_given(node: Node) -> bool:
            if isinstance(node.primitive, graph.Constant) or self._is_view(node):
                return False
            return isinstance(node.primitive, Input) or levels[node] > level

        nodes = topological_order(roots, lambda x: () if is_given(x) else x.operands)
        return list(filter(is_given, nodes))
