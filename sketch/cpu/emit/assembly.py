"""Puts generated kernels together as a program, with a slot for every buffer."""

from collections.abc import Mapping, Sequence

from sketch.cpu.constants import placed
from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.machine import Target
from sketch.cpu.program import (
    ALIGNMENT,
    ControlStep,
    DerivedConstant,
    KernelCode,
    Program,
    Slot,
    Step,
)
from sketch.ir.routine import Action, Counter, Place, Pointer
from sketch.ir.stages import Buffer
from sketch.plan.arena import place_in_arena
from sketch.tensor_info import TensorInfo

# A kernel or one of the runner's own actions, with its arguments.
Unplaced = tuple[KernelCode | Action, Sequence[Place]]
Tensors = Mapping[str, TensorInfo]


def assemble(
    kernels: Sequence[GeneratedKernel], target: Target, inputs: Tensors, outputs: Tensors
) -> Program:
    """Returns the program that runs `kernels` once each, in order."""
    steps = [(kernel.code, kernel.buffers) for kernel in kernels]
    return program_of(steps, [kernel.buffers for kernel in kernels], target, inputs, outputs)


def program_of(
    steps: Sequence[Unplaced],
    uses: Sequence[Sequence[Buffer]],
    target: Target,
    inputs: Tensors,
    outputs: Tensors,
) -> Program:
    """Returns the program of `steps`, with its intermediates and its constants in their places.

    `uses` lists, moment by moment, the buffers that are in use. Two share memory in the arena only
    if the last use of one comes before the first use of the other.
    """
    positions, arena_bytes = place_in_arena(uses, ALIGNMENT)
    buffers = (x for _, places in steps for x in places if isinstance(x, Buffer))
    all_constants = dict.fromkeys(x for x in buffers if x.space == "constant")
    constants = [x for x in all_constants if not x.numbers]
    derived = {x: DerivedConstant(x.dtype, x.numbers) for x in all_constants if x.numbers}
    values, numbers = placed(constants)
    positions.update(zip(constants, numbers, strict=True))
    positions.update((x, at) for at, x in enumerate(derived, len(values)))
    pointers: dict[Pointer, int] = {}

    def slot(place: Place) -> Slot:
        if isinstance(place, Pointer):
            return Slot("pointer", pointers.setdefault(place, len(pointers)))
        if isinstance(place, Counter):
            return Slot("counter", place.depth)
        assert place.space != "local"
        return Slot(place.space, positions.get(place, place.index))

    def step(what: KernelCode | Action, places: Sequence[Place]) -> Step | ControlStep:
        slots = tuple(map(slot, places))
        return Step(what, slots) if isinstance(what, KernelCode) else ControlStep(what, slots)

    linked = tuple(step(*each) for each in steps)
    return Program(
        target, inputs, outputs, tuple(values), arena_bytes, linked, (*derived.values(),)
    )
