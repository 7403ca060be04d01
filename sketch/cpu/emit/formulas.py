"""Writes the C of a band's formula: the rows that it reads, and what it does with their vectors.

A tap is named after its place, and any other value after its op and the row of the band that it
serves:

    const f32v tap_row2_left1 = load_f32(&input[2][x - 1], n);
    const f32v sobel_row1_difference = tap_row2_right1 - tap_row2_left1;
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.emit.addressing import Address
from sketch.cpu.emit.symbols import PipelineSymbols, RowPointers, pointers_stem, results_name
from sketch.cpu.filters.bands import Band, Tap
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.parts import PassPart, RowSource
from sketch.cpu.filters.sums import WHERE_EQUAL, QuickSum, Weight
from sketch.cpu.schedule.holes import Position
from sketch.cpu.schedule.prefetching import RowPrefetch
from sketch.cpu.schedule.sizes import Form
from sketch.emit.expressions import expression, type_name
from sketch.emit.holes import Statement, value_name
from sketch.ir.graph import DType, Stencil
from sketch.ir.index import Index, Names, variable
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Access, Apply, Buffer, Number
from sketch.plan.pipelines import Offset, shifted
from sketch.symbolic import min

# What a step within an op is called, where that is not its function.
_NOUNS = {"add": "sum", "multiply_add": "sum", "subtract": "difference", "multiply": "product"}
_NOUNS |= {"lower": "low", "minimum": "low", "higher": "high", "maximum": "high"}


class TapAddress(NamedTuple):
    """Where a tap is loaded: so many `pixels` from x, in one `row` of an array of `pointers`."""

    pointers: str
    row: int
    pixels: Index


def formula_form(part: PassPart, band: Band, name: str, symbols: PipelineSymbols) -> Form:
    """Returns the values for the formula of a pass that has just one part."""
    frame, sources, names = symbols.frame, [], Names()
    writer = FormulaWriter(part, band, name, symbols)
    for source in in_asking_order(tap.source for tap in band.taps):
        rows, taps = symbols.rows_of(source), [tap for tap in band.taps if tap.source is source]
        local = names.of(pointers_stem(source), source)
        lines = sorted({row_of(tap, frame) for tap in taps})
        for tap in taps:
            line = lines.index(row_of(tap, frame))
            writer.addresses[tap] = TapAddress(local, line, tap.offset[frame.x])
        last, run = len(frame.rows) - 1, 0
        at = [[variable(n) + d for n, d in zip(frame.row_axes, x, strict=True)] for x in lines]
        if len(lines) > 3 and lines == [shifted(lines[0], last, i) for i in range(len(lines))]:
            at, run = [[*at[0][:-1], at[0][-1] + variable("i")]], len(lines)
        middles = tuple(map(symbols.rows_of(source.middle).row, at)) if source.middle else ()
        sources.append(RowPointers(local, rows.type, tuple(map(rows.row, at)), middles, run))
    return writer.form(sources)


def row_of(tap: Tap, frame: RowFrame) -> Offset:
    """Returns a tap's offsets on the row axes, which say what row it asks for."""
    return tuple(tap.offset[axis] for axis in frame.rows)


def in_asking_order(sources: Iterable[RowSource]) -> list[RowSource]:
    """Returns each source once, with the shallowest ring first and the arrays last.

    Computing a row can push out only the rows of deeper rings, so those must be asked for later.
    """
    return sorted(dict.fromkeys(sources), key=lambda x: x.producer.depth if x.producer else np.inf)


def _prefetch_form(prefetch: RowPrefetch, symbols: PipelineSymbols) -> Form:
    """Returns the coordinates of a row, and how many bytes `ahead` of that to prefetch."""
    rows, frame = symbols.rows_of(prefetch.array), symbols.frame
    at = tuple(variable(n) + prefetch.offset[axis] for n, axis in frame.row_axes.items())
    ahead = "" if prefetch.is_exact else symbols.prefetch_distance(prefetch.array)
    return Form(rows=rows, at=at, ahead=ahead, share=prefetch.share, shares=prefetch.shares)


def _cost_beside_shuffles(step: Apply) -> float:
    """Returns how long a step takes in the units that could also do a shuffle."""
    if step.function in ("add", "subtract") and step.dtype.kind == "f":
        return machine.FLOAT_ADD_COST
    return SCALARS[step.function].cost if step.function in SCALARS else 2


def _step_names(band: Band) -> dict[int, str]:
    """Returns the stem of a name for each of the band's terms that is an `Apply`."""
    # The rows that each term serves, and the terms that their own op goes on from.
    rows: dict[int, set[int]] = defaultdict(set)
    inner, names = set(), {}
    for row, results in enumerate(band.results):
        for result in results:
            rows[result].add(row)
    for index in reversed(range(len(band.terms))):
        if isinstance(step := band.terms[index], Apply):
            for operand in step.operands:
                rows[operand] |= rows[index]
                inner.add((operand, step.origin))
            name = step.origin.name.lower() or "value"
            if len(rows[index]) == 1 < len(band.results):
                name += f"_row{min(rows[index])}"
            if step.function == "cast":
                name += f"_as_{type_name(step.dtype)}"
            elif (index, step.origin) in inner:
                name += f"_{_NOUNS.get(step.function, step.function)}"
            names[index] = value_name(name)
    return names


class FormulaWriter:
    """Writes the statements that compute and store one vector of each row of a band.

    The caller first says in `addresses` where each tap is loaded.
    """

    def __init__(self, part: PassPart, band: Band, name: str, symbols: PipelineSymbols) -> None:
        self._part, self._band, self._name, self._symbols = part, band, name, symbols
        self.addresses: dict[Tap, TapAddress] = {}
        self._names = Names()
        # Each value that has been named, by its expression.
        self._definitions: dict[str, Statement] = {}
        # The float64 weights of each quick sum, and the weights that are passed, by their type.
        self._exact_weights: dict[Stencil, str] = {}
        self._weights: dict[DType, dict[Weight, int]] = defaultdict(dict)
        for term in band.terms:
            if isinstance(term, Weight):
                self._weights[term.dtype][term] = len(self._weights[term.dtype])
        # A short formula is compiled twice: for whole vectors, and for a row's last.
        self._is_doubled = len(band.terms) <= machine.DOUBLED_TERMS
        # All the values of a narrow pass have one type, whose vectors fill a register.
        self._narrow = type_name(part.results[0].node.dtype) if part.parent.is_narrow else ""
        self._lanes = f"FULL_LANES({self._narrow})" if self._narrow else "LANES"

    def form(self, sources: Sequence[RowPointers]) -> Form:
        """Returns what filters/vectors.j2 needs to compute the formula along a row."""
        symbols, weights, targets = self._symbols, [], self._part.parent.targets
        for dtype, listed in self._weights.items():
            buffer = Buffer.holding(np.array([weight.value for weight in listed]))
            member = symbols.arrays.pointer(f"{self._name}_weights", buffer, dtype)
            weights.append((type_name(dtype), member, len(listed)))
        form = Form(name=self._name, sources=tuple(sources), weights=tuple(weights))
        own = (x for x in symbols.schedule.prefetches if x.host is self._part)
        form["prefetches"] = tuple(_prefetch_form(x, symbols) for x in own)
        form["statements"] = self._statements(sources)
        text = " ".join(statement.expression for statement in form["statements"])
        form |= {"uses_tile": "->" in text, "uses_channels": "channels" in text}
        # A copy of an array is needed only at the ends of each row.
        form["skips_middle"] = any(isinstance(x, RowSource) and x.middle for x in targets)
        form["doubted"] = symbols.doubted() if self._exact_weights else ""
        return Form(form, lanes=self._lanes, is_doubled=self._is_doubled)

    def _statements(self, sources: Sequence[RowPointers]) -> tuple[Statement, ...]:
        band, shuffled, names = self._band, self._shuffled(), _step_names(self._band)
        steps = [term for term in band.terms if isinstance(term, Apply)]
        uses = Counter(operand for step in steps for operand in step.operands)
        readers = {x: (step, place) for step in steps for place, x in enumerate(step.operands)}
        values, arrays = list[str](), self._symbols.arrays
        for index, term in enumerate(band.terms):
            if isinstance(term, Weight):
                kind, at = type_name(term.dtype), self._weights[term.dtype][term]
                text = f"splat_{kind}({kind}_weights[{at}])"
            elif isinstance(term, Number) and index in readers:
                text = arrays.operand(*readers[index], term, "number")
            elif isinstance(term, Number):
                text = arrays.number("number", term)
            elif isinstance(term, Tap):
                text = self._shuffle(term, shuffled[term]) if term in shuffled else self._load(term)
                if uses[index] > 1 or not text.startswith("load_"):
                    text = self._defined(self._tap_name(term, sources), text, term.dtype)
            else:
                text = self._expression(term, [values[operand] for operand in term.operands])
                text = self._defined(names[index], text, term.dtype)
            values.append(text)
        # A row past the array's end is given the last row's address, so it must be stored first.
        stores = [
            Statement(self._store(target, row, values[result]))
            for row, results in reversed(list(enumerate(band.results)))
            for target, result in enumerate(results)
        ]
        return *self._definitions.values(), *stores

    def _tap_name(self, tap: Tap, sources: Sequence[RowPointers]) -> str:
        pointers, row, pixels = self.addresses[tap]
        name = "tap" if len(sources) == 1 else f"{pointers.replace('_rows', '')}_tap"
        if any(x.run or len(x.rows) > 1 for x in sources):
            name += f"_row{row}"
        if isinstance(pixels, int) and pixels:
            name += f"_left{-pixels}" if pixels < 0 else f"_right{pixels}"
        return name

    def _defined(self, stem: str, text: str, dtype: DType) -> str:
        """Returns a name for the expression `text`, and defines that unless it has one."""
        if text.isidentifier():
            return text
        if text not in self._definitions:
            self._definitions[text] = Statement(text, self._type(dtype), self._names.of(stem, text))
        return self._definitions[text].name

    def _type(self, dtype: DType) -> str:
        return f"{self._narrow}_full" if self._narrow else type_name(dtype)

    def _scattered(self, access: Access, row: str, column: Index) -> Address:
        """Returns the address of a vector in an array whose rows are not contiguous."""
        frame = self._symbols.frame
        position = Position.of({}, "x", False, x=(frame.x, *frame.channels))
        within = replace(access, view=replace(access.view, offset=0))
        x = column if column == variable("x") else variable(f"({column})")
        return Address(within, "input", position, self._symbols.arrays).in_row(row, x)

    def _load(self, tap: Tap) -> str:
        (pointers, row, pixels), access = self.addresses[tap], tap.source.access
        column = variable("x") + pixels * self._symbols.channels
        if access and not self._symbols.frame.is_contiguous(access):
            return self._scattered(access, f"{pointers}[{row}]", column).load()
        # A ring has room for a whole vector past any element.
        count = "n" if access or self._is_doubled else self._lanes
        return f"load_{self._type(tap.dtype)}(&{pointers}[{row}][{column}], {count})"

    def _shuffled(self) -> dict[Tap, int]:
        """Returns the taps that are best shuffled out of aligned vectors, with offsets in elements.

        Where a vector is as wide as a cache line, each unaligned load crosses into a second line.
        Some of those become shuffles, until the loads take no longer than the arithmetic.
        """
        symbols, band, lanes = self._symbols, self._band, self._symbols.arrays.lanes
        lane_bytes = symbols.arrays.lane_bits // 8
        if not symbols.has_wide_vectors or lane_bytes < 4 or not isinstance(symbols.channels, int):
            return {}
        columns = ((tap, self.addresses[tap].pixels) for tap in band.taps)
        offsets = {tap: at * symbols.channels for tap, at in columns if isinstance(at, int)}
        unaligned = [tap for tap, offset in offsets.items() if offset % lanes]
        loads = len(offsets) + (machine.SPLIT_LOAD_COST - 1) * len(unaligned)
        arithmetic = sum(_cost_beside_shuffles(x) for x in band.terms if isinstance(x, Apply))
        # The taps that the same two aligned vectors hold.
        groups: dict[Hashable, list[Tap]] = defaultdict(list)
        for tap in unaligned:
            if tap.source.producer and tap.dtype.itemsize == lane_bytes:
                pointers, row, _ = self.addresses[tap]
                groups[pointers, row, offsets[tap] // lanes].append(tap)
        chosen: dict[Tap, int] = {}
        for group in sorted(groups.values(), key=len, reverse=True):
            loads += 1
            for tap in group:
                if loads > arithmetic + machine.SPLIT_LOAD_COST:
                    chosen[tap] = offsets[tap]
                    loads, arithmetic = loads - machine.SPLIT_LOAD_COST, arithmetic + 1
        return chosen

    def _shuffle(self, tap: Tap, offset: int) -> str:
        (pointers, row, _), lanes = self.addresses[tap], self._symbols.arrays.lanes
        starts = (variable("x") + (offset // lanes + i) * lanes for i in (0, 1))
        loads = (f"load_{type_name(tap.dtype)}(&{pointers}[{row}][{at}], LANES)" for at in starts)
        pair = [self._defined("aligned", load, tap.dtype) for load in loads]
        return f"LANES_FROM({offset % lanes}, {', '.join(pair)})"

    def _expression(self, term: Apply, operands: Sequence[str]) -> str:
        if isinstance(term, QuickSum):
            return self._quick_sum(term, operands)
        is_integer_maximum = term.function == "maximum" and term.dtype.kind in "iu"
        if is_integer_maximum and self._symbols.has_wide_vectors:
            # Some cores have one unit for wide integer extremes, and two for a ^ b ^ c.
            minimum = self._expression(replace(term, function="minimum"), operands)
            if low := self._definitions.get(minimum):
                return " ^ ".join([*operands, low.name])
        if self._narrow or term.function == WHERE_EQUAL:
            return f"{term.function}_{self._type(term.dtype)}({', '.join(operands)})"
        terms = [self._band.terms[operand] for operand in term.operands]
        constants = [each.value if type(each) is Number else None for each in terms]
        return expression(term.function, operands, terms[-1].dtype, term.dtype, constants)

    def _quick_sum(self, term: QuickSum, operands: Sequence[str]) -> str:
        stencil = term.stencil
        if stencil not in self._exact_weights:
            table = Buffer.holding(stencil.weights_for(term.dtype))
            name = self._symbols.arrays.pointer(f"{self._name}_exact_weights", table, table.dtype)
            self._exact_weights[stencil] = f"a->{name}"
        arguments = ", ".join([stencil.order.upper(), self._exact_weights[stencil], *operands])
        if stencil.summation == "truncated":
            return f"QUICK_WHOLE_PART({arguments})"
        return f"QUICK_SUM({type_name(term.dtype)}, {arguments})"

    def _store(self, index: int, row: int, value: str) -> str:
        """Returns the C that stores `value` in one row of the pass's target number `index`."""
        target, pointer = self._part.parent.targets[index], f"{results_name(index)}[{row}]"
        if isinstance(target, Access) and not self._symbols.frame.is_contiguous(target):
            return self._scattered(target, pointer, variable("x")).store(value)
        dtype = target.dtype if isinstance(target, Access) else target.node.dtype
        return f"store_{self._type(dtype)}(&{pointer}[x], {value}, n)"
