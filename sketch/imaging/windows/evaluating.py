"""Has NumPy apply a formula with the kernel's bits, so that a small array waits for no compiler."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sketch.imaging.windows.formula import STENCILS, FormulaStep, steps_of
from sketch.ir.graph import Array, DType, Shape
from sketch.ir.scalars import SCALARS, astype

# On integers these have one right answer, which NumPy and the kernels both give.
_ON_INTEGERS = ("floor_divide", "remainder", "left_shift", "right_shift")
_UFUNCS: dict[str, Any] = {"min": np.minimum, "max": np.maximum, "sum": np.add}
_KEPT_FORMULAS = 256


def in_numpy(function: str, operand: DType, result: DType) -> Callable[..., Any] | None:
    """Returns NumPy's form of a scalar function, or None if a kernel's bits may be others."""
    if function == "reinterpret":
        return lambda x: np.asarray(x).view(result)
    if SCALARS[function].rule == "cast":
        saturates = function == "cast" and operand.kind == "f" and result.kind in "iu"
        return None if saturates else lambda x: astype(np.asarray(x), result)
    if function == "sign" or (function in _ON_INTEGERS and operand.kind in "iu"):
        ufunc: np.ufunc = getattr(np, function)
        return ufunc
    return SCALARS[function].fold


@functools.lru_cache(_KEPT_FORMULAS)
def passes_of(formula: str) -> int | None:
    """Returns how often NumPy would pass over the array, or None if it cannot give the bits."""
    steps, passes = steps_of(formula), 0
    for step in steps:
        if step.function in SCALARS:
            if not in_numpy(step.function, steps[step.operands[-1]].dtype, step.dtype):
                return None
            passes += 1
        elif step.function in STENCILS:
            if step.function == "sum" and step.dtype.kind == "f" and step.detail[1]:
                return None
            passes += len(step.detail[0])
    return passes


@np.errstate(all="ignore")
def evaluated(formula: str, bordered: Array, size: Shape) -> Array:
    """Returns the formula's result for each window of that size in `bordered`."""
    windows = [n - taps + 1 for n, taps in zip(bordered.shape, size, strict=True)]
    boxes = [
        tuple([slice(start, start + n) for start, n in zip(corner, windows, strict=True)])
        for corner in np.ndindex(size)
    ]
    values: list[Any] = []
    for step in steps_of(formula):
        operands = [values[each] for each in step.operands]
        if step.function == "input":
            values.append(bordered)
        elif step.function == "number":
            values.append(np.array(step.detail, step.dtype))
        elif step.function == "tap":
            values.append(operands[0][boxes[step.detail]])
        elif step.function in STENCILS:
            values.append(_combined(step, [operands[0][boxes[tap]] for tap in step.detail[0]]))
        else:
            function: Any = in_numpy(step.function, operands[-1].dtype, step.dtype)
            values.append(function(*operands))
    return np.broadcast_to(values[-1], windows)


def _combined(step: FormulaStep, taps: list[Array]) -> Any:
    if step.function != "rank":
        return functools.reduce(_UFUNCS[step.function], taps)
    ordered = np.sort(np.stack(taps, -1))
    last = ordered[..., -1]
    return np.where(last != last, last, ordered[..., step.detail[1]])
