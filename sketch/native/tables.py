"""A program as the plain numbers that runner.h describes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sketch.cpu.program import ALIGNMENT, ControlStep, KernelCode, Phase, Program, Slot, Step
from sketch.ir import routine
from sketch.ir.rounding import round_up
from sketch.symbolic import max


def aligned(size: int) -> int:
    return round_up(size, ALIGNMENT)


class StepRow(NamedTuple):
    """An `sk_step`, whose action is the name of an `sk_action`."""

    phases: int
    slots: int
    numbers: int
    first_phase: int
    first_slot: int
    first_number: int
    action: str


class Tables(NamedTuple):
    # Each distinct kernel once, in order of first use.
    kernels: list[KernelCode]
    # The bytes and alignment of each input, then of each output.
    arguments: list[tuple[int, int]]
    steps: list[StepRow]
    phases: list[Phase]
    slots: list[Slot]
    numbers: list[int]
    pointers: int
    counters: int
    arena_bytes: int
    scratch_bytes: int
    # More threads than this would find nothing to do.
    useful_threads: int
    # How many turns a call takes, of all its loops together.
    turns: int


def tabulate(program: Program) -> Tables:
    infos = [*program.inputs.values(), *program.outputs.values()]
    codes = [step.code for step in program.kernel_steps]
    rows, phases, slots, numbers = list[StepRow](), list[Phase](), list[Slot](), list[int]()
    for step, own in zip(program.steps, _numbers(program.steps), strict=True):
        is_kernel = isinstance(step, Step)
        its = step.code.phases if isinstance(step, Step) else ()
        counts = len(its), len(step.buffers), len(own)
        firsts = len(phases), len(slots), len(numbers)
        action = "SK_KERNEL" if is_kernel else f"SK_{type(step[0]).__name__.upper()}"
        rows.append(StepRow(*counts, *firsts, action))
        phases += its
        slots += step.buffers
        numbers += own
    actions = [step.action for step in program.steps if isinstance(step, ControlStep)]
    nests = set(routine.loops_around(actions)) - {()}
    return Tables(
        kernels=list({code.name: code for code in codes}.values()),
        arguments=[(math.prod(i.shape) * i.dtype.itemsize, i.dtype.alignment) for i in infos],
        steps=rows,
        phases=phases,
        slots=slots,
        numbers=numbers,
        pointers=len({slot for slot in slots if slot.space == "pointer"}),
        counters=max(map(len, nests), default=0),
        arena_bytes=aligned(program.arena_bytes),
        scratch_bytes=aligned(max((code.scratch_bytes for code in codes), default=0)),
        useful_threads=max([1, *(phase.tasks for phase in phases)]),
        turns=sum(math.prod(loop.turns for loop in nest) for nest in nests),
    )


def _numbers(steps: Sequence[Step | ControlStep]) -> Iterator[Sequence[int]]:
    """Yields each step's numbers, as `sk_action` lists them."""
    loops = []
    for index, step in enumerate(steps):
        match step[0]:
            case routine.Repeat(turns):
                loops.append((turns, index + 1))
                yield ()
            case routine.End():
                yield loops.pop()
            case routine.Point(first, rest) | routine.Copy(first, rest):
                yield first, *(number for each in rest for number in each)
            case _:
                yield ()
