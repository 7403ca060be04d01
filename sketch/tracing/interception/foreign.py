"""Calls code that is not known to record, on real arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from numpy import ndarray

from sketch.tracing.interception import callees
from sketch.tracing.interception.rewriting import Unseen
from sketch.tracing.proof.libraries import IMMUTABLE, is_pure
from sketch.tracing.tape.calls import name_of
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.eager import Passed, adopted
from sketch.tracing.tape.effects import Walk
from sketch.tracing.tape.lazy import LAZY, Lazy

# An argument may lead to a whole application, so only the nearest objects are searched.
_MOST_OBJECTS = 2000
_INERT = IMMUTABLE | {ndarray}
# The packages whose calls most likely write to the terminal.
_WRITING = ("io", "rich", "tqdm")


def holds_tensors(values: Iterable[Any]) -> bool:
    """Whether there may be a tensor among the values, or in their containers and attributes."""
    others = [each for each in values if type(each) not in _INERT]
    if any(type(each) in LAZY or each is Unseen for each in others):
        return True
    return bool(others and Walk.tensors_of(others, _MOST_OBJECTS))


def _is_iterator(value: Any) -> bool:
    """Whether it is one of Python's, which may yield tensors that no search can find."""
    return type(value).__module__ in ("builtins", "itertools") and isinstance(value, Iterator)


def is_left_alone(callee: Any, given: Sequence[Any]) -> bool:
    """Whether the callee can be called as it is, and if so prepares for the call."""
    if holds_tensors(given) or any(callable(each) or _is_iterator(each) for each in given):
        return False
    tape = current_tape.get()
    if tape is not None and tape.journal is not None and ndarray in map(type, given):
        return False
    prepare_for(callee, given)
    return True


def prepare_for(callee: Any, given: Iterable[Any]) -> None:
    """Sees to it that what the callee does comes after the steps before it."""
    if (tape := current_tape.get()) is None:
        return
    # Another package's function may carry the name and the module of NumPy's.
    is_third_party = callees.is_third_party(callee)
    if is_third_party or not is_pure(callee):
        tape.has_called_package |= is_third_party
        tape.before_effect()
        tape.effects.note(callee)
        if tape.progress is not None and callees.package_of(callee) in _WRITING:
            tape.hide_progress()
    if tape.loans.arrays:
        runs_code = any(callable(each) or _is_iterator(each) for each in given)
        if runs_code or callees.may_hold_arrays(callee):
            tape.copy_arguments()
        for each in (*given, getattr(callee, "__self__", None)):
            if issubclass(type(each), ndarray | memoryview):
                tape.before_write(each)


def exposed(value: Any, user: str, passed: Passed) -> Any:
    """Returns the value with a real array for each tensor in it, and adds those to `passed`.

    The other code may change a list or an object, so it gets the same one, with arrays in it.
    """

    def array_of(tensor: Lazy) -> Any:
        passed.append((tensor, tensor._elements.tape.expose(tensor, user)))
        return passed[-1][1]

    if _is_iterator(value):
        return (exposed(each, user, []) for each in value)
    return Walk(array_of, _MOST_OBJECTS).replaced(value)


def call_foreign(callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The callee's writes are seen, since a tensor holds the very array that it was given."""
    passed: Passed = []
    given = (*arguments, *keywords.values())
    if holds_tensors(given) or any(map(_is_iterator, given)):
        user = name_of(callee)
        arguments = tuple([exposed(each, user, passed) for each in arguments])
        keywords = {name: exposed(each, user, passed) for name, each in keywords.items()}
    tape = current_tape.get()
    if tape is None:
        return callee(*arguments, **keywords)
    prepare_for(callee, (*arguments, *keywords.values()))
    is_listed = tape.journal is not None and (passed or ndarray in map(type, given))
    # What it calls back gets real arrays from its tensors, as it would in plain Python.
    token = current_tape.set(None)
    try:
        with tape.timed(name_of(callee), "it takes real arrays") if is_listed else nullcontext():
            box = [callee(*arguments, **keywords)]
    finally:
        current_tape.reset(token)
    return adopted(tape, box, passed)
