"""Writes the C file of one planned kernel, and reuses the last few that it has written."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from sketch.cpu.describe import describe_method, describe_passes
from sketch.cpu.emit.arrays import Arrays
from sketch.cpu.emit.holes import fill_holes
from sketch.cpu.emit.pipeline import pipeline_form
from sketch.cpu.machine import Target
from sketch.cpu.program import KernelCode, Phase
from sketch.cpu.schedule.base import Job
from sketch.cpu.schedule.kernel import schedule_kernel
from sketch.cpu.schedule.pipeline import schedule_pipeline
from sketch.cpu.schedule.sizes import MOST_POSITIONS, Form
from sketch.cpu.schedule.tuning import Schedule
from sketch.emit.definitions import words_in
from sketch.emit.describe import kernel_name
from sketch.emit.expressions import needs_math
from sketch.emit.formatting import format_c
from sketch.emit.pruning import pruned
from sketch.emit.rendering import render
from sketch.ir.graph import Map
from sketch.ir.rounding import ceil_div
from sketch.ir.stages import AnyKernel, Apply, Buffer, Lookup, Pipeline, Stage, StageKernel
from sketch.locks import no_fork
from sketch.symbolic import max

_KEPT_FORMS = 256
_ON_BITS = ("labelling", "flooding", "distances", "scatter", "compression", "selection")
# Stands for a kernel's name, which has a digest of the rest of its C.
_UNNAMED = "UNNAMED_KERNEL"


class GeneratedKernel(NamedTuple):
    """A kernel's C, with the arguments to call it with and the schedule that it follows."""

    code: KernelCode
    # In the order that the C takes them.
    buffers: tuple[Buffer, ...]
    schedule: Schedule
    # The default and every other schedule that is legal for this kernel.
    schedules: tuple[Schedule, ...]
    # How it computes each of its stages, or its pipeline, in words.
    methods: Sequence[str]
    # The members of its `struct arrays`, less packed weights, which need not be kept alive.
    pointers: dict[str, Buffer]


class _KernelFile(NamedTuple):
    """Everything that goes into `kernel.c.j2`."""

    arrays: Arrays
    # The headers in order, and whether each is needed.
    headers: dict[str, bool]
    # The templates of the file's middle in order, each with its values.
    parts: Sequence[tuple[str, Form]]
    # The functions that the entry points call in order, each with its items.
    phases: dict[str, Job]
    tunings: tuple[Schedule, ...]
    methods: Sequence[str]
    # The prefix of each stage's own names.
    scopes: tuple[str, ...] = ()


def generate_kernel(
    kernel: AnyKernel, target: Target, threads: int, tuning: Schedule, dynamic: bool = False
) -> GeneratedKernel:
    """Returns the C of `kernel`, scheduled for `threads` threads and with the choices in `tuning`.

    With `dynamic`, its lengths and numbers are passed at run time. A pipeline's lengths always are.
    """
    # Before Python 3.12, each cached_property has a lock.
    with no_fork:
        if isinstance(kernel, Pipeline):
            contents = _of_pipeline(kernel, target, threads, tuning, dynamic)
        else:
            dynamic = dynamic and all(x.positions < MOST_POSITIONS for x in kernel.stages)
            contents = _of_stages(kernel, target, threads, tuning, dynamic)
    arrays, entries, tasks = contents.arrays, [], []
    for function, (items, work) in contents.phases.items():
        size, per_task = arrays.size.within(f"{function}_"), tuning.items_per_task(items, work)
        entries.append((function, size("items", items), size("per_task", per_task)))
        tasks.append(ceil_div(items, per_task))
    headers = target.header, *(name for name, is_needed in contents.headers.items() if is_needed)
    form = Form(headers=headers, arrays=arrays.form(), phases=tuple(entries))
    form["has_copy"] = "interpolation.h" in headers
    name, source, sizes = _written(kernel.ops, form, tuple(contents.parts), contents.scopes)
    symbols = [*(f"{name}_{function}" for function, *_ in entries[:-1]), name]
    code = KernelCode(name, source, tuple(map(Phase, symbols, tasks)), arrays.scratch_bytes)
    pointers = {name: buffer for name, (_, buffer) in arrays.pointers.items() if not buffer.key}
    buffers = arrays.buffers(sizes)
    return GeneratedKernel(code, buffers, tuning, contents.tunings, contents.methods, pointers)


@functools.lru_cache(_KEPT_FORMS)
def _written(
    ops: Sequence[str], form: Form, parts: Sequence[tuple[str, Form]], scopes: Sequence[str]
) -> tuple[str, str, list[str]]:
    """Returns a kernel's name, its C, and the members of its `struct sizes`."""
    sources = [render(template, **values) for template, values in parts]
    body = pruned(render("kernel.c.j2", name=_UNNAMED, sources=sources, **form), scopes=scopes)
    words = set(words_in(body))
    # QUOTIENT names a divisor, and uses its inverse.
    sizes = [name for name in form["arrays"]["sizes"] if name.removesuffix("_inverse") in words]
    source = format_c(render("head.c.j2", sizes=sizes, **form) + body)
    name = kernel_name(ops, source)
    return name, source.replace(_UNNAMED, name), sizes


def _scopes(stages: Sequence[Stage]) -> tuple[str, ...]:
    """Returns the prefix of each stage's names: its main op and its number, as in `conv2d_1_`."""
    if len(stages) == 1:
        return ("",)
    ops = (stage.anchor_ops or stage.after for stage in stages)
    names = (each[-1].name.lower() if each else "copy" for each in ops)
    return tuple(f"{name}_{number}_" for number, name in enumerate(names, 1))


def _of_stages(
    kernel: StageKernel, target: Target, threads: int, tuning: Schedule, dynamic: bool
) -> _KernelFile:
    schedule = schedule_kernel(kernel, target, threads, tuning, dynamic)
    stages, driver, last = schedule.stages, schedule.driver, kernel.stages[-1]
    arrays = Arrays(kernel, target, max(stage.lane_bits for stage in kernel.stages), dynamic)
    arrays.rings = {ring.buffer: ring for ring in driver.rings}
    if len({store.buffer for store in last.writes}) == 1:
        arrays.only_output = last.stores[0].buffer
    scopes = _scopes(kernel.stages)
    sizes, parts = [arrays.size.within(scope) for scope in scopes], []
    phases: dict[str, Job] = {}
    for stage, scope, size in zip(stages, scopes, sizes, strict=True):
        values = Form(
            s=stage.form(size), holes=fill_holes(stage, scope, arrays), lanes=arrays.lanes
        )
        values |= {"template": stage.template, "line": stage.line}
        parts.append(("stage.c.j2", Form(values, scope=scope, SCOPE=scope.upper())))
        phases |= {scope + name: job for name, job in stage.phases().items()}
    values = Form(s=driver.form(stages, sizes), scopes=scopes, shifts=tuple(arrays.shifts()))
    parts.append((driver.template, values))
    needed = {
        "vector_math.h": any(map(_needs_math, kernel.stages)),
        "kernel.h": True,
        "checks.h": "fault" in arrays.pointers,
        "gather.h": any(isinstance(load, Lookup) for load in kernel.loads),
        "interpolation.h": any(stage.interpolates for stage in kernel.stages),
        "bits.h": last.algorithm in _ON_BITS,
        "filters.h": last.algorithm == "distances",
        "quads.h": any(stage.multiplies_bytes for stage in kernel.stages),
    }
    phases["run"] = driver.run
    methods = tuple(map(describe_method, kernel.stages))
    return _KernelFile(arrays, needed, parts, phases, schedule.tunings, methods, scopes)


def _of_pipeline(
    kernel: Pipeline, target: Target, threads: int, tuning: Schedule, dynamic: bool
) -> _KernelFile:
    schedule = schedule_pipeline(kernel, target, threads, tuning, dynamic)
    arrays = Arrays(kernel, target, schedule.lane_bits, dynamic)
    parts = [("filters/pipeline.c.j2", pipeline_form(schedule, arrays))]
    steps = ((x.primitive, x.operands[-1].dtype) for x in kernel.nodes)
    has_math = any(isinstance(x, Map) and needs_math(x.function, dtype) for x, dtype in steps)
    needed = {"vector_math.h": has_math, "kernel.h": True, "filters.h": True}
    needed["quick_sums.h"] = schedule.has_quick_sums
    methods, phases = (describe_passes(schedule),), {"run": schedule.run}
    return _KernelFile(arrays, needed, parts, phases, schedule.tunings, methods)


def _needs_math(stage: Stage) -> bool:
    """Returns whether any formula of `stage` calls into vector_math.h."""
    formulas = stage.formulas
    steps = ((x, f.terms[x.operands[-1]]) for f in formulas for x in f.terms if type(x) is Apply)
    return any(needs_math(step.function, operand.dtype) for step, operand in steps)
