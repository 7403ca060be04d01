"""Makes a plain sum of floats keep the promises of a "level" one, without a branch.

The weights are scaled down, without rounding, until no sum can overflow.
A flat window is found by comparing its taps, and takes its result from one of them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from sketch.ir.graph import Array, DType, Node, Shape
from sketch.ops.builder import Builder
from sketch.symbolic import range_of

# A sum may be out by this share, so one that is no farther past the largest float stands for it.
_ROUNDING = 1e-5
# A sum of weights that is taken at run time may be out by so many roundings.
_GAIN_ROUNDINGS = 8


class _Typed(Protocol):
    @property
    def dtype(self) -> DType: ...


# A graph's node or a formula's term. An `apply` takes a scalar function of those and of numbers.
Operand = TypeVar("Operand", bound=_Typed)


def gain_of(weights: Array, dtype: DType) -> float:
    """Returns the sum of the weights, as exactly 1 or 0 if it misses that only by rounding."""
    total = math.fsum(weights.tolist())
    if abs(total - 1) <= 2 * np.finfo(dtype).eps:
        return 1.0
    return 0.0 if abs(total) <= np.finfo(float).eps * np.abs(weights).sum() else total


def denominator_of(weights: Array) -> float:
    """Returns the least power of two up to 2**24 that makes the weights whole, or else infinity."""
    with np.errstate(all="ignore"):
        numerators = np.abs(weights.astype(float)) * 2.0**24
        if not ((numerators % 1 == 0) & (numerators < 2.0**62)).all():
            return math.inf
    bits = int(np.bitwise_or.reduce(numerators.astype(np.int64), axis=None)) | 2**24
    return 2.0**24 / (bits & -bits)


def scaled(weights: Array) -> tuple[Array, float]:
    """Returns weights whose magnitudes add up to less than a half, and what they were divided by.

    Equal weights become a power of two, so that a sum of whole numbers is exact.
    """
    unit = float(weights[0]) if (weights == weights[0]).all() else 1.0
    divisor = math.ldexp(2 * unit, max(0, math.frexp(np.abs(weights / unit).sum())[1]))
    return weights / divisor, divisor


def gain_and_divisor(b: Builder, weights: Node) -> tuple[Node, Node]:
    """Returns the gain of weights that are known only at run time, and what to divide them by."""
    axes, info = range(len(weights.shape)), np.finfo(weights.dtype)
    total, size = (b.reduce("sum", x, axes) for x in (weights, b.map("abs", weights)))
    whole, slack = b.map("rint", total), b.map("multiply", size, _GAIN_ROUNDINGS * float(info.eps))
    is_near = b.map("less_equal", b.map("abs", b.map("subtract", total, whole)), slack)
    size = b.map("where", b.map("less", size, float(info.max) / 8), b.map("maximum", size, 0.5), 1)
    # Without its fraction's bits, a float is the power of two just below it.
    bits = b.reinterpret(size, np.dtype(f"i{size.dtype.itemsize}"))
    power = b.reinterpret(b.map("bitwise_and", bits, -(2**info.nmant)), size.dtype)
    return b.map("where", is_near, whole, total), b.map("multiply", power, 4)


def flat_windows(
    b: Builder, x: Node, size: Shape, gain: Node | float, least: Callable[[Node, Array], Node]
) -> tuple[Node, Node]:
    """Returns whether each box of `size` is flat, and its sum if it is.

    A box is flat if each of its cells is, which have two elements a side. `least` takes the minimum
    over a footprint.
    """
    cell = tuple(min(n, 2) for n in size)
    are_flat = all_equal(b.map, [_tap(b, x, cell, at) for at in np.ndindex(cell)])
    cells = np.ones([n - k + 1 for n, k in zip(size, cell, strict=True)], bool)
    # A pipeline has just made the last tap, and so need not keep it for long.
    last = _tap(b, x, size, tuple(n - 1 for n in size))
    return least(are_flat, cells), flat_sum(b.map, last, gain)


def all_equal(apply: Callable[..., Operand], taps: Sequence[Operand]) -> Operand:
    tests = [apply("equal", taps[0], each) for each in taps[1:] or taps]
    return functools.reduce(functools.partial(apply, "bitwise_and"), tests)


def flat_sum(apply: Callable[..., Operand], tap: Operand, gain: Operand | float) -> Operand:
    """Returns the sum of a window whose taps all equal `tap`, if that is finite."""
    # Adding zero turns -0 into the +0 that SciPy gives, which an angle would show.
    return apply("add", apply("multiply", _finite(apply, tap), gain), 0.0)


def unscaled(
    apply: Callable[..., Operand],
    total: Operand,
    divisor: Operand | float,
    flat: tuple[Operand, Operand] | None,
) -> Operand:
    """Returns `total * divisor`. `flat` says which windows are flat, and what they give instead."""
    result = apply("multiply", total, divisor)
    kept = _finite(apply, result) if flat is None else apply("where", *flat, _finite(apply, result))
    least = apply("multiply", apply("multiply", total, 1 - _ROUNDING), divisor)
    return apply("where", apply("less", apply("abs", least), math.inf), kept, result)


def _finite(apply: Callable[..., Operand], x: Operand) -> Operand:
    largest = float(np.finfo(x.dtype).max)
    return apply("maximum", apply("minimum", x, largest), -largest)


def _tap(b: Builder, x: Node, size: Shape, at: Shape) -> Node:
    """Returns one tap of every window of `size`."""
    return b.slice(
        x, [range_of(i, i + n - k + 1) for i, n, k in zip(at, x.shape, size, strict=True)]
    )
