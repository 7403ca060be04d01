"""Writes the C file of one planned kernel."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from sketch.cpu.describe import describe_stage
from sketch.cpu.emit.context import Context
from sketch.cpu.emit.formatting import drop_neutral_terms
from sketch.cpu.emit.rendering import render_c
from sketch.cpu.machine import C_FLAGS, Target
from sketch.cpu.program import KernelCode, Phase
from sketch.cpu.schedule.chains import in_turn_code, ring_code
from sketch.cpu.schedule.stages import stage_code
from sketch.cpu.schedule.tuning import Schedule, ceil_div
from sketch.ir.stages import Buffer, PlannedKernel
from sketch.locks import no_fork

_MOST_OPS_IN_NAME = 4
_UNNAMED = "@kernel@"


@dataclass(frozen=True)
class GeneratedKernel:
    code: KernelCode
    # In the order that the C takes them.
    buffers: tuple[Buffer, ...]
    schedule: Schedule
    # The default and every other schedule that is legal for this kernel.
    schedules: tuple[Schedule, ...]


def generate_kernel(
    kernel: PlannedKernel, target: Target, threads: int, schedule: Schedule
) -> GeneratedKernel:
    stages = kernel.stages
    written = frozenset(store.buffer for stage in stages for store in stage.stores)
    context = Context(target, max(s.lane_bits for s in stages), threads, schedule, written)
    chain_code = in_turn_code if stages[0].algorithm == "reduction" else ring_code
    # Before Python 3.12, each cached_property has a lock.
    with no_fork:
        codes = chain_code(stages, context) if stages[1:] else [stage_code(stages[0], context)]

    loops = codes[-1].loops
    phases = []
    for index, loop in enumerate(loops):
        per_task = schedule.items_per_task(loop.items, loop.work)
        symbol = _UNNAMED + ("" if index == len(loops) - 1 else "_prepare")
        phase = Phase(symbol, ceil_div(loop.items, per_task))
        phases.append((phase, loop.function.lstrip("$"), loop.items, per_task))
    prefixes = [f"stage{i + 1}_" for i in range(len(codes))] if len(codes) > 1 else [""]
    source = render_c(
        "kernel.c.j2",
        name=_UNNAMED,
        description=[line for stage in stages for line in describe_stage(stage)],
        flags=C_FLAGS + target.flags,
        context=context,
        headers=[header for code in codes for header in code.headers],
        pointers=[pointer for pointer in context.pointers.values() if pointer.name],
        sources=[_scoped(code.source, p) for code, p in zip(codes, prefixes, strict=True)],
        phases=phases,
    )

    ops = list(dict.fromkeys(op.lower() for op in kernel.ops))[:_MOST_OPS_IN_NAME] or ["copy"]
    name = "_".join([*ops, hashlib.sha256(source.encode()).hexdigest()[:10]])
    code = KernelCode(
        name,
        source.replace(_UNNAMED, name),
        tuple(Phase(phase.symbol.replace(_UNNAMED, name), phase.tasks) for phase, *_ in phases),
        context.scratch_bytes,
    )
    others = [other for each in codes for other in each.alternatives]
    if loops[-1].items > 1:
        others += [Schedule(task_scale=scale) for scale in (0.25, 4, 16)]
    schedules = tuple(dict.fromkeys([Schedule(), *others]))
    return GeneratedKernel(code, tuple(context.buffers), schedule, schedules)


def _scoped(source: str, prefix: str) -> str:
    """Templates mark with `$` the names that each stage needs its own copy of."""
    source = drop_neutral_terms(source)
    return re.sub(
        r"\$(\w)", lambda m: (prefix.upper() if m[1].isupper() else prefix) + m[1], source
    )
