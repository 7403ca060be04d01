"""Describes each spatial axis of a window or a contraction, as templates need it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.ir import regions
from sketch.ir.graph import Adaptive, Contraction, Sliding, Window
from sketch.ir.index import variable
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import Stage
from sketch.symbolic import max, min


class OutputPhase(NamedTuple):
    """The taps that reach every `output_step`-th output, in the order of the inputs they meet.

    A transposed convolution has a phase for each step of its stride. Any other window has one.
    """

    # The input that the first of them meets, for the first such output.
    offset: int
    taps: tuple[int, ...]


class TapGroup(NamedTuple):
    """Taps of one axis that lie close enough together to be packed as one piece of a panel."""

    # The input that its first tap meets, and how much further its last tap lies.
    offset: int
    halo: int
    # Where it starts in the panel.
    place: int


@dataclass(frozen=True)
class SpatialAxis:
    """One axis that a window slides along.

    Its outputs are taken as a grid with `output_step` phases at each position. For position q and
    phase p, tap i of output `q * output_step + p` meets the input `q * input_step +
    phases[p].offset + i * gap`.
    """

    name: str
    inputs: int
    outputs: int
    window: Sliding
    transposed: bool = False
    # Whether the windows are those of an adaptive pool. Then `window` only bounds their size.
    adaptive: bool = False
    # Whether an average counts the taps in the padding.
    counts_padding: bool = False

    def __repr__(self) -> str:
        w = self.window
        kind = "adaptive" if self.adaptive else f"size {w.size}, stride {w.stride}"
        return f"{self.name}: {self.inputs} to {self.outputs} ({kind})"

    @property
    def axis(self) -> int:
        return self.window.axis

    @property
    def input_step(self) -> int:
        return 1 if self.transposed else self.window.stride

    @property
    def output_step(self) -> int:
        return self.window.stride if self.transposed else 1

    @property
    def gap(self) -> int:
        """The distance between the inputs of neighbouring taps of a phase."""
        return self.window.dilation // math.gcd(self.window.dilation, self.output_step)

    @property
    def tap_step(self) -> int:
        """The difference between the numbers of neighbouring taps of a phase."""
        step = self.output_step // math.gcd(self.window.dilation, self.output_step)
        return -step if self.transposed else 1

    @cached_property
    def phases(self) -> list[OutputPhase]:
        w = self.window
        if not self.transposed:
            return [OutputPhase(-w.pad_begin, tuple(range(w.size)))]
        taps: list[list[int]] = [[] for _ in range(w.stride)]
        for tap in reversed(range(w.size)):
            taps[(tap * w.dilation - w.pad_begin) % w.stride].append(tap)
        return [
            OutputPhase((p + w.pad_begin - t[0] * w.dilation) // w.stride if t else 0, tuple(t))
            for p, t in enumerate(taps)
        ]

    @property
    def grid(self) -> int:
        """The positions of the grid, which are the outputs in a phase."""
        return ceil_div(self.outputs, self.output_step)

    @cached_property
    def offsets(self) -> list[int]:
        """The inputs that any phase meets at the start of the grid, in order."""
        return sorted({p.offset + i * self.gap for p in self.phases for i in range(len(p.taps))})

    @property
    def one_tap(self) -> Sliding:
        """The window that leads from positions of the grid to the inputs that one tap meets."""
        return Sliding(self.axis, 1, self.input_step)

    def tap_groups(self, positions: int) -> list[TapGroup]:
        """Returns what a panel of so many `positions` packs, less wide gaps between taps."""
        under_tap = regions.reach(self.one_tap, positions)
        offsets = self.offsets
        starts = [i for i in self._after_gaps if offsets[i] - offsets[i - 1] > under_tap]
        tap_groups, place = [], 0
        for first, end in itertools.pairwise([0, *starts, len(offsets)]):
            tap_groups.append(TapGroup(offsets[first], offsets[end - 1] - offsets[first], place))
            place += tap_groups[-1].halo + under_tap
        return tap_groups

    def reach(self, positions: int) -> int:
        """Returns how many inputs a panel of so many `positions` packs."""
        if not self.has_gaps:
            return self.offsets[-1] - self.offsets[0] + (positions - 1) * self.input_step + 1
        last = self.tap_groups(positions)[-1]
        return last.place + last.halo + regions.reach(self.one_tap, positions)

    @property
    def has_gaps(self) -> bool:
        """Whether some inputs between a window's first and last meet none of its taps."""
        return bool(self._after_gaps)

    @cached_property
    def _after_gaps(self) -> list[int]:
        return [i + 1 for i, (a, b) in enumerate(itertools.pairwise(self.offsets)) if b - a > 1]

    def meetings(self, output: int) -> list[tuple[int, int]]:
        """Returns the (input, tap) pairs of an output, those in the padding included."""
        grid, phase = divmod(output, self.output_step)
        chosen = self.phases[phase]
        first = grid * self.input_step + chosen.offset
        return [(first + i * self.gap, tap) for i, tap in enumerate(chosen.taps)]

    def count(self, output: int, padded: bool = False) -> int:
        """Returns how many of an output's taps lie in the input, or in the `padded` input."""
        begin, end = (self.window.pad_begin, self.window.pad_end) if padded else (0, 0)
        first = output * self.input_step - self.window.pad_begin
        low, high = (ceil_div(edge - first, self.gap) for edge in (-begin, self.inputs + end))
        return max(0, min(high, self.window.size) - max(low, 0))

    def divisor(self, output: int) -> int:
        """Returns this axis's factor of the number that an average divides an output by."""
        return max(1, self.count(output, self.counts_padding))

    @property
    def overhangs(self) -> bool:
        """Whether any tap falls outside the input."""
        taps = regions.under(self.window, regions.Span(0, self.outputs)).indices
        return self.transposed or taps.start < 0 or taps.stop > self.inputs

    @property
    def most_taps(self) -> int:
        return max(len(phase.taps) for phase in self.phases)

    @property
    def least_taps(self) -> int:
        """A lower bound on the real taps of any output."""
        if self.transposed or self.window.span > self.inputs:
            return 0
        return min(self.count(0), self.count(self.outputs - 1))


def spatial_axes(stage: Stage) -> tuple[SpatialAxis, ...]:
    """Returns the axes of a stage's window or contraction, the last of which is called x."""
    anchor = stage.anchors[0]
    assert isinstance(anchor, Window | Contraction)
    transposed = isinstance(anchor, Contraction) and anchor.transposed
    padded, axes = anchor.divisor == "padded", []
    windows: Sequence[Sliding | Adaptive] = anchor.axes
    for name, window in zip("zyx"[-len(windows) :], windows, strict=True):
        inputs, outputs = stage.prologue.shape[window.axis], stage.shape[window.axis]
        adaptive = isinstance(window, Adaptive)
        if isinstance(window, Adaptive):
            window = Sliding(window.axis, inputs // outputs + 2, ceil_div(inputs, outputs))
        axes.append(SpatialAxis(name, inputs, outputs, window, transposed, adaptive, padded))
    return tuple(axes)


def overhang(axes: Sequence[SpatialAxis], dynamic: bool) -> list[bool]:
    """Returns whether each axis needs its bounds checked. If `dynamic`, all do or none does."""
    exact = [axis.overhangs for axis in axes]
    is_padded = any(axis.window.pad_begin or axis.window.pad_end for axis in axes)
    return [is_padded or any(exact)] * len(axes) if dynamic else exact


def axis_forms(axes: Sequence[SpatialAxis], size: SizeTable) -> tuple[Form, ...]:
    """Returns the values that templates know of each axis."""
    pairs = zip(axes, overhang(axes, size.dynamic), strict=True)
    return tuple(_form(axis, checks, size.within(f"{axis.name}_")) for axis, checks in pairs)


def _form(axis: SpatialAxis, overhangs: bool, size: SizeTable) -> Form:
    form = Form(name=axis.name, adaptive=axis.adaptive, transposed=axis.transposed)
    form["inputs"] = size("inputs", axis.inputs, axis.inputs > 1)
    form["outputs"] = size("outputs", axis.outputs, axis.outputs > 1)
    form |= {"gap": axis.gap, "output_step": axis.output_step, "tap_step": axis.tap_step}
    form["counts_padding"], w = axis.counts_padding, axis.window
    if axis.adaptive:
        return Form(form, size=0, input_step=0, overhangs=False)
    form |= {"size": w.size, "input_step": axis.input_step, "overhangs": overhangs}
    form["phases"] = tuple(axis.phases) if axis.transposed else ()
    # With a stride, the padding of "same" depends on the length.
    is_shared_out = overhangs and axis.input_step > 1
    form["pad_begin"] = size.signed("pad_begin", w.pad_begin, is_shared_out)
    form["start"] = variable("output") * w.stride - form["pad_begin"]
    if axis.counts_padding:
        form["pads"] = size.signed("pads", w.pad_begin + w.pad_end, is_shared_out)
    return form


def line_of(outer: Sequence[int], axes: Sequence[SpatialAxis]) -> dict[str, Sequence[int]]:
    """Returns the coordinates of a row: `outer`, and all the spatial axes but the last."""
    return {"outer": outer, **{axis.name: (axis.axis,) for axis in axes[:-1]}}
