"""Takes a graph through planning and code generation, to a program for a CPU."""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sketch.control.routines import by_plan, is_straight, joined, routine_of
from sketch.cpu import blocking
from sketch.cpu.emit.assembly import assemble
from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.linking import link
from sketch.cpu.planning import make_plan
from sketch.cpu.program import Program
from sketch.ir.contents import Contents
from sketch.ir.graph import Graph
from sketch.ir.lengths import with_plain_where_known
from sketch.ir.log import Log, no_log
from sketch.ir.routine import Routine
from sketch.ir.stages import AnyKernel, Plan
from sketch.native.executable import load_kernels
from sketch.native.images import Image, LoadedImage, image_of
from sketch.symbolic import Derivation, pinned
from sketch.targets.options import Infos, PlanOptions, Recorder
from sketch.tuning import scheduled_kernels, tuned_kernels


class Compilation(NamedTuple):
    """A program, and the steps on the way to it that inspection shows."""

    program: Program
    routine: Routine | None
    plans: list[Plan[AnyKernel]]
    kernels: list[GeneratedKernel]


def plans_of(
    graph: Graph, options: PlanOptions, log: Log = no_log
) -> tuple[Routine | None, list[Plan[AnyKernel]]]:
    """Returns the routine that runs a graph's loops, if it has any, and the plan of each piece."""
    target, _, fuse, dynamic, _ = options
    inlined = functools.partial(blocking.turns_to_inline, target=target)
    routine = None if is_straight(graph) else routine_of(graph, inlined, log)
    graphs = routine.graphs if routine else [graph]
    return routine, [make_plan(each, target, fuse, dynamic, log) for each in graphs]


def compilation_of(
    graph: Graph, inputs: Infos, outputs: Infos, options: PlanOptions
) -> Compilation:
    target, threads, _, dynamic, tune = options
    routine, plans = plans_of(graph, options)
    plan = joined(plans)
    generated = scheduled_kernels(plan, target, threads, dynamic)

    def program_of(kernels: Sequence[GeneratedKernel]) -> Program:
        if routine is None:
            return assemble(kernels, target, inputs, outputs)
        return link(routine, by_plan(kernels, plans), target, inputs, outputs)

    if tune:
        generated = tuned_kernels(plan, generated, program_of, target, threads, dynamic)
    # Without the buffers, which hold packed weights that the program has copied.
    kernels = [each._replace(buffers=()) for each in generated]
    return Compilation(program_of(generated), routine, plans, kernels)


def image_for(
    lengths: Sequence[int], options: PlanOptions, record: Recorder, for_class: bool
) -> LoadedImage:
    """Plans and compiles the graph at `lengths`. With `for_class`, it also serves similar ones."""
    program = compilation_of(*record(lengths), options).program
    libraries = load_kernels(program)
    if for_class:
        # The plain lengths have passed, so an error is that of code which takes no symbolic ones.
        with contextlib.suppress(Exception):
            return LoadedImage(image_of_class(program, lengths, options, record), libraries)
    derivation = Derivation()
    for length in derivation.lengths(lengths):
        pinned(length)
    return LoadedImage(image_of(program, options.threads, derivation), libraries)


def image_of_class(
    program: Program, lengths: Sequence[int], options: PlanOptions, record: Recorder
) -> Image:
    """Plans `program` again on symbolic lengths, and returns the image of its class.

    Code may take a symbolic number another way than a plain one and leave no guard, as by its type
    or its hash. The two programs then differ, and this raises.
    """
    derivation = Derivation()
    graph, inputs, outputs = record(derivation.lengths(lengths))
    derivation.is_planning = True
    general = compilation_of(with_plain_where_known(graph), inputs, outputs, options).program
    with derivation.unnoted():
        if _contents(general) != _contents(program):
            raise ValueError("symbolic lengths give another program than plain ones")
    image = image_of(general, options.threads, derivation)
    if not image.serves(lengths):
        raise ValueError("binding does not follow the derivation")
    return image


def _contents(program: Program) -> object:
    """Returns all that a program does, with each constant by its elements and not its number."""
    derived = (np.array(each.numbers, each.dtype) for each in program.derived)
    constants = [Contents(each.ravel()) for each in (*program.constants, *derived)]
    steps = [
        (step[0], [constants[x.position] if x.space == "constant" else x for x in step.buffers])
        for step in program.steps
    ]
    return steps, dict(program.inputs), dict(program.outputs), program.arena_bytes
