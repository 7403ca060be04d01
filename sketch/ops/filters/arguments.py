"""Reads the arguments that filters share, and lays a window over a tensor."""

import math
import numbers
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from sketch.errors import ValidationError
from sketch.ir.graph import Array, Border, DType, Node, Shape
from sketch.ir.scalars import astype
from sketch.ops.attributes import (
    MAX_WINDOW,
    data_type,
    integer,
    one_axis,
    plain,
    real,
    refusal,
    several_axes,
    spread,
)
from sketch.ops.base import Recordable
from sketch.ops.builder import BOOL, FLOAT16, FLOAT32, Builder, Value, replaced
from sketch.tensor_info import TYPES

INT64, UINT8, UINT64 = (TYPES[name] for name in ("int64", "uint8", "uint64"))

_MODES: dict[str, Border] = {
    "reflect": "symmetric", "constant": "constant", "nearest": "edge", "mirror": "reflect",
    "wrap": "wrap", "grid-mirror": "symmetric", "grid-constant": "constant", "grid-wrap": "wrap",
}  # fmt: skip

# SciPy computes with these in their own type, and its results show the rounding. A float32 or a
# float16 is therefore recorded as text that names the type.
_NARROW_SETTINGS = ("sigma", "percentile", "zoom", "angle")
_NARROW = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?) in (float32|float16)")


class WindowPlacement(NamedTuple):
    """How a window lies on each axis of a tensor."""

    size: Shape
    origins: Sequence[int]
    modes: Sequence[Border]
    cval: float

    @staticmethod
    def of(
        size: Shape, origins: Sequence[Any], modes: Sequence[Any], cval: Any
    ) -> "WindowPlacement":
        if math.prod(size) > MAX_WINDOW:
            raise ValidationError(f"a window of {size} is past the limit of 2**24 taps; use less")
        for origin, taps in zip(origins, size, strict=True):
            low, high = -(taps // 2), (taps - 1) // 2
            if not isinstance(origin, int) or not low <= origin <= high:
                raise ValidationError(
                    f"the origin lies outside its window of {taps} taps; once the window is "
                    f"mirrored, if this filter does that, it is {origin!r} and must be an integer "
                    f"from {low} to {high}"
                )
        return WindowPlacement(size, origins, list(map(read_mode, modes)), number("cval", cval))

    @staticmethod
    def along(
        x: Node, axis: int, taps: int, origin: Any, mode: Any, cval: Any
    ) -> "WindowPlacement":
        rank = len(x.shape)
        size, origins = replaced([1] * rank, axis, taps), replaced([0] * rank, axis, origin)
        return WindowPlacement.of(size, origins, [mode] * rank, cval)

    def by_axes(self) -> list["WindowPlacement"]:
        """A box as one window after another."""
        rank = len(self.size)
        return [
            self._replace(
                size=replaced([1] * rank, axis, taps), origins=replaced([0] * rank, axis, origin)
            )
            for axis, (taps, origin) in enumerate(zip(self.size, self.origins, strict=True))
            if taps > 1
        ]

    @property
    def fill(self) -> float:
        """The value that a border holds, or 0 if none does."""
        pairs = zip(self.size, self.modes, strict=True)
        return self.cval if any(taps > 1 and mode == "constant" for taps, mode in pairs) else 0

    def bordered(self, b: Builder, x: Node) -> Node:
        """Returns `x` with the border that gives each of its elements a whole window."""
        fill = converted(self.fill, x.dtype) if "constant" in self.modes else 0
        for axis, (taps, origin, mode) in enumerate(zip(*self[:3], strict=True)):
            x = b.pad(x, axis, taps // 2 + origin, (taps - 1) // 2 - origin, mode, fill)
        return x

    def stencil(
        self, b: Builder, combine: str, x: Node, footprint: Array, weights: Any = None,
        **fields: Any,
    ) -> Node:  # fmt: skip
        """Returns one result for each element of `x`. The arguments are `Builder.stencil`'s."""
        if not x.size:
            return x
        if not x.shape:
            weights = b.reshape(weights, [1]) if isinstance(weights, Node) else weights
            row = b.stencil(combine, b.reshape(x, [1]), footprint[None], weights, **fields)
            return b.reshape(row, ())
        return b.stencil(combine, self.bordered(b, x), footprint, weights, **fields)


def plain_setting(name: str, value: Any) -> Any:
    """Returns a setting in built-in types, from any of the forms that SciPy takes."""
    if name in ("output", "footprint", "structure"):
        return plain(value)
    if isinstance(value, np.ndarray) and name in _NARROW_SETTINGS and value.ndim < 2:
        value = list(value) if value.ndim else value[()]
    if isinstance(value, Collection) and not isinstance(value, str | bytes | np.ndarray | range):
        return plain(tuple(_plain_number(name, each) for each in value))
    return plain(_plain_number(name, value))


def _plain_number(name: str, value: Any) -> Any:
    if isinstance(value, np.float32 | np.float16) and name in _NARROW_SETTINGS:
        return f"{value.item()!r} in {value.dtype}"
    if isinstance(value, numbers.Real) and name != "brute_force":
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return value


def real_as_given(name: str, value: object) -> Any:
    """Returns a finite number, in the narrower float type that it was given in, if any."""
    if isinstance(value, str) and (narrow := _NARROW.fullmatch(value)):
        return np.dtype(narrow[2]).type(real(name, float(narrow[1])))
    return real(name, value)


def read_mode(mode: object) -> Border:
    if isinstance(mode, str) and mode in _MODES:
        return _MODES[mode]
    rule = f"one of {', '.join(map(repr, list(_MODES)[:5]))}"
    if isinstance(mode, list | tuple):
        rule = "a single mode, since this window is not taken one axis at a time"
    raise refusal("mode", mode, rule)


def number(name: str, value: object) -> float:
    if not isinstance(value, int | float) or (isinstance(value, int) and abs(value) > 2**1023):
        raise refusal(name, value, "a real number that is known while recording")
    return value


def read_axes(axes: object, x: Value) -> tuple[int, ...]:
    return several_axes(axes, x.ndim, "axes")


def on_axes(name: str, value: object, axes: Sequence[int], rank: int, rest: Any) -> list[Any]:
    """A setting for every axis, from one or from one for each of `axes`."""
    given = dict(zip(axes, spread(name, value, len(axes)), strict=True))
    return [given.get(axis, rest) for axis in range(rank)]


def passes(
    x: Node, axes: Sequence[int], size: Any, origin: Any, mode: Any, cval: Any
) -> list[WindowPlacement]:
    """A box as one window after another. As in SciPy, a size of 1 or less leaves its axis alone."""
    given = {"size": size, "origin": origin, "mode": mode}
    sizes, origins, modes = (spread(name, each, len(axes)) for name, each in given.items())
    found = []
    for axis, taps, shift, border in zip(axes, sizes, origins, modes, strict=True):
        read_mode(border)
        if real("size", taps) > 1:
            found.append(WindowPlacement.along(x, axis, int(taps), shift, border, cval))
    return found


def size_of(windows: Sequence[WindowPlacement], rank: int) -> list[int]:
    return [math.prod(each.size[axis] for each in windows) for axis in range(rank)]


def single_axis(x: Value, axis: Any, size: Any, origin: Any, mode: Any, cval: Any) -> int:
    """Of a filter along one axis, whose settings are each a single value."""
    WindowPlacement.of((integer("size", size, 1),), [origin], [mode], cval)
    return one_axis(axis, x.ndim)


def read_array(name: str, value: object) -> Array:
    if isinstance(value, Recordable):
        raise ValidationError(
            f"{name} is a Tensor, but must be known while recording; under jit, pass it as nested "
            "tuples, or let the function capture the array"
        )
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise refusal(name, value, "an array of real numbers")
    return array


def full_shape(name: str, shape: Shape, axes: Sequence[int], rank: int) -> Shape:
    """Of a window that has `axes`, in ascending order, as its own."""
    if len(shape) != len(axes) or 0 in shape:
        raise ValidationError(
            f"{name} has shape {shape}, but must have {len(axes)} axes, none of them empty; give "
            "it an axis of length 1 for each that it should leave alone, or name its own with axes="
        )
    return tuple(on_axes(name, shape, sorted(axes), rank, 1))


def array_origins(origin: object, axes: Sequence[int], rank: int) -> list[Any]:
    """SciPy takes `axes` for a window that is an array as a mere selection, if it has them all."""
    return on_axes("origin", origin, axes if len(axes) < rank else range(rank), rank, 0)


def mirrored_origins(origins: Sequence[Any], size: Sequence[int]) -> list[Any]:
    pairs = zip(origins, size, strict=True)
    return [-each - (1 - taps % 2) if isinstance(each, int) else each for each, taps in pairs]


def result_type(x: Value, output: object) -> DType:
    return x.dtype if output is None else data_type(output)


def carrier(dtype: DType) -> DType:
    """What holds a result of `dtype` between passes. SciPy's bool is a byte."""
    return {BOOL: UINT8, FLOAT16: FLOAT32}.get(dtype, dtype)


def converted(value: Any, dtype: DType) -> Array:
    """Numbers in `dtype`, as SciPy stores them on x86-64: with NumPy's cast, and bool as a byte."""
    if isinstance(value, int):
        value = float(value) if dtype.kind == "f" else UINT64.type(value % 2**64)
    return astype(astype(np.asarray(value), carrier(dtype)), dtype)


def stored(b: Builder, x: Node, dtype: DType) -> Node:
    """The same for a tensor."""
    return b.astype(b.astype(x, UINT8) if dtype == BOOL and x.dtype != BOOL else x, dtype)


def describe(b: Builder, what: str, mode: Any) -> None:
    b.describe(f"{what}, {'/'.join(map(str, mode)) if isinstance(mode, list | tuple) else mode}")


def by(size: Sequence[Any]) -> str:
    return "x".join(map(str, size))
