"""A contraction as its kernel sees it: a grid of positions, each with phases, taps and channels."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from sketch.cpu.schedule.geometry import SpatialAxis, spatial_axes
from sketch.ir.graph import Contraction, DType, Sliding
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Formula, Stage
from sketch.plan.layouts import FEWEST_CHANNELS_LAST


@dataclass(frozen=True)
class ContractionShape:
    stage: Stage = field(repr=False)
    prologue: Formula = field(repr=False)
    weights: Formula = field(repr=False)
    # Always y and x, after z where there is one.
    axes: tuple[SpatialAxis, ...]
    # The stage's axes that each C coordinate counts through.
    coordinates: Mapping[str, tuple[int, ...]] = field(repr=False, hash=False)
    groups: int
    # Channels of one group. Four 8-bit inputs, a quad, count as one.
    inputs: int
    outputs: int
    # Batch item i uses set i % weight_sets.
    weight_sets: int
    # Whether channels lie fastest in the input, and in the results.
    loads_last: bool
    stores_last: bool

    @property
    def y(self) -> SpatialAxis:
        return self.axes[-2]

    @property
    def x(self) -> SpatialAxis:
        return self.axes[-1]

    @property
    def planar(self) -> bool:
        """Whether vectors run along the row, and not along output channels."""
        return self.stage.algorithm == "planar"

    @property
    def packs_planes(self) -> bool:
        """Broadcasts read any layout, so a few planes are not worth transposing."""
        few = self.inputs * self.groups < FEWEST_CHANNELS_LAST and not self.loads_last
        return self.planar or (few and not self.stage.winograd_tile)

    @property
    def dtype(self) -> DType:
        """Of the packed panel, the packed weights and the sums."""
        return self.stage.sum_dtypes[0]

    @property
    def real_inputs(self) -> int:
        return self.weights.shape[-len(self.stage.spatial) - 1]

    @cached_property
    def has_constant_weights(self) -> bool:
        return self.weights.is_constant

    @cached_property
    def checks_borders(self) -> bool:
        """Whether a transpose's weight that is not finite could meet the zeros around its input."""
        return self.x.transposed and not self.weights.is_known_finite

    @property
    def batch(self) -> int:
        return self.stage.extent(self.coordinates["outer"])

    @cached_property
    def phases(self) -> list[list[tuple[tuple[int, ...], int]]]:
        """For each output phase, its taps: the input offsets of each, and its number."""
        phases = []
        for chosen in itertools.product(*(axis.phases for axis in self.axes)):
            along = [
                [(phase.offset + i * axis.gap, tap) for i, tap in enumerate(phase.taps)]
                for axis, phase in zip(self.axes, chosen, strict=True)
            ]
            taps = []
            for parts in itertools.product(*along):
                number = 0
                for axis, (_, tap) in zip(self.axes, parts, strict=True):
                    number = number * axis.window.size + tap
                taps.append((tuple(offset for offset, _ in parts), number))
            phases.append(taps)
        return phases

    @property
    def tap_order(self) -> list[int]:
        return [number for phase in self.phases for _, number in phase]

    @property
    def tap_offsets(self) -> list[tuple[int, ...]]:
        return [offsets for phase in self.phases for offsets, _ in phase]

    @property
    def phase_starts(self) -> list[int]:
        return list(itertools.accumulate(map(len, self.phases), initial=0))

    @property
    def taps(self) -> int:
        """Vectors of weights for each input channel: Winograd has one for each point."""
        tile = self.stage.winograd_tile
        return (tile + 2) ** 2 if tile else math.prod(axis.window.size for axis in self.axes)


def contraction_shape(stage: Stage, chained: bool) -> ContractionShape:
    anchor = stage.anchors[0]
    assert isinstance(anchor, Contraction)
    channel = anchor.channel_axis
    weights = stage.weights
    for index in range(len(weights.shape) - len(anchor.axes) - 3):
        if any(load.view.axes[index].stride for load in weights.loads):
            break
        weights = _every(weights, index, 1, 1)
    *sets, groups, outputs, inputs = weights.shape[: -len(anchor.axes)]
    loads_last = channel in stage.inner
    stores_last = stage.stores[0].view.axes[channel].stride == 1

    prologue, axes = stage.prologue, list(spatial_axes(stage))
    for index, axis in enumerate(axes):
        # One tap skips what lies between its strides, so that is never packed.
        w, may_skip = axis.window, loads_last or axis.name != "x"
        if may_skip and w.size == 1 and w.pad_begin == 0 and not axis.overhangs:
            prologue = _every(prologue, w.axis, w.stride, axis.outputs)
            axes[index] = replace(axis, inputs=axis.outputs, window=Sliding(w.axis, 1))

    batch = tuple(a for a in range(len(stage.shape)) if a != channel and a not in stage.spatial)
    coordinates = {"outer": batch, **{axis.name: (axis.axis,) for axis in axes}}
    pointwise = all(a.window == Sliding(a.axis, 1) and a.inputs == a.outputs for a in axes)
    if pointwise and not chained:
        joined = loads_last and stores_last and not sets
        row = (*(batch if joined else ()), *stage.spatial)
        coordinates = {"outer": () if joined else batch, "x": row}
        axes = [SpatialAxis("x", stage.extent(row), stage.extent(row), Sliding(0, 1))]
    if len(axes) == 1:
        axes.insert(0, SpatialAxis("y", 1, 1, Sliding(0, 1)))
        coordinates = {"outer": coordinates["outer"], "y": (), "x": coordinates["x"]}
    coordinates["c"] = (channel,)
    inputs = ceil_div(inputs, 4) if stage.multiplies_bytes else inputs
    counts, lying = (groups, inputs, outputs, math.prod(sets)), (loads_last, stores_last)
    return ContractionShape(stage, prologue, weights, tuple(axes), coordinates, *counts, *lying)


def _every(formula: Formula, axis: int, stride: int, count: int) -> Formula:
    positions = range(0, count * stride, stride)
    terms = tuple(
        replace(term, view=term.view.select(axis, positions)) if isinstance(term, Access) else term
        for term in formula.terms
    )
    shape = (*formula.shape[:axis], count, *formula.shape[axis + 1 :])
    return Formula(shape, terms, formula.results)
