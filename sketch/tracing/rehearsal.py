"""Finds out whether a call that failed on tensors fails on NumPy's arrays too, by making it."""

import warnings
from collections.abc import Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from sketch import protocols
from sketch.errors import error_log
from sketch.ndimage.filter import Filter
from sketch.tracing.proof.libraries import is_pure
from sketch.tracing.signatures import map_leaves

# A trace may be of arrays that would never fit in memory, as under Dask.
_MOST_BYTES = 1 << 30
# A call can neither change these nor run the user's code through them.
_INERT = (
    int,
    float,
    complex,
    str,
    bytes,
    range,
    type,
    NoneType,
    EllipsisType,
    np.generic,
    np.dtype,
)


class Traced:
    """What a traced function holds in place of an array."""

    __slots__ = ()
    _sketch: Any

    def _stand_in(self, fill: int) -> Any:
        """What plain Python would hold, but for its elements. Raises `Unknown` if it cannot say."""
        raise Unknown

    def _lacks_in_python(self, attribute: str) -> bool:
        """Whether what plain Python would hold is known to have no such attribute."""
        return not hasattr(np.empty((0, 0)), attribute)


class Unknown(Exception):
    """The call cannot be rehearsed."""


def filled(shape: Sequence[int], dtype: np.dtype[Any], fill: int) -> Any:
    if np.prod(shape, dtype=float) * dtype.itemsize > _MOST_BYTES:
        raise Unknown
    return np.full(shape, fill, dtype) if fill else np.zeros(shape, dtype)


def error_on_arrays(
    subject: Traced, method: str, arguments: Sequence[Any], options: Mapping[str, Any]
) -> Exception | None:
    """The error that this call raises in plain Python whatever the elements, if that is known."""
    if method == "__getattr__":
        (name,) = arguments
        if not subject._lacks_in_python(name):
            return None
        return AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
    token = error_log.set(None)
    try:
        # An error that depends on the elements, such as an index out of range, comes for only one
        # of the two fills, or in other words.
        first = _attempt(subject, method, arguments, options, 0)
        second = first and _attempt(subject, method, arguments, options, 1)
    except Unknown:
        return None
    finally:
        error_log.reset(token)
    return first if (type(first), str(first)) == (type(second), str(second)) else None


def _attempt(
    subject: Traced, method: str, arguments: Sequence[Any], options: Mapping[str, Any], fill: int
) -> Exception | None:
    def plain(leaf: Any, path: object = ()) -> Any:
        if isinstance(leaf, Traced):
            return leaf._stand_in(fill)
        if type(leaf) is np.ndarray and not leaf.dtype.hasobject:
            # The call may write to it.
            return leaf.copy("K") if leaf.flags.writeable else leaf
        if type(leaf) is slice:
            return slice(*map(plain, (leaf.start, leaf.stop, leaf.step)))
        if not isinstance(leaf, _INERT):
            raise Unknown
        return leaf

    owner, name, *given = _call_on_arrays(subject, method, arguments, options)
    try:
        owner = plain(owner) if owner is subject else owner
        arguments, options = map_leaves(plain, given)
    except (RecursionError, MemoryError):
        raise Unknown from None
    # A scalar lacks some of an array's special methods, and Python then tries others.
    if not hasattr(owner, name):
        raise Unknown
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            getattr(owner, name)(*arguments, **options)
    except MemoryError:
        raise Unknown from None
    except Exception as error:
        return error
    return None


def _call_on_arrays(
    subject: Traced, method: str, arguments: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Any, str, tuple[Any, ...], dict[str, Any]]:
    """An object and the name of its method, with the arguments and the keywords."""
    match method, arguments:
        case "__array_ufunc__", (ufunc, name, *inputs):
            if not is_pure(ufunc):
                raise Unknown
            return ufunc, name, tuple(inputs), dict(options)
        # Any other function may write a file, or reject most data, as `cholesky` does.
        case "__array_function__", (function, _, inputs, keywords):
            if function not in protocols.TRANSLATIONS:
                raise Unknown
            return function, "__call__", tuple(inputs), dict(keywords)
        # Filters are the only ops that also run on arrays.
        case "_record", (op, inputs, keywords):
            if not isinstance(op, Filter):
                raise Unknown
            return op, "__call__", tuple(inputs), dict(keywords)
        # A scalar lacks these methods, and the error comes from Python.
        case "__len__" | "__iter__", ():
            return len if method == "__len__" else iter, "__call__", (subject,), {}
    return subject, method, tuple(arguments), dict(options)
