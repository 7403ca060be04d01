"""Restates a contraction as its kernel sees it: a grid, with phases, taps and channels."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from sketch.cpu.schedule.geometry import SpatialAxis, spatial_axes
from sketch.ir.graph import Contraction, DType, Sliding
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Access, Formula, Stage
from sketch.ops.builder import replaced
from sketch.plan.layouts import FEWEST_CHANNELS_LAST
from sketch.symbolic import estimate, range_of


@dataclass(frozen=True)
class ContractionShape:
    """The lengths and layouts of a contraction, before any choice of tiles or panels."""

    stage: Stage = field(repr=False)
    # The stage's formulas, less the positions that no tap meets and the weights that repeat.
    prologue: Formula = field(repr=False)
    weights: Formula = field(repr=False)
    # Always y and x, after z where there is one.
    axes: tuple[SpatialAxis, ...]
    # The stage's axes that each C coordinate counts through.
    coordinates: Mapping[str, tuple[int, ...]] = field(repr=False, hash=False)
    groups: int
    # The input and the output channels of one group. Four 8-bit inputs, a quad, count as one.
    inputs: int
    outputs: int
    # Batch item i uses set i % weight_sets.
    weight_sets: int
    # Whether channels lie fastest in the input, and in the results.
    loads_last: bool
    stores_last: bool
    # The int32 of four bytes that stands for padding, in a contraction of bytes.
    fill: int = field(repr=False)

    def estimated(self) -> "ContractionShape":
        """Returns the shape with estimates for its lengths, but for those that its stage holds."""
        axes = (
            replace(x, inputs=estimate(x.inputs), outputs=estimate(x.outputs)) for x in self.axes
        )
        inputs, outputs = estimate(self.inputs), estimate(self.outputs)
        return replace(self, axes=tuple(axes), inputs=inputs, outputs=outputs)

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
        """Whether a panel holds a plane for each channel, and not the channels of a pixel together.

        Register tiles can broadcast from any layout, so a few planes are not worth transposing.
        """
        few = self.inputs * self.groups < FEWEST_CHANNELS_LAST and not self.loads_last
        return self.planar or (few and not self.stage.winograd_tile)

    @property
    def tile_drains(self) -> bool:
        """Whether each register tile is drained at once. If not, sums wait for their panel."""
        return self.stores_last and self.stage.algorithm == "direct"

    @property
    def dtype(self) -> DType:
        """The type of the packed panel, the packed weights and the sums."""
        return self.stage.sum_dtypes[0]

    @property
    def real_inputs(self) -> int:
        """The input channels of one group, with each byte of a quad counted."""
        return self.weights.shape[-len(self.stage.spatial) - 1]

    @cached_property
    def has_constant_weights(self) -> bool:
        return self.weights.is_constant

    @cached_property
    def checks_borders(self) -> bool:
        """Whether a transposed convolution could multiply its padding by a NaN or an infinity."""
        return self.x.transposed and not self.weights.is_known_finite

    @property
    def batch(self) -> int:
        return self.stage.extent(self.coordinates["outer"])

    @cached_property
    def phases(self) -> list[list[tuple[tuple[int, ...], int]]]:
        """The taps of each output phase, as pairs of their input offsets and their number."""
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
        """The numbers of the taps in the order of the packed weights, which is phase by phase."""
        return [number for phase in self.phases for _, number in phase]

    @property
    def tap_offsets(self) -> list[tuple[int, ...]]:
        return [offsets for phase in self.phases for offsets, _ in phase]

    @property
    def phase_starts(self) -> list[int]:
        """Where each phase starts in `tap_order`, and where the last one ends."""
        return list(itertools.accumulate(map(len, self.phases), initial=0))

    @property
    def taps(self) -> int:
        """The packed weights for a pair of channels: one for each tap, or each Winograd point."""
        tile = self.stage.winograd_tile
        return (tile + 2) ** 2 if tile else math.prod(axis.window.size for axis in self.axes)


def contraction_shape(stage: Stage, chained: bool) -> ContractionShape:
    """Returns the shape of a stage's contraction.

    Unless the stage is `chained` to others by its rows, a pointwise one is taken as one long row.
    """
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
        # A window of one tap skips what lies between its strides, so that is never packed.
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
    counts = groups, inputs, outputs, math.prod(sets)
    fill = int.from_bytes([anchor.fill % 256] * 4, signed=True)
    return ContractionShape(
        stage, prologue, weights, tuple(axes), coordinates, *counts, loads_last, stores_last, fill
    )


def _every(formula: Formula, axis: int, stride: int, count: int) -> Formula:
    """Returns `formula` at only `count` positions along `axis`, which lie `stride` apart."""
    positions = range_of(0, count * stride, stride)
    terms = tuple(
        replace(term, view=term.view.select(axis, positions)) if isinstance(term, Access) else term
        for term in formula.terms
    )
    return Formula(replaced(formula.shape, axis, count), terms, formula.results)
