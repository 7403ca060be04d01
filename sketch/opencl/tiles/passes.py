"""The passes that a kernel of tiles is made of, and rewrites that give reused values a tile.

A pass is described over whole arrays. Which of its buffers become tiles in local memory, and which
part of them a work-group computes, is decided later, in `layout`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from sketch.ir.graph import Array, Border, Combine, Origin, Shape
from sketch.ir.index import Expression, Index, unravel, variable
from sketch.ir.stages import Access, Apply, Buffer, Formula, Stage, Term
from sketch.ir.terms import intermediate, loading
from sketch.ir.view import Axis, Order, View
from sketch.opencl.formulas import Shifted
from sketch.plan.channels import MOST_CHANNELS

# More taps than this are looped over.
UNROLLED_TAPS = 49
# Loads share a tile only if they are no farther apart than this on any axis.
_FARTHEST_SHIFT = 32
# A pass with more broadcast operands than this gives none of them a tile.
_MOST_BROADCASTS = 4


class Margin(NamedTuple):
    """The border that a pass stores around its result on one axis, `begin` and `end` wide.

    A constant one has a fill for each of the pass's stores.
    """

    axis: int
    begin: int
    end: int
    mode: Border
    fills: tuple[np.generic, ...] = ()


class TapLoop(NamedTuple):
    """A sum, extreme or rank over more taps than are written out.

    `formula` gives one tap's value. Its shifts depend on the variable `tap`: see `tap_of`.
    """

    combine: Combine | Literal["rank"]
    formula: Formula
    taps: int
    # The values that `tap` takes, where they are not 0, 1, 2 and so on.
    listed: Array | None = None
    rank: int = 0
    # Whether the taps must be added one after another, and not in blocks.
    in_order: bool = False


@dataclass(frozen=True, eq=False)
class TilePass:
    """One sweep of a formula, whose result at position p is stored at p + `place`.

    A term `Result(i)` of the formula is the result of `loops[i]`.
    """

    formula: Formula
    stores: tuple[Access, ...]
    place: tuple[int, ...]
    # The order of the axes in memory.
    order: Order
    origins: tuple[Origin, ...]
    # The outermost first, and at most one an axis.
    margins: tuple[Margin, ...] = ()
    loops: tuple[TapLoop, ...] = ()
    # The stage that it is part of, if any.
    stage: Stage | None = field(default=None, repr=False)

    @property
    def loads(self) -> list[Access]:
        return [*self.formula.loads, *(x for loop in self.loops for x in loop.formula.loads)]

    @property
    def multiply_adds(self) -> int:
        steps = (term.function for term in self.formula.terms if isinstance(term, Apply))
        each = sum(function == "multiply_add" for function in steps)
        each += sum(x.taps for x in self.loops if x.combine == "sum" and len(x.formula.loads) > 1)
        return each * math.prod(self.formula.shape)

    def with_terms(self, other: Callable[[Term], Term]) -> "TilePass":
        """Returns the pass with each term replaced, in its loops too."""
        loops = tuple(x._replace(formula=x.formula.with_terms(other)) for x in self.loops)
        return replace(self, formula=self.formula.with_terms(other), loops=loops)

    def with_buffers(self, moved: Mapping[Buffer, Buffer]) -> "TilePass":
        """Returns the pass with its loads and stores pointed at the buffers that `moved` gives."""
        loops = tuple(x._replace(formula=x.formula.with_buffers(moved)) for x in self.loops)
        stores = tuple(store.with_buffers(moved) for store in self.stores)
        return replace(self, formula=self.formula.with_buffers(moved), stores=stores, loops=loops)


def copying(load: Access, store: Access, order: Order, stage: Stage | None = None) -> TilePass:
    """Returns a pass that only copies."""
    shape = load.view.shape
    return TilePass(loading([load], shape), (store,), (0,) * len(shape), order, (), stage=stage)


def tap_of(size: Shape) -> list[Index]:
    """Returns the position of a loop's `tap`, which counts through a box of `size`."""
    return unravel(variable("tap", 0, math.prod(size) - 1), size)


def phases_of(passes: Sequence[TilePass]) -> tuple[tuple[TilePass, ...], ...]:
    """Returns the passes in runs that do not read each other, and so need no barrier."""
    phases: list[list[TilePass]] = [[]]
    for each in passes:
        written = {store.buffer for earlier in phases[-1] for store in earlier.stores}
        if any(load.buffer in written for load in each.loads):
            phases.append([])
        phases[-1].append(each)
    return tuple(map(tuple, phases))


def with_borders_apart(
    passes: Sequence[TilePass],
) -> tuple[list[TilePass], Callable[[Sequence[TilePass]], list[TilePass]]]:
    """Splits each pass that both takes taps and has margins, so that a kernel can end between.

    Returns the new passes, and a function that rejoins the halves that are both among some of them.
    """
    apart: list[TilePass] = []
    # For each first half: its second half, and the whole.
    halves: dict[TilePass, tuple[TilePass, TilePass]] = {}
    for phase in phases_of(passes):
        borders = []
        for each in phase:
            shape, zero = each.formula.shape, (0,) * len(each.place)
            if each.margins and any(isinstance(load, Shifted) for load in each.loads):
                values = tuple(intermediate(shape, x.dtype, each.order) for x in each.stores)
                apart.append(replace(each, stores=values, place=zero, margins=()))
                borders.append(replace(each, formula=loading(values, shape), loops=(), origins=()))
                halves[apart[-1]] = borders[-1], each
            else:
                apart.append(each)
        apart += borders

    def joined(some: Sequence[TilePass]) -> list[TilePass]:
        whole = {x: halves[x] for x in some if x in halves and halves[x][0] in some}
        seconds = {second for second, _ in whole.values()}
        return [whole[x][1] if x in whole else x for x in some if x not in seconds]

    return apart, joined


def with_shifts_in_tiles(reader: TilePass) -> list[TilePass]:
    """Gives loads that are shifts of each other, such as `x[1:]` and `x[:-1]`, one tile to share.

    Returns the passes that fill such tiles, and then `reader`.
    """
    alike: dict[object, list[Access]] = defaultdict(list)
    for load in _plain_loads(reader):
        alike[load.buffer, load.view.axes].append(load)
    tiled: dict[Term, Shifted] = {}
    passes = []
    for first, *others in alike.values():
        found = ((x, _shift(first.view, x.view.offset - first.view.offset)) for x in others)
        shifts = {first: (0,) * len(first.view.axes)} | {x: at for x, at in found if at}
        low, high = (list(map(end, zip(*shifts.values(), strict=True))) for end in (min, max))
        ends = zip(first.view.axes, low, high, strict=True)
        axes = [axis._replace(length=axis.length + last - least) for axis, least, last in ends]
        start = first.view.offset + sum(a.stride * at for a, at in zip(axes, low, strict=True))
        whole = View(tuple(axes), start)
        if len(shifts) > 1 and whole.lies_within(first.buffer.size):
            passes.append(_filling(replace(first, view=whole), reader))
            for load, at in shifts.items():
                tiled[load] = Shifted.of(passes[-1].stores[0], list(map(int.__sub__, at, low)))
    return [*passes, _reading(reader, tiled)]


def with_broadcasts_in_tiles(reader: TilePass) -> list[TilePass]:
    """Gives a tile to an operand that many positions share, such as a scale for each channel.

    Returns the passes that fill such tiles, and then `reader`.
    """
    shape, tiled, passes = reader.formula.shape, dict[Term, Shifted](), []
    shared = [x for x in _plain_loads(reader) if 8 * x.view.distinct <= math.prod(shape)]
    row = _short_pixels(shape, reader.order)
    for load in shared if len(shared) <= _MOST_BROADCASTS else ():
        steps = [int(bool(axis.stride) or at in row) for at, axis in enumerate(load.view.axes)]
        if not all(step or length == 1 for step, length in zip(steps, shape, strict=True)):
            axes = (
                a if step else Axis(1, 0) for a, step in zip(load.view.axes, steps, strict=True)
            )
            passes.append(_filling(replace(load, view=View(tuple(axes), load.view.offset)), reader))
            tiled[load] = Shifted.of(passes[-1].stores[0], [0] * len(shape), steps)
    return [*passes, _reading(reader, tiled)]


def with_earlier_results_in_tiles(passes: Sequence[TilePass]) -> list[TilePass]:
    """Returns `passes` after new ones that load into tiles what they read at several shifts."""
    own = {store.buffer for each in passes for store in each.stores}
    shifts: dict[Access, set[tuple[Index, ...]]] = defaultdict(set)
    for load in (x for each in passes for x in each.loads if isinstance(x, Shifted)):
        if load.buffer not in own and all(load.steps):
            shifts[Access(load.buffer, load.view, load.dtype)].add(load.shift)
    fillings = {
        array.buffer: _filling(array, passes[0])
        for array, (first, *others) in shifts.items()
        if others or any(isinstance(at, Expression) for at in first)
    }

    def tiled(term: Term) -> Term:
        if isinstance(term, Shifted) and term.buffer in fillings:
            return Shifted.of(fillings[term.buffer].stores[0], term.shift, term.steps)
        return term

    return [*fillings.values(), *(each.with_terms(tiled) if fillings else each for each in passes)]


def _plain_loads(reader: TilePass) -> Iterator[Access]:
    """Yields the loads that could be served from a tile."""
    # A tile cannot hold what a wrapped border reads.
    if all(margin.mode != "wrap" for margin in reader.margins):
        for load in reader.formula.loads:
            if type(load) is Access and not any(axis.table for axis in load.view.axes):
                yield load


def _short_pixels(shape: Shape, order: Order) -> Sequence[int]:
    """Returns the axes of a row of pixels with a few channels, or none in any other layout."""
    moving = [axis for axis in order if shape[axis] > 1]
    count = sum(math.prod(shape[x] for x in moving[-n:]) <= MOST_CHANNELS for n in (1, 2))
    return moving[-count - 1 :] if count else ()


def _shift(view: View, distance: int) -> tuple[int, ...] | None:
    """Returns the small shift on each axis that moves `view` by `distance`, if there is one."""
    shift = [0] * len(view.axes)
    for at in view.order:
        if stride := view.axes[at].stride:
            shift[at] = round(distance / stride)
            distance -= shift[at] * stride
    pairs = zip(shift, view.axes, strict=True)
    is_near = all(abs(by) <= min(_FARTHEST_SHIFT, axis.length // 4) for by, axis in pairs)
    return tuple(shift) if is_near and not distance else None


def _filling(load: Access, reader: TilePass) -> TilePass:
    """Returns a pass that copies `load` into a new buffer, for `reader` to read as a tile."""
    tile = intermediate(load.view.shape, load.dtype, reader.order)
    return copying(load, tile, reader.order, reader.stage)


def _reading(reader: TilePass, tiled: Mapping[Term, Shifted]) -> TilePass:
    return reader.with_terms(lambda term: tiled.get(term, term)) if tiled else reader
