"""Turns each group of nodes into a stage, by giving it buffers and formulas."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from sketch.ir import graph
from sketch.ir.graph import Anchor, Concatenate, Constant, Input, Map, Node, Origin, Shape
from sketch.ir.stages import (
    Access,
    Apply,
    Buffer,
    Formula,
    Lookup,
    Number,
    Offsets,
    Result,
    Stage,
)
from sketch.ir.terms import Terms, intermediate
from sketch.ir.view import Axis, Order, View, inverse, memory_order
from sketch.ops.builder import pieces_along
from sketch.plan.destinations import COPY, Destinations, finishes_op
from sketch.plan.fusion import Group
from sketch.plan.layouts import choose_orders
from sketch.plan.placement import Placement
from sketch.symbolic import max

# What lies between a node and the formula that reads it, nearest first: index maps, and the
# shapes that Maps broadcast to.
Path = tuple[Node | Shape, ...]


class Use(NamedTuple):
    """One place at which a stage computes a node."""

    node: Node
    path: Path
    # The place in `Stage.formulas` of the formula that has it, and the position of its term.
    formula: int
    term: int


def follow(view: View, path: Path) -> tuple[View, Node | None]:
    """Returns the view at the end of `path`, and None.

    If strides cannot express some index map on the way, it returns the view so far and that node.
    """
    for step in path:
        moved = view.through(step) if isinstance(step, Node) else view.broadcast(step)
        if moved is None:
            assert isinstance(step, Node)
            return view, step
        view = moved
    return view, None


class Lowering:
    """The stages of a grouped graph, and what the planner needs in order to improve on them.

    `stages` is valid only if `blocked` is empty. `uses` says, for each stage, which nodes it
    computes where, and `group_of` has the group of each node that is not inlined.
    """

    def __init__(
        self, nodes: Sequence[Node], groups: Sequence[Group], destinations: Destinations
    ) -> None:
        # Index maps and gathers that cannot address their operand as it lies.
        self.blocked: set[Node] = set()
        self.group_of = {member: group for group in groups for member in group.members}
        # Only an op's result may be stored, not a step within it. A `Find` may be too, since its
        # places are narrower than those that its op returns.
        self.storable = {
            x
            for n in nodes
            for x in n.operands
            if x.origin.serial != n.origin.serial or n.primitive == COPY
        }
        self.storable |= {node for node in nodes if isinstance(node.primitive, graph.Find)}
        self._orders = choose_orders(nodes)
        self._places = Placement()
        # The ops, such as a transpose, that are done just by storing a node where it is placed.
        self._done_by_store: dict[Node, set[Origin]] = defaultdict(set)
        self._place_destinations(nodes, destinations)
        self._stored = set(self._places)
        self._group_orders = {group: self._order_of(group) for group in groups}
        for copy in [node for node in self._places if node.primitive == COPY]:
            if self.group_of.get(copy.operands[0]) is self.group_of[copy]:
                self._places.setdefault(copy.operands[0], self._places[copy])
        # Last to first, since a group stores only what later groups turn out to read.
        self.uses: list[list[Use]] = [[] for _ in groups]
        self.stages = [self._stage(group) for group in reversed(groups)][::-1]

    def dense_view(self, node: Node) -> View:
        """Returns how `node` would lie in memory if it were stored."""
        return View.dense(node.shape, self._orders.get(node))

    def alone(self, node: Node) -> Stage:
        """Returns the stage that would compute and store just `node`, which follows no anchor."""
        formula = _FormulaBuilder(self, self.group_of.get(node)).formula([node])
        store = intermediate(node.shape, node.dtype, self._orders.get(node))
        return Stage(formula, (store,), store.view.order)

    def _place_destinations(self, nodes: Sequence[Node], destinations: Destinations) -> None:
        """Places the outputs and concatenations, and the values that are stored into them."""
        for index, node in enumerate(destinations.outputs):
            if node is not None:
                buffer = Buffer.dense("output", node.shape, node.dtype, index=index)
                self._places.place(node, into=buffer)
        for node in reversed(nodes):
            if node in destinations.row_major:
                self._places.place(node)
            if isinstance(node.primitive, Concatenate):
                self._places.place(node, self._orders.get(node))
            if (place := self._places.get(node)) is not None:
                for operand, view in _operands_within(node, place.view):
                    self._places[operand] = replace(place, view=view)
                    self._done_by_store[operand] = self._done_by_store[node] | {node.origin}

    def _order_of(self, group: Group) -> Order | None:
        """Returns the order of a group's results: that of a fixed destination, if it has one."""
        fixed = next((self._places[m] for m in group.members if m in self._places), None)
        return fixed.view.order if fixed else self._orders.get(group.members[0])

    def place_of(self, node: Node) -> Access:
        """Returns where a node that a formula loads lies. A computed one is then stored."""
        order = None
        if isinstance(node.primitive, Constant):
            # Transposed weights are kept as they lie, which saves a copy.
            order = memory_order(node.primitive.value)
        elif node.operands and node not in self._places:
            order = self._group_orders[self.group_of[node]]
            self._stored.add(node)
        return self._places.place(node, order)

    def _stage(self, group: Group) -> Stage:
        after = _FormulaBuilder(self, group)
        for member in group.members:
            after.term(member, ())
        stored = [member for member in group.members if member in self._stored]
        stores = tuple(self._places[member] for member in stored)
        epilogue = after.formula(stored)
        after.origins.update(*(self._done_by_store[member] for member in stored))
        uses = self.uses[group.index]
        uses += after.uses(2)
        if not group.anchors:
            order = stores[0].view.order
            return Stage(epilogue, stores, order, after=_sorted(after.origins), reason=group.reason)

        before, weights = _FormulaBuilder(self, None), _FormulaBuilder(self, None)
        anchors, operands = zip(*_anchors_and_operands(group.anchors), strict=True)
        prologue, first = before.formula(operands), group.anchors[0]
        primitive = first.primitive
        others = [] if isinstance(primitive, graph.Find) else list(first.operands[1:])
        table = self.place_of(others.pop()) if graph.has_table(primitive) else None
        is_sampling = isinstance(primitive, graph.Interpolate)
        weighting = weights.formula(others, first.shape if is_sampling else None)
        if is_sampling or isinstance(primitive, graph.WholeArray | graph.Compress):
            order = tuple(range(len(first.shape)))
        else:
            is_guided = isinstance(primitive, graph.Scatter) and not prologue.loads
            order = _main_order(weighting if is_guided else prologue)
        uses += before.uses(0) + weights.uses(1)
        anchor_ops = {anchor.origin for anchor in group.anchors}
        stage = Stage(
            epilogue,
            stores,
            order,
            before=_sorted((before.origins | weights.origins) - anchor_ops),
            anchor_ops=_sorted(anchor_ops),
            after=_sorted(after.origins - anchor_ops),
            anchors=anchors,
            prologue=prologue,
            weights=weighting,
            table=table,
            reason=group.reason,
        )
        if stage.interpolates and not _can_read_image(stage):
            self.blocked.add(first)
        return stage


class _FormulaBuilder:
    """Builds a formula that computes inlined nodes and the members of `group`, and loads others."""

    def __init__(self, lowering: Lowering, group: Group | None) -> None:
        self.origins: set[Origin] = set()
        self._lowering = lowering
        self._group = group
        self._terms = Terms()
        self._positions: dict[tuple[Node, Path], int] = {}
        self._computed: list[tuple[Node, Path]] = []

    def uses(self, formula: int) -> list[Use]:
        """Returns the nodes that it has computed, as uses in formula number `formula`."""
        return [Use(*each, formula, self._positions[each]) for each in self._computed]

    def formula(self, results: Sequence[Node], shape: Shape | None = None) -> Formula:
        """Returns the formula for `results`, which have one shape, or broadcast to `shape`."""
        if shape is None:
            shape = results[0].shape if results else ()
            positions = tuple(self.term(result, ()) for result in results)
        else:
            positions = self._broadcast_terms(results, shape, ())
        return Formula(shape, tuple(self._terms.terms), positions)

    def term(self, node: Node, path: Path) -> int:
        """Returns the position of the term for `node`, as it is read through `path`."""
        if (position := self._positions.get((node, path))) is not None:
            return position
        primitive, group = node.primitive, self._lowering.group_of.get(node)
        is_here = group in (None, self._group)
        if graph.is_number(node):
            position = self._terms.add(Number.of(node), node)
        elif isinstance(primitive, Input | Constant | Concatenate) or not is_here:
            position = self._load(node, path)
        elif isinstance(primitive, Anchor):
            assert group is not None
            ahead = _anchors_and_operands(group.anchors[: group.anchors.index(node) + 1])
            position = self._terms.add(Result(len(ahead) - 1, node.dtype), node)
        elif isinstance(primitive, graph.Count):
            view = self._follow(replace(View.dense(node.shape), offset=primitive.start), path)
            position = self._terms.add(Offsets(view, node.dtype))
        elif isinstance(primitive, graph.Gather):
            position = self._look_up(node, primitive, path)
            self.origins.add(node.origin)
        elif isinstance(primitive, Map):
            operands = self._broadcast_terms(node.operands, node.shape, path)
            position = operands[0]
            if primitive.function != COPY.function:
                apply = Apply(
                    primitive.function, operands, node.dtype, node.origin, primitive.failure
                )
                position = self._terms.add(
                    apply, (primitive, operands, node.dtype, node.origin.serial)
                )
            self.origins.add(node.origin)
        else:
            position = self.term(node.operands[0], (node, *path))
            if not finishes_op(node):
                self.origins.add(node.origin)
        self._positions[node, path] = position
        if node.operands and is_here:
            self._computed.append((node, path))
        return position

    def _broadcast_terms(self, nodes: Sequence[Node], shape: Shape, path: Path) -> tuple[int, ...]:
        return tuple([self.term(x, path if x.shape == shape else (shape, *path)) for x in nodes])

    def _follow(self, view: View, path: Path) -> View:
        view, blocked = follow(view, path)
        if blocked:
            self._lowering.blocked.add(blocked)
        return view

    def _load(self, node: Node, path: Path) -> int:
        place = self._lowering.place_of(node)
        return self._terms.add(Access(place.buffer, self._follow(place.view, path), place.dtype))

    def _look_up(self, node: Node, gather: graph.Gather, path: Path) -> int:
        """Adds the load for a gather. Unless its table lies in memory at strides, it is blocked."""
        indices = self._broadcast_terms(node.operands[1:], node.shape, path)
        table, maps, grouped = node.operands[0], list[Node](), self._lowering.group_of
        while isinstance(table.primitive, graph.IndexMap) and table not in grouped:
            maps.insert(0, table)
            (table,) = table.operands
        if table in grouped or isinstance(table.primitive, Input | Constant | Concatenate):
            place = self._lowering.place_of(table)
            view, blocked = follow(place.view, tuple(maps))
            if not (blocked or any(view.axes[axis].table for axis in gather.axes)):
                self.origins.update(each.origin for each in maps)
                picked = tuple(view.axes[axis] for axis in gather.axes)
                rest = (Axis(1, 0) if at in gather.axes else a for at, a in enumerate(view.axes))
                view = self._follow(View(tuple(rest), view.offset), (node.shape, *path))
                return self._terms.add(Lookup(place.buffer, view, node.dtype, indices, picked))
        self._lowering.blocked.add(node)
        return self._terms.add(Number(node.dtype.type(0)), node)


def _operands_within(node: Node, view: View) -> Iterator[tuple[Node, View]]:
    """Yields the operands that can be stored straight into a node's `view`, each with its own."""
    match node.primitive:
        case graph.Reshape() if undone := view.reshape(node.operands[0].shape):
            yield node.operands[0], undone
        case graph.Transpose(permutation):
            yield node.operands[0], view.transpose(inverse(permutation))
        case Concatenate(axis):
            yield from ((x, view.select(axis, span)) for x, span in pieces_along(node, axis))


def _anchors_and_operands(nodes: Sequence[Node]) -> list[tuple[Anchor, Node]]:
    """Returns each anchor with its input. A `Find` is two: a `Reduce`, and then itself."""
    pairs: list[tuple[Anchor, Node]] = []
    for node in nodes:
        anchor = node.primitive
        assert isinstance(anchor, Anchor)
        if isinstance(anchor, graph.Find):
            pairs += zip(
                (graph.Reduce(anchor.combine, anchor.axes), anchor), node.operands, strict=True
            )
        else:
            pairs.append((anchor, node.operands[0]))
    return pairs


def _can_read_image(stage: Stage) -> bool:
    """Returns whether an `Interpolate` can compute its prologue for each tap.

    Unless its axes separate, each lane loads from a place of its own. Then the prologue may read
    only one array that changes from place to place, and that at plain strides.
    """
    if stage.interpolation.positions == "scaled":
        return True
    terms, images = stage.prologue.terms, stage.images
    if len(images) != 1 or any(isinstance(term, Lookup | Offsets) for term in terms):
        return False
    return not any(axis.table for axis in images[0].view.axes)


def _main_order(formula: Formula) -> Order:
    """Returns the order in which to go through a formula's axes: that of its largest load."""
    loads = [load for load in formula.loads if not isinstance(load, Lookup)]
    main = max(loads, key=lambda load: load.nbytes, default=None)
    # A gather of whole rows follows the order of its table, of which the indices say nothing.
    if any(isinstance(load, Lookup) and load.view.distinct > 1 for load in formula.loads):
        main = None
    fits = main is not None and main.view.shape == formula.shape
    return main.view.moving_order if main and fits else tuple(range(len(formula.shape)))


def _sorted(origins: Iterable[Origin]) -> tuple[Origin, ...]:
    return tuple(sorted([x for x in origins if x.name], key=attrgetter("serial", "name")))
