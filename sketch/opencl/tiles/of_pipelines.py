"""A pipeline as passes. A value is kept if it is read at several places, or has a border."""

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import (
    COMBINING,
    Array,
    Concatenate,
    DType,
    Map,
    Node,
    Origin,
    Pad,
    Slice,
    Stencil,
    SumSteps,
)
from sketch.ir.index import Index
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Access, Buffer, Formula, Number, Pipeline, Result
from sketch.ir.terms import Terms, intermediate
from sketch.ir.view import View
from sketch.opencl.formulas import Shifted
from sketch.opencl.tiles.passes import (
    UNROLLED_TAPS,
    Loop,
    Margin,
    Pass,
    tap_of,
    with_shifts_in_tiles,
)
from sketch.opencl.tiles.wrapping import plain_nodes, with_wraps_at_arrays
from sketch.ops.builder import pieces_along
from sketch.ops.filters import levels
from sketch.plan.channels import MOST_CHANNELS
from sketch.plan.destinations import COPY
from sketch.plan.expansion import Habits, expanded
from sketch.plan.fusion import consumers_of
from sketch.plan.networks import Network

Shift = tuple[int, ...]
# Each pass costs a barrier and a tile, so stencils are cut into fewer parts than on a CPU.
_LONGEST_BOX, _LONGEST_RUN, _EXTREME_TAPS, _RUN_LENGTHS = 32, 256, 9, 5


class _Write(NamedTuple):
    """`source` with its borders, as a part of `target`."""

    source: Node
    target: Node
    place: Shift
    margins: tuple[Margin, ...]
    # The Pads and Concatenates that it does.
    origins: tuple[Origin, ...]

    @property
    def wraps(self) -> bool:
        return any(margin.mode == "wrap" for margin in self.margins)


def passes_of_pipeline(planned: Pipeline, has_float64: bool) -> list[Pass]:
    shape = max((node.shape for node in planned.results), key=np.prod)
    x = [planned.order[-1], *(axis for axis in planned.order if shape[axis] > MOST_CHANNELS)][-1]
    limits = _LONGEST_BOX, _LONGEST_RUN, _EXTREME_TAPS, 0, _RUN_LENGTHS
    habits = Habits(x, None, _is_unrolled, *limits, _keeps_promise, has_float64)
    return _Passes(with_wraps_at_arrays(expanded(planned, habits))).passes()


def _is_unrolled(node: Node) -> bool:
    assert isinstance(node.primitive, Stencil)
    return node.primitive.taps <= UNROLLED_TAPS


def _keeps_promise(node: Node) -> bool:
    assert isinstance(node.primitive, Stencil)
    return node.primitive.summation == "level" and _is_unrolled(node)


class _Passes:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._zero = pipeline, (0,) * len(pipeline.order)
        self._nodes = [*pipeline.leaves, *pipeline.nodes]
        self._consumers = consumers_of(self._nodes)
        self._plain = plain_nodes(pipeline)
        self._writes: list[_Write] = []
        # A write that keeps each value.
        self._homes: dict[Node, _Write] = {}
        self._choose_what_to_keep()
        self._stores = {
            node: pipeline.results.get(node) or intermediate(node.shape, node.dtype, pipeline.order)
            for node in dict.fromkeys(write.target for write in self._writes)
        }

    def passes(self) -> list[Pass]:
        """By levels. Those of a level that cover the same positions are one pass."""
        made = [self._pass(write) for write in reversed(self._writes)]
        writers: dict[Buffer, list[int]] = defaultdict(list)
        for index, each in enumerate(made):
            writers[each.stores[0].buffer].append(index)

        @functools.cache
        def level(index: int) -> int:
            loads = (x for at in writers[made[index].stores[0].buffer] for x in made[at].loads)
            earlier = (writers[load.buffer][0] for load in loads if load.buffer in writers)
            return 1 + max(map(level, earlier), default=0)

        alike: dict[Hashable, list[Pass]] = defaultdict(list)
        for index in sorted(range(len(made)), key=level):
            each = made[index]
            is_alone = each.loops or writers[each.stores[0].buffer][1:]
            key = level(index), each.formula.shape, tuple(x[:4] for x in each.margins)
            alike[index if is_alone else key].append(each)
        passes: list[Pass] = []
        for _, groups in itertools.groupby(alike.values(), lambda group: group[0].stores[0].buffer):
            # The pieces of a value stay side by side, after the tiles that they read.
            pieces = [with_shifts_in_tiles(_merged(group)) for group in groups]
            passes += [*(x for each in pieces for x in each[:-1]), *(each[-1] for each in pieces)]
        # Index maps that became strides are in no node.
        rest = set(self._pipeline.origins).difference(*(each.origins for each in passes))
        return [*passes[:-1], replace(passes[-1], origins=(*passes[-1].origins, *sorted(rest)))]

    def _choose_what_to_keep(self) -> None:
        """Last to first, each node learns from its readers at which places they want it."""
        wanted: dict[Node, set[tuple[Hashable, Shift]]] = defaultdict(set)
        absorbed = set[Node]()
        for node in reversed(self._nodes):
            is_result, places = node in self._pipeline.results, wanted[node]
            if node in absorbed or (isinstance(self._pipeline.leaves.get(node), Number)):
                continue
            is_repeated = len(places) > 1 and not isinstance(node.primitive, Slice)
            is_joined = isinstance(node.primitive, Pad | Concatenate)
            padded = next((x for x in self._writes if x.source is node and x.margins), None)
            if padded and not is_joined:
                self._homes[node], places = padded, {self._key(padded)}
            if is_result or is_joined or (is_repeated and not padded):
                self._homes.setdefault(node, _Write(node, node, self._zero, (), ()))
                writes = list(self._parts(node, node, self._zero, absorbed))
                self._writes += writes
                for write in writes if is_joined else ():
                    wanted[write.source].add(self._key(write))
                places = places if padded else {self._key(writes[0])}
            for operand, shift in () if is_joined else _reads(node):
                wanted[operand] |= {(key, _added(at, shift)) for key, at in places}

    def _key(self, write: _Write) -> tuple[Hashable, Shift]:
        """Equal for writes that may become one pass."""
        return (write.source.shape, write.place, tuple(x[:4] for x in write.margins)), self._zero

    def _parts(
        self, node: Node, target: Node, place: Shift, absorbed: set[Node]
    ) -> Iterator[_Write]:
        def is_own(inner: Node, kind: type) -> bool:
            is_free = len(self._consumers[inner]) == 1 and inner not in self._pipeline.results
            return isinstance(inner.primitive, kind) and is_free

        if isinstance(node.primitive, Concatenate):
            axis = node.primitive.axis
            for piece, span in pieces_along(node, axis):
                at = tuple(x + span.start * (each == axis) for each, x in enumerate(place))
                if is_own(piece, Concatenate):
                    absorbed.add(piece)
                    yield from self._parts(piece, target, at, absorbed)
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

    def _pass(self, write: _Write) -> Pass:
        writer = _Writer(self._pipeline, write, functools.partial(self._stored, write))
        formula = writer.formula(write.source, self._zero)
        origins = tuple(each for each in (*writer.origins, *write.origins) if each.name)
        store, order = self._stores[write.target], self._pipeline.order
        return Pass(formula, (store,), write.place, order, origins, write.margins, (*writer.loops,))

    def _stored(self, write: _Write, node: Node, shift: Sequence[Index]) -> Access | None:
        """Where `write` finds a node that it does not compute."""
        if (home := self._homes.get(node)) is None or home.target is write.target:
            return None
        # Two values with one border are made in one pass, which shares their work.
        is_beside = home.margins and (self._key(write)[0], shift) == self._key(home)
        # A wrapped border reads the other end of an axis, which is in no tile.
        if is_beside or (write.wraps and write.source in self._plain):
            return None
        return Shifted.of(self._stores[home.target], _added(shift, home.place))


class _Writer:
    """The formula of one write."""

    def __init__(
        self,
        pipeline: Pipeline,
        write: _Write,
        stored: Callable[[Node, Sequence[Index]], Access | None],
    ) -> None:
        self._pipeline, self._write, self._stored, self._terms = pipeline, write, stored, Terms()
        self._positions: dict[tuple[Node, tuple[Index, ...]], int] = {}
        self.origins: dict[Origin, None] = {}
        self.loops: list[Loop] = []

    def formula(self, node: Node, shift: tuple[Index, ...]) -> Formula:
        return self._terms.formula(self._write.source.shape, [self._term(node, shift)])

    def _term(self, node: Node, shift: tuple[Index, ...]) -> int:
        # Operands first and without recursion, since chains can be long.
        waiting = [(node, shift)]
        while waiting:
            each, at = key = waiting[-1]
            operands = (
                [] if self._stored(*key) else [(x, _added(at, by)) for x, by in _unrolled(each)]
            )
            if missing := [x for x in operands if x not in self._positions]:
                waiting += reversed(missing)
            elif waiting.pop() not in self._positions:
                self._positions[key] = self._made(each, at, [self._positions[x] for x in operands])
        return self._positions[node, shift]

    def _made(self, node: Node, shift: tuple[Index, ...], operands: list[int]) -> int:
        terms, leaf = self._terms, self._pipeline.leaves.get(node)
        if (term := self._stored(node, shift) or leaf) is not None:
            return terms.add(self._moved(term, shift) if term is leaf else term)
        self.origins[node.origin] = None
        if isinstance(node.primitive, Stencil):
            return self._stencil(node, node.primitive, shift, operands)
        if isinstance(node.primitive, Slice) or node.primitive == COPY:
            return operands[0]
        assert isinstance(node.primitive, Map)
        return terms.apply(node.primitive.function, node.origin, *operands, dtype=node.dtype)

    def _moved(self, leaf: Access | Number, shift: Sequence[Index]) -> Access | Number:
        if isinstance(leaf, Number):
            return leaf
        view = leaf.view
        for axis, (at, length) in enumerate(zip(shift, self._write.source.shape, strict=True)):
            assert isinstance(at, int)
            view = view.select(axis, range(at, at + length))
        return replace(leaf, view=view)

    def _stencil(
        self, node: Node, stencil: Stencil, shift: tuple[Index, ...], taps: list[int]
    ) -> int:
        terms, places = self._terms, np.argwhere(stencil.footprint).tolist()
        if not taps:
            return self._loop(node, stencil, shift)
        apply = functools.partial(_applied, terms, node.origin)
        if stencil.combine == "rank":
            names = ("lower", "higher") if node.dtype.kind == "f" else ("minimum", "maximum")
            lower, higher = (functools.partial(apply, name) for name in names)
            window = {(tuple(at[:-1]), at[-1]): x for at, x in zip(places, taps, strict=True)}
            return Network(len(taps), stencil.rank, lower, higher).select([window])[0]
        weights = stencil.weights_for(node.dtype)
        if stencil.summation != "level":
            return self._combined(node, stencil, taps, weights)
        (scaled, divisor), gain = levels.scaled(weights), levels.gain_of(weights, node.dtype)
        total = _Term(self._combined(node, stencil, taps, scaled), node.dtype)
        typed, flat = functools.partial(_applied_to_terms, terms, node.origin), None
        if gain in (0, 1):
            values = [_Term(tap, node.dtype) for tap in taps]
            flat = levels.all_equal(typed, values), levels.flat_sum(typed, values[0], gain)
        return levels.unscaled(typed, total, divisor, flat).position

    def _combined(self, node: Node, stencil: Stencil, taps: list[int], weights: Array) -> int:
        """Returns the sum or the extreme of taps that are written out, with these weights."""
        terms, places, total = self._terms, np.argwhere(stencil.footprint).tolist(), None
        apply = functools.partial(_applied, terms, node.origin)
        is_ordered = stencil.summation == "ordered"
        if is_ordered and stencil.steps.lead is None:
            total = terms.number(0, node.dtype)
        fuses = stencil.combine == "sum" and node.dtype.kind == "f" and not is_ordered
        # Two mirrored taps could overflow before they are scaled down.
        steps = stencil.steps if is_ordered else SumSteps(None, len(taps), 0)
        for tap, index in steps.values(taps, apply):
            if node.operands[1:]:
                tap = self._weighted(terms, node, tap, places[index])
            elif weights.size and weights[index] != (stencil.combine == "sum"):
                number = terms.number(weights[index], node.dtype)
                if fuses and total is not None:
                    total = apply("multiply_add", number, tap, total)
                    continue
                tap = apply("multiply" if stencil.combine == "sum" else "add", tap, number)
            total = tap if total is None else apply(COMBINING[stencil.combine], total, tap)
        assert total is not None
        return total

    def _loop(self, node: Node, stencil: Stencil, shift: tuple[Index, ...]) -> int:
        inner, at = _Writer(self._pipeline, self._write, self._stored), tap_of(stencil.size)
        tap = inner._term(node.operands[0], _added(shift, at))
        (lead, count, sign), places = stencil.steps, np.flatnonzero(stencil.footprint)
        if sign:
            mirrored = [length - 1 - index for length, index in zip(stencil.size, at, strict=True)]
            other = inner._term(node.operands[0], _added(shift, mirrored))
            apply = functools.partial(_applied, inner._terms, node.origin)
            is_centre = np.arange(len(stencil.mask)) == len(stencil.mask) // 2
            alone = _looked_up(inner._terms, _table(is_centre.reshape(stencil.size)), at)
            tap = apply("where", alone, tap, apply("add" if sign > 0 else "subtract", tap, other))
        if stencil.weights or node.operands[1:]:
            tap = self._weighted(inner._terms, node, tap, at)
        listed = places[:count] if lead is None else np.r_[places[lead], places[:count]]
        is_whole_box = lead is None and count == len(stencil.mask)
        formula = inner._terms.formula(self._write.source.shape, [tap])
        how = None if is_whole_box else listed, stencil.rank, stencil.summation == "ordered"
        self.loops.append(Loop(stencil.combine, formula, len(listed), *how))
        return self._terms.add(Result(len(self.loops) - 1, node.dtype))

    def _weighted(self, terms: Terms, node: Node, tap: int, at: Sequence[Index]) -> int:
        """With its weight from an array."""
        stencil, apply = node.primitive, functools.partial(_applied, terms, node.origin)
        assert isinstance(stencil, Stencil)
        if stencil.weights:
            dense = np.zeros(stencil.size, node.dtype)
            dense[stencil.footprint] = stencil.weights_for(node.dtype)
            weights: Access | Number = _table(dense)
        else:
            weights = self._pipeline.leaves[node.operands[1]]
        assert isinstance(weights, Access)
        weight = _looked_up(terms, weights, at)
        product = apply("multiply" if stencil.combine == "sum" else "add", tap, weight)
        if stencil.weights or stencil.keeps_zeros or node.dtype.kind != "f":
            return product
        zero = terms.number(0, node.dtype)
        is_zero = terms.apply("equal", node.origin, weight, zero, dtype=np.dtype(bool))
        return apply("where", is_zero, zero, product)


def _table(values: Array) -> Access:
    return Access(Buffer.holding(values), View.dense(values.shape), values.dtype)


def _looked_up(terms: Terms, table: Access, at: Sequence[Index]) -> int:
    """Returns the term for one element of `table`, whatever the formula's own position."""
    return terms.add(Shifted.of(table, at, [0] * len(at)))


def _applied(terms: Terms, origin: Origin, function: str, *operands: int) -> int:
    return terms.apply(function, origin, *operands)


class _Term(NamedTuple):
    position: int
    dtype: DType


def _applied_to_terms(
    terms: Terms, origin: Origin, function: str, *operands: _Term | float
) -> _Term:
    """As in `Builder.map`, a number takes the type of the last operand that is not one."""
    dtype = [each.dtype for each in operands if isinstance(each, _Term)][-1]
    positions = [x.position if isinstance(x, _Term) else terms.number(x, dtype) for x in operands]
    dtype = SCALARS[function].result_type(dtype)
    return _Term(terms.apply(function, origin, *positions, dtype=dtype), dtype)


def _unrolled(node: Node) -> list[tuple[Node, Shift]]:
    """The operands that are terms of its formula, each with its shift."""
    zero = (0,) * len(node.shape)
    match node.primitive:
        case Slice(starts):
            return [(node.operands[0], starts)]
        case Stencil() as stencil:
            places = np.argwhere(stencil.footprint).tolist() if _is_unrolled(node) else []
            return [(node.operands[0], tuple(at)) for at in places]
    return [(operand, zero) for operand in node.operands]


def _reads(node: Node) -> list[tuple[Node, Shift]]:
    """The same, with a loop's corners for its taps."""
    if isinstance(node.primitive, Stencil) and not _is_unrolled(node):
        return [(node.operands[0], at) for at in ((0,) * len(node.shape), node.primitive.size)]
    return _unrolled(node)


def _added(a: Sequence[Any], b: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(map(operator.add, a, b))


def _merged(passes: Sequence[Pass]) -> Pass:
    first, terms = passes[0], Terms()
    if not passes[1:]:
        return first
    results = [at for each in passes for at in terms.include(each.formula, lambda term: term)]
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
