"""One pass of a weighted sum or a mean, in the narrowest type that keeps the promises."""

import math

import numpy as np

from sketch.ir.graph import Array, DType, Node
from sketch.ops.builder import FLOAT32, FLOAT64, Builder, scalar
from sketch.ops.filters.arguments import INT64, Placement, converted, stored

# A float32 sum of more taps could drift past the promised 1e-5.
_MOST_FLOAT32_TAPS = 8192
# Weights and borders that float32 holds to its full precision, with room for a product.
_FLOAT32_RANGE = 1e-30, 1e30
# More than a float32 sum falls short by, so that a flat 8-bit image does not lose a level.
_NUDGE = 1 + 2**-20


def weighted_sum(
    b: Builder, x: Node, weights: Array, at: Placement, dtype: DType, may_wrap: bool = False
) -> Node:
    """`may_wrap` says that another pass could turn an error of one level into a large one."""
    footprint = weights != 0
    taps = weights[footprint]
    if not taps.size:
        return b.broadcast(scalar(0, dtype), x.shape)
    is_whole = x.dtype.kind != "f" and _is_whole(taps) and _is_whole(np.array(float(at.fill)))
    total = float(np.abs(taps.astype(float)).sum())
    is_single = _fits_float32(x, at) and _in_float32_range(taps) and taps.size <= _MOST_FLOAT32_TAPS
    if dtype.kind == "f":
        is_exact = not is_whole or total * max(_largest(x.dtype), abs(at.fill)) < 2**24
        working = FLOAT32 if dtype == FLOAT32 and is_single and is_exact else FLOAT64
    elif is_whole:
        working = dtype
    elif (
        is_single and not may_wrap and _holds(dtype, x, at) and taps.min() > 0 and total < 1 + 1e-9
    ):
        taps = taps * (_NUDGE if x.dtype.itemsize == 1 else 1)
        return b.cast(at.stencil(b, "sum", b.cast(x, FLOAT32), footprint, taps), dtype)
    else:
        working = FLOAT64
    summed = at.stencil(b, "sum", b.cast(x, working), footprint, converted(taps, working))
    return stored(b, summed, dtype)


def sum_by_tensor(b: Builder, x: Node, weights: Node, at: Placement, dtype: DType) -> Node:
    """With weights that are known only at run time."""
    kinds = {x.dtype.kind, weights.dtype.kind}
    working = FLOAT64
    if "f" not in kinds | {dtype.kind} and _is_whole(np.array(float(at.fill))):
        working = dtype
    elif "f" in kinds and dtype == FLOAT32 and _fits_float32(x, at):
        working = FLOAT32 if weights.size <= _MOST_FLOAT32_TAPS else FLOAT64
    footprint = np.ones(weights.shape, bool)
    summed = at.stencil(b, "sum", b.cast(x, working), footprint, b.cast(weights, working))
    return stored(b, summed, dtype)


def mean(b: Builder, x: Node, at: Placement, dtype: DType) -> Node:
    taps, box = math.prod(at.size), np.ones(at.size, bool)
    if dtype.kind == "f":
        working = FLOAT32 if dtype == FLOAT32 and _fits_float32(x, at) else FLOAT64
        # Scaling by a power of two is exact, and keeps the sum of huge values finite.
        scale = 2.0 ** -(taps - 1).bit_length()
        total = at.stencil(b, "sum", b.cast(x, working), box, np.full(taps, scale))
        return b.cast(b.map("multiply", total, 1 / (taps * scale)), dtype)
    if not _holds(dtype, x, at) or at.fill % 1:
        return stored(
            b, b.map("divide", at.stencil(b, "sum", b.cast(x, FLOAT64), box), taps), dtype
        )
    if taps * _largest(x.dtype) >= 2**53:
        return b.cast(_mean_in_halves(b, x, at), dtype)
    working = FLOAT32 if taps * _largest(x.dtype) < 2**21 else FLOAT64
    total = at.stencil(b, "sum", b.cast(x, working), box)
    if working == FLOAT64 or x.dtype.kind == "i":
        return b.cast(b.map("divide", total, taps), dtype)
    # Half a step from a multiple, the rounding of the reciprocal cannot reach the next integer.
    return b.cast(b.map("multiply", b.map("add", total, 0.5), 1 / taps), dtype)


def _mean_in_halves(b: Builder, x: Node, at: Placement) -> Node:
    """Long division, of sums that float64 holds exactly."""
    taps, box, fill = math.prod(at.size), np.ones(at.size, bool), int(at.fill)
    x = b.cast(x, x.dtype if x.dtype.itemsize == 8 else INT64)
    halves = [(b.map("right_shift", x, 32), fill >> 32)]
    halves += [(b.map("bitwise_and", x, 2**32 - 1), fill % 2**32)]
    rest, result = scalar(0, FLOAT64), scalar(0, INT64)
    for half, its_fill in halves:
        total = at._replace(cval=its_fill).stencil(b, "sum", b.cast(half, FLOAT64), box)
        total = b.map("add", b.map("multiply", rest, 2.0**32), total)
        digit = b.map("floor", b.map("divide", total, taps))
        rest = b.map("subtract", total, b.map("multiply", digit, taps))
        result = b.map("add", b.map("left_shift", result, 32), b.cast(digit, INT64))
    if x.dtype.kind == "i":
        rounds_up = b.map("bitwise_and", b.map("less", result, 0), b.map("greater", rest, 0))
        result = b.map("add", result, b.cast(rounds_up, INT64))
    return b.cast(result, x.dtype)


def _is_whole(values: Array) -> bool:
    if values.dtype.kind != "f":
        return True
    return bool(((np.abs(values) < 2.0**63) & (values == np.trunc(values))).all())


def _in_float32_range(values: Array) -> bool:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)].astype(float))
    return bool(((_FLOAT32_RANGE[0] < sizes) & (sizes < _FLOAT32_RANGE[1])).all())


def _fits_float32(x: Node, at: Placement) -> bool:
    return bool(np.can_cast(x.dtype, FLOAT32)) and _in_float32_range(np.array([float(at.fill)]))


def _range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _largest(dtype: DType) -> int:
    return max(map(abs, _range(dtype)))


def _holds(dtype: DType, x: Node, at: Placement) -> bool:
    """Whether an integer type holds every mean of the integers `x` and their border."""
    if x.dtype.kind == "f":
        return False
    low, high = _range(x.dtype)
    return bool(np.can_cast(x.dtype, dtype)) and low <= at.fill <= high
