"""One pass of a weighted sum or a mean, in the narrowest type that keeps the promises."""

import functools
import math

import numpy as np

from sketch.ir.graph import Array, DType, Node, Summation, SumOrder
from sketch.ops.builder import FLOAT32, FLOAT64, Builder, scalar
from sketch.ops.filters import levels
from sketch.ops.filters.arguments import INT64, WindowPlacement, converted, stored

# A float32 sum of more taps could drift past the promised 1e-5.
_MOST_FLOAT32_TAPS = 8192
# Weights and borders that float32 holds to its full precision, with room for a product.
_FLOAT32_RANGE = 1e-30, 1e30
# float32 holds every whole number up to this.
_WHOLE_FLOAT32 = 2**24
# SciPy takes weights this close for equal, and in its N-D functions one this small for zero.
_EPSILON = float(np.finfo(float).eps)
# A float result is summed in SciPy's order for mirrored lines of so many weights, or equal ones.
_LONGEST_ORDERED_LINE, _LONGEST_ORDERED_BOX = 81, 25


def weighted_sum(
    b: Builder, x: Node, weights: Array, at: WindowPlacement, dtype: DType, is_line: bool
) -> Node:
    """Returns one pass of a filter. `is_line` says that SciPy's 1-D function would take it."""
    is_float, has_whole_taps = dtype.kind == "f", _has_whole_taps(x, at)
    if not is_float and has_whole_taps and _is_whole(weights):
        return _sum(b, b.cast(x, dtype), converted(weights, dtype), weights != 0, at)
    largest = max(_largest(x.dtype), abs(at.fill)) if has_whole_taps else math.inf
    given = np.asarray(weights, float).tobytes()
    taken, working, promise = _way_to_sum(given, is_line, _fits_float32(x, at), largest, dtype)
    weights = taken.reshape(weights.shape)
    return stored(b, _sum(b, b.cast(x, working), weights, weights != 0, at, **promise), dtype)


# The axes of one call mostly have the same weights.
@functools.lru_cache(1)
def _way_to_sum(
    given: bytes, is_line: bool, fits_float32: bool, largest: float, dtype: DType
) -> tuple[Array, DType, dict[str, object]]:
    """Returns the weights to use, the type to sum in, and the fields that state the sum's promise.

    `given` has the weights in float64. `largest` bounds the taps if they are whole numbers, and is
    otherwise infinite.
    """
    is_float, has_whole_taps = dtype.kind == "f", largest < math.inf
    weights, order = _as_scipy_takes(np.frombuffer(given), is_line, is_float)
    taps = weights[weights != 0]
    is_single = fits_float32 and taps.size <= _MOST_FLOAT32_TAPS
    is_single = is_single and all(map(_in_float32_range, taps.tolist()))
    reach = largest * float(np.abs(taps).sum()) if has_whole_taps else math.inf
    is_small = is_single and reach < _WHOLE_FLOAT32

    working, promise = FLOAT32, dict[str, object](order=order)
    if is_small and reach * levels.denominator_of(taps) < _WHOLE_FLOAT32 and dtype != FLOAT64:
        # Nothing is rounded, so the order makes no difference.
        promise = {}
    elif is_single and dtype == FLOAT32 and not (has_whole_taps and _is_whole(taps)):
        promise["summation"] = "level"
    elif is_single and not is_float and 2 * reach < _WHOLE_FLOAT32:
        promise |= {"summation": "truncated", "largest": int(largest)}
    else:
        working, promise["summation"] = FLOAT64, _float64_summation(taps, order, is_float)
    return weights, working, promise


def _has_whole_taps(x: Node, at: WindowPlacement) -> bool:
    return x.dtype.kind != "f" and _is_whole(np.array(float(at.fill)))


def _sum(
    b: Builder, x: Node, weights: Array, footprint: Array, at: WindowPlacement, **promise: object
) -> Node:
    if not footprint.any():
        return b.broadcast(scalar(0, x.dtype), x.shape)
    return at.stencil(b, "sum", x, footprint, weights[footprint], **promise)


def _as_scipy_takes(weights: Array, is_line: bool, is_float: bool) -> tuple[Array, SumOrder]:
    """Returns the weights that SciPy uses, and its order. A float result keeps tiny weights."""
    if not is_line:
        return weights if is_float else np.where(np.abs(weights) <= _EPSILON, 0, weights), "forward"
    line, half = weights.ravel(), weights.size // 2
    mirrors: dict[SumOrder, int] = {"symmetric": 1, "antisymmetric": -1}
    for order, sign in mirrors.items() if weights.size % 2 else ():
        mirrored = np.concatenate([line[: half + 1], sign * line[:half][::-1]])
        tolerance = _EPSILON * (np.minimum(1, 64 * np.abs(line)) if is_float else 1)
        with np.errstate(invalid="ignore"):
            if (np.abs(mirrored - line) <= tolerance).all():
                return mirrored.reshape(weights.shape), order
    return weights, "last_first" if line[-1] else "forward"


def _float64_summation(taps: Array, order: SumOrder, is_float: bool) -> Summation:
    """SciPy's order gives its bits. Floats do without those where another order is far quicker."""
    longest = _LONGEST_ORDERED_BOX if (taps == taps[:1]).all() else _LONGEST_ORDERED_LINE
    is_quick = order in ("symmetric", "antisymmetric") and taps.size <= longest
    is_free = is_float and not is_quick and np.abs(taps).sum() < _FLOAT32_RANGE[1]
    return "level" if is_free else "ordered"


def sum_by_tensor(
    b: Builder, x: Node, weights: Node, at: WindowPlacement, dtype: DType, is_line: bool
) -> Node:
    """Does as `weighted_sum`, with weights that are known only at run time."""
    kinds, box = {x.dtype.kind, weights.dtype.kind}, np.ones(weights.shape, bool)
    if "f" not in kinds | {dtype.kind} and _has_whole_taps(x, at):
        return at.stencil(b, "sum", b.cast(x, dtype), box, b.cast(weights, dtype))
    if dtype.kind != "f":
        x, weights = b.cast(x, FLOAT64), b.cast(weights, FLOAT64)
        return stored(b, _ordered_by_tensor(b, x, weights, at, is_line), dtype)
    is_single = "f" in kinds and dtype == FLOAT32 and _fits_float32(x, at)
    working = FLOAT32 if is_single and weights.size <= _MOST_FLOAT32_TAPS else FLOAT64
    x, weights = b.cast(x, working), b.cast(weights, working)
    if weights.size == 1 or not x.size:
        return b.cast(at.stencil(b, "sum", x, box, weights), dtype)
    x, (gain, divisor) = at.bordered(b, x), levels.gain_and_divisor(b, weights)
    total = b.stencil("sum", x, box, b.map("divide", weights, divisor))
    flat = levels.flat_windows(b, x, at.size, gain, functools.partial(b.stencil, "min"))
    return b.cast(levels.unscaled(b.map, total, divisor, flat), dtype)


def _ordered_by_tensor(
    b: Builder, x: Node, weights: Node, at: WindowPlacement, is_line: bool
) -> Node:
    """SciPy's order depends on the weights. The other orders get zeros, which a sum skips."""
    box, axes = np.ones(weights.shape, bool), range(len(weights.shape))

    def summed(order: SumOrder, applies: Node | None) -> Node:
        own = weights if applies is None else b.map("where", applies, weights, 0)
        return at.stencil(b, "sum", x, box, own, summation="ordered", order=order)

    if not is_line:
        return summed("forward", b.map("greater", b.map("abs", weights), _EPSILON))
    if weights.size % 2 == 0 or weights.size == 1:
        return summed("last_first", None)
    half, line = weights.size // 2, b.reshape(weights, [weights.size])
    left, right = b.slice(line, [range(half)]), b.slice(line, [range(2 * half, half, -1)])
    gaps = (b.map("abs", b.map(function, left, right)) for function in ("subtract", "add"))
    even, odd = (b.map("less_equal", b.reduce("max", gap, axes[:1]), _EPSILON) for gap in gaps)
    paired = b.map(
        "add", summed("symmetric", even), summed("antisymmetric", b.map("greater", odd, even))
    )
    return b.map("add", paired, summed("last_first", b.map("invert", b.map("maximum", even, odd))))


def mean(b: Builder, x: Node, at: WindowPlacement, dtype: DType) -> Node:
    taps, box = math.prod(at.size), np.ones(at.size, bool)
    if dtype.kind == "f":
        working = FLOAT32 if dtype == FLOAT32 and _fits_float32(x, at) else FLOAT64
        x, weights = b.cast(x, working), np.full(taps, 1 / taps)
        return b.cast(at.stencil(b, "sum", x, box, weights, summation="level"), dtype)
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


def _mean_in_halves(b: Builder, x: Node, at: WindowPlacement) -> Node:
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


def _in_float32_range(value: float) -> bool:
    return _FLOAT32_RANGE[0] < abs(value) < _FLOAT32_RANGE[1]


def _fits_float32(x: Node, at: WindowPlacement) -> bool:
    fill = float(at.fill)
    holds_border = not fill or not math.isfinite(fill) or _in_float32_range(fill)
    return holds_border and bool(np.can_cast(x.dtype, FLOAT32))


def _range(dtype: DType) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _largest(dtype: DType) -> int:
    return max(map(abs, _range(dtype)))


def _holds(dtype: DType, x: Node, at: WindowPlacement) -> bool:
    """Whether an integer type holds every mean of the integers `x` and their border."""
    if x.dtype.kind == "f":
        return False
    low, high = _range(x.dtype)
    return bool(np.can_cast(x.dtype, dtype)) and low <= at.fill <= high
