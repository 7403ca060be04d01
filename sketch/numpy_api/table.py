"""What the translations share: the way into the table, and the readers of their arguments."""

import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import DATA_ERRORS, ValidationError, joined
from sketch.ops.attributes import one_axis, plain, refusal, several_axes
from sketch.protocols import TRANSLATIONS
from sketch.tensor import Tensor

Translation = Callable[..., Any]


def translates(*functions: Any) -> Callable[[Translation], Translation]:
    """A name stands for a function that only later versions of NumPy have, or for SciPy's."""

    def register(translation: Translation) -> Translation:
        for function in functions:
            key = (
                vars(np).get(function)
                if isinstance(function, str) and "." not in function
                else function
            )
            if key is not None:
                TRANSLATIONS[key] = translation
        return translation

    return register


def tensors(*operands: Any) -> list[Any]:
    """Each as a tensor, as `np.asarray` would make an array of it. One must be a tensor already."""
    first = _first_tensor(operands)
    assert first is not None

    def converted(operand: Any) -> Any:
        if isinstance(operand, Tensor):
            return operand
        if isinstance(operand, list | tuple) and _first_tensor(operand) is not None:
            return np.stack(tensors(*operand))
        return first._like(first._sketch.constant(operand), "C", is_array=True)

    return list(map(converted, operands))


def as_array(operand: Any) -> Any:
    """A tensor if it is or holds one, and otherwise an array."""
    return tensors(operand)[0] if holds_tensor(operand) else np.asarray(operand)


def holds_tensor(operand: Any) -> bool:
    return _first_tensor(operand) is not None


def _first_tensor(operand: Any) -> Tensor | None:
    if isinstance(operand, list | tuple):
        found = (_first_tensor(each) for each in operand if not isinstance(each, int | float))
        return next((each for each in found if each is not None), None)
    return operand if isinstance(operand, Tensor) else None


def ask_numpy(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Calls NumPy on small arrays, so that the installed version's own rules apply.

    An error comes back as a refusal of ours that is of NumPy's class too.
    """
    try:
        with np.errstate(all="ignore"):
            return function(*arguments, **options)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        raise joined(ValidationError, type(error), str(error)) from None


def required(x: Any, holds: Any, name: str, rule: str, error: str = "ValueError") -> Any:
    """`x`, if all of `holds` is true. That is checked now for an array, and later for a tensor."""
    if isinstance(holds, Tensor):
        return ops.check(x, holds, f"{name}: {rule}", error)
    if not np.all(holds):
        raise DATA_ERRORS[error](rule)
    return x


def one_of(name: str, value: object, options: Collection[str]) -> str:
    """Unlike the names that ops take, NumPy's are case-sensitive."""
    if not isinstance(value, str) or value not in options:
        raise refusal(name, value, f"one of {', '.join(map(repr, options))}")
    return value


def new_array(x: Any) -> Any:
    """In memory of its own, where NumPy's result would be."""
    return x._like(x, "C", is_array=True)


def as_float(x: Any) -> Any:
    """float64 in place of integers, as NumPy's statistics have it."""
    return x if x.dtype.kind == "f" else x.astype("float64")


def axis_of(x: Any, axis: object) -> int:
    return one_axis(plain(axis), x.ndim)


def axes_of(x: Any, axis: object) -> tuple[int, ...]:
    return several_axes(plain(axis), x.ndim)


def count_along(x: Any, axis: object) -> int:
    return math.prod(x.shape[each] for each in axes_of(x, axis))


def along(x: Any, axis: int, key: Any) -> Any:
    """`x` with `key` as its index on one axis."""
    return x[(*[slice(None)] * axis, key)]
