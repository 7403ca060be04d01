"""Splits a graph into pipelines and the ordinary graphs between them, joined by buffers."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sketch.ir import graph
from sketch.ir.graph import (
    Concatenate,
    Constant,
    IndexMap,
    Input,
    Node,
    Origin,
    Pad,
    Stencil,
    Transpose,
)
from sketch.ir.stages import Access, Buffer, Formula, Number, Pipeline, PlannedKernel, Stage
from sketch.ir.verify import verify
from sketch.ir.view import Order, View, inverse
from sketch.ops.builder import Builder
from sketch.ops.padding import without_border
from sketch.plan.destinations import COPY
from sketch.plan.fusion import OUTPUTS, UNFUSED, consumers_of
from sketch.plan.lowering import follow
from sketch.plan.neighbours import arrange
from sketch.plan.planes import is_stack, plane_by_plane, plane_of
from sketch.plan.ranks import at_full_rank
from sketch.plan.simplify import simplify
from sketch.plan.wholes import reading_wholes


class Segment(NamedTuple):
    """An ordinary graph, simplified. `buffers` say what its inputs and outputs are in the whole."""

    outputs: list[Node]
    buffers: Mapping[tuple[str, int], Buffer] = {}

    def placed(self, kernel: PlannedKernel) -> PlannedKernel:
        """One of its own kernels as a kernel of the whole."""

        def moved(x: Access) -> Access:
            return replace(x, buffer=self.buffers.get((x.buffer.space, x.buffer.index), x.buffer))

        def formula(old: Formula) -> Formula:
            terms = tuple(moved(x) if isinstance(x, Access) else x for x in old.terms)
            return replace(old, terms=terms)

        def stage(old: Stage) -> Stage:
            before, weights, after = map(formula, (old.prologue, old.weights, old.epilogue))
            stores = tuple(map(moved, old.stores))
            new = replace(old, prologue=before, weights=weights, epilogue=after, stores=stores)
            return replace(new, kept=tuple((at, moved(store)) for at, store in old.kept))

        if not self.buffers:
            return kernel
        is_handed_on = any(
            x.buffer.space == "output" != moved(x).buffer.space for x in kernel.stores
        )
        is_final = kernel.reason != UNFUSED and is_handed_on
        reason = (
            "a filter's kernel, or one after it, reads its result" if is_final else kernel.reason
        )
        return PlannedKernel(tuple(map(stage, kernel.stages)), reason)


def partition(recorded: Sequence[Node], fuse: bool, by_planes: bool) -> list[Segment | Pipeline]:
    """In the order that they run. With `by_planes`, a pipeline's results may share a buffer."""
    recorded = plane_by_plane(recorded) if by_planes else recorded
    kinds = {type(node.primitive) for node in graph.topological_order(recorded)}
    if Stencil in kinds or (fuse and kinds & {graph.Slice, Pad, graph.Unfold}):
        outputs = simplify(recorded, fuse)
        if fuse and Concatenate in kinds and (raised := at_full_rank(outputs)):
            outputs = simplify(raised, fuse)
        simplified = outputs
        nodes = graph.topological_order(outputs)
        levels, groups = arrange(nodes, outputs, fuse, by_planes)
        members = {node for group in groups for node in group}
        if any(isinstance(node.primitive, Concatenate) for node in members):
            outputs = reading_wholes(nodes, outputs, members)
            nodes = graph.topological_order(outputs)
            levels, groups = arrange(nodes, outputs, fuse, by_planes)
        if groups:
            verify(outputs)
            return _Partition(nodes, outputs, levels, groups, fuse, by_planes).parts()
        if Stencil in kinds:
            # Each was of no elements, or of no use.
            return [Segment(simplify(_rebuilt(outputs, lambda node: None), fuse))]
        if Pad not in kinds:
            return [Segment(simplified)]
    return [
        Segment(simplify(_rebuilt(recorded, lambda node: None) if Pad in kinds else recorded, fuse))
    ]


def _rebuilt(roots: Sequence[Node], stand_in: Callable[[Node], Node | None]) -> list[Node]:
    """With no Pad, and with another node for each that `stand_in` has one for."""
    new: dict[Node, Node] = {}

    def operands_of(node: Node) -> Sequence[Node]:
        if other := stand_in(node):
            new[node] = other
        return () if other else node.operands

    for node in graph.topological_order(roots, operands_of):
        if node not in new:
            new[node] = replace(node, operands=tuple(new[x] for x in node.operands))
            if isinstance(node.primitive, Pad):
                new[node] = without_border(new[node])
    return [new[root] for root in roots]


class _Partition:
    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        levels: Mapping[Node, int],
        groups: Sequence[Sequence[Node]],
        fuse: bool,
        by_planes: bool,
    ) -> None:
        self._by_planes = by_planes
        self._outputs, self._levels, self._fuse = outputs, dict(levels), fuse
        self._groups = sorted(groups, key=lambda group: levels[group[0]])
        self._last = levels[self._groups[-1][0]] + 1
        self._members = {node for group in groups for node in group}
        self._consumers = consumers_of(nodes)
        self._inputs = 1 + max(
            (n.primitive.index for n in nodes if isinstance(n.primitive, Input)), default=0
        )
        # Where each value lies that one part hands to another, and the outputs that those are.
        self._places: dict[Node, Access] = {}
        self._written: set[int] = set()
        # The stacks whose planes a pipeline stores in place.
        self._stacks: set[Node] = set()

    def parts(self) -> list[Segment | Pipeline]:
        pipelines = [self._pipeline(group) for group in self._groups]
        for output in map(self._unshaped, self._outputs):
            is_computed = output.operands and not isinstance(output.primitive, IndexMap)
            if is_computed and self._levels[output] < self._last:
                self._place(output)
        parts: list[Segment | Pipeline] = []
        # Last to first, since a level stores only what later ones turn out to read.
        for level in reversed(range(self._last + 1)):
            pairs = zip(pipelines, self._groups, strict=True)
            parts[:0] = [
                *self._segment(level),
                *(x for x, g in pairs if self._levels[g[0]] == level),
            ]
        return parts

    def _pipeline(self, group: Sequence[Node]) -> Pipeline:
        inside, done = set(group), {node.origin for node in group}
        new: dict[Node, Node] = {}
        leaves: dict[Node, Access | Number] = {}

        @functools.cache
        def leaf(node: Node, shape: graph.Shape, is_dense: bool) -> Node:
            made = Node(Input(len(leaves)), (), shape, node.dtype, node.origin)
            leaves[made] = self._read(node, shape, done, is_dense)
            return made

        for node in group:
            operands = []
            for index, x in enumerate(node.operands):
                is_weights = index > 0 and isinstance(node.primitive, Stencil)
                shape = node.shape if isinstance(node.primitive, graph.Map) else x.shape
                operands.append(new.get(x) or leaf(x, shape, is_weights))
            new[node] = replace(node, operands=tuple(operands))
        loads = [each for each in leaves.values() if isinstance(each, Access)]
        main = max(loads, key=lambda load: load.nbytes, default=None)
        order = main.view.moving_order if main else tuple(range(len(group[0].shape)))
        outside = {x: [c for c in self._consumers[x] if c not in inside] for x in group}
        stored = [x for x in group if outside[x] or x in self._outputs]
        results: dict[Node, Access] = {}
        for stack in self._stacks_of(stored) if list(order) == sorted(order) else ():
            for given, place in self._place_planes(stack, self._levels[group[0]], done):
                copy = replace(given, primitive=COPY, operands=(leaf(given, given.shape, False),))
                new[given], results[copy] = copy, place
        for node in stored:
            if node not in self._places:
                self._places[node] = self._store(node, order, done)
            results[new[node]] = self._places[node]
        waiting = [c for x in stored if self._places[x].buffer.space == "arena" for c in outside[x]]
        origins = tuple(sorted(origin for origin in done if origin.name))
        return Pipeline(
            tuple(new.values()), leaves, results, order, origins, self._reason(waiting, results)
        )

    def _stacks_of(self, stored: Sequence[Node]) -> Iterator[Node]:
        """Yields each stack whose planes are results that have no place yet, or are as given."""
        readers = (
            x for node in stored for piece in self._consumers[node] for x in self._consumers[piece]
        )
        for stack in dict.fromkeys(filter(is_stack, readers)) if self._by_planes else ():
            pieces = [x for x in stack.operands if graph.behind_views(x).operands]
            planes = {plane_of(piece) for piece in pieces}.intersection(stored)
            is_given = (
                isinstance(graph.behind_views(x).primitive, Input | Constant)
                for x in stack.operands
            )
            if len(planes - self._places.keys()) + sum(is_given) == len(stack.operands):
                yield stack

    def _place_planes(
        self, stack: Node, level: int, done: set[Origin]
    ) -> Iterator[tuple[Node, Access]]:
        """Places each computed plane in its stack, and yields the others, which must be copied."""
        whole = self._places[stack] = self._store(stack, tuple(range(len(stack.shape))), done)
        self._stacks.add(stack)
        done.update(x.origin for x in (stack, *stack.operands))
        for index, piece in enumerate(stack.operands):
            plane, shape = plane_of(piece), piece.shape[1:]
            place = replace(whole, view=View(View.dense(shape).axes, index * piece.size))
            if plane in self._members:
                self._places[plane] = place
            else:
                given = Node(graph.Reshape(), (piece,), shape, piece.dtype, stack.origin)
                self._levels[given] = level
                yield given, place

    def _reason(self, waiting: Sequence[Node], results: Mapping[Node, Access]) -> str:
        if not self._fuse:
            return UNFUSED
        if not waiting:
            is_done = all(store.buffer.space == "output" for store in results.values())
            return OUTPUTS if is_done else "its result lies in another order than the output"
        name = waiting[0].origin.name
        if waiting[0] in self._members:
            return f"{name} needs a whole result first, or would make this too long to compile"
        return f"{name} does not read its result at fixed offsets"

    def _read(
        self, node: Node, shape: graph.Shape, done: set[Origin], is_dense: bool
    ) -> Access | Number:
        """Through index maps where strides can, unless those leave out most of a result."""
        base, path = self._behind(node, IndexMap, done)
        if graph.is_number(base) and not is_dense:
            return Number.of(base)
        is_computed = base.operands and not self._is_of_pipeline(base)
        lying = self._places[base].view if base in self._places else View.dense(base.shape)
        view, blocked = follow(lying, path)
        is_wasteful = is_computed and 2 * node.size <= base.size
        is_wasteful = is_wasteful or isinstance(base.primitive, graph.Count)
        if blocked or is_wasteful or (is_dense and view != View.dense(shape)):
            base, view, path = self._copied(node), View.dense(node.shape), ()
        done.update(each.origin for each in path)
        return replace(self._place(base), view=view.broadcast(shape))

    def _behind(self, node: Node, kinds: Any, done: set[Origin]) -> tuple[Node, tuple[Node, ...]]:
        """What index maps of `kinds` lead from to `node`, and those in order."""
        path: tuple[Node, ...] = ()
        while isinstance(node.primitive, kinds) and node not in self._members:
            if not (self._fuse or node.origin in done):
                break
            node, path = node.operands[0], (node, *path)
        return node, path

    def _is_of_pipeline(self, node: Node) -> bool:
        return node in self._members or node in self._stacks

    def _copied(self, node: Node) -> Node:
        """A node with the same elements that an ordinary kernel stores."""
        if node not in self._members and not isinstance(node.primitive, graph.Count):
            return node
        copy = Node(graph.Reshape(), (node,), node.shape, node.dtype, node.origin)
        self._levels[copy] = self._levels[node] + (node in self._members)
        return copy

    def _place(self, node: Node) -> Access:
        if node not in self._places:
            buffer = Buffer("arena", node.dtype, node.size)
            if isinstance(node.primitive, Input):
                buffer = Buffer("input", node.dtype, node.size, node.primitive.index)
            elif isinstance(node.primitive, Constant):
                buffer = Buffer.holding(node.primitive.value)
            elif (index := self._unwritten_output(node)) is not None:
                buffer = self._output_buffer(index)
            self._places[node] = Access(buffer, View.dense(node.shape), node.dtype)
        return self._places[node]

    def _unwritten_output(self, node: Node) -> int | None:
        """Returns the number of an output that has no writer yet, and just the node's elements."""
        for index, output in enumerate(self._outputs):
            if index not in self._written and node in (output, self._unshaped(output)):
                return index
        return None

    def _unshaped(self, node: Node) -> Node:
        is_reshaped = isinstance(node.primitive, graph.Reshape) and self._fuse
        return node.operands[0] if is_reshaped else node

    def _output_buffer(self, index: int) -> Buffer:
        self._written.add(index)
        return Buffer("output", self._outputs[index].dtype, self._outputs[index].size, index)

    def _store(self, node: Node, order: Order, done: set[Origin]) -> Access:
        """In `order`: in an output, if one is this node with its elements in that order."""
        view = View.dense(node.shape, order)
        for index, output in enumerate(self._outputs):
            base, path = self._behind(output, graph.Reshape | Transpose, done)
            if base is node and follow(view, path) == (View.dense(output.shape), None):
                done.update(each.origin for each in path)
                return Access(self._output_buffer(index), view, node.dtype)
        return Access(Buffer("arena", node.dtype, node.size), view, node.dtype)

    def _segment(self, level: int) -> Iterator[Segment]:
        buffers: dict[tuple[str, int], Buffer] = {}
        places = self._places.items()
        made = {x: at.buffer for x, at in places if x.operands and not self._is_of_pipeline(x)}
        roots = [(x, buffer) for x, buffer in made.items() if self._levels[x] == level]
        for index, output in enumerate(self._outputs if level == self._last else ()):
            if index not in self._written:
                roots.append((output, self._output_buffer(index)))

        def stand_in(node: Node) -> Node | None:
            is_earlier = self._levels[node] < level and not isinstance(node.primitive, IndexMap)
            is_stored = self._is_of_pipeline(node) or (node in made and self._levels[node] < level)
            if not node.operands or not (is_earlier or is_stored):
                return None
            place, index = self._place(node), self._inputs + len(buffers)
            buffers["input", index], order = place.buffer, place.view.moving_order
            lying = Node(Input(index), (), tuple(node.shape[axis] for axis in order), node.dtype)
            if node.size < place.buffer.size:
                b, first = Builder(graph.NO_ORIGIN), place.view.offset
                stack = replace(lying, shape=(place.buffer.size,))
                lying = b.reshape(b.slice(stack, [range(first, first + node.size)]), lying.shape)
            return Node(Transpose(inverse(order)), (lying,), node.shape, node.dtype)

        if roots:
            outputs = _rebuilt([node for node, _ in roots], stand_in)
            buffers |= {("output", index): buffer for index, (_, buffer) in enumerate(roots)}
            yield Segment(simplify(outputs, self._fuse), buffers)
