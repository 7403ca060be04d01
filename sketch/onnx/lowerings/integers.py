"""Integer reductions whose steps need more than 64 bits, though their results do not.

A sum or a product that wraps on the way still ends right. One that is then divided, or has its
root or its logarithm taken, does not, so here it is carried in two words.
"""

import math

import numpy as np

from sketch import ops
from sketch.onnx.lowerings.precision import cast
from sketch.onnx.table import Ints, require
from sketch.tensor import Tensor

_HALF = 32
_LOW_HALF = 2**_HALF - 1
# The largest float64 that a uint64 holds.
_LARGEST_ROOT = 2.0**64 - 2048


def mean(x: Tensor, axes: Ints) -> Tensor:
    """Truncated toward zero."""
    count = math.prod(x.shape[axis] for axis in axes)
    high, low = _split_total(x, axes)
    rest = (cast(high % count, np.uint64) << _HALF) + low
    floor = ((high // count) << _HALF) + cast(rest // count, high.dtype)
    return floor + cast((floor < 0) & ops.not_equal(rest % count, 0), high.dtype)


def real_total(x: Tensor, axes: Ints) -> Tensor:
    """The exact sum, rounded to float64."""
    high, low = _split_total(x, axes)
    return cast(high, np.float64) * 2.0**_HALF + cast(low, np.float64)


def norm(x: Tensor, axes: Ints) -> Tensor:
    """The root of the sum of squares, rounded down."""
    # The most negative number is its own abs, and reads right as unsigned.
    high, low = _square(cast(ops.abs(cast(x, _word(x))), np.uint64))
    middle, bottom = _split_total(low, axes)
    high = ops.sum(high, axis=axes, keepdims=True) + (middle >> _HALF)
    low = (middle << _HALF) + bottom

    def shortfall(root: Tensor) -> Tensor:
        """The sum of squares less `root` squared, as a float64 of the right sign."""
        root_high, root_low = _square(root)
        under = cast(low - root_low, np.int64)
        over = high - root_high - cast(low < root_low, np.uint64) + cast(under < 0, np.uint64)
        return _real(cast(over, np.int64), under)

    estimate = ops.minimum(ops.sqrt(_real(high, low)), _LARGEST_ROOT)
    root = cast(estimate, np.uint64)
    # One step of Newton's method gives the answer or the number after it.
    step = ops.rint(shortfall(root) / ops.maximum(2 * estimate, 1))
    root = root + cast(cast(step, np.int64), np.uint64)
    return root - cast(shortfall(root) < 0, np.uint64)


def _word(x: Tensor) -> type[np.int64 | np.uint64]:
    return np.int64 if x.dtype.kind == "i" else np.uint64


def _split_total(x: Tensor, axes: Ints) -> tuple[Tensor, Tensor]:
    """The sum is high * 2**32 + low, where low is a uint64 below 2**32."""
    count = math.prod(x.shape[axis] for axis in axes)
    require(
        count <= 2**_HALF,
        f"it adds up to 2**32 integers, not {count}; reduce fewer axes, or Cast to a float type",
    )
    x = cast(x, _word(x))
    low = ops.sum(cast(x & _LOW_HALF, np.uint64), axis=axes, keepdims=True)
    high = ops.sum(x >> _HALF, axis=axes, keepdims=True) + cast(low >> _HALF, x.dtype)
    return high, low & _LOW_HALF


def _square(x: Tensor) -> tuple[Tensor, Tensor]:
    """The high and the low word of the square of a uint64."""
    top, bottom = x >> _HALF, x & _LOW_HALF
    # The cross term counts twice, so it starts at bit 33.
    cross = top * bottom + ((bottom * bottom) >> (_HALF + 1))
    return top * top + (cross >> (_HALF - 1)), x * x


def _real(high: Tensor, low: Tensor) -> Tensor:
    return cast(high, np.float64) * 2.0**64 + cast(low, np.float64)
