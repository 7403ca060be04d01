"""Writes the C file of one planned kernel."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from sketch.cpu.describe import describe_pipeline, describe_stage
from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.emit.expressions import needs_math
from sketch.cpu.emit.formatting import format_c
from sketch.cpu.emit.holes import fill_holes
from sketch.cpu.emit.pipeline import pipeline_source
from sketch.cpu.emit.rendering import render
from sketch.cpu.machine import C_FLAGS, Target
from sketch.cpu.program import KernelCode, Phase
from sketch.cpu.schedule.base import StageSchedule
from sketch.cpu.schedule.drivers import Rings
from sketch.cpu.schedule.kernel import schedule_kernel
from sketch.cpu.schedule.pipeline import schedule_pipeline
from sketch.cpu.schedule.tuning import Schedule, ceil_div
from sketch.ir.graph import Map
from sketch.ir.stages import AnyKernel, Apply, Buffer, Lookup, Pipeline, PlannedKernel, Stage
from sketch.locks import no_fork

_MOST_OPS_IN_NAME = 4


class GeneratedKernel(NamedTuple):
    code: KernelCode
    # In the order that the C takes them.
    buffers: tuple[Buffer, ...]
    schedule: Schedule
    # The default and every other schedule that is legal for this kernel.
    schedules: tuple[Schedule, ...]
    description: tuple[str, ...]


class _Contents(NamedTuple):
    """What goes into `kernel.c.j2`."""

    arrays: Arrays
    # The head of the C, and what `explain` says.
    heading: Sequence[str]
    description: Sequence[str]
    headers: Sequence[str]
    sources: Sequence[str]
    # Each function that the threads call: its items and those of a task, as C and as numbers.
    phases: Sequence[tuple[str, object, object]]
    tasks: Sequence[int]
    tunings: tuple[Schedule, ...]


def generate_kernel(
    kernel: AnyKernel, target: Target, threads: int, tuning: Schedule
) -> GeneratedKernel:
    # Before Python 3.12, each cached_property has a lock.
    with no_fork:
        if isinstance(kernel, Pipeline):
            contents = _of_pipeline(kernel, target, threads, tuning)
        else:
            contents = _of_stages(kernel, target, threads, tuning)
    values = {"target": target, "flags": C_FLAGS + target.flags, **contents._asdict()}
    digest = hashlib.sha256(render("kernel.c.j2", name="", **values).encode()).hexdigest()
    ops = list(dict.fromkeys(op.lower() for op in kernel.ops))[:_MOST_OPS_IN_NAME] or ["copy"]
    name = "_".join([*ops, digest[:10]])
    source = format_c(render("kernel.c.j2", name=name, **values))
    symbols = [*(f"{name}_{function}" for function, *_ in contents.phases[:-1]), name]
    arrays = contents.arrays
    code = KernelCode(
        name, source, tuple(map(Phase, symbols, contents.tasks)), arrays.scratch_bytes
    )
    description = tuple(contents.description)
    return GeneratedKernel(code, tuple(arrays.arguments), tuning, contents.tunings, description)


def _of_stages(kernel: PlannedKernel, target: Target, threads: int, tuning: Schedule) -> _Contents:
    schedule = schedule_kernel(kernel, target, threads, tuning)
    stages, driver, last = schedule.stages, schedule.driver, kernel.stages[-1]
    rings = driver.rings if isinstance(driver, Rings) else ()
    arrays = Arrays(target, stages[0].setting.lanes, kernel.stores, rings)
    arrays.only_output = None if last.stores[1:] else last.stores[0].buffer
    scopes = [f"stage{i + 1}_" for i in range(len(stages))] if stages[1:] else [""]
    sources = [_stage_source(*pair, arrays) for pair in zip(stages, scopes, strict=True)]
    sources.append(render(driver.template, s=driver, scopes=scopes, arrays=arrays))
    passes = {f"{scope}prepare": s.preparation for scope, s in zip(scopes, stages, strict=True)}
    passes["run"] = driver.run
    phases = [(f, each.items, tuning.items_per_task(*each)) for f, each in passes.items() if each]
    tasks = [ceil_div(items, per_task) for _, items, per_task in phases]
    headers = [*["vector_math.h"] * any(map(_needs_math, kernel.stages)), "kernel.h"]
    gathers = "fault" in arrays.pointers or any(isinstance(x, Lookup) for x in kernel.loads)
    headers += ["gather.h"] * gathers
    lines = [line for stage in kernel.stages for line in describe_stage(stage)]
    return _Contents(arrays, lines, lines, headers, sources, phases, tasks, schedule.tunings)


def _of_pipeline(kernel: Pipeline, target: Target, threads: int, tuning: Schedule) -> _Contents:
    schedule = schedule_pipeline(kernel, target, threads, tuning)
    arrays = Arrays(target, target.vector_bytes * 8 // schedule.lane_bits, kernel.stores)
    source = pipeline_source(schedule, arrays, tuning)
    steps = ((x.primitive, x.operands[-1].dtype) for x in kernel.nodes)
    has_math = any(isinstance(x, Map) and needs_math(x.function, dtype) for x, dtype in steps)
    headers = [*["vector_math.h"] * has_math, "kernel.h", "filters.h"]
    phases = [("run", "sizes_of(&a)->items", "sizes_of(&a)->per_task")]
    tasks = [ceil_div(source.items, source.per_task)]
    lines = describe_pipeline(kernel, schedule)
    return _Contents(arrays, *lines, headers, [source.text], phases, tasks, schedule.tunings)


def _stage_source(schedule: StageSchedule, scope: str, arrays: Arrays) -> str:
    holes = fill_holes(schedule, scope, arrays)
    return render("stage.c.j2", s=schedule, holes=holes, scope=scope, SCOPE=scope.upper())


def _needs_math(stage: Stage) -> bool:
    formulas = stage.prologue, stage.weights, stage.epilogue
    steps = ((x, f.terms[x.operands[-1]]) for f in formulas for x in f.terms if type(x) is Apply)
    return any(needs_math(step.function, operand.dtype) for step, operand in steps)
