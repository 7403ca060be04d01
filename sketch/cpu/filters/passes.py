"""Decides which of a pipeline's values are kept in rings, and which pass computes the others.

Nodes are met from the results back, so that all the uses of each are known by then. A value is
computed inside its readers unless it needs a border, or a ring costs less than doing so again.
A concatenation is computed inside a reader by splitting that into a part for each piece.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from sketch.cpu import machine
from sketch.cpu.filters.frame import Frame, shifted
from sketch.cpu.filters.methods import Method
from sketch.cpu.filters.parts import Borders, Edge, Offset, Part, Pass, Read, Source
from sketch.ir.graph import Concatenate, Map, Node, Pad, Shape, Slice, Stencil
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Access, Number, Pipeline
from sketch.plan.channels import MOST_CHANNELS

_MOST_TARGETS = 4
# Each part of a pass is tested for each row, and may have a formula of its own to compile.
_MOST_PARTS, _MOST_SPLIT_STEPS = 40, 400
# A part that covers less of a value is an edge, which may compute it again at a few offsets.
_EDGE_SHARE, _EDGE_OFFSETS = 1 / 8, 4
Use = tuple[Part, Read]


def find_passes(
    pipeline: Pipeline, frame: Frame, lane_bits: int, method_of: Callable[[Node], Method]
) -> list[Pass]:
    """The deepest first."""
    finder = _Finder(pipeline, frame, lane_bits, method_of)
    for node in reversed([*pipeline.leaves, *pipeline.nodes]):
        finder.visit(node)
    return sorted(finder.passes, key=lambda each: each.depth)[::-1]


class _Finder:
    def __init__(
        self, pipeline: Pipeline, frame: Frame, lane_bits: int, method_of: Callable[[Node], Method]
    ) -> None:
        self.passes: list[Pass] = []
        self._pipeline, self._frame, self._lane_bits = pipeline, frame, lane_bits
        self._methods = {node: method_of(node) for node in pipeline.nodes}
        self._uses: dict[Node, dict[Use, None]] = defaultdict(dict)
        # What has become of each part that was merged or split.
        self._successors: dict[Part, list[Part]] = {}
        self._short_sums: dict[Hashable, Part] = {}
        self._sinks: dict[Shape, Pass] = {}
        self._arrays: dict[tuple[Node, Borders], Source] = {}
        # About what computing each costs, with all that it is made of, and the narrow ones.
        self._costs: dict[Node, float] = {}
        self._narrow: set[Node] = set()
        # Numbers, plain rows of arrays, and the Maps that are made of nothing else.
        self._plain = {
            node
            for node, leaf in pipeline.leaves.items()
            if isinstance(leaf, Number) or frame.is_contiguous(leaf)
        }
        for node in pipeline.nodes:
            self._survey(node)

    def _survey(self, node: Node) -> None:
        primitive, costs = node.primitive, [self._costs.get(x, 0.5) for x in node.operands]
        is_extreme = False
        if isinstance(primitive, Map):
            self._costs[node] = min(SCALARS[primitive.function].cost + sum(costs), 1000)
            is_extreme = primitive.function in ("minimum", "maximum")
            is_extreme &= self._narrow.issuperset(node.operands)
            self._plain.update([node] * self._plain.issuperset(node.operands))
        elif isinstance(primitive, Stencil):
            self._costs[node] = primitive.taps * (8 if primitive.combine == "rank" else 1) + 0.5
            is_extreme = primitive.combine != "sum" and not primitive.weights
        elif isinstance(primitive, Slice):
            self._costs[node] = costs[0]
        elif isinstance(primitive, Concatenate):
            self._costs[node] = self._costs.get(max(node.operands, key=lambda x: x.size), 0.5)
        if is_extreme and self._is_narrow(node) and self._methods[node] == "formula":
            self._narrow.add(node)

    def _is_narrow(self, node: Node) -> bool:
        return node.dtype.kind != "f" and 8 * node.dtype.itemsize < self._lane_bits

    def visit(self, node: Node) -> None:
        is_own_pass = self._methods.get(node, "formula") != "formula"
        if store := self._pipeline.results.get(node):
            if is_own_pass and not self._uses[node] and self._frame.is_contiguous(store):
                self._compute(self._new_pass(node, 0, store), node)
                return
            if node.shape not in self._sinks:
                self._sinks[node.shape] = self._part(self._new_pass(node, 0, None)).owner
            sink = self._sinks[node.shape]
            sink.targets.append(store)
            for part in sink.parts:
                part.results.append(Read(node, (0,) * len(node.shape)))
                self._uses[node][part, part.results[-1]] = None
        if not (uses := self._sharing(list(self._uses.pop(node, ())))):
            return
        leaf = self._pipeline.leaves.get(node)
        if isinstance(node.primitive, Pad | Slice):
            ringed = [use for use in uses if not any(use[1].operands())]
        elif leaf is not None:
            ringed = [use for use in uses if self._needs_copy(leaf, use, uses)]
        else:
            ringed = uses if is_own_pass or self._wants_ring(node, uses) else []
            if not is_own_pass and self._beside_reader(node, ringed):
                return
        direct = [use for use in uses if use not in ringed] if ringed is not uses else []
        direct += self._through_rings(node, ringed, is_copy=leaf is not None)
        for part, read in direct:
            if isinstance(leaf, Access):
                key = node, read.borders
                part.steps[read] = self._arrays.setdefault(key, Source(*key, access=leaf))
            else:
                for each in self._current(part):
                    self._inline(each, read)

    def _beside_reader(self, node: Node, uses: Sequence[Use]) -> bool:
        """Lets the deepest pass that reads `node` fill its ring too, if that is like its own."""
        if len(uses) < 2 or isinstance(node.primitive, Concatenate):
            return False
        host, read = max(uses, key=lambda use: use[0].owner.depth)
        owner, others = host.owner, [use for use in uses if use != (host, read)]
        ring = owner.targets[0]
        if not isinstance(ring, Source) or read != Read(node, (0,) * len(node.shape)):
            return False
        is_alike = owner.shape == node.shape and owner.is_narrow == (node in self._narrow)
        has_room = _is_open(owner) and len(owner.targets) < _MOST_TARGETS
        can_read = (
            part.owner.depth < owner.depth and ring.borders.joined(each.borders) == ring.borders
            for part, each in others
        )
        if not (is_alike and has_room and all(can_read)):
            return False
        # The other ring's constant border is of another value, and perhaps of another type.
        borders: Borders | None = Borders()
        for _, each in others:
            borders = borders and borders.joined(each.borders)
        assert borders is not None
        source = Source(node, borders, maker=owner)
        owner.targets.append(source)
        host.results.append(read)
        self._inline(host, read)
        for part, each in others:
            part.steps[each] = source
        return True

    def _through_rings(self, node: Node, uses: Sequence[Use], is_copy: bool) -> list[Use]:
        """A ring has one border, so others get copies. Returns the reads that copy a leaf."""
        groups: list[tuple[Borders, list[Use]]] = []
        for use in sorted(uses, key=lambda use: not use[1].borders.edges):
            for index, (borders, members) in enumerate(groups):
                if joined := borders.joined(use[1].borders):
                    groups[index] = joined, [*members, use]
                    break
            else:
                groups.append((use[1].borders, [use]))
        copies: list[Use] = []
        for borders, members in reversed(groups):
            is_first = members is groups[0][1] and not is_copy
            members = members + copies * is_first
            source = Source(node, borders)
            source.maker = self._new_pass(node, 1 + max(p.owner.depth for p, _ in members), source)
            for part, read in members:
                part.steps[read] = source
            if is_first:
                self._compute(source.maker, node)
                return []
            leaf = self._pipeline.leaves.get(node)
            is_dense = isinstance(leaf, Access) and self._frame.is_contiguous(leaf)
            source.maker.is_narrow = self._is_narrow(node) and (is_dense or not is_copy)
            readers = [part.owner for part, _ in members]
            if is_dense and all(x.method == "formula" and not x.is_pieced for x in readers):
                assert isinstance(leaf, Access)
                source.middle = Source(node, borders, access=leaf)
            part = self._part(source.maker)
            part.results.append(Read(node, part.starts))
            copies.append((part, part.results[0]))
        return copies

    def _needs_copy(self, leaf: Access | Number, use: Use, uses: Sequence[Use]) -> bool:
        part, read = use
        if isinstance(leaf, Access) and self._frame.is_contiguous(leaf):
            return read.borders.on(self._frame.x) is not None
        if isinstance(leaf, Number):
            return bool(read.borders.fill) or _needs_rows(part)
        return bool(read.borders.edges) or _needs_rows(part) or self._repeats(read.node, uses) > 2

    def _wants_ring(self, node: Node, uses: Sequence[Use]) -> bool:
        for part, read in uses:
            owner = part.owner
            if owner.method != "formula" or owner.is_narrow != (node in self._narrow):
                return True
            if not all(self._hands_on(node, edge) for edge in read.borders.edges):
                return True
        if isinstance(node.primitive, Concatenate) and not self._may_split(node, uses):
            return True
        repeats = self._repeats(node, uses)
        cost = machine.RING_COST if self._frame.pixel <= MOST_CHANNELS else machine.FAR_RING_COST
        return (repeats - 1) * self._costs[node] > cost + repeats

    def _may_split(self, node: Node, uses: Sequence[Use]) -> bool:
        """Returns whether the readers of a concatenation may be split where its pieces meet."""
        cuts: dict[Part, set[tuple[int, ...]]] = defaultdict(set)
        for part, read in uses:
            if starts := tuple(span.start for _, span in part.spans(read))[1:]:
                cuts[part].add(starts)
        added: dict[Pass, int] = defaultdict(int)
        for part, each in cuts.items():
            added[part.owner] += len(set().union(*each))
            # Shifted reads have a formula for each mix of pieces, and a stencil loses its band.
            is_mixed = len(each) > 1 and self._costs[node] > 0.5
            has_stencil = any(isinstance(x.node.primitive, Stencil) for x in part.steps)
            if is_mixed or has_stencil or len(part.steps) > _MOST_SPLIT_STEPS:
                return False
        return all(len(owner.parts) + count <= _MOST_PARTS for owner, count in added.items())

    def _hands_on(self, node: Node, edge: Edge) -> bool:
        """Whether the border around `node` may go around its operands instead."""
        if edge.mode == "constant" or isinstance(node.primitive, Concatenate):
            return False
        if isinstance(node.primitive, Stencil):
            return node.primitive.size[edge.axis] == 1
        # The rows of an array have their borders for nothing. A ring would be needed for each.
        if node in self._plain:
            return edge.axis != self._frame.x
        others = [x for x in node.operands if not isinstance(self._pipeline.leaves.get(x), Number)]
        is_scaled = len(others) == 1 and isinstance(others[0].primitive, Stencil)
        return is_scaled and self._hands_on(others[0], edge)

    def _repeats(self, node: Node, uses: Sequence[Use]) -> float:
        """How often an element would be computed, if the rows of a band share what they can."""
        offsets: dict[Part, set[Offset]] = defaultdict(set)
        for part, read in uses:
            offsets[part].add(read.offset)
        total, rows = 0.0, range(machine.BAND_ROWS)
        for part, at in offsets.items():
            if part.owner.is_pieced:
                share = min(part.size / node.size, 1)
                if len(at) > _EDGE_OFFSETS:
                    total += len(at)
                elif share > _EDGE_SHARE:
                    total += len(at) * share
                continue
            axes = self._frame.rows
            bands = [{shifted(each, axis, row) for each in at for row in rows} for axis in axes]
            total += min([len(at), *(len(band) / len(rows) for band in bands)])
        return total

    def _sharing(self, uses: Sequence[Use]) -> list[Use]:
        """Passes that need one value at one place become one pass, where they can."""
        first: dict[Hashable, Part] = {}
        for part, read in uses:
            self._merge(self._current(part)[0], read, first)
        return list(dict.fromkeys((x, read) for part, read in uses for x in self._current(part)))

    def _merge(self, part: Part, shared: Hashable, first: dict[Hashable, Part]) -> None:
        """Moves a part's work into the `first` like pass that has `shared` too, if it has room."""
        owner = part.owner
        if not _is_open(owner):
            return
        borders = {x.borders for x in owner.targets if isinstance(x, Source)}
        key = shared, owner.depth, owner.shape, owner.is_narrow, *borders
        host = self._current(first.setdefault(key, part))[0]
        has_room = _is_open(host.owner) and len(host.owner.targets + owner.targets) <= _MOST_TARGETS
        if host is not part and has_room:
            self._successors[part] = [host]
            self.passes.remove(owner)
            host.results += part.results
            host.steps |= part.steps
            host.pieces |= part.pieces
            host.owner.targets += owner.targets
            for target in owner.targets:
                assert isinstance(target, Source)
                target.maker = host.owner

    def _current(self, part: Part) -> list[Part]:
        if part not in self._successors:
            return [part]
        return [each for successor in self._successors[part] for each in self._current(successor)]

    def _new_pass(self, node: Node, depth: int, target: Source | Access | None) -> Pass:
        self.passes.append(Pass(node.shape, depth, targets=[] if target is None else [target]))
        return self.passes[-1]

    def _part(self, owner: Pass) -> Part:
        owner.parts.append(Part(owner, (0,) * len(owner.shape), owner.shape))
        return owner.parts[-1]

    def _inline(self, part: Part, read: Read) -> None:
        part.steps[read] = None
        parts = [part]
        if isinstance(read.node.primitive, Concatenate):
            parts = self._split(part, read, read.node.primitive.axis)
        for each in parts:
            for operand in each.operands(read) if read.node.operands else ():
                self._uses[operand.node][each, operand] = None

    def _split(self, part: Part, read: Read, axis: int) -> list[Part]:
        """Replaces a part by one for each piece of a concatenation that it reads."""
        spans, siblings = list(part.spans(read)), part.owner.parts
        parts = [part.narrowed(axis, span) for _, span in spans] if spans[1:] else [part]
        for each, (piece, _) in zip(parts, spans, strict=True):
            each.pieces[read] = piece
        if spans[1:]:
            self._successors[part], at = parts, siblings.index(part)
            siblings[at : at + 1] = parts
        return parts

    def _compute(self, owner: Pass, node: Node) -> None:
        owner.method, owner.is_narrow = self._methods[node], node in self._narrow
        part = self._part(owner)
        part.results.append(Read(node, part.starts))
        if owner.method == "formula":
            self._inline(part, part.results[0])
            stencil = node.primitive
            # One short sum of several values, as in a local variance, is one sweep of the rows.
            is_short = isinstance(stencil, Stencil) and stencil.taps <= machine.LONGEST_BOX
            if isinstance(stencil, Stencil) and is_short and stencil.summation == "level":
                self._merge(part, stencil, self._short_sums)
        else:
            self._uses[node.operands[0]][part, Read(node.operands[0], part.starts)] = None


def _is_open(each: Pass) -> bool:
    """Whether it could fill more rings."""
    return each.method == "formula" and not each.is_pieced and each.depth > 0


def _needs_rows(part: Part) -> bool:
    """Whether it takes its operands only as plain rows."""
    return part.owner.is_narrow or part.owner.method != "formula"
