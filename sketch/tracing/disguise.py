"""Lets a traced function take the branch that it takes on arrays.

`isinstance(t, np.ndarray)` and `np.isscalar(t)` answer for a tensor as they would in plain Python.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType
from typing import TypeVar

from sketch.errors import warn

Result = TypeVar("Result")
# NumPy's subclasses would reach for an array's memory, where they leave others to answer.
_NOT_FOOLED = ("sketch.", "numpy.matrixlib.", "numpy.ma.")


@dataclass
class _Disguise:
    is_on: bool = True
    was_seen: bool = False


_current: ContextVar[_Disguise | None] = ContextVar("disguise", default=None)


def is_tracing() -> bool:
    return _current.get() is not None


def is_shown_to(asker: FrameType) -> bool:
    disguise = _current.get()
    module = str(asker.f_globals.get("__name__"))
    if disguise is None or not disguise.is_on or module.startswith(_NOT_FOOLED):
        return False
    disguise.was_seen = True
    return True


def disguised(trace: Callable[[], Result]) -> Result:
    """A function may have a branch for tensors because its branch for arrays cannot be traced."""
    token = _current.set(disguise := _Disguise())
    try:
        return trace()
    except Exception as error:
        if not disguise.was_seen:
            raise
        disguise.is_on = False
        try:
            result = trace()
        except Exception:
            raise error from None
        warn(
            f"jit: the function tests the type of an array, and its branch for NumPy's failed "
            f"({error}), so the other branch is compiled; test isinstance(x, sketch.Tensor) first"
        )
        return result
    finally:
        _current.reset(token)
