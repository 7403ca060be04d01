"""Makes passes of a stage: a pool, a small depthwise convolution, or shifted slices of an array.

A window's first pass computes the prologue once for each element, and pads it. The passes after
that combine the taps, and the last of them computes the epilogue too.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sketch.ir.graph import COMBINING, Contraction, Sliding, Window, identity
from sketch.ir.index import Index
from sketch.ir.regions import reach
from sketch.ir.stages import Access, Result, Stage, Term
from sketch.ir.terms import Terms, intermediate, loading
from sketch.ir.view import Axis, View
from sketch.opencl.divisors import without_divisors
from sketch.opencl.families.windows import is_depthwise, sums_in_blocks
from sketch.opencl.formulas import Shifted, with_view
from sketch.opencl.tiles.passes import (
    UNROLLED_TAPS,
    Margin,
    TapLoop,
    TilePass,
    tap_of,
    with_broadcasts_in_tiles,
    with_shifts_in_tiles,
)
from sketch.plan.channels import MOST_CHANNELS

# A larger window is taken one axis at a time.
_WHOLE_WINDOW = 9
# A tile holds the padding, and what lies between taps. It may be this many times the real work.
_MOST_WASTE = 4


def passes_of_stage(stage: Stage) -> list[TilePass]:
    """Returns the passes that compute a stage, or none where tiles would save nothing."""
    if not stage.anchors:
        place = (0,) * len(stage.shape)
        whole = TilePass(stage.epilogue, stage.stores, place, stage.order, stage.after, stage=stage)
        passes = with_shifts_in_tiles(whole)
        return passes if len(passes) > 1 else []
    if not suits_tiles(stage):
        return []
    first, *others, last = _WindowPasses(stage, _windows_of(stage)).passes()
    is_pool = isinstance(stage.anchors[0], Window)
    finishing = with_broadcasts_in_tiles(last) if is_pool else [last]
    return [*with_broadcasts_in_tiles(first), *others, *finishing]


def _windows_of(stage: Stage) -> list[Sliding]:
    """Returns the sliding axes of a pool or a small depthwise convolution, and else none."""
    match stage.anchors[0]:
        case Window(axes=axes):
            return [each for each in axes if isinstance(each, Sliding)]
        case Contraction(axes=windows, transposed=False) if is_depthwise(stage):
            return list(windows) if _taps(windows) <= UNROLLED_TAPS else []
    return []


def _taps(windows: Sequence[Sliding]) -> int:
    return math.prod(each.size for each in windows)


def suits_tiles(stage: Stage) -> bool:
    """Returns whether a stage that has an anchor is better computed through tiles."""
    if not (windows := _windows_of(stage)):
        return False
    held = met = 1
    for each in windows:
        inputs, outputs = stage.prologue.shape[each.axis], stage.shape[each.axis]
        held *= reach(each, outputs)
        met *= min(max(inputs, outputs), outputs * each.size)
    overlaps = any(each.span > each.stride and stage.shape[each.axis] > 1 for each in windows)
    # Along a row, a tile is also what lets strided taps be read as whole vectors.
    is_along_rows = stage.extent(stage.inner) <= MOST_CHANNELS
    return held <= _MOST_WASTE * met and (overlaps or is_along_rows)


class _WindowPasses:
    """Builds the passes of a stage whose anchors slide along `windows`."""

    def __init__(self, stage: Stage, windows: Sequence[Sliding]) -> None:
        self._stage, self._windows, self._rank = without_divisors(stage), windows, len(stage.shape)
        self._pass = partial(TilePass, place=(0,) * self._rank, order=stage.order, stage=stage)

    def passes(self) -> list[TilePass]:
        stage, passes = self._stage, [self._padded()]
        *earlier, last = self._axes_by_pass()
        for windows in earlier:
            terms, sources = Terms(), passes[-1].stores
            shape = list(sources[0].view.shape)
            for each in windows:
                shape[each.axis] = stage.shape[each.axis]
            totals, loops = self._totals(terms, sources, windows, tuple(shape))
            stores = tuple(intermediate(tuple(shape), x.dtype, stage.order) for x in sources)
            formula = terms.formula(tuple(shape), totals)
            passes.append(self._pass(formula, stores, origins=stage.anchor_ops, loops=loops))
        return [*passes, self._finishing(passes[0], passes[-1].stores, last)]

    def _axes_by_pass(self) -> list[Sequence[Sliding]]:
        """Returns the axes that each pass combines taps along, from the slowest in memory."""
        stage, windows = self._stage, self._windows
        pairs = zip(stage.anchors, stage.sum_dtypes, strict=True)
        is_ordered = any(x.combine == "sum" and not sums_in_blocks("sum", to) for x, to in pairs)
        *slower, fastest = sorted(windows, key=lambda each: stage.order.index(each.axis))
        strides_row = fastest.stride > 1 and stage.extent(stage.inner) <= MOST_CHANNELS
        is_small = _taps(windows) <= _WHOLE_WINDOW and not strides_row
        is_pool = isinstance(stage.anchors[0], Window)
        if is_ordered or is_small or not is_pool or _taps(slower) == 1:
            return [windows]
        if _taps(slower) <= _WHOLE_WINDOW:
            return [slower, [fastest]]
        return [[each] for each in (*slower, fastest)]

    def _padded(self) -> TilePass:
        """Returns the pass that stores the prologue, padded with what leaves a total as it is."""
        stage, margins = self._stage, []
        shape, place = list(stage.prologue.shape), [0] * self._rank
        pairs = zip(stage.anchors, stage.sum_dtypes, strict=True)
        fills = tuple(identity(anchor.combine, dtype) for anchor, dtype in pairs)
        for each in self._windows:
            axis, begin = each.axis, max(0, each.pad_begin)
            end = max(0, reach(each, stage.shape[axis]) - each.pad_begin - shape[axis])
            shape[axis], place[axis] = begin + shape[axis] + end, begin
            if begin or end:
                margins.append(Margin(axis, begin, end, "constant", fills))
        stores = tuple(intermediate(tuple(shape), x, stage.order) for x in stage.sum_dtypes)
        first = self._pass(stage.prologue, stores, place=tuple(place), origins=stage.before)
        return replace(first, margins=tuple(margins))

    def _finishing(
        self, first: TilePass, sources: Sequence[Access], windows: Sequence[Sliding]
    ) -> TilePass:
        """Returns the last pass, which combines the taps along `windows` and does the epilogue."""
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
            if type(term) is Access and term in held:
                return Shifted.of(held[term], first.place)
            return term

        formula = terms.formula(stage.shape, terms.include(stage.epilogue, stand_in))
        return self._pass(
            formula, stage.stores, origins=stage.anchor_ops + stage.after, loops=loops
        )

    def _totals(
        self,
        terms: Terms,
        sources: Sequence[Access],
        windows: Sequence[Sliding],
        shape: tuple[int, ...],
    ) -> tuple[list[int], tuple[TapLoop, ...]]:
        """Adds each anchor's total along `windows` to `terms`.

        Returns the positions of those terms, and the loops that large windows need.
        """
        stage, totals, loops = self._stage, [], list[TapLoop]()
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
                formula = loading([tap(source, tap_of(size))], shape)
                totals.append(terms.add(Result(len(loops), source.dtype)))
                loops.append(TapLoop(anchor.combine, formula, math.prod(size)))
                continue
            total = terms.number(0, source.dtype) if anchor.combine == "sum" else None
            for at in itertools.product(*map(range, size)):
                value = terms.add(tap(source, at))
                if total is None:
                    total = value
                elif isinstance(anchor, Contraction):
                    weight = self._weight(terms, anchor, at)
                    total = terms.apply("multiply_add", origin, weight, value, total)
                else:
                    total = terms.apply(COMBINING[anchor.combine], origin, total, value)
            assert total is not None
            totals.append(total)
        return totals, tuple(loops)

    def _weight(self, terms: Terms, anchor: Contraction, tap: Sequence[int]) -> int:
        """Adds the terms for one tap's weight at each position of the result, and returns it."""

        def of_tap(view: View) -> View:
            for axis, at in enumerate(tap, 3):
                view = view.select(axis, range(at, at + 1))
            axes = [Axis(length, 0) for length in self._stage.shape]
            axes[anchor.channel_axis] = view.axes[0]
            return View(tuple(axes), view.offset)

        return terms.include(self._stage.weights, lambda term: with_view(term, of_tap))[0]
