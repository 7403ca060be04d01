"""Takes a graph through planning and code generation, to a program for a CPU."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from sketch.control.routines import by_plan, is_straight, joined, routine_of
from sketch.cpu import blocking
from sketch.cpu.emit.assembly import assemble
from sketch.cpu.emit.kernel import GeneratedKernel
from sketch.cpu.linking import link
from sketch.cpu.planning import make_plan
from sketch.cpu.program import Program
from sketch.ir.graph import Graph
from sketch.ir.lengths import is_same_graph, with_equal_shapes_shared
from sketch.ir.log import Log, no_log
from sketch.ir.routine import Routine
from sketch.ir.stages import AnyKernel, Plan
from sketch.native.executable import load_kernels
from sketch.native.images import LoadedImage, image_of
from sketch.symbolic import Derivation, pinned
from sketch.targets.plans import Infos, PlanOptions, Recorder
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


def image_for_class(
    lengths: Sequence[int], options: PlanOptions, record: Recorder
) -> LoadedImage | None:
    """Plans on symbolic lengths. Returns None if some step cannot take those, or is refused."""
    derivation = Derivation()
    try:
        program = symbolic_program(derivation, lengths, options, record)
    # Planning on plain lengths then raises again whatever is no fault of the symbolic ones.
    except Exception:
        return None
    libraries = load_kernels(program)
    image = image_of(program, options.threads, derivation)
    return LoadedImage(image, libraries) if image.serves(lengths) else None


def symbolic_program(
    derivation: Derivation, lengths: Sequence[int], options: PlanOptions, record: Recorder
) -> Program:
    """Returns a program whose numbers are of `derivation`, which gets the guards of its class."""
    derivation.guards_text = False
    graph, inputs, outputs = record(derivation.lengths(lengths))
    derivation.guards_text = True
    with derivation.unnoted():
        if not is_same_graph(graph, record(lengths)[0]):
            raise ValueError("symbolic lengths give another graph than plain ones")
    return compilation_of(with_equal_shapes_shared(graph), inputs, outputs, options).program


def image_for_shape(lengths: Sequence[int], options: PlanOptions, record: Recorder) -> LoadedImage:
    """Plans on plain lengths, for a class that has just those."""
    derivation = Derivation()
    for length in derivation.lengths(lengths):
        pinned(length)
    program = compilation_of(*record(lengths), options).program
    libraries = load_kernels(program)
    return LoadedImage(image_of(program, options.threads, derivation), libraries)
