"""A routine with a program for each of its straight graphs. It needs no device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sketch.ir.routine import Routine
from sketch.ir.stages import Buffer
from sketch.opencl.budget import WorkGroups
from sketch.opencl.code import Launch
from sketch.opencl.program import Program, Step, assemble
from sketch.plan.arena import place_in_arena
from sketch.tensor_info import TensorInfo


@dataclass(frozen=True, eq=False)
class LinkedProgram:
    """It shows the kernels of all its parts as a `Program` shows its own."""

    inputs: Mapping[str, TensorInfo]
    outputs: Mapping[str, TensorInfo]
    routine: Routine
    # Their kernels are numbered through all of them.
    parts: tuple[Program, ...]
    # The block of the device's memory that each of the routine's buffers is, and each one's bytes.
    blocks: Mapping[Buffer, int]
    block_bytes: Mapping[int, int]

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for part in self.parts for step in part.steps)

    @property
    def arena_at(self) -> int:
        return sum(part.arena_at for part in self.parts)

    @property
    def arena_bytes(self) -> int:
        return sum(self.block_bytes.values()) + sum(part.arena_bytes for part in self.parts)

    def choosing(self, choices: Sequence[WorkGroups]) -> "LinkedProgram":
        return replace(self, parts=tuple(part.choosing(choices) for part in self.parts))


def link(
    routine: Routine,
    kernels: Sequence[Sequence[Sequence[Launch]]],
    inputs: Mapping[str, TensorInfo],
    outputs: Mapping[str, TensorInfo],
) -> LinkedProgram:
    """`kernels` has those of each of the routine's graphs."""
    parts, count = [], 0
    for graph, own in zip(routine.graphs, kernels, strict=True):
        sides = graph.inputs, graph.outputs
        infos = ({name: TensorInfo(x.shape, x.dtype) for name, x in s.items()} for s in sides)
        part = assemble(own, *infos)
        steps = tuple(step._replace(kernel=count + step.kernel) for step in part.steps)
        parts.append(replace(part, steps=steps))
        count += len(own)
    # OpenCL cannot copy a box within one buffer, so each place in an arena is a block of its own.
    blocks, _ = place_in_arena([x.live for x in routine.instructions], 1)
    block_bytes: dict[int, int] = {}
    for buffer, block in blocks.items():
        block_bytes[block] = max(block_bytes.get(block, 0), buffer.nbytes)
    return LinkedProgram(inputs, outputs, routine, tuple(parts), blocks, block_bytes)
