"""The one elementwise emitter: a formula as statements. A target says how its arrays are read."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sketch.emit.expressions import expression, literal, type_name
from sketch.ir.graph import COMBINING, Anchor, Find, Sort
from sketch.ir.index import Names
from sketch.ir.stages import Access, Apply, Formula, Lookup, Number, Offsets, Result, Stage
from sketch.plan.simplify import identity

_FLOAT32 = np.dtype("float32")


class Statement(NamedTuple):
    """Defines `name` as a vector of `type`, or is a bare expression where there is no name."""

    expression: str
    type: str = ""
    name: str = ""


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


class Anchored(NamedTuple):
    """A `Result`: its C, and the words that it is called by."""

    expression: str
    words: list[str]


class Filler(ABC):
    """Writes one formula. `each` follows a name where a statement takes several vectors."""

    def __init__(
        self, formula: Formula, results: Sequence[Anchored], is_weights: bool, each: str = ""
    ) -> None:
        self.formula, self.names, self._results, self._each = formula, Names(), results, each
        self.labels = _labels(formula, results, is_weights)
        self.statements: list[Statement] = []
        self._values: list[str] = []

    @abstractmethod
    def number(self, stem: str, number: Number, reader: tuple[Apply, int] | None = None) -> str:
        """`reader` is the step that takes it, and as which operand."""

    @abstractmethod
    def report(self, failure: str) -> str:
        """The arguments with which a check would fail the call."""

    @abstractmethod
    def load(self, index: int, term: Access | Offsets) -> tuple[str, str]:
        """What to call term number `index`, and its C."""

    def value(self, index: int, reader: str) -> str:
        term = self.formula.terms[index]
        if isinstance(term, Number):
            return self.number(f"{reader}_number", term)
        return self._values[index]

    def fill(self, stores_round: bool = False) -> list[str]:
        """Adds the statements, and gives the results. A store may see to their last rounding."""
        rounded_late = _rounded_by_stores(self.formula) if stores_round else set()
        for index, term in enumerate(self.formula.terms):
            stem, text = f"after_{self.labels[index]}", ""
            if isinstance(term, Result):
                text = self._results[term.index].expression + self._each
            elif isinstance(term, Apply):
                text = self._applied(term, self.labels[index], index in rounded_late)
            elif not isinstance(term, Number):
                stem, text = self.load(index, term)
            if text and not text.removesuffix(self._each).isidentifier():
                name = self.names.of(stem, index)
                self.statements.append(Statement(text, type_name(term.dtype), name))
                text = name + self._each
            self._values.append(text)
        return [self.value(index, "result") for index in self.formula.results]

    def _applied(self, step: Apply, label: str, is_rounded_late: bool) -> str:
        operands = [self.formula.terms[operand] for operand in step.operands]
        constants = [each.value if isinstance(each, Number) else None for each in operands]
        held, dtype = step.dtype, operands[-1].dtype
        if is_rounded_late:
            held, dtype = _FLOAT32, _FLOAT32 if dtype == np.float16 else dtype
        arguments = [
            self.number(f"{label}_number", each, (step, place))
            if isinstance(each, Number)
            else self._values[step.operands[place]]
            for place, each in enumerate(operands)
        ]
        report = self.report(step.failure) if step.failure else ""
        return expression(step.function, arguments, dtype, held, constants, report)


def sibling_names(stage: Stage) -> list[str]:
    """What each anchor's share of a partial result is called."""
    names = Names()
    return [names.of(result_name(anchor), index) for index, anchor in enumerate(stage.anchors)]


def result_name(anchor: Anchor) -> str:
    return {Find: "place", Sort: "sorted"}.get(type(anchor), anchor.combine)


def siblings_of(stage: Stage) -> Iterator[Sibling]:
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


def results_of(stage: Stage) -> list[Anchored]:
    sole = [op.name.lower() for op in stage.anchor_ops if not stage.anchor_ops[1:]]
    pairs = zip(siblings_of(stage), stage.anchors, strict=True)
    return [Anchored(each.result, [*sole, result_name(anchor)]) for each, anchor in pairs]


def _labels(formula: Formula, results: Sequence[Anchored], is_weights: bool) -> list[str]:
    """What each term is called: a step after its op, and an array after the op that reads it."""
    terms = formula.terms
    steps = [term for term in terms if isinstance(term, Apply)]
    counts = Counter(step.origin for step in steps)
    readers = {i: step.origin.name.lower() for step in reversed(steps) for i in step.operands}
    is_main = not is_weights and not any(isinstance(term, Result) for term in terms)
    labels = []
    for index, term in enumerate(terms):
        words = ["number"]
        if isinstance(term, Result):
            words = results[term.index].words
        elif isinstance(term, Apply):
            op = term.origin.name.lower()
            words = [op] if op and counts[term.origin] == 1 else [op, term.function]
        elif isinstance(term, Lookup):
            words = ["table"]
        elif isinstance(term, Access) and is_weights:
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
