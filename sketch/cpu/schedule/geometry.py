"""One spatial axis of a window or a contraction, as templates need it."""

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


class OutputPhase(NamedTuple):
    """The taps that reach every `output_step`-th output, in the order of the inputs they meet."""

    # The input that the first of them meets, for the first such output.
    offset: int
    taps: tuple[int, ...]


class TapGroup(NamedTuple):
    """Inputs from `offset` on, under taps that span `halo` more, packed from `place` on."""

    offset: int
    halo: int
    place: int


@dataclass(frozen=True)
class SpatialAxis:
    """Output q*output_step + p and tap i of phase p meet input q*input_step + offset + i*gap."""

    name: str
    inputs: int
    outputs: int
    window: Sliding
    transposed: bool = False
    # Then `window` is only a bound on its size.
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
        return self.window.dilation // math.gcd(self.window.dilation, self.output_step)

    @property
    def tap_step(self) -> int:
        """From one tap of a phase to the next."""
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
        """The outputs in a phase."""
        return ceil_div(self.outputs, self.output_step)

    @cached_property
    def offsets(self) -> list[int]:
        """The inputs that any phase meets at the start of the grid, in order."""
        return sorted({p.offset + i * self.gap for p in self.phases for i in range(len(p.taps))})

    @property
    def one_tap(self) -> Sliding:
        """From positions of the grid to the inputs that one tap meets."""
        return Sliding(self.axis, 1, self.input_step)

    def tap_groups(self, positions: int) -> list[TapGroup]:
        """What a panel of that many grid positions packs. Wide gaps between taps are left out."""
        under_tap = regions.reach(self.one_tap, positions)
        offsets = self.offsets
        starts = [i for i in self._after_gaps if offsets[i] - offsets[i - 1] > under_tap]
        tap_groups, place = [], 0
        for first, end in itertools.pairwise([0, *starts, len(offsets)]):
            tap_groups.append(TapGroup(offsets[first], offsets[end - 1] - offsets[first], place))
            place += tap_groups[-1].halo + under_tap
        return tap_groups

    def reach(self, positions: int) -> int:
        """The inputs that such a panel packs."""
        if not self.has_gaps:
            return self.offsets[-1] - self.offsets[0] + (positions - 1) * self.input_step + 1
        last = self.tap_groups(positions)[-1]
        return last.place + last.halo + regions.reach(self.one_tap, positions)

    @property
    def has_gaps(self) -> bool:
        return bool(self._after_gaps)

    @cached_property
    def _after_gaps(self) -> list[int]:
        return [i + 1 for i, (a, b) in enumerate(itertools.pairwise(self.offsets)) if b - a > 1]

    def meetings(self, output: int) -> list[tuple[int, int]]:
        """The (input, tap) pairs of an output, those in the padding included."""
        grid, phase = divmod(output, self.output_step)
        chosen = self.phases[phase]
        first = grid * self.input_step + chosen.offset
        return [(first + i * self.gap, tap) for i, tap in enumerate(chosen.taps)]

    def count(self, output: int, padded: bool = False) -> int:
        """How many of an output's taps meet real elements, or lie in the padded extent."""
        begin, end = (self.window.pad_begin, self.window.pad_end) if padded else (0, 0)
        return sum(-begin <= i < self.inputs + end for i, _ in self.meetings(output))

    def divisor(self, output: int) -> int:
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
    """Whether each axis needs its bounds checked. At other sizes, any may if one does."""
    exact = [axis.overhangs for axis in axes]
    is_padded = any(axis.window.pad_begin or axis.window.pad_end for axis in axes)
    return [is_padded or any(exact)] * len(axes) if dynamic else exact


def axis_forms(axes: Sequence[SpatialAxis], size: SizeTable) -> tuple[Form, ...]:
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
    # With a stride, "same" pads by what a length leaves over.
    is_shared_out = overhangs and axis.input_step > 1
    form["pad_begin"] = size.signed("pad_begin", w.pad_begin, is_shared_out)
    form["start"] = variable("output") * w.stride - form["pad_begin"]
    if axis.counts_padding:
        form["pads"] = size.signed("pads", w.pad_begin + w.pad_end, is_shared_out)
    return form


def line_of(outer: Sequence[int], axes: Sequence[SpatialAxis]) -> dict[str, Sequence[int]]:
    """The coordinates of a row."""
    return {"outer": outer, **{axis.name: (axis.axis,) for axis in axes[:-1]}}
