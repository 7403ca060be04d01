"""The one elementwise emitter: fills a stage's holes with their formulas."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sketch.cpu.emit.addressing import Address, offsets_vector
from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.emit.expressions import expression, literal, type_name
from sketch.cpu.lanes import woven_stores
from sketch.cpu.schedule.base import StageSchedule
from sketch.cpu.schedule.holes import (
    Fetch,
    Hole,
    Position,
    divisor_dtype,
    result_name,
    sibling_names,
)
from sketch.cpu.schedule.sizes import Form
from sketch.ir.graph import COMBINING, WITHIN, Find
from sketch.ir.index import Names
from sketch.ir.stages import Access, Apply, Formula, Lookup, Number, Offsets, Result, Stage, Term
from sketch.plan.simplify import identity

_FLOAT32 = np.dtype("float32")


class Statement(NamedTuple):
    """Defines `name` as a vector of `type`, or is a bare expression where there is no name."""

    expression: str
    type: str = ""
    name: str = ""


class Function(NamedTuple):
    """A filled hole. Its results and what it is given are vectors: a type and a name for each."""

    position: Position
    statements: tuple[Statement, ...]
    results: tuple[tuple[str, str], ...] = ()
    given: tuple[tuple[str, str], ...] = ()
    vectors: int = 1


class Sibling(NamedTuple):
    """One anchor's share of a partial result."""

    type: str
    name: str
    # ".max", or empty where the anchor is alone and the partial result is a plain vector.
    member: str
    identity: str
    # The C expressions that combine `x` and `y`, and that make a result of `total`.
    combined: str
    result: str


class Holes(NamedTuple):
    # Each `Function` by name.
    functions: Form
    siblings: tuple[Sibling, ...]
    # The type of the divisor that `$finish` takes, if it takes one.
    divisor: str
    # The stage's own members of `struct arrays`.
    memory: tuple[str, ...]
    # The C name of each of its tables.
    tables: Form


def fill_holes(schedule: StageSchedule, scope: str, arrays: Arrays) -> Holes:
    stage, memory, functions = schedule.stage, schedule.memory(), Form()
    arrays.written |= {buffer for buffer in memory.values() if buffer.space != "constant"}
    for name, buffer in memory.items():
        arrays.pointer(scope + name, buffer, buffer.dtype, own=True)
    siblings = tuple(_siblings(stage))
    for hole in schedule.holes:
        if isinstance(hole, Hole):
            functions[hole.name] = _fill(hole, stage, siblings, arrays)
        elif statements := _fetches(hole, arrays):
            functions[hole.name] = Function(hole.position, statements)
    tables = Form({n: arrays.table(n, v, v.dtype, True) for n, v in schedule.tables().items()})
    divisor = "" if (dtype := divisor_dtype(stage)) is None else type_name(dtype)
    return Holes(functions, siblings, divisor, tuple(memory), tables)


def _siblings(stage: Stage) -> Iterator[Sibling]:
    names, dtypes = sibling_names(stage), stage.sum_dtypes
    for at, (anchor, name, dtype) in enumerate(zip(stage.anchors, names, dtypes, strict=True)):
        member = f".{name}" * bool(stage.anchors[1:])
        pair = [f"x{member}", f"y{member}"]
        if isinstance(anchor, Find):
            start, values = identity("min", dtype), [f"{side}.{names[at - 1]}" for side in "xy"]
            extreme = f"{COMBINING[anchor.combine]}_{type_name(dtypes[at - 1])}"
            combined = f"FIRST_PLACE({', '.join([type_name(dtype), extreme, *values, *pair])})"
        else:
            start = identity(anchor.combine, dtype)
            combined = expression(COMBINING[anchor.combine], pair, dtype, dtype, [None, None])
        result = f"total{member}"
        if anchor.divisor:
            result = expression("divide", [result, "divisor"], dtype, dtype, [None, None])
        yield Sibling(type_name(dtype), name, member, literal(start), combined, result)


def _fetches(hole: Fetch, arrays: Arrays) -> tuple[Statement, ...]:
    texts = (Address(access, "", hole.position, arrays).fetch(n) for access, n in hole.distances)
    return tuple(Statement(text) for text in texts if text)


def _fill(hole: Hole, stage: Stage, siblings: tuple[Sibling, ...], arrays: Arrays) -> Function:
    formula, names, labels = hole.formula, Names(), _labels(hole, stage)
    statements: list[Statement] = []
    values: list[str] = []
    each_one = "[v]" * (hole.vectors > 1)
    given: dict[Access, tuple[str, str]] = {}
    rounded_late = _rounded_by_stores(formula) if hole.stores else set()

    def value(index: int, reader: str) -> str:
        term = formula.terms[index]
        return (
            arrays.number(f"{reader}_number", term) if isinstance(term, Number) else values[index]
        )

    for index, term in enumerate(formula.terms):
        stem, kind = f"after_{labels[index]}", type_name(term.dtype)
        if isinstance(term, Number):
            values.append("")
            continue
        if isinstance(term, Result):
            text = siblings[term.index].result + each_one
        elif isinstance(term, Apply):
            operands = [formula.terms[operand] for operand in term.operands]
            constants = [each.value if isinstance(each, Number) else None for each in operands]
            held, dtype = term.dtype, operands[-1].dtype
            if index in rounded_late:
                held, dtype = _FLOAT32, _FLOAT32 if dtype == np.float16 else dtype
            arguments = [
                arrays.operand(term, place, each, f"{labels[index]}_number")
                if isinstance(each, Number)
                else values[term.operands[place]]
                for place, each in enumerate(operands)
            ]
            report = ""
            if term.function == WITHIN.function:
                report = f'a->{arrays.fault()}, "{term.origin.name}"'
            text = expression(term.function, arguments, dtype, held, constants, report)
        elif isinstance(term, Offsets):
            stem, text = "place", offsets_vector(term, hole.position, arrays)
        elif isinstance(term, Lookup):
            address = Address(term, labels[index], hole.position, arrays)
            cones = [each for at in term.operands for each in formula.cone(at)]
            is_shared = all(_is_same_in_all_lanes(each, hole.position) for each in cones)
            stem = "picked"
            text = address.look_up(term, [value(at, "index") for at in term.operands], is_shared)
        else:
            address = Address(term, labels[index], hole.position, arrays)
            stem = address.name
            text = names.of(stem, index) if term in hole.given else address.load()
            given[term] = kind, text
        if not text.removesuffix(each_one).isidentifier():
            statements.append(Statement(text, kind, name := names.of(stem, index)))
            text = name + each_one
        values.append(text)

    for index in formula.results:
        values[index] = values[index] or value(index, "result")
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
    returned, taken = () if hole.stores else tuple(results), tuple(given[x] for x in hole.given)
    return Function(hole.position, tuple(statements), returned, taken, hole.vectors)


def _is_same_in_all_lanes(term: Term, position: Position) -> bool:
    """If its operands are."""
    if isinstance(term, Access | Offsets):
        return not any(term.view.axes[axis].stride for axis in position.lane_axes)
    return not isinstance(term, Result)


def _labels(hole: Hole, stage: Stage) -> list[str]:
    """What each term is called: a step after its op, and an array after the op that reads it."""
    terms = hole.formula.terms
    steps = [term for term in terms if isinstance(term, Apply)]
    counts = Counter(step.origin for step in steps)
    readers = {i: step.origin.name.lower() for step in reversed(steps) for i in step.operands}
    is_main = hole.name != "weight" and not any(isinstance(term, Result) for term in terms)
    labels = []
    for index, term in enumerate(terms):
        words = ["number"]
        if isinstance(term, Result):
            sole = [op.name.lower() for op in stage.anchor_ops if not stage.anchor_ops[1:]]
            words = [*sole, result_name(stage.anchors[term.index])]
        elif isinstance(term, Apply):
            op = term.origin.name.lower()
            words = [op] if op and counts[term.origin] == 1 else [op, term.function]
        elif isinstance(term, Lookup):
            words = ["table"]
        elif isinstance(term, Access) and hole.name == "weight":
            words = ["weights"]
        elif isinstance(term, Access) and term.buffer.space == "constant":
            words = [readers.get(index, ""), "constant"]
        elif isinstance(term, Access):
            words, is_main = ["" if is_main else readers.get(index, ""), "input"], False
        labels.append("_".join(dict.fromkeys(filter(None, words))))
    return labels


def _rounded_by_stores(formula: Formula) -> set[int]:
    """The float16 terms that need no rounding of their own, since a store gives the same bits.

    That holds through any function that keeps the order of values.
    """
    late: set[int] = set()
    exact: set[int] = set()
    for index, term in reversed(list(enumerate(formula.terms))):
        if not isinstance(term, Apply):
            continue
        # From float64, going by way of float32 would round twice.
        narrow = formula.terms[term.operands[-1]].dtype.itemsize < 8
        if term.dtype == np.float16 and narrow and index not in exact:
            late.add(index)
        if index not in late or term.function not in ("minimum", "maximum", "where"):
            exact.update(term.operands)
    return late
