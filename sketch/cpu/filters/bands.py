"""The formula for a few rows of a pass at once, in which they share their loads and their work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.frame import Frame, shifted
from sketch.cpu.filters.networks import Network
from sketch.cpu.filters.parts import Offset, Part, Read, Source
from sketch.ir.graph import DType, Map, Node, Stencil
from sketch.ir.stages import Apply, Number, Pipeline

# A longer sum is two, which do not wait for each other.
_LONGEST_CHAIN = 8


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
        return sum(isinstance(term, Tap | Apply) for term in self.terms) / len(self.results)


def best_band(part: Part, pipeline: Pipeline, frame: Frame) -> Band:
    """With as many rows as pay."""
    places = {node: place for place, node in enumerate([*pipeline.leaves, *pipeline.nodes])}
    most = 1 if part.owner.is_pieced else machine.BAND_ROWS
    reads = sorted(part.steps, key=lambda read: places[read.node])
    build = partial(_Builder, part, reads, pipeline.leaves, frame)
    axis = max(
        frame.rows[::-1], key=lambda a: len({read.offset[a] for read in reads}), default=None
    )
    best = build(axis, 1).band()
    shares = axis is not None and len({read.offset[axis] for read in reads}) > 1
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
        part: Part,
        reads: Sequence[Read],
        leaves: Mapping[Node, object],
        frame: Frame,
        axis: int | None,
        rows: int,
    ) -> None:
        self._part, self._frame, self._axis, self._rows = part, frame, axis, range(rows)
        self._terms: list[Term] = []
        self._positions: dict[object, int] = {}
        self._values: dict[Read, Sequence[int]] = {}
        for read in reads:
            if source := part.steps[read]:
                offsets = (shifted(read.offset, axis, row) for row in self._rows)
                self._values[read] = [self._add(Tap(source, offset)) for offset in offsets]
            elif isinstance(number := leaves.get(read.node), Number):
                self._values[read] = [self._number(number.value)] * rows
            else:
                self._values[read] = self._computed(read)

    def band(self) -> Band:
        """Without dead terms, and with each as soon as its rows are loaded, to spare registers."""
        results = [[self._values[read][row] for read in self._part.results] for row in self._rows]
        live = {result for row in results for result in row}
        for index in reversed(range(len(self._terms))):
            if index in live and isinstance(term := self._terms[index], Apply):
                live.update(term.operands)
        rows: dict[int, float] = {}
        for index in sorted(live):
            term, y = self._terms[index], self._axis
            rows[index] = term.offset[y] if isinstance(term, Tap) and y is not None else -np.inf
            if isinstance(term, Apply):
                rows[index] = max(rows[operand] for operand in term.operands)
        new = {old: place for place, old in enumerate(sorted(rows, key=rows.__getitem__))}
        terms = [self._terms[old] for old in new]
        for place, term in enumerate(terms):
            if isinstance(term, Apply):
                terms[place] = replace(term, operands=tuple(new[x] for x in term.operands))
        return Band(tuple(terms), tuple(tuple(new[x] for x in row) for row in results), self._axis)

    def _add(self, term: Term, key: object = None) -> int:
        position = self._positions.setdefault(key or term, len(self._terms))
        if position == len(self._terms):
            self._terms.append(term)
        return position

    def _number(self, value: np.generic, may_vary: bool = False) -> int:
        is_literal = not may_vary or value.dtype.kind != "f" or value.item() * 256 % 1 == 0
        term = Number(value) if is_literal else Weight(value, value.dtype)
        return self._add(term, (is_literal, value.dtype, value.tobytes()))

    def _computed(self, read: Read) -> Sequence[int]:
        node, primitive, reads = read.node, read.node.primitive, list(read.operands())
        operands = [self._values[each] for each in reads]
        rows = list(zip(*operands, strict=True))
        if isinstance(primitive, Map):
            return [self._apply(node, primitive.function, *row) for row in rows]
        if not isinstance(primitive, Stencil):
            return operands[0]
        weights = np.frombuffer(primitive.weights, node.dtype)
        if primitive.combine == "sum":
            weights = weights if weights.size else np.ones(len(reads), node.dtype)
            return [self._sum(node, list(zip(row, weights, strict=True))) for row in rows]
        if weights.size:
            rows = [tuple(map(partial(self._raised, node), row, weights)) for row in rows]
        is_quick = primitive.combine == "rank" and node.dtype.kind == "f"
        picks = ("lower", "higher") if is_quick else ("minimum", "maximum")
        rank = {"min": 0, "max": len(reads) - 1}.get(primitive.combine, primitive.rank)
        network = Network(len(reads), rank, *(partial(self._pick, node, name) for name in picks))
        x, windows = self._frame.x, []
        for row, values in enumerate(rows):
            offsets = [shifted(each.offset, self._axis, row) for each in reads]
            # With a structure, a tap has another value in each window.
            places = [((*at[:x], *at[x + 1 :], row * weights.size), at[x]) for at in offsets]
            windows.append(dict(zip(places, values, strict=True)))
        return network.select(windows)

    def _apply(self, node: Node, function: str, *operands: int) -> int:
        term = Apply(function, operands, node.dtype, node.origin)
        return self._add(term, (function, operands, node.dtype))

    def _pick(self, node: Node, function: str, a: int, b: int) -> int:
        return self._apply(node, function, min(a, b), max(a, b))

    def _raised(self, node: Node, value: int, weight: np.generic) -> int:
        return self._apply(node, "add", value, self._number(weight, True)) if weight else value

    def _sum(self, node: Node, taps: Sequence[tuple[int, np.generic]]) -> int:
        is_float, minus_one = node.dtype.kind == "f", np.array(-1).astype(node.dtype)
        if len(taps) > _LONGEST_CHAIN and is_float:
            chains = [self._chain(node, taps[start::2], minus_one) for start in (0, 1)]
            return self._apply(node, "add", *chains)
        return self._chain(node, taps, minus_one)

    def _chain(self, node: Node, taps: Sequence[tuple[int, np.generic]], minus_one: object) -> int:
        # Starting at a weight of 1 saves a product.
        start = next((index for index, (_, weight) in enumerate(taps) if weight == 1), 0)
        total = None
        for value, weight in [taps[start], *taps[:start], *taps[start + 1 :]]:
            if total is not None and weight == minus_one:
                total = self._apply(node, "subtract", total, value)
            elif total is not None and weight != 1 and node.dtype.kind == "f":
                total = self._apply(node, "multiply_add", value, self._number(weight, True), total)
            else:
                if weight != 1:
                    value = self._apply(node, "multiply", value, self._number(weight, True))
                total = value if total is None else self._apply(node, "add", total, value)
        assert total is not None
        return total
