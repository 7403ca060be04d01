"""Puts generated kernels together as a program, with a place for every buffer."""

from collections.abc import Mapping, Sequence

from sketch.cpu.constants import placed
from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.machine import Target
from sketch.cpu.program import ALIGNMENT, Program, Slot, Step
from sketch.ir.stages import Buffer
from sketch.plan.arena import place_in_arena
from sketch.tensor_info import TensorInfo


def assemble(
    kernels: Sequence[GeneratedKernel],
    target: Target,
    inputs: Mapping[str, TensorInfo],
    outputs: Mapping[str, TensorInfo],
) -> Program:
    positions, arena_bytes = place_in_arena([kernel.buffers for kernel in kernels], ALIGNMENT)
    constants = [x for kernel in kernels for x in kernel.buffers if x.space == "constant"]
    values, places = placed(constants)
    positions.update(zip(constants, places, strict=True))

    def slot(buffer: Buffer) -> Slot:
        assert buffer.space != "local"
        return Slot(buffer.space, positions.get(buffer, buffer.index))

    steps = tuple(Step(kernel.code, tuple(map(slot, kernel.buffers))) for kernel in kernels)
    return Program(target, inputs, outputs, tuple(values), arena_bytes, steps)
