"""Builds the formula for a band: a few rows of a pass that are computed together, in registers.

The windows of neighbouring rows overlap, so a band loads, adds and sorts what they share only once.
Four rows of a column of 9 taps need 12 loads, and not 36.
"""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.parts import PassPart, RowSource
from sketch.cpu.filters.sums import QuickStencilWriter
from sketch.ir.graph import DType, Map, Origin, Primitive, Stencil
from sketch.ir.stages import Apply, Number, Pipeline, Result, renumbered
from sketch.ir.terms import Terms
from sketch.plan.pipelines import Offset, shifted
from sketch.symbolic import max, min

_CACHED_BANDS = 256


class Tap(NamedTuple):
    """A term that loads from `source`, so far from the position of the band's first row."""

    source: RowSource
    offset: Offset

    @property
    def dtype(self) -> DType:
        return self.source.node.dtype


BandTerm = Tap | Number | Apply


class Band(NamedTuple):
    """The formula for a few rows of a pass. Each term comes after its operands."""

    terms: tuple[BandTerm, ...]
    # For each row, the term that goes to each of the pass's targets.
    results: tuple[tuple[int, ...], ...]
    # The axis along which the rows follow each other.
    axis: int | None

    @property
    def taps(self) -> list[Tap]:
        return [term for term in self.terms if isinstance(term, Tap)]

    @property
    def cost(self) -> float:
        """The number of loads and operations for each row."""
        return sum(map(_is_work, self.terms)) / len(self.results)


class _BandStep(NamedTuple):
    """A node that is computed at `offset`. It has no shape, so one band serves all sizes."""

    # The node's number in its pipeline.
    serial: int
    primitive: Primitive
    dtype: DType
    origin: Origin
    offset: Offset
    # Their places in the list that this is in.
    operands: tuple[int, ...]


@dataclass(unsafe_hash=True, slots=True)
class _Placeholder(Result):
    """Stands in a cached band for a tap of source number `index`, or with no offset a number."""

    offset: Offset | None


_Read = _BandStep | _Placeholder


def _is_work(term: BandTerm | _Placeholder) -> bool:
    if isinstance(term, _Placeholder):
        return term.offset is not None
    return not isinstance(term, Number)


def best_band(part: PassPart, pipeline: Pipeline, frame: RowFrame) -> Band:
    """Returns the formula of `part` for as many rows at once as pay."""
    serials = {node: serial for serial, node in enumerate([*pipeline.leaves, *pipeline.nodes])}
    places = {x: at for at, x in enumerate(sorted(part.sources, key=lambda x: serials[x.node]))}
    # Each source and number, with the index by which placeholders refer to it.
    indices: dict[object, int] = {}
    loaded: dict[int, Any] = {}
    reads: list[_Read] = []
    for read in places:
        node, source = read.node, part.sources[read] or pipeline.leaves.get(read.node)
        if source is None:
            operands = tuple(places[x] for x in part.operands(read))
            about = serials[node], node.primitive, node.dtype, node.origin
            reads.append(_BandStep(*about, read.offset, operands))
        else:
            is_number = isinstance(source, Number)
            index = indices.setdefault(node if is_number else source, len(indices))
            loaded[index] = source
            reads.append(_Placeholder(index, node.dtype, None if is_number else read.offset))
    # The rows follow each other along the axis on which the reads have the most offsets.
    counts = {axis: len({read.offset[axis] for read in places}) for axis in reversed(frame.rows)}
    axis = max(counts, key=counts.__getitem__, default=None)
    has_one_row = part.parent.is_split or axis is None or counts[axis] == 1
    results = tuple(places[x] for x in part.results)
    band = _tallest(tuple(reads), results, frame.x, axis, 1 if has_one_row else machine.BAND_ROWS)

    def filled(term: Any) -> Any:
        if not isinstance(term, _Placeholder):
            return term
        return loaded[term.index] if term.offset is None else Tap(loaded[term.index], term.offset)

    return band._replace(terms=tuple(map(filled, band.terms)))


@functools.lru_cache(_CACHED_BANDS)
def _tallest(
    reads: Sequence[_Read], results: Sequence[int], x: int, axis: int | None, most_rows: int
) -> Band:
    """Returns the band whose rows are doubled for as long as that saves 5% and is not too long."""
    best = _BandBuilder(reads, x, axis, 1).band(results)
    while len(best.results) < most_rows and len(best.terms) <= 1.5 * machine.BAND_TERMS:
        taller = _BandBuilder(reads, x, axis, 2 * len(best.results)).band(results)
        too_long = len(taller.terms) > machine.BAND_TERMS and len(best.results) > 1
        if too_long or taller.cost > 0.95 * best.cost:
            break
        best = taller
    return best


class _BandTerms(Terms):
    """Terms in which equal operations are one term, even if they come from different ops."""

    def apply(
        self, function: str, origin: Origin, *operands: int, dtype: DType | None = None
    ) -> int:
        assert dtype is not None
        return self.add(Apply(function, operands, dtype, origin), (function, operands, dtype))


class _BandBuilder:
    """Adds the terms for each read, in each of so many `rows` along `axis`."""

    def __init__(self, reads: Sequence[_Read], x: int, axis: int | None, rows: int) -> None:
        self._reads, self._x, self._axis, self._rows = reads, x, axis, rows
        self._builder = _BandTerms()
        self._terms: list[Any] = self._builder.terms
        # For each read, its term in each row.
        self._values: list[Sequence[int]] = []
        for read in reads:
            terms = self._loaded(read) if isinstance(read, _Placeholder) else self._computed(read)
            self._values.append(terms)

    def band(self, results: Sequence[int]) -> Band:
        """Returns the terms that `results` need, in an order that keeps few in registers."""
        by_row = list(zip(*(self._values[read] for read in results), strict=True))
        live = {result for row in by_row for result in row}
        for index in reversed(range(len(self._terms))):
            if index in live and isinstance(term := self._terms[index], Apply):
                live.update(term.operands)
        times = self._latest(live) if self._adds_mirrored_rows() else self._earliest(live)
        new = {old: place for place, old in enumerate(sorted(sorted(live), key=times.__getitem__))}
        terms: list[Any] = [renumbered(self._terms[old], new.__getitem__) for old in new]
        return Band(tuple(terms), tuple(tuple(new[x] for x in row) for row in by_row), self._axis)

    def _adds_mirrored_rows(self) -> bool:
        """Returns whether some sum takes its first and last rows together, and goes on inwards."""
        primitives = (read.primitive for read in self._reads if isinstance(read, _BandStep))
        return self._rows > 1 and any(isinstance(x, Stencil) and x.steps.sign for x in primitives)

    def _earliest(self, live: Collection[int]) -> dict[int, float]:
        """Returns a time for each term, which puts it just after the last row that it needs."""
        times: dict[int, float] = {}
        for index in sorted(live):
            term, times[index] = self._terms[index], -np.inf
            if isinstance(term, Apply):
                times[index] = max(times[operand] for operand in term.operands)
            elif isinstance(term, _Placeholder) and term.offset and self._axis is not None:
                times[index] = term.offset[self._axis]
        return times

    def _latest(self, live: Collection[int]) -> dict[int, float]:
        """Returns a time for each term, which puts it just ahead of its first reader."""
        times = dict.fromkeys(live, 0.0)
        for index in sorted(live, reverse=True):
            if isinstance(term := self._terms[index], Apply):
                for operand in term.operands:
                    times[operand] = min(times[operand], times[index] - 1)
        return times

    def _loaded(self, read: _Placeholder) -> list[int]:
        if read.offset is None:
            return [self._builder.add(read)] * self._rows
        offsets = (shifted(read.offset, self._axis, row) for row in range(self._rows))
        return [self._builder.add(_Placeholder(read.index, read.dtype, at)) for at in offsets]

    def _computed(self, read: _BandStep) -> Sequence[int]:
        primitive, operands = read.primitive, [self._values[each] for each in read.operands]
        if isinstance(primitive, Stencil):
            dtype, windows = self._terms[operands[0][0]].dtype, list(zip(*operands, strict=True))
            writer = QuickStencilWriter(self._builder, primitive, dtype, read.origin)
            return writer.write(windows, self._x, self._axis)
        if not isinstance(primitive, Map):
            return operands[0]
        for at, values in enumerate(operands):
            # Each use of a number is a term, so that the C does not show which are equal.
            if isinstance(term := self._terms[values[0]], _Placeholder) and term.offset is None:
                operands[at] = [self._builder.add(term, (read.serial, at))] * self._rows
        apply = functools.partial(self._builder.apply, primitive.function, read.origin)
        return [apply(*row, dtype=read.dtype) for row in zip(*operands, strict=True)]
