"""Puts a routine and the kernels of its straight graphs together as one program."""

from collections.abc import Sequence

from sketch.cpu.emit.assembly import Tensors, Unplaced, program_of
from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.machine import Target
from sketch.cpu.program import Program
from sketch.ir.routine import Compute, Routine
from sketch.ir.stages import Buffer


def link(
    routine: Routine,
    kernels: Sequence[Sequence[GeneratedKernel]],
    target: Target,
    inputs: Tensors,
    outputs: Tensors,
) -> Program:
    """Returns the program of a routine, given the `kernels` of each of its graphs in order."""
    steps: list[Unplaced] = []
    uses: list[Sequence[Buffer]] = []
    graphs = iter(kernels)
    for action, places, live in routine.instructions:
        uses.append(live)
        if not isinstance(action, Compute):
            steps.append((action, places))
            continue
        sides = {"input": places, "output": places[len(action.graph.inputs) :]}
        for kernel in next(graphs):
            own = [sides[x.space][x.index] if x.space in sides else x for x in kernel.buffers]
            steps.append((kernel.code, own))
            uses.append(kernel.buffers)
        uses.append(live)
    return program_of(steps, uses, target, inputs, outputs)
