"""What a work-group may use. It sizes kernels, and never changes a bit of a result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from sketch.emit.describe import describe_choices
from sketch.ir.rounding import power_of_two

# A vector has 4, 8 or 16 lanes.
FEWEST_LANES, MOST_LANES = 4, 16
# Every kernel fits this much local memory, which is half of what OpenCL 1.2 promises, with a little
# left for the driver's own use.
LEAST_LOCAL_BYTES, DRIVERS_LOCAL_BYTES = 16 * 1024, 256
# Groups for each compute unit, below which groups are made smaller.
_GROUPS_A_UNIT = 4


@dataclass(frozen=True)
class Budget:
    # Work-items in a group, and the vectors that each takes in a kernel that shares nothing.
    group: int
    turns: int
    lanes: int
    local_bytes: int
    units: int

    @property
    def enough_groups(self) -> int:
        return self.units * _GROUPS_A_UNIT

    def lanes_for(self, length: int) -> int:
        """For vectors along `length` elements."""
        return max(FEWEST_LANES, min(self.lanes, power_of_two(length)))


# Plans are weighed for this one, so that they need no device.
TYPICAL_GPU = Budget(group=256, turns=1, lanes=4, local_bytes=32 * 1024, units=1)
# Where local memory is ordinary memory, work-items are turns of a loop and share nothing by it.
TYPICAL_CPU = Budget(group=1, turns=1024, lanes=16, local_bytes=128 * 1024, units=1)


@dataclass(frozen=True)
class WorkGroups:
    """Zero leaves a choice to the device's limits. Tuning records store these names: keep them."""

    group: int = 0
    lanes: int = 0
    local_kibibytes: int = 0

    def __str__(self) -> str:
        return describe_choices(vars(self))

    def within(self, usual: Budget, limits: Budget) -> Budget:
        group = min(self.group or usual.group, limits.group)
        local_bytes = min(self.local_kibibytes * 1024 or usual.local_bytes, limits.local_bytes)
        turns, lanes = max(1, usual.group * usual.turns // group), self.lanes or usual.lanes
        return replace(limits, group=group, turns=turns, lanes=lanes, local_bytes=local_bytes)


# The default first.
CHOICES = (
    WorkGroups(),
    *(WorkGroups(group=group) for group in (32, 64, 128, 512)),
    *(WorkGroups(lanes=lanes) for lanes in (4, 8, 16)),
    *(WorkGroups(local_kibibytes=size) for size in (16, 48, 512)),
)


class Sizing(NamedTuple):
    """A kernel's `-D` options, among them GROUP and LANES, and how many groups run it."""

    defines: Mapping[str, int]
    groups: int
