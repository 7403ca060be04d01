"""Moves an average pool's division out of its anchor and into its epilogue.

The kernels for windows then only have to sum. A window that overhangs an end of its axis is divided
by fewer taps, so the divisor is in general a function of the position.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sketch.ir.graph import Adaptive, DType, Window
from sketch.ir.regions import Span, under
from sketch.ir.stages import Number, Offsets, Result, Stage, Term
from sketch.ir.terms import Terms
from sketch.ir.view import Axis, View


class TapCount(NamedTuple):
    """A call to a function of runtime/opencl/windows.h that counts a window's taps on one axis."""

    function: str
    # Its first argument, which depends on the position, and then the others.
    first: Offsets
    numbers: tuple[int, ...]


@dataclass(unsafe_hash=True, slots=True)
class Divisor(Offsets):
    """The product of `counts` and `factor`, as a float.

    Like any `Offsets`, it depends only on the position. Its own `view` just gives the shape.
    """

    counts: tuple[TapCount, ...]
    # The taps on the axes where no window is cut short.
    factor: int
    # An upper bound on the product, and on what is computed on the way to it.
    largest: int


def without_divisors(stage: Stage) -> Stage:
    """Returns the same stage with each average as a sum, which the epilogue then divides."""
    if not any(anchor.divisor for anchor in stage.anchors):
        return stage
    terms, windows = Terms(), [x for x in stage.anchors if isinstance(x, Window)]

    def divided(term: Term) -> Term | int:
        if not (isinstance(term, Result) and windows[term.index].divisor):
            return term
        divisor = terms.add(_divisor(stage, windows[term.index], term.dtype))
        return terms.apply("divide", stage.anchor_ops[0], terms.add(term), divisor)

    epilogue = terms.formula(stage.shape, terms.include(stage.epilogue, divided))
    sums = tuple(replace(window, divisor=None) for window in windows)
    return replace(stage, epilogue=epilogue, anchors=sums)


def _divisor(stage: Stage, window: Window, dtype: DType) -> Divisor | Number:
    """Returns the term for a window's number of taps, which is a plain number if none is cut."""
    counts, factor, most_taps, largest = [], 1, 1, 0
    for each in window.axes:
        inputs, outputs = stage.prologue.shape[each.axis], stage.shape[each.axis]
        if isinstance(each, Adaptive):
            position = _ramp(stage, each.axis, 0, 1)
            counts.append(TapCount("count_adaptive_taps", position, (inputs, outputs)))
            most_taps, largest = most_taps * inputs, max(largest, inputs * (outputs + 1))
            continue
        # Padding that counts is taken as a part of the axis.
        begin, end = (each.pad_begin, each.pad_end) if window.divisor == "padded" else (0, 0)
        taps = under(each, Span(0, outputs)).indices
        if -begin <= taps.start and taps.stop <= inputs + end:
            factor *= each.size
        else:
            start = _ramp(stage, each.axis, begin - each.pad_begin, each.stride)
            numbers = each.size, each.dilation, begin + inputs + end
            counts.append(TapCount("count_taps", start, numbers))
        most_taps *= min(each.size, begin + inputs + end)
    if counts:
        view = View.dense(stage.shape)
        return Divisor(view, dtype, tuple(counts), factor, max(largest, most_taps))
    with np.errstate(over="ignore"):
        return Number(dtype.type(factor))


def _ramp(stage: Stage, axis: int, start: int, step: int) -> Offsets:
    """Returns the term whose value at position p of the result is `start + step * p[axis]`."""
    axes = [Axis(length, 0) for length in stage.shape]
    if stage.shape[axis] > 1:
        axes[axis] = Axis(stage.shape[axis], step)
    return Offsets(View(tuple(axes), start), np.dtype("int64"))
