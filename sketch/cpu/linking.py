"""Puts a routine and the kernels of its straight graphs together as one program."""

from collections.abc import Mapping, Sequence

from sketch.cpu.constants import placed
from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.machine import Target
from sketch.cpu.program import ALIGNMENT, ControlStep, KernelCode, Program, Slot, Step
from sketch.ir.routine import Action, Compute, Counter, Place, Pointer, Routine
from sketch.ir.stages import Buffer
from sketch.plan.arena import place_in_arena
from sketch.tensor_info import TensorInfo


def link(
    routine: Routine,
    kernels: Sequence[Sequence[GeneratedKernel]],
    target: Target,
    inputs: Mapping[str, TensorInfo],
    outputs: Mapping[str, TensorInfo],
) -> Program:
    """`kernels` has those of each of the routine's graphs."""
    steps: list[tuple[KernelCode | Action, Sequence[Place]]] = []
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
    positions, arena_bytes = place_in_arena(uses, ALIGNMENT)
    buffers = [x for _, places in steps for x in places if isinstance(x, Buffer)]
    constants = [x for x in buffers if x.space == "constant"]
    values, numbers = placed(constants)
    positions.update(zip(constants, numbers, strict=True))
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
    return Program(target, inputs, outputs, tuple(values), arena_bytes, linked)
