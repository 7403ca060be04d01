"""Pools and depthwise convolutions as passes: the prologue with its padding, then the windows."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from sketch.ir.graph import COMBINING, Contraction, Sliding, Window
from sketch.ir.index import Index
from sketch.ir.regions import reach
from sketch.ir.stages import Access, Result, Stage, Term
from sketch.ir.terms import Terms, intermediate
from sketch.ir.view import Axis, View
from sketch.opencl.families.windows import drifts, is_depthwise, without_divisors
from sketch.opencl.formulas import Shifted, with_view
from sketch.opencl.tiles.passes import (
    UNROLLED_TAPS,
    Loop,
    Margin,
    Pass,
    tap_of,
    with_broadcasts_in_tiles,
    with_shifts_in_tiles,
)
from sketch.plan.channels import MOST_CHANNELS
from sketch.plan.simplify import identity

# A larger window is taken one axis at a time.
_WHOLE_WINDOW = 9
# A tile holds the padding, and what lies between taps. It may be this many times the real work.
_MOST_WASTE = 4


def passes_of_stage(stage: Stage) -> list[Pass]:
    """Empty where tiles would save nothing."""
    if not stage.anchors:
        place = (0,) * len(stage.shape)
        whole = Pass(stage.epilogue, stage.stores, place, stage.order, stage.after, stage=stage)
        passes = with_shifts_in_tiles(whole)
        return passes if passes[1:] else []
    if not suits_tiles(stage):
        return []
    first, *others, last = _Windows(stage, _windows_of(stage)).passes()
    is_pool = isinstance(stage.anchors[0], Window)
    finishing = with_broadcasts_in_tiles(last) if is_pool else [last]
    return [*with_broadcasts_in_tiles(first), *others, *finishing]


def _windows_of(stage: Stage) -> list[Sliding]:
    """Of a pool, or of a small depthwise convolution."""
    match stage.anchors[0]:
        case Window(axes=axes):
            return [each for each in axes if isinstance(each, Sliding)]
        case Contraction(axes=windows, transposed=False) if is_depthwise(stage):
            return list(windows) * (math.prod(each.size for each in windows) <= UNROLLED_TAPS)
    return []


def suits_tiles(stage: Stage) -> bool:
    """Of a stage with an anchor."""
    if not (windows := _windows_of(stage)):
        return False
    held = met = 1
    for each in windows:
        inputs, outputs = stage.prologue.shape[each.axis], stage.shape[each.axis]
        held *= reach(each, outputs)
        met *= min(max(inputs, outputs), outputs * each.size)
    overlaps = any(each.span > each.stride and stage.shape[each.axis] > 1 for each in windows)
    # Along a row, a tile is also what turns strided taps into whole vectors.
    is_along_rows = stage.extent(stage.inner) <= MOST_CHANNELS
    return held <= _MOST_WASTE * met and (overlaps or is_along_rows)


class _Windows:
    def __init__(self, stage: Stage, windows: Sequence[Sliding]) -> None:
        self._whole, self._stage, self._windows = stage, without_divisors(stage), windows
        self._rank = len(stage.shape)

    def passes(self) -> list[Pass]:
        stage, passes = self._stage, [self._padded()]
        *earlier, last = self._turns()
        for windows in earlier:
            terms, sources = Terms(), passes[-1].stores
            shape = list(sources[0].view.shape)
            for each in windows:
                shape[each.axis] = stage.shape[each.axis]
            totals, loops = self._totals(terms, sources, windows, tuple(shape))
            stores = tuple(intermediate(tuple(shape), x.dtype, stage.order) for x in sources)
            formula = terms.formula(tuple(shape), totals)
            passes.append(self._pass(Pass(formula, stores, (), (), stage.anchor_ops, loops=loops)))
        return [*passes, self._finishing(passes[0], passes[-1].stores, last)]

    def _pass(self, made: Pass) -> Pass:
        place = made.place or (0,) * self._rank
        return replace(made, place=place, order=self._stage.order, stage=self._whole)

    def _turns(self) -> list[Sequence[Sliding]]:
        """The axes that each pass takes, from the slowest in memory."""
        stage, windows = self._stage, self._windows
        pairs = zip(stage.anchors, stage.sum_dtypes, strict=True)
        is_ordered = any(x.combine == "sum" and not drifts("sum", dtype) for x, dtype in pairs)
        *slower, fastest = sorted(windows, key=lambda each: stage.order.index(each.axis))
        strides_row = fastest.stride > 1 and stage.extent(stage.inner) <= MOST_CHANNELS
        is_small = math.prod(each.size for each in windows) <= _WHOLE_WINDOW
        if (
            is_ordered
            or isinstance(stage.anchors[0], Contraction)
            or (is_small and not strides_row)
        ):
            return [windows]
        is_small = math.prod(each.size for each in slower) <= _WHOLE_WINDOW
        turns = [slower] if is_small else [[each] for each in slower]
        if math.prod(each.size for each in slower) == 1:
            return [windows]
        return [*turns, [fastest]]

    def _padded(self) -> Pass:
        stage, margins = self._stage, []
        shape, place = list(stage.prologue.shape), [0] * self._rank
        pairs = zip(stage.anchors, stage.sum_dtypes, strict=True)
        fills = tuple(identity(anchor.combine, dtype) for anchor, dtype in pairs)
        for each in self._windows:
            axis, begin = each.axis, max(0, each.pad_begin)
            end = max(0, reach(each, stage.shape[axis]) - each.pad_begin - shape[axis])
            shape[axis], place[axis] = begin + shape[axis] + end, begin
            margins += [Margin(axis, begin, end, "constant", fills)] * bool(begin or end)
        stores = tuple(intermediate(tuple(shape), x, stage.order) for x in stage.sum_dtypes)
        return self._pass(
            Pass(stage.prologue, stores, tuple(place), (), stage.before, tuple(margins))
        )

    def _finishing(
        self, first: Pass, sources: Sequence[Access], windows: Sequence[Sliding]
    ) -> Pass:
        stage, terms = self._stage, Terms()
        totals, loops = self._totals(terms, sources, windows, stage.shape)
        # What the epilogue loads may be in the first tile already, as in x - pool(x).
        results = (first.formula.terms[at] for at in first.formula.results)
        held = {x: tile for x, tile in zip(results, first.stores, strict=True) if type(x) is Access}
        if any(each.stride > 1 for each in self._windows):
            held = {}

        def stand_in(term: Term) -> Term | int:
            if isinstance(term, Result):
                return totals[term.index]
            return (
                Shifted.of(held[term], first.place)
                if type(term) is Access and term in held
                else term
            )

        formula = terms.formula(stage.shape, terms.include(stage.epilogue, stand_in))
        origins = stage.anchor_ops + stage.after
        return self._pass(Pass(formula, stage.stores, (), (), origins, loops=loops))

    def _totals(
        self,
        terms: Terms,
        sources: Sequence[Access],
        windows: Sequence[Sliding],
        shape: tuple[int, ...],
    ) -> tuple[list[int], tuple[Loop, ...]]:
        stage, totals, loops = self._stage, [], list[Loop]()
        size, origin = tuple(each.size for each in windows), stage.anchor_ops[0]

        def tap(source: Access, at: Sequence[Index]) -> Shifted:
            shift: list[Index] = [0] * self._rank
            steps = [1] * self._rank
            for each, place in zip(windows, at, strict=True):
                shift[each.axis] = place * each.dilation + max(0, -each.pad_begin)
                steps[each.axis] = each.stride
            return Shifted.of(source, shift, steps)

        for anchor, source in zip(stage.anchors, sources, strict=True):
            if math.prod(size) > UNROLLED_TAPS:
                each = Terms()
                formula = each.formula(shape, [each.add(tap(source, tap_of(size)))])
                totals.append(terms.add(Result(len(loops), source.dtype)))
                loops.append(Loop(anchor.combine, formula, math.prod(size)))
                continue
            taps = list(itertools.product(*map(range, size)))
            total = terms.number(0, source.dtype) if anchor.combine == "sum" else None
            for at in taps:
                value = terms.add(tap(source, at))
                if total is None:
                    total = value
                elif isinstance(anchor, Contraction):
                    of_tap = functools.partial(self._weights_view, anchor, at)
                    (weight,) = terms.include(
                        stage.weights, functools.partial(with_view, change=of_tap)
                    )
                    total = terms.apply("multiply_add", origin, weight, value, total)
                else:
                    total = terms.apply(COMBINING[anchor.combine], origin, total, value)
            assert total is not None
            totals.append(total)
        return totals, tuple(loops)

    def _weights_view(self, anchor: Contraction, tap: Sequence[int], view: View) -> View:
        """Of one tap's weights, at each position of the result."""
        for axis, at in enumerate(tap, 3):
            view = view.select(axis, range(at, at + 1))
        axes = [Axis(length, 0) for length in self._stage.shape]
        axes[anchor.channel_axis] = view.axes[0]
        return View(tuple(axes), view.offset)
