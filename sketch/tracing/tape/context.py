"""What surrounds a step: the present tape, the handlers on the stack, and `np.errstate`."""

import contextlib
import contextvars
import dis
import functools
import os
import sys
from types import CodeType, FrameType
from typing import Any

import numpy as np

from sketch.errors import is_own_frame
from sketch.tracing.interception.assembler import handlers_of

# The tape of the jit function that this thread is running. It is None inside foreign code.
current_tape: contextvars.ContextVar[Any] = contextvars.ContextVar("tape", default=None)


class Escape(BaseException):
    """Carries the tape's failure out of the function, past handlers not written for it."""


def _variable_of_errstate() -> contextvars.ContextVar[Any]:
    """NumPy keeps its settings in one context variable, and `np.geterr` takes 20 times as long."""
    context = contextvars.Context()
    context.run(np.seterr, all="warn")
    (variable,) = context
    return variable


# Returns an object that stays the same until `np.errstate` or `np.seterr` is used.
errstate = _variable_of_errstate().get


# In a copy of this, floating-point errors are ignored.
SILENT = contextvars.Context()
SILENT.run(np.seterr, all="ignore")


def errstate_traps() -> bool:
    """Whether a floating-point error would now do more than warn."""
    return not set(np.geterr().values()) <= {"ignore", "warn"}


def is_inside_handler(outermost: FrameType | None) -> bool:
    """Whether any frame that was entered after `outermost` is inside a `try` or a `with`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not outermost:
        if not is_own_frame(frame) and handler_at(frame.f_code, frame.f_lasti) is not None:
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=4096)
def handler_at(code: CodeType, offset: int) -> int | None:
    """Returns the offset of the handler of the `try` or the `with` that an instruction is in.

    Python adds handlers to generators and comprehensions, which only pass an error on.
    """
    handlers = handlers_of(code)
    for _ in handlers:
        handler = next((each for each in handlers if each.start <= offset < each.end), None)
        if handler is None:
            break
        offset = handler.target
        if code.co_code[offset] == dis.opmap["PUSH_EXC_INFO"]:
            return offset
    return None


def users_line() -> tuple[str, int]:
    """Returns the file and the line of the innermost frame that is not an installed package's."""
    frame: FrameType | None = sys._getframe(1)
    found = None
    while frame is not None:
        if not is_own_frame(frame) and frame.f_globals is not vars(contextlib):
            found = found or frame
            if not is_installed(frame.f_code.co_filename):
                found = frame
                break
        elif found and frame.f_code.co_name == "execute":
            break
        frame = frame.f_back
    return (found.f_code.co_filename, found.f_lineno) if found else ("", 0)


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def is_disabled() -> bool:
    return os.environ.get("SKETCH_DISABLE_JIT", "") not in ("", "0")
