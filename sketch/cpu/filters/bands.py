"""The formula for a few rows of a pass at once, in which they share their loads and their work."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.frame import Frame, shifted
from sketch.cpu.filters.parts import Offset, Part, Source
from sketch.cpu.filters.sums import Adder, margin_of
from sketch.ir.graph import NO_ORIGIN, DType, Map, Origin, Primitive, Stencil
from sketch.ir.stages import Apply, Number, Pipeline
from sketch.plan.networks import Network

_KEPT_BANDS = 256


class Tap(NamedTuple):
    source: Source
    offset: Offset

    @property
    def dtype(self) -> DType:
        return self.source.node.dtype


class Weight(NamedTuple):
    """A number that is not in the C, so that other weights can use the same kernel."""

    value: np.generic
    dtype: DType


@dataclass(unsafe_hash=True, slots=True)
class QuickSum(Apply):
    """A quick sum, which is redone in float64 if it may have broken its stencil's promise.

    Its operands are the sum, how far off that may be if it is to be truncated, and the taps.
    """

    stencil: Stencil = field(kw_only=True)


Term = Tap | Weight | Number | Apply


class Band(NamedTuple):
    """Operands come first. There is a result for each target, in each row."""

    terms: tuple[Term, ...]
    results: tuple[tuple[int, ...], ...]
    # Along which its rows follow each other.
    axis: int | None

    @property
    def taps(self) -> list[Tap]:
        return [term for term in self.terms if isinstance(term, Tap)]

    @property
    def cost(self) -> float:
        """For each row."""
        return sum(map(_is_work, self.terms)) / len(self.results)


class _Value(NamedTuple):
    """A node without its shape."""

    place: int
    primitive: Primitive | None
    dtype: DType
    origin: Origin


class _Step(NamedTuple):
    """A read, with its operands' places among the steps, or the place of its source or number."""

    node: _Value
    offset: Offset
    operands: tuple[int, ...]
    source: int | None


class _Load(NamedTuple):
    """Stands for a tap, or with no offset for a number."""

    source: int
    offset: Offset | None


def _is_work(term: Term | _Load) -> bool:
    return isinstance(term, Tap | Apply) or (isinstance(term, _Load) and term.offset is not None)


def best_band(part: Part, pipeline: Pipeline, frame: Frame) -> Band:
    """With as many rows as pay. It is worked out once for all sizes."""
    places = {node: place for place, node in enumerate([*pipeline.leaves, *pipeline.nodes])}
    reads = {x: at for at, x in enumerate(sorted(part.steps, key=lambda x: places[x.node]))}
    sources: dict[object, int] = {}
    loaded: list[Any] = []
    steps = []
    for read in reads:
        node, source = read.node, part.steps[read] or pipeline.leaves.get(read.node)
        if source is None:
            value = _Value(places[node], node.primitive, node.dtype, node.origin)
            operands = tuple(reads[x] for x in part.operands(read))
            steps.append(_Step(value, read.offset, operands, None))
            continue
        at = sources.setdefault(node if isinstance(source, Number) else source, len(loaded))
        loaded[at:at] = [source] * (at == len(loaded))
        steps.append(_Step(_Value(places[node], None, node.dtype, NO_ORIGIN), read.offset, (), at))
    most = 1 if part.owner.is_pieced else machine.BAND_ROWS
    results = tuple(reads[x] for x in part.results)
    numbers = frozenset(at for at, x in enumerate(loaded) if isinstance(x, Number))
    band = _best(tuple(steps), results, numbers, frame.rows, frame.x, most)

    def bound(load: _Load) -> Term:
        source: Term = loaded[load.source]
        return source if load.offset is None else Tap(loaded[load.source], load.offset)

    terms: Sequence[Any] = band.terms
    return band._replace(terms=tuple(bound(x) if type(x) is _Load else x for x in terms))


@functools.lru_cache(_KEPT_BANDS)
def _best(
    steps: Sequence[_Step],
    results: Sequence[int],
    numbers: Collection[int],
    axes: Sequence[int],
    x: int,
    most: int,
) -> Band:
    build = functools.partial(_Builder, steps, results, numbers, x)
    axis = max(axes[::-1], key=lambda a: len({step.offset[a] for step in steps}), default=None)
    best = build(axis, 1).band()
    shares = axis is not None and len({step.offset[axis] for step in steps}) > 1
    while shares and len(best.results) < most and len(best.terms) <= 1.5 * machine.BAND_TERMS:
        taller = build(axis, 2 * len(best.results)).band()
        too_long = len(taller.terms) > machine.BAND_TERMS and len(best.results) > 1
        if too_long or taller.cost > 0.95 * best.cost:
            break
        best = taller
    return best


class _Builder:
    def __init__(
        self,
        steps: Sequence[_Step],
        results: Sequence[int],
        numbers: Collection[int],
        x: int,
        axis: int | None,
        rows: int,
    ) -> None:
        self._steps, self._results, self._x = steps, results, x
        self._axis, self._rows = axis, range(rows)
        self._terms: list[Any] = []
        self._positions: dict[object, int] = {}
        self._values: list[Sequence[int]] = []
        for step in steps:
            if step.source is None:
                self._values.append(self._computed(step))
            elif step.source in numbers:
                self._values.append([self._add(_Load(step.source, None))] * rows)
            else:
                offsets = (shifted(step.offset, axis, row) for row in self._rows)
                self._values.append([self._add(_Load(step.source, at)) for at in offsets])

    def band(self) -> Band:
        """Returns the live terms, in an order that keeps few of them in registers at once."""
        results = [[self._values[read][row] for read in self._results] for row in self._rows]
        live = {result for row in results for result in row}
        for index in reversed(range(len(self._terms))):
            if index in live and isinstance(term := self._terms[index], Apply):
                live.update(term.operands)
        turns = self._late_turns(live) if self._joins_mirrored_rows() else self._early_turns(live)
        new = {old: place for place, old in enumerate(sorted(sorted(live), key=turns.__getitem__))}
        terms = [self._terms[old] for old in new]
        for place, term in enumerate(terms):
            if isinstance(term, Apply):
                terms[place] = replace(term, operands=tuple(new[x] for x in term.operands))
        return Band(tuple(terms), tuple(tuple(new[x] for x in row) for row in results), self._axis)

    def _joins_mirrored_rows(self) -> bool:
        """Returns whether some sum takes its first and last rows together, and goes on inwards."""
        stencils = (x for step in self._steps if isinstance(x := step.node.primitive, Stencil))
        is_band = self._axis is not None and len(self._rows) > 1
        return is_band and any(x.steps.sign for x in stencils)

    def _early_turns(self, live: Collection[int]) -> dict[int, float]:
        """Puts each term as soon as its rows are loaded."""
        rows: dict[int, float] = {}
        for index in sorted(live):
            term, y = self._terms[index], self._axis
            offset = term.offset if isinstance(term, _Load) else None
            rows[index] = offset[y] if offset and y is not None else -np.inf
            if isinstance(term, Apply):
                rows[index] = max(rows[operand] for operand in term.operands)
        return rows

    def _late_turns(self, live: Collection[int]) -> dict[int, float]:
        """Puts each term just ahead of its first reader."""
        turns = dict.fromkeys(live, 0.0)
        for index in sorted(live, reverse=True):
            term = self._terms[index]
            for operand in term.operands if isinstance(term, Apply) else ():
                turns[operand] = min(turns[operand], turns[index] - 1)
        return turns

    def _add(self, term: Term | _Load, key: object = None) -> int:
        position = self._positions.setdefault(key or term, len(self._terms))
        if position == len(self._terms):
            self._terms.append(term)
        return position

    def _weight(self, value: np.generic) -> int:
        is_literal = value.dtype.kind != "f" or value.item() * 256 % 1 == 0
        term = Number(value) if is_literal else Weight(value, value.dtype)
        return self._add(term, (is_literal, value.dtype, value.tobytes()))

    def _computed(self, step: _Step) -> Sequence[int]:
        node, primitive, reads = step.node, step.node.primitive, step.operands
        operands = [self._values[each] for each in reads]
        for at, values in enumerate(operands if isinstance(primitive, Map) else ()):
            # Each use of a number is a term, so that the C does not show which are equal.
            if isinstance(number := self._terms[values[0]], _Load) and number.offset is None:
                operands[at] = [self._add(number, (node, at))] * len(values)
        rows = list(zip(*operands, strict=True))
        if isinstance(primitive, Map):
            return [self._apply(node, primitive.function, *row) for row in rows]
        if not isinstance(primitive, Stencil):
            return operands[0]
        if primitive.combine == "sum":
            return [self._sum(node, primitive, row) for row in rows]
        weights = primitive.weights_for(node.dtype)
        if weights.size:
            rows = [tuple(map(functools.partial(self._raised, node), row, weights)) for row in rows]
        is_quick = primitive.combine == "rank" and node.dtype.kind == "f"
        picks = ("lower", "higher") if is_quick else ("minimum", "maximum")
        rank = {"min": 0, "max": len(reads) - 1}.get(primitive.combine, primitive.rank)
        network = Network(
            len(reads), rank, *(functools.partial(self._pick, node, name) for name in picks)
        )
        x, windows = self._x, []
        for row, values in enumerate(rows):
            offsets = [shifted(self._steps[each].offset, self._axis, row) for each in reads]
            # With a structure, a tap has another value in each window.
            places = [((*at[:x], *at[x + 1 :], row * weights.size), at[x]) for at in offsets]
            windows.append(dict(zip(places, values, strict=True)))
        return network.select(windows)

    def _apply(self, node: _Value, function: str, *operands: int) -> int:
        term = Apply(function, operands, node.dtype, node.origin)
        return self._add(term, (function, operands, node.dtype))

    def _pick(self, node: _Value, function: str, a: int, b: int) -> int:
        return self._apply(node, function, min(a, b), max(a, b))

    def _raised(self, node: _Value, value: int, weight: np.generic) -> int:
        return self._apply(node, "add", value, self._weight(weight)) if weight else value

    def _sum(self, node: _Value, stencil: Stencil, taps: Sequence[int]) -> int:
        is_truncated = stencil.summation == "truncated"
        summed = node._replace(dtype=np.dtype("float32")) if is_truncated else node
        adder = Adder(summed.dtype, functools.partial(self._apply, summed), self._weight)
        total = adder.total(stencil, taps)
        if stencil.summation in ("any", "ordered"):
            return total
        margins = [self._weight(margin_of(stencil))] if is_truncated else []
        operands = total, *margins, *taps
        term = QuickSum("quick_sum", operands, node.dtype, node.origin, stencil=stencil)
        return self._add(term, (stencil, operands))
