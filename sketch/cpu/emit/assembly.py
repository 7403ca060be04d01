"""Puts generated kernels together as a program, with a place for every buffer."""

from collections.abc import Mapping, Sequence

import numpy as np

from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.machine import Target
from sketch.cpu.program import ALIGNMENT, Program, Slot, Step
from sketch.cpu.schedule.tuning import round_up
from sketch.ir.contents import Contents
from sketch.ir.graph import Array
from sketch.ir.stages import Buffer
from sketch.plan.arena import place_in_arena
from sketch.tensor_info import TensorInfo

_HUGE_PAGE = 2 * 1024 * 1024


def assemble(
    kernels: Sequence[GeneratedKernel],
    target: Target,
    inputs: Mapping[str, TensorInfo],
    outputs: Mapping[str, TensorInfo],
) -> Program:
    offsets, arena_bytes = place_in_arena([kernel.buffers for kernel in kernels], ALIGNMENT)
    constants: dict[Contents, int] = {}
    values: list[Array] = []

    def slot(buffer: Buffer) -> Slot:
        if buffer.value is not None:
            index = constants.setdefault(Contents(buffer.value), len(constants))
            if index == len(values):
                values.append(buffer.value)
            return Slot("constant", index)
        assert buffer.space != "local"
        return Slot(buffer.space, offsets.get(buffer, buffer.index))

    steps = tuple(Step(kernel.code, tuple(map(slot, kernel.buffers))) for kernel in kernels)
    return Program(target, inputs, outputs, _side_by_side(values), arena_bytes, steps)


def _side_by_side(values: Sequence[Array]) -> tuple[Array, ...]:
    """Copies them into one block in their order of use, which NumPy backs with huge pages."""
    sizes = [round_up(value.nbytes, ALIGNMENT) for value in values]
    alignment = _HUGE_PAGE if sum(sizes) >= _HUGE_PAGE else ALIGNMENT
    block = np.empty(sum(sizes) + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    copies = []
    for value, size in zip(values, sizes, strict=True):
        copies.append(block[start : start + value.nbytes].view(value.dtype).reshape(value.shape))
        copies[-1][...] = value
        start += size
    return tuple(copies)
