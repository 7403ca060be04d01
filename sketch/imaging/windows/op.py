"""The op that applies a formula to each window. Pickles hold it in place of the user's function."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketch.imaging.filter import Filter
from sketch.imaging.settings import FilterSetting
from sketch.imaging.windows.evaluating import evaluated, passes_of
from sketch.imaging.windows.formula import STENCILS, steps_of
from sketch.ir.graph import Array, Map, Node, Shape
from sketch.ops.builder import Builder, Value, broadcast_shapes, scalar
from sketch.ops.filters.arguments import WindowPlacement, by, converted, describe
from sketch.symbolic import range_of

# NumPy's work is counted in elements, each of which takes it about a nanosecond.
_WORK_OF_A_CALL, _WORK_OF_A_COMPILE = 2000, 3 * 10**8
# This bounds the memory too, since NumPy stores every step.
_MOST_WORK_AT_ONCE = 2**22
_KEPT_FORMULAS = 256


def window_filter(
    b: Builder, input: Value, formula: str, size: Any, origin: Any, mode: Any, cval: Any,
    output: Any = None,
) -> Node:  # fmt: skip
    """Returns the formula's result for each window. Its type is `output`, if that is given."""
    at, steps = WindowPlacement.of(size, origin, [mode] * input.ndim, cval), steps_of(formula)
    describe(b, by(size), mode)
    if not input.node.size:
        return b.cast(input.node, steps[-1].dtype)
    nodes: list[Node] = []
    for function, dtype, places, detail in steps:
        operands = [nodes[place] for place in places]
        if function == "input":
            nodes.append(at.bordered(b, b.cast(input.node, dtype)))
        elif function == "number":
            nodes.append(scalar(detail, dtype))
        elif function == "tap":
            corner = zip(map(int, np.unravel_index(detail, size)), input.shape, strict=True)
            nodes.append(b.slice(operands[0], [range_of(start, start + n) for start, n in corner]))
        elif function in STENCILS:
            footprint = np.isin(np.arange(math.prod(size)), detail[0]).reshape(size)
            rank = detail[1] if function == "rank" else 0
            nodes.append(b.stencil(function, operands[0], footprint, rank=rank))
        else:
            shape = broadcast_shapes(*(x.shape for x in operands))
            nodes.append(b.node(Map(function), operands, shape, dtype))
    return b.broadcast(nodes[-1], input.shape)


@dataclass
class _NumPyCredit:
    """The work that NumPy may still do for one formula before compiling it pays."""

    left: int = _WORK_OF_A_COMPILE


@functools.lru_cache(_KEPT_FORMULAS)
def _credit_of(formula: str) -> _NumPyCredit:
    return _NumPyCredit()


class FormulaFilter(Filter):
    """On small arrays NumPy takes the place that the general kernel has for the other filters."""

    def _on_arrays(self, given: dict[str, Any], output: Any, setting: FilterSetting | None) -> Any:
        formula, x, size = given["formula"], given["input"], given["size"]
        if x.size and (passes := passes_of(formula)) is not None:
            elements = math.prod(n + taps - 1 for n, taps in zip(x.shape, size, strict=True))
            work, credit = (passes + 1) * (elements + _WORK_OF_A_CALL), _credit_of(formula)
            if work <= min(credit.left, _MOST_WORK_AT_ONCE):
                credit.left -= work
                result = evaluated(formula, _bordered(x, size, given), size)
                if output is None:
                    return result.copy()
                output[...] = result
                return output
        if setting is not None:
            # The general kernel is held to the planned ones' bits only for the fixed filters.
            setting.is_lowered = True
        return super()._on_arrays(given, output, setting)


def _bordered(x: Array, size: Shape, given: dict[str, Any]) -> Array:
    at = WindowPlacement.of(size, given["origin"], [given["mode"]] * x.ndim, given["cval"])
    inputs = (step.dtype for step in steps_of(given["formula"]) if step.function == "input")
    x, mode = x.astype(next(inputs, x.dtype), copy=False), at.modes[0]
    widths = [(n // 2 + by, (n - 1) // 2 - by) for n, by in zip(size, at.origins, strict=True)]
    if mode == "constant":
        return np.pad(x, widths, constant_values=converted(at.fill, x.dtype))
    return np.pad(x, widths, mode)


apply_formula = FormulaFilter(window_filter)
