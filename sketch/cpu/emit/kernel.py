"""Writes the C file of one planned kernel."""

import hashlib
from typing import NamedTuple

from sketch.cpu.describe import describe_stage
from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.emit.expressions import needs_math
from sketch.cpu.emit.formatting import format_c
from sketch.cpu.emit.holes import fill_holes
from sketch.cpu.emit.rendering import render
from sketch.cpu.machine import C_FLAGS, Target
from sketch.cpu.program import KernelCode, Phase
from sketch.cpu.schedule.base import StageSchedule
from sketch.cpu.schedule.kernel import schedule_kernel
from sketch.cpu.schedule.tuning import Schedule, ceil_div
from sketch.ir.stages import Apply, Buffer, PlannedKernel, Stage
from sketch.locks import no_fork

_MOST_OPS_IN_NAME = 4


class GeneratedKernel(NamedTuple):
    code: KernelCode
    # In the order that the C takes them.
    buffers: tuple[Buffer, ...]
    schedule: Schedule
    # The default and every other schedule that is legal for this kernel.
    schedules: tuple[Schedule, ...]


def generate_kernel(
    kernel: PlannedKernel, target: Target, threads: int, tuning: Schedule
) -> GeneratedKernel:
    # Before Python 3.12, each cached_property has a lock.
    with no_fork:
        schedule = schedule_kernel(kernel, target, threads, tuning)
        stages, driver, arrays = schedule.stages, schedule.driver, Arrays(schedule)
        scopes = [f"stage{i + 1}_" for i in range(len(stages))] if stages[1:] else [""]
        sources = [_stage_source(*pair, arrays) for pair in zip(stages, scopes, strict=True)]

    passes = {f"{scopes[0]}prepare": stages[0].preparation, "run": driver.run}
    phases = [(f, each.items, tuning.items_per_task(*each)) for f, each in passes.items() if each]
    values = {
        "description": [line for stage in kernel.stages for line in describe_stage(stage)],
        "flags": C_FLAGS + target.flags,
        "headers": [target.header, *["vector_math.h"] * any(map(_needs_math, kernel.stages))],
        "arrays": arrays,
        "sources": sources,
        "driver": render(driver.template, s=driver, scopes=scopes, arrays=arrays),
        "phases": phases,
    }
    digest = hashlib.sha256(render("kernel.c.j2", name="", **values).encode()).hexdigest()
    ops = list(dict.fromkeys(op.lower() for op in kernel.ops))[:_MOST_OPS_IN_NAME] or ["copy"]
    name = "_".join([*ops, digest[:10]])
    source = format_c(render("kernel.c.j2", name=name, **values))
    tasks = (Phase(name + "_prepare" * (f != "run"), ceil_div(n, most)) for f, n, most in phases)
    code = KernelCode(name, source, tuple(tasks), arrays.scratch_bytes)
    return GeneratedKernel(code, tuple(arrays.arguments), tuning, schedule.tunings)


def _stage_source(schedule: StageSchedule, scope: str, arrays: Arrays) -> str:
    holes = fill_holes(schedule, scope, arrays)
    return render("stage.c.j2", s=schedule, holes=holes, scope=scope, SCOPE=scope.upper())


def _needs_math(stage: Stage) -> bool:
    formulas = stage.prologue, stage.weights, stage.epilogue
    steps = ((x, f.terms[x.operands[-1]]) for f in formulas for x in f.terms if type(x) is Apply)
    return any(needs_math(step.function, operand.dtype) for step, operand in steps)
