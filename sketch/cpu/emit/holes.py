"""The one elementwise emitter: fills a template's load or store hole with a formula."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sketch.cpu.emit.addressing import Address, Position
from sketch.cpu.emit.context import Context
from sketch.cpu.emit.expressions import expression, literal, needs_math, type_name
from sketch.ir.graph import Reduce, Window
from sketch.ir.stages import Access, Apply, Formula, Number, Result, Stage
from sketch.plan.simplify import identity

_FLOAT32 = np.dtype("float32")


@dataclass(frozen=True)
class Statement:
    """Defines `name` as a vector of `type`, or is a bare expression where there is no name."""

    expression: str
    type: str = ""
    name: str = ""
    comment: str = ""


@dataclass(frozen=True)
class Hole:
    coordinates: tuple[str, ...]
    statements: tuple[Statement, ...]
    results: tuple[str, ...]


def fill_hole(
    formula: Formula,
    position: Position,
    context: Context,
    stores: Sequence[Access] = (),
    given: Mapping[Access | Result, str] | None = None,
) -> Hole:
    """`given` has the C expression of each anchor's result, and of loads already made."""
    given = given or {}
    statements: list[Statement] = []
    names: list[str] = []
    counts: Counter[str] = Counter()

    def define(stem: str, text: str, kind: str, comment: str = "") -> str:
        if text.isidentifier():
            return text
        counts[stem] += 1
        statements.append(Statement(text, kind, f"{stem}_{counts[stem]}", comment))
        return statements[-1].name

    rounded_late = _rounded_by_stores(formula) if stores else set()
    for index, term in enumerate(formula.terms):
        kind = type_name(term.dtype)
        if isinstance(term, Number):
            names.append(literal(term.value))
        elif isinstance(term, Apply):
            operands = [formula.terms[operand] for operand in term.operands]
            constants = [each.value if isinstance(each, Number) else None for each in operands]
            texts, dtype = [names[operand] for operand in term.operands], operands[-1].dtype
            context.needs_math |= needs_math(term.function, dtype)
            op = term.origin.name or term.function
            comment = op if op.lower() == term.function else f"{op}: {term.function}"
            held = _FLOAT32 if index in rounded_late else term.dtype
            dtype = _FLOAT32 if index in rounded_late and dtype == np.float16 else dtype
            text = expression(term.function, texts, dtype, held, constants)
            names.append(define(op.lower(), text, kind, comment))
        elif isinstance(term, Result) or term in given:
            names.append(define("result", given[term], kind))
        else:
            stem = "constant" if term.buffer.space == "constant" else "value"
            names.append(define(stem, Address(term, position, context).load(), kind))
    results = tuple(names[result] for result in formula.results)
    for store, value in zip(stores, results, strict=False):
        statements.append(Statement(Address(store, position, context).store(value)))
    return Hole(tuple(c.name for c in position.coordinates), tuple(statements), results)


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


@dataclass(frozen=True)
class Sibling:
    """One anchor's share of a partial result."""

    type: str
    # ".max0", or empty where the anchor is alone and the partial result is a plain vector.
    member: str
    identity: str
    # The C expression that combines `x` and `y`.
    combined: str
    averaged: bool


def siblings_of(stage: Stage) -> list[Sibling]:
    siblings = []
    for index, (anchor, dtype) in enumerate(zip(stage.anchors, stage.prologue.dtypes, strict=True)):
        combine = anchor.combine if isinstance(anchor, Window | Reduce) else "sum"
        member = f".{combine}{index}" if len(stage.anchors) > 1 else ""
        function = {"sum": "add", "max": "maximum", "min": "minimum"}[combine]
        combined = expression(function, [f"x{member}", f"y{member}"], dtype, dtype, [None, None])
        averaged = isinstance(anchor, Window) and anchor.divisor is not None
        start = literal(identity(combine, dtype))
        siblings.append(Sibling(type_name(dtype), member, start, combined, averaged))
    return siblings


@dataclass(frozen=True)
class AnchorHoles:
    """What templates/holes.c.j2 makes `$partial`, `$load` and `$finish` of."""

    siblings: list[Sibling]
    load: Hole
    finish: Hole

    @property
    def count_type(self) -> str:
        """That of `$finish`'s divisor, or empty where it takes none."""
        return next((sibling.type for sibling in self.siblings if sibling.averaged), "")


def anchor_holes(stage: Stage, load: Position, finish: Position, context: Context) -> AnchorHoles:
    siblings = siblings_of(stage)
    given: dict[Access | Result, str] = {}
    for index, (sibling, dtype) in enumerate(zip(siblings, stage.prologue.dtypes, strict=True)):
        total = f"total{sibling.member}"
        if sibling.averaged:
            total = expression("divide", [total, "count"], dtype, dtype, [None, None])
        given[Result(index, dtype)] = total
    return AnchorHoles(
        siblings,
        fill_hole(stage.prologue, load, context),
        fill_hole(stage.epilogue, finish, context, stage.stores, given),
    )
