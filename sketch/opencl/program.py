"""Puts a workload's launches in order, and gives every buffer a place. It needs no device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sketch.ir.contents import Contents
from sketch.ir.graph import Array
from sketch.ir.rounding import round_up
from sketch.ir.stages import Buffer
from sketch.opencl.budget import WorkGroups
from sketch.opencl.code import KernelLaunch
from sketch.plan.arena import place_in_arena
from sketch.tensor_info import TensorInfo

# A whole line of any GPU's cache.
_ALIGNMENT = 256
# The size of `struct fault`, in which a launch reports a check that failed.
FAULT_BYTES = 24


class DeviceStep(NamedTuple):
    """One launch of a program."""

    launch: KernelLaunch
    # The number of the kernel that it is part of.
    kernel: int
    # The byte of the arena at which each of `launch.placed` lies.
    places: tuple[int, ...]
    choice: WorkGroups


@dataclass(frozen=True, eq=False)
class DeviceProgram:
    """The launches of a graph with no loops, and the layout of their arena.

    The arena holds the small constants, the faults from byte `faults_at`, and `arena_bytes` of
    intermediates from byte `arena_at`.
    """

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    steps: tuple[DeviceStep, ...]
    # The small constants, each after its offset in the arena.
    constants: tuple[tuple[int, Array], ...]
    faults_at: int
    # The failures that can be reported into each fault.
    checks: tuple[tuple[str, ...], ...]
    arena_at: int
    arena_bytes: int

    def choosing(self, choices: Sequence[WorkGroups]) -> "DeviceProgram":
        """Returns the program with other work-groups, given a choice for each kernel."""
        return replace(self, steps=tuple(x._replace(choice=choices[x.kernel]) for x in self.steps))


def assemble(
    kernels: Sequence[Sequence[KernelLaunch]],
    inputs: Mapping[str, TensorInfo],
    outputs: Mapping[str, TensorInfo],
) -> DeviceProgram:
    """Returns the program that runs `kernels`, each of which is a sequence of launches."""
    launches = [(number, launch) for number, kernel in enumerate(kernels) for launch in kernel]
    places: dict[Buffer, int] = {}
    known: dict[Contents, int] = {}
    constants, end = [], 0
    for buffer in (x for _, launch in launches for x in launch.placed if x.value is not None):
        assert buffer.value is not None
        places[buffer] = known.setdefault(Contents(buffer.value), end)
        if places[buffer] == end:
            constants.append((end, buffer.value))
            end = round_up(end + buffer.nbytes, _ALIGNMENT)
    faults_at, checks = end, [launch.checks for _, launch in launches if launch.checks]
    for buffer in (x for _, launch in launches for x in launch.placed if x.space == "fault"):
        places[buffer], end = end, end + FAULT_BYTES
    # An input or output that a kernel has no argument left for is copied through the arena.
    held = [
        [replace(x, space="arena") if x.space in ("input", "output") else x for x in launch.placed]
        for _, launch in launches
    ]
    arena_at, (offsets, arena_bytes) = round_up(end, _ALIGNMENT), place_in_arena(held, _ALIGNMENT)
    places |= {buffer: arena_at + offset for buffer, offset in offsets.items()}
    steps = tuple(
        DeviceStep(launch, number, tuple(places[x] for x in buffers), WorkGroups())
        for (number, launch), buffers in zip(launches, held, strict=True)
    )
    return DeviceProgram(
        inputs, outputs, steps, tuple(constants), faults_at, tuple(checks), arena_at, arena_bytes
    )
