"""The values that both targets' templates know of an `Interpolate`."""

import math

from sketch.ir.graph import Interpolate
from sketch.ir.interpolation import FOLDING, extension_of_taps
from sketch.ir.stages import Stage

_ROUNDING = {"none": "", "nearest": "rounded", "truncated": "truncated"}


def axis_names(anchor: Interpolate) -> list[str]:
    """Returns a name for each axis that has positions. The last three are z, y and x."""
    count = len(anchor.axes)
    return [*(f"axis{number}" for number in range(count - 3)), *"zyx"[-count:]]


def spline_values(stage: Stage) -> dict[str, object]:
    """Returns what templates/interpolation/splines.c.j2 and the kernels around it branch on."""
    anchor = stage.interpolation
    # Bytes in float32 lose under 2**-14 on each axis, and 32-bit integers in float64 far less.
    is_single = stage.prologue.dtypes[0].itemsize < 8
    # Taps that are all the fill give the fill, unless it matters how their sum is rounded.
    is_whole = anchor.rounding == "none" or (anchor.rounding == "nearest" and is_single)
    return {
        "order": anchor.order,
        "factorial": math.factorial(anchor.order),
        "is_keys": anchor.is_keys,
        "mode": anchor.mode,
        "taps_mode": extension_of_taps(anchor.mode),
        "folds": anchor.mode in FOLDING,
        "has_outside": anchor.mode == "constant" or anchor.mode in FOLDING,
        "has_fill": anchor.mode == "constant" or (anchor.mode == "grid-constant" and is_whole),
        "positions": anchor.positions,
        "rounding": _ROUNDING[anchor.rounding],
        "margin": f"({len(anchor.axes) + 1} * 0x1p-{'14f' if is_single else 18})",
    }
