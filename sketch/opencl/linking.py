"""Joins a routine, which has loops, with a program for each of its graphs. It needs no device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sketch.ir.routine import Routine
from sketch.ir.stages import Buffer
from sketch.opencl.budget import WorkGroups
from sketch.opencl.code import KernelLaunch
from sketch.opencl.program import DeviceProgram, DeviceStep, assemble
from sketch.plan.arena import place_in_arena
from sketch.tensor_info import TensorInfo


@dataclass(frozen=True, eq=False)
class LinkedProgram:
    """A routine and its parts. Its properties let it be listed and tuned as one plain program."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    routine: Routine
    # One for each of the routine's graphs. The kernels are numbered through all of them.
    parts: tuple[DeviceProgram, ...]
    # The routine's buffers, in groups that share one allocation because their lifetimes are apart.
    blocks: Sequence[Sequence[Buffer]]

    @property
    def steps(self) -> tuple[DeviceStep, ...]:
        return tuple(step for part in self.parts for step in part.steps)

    @property
    def arena_at(self) -> int:
        return sum(part.arena_at for part in self.parts)

    @property
    def arena_bytes(self) -> int:
        shared = sum(max(buffer.nbytes for buffer in block) for block in self.blocks)
        return shared + sum(part.arena_bytes for part in self.parts)

    def choosing(self, choices: Sequence[WorkGroups]) -> "LinkedProgram":
        return replace(self, parts=tuple(part.choosing(choices) for part in self.parts))


def link(
    routine: Routine,
    kernels: Sequence[Sequence[Sequence[KernelLaunch]]],
    inputs: Mapping[str, TensorInfo],
    outputs: Mapping[str, TensorInfo],
) -> LinkedProgram:
    """Returns the linked program, given the launches of each kernel of each of its graphs."""
    parts, count = [], 0
    for graph, own in zip(routine.graphs, kernels, strict=True):
        sides = graph.inputs, graph.outputs
        infos = ({name: TensorInfo(x.shape, x.dtype) for name, x in s.items()} for s in sides)
        part = assemble(own, *infos)
        steps = tuple(step._replace(kernel=count + step.kernel) for step in part.steps)
        parts.append(replace(part, steps=steps))
        count += len(own)
    # OpenCL cannot copy a box within one allocation, so each offset in the arena becomes a block.
    blocks: dict[int, list[Buffer]] = {}
    for buffer, offset in place_in_arena([x.live for x in routine.instructions], 1)[0].items():
        blocks.setdefault(offset, []).append(buffer)
    return LinkedProgram(inputs, outputs, routine, tuple(parts), list(blocks.values()))
