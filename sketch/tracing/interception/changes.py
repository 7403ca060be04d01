"""The hooks that rewritten code calls before it changes an object or starts a loop."""

from __future__ import annotations

import itertools
import sys
import types
from typing import Any

from numpy import ndarray

from sketch.tracing.interception.callees import CONTAINERS, is_foreign_class
from sketch.tracing.interception.foreign import exposed, holds_tensors
from sketch.tracing.interception.rewriting import is_rewritten
from sketch.tracing.proof.libraries import IMMUTABLE
from sketch.tracing.tape.calls import name_of
from sketch.tracing.tape.context import current_tape
from sketch.tracing.tape.effects import WHOLE
from sketch.tracing.tape.lazy import LAZY

# Nothing outside the tape changes when one of these is stored into, or stands left of a `+=`.
UNCHANGED = LAZY | IMMUTABLE | {tuple}
_SEQUENCES = UNCHANGED | {ndarray, *CONTAINERS}


def before_change(holder: Any, key: Any = WHOLE) -> None:
    """An item of `holder` is about to change, or any part of it."""
    kind = type(holder)
    if kind in UNCHANGED or (tape := current_tape.get()) is None:
        return
    is_keyed = kind is list or kind is dict
    if is_keyed and id(holder) in tape.effects.local:
        tape.changes += 1
        return
    if issubclass(kind, CONTAINERS) or kind is types.CellType:
        tape.before_effect()
    else:
        tape.before_write(holder)
    # The search for what the function reads notices a change to an array.
    if kind is not ndarray or holder.dtype.hasobject:
        tape.effects.note_store(holder, key if is_keyed else WHOLE)


def stored_attribute(holder: Any, name: str, value: Any = None) -> Any:
    """Returns the value for `holder.name = value`."""
    if type(holder) in LAZY or (tape := current_tape.get()) is None:
        return value
    kind = type(holder)
    tape.changes += 1
    if id(holder) not in tape.effects.local:
        tape.before_effect()
        tape.effects.note_store(holder, name)
    if type(getattr(kind, name, None)) is property:
        # Its setter has no hooks, and may have any effect.
        tape.before_write(holder)
    # An object of a compiled package gets real arrays.
    if type(value) in IMMUTABLE or not is_foreign_class(kind) or not holds_tensors([value]):
        return value
    return exposed(value, name_of(kind), [])


def before_global(name: str) -> None:
    before_change(sys._getframe(1).f_globals, name)


def before_loop(iterable: Any) -> None:
    """Each turn over a file, or a generator without hooks, is an effect that no hook precedes."""
    kind = type(iterable)
    if kind in _SEQUENCES or (tape := current_tape.get()) is None:
        return
    if kind is types.GeneratorType:
        is_unseen = not is_rewritten(iterable.gi_code)
    elif kind.__module__ in ("builtins", "collections", "itertools", "numpy"):
        is_unseen = kind in (itertools.count, itertools.cycle)
    else:
        is_unseen = hasattr(kind, "__iter__") and not issubclass(kind, (*CONTAINERS, tuple, type))
    if is_unseen:
        # It may also fill the caller's array again.
        tape.before_write(iterable)
        tape.has_unseen_effects = True


def note_made(value: Any) -> None:
    if (tape := current_tape.get()) is not None:
        tape.effects.local.add(id(value))
