"""Writes what a stage computes as plain scalar loops."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sketch.ir import graph
from sketch.ir.graph import Adaptive, Anchor, Contraction, Sliding
from sketch.ir.index import Index, operand, variable
from sketch.ir.interpolation import InterpolatedAxis
from sketch.ir.printing.listing import (
    CHOICE,
    Listing,
    Reader,
    Text,
    applied,
    call,
    coordinates,
    index_text,
    is_inside,
    name_after,
)
from sketch.ir.printing.whole import ahead_of_loops, clamped_rank
from sketch.ir.sampling import Sampling
from sketch.ir.stages import Access, Apply, Formula, Lookup, Number, Offsets, Result, Stage

# A longer expression gets a name and a line of its own.
_LONGEST_INLINED = 60
_COMBINERS = {"sum": "sum", "max": "max", "min": "min", "product": "prod"}
_EMPTY_WINDOWS = "with no element, a mean is 0, a max the lowest value and a min the highest"


def write_stage(listing: Listing, stage: Stage) -> None:
    """Adds the loops of a stage. A prologue with steps of its own becomes a function."""
    if stage.kept:
        positions, stores = zip(*stage.kept, strict=True)
        write_formula(listing, replace(stage.prologue, results=positions).pruned(), stores)
    inputs = [_reader(listing, stage.prologue, result) for result in stage.prologue.results]
    weights = [_reader(listing, stage.weights, result) for result in stage.weights.results]
    finished = ahead_of_loops(listing, stage, inputs, weights)
    at, depth = listing.open_loops(stage.shape)
    is_bare = all(isinstance(term, Result) for term in stage.epilogue.terms)
    results: list[Text] = []
    for index, anchor in enumerate(stage.anchors):
        if finished:
            results.append(finished[index](at))
            continue
        loops = _InnerLoops(listing, stage, at)
        if isinstance(anchor, graph.Find):
            value = loops.first_place(anchor, inputs[index - 1], results[-1], inputs[index])
        elif isinstance(anchor, graph.Interpolate):
            value = loops.interpolated(anchor, inputs[index], *weights)
        else:
            value = loops.result(anchor, inputs[index], *weights)
        if len(stage.anchors) > 1 or not is_bare:
            is_sole = len(stage.anchors) == len(stage.anchor_ops) == 1
            stem = name_after(stage.anchor_ops[0], "total") if is_sole else anchor.combine
            name = listing.name("place" if isinstance(anchor, graph.Find) else stem)
            listing.add(depth, f"{name} = ", value)
            value = Text(name)
        results.append(value)
    _store(listing, stage.epilogue, stage.stores, at, depth, results)


def write_formula(listing: Listing, formula: Formula, stores: Sequence[Access] = ()) -> None:
    """Adds the loops that compute a formula, and store its results if it has `stores`."""
    at, depth = listing.open_loops(formula.shape)
    count = 1 + max((x.index for x in formula.terms if isinstance(x, Result)), default=-1)
    _store(listing, formula, stores, at, depth, [Text(f"anchor{n}") for n in range(count)])


def _store(
    listing: Listing,
    formula: Formula,
    stores: Sequence[Access],
    at: Sequence[Index],
    depth: int,
    anchors: Sequence[Text],
) -> None:
    for index, value in enumerate(_values(listing, formula.pruned(), at, depth, anchors)):
        place = listing.element(stores[index], at).code if stores else f"result{index}"
        listing.add(depth, f"{place} = ", value)


def _shared_steps(formula: Formula) -> set[int]:
    """Returns the positions of the computed terms that several others use."""
    operands = (x.operands for x in formula.terms if isinstance(x, Apply | Lookup))
    uses = Counter([*formula.results, *(at for each in operands for at in each)])
    return {at for at, n in uses.items() if n > 1 and isinstance(formula.terms[at], Apply | Lookup)}


def _values(
    listing: Listing,
    formula: Formula,
    at: Sequence[Index],
    depth: int | None,
    anchors: Sequence[Text] = (),
) -> list[Text]:
    """Returns a formula's results at a position. With a `depth`, some steps get lines there."""
    values: list[Text] = []
    shared = _shared_steps(formula)
    for position, term in enumerate(formula.terms):
        stem = "picked"
        match term:
            case Apply(function, operands, dtype, origin):
                source, stem = formula.terms[operands[-1]].dtype, name_after(origin, function)
                value = applied(function, [values[x] for x in operands], dtype, source)
            case Lookup():
                indices = [variable(f"int({values[x].code})") for x in term.operands]
                value = listing.element(term, [*at, *indices], term.axes)
            case Access():
                value = listing.element(term, at)
            case Offsets(view):
                value = Text(operand(listing.offset(view, at)).replace(" / ", " // "))
            case Number():
                value = listing.number(term)
            case Result(index):
                value = anchors[index]
        is_long = isinstance(term, Apply) and len(value.code) > _LONGEST_INLINED
        if depth is not None and (
            position in shared or (is_long and position not in formula.results)
        ):
            listing.add(depth, f"{(name := listing.name(stem))} = ", value)
            value = Text(name)
        values.append(value)
    return [values[result] for result in formula.results]


def _reader(listing: Listing, whole: Formula, result: int) -> Reader:
    """Returns the way to one result of a formula: its own text if short, or else a function."""
    formula = replace(whole, results=(result,)).pruned()

    def inlined(at: Sequence[Index]) -> Text:
        return _values(listing, formula, at, None)[0]

    is_plain = not _shared_steps(formula)
    if is_plain and len(inlined(coordinates(formula.shape)).code) <= _LONGEST_INLINED:
        return inlined
    last = formula.terms[-1]
    stem = name_after(last.origin, "load") if isinstance(last, Apply) else "load"
    name, at = listing.open_function(f"{stem}_at", formula.shape)
    listing.add(1, "return ", _values(listing, formula, at, 1)[0])
    return lambda at: call(name, formula.shape, at)


class _InnerLoops:
    """The `for` and `if` clauses with which one anchor goes over its input, for one result."""

    def __init__(self, listing: Listing, stage: Stage, at: Sequence[Index]) -> None:
        self._listing, self._stage, self._at = listing, stage, at
        self._lengths = stage.prologue.shape
        # The position that is read, and the clauses that move it.
        self._read, self._clauses = list(at), list[str]()
        # Where these do not hold, the position is in padding that counts.
        self._real: list[str] = []

    def result(self, anchor: Anchor, read: Reader, weights: Reader | None = None) -> Text:
        match anchor:
            case graph.Window(combine, axes, divisor):
                for number, each in enumerate(axes):
                    if isinstance(each, Adaptive):
                        self._adaptive(number, each.axis)
                    elif isinstance(each, Sliding):
                        self._slide(number, each, counts_padding=divisor == "padded")
                return self._over("mean" if divisor else _COMBINERS[combine], self._padded(read, 0))
            case Contraction():
                assert weights is not None
                return self._over("sum", self._product(anchor, read, weights))
            case graph.Resample(samplings):
                factors = [self._sample(number, each) for number, each in enumerate(samplings)]
                value = read(self._read).beside(CHOICE + 8)
                return self._over("sum", Text(" * ".join([*factors, value]), CHOICE))
            case graph.Scan(combine, (axis,)):
                self._along(0, axis, index_text(self._at[axis] + 1))
                return self._over(_COMBINERS[combine], read(self._read))
        assert isinstance(anchor, graph.AlongAxes)
        for number, axis in enumerate(anchor.axes):
            self._along(number, axis, str(self._lengths[axis]))
        if isinstance(anchor, graph.Sort):
            rank = self._at[anchor.axes[0]] if anchor.rank is None else anchor.rank
            return Text(f"{self._over('sorted', read(self._read)).code}[{rank}]")
        if isinstance(anchor, graph.Select):
            picked = clamped_rank(self._listing, self._stage, self._at, self._lengths[axis] - 1)
            return Text(f"{self._over('sorted', read(self._read)).code}[{picked}]")
        return self._over(_COMBINERS[anchor.combine], read(self._read))

    def interpolated(
        self, anchor: graph.Interpolate, read: Reader, fill: Reader, *coordinates: Reader
    ) -> Text:
        indices, factors = [str(self._at[x.axis] + x.first) for x in anchor.axes], []
        axes: Sequence[InterpolatedAxis] = anchor.axes
        for number, each in enumerate(axes):
            if (table := self._stage.table) is None:
                position = coordinates[number](self._at).code
            else:
                row = f"{self._listing.arrays.of(table.buffer)}[{number}]"
                own = indices if anchor.positions == "affine" else [indices[number]]
                position = f"{anchor.positions}({', '.join([row, *own])})"
            held = self._lengths[each.axis]
            self._read[each.axis] = self._listing.position(number, held)
            factors.append(str(self._listing.tap(number, 2)))
            settings = [position, str(held), f"order={anchor.order}", f'mode="{anchor.mode}"']
            settings += [f"start={each.start}", f"after={each.after}"] * bool(
                each.start or each.after
            )
            settings += ['kernel="keys"'] if anchor.is_keys else []
            taps = f"spline_taps({', '.join(settings)})"
            self._clauses.append(f"for {self._read[each.axis]}, {factors[-1]} in {taps}")
        places = ", ".join(str(self._read[each.axis]) for each in anchor.axes)
        value = f"{fill(self._at).beside(CHOICE + 1)} if None in [{places}] else "
        term = " * ".join([*factors, f"({value}{read(self._read).beside(CHOICE + 1)})"])
        total = self._over("sum", Text(term, CHOICE))
        rounding = {"nearest": "round_half_away", "truncated": "trunc"}.get(anchor.rounding)
        return Text(f"{rounding}({total.code})") if rounding else total

    def first_place(self, find: graph.Find, read: Reader, extreme: Text, places: Reader) -> Text:
        for number, axis in enumerate(find.axes):
            self._along(number, axis, str(self._lengths[axis]))
        value = read(self._read)
        self._clauses.append(
            f"if {value.beside(CHOICE + 2)} == {extreme.code} or isnan({value.code})"
        )
        return self._over("min", places(self._read))

    def _over(self, function: str, value: Text) -> Text:
        clauses = self._clauses
        if not clauses or clauses[0].startswith("if"):
            clauses = ["for _ in range(1)", *clauses]
        return Text(f"{function}({' '.join([value.code, *clauses])})")

    def _along(self, number: int, axis: int, span: str) -> None:
        self._read[axis] = self._listing.position(number, self._lengths[axis])
        self._clauses.append(f"for {self._read[axis]} in range({span})")

    def _adaptive(self, number: int, axis: int) -> None:
        inputs, outputs = self._lengths[axis], self._stage.shape[axis]
        first = self._at[axis] * inputs
        ends = first // outputs, (first + inputs + outputs - 1) // outputs
        self._along(number, axis, ", ".join(map(index_text, ends)))

    def _tap(self, number: int, count: int) -> Index:
        tap = self._listing.tap(number, count)
        if count > 1:
            self._clauses.append(f"for {tap} in range({count})")
        return tap

    def _slide(self, number: int, window: Sliding, counts_padding: bool) -> Index:
        """Adds the loop over a window's taps along one axis, and returns its variable."""
        tap, length = self._tap(number, window.size), self._lengths[window.axis]
        place = self._at[window.axis] * window.stride + tap * window.dilation - window.pad_begin
        if is_inside(place, 0, length):
            self._read[window.axis] = place
        elif counts_padding:
            self._read[window.axis] = place
            self._real.append(f"0 <= {place} < {length}")
            if isinstance(self._stage.anchors[0], graph.Window):
                end = length + window.pad_end
                if not is_inside(place, -window.pad_begin, end):
                    self._clauses.append(f"if {place} < {end}")
        else:
            self._named(number, window.axis, str(place))
            last = (self._stage.shape[window.axis] - 1) * window.stride - window.pad_begin
            if window.pad_begin >= window.span or last >= length or window.dilation > length:
                self._listing.notes[_EMPTY_WINDOWS] = None
        return tap

    def _slide_back(self, number: int, window: Sliding) -> Index:
        """Does the same for a transposed convolution, whose inputs are a stride apart."""
        tap = self._tap(number, window.size)
        place = operand(self._at[window.axis] + window.pad_begin - tap * window.dilation)
        if window.stride > 1:
            self._clauses.append(f"if {place} % {window.stride} == 0")
            place = f"{place} // {window.stride}"
        self._named(number, window.axis, place)
        return tap

    def _named(self, number: int, axis: int, place: str) -> None:
        """Reads at `place` on an axis, and skips the taps for which that lies outside."""
        self._read[axis] = self._listing.position(number, self._lengths[axis])
        self._clauses.append(f"if 0 <= ({self._read[axis]} := {place}) < {self._lengths[axis]}")

    def _padded(self, read: Reader, fill: int) -> Text:
        value = read(self._read)
        if not self._real:
            return value
        return Text(f"{value.beside(CHOICE + 1)} if {' and '.join(self._real)} else {fill}", CHOICE)

    def _product(self, anchor: Contraction, read: Reader, weights: Reader) -> Text:
        stage, count, channel = self._stage, len(anchor.axes), self._at[anchor.channel_axis]
        *batch, _, outputs, inputs = stage.weights.shape[:-count]
        group, inner = channel // outputs, self._tap(3, inputs)
        self._read[anchor.channel_axis] = group * inputs + inner
        taps = [
            self._slide_back(number, each)
            if anchor.transposed
            else self._slide(number, each, bool(anchor.fill))
            for number, each in enumerate(anchor.axes)
        ]
        worked = (anchor.channel_axis, *stage.spatial)
        item = [index for axis, index in enumerate(self._at) if batch and axis not in worked]
        value, dtype = self._padded(read, anchor.fill), stage.sum_dtypes[0]
        if stage.multiplies_bytes:
            value = applied("cast", [value], dtype, dtype)
        weight = weights([*item, group, channel % outputs, inner, *taps])
        return applied("multiply", [value, weight], dtype, dtype)

    def _sample(self, number: int, each: Sampling) -> str:
        """Adds the loop over a resized axis's taps, and returns the name of their weight."""
        length, weight = self._lengths[each.axis], self._listing.tap(number, 2)
        self._read[each.axis] = self._listing.position(number, length)
        centre = f"{operand(self._at[each.axis] * each.step + each.first)} / {each.unit}"
        settings = [centre, str(length), f'"{each.filter}"', f"width={each.width / each.unit:.6g}"]
        if each.filter == "cubic":
            settings.append(f"a={each.coefficient:g}")
        if each.repeats_ends:
            settings.append("repeat_ends=True")
        self._clauses.append(
            f"for {self._read[each.axis]}, {weight} in resize_taps({', '.join(settings)})"
        )
        return str(weight)
