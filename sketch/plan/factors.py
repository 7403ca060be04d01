"""Finds whether dense weights are separable: the outer product of one line for each axis."""

import functools

import numpy as np

from sketch.ir.graph import Array, DType
from sketch.ops.filters.levels import denominator_of


def factors_of(weights: Array, dtype: DType, is_mean: bool = False) -> list[Array]:
    """Returns one line for each axis, whose outer product is `weights` to within rounding.

    It returns none if there are no such lines, or if the weights are whole numbers. Each line but
    the last is scaled so that a sum under it cannot overflow. `is_mean` says that the weights are
    positive and add up to 1, and makes each line do so too.
    """
    axes = [axis for axis, taps in enumerate(weights.shape) if taps > 1]
    if len(axes) < 2 or dtype.kind != "f" or not np.isfinite(weights).all():
        return []
    wide, denominator = weights.astype(float), denominator_of(weights)
    if (wide % 1 == 0).all():
        return []
    # If they are separable, the lines through the largest weight are their factors.
    pivot, factors = np.unravel_index(np.abs(wide).argmax(), wide.shape), []
    with np.errstate(all="ignore"):
        for axis in axes:
            line = wide[
                tuple(slice(None) if a == axis else slice(i, i + 1) for a, i in enumerate(pivot))
            ]
            if denominator < np.inf:
                # With the least whole numbers in each line, sums that were exact stay so.
                line = line * denominator
                line = line / np.gcd.reduce(line.astype(np.int64), axis=None)
            power = 2.0 ** np.ceil(np.log2(np.abs(line).sum()))
            factors.append(line / (line.sum() if is_mean else power))
        if not is_mean:
            factors[-1] = factors[-1] * (
                wide[pivot] / functools.reduce(np.multiply, factors)[pivot]
            )
        error = np.abs(functools.reduce(np.multiply, factors) - wide)
        return factors if (error <= 8 * np.finfo(dtype).eps * np.abs(wide)).all() else []
