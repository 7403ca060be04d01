"""Where a resize's outputs lie among its inputs, in exact fractions."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from sketch.ir.graph import Array
from sketch.ir.sampling import LARGEST, Filter, Sampling

CROP = "tf_crop_and_resize"
COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
               "asymmetric", "tf_half_pixel_for_nn", CROP)  # fmt: skip
_HALF = Fraction(1, 2)


def line(
    coordinates: str,
    inputs: int,
    outputs: int,
    spacing: Fraction,
    region: tuple[Fraction, Fraction],
) -> tuple[Fraction, Fraction]:
    """Where the first output lies, and the step to each next one. A crop spans `region`."""
    zero = Fraction(0)
    if coordinates in ("align_corners", CROP):
        start, stop = region
        if outputs == 1:
            return (start + stop) / 2 if coordinates == CROP else zero, zero
        return start, (stop - start) / (outputs - 1)
    if coordinates == "asymmetric" or (coordinates, outputs) == ("pytorch_half_pixel", 1):
        return zero, spacing
    if coordinates == "tf_half_pixel_for_nn":
        return spacing / 2, spacing
    if coordinates == "half_pixel_symmetric":
        return (inputs - 1 - (outputs - 1) * spacing) / 2, spacing
    return spacing / 2 - _HALF, spacing


@dataclass(frozen=True)
class ResizedAxis:
    """Output o lies at input first + o * step."""

    index: int
    inputs: int
    outputs: int
    first: Fraction
    step: Fraction
    # 1 / scale.
    spacing: Fraction

    @property
    def unit(self) -> int:
        """Each position is a multiple of 1 / unit."""
        return math.lcm(self.first.denominator, self.step.denominator)

    @property
    def inside(self) -> range:
        """The outputs that lie from the first input to the last."""
        if not self.step:
            return range(self.outputs if 0 <= self.first <= self.inputs - 1 else 0)
        low, high = sorted((end - self.first) / self.step for end in (0, self.inputs - 1))
        start = min(max(math.ceil(low), 0), self.outputs)
        return range(start, max(start, min(math.floor(high) + 1, self.outputs)))

    def table(self) -> tuple[Array, Array]:
        """Output i lies at input below[i] + past[i] / unit, once it is moved inside the input."""
        unit = self.unit
        reach = (abs(self.first) + abs(self.step) * self.outputs + self.inputs) * unit
        # Python's own integers are slow, but only a fraction of very many digits needs them.
        outputs = np.arange(self.outputs, dtype=np.int64 if reach < 2**62 else object)
        exact = outputs * int(self.step * unit) + int(self.first * unit)
        clamped = exact.clip(0, (self.inputs - 1) * unit)
        return (clamped // unit).astype(np.int64, copy=False), clamped % unit

    def rounded(self, rounding: str) -> "ResizedAxis":
        """Moved so that the input below each position is the one that `rounding` picks."""
        tick = Fraction(1, 2 * self.unit)
        shifts = {"floor": Fraction(0), "ceil": 1 - tick, "round_prefer_floor": _HALF - tick}
        return replace(self, first=self.first + shifts.get(rounding, _HALF))

    def rising(self) -> "ResizedAxis":
        """With its outputs in reverse order, if they run backward."""
        last = self.first + (self.outputs - 1) * self.step
        return replace(self, first=last, step=-self.step) if self.step < 0 else self

    def sampling(self, filter: Filter, width: Fraction) -> Sampling:
        unit = math.lcm(self.unit, width.denominator)
        unit *= 1 + (filter == "area" and (width + 1) * unit % 2 == 1)
        first, step = int(self.first * unit), int(self.step * unit)
        return Sampling(self.index, first, step, unit, int(width * unit), filter)

    def sampling_below(self) -> Sampling:
        """Of the input below each position: the only one under a narrow tent just before it."""
        first = self.first - _HALF + Fraction(1, 2 * self.unit)
        return replace(self, first=first).sampling("linear", _HALF)

    def coarse_sampling(self, filter: Filter, width: Fraction) -> Sampling:
        """For fractions that do not fit a kernel: on the finest grid that does."""
        unit = LARGEST >> math.ceil(width).bit_length()
        # Beyond its radius of the inputs, it is all one where an output lies.
        far = self.inputs + 4 * math.ceil(width)
        step, pivot = min(self.step, Fraction(2 * far)), self._pivot()
        held = round(min(max(self.first + pivot * self.step, Fraction(-far)), Fraction(far)) * unit)
        steps, even_width = round(step * unit), 2 * max(1, round(width * unit / 2))
        return Sampling(self.index, held - pivot * steps, steps, unit, even_width, filter)

    def _pivot(self) -> int:
        """An output that lies right on an input if any does, or else the one nearest the middle."""
        period, ahead = self.step.denominator, -self.first * self.step.denominator
        if self.step and ahead.denominator == 1:
            hit = int(ahead) * pow(self.step.numerator, -1, period) % period
            hit += -((hit - self.inside.start) // period) * period
            if hit in self.inside:
                return hit
        middle = (Fraction(self.inputs - 1, 2) - self.first) / self.step if self.step else 0
        return min(max(round(middle), 0), self.outputs - 1)
