"""Writes a formula as C statements, for every target.

A template calls a *hole* to load its inputs or to finish its results. A `Filler` writes the hole's
body, one named vector for each term, and a target's subclass says how arrays and numbers are read.
Each value is named after the user's op:

    const f32v input = load_f32(&a->input[x], n);
    const f32v clip_maximum = at_least_f32(input, splat_f32(0.0f));
    const f32v clip = at_most_f32(clip_maximum, splat_f32(6.0f));
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sketch.emit.expressions import expression, literal, type_name
from sketch.ir import graph
from sketch.ir.graph import COMBINING, Anchor, Find, identity
from sketch.ir.index import Names
from sketch.ir.stages import Access, Apply, Formula, Lookup, Number, Offsets, Result, Stage

_FLOAT32 = np.dtype("float32")
_RESULT_NAMES = {
    graph.Find: "place", graph.Sort: "sorted", graph.Interpolate: "sample", graph.Select: "key",
    graph.Compress: "kept", graph.Label: "label", graph.Flood: "reached", graph.Distance: "nearest",
}  # fmt: skip
# Names of ops that a value must not hide: a hole's parameters, and what its statements call.
RESERVED = frozenset(
    {"outer", "value", "place", "real", "greater", "min", "max", "all", "fabs", "pow"}
    | {"check", "within", "float16_max_key", "float16_min_key", "float16_from_key"}
)


class Statement(NamedTuple):
    """One line of a hole. It defines the vector `name`, or with no name is a bare expression."""

    expression: str
    type: str = ""
    name: str = ""


class Sibling(NamedTuple):
    """The C for one of the anchors that a stage runs side by side, such as a sum beside a maximum.

    Their running values make up one `partial`: a struct, or a plain vector if there is only one.
    """

    type: str
    name: str
    # What selects it from a `partial`: ".max", or nothing where that is a plain vector.
    member: str
    # The value that it starts from.
    identity: str
    # The expression that combines the partials `x` and `y`.
    combined: str
    # The expression for its result, given the partial `total`.
    result: str


class Anchored(NamedTuple):
    """The C for an anchor's result in an epilogue, and the words that make up its name."""

    expression: str
    words: list[str]


class Filler(ABC):
    """Writes the statements of one formula.

    `results` are those of the stage's anchors, if this is an epilogue. `is_weights` tells whether
    it loads a contraction's weights. `each` is the subscript, such as "[v]", that follows every
    name where a statement is repeated for several vectors. `outputs` are the positions of the
    terms that are known to be outputs of the workload.
    """

    def __init__(
        self,
        formula: Formula,
        results: Sequence[Anchored],
        is_weights: bool,
        each: str = "",
        outputs: Collection[int] = (),
    ) -> None:
        self.formula, self.names, self._results, self._each = formula, Names(), results, each
        self.labels = _labels(formula, results, is_weights, outputs)
        self.statements: list[Statement] = []
        self._values: list[str] = []

    @abstractmethod
    def number(self, stem: str, number: Number, reader: tuple[Apply, int] | None = None) -> str:
        """Returns a vector of `number`. `reader` is the step that takes it, and its position."""

    @abstractmethod
    def report(self, failure: str) -> str:
        """Returns the arguments through which a check reports the message `failure`."""

    @abstractmethod
    def load(self, index: int, term: Access | Offsets) -> tuple[str, str]:
        """Returns a name for the term at `index`, and the expression that loads it."""

    def value(self, index: int, reader: str) -> str:
        """Returns the C for an earlier term. A number that is passed in is named after `reader`."""
        term = self.formula.terms[index]
        if isinstance(term, Number):
            return self.number(f"{reader}_number", term)
        return self._values[index]

    def fill(self, stores_round: bool = False) -> list[str]:
        """Writes `statements`, and returns the C for each of the formula's results.

        With `stores_round`, the results go straight to stores that round them to float16.
        """
        rounded_late = _rounded_by_stores(self.formula) if stores_round else set()
        for index, term in enumerate(self.formula.terms):
            stem, text = self.labels[index], ""
            if isinstance(term, Result):
                text = self._results[term.index].expression + self._each
            elif isinstance(term, Apply):
                text = self._applied(term, stem, index in rounded_late)
            elif not isinstance(term, Number):
                stem, text = self.load(index, term)
            if text and not text.removesuffix(self._each).isidentifier():
                name = self.names.of(value_name(stem), index)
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


def value_name(stem: str) -> str:
    """Returns a name for a local value that hides nothing which the C around it needs."""
    return f"{stem}_result" if stem in RESERVED else stem


def sibling_names(stage: Stage) -> list[str]:
    """Returns a distinct name for each anchor of `stage`: "sum", "max", "sum_2"."""
    names = Names()
    return [names.of(result_name(anchor), index) for index, anchor in enumerate(stage.anchors)]


def result_name(anchor: Anchor) -> str:
    """Returns one word for what `anchor` computes."""
    return _RESULT_NAMES.get(type(anchor), anchor.combine)


def siblings_of(stage: Stage) -> Iterator[Sibling]:
    """Yields the C for each anchor of `stage`."""
    names, dtypes = sibling_names(stage), stage.sum_dtypes
    for at, (anchor, name, dtype) in enumerate(zip(stage.anchors, names, dtypes, strict=True)):
        member = f".{name}" if len(names) > 1 else ""
        pair = [f"x{member}", f"y{member}"]
        if isinstance(anchor, Find):
            # The sibling before it holds the extreme whose place it finds.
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
    """Returns the result of each anchor of `stage`, as its epilogue reads it."""
    op = [stage.anchor_ops[0].name.lower()] if len(stage.anchor_ops) == 1 else []
    return [
        Anchored(sibling.result, [*op, "mean" if anchor.divisor else result_name(anchor)])
        for sibling, anchor in zip(siblings_of(stage), stage.anchors, strict=True)
    ]


def _labels(
    formula: Formula, results: Sequence[Anchored], is_weights: bool, outputs: Collection[int]
) -> list[str]:
    """Returns a name for each term, not yet made distinct.

    An op's result has the op's name, and its other steps add their function's. The first array is
    `input`, and the others are named after the op that reads them.
    """
    terms = formula.terms
    steps = {at: term for at, term in enumerate(terms) if isinstance(term, Apply)}
    readers = {at: step.origin for step in reversed(steps.values()) for at in step.operands}
    indices = {at for term in terms if isinstance(term, Lookup) for at in term.operands}
    counts = Counter(step.origin for step in steps.values())
    last_steps = {step.origin: at for at, step in steps.items()}
    # An op that has the anchor too may go on in another stage.
    anchor_words = {word for result in results for word in result.words}
    is_first = not is_weights and not any(isinstance(term, Result) for term in terms)
    labels: list[str] = []
    for at, term in enumerate(terms):
        reader = readers[at].name.lower() if at in readers else ""
        words = ["number"]
        if isinstance(term, Result):
            words = results[term.index].words
        elif isinstance(term, Apply):
            op = term.origin.name.lower()
            is_whole_op = counts[term.origin] == 1 and op not in anchor_words
            ends_op = last_steps[term.origin] == at and (at in readers or at in outputs)
            if at in indices and op != term.function:
                words = [op, "index"]
            elif op and (is_whole_op or ends_op):
                words = [op]
            elif term.function == "cast":
                operand = labels[term.operands[0]].partition("_as_")[0]
                words = [operand, f"as_{type_name(term.dtype)}"]
            else:
                words = [op, term.function]
        elif isinstance(term, Lookup):
            words = ["table"]
        elif isinstance(term, Access) and is_weights:
            words = ["weights"]
        elif isinstance(term, Access) and term.buffer.space == "constant":
            words = [reader, "constant"]
        elif isinstance(term, Access):
            words, is_first = ["" if is_first else reader, "input"], False
        labels.append("_".join(dict.fromkeys(filter(None, words))))
    return labels


def _rounded_by_stores(formula: Formula) -> set[int]:
    """Returns the float16 terms that need no rounding, since the store's gives the same bits.

    Rounding keeps the order of values, so it can also wait until after a minimum, a maximum or a
    selection.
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
