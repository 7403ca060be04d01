"""Turns a pipeline into passes over tiles.

A value is stored, and so gets a pass, if it is a result, has a border, is a concatenation, or is
read at several offsets. Any other value is computed inside the pass that reads it.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sketch.ir.graph import Array, Concatenate, Map, Node, Origin, Pad, Slice, Stencil
from sketch.ir.index import Index
from sketch.ir.stages import Access, Buffer, Formula, Number, Pipeline, Result
from sketch.ir.terms import Terms, intermediate
from sketch.ir.view import View
from sketch.opencl.formulas import Shifted
from sketch.opencl.tiles.passes import (
    UNROLLED_TAPS,
    Margin,
    TapLoop,
    TilePass,
    tap_of,
    with_shifts_in_tiles,
)
from sketch.opencl.tiles.wrapping import plain_nodes, with_wraps_at_arrays
from sketch.ops.builder import pieces_along
from sketch.plan.channels import MOST_CHANNELS
from sketch.plan.destinations import COPY
from sketch.plan.expansion import StencilLimits, expanded
from sketch.plan.fusion import consumers_of
from sketch.plan.pipelines import Offset, added, operands_at, shifted
from sketch.plan.stencils import StencilWriter
from sketch.plan.storing import gain_of_storing


class _Write(NamedTuple):
    """What one pass does: it computes `source`, and stores it with its borders in `target`.

    The target is the source itself, or else the Pad or the Concatenate that it is part of.
    """

    source: Node
    target: Node
    # Where the source's first element lies in the target.
    place: Offset
    margins: tuple[Margin, ...]
    # The ops of the Pads and Concatenates between the source and the target.
    origins: tuple[Origin, ...]

    @property
    def region(self) -> Hashable:
        """What is equal in writes that cover the same positions, and so may become one pass."""
        return self.source.shape, self.place, tuple(x[:4] for x in self.margins)


def passes_of_pipeline(planned: Pipeline, has_float64: bool) -> list[TilePass]:
    """Returns the passes that compute a pipeline, each ahead of those that read it."""
    shape = max((node.shape for node in planned.results), key=np.prod)
    x = [planned.order[-1], *(axis for axis in planned.order if shape[axis] > MOST_CHANNELS)][-1]
    # Each pass costs a barrier and a tile, so stencils are cut into fewer parts than on a CPU.
    limits = StencilLimits(x, _is_unrolled, _keeps_promise, longest_box=32, extreme_taps=9)
    pipeline = expanded(planned, limits._replace(has_float64=has_float64))
    return _TilePassPlanner(with_wraps_at_arrays(pipeline)).passes()


def _is_unrolled(node: Node) -> bool:
    """Returns whether `node` is written out in a formula, as all are but stencils of many taps."""
    return not isinstance(node.primitive, Stencil) or node.primitive.taps <= UNROLLED_TAPS


def _keeps_promise(node: Node) -> bool:
    assert isinstance(node.primitive, Stencil)
    return node.primitive.summation == "level" and _is_unrolled(node)


class _TilePassPlanner:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._zero = pipeline, (0,) * len(pipeline.order)
        self._nodes = [*pipeline.leaves, *pipeline.nodes]
        self._consumers = consumers_of(self._nodes)
        self._plain = plain_nodes(pipeline)
        self._writes: list[_Write] = []
        # For each value that is stored, a write in whose target its readers find it.
        self._stored_by: dict[Node, _Write] = {}
        self._choose_what_to_store()
        self._stores = {
            node: pipeline.results.get(node) or intermediate(node.shape, node.dtype, pipeline.order)
            for node in dict.fromkeys(write.target for write in self._writes)
        }

    def passes(self) -> list[TilePass]:
        """Returns the passes by level, which is the length of the longest chain that leads to one.

        The passes of a level that cover the same positions are merged.
        """
        made = [self._pass(write) for write in reversed(self._writes)]
        writers: dict[Buffer, list[int]] = defaultdict(list)
        for index, each in enumerate(made):
            writers[each.stores[0].buffer].append(index)

        @functools.cache
        def level(index: int) -> int:
            loads = (x for at in writers[made[index].stores[0].buffer] for x in made[at].loads)
            earlier = (writers[load.buffer][0] for load in loads if load.buffer in writers)
            return 1 + max(map(level, earlier), default=0)

        alike: dict[Hashable, list[TilePass]] = defaultdict(list)
        for index in sorted(range(len(made)), key=level):
            each = made[index]
            is_alone = each.loops or len(writers[each.stores[0].buffer]) > 1
            key = level(index), each.formula.shape, tuple(x[:4] for x in each.margins)
            alike[index if is_alone else key].append(each)
        passes: list[TilePass] = []
        for _, groups in itertools.groupby(alike.values(), lambda group: group[0].stores[0].buffer):
            # The pieces of a value stay side by side, after the tiles that they read.
            pieces = [with_shifts_in_tiles(_merged(group)) for group in groups]
            passes += [*(x for each in pieces for x in each[:-1]), *(each[-1] for each in pieces)]
        # Index maps that became strides are in no node, so the last pass takes their ops.
        rest = set(self._pipeline.origins).difference(*(each.origins for each in passes))
        return [*passes[:-1], replace(passes[-1], origins=(*passes[-1].origins, *sorted(rest)))]

    def _choose_what_to_store(self) -> None:
        """Fills in the writes, from the results back, so that all reads of a node are known."""
        # For each node, the region of each pass that reads it, and the offset at which it does.
        reads: dict[Node, set[tuple[Hashable, Offset]]] = defaultdict(set)
        absorbed = set[Node]()
        for node in reversed(self._nodes):
            if node in absorbed or isinstance(self._pipeline.leaves.get(node), Number):
                continue
            needed = reads[node]
            # Computing a value again always costs more than a tile does, unless it is a Slice.
            cost = 0 if isinstance(node.primitive, Slice) else 1
            gains = gain_of_storing(len(needed), computing=cost, storing=0) > 0
            is_joined = isinstance(node.primitive, Pad | Concatenate)
            padded = next((x for x in self._writes if x.source is node and x.margins), None)
            if padded and not is_joined:
                # It is stored inside its border anyway, so its other readers find it there.
                self._stored_by[node], needed = padded, {(padded.region, self._zero)}
            if node in self._pipeline.results or is_joined or (gains and not padded):
                self._stored_by.setdefault(node, _Write(node, node, self._zero, (), ()))
                writes = list(self._writes_of(node, node, self._zero, absorbed))
                self._writes += writes
                if is_joined:
                    for write in writes:
                        reads[write.source].add((write.region, self._zero))
                    continue
                if not padded:
                    needed = {(writes[0].region, self._zero)}
            for operand, shift in _operands_or_corners(node):
                reads[operand] |= {(region, added(at, shift)) for region, at in needed}

    def _writes_of(
        self, node: Node, target: Node, place: Offset, absorbed: set[Node]
    ) -> Iterator[_Write]:
        """Yields the writes that store `node` at `place` in `target`.

        Pads and Concatenates that nothing else reads are done on the way, and join `absorbed`.
        """

        def is_own(inner: Node, kind: type) -> bool:
            is_free = len(self._consumers[inner]) == 1 and inner not in self._pipeline.results
            return isinstance(inner.primitive, kind) and is_free

        if isinstance(node.primitive, Concatenate):
            axis = node.primitive.axis
            for piece, span in pieces_along(node, axis):
                at = shifted(place, axis, span.start)
                if is_own(piece, Concatenate):
                    absorbed.add(piece)
                    yield from self._writes_of(piece, target, at, absorbed)
                elif piece.size:
                    yield _Write(piece, target, at, (), (node.origin,))
            return
        margins, origins, begins = list[Margin](), list[Origin](), list(place)
        while isinstance(pad := node.primitive, Pad) and (node is target or is_own(node, Pad)):
            if any(margin.axis == pad.axis for margin in margins):
                break
            fills = tuple(np.frombuffer(pad.fill, node.dtype))
            margins.append(Margin(pad.axis, pad.begin, pad.end, pad.mode, fills))
            origins.append(node.origin)
            absorbed.add(node)
            begins[pad.axis], node = pad.begin, node.operands[0]
        yield _Write(node, target, tuple(begins), tuple(margins), tuple(origins))

    def _pass(self, write: _Write) -> TilePass:
        writer = _PassFormula(self._pipeline, write, self._stored)
        formula = writer.formula(writer.term(write.source, self._zero))
        origins = tuple(each for each in (*writer.origins, *write.origins) if each.name)
        store, order = self._stores[write.target], self._pipeline.order
        return TilePass(
            formula, (store,), write.place, order, origins, write.margins, (*writer.loops,)
        )

    def _stored(self, write: _Write, node: Node, shift: Sequence[Index]) -> Access | None:
        """Returns the load by which `write` reads `node`, or None if it computes that itself."""
        if (producer := self._stored_by.get(node)) is None or producer.target is write.target:
            return None
        # Two values with one border are made in one pass, which shares their work.
        is_merged = producer.margins and write.region == producer.region and shift == self._zero
        # A wrapped border reads the other end of an axis, which is in no tile.
        wraps = any(margin.mode == "wrap" for margin in write.margins)
        if is_merged or (wraps and write.source in self._plain):
            return None
        return Shifted.of(self._stores[producer.target], added(shift, producer.place))


_FindsStored = Callable[[_Write, Node, Sequence[Index]], Access | None]


class _PassFormula:
    """Builds the formula of one write, and a loop for each stencil that is not written out."""

    def __init__(self, pipeline: Pipeline, write: _Write, stored: _FindsStored) -> None:
        self._pipeline, self._write, self._stored, self._terms = pipeline, write, stored, Terms()
        self._positions: dict[tuple[Node, tuple[Index, ...]], int] = {}
        self.origins: dict[Origin, None] = {}
        self.loops: list[TapLoop] = []

    def formula(self, result: int) -> Formula:
        return self._terms.formula(self._write.source.shape, [result])

    def term(self, node: Node, shift: tuple[Index, ...]) -> int:
        """Returns the term for `node` at an offset. Chains can be long, so it does not recurse."""
        waiting, positions = [(node, shift)], self._positions
        while waiting:
            each, at = key = waiting[-1]
            load = self._load(each, at)
            reads = operands_at(each, at) if load is None and _is_unrolled(each) else []
            if missing := [x for x in reads if x not in positions]:
                waiting += reversed(missing)
            elif waiting.pop() not in positions:
                operands = [positions[x] for x in reads]
                positions[key] = self._terms.add(load) if load else self._apply(each, at, operands)
        return positions[node, shift]

    def _load(self, node: Node, shift: Sequence[Index]) -> Access | Number | None:
        """Returns the term that loads `node` at an offset, or None if it has to be computed."""
        stored, leaf = self._stored(self._write, node, shift), self._pipeline.leaves.get(node)
        if stored or not isinstance(leaf, Access):
            return stored or leaf
        view = leaf.view
        for axis, (at, length) in enumerate(zip(shift, self._write.source.shape, strict=True)):
            assert isinstance(at, int)
            view = view.select(axis, range(at, at + length))
        return replace(leaf, view=view)

    def _apply(self, node: Node, shift: tuple[Index, ...], operands: list[int]) -> int:
        """Adds the terms that compute `node` at an offset, given those of its operands."""
        primitive = node.primitive
        self.origins[node.origin] = None
        if isinstance(primitive, Map) and primitive != COPY:
            return self._terms.apply(primitive.function, node.origin, *operands, dtype=node.dtype)
        if not isinstance(primitive, Stencil):
            assert isinstance(primitive, Slice | Map)
            return operands[0]
        if not _is_unrolled(node):
            return self._loop(node, primitive, shift)

        def weigh(value: int, tap: int) -> int:
            return self._weighted(node, value, np.argwhere(primitive.footprint)[tap].tolist())

        given = weigh if len(node.operands) > 1 else None
        writer = StencilWriter(self._terms, primitive, node.dtype, node.origin, given)
        return writer.write([operands], x=len(shift) - 1)[0]

    def _loop(self, node: Node, stencil: Stencil, shift: tuple[Index, ...]) -> int:
        """Adds a loop over the stencil's taps, and returns the term for its result."""
        body = _PassFormula(self._pipeline, self._write, self._stored)
        formula = body.formula(body._tap(node, stencil, shift))
        (lead, count, _), places = stencil.steps, np.flatnonzero(stencil.footprint)
        listed = places[:count] if lead is None else np.r_[places[lead], places[:count]]
        is_whole_box = lead is None and count == len(stencil.mask)
        how = None if is_whole_box else listed, stencil.rank, stencil.summation == "ordered"
        self.loops.append(TapLoop(stencil.combine, formula, len(listed), *how))
        return self._terms.add(Result(len(self.loops) - 1, node.dtype))

    def _tap(self, node: Node, stencil: Stencil, shift: tuple[Index, ...]) -> int:
        """Returns what one step of a loop combines: a tap or a mirrored pair, with its weight."""
        at, apply, origin = tap_of(stencil.size), self._terms.apply, node.origin
        tap = self.term(node.operands[0], added(shift, at))
        if sign := stencil.steps.sign:
            mirrored = [length - 1 - index for length, index in zip(stencil.size, at, strict=True)]
            other = self.term(node.operands[0], added(shift, mirrored))
            centre = np.arange(len(stencil.mask)) == len(stencil.mask) // 2
            is_centre = self._looked_up(_table(centre.reshape(stencil.size)), at)
            pair = apply("add" if sign > 0 else "subtract", origin, tap, other)
            tap = apply("where", origin, is_centre, tap, pair)
        return self._weighted(node, tap, at) if stencil.weights or len(node.operands) > 1 else tap

    def _weighted(self, node: Node, tap: int, at: Sequence[Index]) -> int:
        """Returns `tap` with the weight at one place of the footprint, loaded from an array."""
        stencil, apply, origin = node.primitive, self._terms.apply, node.origin
        assert isinstance(stencil, Stencil)
        if stencil.weights:
            dense = np.zeros(stencil.size, node.dtype)
            dense[stencil.footprint] = stencil.weights_for(node.dtype)
            weights: Access | Number = _table(dense)
        else:
            weights = self._pipeline.leaves[node.operands[1]]
        assert isinstance(weights, Access)
        weight = self._looked_up(weights, at)
        product = apply("multiply" if stencil.combine == "sum" else "add", origin, tap, weight)
        if stencil.weights or stencil.keeps_zeros or node.dtype.kind != "f":
            return product
        # A tap whose weight is zero is left out, even if it is infinite or a NaN.
        zero = self._terms.number(0, node.dtype)
        return apply("where", origin, apply("equal", origin, weight, zero), zero, product)

    def _looked_up(self, table: Access, at: Sequence[Index]) -> int:
        """Returns the term for one element of `table`, whatever the formula's own position."""
        return self._terms.add(Shifted.of(table, at, [0] * len(at)))


def _table(values: Array) -> Access:
    return Access(Buffer.holding(values), View.dense(values.shape), values.dtype)


def _operands_or_corners(node: Node) -> list[tuple[Node, Offset]]:
    """Returns what `node` reads and where. Two corners of a loop's box stand for all its taps."""
    zero = (0,) * len(node.shape)
    if isinstance(node.primitive, Stencil) and not _is_unrolled(node):
        return [(node.operands[0], zero), (node.operands[0], node.primitive.size)]
    return operands_at(node, zero)


def _merged(passes: Sequence[TilePass]) -> TilePass:
    """Returns one pass that does the work of several over the same positions."""
    first, terms = passes[0], Terms()
    if len(passes) == 1:
        return first
    results = [at for each in passes for at in terms.include(each.formula)]
    margins = tuple(
        alike[0]._replace(fills=tuple(fill for each in alike for fill in each.fills))
        for alike in zip(*(each.margins for each in passes), strict=True)
    )
    return replace(
        first,
        formula=terms.formula(first.formula.shape, results),
        stores=tuple(each.stores[0] for each in passes),
        origins=tuple(origin for each in passes for origin in each.origins),
        margins=margins,
    )
