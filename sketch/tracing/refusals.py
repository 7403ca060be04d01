"""Raises again a refusal that the traced function has swallowed.

The function's handlers were written for NumPy's errors. If one of them caught a refusal of ours,
the trace would hold a fallback that plain Python never runs. So every error of ours is logged
while the function runs, and its traceback shows afterwards who caught it.

An error that NumPy would raise too is different, since plain Python does run the handler. When a
method of a tensor fails, `rehearsal` makes the same call on arrays, and the function gets NumPy's
own exception if there is one.
"""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import FrameType, FunctionType
from typing import Any, TypeVar

from sketch.errors import SketchError, error_log, is_own_frame, joined
from sketch.protocols import operands_in
from sketch.tracing import rehearsal
from sketch.tracing.rehearsal import Traced

Kind = TypeVar("Kind", bound=type[Traced])

_NOTE = (
    "The traced function, or code that it called, caught this error. jit raises it again, because "
    "the code that ran next may not be what runs on NumPy's arrays."
)


class _Log(list[Exception]):
    """The errors that this package has raised during one trace, in order."""

    def __init__(self) -> None:
        # Those that a tensor's method raised into others' code, by the frame and the instruction
        # that called it. NumPy's C code tries one protocol after another, and only the last counts.
        self.handed_over: dict[tuple[FrameType, int], Exception] = {}
        # By id, NumPy's errors that were raised in place of ours. Each comes with ours.
        self.replaced: dict[int, tuple[Exception, Exception]] = {}

    def raise_swallowed(self) -> None:
        for error in filter(self._is_swallowed, self):
            error.add_note(_NOTE)
            raise error

    def _is_swallowed(self, error: Exception) -> bool:
        # A traceback starts at the frame that caught the error. If C code such as `hasattr` caught
        # it, the traceback starts at the method that it left.
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if any(error is each for each in self.handed_over.values()):
            return not frames or not is_own_frame(frames[0]) or frames[0].f_globals is globals()
        entry = next(filter(is_own_frame, frames), None)
        if entry is None or entry is frames[0]:
            return False
        # A call without tensors, such as a filter of a constant, fails in plain Python as well.
        given = operands_in((), entry.f_locals)
        nested = (each.values() if type(each) is dict else [each] for each in given)
        return any(issubclass(type(each), Traced) for values in nested for each in values)


# By the id of each sketch that is being traced. The function's own threads find its log here.
_logs: dict[int, _Log] = {}


def run(
    sketch: object,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    """Calls the function on tensors of `sketch`, and then raises any refusal that it swallowed."""
    if id(sketch) in _logs:
        # The function that calls this one is being traced, and its log serves both.
        return function(*arguments, **keywords)
    log = _logs[id(sketch)] = _Log()
    token = error_log.set(log)
    try:
        result = function(*arguments, **keywords)
    except Exception as error:
        # A refusal that comes out by itself needs no help.
        if not any(error is each for each in log):
            log.raise_swallowed()
        if isinstance(ours := log.replaced.get(id(error), (None, None))[1], SketchError):
            both = joined(type(ours), type(error), str(ours))
            raise both.with_traceback(error.__traceback__) from None
        raise
    else:
        log.raise_swallowed()
        return result
    finally:
        error_log.reset(token)
        del _logs[id(sketch)]
        # Tracebacks lead back to this frame, and that cycle would keep the trace's arrays alive.
        log.clear()
        log.handed_over.clear()
        log.replaced.clear()


def watched(kind: Kind) -> Kind:
    """Wraps each method of the class that others' code can call, inherited ones too."""
    for name in dir(kind):
        method = getattr(kind, name)
        is_entry = not name.startswith("_") or name.endswith("__") or name == "_record"
        if is_entry and type(method) is FunctionType and name not in ("__init__", "__hash__"):
            setattr(kind, name, _watched_method(name, method))
    return kind


def _watched_method(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def watched_method(self: Traced, /, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except Exception as error:
            log = error_log.get()
            log = _logs.get(id(self._sketch)) if log is None else log
            if not isinstance(log, _Log) or id(error) in log.replaced:
                raise
            # An op's `__call__` does nothing but pass its caller's arguments to `_record`.
            caller = sys._getframe(2 if name == "_record" else 1)
            if is_own_frame(caller) and caller.f_code is not run.__code__:
                raise
            numpys = rehearsal.error_on_arrays(self, name, arguments, options)
            if numpys is None:
                log.append(error)
                log.handed_over[caller, caller.f_lasti] = error
                raise
            log.replaced[id(numpys)] = numpys, error
        raise numpys.with_traceback(None)

    return watched_method
