"""The C of a band's formula: the rows that it gathers, and what it does with their vectors."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.emit.addressing import Address
from sketch.cpu.emit.symbols import PipelineSymbols, RowsCode
from sketch.cpu.filters.bands import Band, Tap
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.parts import PassPart, RowSource
from sketch.cpu.filters.sums import WHERE_EQUAL, QuickSum, Weight
from sketch.cpu.schedule.holes import Position
from sketch.cpu.schedule.prefetching import RowPrefetch
from sketch.emit.expressions import expression, type_name
from sketch.emit.holes import Statement
from sketch.ir.graph import DType, Stencil
from sketch.ir.index import Index, Names, variable
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Access, Apply, Buffer, Number
from sketch.plan.pipelines import Offset, shifted

_STEMS = {"multiply_add": "sum", "lower": "low", "higher": "high"}
_STEMS |= {"minimum": "low", "maximum": "high"}


class TapAddress(NamedTuple):
    """Where a tap is loaded: the C of its row, and how many pixels from x it lies in that."""

    row: str
    pixels: Index


class RowPointers(NamedTuple):
    """The rows that a formula reads of one value, as an array of pointers."""

    name: str
    type: str
    # The C of each row, and of the array's to read in its place, away from the ends of the row.
    rows: tuple[str, ...]
    middles: tuple[str, ...] = ()
    # If it is not 0, the rows are so many of one expression in `i`.
    run: int = 0


class PrefetchCode(NamedTuple):
    """An array that is fetched: the place of a row, and the C of how many bytes on from that."""

    rows: RowsCode
    place: tuple[Index, ...]
    ahead: str
    share: int
    shares: int


class FormulaCode(NamedTuple):
    name: str
    gathers: tuple[RowPointers, ...]
    fetches: tuple[PrefetchCode, ...]
    # The type, the address and the count of each kind of weights.
    weights: tuple[tuple[str, str, int], ...]
    statements: tuple[Statement, ...]
    lanes: str
    # Whether it copies an array, of which only the ends of each row are needed.
    skips_middle: bool
    is_doubled: bool
    # If it has quick sums, the C of a list for the vectors that must be redone.
    doubted: str


def unsplit_code(part: PassPart, band: Band, name: str, symbols: PipelineSymbols) -> FormulaCode:
    """Returns the formula of a pass that has no other part."""
    frame, places, gathers = symbols.frame, dict[Tap, TapAddress](), []
    for source in in_asking_order(tap.source for tap in band.taps):
        rows, taps = symbols.source(source), [tap for tap in band.taps if tap.source is source]
        lines = sorted({row_of(tap, frame) for tap in taps})
        for tap in taps:
            line = lines.index(row_of(tap, frame))
            places[tap] = TapAddress(f"{rows.name}[{line}]", tap.offset[frame.x])
        last, run = len(frame.rows) - 1, 0
        at = [[variable(n) + d for n, d in zip(frame.names, line, strict=True)] for line in lines]
        if lines[3:] and lines == [shifted(lines[0], last, i) for i in range(len(lines))]:
            at, run = [[*at[0][:-1], at[0][-1] + variable("i")]], len(lines)
        middles = tuple(symbols.source(source.middle).row(x) for x in at) if source.middle else ()
        gathers.append(RowPointers(rows.name, rows.type, tuple(map(rows.row, at)), middles, run))
    return formula_code(part, band, name, symbols, gathers, places)


def row_of(tap: Tap, frame: RowFrame) -> Offset:
    """Returns its offsets on the axes of rows, which is what it asks a ring for."""
    return tuple(tap.offset[axis] for axis in frame.rows)


def in_asking_order(sources: Iterable[RowSource]) -> list[RowSource]:
    """Making a row can push out only rows of a deeper pass, so those are asked for later."""
    return sorted(dict.fromkeys(sources), key=lambda x: x.producer.depth if x.producer else np.inf)


def formula_code(
    part: PassPart,
    band: Band,
    name: str,
    symbols: PipelineSymbols,
    gathers: Sequence[RowPointers],
    places: Mapping[Tap, TapAddress],
) -> FormulaCode:
    owner = part.parent
    body = _StatementWriter(part, band, name, symbols, places)
    lanes = f"FULL_LANES({body.full_type})" if owner.is_narrow else "LANES"
    fetches = tuple(_later(x, symbols) for x in symbols.schedule.fetches if x.host is part)
    skips_middle = any(isinstance(x, RowSource) and x.middle for x in owner.targets)
    inputs, statements = (tuple(gathers), fetches, body.weights), body.statements()
    loop = lanes, skips_middle, body.is_doubled
    doubted = symbols.doubted() if any(isinstance(term, QuickSum) for term in band.terms) else ""
    return FormulaCode(name, *inputs, statements, *loop, doubted)


def _later(fetch: RowPrefetch, symbols: PipelineSymbols) -> PrefetchCode:
    rows, axes = (
        symbols.source(fetch.array),
        zip(symbols.frame.names, symbols.frame.rows, strict=True),
    )
    place = tuple(variable(n) + fetch.offset[axis] for n, axis in axes)
    ahead = "" if fetch.is_exact else symbols.ahead(fetch.array)
    return PrefetchCode(rows, place, ahead, fetch.share, fetch.shares)


def _cost_beside_shuffles(step: Apply) -> float:
    if step.function in ("add", "subtract") and step.dtype.kind == "f":
        return machine.FLOAT_ADD_COST
    return SCALARS[step.function].cost if step.function in SCALARS else 2


class _StatementWriter:
    def __init__(
        self,
        part: PassPart,
        band: Band,
        name: str,
        symbols: PipelineSymbols,
        places: Mapping[Tap, TapAddress],
    ) -> None:
        self._part, self._band, self._symbols, self._name = part, band, symbols, name
        self._exact_weights: dict[Stencil, str] = {}
        self._names, self._definitions = Names(), dict[str, Statement]()
        self.is_doubled = len(band.terms) <= machine.DOUBLED_TERMS
        self.full_type = type_name(part.results[0].node.dtype)
        self._places = places
        numbers: dict[DType, list[np.generic]] = defaultdict(list)
        self._weights: dict[int, str] = {}
        for index, term in enumerate(band.terms):
            if isinstance(term, Weight):
                kind = type_name(term.dtype)
                self._weights[index] = f"splat_{kind}({kind}_weights[{len(numbers[term.dtype])}])"
                numbers[term.dtype].append(term.value)
        self.weights: tuple[tuple[str, str, int], ...] = ()
        for dtype, values in numbers.items():
            stored = symbols.arrays.pointer(
                f"{name}_weights", Buffer.holding(np.array(values)), dtype
            )
            self.weights += ((type_name(dtype), stored, len(values)),)

    def _type(self, dtype: DType) -> str:
        return f"{self.full_type}_full" if self._part.parent.is_narrow else type_name(dtype)

    def _address(self, access: Access, row: str, column: Index) -> Address:
        frame = self._symbols.frame
        position = Position.of({}, "x", False, x=(frame.x, *frame.channels))
        within = replace(access, view=replace(access.view, offset=0))
        x = column if column == variable("x") else variable(f"({column})")
        return Address(within, "input", position, self._symbols.arrays, (row, x))

    def _load(self, tap: Tap) -> str:
        (row, pixels), access = self._places[tap], tap.source.access
        column = variable("x") + pixels * self._symbols.channels
        if access and not self._symbols.frame.is_contiguous(access):
            return self._address(access, row, column).load()
        # A ring has room for a whole vector past any element.
        whole = f"FULL_LANES({self.full_type})" if self._part.parent.is_narrow else "LANES"
        count = "n" if access or self.is_doubled else whole
        return f"load_{self._type(tap.dtype)}(&{row}[{column}], {count})"

    def _shuffled(self) -> dict[Tap, int]:
        """The taps that are quicker shuffled out of whole vectors, and their offsets in elements.

        Where a vector is a cache line, every other load crosses one. Loads and arithmetic then
        share the work.
        """
        symbols, band, lanes = self._symbols, self._band, self._symbols.arrays.lanes
        lane_bytes = symbols.arrays.lane_bits // 8
        if not symbols.has_wide_vectors or lane_bytes < 4 or not isinstance(symbols.channels, int):
            return {}
        columns = ((tap, self._places[tap].pixels) for tap in band.taps)
        offsets = {tap: at * symbols.channels for tap, at in columns if isinstance(at, int)}
        split = [tap for tap, offset in offsets.items() if offset % lanes]
        loads = len(offsets) + (machine.SPLIT_LOAD_COST - 1) * len(split)
        arithmetic = sum(_cost_beside_shuffles(x) for x in band.terms if isinstance(x, Apply))
        groups: dict[Hashable, list[Tap]] = defaultdict(list)
        for tap in split:
            if tap.source.producer and tap.dtype.itemsize == lane_bytes:
                groups[self._places[tap].row, offsets[tap] // lanes].append(tap)
        chosen: dict[Tap, int] = {}
        for group in sorted(groups.values(), key=len, reverse=True):
            loads += 1
            for tap in group:
                if loads > arithmetic + machine.SPLIT_LOAD_COST:
                    chosen[tap] = offsets[tap]
                    loads, arithmetic = loads - machine.SPLIT_LOAD_COST, arithmetic + 1
        return chosen

    def statements(self) -> tuple[Statement, ...]:
        band, shuffled = self._band, self._shuffled()
        steps = [term for term in band.terms if isinstance(term, Apply)]
        uses = Counter(operand for step in steps for operand in step.operands)
        counts = Counter(step.origin for step in steps if not isinstance(step, QuickSum))
        readers = {x: (step, place) for step in steps for place, x in enumerate(step.operands)}
        values, arrays = list[str](), self._symbols.arrays
        for index, term in enumerate(band.terms):
            if isinstance(term, Weight):
                values.append(self._weights[index])
            elif isinstance(term, Number) and index in readers:
                values.append(arrays.operand(*readers[index], term, "number"))
            elif isinstance(term, Number):
                values.append(arrays.number("number", term))
            elif isinstance(term, Tap):
                offset = shuffled.get(term)
                text = self._load(term) if offset is None else self._out_of_whole(term, offset)
                is_short = uses[index] < 2 and text.startswith("load_")
                values.append(text if is_short else self._defined("tap", text, term.dtype))
            elif isinstance(term, QuickSum):
                text = self._quick_sum(term, [values[operand] for operand in term.operands])
                values.append(self._defined(f"after_{term.origin.name.lower()}", text, term.dtype))
            else:
                stem = _STEMS.get(term.function) or f"after_{term.function}"
                if term.origin.name and counts[term.origin] == len(band.results):
                    stem = f"after_{term.origin.name.lower()}"
                text = self._expression(term, [values[operand] for operand in term.operands])
                values.append(self._defined(stem, text, term.dtype))
        # Last row first: one past an array's end is given the last row's place.
        stores = [
            Statement(self._store(target, row, values[result]))
            for row, results in reversed(list(enumerate(band.results)))
            for target, result in zip(self._part.parent.targets, results, strict=True)
        ]
        return *self._definitions.values(), *stores

    def _defined(self, stem: str, text: str, dtype: DType) -> str:
        if not text.isidentifier() and text not in self._definitions:
            self._definitions[text] = Statement(text, self._type(dtype), self._names.of(stem, text))
        return text if text.isidentifier() else self._definitions[text].name

    def _quick_sum(self, term: QuickSum, operands: Sequence[str]) -> str:
        stencil, wide = term.stencil, np.dtype("float64")
        if stencil not in self._exact_weights:
            table = Buffer.holding(stencil.weights_for(term.dtype))
            name = self._symbols.arrays.pointer(f"{self._name}_exact_weights", table, wide)
            self._exact_weights[stencil] = f"a->{name}"
        arguments = ", ".join([stencil.order.upper(), self._exact_weights[stencil], *operands])
        if stencil.summation == "truncated":
            return f"QUICK_WHOLE_PART({arguments})"
        return f"QUICK_SUM({type_name(term.dtype)}, {arguments})"

    def _out_of_whole(self, tap: Tap, offset: int) -> str:
        row, lanes = self._places[tap].row, self._symbols.arrays.lanes
        starts = (variable("x") + (offset // lanes + i) * lanes for i in (0, 1))
        loads = (f"load_{type_name(tap.dtype)}(&{row}[{start}], LANES)" for start in starts)
        pair = [self._defined("whole", load, tap.dtype) for load in loads]
        return f"LANES_FROM({offset % lanes}, {', '.join(pair)})"

    def _expression(self, term: Apply, operands: Sequence[str]) -> str:
        if (
            term.function == "maximum"
            and term.dtype.kind in "iu"
            and self._symbols.has_wide_vectors
        ):
            # Some cores have one unit for wide integer extremes, and two for a ^ b ^ c.
            minimum = self._expression(replace(term, function="minimum"), operands)
            if low := self._definitions.get(minimum):
                return " ^ ".join([*operands, low.name])
        if self._part.parent.is_narrow or term.function == WHERE_EQUAL:
            return f"{term.function}_{self._type(term.dtype)}({', '.join(operands)})"
        terms = [self._band.terms[operand] for operand in term.operands]
        constants = [each.value if type(each) is Number else None for each in terms]
        return expression(term.function, operands, terms[-1].dtype, term.dtype, constants)

    def _store(self, target: RowSource | Access, row: int, value: str) -> str:
        rows = self._symbols.rows[target]
        place = f"{rows.name}[{row}]"
        if isinstance(target, Access) and not self._symbols.frame.is_contiguous(target):
            return self._address(target, place, variable("x")).store(value)
        dtype = target.dtype if isinstance(target, Access) else target.node.dtype
        return f"store_{self._type(dtype)}(&{place}[x], {value}, n)"
