"""Windows that are taken tap by tap from global memory, and the divisors of averages."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sketch.ir.graph import Adaptive, Contraction, DType, Sliding, Window
from sketch.ir.regions import Span, reach, under
from sketch.ir.stages import Offsets, Result, Stage, Term
from sketch.ir.terms import Terms
from sketch.ir.view import Axis, View
from sketch.opencl.addressing import Position
from sketch.opencl.code import LONG_INDEX, Code, Heading, Launch
from sketch.opencl.families.items import Items, anchor_holes, around

AXIS_NAMES = "z", "y", "x"


def is_depthwise(stage: Stage) -> bool:
    anchor = stage.anchors[0]
    if not isinstance(anchor, Contraction) or stage.multiplies_bytes:
        return False
    return stage.weights.shape[1 : -len(anchor.axes)] == (1, 1) and (
        len(stage.weights.shape) == 3 + len(anchor.axes)
    )


def described_axes(code: Code, stage: Stage) -> list[dict[str, object]]:
    """For a template: each window's name and numbers."""
    anchor, axes = stage.anchors[0], []
    assert isinstance(anchor, Window | Contraction)
    windows: Sequence[Sliding | Adaptive] = anchor.axes
    for name, each in zip(AXIS_NAMES[-len(windows) :], windows, strict=True):
        inputs, outputs = stage.prologue.shape[each.axis], stage.shape[each.axis]
        if isinstance(each, Sliding):
            code.reaches(each.pad_begin, each.stride, each.dilation)
            code.reaches(reach(each, max(inputs, outputs)))
        axes.append({"name": name, "inputs": inputs, "outputs": outputs, **vars(each)})
    return axes


def tap_by_tap(stage: Stage, heading: Heading) -> list[Launch]:
    """Pools, and depthwise convolutions and their transposes. Padding costs nothing."""
    stage, code, anchor = without_divisors(stage), Code(heading), stage.anchors[0]
    assert isinstance(anchor, Window | Contraction)
    names, weight = AXIS_NAMES[-len(anchor.axes) :], None
    spatial = {name: (axis,) for name, axis in zip(names, stage.spatial, strict=True)}
    position, items = around(stage, spatial)
    if isinstance(anchor, Contraction):
        batch = [x for x in stage.order if x not in (*stage.spatial, anchor.channel_axis)]
        position = Position({"plane": batch, **spatial, "c": (anchor.channel_axis,)}, "c")
        lengths = {name: stage.extent(position.coordinates[name]) for name in items.lengths}
        taps = {f"tap_{name}": (3 + at,) for at, name in enumerate(names)}
        items = Items(lengths, "c")
        weight = code.hole("weight", stage.weights, Position({**taps, "c": (0,)}, "c"))
    most = math.prod(
        each.size if isinstance(each, Sliding) else stage.prologue.shape[each.axis]
        for each in anchor.axes
    )
    values = anchor_holes(code, stage, position, position)
    values |= {"axes": described_axes(code, stage), "items": items, "weight": weight}
    values["transposed"] = isinstance(anchor, Contraction) and anchor.transposed
    values["rounded_terms"] = most * any(
        map(drifts, (x.combine for x in stage.anchors), stage.sum_dtypes)
    )
    return [code.launch("tap_by_tap", items.size, **values)]


def drifts(combine: str, dtype: DType) -> bool:
    """Whether a long sum needs blocks. One of float16 is asked for tap by tap."""
    return combine == "sum" and dtype.kind == "f" and dtype.itemsize > 2


def without_divisors(stage: Stage) -> Stage:
    """The same stage, with each average's division in the epilogue."""
    terms, origin = Terms(), stage.anchor_ops[0] if stage.anchor_ops else None

    def divided(term: Term) -> Term | int:
        anchor = stage.anchors[term.index] if isinstance(term, Result) else None
        if not (isinstance(anchor, Window) and anchor.divisor and origin):
            return term
        count = _Counter(terms, stage, anchor).count(term.dtype)
        return terms.apply("divide", origin, terms.add(term), count)

    if not any(anchor.divisor for anchor in stage.anchors):
        return stage
    epilogue = terms.formula(stage.shape, terms.include(stage.epilogue, divided))
    anchors = tuple(replace(x, divisor=None) for x in stage.anchors if isinstance(x, Window))
    return replace(stage, epilogue=epilogue, anchors=anchors)


class _Counter:
    """Terms for the number of taps that a window is divided by."""

    def __init__(self, terms: Terms, stage: Stage, window: Window) -> None:
        self._terms, self._stage, self._window = terms, stage, window
        largest = math.prod(map(self._largest, window.axes))
        self._dtype = np.dtype("int32" if largest < LONG_INDEX else "int64")

    def count(self, dtype: DType) -> int:
        whole, varying = 1, []
        for each in self._window.axes:
            if isinstance(each, Adaptive):
                varying.append(self._adaptive(each))
            elif (cut := self._sliding(each)) is None:
                whole *= each.size
            else:
                varying.append(cut)
        if not varying:
            with np.errstate(over="ignore"):
                return self._terms.number(whole, dtype)
        varying += [self._number(whole)] * (whole > 1)
        product = functools.reduce(functools.partial(self._apply, "multiply"), varying)
        # An empty window gives 0.
        return self._apply("cast", self._apply("maximum", product, self._number(1)), dtype=dtype)

    def _largest(self, each: Sliding | Adaptive) -> int:
        inputs, outputs = self._stage.prologue.shape[each.axis], self._stage.shape[each.axis]
        if isinstance(each, Adaptive):
            return inputs * (outputs + 1)
        return reach(each, outputs) + inputs + each.pad_begin + each.pad_end + each.dilation

    def _sliding(self, each: Sliding) -> int | None:
        """None if no window is cut short."""
        is_padded = self._window.divisor == "padded"
        first = -each.pad_begin * is_padded
        end = self._stage.prologue.shape[each.axis] + each.pad_end * is_padded
        taps = under(each, Span(0, self._stage.shape[each.axis])).indices
        if first <= taps.start and taps.stop <= end:
            return None

        def taps_before(limit: int) -> int:
            distance = self._line(
                each.axis, -each.stride, limit + each.pad_begin + each.dilation - 1
            )
            count = self._divided(self._apply("maximum", distance, self._number(0)), each.dilation)
            return self._apply("minimum", count, self._number(each.size))

        return self._apply("subtract", taps_before(end), taps_before(first))

    def _adaptive(self, each: Adaptive) -> int:
        inputs, outputs = self._stage.prologue.shape[each.axis], self._stage.shape[each.axis]
        ends = (self._line(each.axis, inputs, more) for more in (inputs + outputs - 1, 0))
        return self._apply("subtract", *(self._divided(end, outputs) for end in ends))

    def _line(self, axis: int, slope: int, start: int) -> int:
        axes = (Axis(n, slope * (at == axis and n > 1)) for at, n in enumerate(self._stage.shape))
        return self._terms.add(Offsets(View(tuple(axes), start), self._dtype))

    def _divided(self, term: int, by: int) -> int:
        return term if by == 1 else self._apply("truncate_divide", term, self._number(by))

    def _number(self, value: int) -> int:
        return self._terms.number(value, self._dtype)

    def _apply(self, function: str, *operands: int, dtype: DType | None = None) -> int:
        return self._terms.apply(function, self._stage.anchor_ops[0], *operands, dtype=dtype)
