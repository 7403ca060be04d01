"""A program as the plain numbers that runner.h describes."""

import math
from typing import NamedTuple

from sketch.cpu.program import ALIGNMENT, KernelCode, Phase, Program, Slot
from sketch.ir.rounding import round_up


def aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)


class Tables(NamedTuple):
    # Each distinct kernel once, in order of first use.
    kernels: list[KernelCode]
    # The bytes and alignment of each input, then of each output.
    arguments: list[tuple[int, int]]
    # How many phases and slots each step takes from the two lists that follow.
    steps: list[tuple[int, int]]
    phases: list[Phase]
    slots: list[Slot]
    arena_bytes: int
    scratch_bytes: int
    # More threads than this would find nothing to do.
    useful_threads: int


def tabulate(program: Program) -> Tables:
    infos = [*program.inputs.values(), *program.outputs.values()]
    kernels = list({step.code.name: step.code for step in program.steps}.values())
    phases = [phase for step in program.steps for phase in step.code.phases]
    return Tables(
        kernels=kernels,
        arguments=[(math.prod(i.shape) * i.dtype.itemsize, i.dtype.alignment) for i in infos],
        steps=[(len(step.code.phases), len(step.buffers)) for step in program.steps],
        phases=phases,
        slots=[slot for step in program.steps for slot in step.buffers],
        arena_bytes=aligned(program.arena_bytes),
        scratch_bytes=aligned(max((step.code.scratch_bytes for step in program.steps), default=0)),
        useful_threads=max([1, *(phase.tasks for phase in phases)]),
    )
