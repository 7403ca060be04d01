"""Serves a call with new floats without the function, where those reach only steps on arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sketch.tracing.running import Run
from sketch.tracing.tape.numbers import differ, is_ordinary
from sketch.tracing.tape.symbols import Symbols, evaluated
from sketch.tracing.tape.tape import Tape

# By position or keyword, the arguments that are floats.
Floats = Mapping[int | str, Any]


class Formulas(NamedTuple):
    """How the numbers of a function's steps follow from its floats."""

    # The floats that may vary, and the values of the others.
    varying: tuple[int | str, ...]
    fixed: Floats
    # The arithmetic, or None if the function uses those floats in other ways.
    program: Sequence[Any] | None = None
    # One call's numbers, and by their places the values of the program that take those places.
    numbers: Sequence[Any] = ()
    sources: Mapping[int, int] = {}

    def covers(self, floats: Floats) -> bool:
        return not any(differ(floats[key], value) for key, value in self.fixed.items())

    def numbers_for(self, floats: Floats) -> list[Any] | None:
        """Returns the numbers that the function would give its steps, unless it has to run."""
        if self.program is None or not self.covers(floats):
            return None
        try:
            values = evaluated(self.program, [floats[key] for key in self.varying])
        except (ArithmeticError, Warning):
            return None
        numbers = list(self.numbers)
        for place, source in self.sources.items():
            if type(number := values[source]) is not type(numbers[place]):
                return None
            if not is_ordinary(number):
                return None
            numbers[place] = number
        return numbers


def formulas_of(real: Run, ending: object, floats: Floats, varying: Sequence[Any]) -> Formulas:
    """Runs a function again with symbols. Its `real` run had that ending, and no effect."""
    numbers, tape = real.tape.draft.numbers, Tape(real.tape.compiler, is_strict=real.tape.is_strict)
    tape.runs_again = real.tape.runs_again
    tape.symbols = symbols = Symbols(tape, [floats[key] for key in varying], numbers)
    unproven = Formulas(tuple(varying), {k: x for k, x in floats.items() if k not in varying})
    told = None
    # Whatever a symbol makes the function raise, its real run has not.
    with suppress(Exception), real.again(tape) as run:
        run.execute(dict(zip(varying, symbols.given, strict=True)))
        told = list(tape.draft.numbers) if run.ending() == ending else None
        run.let_go()
    if told is None or tape.failure is not None:
        return unproven
    places = {float(number): place for place, number in symbols.telltales.items()}
    sources = {}
    for place, (number, usual) in enumerate(zip(told, numbers, strict=True)):
        if type(number) is not type(usual):
            return unproven
        if differ(number, usual):
            if type(number) is tuple or number not in places:
                return unproven
            sources[place] = places[number]
    return unproven._replace(program=symbols.program, numbers=told, sources=sources)
