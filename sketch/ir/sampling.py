"""Where the outputs of a resized axis lie among its inputs, and how they weigh those."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sketch.symbolic import max, min

Filter = Literal["linear", "cubic", "area"]

# No unit, width or position in inputs is larger, so that a kernel's integers fit 64 bits.
LARGEST = 2**56
# A float32 sum of more taps could drift past the promised 1e-5, and their weights fill the cache.
MOST_TAPS = 256


@dataclass(frozen=True)
class Sampling:
    """How one axis is resized. Output o lies at the input position (first + o * step) / unit.

    All lengths here are integers that count in 1 / unit of an input, so that positions are exact.
    "linear" weighs the inputs by a tent that reaches `width` to each side, and "cubic" by Keys's
    kernel, which reaches twice as far. "area" weighs each by its overlap with a box of `width`.

    Weights are divided by their sum, and a tap of weight zero is not read. An output that has no
    other tap is the input at the nearer end.
    """

    axis: int
    first: int
    step: int
    unit: int
    width: int
    filter: Filter = "linear"
    # The coefficient a of Keys's cubic kernel.
    coefficient: float = 0
    # Whether a tap outside the inputs reads the one at the end, or else weighs nothing.
    repeats_ends: bool = False

    @property
    def radius(self) -> int:
        """The distance from an output at which the weight of an input has fallen to zero."""
        if self.filter == "area":
            return (self.width + self.unit) // 2
        return self.width * (2 if self.filter == "cubic" else 1)

    @property
    def taps(self) -> int:
        """The most inputs that lie within the radius of any output, on an axis with no ends."""
        grid = math.gcd(self.step, self.unit)
        latest = self.unit - grid + (self.first - self.radius) % grid
        return max(1, (2 * self.radius + latest - 1) // self.unit)

    def place(self, output: int) -> tuple[int, int]:
        """Returns an output's first tap, and how far past the previous input its radius starts."""
        return divmod(self.first + output * self.step - self.radius + self.unit, self.unit)


def in_turn(samplings: Sequence[Sampling]) -> list[Sampling]:
    """Returns the resized axes in the order that they are summed.

    The order follows from the scale alone, so that no bit depends on the shape or the layout. The
    last axis usually lies along the vectors and costs more, so it is summed when there are fewer
    rows: first when enlarging, and last when shrinking.
    """
    grows = samplings[0].step < samplings[0].unit
    return list(reversed(samplings) if grows else samplings)


def narrowed(sampling: Sampling, length: int, outputs: range) -> tuple[Sampling, range]:
    """Returns the sampling that computes just `outputs`, and the range of inputs that it reads."""
    taps = min(sampling.taps, length)
    # At an end, kernels shift the whole window of taps inside, so a block needs all of them.
    low, high = (min(max(sampling.place(outputs[end])[0], 0), length - taps) for end in (0, -1))
    first = sampling.first + outputs.start * sampling.step - low * sampling.unit
    return replace(sampling, first=first), range(low, high + taps)


def rules(
    samplings: Sequence[Sampling], source: Sequence[int], shape: Sequence[int], dtype: object
) -> Iterator[tuple[bool, str]]:
    """Yields whether each rule of a `Resample` holds, and the rule, for the verifier."""
    yield dtype in ("float32", "float64"), "the type must be float32 or float64"
    yield len(samplings) <= 2, "there must be one or two axes"
    for each in samplings:
        yield min(each.unit, each.width) > 0 <= each.step, "positions must not run backward"
        yield fits(each, shape[each.axis]), "positions must fit 64 bits"
        yield source[each.axis] > 0, "there must be an input"
        is_whole = each.filter != "area" or (each.width + each.unit) % 2 == 0
        yield is_whole, "the radius must be whole"
        is_alone = len(samplings) == 1 and dtype == "float64"
        yield each.taps <= MOST_TAPS or is_alone, "many taps need one axis, and float64"


def fits(sampling: Sampling, outputs: int) -> bool:
    """Returns whether the positions of so many outputs fit a kernel's 64-bit integers."""
    farthest = (abs(sampling.first) + sampling.step * outputs) // sampling.unit
    return max(sampling.unit, sampling.width, farthest) <= LARGEST
