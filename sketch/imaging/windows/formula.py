"""A window's formula in the form that an op holds, and what the recorder is asked for to get one.

A formula is JSON text, so that it is its own key and pickles as it is. It lists steps, of which the
last is the result. Each is [function, type, operands, detail], with earlier steps as its operands.

A *plane* has a value for each element of the input and of its border. "input" is one, and so is a
scalar function of planes and numbers. Any other step has a value for each window, or is a number.
A *tap* is a place in the window's box, counted in row-major order.

    "number"                      detail is its value
    "tap"                         the plane's value at the tap `detail`
    "min", "max", "sum", "rank"   of the plane's values at several taps; detail is [taps, number]
    a name in `SCALARS`           that function of its operands

The number of a "rank" is that rank. That of a "sum" is 1 if the order of adding changes its bits.
"""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sketch.ir.graph import DType, Shape

STENCILS = ("min", "max", "sum", "rank")
_KEPT_FORMULAS = 256


class NoFormula(Exception):
    """Says why only SciPy can take a call."""


class FormulaStep(NamedTuple):
    """One step of a formula, as the docstring of this module describes it."""

    function: str
    dtype: DType
    operands: list[int]
    detail: Any


class WindowFormula(NamedTuple):
    """A formula, with the type of its result."""

    text: str
    dtype: DType
    # Whether a last bit that may differ from NumPy's goes into a comparison or a whole number.
    is_fragile: bool


class Callback(NamedTuple):
    """The user's function, with what it is given after the window."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]


class WindowForm(NamedTuple):
    """All that a formula depends on, but for the callback and the number of windows."""

    # The shape of one window as the callback gets it, and the tap of each of its elements.
    shape: Shape
    taps: tuple[int, ...]
    # The type of the bordered input, and that of the result if the callback does not decide it.
    source: DType
    output: DType | None
    # The number of axes that count the windows. With None, the callback gets one, in float64.
    batch_rank: int | None


@functools.lru_cache(_KEPT_FORMULAS)
def steps_of(text: str) -> tuple[FormulaStep, ...]:
    """Returns the steps of a formula."""
    return tuple(
        FormulaStep(name, np.dtype(dtype), *rest) for name, dtype, *rest in json.loads(text)
    )
