"""Writes a random function, and keeps each statement only if it works in all five calls."""

import contextlib
import re
import warnings
from dataclasses import dataclass

import numpy as np

from tests.jit.programs.arrays import TYPES
from tests.jit.programs.calling import call, on_copies
from tests.jit.programs.control import ControlStatements
from tests.jit.programs.memory import MemoryStatements
from tests.jit.programs.pieces import block
from tests.jit.programs.world import STATE, STORED, new_world, stored_arrays

# Products of these still fit int32, so no cast is out of range.
LARGEST = 5000
# Multiples of 1 / FINEST whose sizes add up to less than this have exact float32 sums in any order.
FINEST, LARGEST_TOTAL = 64, 2**17
MOST_ELEMENTS = 500
# Each call draws its elements from one of these ranges, so that branches go both ways.
RANGES = [(-5, 5), (-5, 5), (-5, 1), (1, 5), (-1, 1)]
ATTEMPTS = 12

# A kind of statement is named after the method that draws it.
SIMPLE_KINDS = [
    "python_value",
    "data_slice",
    "conversion",
    "opaque_alias",
    "scratch",
    "global_array",
    "argument_as_global",
    "unknown_function",
    "unknown_write",
    "real_array_callee",
    "kept_by_opaque_code",
    "user_helper",
    "selection",
    "index_assignment",
    "complex_numbers",
    "logging",
    "stored_state",
    "draw",
]
COMPOUND_KINDS = ["branch", "loop", "handler", "errstate", "with_block"]
LEAVING_KINDS = ["escaping_error", "early_return"]
BREAK_KINDS = SIMPLE_KINDS + COMPOUND_KINDS + LEAVING_KINDS


@dataclass
class Program:
    source: str
    shape: tuple
    # These are the arrays of each call, and the code that is run before it.
    calls: list
    changes: list
    inplace: bool
    kinds: set


@dataclass
class Rehearsal:
    world: dict
    # These are the variables at the function's end, by the number of each call that gets there.
    variables: dict


class Unfit(BaseException):
    """The function cannot be compared exactly. Its own handlers do not catch this."""


def variables_of(space):
    return {name: value for name, value in space.items() if name[0] == "v" and name[1:].isdigit()}


def require_exact(values):
    """Raises Unfit unless the values are small arrays on which arithmetic does not round."""
    for value in values:
        if not isinstance(value, np.ndarray | np.generic) or value.size >= MOST_ELEMENTS:
            raise Unfit
        if value.dtype.kind not in "bifc":
            raise Unfit
    sizes = np.abs(np.concatenate(values, axis=None, dtype=complex).view(float))
    if not (sizes.max(initial=0) < LARGEST and sizes.sum() < LARGEST_TOTAL):
        raise Unfit
    sizes *= FINEST
    if (sizes != np.rint(sizes)).any():
        raise Unfit


def watched(statement):
    """Returns the statement with a check of all values after each of its steps."""
    return re.sub(r"(?m)(?<!:)$", "; watch(locals())", statement)


def function_source(statements):
    stores = [name for name in ("held", "count") if re.search(rf"\b{name}\b", str(statements))]
    if stores:
        statements = [f"global {', '.join(stores)}", *statements]
    return block("def f(v0, v1, options):", *statements) + "\n"


class Writer(ControlStatements, MemoryStatements):
    def __init__(self, seed):
        super().__init__(seed)
        self.has_breaks = self.random.random() < 0.8
        self.inplace = self.random.random() < 0.3
        self.shape = tuple(self.random.randint(1, 6) for _ in range(self.random.randint(1, 3)))
        orders = self.random.choices("CF" if self.inplace else "C", k=2)
        forms = [(self.random.choice(TYPES), order) for order in orders]
        numbers = np.random.default_rng(seed)
        self.calls = [
            [numbers.integers(low, high + 1, self.shape).astype(*form) for form in forms]
            for low, high in self.random.sample(RANGES, len(RANGES))
        ]
        self.no_changes = [""] * len(self.calls)
        self.statements, self.kinds = [], []
        # These are the kinds within the statement being drawn, and how deep in it the writer is.
        self.drawn, self.depth = [], 0
        self.accept(self.rehearse([], self.no_changes))

    def program(self):
        wanted = self.random.randint(4, 9 if self.has_breaks else 12)
        while len(self.statements) < wanted:
            self.add(self.kind(BREAK_KINDS + COMPOUND_KINDS))
        changes = self.settled_changes()
        names = self.random.sample(list(self.values), min(len(self.values), 4))
        if self.has_breaks:
            names = list(self.values)
        ending = f"return {', '.join(names)},"
        kinds = set().union(*self.kinds)
        if self.has_breaks and self.random.random() < 0.02:
            ending = f"{self.sure_error()}\n{ending}"
            if self.rehearse([*self.statements, ending], changes):
                kinds.add("escaping_error")
            else:
                ending = ending.splitlines()[-1]
        source = function_source([*self.statements, ending])
        return Program(source, self.shape, self.calls, changes, self.inplace, kinds)

    def kind(self, break_kinds):
        if self.has_breaks and self.random.random() < 0.65:
            return self.random.choice(break_kinds)
        return "array_statement"

    def candidates(self, kind):
        """Yields statements of one kind that pass a quick trial, so no kind is crowded out."""
        drawn, named = len(self.drawn), self.named
        for _ in range(ATTEMPTS):
            try:
                statement = getattr(self, kind)()
            except (IndexError, ValueError):
                # There was no variable of the sort that the statement needs, or an axis is empty.
                statement = None
            if statement and (kind in LEAVING_KINDS or self.runs(statement)):
                self.drawn.append(kind)
                yield statement
            self.drawn, self.named = self.drawn[:drawn], named

    def add(self, kind):
        self.drawn = []
        for statement in self.candidates(kind):
            rehearsal = self.rehearse([*self.statements, watched(statement)], self.no_changes)
            if rehearsal is None:
                continue
            finishing, before = len(rehearsal.variables), len(self.rehearsal.variables)
            if (2 <= finishing < before) if kind in LEAVING_KINDS else finishing == before:
                self.statements.append(statement)
                self.kinds.append(set(self.drawn))
                self.accept(rehearsal)
                return

    def inner(self):
        """Returns a statement to go inside another."""
        kinds = SIMPLE_KINDS + COMPOUND_KINDS if self.depth == 0 else SIMPLE_KINDS
        kind = self.kind(kinds) if self.depth < 2 else "array_statement"
        self.depth += 1
        try:
            return next(self.candidates(kind), "pass")
        finally:
            self.depth -= 1

    def accept(self, rehearsal):
        self.rehearsal = rehearsal
        first, *others = rehearsal.variables.values()
        self.values = {
            name: value for name, value in first.items() if all(name in other for other in others)
        }

    def settled_changes(self):
        """Returns changes under which every step is exact, dropping statements until some are."""
        while True:
            body = "\n".join(self.statements)
            ways = [ways for read, ways in (STATE | STORED).items() if read in body]
            for _ in range(3):
                changes = [""] + [
                    self.random.choice(self.random.choice(ways)).format(self.random.randint(0, 4))
                    if ways and self.random.random() < 0.7
                    else ""
                    for _ in self.calls[1:]
                ]
                rehearsal = self.rehearse(list(map(watched, self.statements)), changes)
                if rehearsal and rehearsal.variables:
                    self.accept(rehearsal)
                    return changes
            del self.statements[-1], self.kinds[-1]

    def rehearse(self, statements, changes):
        """Makes all the calls in plain Python. Returns None if one warns or is not exact."""
        world, variables = new_world(self.shape), {}

        def watch(space):
            require_exact([*variables_of(space).values(), *stored_arrays(world), world["given"]])

        world["watch"], world["reached"] = watch, lambda space: ends.append(variables_of(space))
        exec(function_source([*statements, "reached(locals())"]), world)
        function = on_copies(world["f"], self.inplace)
        for number, (change, arrays) in enumerate(zip(changes, self.calls, strict=True)):
            ends = []
            try:
                if change:
                    exec(change, world)
                outcome = call(function, world, arrays)
            except (Unfit, ValueError, TypeError, IndexError):
                return None
            if outcome.warned or isinstance(outcome.error, NameError):
                return None
            if self.inplace and outcome.error and keeps_any(world, outcome.arguments):
                return None
            if ends:
                variables[number] = ends[0]
        return Rehearsal(world, variables)

    def trial_space(self, values):
        copies = {name: value.copy("K") for name, value in values.items()}
        return self.rehearsal.world | copies | {"given": self.calls[0][0].copy()}

    def runs(self, statement):
        """Says whether the statement runs once, on copies. That is far quicker than a rehearsal."""
        space = self.trial_space(self.values)
        with warnings.catch_warnings(action="error"), contextlib.redirect_stdout(space["stream"]):
            try:
                exec(statement, space)
            except Exception:
                return False
        return True

    def goes_both_ways(self, condition):
        code = compile(condition, "<condition>", "eval")
        with warnings.catch_warnings(action="error"):
            try:
                calls = self.rehearsal.variables.values()
                return len({bool(eval(code, {"np": np} | values)) for values in calls}) == 2
            except Exception:
                return False


def keeps_any(world, arguments):
    """Says whether an argument is stored outside. What it holds after an error is not promised."""
    kept = [value for value in stored_arrays(world) + world["log"] if isinstance(value, np.ndarray)]
    return any(np.may_share_memory(value, argument) for value in kept for argument in arguments)
