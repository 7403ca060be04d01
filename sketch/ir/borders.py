"""Maps positions beyond the ends of an axis to the elements that a border repeats there."""

import numpy as np

from sketch.ir.graph import Array, Border


def sources(positions: Array, length: int, mode: Border) -> Array:
    """Returns the index of the element that stands at each position, inside the axis or outside.

    A "constant" border repeats no element, so it gives the nearest index, which is safe to read.
    """
    if mode in ("edge", "constant") or length == 1:
        return positions.clip(0, length - 1)
    if mode == "wrap":
        return positions % length
    repeats_edge = mode == "symmetric"
    period = 2 * length if repeats_edge else 2 * length - 2
    phase = positions % period
    return np.where(phase < length, phase, period - repeats_edge - phase)
