"""Where an `Interpolate` reads its image, and which part of the image a region of it needs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

# How an image goes on past its ends. These are SciPy's names, which are not those of a `Pad`.
#   constant        a position outside 0 to n - 1 gives the fill, and taps are mirrored
#   grid-constant   each tap outside is the fill
#   nearest         each tap outside is the element at the end
#   mirror          d c b | a b c d | c b a
#   reflect         c b a | a b c d | d c b
#   grid-wrap       b c d | a b c d | a b c
#   wrap            positions have the period n - 1, and taps are mirrored
Extension = Literal[
    "constant", "grid-constant", "nearest", "mirror", "reflect", "grid-wrap", "wrap"
]
FOLDING = ("mirror", "reflect", "grid-wrap", "wrap")
# Where result number (i, j, ...) lies on the image's axis k:
#   given    at the element of the kth operand after the fill, which is float32 or float64
#   affine   at table[k, -1] + i * table[k, 0] + j * table[k, 1] + ..., summed in that order
#   scaled   at min((o + table[k, 0]) * table[k, 1] + table[k, 2], table[k, 3]), where o is its
#            own index on that axis
Positions = Literal["given", "affine", "scaled"]
# A float result that is "nearest" or "truncated" is a whole number: that of the float64 sum in
# SciPy's order, rounded with halves away from zero, or else toward zero.
Rounding = Literal["none", "nearest", "truncated"]


@dataclass(frozen=True)
class InterpolatedAxis:
    """One axis that has positions. Its numbers are 0 unless the node is a part of a larger one.

    The operand holds the image from index `start` on, less its last `after` elements. A negative
    `start` is a margin ahead of the image. The result holds the results from number `first` on.
    """

    axis: int
    start: int = 0
    after: int = 0
    first: int = 0


def extension_of_taps(mode: Extension) -> Extension:
    """Returns how taps that lie past the ends are read, once their position is inside."""
    return "mirror" if mode in ("constant", "wrap") else mode


def reach_of(
    table: NDArray[Any], kind: Positions, indices: Sequence[range]
) -> list[tuple[float, float]]:
    """Returns the least and the greatest position on each axis, for a box of results."""
    corners = np.array(list(itertools.product(*((each[0], each[-1]) for each in indices))), float)
    with np.errstate(all="ignore"):
        if kind == "affine":
            places = table[:, -1] + corners @ table[:, :-1].T
        else:
            places = np.minimum((corners + table[:, 0]) * table[:, 1] + table[:, 2], table[:, 3])
    return list(zip(places.min(0).tolist(), places.max(0).tolist(), strict=True))


def narrowed(
    each: InterpolatedAxis, held: int, reach: tuple[float, float], order: int, mode: Extension
) -> tuple[InterpolatedAxis, range]:
    """Returns the axis that serves positions within `reach`, and the part of the operand it holds.

    `held` is the length of the operand.
    """
    if not max(map(abs, reach)) < 2**40 or not all(map(math.isfinite, reach)):
        return each, range(held)
    # Beyond the taps, one more element allows for the rounding of the positions.
    spare, last = order // 2 + 2, each.start + held + each.after - 1
    low, high = math.floor(reach[0]) - spare, math.floor(reach[1]) + spare
    if low < 0 or high > last:
        if mode in ("wrap", "grid-wrap"):
            return each, range(held)
        if mode in FOLDING:
            low, high = min(low, 2 * last - high), max(high, -low)
        elif mode == "constant":
            low, high = min(low, last - spare), max(high, spare)
    low, high = (min(max(end - each.start, 0), held - 1) for end in (low, high))
    cut = replace(each, start=each.start + low, after=each.after + held - 1 - high)
    return cut, range(low, high + 1)
