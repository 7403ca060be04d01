"""What a work-group may use. That sizes kernels, but never changes a bit of a result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sketch.emit.describe import describe_choices
from sketch.ir.rounding import power_of_two

# A vector has 4, 8 or 16 lanes.
FEWEST_LANES, MOST_LANES = 4, 16
# Every kernel fits this much local memory, which is half of what OpenCL 1.2 promises.
LEAST_LOCAL_BYTES = 16 * 1024
# So much of a device's local memory is left for the driver's own use.
DRIVERS_LOCAL_BYTES = 256
# With fewer groups than this for each compute unit, each group is given less work.
_GROUPS_PER_UNIT = 4


@dataclass(frozen=True)
class GroupBudget:
    """The most that one work-group may use, and how many compute units run such groups."""

    # The work-items in a group.
    group: int
    # The vectors that each takes, in a kernel whose work-items share nothing.
    vectors_per_item: int
    lanes: int
    local_bytes: int
    units: int

    @property
    def enough_groups(self) -> int:
        """The number of groups that keeps the whole device busy."""
        return self.units * _GROUPS_PER_UNIT

    def lanes_for(self, length: int) -> int:
        """Returns the number of lanes for vectors that run along `length` elements."""
        return max(FEWEST_LANES, min(self.lanes, power_of_two(length)))


# Plans are weighed for this one, so that they need no device.
TYPICAL_GPU = GroupBudget(group=256, vectors_per_item=1, lanes=4, local_bytes=32 * 1024, units=1)
# A CPU's driver runs a group's work-items one after another, so a group has one, with wide vectors.
TYPICAL_CPU = GroupBudget(group=1, vectors_per_item=1024, lanes=16, local_bytes=128 * 1024, units=1)


@dataclass(frozen=True)
class WorkGroups:
    """The choices that tuning varies. Zero leaves one at the device's usual value.

    Tuning records store the names of these fields, so they must not change.
    """

    group: int = 0
    lanes: int = 0
    local_kibibytes: int = 0

    def __str__(self) -> str:
        return describe_choices(vars(self))

    def within(self, usual: GroupBudget, limits: GroupBudget) -> GroupBudget:
        """Returns the `usual` budget with these choices, as far as the device's `limits` allow."""
        group = min(self.group or usual.group, limits.group)
        local_bytes = min(self.local_kibibytes * 1024 or usual.local_bytes, limits.local_bytes)
        vectors = max(1, usual.group * usual.vectors_per_item // group)
        return GroupBudget(group, vectors, self.lanes or usual.lanes, local_bytes, limits.units)


# What tuning tries, with the default first.
CHOICES = (
    WorkGroups(),
    *(WorkGroups(group=group) for group in (32, 64, 128, 512)),
    *(WorkGroups(lanes=lanes) for lanes in (4, 8, 16)),
    *(WorkGroups(local_kibibytes=size) for size in (16, 48, 512)),
)


class LaunchSize(NamedTuple):
    """A kernel's macros, among them GROUP and LANES, and how many groups run it."""

    defines: Mapping[str, int]
    groups: int
    # The C type of an index.
    index_type: str = "int"

    @property
    def options(self) -> list[str]:
        """The `-D` options for the build."""
        return [f"-D{x}={value}" for x, value in {"INDEX": self.index_type, **self.defines}.items()]
