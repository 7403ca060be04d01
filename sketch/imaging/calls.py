"""What the functions on objects share: a call is recorded on tensors, and runs on arrays."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec

import numpy as np

from sketch.errors import FilterError, ValidationError
from sketch.imaging.arrays import as_array, unusual_type
from sketch.imaging.borrowed import scipys
from sketch.imaging.programs import run
from sketch.ops.base import Recordable

_Parameters = ParamSpec("_Parameters")
# The functions that are written with this module, which may take several ops or a break.
FUNCTIONS: list[Callable[..., Any]] = []


class LeftToSciPy(Exception):
    """No kernel takes a call's arguments. The message says why."""


def public(function: Callable[_Parameters, Any]) -> Callable[_Parameters, Any]:
    """Makes one of `sketch.ndimage`'s functions, with SciPy's classes of error and its help."""
    name = function.__name__

    @functools.wraps(function)
    def called(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> Any:
        try:
            return function(*arguments, **keywords)
        except LeftToSciPy as objection:
            reason = str(objection)
        except ValidationError as error:
            is_named = str(error).startswith("ndimage.")
            raise FilterError(str(error) if is_named else f"ndimage.{name}: {error}") from None
        given = list(map(settled, arguments))
        named = {key: settled(value) for key, value in keywords.items()}
        if any(isinstance(each, Recordable) for each in (*given, *named.values())):
            raise FilterError(f"ndimage.{name}: {reason}; call it on arrays, for SciPy to do it")
        return scipys(name, reason)(*given, **named)

    FUNCTIONS.append(called)
    return called


def operand(name: str, value: Any) -> Any:
    """Returns a tensor as it is, and anything else as an array of a type that kernels take."""
    if isinstance(value, Recordable):
        return value
    if dtype := unusual_type(value):
        raise LeftToSciPy(f"no kernel takes {dtype}")
    if isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.is_masked(value):
        raise LeftToSciPy(f"no kernel takes masked elements, which {name} has")
    if isinstance(value, np.ndarray) and value.dtype.kind in "OmM":
        raise LeftToSciPy(f"no kernel takes {value.dtype}")
    return as_array(name, value)


def computed(
    function: Callable[..., Sequence[Any]],
    operands: Sequence[Any],
    counts: Sequence[int] = (),
    settings: tuple[Hashable, ...] = (),
) -> Sequence[Any]:
    """Returns `function(*operands, *counts, *settings)`, as tensors if any operand is one."""
    for each in operands:
        if isinstance(each, Recordable):
            return function(*operands, *counts, *settings)
    return run(function, operands, counts, settings)


def settled(value: Any) -> Any:
    """Returns a tensor's elements wherever a break is allowed. Anything else is left as it is."""
    return value._settled() if isinstance(value, Recordable) else value


def known(name: str, value: Any, way_out: str) -> Any:
    """Returns the elements of an argument that is needed now, and refuses a tensor with none."""
    if isinstance(value := settled(value), Recordable):
        raise ValidationError(f"{name} is a Tensor, which it cannot be while recording; {way_out}")
    return value


def frozen(value: Any) -> Any:
    """Returns a plain setting with tuples in place of its lists."""
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value
