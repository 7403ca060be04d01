"""Decides which of a pipeline's values are stored in rings, and which pass computes the others.

Nodes are visited from the results back, so all the uses of a node are known when it is reached.
A value is recomputed inside its readers, unless it needs a border or a ring costs less than that.
A reader computes a concatenation by being split, into a part for each piece that it meets.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from sketch.cpu import machine
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.methods import Method
from sketch.cpu.filters.parts import AxisBorder, Borders, PassPart, Read, RowPass, RowSource
from sketch.ir.graph import Concatenate, Map, Node, Pad, Shape, Slice, Stencil
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Access, Number, Pipeline
from sketch.plan.channels import MOST_CHANNELS
from sketch.plan.pipelines import Offset, shifted
from sketch.plan.storing import gain_of_storing
from sketch.symbolic import max, min

# The most rings that one pass fills.
_MOST_TARGETS = 4
# The most parts of a pass. Each is tested for each row, and may have its own formula to compile.
_MOST_PARTS = 40
# A part with more reads than this is too long to be copied by splitting it.
_MOST_SPLIT_READS = 400
# A part that covers at most this share of a value is an edge. Its work does not count as long as
# it reads the value at no more than `_EDGE_OFFSETS` offsets.
_EDGE_SHARE = 1 / 8
_EDGE_OFFSETS = 4
# The cost of a load, where a simple operation costs 1.
_LOAD_COST = 0.5

# A part, and one of the reads that it needs.
_Use = tuple[PassPart, Read]


def find_passes(
    pipeline: Pipeline, frame: RowFrame, lane_bits: int, methods: Mapping[Node, Method]
) -> list[RowPass]:
    """Returns the passes that compute a pipeline, each ahead of those that read it."""
    planner = _PassPlanner(pipeline, frame, lane_bits, methods)
    for node in reversed([*pipeline.leaves, *pipeline.nodes]):
        planner.visit(node)
    return sorted(planner.passes, key=lambda each: each.depth)[::-1]


class _PassPlanner:
    def __init__(
        self, pipeline: Pipeline, frame: RowFrame, lane_bits: int, methods: Mapping[Node, Method]
    ) -> None:
        self.passes: list[RowPass] = []
        self._pipeline, self._frame, self._lane_bits = pipeline, frame, lane_bits
        self._methods = methods
        # The uses of each node that is still to be visited, as an ordered set.
        self._uses: dict[Node, dict[_Use, None]] = defaultdict(dict)
        # The parts that have taken the place of each one that was merged or split.
        self._successors: dict[PassPart, list[PassPart]] = {}
        # The first part to compute each short sum, which others with the same weights may join.
        self._short_sums: dict[Hashable, PassPart] = {}
        # The pass that writes the pipeline's results of each shape.
        self._last_passes: dict[Shape, RowPass] = {}
        self._arrays: dict[tuple[Node, Borders], RowSource] = {}
        # About what it costs to compute an element of each node. The default is a load.
        self._costs: dict[Node, float] = defaultdict(lambda: _LOAD_COST)
        # The extremes and ranks that are computed in a pass that `is_narrow`.
        self._narrow: set[Node] = set()
        # Numbers, arrays with contiguous rows, and the Maps that are made of nothing else.
        self._plain = {
            node
            for node, leaf in pipeline.leaves.items()
            if isinstance(leaf, Number) or frame.is_contiguous(leaf)
        }
        for node in pipeline.nodes:
            self._survey(node)

    def _survey(self, node: Node) -> None:
        """Notes the cost of `node`, and whether it is plain or narrow."""
        primitive, costs = node.primitive, [self._costs[x] for x in node.operands]
        only_compares = False
        if isinstance(primitive, Map):
            self._costs[node] = min(SCALARS[primitive.function].cost + sum(costs), 1000)
            only_compares = primitive.function in ("minimum", "maximum")
            only_compares &= self._narrow.issuperset(node.operands)
            if self._plain.issuperset(node.operands):
                self._plain.add(node)
        elif isinstance(primitive, Stencil):
            tap_cost = 8 if primitive.combine == "rank" else 1
            self._costs[node] = primitive.taps * tap_cost + _LOAD_COST
            only_compares = primitive.combine != "sum" and not primitive.weights
        elif isinstance(primitive, Slice | Concatenate):
            self._costs[node] = self._costs[max(node.operands, key=lambda x: x.size)]
        if only_compares and self._has_narrow_type(node) and self._methods[node] == "formula":
            self._narrow.add(node)

    def _has_narrow_type(self, node: Node) -> bool:
        return node.dtype.kind != "f" and 8 * node.dtype.itemsize < self._lane_bits

    def visit(self, node: Node) -> None:
        """Settles how each use of `node` gets it. All the nodes that read it have been visited."""
        is_loop = self._methods.get(node, "formula") != "formula"
        if store := self._pipeline.results.get(node):
            if is_loop and not self._uses[node] and self._frame.is_contiguous(store):
                self._compute(self._new_pass(node, 0, [store]), node)
                return
            self._write_in_last_pass(node, store)
        if not (uses := self._with_readers_merged(list(self._uses.pop(node, ())))):
            return
        leaf = self._pipeline.leaves.get(node)
        if isinstance(node.primitive, Pad | Slice):
            from_ring = [(part, read) for part, read in uses if not read.operands()]
        elif leaf is not None:
            from_ring = [use for use in uses if self._needs_copy(leaf, use, uses)]
        else:
            from_ring = uses if is_loop or self._wants_ring(node, uses) else []
            if not is_loop and self._store_in_deepest_reader(node, from_ring):
                return
        direct = [] if from_ring is uses else [use for use in uses if use not in from_ring]
        direct += self._store_in_rings(node, from_ring)
        for part, read in direct:
            if isinstance(leaf, Access):
                key = node, read.borders
                part.sources[read] = self._arrays.setdefault(key, RowSource(*key, access=leaf))
            else:
                for each in self._current(part):
                    self._inline(each, read)

    def _write_in_last_pass(self, node: Node, store: Access) -> None:
        if node.shape not in self._last_passes:
            self._last_passes[node.shape] = self._new_pass(node, 0, [])
            self._last_passes[node.shape].new_part()
        last, read = self._last_passes[node.shape], Read(node, (0,) * len(node.shape))
        last.targets.append(store)
        for part in last.parts:
            part.results.append(read)
            self._uses[node][part, read] = None

    def _store_in_deepest_reader(self, node: Node, uses: Sequence[_Use]) -> bool:
        """Has the deepest pass that reads `node` fill a ring of it for the others, if it can.

        That saves a pass. Returns whether it could.
        """
        if len(uses) < 2 or isinstance(node.primitive, Concatenate):
            return False
        deepest, read = max(uses, key=lambda use: use[0].parent.depth)
        producer, others = deepest.parent, [use for use in uses if use != (deepest, read)]
        ring = producer.targets[0]
        if not isinstance(ring, RowSource) or read != Read(node, (0,) * len(node.shape)):
            return False
        is_alike = producer.shape == node.shape and producer.is_narrow == (node in self._narrow)
        has_room = _can_fill_more_rings(producer) and len(producer.targets) < _MOST_TARGETS
        can_read = (
            part.parent.depth < producer.depth and ring.borders.joined(x.borders) == ring.borders
            for part, x in others
        )
        if not (is_alike and has_room and all(can_read)):
            return False
        # The first ring's borders will not do: a constant one has a fill of that ring's type.
        borders: Borders | None = Borders()
        for _, each in others:
            borders = borders and borders.joined(each.borders)
        assert borders is not None
        source = RowSource(node, borders, producer=producer)
        producer.targets.append(source)
        deepest.results.append(read)
        self._inline(deepest, read)
        for part, each in others:
            part.sources[each] = source
        return True

    def _store_in_rings(self, node: Node, uses: Sequence[_Use]) -> list[_Use]:
        """Gives the uses a ring for each set of borders that they need.

        The first ring of a computed value is filled by computing it, and any others are copies of
        that one. All the rings of a leaf are copies, and the uses that those make are returned.
        """
        groups: list[tuple[Borders, list[_Use]]] = []
        for use in sorted(uses, key=lambda use: not use[1].borders.axes):
            for index, (borders, members) in enumerate(groups):
                if joined := borders.joined(use[1].borders):
                    groups[index] = joined, [*members, use]
                    break
            else:
                groups.append((use[1].borders, [use]))
        leaf, copies = self._pipeline.leaves.get(node), list[_Use]()
        array = leaf if isinstance(leaf, Access) and self._frame.is_contiguous(leaf) else None
        for borders, members in reversed(groups):
            is_computed = leaf is None and members is groups[0][1]
            readers = members + copies if is_computed else members
            ring, depth = RowSource(node, borders), max(part.parent.depth for part, _ in readers)
            ring.producer = self._new_pass(node, depth + 1, [ring])
            for part, read in readers:
                part.sources[read] = ring
            if is_computed:
                self._compute(ring.producer, node)
                return []
            ring.producer.is_narrow = self._has_narrow_type(node) and bool(array or leaf is None)
            if array and all(_is_one_formula(part.parent) for part, _ in readers):
                ring.middle = RowSource(node, borders, access=array)
            part = ring.producer.new_part()
            part.results.append(Read(node, part.starts))
            copies.append((part, part.results[0]))
        return copies

    def _needs_copy(self, leaf: Access | Number, use: _Use, uses: Sequence[_Use]) -> bool:
        """Returns whether `use` has to read a leaf from a ring, or gains by it."""
        part, read = use
        if isinstance(leaf, Access) and self._frame.is_contiguous(leaf):
            return read.borders.on(self._frame.x) is not None
        if part.parent.is_narrow or part.parent.method != "formula":
            # Such a pass loads only contiguous rows.
            return True
        if isinstance(leaf, Number):
            return bool(read.borders.fill)
        if read.borders.axes:
            return True
        # Going through a ring costs about as much as gathering the elements once.
        return gain_of_storing(self._times_computed(read.node, uses), computing=1, storing=1) > 0

    def _wants_ring(self, node: Node, uses: Sequence[_Use]) -> bool:
        """Returns whether a computed value has to be stored in a ring, or gains by it."""
        for part, read in uses:
            if part.parent.method != "formula" or part.parent.is_narrow != (node in self._narrow):
                return True
            if not all(self._passes_border_on(node, border) for border in read.borders.axes):
                return True
        if isinstance(node.primitive, Concatenate) and not self._may_split(node, uses):
            return True
        times = self._times_computed(node, uses)
        ring = machine.RING_COST if self._frame.pixel <= MOST_CHANNELS else machine.FAR_RING_COST
        # Each time that it would have been computed, it is loaded instead.
        return gain_of_storing(times, self._costs[node], storing=ring + times) > 0

    def _may_split(self, node: Node, uses: Sequence[_Use]) -> bool:
        """Returns whether the readers of a concatenation may be split where its pieces meet."""
        # For each part, where each of its reads would split it.
        cuts: dict[PassPart, set[tuple[int, ...]]] = defaultdict(set)
        for part, read in uses:
            if starts := tuple(span.start for _, span in part.spans(read))[1:]:
                cuts[part].add(starts)
        added: dict[RowPass, int] = defaultdict(int)
        for part, each in cuts.items():
            added[part.parent] += len(set().union(*each))
            # Shifted reads need a formula for each mix of pieces, and a stencil loses its band.
            is_mixed = len(each) > 1 and self._costs[node] > _LOAD_COST
            has_stencil = any(isinstance(x.node.primitive, Stencil) for x in part.sources)
            if is_mixed or has_stencil or len(part.sources) > _MOST_SPLIT_READS:
                return False
        return all(len(each.parts) + count <= _MOST_PARTS for each, count in added.items())

    def _passes_border_on(self, node: Node, border: AxisBorder) -> bool:
        """Returns whether a border around `node` may go around its operands instead."""
        if border.mode == "constant" or isinstance(node.primitive, Concatenate):
            return False
        if isinstance(node.primitive, Stencil):
            return node.primitive.size[border.axis] == 1
        if node in self._plain:
            # Across rows an array's border is free. Along the row, each array would need a ring.
            return border.axis != self._frame.x
        others = [x for x in node.operands if not isinstance(self._pipeline.leaves.get(x), Number)]
        follows_stencil = len(others) == 1 and isinstance(others[0].primitive, Stencil)
        return follows_stencil and self._passes_border_on(others[0], border)

    def _times_computed(self, node: Node, uses: Sequence[_Use]) -> float:
        """Returns about how often each element of `node` is computed if it is not stored."""
        offsets: dict[PassPart, set[Offset]] = defaultdict(set)
        for part, read in uses:
            offsets[part].add(read.offset)
        total, rows = 0.0, range(machine.BAND_ROWS)
        for part, at in offsets.items():
            if not part.parent.is_split:
                # The rows of a band compute the elements that they share only once.
                bands = [{shifted(x, a, row) for x in at for row in rows} for a in self._frame.rows]
                total += min([len(at), *(len(band) / len(rows) for band in bands)])
            elif len(at) > _EDGE_OFFSETS:
                total += len(at)
            elif (share := min(part.size / node.size, 1)) > _EDGE_SHARE:
                total += len(at) * share
        return total

    def _with_readers_merged(self, uses: Sequence[_Use]) -> list[_Use]:
        """Merges the passes that make the same read, where it can, and returns the uses left."""
        first: dict[Hashable, PassPart] = {}
        for part, read in uses:
            self._merge(self._current(part)[0], read, first)
        return list(dict.fromkeys((x, read) for part, read in uses for x in self._current(part)))

    def _merge(self, part: PassPart, shared: Hashable, first: dict[Hashable, PassPart]) -> None:
        """Moves the work of `part` into the first pass like its own that has `shared` too.

        `first` remembers those passes' parts. Nothing moves if that pass has no room.
        """
        old = part.parent
        if not _can_fill_more_rings(old):
            return
        rings = [x for x in old.targets if isinstance(x, RowSource)]
        key = shared, old.depth, old.shape, old.is_narrow, *{ring.borders for ring in rings}
        merged = self._current(first.setdefault(key, part))[0]
        new = merged.parent
        has_room = _can_fill_more_rings(new) and len(new.targets) + len(rings) <= _MOST_TARGETS
        if merged is not part and has_room:
            self._successors[part] = [merged]
            self.passes.remove(old)
            merged.results += part.results
            merged.sources |= part.sources
            merged.pieces |= part.pieces
            new.targets += rings
            for ring in rings:
                ring.producer = new

    def _current(self, part: PassPart) -> list[PassPart]:
        """Returns the parts that now do the work of `part`."""
        if part not in self._successors:
            return [part]
        return [each for successor in self._successors[part] for each in self._current(successor)]

    def _new_pass(self, node: Node, depth: int, targets: list[RowSource | Access]) -> RowPass:
        self.passes.append(RowPass(node.shape, depth, targets))
        return self.passes[-1]

    def _inline(self, part: PassPart, read: Read) -> None:
        """Has `part` compute `read` itself, which makes it a user of the operands."""
        part.sources[read] = None
        parts = [part]
        if isinstance(read.node.primitive, Concatenate):
            parts = self._split(part, read, read.node.primitive.axis)
        for each in parts:
            for operand in each.operands(read):
                self._uses[operand.node][each, operand] = None

    def _split(self, part: PassPart, read: Read, axis: int) -> list[PassPart]:
        """Replaces `part` by one for each piece of a concatenation that it reads. Returns those."""
        spans, siblings, parts = list(part.spans(read)), part.parent.parts, [part]
        if len(spans) > 1:
            parts = self._successors[part] = [part.narrowed(axis, span) for _, span in spans]
            at = siblings.index(part)
            siblings[at : at + 1] = parts
        for each, (piece, _) in zip(parts, spans, strict=True):
            each.pieces[read] = piece
        return parts

    def _compute(self, new: RowPass, node: Node) -> None:
        """Makes `node` the result of a pass that has no parts yet."""
        new.method, new.is_narrow = self._methods[node], node in self._narrow
        part, stencil = new.new_part(), node.primitive
        part.results.append(Read(node, part.starts))
        if new.method != "formula":
            self._uses[node.operands[0]][part, Read(node.operands[0], part.starts)] = None
            return
        self._inline(part, part.results[0])
        # The same short sum of several values, as in a local variance, is best one pass.
        is_short = isinstance(stencil, Stencil) and stencil.taps <= machine.LONGEST_BOX
        if isinstance(stencil, Stencil) and is_short and stencil.summation == "level":
            self._merge(part, stencil, self._short_sums)


def _is_one_formula(each: RowPass) -> bool:
    return each.method == "formula" and not each.is_split


def _can_fill_more_rings(each: RowPass) -> bool:
    return _is_one_formula(each) and each.depth > 0
