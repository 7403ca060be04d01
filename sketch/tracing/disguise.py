"""Lets a traced function take the branch that it takes on arrays.

`isinstance(t, np.ndarray)` and `np.isscalar(t)` answer for a tensor as they would in plain Python.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

# NumPy's subclasses would reach for an array's memory, and Dask would put it in a lazy graph. Where
# they do not know the type, they leave it to answer.
_NOT_FOOLED = ("sketch.", "numpy.matrixlib.", "numpy.ma.", "dask.")

_is_on: ContextVar[bool] = ContextVar("disguise", default=False)


def is_tracing() -> bool:
    return _is_on.get()


def is_shown_to(asker: FrameType) -> bool:
    return _is_on.get() and not str(asker.f_globals.get("__name__")).startswith(_NOT_FOOLED)


@contextmanager
def disguised() -> Iterator[None]:
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)
