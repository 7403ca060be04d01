"""Estimates the cycles that a stage takes, step by step, for each width of lane."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu import machine
from sketch.cpu.algorithms import orders_float16, real_depth, row_overlap, scans
from sketch.cpu.lanes import (
    access_pattern,
    elementwise_run,
    interpolation_method,
    lone_stores,
    moved_along,
    sorted_across,
)
from sketch.cpu.machine import Target
from sketch.cpu.skinny import skinny_product
from sketch.ir.graph import (
    AlongAxes,
    Array,
    Contraction,
    DType,
    Moving,
    Resample,
    Select,
    Sliding,
    WholeArray,
)
from sketch.ir.rounding import ceil_div
from sketch.ir.sampling import in_turn
from sketch.ir.scalars import SCALARS
from sketch.ir.stages import Access, Apply, Formula, Lookup, Number, Offsets, Result, Stage, Term
from sketch.ir.view import View
from sketch.symbolic import array_of, as_float, min

# Each estimate is an array with an entry for lanes of 1, 2, 4 and 8 bytes.
_LANE_BYTES = (1, 2, 4, 8)
_KEPT_ESTIMATES = 256


def storing_cost(nbytes: int, target: Target) -> float:
    """Returns the cycles that it costs to end a kernel at a value and load that in the next."""
    is_cached = nbytes <= machine.SHARED_CACHE_BYTES
    trip = machine.NEAR_TRIP_CYCLES if is_cached else machine.FAR_TRIP_CYCLES
    return machine.KERNEL_CYCLES + trip * nbytes / target.vector_bytes


def width_index(bits: int) -> int:
    """Returns which entry of an estimate is for lanes of so many `bits`."""
    return (bits // 8).bit_length() - 1


class Site(NamedTuple):
    """The loops in which a formula is computed, as far as they bear on its cost.

    They visit `elements` positions, counting repeats. Their vectors run `along` some axes, which
    together have `length` elements. Costs come as arrays, with an entry for each width of lane.
    """

    target: Target
    lanes: int
    elements: float
    along: Sequence[int]
    length: int
    # Whether a load that lies crosswise is transposed a square at a time.
    transposes: bool = False

    @property
    def vectors(self) -> Array:
        """The number of vectors that the loops take."""
        return self.cycles(1)

    def cycles(self, each: float) -> Array:
        """Returns the cycles in all, if one vector takes `each`."""
        return _cycles(self.target.vector_bytes, self.elements, self.length, each)

    def access(self, view: View, stores: bool = False) -> Array:
        """Returns the cycles of loading, or storing, through a view."""
        pattern = access_pattern(view.runs(self.along), self.lanes, stores)
        if pattern != "scattered":
            return self.cycles(machine.ACCESS_CYCLES[pattern])
        one_by_one = _at_any_width(machine.ELEMENT_CYCLES * self.elements)
        across = [a for i, a in enumerate(view.axes) if i != self.along[-1] and a.stride == 1]
        if stores or not (self.transposes and across) or across[0].table:
            return one_by_one
        # A few channels are shuffled out of their pixels, at less cost than a square.
        spare = min(self.lanes / min(self.lanes, across[0].length), 2)
        return self.vectors * (machine.TRANSPOSE_CYCLES * spare)

    def term(self, term: Term) -> Array:
        """Returns the cycles of one term of the formula."""
        if isinstance(term, Apply):
            return self.cycles(SCALARS[term.function].cost)
        if isinstance(term, Lookup):
            pattern = access_pattern(term.view.runs(self.along), self.lanes)
            if pattern != "contiguous":
                return _at_any_width(machine.GATHER_CYCLES * self.elements)
        return self.access(term.view) if isinstance(term, Access | Offsets) else self.cycles(0)


@functools.lru_cache(_KEPT_ESTIMATES)
def _cycles(vector_bytes: int, elements: float, length: int, each: float) -> Array:
    vectors = (ceil_div(length, vector_bytes // nbytes) for nbytes in _LANE_BYTES)
    counts: Array = array_of([elements / length * count * each for count in vectors], float)
    counts.flags.writeable = False
    return counts


def _at_any_width(cycles: float) -> Array:
    return np.asarray(array_of([cycles] * len(_LANE_BYTES), float))


class Estimate:
    """The cycles of a stage, step by step.

    The steps are the terms of the prologue, those of the weights, the anchors, the terms of the
    epilogue and the stores, in that order. `cycles` has a row for each, with an entry for each
    width of lane. `widths` has the narrowest entry that each step allows, and `total` is the sum at
    the widest of them. `once` says that a line buffer saves the prologue from being repeated.
    """

    def __init__(self, stage: Stage, target: Target, once: bool = False) -> None:
        self.sites = _sites(stage, target, once)
        self._keyed = orders_float16(stage)
        # The step at which the terms of each formula start.
        self.starts: list[int] = []
        steps: list[tuple[Array, int, Sequence[int]]] = []
        anchored: list[int] = []
        for formula, site in zip(stage.formulas, self.sites, strict=True):
            if formula is stage.epilogue and stage.anchors:
                cycles = _anchor_cycles(stage, self.sites[0], site)
                steps.append((cycles, self.width_of(stage.prologue.dtypes[0]), anchored))
            start = len(steps)
            self.starts.append(start)
            for term in formula.terms:
                given = term.operands if isinstance(term, Apply | Lookup) else ()
                operands = [start + i for i in given]
                if isinstance(term, Result):
                    operands.append(start - 1)
                # A number is only as wide as what it is used with.
                width = self.width_of(term.dtype, computed=isinstance(term, Apply))
                steps.append((site.term(term), 0 if isinstance(term, Number) else width, operands))
            anchored = anchored + [start + result for result in formula.results]
        # The step that each store writes.
        self.stored = anchored[-len(stage.stores) :]
        alone = lone_stores(stage)
        for store, step in zip(stage.stores, self.stored, strict=True):
            cycles = site.access(store.view, store in alone)
            steps.append((cycles, self.width_of(store.dtype), [step]))
        self.cycles = np.array([cycles for cycles, _, _ in steps])
        self.widths = np.array([width for _, width, _ in steps])
        self.total = as_float(self.cycles[:, self.widths.max()].sum())
        self._operands = [operands for _, _, operands in steps]
        self._needs: Array | None = None

    @property
    def needs(self) -> Array:
        """A matrix whose row i marks step i and all the steps that it depends on."""
        if self._needs is None:
            self._needs = np.eye(len(self._operands), dtype=bool)
            for row, needed in zip(self._needs, self._operands, strict=True):
                for operand in needed:
                    row |= self._needs[operand]
        return self._needs

    def width_of(self, dtype: DType, computed: bool = False) -> int:
        """Returns the entry for the narrowest lanes that hold `dtype`. float16 is often widened."""
        widened = dtype.char == "e" and (computed or not self._keyed)
        return width_index(32 if widened else 8 * dtype.itemsize)

    def ahead_of(self, steps: list[int]) -> Array:
        """Returns a mask of `steps` and all the steps that they depend on."""
        return np.asarray(self.needs[steps].any(0))

    def in_lanes_of(self, bits: int) -> float:
        """Returns the cycles of the stage if its lanes were so many bits wide."""
        return as_float(self.cycles[:, width_index(bits)].sum())


def elementwise_site(stage: Stage, target: Target) -> Site:
    """Returns the site that a stage's epilogue would have as a stage of its own."""
    lanes = target.lanes(stage.lane_bits)
    along = elementwise_run(Stage(stage.epilogue, stage.stores, stage.order), lanes)[0]
    return Site(target, lanes, math.prod(stage.shape), along, stage.extent(along), transposes=True)


def main_site(stage: Stage, target: Target) -> Site:
    """Returns the site of the stage's prologue, or of its epilogue if it has no anchor."""
    return _sites(stage, target, once=True)[0]


def prologue_cost(stage: Stage, target: Target) -> float:
    """Returns the cycles for one vector of the prologue, less those of loading its results."""
    site, width = main_site(stage, target), width_index(stage.lane_bits)
    loads = [site.term(load)[width] / site.vectors[width] for load in stage.prologue.loads]
    return stage.prologue.cost + as_float(sum(loads)) - len(stage.anchors)


def _sites(stage: Stage, target: Target, once: bool) -> list[Site]:
    """Returns the sites of a stage's prologue, weights and epilogue, under its algorithm."""
    if not stage.anchors:
        return [elementwise_site(stage, target)] * 3
    lanes, anchor, inner = target.lanes(stage.lane_bits), stage.anchors[0], stage.inner

    def site(formula: Formula, along: Sequence[int], repeats: float = 1) -> Site:
        length = math.prod(formula.shape[axis] for axis in along)
        return Site(target, lanes, math.prod(formula.shape) * repeats, along, length)

    load = finish = inner if stage.extent(inner) >= lanes else (stage.spatial[-1], *inner)
    windows: Sequence[object] = () if isinstance(anchor, AlongAxes) else anchor.axes
    sliding = [axis for axis in windows if isinstance(axis, Sliding)]
    repeats, weights = machine.TILE_OVERLAP, site(stage.weights, ())
    if stage.algorithm == "reduction":
        reduced = [axis for axis in stage.order if axis in stage.spatial]
        load = inner if load == inner else (*reduced, *inner)
        finish, repeats = inner or stage.outer, 1
    elif stage.algorithm == "scan":
        load = finish = inner or stage.spatial
        repeats = 1
    elif stage.algorithm == "sort":
        finish, is_transposed = sorted_across(stage, lanes)
        load, repeats = stage.spatial if is_transposed else finish, 1
        finish = load if stage.extent(stage.spatial) > 1 else finish
    elif isinstance(anchor, Moving | WholeArray | Select):
        load = finish = stage.spatial[-1:]
        if isinstance(anchor, Moving):
            load = tuple(moved_along(stage, lanes))
        elif stage.extent(inner) >= lanes:
            load = inner
        repeats, weights = 1, site(stage.weights, load if stage.weights.results else ())
    elif isinstance(anchor, Resample):
        # A sum down the rows of input loads a row again for each output that weighs it.
        first = in_turn(anchor.axes)[0]
        is_slowest = first.axis == min(stage.spatial, key=stage.order.index)
        if is_slowest and (len(anchor.axes) > 1 or stage.extent(inner) >= lanes):
            repeats = first.taps * stage.shape[first.axis] / stage.prologue.shape[first.axis]
    elif stage.interpolates:
        method, last = interpolation_method(stage), stage.spatial[-1]
        load = finish = inner if method == "channels" else (last, *inner)
        summed = stage.spatial[:-1] if method == "separable" else stage.spatial
        taps, inputs = stage.interpolation.order + 1, stage.prologue.shape
        repeats = math.prod(taps * stage.shape[axis] / inputs[axis] for axis in summed)
        repeats /= machine.TAPS_BEHIND_COPIES if method == "gathering" else 1
        weights = site(stage.weights, (last,), 1 / stage.extent(inner))
    elif stage.algorithm == "streamed":
        product = skinny_product(stage, lanes)
        assert product
        few, many, along_depth = product
        small = site(few.formula, few.depth if along_depth else ())
        large = site(many.formula, many.depth if along_depth else many.axes)
        sides = [large, small] if many.formula is stage.prologue else [small, large]
        return [*sides, site(stage.epilogue, many.result_axes)]
    elif stage.algorithm == "ordered":
        load = finish = inner or stage.outer
        repeats = math.prod(axis.size / axis.stride for axis in sliding)
    elif stage.algorithm == "tiled":
        direct = [a for a in sliding[:-1] if not scans(a, stage.shape[a.axis])]
        repeats *= math.prod(min(a.size / a.stride, stage.shape[a.axis]) for a in direct)
        if not sliding:
            inputs = stage.prologue.shape
            repeats *= math.prod(1 + stage.shape[a] / inputs[a] for a in stage.spatial[:-1])
    elif stage.algorithm == "sliding":
        repeats = row_overlap(sliding)
        if isinstance(anchor, Contraction):
            load = finish = inner or load
            repeats = math.prod(a.size for a in sliding[:-1]) if anchor.transposed else repeats
            # Each row of results loads its weights again.
            rows = math.prod(stage.shape) / stage.extent((stage.spatial[-1], anchor.channel_axis))
            weights = site(stage.weights, (0,) if inner else (), rows)
    else:
        assert isinstance(anchor, Contraction)
        if stage.algorithm == "sparse":
            terms = math.prod(stage.shape) * real_depth(stage)
            tap = Site(target, lanes, terms, (), 1)
            return [tap, tap, site(stage.epilogue, (anchor.channel_axis,))]
        row = stage.spatial if all(a.size == 1 for a in sliding) else stage.spatial[-1:]
        channel = anchor.channel_axis
        load = load if inner else row
        finish = (channel,) if stage.stores[0].view.axes[channel].stride == 1 else row
        weights = site(stage.weights, (len(stage.weights.shape) - len(sliding) - 2,))
        # Constant weights are packed ahead of time.
        weights = weights._replace(elements=0) if stage.weights.is_constant else weights
    loads = site(stage.prologue, load, 1 if once else repeats)
    return [loads, weights, site(stage.epilogue, finish)]


def _anchor_cycles(stage: Stage, loads: Site, results: Site) -> Array:
    """Returns the cycles of the anchors themselves, given the sites on each side of them."""
    anchor, count = stage.anchors[0], len(stage.anchors)
    if isinstance(anchor, Contraction):
        products = stage.multiply_adds / loads.target.vector_bytes
        cycles: Array = array_of([products * nbytes for nbytes in _LANE_BYTES], float)
        cycles = cycles / 4 if stage.multiplies_bytes else cycles
        return np.asarray(cycles + results.vectors * machine.DRAIN_CYCLES)
    slow = {"tiled": machine.TILED_CYCLES, "ordered": machine.ORDERED_TAP_CYCLES}
    each, last = slow.get(stage.algorithm, 1), anchor.axes[-1]
    taps = last.size if stage.algorithm == "sliding" and isinstance(last, Sliding) else 0
    return np.asarray(count * (loads.vectors * each + results.vectors * taps))
