"""Readers for attributes. Each takes anything at all, and returns a clean value or refuses."""

import numbers
import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from sketch.errors import UnsupportedCall, ValidationError
from sketch.ir.graph import DType
from sketch.tensor_info import TYPES, brief, check_type, parse_dtype

# Bounds a window's taps and span, and any stride, dilation or pad.
MAX_WINDOW = 2**24
# Bounds an axis that is read through a table of indices.
MAX_INDICES = 2**24
_MAX_NESTING = 20


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of an attribute in built-in types, so that later edits and pickling cannot hurt.

    What has no such form comes back as it is, for the op to refuse.
    """
    if value is None or value.__class__ in (bool, int, float, str):
        return value
    if depth > _MAX_NESTING:
        raise ValidationError("an attribute is nested too deeply; use numbers and flat tuples")
    if isinstance(value, range):
        _check_length(len(value[: MAX_INDICES + 1]))
        return list(value)
    if isinstance(value, np.ndarray | np.generic):
        _check_length(value.size)
        value = value.tolist()
        return value if isinstance(value, np.generic) else plain(value, depth + 1)
    if isinstance(value, list | tuple):
        items = [plain(item, depth + 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, slice):
        return slice(*(plain(part, depth + 1) for part in (value.start, value.stop, value.step)))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, np.dtype | type):
        try:
            name = parse_dtype(value).name
        except ValidationError:
            return value
        return name if name in TYPES else value
    return value


def loses_axes(value: object) -> bool:
    """Whether `plain` would change an array's shape, since a nested list ends at an empty axis."""
    return isinstance(value, np.ndarray) and 0 in value.shape[:-1]


def _check_length(length: int) -> None:
    if length > MAX_INDICES:
        raise ValidationError("an attribute is past the limit of 2**24 values; split it up")


def refusal(name: str, value: object, rule: str) -> ValidationError:
    return ValidationError(f"{name}={brief(value)} must be {rule}")


def choice(name: str, value: object, options: Collection[str]) -> str:
    if isinstance(value, str) and value.lower() in options:
        return value.lower()
    raise refusal(name, value, f"one of {', '.join(map(repr, options))}")


def flag(name: str, value: object) -> bool:
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    raise refusal(name, value, "True or False")


def real(name: str, value: object) -> float:
    if isinstance(value, int | float) and abs(value) <= sys.float_info.max:
        return float(value)
    raise refusal(name, value, "a finite number")


def integer(name: str, value: object, least: int, most: int = MAX_WINDOW) -> int:
    if value.__class__ is not int or value < least:
        raise refusal(name, value, f"an integer of at least {least}")
    if value > most:
        raise ValidationError(f"{name}={brief(value)} is past the limit of {most}; use less")
    return value


def integers(name: str, value: object) -> tuple[int, ...]:
    """One integer or several, of any sign."""
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    if any(item.__class__ is not int or abs(item) >= 2**63 for item in items):
        raise refusal(name, value, "a 64-bit integer or a tuple of them")
    return items


def spread(name: str, value: object, count: int) -> tuple[Any, ...]:
    """One value for each of `count` axes."""
    if not isinstance(value, list | tuple):
        return (value,) * count
    if len(value) != count:
        raise refusal(name, value, f"one value, or one for each of the {count} axes")
    return tuple(value)


def per_axis(
    name: str, value: object, count: int, least: int = 1, most: int = MAX_WINDOW
) -> tuple[int, ...]:
    return tuple(integer(name, item, least, most) for item in spread(name, value, count))


def one_axis(value: object, rank: int, name: str = "axis") -> int:
    if value.__class__ is int and -rank <= value < rank:
        return value % rank
    if rank == 0:
        raise ValidationError(f"{name}={brief(value)} names no axis of a 0-d tensor; use x[None]")
    raise refusal(name, value, f"an integer from {-rank} to {rank - 1} for rank {rank}")


def several_axes(value: object, rank: int, name: str = "axis") -> tuple[int, ...]:
    """In the order given. None means all."""
    if value is None:
        return tuple(range(rank))
    axes = tuple(one_axis(item, rank, name) for item in integers(name, value))
    if len(set(axes)) != len(axes):
        raise refusal(name, value, "free of repeats")
    return axes


def data_type(value: object) -> DType:
    if not isinstance(value, str | np.dtype | type):
        raise refusal("dtype", value, "a type, such as 'float32'")
    dtype = parse_dtype(value)
    check_type(dtype)
    return dtype


def no_out(out: object) -> None:
    if out is not None:
        raise UnsupportedCall(
            "out= is not supported while recording; use the result, "
            "and pass out= to the compiled workload"
        )
