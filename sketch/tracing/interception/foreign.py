"""Calls code that is not known to record, on real arrays."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from numpy import ndarray

from sketch.tracing.interception import callees
from sketch.tracing.interception.rewriting import Unseen
from sketch.tracing.proof.libraries import IMMUTABLE, is_pure
from sketch.tracing.tape.calls import name_of
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.eager import Passed, adopted
from sketch.tracing.tape.lazy import LAZY, may_hold

_DEEPEST = 8


def holds_tensors(values: Iterable[Any], depth: int = 0) -> bool:
    """Whether there is a tensor among the values, or in their tuples, lists and dicts."""
    for each in values:
        kind = type(each)
        if kind in LAZY or each is Unseen:
            return True
        if kind not in IMMUTABLE and depth < _DEEPEST and holds_tensors(_items(each), depth + 1):
            return True
    return False


def _items(value: Any) -> Sequence[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return list(dict.values(value)) if len(value) <= 1024 else ()
    return value if issubclass(kind, tuple | list) and may_hold(value) else ()


def prepare_for(callee: Any, given: Iterable[Any]) -> None:
    """Sees to it that what the callee does comes after the steps before it."""
    if (tape := current_tape.get()) is None:
        return
    if not is_pure(callee):
        tape.before_effect()
        tape.effects.note(callee)
    if tape.loans.arrays:
        if callees.may_hold_arrays(callee) or any(map(callable, given)):
            tape.copy_arguments()
        for each in (*given, getattr(callee, "__self__", None)):
            if issubclass(type(each), ndarray | memoryview):
                tape.before_write(each)


def exposed(value: Any, user: str, passed: Passed, depth: int = 0) -> Any:
    """Returns the value with a real array for each tensor in it, and adds those to `passed`."""
    kind = type(value)
    if kind in LAZY:
        passed.append((value, value._elements.tape.expose(value, user)))
        return passed[-1][1]
    if kind in IMMUTABLE or not holds_tensors(_items(value), depth + 1):
        return value
    if issubclass(kind, tuple):
        return getattr(kind, "_make", kind)([exposed(x, user, passed, depth + 1) for x in value])
    # The other code may change a list or a dict, so it gets the same one.
    for key, item in list(value.items() if issubclass(kind, dict) else enumerate(value)):
        value[key] = exposed(item, user, passed, depth + 1)
    return value


def call_foreign(callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """The callee's writes are seen, since a tensor holds the very array that it was given."""
    passed: Passed = []
    if holds_tensors((*arguments, *keywords.values())):
        arguments, keywords = exposed((arguments, keywords), name_of(callee), passed)
    tape = current_tape.get()
    if tape is None:
        return callee(*arguments, **keywords)
    prepare_for(callee, (*arguments, *keywords.values()))
    is_listed = tape.journal is not None and tape.is_loose and passed
    # What it calls back gets real arrays from its tensors, as it would in plain Python.
    token = current_tape.set(None)
    try:
        with tape.timed(name_of(callee), "it takes real arrays") if is_listed else nullcontext():
            box = [callee(*arguments, **keywords)]
    finally:
        current_tape.reset(token)
    return adopted(tape, box, passed)
