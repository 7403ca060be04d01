"""Fills the holes of a stage for a CPU, with the C of their formulas."""

from collections.abc import Sequence
from typing import NamedTuple

from sketch.cpu.emit.addressing import Address, offsets_vector
from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.lanes import woven_stores
from sketch.cpu.schedule.base import StageSchedule
from sketch.cpu.schedule.holes import Hole, Position, Prefetch, divisor_dtype
from sketch.cpu.schedule.sizes import Form
from sketch.emit.expressions import type_name
from sketch.emit.holes import Anchored, Filler, Sibling, Statement, results_of, siblings_of
from sketch.ir.stages import Access, Apply, Lookup, Number, Offsets, Result, Term


class FilledHole(NamedTuple):
    """The body of a hole, and what its signature needs."""

    position: Position
    statements: tuple[Statement, ...]
    # The type and the C of each vector that it returns.
    results: tuple[tuple[str, str], ...] = ()
    # The type and the name of each vector that its caller loads for it.
    given: tuple[tuple[str, str], ...] = ()
    # The vectors that it takes at once.
    vectors: int = 1


class Holes(NamedTuple):
    """What a stage's template knows as `holes`."""

    # Each `FilledHole`, by its name.
    functions: Form
    siblings: tuple[Sibling, ...]
    # The type of the divisor that `$finish` takes, if it takes one.
    divisor: str
    # The names of the stage's own arrays in `struct arrays`.
    memory: tuple[str, ...]
    # The C for each of the stage's tables, by its name.
    tables: Form
    # The values for each array that the template reads without a hole, by its name.
    arrays: Form


def fill_holes(schedule: StageSchedule, scope: str, arrays: Arrays) -> Holes:
    """Returns the filled holes of a stage, whose own names start with `scope`."""
    stage, memory, functions = schedule.stage, schedule.memory(), Form()
    arrays.written |= {buffer for buffer in memory.values() if buffer.space != "constant"}
    for name, buffer in memory.items():
        arrays.pointer(scope + name, buffer, buffer.dtype, own=True)
    results = results_of(stage)
    for hole in schedule.holes:
        if isinstance(hole, Hole):
            functions[hole.name] = _fill(hole, results, arrays)
        elif statements := _fetches(hole, arrays):
            functions[hole.name] = FilledHole(hole.position, statements)
    tables = Form({n: arrays.table(n, *each, varies=True) for n, each in schedule.tables().items()})
    divisor = "" if (dtype := divisor_dtype(stage)) is None else type_name(dtype)
    direct = Form()
    for name, (access, position, axes) in schedule.direct().items():
        direct[name] = Address(access, name, position, arrays).parts(axes)
    return Holes(functions, tuple(siblings_of(stage)), divisor, tuple(memory), tables, direct)


def _fetches(hole: Prefetch, arrays: Arrays) -> tuple[Statement, ...]:
    texts = (Address(access, "", hole.position, arrays).fetch(n) for access, n in hole.distances)
    return tuple(Statement(text) for text in texts if text)


class _HoleFiller(Filler):
    """Writes a formula whose arrays are read through `struct arrays`."""

    def __init__(self, hole: Hole, results: Sequence[Anchored], arrays: Arrays) -> None:
        stored = zip(hole.formula.results, hole.stores, strict=False)
        outputs = [at for at, store in stored if store.buffer.space == "output"]
        each = "[v]" if hole.vectors > 1 else ""
        super().__init__(hole.formula, results, hole.name == "weight", each, outputs)
        self._hole, self._arrays = hole, arrays
        self.given: dict[Access, tuple[str, str]] = {}

    def number(self, stem: str, number: Number, reader: tuple[Apply, int] | None = None) -> str:
        arrays = self._arrays
        return arrays.operand(*reader, number, stem) if reader else arrays.number(stem, number)

    def report(self, failure: str) -> str:
        return self._arrays.report(failure)

    def load(self, index: int, term: Access | Offsets) -> tuple[str, str]:
        position = self._hole.position
        if isinstance(term, Offsets):
            return "position", offsets_vector(term, position, self._arrays)
        address = Address(term, self.labels[index], position, self._arrays)
        if isinstance(term, Lookup):
            cones = [each for at in term.operands for each in self.formula.cone(at)]
            is_shared = all(_is_same_in_all_lanes(each, position) for each in cones)
            indices = [self.value(at, "index") for at in term.operands]
            return "picked", address.look_up(term, indices, is_shared)
        text = self.names.of(address.name, index) if term in self._hole.given else address.load()
        self.given[term] = type_name(term.dtype), text
        return address.name, text


def _fill(hole: Hole, anchored: Sequence[Anchored], arrays: Arrays) -> FilledHole:
    """Returns `hole` with its statements. Stores that can be interleaved as one are."""
    formula, filler = hole.formula, _HoleFiller(hole, anchored, arrays)
    values = dict(zip(formula.results, filler.fill(bool(hole.stores)), strict=True))
    statements, labels, given = filler.statements, filler.labels, filler.given
    results = [(type_name(formula.terms[i].dtype), values[i]) for i in formula.results]
    waiting = dict(zip(hole.stores, formula.results, strict=False))
    for group in [*woven_stores(hole.stores), *((store,) for store in hole.stores)]:
        if (store := group[0]) not in waiting:
            continue
        stem = f"{labels[waiting[store]]}_{'rows' if store.buffer.space == 'local' else 'output'}"
        stem = "output" if store.buffer is arrays.only_output else stem
        address = Address(store, stem, hole.position, arrays)
        if address.takes(len(group)):
            statements.append(Statement(address.store(*(values[waiting.pop(x)] for x in group))))
    for at, store in hole.kept:
        address = Address(store, f"{labels[at]}_output", hole.position, arrays)
        statements.append(Statement(address.store(filler.value(at, "kept"))))
    returned, taken = () if hole.stores else tuple(results), tuple(given[x] for x in hole.given)
    return FilledHole(hole.position, tuple(statements), returned, taken, hole.vectors)


def _is_same_in_all_lanes(term: Term, position: Position) -> bool:
    """Returns whether `term` has one value in all lanes, provided that its operands do."""
    if isinstance(term, Access | Offsets):
        return not any(term.view.axes[axis].stride for axis in position.lane_axes)
    return not isinstance(term, Result)
