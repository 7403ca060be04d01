"""Splits a graph into pipelines, and the segments of ordinary graph between them."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sketch.ir import graph
from sketch.ir.graph import (
    Concatenate,
    Constant,
    DType,
    Graph,
    IndexMap,
    Input,
    Node,
    Origin,
    Pad,
    Stencil,
    Transpose,
)
from sketch.ir.log import Log, no_log
from sketch.ir.stages import Access, Buffer, Number, Pipeline, StageKernel
from sketch.ir.verify import verify
from sketch.ir.view import Order, View, inverse
from sketch.ops.builder import Builder
from sketch.ops.padding import without_border
from sketch.plan.assignments import reading_assigned_arrays
from sketch.plan.checks import those_that_may_fail, unread_checks
from sketch.plan.destinations import COPY
from sketch.plan.fusion import consumers_of
from sketch.plan.lowering import follow
from sketch.plan.neighbours import arrange
from sketch.plan.placement import Placement
from sketch.plan.planes import is_stack, plane_by_plane, plane_of
from sketch.plan.quantized import with_integer_products
from sketch.plan.ranks import at_full_rank
from sketch.plan.reasons import OUTPUTS, UNFUSED
from sketch.plan.simplify import simplify
from sketch.symbolic import max, range_of

_HANDED_ON = "a filter's kernel, or one after it, reads its result"
_ONLY_CHECKED = "it runs a check whose result nothing reads"


class Segment(NamedTuple):
    """An ordinary graph between pipelines, which is planned as if it were the whole program."""

    # The results of the graph, which is simplified.
    outputs: list[Node]
    # The buffer of the whole program that each of its inputs and outputs is, by space and index.
    buffers: Mapping[tuple[str, int], Buffer]
    # Why a kernel ends whose result is an output of the segment, but not of the program.
    reason: str = _ONLY_CHECKED

    def __str__(self) -> str:
        return str(Graph({}, {str(at): node for at, node in enumerate(self.outputs)}))

    def placed(self, kernel: StageKernel) -> StageKernel:
        """Returns one of the segment's kernels, on the buffers of the whole program."""
        keys = {x.buffer: (x.buffer.space, x.buffer.index) for x in kernel.loads + kernel.stores}
        moved = {buffer: self.buffers[key] for buffer, key in keys.items() if key in self.buffers}
        if not moved:
            return kernel
        is_inner = any(
            x.buffer.space == "output" != moved.get(x.buffer, x.buffer).space for x in kernel.stores
        )
        reason = self.reason if is_inner and kernel.reason != UNFUSED else kernel.reason
        return StageKernel(tuple(stage.with_buffers(moved) for stage in kernel.stages), reason)


def partition(
    recorded: Graph, byte: DType, fuse: bool, by_planes: bool = False, log: Log = no_log
) -> list[Segment | Pipeline]:
    """Returns the segments and pipelines that compute a graph and run its checks, in order.

    `byte` is the 8-bit type that the target multiplies by int8 weights. With `by_planes`, a stack
    of a few planes is taken apart, and the results of a pipeline may share a buffer.
    """
    # A check that no output reads becomes a further result, which is left in the arena.
    checks = those_that_may_fail(unread_checks(recorded, lambda node: True))
    roots = [*recorded.outputs.values(), *checks]
    unread = {
        ("output", index): Buffer.dense("arena", check.shape, check.dtype)
        for index, check in enumerate(checks, len(recorded.outputs))
    }
    log("integer products", roots := with_integer_products(roots, byte))
    if by_planes:
        log("planes", roots := list(plane_by_plane(roots)))
    kinds = {type(node.primitive) for node in graph.topological_order(roots)}
    if Stencil in kinds or (fuse and kinds & {graph.Slice, Pad, graph.Unfold}):
        log("simplify", simplified := simplify(roots, fuse))
        if fuse and Concatenate in kinds and (raised := at_full_rank(simplified)):
            log("ranks", simplified := simplify(raised, fuse))
        outputs, nodes = simplified, graph.topological_order(simplified)
        levels, groups = arrange(nodes, outputs, fuse, by_planes)
        members = {node for group in groups for node in group}
        if any(isinstance(node.primitive, Concatenate) for node in members):
            log("assignments", outputs := reading_assigned_arrays(nodes, outputs, members))
            nodes = graph.topological_order(outputs)
            levels, groups = arrange(nodes, outputs, fuse, by_planes)
        if groups:
            verify(outputs)
            return _Partition(nodes, outputs, unread, levels, groups, fuse, by_planes).parts()
        if Stencil not in kinds and Pad not in kinds:
            return [Segment(simplified, unread)]
        # Stencils that have not become pipelines were empty or unused, and are gone from `outputs`.
        roots = outputs if Stencil in kinds else roots
    if kinds & {Stencil, Pad}:
        roots = graph.rebuilt(roots, _unpadded)
    log("simplify", roots := simplify(roots, fuse))
    return [Segment(roots, unread)]


def _unpadded(old: Node, node: Node) -> Node:
    """Rewrites a `Pad` as a `Take`, since only pipelines know borders."""
    return without_border(node) if isinstance(node.primitive, Pad) else node


class _Partition:
    """Makes the pipelines and the segments, and places the values that they hand to each other.

    `groups` has the nodes of each pipeline. Each node has a level, and on each level a segment runs
    first and then the pipelines. `unread` has the buffers of the results that are only checks.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        unread: Mapping[tuple[str, int], Buffer],
        levels: Mapping[Node, int],
        groups: Sequence[Sequence[Node]],
        fuse: bool,
        by_planes: bool,
    ) -> None:
        self._by_planes, self._unread = by_planes, unread
        self._outputs, self._levels, self._fuse = outputs, dict(levels), fuse
        self._groups = sorted(groups, key=lambda group: levels[group[0]])
        self._last = levels[self._groups[-1][0]] + 1
        self._members = {node for group in groups for node in group}
        self._consumers = consumers_of(nodes)
        self._inputs = 1 + max(
            (n.primitive.index for n in nodes if isinstance(n.primitive, Input)), default=0
        )
        # Where each value lies that one part hands to another.
        self._places = Placement()
        # The numbers of the outputs that have a producer.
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
            own = [pipeline for pipeline, group in pairs if self._levels[group[0]] == level]
            parts[:0] = [*self._segment(level), *own]
        return parts

    def _pipeline(self, group: Sequence[Node]) -> Pipeline:
        """Returns the pipeline of these nodes, with a leaf for each operand from outside."""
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
            results[new[node]] = self._places.get(node) or self._store(node, order, done)
        waiting = [c for x in stored if self._places[x].buffer.space == "arena" for c in outside[x]]
        origins = tuple(sorted(origin for origin in done if origin.name))
        return Pipeline(
            tuple(new.values()), leaves, results, order, origins, self._reason(waiting, results)
        )

    def _stacks_of(self, stored: Sequence[Node]) -> Iterator[Node]:
        """Yields each stack whose planes are all inputs, constants or results without a place."""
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
        whole = self._store(stack, tuple(range(len(stack.shape))), done)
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
        """Returns why a pipeline ends. `waiting` are the nodes that read its intermediates."""
        if not self._fuse:
            return UNFUSED
        if not waiting:
            is_done = all(store.buffer.space == "output" for store in results.values())
            return OUTPUTS if is_done else "its result lies in another order than the output"
        name = waiting[0].origin.name
        if waiting[0] in self._members:
            return f"{name} needs a whole result first, or would make this too long to compile"
        return f"{name} cannot join a pipeline, which has only filters, shifts and elementwise ops"

    def _read(
        self, node: Node, shape: graph.Shape, done: set[Origin], is_dense: bool
    ) -> Access | Number:
        """Returns how a pipeline loads `node`, broadcast to `shape`.

        Index maps become strides, and their ops are added to `done`. A copy is made instead where
        strides cannot express them, where they would leave out most of a computed value, or where
        the load has to be dense and is not.
        """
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
        """Returns the node that index maps of `kinds` turn into `node`, and those maps in order."""
        path: tuple[Node, ...] = ()
        while isinstance(node.primitive, kinds) and node not in self._members:
            if not (self._fuse or node.origin in done):
                break
            node, path = node.operands[0], (node, *path)
        return node, path

    def _is_of_pipeline(self, node: Node) -> bool:
        return node in self._members or node in self._stacks

    def _copied(self, node: Node) -> Node:
        """Returns a node with the same elements, which a segment can be made to store."""
        if node not in self._members and not isinstance(node.primitive, graph.Count):
            return node
        copy = Node(graph.Reshape(), (node,), node.shape, node.dtype, node.origin)
        self._levels[copy] = self._levels[node] + (node in self._members)
        return copy

    def _place(self, node: Node) -> Access:
        """Returns where a node lies row-major: in an output that is just its elements, if any."""
        if not isinstance(node.primitive, Input | Constant) and node not in self._places:
            for index, output in enumerate(self._outputs):
                if index not in self._written and node in (output, self._unshaped(output)):
                    return self._places.place(node, into=self._output_buffer(index))
        return self._places.place(node)

    def _unshaped(self, node: Node) -> Node:
        """Returns the operand of a reshape, which can be stored in its place, or else `node`."""
        is_reshaped = isinstance(node.primitive, graph.Reshape) and self._fuse
        return node.operands[0] if is_reshaped else node

    def _output_buffer(self, index: int) -> Buffer:
        """Returns the buffer of an output, and notes that the output now has a producer."""
        self._written.add(index)
        output = self._outputs[index]
        own = Buffer.dense("output", output.shape, output.dtype, index=index)
        return self._unread.get(("output", index), own)

    def _store(self, node: Node, order: Order, done: set[Origin]) -> Access:
        """Places a pipeline's result in `order`: in an output, if one has its elements so."""
        view = View.dense(node.shape, order)
        for index, output in enumerate(self._outputs):
            base, path = self._behind(output, graph.Reshape | Transpose, done)
            if base is node and follow(view, path) == (View.dense(output.shape), None):
                done.update(each.origin for each in path)
                return self._places.place(node, order, into=self._output_buffer(index))
        return self._places.place(node, order)

    def _segment(self, level: int) -> Iterator[Segment]:
        """Yields the segment of a level, if that has anything to compute."""
        buffers: dict[tuple[str, int], Buffer] = {}
        places = self._places.items()
        made = {x: at.buffer for x, at in places if x.operands and not self._is_of_pipeline(x)}
        roots = [(x, buffer) for x, buffer in made.items() if self._levels[x] == level]
        for index, output in enumerate(self._outputs if level == self._last else ()):
            if index not in self._written:
                roots.append((output, self._output_buffer(index)))

        def stand_in(node: Node) -> Node | None:
            """Returns an input of the segment in place of a value that an earlier part stores."""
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
                lying = b.reshape(b.slice(stack, [range_of(first, first + node.size)]), lying.shape)
            return Node(Transpose(inverse(order)), (lying,), node.shape, node.dtype)

        if roots:
            outputs = graph.rebuilt([node for node, _ in roots], _unpadded, stand_in)
            buffers |= {("output", index): buffer for index, (_, buffer) in enumerate(roots)}
            reason = _ONLY_CHECKED if level == self._last else _HANDED_ON
            yield Segment(simplify(outputs, self._fuse), buffers, reason)
