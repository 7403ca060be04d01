"""Descriptions of tensors: shapes, types and layouts, and the limits on them."""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sketch.errors import ValidationError
from sketch.symbolic import is_symbolic

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

MAX_RANK = 16
MAX_ELEMENTS = 2**40

TYPE_NAMES = ("float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32",
              "uint32", "int64", "uint64", "bool")  # fmt: skip
TYPES = {name: np.dtype(name) for name in TYPE_NAMES}
# NumPy works out `dtype.name` in Python each time, which would be a third of the cost of an op.
_PLAINEST = {dtype: dtype for dtype in TYPES.values()}
# NumPy has no quantized types, so this one is a record of one byte.
QASYMM8: np.dtype[Any] = np.dtype([("qasymm8", "u1")])

# The axes that each layout names, outermost first.
_FORMS = ("NC{}", "N{}C", "C{}", "{}C", "{}")
_NAMES = [form.format(space) for space in ("W", "HW", "DHW") for form in _FORMS]
LAYOUTS = {name: tuple(name) for name in _NAMES} | {"NC1HWC0": ("N", "C1", "H", "W", "C0")}


@dataclass(frozen=True, init=False, repr=False)
class TensorInfo:
    """Describes a tensor by its shape, type and layout, without any elements.

    It is immutable, and stands for an array in `validate_op`, `workload` and `explain`.

    shape: the lengths of the axes, outermost first as in NumPy.
    dtype: anything that `numpy.dtype` accepts.
    layout: the names of the axes, such as "NHWC" or "HW", or None.

    >>> import sketch as sk
    >>> sk.TensorInfo((1, 8, 8, 3), "uint8", "NHWC").nbytes
    192
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    layout: str | None

    def __init__(
        self, shape: int | Iterable[int], dtype: DTypeLike, layout: str | None = None
    ) -> None:
        object.__setattr__(self, "shape", _parse_shape(shape))
        object.__setattr__(self, "dtype", parse_dtype(dtype))
        object.__setattr__(self, "layout", parse_layout(layout, self.shape))

    @classmethod
    def _unchecked(cls, shape: tuple[int, ...], dtype: np.dtype[Any], layout: str | None) -> Self:
        """Returns the info of parts that are known to be valid and in their plainest form."""
        info = object.__new__(cls)
        info.__dict__.update(shape=shape, dtype=dtype, layout=layout)
        return info

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of all the elements, in bytes."""
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        layout = f", {self.layout!r}" if self.layout else ""
        return f"TensorInfo({self.shape}, {type_name(self.dtype)!r}{layout})"

    def __str__(self) -> str:
        return f"{self.shape} {type_name(self.dtype)} {self.layout or ''}".rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        dtype = self.dtype.name if self.dtype.name in TYPES else self.dtype
        return TensorInfo, (self.shape, dtype, self.layout)


def type_name(dtype: np.dtype[Any]) -> str:
    return "qasymm8" if dtype == QASYMM8 else str(dtype)


def brief(value: object) -> str:
    """A repr that is safe to put in a message, whatever `value` is."""
    shortener = reprlib.Repr()
    shortener.maxtuple = shortener.maxlist = MAX_RANK + 1
    shortener.maxstring = shortener.maxother = 60
    try:
        return shortener.repr(value)
    except ValueError:  # an int of too many digits
        return f"a huge {type(value).__name__}"


def printable(text: str) -> str:
    """Names come from files, so their control characters must not reach a terminal or a page."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def parse_dtype(dtype: Any) -> np.dtype[Any]:
    """Whatever `np.dtype` accepts, in native byte order and under its plainest name."""
    if isinstance(dtype, str) and dtype.lower() == "qasymm8":
        return QASYMM8
    try:
        parsed: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError, OverflowError):
        raise ValidationError(
            f"{brief(dtype)} is not a type; use one of {', '.join(TYPE_NAMES)}"
        ) from None
    return plainest(parsed)


def is_swapped(value: object) -> bool:
    """Whether it is an array or a type, by any spelling, in the other byte order than native."""
    if type(value) is str:
        return value.startswith(np.dtype("u2").newbyteorder().byteorder)
    dtype = value.dtype if issubclass(type(value), np.ndarray) else value  # type: ignore[attr-defined]
    return isinstance(dtype, np.dtype) and not dtype.isnative


def plainest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The one of `TYPES` that has its name, if any does."""
    return _PLAINEST[dtype] if dtype in _PLAINEST else TYPES.get(dtype.name, dtype)


def parse_layout(layout: object, shape: tuple[int, ...]) -> str | None:
    if layout is None:
        return None
    name = layout.upper() if isinstance(layout, str) else ""
    if name in LAYOUTS and len(LAYOUTS[name]) == len(shape):
        return name
    fitting = [each for each, axes in LAYOUTS.items() if len(axes) == len(shape)]
    way_out = f"use {', '.join(fitting)} or None" if fitting else "use None"
    if name not in LAYOUTS:
        raise ValidationError(f"{brief(layout)} is not a layout; for shape {shape} {way_out}")
    raise ValidationError(
        f"layout {name} names {len(LAYOUTS[name])} axes, but shape {shape} has {len(shape)}; "
        f"{way_out}"
    )


def check_type(dtype: np.dtype[Any]) -> None:
    """Refuses a type that no op computes on."""
    if plainest(dtype) in _PLAINEST:
        return
    if dtype == QASYMM8:
        raise ValidationError(
            "qasymm8 is a quantized type, which is not supported; "
            "pass the bytes as uint8, cast them to float32 and apply the scale and offset"
        )
    raise ValidationError(f"type {dtype} is not supported; use one of {', '.join(TYPE_NAMES)}")


def check_shape(shape: tuple[int, ...]) -> None:
    check_rank(len(shape))
    check_elements(shape)


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise ValidationError(
            f"rank {rank} is past the limit of {MAX_RANK}; merge axes with a reshape"
        )


def check_elements(shape: tuple[int, ...]) -> None:
    """An empty axis does not excuse the others, whose strides must still be computed."""
    if math.prod(length or 1 for length in shape) > MAX_ELEMENTS:
        raise ValidationError(
            f"shape {brief(shape)} is past the limit of 2**40 elements; work on it in pieces"
        )


def _parse_shape(shape: Any) -> tuple[int, ...]:
    try:
        lengths = tuple(shape) if np.iterable(shape) else (shape,)
        parsed = tuple(x if is_symbolic(x) else operator.index(x) for x in lengths)
        valid = not isinstance(shape, str | bytes | set | dict) and not any(
            isinstance(length, bool) or length < 0 for length in lengths
        )
    except TypeError:
        valid = False
    if not valid:
        raise ValidationError(
            f"shape {brief(shape)} must be fixed lengths of 0 or more, such as (1, 3, 224, 224)"
        )
    return parsed
